"""Reading the lines of a search, whose markup is already gone."""

import re
from fractions import Fraction
from typing import NamedTuple

from aot_chain.paper.game24.rules import Move, Number

_NUMBER = r"-?\d{1,15}(?:\.\d{1,18})?(?:/0{0,3}[1-9]\d{0,14})?"
_OPERAND = rf"(?:\({_NUMBER}\)|{_NUMBER})"
_MOVE = rf"({_OPERAND}) ?([-+*/]) ?({_OPERAND})"
_LIST = rf"\((?:(?:left|remaining):? )?({_OPERAND}(?:(?:, ?| ){_OPERAND}){{0,8}})\)"

_MARKER = re.compile(r"(?:[-*] ?)?(?:(\d{1,4})[.)] )?(?:[Ss]tep (\d+)[:.] ?)?", re.ASCII)
_LISTING = re.compile(rf"{_MOVE} ?(?::|->) ?(?:{_LIST}:?)? ?(.*)", re.ASCII)
_EQUATION = re.compile(rf"{_MOVE} ?= ?({_OPERAND})(?:[:,]? ?{_LIST}:?)?((?:[ .,!].*)?)", re.ASCII)
_REVERSED = re.compile(rf"({_OPERAND}) ?= ?{_MOVE}(?! ?[-+*/] ?[\d(]| ?=|\d)", re.ASCII)
_FORWARD = re.compile(rf"{_MOVE} ?= ?({_OPERAND})", re.ASCII)
_TOLD = re.compile(  # "Then 10 - 4 = 6." and "(10 - 4) = 6" are moves too.
    r"(?:(?:First|Then|Next|Now|Finally|So),? )?"
    r"(?:\((\d+ ?[-+*] ?\d+|\d+ / \d+)\)|(\d+ ?[-+*/] ?\d+)) ?(= ?\d+\.?)"
)
_STATE = re.compile(rf"{_LIST}:?", re.ASCII)
_ONE_NUMBER = re.compile(_NUMBER, re.ASCII)
_TIMES = re.compile(r"(?<=[\d)]) ?[xX] ?(?=[\d(])")
_BRACKETS = str.maketrans("[]{}", "()()")

_LABEL = re.compile(r"\b(?:answer|solution)\b[*_ ]{0,3}(?::|is\b:?|$)", re.IGNORECASE)
_SKIP = re.compile(r"[-,:>( ]*(?:skip(?:ped)?|unlikely|unpromising)[.!) ]*", re.IGNORECASE)
_GIVING_UP = re.compile(r"\b(none|no (\w+ )?solution|not possible|impossible|cannot)\b", re.I)
_ARITHMETIC = re.compile(r"(?:[-+] ?)?[\d(][\d ()+*/=.-]*", re.ASCII)
_FORBIDDEN = re.compile(r"[\^√²³]|% ?[\d(]|[a-z]\(|[\d)]! ?[-+*/=)]|\bsqrt|\bmod\b")
_DIGITS = re.compile(r"\d+", re.ASCII)


class MoveLine(NamedTuple):
    move: Move
    value: Number | None
    """The result, if the line is an equation."""
    left: list[Number] | None
    tail: str
    """What follows the list: the results of the last two numbers, or a dismissal."""


class Line(NamedTuple):
    marker: str
    numbered: bool
    step: int | None
    body: str
    indented: bool = False


def split(text: str) -> Line:
    """Take a bullet, a number or `Step 2:` off the front, and respell the arithmetic."""
    text = text.translate(_BRACKETS)
    if "x" in text or "X" in text:
        text = _TIMES.sub(" * ", text)
    text = " ".join(text.split()).replace(" equals ", " = ")
    marker = _MARKER.match(text)
    assert marker
    step, body = int(marker[2][:4]) if marker[2] else None, text[marker.end() :]
    if told := _TOLD.fullmatch(body):
        body = f"{told[1] or told[2]} {told[3]}"
    return Line(marker[0], bool(marker[1]), step, body)


