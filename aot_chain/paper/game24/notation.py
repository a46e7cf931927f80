"""Writing the lines of a Game of 24 search, in the paper's notation.

A search of 13, 10, 9 and 4 looks like this:

    Trying a promising first operation:
    1. 10 - 4: (13, 9, 6)
    - 13 + 9: (22, 6) 28, 16, 132, fractional
    - 13 - 9: (6, 4) 10, 2, 24 = 6 * 4 -> found it!

Each line gives a move and the numbers that it leaves. When two numbers are left, their sum,
difference, product and quotient follow. Trained models and recordings depend on this exact text.
"""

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
    """The two headings in the summary that follows a winning search.

    The first goes above the list of steps, and the second before the expression that joins them.
    """

    before_steps: str
    before_sum: str


WRITE_UP = Wording("The winning moves:", "Put together:")
PAPERS_WRITE_UP = Wording("Backtracking the solution:", "Considering these steps:")


def request(game: Game, cue: str = "") -> str:
    """Return the user message that states a game.

    `cue` is a prefix that names the kind of request, such as "Step by step: ". Trained models read
    this wording, so it must not change.
    """
    numbers = " ".join(map(str, game.numbers))
    if game.target == 24:
        return f"{cue}{numbers}"
    return f"{cue}{numbers}\nTarget: {game.target}"


def listed(state: State) -> str:
    """Format numbers as a list with commas, such as `13, 9, 6`."""
    return ", ".join(map(str, state))


def results(pair: State, target: int) -> str:
    """Format the sum, difference, product and quotient of two numbers.

    The list stops early at a result that equals the target, which is announced as found.
    """
    parts: list[str] = []
    for move in moves(pair):
        if move.value == target:
            return ", ".join([*parts, found(move)])
        parts.append(dismissal(move.value, target) or str(move.value))
    return ", ".join(parts)


def found(move: Move) -> str:
    """Format the last move of a solution, such as `24 = 6 * 4 -> found it!`."""
    return f"{move.value} = {move} -> found it!"


def followed(state: State, move: Move) -> str:
    """Format a move with the numbers that it leaves, such as `10 - 4: (13, 9, 6)`."""
    return f"{move}: ({listed(after(state, move))})"


def skipped(state: State, move: Move) -> str:
    """Format a move that the search skips as unpromising. The search may return to it later."""
    return f"{followed(state, move)} {SKIP}"


def won(state: State, move: Move, last: Move) -> str:
    """Format the last two moves of a solution on one line: `move` from `state`, then `last`.

    For example: `13 - 9: (6, 4) 24 = 6 * 4 -> found it!`.
    """
    return f"{followed(state, move)} {found(last)}"


def outcome(state: State, move: Move, target: int) -> str:
    """Format a move, the numbers that it leaves and, if two are left, what those two make.

    If the move's result is not worth exploring, only the reason follows the move: "fractional",
    "big" or "undefined".
    """
    if word := dismissal(move.value, target):
        return f"{move}: {word}"
    left = after(state, move)
    if len(left) == 2:
        return f"{followed(state, move)} {results(left, target)}"
    return followed(state, move)


def equation(state: State, move: Move) -> str:
    """Format a move as an equation, such as `10 - 4 = 6 (left: 13, 9, 6)`."""
    return f"{move} = {move.value} (left: {listed(after(state, move))})"


def expansions(path: Sequence[Move]) -> list[str]:
    """Return the expressions that build a path of moves into a single expression.

    The first is the last move. Each later one replaces a number with the move that produced it:
    `6 * 4`, then `6 * (13 - 9)`, then `(10 - 4) * (13 - 9)`.
    """
    terms: list[object] = [path[-1].a, f" {path[-1].op} ", path[-1].b]

    forms = ["".join(map(_format_term, terms))]
    for move in reversed(path[:-1]):
        at = terms.index(move.value)
        terms[at : at + 1] = ["(", move.a, f" {move.op} ", move.b, ")"]
        forms.append("".join(map(_format_term, terms)))
    return forms


def _format_term(term: object) -> str:
    """Format a symbol or a number. A negative number or a fraction gets brackets."""
    if isinstance(term, str) or str(term).isdigit():
        return str(term)
    return f"({term})"


def answer(path: Sequence[Move]) -> str:
    """Format the `answer:` line for a path of moves."""
    return f"answer: {expansions(path)[-1]} = {path[-1].value}"


def ending(path: Sequence[Move], wording: Wording = WRITE_UP) -> list[str]:
    """Return the lines that close a winning search: the steps, their expression and the answer."""
    steps = [f"Step {n}: {move} = {move.value}" for n, move in enumerate(path, 1)]
    joined = " = ".join([str(path[-1].value), *expansions(path)])
    return [wording.before_steps, *steps, f"{wording.before_sum} {joined}", answer(path)]


def chain(state: State, path: Sequence[Move]) -> list[str]:
    """Return the lines of a chain-of-thought reply: one equation for each move, then the answer."""
    lines = []
    for move in path:
        lines.append(equation(state, move))
        state = after(state, move)
    return [*lines, answer(path)]
