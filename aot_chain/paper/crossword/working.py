"""Checking a model's working between its moves: patterns, trials and restated boards."""

from typing import Literal, NamedTuple

from aot_chain import templates
from aot_chain.paper.crossword import notation
from aot_chain.paper.crossword.notation import slot_in, spaced
from aot_chain.paper.crossword.puzzle import Board, letters, matches

SlipKind = Literal["pattern", "word"]


class Slip(NamedTuple):
    kind: SlipKind
    reason: str
    correction: str | None = None
    """The line put right, if that takes bookkeeping alone."""


class Working:
    """Only a heading moves the focus. Where prose has named other slots since, a line that is
    true of any of them is true."""

    def __init__(self) -> None:
        self._in_view: list[str] = []
        """The slot of the latest heading, then those named since."""

    def slip_in(self, text: str, board: Board) -> Slip | None:
        if listed := notation.BOARD.match(text):
            return _board(listed[1], board)
        if changed := notation.CHANGED.match(text):
            return _changed(changed[1], board)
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
            return _trial(letters(trial[1]), trial[2].lower() == "fits", names, board)
        if owner := None if heading else notation.PATTERN_OWNER.search(text):
            names = [n for n in names if n == slot_in(board.slots, owner[1] or owner[2])]
        return _pattern(text, bool(heading), names, board)


def _board(listed: str, board: Board) -> Slip | None:
    if set(map(letters, listed.split(","))) == set(map(letters, str(board).split(","))):
        return None
    return Slip("word", templates.text("crossword_wrong_board"), notation.board_line(board))


def _changed(listed: str, board: Board) -> Slip | None:
    stated = {
        slot_in(board.slots, label): notation.read_pattern(pattern)
        for label, pattern in notation.CHANGE.findall(listed)
    }
    names = [name for name in stated if name in board.slots]
    if wrong := [name for name in names if not _is_true(stated[name], name, board)]:
        return Slip("pattern", _true_pattern(wrong[0], board), notation.changed(board, names))
    return None


def _is_true(stated: str, name: str, board: Board) -> bool:
    return stated in (board.pattern(name), board.words.get(name))


def _true_pattern(name: str, board: Board) -> str:
    return templates.fill("crossword_true_pattern", slot=name, pattern=spaced(board.pattern(name)))


def _pattern(text: str, in_heading: bool, names: list[str], board: Board) -> Slip | None:
    found = notation.PATTERN.search(text)
    if not found or not names or (found[1].rstrip(".").isalpha() and not in_heading):
        return None  # A word after "pattern" is prose.
    stated = notation.read_pattern(found[1])
    if any(_is_true(stated, name, board) for name in names):
        return None
    for name in names:
        true = board.pattern(name)
        if matches(stated, true[: len(stated)]):  # It leaves letters out, and has none wrong.
            whole = text[: found.start(1)] + spaced(true) + text[found.end(1) :]
            return Slip("pattern", _true_pattern(name, board), whole)
    return Slip("pattern", _true_pattern(names[0], board))


def _trial(word: str, said_to_fit: bool, names: list[str], board: Board) -> Slip | None:
    if not names or any(board.fits(name, word) == said_to_fit for name in names):
        return None
    if said_to_fit:
        reason = templates.fill("crossword_no_fit", word=word, slot=names[0])
        return Slip("word", reason, notation.trial(word, False))
    # To correct this would be to choose the word.
    return Slip("word", templates.fill("crossword_compare_again", word=word, slot=names[0]))
