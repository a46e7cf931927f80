"""Helpers that the readers of `.puz` and `.ipuz` files share."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from aot_chain import templates
from aot_chain.errors import InvalidProblem
from aot_chain.paper.crossword.puzzle import BLANK, BLOCK, Puzzle, read_slot, slots_of


def unsupported(path: Path, kind: str) -> InvalidProblem:
    return InvalidProblem(f"{path} is a {kind} crossword, which is not supported")


def assemble(
    path: Path, grid: list[str], clues: Mapping[str, str], solution: Sequence[str]
) -> Puzzle:
    """Build a puzzle from the grid, the clues and the solution that were read from a file.

    `clues` is keyed by slot name, and `path` is used in errors. An unfilled slot without a clue
    gets a placeholder clue. If `solution` is empty, has blanks, or has the same letter in every
    square, the puzzle has no solution.
    """
    if not any(clues.values()):
        raise InvalidProblem(f"{path} has no clues")
    texts = {
        name: clues.get(name) or templates.text("crossword_no_clue")
        for name, slot in slots_of(grid).items()
        if clues.get(name) or BLANK in read_slot(grid, slot)
    }
    entered = set("".join(solution)) - {BLOCK}
    withheld = BLANK in entered or len(entered) < 2  # Contest files put X in every square.
    return Puzzle(grid=grid, clues=texts, solution=None if withheld else list(solution))
