"""Short answers: finding the line that gives one, and comparing two."""

import re
from fractions import Fraction

from aot_chain.text import MAX_LINE, symbols

_LABEL = re.compile(
    r"^[*_ ]*A[*_]*:|^####(?= *[-$\d]| *(?i:yes|no)\b)(?! *\d+\. \w)"
    r"|(?i:\banswer\b[*_ ]{0,3}(?::|$))"
)
_IN_PROSE = re.compile(r"\banswer is\b:?", re.IGNORECASE)
_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9}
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
        self._follows = self._labelled = False

    def __call__(self, line: str) -> str | None:
        line = symbols(line).strip() if len(line) <= MAX_LINE else ""
        if not _bare(line).strip("$"):
            return None
        follows, self._follows = self._follows, False
        boxed, labels = _BOXED.findall(line), list(_LABEL.finditer(line))
        self._labelled |= bool(boxed or labels)
        if boxed:
            return _bare(boxed[-1]) or None
        # After a proper answer line, "the answer is" only counts if it gives a number, yes or no.
        labels = labels or list(_IN_PROSE.finditer(line))
        if not labels:
            return _bare(line) if follows else None
        answer = _bare(line[labels[-1].end() :])
        self._follows = not answer
        if self._labelled and labels[-1].re is _IN_PROSE and not _is_plain(answer):
            return None
        return answer or None


def _is_plain(answer: str) -> bool:
    return bool(_NUMBER.fullmatch(answer)) or answer.casefold() in _YES_NO


def number_in(answer: str) -> Fraction | None:
    """The one number that an answer gives, whatever its unit or its working in brackets."""
    text = re.sub(r"(?<=\S) ?\(.*", "", symbols(answer).casefold()).rpartition("=")[2]
    if len(found := _NUMBER.findall(text)) != 1:
        return None
    sign, whole, decimals, below = found[0]
    scale = next((size for word, size in _SCALES.items() if word in text), 1)
    return scale * Fraction(f"{sign}{whole.replace(',', '') or 0}{decimals}") / int(below or 1)


def canonical(answer: object) -> str:
    """The same text for answers that are the same: `$1,200.00` and 1200, `Yes.` and True."""
    text = symbols(str(answer)).casefold().strip().removesuffix(".")
    if _NUMBER.fullmatch(text):
        return str(number_in(text))
    words = [word for word in re.findall(r"[\w+#]+", text) if word not in ("a", "an", "the")]
    return _YES_NO.get(" ".join(words), " ".join(words)) or text


def agrees(answer: str, gold: object) -> bool:
    """Where the gold is a number, yes or no, the answer may say more around it."""
    expected = canonical(gold)
    if expected in ("yes", "no"):
        return canonical(" ".join(re.findall(r"\w+", answer)[:1])) == expected
    return expected in (canonical(answer), str(number_in(answer)))
