"""Reading crosswords from Across Lite's `.puz` files."""

from pathlib import Path

from aot_chain import reading
from aot_chain.errors import InvalidProblem, MissingExtra
from aot_chain.paper.crossword.clues import read_grid
from aot_chain.paper.crossword.files import assemble, unsupported
from aot_chain.paper.crossword.markup import clue_text
from aot_chain.paper.crossword.puzzle import BLANK, BLOCK, Puzzle, letters, slots_of

try:
    import puz
except ImportError:
    raise MissingExtra.needed("Reading .puz files", "crossword") from None

_BLOCKS = ".:"  # "." is a black square, and ":" is a square that is not drawn at all.


def read(path: Path) -> Puzzle:
    data = reading.read_bytes(path)
    try:
        file = puz.load(data)
    except Exception as error:  # The parser may raise any kind of error for a damaged file.
        raise InvalidProblem(f"{path} is not a readable .puz file: {error}") from None
    if file.puzzletype == puz.PuzzleType.Diagramless:
        raise unsupported(path, "diagramless")
    if any(file.extensions.get(puz.Extensions.Rebus, b"")):
        raise unsupported(path, "rebus")

    def rows(flat: str) -> list[str]:
        """Convert one of the file's grids into rows of letters, `_` (blank) and `#` (black square).

        `flat` is the player's fill or the solution, with one character for each square, row by row.
        A square is black if either `flat` or the file's solution marks it as black.
        """
        squares = []
        for mark, solved in zip(flat, file.solution, strict=False):
            if solved in _BLOCKS or mark in _BLOCKS:
                squares.append(BLOCK)
            else:
                squares.append(letters(mark)[:1] or BLANK)
        width = file.width or 1
        return read_grid([squares[at : at + width] for at in range(0, len(squares), width)])

    grid = rows(file.fill)
    in_file_order = sorted(slots_of(grid).values(), key=lambda slot: (slot.number, slot.name[0]))
    if len(in_file_order) != len(file.clues):
        raise InvalidProblem(f"{path} has {len(file.clues)} clues for {len(in_file_order)} slots")
    clues = {s.name: clue_text(c) for s, c in zip(in_file_order, file.clues, strict=True)}
    has_readable_solution = file.solution_state == puz.SolutionState.Unlocked
    return assemble(path, grid, clues, rows(file.solution) if has_readable_solution else [])
