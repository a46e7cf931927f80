"""Formatting a puzzle and its board as text for the model. The solution is never shown."""

import re
from collections.abc import Sequence

from aot_chain import templates
from aot_chain.paper.crossword import notation
from aot_chain.paper.crossword.puzzle import BLOCK, Board, Puzzle, Slot

_MAX_LISTED_WORDS = 10
"""A board with at most this many words, as in a 5x5 puzzle, is also listed on one line.

The paper's prompts list the board in that way.
"""
_REFERENCE = re.compile(r"\d[- ](?:across|down)\b", re.IGNORECASE)


def drawn(rows: Sequence[str]) -> list[str]:
    """Return the lines that draw a grid, with its rows and columns numbered."""
    margin = len(str(len(rows)))
    width = len(str(len(rows[0])))
    lines = [("", [str(n) for n in range(1, len(rows[0]) + 1)])]
    lines += [(str(n), list(row)) for n, row in enumerate(rows, 1)]
    body = [" ".join([n.rjust(margin), *(c.rjust(width) for c in row)]) for n, row in lines]
    return [templates.text("crossword_grid"), *body]


def _clue_lines(puzzle: Puzzle) -> dict[str, str]:
    """Return the line that presents each slot's clue and length, by the slot's name.

    In a grid with black squares, the line says where the slot starts. In other grids, slots are
    named by row and column. So if the clues refer to one another ("see 6 Across"), the line adds
    the slot's number in a printed puzzle, where that differs.
    """
    has_blocks = any(BLOCK in row for row in puzzle.grid)
    has_cross_references = any(map(_REFERENCE.search, puzzle.clues.values()))

    def line(name: str, slot: Slot) -> str:
        parts = [f"{name}. {puzzle.clues[name]} ({len(slot.squares)})"]
        if has_blocks:
            row, column = slot.squares[0]
            parts.append(templates.fill("crossword_start", row=row + 1, column=column + 1))
        elif has_cross_references and name[1:] != str(slot.number):
            parts.append(templates.fill("crossword_printed", number=slot.number))
        return " | ".join(parts)

    return {name: line(name, slot) for name, slot in puzzle.slots.items()}


def unsolved(puzzle: Puzzle) -> str:
    """Format a puzzle's grid and clues as text, with only its given letters filled in."""
    return "\n".join([*drawn(puzzle.grid), *_clue_lines(puzzle).values()])


def _open_slot_state(board: Board, name: str) -> str:
    """Describe an empty slot: its known letters, and the slot and word that cross each square."""
    crossing = [
        "-" if other is None else f"{other} {board.words.get(other, '')}".strip()
        for other in board.crossing(name)
    ]
    pattern = notation.spaced(board.pattern(name))
    return templates.fill("crossword_open_slot", pattern=pattern, crossing=", ".join(crossing))


def _board_listing(board: Board) -> list[str]:
    return [notation.board_line(board)] if len(board.words) <= _MAX_LISTED_WORDS else []


def search_request(puzzle: Puzzle) -> str:
    """Return the user message that asks the model to fill in the rest of a crossword.

    It shows the grid with the starting words (`puzzle.words`) entered, and each clue with any other
    candidate words that the model proposed for it earlier.
    """
    board = Board(puzzle, puzzle.words)
    clues = _clue_lines(puzzle)

    def line(name: str, state: str) -> str:
        parts = [clues[name], state]
        others = [w for w in puzzle.candidates.get(name, []) if w != board.words.get(name)]
        if others:
            parts.append(templates.fill("crossword_candidates", words=", ".join(others)))
        return " | ".join(parts)

    still_open = board.open
    entered = puzzle.words_in(board.rows())
    sections = {
        "crossword_placed": [line(n, entered[n]) for n in clues if n not in still_open],
        "crossword_open": [line(n, _open_slot_state(board, n)) for n in still_open],
    }
    lines = drawn(board.rows())
    for title, body in sections.items():
        if body:
            lines += [templates.text(title), *body]
    return "\n".join(lines + _board_listing(board))


def briefing(board: Board) -> str:
    """Describe the current grid and its empty slots, for a model that is resuming a search."""
    slots = [f"{name} | {_open_slot_state(board, name)}" for name in board.open]
    titled = [templates.text("crossword_open"), *slots] if slots else []
    return "\n".join([*drawn(board.rows()), *titled, *_board_listing(board)])
