"""What a task tells the methods. Built-in tasks and users' tasks answer the same questions."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Any, ClassVar, Generic, TypeVar

from aot_chain.calls.effects import Program, at_once
from aot_chain.calls.prompt import Prompt, Style
from aot_chain.calls.session import Session
from aot_chain.errors import InvalidProblem
from aot_chain.result import Failure, Result
from aot_chain.search.checker import Checker
from aot_chain.search.thoughts import Thoughts
from aot_chain.tasks import reading
from aot_chain.text import visible_lines

P = TypeVar("P")

ALL_METHODS = frozenset({"aot", "io", "cot", "cot-sc", "refine", "best-of-n", "tot"})


class BaseTask(ABC, Generic[P]):
    name: str
    description: str
    result_type: ClassVar[type[Result]] = Result
    methods: frozenset[str] = ALL_METHODS
    free_text: bool = False
    """Whether a problem is any text, so that JSON or a whole conversation is just more text."""
    any_fields: bool = False
    """Whether a problem may be an object with whatever fields."""
    multiline: bool = False
    """Whether a problem takes many lines, so that a text file holds only one."""
    has_styles: bool = False
    """Whether its examples can be written with other searches and at other lengths."""
    judged: bool = False
    """Whether its answers are passages, which the coherence judge can rate."""
    columns: Mapping[str, tuple[str, ...]] = {}
    """The fields of a problem, each with the headers under which a data file may hold it."""
    lesson_shares: Mapping[str, float] = {}
    """The methods that it can write training data for, with their shares of the tokens."""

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

    def thoughts(self, problem: P, shots: int) -> Thoughts:
        """Tree of Thoughts, if `methods` has it."""
        raise NotImplementedError

    @abstractmethod
    def checker(self, problem: P, strict: bool) -> Checker: ...

    # Results

    def assess(self, problem: P, reply: str) -> Program[Checker]:
        """A lenient checker that has read a whole reply."""
        checker = self.checker(problem, strict=False)
        for line in visible_lines(reply):
            yield from checker.judge(line)
        return checker

    def result(self, problem: P, checker: Checker, cut: Failure | None = None) -> Result:
        """`cut` says why the text ended early. It outranks what the text says of itself."""
        verdict = checker.verdict()
        if cut and verdict.status == "unverified" and not checker.strict:  # "12" of "120", say.
            verdict = replace(verdict, status="failed")
        if cut and not verdict.complete:
            verdict = replace(verdict, failure=cut)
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

    def typed(self, answer: Any) -> Any:
        """An answer, from JSON into the user's types."""
        return answer

    def ballot(self, result: Result) -> str:
        """The same text for answers that self-consistency should count together."""
        return "".join(repr(result.answer).split())

    def score(self, result: Result, gold: Any) -> dict[str, float]:
        """A benchmark's measures, the main one first. `gold` is the data's answer, if any."""
        return {"success": float(result.status == "solved")}

    def error_class(self, result: Result) -> str:
        """The kind of failure, as the paper's error analysis sorts them."""
        return result.failure.code.replace("_", " ") if result.failure else "wrong answer"

    def gold(self, problem: P, given: Any) -> Any:
        """The answer to score by, as JSON: the data's, or one that came with the problem."""
        return None

    def functions(self) -> Sequence[object]:
        """The user's code that decides its scores."""
        return ()

    # Training and controls

    def lesson(self, method: str, rng: Random) -> Prompt:
        """A prompt that ends in the reply to learn, for a method in `lesson_shares`."""
        raise NotImplementedError

    def held_out(self, split: str) -> Sequence[P]:
        """The `validation` or `test` problems that the task itself can name."""
        return ()

    def blind_search(self, problem: P, rng: Random | None) -> Iterator[str]:
        """Legal moves, depth first, in random order or as listed. A control: it is no method."""
        return iter(())


def object_schema(optional: Sequence[str] = (), **properties: dict[str, Any]) -> dict[str, Any]:
    required = [name for name in properties if name not in optional]
    return {"type": "object", "properties": properties, "required": required}
