"""Parsing the lines of a Game of 24 search, after their Markdown has been removed.

Models vary the notation of the examples, so the parser accepts several forms. `split` first
separates a line's marker from its body. The other functions each recognise one kind of body:

    move_line        13 - 9: (6, 4) 10, 2, 24 = 6 * 4 -> found it!
    state_line       (13, 9, 6)
    label            answer: ...
    expression_in    (10 - 4) * (13 - 9) = 24

In the first example, the move is `13 - 9`, the numbers left are 6 and 4, and the rest of the line
is called its tail. `checker.py` decides whether a parsed line is true.
"""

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
_NARRATED_MOVE = re.compile(  # "Then 10 - 4 = 6." and "(10 - 4) = 6" are moves too.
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
    """A parsed line that makes a move. Its claims have not been checked."""

    move: Move
    value: Number | None
    """The result that the line states, if the line is an equation."""
    left: list[Number] | None
    """The numbers that the line says are left, if it lists them."""
    tail: str
    """The rest of the line: the results of the last two numbers, or a word such as "skip"."""


class Line(NamedTuple):
    """A line of a search, split into its leading marker and its body."""

    marker: str
    """The bullet, number or `Step 2:` at the front of the line."""
    numbered: bool
    """Whether the marker has a list number, such as `2.`."""
    step: int | None
    """The number in a marker such as `Step 2:`, if there is one."""
    body: str
    indented: bool = False


def split(text: str) -> Line:
    """Split a line into its marker (a bullet, a number or `Step 2:`) and its body.

    The body's arithmetic is normalised. For example, `6 x 4 equals 24` becomes `6 * 4 = 24`.
    """
    text = text.translate(_BRACKETS)
    if "x" in text or "X" in text:
        text = _TIMES.sub(" * ", text)
    text = " ".join(text.split()).replace(" equals ", " = ")
    marker = _MARKER.match(text)
    assert marker
    step = int(marker[2][:4]) if marker[2] else None
    body = text[marker.end() :]
    if narrated := _NARRATED_MOVE.fullmatch(body):
        body = f"{narrated[1] or narrated[2]} {narrated[3]}"
    return Line(marker[0], bool(marker[1]), step, body)


def number(text: str) -> Number:
    """Parse an integer, a decimal or a fraction exactly. The text may be in brackets."""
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
    """Parse a line, without its bullet or number, as a move. Return None if it is not a move.

    The forms are `8 + 2: (14, 10, 8)`, `8 + 2 = 10 (left: 14 10 8)` and `24 = 6 * 4`.
    """
    if m := _LISTING.fullmatch(body):
        return MoveLine(_move(m[1], m[2], m[3]), None, _numbers(m[4]), m[5])
    if m := _EQUATION.fullmatch(body):
        tail = ""
        if m[5] and re.match(r" ?\d", m[6]):  # Results after the list count, and prose does not.
            tail = m[6].strip(" .")
        return MoveLine(_move(m[1], m[2], m[3]), number(m[4]), _numbers(m[5]), tail)
    if m := _REVERSED.match(body):
        return MoveLine(_move(m[2], m[3], m[4]), number(m[1]), None, "")
    return None


def state_line(body: str) -> list[Number] | None:
    """Parse a line that only lists numbers, such as `(16, 14, 2)`. Return None for any other.

    `body` is the line without its bullet or number. A breadth-first search writes such a line to
    return to an earlier state.
    """
    match = _STATE.fullmatch(body)
    return _numbers(match[1]) if match else None


def claimed_move(tail: str, target: int) -> Move | None:
    """Return the move that `tail` says makes the target, as in `24 = 6 * 4`, or None.

    `tail` is the rest of a line, after its move and the list of numbers left.
    """
    if "=" not in tail:
        return None
    claims = [(m[1], m[2], m[3], m[4]) for m in _REVERSED.finditer(tail)]
    claims += [(m[4], m[1], m[2], m[3]) for m in _FORWARD.finditer(tail)]
    for value, a, op, b in claims:
        if number(value) == target:
            return _move(a, op, b)
    return None


def skips(tail: str) -> bool:
    """Return whether `tail`, the text after a move and the numbers left, is a word like "skip"."""
    return bool(_SKIP.fullmatch(tail))


def means(written: Number, value: Number) -> bool:
    """Return whether a written number equals a value, or is a rounding of it: 2.67 means 8/3."""
    if written == value:
        return True
    return value.denominator != 1 and written.denominator != 1 and -1 < 10 * (written - value) < 1


def describes(entry: str, value: Number | None, target: int) -> bool:
    """Return whether an entry in a list of results, such as "28" or "fractional", fits a value.

    A value of None stands for a division by zero.
    """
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
    """An arithmetic expression that was found in a line."""

    text: str
    size: int
    """How many numbers the expression contains."""
    stated: Number | None
    """The value that the line says the expression has, if it gives a value."""


def label(body: str) -> tuple[int, bool] | None:
    """Find the last words in a line that announce an answer, or return None if there are none.

    Returns the index at which the answer starts, and whether the announcement is a label
    ("Answer:") rather than prose ("the answer is").
    """
    if "backtracking" in body[:12].lower():  # The paper's heading "Backtracking the solution:".
        return None
    found = list(_LABEL.finditer(body))
    if not found:
        return None
    last = found[-1]
    is_prose = last[0].lower().endswith("is")
    return last.end(), not is_prose


def gives_up(text: str) -> bool:
    """Return whether the text says that the game has no solution."""
    return bool(_GIVING_UP.search(text))


def expression_in(text: str) -> Expression | None:
    """Return the arithmetic expression in the text that has the most numbers, or None.

    If several have equally many, the last is returned.
    """
    best: Expression | None = None
    for run in _ARITHMETIC.finditer(text):
        sides = [
            re.split(r"\.(?!\d)", side)[0].strip().rstrip("(-* ") for side in run[0].split("=")
        ]
        values = [number(side) for side in sides if re.fullmatch(r"-?\d{1,15}(\.\d{1,18})?", side)]
        # Next to an operator such as `^` or `sqrt`, a part of an illegal expression can look
        # legal. In that case the operator is included, so that the expression is refused.
        around = text[max(run.start() - 4, 0) : run.end() + 4]
        for side in sides:
            size = len(_DIGITS.findall(side))
            is_expression = size > 1 and re.search(r"[-+*/]", side)
            if is_expression and (best is None or size >= best.size):
                written = around.strip() if _FORBIDDEN.search(around) else side
                best = Expression(written, size, values[-1] if values else None)
    return best
