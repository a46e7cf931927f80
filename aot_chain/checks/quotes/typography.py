"""Deciding whether two texts have the same words, however they were typeset.

Text from a PDF has line breaks, hyphens at the ends of lines, ligatures and curly quotes, which a
model does not copy. We use two forms of a text:

- Its `key` keeps only letters, digits and symbols. Each character maps on its own, so the key of a
  large source is quick to make, and an offset in it can be traced back. A search of the key finds
  every place where a quote might be.
- Its `canonical` form also keeps the spaces and punctuation that change a meaning, as in "now here"
  and "nowhere", or "1.5" and "15". Each candidate place is then compared in this form.

For example, "It’s now here." has the key "itsnowhere", and the canonical form "It's now here.".
"""

import re
import unicodedata
from collections.abc import Callable
from functools import lru_cache

_BREAK = "\ue000"
"""Marks a hyphen at the end of a line in a canonical form. It may or may not belong to its word."""
_SOFT_HYPHEN = "\u00ad"
_PLAIN = {
    **dict.fromkeys('"‘’‚‛“”„‟«»‹›′″ʼ`´「」『』', "'"),
    **dict.fromkeys("‐‑‒–—―−", "-"),
    "。": ".",
    "、": ",",
    "।": ".",
    "ـ": "",  # Arabic stretches a word with this.
    **dict.fromkeys("\ufffe\x02", _SOFT_HYPHEN),  # Some PDF readers write these.
    **{"œ": "oe", "Œ": "Oe", "æ": "ae", "Æ": "Ae"},
}
"""The plain form of each typographic character that Unicode normalisation would not simplify."""
PUNCTUATION = "'-.,:;!?()[]"
"""The punctuation that a key leaves out, in its plain form."""
_MEANINGFUL_FORMS = ("<super>", "<sub>", "<fraction>", "<circle>")
"""The Unicode decompositions that we do not apply, because "10²" must not become "102"."""
_UNSPACED = re.compile(
    "[\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u2e80-\u2fdf\u3040-\u30ff\u3400-\u9fff"
    "\uf900-\ufaff\U00020000-\U0003ffff]"
)
"""Matches a character of a script with no spaces between words, such as Chinese or Thai."""
_JOINER = f"-|'|{_SOFT_HYPHEN} *"
"""A pattern for what joins two parts of one word: a hyphen, an apostrophe or a soft hyphen."""
_GROUP = "(?<!0)0{1,3}"
"""A pattern for the digits before a space that separates thousands, in the notation of `_shape`."""
_INSIDE_A_WORD = [
    (f"[a0](?:{_JOINER})?", "[a0]"),  # re|fund, non-|refundable
    ("[a0]", f"(?:{_JOINER})[a0]"),  # non|-refundable
    ("a- +", "a"),  # re- |fund, where a line ended at the hyphen
    ("a", "- +a"),  # re|- fund
    ("0[.,:/]|(?:^|[^a0.])[.]", "0"),  # 1,|900 and .|5
    ("(?:^|[^a0])-[$]?", "[$]?0"),  # -|900 and -$|900
    ("0", "[.,:/]0|[²万億亿千百]"),  # 1|,900 and 10|²
    (f"{_GROUP} ", "000(?!0)"),  # 1 |900
    (_GROUP, " 000(?!0)"),  # 1| 900
]
"""The cuts that split a word or a number, as patterns for the text before and after the cut. They
use the notation of `_shape`. In the examples, `|` marks the cut."""


class _Table(dict[int, str]):
    """A table for `str.translate` that converts each character on first use, and caches it."""

    def __init__(self, convert: Callable[[str], str]) -> None:
        self._convert = convert

    def __missing__(self, code: int) -> str:
        return self.setdefault(code, self._convert(chr(code)))


def _plain(char: str) -> str:
    """Return a character's plain form, such as `fi` for a ligature, or `'` for a curly quote."""
    if char.isspace():
        return " "
    if char in _PLAIN:
        return _PLAIN[char]
    if unicodedata.category(char) == "Cf":  # Invisible, like a zero-width space.
        return char if char == _SOFT_HYPHEN else ""
    if unicodedata.decomposition(char).startswith(_MEANINGFUL_FORMS):
        return char
    return "".join(_PLAIN.get(part, part) for part in unicodedata.normalize("NFKD", char))


