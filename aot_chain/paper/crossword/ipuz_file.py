"""Reading crosswords from `.ipuz` files, which are JSON.

The format lets a file attach a clue to the grid in three ways:

    {"cells": [[1, 1], [2, 1], [3, 1]], "clue": "Hit"}      by the squares of its answer
    [1, "Hit"] or {"number": "3/2D", "clue": "Hit"}         by the label in its first square
    "Hit"                                                   by its position in the list

So the reader first builds the grid and finds its slots, and then resolves each clue to one or more
slots. Programs disagree about how to write the coordinates in `cells`. The reader tries each
convention, and uses the one under which the most clues match slots.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from aot_chain import reading, templates
from aot_chain.errors import InvalidProblem
from aot_chain.paper.crossword.clues import MAX_SIDE, read_grid
from aot_chain.paper.crossword.files import assemble, unsupported
from aot_chain.paper.crossword.markup import clue_text
from aot_chain.paper.crossword.puzzle import BLANK, BLOCK, Puzzle, Slot, Square, letters, slots_of

_WAYS = {"across": "h", "down": "v"}


def read(path: Path) -> Puzzle:
    text = reading.read_text(path).strip()
    if text.startswith("ipuz("):  # The format's first version wraps it as JSONP.
        text = text.removeprefix("ipuz(").rstrip(");")
    try:
        data = json.loads(text, parse_float=lambda number: int(float(number)))
        reading.check_size(data, str(path))
        return _File(data, path).puzzle()
    except InvalidProblem:
        raise
    except KeyError as error:
        raise InvalidProblem(f"{path} is not a readable .ipuz file: it has no {error}") from None
    except (
        ArithmeticError,
        AttributeError,
        IndexError,
        TypeError,
        ValueError,
        RecursionError,
    ) as error:
        raise InvalidProblem(f"{path} is not a readable .ipuz file: {error}") from None


class _Coordinates(NamedTuple):
    """A convention for writing a square's coordinates in a clue's `cells`."""

    first: int
    """The number of the first row and column: 0 or 1."""
    column_first: bool

    def square(self, cell: list[int]) -> Square:
        column, row = cell if self.column_first else reversed(cell)
        return row - self.first, column - self.first


# The first convention is the one that the format specifies. Programs have written all the others.
_CONVENTIONS = [_Coordinates(first, order) for order in (True, False) for first in (1, 0)]


class _Clue(NamedTuple):
    """A clue in the file: the name of its list, its index in that list, and its JSON fields."""

    direction: str
    place: int
    fields: dict[str, Any]


def _way_of(direction: str) -> str | None:
    """Convert a direction such as "Across" or "Down:Vertical" to "h" or "v", or else None."""
    return _WAYS.get(direction.partition(":")[0].strip().lower())


class _File:
    """The parsed JSON of an `.ipuz` file, from which `puzzle` builds a `Puzzle`."""

    def __init__(self, data: dict[str, Any], path: Path) -> None:
        self._data = data
        self._path = path
        kinds = json.dumps(data["kind"])
        if "diagramless" in kinds:
            raise unsupported(path, "diagramless")
        if "crossword" not in kinds:
            raise InvalidProblem(f"{path} holds no crossword: its kind is {kinds}")
        self._block = data.get("block", BLOCK)
        self._empty = str(data.get("empty", 0))
        self._given: dict[Square, str] = {}
        """Every square that is not black, with its given letter or a blank."""
        self._labelled: dict[str, Square] = {}
        """The square that carries each label, such as a clue number."""
        self._read_squares()
        self._grid = self._rows(self._given | self._layer("saved"))
        self._slots = slots_of(self._grid)
        self._starts = {(name[0], slot.squares[0]): slot for name, slot in self._slots.items()}
        """The slots, by their direction and their first square."""

    def puzzle(self) -> Puzzle:
        solution = self._rows(self._given | self._layer("solution"))
        return assemble(self._path, self._grid, self._texts(), solution)

    # Squares

    def _cells(self, layer: str) -> Iterator[tuple[Square, Any]]:
        for r, row in enumerate(self._data.get(layer) or []):
            for c, cell in enumerate(row):
                yield (r, c), cell

    def _read_squares(self) -> None:
        for square, cell in self._cells("puzzle"):
            detail = cell if isinstance(cell, dict) else {"cell": cell}
            if detail.get("cell", self._empty) in (None, self._block):
                continue
            style = detail.get("style") or {}
            if isinstance(style, str):
                style = self._data.get("styles", {}).get(style, {})
            if style.get("barred"):
                raise unsupported(self._path, "barred")
            self._given[square] = self._letter(detail) or BLANK
            # Old puzzles start a clue at a corner mark or a given letter.
            for label in (detail.get("value"), *style.get("mark", {}).values()):
                self._labelled.setdefault(str(label), square)
            self._labelled[str(detail.get("cell"))] = square

    def _letter(self, cell: Any) -> str:
        """Return the letter in a cell, or "" if it has none. Several letters are an error."""
        value = cell.get("value") if isinstance(cell, dict) else cell
        if isinstance(value, list):  # A list gives alternatives, any of which is right.
            value = value[0] if value else None
        if value is None or str(value) == self._empty:
            return ""
        found = letters(str(value))
        if len(found) > 1:
            raise unsupported(self._path, "rebus")
        return found

    def _layer(self, name: str) -> dict[Square, str]:
        """Return the letters in one of the file's grids, "saved" or "solution", by square."""
        found = {at: self._letter(cell) for at, cell in self._cells(name) if at in self._given}
        return {at: letter for at, letter in found.items() if letter}

    def _rows(self, values: dict[Square, str]) -> list[str]:
        """Return the grid's rows, with `values` in their squares and `#` (black) in all others."""
        rows = self._data["puzzle"][: MAX_SIDE + 1]
        columns = range(min(max(map(len, rows), default=0), MAX_SIDE + 1))
        return read_grid([[values.get((r, c), BLOCK) for c in columns] for r in range(len(rows))])

    # Clues

    def _clues(self) -> Iterator[_Clue]:
        for direction, entries in (self._data.get("clues") or {}).items():
            for place, entry in enumerate(entries):
                if isinstance(entry, list):
                    entry = {"number": entry[0], "clue": entry[1]}
                yield _Clue(direction, place, {"clue": entry} if isinstance(entry, str) else entry)

    def _texts(self) -> dict[str, str]:
        """Return the clue text for each slot that has a clue, by the slot's name.

        If an answer spans several slots, the first slot gets the clue and the others refer to it.
        """
        clues = list(self._clues())

        def count_matches(convention: _Coordinates) -> int:
            return sum(bool(self._by_cells(clue, convention)) for clue in clues)

        coordinates = max(_CONVENTIONS, key=count_matches)
        texts: dict[str, str] = {}
        pointers: dict[str, str] = {}
        for clue in clues:
            first, *rest = (slot.name for slot in self._slots_of(clue, coordinates))
            text = clue_text(str(clue.fields.get("clue") or ""))
            if rest:
                text = templates.fill(
                    "crossword_linked", clue=text, slots=" + ".join([first, *rest])
                )
                pointers |= dict.fromkeys(rest, templates.fill("crossword_see", slot=first))
            lengths = re.findall(r"[1-9]\d*", str(clue.fields.get("enumeration", "")))
            texts[first] = f"{text} ({','.join(lengths)})" if len(lengths) > 1 else text
        return pointers | {name: text for name, text in texts.items() if text}

    def _slots_of(self, clue: _Clue, coordinates: _Coordinates) -> list[Slot]:
        """Return the slots that a clue's answer fills, in order, or raise `InvalidProblem`."""
        fields = clue.fields
        way = _way_of(clue.direction)
        labels = fields.get("numbers") or [fields.get("number", fields.get("label"))]
        where = f"{self._path}: clue {labels[0] or clue.place + 1} {clue.direction}"
        if fields.get("cells"):
            slots = self._by_cells(clue, coordinates)
            if not slots:
                raise InvalidProblem(f"{where} does not run from block to block, across or down")
        elif labels == [None]:
            in_direction = [slot for name, slot in self._slots.items() if name[0] == way]
            slots = in_direction[clue.place : clue.place + 1]
        else:
            slots = [slot for label in labels for slot in self._by_label(str(label), way)]
        if not slots:
            raise InvalidProblem(f"{where} starts no slot in the grid: check the clue's number")
        for more in fields.get("continued", []):
            found = self._by_label(
                str(more["number"]), _way_of(more.get("direction", clue.direction))
            )
            if not found:
                raise InvalidProblem(
                    f"{where} is continued at {more['number']}, but no slot starts there"
                )
            slots += found
        return list(dict.fromkeys(slots))

    def _by_label(self, label: str, way: str | None) -> list[Slot]:
        """Return the slots that a clue's label refers to, or an empty list if any is not found.

        A label may be `5`, `2-3` (from square 2 to square 3), or, for an answer in two slots,
        `5/3D` or `5, 3`. `way` is the clue's direction, "h" or "v". If it is None, no slot is
        found.
        """
        if way is None:
            return []
        slots: list[Slot] = []
        for part in re.split(r" ?[,/&] ?", label):
            start = part.partition("-")[0]
            ways = [way]
            if suffixed := re.fullmatch(r"(\d+) ?([ad])[a-z]*", start.lower()):
                start = suffixed[1]
                ways = ["h" if suffixed[2] == "a" else "v"]
            if slots:  # The later parts of an answer may run in either direction.
                ways += ["h", "v"]
            square = self._labelled.get(start, (-1, -1))
            slot = next(
                (self._starts[w, square] for w in ways if (w, square) in self._starts), None
            )
            if slot is None:
                return []
            slots.append(slot)
        return slots

    def _by_cells(self, clue: _Clue, coordinates: _Coordinates) -> list[Slot]:
        """Return the slots that a clue's `cells` cover, in order.

        The list is empty unless the cells are a sequence of complete slots, of which the first runs
        in the clue's direction.
        """
        squares = tuple(map(coordinates.square, clue.fields.get("cells") or []))
        slots: list[Slot] = []
        while squares:
            ways = "hv"
            if not slots:  # Only the first slot has to run in the clue's direction.
                ways = _way_of(clue.direction) or "hv"
            options = (self._starts.get((way, squares[0])) for way in ways)
            slot = next((s for s in options if s and s.squares == squares[: len(s.squares)]), None)
            if slot is None:
                return []
            slots.append(slot)
            squares = squares[len(slot.squares) :]
        return slots
