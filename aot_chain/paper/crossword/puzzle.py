"""The data model of a crossword: its grid, its slots, and the words placed so far.

A grid is a list of rows, in which `_` is a blank, `#` is a block, and a letter is given. A slot is
a run of two or more squares that holds one word. Across slots are named `h1`, `h2` and so on, and
down slots `v1`, `v2`. A slot's pattern is what is known of its letters, such as `ou___`.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import permutations
from typing import NamedTuple

from pydantic import BaseModel, Field

BLANK = "_"
BLOCK = "#"
BLOCK_SIGNS = "#■█▓▪◼◾⬛"
"""The characters that people and models use to draw a block (a black square)."""
Square = tuple[int, int]
"""A row and a column, both counted from 0."""
Weights = dict[str, dict[str, float]]
"""For each slot, some words with their probabilities, the likeliest first."""
Predictions = dict[str, dict[str, list[tuple[str, float]]]]
"""The next tokens that a model listed, with their log probabilities.

The outer key is a slot's name and clue, and the inner key is the start of the answer that the
tokens follow.
"""

_RUN = re.compile(r"[^#]{2,}")


class Slot(NamedTuple):
    name: str
    number: int
    """The slot's clue number in a printed puzzle."""
    squares: tuple[Square, ...]


@lru_cache(maxsize=128)
def _slots(grid: tuple[str, ...]) -> tuple[Slot, ...]:
    runs: list[tuple[str, tuple[Square, ...]]] = []
    for row, line in enumerate(grid):
        for run in _RUN.finditer(line):
            runs.append(("h", tuple((row, column) for column in range(*run.span()))))
    for column, line in enumerate(map("".join, zip(*grid, strict=True))):
        for run in _RUN.finditer(line):
            runs.append(("v", tuple((row, column) for row in range(*run.span()))))

    # A printed puzzle numbers the squares in which slots start, in reading order.
    starts = sorted({squares[0] for _, squares in runs})
    numbers = {start: number for number, start in enumerate(starts, 1)}
    has_blocks = any(BLOCK in row for row in grid)
    slots = []
    for way, squares in sorted(runs):
        row, column = squares[0]
        number = numbers[row, column]
        if has_blocks:
            label = number
        elif way == "h":
            label = row + 1
        else:
            label = column + 1
        slots.append(Slot(f"{way}{label}", number, squares))
    return tuple(slots)


def slots_of(grid: Sequence[str]) -> dict[str, Slot]:
    """Return the slots of a grid (the runs of squares that hold a word) by name, across first.

    A name is `h` (across) or `v` (down) and a number. In a grid with black squares, that is the
    clue's number in a printed puzzle. Otherwise it is the number of the slot's row or column.
    """
    return {slot.name: slot for slot in _slots(tuple(grid))}


@lru_cache(maxsize=128)
def _crossings(grid: tuple[str, ...]) -> dict[tuple[str, Square], tuple[str, int]]:
    """Map each (slot name, square) at a crossing to the other slot and the square's index in it."""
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
    """Return a word as a grid holds it: lower case, without accents, spaces or punctuation."""
    return "".join(c for c in unicodedata.normalize("NFKD", word.lower()) if c.isalnum())


