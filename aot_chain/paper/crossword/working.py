"""Checking the lines that a model writes between its moves: patterns, trials and boards.

A trial such as `- outdo (o u t d o): fits` does not name its slot, so the checker has to track
which slots the model may mean. A heading sets the slot in view. Prose that names other slots adds
them, and a line is accepted if it is true of any slot in view:

    Slot h3, pattern o u _ _ _      h3 is in view
    v3 needs a T here.              h3 and v3 are in view
    - outdo (o u t d o): fits       accepted, because it is true of h3

An error that is only bookkeeping comes with a corrected line. An error whose correction would
choose a word for the model does not.
"""

from typing import Literal, NamedTuple

from aot_chain import templates
from aot_chain.paper.crossword import notation
from aot_chain.paper.crossword.notation import slot_in, spaced
from aot_chain.paper.crossword.puzzle import Board, letters, matches

SlipKind = Literal["pattern", "word"]


class Slip(NamedTuple):
    """An error in a line: its kind, and the reason that the model is given."""

    kind: SlipKind
    reason: str
    correction: str | None = None
    """The corrected line, or None if the model has to correct the line itself."""


class Working:
    """Checks what a model says between its moves, such as a slot's letters or that a word fits.

    Such a line may not name its slot, so this class tracks which slots it may be about. Only a
    heading (`Slot h3, ...`) moves the focus to another slot. If prose has named other slots since
    the heading, a line is accepted if it is true of any of them.
    """

    def __init__(self) -> None:
        self._in_view: list[str] = []
        """The slot of the latest heading, followed by the slots that were named after it."""

    def slip_in(self, text: str, board: Board) -> Slip | None:
        """Check a line that is not a move against the board. Return its error, or None."""
        if listed := notation.BOARD.match(text):
            return _check_board(listed[1], board)
        if changed := notation.CHANGED.match(text):
            return _check_changed(changed[1], board)
        lookup = notation.LETTER.search(text.lower())
        if lookup and not lookup[2].startswith(lookup[3], notation.ORDINALS.index(lookup[1])):
            return Slip("pattern", templates.fill("crossword_wrong_letter", ordinal=lookup[1]))
        heading = notation.HEADING.search(text)
        if heading:
            self._in_view = [slot_in(board.slots, heading[1] or heading[2])]
        elif not notation.TRIAL.match(text):
            named = [slot_in(board.slots, label) for label in notation.ANY_SLOT.findall(text)]
            self._in_view = list(dict.fromkeys([*self._in_view, *named]))
        names = [name for name in self._in_view if name in board.slots]
        if trial := notation.TRIAL.match(text):
            return _check_trial(letters(trial[1]), trial[2].lower() == "fits", names, board)
        owner = notation.PATTERN_OWNER.search(text)
        if owner and not heading:
            names = [n for n in names if n == slot_in(board.slots, owner[1] or owner[2])]
        return _check_pattern(text, bool(heading), names, board)


def _check_board(listed: str, board: Board) -> Slip | None:
    """Return an error unless `listed`, the text after `Board:`, has exactly the board's words.

    The words may be in any order. Returns None if the list is right.
    """
    if set(map(letters, listed.split(","))) == set(map(letters, str(board).split(","))):
        return None
    return Slip("word", templates.text("crossword_wrong_board"), notation.board_line(board))


def _check_changed(listed: str, board: Board) -> Slip | None:
    """Return an error if `listed`, the text after `Changed:`, misstates a slot's known letters."""
    stated = {
        slot_in(board.slots, label): notation.read_pattern(pattern)
        for label, pattern in notation.CHANGE.findall(listed)
    }
    names = [name for name in stated if name in board.slots]
    if wrong := [name for name in names if not _is_true(stated[name], name, board)]:
        return Slip(
            "pattern", _true_pattern_reason(wrong[0], board), notation.changed(board, names)
        )
    return None


def _is_true(stated: str, name: str, board: Board) -> bool:
    """Return whether `stated` is the slot's known letters (such as `ou___`), or the word in it."""
    return stated in (board.pattern(name), board.words.get(name))


def _true_pattern_reason(name: str, board: Board) -> str:
    return templates.fill("crossword_true_pattern", slot=name, pattern=spaced(board.pattern(name)))


def _check_pattern(text: str, in_heading: bool, names: list[str], board: Board) -> Slip | None:
    """Return an error if the text states known letters (`o u _ _ _`) true of no slot in `names`.

    `in_heading` says whether the line is a slot's heading. Returns None if the letters are right,
    if none are stated, or if `names` is empty. If letters are only missing, the error comes with a
    corrected line.
    """
    found = notation.PATTERN.search(text)
    if not found or not names:
        return None
    if found[1].rstrip(".").isalpha() and not in_heading:
        return None  # Outside a heading, an ordinary word after "pattern" is prose.
    stated = notation.read_pattern(found[1])
    if any(_is_true(stated, name, board) for name in names):
        return None
    for name in names:
        true = board.pattern(name)
        if matches(stated, true[: len(stated)]):  # Letters are missing, but none is wrong.
            whole = text[: found.start(1)] + spaced(true) + text[found.end(1) :]
            return Slip("pattern", _true_pattern_reason(name, board), whole)
    return Slip("pattern", _true_pattern_reason(names[0], board))


def _check_trial(word: str, said_to_fit: bool, names: list[str], board: Board) -> Slip | None:
    """Check the model's claim that a word fits, or does not fit, one of the slots `names`.

    Returns None if the claim is true of any of them or `names` is empty, and otherwise the error.
    """
    if not names or any(board.fits(name, word) == said_to_fit for name in names):
        return None
    if said_to_fit:
        reason = templates.fill("crossword_no_fit", word=word, slot=names[0])
        return Slip("word", reason, notation.trial(word, False))
    # Correcting "no fit" to "fits" would choose the word for the model, so there is no correction.
    return Slip("word", templates.fill("crossword_compare_again", word=word, slot=names[0]))
