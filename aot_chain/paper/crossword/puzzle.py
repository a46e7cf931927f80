"""A crossword as slots and crossings."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import permutations
from typing import NamedTuple

from pydantic import BaseModel, Field

BLANK, BLOCK = "_", "#"
BLOCK_SIGNS = "#■█▓▪◼◾⬛"
Square = tuple[int, int]
Weights = dict[str, dict[str, float]]
"""For each slot, some words with their probabilities, the likeliest first."""
Predictions = dict[str, dict[str, list[tuple[str, float]]]]
"""The next tokens and their log probabilities, by slot and clue, and then by the answer so far."""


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


@lru_cache(maxsize=128)
def _crossings(grid: tuple[str, ...]) -> dict[tuple[str, Square], tuple[str, int]]:
    """For a slot and one of its squares, the slot that crosses there and the place in that."""
    through: dict[Square, list[tuple[str, int]]] = defaultdict(list)
    for slot in _slots(grid):
        for place, square in enumerate(slot.squares):
            through[square].append((slot.name, place))
    return {
        (ours[0], square): theirs
        for square, pair in through.items()
        for ours, theirs in permutations(pair, 2)
    }


def letters(word: str) -> str:
    """A word as it is entered: lower case, without accents, spaces or punctuation."""
    return "".join(c for c in unicodedata.normalize("NFKD", word.lower()) if c.isalnum())


class Puzzle(BaseModel):
    grid: list[str]
    """Rows of `_`, `#` and given letters."""
    clues: dict[str, str]
    words: dict[str, str] | None = None
    """The warm start, once it has been chosen."""
    candidates: dict[str, list[str]] = Field(default_factory=dict, exclude=True, repr=False)
    """What the first stage proposed, for the search's prompt. A Proposal stores its own."""
    picked: dict[str, str] = Field(default_factory=dict, exclude=True, repr=False)
    weights: Weights = Field(default_factory=dict, exclude=True, repr=False)
    predictions: Predictions = Field(default_factory=dict, exclude=True, repr=False)
    """These three come from a Proposal too, and let a weighted search continue from it."""
    solution: list[str] | None = Field(default=None, repr=False)
    """For scoring only."""

    @property
    def slots(self) -> dict[str, Slot]:
        return {name: slot for name, slot in slots_of(self.grid).items() if name in self.clues}

    def words_in(self, rows: Sequence[str]) -> dict[str, str]:
        """The slots that these rows fill."""
        words = {name: read_slot(rows, slot) for name, slot in self.slots.items()}
        return {name: word for name, word in words.items() if word.isalnum()}

    def is_filled(self, rows: Sequence[str]) -> bool:
        """A square that lies in no slot has no clue, and may stay blank."""
        return len(self.words_in(rows)) == len(self.slots)


class Board:
    """A puzzle with some words placed."""

    def __init__(self, puzzle: Puzzle, words: Mapping[str, str] | None = None) -> None:
        self.puzzle, self.slots = puzzle, puzzle.slots
        self.words = dict(words or {})
        self._crossings = _crossings(tuple(puzzle.grid))

    def rows(self) -> list[str]:
        rows = [list(row) for row in self.puzzle.grid]
        for name, word in self.words.items():
            for (row, column), letter in zip(self.slots[name].squares, word, strict=False):
                rows[row][column] = letter
        return ["".join(row) for row in rows]

    def crossing(self, name: str) -> list[str | None]:
        """The slot that crosses each of a slot's squares, if one does."""
        found = (self._crossings.get((name, square)) for square in self.slots[name].squares)
        return [other[0] if other and other[0] in self.slots else None for other in found]

    def pattern(self, name: str) -> str:
        """The letters that the other words and the grid give a slot."""
        known = []
        for row, column in self.slots[name].squares:
            other, place = self._crossings.get((name, (row, column)), ("", 0))
            word = self.words.get(other)
            known.append(word[place] if word else self.puzzle.grid[row][column])
        return "".join(known)

    def fits(self, name: str, word: str) -> bool:
        return matches(self.pattern(name), word)

    def in_the_way(self, name: str, word: str) -> list[str]:
        """The slots whose words have another letter where they cross this one."""
        squares = zip(self.crossing(name), self.pattern(name), word, strict=True)
        return [other for other, old, new in squares if other in self.words and old != new]

    @property
    def open(self) -> list[str]:
        """The slots with no word, other than those that the grid itself fills."""
        return [
            name
            for name, slot in self.slots.items()
            if name not in self.words and BLANK in read_slot(self.puzzle.grid, slot)
        ]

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
    slots = slots_of(solution).values()
    squares = {square for slot in slots for square in slot.squares}
    right = {(r, c) for r, c in squares if rows[r][c] == solution[r][c] and rows[r][c] != BLANK}
    return {
        "words": sum(right.issuperset(slot.squares) for slot in slots) / len(slots),
        "letters": len(right) / len(squares),
        "games": float(right == squares),
    }
