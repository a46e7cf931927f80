"""`.ipuz` files, which are JSON."""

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


class _Counting(NamedTuple):
    """How a file writes a square in `cells`."""

    first: int
    column_first: bool

    def square(self, cell: list[int]) -> Square:
        column, row = cell if self.column_first else reversed(cell)
        return row - self.first, column - self.first


# The first is the format's. Programs have written each of the others.
_COUNTINGS = [_Counting(first, order) for order in (True, False) for first in (1, 0)]


class _Clue(NamedTuple):
    direction: str
    place: int
    fields: dict[str, Any]


def _way(direction: str) -> str | None:
    return _WAYS.get(direction.partition(":")[0].strip().lower())


class _File:
    def __init__(self, data: dict[str, Any], path: Path) -> None:
        self._data, self._path = data, path
        kinds = json.dumps(data["kind"])
        if "diagramless" in kinds:
            raise unsupported(path, "diagramless")
        if "crossword" not in kinds:
            raise InvalidProblem(f"{path} holds no crossword, but {kinds}")
        self._block, self._empty = data.get("block", BLOCK), str(data.get("empty", 0))
        self._given: dict[Square, str] = {}
        self._labelled: dict[str, Square] = {}
        self._read_squares()
        self._grid = self._rows(self._given | self._layer("saved"))
        self._slots = slots_of(self._grid)
        self._starts = {(name[0], slot.squares[0]): slot for name, slot in self._slots.items()}

    def puzzle(self) -> Puzzle:
        solution = self._rows(self._given | self._layer("solution"))
        return assemble(self._path, self._grid, self._texts(), solution)

    # Squares

    def _cells(self, layer: str) -> Iterator[tuple[Square, Any]]:
        for r, row in enumerate(self._data.get(layer) or []):
            yield from (((r, c), cell) for c, cell in enumerate(row))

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
        value = cell.get("value") if isinstance(cell, dict) else cell
        if isinstance(value, list):  # Any of these is right.
            value = value[0] if value else None
        found = "" if value is None or str(value) == self._empty else letters(str(value))
        if len(found) > 1:
            raise unsupported(self._path, "rebus")
        return found

    def _layer(self, name: str) -> dict[Square, str]:
        found = {at: self._letter(cell) for at, cell in self._cells(name) if at in self._given}
        return {at: letter for at, letter in found.items() if letter}

    def _rows(self, values: dict[Square, str]) -> list[str]:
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
        clues = list(self._clues())
        counting = max(_COUNTINGS, key=lambda c: sum(bool(self._by_cells(k, c)) for k in clues))
        texts: dict[str, str] = {}
        pointers: dict[str, str] = {}
        for clue in clues:
            first, *rest = (slot.name for slot in self._slots_of(clue, counting))
            text = clue_text(str(clue.fields.get("clue") or ""))
            if rest:
                text = templates.fill(
                    "crossword_linked", clue=text, slots=" + ".join([first, *rest])
                )
                pointers |= dict.fromkeys(rest, templates.fill("crossword_see", slot=first))
            lengths = re.findall(r"[1-9]\d*", str(clue.fields.get("enumeration", "")))
            texts[first] = f"{text} ({','.join(lengths)})" if len(lengths) > 1 else text
        return pointers | {name: text for name, text in texts.items() if text}

    def _slots_of(self, clue: _Clue, counting: _Counting) -> list[Slot]:
        """The slots that a clue's answer fills, in order."""
        fields, way = clue.fields, _way(clue.direction)
        labels = fields.get("numbers") or [fields.get("number", fields.get("label"))]
        where = f"{self._path}: clue {labels[0] or clue.place + 1} {clue.direction}"
        if fields.get("cells"):
            if not (slots := self._by_cells(clue, counting)):
                raise InvalidProblem(f"{where} does not run from block to block, across or down")
        elif labels == [None]:
            slots = [s for name, s in self._slots.items() if name[0] == way][clue.place :][:1]
        else:
            slots = [slot for label in labels for slot in self._by_label(str(label), way)]
        if not slots:
            raise InvalidProblem(f"{where} starts no slot")
        for more in fields.get("continued", []):
            found = self._by_label(str(more["number"]), _way(more.get("direction", clue.direction)))
            if not found:
                raise InvalidProblem(f"{where} is continued at {more['number']}, which is no slot")
            slots += found
        return list(dict.fromkeys(slots))

    def _by_label(self, label: str, way: str | None) -> list[Slot]:
        """`5`, `2-3` (from 2 to 3), or `5/3D` and `5, 3` (an answer in two slots)."""
        if way is None:
            return []
        slots: list[Slot] = []
        for part in re.split(r" ?[,/&] ?", label):
            start, stated = part.partition("-")[0], way
            if suffixed := re.fullmatch(r"(\d+) ?([ad])[a-z]*", start.lower()):
                start, stated = suffixed[1], "h" if suffixed[2] == "a" else "v"
            square = self._labelled.get(start, (-1, -1))
            ways = [stated, *("hv" if slots else "")]
            slot = next(
                (self._starts[w, square] for w in ways if (w, square) in self._starts), None
            )
            if slot is None:
                return []
            slots.append(slot)
        return slots

    def _by_cells(self, clue: _Clue, counting: _Counting) -> list[Slot]:
        """Empty unless the clue's squares are whole slots, the first in its direction."""
        squares = tuple(map(counting.square, clue.fields.get("cells") or []))
        slots: list[Slot] = []
        while squares:
            ways = "hv" if slots else _way(clue.direction) or "hv"
            options = (self._starts.get((way, squares[0])) for way in ways)
            slot = next((s for s in options if s and s.squares == squares[: len(s.squares)]), None)
            if slot is None:
                return []
            slots.append(slot)
            squares = squares[len(slot.squares) :]
        return slots