class Puzzle(BaseModel):
    grid: list[str]
    """The rows of the grid, made of `_` (blank), `#` (block) and given letters."""
    clues: dict[str, str]
    """The clue for each slot, by the slot's name."""
    words: dict[str, str] | None = None
    """The warm start: the words that the search begins with. None until they have been chosen."""
    candidates: dict[str, list[str]] = Field(default_factory=dict, exclude=True, repr=False)
    """The first stage's candidate words, for the search's prompt. Only a `Proposal` stores them."""
    picked: dict[str, str] = Field(default_factory=dict, exclude=True, repr=False)
    """The warm start as a `Proposal` first chose it, before any changes by the user."""
    weights: Weights = Field(default_factory=dict, exclude=True, repr=False)
    """The probabilities of a `Proposal`'s candidates, for a weighted search to continue from."""
    predictions: Predictions = Field(default_factory=dict, exclude=True, repr=False)
    """A `Proposal`'s token probabilities, so that a weighted search need not ask for them again."""
    solution: list[str] | None = Field(default=None, repr=False)
    """The solved rows, if they are known. They are used only for scoring."""

    @property
    def slots(self) -> dict[str, Slot]:
        """The slots that have a clue, by name."""
        return {name: slot for name, slot in slots_of(self.grid).items() if name in self.clues}

    def words_in(self, rows: Sequence[str]) -> dict[str, str]:
        """Return the word in each slot that these rows fill completely, by the slot's name."""
        words = {name: read_slot(rows, slot) for name, slot in self.slots.items()}
        return {name: word for name, word in words.items() if word.isalnum()}

    def is_filled(self, rows: Sequence[str]) -> bool:
        """Return whether these rows fill every slot.

        A square that lies in no slot has no clue, so it may stay blank.
        """
        return len(self.words_in(rows)) == len(self.slots)


class Board:
    """A puzzle with some words placed."""

    def __init__(self, puzzle: Puzzle, words: Mapping[str, str] | None = None) -> None:
        self.puzzle = puzzle
        self.slots = puzzle.slots
        self.words = dict(words or {})
        self._crossings = _crossings(tuple(puzzle.grid))

    def rows(self) -> list[str]:
        rows = [list(row) for row in self.puzzle.grid]
        for name, word in self.words.items():
            for (row, column), letter in zip(self.slots[name].squares, word, strict=False):
                rows[row][column] = letter
        return ["".join(row) for row in rows]

    def crossing(self, name: str) -> list[str | None]:
        """Return, for each square of a slot, the name of the slot that crosses it, or None."""
        found = (self._crossings.get((name, square)) for square in self.slots[name].squares)
        return [other[0] if other and other[0] in self.slots else None for other in found]

    def pattern(self, name: str) -> str:
        """Return the letters that the crossing words and the grid give a slot, with `_` elsewhere.

        The slot's own word is ignored.
        """
        known = []
        for row, column in self.slots[name].squares:
            other, place = self._crossings.get((name, (row, column)), ("", 0))
            word = self.words.get(other)
            known.append(word[place] if word else self.puzzle.grid[row][column])
        return "".join(known)

    def fits(self, name: str, word: str) -> bool:
        return matches(self.pattern(name), word)

    def in_the_way(self, name: str, word: str) -> list[str]:
        """Return the crossing slots whose words conflict with putting `word` in slot `name`."""
        squares = zip(self.crossing(name), self.pattern(name), word, strict=True)
        return [other for other, old, new in squares if other in self.words and old != new]

    @property
    def open(self) -> list[str]:
        """The names of the slots that still need a word.

        A slot that the grid's given letters already fill does not need one.
        """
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
    """Return whether a word has the pattern's length and all of its known letters."""
    return len(pattern) == len(word) and all(
        known in (BLANK, letter) for known, letter in zip(pattern, word, strict=True)
    )


def score(rows: Sequence[str] | None, solution: Sequence[str]) -> dict[str, float]:
    """Compare a filled grid with the solution. `rows` is None if there was no answer.

    Returns the share of `words` that are right, the share of `letters` that are right, and `games`,
    which is 1 if the whole grid is right and 0 otherwise.
    """
    rows = rows or [BLANK * len(row) for row in solution]
    slots = slots_of(solution).values()
    squares = {square for slot in slots for square in slot.squares}
    right = {(r, c) for r, c in squares if rows[r][c] == solution[r][c] and rows[r][c] != BLANK}
    return {
        "words": sum(right.issuperset(slot.squares) for slot in slots) / len(slots),
        "letters": len(right) / len(squares),
        "games": float(right == squares),
    }
