"""Reading a crossword answer that a model writes out, as a grid or as a word for each slot.

Models draw a grid in many ways, and a row can look like an ordinary word. These lines are all the
same row:

    s t u m p
    STUMP
    Row 1: s t u m p
    | **1** | S | T | U | M | P |

`AnswerReader` is given each line of a reply, and collects consecutive rows. After a label such as
"answer:" it accepts more: rows in lower case without spaces, and entries such as `h1: stump`. A
later grid replaces an earlier grid. `AnswerReader.written` then compares what was collected with
the puzzle's shape, blocks and given letters.
"""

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
_HORIZONTAL_RULE = re.compile(r"[-+|:= ─-╿]*")


def _cells(line: str) -> list[str]:
    """Split a line into the cells of a grid row, without markup or a leading row label."""
    line = re.sub(r"\*\*|[`\\\ufe0f]", "", symbols(line)).replace("│", "|").strip()
    line = _ROW_NUMBER.sub("", line.removeprefix("> "))
    inside = line.removeprefix("|").removesuffix("|")
    if "|" in inside:
        return [cell.strip() or BLANK for cell in inside.split("|")]
    return re.sub(r"""[,\[\]"']""", " ", inside).split()


def read_row(line: str, width: int, expected: bool) -> str | None:
    """Parse a line as a row of a grid, or return None if it is not a row.

    `width` is the grid's width, and `expected` says whether an answer label has announced that rows
    follow. A row without spaces looks like a word of prose, so it is accepted only if it is
    expected, or if it is in capitals and is `width` squares long.
    """
    cells = _cells(line) if len(line) <= MAX_LINE else []
    if len(cells) > 1 and cells[0].isdigit() and len("".join(cells[1:])) == width:
        cells = cells[1:]  # The first cell is the row's number.
    row = "".join(cells)
    if row.endswith(".") and cells[-1] != "." and (len(cells) > 1 or len(row) != width):
        row = row[:-1]  # This dot is a full stop, and not a square.
    if len(cells) > 1:
        is_row = len(row) <= len(cells) + 1
    else:
        is_row = expected or (len(row) == width and row == row.upper())
    is_heading = row.lstrip(BLANK + BLOCK).isdigit() and len(row) >= width  # Column numbers.
    if not row or not is_row or is_heading:
        return None
    if "--" in line and _HORIZONTAL_RULE.fullmatch(line.strip()):
        return None
    squares = [_square(mark) for mark in row]
    return "".join(squares) if all(squares) else None


def _square(mark: str) -> str:
    """Return what a character stands for: `#` (black square), `_` (blank), a letter, or else ""."""
    if mark in BLOCK_SIGNS:
        return BLOCK
    if mark in _NO_LETTER:
        return BLANK
    return letters(mark)[:1]


def _changes_grid(given: str, written: str) -> bool:
    """Return whether the model's `written` character contradicts the grid's `given` character.

    It does if it turns a blank into a black square, or alters a black square or a given letter.
    """
    if given == BLANK:
        return written == BLOCK
    return written != given


class Written(NamedTuple):
    """An answer that a model wrote out, fitted to the puzzle's grid."""

    rows: list[str]
    words: dict[str, str]
    fault: str | None
    """The reason why the answer does not fit the puzzle, or None if it fits."""