def _key_of(char: str) -> str:
    """Return one character's part of a key, which is empty for a space or punctuation."""
    ignored = f"{PUNCTUATION} {_SOFT_HYPHEN}"
    return "".join(part for part in _plain(char) if part not in ignored).lower()


_PLAIN_TABLE = _Table(_plain)
_KEY_TABLE = _Table(_key_of)


def key(text: str) -> str:
    """Return a text in plain, lower-case characters, without its spaces and punctuation."""
    return text.translate(_KEY_TABLE)


@lru_cache(maxsize=4096)
def _is_in_a_word(char: str) -> bool:
    """Return whether a character is a letter, digit or accent of a script that has spaces."""
    return bool(char) and unicodedata.category(char)[0] in "LNM" and not _UNSPACED.match(char)


def canonical(text: str) -> str:
    """Return a text in plain characters, with only the spaces that separate words or numbers.

    A hyphen and white space inside a word become `_BREAK`, and a run of hyphens becomes one.
    """
    text = re.sub(f"{_SOFT_HYPHEN} *", "", text.translate(_PLAIN_TABLE))

    def mark_line_break(match: re.Match[str]) -> str:
        around = text[match.start() - 1 : match.start()] + text[match.end() : match.end() + 1]
        is_in_a_word = len(around) == 2 and all(map(_is_in_a_word, around))
        return _BREAK if is_in_a_word and not any(map(str.isdigit, around)) else match[0]

    text = re.sub("- +", mark_line_break, re.sub("--+", "-", text))

    def keep_if_meaningful(match: re.Match[str]) -> str:
        before = text[max(match.start() - 2, 0) : match.start()]
        after = text[match.end() : match.end() + 1]
        splits_words = _is_in_a_word(before[-1:]) and _is_in_a_word(after)
        splits_numbers = after.isdigit() and re.fullmatch(r"\d[.,]|.?\d", before)
        return " " if splits_words or splits_numbers else ""

    return re.sub(" +", keep_if_meaningful, text)


def is_same_text(one: str, other: str) -> bool:
    """Return whether two canonical forms are the same text.

    The first letters may differ in case, and a `_BREAK` matches either a hyphen or nothing.
    """
    one = one[:1].lower() + one[1:]
    other = other[:1].lower() + other[1:]
    here = there = 0
    while one != other and here < len(one) and there < len(other):
        pair = {one[here], other[there]}
        if len(pair) == 1 or pair == {_BREAK, "-"}:
            here += 1
            there += 1
        elif one[here] == _BREAK:
            here += 1
        elif other[there] == _BREAK:
            there += 1
        else:
            return False
    return one == other or (here, there) == (len(one), len(other))


def splits_a_word(before: str, after: str) -> bool:
    """Return whether a cut between two texts would split a word or a number.

    A quote may not start or end at such a place: "refundable" is not in "non-refundable", nor
    "900" in "1,900" or "-900".
    """
    left = _shape(before)
    right = _shape(after)
    return any(
        re.search(f"(?:{ending})$", left) and re.match(opening, right)
        for ending, opening in _INSIDE_A_WORD
    )


def _shape(text: str) -> str:
    """Return a text with `a` for a letter, `0` for a digit and `$` for a currency sign."""
    return text.replace("--", "  ").translate(_SHAPE_TABLE)


def _shape_of(char: str) -> str:
    """Return one character in the notation of `_shape`. A superscript becomes `²`."""
    if char in "—―，。、：":  # Unlike their plain forms, these never join a word or a number.
        return "|"
    if unicodedata.decomposition(char).startswith("<super>"):  # An exponent, or a footnote.
        return "²"
    shapes = []
    for part in _plain(char):
        if unicodedata.category(part) == "Sc":
            shapes.append("$")
        elif part.isdigit():
            shapes.append("0")
        elif _is_in_a_word(part):
            shapes.append("a")
        else:
            shapes.append(part)
    return "".join(shapes)


_SHAPE_TABLE = _Table(_shape_of)


def word_count(text: str) -> float:
    """Count words. In a script with no spaces, two characters count as one."""
    spaced, characters = _UNSPACED.subn(" ", text)
    return characters / 2 + sum(any(map(str.isalnum, word)) for word in spaced.split())
