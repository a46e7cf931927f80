"""Writing worked examples of the Game of 24, by running a search and recording its lines.

An example has to show failed attempts as well as a solution, and still be short. So the tracer uses
the exhaustive solver in `rules.py` to learn which moves can win. It then picks a few plausible
moves that cannot, and follows them with a move that can. For example, `detour` with two dead ends
gives three first moves, and `depth_first` writes the search under each of them.

Trained models and recordings depend on the exact text, and on the order of the random draws.
"""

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
"""The most moves that a breadth-first example lists from an unsolvable state."""


def promising(state: State, target: int) -> list[Move]:
    """Return the moves with whole results, sorted from most to least promising.

    Moves that leave factors of the target and small numbers come first. Last come the moves that
    only use up numbers (their result is 0, 1 or their first operand), or that overshoot the target
    by far.
    """

    def rank(move: Move) -> tuple[bool, int, float]:
        left = after(state, move)
        factors = {n for n in left if n > 1 and target % n == 0}
        is_poor = move.value in (0, 1, move.a) or left[0] > max(2 * target, state[0])
        return is_poor, -len(factors), float(sum(left))

    return sorted(whole_moves(state, target), key=rank)


def detour(state: State, target: int, dead_ends: int) -> list[Move]:
    """Return up to `dead_ends` promising moves that cannot win, then the best move that can.

    The state must be solvable with whole numbers.
    """
    ranked = promising(state, target)
    wins = {move: solvable(after(state, move), target) for move in ranked}
    dead = [move for move in ranked if not wins[move]]
    return [*dead[:dead_ends], next(move for move in ranked if wins[move])]


def depth_first(game: Game, firsts: Iterable[Move], dead_ends: int = 0) -> list[str]:
    """Return the lines of a depth-first search that tries the first moves `firsts` in turn.

    From three numbers, the search tries every move. From more than three, it follows a winning
    move, after `dead_ends` losing moves if exactly four numbers are left.
    """
    lines: list[str] = []

    def visit(state: State, move: Move, marker: str, depth: int) -> list[Move] | None:
        """Write the lines for a move and its subtree. Return the winning path, if there is one."""
        lines.append(f"{marker} {notation.outcome(state, move, game.target)}")
        if dismissal(move.value, game.target):
            return None
        left = after(state, move)
        if len(left) == 2:
            last = winning_move(left, game.target)
            return [move, last] if last else None
        options = moves(left)
        if len(left) > 3:  # There are too many moves to try them all, so follow only a few.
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
    """Return the lines of a breadth-first search of a solvable game.

    The search lists a few moves from every state of one level before it goes a level deeper. Up to
    `dead_ends + 1` losing first moves are listed before the winning one.
    """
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
                losing_moves = _BREADTH // 2 if path else dead_ends + 1
                options = detour(state, target, losing_moves)
            elif len(state) > 3:
                options = options[:1]
            for k, move in enumerate(options, 1):
                marker = "-" if path else f"{k}."
                lines.append(f"{marker} {notation.outcome(state, move, target)}")
                left = after(state, move)
                last = winning_move(left, target) if len(left) == 2 else None
                if last:
                    return lines + notation.ending([*path, move, last], notation.PAPERS_WRITE_UP)
                deeper.append((left, (*path, move)))
        level = list(dict(deeper).items())  # Keep one path to each state.


def wrong_guess(game: Game, rng: Random) -> Sequence[Move]:
    """Return a random path of whole-number moves that uses every number and misses the target."""
    while True:
        state = game.numbers
        path = []
        while len(state) > 1:
            path.append(rng.choice(whole_moves(state, game.target)))
            state = after(state, path[-1])
        if state[0] != game.target:
            return path


def guessing(game: Game, solution: Sequence[Move], dead_ends: int, rng: Random) -> list[str]:
    """Return the lines of a search that guesses complete expressions.

    Up to `dead_ends` random wrong guesses come before the `solution`.
    """
    paths = [*(wrong_guess(game, rng) for _ in range(dead_ends)), solution]
    lines: list[str] = []
    for guess in dict.fromkeys(f"{notation.expansions(p)[-1]} = {p[-1].value}" for p in paths):
        lines += [notation.ANOTHER if lines else notation.FIRST, guess]
    return [*lines, notation.answer(solution)]


def blind(game: Game, rng: Random | None) -> Iterator[str]:
    """Yield a line for every move with a whole result, depth first, without ranking the moves.

    The moves from each state are shuffled if `rng` is given.
    """

    def visit(state: State, numbered: bool) -> Iterator[str]:
        options = whole_moves(state, game.target)
        if rng:
            options = rng.sample(options, len(options))
        for n, move in enumerate(options, 1):
            marker = f"{n}." if numbered else "-"
            yield f"{marker} {notation.outcome(state, move, game.target)}"
            if len(state) > 3:
                yield from visit(after(state, move), False)

    return visit(game.numbers, True)
