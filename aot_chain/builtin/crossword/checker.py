"""Checking a crossword search: patterns, fits, placements and the final grid."""

import re
from collections.abc import Sequence

from aot_chain import templates
from aot_chain.builtin.crossword import notation
from aot_chain.builtin.crossword.notation import slot_name, spaced
from aot_chain.builtin.crossword.puzzle import (
    BLANK,
    BLOCK,
    Board,
    Puzzle,
    letters,
    read_slot,
    score,
)
from aot_chain.calls.effects import Program, at_once
from aot_chain.result import Failure, Repair
from aot_chain.search.checker import RESTART, Checker, Retreat, Ruling, finish, keep
from aot_chain.search.verdict import NO_ANSWER, Verdict
from aot_chain.text import plain
from aot_chain.tree import ROOT


class CrosswordChecker(Checker):
    def __init__(self, puzzle: Puzzle, strict: bool) -> None:
        self.puzzle, self.start = puzzle, Board(puzzle, puzzle.words)
        super().__init__(f"start: {self.start}", strict)
        self.best, self._best_node = self.start, ROOT
        self._focus = ""
        self.restart()

    def restart(self) -> None:
        self.board = Board(self.puzzle, self.puzzle.words)
        self._path = [("", ROOT)]  # The slot that each node on the way here filled.
        self._seen: set[str] = set()
        self._forget_answer()

    def _forget_answer(self) -> None:
        """A grid that was written out no longer speaks for the model once it moves again."""
        self._answering = self._rows_over = False
        self._rows: list[str] = []
        self._entries: dict[str, str] = {}

    def retreat(self) -> Retreat:
        """Undo the latest placement: the model is free to make another."""
        if not (name := self._path[-1][0]):
            return Retreat()
        word, line = self.board.words[name], f"Take back {name}."
        self._take_back(line, name)
        note = templates.fill("crossword_taken_back", word=word, slot=name)
        self.repairs.append(Repair(notation.place(name, word), note))
        return Retreat(note, record=(line,))

    def briefing(self) -> Program[str]:
        board = self.board
        patterns = "; ".join(f"{name} is {spaced(board.pattern(name))}" for name in board.open)
        return at_once(f"{notation.board_line(board)}. Open slots: {patterns}.")

    @property
    def leaf(self) -> int:
        return self._best_node

    def read(self, line: str) -> Ruling:
        text = plain(line)
        if text == RESTART:
            self.restart()
        if answer := notation.ANSWER.match(text):
            self._forget_answer()
            self._answering = True
            self._rows = [notation.read_pattern(r) for r in re.findall(r"[^/,]+", answer[1] or "")]
            return keep() if self.strict else keep(line)
        if self._answering and (entry := notation.ENTRY.match(text)):
            self._entries[slot_name(entry[1])] = letters(entry[2])
            return keep() if self.strict else keep(line)
        if ruling := self._search_line(line, text):
            return ruling
        expected = self._answering and len(self._rows) < len(self.puzzle.grid)
        if row := notation.read_row(text, len(self.puzzle.grid[0]), expected):
            self._rows = [row] if self._rows_over else [*self._rows, row]
            self._rows_over = False
            return keep() if self.strict else keep(line)
        self._rows_over |= bool(text.strip("|-:+ "))
        return keep(line)

    def end(self) -> Program[Ruling]:
        """An answer is placements like any others, and stands only if it fills the grid."""
        written = self._written()
        self._forget_answer()
        lines: list[str] = []
        if written:
            rows, words, fault = written
            if fault:
                return at_once(self.refuse(" / ".join(rows), self._here, fault))
            for name, word in words.items():
                if word != self.board.words.get(name):
                    lines += self._make_way(name, word)
                    self._put(name, word)
                    lines.append(notation.place(name, word))
        if BLANK not in "".join(self.board.rows()):
            return at_once(self._finish(*lines))
        return at_once(Ruling("refuse", lines, "The grid is not full yet."))

    def verdict(self) -> Verdict:
        written = None if self.strict else self._written()
        rows, _, fault = written or (self.best.rows(), {}, None)
        parts = {
            "words": self._words_in(rows),
            "warm_start": self.start.words,
            "score": score(rows, self.puzzle.solution) if self.puzzle.solution else None,
        }
        if fault:
            return Verdict("failed", rows, Failure("wrong_answer", fault), parts)
        if BLANK not in "".join(rows):
            return Verdict("unverified", rows, None, parts)
        if rows == self.puzzle.grid:
            return Verdict("failed", None, NO_ANSWER, parts)
        return Verdict("partial", rows, None, parts)

    # The search

    @property
    def _here(self) -> int:
        return self._path[-1][1]

    def _search_line(self, line: str, text: str) -> Ruling | None:
        if m := notation.PLACE.match(text):
            return self._place(line, slot_name(m[1] or m[4]), letters(m[2] or m[3]))
        if m := notation.TAKE_BACK.match(text):
            return self._take_back(line, slot_name(m[1]))
        if m := notation.BOARD.match(text):
            stated = {letters(entry) for entry in m[1].split(",")}
            if stated != {letters(entry) for entry in str(self.board).split(",")}:
                return self._slip(line, notation.board_line(self.board), "the board is misstated")
            return keep(line)
        if (m := notation.LETTER.search(text.lower())) and not m[2].startswith(
            m[3], notation.ORDINALS.index(m[1])
        ):
            return self.refuse(
                line, self._here, f"the pattern is misread: that is not its {m[1]} letter"
            )
        if focus := notation.FOCUS.search(text):
            self._focus = slot_name(focus[1] or focus[2])
        if self._focus not in self.board.slots:
            return None
        name = self._focus
        if (m := notation.PATTERN.search(text)) and (focus or " " in m[1]):
            true = self.board.pattern(name)
            if notation.read_pattern(m[1]) not in (true, self.board.words.get(name)):
                return self.refuse(line, self._here, f"the pattern of {name} is {spaced(true)}")
        elif m := notation.TRIAL.match(text):
            word = letters(m[1])
            if (fits := self.board.fits(name, word)) != (m[2].lower() == "fits"):
                if fits:  # To correct this would be to choose the word.
                    return self.refuse(line, self._here, f"compare {word} with {name} again")
                return self._slip(line, notation.trial(word, False), f"{word} does not fit {name}")
        return keep(line) if focus or m else None

    def _slip(self, line: str, correction: str, reason: str) -> Ruling:
        if self.strict:
            return self.correct(line, correction, reason)
        return self.refuse(line, self._here, reason)

    def _place(self, line: str, name: str, word: str) -> Ruling:
        board = self.board
        if name not in board.slots:
            return self.refuse(line, self._here, f"there is no slot {name}")
        if board.words.get(name) == word:
            return self.refuse(line, self._here, f"{word} is placed already", interrupt=False)
        if not board.fits(name, word):
            reason = f"{word} does not fit {name}, which is {spaced(board.pattern(name))}"
            return self.refuse(line, self._here, reason)
        if self.strict and str(Board(self.puzzle, board.words | {name: word})) in self._seen:
            return self.refuse(line, self._here, "that board has been tried already")
        self._put(name, word)
        return keep(line) if board.open else self._finish(line)

    def _put(self, name: str, word: str) -> None:
        self._forget_answer()
        self.board.words[name] = word
        self._seen.add(str(self.board))
        self._path.append((name, self.tree.add(self._here, f"{name}: {word}")))
        if len(self.board.words) >= len(self.best.words):
            self._keep_as_best()

    def _keep_as_best(self) -> None:
        self.best, self._best_node = Board(self.puzzle, self.board.words), self._here

    def _take_back(self, line: str, name: str) -> Ruling:
        if name not in self.board.words:
            return self.refuse(line, self._here, f"{name} holds no word", interrupt=False)
        self._forget_answer()
        word = self.board.words.pop(name)
        if self._path[-1][0] == name:
            self._path.pop()
        else:
            self._path.append(("", self.tree.add(self._here, f"take back {name}: {word}")))
        return keep(line)

    def _make_way(self, name: str, word: str) -> list[str]:
        """Take back the words that an answer overwrites."""
        lines: list[str] = []
        for other, placed in list(self.board.words.items()):
            if other != name and not Board(self.puzzle, {other: placed}).fits(name, word):
                lines += self._take_back(f"Take back {other}.", other).lines
        return lines

    def _finish(self, *lines: str) -> Ruling:
        self._keep_as_best()
        return finish(*lines, *notation.answer(self.board.rows()))

    # The answer

    def _words_in(self, rows: Sequence[str]) -> dict[str, str]:
        words = {name: read_slot(rows, slot) for name, slot in self.board.slots.items()}
        return {name: word for name, word in words.items() if word.isalnum()}

    def _written(self) -> tuple[list[str], dict[str, str], str | None] | None:
        """The answer that the model wrote out, if any: its rows, its words and its fault."""
        grid, fault = self.puzzle.grid, None
        if len(self._rows) < len(grid) and self._best_node and not self._entries:
            return None  # The search was cut short while it wrote out its board.
        if self._rows and (self._answering or len(self._rows) > 1):
            width, given = len(grid[0]), self._rows[: len(grid)]
            rows = [row[:width].ljust(width, BLANK) for row in given]
            rows += grid[len(rows) :]
            if len(self._rows) != len(grid) or given != rows:
                fault = f"the grid must have {len(grid)} rows of {width} squares"
            elif any(
                new == BLOCK if old == BLANK else new != old
                for old, new in zip("".join(grid), "".join(rows), strict=True)
            ):
                fault = "the answer changes the blocks or the given letters"
            return rows, self._words_in(rows), fault
        if not self._entries:
            return None
        board = Board(self.puzzle)
        for name, word in self._entries.items():
            if name in board.slots and board.fits(name, word):
                board.words[name] = word
            else:
                fault = fault or f"{word} does not fit {name}"
        return board.rows(), board.words, fault
