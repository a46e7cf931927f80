"""What a task tells the methods. Built-in tasks and users' tasks answer the same questions."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from random import Random
from typing import Any, ClassVar, Generic, TypeVar

from aot_chain.effects import Program, at_once
from aot_chain.notations.thinking import Visible
from aot_chain.result import Failure, Result
from aot_chain.search.checker import Checker
from aot_chain.search.prompt import Prompt, Style
from aot_chain.search.session import Session
from aot_chain.search.thoughts import Thoughts
from aot_chain.tasks.readers import DataLayout, ProblemReader

P = TypeVar("P")

ALL_METHODS = frozenset({"aot", "io", "cot", "cot-sc", "refine", "best-of-n", "tot"})


class Scored(ABC, Generic[P]):
    """What a benchmark needs of a task."""

    name: str
    free_text: bool = False
    judged: bool = False
    """Whether its answers are passages, which the coherence judge can rate."""
    data_layout = DataLayout()

    def doubt(self, fields: dict[str, Any], is_answered: bool) -> str | None:
        """Why a row's columns, found by their names alone, may not all be its problem."""
        return None

    @abstractmethod
    def problem(self, raw: Any) -> P:
        """Read a problem in any form that the task accepts, or raise InvalidProblem."""

    @abstractmethod
    def dump(self, problem: P) -> Any:
        """The problem as JSON that `problem` reads back."""

    def typed(self, result: Result) -> Result:
        """The result with its answer in the user's types."""
        return result

    def gold(self, problem: P, given: Any) -> Any:
        """The answer to score by, as JSON: the data's, or one that came with the problem."""
        return None

    def score(self, result: Result, gold: Any) -> dict[str, float]:
        """A benchmark's measures, the main one first."""
        return {"success": float(result.status == "solved")}

    def error_class(self, result: Result) -> str:
        """The kind of failure, as the paper's error analysis sorts them."""
        return result.failure.code.replace("_", " ") if result.failure else "wrong answer"

    def functions(self) -> Sequence[object]:
        """The user's code that decides its scores."""
        return ()

    def held_out(self, split: str) -> Sequence[P]:
        """Its `validation` or `test` problems, which no lesson uses."""
        return ()


class BaseTask(ProblemReader[P], Scored[P]):
    result_type: ClassVar[type[Result]] = Result
    methods: frozenset[str] = ALL_METHODS
    has_styles: bool = False
    """Whether its examples can be written with other searches and at other lengths."""
    has_weighted_search: bool = False
    """Whether code can search it, guided by the model's token probabilities."""
    lesson_shares: Mapping[str, float] = {}
    """The methods that it can write training data for, with their shares of the tokens."""

    # Problems

    @abstractmethod
    def input_schema(self) -> dict[str, Any]:
        """The JSON Schema of a problem written as an object, for a tool's arguments."""

    # Methods

    def prepare(self, session: Session, problem: P) -> Program[tuple[P, Failure | None]]:
        """A stage that comes before the search."""
        return at_once((problem, None))

    def search_by_weights(self, session: Session, problem: P, shots: int | None) -> Program[Result]:
        """Run the weighted search, for a task that has one. It may raise `CannotPredict`."""
        raise NotImplementedError

    @abstractmethod
    def prompt(self, problem: P, style: Style) -> Prompt:
        """Algorithm of Thoughts."""

    @abstractmethod
    def direct(self, problem: P, reasoning: bool, shots: int) -> Prompt:
        """Input-output or, with reasoning, chain of thought."""

    @abstractmethod
    def checker(self, problem: P, strict: bool) -> Checker: ...

    def thoughts(self, problem: P, shots: int) -> Thoughts:
        """The problem as Tree of Thoughts searches it, where `methods` has that."""
        raise NotImplementedError

    def output_tokens(self, problem: P) -> int:
        """What a large problem's search needs. It raises a default budget, never a user's."""
        return 0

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

    def with_checked_defaults(self, problem: P, result: Result) -> Program[Result]:
        """Return a result whose answer has the generated defaults that its checks saw."""
        return at_once(result)

    def ballot(self, result: Result) -> str:
        """The same text for answers that self-consistency should count together."""
        return "".join(repr(result.answer).split())

    def blind_search(self, problem: P, rng: Random | None) -> Iterator[str] | None:
        """Legal moves, depth first, in random order or as listed, if they can be listed."""
        return None

    # Training

    def lesson(self, method: str, rng: Random) -> Prompt:
        """A prompt that ends in the reply to learn, for a method in `lesson_shares`."""
        raise NotImplementedError


def object_schema(optional: Sequence[str] = (), **properties: dict[str, Any]) -> dict[str, Any]:
    required = [name for name in properties if name not in optional]
    return {"type": "object", "properties": properties, "required": required}
