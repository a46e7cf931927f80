"""`.puz` and `.ipuz` files."""

import html
import re
from pathlib import Path
from typing import Any

from aot_chain.builtin.crossword.clues import read_grid
from aot_chain.builtin.crossword.puzzle import BLANK, BLOCK, Puzzle, Square, letters, slots_of
from aot_chain.errors import InvalidProblem, MissingExtra
from aot_chain.tasks import reading

try:
    import ipuz
    import puz
except ImportError:
    raise MissingExtra.needed("Reading .puz and .ipuz files", "crossword") from None


def _unsupported(path: Path, kind: str) -> InvalidProblem:
    return InvalidProblem(f"{path} is a {kind} crossword, which is not supported")


def read_puz(path: Path) -> Puzzle:
    data = reading.read_bytes(path)
    try:
        file = puz.load(data)
    except Exception as error:  # A damaged file fails wherever the damage is.
        raise InvalidProblem(f"{path} is not a readable .puz file: {error}") from None
    if file.puzzletype == puz.PuzzleType.Diagramless:
        raise _unsupported(path, "diagramless")
    if file.has_rebus():
        raise _unsupported(path, "rebus")

    def rows(flat: str) -> list[str]:
        flat = flat.replace(".", BLOCK).replace("-", BLANK)
        return read_grid([flat[at : at + file.width] for at in range(0, len(flat), file.width)])

    grid = rows(file.fill)
    in_file_order = sorted(slots_of(grid).values(), key=lambda slot: (slot.number, slot.name[0]))
    if len(in_file_order) != len(file.clues):
        raise InvalidProblem(f"{path} has {len(file.clues)} clues for {len(in_file_order)} slots")
    clues = {s.name: " ".join(c.split()) for s, c in zip(in_file_order, file.clues, strict=True)}
    scored = file.solution_state == puz.SolutionState.Unlocked
    return Puzzle(grid=grid, clues=clues, solution=rows(file.solution) if scored else None)


def read_ipuz(path: Path) -> Puzzle:
    text = reading.read_text(path)
    try:
        data = ipuz.read(text)
        reading.check_size(data, str(path))
        return _from_ipuz(data, path)
    except InvalidProblem:
        raise
    except (ipuz.IPUZException, LookupError, TypeError, ValueError, RecursionError) as error:
        raise InvalidProblem(f"{path} is not a readable .ipuz file: {error}") from None


def _from_ipuz(data: dict[str, Any], path: Path) -> Puzzle:
    kinds = " ".join(data["kind"])
    if "diagramless" in kinds:
        raise _unsupported(path, "diagramless")
    if "crossword" not in kinds:
        raise InvalidProblem(f"{path} holds no crossword, but {kinds}")
    block, empty = data.get("block", BLOCK), str(data.get("empty", 0))

    def letter(cell: Any) -> str:
        value = cell.get("value") if isinstance(cell, dict) else cell
        found = letters(value) if isinstance(value, str) and value != empty else ""
        if len(found) > 1:
            raise _unsupported(path, "rebus")
        return found

    width, height = data["dimensions"]["width"], len(data["puzzle"])
    squares: dict[Square, str] = {}
    labelled: dict[str, Square] = {}
    for r, row in enumerate(data["puzzle"]):
        for c, cell in enumerate(row):
            detail = cell if isinstance(cell, dict) else {"cell": cell}
            if detail.get("cell", empty) in (None, block):
                continue
            style = detail["style"] if isinstance(detail.get("style"), dict) else {}
            if style.get("barred"):
                raise _unsupported(path, "barred")
            squares[r, c] = letter(detail) or BLANK
            # Old puzzles start a clue at a corner mark or a given letter.
            for label in (detail.get("cell"), detail.get("value"), *style.get("mark", {}).values()):
                labelled.setdefault(str(label), (r, c))

    def layer(name: str) -> dict[Square, str]:
        rows = data.get(name, [])
        found = {(r, c): letter(cell) for r, row in enumerate(rows) for c, cell in enumerate(row)}
        return {at: value for at, value in found.items() if value and at in squares}

    def as_rows(values: dict[Square, str]) -> list[str]:
        columns = range(min(width, 1000))
        return read_grid([[values.get((r, c), BLOCK) for c in columns] for r in range(height)])

    grid, solved = as_rows(squares | layer("saved")), layer("solution")
    starts = {(slot.name[0], slot.squares[0]): slot.name for slot in slots_of(grid).values()}
    clues = {}
    for direction, entries in data["clues"].items():
        way = {"Across": "h", "Down": "v"}.get(direction.partition(":")[0])
        for entry in entries:
            label, clue = (entry["number"], entry["clue"]) if isinstance(entry, dict) else entry
            start = labelled.get(str(label).partition("-")[0])
            if not way or not start or (way, start) not in starts:
                raise InvalidProblem(f"{path}: clue {label} {direction} starts no slot")
            clues[starts[way, start]] = " ".join(
                html.unescape(re.sub(r"<[^<>]*>", "", clue)).split()
            )
    if not clues:
        raise InvalidProblem(f"{path} has no clues")
    return Puzzle(
        grid=grid,
        clues=clues,
        solution=as_rows(solved) if solved.keys() == squares.keys() else None,
    )
