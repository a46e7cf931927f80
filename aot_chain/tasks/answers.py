"""Short answers: finding the line that gives one, and comparing two."""

import re
from fractions import Fraction

from aot_chain.search.text import MAX_LINE, symbols

_LABEL = re.compile(
    r"^[*_ ]*A[*_]*:|^####(?= *[-$\d]| *(?i:yes|no)\b)(?! *\d+\. \w)"
    r"|(?i:\banswer\b[*_ ]{0,3}(?::|is\b:?|$))"
)
_BOXED = re.compile(r"\\boxed\{((?:[^{}]|\{[^{}]*\})*)\}")
_NUMBER = re.compile(
    r"(-?)[$€£]?(\d{1,3}(?:,\d{3}){1,6}|\d{1,30}|(?=\.\d))(\.\d{1,30})?(?:/([1-9]\d{0,9}))?"
)
_YES_NO = {"yes": "yes", "true": "yes", "no": "no", "false": "no"}


def _bare(text: str) -> str:
    text = re.sub(r"\\(?:text\w*|math\w+)\{([^{}]*)\}", r"\1", text).replace("{,}", ",")
    text = re.sub(r"\\[dt]?frac\{(\d+)\}\{(\d+)\}", r"\1/\2", text)
    text = re.sub(r"\\[()\[\],!]|\*\*|`|\\(?=[$%])", "", text).strip(" *_:").removesuffix(".")
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] == "$" else text.strip()


class AnswerLines:
    """Reads `Answer:`, `A:`, `####` and `\\boxed{}`, and an answer on the line below its label."""

    def __init__(self) -> None:
        self._follows = False

    def __call__(self, line: str) -> str | None:
        line = symbols(line).strip() if len(line) <= MAX_LINE else ""
        if not _bare(line).strip("$"):
            return None
        follows, self._follows = self._follows, False
        if boxed := _BOXED.findall(line):
            return _bare(boxed[-1]) or None
        if labels := list(_LABEL.finditer(line)):
            answer = _bare(line[labels[-1].end() :])
            self._follows = not answer
            return answer or None
        return _bare(line) if follows else None


def canonical(answer: object) -> str:
    """The same text for answers that mean the same: `$1,200.00` and 1200, `Yes.` and True."""
    text = symbols(str(answer)).casefold().strip()
    words = re.findall(r"\w+", text)
    if words and words[0] in _YES_NO and (len(words) == 1 or re.match(r"\W*\w+ ?[,.:;(!-]", text)):
        return _YES_NO[words[0]]
    found = _NUMBER.findall(text.rpartition("=")[2])
    if len(found) == 1:
        sign, whole, decimals, below = found[0]
        return str(Fraction(f"{sign}{whole.replace(',', '') or 0}{decimals}") / int(below or 1))
    return " ".join(word for word in words if word not in ("a", "an", "the")) or text
