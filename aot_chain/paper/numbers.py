"""Parsing whole numbers from user input, in the forms that people type."""

import numbers
import re
from typing import Any

from aot_chain.errors import InvalidProblem
from aot_chain.text import clip, symbols

MAX_NUMBER = 1_000_000
_CARDS = {"a": 1, "j": 11, "q": 12, "k": 13}


def whole_number(value: Any, *, cards: bool = False) -> int:
    """Return a value as an integer from 0 to `MAX_NUMBER`, or raise `InvalidProblem`.

    Accepts integers, whole floats, and strings such as "1,000" or "12.00". With `cards`, the
    letters A, J, Q and K stand for 1, 11, 12 and 13.
    """
    if isinstance(value, str):
        word = symbols(value).strip().lower()
        if cards and word in _CARDS:
            return _CARDS[word]
        if re.fullmatch(r"[0-9]{1,3}(?:[, ][0-9]{3}){1,5}(\.00?)?", word):
            word = re.sub("[, ]", "", word)
        if re.fullmatch(r"-?[0-9]{1,18}(\.00?)?", word):
            value = int(word.partition(".")[0])
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise InvalidProblem(f"{clip(repr(value), 40)} is not a whole number")
    if not 0 <= int(value) <= MAX_NUMBER:
        shown = value if abs(int(value)) < 10**18 else "a number"
        raise InvalidProblem(f"{shown} is outside the range 0 to {MAX_NUMBER:,}")
    return int(value)


def whole_numbers(value: Any, *, cards: bool = False) -> list[int]:
    """Parse a list of whole numbers, or a string of them separated by spaces, commas or semicolons.

    Each number is parsed by `whole_number`. Raises `InvalidProblem` for any other input.
    """
    if isinstance(value, str):
        text = symbols(value).replace("、", ",").strip().rstrip(".。")
        # If spaces separate the numbers, the comma in "1,000" may be a thousands separator.
        group = re.search(r"(?<!\d)\d{1,18},\d{3}\b", text)
        if group and re.search(r"\d,? +\d", text):
            raise InvalidProblem(f"{group[0]!r} may be one number or two: leave out the comma")
        value = [word for word in re.split(r"""[\s,;()\[\]{}"']+|\band\b""", text) if word]
    if not isinstance(value, list | tuple):
        raise InvalidProblem(f"expected a list of numbers, not {type(value).__name__}")
    return [whole_number(item, cards=cards) for item in value]