def number(text: str) -> Number:
    if text.isdigit():
        return int(text)
    top, _, bottom = text.strip("()").partition("/")
    value = Fraction(top) / int(bottom or 1)
    return int(value) if value.denominator == 1 else value


def _numbers(text: str | None) -> list[Number] | None:
    return [number(item) for item in _ONE_NUMBER.findall(text)] if text else None


def _move(a: str, op: str, b: str) -> Move:
    return Move(number(a), op, number(b))


def move_line(body: str) -> MoveLine | None:
    """`8 + 2: (14, 10, 8)`, `8 + 2 = 10 (left: 14 10 8)` or `24 = 6 * 4`."""
    if m := _LISTING.fullmatch(body):
        return MoveLine(_move(m[1], m[2], m[3]), None, _numbers(m[4]), m[5])
    if m := _EQUATION.fullmatch(body):
        tail = m[6].strip(" .") if m[5] and re.match(r" ?\d", m[6]) else ""
        return MoveLine(_move(m[1], m[2], m[3]), number(m[4]), _numbers(m[5]), tail)
    if m := _REVERSED.match(body):
        return MoveLine(_move(m[2], m[3], m[4]), number(m[1]), None, "")
    return None


def state_line(body: str) -> list[Number] | None:
    """`(16, 14, 2)`, with which a breadth-first search returns to a state."""
    return _numbers(m[1]) if (m := _STATE.fullmatch(body)) else None


def claimed_move(tail: str, target: int) -> Move | None:
    """The last move, where the line spells it out as making the target."""
    if "=" not in tail:
        return None
    claims = [(m[1], m[2], m[3], m[4]) for m in _REVERSED.finditer(tail)]
    claims += [(m[4], m[1], m[2], m[3]) for m in _FORWARD.finditer(tail)]
    return next((_move(*move) for value, *move in claims if number(value) == target), None)


def skips(tail: str) -> bool:
    """Whether the line passes its move over as a poor one."""
    return bool(_SKIP.fullmatch(tail))


def means(written: Number, value: Number) -> bool:
    """Whether a number as written stands for a value: 2.67 does for 8/3."""
    if written == value:
        return True
    return value.denominator != 1 and written.denominator != 1 and -1 < 10 * (written - value) < 1


def describes(entry: str, value: Number | None, target: int) -> bool:
    """Whether an entry of a list of results is true of a value."""
    if entry.isdigit() and entry.isascii():
        return len(entry) < 20 and int(entry) == value
    entry = entry.lower().rstrip(".")
    if value is None:
        return entry in ("undefined", "fractional")
    if _ONE_NUMBER.fullmatch(entry):
        return means(number(entry), value)
    truths = {"fractional": value.denominator != 1, "big": value > target, "negative": value < 0}
    return truths.get(entry, False)


class Expression(NamedTuple):
    text: str
    size: int
    stated: Number | None
    """The value that the line gives it."""


def label(body: str) -> tuple[int, bool] | None:
    """Where an answer starts, and whether a label announces it or mere prose ("the answer is")."""
    found = [] if "backtracking" in body[:12].lower() else list(_LABEL.finditer(body))
    return (found[-1].end(), not found[-1][0].lower().endswith("is")) if found else None


def gives_up(text: str) -> bool:
    return bool(_GIVING_UP.search(text))


def expression_in(text: str) -> Expression | None:
    """The expression with the most numbers, and of those the last."""
    best: Expression | None = None
    for run in _ARITHMETIC.finditer(text):
        sides = [
            re.split(r"\.(?!\d)", side)[0].strip().rstrip("(-* ") for side in run[0].split("=")
        ]
        values = [number(side) for side in sides if re.fullmatch(r"-?\d{1,15}(\.\d{1,18})?", side)]
        # Beside `^` or `sqrt`, a part may look legal though the whole is not.
        around = text[max(run.start() - 4, 0) : run.end() + 4]
        for side in sides:
            size = len(_DIGITS.findall(side))
            if size > 1 and re.search(r"[-+*/]", side) and size >= (best.size if best else 0):
                written = around.strip() if _FORBIDDEN.search(around) else side
                best = Expression(written, size, values[-1] if values else None)
    return best
