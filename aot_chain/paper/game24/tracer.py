"""Worked searches, written by running a search."""

from collections.abc import Iterable, Iterator, Sequence
from random import Random

from aot_chain.paper.game24 import notation
from aot_chain.paper.game24.rules import (
    Game,
    Move,
    State,
    after,
    dismissal,
    moves,
    solvable,
    whole_moves,
    winning_move,
)

_BREADTH = 4


def promising(state: State, target: int) -> list[Move]:
    """Whole moves, those first that leave factors of the target and small numbers.

    Last come those that only lose numbers (they make 0 or 1, or use up a 1) or that overshoot far.
    """

    def rank(move: Move) -> tuple[bool, int, float]:
        left = after(state, move)
        factors = {n for n in left if n > 1 and target % n == 0}
        is_poor = move.value in (0, 1, move.a) or left[0] > max(2 * target, state[0])
        return is_poor, -len(factors), float(sum(left))

    return sorted(whole_moves(state, target), key=rank)


def detour(state: State, target: int, dead_ends: int) -> list[Move]:
    """The most promising dead ends, then the most promising move that wins."""
    ranked = promising(state, target)
    wins = {move: solvable(after(state, move), target) for move in ranked}
    dead = [move for move in ranked if not wins[move]]
    return [*dead[:dead_ends], next(move for move in ranked if wins[move])]


def depth_first(game: Game, firsts: Iterable[Move], dead_ends: int = 0) -> list[str]:
    """Try `firsts` in turn and comb each subtree. `dead_ends` applies to four numbers left."""
    lines: list[str] = []

    def visit(state: State, move: Move, marker: str, depth: int) -> list[Move] | None:
        lines.append(f"{marker} {notation.outcome(state, move, game.target)}")
        if dismissal(move.value, game.target):
            return None
        left = after(state, move)
        if len(left) == 2:
            last = winning_move(left, game.target)
            return [move, last] if last else None
        options = moves(left)
        if len(left) > 3:  # Too many to comb, so the example follows a few.
            options = detour(left, game.target, dead_ends if len(left) == 4 else 0)
        for option in options:
            if rest := visit(left, option, "  " * depth + "-", depth + 1):
                return [move, *rest]
        return None

    for n, first in enumerate(firsts, 1):
        lines.append(notation.FIRST if n == 1 else notation.ANOTHER)
        if path := visit(game.numbers, first, f"{n}.", 0):
            return lines + notation.ending(path, notation.PAPERS_WRITE_UP)
    return [*lines, notation.GIVE_UP]


def breadth_first(game: Game, dead_ends: int) -> list[str]:
    """List a few moves from every state of one level before going a level deeper."""
    target = game.target
    lines: list[str] = []
    level: list[tuple[State, tuple[Move, ...]]] = [(game.numbers, ())]
    while True:
        lines.append(f"Promising moves with {len(level[0][0])} numbers left:")
        deeper = []
        for n, (state, path) in enumerate(level, 1):
            if path:
                lines.append(f"{n}. ({notation.listed(state)})")
            options = promising(state, target)[:_BREADTH]
            if solvable(state, target):
                options = detour(state, target, dead_ends + 1 if not path else _BREADTH // 2)
            elif len(state) > 3:
                options = options[:1]
            for k, move in enumerate(options, 1):
                lines.append(f"{'-' if path else f'{k}.'} {notation.outcome(state, move, target)}")
                left = after(state, move)
                if len(left) == 2 and (last := winning_move(left, target)):
                    return lines + notation.ending([*path, move, last], notation.PAPERS_WRITE_UP)
                deeper.append((left, (*path, move)))
        level = list(dict(deeper).items())


def wrong_guess(game: Game, rng: Random) -> Sequence[Move]:
    """Random whole moves that use every number and miss the target."""
    while True:
        state, path = game.numbers, []
        while len(state) > 1:
            path.append(rng.choice(whole_moves(state, game.target)))
            state = after(state, path[-1])
        if state[0] != game.target:
            return path


def guessing(game: Game, solution: Sequence[Move], dead_ends: int, rng: Random) -> list[str]:
    """Whole expressions, guessed until one is right."""
    paths = [*(wrong_guess(game, rng) for _ in range(dead_ends)), solution]
    lines: list[str] = []
    for guess in dict.fromkeys(f"{notation.expansions(p)[-1]} = {p[-1].value}" for p in paths):
        lines += [notation.ANOTHER if lines else notation.FIRST, guess]
    return [*lines, notation.answer(solution)]


def blind(game: Game, rng: Random | None) -> Iterator[str]:
    """Every whole move, depth first, with no sense of which is promising."""

    def visit(state: State, numbered: bool) -> Iterator[str]:
        options = whole_moves(state, game.target)
        for n, move in enumerate(rng.sample(options, len(options)) if rng else options, 1):
            yield f"{f'{n}.' if numbered else '-'} {notation.outcome(state, move, game.target)}"
            if len(state) > 3:
                yield from visit(after(state, move), False)

    return visit(game.numbers, True)
