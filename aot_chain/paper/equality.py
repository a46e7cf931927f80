"""Whether two short answers say the same."""

import re
import unicodedata
from decimal import Context, Decimal
from fractions import Fraction

from aot_chain.text import symbols

_DIGITS = Context(prec=13)  # A float's last digits are noise: 1806.8000000000003.
_SCALES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9}
_UNSIGNED = (
    r"(?:(?:(?P<units>\d{1,15}) )?(?P<top>\d{1,30}) ?/ ?(?P<bottom>[1-9]\d{0,14})(?![\d.])"
    r"|(?P<decimal>(?:\d{1,3}(?:,\d{3}){1,9}(?!\d)|\d{1,60}|(?=\.\d))(?:\.\d{1,60})?)"
    r"(?:(?:e| ?[*x] ?10\^[({]?)(?P<power>[-+]?\d{1,3})(?:[)}](?!.*[)}]))?)?)"
    rf"(?: (?P<scale>{'|'.join(_SCALES)})\b)?"
)
_NUMBER = re.compile(rf"(?P<sign>[-+]?[$€£]? ?-?){_UNSIGNED}(?: ?%)?")
_TOKEN = re.compile(rf"{_UNSIGNED}|[^\W\d_]+|[^\w\s]")
_WORDS = re.compile(r"(?:[^\W\d_]|[ ,.:'\"%°$€£]|(?<=[a-z]{2})[-/](?=[a-z])|m/s)*")
_UNIT_POWER = re.compile(r"\b((?:[ckm]?m|ft|in|s))(?:\^[23]|[²³])")
_UNIT_SIGN = re.compile(r"$|[ .,°]|-[a-z]{2}|(?:st|nd|rd|th|[ckm]?m|[km]?g|m?l|mph|s|h|ft|lbs?)\b")
_CHANGES_A_NUMBER = re.compile(
    r"\b(?:not|no|never|or|than|least|most|under|above|below|minus|negative|plus|sqrt|root"
    r"|squared|cubed|factorial|log|ln|sin|cos|tan|pi|twice|half|thirds?|dozens?|hundreds?"
    r"|thousands?|millions?|billions?|trillions?)\b|n't|π|\b[xyzn]\b"
)
_BEFORE_EQUALS = re.compile(r"[^\W\d][\w ]*|(?:[\d $%()+*/^.-]|(?<=\d),(?=\d)|x(?= ?[\d(]))+")
_YES_NO = {"yes": "yes", "true": "yes", "no": "no", "false": "no"}
_OPENS_WITH_YES_NO = re.compile(
    r"(yes|no|true|false)"
    r"(?:[,;:.!]| [-(]| (?:it|he|she|they|we|you|there|the|this|that|because|since|as)\b)"
    r"(?! ?(?:and|or) (?:yes|no)\b)"
)
_LETTER = re.compile(r"(?:option |choice )?[(\[]?([a-z])[)\]]?")
_OPENS_WITH_LETTER = re.compile(r"(?:option |choice )?\(?([a-z])[).:] (?!(?:or|and) \(?[a-z]\b)")
_SIGNS = frozenset("+-*/^<>=#%√∞±≠≈°")
_SPELLINGS = {
    r"\\(?:text\w*|math\w+)\{([^{}]*)\}": r"\1",
    r"\{,\}": ",",
    r"(?<=\d)(?=\\[dt]?frac\{\d+\}\{\d+\})": " ",
    r"\\[dt]?frac\{(\d+)\}\{(\d+)\}": r"\1/\2",
    r"\^\{?\\circ\}?": "°",
    r"\\(?:times|cdot)\b": "*",
    r"\\[()\[\],!]|\\(?=[$%])|\\(?:left|right)\b": "",
}


def without_latex(text: str) -> str:
    """The LaTeX in which numbers and units are dressed, as plain text."""
    for pattern, plain in _SPELLINGS.items() if "\\" in text or "{" in text else ():
        text = re.sub(pattern, plain, text)
    return text


