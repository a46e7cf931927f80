"""A crossword as slots and crossings."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from pydantic import BaseModel, Field

BLANK, BLOCK = "_", "#"
Square = tuple[int, int]


class Slot(NamedTuple):
    name: str
    number: int
    """Its number in a printed puzzle."""
    squares: tuple[Square, ...]


@lru_cache(maxsize=128)
def _slots(grid: tuple[str, ...]) -> tuple[Slot, ...]:
    runs = [
        (way, tuple((n, i) if way == "h" else (i, n) for i in range(*run.span())))
        for way, lines in (("h", grid), ("v", map("".join, zip(*grid, strict=True))))
        for n, line in enumerate(lines)
        for run in re.finditer(r"[^#]{2,}", line)
    ]
    numbers = {start: n for n, start in enumerate(sorted({run[0] for _, run in runs}), 1)}
    has_blocks = any(BLOCK in row for row in grid)
    slots = []
    for way, squares in sorted(runs):
        number = numbers[squares[0]]
        label = number if has_blocks else squares[0][way == "v"] + 1
        slots.append(Slot(f"{way}{label}", number, squares))
    return tuple(slots)


def slots_of(grid: Sequence[str]) -> dict[str, Slot]:
    """Across slots, then down. A grid without blocks names them by row and column."""
    return {slot.name: slot for slot in _slots(tuple(grid))}


def letters(word: str) -> str:
    """A word as it is entered: lower case, without accents, spaces or punctuation."""
    return "".join(c for c in unicodedata.normalize("NFKD", word.lower()) if c.isalnum())


class Puzzle(BaseModel):
    grid: list[str]
    """Rows of `_`, `#` and given letters."""
    clues: dict[str, str]
    words: dict[str, str] | None = None
    """The warm start, once it has been chosen."""
    solution: list[str] | None = Field(default=None, repr=False)
    """For scoring only."""

    @property
    def slots(self) -> dict[str, Slot]:
        return {name: slot for name, slot in slots_of(self.grid).items() if name in self.clues}


class Board:
    """A puzzle with some words placed."""

    def __init__(self, puzzle: Puzzle, words: Mapping[str, str] | None = None) -> None:
        self.puzzle, self.slots = puzzle, puzzle.slots
        self.words = dict(words or {})

    def rows(self, without: str = "") -> list[str]:
        rows = [list(row) for row in self.puzzle.grid]
        for name, word in self.words.items():
            if name != without:
                for (row, column), letter in zip(self.slots[name].squares, word, strict=False):
                    rows[row][column] = letter
        return ["".join(row) for row in rows]

    def pattern(self, name: str) -> str:
        """The letters that the other words and the grid give a slot."""
        return read_slot(self.rows(without=name), self.slots[name])

    def fits(self, name: str, word: str) -> bool:
        return matches(self.pattern(name), word)

    @property
    def open(self) -> list[str]:
        return [name for name in self.slots if name not in self.words]

    def __str__(self) -> str:
        placed = [f"{name} {self.words[name]}" for name in self.slots if name in self.words]
        return ", ".join(placed) or "empty"


def read_slot(rows: Sequence[str], slot: Slot) -> str:
    return "".join(rows[row][column] for row, column in slot.squares)


def matches(pattern: str, word: str) -> bool:
    return len(pattern) == len(word) and all(
        known in (BLANK, letter) for known, letter in zip(pattern, word, strict=True)
    )


def score(rows: Sequence[str] | None, solution: Sequence[str]) -> dict[str, float]:
    """The shares of words and of letters that are right, and whether all are."""
    rows = rows or [BLANK * len(row) for row in solution]
    pairs = [(a, b) for a, b in zip("".join(rows), "".join(solution), strict=True) if b != BLOCK]
    words = [read_slot(rows, s) == read_slot(solution, s) for s in slots_of(solution).values()]
    right = sum(a == b for a, b in pairs)
    return {
        "words": sum(words) / len(words),
        "letters": right / len(pairs),
        "games": float(right == len(pairs)),
    }
