"""Searches of four numbers in which a move may be skipped in a word, and taken up later."""

from collections.abc import Callable, Iterable, Iterator
from random import Random
from typing import NamedTuple

from aot_chain.paper.game24 import notation, rules, tracer
from aot_chain.paper.game24.rules import Game, Move, State, after

Judge = Callable[[State], bool]
"""Whether three numbers look worth a search."""

_OVERLOOKED, _OVERRATED = 0.07, 0.04


class First(NamedTuple):
    number: int
    move: Move
    is_searched: bool
    stage: str | None = None
    """The heading of the stage that this move opens."""


def fallible(target: int, rng: Random) -> Judge:
    """A judge who errs both ways, so that lessons show how to recover. It errs too seldom for a
    greedy model to copy the errors."""

    def judge(state: State) -> bool:
        chance = 1 - _OVERLOOKED if rules.solvable(state, target) else _OVERRATED
        return rng.random() < chance

    return judge


def swept(game: Game, judge: Judge) -> Iterator[First]:
    """What trained models learn: the whole numbers, the fractions, then the skipped moves.

    The order is fixed (differences, sums, products, quotients), so a small model keeps its place.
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
    """What examples show: promising moves first. With dead ends, one more move is skipped."""
    numbers, target = game
    ranked = tracer.promising(*game)
    wins = [move for move in ranked if rules.solvable(after(numbers, move), target)]
    dead = [move for move in ranked if move not in wins]
    plan = [(move, True) for move in dead[:dead_ends]]
    if comes_back and plan and wins:
        plan = [(wins[0], False), *plan[: max(dead_ends - 1, 1)]]  # The skip is one dead end.
        yield from (First(n, *entry) for n, entry in enumerate(plan, 1))
        yield First(1, wins[0], True, notation.SECOND_LOOK)
        return
    if dead_ends or not wins:
        plan += [(move, False) for move in dead[dead_ends : dead_ends + 1]]
    plan += [(move, True) for move in wins[:1]]
    yield from (First(n, *entry) for n, entry in enumerate(plan, 1))
    yield from _fractions(game, len(plan))


def _fractions(game: Game, tried: int) -> Iterator[First]:
    for n, move in enumerate(rules.fractional_moves(game.numbers)):
        wins = rules.cancelling(after(game.numbers, move), game.target)
        yield First(tried + n + 1, move, bool(wins), None if n else notation.FRACTIONS)


def search(game: Game, firsts: Iterable[First], with_results: bool = False) -> list[str]:
    """The lines up to the first win. Two numbers that lose are skipped, or given their results."""
    lines: list[str] = []
    heading: str | None = notation.FIRST
    for number, first, is_searched, stage in firsts:
        if heading := stage or heading:
            lines.append(heading)
        heading = notation.ANOTHER if is_searched else None
        if not is_searched:
            lines.append(f"{number}. {notation.skipped(game.numbers, first)}")
            continue
        lines.append(f"{number}. {notation.followed(game.numbers, first)}")
        for line, rest in _comb(after(game.numbers, first), game.target, with_results):
            lines.append(f"- {line}")
            if rest:
                return lines + notation.ending([first, *rest])
    return [*lines, notation.GIVE_UP]


def _comb(
    state: State, target: int, with_results: bool
) -> Iterator[tuple[str, tuple[Move, Move] | None]]:
    """Each second move's line, with the last two moves if it wins."""
    if any(number.denominator != 1 for number in state):
        if rest := rules.cancelling(state, target):
            yield notation.won(state, *rest), rest
        return
    for move in rules.moves(state):
        line = notation.outcome(state, move, target)
        if rules.dismissal(move.value, target):
            yield line, None
        elif last := rules.winning_move(after(state, move), target):
            yield line if with_results else notation.won(state, move, last), (move, last)
        else:
            yield line if with_results else notation.skipped(state, move), None
