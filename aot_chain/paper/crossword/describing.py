"""A puzzle and its board, as a model is shown them. Never the solution."""

import re
from collections.abc import Sequence

from aot_chain import templates
from aot_chain.paper.crossword import notation
from aot_chain.paper.crossword.puzzle import BLOCK, Board, Puzzle, Slot

_SHORT_BOARD = 10  # Words. Up to a mini's, the board is also listed in a line, as the paper does.
_REFERENCE = re.compile(r"\d[- ](?:across|down)\b", re.IGNORECASE)


def drawn(rows: Sequence[str]) -> list[str]:
    """The grid, with its rows and columns numbered."""
    margin, width = len(str(len(rows))), len(str(len(rows[0])))
    lines = [("", [str(n) for n in range(1, len(rows[0]) + 1)])]
    lines += [(str(n), list(row)) for n, row in enumerate(rows, 1)]
    body = [" ".join([n.rjust(margin), *(c.rjust(width) for c in row)]) for n, row in lines]
    return [templates.text("crossword_grid"), *body]


def _clues(puzzle: Puzzle) -> dict[str, str]:
    has_blocks = any(BLOCK in row for row in puzzle.grid)
    refers = any(map(_REFERENCE.search, puzzle.clues.values()))

    def line(name: str, slot: Slot) -> str:
        parts = [f"{name}. {puzzle.clues[name]} ({len(slot.squares)})"]
        if has_blocks:
            row, column = slot.squares[0]
            parts.append(templates.fill("crossword_start", row=row + 1, column=column + 1))
        elif refers and name[1:] != str(slot.number):
            parts.append(templates.fill("crossword_printed", number=slot.number))
        return " | ".join(parts)

    return {name: line(name, slot) for name, slot in puzzle.slots.items()}


def unsolved(puzzle: Puzzle) -> str:
    return "\n".join([*drawn(puzzle.grid), *_clues(puzzle).values()])


def _state(board: Board, name: str) -> str:
    """An open slot's pattern, and what crosses each of its squares."""
    crossing = [
        "-" if other is None else f"{other} {board.words.get(other, '')}".strip()
        for other in board.crossing(name)
    ]
    pattern = notation.spaced(board.pattern(name))
    return templates.fill("crossword_open_slot", pattern=pattern, crossing=", ".join(crossing))


def _listed(board: Board) -> list[str]:
    return [notation.board_line(board)] if len(board.words) <= _SHORT_BOARD else []


def under_way(puzzle: Puzzle) -> str:
    """The start of a search: the warm start drawn in, and the first stage's other candidates."""
    board, clues = Board(puzzle, puzzle.words), _clues(puzzle)

    def line(name: str, state: str) -> str:
        others = [w for w in puzzle.candidates.get(name, []) if w != board.words.get(name)]
        offer = [templates.fill("crossword_candidates", words=", ".join(others))] if others else []
        return " | ".join([clues[name], state, *offer])

    still_open, entered = board.open, puzzle.words_in(board.rows())
    sections = {
        "crossword_placed": [line(n, entered[n]) for n in clues if n not in still_open],
        "crossword_open": [line(n, _state(board, n)) for n in still_open],
    }
    lines = drawn(board.rows())
    for title, body in sections.items():
        lines += [templates.text(title), *body] if body else []
    return "\n".join(lines + _listed(board))


def briefing(board: Board) -> str:
    """The board as it stands, for a model that resumes."""
    slots = [f"{name} | {_state(board, name)}" for name in board.open]
    titled = [templates.text("crossword_open"), *slots] if slots else []
    return "\n".join([*drawn(board.rows()), *titled, *_listed(board)])
