"""The game: its numbers, its moves, and an exhaustive search for writing examples."""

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
    a: Number
    op: str
    b: Number

    @property
    def value(self) -> Number | None:
        """The exact result, or None for a division by zero."""
        a, op, b = self
        if op != "/":
            return a + b if op == "+" else a - b if op == "-" else a * b
        if b == 0:
            return None
        return a // b if a % b == 0 else Fraction(a) / b

    @property
    def key(self) -> "Move":
        """The same for `4 + 6` and `6 + 4`."""
        return Move(self.b, self.op, self.a) if self.op in "+*" and self.a < self.b else self

    def __str__(self) -> str:
        a, b = (f"({n})" if n < 0 or n.denominator != 1 else n for n in (self.a, self.b))
        return f"{a} {self.op} {b}"


def descending(numbers: "State | list[Number]") -> State:
    return tuple(sorted(numbers, reverse=True))


def holds(state: State, move: Move) -> bool:
    """Whether both of the move's numbers are there to use."""
    return move.a in state and state.count(move.b) > (move.a == move.b)


def after(state: State, move: Move) -> State:
    """The numbers left after a legal move."""
    rest, value = list(state), move.value
    assert value is not None
    rest.remove(move.a)
    rest.remove(move.b)
    return descending([*rest, value])


def moves(state: State) -> list[Move]:
    """Each distinct move with the larger number first, pair by pair."""
    pairs = dict.fromkeys(combinations(state, 2))
    return [Move(a, op, b) for a, b in pairs for op in OPERATORS]


def winning_move(pair: State, target: int) -> Move | None:
    """The move, if any, that turns the last two numbers into the target."""
    return next((move for move in moves(pair) if move.value == target), None)


def big(target: int) -> int:
    """A written search follows no value above this."""
    return max(300, 12 * target)


def dismissal(value: Number | None, target: int) -> str | None:
    """The word with which a written search passes over a value, if it does."""
    if value is None:
        return "undefined"
    if value.denominator != 1:
        return "fractional"
    return "big" if value > big(target) else None


def whole_moves(state: State, target: int) -> list[Move]:
    return [move for move in moves(state) if not dismissal(move.value, target)]


def fractional_moves(state: State) -> list[Move]:
    """Each division, either way round, whose result is not whole."""
    pairs = dict.fromkeys(combinations(state, 2))
    divisions = (Move(x, "/", y) for a, b in pairs for x, y in ((a, b), (b, a)))
    return [move for move in divisions if move.b and move.a % move.b]


def cancelling(state: State, target: int) -> tuple[Move, Move] | None:
    """Two moves that make the target from three numbers, fractions allowed. For examples."""
    for move in moves(state):
        if move.value is not None and (last := winning_move(after(state, move), target)):
            return move, last
    return None


@lru_cache(maxsize=200_000)
def solvable(state: State, target: int) -> bool:
    """Whether whole numbers lead to the target. For examples: never asked of a user's game."""
    if len(state) == 1:
        return state[0] == target
    return any(solvable(after(state, move), target) for move in whole_moves(state, target))


def solutions(state: State, target: int) -> Iterator[tuple[Move, ...]]:
    """Every whole-number way to the target. For examples, like `solvable`."""
    if state == (target,):
        yield ()
    for move in whole_moves(state, target):
        if solvable(left := after(state, move), target):
            yield from ((move, *rest) for rest in solutions(left, target))
