"""Deciding whether two short answers mean the same.

A model may write `$1,200.00` where a data set has `1200`. `canonical` reduces each answer to one
standard spelling, so that equal answers are equal strings. `agrees` also accepts an answer that has
extra words, if the expected answer is a number, a letter, yes or no:

    expected    accepted                rejected
    1200        "1,200 apples"          "at least 1200"
    yes         "Yes, because ..."      "yes or no"
    b           "(B) Paris"             "(B) or (C)"
"""

import re
import unicodedata
from decimal import Context, Decimal
from fractions import Fraction

from aot_chain.text import symbols

_PRECISION = Context(prec=13)  # A float's last digits are noise: 1806.8000000000003.
_SCALES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9}
_UNSIGNED = (
    r"(?:(?:(?P<units>\d{1,15}) )?(?P<top>\d{1,30}) ?/ ?(?P<bottom>[1-9]\d{0,14})(?![\d.])"
    r"|(?P<decimal>(?:\d{1,3}(?:,\d{3}){1,9}(?!\d)|\d{1,60}|(?=\.\d))(?:\.\d{1,60})?)"
    r"(?:(?:e| ?[*x] ?10\^[({]?)(?P<power>[-+]?\d{1,3})(?:[)}](?!.*[)}]))?)?)"
    rf"(?: (?P<scale>{'|'.join(_SCALES)})\b)?"
)
"""A number without its sign: `2 1/2`, `1,200.5`, `3e8` or `4 million`."""
_NUMBER = re.compile(rf"(?P<sign>[-+]?[$€£]? ?-?){_UNSIGNED}(?: ?%)?")
_TOKEN = re.compile(rf"{_UNSIGNED}|[^\W\d_]+|[^\w\s]")
_PLAIN_WORDS = re.compile(r"(?:[^\W\d_]|[ ,.:'\"%°$€£]|(?<=[a-z]{2})[-/](?=[a-z])|m/s)*")
"""The text that may surround a number: words and units, with no digits or operators."""
_UNIT_POWER = re.compile(r"\b((?:[ckm]?m|ft|in|s))(?:\^[23]|[²³])")
"""A unit with an exponent, such as `cm^2`. The exponent does not apply to the number."""
_AFTER_NUMBER = re.compile(
    r"$|[ .,°]|-[a-z]{2}|(?:st|nd|rd|th|[ckm]?m|[km]?g|m?l|mph|s|h|ft|lbs?)\b"
)
"""What may directly follow a number: nothing, a separator, an ordinal ending or a unit."""
_CHANGES_A_NUMBER = re.compile(
    r"\b(?:not|no|never|or|than|least|most|under|above|below|minus|negative|plus|sqrt|root"
    r"|squared|cubed|factorial|log|ln|sin|cos|tan|pi|twice|half|thirds?|dozens?|hundreds?"
    r"|thousands?|millions?|billions?|trillions?)\b|n't|π|\b[xyzn]\b"
)
"""Words and variables that change the meaning of a nearby number, as in "at least 3"."""
_BEFORE_EQUALS = re.compile(r"[^\W\d][\w ]*|(?:[\d $%()+*/^.-]|(?<=\d),(?=\d)|x(?= ?[\d(]))+")
"""The text that may come before an equals sign: a name, or plain arithmetic."""
_YES_NO = {"yes": "yes", "true": "yes", "no": "no", "false": "no"}
_OPENS_WITH_YES_NO = re.compile(
    r"(yes|no|true|false)"
    r"(?:[,;:.!]| [-(]| (?:it|he|she|they|we|you|there|the|this|that|because|since|as)\b)"
    r"(?! ?(?:and|or) (?:yes|no)\b)"
)
_LETTER = re.compile(r"(?:option |choice )?[(\[]?([a-z])[)\]]?")
_OPENS_WITH_LETTER = re.compile(r"(?:option |choice )?\(?([a-z])[).:] (?!(?:or|and) \(?[a-z]\b)")
_SIGNS = frozenset("+-*/^<>=#%√∞±≠≈°")
_LATEX_REPLACEMENTS = {
    r"\\(?:text\w*|math\w+)\{([^{}]*)\}": r"\1",
    r"\{,\}": ",",
    r"(?<=\d)(?=\\[dt]?frac\{\d+\}\{\d+\})": " ",
    r"\\[dt]?frac\{(\d+)\}\{(\d+)\}": r"\1/\2",
    r"\^\{?\\circ\}?": "°",
    r"\\(?:times|cdot)\b": "*",
    r"\\[()\[\],!]|\\(?=[$%])|\\(?:left|right)\b": "",
}


def without_latex(text: str) -> str:
    """Convert the LaTeX that commonly formats numbers and units to plain text."""
    if "\\" not in text and "{" not in text:
        return text
    for pattern, replacement in _LATEX_REPLACEMENTS.items():
        text = re.sub(pattern, replacement, text)
    return text


