"""What tabulation tasks share: examples from the algorithm, and a check of each row."""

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
_MOST_BY_DEFAULT = 100_000  # Output tokens. The default number of queries holds little more.


class Row(NamedTuple):
    cells: Cells
    line: str


class TableTask(BaseTask[P]):
    """The answer is the last cell of the last row."""

    methods = ALL_METHODS - {"tot"}  # A table is no tree.

    @abstractmethod
    def request(self, problem: P) -> str: ...

    @abstractmethod
    def table(self, problem: P) -> list[Row]: ...

    @abstractmethod
    def read_row(self, text: str) -> tuple[int, Cells] | None:
        """A line's row number and cells, if it is a row."""

    @abstractmethod
    def draw(self, rng: Random) -> P:
        """A small problem, for an example."""

    @abstractmethod
    def explain(self, problem: P) -> str:
        """The best solution in a sentence, as chain of thought would reach it."""

    def _room(self, problem: P) -> int:
        """Tokens for the table, and for some of its rows to be written again."""
        rows = self.table(problem)
        return len(rows) * (estimate_tokens(rows[-1].line) + 1) * 3 // 2

    def output_tokens(self, problem: P) -> int:
        return min(self._room(problem), _MOST_BY_DEFAULT)

    def prepare(self, session: Session, problem: P) -> Program[tuple[P, Failure | None]]:
        if (needed := self._room(problem)) > max(_MOST_BY_DEFAULT, session.tokens_left):
            raise InvalidProblem(
                f"this table needs about {needed:,} output tokens, more than its budget. To try "
                f"it, give Budget(output_tokens={needed}, queries={needed // 8000}) and more time"
            )
        return at_once((problem, None))

    def _prompt(self, problem: P, shots: int, method: str, how: str) -> Prompt:
        rng = Random(self.name)
        pool = [self.draw(rng) for _ in range(shots + 20)]
        pool = list(dict.fromkeys(pool))
        examples = []
        for other in [pool[-1] if other == problem else other for other in pool[:shots]]:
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
    """Never corrects a cell. Checked, an answer counts only at the foot of a right table."""

    def __init__(self, task: TableTask[P], problem: P, strict: bool) -> None:
        super().__init__(task.request(problem).replace("\n", ", "), strict)
        self._read_row = task.read_row
        self._table: Sequence[Cells] = [row.cells for row in task.table(problem)]
        self._answers = AnswerLines()
        self._answer: int | None = None
        self.restart()

    def restart(self) -> None:
        self._next, self._node = 0, ROOT

    def forget_reply(self) -> None:
        self._answers, self._answer = AnswerLines(), None

    def briefing(self) -> Program[str]:
        return at_once(templates.fill("table_briefing", number=self._next))

    @property
    def leaf(self) -> int:
        return self._node

    def read(self, line: str) -> Ruling:
        if line == RESTART:
            self.restart()
        if row := self._read_row(plain(line)):
            return self._row(line, *row)
        if answer := self._answers(line):
            if (number := number_in(answer)) is not None and number.denominator == 1:
                self._answer = int(number)
            return (
                self.refuse(line, self._node, templates.text("table_unfinished"))
                if self.strict
                else keep(line)
            )
        return keep(line)

    def _row(self, line: str, number: int, cells: Cells) -> Ruling:
        if number >= len(self._table) or (self.strict and number > max(self._next, 1)):
            return self.refuse(
                line, self._node, templates.fill("table_wrong_row", number=self._next)
            )
        if cells != self._table[number]:
            return self.refuse(line, self._node, templates.text("table_wrong_cell"))
        if number < self._next:
            return self.refuse(
                line, self._node, templates.text("table_row_repeated"), interrupt=False
            )
        self._next, self._node = number + 1, self.tree.add(self._node, line.strip())
        if self._next < len(self._table) or not self.strict:
            return keep(line)
        self._answer = cells[-1]
        return finish(line, f"answer: {self._answer}")

    def verdict(self) -> Verdict:
        if self._answer is None:
            return Verdict("failed", None, NO_ANSWER)
        if self.strict and self._next < len(self._table):
            return failed("wrong_answer", templates.text("table_unproven"), self._answer)
        if self._answer != self._table[-1][-1]:
            return failed(
                "wrong_answer", templates.fill("table_not_least", answer=self._answer), self._answer
            )
        return Verdict("solved", self._answer)
