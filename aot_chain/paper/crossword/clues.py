"""Building a `Puzzle` from clues and a grid, in the forms that users supply them.

Each form of input is first reduced to a list of `Clue` objects, which have a direction and perhaps
a number. `build` then matches them to the slots of the grid. Without a grid, it assumes a rectangle
with no blocks.

A clue's number can mean two things. In a 5x5 grid without blocks, the second across slot is named
`h2`, but a printed puzzle calls it 6 Across. The numbers of one direction are read as slot names if
they all are slot names, and otherwise as printed numbers. Clues without numbers fill the slots in
order.
"""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from aot_chain import reading
from aot_chain.errors import InvalidProblem
from aot_chain.paper.crossword.puzzle import (
    BLANK,
    BLOCK,
    BLOCK_SIGNS,
    Board,
    Puzzle,
    letters,
    read_slot,
    slots_of,
)
from aot_chain.text import symbols

MAX_SIDE = 50
_WAYS = {"h": "across", "v": "down"}
_AS_BLOCKS = str.maketrans(BLOCK_SIGNS, BLOCK * len(BLOCK_SIGNS), "\ufe0f")
_END = r"(?:\s*[.:),;-]+\s*|\s+)"
_LABEL = re.compile(
    rf"(?:([hvad])-?(\d{{1,4}})"
    rf"|(\d{{1,4}})(?:[ -]?(across|down)|([ad])|[ -]([ad])(?=[.:)]))){_END}",
    re.IGNORECASE,
)
"""A label with a direction and a number, such as `h1.`, `A-1:`, `1 Across` or `1D)`."""
_NUMBER = re.compile(rf"(\d{{1,4}}){_END}")
_LENGTH = re.compile(r"\s*[(\[](\d{1,2}(?:[,-] ?\d{1,2})*)(?: letters)?[)\]]$")
"""The length of the answer at the end of a clue, such as `(5)`, `(3,4)` or `[5 letters]`."""


class Clue(NamedTuple):
    """A clue from the user's input that has not yet been matched to a slot."""

    way: str
    """The direction: "h" for across, or "v" for down."""
    number: int | None
    text: str
    where: str
    """The clue's position in the input, such as "line 3", for error messages."""


def read_clue(text: str, way: str | None, where: str) -> Clue | None:
    """Parse a clue, separating a label such as `1A.` or `3.` from its text.

    `way` is the direction of the heading that the clue is under: "h" (across), "v" (down) or None.
    `where` is the clue's position in the input, for error messages. Returns None if neither the
    label nor `way` gives a direction.
    """
    text = text.lstrip().removeprefix("- ").removeprefix("• ")
    if label := _LABEL.match(symbols(text[:20])):
        word = (label[1] or label[4] or label[5] or label[6]).lower()
        number = int(label[2] or label[3])
        return Clue("h" if word[0] in "ha" else "v", number, text[label.end() :], where)
    if way and (label := _NUMBER.match(symbols(text[:20]))):
        return Clue(way, int(label[1]), text[label.end() :], where)
    return Clue(way, None, text, where) if way else None


def read_solution(raw: Any, grid: Sequence[str]) -> list[str]:
    """Parse a puzzle's solution into rows, and check it against the grid's shape and black squares.

    `raw` may be a list of rows, or all of the squares in one string. Raises `InvalidProblem` if it
    does not match the grid or has a blank square.
    """
    try:
        squares = "".join("".join(map("".join, raw)).split()).replace(".", BLOCK)
    except TypeError:
        squares = ""
    width = len(grid[0])
    if len(squares) != width * len(grid):
        raise InvalidProblem(f"the solution must have {len(grid)} rows of {width} squares")
    rows = read_grid([squares[at : at + width] for at in range(0, len(squares), width)])
    for n, (row, given) in enumerate(zip(rows, grid, strict=True), 1):
        if BLANK in row or [c == BLOCK for c in row] != [c == BLOCK for c in given]:
            raise InvalidProblem(
                f"row {n} of the solution needs a letter in each square, and the grid's blocks"
            )
    return rows