def _normalized(answer: object) -> str:
    """Return an answer in lower case, with plain symbols, single spaces and no final full stop."""
    text = re.sub(r"[¼-¾⅐-⅞]", lambda m: " " + unicodedata.normalize("NFKC", m[0]), str(answer))
    text = without_latex(symbols(text)).replace("≤", "<=").replace("≥", ">=")
    return " ".join(unicodedata.normalize("NFC", text).casefold().split()).removesuffix(".")


def _value(match: re.Match[str]) -> Fraction:
    """Return the exact value of a number that `_NUMBER` or `_TOKEN` has matched."""
    if match["top"]:
        value = int(match["units"] or 0) + Fraction(int(match["top"]), int(match["bottom"]))
    else:
        value = Fraction(f"{match['decimal'].replace(',', '')}e{match['power'] or 0}")
    value *= _SCALES.get(match["scale"], 1)
    return -value if "-" in match.groupdict().get("sign", "") else value


def _as_decimal(value: Fraction) -> str:
    """Format a number: exactly if it is whole, and otherwise to 13 significant digits."""
    if value.denominator == 1:
        return str(value)
    return f"{_PRECISION.divide(Decimal(value.numerator), value.denominator).normalize():f}"


def number_in(answer: str) -> Fraction | None:
    """Return the single number that an answer states, or None if it does not state one.

    The number may come with a unit (`5 km`), with its calculation (`2 + 3 = 5`), or with a closing
    remark in brackets. Answers such as `2x` and `x > 3` state no number.
    """
    text = re.sub(r"(?<=[\w%]) \((?!or\b).{0,300}\)$", "", _normalized(answer))  # The remark.
    *working, text = (side.strip() for side in text.split("="))
    text = _UNIT_POWER.sub(r"\1", text)
    if not all(map(_BEFORE_EQUALS.fullmatch, working)):
        return None
    match = _NUMBER.search(text)
    if not match:
        return None

    before = text[: match.start()]
    after = text[match.end() :]
    if before[-1:].isalpha() and not match[0].startswith(" "):  # A name: "v2", "covid-19".
        return None
    if not _AFTER_NUMBER.match(after):
        return None
    if not _PLAIN_WORDS.fullmatch(f"{before} {after.lstrip('-')}"):
        return None
    around = f"{before} {after}"
    if _CHANGES_A_NUMBER.search(around) or re.search("[²³]", around):
        return None
    return _value(match)


def is_plain(answer: str) -> bool:
    """Return whether an answer is only a number, a single letter, yes, no, true or false."""
    text = _normalized(answer)
    return bool(_NUMBER.fullmatch(text) or _LETTER.fullmatch(text)) or text in _YES_NO


def _is_word_character(char: str) -> bool:
    """Return whether a character is a letter, a digit, or a mark such as a Hindi vowel sign."""
    return unicodedata.category(char)[0] in "LNM"


def canonical(answer: object) -> str:
    """Return a standard spelling of an answer, so that equivalent answers compare equal.

    For example, `$1,200.00` and 1200 both become "1200", and `Yes.` and True both become "yes".
    """
    text = _normalized(answer)
    if number := _NUMBER.fullmatch(text):
        return _as_decimal(_value(number))
    if letter := _LETTER.fullmatch(text):
        return letter[1]
    words = re.sub(r"(?<=[^\W\d]{2})-(?=\w)|(?<=\w)-(?=[^\W\d]{2})", " ", text)  # Hyphens.
    words = re.sub(r"\bthe |\ban? (?=\w\w)", "", words)
    signs = _SIGNS
    if re.search(r"[\d+*^]", words):  # In a formula, brackets and factorials matter too.
        signs = _SIGNS | set("()[]!")
    tokens = []
    for token in _TOKEN.finditer(words):
        is_meaningful = _is_word_character(token[0][-1]) or token[0] in signs or token["power"]
        if not is_meaningful:
            continue
        if token["top"] or token["decimal"]:
            tokens.append(_as_decimal(_value(token)))
        else:
            tokens.append(token[0])
    joined = " ".join(tokens)
    return _YES_NO.get(joined, joined) or text


def agrees(answer: str, gold: object) -> bool:
    """Return whether a model's answer matches the expected answer, `gold`.

    If `gold` is a number, a letter, yes or no, the model's answer may have extra words around it.
    """
    expected = canonical(gold)
    if canonical(answer) == expected:
        return True
    if expected in ("yes", "no"):
        opening = _OPENS_WITH_YES_NO.match(_normalized(answer))
        return opening is not None and _YES_NO[opening[1]] == expected
    if opening := _OPENS_WITH_LETTER.match(_normalized(answer)):
        return opening[1] == expected
    number = number_in(answer)
    return number is not None and _as_decimal(number) == expected
