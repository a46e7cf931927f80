"""Checking a crossword search: its placements, its working and its final grid.

Code cannot tell whether a word answers a clue, but it can tell whether the word fits. The checker
keeps its own `Board`, applies each of the model's moves to it, and rules on each line. If slot h3
has the pattern `ou___`:

    Slot h3, pattern o _ _ _ _      corrected to "o u _ _ _", which is only bookkeeping
    Place h3: excel                 refused, because the word does not fit
    Place h3: outdo                 kept, and the word is put on the board

`working.py` checks the lines between moves. `written.py` reads a grid that the model writes out,
which is turned into placements when the reply ends. The search finishes once every slot has a word.
If it stops earlier, the result is the fullest board that it reached.
"""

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
"""How many times a search may reach the same board. The prompt tells the model this limit."""


class CrosswordChecker(Checker):
    """Checks one crossword search: the words placed, the claims about letters, and the answer."""

    def __init__(self, puzzle: Puzzle, strict: bool) -> None:
        self.puzzle = puzzle
        self.start = Board(puzzle, puzzle.words)
        super().__init__(f"start: {self.start}", strict)
        self.best = self.start
        """The board with the most words so far. Among equals, it is the latest."""
        self._best_node = ROOT
        self._answer = AnswerReader(puzzle)
        self._first_slip: SlipKind | None = None
        self._doubts: set[tuple[str, str | None]] = set()
        """Each slot that the model doubts, with its word at the time, or None if it had no word."""
        self._new_boards = 0
        self.restart()

    def restart(self) -> None:
        self.board = Board(self.puzzle, self.puzzle.words)
        self._path = [("", ROOT)]
        """The tree nodes from the root to the current one, as (slot filled or "", node id)."""
        self._visits = Counter[frozenset[tuple[str, str]]]()
        self._working = Working()
        self._answer.forget()

    def forget_reply(self) -> None:
        self.best = self.start
        self._best_node = ROOT

    def begin(self) -> Program[Ruling]:
        """Finish without calling the model if the starting words already fill every slot."""
        return at_once(keep() if self.board.open else self._finish())

    def interrupted(self) -> None:
        self._answer.forget()

    def retreat(self) -> Retreat:
        """Undo the latest placement, so that the model can try another word.

        Nothing is undone if the latest step in the search tree did not place a word.
        """
        name = self._path[-1][0]
        if name not in self.board.words:
            return Retreat()
        word = self.board.words[name]
        line = notation.take_back(name)
        self._take_back(line, name)
        note = templates.fill("crossword_taken_back", word=word, slot=name)
        self.repairs.append(Repair(notation.place(name, word), note))
        return Retreat(note, record=(line,))

    def briefing(self) -> Program[str]:
        return at_once(describing.briefing(self.board))

    def lines_to_prefill(self, kept: Sequence[str]) -> Sequence[str]:
        """Return the last of the accepted lines, `kept`, that is in the search notation.

        That line prefills the next reply. The list is empty if there is no such line. Prose is left
        out, because prose that argued for a refused word would lead to it again.
        """
        return [line for line in kept if notation.is_ours(plain(line))][-1:]

    @property
    def progress(self) -> int:
        return self._new_boards

    @property
    def leaf(self) -> int:
        return self._best_node

    def read(self, line: str) -> Ruling:
        text = plain(line)
        slots = self.board.slots
        if text == RESTART:
            self.restart()
        if self._answer.take(line):
            # In strict mode, `end` keeps the answer as placements once it is complete.
            return keep() if self.strict else keep(line)
        if m := notation.PLACE.match(text):
            name = slot_in(slots, m[1] or m[4])
            word = letters(m[2] or m[3])
            return self._place(line, name, word, bool(notation.WITH_DOUBT.search(text)))
        if m := notation.TAKE_BACK.match(text):
            return self._take_back(line, slot_in(slots, m[1]))
        if m := notation.DOUBT.match(text):
            return self._doubt(line, slot_in(slots, m[1]))
        if slip := self._working.slip_in(text, self.board):
            return self._rule_on(line, slip)
        return keep(line)

    def end(self) -> Program[Ruling]:
        """Turn any answer written in the reply into placements, and finish if the grid is full.

        Otherwise the reply is refused, because its answer does not fit or leaves slots empty.
        """
        written = self._written_answer()
        rows = self._answer.rows_as_written
        self._answer.forget()
        lines: list[str] = []
        if written and written.fault:
            grid = " / ".join(rows or written.rows)
            return at_once(self._rule_on(grid, Slip("word", written.fault)))
        words = written.words if written else {}
        for name, word in words.items():
            if word != self.board.words.get(name):
                lines += self._take_back_conflicts(name, word)
                self._put(name, word)
                lines.append(notation.place(name, word))
        if self.puzzle.is_filled(self.board.rows()):
            return at_once(self._finish(*lines))
        return at_once(Ruling("refuse", lines, templates.text("crossword_not_full")))

    def verdict(self) -> Verdict:
        written = None if self.strict else self._written_answer()
        rows = written.rows if written else self.best.rows()
        fault = written.fault if written else None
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

    def _written_answer(self) -> Written | None:
        """Return the answer that the model wrote out, or None if there is none to use.

        An incomplete grid is ignored if the search has placed words, because the reply was probably
        cut off while it copied out the board.
        """
        has_searched = self._best_node != ROOT
        if has_searched and self._answer.is_cut_short:
            return None
        return self._answer.written()

    @property
    def _current_node(self) -> int:
        return self._path[-1][1]

    def _rule_on(self, line: str, slip: Slip, interrupt: bool = True) -> Ruling:
        """Refuse a line for the error `slip` or, in strict mode, use its correction if it has one.

        With `interrupt`, a refusal also ends the reply, so that the model is told the reason.
        """
        if self.strict and slip.correction:
            return self.correct(line, slip.correction, slip.reason)
        if self._first_slip is None:
            self._first_slip = slip.kind
        return self.refuse(line, self._current_node, slip.reason, interrupt=interrupt)

    def _refuse_move(self, line: str, why: str, interrupt: bool = True, **fields: object) -> Ruling:
        """Refuse a move. The reason is the template named `why`, filled in with `fields`."""
        return self._rule_on(line, Slip("word", templates.fill(why, **fields)), interrupt)

    # Moves

    def _place(self, line: str, name: str, word: str, doubted: bool) -> Ruling:
        """Place a word in the slot `name` and keep its line, or refuse the line if that is illegal.

        `doubted` says whether the model marked the word as uncertain. Filling the last empty slot
        finishes the search.
        """
        board = self.board
        if name not in board.slots:
            return self._refuse_move(line, "crossword_no_slot", slot=name)
        if board.words.get(name) == word:
            if doubted:
                return self._doubt(line, name)
            return self._refuse_move(line, "crossword_placed_already", interrupt=False, word=word)
        wanted = len(board.pattern(name))
        if len(word) != wanted:
            return self._refuse_move(
                line, "crossword_wrong_length", word=word, count=len(word), slot=name, wanted=wanted
            )
        if not board.fits(name, word):
            pattern = spaced(board.pattern(name))
            return self._refuse_move(
                line, "crossword_misfit", word=word, slot=name, pattern=pattern
            )
        visits = self._visits[frozenset((board.words | {name: word}).items())]
        if self.strict and visits >= MAX_VISITS:
            return self._refuse_move(line, "crossword_circling", visits=visits)
        self._put(name, word)
        if doubted:
            self._doubts.add((name, word))
        return keep(line) if board.open else self._finish(line)

    def _doubt(self, line: str, name: str) -> Ruling:
        if name not in self.board.slots:
            return self._refuse_move(line, "crossword_no_slot", interrupt=False, slot=name)
        self._doubts.add((name, self.puzzle.words_in(self.board.rows()).get(name)))
        return keep(line)

    def _put(self, name: str, word: str) -> None:
        """Put a word that is known to fit on the board, and record the move in the tree."""
        self._answer.forget()  # A new move makes any grid written earlier out of date.
        self.board.words[name] = word
        reached = frozenset(self.board.words.items())
        if reached not in self._visits:
            self._new_boards += 1
        self._visits[reached] += 1
        self._path.append((name, self.tree.add(self._current_node, f"{name}: {word}")))
        if len(self.board.words) >= len(self.best.words):
            self._keep_as_best()

    def _keep_as_best(self) -> None:
        self.best = Board(self.puzzle, self.board.words)
        self._best_node = self._current_node

    def _take_back(self, line: str, name: str) -> Ruling:
        if name not in self.board.words:
            return self._refuse_move(line, "crossword_slot_empty", interrupt=False, slot=name)
        self._answer.forget()
        word = self.board.words.pop(name)
        if self._path[-1][0] == name:
            self._path.pop()
        else:
            self._path.append(("", self.tree.add(self._current_node, f"take back {name}: {word}")))
        return keep(line)

    def _take_back_conflicts(self, name: str, word: str) -> list[str]:
        """Take back the crossing words that conflict with a word. Return the lines that say so."""
        lines: list[str] = []
        for other in self.board.in_the_way(name, word):
            lines += self._take_back(notation.take_back(other), other).lines
        return lines

    def _finish(self, *lines: str) -> Ruling:
        self._keep_as_best()
        return finish(*lines, *notation.answer(self.board.rows()))
