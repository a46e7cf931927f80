"""An answer that a model writes out: the rows of a grid, or a word for each slot."""

import re
from typing import NamedTuple

from aot_chain import templates
from aot_chain.paper.answers import untag
from aot_chain.paper.crossword.notation import SLOT, slot_in
from aot_chain.paper.crossword.puzzle import BLANK, BLOCK, BLOCK_SIGNS, Board, Puzzle, letters
from aot_chain.text import MAX_LINE, plain, symbols

_NO_LETTER = "_?.-□⬜"  # Each stands for a blank or a block, whichever the grid has there.
_LABEL = re.compile(r"(?:final )?(?:answer|output|solution)s?\s*:(.*)", re.IGNORECASE)
_TITLE = re.compile(r"(?:#+ |\*\*)+(?:final )?(?:answer|solution)s?\**", re.IGNORECASE)
_WAY = re.compile(r"(across|down):?", re.IGNORECASE)
_ENTRY = re.compile(rf"[-* ]*{SLOT}[.:]? (?:.*: )?(.+)", re.IGNORECASE)
_NUMBERED = re.compile(r"[-* ]*(\d{1,4})[.:)] (?:.*: )?(.+)")
_ROW_NUMBER = re.compile(r"^(?:> |- (?=r))?(?:row ?|r)?\d{1,2} ?[:.)|] ", re.IGNORECASE)
_RULE = re.compile(r"[-+|:= ─-╿]*")


def _cells(line: str) -> list[str]:
    line = re.sub(r"\*\*|[`\\\ufe0f]", "", symbols(line)).replace("│", "|").strip()
    line = _ROW_NUMBER.sub("", line.removeprefix("> "))
    inside = line.removeprefix("|").removesuffix("|")
    if "|" in inside:
        return [cell.strip() or BLANK for cell in inside.split("|")]
    return re.sub(r"""[,\[\]"']""", " ", inside).split()


def read_row(line: str, width: int, expected: bool) -> str | None:
    """A row of a grid. Unspaced, only capitals or being `expected` tell it from prose."""
    cells = _cells(line) if len(line) <= MAX_LINE else []
    if len(cells) > 1 and cells[0].isdigit() and len("".join(cells[1:])) == width:
        cells = cells[1:]  # Its number.
    row = "".join(cells)
    if row.endswith(".") and cells[-1] != "." and (len(cells) > 1 or len(row) != width):
        row = row[:-1]  # A full stop.
    if len(cells) > 1:
        is_row = len(row) <= len(cells) + 1
    else:
        is_row = expected or (len(row) == width and row == row.upper())
    is_heading = row.lstrip(BLANK + BLOCK).isdigit() and len(row) >= width  # Column numbers.
    if not (is_row and row) or is_heading or ("--" in line and _RULE.fullmatch(line.strip())):
        return None
    squares = [
        BLOCK if mark in BLOCK_SIGNS else BLANK if mark in _NO_LETTER else letters(mark)[:1]
        for mark in row
    ]
    return "".join(squares) if all(squares) else None


class Written(NamedTuple):
    rows: list[str]
    words: dict[str, str]
    fault: str | None


class AnswerReader:
    """Follows a reply, and holds the latest answer that it wrote out."""

    def __init__(self, puzzle: Puzzle) -> None:
        self._puzzle, self._slots = puzzle, puzzle.slots
        self._height, self._width = len(puzzle.grid), len(puzzle.grid[0])
        self.forget()

    def forget(self) -> None:
        self._announced = self._rows_over = False
        self._way = ""
        self._rows: list[str] = []
        self._entries: dict[str, str] = {}

    @property
    def rows_as_written(self) -> list[str]:
        """Not trimmed or padded to the puzzle's shape."""
        return self._rows

    @property
    def is_cut_short(self) -> bool:
        return len(self._rows) < self._height and not self._entries

    def take(self, line: str) -> bool:
        """Whether the line is part of an answer."""
        line = untag(line).strip()
        text = plain(line)
        if self._take_label(line, text) or (self._announced and self._take_entry(text)):
            return True
        expected = self._announced and len(self._rows) < self._height and not self._entries
        if text and (row := read_row(line, self._width, expected)):
            self._rows = [row] if self._rows_over else [*self._rows, row]
            self._rows_over = False
            return True
        self._rows_over |= not _RULE.fullmatch(text)
        return False

    def _take_label(self, line: str, text: str) -> bool:
        label = _LABEL.fullmatch(text)
        if not label and not _TITLE.fullmatch(line):
            return False
        rest = label[1].strip() if label else ""
        parts = re.split(r"\], ?\[" if "[[" in rest else "/" if "/" in rest else ",", rest)
        rows = [read_row(part, self._width, expected=True) for part in parts]
        if len(rows) == 1 and len(rows[0] or "") != self._width:
            if rest.strip(".["):  # "Answer: cat" speaks of one clue.
                return False
            rows = []
        if not all(rows) or (len(rows) == 1 < self._height and " " not in rest):
            return False
        self.forget()
        self._announced, self._rows = True, [row for row in rows if row]
        return True

    def _take_entry(self, text: str) -> bool:
        way = _WAY.fullmatch(text)
        if way and not (text.islower() and len(text) == self._width):  # Or a row spells it.
            self._way = way[1]
            return True
        if entry := _ENTRY.fullmatch(text):
            name = slot_in(self._slots, entry[1])
        elif self._way and (entry := _NUMBERED.fullmatch(text)):
            name = slot_in(self._slots, f"{entry[1]} {self._way}")
        else:
            return False
        word, pieces = letters(entry[2]), entry[2].split()
        fills_it = name in self._slots and len(word) == len(self._slots[name].squares)
        if not word or not (len(pieces) in (1, len(word)) or fills_it):  # Prose about a slot.
            return False
        self._entries[name] = word
        return True

    def written(self) -> Written | None:
        if self._rows and (self._announced or len(self._rows) > 1):
            return self._from_rows()
        return self._from_entries() if self._entries else None

    def _from_rows(self) -> Written:
        grid, width, fault = self._puzzle.grid, self._width, None
        rows = [
            "".join(
                BLOCK if (old, new) == (BLOCK, BLANK) else new
                for old, new in zip(given, row[:width].ljust(width, BLANK), strict=True)
            )
            for given, row in zip(grid, self._rows, strict=False)
        ]
        rows += grid[len(rows) :]
        if len(self._rows) != len(grid) or any(len(row) != width for row in self._rows):
            fault = templates.fill("crossword_wrong_shape", height=len(grid), width=width)
        elif any(
            new == BLOCK if old == BLANK else new != old
            for old, new in zip("".join(grid), "".join(rows), strict=True)
        ):
            fault = templates.text("crossword_changes_grid")
        return Written(rows, self._puzzle.words_in(rows), fault)

    def _from_entries(self) -> Written:
        board, fault = Board(self._puzzle), None
        for name, word in self._entries.items():
            if name in board.slots and board.fits(name, word):
                board.words[name] = word
            else:
                fault = fault or templates.fill("crossword_no_fit", word=word, slot=name)
        return Written(board.rows(), board.words, fault)