def _spelt(answer: object) -> str:
    text = re.sub(r"[¼-¾⅐-⅞]", lambda m: " " + unicodedata.normalize("NFKC", m[0]), str(answer))
    text = without_latex(symbols(text)).replace("≤", "<=").replace("≥", ">=")
    return " ".join(unicodedata.normalize("NFC", text).casefold().split()).removesuffix(".")


def _value(match: re.Match[str]) -> Fraction:
    if match["top"]:
        value = int(match["units"] or 0) + Fraction(int(match["top"]), int(match["bottom"]))
    else:
        value = Fraction(f"{match['decimal'].replace(',', '')}e{match['power'] or 0}")
    value *= _SCALES.get(match["scale"], 1)
    return -value if "-" in match.groupdict().get("sign", "") else value


def _written(value: Fraction) -> str:
    if value.denominator == 1:
        return str(value)
    return f"{_DIGITS.divide(Decimal(value.numerator), value.denominator).normalize():f}"


def number_in(answer: str) -> Fraction | None:
    """The number that an answer gives, with its unit or its working. `2x` and `x > 3` give none."""
    text = re.sub(r"(?<=[\w%]) \((?!or\b).{0,300}\)$", "", _spelt(answer))
    *working, text = (side.strip() for side in text.split("="))
    text = _UNIT_POWER.sub(r"\1", text)
    if not all(map(_BEFORE_EQUALS.fullmatch, working)) or not (match := _NUMBER.search(text)):
        return None
    before, after = text[: match.start()], text[match.end() :]
    if before[-1:].isalpha() and not match[0].startswith(" "):  # "v2", "covid-19"
        return None
    around = f"{before} {after}"
    if not (_UNIT_SIGN.match(after) and _WORDS.fullmatch(f"{before} {after.lstrip('-')}")):
        return None
    return None if _CHANGES_A_NUMBER.search(around) or re.search("[²³]", around) else _value(match)


def is_plain(answer: str) -> bool:
    """Whether it is just a number, a letter, yes or no."""
    text = _spelt(answer)
    return bool(_NUMBER.fullmatch(text) or _LETTER.fullmatch(text)) or text in _YES_NO


def _is_spelling(char: str) -> bool:
    """A letter, a digit, or a mark such as the vowel signs of Hindi."""
    return unicodedata.category(char)[0] in "LNM"


def canonical(answer: object) -> str:
    """The same text for answers that are the same: `$1,200.00` and 1200, `Yes.` and True."""
    text = _spelt(answer)
    if number := _NUMBER.fullmatch(text):
        return _written(_value(number))
    if letter := _LETTER.fullmatch(text):
        return letter[1]
    words = re.sub(r"(?<=[^\W\d]{2})-(?=\w)|(?<=\w)-(?=[^\W\d]{2})", " ", text)  # Hyphens.
    words = re.sub(r"\bthe |\ban? (?=\w\w)", "", words)
    signs = _SIGNS | set("()[]!") if re.search(r"[\d+*^]", words) else _SIGNS
    tokens = [
        _written(_value(token)) if token["top"] or token["decimal"] else token[0]
        for token in _TOKEN.finditer(words)
        if _is_spelling(token[0][-1]) or token[0] in signs or token["power"]
    ]
    joined = " ".join(tokens)
    return _YES_NO.get(joined, joined) or text


def agrees(answer: str, gold: object) -> bool:
    """Where the gold is a number, a letter, yes or no, the answer may say more around it."""
    expected = canonical(gold)
    if canonical(answer) == expected:
        return True
    if expected in ("yes", "no"):
        opening = _OPENS_WITH_YES_NO.match(_spelt(answer))
        return opening is not None and _YES_NO[opening[1]] == expected
    if opening := _OPENS_WITH_LETTER.match(_spelt(answer)):
        return opening[1] == expected
    number = number_in(answer)
    return number is not None and _written(number) == expected
