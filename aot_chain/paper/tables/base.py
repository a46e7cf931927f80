"""The base class and the checker for tasks that are solved by filling in a table.

A subclass computes the true dynamic-programming table of a problem. That one algorithm writes the
prompt's worked examples, and gives the checker the rows to compare the model's rows with. For coins
of 1 and 2 and an amount of 2, the model should write:

    best[0] = 0
    best[1] = 1 + min(best[0]) = 1 + min(0) = 1
    best[2] = 1 + min(best[1], best[0]) = 1 + min(1, 0) = 1
    answer: 1

A wrong row is refused, and the model is asked to work it out again. It is never told the right
value, so the answer remains the model's own.
"""

from abc import abstractmethod
from collections.abc import Sequence
from random import Random
from typing import NamedTuple, TypeVar

from aot_chain import templates
from aot_chain.effects import Program, at_once
from aot_chain.errors import InvalidProblem
from aot_chain.paper.answers import AnswerLines
from aot_chain.paper.equality import number_in
from aot_chain.result import Failure
from aot_chain.search.checker import NO_ANSWER, RESTART, Checker, Verdict, failed
from aot_chain.search.loop import Ruling, finish, keep
from aot_chain.search.prompt import Prompt, Style
from aot_chain.search.session import Session
from aot_chain.tasks.base import ALL_METHODS, BaseTask
from aot_chain.text import estimate_tokens, plain
from aot_chain.tree import ROOT

P = TypeVar("P")
Cells = tuple[int, ...]
_MAX_DEFAULT_TOKENS = 100_000
"""The largest default output budget. The default number of queries can produce little more."""


class Row(NamedTuple):
    """One row of a table: its values, and the line that shows it in a worked example."""

    cells: Cells
    line: str


class TableTask(BaseTask[P]):
    """A task that is solved by filling in a table. Its answer is the last cell of the last row."""

    methods = ALL_METHODS - {"tot"}  # A table has no branches for Tree of Thoughts to search.

    @abstractmethod
    def request(self, problem: P) -> str:
        """Return the problem as the text that is sent to the model."""

    @abstractmethod
    def table(self, problem: P) -> list[Row]:
        """Compute the correct table for the problem."""

    @abstractmethod
    def read_row(self, text: str) -> tuple[int, Cells] | None:
        """Parse a line of a reply into a row number and cells. Return None if it is not a row."""

    @abstractmethod
    def draw(self, rng: Random) -> P:
        """Return a small random problem, for use in a worked example."""

    @abstractmethod
    def explain(self, problem: P) -> str:
        """Describe the best solution in prose, for a chain-of-thought example."""

    def _tokens_needed(self, problem: P) -> int:
        """Estimate the output tokens needed to write the table, and to rewrite some of its rows."""
        rows = self.table(problem)
        return len(rows) * (estimate_tokens(rows[-1].line) + 1) * 3 // 2

    def output_tokens(self, problem: P) -> int:
        return min(self._tokens_needed(problem), _MAX_DEFAULT_TOKENS)

    def prepare(self, session: Session, problem: P) -> Program[tuple[P, Failure | None]]:
        """Return the problem unchanged, after checking that its table is not too large to write.

        Raises `InvalidProblem` if the table needs more output tokens than both the session's
        remaining budget and the largest default budget.
        """
        needed = self._tokens_needed(problem)
        if needed > max(_MAX_DEFAULT_TOKENS, session.tokens_left):
            raise InvalidProblem(
                f"this table needs about {needed:,} output tokens, more than its budget. To try "
                f"it, give Budget(output_tokens={needed}, queries={needed // 8000}) and more time"
            )
        return at_once((problem, None))

    def _prompt(self, problem: P, shots: int, method: str, how: str) -> Prompt:
        """Build a prompt with `shots` worked examples, none of which is the problem itself.

        `method` selects what an example shows before its answer: the table for "aot", an
        explanation for "cot", or nothing for "io". `how` is the part of the instruction that asks
        the model to write the same.
        """
        rng = Random(self.name)
        pool = [self.draw(rng) for _ in range(shots + 20)]
        pool = list(dict.fromkeys(pool))
        examples = []
        for drawn in pool[:shots]:
            other = pool[-1] if drawn == problem else drawn
            rows = self.table(other)
            working = {"aot": [row.line for row in rows], "cot": [self.explain(other)], "io": []}
            reply = "\n".join([*working[method], f"answer: {rows[-1].cells[-1]}"])
            examples.append((self.request(other), reply))
        instruction = templates.fill("table_instruction", task=templates.text(self.name), how=how)
        return Prompt(instruction, self.request(problem), tuple(examples))

    def prompt(self, problem: P, style: Style) -> Prompt:
        return self._prompt(problem, style.shots, "aot", templates.text(f"{self.name}_table"))

    def direct(self, problem: P, reasoning: bool, shots: int) -> Prompt:
        if reasoning:
            return self._prompt(problem, shots, "cot", templates.text("table_cot"))
        return self._prompt(problem, shots, "io", templates.text("no_working"))

    def checker(self, problem: P, strict: bool) -> Checker:
        return TableChecker(self, problem, strict)


class TableChecker(Checker):
    """Compares each row that the model writes with the true table, and never corrects a cell.

    In strict mode, an answer counts only at the end of a complete and correct table.
    """

    def __init__(self, task: TableTask[P], problem: P, strict: bool) -> None:
        super().__init__(task.request(problem).replace("\n", ", "), strict)
        self._read_row = task.read_row
        self._table: Sequence[Cells] = [row.cells for row in task.table(problem)]
        self._answers = AnswerLines()
        self._answer: int | None = None
        self.restart()

    def restart(self) -> None:
        self._next_row = 0
        self._node = ROOT

    def forget_reply(self) -> None:
        self._answers = AnswerLines()
        self._answer = None

    def briefing(self) -> Program[str]:
        return at_once(templates.fill("table_briefing", number=self._next_row))

    @property
    def leaf(self) -> int:
        return self._node

    def read(self, line: str) -> Ruling:
        if line == RESTART:
            self.restart()
        if row := self._read_row(plain(line)):
            return self._check_row(line, *row)
        if answer := self._answers(line):
            number = number_in(answer)
            if number is not None and number.denominator == 1:
                self._answer = int(number)
            if self.strict:  # A correct last row would already have finished the search.
                return self.refuse(line, self._node, templates.text("table_unfinished"))
        return keep(line)

    def _check_row(self, line: str, number: int, cells: Cells) -> Ruling:
        skips_rows = number > max(self._next_row, 1)  # Only row 0 may be left out.
        if number >= len(self._table) or (self.strict and skips_rows):
            return self.refuse(
                line, self._node, templates.fill("table_wrong_row", number=self._next_row)
            )
        if cells != self._table[number]:
            return self.refuse(line, self._node, templates.text("table_wrong_cell"))
        if number < self._next_row:
            return self.refuse(
                line, self._node, templates.text("table_row_repeated"), interrupt=False
            )
        self._next_row = number + 1
        self._node = self.tree.add(self._node, line.strip())
        if self._next_row < len(self._table) or not self.strict:
            return keep(line)
        self._answer = cells[-1]
        return finish(line, f"answer: {self._answer}")

    def verdict(self) -> Verdict:
        if self._answer is None:
            return Verdict("failed", None, NO_ANSWER)
        if self.strict and self._next_row < len(self._table):
            return failed("wrong_answer", templates.text("table_unproven"), self._answer)
        if self._answer != self._table[-1][-1]:
            return failed(
                "wrong_answer", templates.fill("table_not_least", answer=self._answer), self._answer
            )
        return Verdict("solved", self._answer)
