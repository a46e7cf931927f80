"""The lines of a crossword search: ours, and the paper's as far as they can be checked."""

import re
from collections.abc import Iterable

from aot_chain.builtin.crossword.puzzle import BLANK, Board, Puzzle, letters

SLOT = r"\b([hv]\d{1,4}|\d{1,4}[ -]?(?:across|down)|\d{1,4}[ad])\b"
_WORD = r"""["'*]?([^\W_]+)["'*]?"""
_SQUARE = r"(?:[^\W\d_]|[_?.-])"
_SPELLING = rf"({_SQUARE}(?: (?!- \d){_SQUARE})+(?!\w)|[\w?-]*[_?][\w?-]*|\w+\.?$)"
_LEAD = r"[-* ]*(?:\d{1,3}\. )?"
ORDINALS = ("first", "second", "third", "fourth", "fifth")


def _line(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE)


FOCUS = _line(rf"(?:^{_LEAD}(?:slot )?|which is ){SLOT}|{SLOT}(?: has)?(?: the)? pattern")
PATTERN = _line(rf"(?:\bpattern(?: is)?:?|\bletters:) {_SPELLING}")
LETTER = _line(rf"({'|'.join(ORDINALS)}) letter of (\w+): (\w)\b")
TRIAL = _line(rf"[-* ]*{_WORD} \([^()]*\):? (fits|no fit|does ?n.t fit)\.?$")
PLACE = _line(
    rf"{_LEAD}(?:place {SLOT}:? ((?:(?! - )[^(.,;])+)"
    rf"|(?:we add the word|place) {_WORD} (?:for|in|at) {SLOT})"
)
TAKE_BACK = _line(rf"{_LEAD}(?:take back|remove) {SLOT}")
BOARD = _line(r"board: (.*)")
ANSWER = _line(r"(?:final )?(?:answer|output)\s*:\s*((?:[\w# ]+[/,] ?)+[\w# ]+)?\.?$")
ENTRY = _line(rf"[-* ]*{SLOT}[.:]? (?:.*: )?(\w(?: \w)+|{_WORD})\.?$")


def slot_name(label: str) -> str:
    label = label.lower()
    if label[0] in "hv":
        return label
    return ("h" if "a" in label else "v") + re.sub(r"\D", "", label)


def read_pattern(written: str) -> str:
    return re.sub(r"[?.-]", BLANK, re.sub(r"(?<=[\w?-])\.$", "", written.lower()).replace(" ", ""))


def read_row(line: str, width: int, expected: bool) -> str | None:
    """A row of a grid. Unspaced, only capitals or being `expected` tell it from prose."""
    line = re.sub(r"(?i)^(?:row )?\d{1,2} ?[:.|] ", "", line.strip("| "))
    cells = line.replace("|", " ").replace(",", " ").strip("[]\"' ").split()
    spaced = len(cells) > 1 and sum(map(len, cells)) <= len(cells) + 1
    solid = (
        len(cells) == 1 and (len(cells[0]) == width or expected) and (expected or line.isupper())
    )
    row = read_pattern(" ".join(cells))
    if (
        (spaced or solid)
        and re.fullmatch(r"[\w#]+", row)
        and "--" not in line
        and not row.isdigit()
    ):
        return "".join(letters(cell)[:1] or cell for cell in row)
    return None


def spaced(word: str) -> str:
    return " ".join(word)


def request(puzzle: Puzzle) -> str:
    """Never the solution."""
    clues = [f"{n}. {puzzle.clues[n]} ({len(slot.squares)})" for n, slot in puzzle.slots.items()]
    return "\n".join(["Grid:", *map(spaced, puzzle.grid), *clues])


def board_line(board: Board) -> str:
    return f"Board: {board}"


def focus(board: Board, name: str) -> str:
    return f"Slot {name}, pattern {spaced(board.pattern(name))}"


def trial(word: str, fits: bool) -> str:
    return f"- {word} ({spaced(word)}): {'fits' if fits else 'no fit'}"


def place(name: str, word: str) -> str:
    return f"Place {name}: {word}"


def answer(rows: Iterable[str]) -> list[str]:
    return ["answer:", *map(spaced, rows)]
