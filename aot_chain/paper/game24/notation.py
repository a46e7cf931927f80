"""Writing the lines of a search, in the paper's notation."""

from collections.abc import Sequence
from typing import NamedTuple

from aot_chain.paper.game24.rules import Game, Move, State, after, dismissal, moves

FIRST = "Trying a promising first operation:"
ANOTHER = "Trying another promising first operation:"
FRACTIONS = "Trying fractions:"
SECOND_LOOK = "Taking a second look:"
SKIP = "skip"
GIVE_UP = "answer: none"


class Wording(NamedTuple):
    before_steps: str
    before_sum: str


WRITE_UP = Wording("The winning moves:", "Put together:")
PAPERS_WRITE_UP = Wording("Backtracking the solution:", "Considering these steps:")


def request(game: Game, cue: str = "") -> str:
    """The user's turn. Trained models read this wording, so it must not change."""
    numbers = " ".join(map(str, game.numbers))
    return f"{cue}{numbers}" + ("" if game.target == 24 else f"\nTarget: {game.target}")


def listed(state: State) -> str:
    return ", ".join(map(str, state))


def results(pair: State, target: int) -> str:
    """Sum, difference, product and quotient, up to the one that is the target."""
    parts: list[str] = []
    for move in moves(pair):
        if move.value == target:
            return ", ".join([*parts, found(move)])
        parts.append(dismissal(move.value, target) or str(move.value))
    return ", ".join(parts)


def found(move: Move) -> str:
    return f"{move.value} = {move} -> found it!"


def followed(state: State, move: Move) -> str:
    return f"{move}: ({listed(after(state, move))})"


def skipped(state: State, move: Move) -> str:
    """A move that is judged a poor one. It may be taken up later."""
    return f"{followed(state, move)} {SKIP}"


def won(state: State, move: Move, last: Move) -> str:
    return f"{followed(state, move)} {found(last)}"


def outcome(state: State, move: Move, target: int) -> str:
    """A move, the numbers it leaves and, if they are two, what those make."""
    if word := dismissal(move.value, target):
        return f"{move}: {word}"
    left = after(state, move)
    return followed(state, move) + (f" {results(left, target)}" if len(left) == 2 else "")


def equation(state: State, move: Move) -> str:
    return f"{move} = {move.value} (left: {listed(after(state, move))})"


def expansions(path: Sequence[Move]) -> list[str]:
    """The last move, then that with each earlier move put in for its result."""
    terms: list[object] = [path[-1].a, f" {path[-1].op} ", path[-1].b]

    def written() -> str:
        return "".join(
            f"({t})" if not isinstance(t, str) and not str(t).isdigit() else str(t) for t in terms
        )

    forms = [written()]
    for move in reversed(path[:-1]):
        at = terms.index(move.value)
        terms[at : at + 1] = ["(", move.a, f" {move.op} ", move.b, ")"]
        forms.append(written())
    return forms


def answer(path: Sequence[Move]) -> str:
    return f"answer: {expansions(path)[-1]} = {path[-1].value}"


def ending(path: Sequence[Move], wording: Wording = WRITE_UP) -> list[str]:
    """What follows a find: the steps, put together, and the answer."""
    steps = [f"Step {n}: {move} = {move.value}" for n, move in enumerate(path, 1)]
    joined = " = ".join([str(path[-1].value), *expansions(path)])
    return [wording.before_steps, *steps, f"{wording.before_sum} {joined}", answer(path)]


def chain(state: State, path: Sequence[Move]) -> list[str]:
    """A path with no search, as chain of thought writes it."""
    lines = []
    for move in path:
        lines.append(equation(state, move))
        state = after(state, move)
    return [*lines, answer(path)]
