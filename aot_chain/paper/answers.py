"""Finding the line of a reply that gives a short answer."""

import re
from enum import IntEnum

from aot_chain.paper import equality
from aot_chain.text import MAX_LINE, symbols


class _Claim(IntEnum):
    """How plainly a line announces an answer."""

    NONE = 0
    PROSE = 1
    LETTER = 2  # "A:" is also how a reply goes through a question's options.
    LABEL = 3


_LEAD_IN = (
    r"(?:(?:so|thus|hence|therefore|the|my|our|final|correct|corrected|revised|updated|new|short"
    r"|best),? ){0,4}"
)
_CLAIMS = {
    _Claim.LABEL: re.compile(
        rf"(?:^\W{{0,12}}(?:\d{{1,2}}[.)] )?|[.!?,;:)>-] )[*_]{{0,3}}{_LEAD_IN}"
        r"answer\b[*_ ]{0,3}(?::|$)"
        r"|^####(?= *[-$\d]| *(?:yes|no)\b)(?! *\d+\. \w)",
        re.IGNORECASE,
    ),
    _Claim.LETTER: re.compile(r"^[*_ ]*A[*_]*:"),
    _Claim.PROSE: re.compile(r"\banswer(?: is\b:?|\b[*_ ]{0,3}(?::|$))", re.IGNORECASE),
}
_BOXED = re.compile(r"\\boxed\{((?:[^{}]|\{[^{}]*\})*)\}")
_TAG = re.compile(r"<(/?)(?:final[_ ])?(?:answer|solution)>", re.IGNORECASE)


def untag(line: str) -> str:
    """`<answer> 4 </answer>` as `Answer: 4`."""
    if "<" not in line or not (tags := list(_TAG.finditer(line))):
        return line
    opening = next((tag for tag in reversed(tags) if not tag[1]), None)
    inside = _TAG.split(line[opening.end() if opening else 0 :])[0].strip()
    return f"Answer: {inside}" if opening else inside


def boxed(text: str) -> str | None:
    """What the last `\\boxed{}` holds."""
    found = _BOXED.findall(text)
    return _bare(found[-1]) if found else None


def _bare(text: str) -> str:
    text = equality.without_latex(text)
    text = re.sub(r"\*\*|`", "", text).strip(" *_:").removesuffix(".")
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] == "$" else text.strip()


class AnswerLines:
    """Reads `Answer:`, `A:`, `####`, `<answer>`, `\\boxed{}`, and an answer below its label.

    A later answer replaces an earlier one, unless it is announced less plainly. Prose may still
    correct a labelled answer with a number, a letter, yes or no.
    """

    def __init__(self) -> None:
        self._plainest = self._pending = _Claim.NONE

    def __call__(self, line: str) -> str | None:
        line = untag(symbols(line).strip()) if len(line) <= MAX_LINE else ""
        if not _bare(line).strip("$") or re.fullmatch(r"```\w*", line):
            return None
        claim, answer = self._read(line)
        self._pending = _Claim.NONE if answer else claim
        if not claim or not answer:
            return None
        if claim < self._plainest and not (claim is _Claim.PROSE and equality.is_plain(answer)):
            return None
        self._plainest = max(self._plainest, claim)
        return answer

    def _read(self, line: str) -> tuple[_Claim, str]:
        if (inside := boxed(line)) is not None:
            return _Claim.LABEL, inside
        for claim, pattern in _CLAIMS.items():
            if labels := list(pattern.finditer(line)):
                return claim, _bare(line[labels[-1].end() :])
        return self._pending, _bare(line)
