"""Writing searches of four numbers that skip unpromising moves, and may return to them later.

Searching under every first move takes many tokens. In this notation the model can dismiss a move
with the word "skip", and take a second look if nothing else wins:

    1. 10 - 4: (13, 9, 6) skip
    2. 13 + 10: (23, 9, 4)
    - 23 + 9: (32, 4) skip
    ...
    Taking a second look:
    1. 10 - 4: (13, 9, 6)

`swept` (for training data) and `by_promise` (for a prompt's examples) each decide the order of the
first moves, and which of them are skipped. `search` writes the lines for such an order.
"""

from collections.abc import Callable, Iterable, Iterator
from random import Random
from typing import NamedTuple

from aot_chain.paper.game24 import notation, rules, tracer
from aot_chain.paper.game24.rules import Game, Move, State, after

Judge = Callable[[State], bool]
"""A function that says whether three numbers look worth searching."""

_OVERLOOKED = 0.07
"""The probability that `fallible` calls a solvable state not worth searching."""
_OVERRATED = 0.04
"""The probability that `fallible` calls an unsolvable state worth searching."""


class First(NamedTuple):
    """A first move of a search, with its line number and whether it is searched or skipped."""

    number: int
    move: Move
    is_searched: bool
    stage: str | None = None
    """The heading to write before this move, such as "Trying fractions:", if it opens a stage."""


def fallible(target: int, rng: Random) -> Judge:
    """Return a function that says whether a state is worth searching, and is sometimes wrong.

    It normally says yes only if the state is solvable. The errors make the training data show how
    to recover. They are too rare for a model to copy them when it decodes greedily.
    """

    def judge(state: State) -> bool:
        chance = 1 - _OVERLOOKED if rules.solvable(state, target) else _OVERRATED
        return rng.random() < chance

    return judge


def swept(game: Game, judge: Judge) -> Iterator[First]:
    """Yield the first moves in the order that trained models learn.

    Moves with whole results come first, then divisions that give fractions, and then a second look
    at the moves that `judge` skipped. The whole moves have a fixed order (differences, sums,
    products, quotients), so that a small model does not lose its place.
    """
    whole = sorted(rules.whole_moves(*game), key=lambda move: "-+*/".index(move.op))
    skipped = []
    for number, move in enumerate(whole, 1):
        is_searched = judge(after(game.numbers, move))
        yield First(number, move, is_searched)
        if not is_searched:
            skipped.append((number, move))
    yield from _fractions(game, len(whole))
    for n, (number, move) in enumerate(skipped):
        yield First(number, move, True, None if n else notation.SECOND_LOOK)


def by_promise(game: Game, dead_ends: int, comes_back: bool) -> Iterator[First]:
    """Yield the first moves for a prompt's worked example, the most promising first.

    Up to `dead_ends` losing moves are searched before the winning move. If there are dead ends, one
    more losing move is shown as skipped. With `comes_back`, the winning move is skipped at first
    instead, and is found on a second look.
    """
    numbers, target = game
    ranked = tracer.promising(*game)
    wins = [move for move in ranked if rules.solvable(after(numbers, move), target)]
    dead = [move for move in ranked if move not in wins]
    plan = [(move, True) for move in dead[:dead_ends]]
    if comes_back and plan and wins:
        # Skipping the winning move counts as one of the dead ends.
        plan = [(wins[0], False), *plan[: max(dead_ends - 1, 1)]]
        yield from (First(n, *entry) for n, entry in enumerate(plan, 1))
        yield First(1, wins[0], True, notation.SECOND_LOOK)
        return
    if dead_ends or not wins:
        plan += [(move, False) for move in dead[dead_ends : dead_ends + 1]]
    plan += [(move, True) for move in wins[:1]]
    yield from (First(n, *entry) for n, entry in enumerate(plan, 1))
    yield from _fractions(game, len(plan))


def _fractions(game: Game, tried: int) -> Iterator[First]:
    """Yield the first moves that give a fraction, numbered after the `tried` earlier moves.

    Only the moves that can win are searched.
    """
    for n, move in enumerate(rules.fractional_moves(game.numbers)):
        wins = rules.cancelling(after(game.numbers, move), game.target)
        yield First(tried + n + 1, move, bool(wins), None if n else notation.FRACTIONS)


def search(game: Game, firsts: Iterable[First], with_results: bool = False) -> list[str]:
    """Return the lines of a search that takes the first moves `firsts` in order, until one wins.

    A second move that cannot win is marked "skip". With `with_results`, its line lists the results
    of the last two numbers instead.
    """
    lines: list[str] = []
    heading: str | None = notation.FIRST
    for number, first, is_searched, stage in firsts:
        if stage:
            heading = stage
        if heading:
            lines.append(heading)
        heading = notation.ANOTHER if is_searched else None
        if not is_searched:
            lines.append(f"{number}. {notation.skipped(game.numbers, first)}")
            continue
        lines.append(f"{number}. {notation.followed(game.numbers, first)}")
        for line, rest in _second_moves(after(game.numbers, first), game.target, with_results):
            lines.append(f"- {line}")
            if rest:
                return lines + notation.ending([first, *rest])
    return [*lines, notation.GIVE_UP]


def _second_moves(
    state: State, target: int, with_results: bool
) -> Iterator[tuple[str, tuple[Move, Move] | None]]:
    """Yield a line for each move from three numbers, paired with the last two moves if it wins.

    If one of the numbers is a fraction, only the winning line is yielded.
    """
    if any(number.denominator != 1 for number in state):
        if rest := rules.cancelling(state, target):
            yield notation.won(state, *rest), rest
        return
    for move in rules.moves(state):
        line = notation.outcome(state, move, target)
        if rules.dismissal(move.value, target):
            yield line, None
        elif last := rules.winning_move(after(state, move), target):
            if not with_results:
                line = notation.won(state, move, last)
            yield line, (move, last)
        else:
            if not with_results:
                line = notation.skipped(state, move)
            yield line, None
