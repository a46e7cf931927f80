"""The rules of the Game of 24, and an exhaustive solver that is used to write examples."""

from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

Number = int | Fraction
State = tuple[Number, ...]  # The numbers left, largest first.
OPERATORS = "+-*/"


class Game(NamedTuple):
    numbers: State
    target: int = 24


class Move(NamedTuple):
    """An arithmetic operation on two of the numbers that are left, such as `10 - 4`."""

    a: Number
    op: str
    b: Number

    @property
    def value(self) -> Number | None:
        """The exact result of the move, or None for a division by zero."""
        a, op, b = self
        if op == "+":
            return a + b
        if op == "-":
            return a - b
        if op == "*":
            return a * b
        if b == 0:
            return None
        return a // b if a % b == 0 else Fraction(a) / b

    @property
    def key(self) -> "Move":
        """The move in a standard form, so that `4 + 6` and `6 + 4` compare equal."""
        if self.op in "+*" and self.a < self.b:
            return Move(self.b, self.op, self.a)
        return self

    def __str__(self) -> str:
        return f"{_format_operand(self.a)} {self.op} {_format_operand(self.b)}"


def _format_operand(number: Number) -> str:
    if number < 0 or number.denominator != 1:
        return f"({number})"
    return str(number)


def descending(numbers: "State | list[Number]") -> State:
    return tuple(sorted(numbers, reverse=True))


def holds(state: State, move: Move) -> bool:
    """Return whether the state contains both of the numbers that the move uses."""
    copies_needed = 2 if move.a == move.b else 1
    return move.a in state and state.count(move.b) >= copies_needed


def after(state: State, move: Move) -> State:
    """Return the numbers that are left after a legal move, largest first."""
    rest = list(state)
    value = move.value
    assert value is not None
    rest.remove(move.a)
    rest.remove(move.b)
    return descending([*rest, value])


def moves(state: State) -> list[Move]:
    """Return the four operations on each distinct pair of numbers, with the larger number first."""
    pairs = dict.fromkeys(combinations(state, 2))
    return [Move(a, op, b) for a, b in pairs for op in OPERATORS]


def winning_move(pair: State, target: int) -> Move | None:
    """Return the move that turns the last two numbers into the target, or None if none does."""
    return next((move for move in moves(pair) if move.value == target), None)


def big(target: int) -> int:
    """Return the largest intermediate result that a generated search explores, for this target."""
    return max(300, 12 * target)


def dismissal(value: Number | None, target: int) -> str | None:
    """Return why a generated search does not explore a move's result, or None if it does.

    The reason is the word that the search writes: "undefined" if `value` is None (a division by
    zero), "fractional", or "big" if `value` is above `big(target)`.
    """
    if value is None:
        return "undefined"
    if value.denominator != 1:
        return "fractional"
    return "big" if value > big(target) else None


def whole_moves(state: State, target: int) -> list[Move]:
    """Return the moves whose result is a whole number no larger than `big(target)`."""
    return [move for move in moves(state) if not dismissal(move.value, target)]


def fractional_moves(state: State) -> list[Move]:
    """Return the divisions of two of the numbers, in either order, whose result is not whole."""
    pairs = dict.fromkeys(combinations(state, 2))
    divisions = (Move(x, "/", y) for a, b in pairs for x, y in ((a, b), (b, a)))
    return [move for move in divisions if move.b and move.a % move.b]


def cancelling(state: State, target: int) -> tuple[Move, Move] | None:
    """Return two moves that make the target from three numbers, or None if none are found.

    The numbers and the intermediate result may be fractions. This is used only to write examples.
    """
    for move in moves(state):
        if move.value is None:
            continue
        last = winning_move(after(state, move), target)
        if last:
            return move, last
    return None


@lru_cache(maxsize=200_000)
def solvable(state: State, target: int) -> bool:
    """Return whether moves with whole results can turn the numbers into the target.

    This is used only to write examples. It is never called to solve a user's game.
    """
    if len(state) == 1:
        return state[0] == target
    return any(solvable(after(state, move), target) for move in whole_moves(state, target))


def solutions(state: State, target: int) -> Iterator[tuple[Move, ...]]:
    """Yield every path of moves with whole results that turns the numbers into the target.

    Like `solvable`, this is used only to write examples.
    """
    if state == (target,):
        yield ()
    for move in whole_moves(state, target):
        left = after(state, move)
        if solvable(left, target):
            for rest in solutions(left, target):
                yield (move, *rest)
