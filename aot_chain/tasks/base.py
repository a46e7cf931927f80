"""What a task tells the methods. Built-in tasks and users' tasks answer the same questions."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from aot_chain import reading
from aot_chain.effects import Program, at_once
from aot_chain.errors import InvalidProblem
from aot_chain.notations.thinking import Visible
from aot_chain.result import Failure, Result
from aot_chain.search.checker import Checker
from aot_chain.search.prompt import Prompt, Style
from aot_chain.search.session import Session

P = TypeVar("P")

ALL_METHODS = frozenset({"aot", "io", "cot", "cot-sc", "refine", "best-of-n", "tot"})


class BaseTask(ABC, Generic[P]):
    name: str
    description: str
    result_type: ClassVar[type[Result]] = Result
    methods: frozenset[str] = ALL_METHODS
    free_text: bool = False
    """Whether a problem is any text, so that JSON or a whole conversation is just more text."""
    has_styles: bool = False
    """Whether its examples can be written with other searches and at other lengths."""
    judged: bool = False
    """Whether its answers are passages, which the coherence judge can rate."""

    # Problems

    def problem(self, raw: Any) -> P:
        """Read a problem in any form that the task accepts, or raise InvalidProblem."""
        if isinstance(raw, Path):
            return self.load(raw)
        reading.check_size(raw, "the problem")
        if isinstance(raw, str):
            raw = reading.tidy(raw).strip()
            if not raw:
                raise InvalidProblem(f"the problem is empty. {self.description}")
            if not self.free_text and "".join(raw[:40].split()).startswith(('{"', '["', "[[")):
                return self.problem(reading.load_json(raw, "the problem"))
        return self.parse(raw)

    def load(self, path: Path) -> P:
        return self.problem(reading.read_text(path))

    @abstractmethod
    def parse(self, raw: Any) -> P: ...

    @abstractmethod
    def dump(self, problem: P) -> Any:
        """The problem as JSON that `problem` reads back."""

    @abstractmethod
    def input_schema(self) -> dict[str, Any]:
        """The JSON Schema of a problem written as an object, for a tool's arguments."""

    # Methods

    def prepare(self, session: Session, problem: P) -> Program[tuple[P, Failure | None]]:
        """A stage that comes before the search."""
        return at_once((problem, None))

    @abstractmethod
    def prompt(self, problem: P, style: Style) -> Prompt:
        """Algorithm of Thoughts."""

    @abstractmethod
    def direct(self, problem: P, reasoning: bool, shots: int) -> Prompt:
        """Input-output or, with reasoning, chain of thought."""

    @abstractmethod
    def checker(self, problem: P, strict: bool) -> Checker: ...

    # Results

    def assess(self, problem: P, reply: str) -> Program[Checker]:
        """A lenient checker that has read a whole reply."""
        checker = self.checker(problem, strict=False)
        for line in Visible().lines(reply.split("\n")):
            yield from checker.judge(line)
        yield from checker.settle()
        return checker

    def result(self, problem: P, checker: Checker, cut: Failure | None = None) -> Result:
        """`cut` says why the text ended early. It outranks what the text says of itself."""
        verdict = checker.verdict()
        may_be_cut = verdict.status == "unverified" or verdict.ends_with_reply  # "12" of "120".
        if cut and may_be_cut and not checker.strict:
            verdict = replace(verdict, status="failed")
        if checker.claim and not cut and not checker.strict:
            cut = Failure("declined", checker.claim)
        if cut and not verdict.complete:
            status = "failed" if cut.code == "declined" else verdict.status
            verdict = replace(verdict, status=status, failure=cut)
        checker.tree.mark_path(checker.leaf, "open" if verdict.status == "failed" else "solution")
        return self.result_type(
            task=self.name,
            problem=self.dump(problem),
            answer=verdict.answer,
            status=verdict.status,
            failure=verdict.failure,
            tree=checker.tree.nodes,
            repairs=checker.repairs,
            **verdict.parts,
        )

    def typed(self, result: Result) -> Result:
        """The result with its answer in the user's types."""
        return result


def object_schema(optional: Sequence[str] = (), **properties: dict[str, Any]) -> dict[str, Any]:
    required = [name for name in properties if name not in optional]
    return {"type": "object", "properties": properties, "required": required}
