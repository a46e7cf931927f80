"""Writing and recognising the lines of a crossword search.

The worked examples use this notation:

    Slot h3, pattern o u _ _ _          HEADING, with a PATTERN
    - excel (e x c e l): no fit         TRIAL
    - outdo (o u t d o): fits           TRIAL
    Place h3: outdo                     PLACE
    Changed: v3 u l t _ _               CHANGED, with one CHANGE for each slot
    Take back h3.                       TAKE_BACK

The regular expressions also accept the paper's wording, as far as that can be checked.
"""

import re
from collections.abc import Iterable, Mapping

from aot_chain.paper.crossword.puzzle import BLANK, Board, Slot

SLOT = r"\b([hv]\d{1,4}|\d{1,4}[ -]?(?:across|down)|\d{1,4}[ad])\b"
"""A slot's label, such as `h1`, `v12`, `6 Across` or `6D`."""
_WORD = r"""["'*]?([^\W_]+)["'*]?"""
_SQUARE = r"(?:[^\W\d_]|[_?.-])"
_SPACED = rf"{_SQUARE}(?: (?!- \d){_SQUARE})+(?!\w)"
_SPELLING = rf"({_SPACED}|[\w?-]*[_?][\w?-]*|\w+\.?$)"
_LEAD = r"[-* ]*(?:\d{1,3}\. )?"
ORDINALS = ("first", "second", "third", "fourth", "fifth")


def _compile(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE)


ANY_SLOT = _compile(SLOT)
HEADING = _compile(
    rf"^{_LEAD}slot {SLOT}(?=[:.]?$|[:,]? (?:pattern|\()|: )|\bword, which is {SLOT}\.?$"
)
PATTERN = _compile(rf"(?:\bpattern(?: is)?:?|\bletters:) {_SPELLING}")
PATTERN_OWNER = _compile(rf"{SLOT}(?:,|:| has)?(?: the)? pattern|^{_LEAD}{SLOT}[.:]? \(")
"""Matches the slot whose known letters a line states, as in "v3 has pattern u l _ _ _"."""
LETTER = _compile(rf"({'|'.join(ORDINALS)}) letter of (\w+): (\w)\b")
"""A letter read off a word, as the paper writes it: "third letter of stump: u"."""
TRIAL = _compile(rf"[-* ]*{_WORD} \([^()]*\):? (fits|no fit|does ?n.t fit)\.?$")
PLACE = _compile(
    rf"{_LEAD}(?:place {SLOT}:? ((?:(?! - )[^(.,;])+)"
    rf"|(?:we add the word|place) {_WORD} (?:for|in|at) {SLOT})"
)
WITH_DOUBT = _compile(r"\?$|\((?:doubt|unsure|uncertain|\?)")
DOUBT = _compile(rf"{_LEAD}(?:i )?doubt {SLOT}")
TAKE_BACK = _compile(rf"{_LEAD}(?:take back|remove) {SLOT}")
BOARD = _compile(r"board: (.*)")
CHANGED = _compile(r"changed: (.*)")
CHANGE = _compile(rf"{SLOT}(?::| is)? ({_SPACED}|\w*_\w*)")


def is_ours(line: str) -> bool:
    """Return whether a line starts like one of the search lines in our worked examples."""
    return any(kind.match(line) for kind in (HEADING, TRIAL, PLACE, TAKE_BACK, CHANGED))


def slot_in(slots: Mapping[str, Slot], label: str) -> str:
    """Convert a label such as `H1`, `6 Across` or `6D` to a slot name, which may not be in `slots`.

    In a grid without blocks, slot names count rows and columns, and differ from the numbers of a
    printed puzzle. So if no slot is named `h6`, `6 Across` means the slot whose printed number is
    6.
    """
    label = label.lower()
    if label[0] in "hv":
        return label
    way = "h" if "a" in label else "v"
    number = int(re.sub(r"\D", "", label))
    literal_name = f"{way}{number}"
    if literal_name in slots:
        return literal_name
    for name, slot in slots.items():
        if name[0] == way and slot.number == number:
            return name
    return literal_name


def read_pattern(written: str) -> str:
    """Normalise a slot's known letters as a model wrote them: `O U ? ? ?` becomes `ou___`."""
    without_full_stop = re.sub(r"(?<=[\w?-])\.$", "", written.lower())
    return re.sub(r"[?.-]", BLANK, without_full_stop.replace(" ", ""))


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
    """Format the known letters of the slots `names` after a move: `Changed: v3 u l t _ _`."""
    return "Changed: " + ", ".join(f"{name} {spaced(board.pattern(name))}" for name in names)


def answer(rows: Iterable[str]) -> list[str]:
    return ["answer:", *map(spaced, rows)]