class AnswerReader:
    """Reads a reply line by line, and holds the latest answer that the reply wrote out."""

    def __init__(self, puzzle: Puzzle) -> None:
        self._puzzle = puzzle
        self._slots = puzzle.slots
        self._height = len(puzzle.grid)
        self._width = len(puzzle.grid[0])
        self.forget()

    def forget(self) -> None:
        """Discard the answer that has been collected so far."""
        self._announced = False
        """Whether a label such as "answer:" has been read."""
        self._grid_has_ended = False
        """Whether other text has followed the rows, so that the next row starts a new grid."""
        self._way = ""
        """The latest "Across" or "Down" heading in a list of entries."""
        self._rows: list[str] = []
        self._entries: dict[str, str] = {}

    @property
    def rows_as_written(self) -> list[str]:
        """The rows that were collected, before they are trimmed or padded to the puzzle's shape."""
        return self._rows

    @property
    def is_cut_short(self) -> bool:
        """Whether the answer so far has fewer rows than the grid, and no entries for slots."""
        return len(self._rows) < self._height and not self._entries

    def take(self, line: str) -> bool:
        """Read the next line of the reply, and return whether it is part of an answer."""
        line = untag(line).strip()
        text = plain(line)
        if self._take_label(line, text):
            return True
        if self._announced and self._take_entry(text):
            return True
        expected = self._announced and len(self._rows) < self._height and not self._entries
        row = read_row(line, self._width, expected) if text else None
        if row:
            self._rows = [row] if self._grid_has_ended else [*self._rows, row]
            self._grid_has_ended = False
            return True
        if not _HORIZONTAL_RULE.fullmatch(text):  # Blank lines and rules may separate rows.
            self._grid_has_ended = True
        return False

    def _take_label(self, line: str, text: str) -> bool:
        """Start a new answer if the line is a label such as "answer:", and return whether it is.

        The rows may follow on the same line. `text` is `line` without its markup.
        """
        label = _LABEL.fullmatch(text)
        if not label and not _TITLE.fullmatch(line):
            return False
        rest = label[1].strip() if label else ""
        if "[[" in rest:  # A JSON list of lists.
            parts = re.split(r"\], ?\[", rest)
        elif "/" in rest:
            parts = rest.split("/")
        else:
            parts = rest.split(",")
        rows = [read_row(part, self._width, expected=True) for part in parts]
        if len(rows) == 1 and len(rows[0] or "") != self._width:
            if rest.strip(".["):  # "Answer: cat" is the answer to a single clue.
                return False
            rows = []
        is_single_word = len(rows) == 1 and self._height > 1 and " " not in rest
        if not all(rows) or is_single_word:
            return False
        self.forget()
        self._announced = True
        self._rows = [row for row in rows if row]
        return True

    def _take_entry(self, text: str) -> bool:
        """Record an entry such as `h1: stump`, or a direction heading. Return whether it is one."""
        way = _WAY.fullmatch(text)
        may_be_row = text.islower() and len(text) == self._width  # A row can spell "down".
        if way and not may_be_row:
            self._way = way[1]
            return True
        if entry := _ENTRY.fullmatch(text):
            name = slot_in(self._slots, entry[1])
        elif self._way and (entry := _NUMBERED.fullmatch(text)):
            name = slot_in(self._slots, f"{entry[1]} {self._way}")
        else:
            return False
        word = letters(entry[2])
        is_one_word = len(entry[2].split()) in (1, len(word))  # "stump" or "s t u m p".
        fills_slot = name in self._slots and len(word) == len(self._slots[name].squares)
        if not word or not (is_one_word or fills_slot):
            return False  # The line is prose about a slot.
        self._entries[name] = word
        return True

    def written(self) -> Written | None:
        """Return the latest answer, fitted to the puzzle's grid, or None if none was written."""
        if self._rows and (self._announced or len(self._rows) > 1):
            return self._from_rows()
        return self._from_entries() if self._entries else None

    def _from_rows(self) -> Written:
        """Trim or pad the collected rows to the grid's shape, and return them as an answer.

        Its `fault` is set if the shape was wrong, or if the rows contradict the grid's black
        squares or given letters.
        """
        grid = self._puzzle.grid
        width = self._width
        rows = []
        for given, row in zip(grid, self._rows, strict=False):
            pairs = zip(given, row[:width].ljust(width, BLANK), strict=True)
            # A model may draw a block with a sign that also means a blank.
            squares = [BLOCK if (old, new) == (BLOCK, BLANK) else new for old, new in pairs]
            rows.append("".join(squares))
        rows += grid[len(rows) :]

        fault = None
        if len(self._rows) != len(grid) or any(len(row) != width for row in self._rows):
            fault = templates.fill("crossword_wrong_shape", height=len(grid), width=width)
        elif any(map(_changes_grid, "".join(grid), "".join(rows))):
            fault = templates.text("crossword_changes_grid")
        return Written(rows, self._puzzle.words_in(rows), fault)

    def _from_entries(self) -> Written:
        """Place the words listed by slot on the grid. The first that does not fit sets `fault`."""
        board = Board(self._puzzle)
        fault: str | None = None
        for name, word in self._entries.items():
            if name in board.slots and board.fits(name, word):
                board.words[name] = word
            elif not fault:
                fault = templates.fill("crossword_no_fit", word=word, slot=name)
        return Written(board.rows(), board.words, fault)
