"""Finding the short final answer in a model's reply.

Models announce an answer in many ways, and often mention it again or correct it later. Each way of
announcing has a strength: a label (`Answer: 4`) is stronger than `A: 4`, which is stronger than
prose ("the answer is 4"). A later answer replaces an earlier one unless it is announced more
weakly. For example:

    Answer: 4                               the answer is now "4"
    I hope that this answer is helpful.     ignored: prose is weaker than a label
    Sorry, the answer is 5.                 the answer is now "5"

The last line shows the one exception. Prose may correct a labelled answer with a bare number, a
letter, yes or no.
"""

import re
from enum import IntEnum

from aot_chain.paper import equality
from aot_chain.text import MAX_LINE, symbols


class _Strength(IntEnum):
    """How explicitly a line announces an answer, from weakest to strongest."""

    NONE = 0
    PROSE = 1
    LETTER = 2  # "A:" is weaker than a label, because replies also use it to list options.
    LABEL = 3


_LEAD_IN = (
    r"(?:(?:so|thus|hence|therefore|the|my|our|final|correct|corrected|revised|updated|new|short"
    r"|best),? ){0,4}"
)
"""The words that may come before "answer" in a label, as in "So, the final answer:"."""
_ANNOUNCEMENTS = {
    _Strength.LABEL: re.compile(
        rf"(?:^\W{{0,12}}(?:\d{{1,2}}[.)] )?|[.!?,;:)>-] )[*_]{{0,3}}{_LEAD_IN}"
        r"answer\b[*_ ]{0,3}(?::|$)"
        r"|^####(?= *[-$\d]| *(?:yes|no)\b)(?! *\d+\. \w)",
        re.IGNORECASE,
    ),
    _Strength.LETTER: re.compile(r"^[*_ ]*A[*_]*:"),
    _Strength.PROSE: re.compile(r"\banswer(?: is\b:?|\b[*_ ]{0,3}(?::|$))", re.IGNORECASE),
}
_BOXED = re.compile(r"\\boxed\{((?:[^{}]|\{[^{}]*\})*)\}")
_TAG = re.compile(r"<(/?)(?:final[_ ])?(?:answer|solution)>", re.IGNORECASE)


def untag(line: str) -> str:
    """Rewrite a line's answer tags as a label: `<answer> 4 </answer>` becomes `Answer: 4`.

    If the line has only a closing tag, return the text before that tag. A line without answer tags
    is returned unchanged.
    """
    if "<" not in line:
        return line
    tags = list(_TAG.finditer(line))
    if not tags:
        return line
    opening = next((tag for tag in reversed(tags) if not tag[1]), None)
    start = opening.end() if opening else 0
    inside = _TAG.split(line[start:])[0].strip()
    return f"Answer: {inside}" if opening else inside


def boxed(text: str) -> str | None:
    r"""Return the contents of the last LaTeX `\boxed{}` in the text, or None if there is none."""
    found = _BOXED.findall(text)
    return _without_markup(found[-1]) if found else None


def _without_markup(text: str) -> str:
    """Return an answer without LaTeX, Markdown emphasis or a final full stop."""
    text = equality.without_latex(text)
    text = re.sub(r"\*\*|`", "", text).strip(" *_:").removesuffix(".")
    if len(text) > 1 and text[0] == text[-1] == "$":
        return text[1:-1]
    return text.strip()


class AnswerLines:
    r"""A reader that is called with each line of a reply, and returns the answers that it finds.

    It recognises `Answer:`, `A:`, `####`, `<answer>`, `\boxed{}`, "the answer is", and an answer on
    the line below its label. A later answer replaces an earlier one, unless it is announced less
    explicitly. Prose may still correct a labelled answer with a number, a letter, yes or no.
    """

    def __init__(self) -> None:
        self._strongest = _Strength.NONE
        """The strength of the most explicit announcement of an answer so far."""
        self._pending = _Strength.NONE
        """The strength of a label that stood alone, and whose answer is on the next line."""

    def __call__(self, line: str) -> str | None:
        """Read the next line, and return its answer if that replaces the current one, or None."""
        if len(line) > MAX_LINE:
            return None
        line = untag(symbols(line).strip())
        is_blank = not _without_markup(line).strip("$")
        is_code_fence = re.fullmatch(r"```\w*", line)
        if is_blank or is_code_fence:
            return None

        strength, answer = self._read(line)
        self._pending = _Strength.NONE if answer else strength
        if strength is _Strength.NONE or not answer:
            return None
        if strength < self._strongest:
            is_correction = strength is _Strength.PROSE and equality.is_plain(answer)
            if not is_correction:
                return None
        self._strongest = max(self._strongest, strength)
        return answer

    def _read(self, line: str) -> tuple[_Strength, str]:
        """Return how explicitly a line announces an answer, and the text of that answer.

        A line with no announcement is returned whole. Its strength is that of a bare label on the
        line before it, or `NONE` if there was no such label.
        """
        if (inside := boxed(line)) is not None:
            return _Strength.LABEL, inside
        for strength, pattern in _ANNOUNCEMENTS.items():
            if labels := list(pattern.finditer(line)):
                return strength, _without_markup(line[labels[-1].end() :])
        return self._pending, _without_markup(line)
