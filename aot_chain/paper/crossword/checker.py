"""Checking a crossword search: its placements, its working and its final grid."""

from collections import Counter
from collections.abc import Sequence

from aot_chain import templates
from aot_chain.effects import Program, at_once
from aot_chain.paper.crossword import describing, notation
from aot_chain.paper.crossword.notation import slot_in, spaced
from aot_chain.paper.crossword.puzzle import Board, Puzzle, letters, score
from aot_chain.paper.crossword.working import Slip, SlipKind, Working
from aot_chain.paper.crossword.written import AnswerReader, Written
from aot_chain.result import Failure, Repair
from aot_chain.search.checker import NO_ANSWER, RESTART, Checker, Retreat, Verdict
from aot_chain.search.loop import Ruling, finish, keep
from aot_chain.text import plain
from aot_chain.tree import ROOT

MAX_VISITS = 3
"""How often a search may reach one board. The prompt states it."""


class CrosswordChecker(Checker):
    def __init__(self, puzzle: Puzzle, strict: bool) -> None:
        self.puzzle, self.start = puzzle, Board(puzzle, puzzle.words)
        super().__init__(f"start: {self.start}", strict)
        self.best, self._best_node = self.start, ROOT
        self._answer = AnswerReader(puzzle)
        self._first_slip: SlipKind | None = None
        self._doubts: set[tuple[str, str | None]] = set()
        """Slots, each with the word that is doubted, or None if it had none yet."""
        self._new_boards = 0
        self.restart()

    def restart(self) -> None:
        self.board = Board(self.puzzle, self.puzzle.words)
        self._path = [("", ROOT)]  # The slot that each node on the way here filled.
        self._visits = Counter[frozenset[tuple[str, str]]]()
        self._working = Working()
        self._answer.forget()

    def forget_reply(self) -> None:
        self.best, self._best_node = self.start, ROOT

    def begin(self) -> Program[Ruling]:
        """A warm start with a word in every slot leaves nothing to decide."""
        return at_once(keep() if self.board.open else self._finish())

    def interrupted(self) -> None:
        self._answer.forget()

    def retreat(self) -> Retreat:
        """Undo the latest placement: the model is free to make another."""
        name = self._path[-1][0]
        if name not in self.board.words:
            return Retreat()
        word, line = self.board.words[name], notation.take_back(name)
        self._take_back(line, name)
        note = templates.fill("crossword_taken_back", word=word, slot=name)
        self.repairs.append(Repair(notation.place(name, word), note))
        return Retreat(note, record=(line,))

    def briefing(self) -> Program[str]:
        return at_once(describing.briefing(self.board))

    def last_words(self, kept: Sequence[str]) -> Sequence[str]:
        """Prose that argued for a refused word would lead to it again."""
        return [line for line in kept if notation.is_ours(plain(line))][-1:]

    @property
    def progress(self) -> int:
        return self._new_boards

    @property
    def leaf(self) -> int:
        return self._best_node

    def read(self, line: str) -> Ruling:
        text, slots = plain(line), self.board.slots
        if text == RESTART:
            self.restart()
        if self._answer.take(line):  # Checked, it is kept once it is whole, as placements.
            return keep() if self.strict else keep(line)
        if m := notation.PLACE.match(text):
            name, word = slot_in(slots, m[1] or m[4]), letters(m[2] or m[3])
            return self._place(line, name, word, bool(notation.WITH_DOUBT.search(text)))
        if m := notation.TAKE_BACK.match(text):
            return self._take_back(line, slot_in(slots, m[1]))
        if m := notation.DOUBT.match(text):
            return self._doubt(line, slot_in(slots, m[1]))
        if slip := self._working.slip_in(text, self.board):
            return self._rule_on(line, slip)
        return keep(line)

    def end(self) -> Program[Ruling]:
        """An answer is placements like any others, and stands only if it fills the grid."""
        written, rows = self._written(), self._answer.rows_as_written
        self._answer.forget()
        lines: list[str] = []
        if written and written.fault:
            grid = " / ".join(rows or written.rows)
            return at_once(self._rule_on(grid, Slip("word", written.fault)))
        for name, word in written.words.items() if written else ():
            if word != self.board.words.get(name):
                lines += self._make_way(name, word)
                self._put(name, word)
                lines.append(notation.place(name, word))
        if self.puzzle.is_filled(self.board.rows()):
            return at_once(self._finish(*lines))
        return at_once(Ruling("refuse", lines, templates.text("crossword_not_full")))

    def verdict(self) -> Verdict:
        written = None if self.strict else self._written()
        rows, _, fault = written or (self.best.rows(), {}, None)
        words = self.puzzle.words_in(rows)
        parts = {
            "words": words,
            "warm_start": self.start.words,
            "doubtful": {n: w for n, w in words.items() if {(n, w), (n, None)} & self._doubts},
            "first_slip": self._first_slip,
            "score": score(rows, self.puzzle.solution) if self.puzzle.solution else None,
        }
        if fault:
            return Verdict("failed", rows, Failure("wrong_answer", fault), parts)
        if self.puzzle.is_filled(rows):
            return Verdict("unverified", rows, None, parts)
        if rows == self.puzzle.grid:
            return Verdict("failed", None, NO_ANSWER, parts)
        return Verdict("partial", rows, None, parts)

    def _written(self) -> Written | None:
        """The answer written out, unless a search was cut short while it copied its board."""
        searched = self._best_node != ROOT
        return None if searched and self._answer.is_cut_short else self._answer.written()

    @property
    def _here(self) -> int:
        return self._path[-1][1]

    def _rule_on(self, line: str, slip: Slip, interrupt: bool = True) -> Ruling:
        if self.strict and slip.correction:
            return self.correct(line, slip.correction, slip.reason)
        self._first_slip = self._first_slip or slip.kind
        return self.refuse(line, self._here, slip.reason, interrupt=interrupt)

    def _bad_move(self, line: str, why: str, interrupt: bool = True, **fields: object) -> Ruling:
        return self._rule_on(line, Slip("word", templates.fill(why, **fields)), interrupt)

    # Moves

    def _place(self, line: str, name: str, word: str, doubted: bool) -> Ruling:
        board = self.board
        if name not in board.slots:
            return self._bad_move(line, "crossword_no_slot", slot=name)
        if board.words.get(name) == word:
            if doubted:
                return self._doubt(line, name)
            return self._bad_move(line, "crossword_placed_already", interrupt=False, word=word)
        if (wanted := len(board.pattern(name))) != len(word):
            return self._bad_move(
                line, "crossword_wrong_length", word=word, count=len(word), slot=name, wanted=wanted
            )
        if not board.fits(name, word):
            pattern = spaced(board.pattern(name))
            return self._bad_move(line, "crossword_misfit", word=word, slot=name, pattern=pattern)
        visits = self._visits[frozenset((board.words | {name: word}).items())]
        if self.strict and visits >= MAX_VISITS:
            return self._bad_move(line, "crossword_circling", visits=visits)
        self._put(name, word)
        if doubted:
            self._doubts.add((name, word))
        return keep(line) if board.open else self._finish(line)

    def _doubt(self, line: str, name: str) -> Ruling:
        if name not in self.board.slots:
            return self._bad_move(line, "crossword_no_slot", interrupt=False, slot=name)
        self._doubts.add((name, self.puzzle.words_in(self.board.rows()).get(name)))
        return keep(line)

    def _put(self, name: str, word: str) -> None:
        self._answer.forget()  # A grid no longer speaks for a model that has moved again.
        self.board.words[name] = word
        reached = frozenset(self.board.words.items())
        self._new_boards += reached not in self._visits
        self._visits[reached] += 1
        self._path.append((name, self.tree.add(self._here, f"{name}: {word}")))
        if len(self.board.words) >= len(self.best.words):
            self._keep_as_best()

    def _keep_as_best(self) -> None:
        self.best, self._best_node = Board(self.puzzle, self.board.words), self._here

    def _take_back(self, line: str, name: str) -> Ruling:
        if name not in self.board.words:
            return self._bad_move(line, "crossword_slot_empty", interrupt=False, slot=name)
        self._answer.forget()
        word = self.board.words.pop(name)
        if self._path[-1][0] == name:
            self._path.pop()
        else:
            self._path.append(("", self.tree.add(self._here, f"take back {name}: {word}")))
        return keep(line)

    def _make_way(self, name: str, word: str) -> list[str]:
        """Take back the words that an answer overwrites."""
        lines: list[str] = []
        for other in self.board.in_the_way(name, word):
            lines += self._take_back(notation.take_back(other), other).lines
        return lines

    def _finish(self, *lines: str) -> Ruling:
        self._keep_as_best()
        return finish(*lines, *notation.answer(self.board.rows()))