def from_list(items: Sequence[Any]) -> Puzzle:
    """Build a puzzle from a list of clues.

    Either every clue has a label, in any order, or there are exactly ten clues for a 5x5 grid, with
    the five across clues first.
    """
    texts = [_text(item, f"clue {n}") for n, item in enumerate(items, 1)]
    labelled = [read_clue(text, None, f"clue {n}") for n, text in enumerate(texts, 1)]
    if texts and all(labelled):
        return build([clue for clue in labelled if clue], None)
    if len(texts) != 10:
        raise InvalidProblem(
            f"a crossword without labels has ten clues, across first, and this has {len(texts)}: "
            "label them (h1, v1, 1A, 1D) or put them under Across and Down"
        )
    clues = [
        Clue("h" if n <= 5 else "v", None, text, f"clue {n}") for n, text in enumerate(texts, 1)
    ]
    return build(clues, None)


def from_mapping(raw: dict[str, Any]) -> Puzzle:
    """Build a puzzle from a dict.

    The dict either maps labels such as "h1" to clues, or has the keys `across` and `down`, and
    optionally `grid`, `words` and `solution`.
    """
    if raw and all(_LABEL.match(f"{key} ") for key in raw):
        return from_list([f"{key}. {_text(text, str(key))}" for key, text in raw.items()])
    given = reading.fields(raw, ("across", "down"), ("grid", "words", "solution"))
    clues = []
    for way, key in _WAYS.items():
        entries = given[key]
        if isinstance(entries, dict):
            for label, text in entries.items():
                clue = read_clue(f"{label}. x", way, f"{key} {label}")
                if not clue or clue.number is None:
                    raise InvalidProblem(
                        f"{label!r} under {key} is not a clue number: use keys such as 1 or '1A'"
                    )
                clues.append(clue._replace(text=_text(text, clue.where)))
        elif isinstance(entries, list | tuple):
            plain = [
                Clue(way, None, _text(t, key), f"{key} clue {n}") for n, t in enumerate(entries, 1)
            ]
            read = [read_clue(clue.text, way, clue.where) or clue for clue in plain]
            # A leading number is a label only if every clue has one. Otherwise it is clue text.
            clues += read if all(clue.number for clue in read) else plain
        else:
            raise InvalidProblem(f"{key} must be a list of clues, or clues by number")
    puzzle = build(clues, given.get("grid"), verbatim=_is_dumped(given))
    if given.get("solution") is not None:
        puzzle.solution = read_solution(given["solution"], puzzle.grid)
    return puzzle if given.get("words") is None else with_words(puzzle, given["words"])


def _is_dumped(given: dict[str, Any]) -> bool:
    """Return whether a puzzle's dict has the form that is stored in `Result.problem`.

    That form has a `grid`, and dicts for `across` and `down`. Its clues are taken verbatim. They
    may have come from a file, where a clue can end in a number that is not a length, as in `Route
    (66)`.
    """
    return "grid" in given and all(isinstance(given[key], dict) for key in _WAYS.values())


def with_words(puzzle: Puzzle, words: Any) -> Puzzle:
    """Return a copy of the puzzle in which `words` are entered before the search begins.

    `words` maps slot names to words, as in `{"h1": "salon"}`. Raises `InvalidProblem` unless each
    word fits its slot, the given letters and the other words.
    """
    if not isinstance(words, dict):
        raise InvalidProblem('words must map slots to words, as {"h1": "salon"}')
    board = Board(puzzle)
    for key, value in words.items():
        name = str(key).lower()
        word = letters(str(value))
        if name not in board.slots:
            raise InvalidProblem(f"the crossword has no slot {key!r}")
        if not board.fits(name, word):
            raise InvalidProblem(f"{word!r} does not fit {name}, which is {board.pattern(name)}")
        board.words[name] = word
    return puzzle.model_copy(update={"words": board.words})


def _text(value: Any, where: str) -> str:
    if not isinstance(value, str):
        raise InvalidProblem(f"{where}: a clue is text, not {type(value).__name__}")
    return value


def read_grid(raw: Any) -> list[str]:
    """Parse a grid, given as text or as a list of rows, into rows of letters, `_` and `#`.

    `#` is a block (a black square), and `_`, `?` and `-` are blanks. A `.` is a block if the grid
    has no other blocks and uses another sign for its blanks. Otherwise a `.` is a blank.
    """
    rows = raw.split("\n") if isinstance(raw, str) else raw
    try:
        rows = ["".join("".join(row).split()).lower().translate(_AS_BLOCKS) for row in rows]
    except TypeError:
        raise InvalidProblem("a grid is a list of rows, each a string") from None
    rows = [row for row in rows if row]
    whole = "".join(rows)
    dot = BLOCK if BLOCK not in whole and re.search(r"[_?-]", whole) else BLANK
    grid = [re.sub(r"[?-]", BLANK, row).replace(".", dot) for row in rows]
    if not grid or max(len(grid), len(grid[0])) > MAX_SIDE:
        raise InvalidProblem(f"a grid has 1 to {MAX_SIDE} squares a side")
    for n, row in enumerate(grid, 1):
        if len(row) != len(grid[0]):
            raise InvalidProblem(
                f"grid row {n} has {len(row)} squares, and row 1 has {len(grid[0])}"
            )
        if odd := re.search(r"[^\w#]", row):
            raise InvalidProblem(f"grid row {n} holds {odd[0]!r}: use letters, _ and #")
    return ["".join(letters(c)[:1] or c for c in row) for row in grid]


