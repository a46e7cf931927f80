"""The lines of a crossword search: ours, and the paper's as far as they can be checked."""

import re
from collections.abc import Iterable, Mapping

from aot_chain.paper.crossword.puzzle import BLANK, Board, Slot

SLOT = r"\b([hv]\d{1,4}|\d{1,4}[ -]?(?:across|down)|\d{1,4}[ad])\b"
_WORD = r"""["'*]?([^\W_]+)["'*]?"""
_SQUARE = r"(?:[^\W\d_]|[_?.-])"
_SPACED = rf"{_SQUARE}(?: (?!- \d){_SQUARE})+(?!\w)"
_SPELLING = rf"({_SPACED}|[\w?-]*[_?][\w?-]*|\w+\.?$)"
_LEAD = r"[-* ]*(?:\d{1,3}\. )?"
ORDINALS = ("first", "second", "third", "fourth", "fifth")


def _line(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE)


ANY_SLOT = _line(SLOT)
HEADING = _line(
    rf"^{_LEAD}slot {SLOT}(?=[:.]?$|[:,]? (?:pattern|\()|: )|\bword, which is {SLOT}\.?$"
)
PATTERN = _line(rf"(?:\bpattern(?: is)?:?|\bletters:) {_SPELLING}")
PATTERN_OWNER = _line(rf"{SLOT}(?:,|:| has)?(?: the)? pattern|^{_LEAD}{SLOT}[.:]? \(")
LETTER = _line(rf"({'|'.join(ORDINALS)}) letter of (\w+): (\w)\b")
TRIAL = _line(rf"[-* ]*{_WORD} \([^()]*\):? (fits|no fit|does ?n.t fit)\.?$")
PLACE = _line(
    rf"{_LEAD}(?:place {SLOT}:? ((?:(?! - )[^(.,;])+)"
    rf"|(?:we add the word|place) {_WORD} (?:for|in|at) {SLOT})"
)
WITH_DOUBT = _line(r"\?$|\((?:doubt|unsure|uncertain|\?)")
DOUBT = _line(rf"{_LEAD}(?:i )?doubt {SLOT}")
TAKE_BACK = _line(rf"{_LEAD}(?:take back|remove) {SLOT}")
BOARD = _line(r"board: (.*)")
CHANGED = _line(r"changed: (.*)")
CHANGE = _line(rf"{SLOT}(?::| is)? ({_SPACED}|\w*_\w*)")


def is_ours(line: str) -> bool:
    """Whether it opens as a line of the worked examples does."""
    return any(kind.match(line) for kind in (HEADING, TRIAL, PLACE, TAKE_BACK, CHANGED))


def slot_in(slots: Mapping[str, Slot], label: str) -> str:
    """A label as a slot's name. `6 Across` may be a printed number, where names count rows."""
    label = label.lower()
    if label[0] in "hv":
        return label
    way, number = "h" if "a" in label else "v", int(re.sub(r"\D", "", label))
    if f"{way}{number}" in slots:
        return f"{way}{number}"
    printed = (name for name, slot in slots.items() if (name[0], slot.number) == (way, number))
    return next(printed, f"{way}{number}")


def read_pattern(written: str) -> str:
    return re.sub(r"[?.-]", BLANK, re.sub(r"(?<=[\w?-])\.$", "", written.lower()).replace(" ", ""))


def spaced(word: str) -> str:
    return " ".join(word)


def board_line(board: Board) -> str:
    return f"Board: {board}"


def heading(board: Board, name: str) -> str:
    return f"Slot {name}, pattern {spaced(board.pattern(name))}"


def trial(word: str, fits: bool) -> str:
    return f"- {word} ({spaced(word)}): {'fits' if fits else 'no fit'}"


def place(name: str, word: str, doubt: str = "") -> str:
    return f"Place {name}: {word}" + (f" (doubt: {doubt})" if doubt else "")


def take_back(name: str, why: str = "") -> str:
    return f"Take back {name}" + (f": {why}" if why else ".")


def changed(board: Board, names: Iterable[str]) -> str:
    return "Changed: " + ", ".join(f"{name} {spaced(board.pattern(name))}" for name in names)


def answer(rows: Iterable[str]) -> list[str]:
    return ["answer:", *map(spaced, rows)]