def _stated_length(text: str) -> int | None:
    """Return the total length that the end of a clue states, such as 7 for `(3,4)`, or None."""
    found = _LENGTH.search(text[-40:])
    return sum(map(int, re.findall(r"\d+", found[1]))) if found else None


def _open_grid(clues: Sequence[Clue]) -> list[str]:
    """Return a blank grid without black squares, for clues that came without a grid.

    It has a row for each across clue and a column for each down clue. Raises `InvalidProblem`
    unless it is at least 2x2, and is square or has a shape that every clue's stated length
    confirms.
    """
    across = [clue for clue in clues if clue.way == "h"]
    down = [clue for clue in clues if clue.way == "v"]
    stated = all(_stated_length(c.text) == len(down if c.way == "h" else across) for c in clues)
    if min(len(across), len(down)) < 2 or (len(across) != len(down) and not stated):
        raise InvalidProblem(
            f"there are {len(across)} clues across and {len(down)} down: add the missing clue "
            "or, if the crossword has blocks or is not square, its grid (_ blank, # block)"
        )
    return [BLANK * len(down)] * len(across)


def build(clues: Sequence[Clue], rows: Any, verbatim: bool = False) -> Puzzle:
    """Match clues to the slots of a grid, and return the puzzle.

    `rows` is the grid as the user gave it, or None for a blank grid without black squares. A length
    at the end of a clue must equal the length of its slot. With `verbatim`, a different number is
    allowed, and stays in the clue as text.
    """
    grid = read_grid(_open_grid(clues) if rows is None else rows)
    slots = slots_of(grid)
    texts: dict[str, str] = {}
    for way, word in _WAYS.items():
        way_slots = [slot for slot in slots.values() if slot.name[0] == way]
        given = [clue for clue in clues if clue.way == way]
        by_number = {int(slot.name[1:]): slot for slot in way_slots}
        if any(clue.number not in by_number for clue in given):
            by_number = {slot.number: slot for slot in way_slots}
        for place, clue in enumerate(given):
            if clue.number is None:
                slot = way_slots[place] if place < len(way_slots) else None
            else:
                slot = by_number.get(clue.number)
            if slot is None:
                hint = "" if rows else "; if the crossword has blocks, give its grid too"
                raise InvalidProblem(f"{clue.where}: the grid has no such slot {word}{hint}")
            if slot.name in texts:
                raise InvalidProblem(f"{clue.where}: a second clue for {slot.name}")
            texts[slot.name] = _text_for_slot(clue, len(slot.squares), verbatim)
    for name, slot in slots.items():
        if name not in texts and BLANK in read_slot(grid, slot):
            raise InvalidProblem(f"there is no clue for {slot.number} {_WAYS[name[0]]} ({name})")
    if not texts:
        raise InvalidProblem("the crossword has no clues")
    return Puzzle(grid=grid, clues={name: texts[name] for name in slots if name in texts})


def _text_for_slot(clue: Clue, length: int, verbatim: bool) -> str:
    """Return a clue's text, without a final "(7)" that only repeats its slot's `length`.

    Raises `InvalidProblem` if the clue is empty, or if it states another length and `verbatim` is
    false.
    """
    text = " ".join(clue.text.split())
    stated = _stated_length(text)
    if stated not in (None, length) and not verbatim:
        raise InvalidProblem(f"{clue.where}: the clue says {stated} letters; the slot has {length}")
    # "(7)" only repeats the slot's length, so it is removed. "(3,4)" says more, so it is kept.
    has_several_words = re.search(r"\d[,-] ?\d+\D*$", text[-40:])
    if stated == length and not has_several_words:
        text = _LENGTH.sub("", text)
    if not text:
        raise InvalidProblem(f"{clue.where}: the clue is empty")
    return text
