"""What a task may add to the contract: small protocols, and what holds for a task without them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any, Protocol, runtime_checkable

from aot_chain.result import Result
from aot_chain.search.prompt import Prompt
from aot_chain.search.thoughts import Thoughts

# Methods


@runtime_checkable
class HasThoughts(Protocol):
    def thoughts(self, problem: Any, shots: int) -> Thoughts:
        """The problem as Tree of Thoughts searches it."""


@runtime_checkable
class NeedsRoom(Protocol):
    def output_tokens(self, problem: Any) -> int:
        """What a large problem's search needs. It raises a default budget, never a user's."""


@runtime_checkable
class CountsVotes(Protocol):
    def ballot(self, result: Result) -> str:
        """The same text for answers that self-consistency should count together."""


def ballot(task: object, result: Result) -> str:
    if isinstance(task, CountsVotes):
        return task.ballot(result)
    return "".join(repr(result.answer).split())


# Data files


@dataclass(frozen=True)
class DataLayout:
    """How a data file holds a task's problems."""

    columns: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The fields of a problem, each with the headers under which a file may hold it."""
    any_fields: bool = False
    """Whether a problem may be an object with whatever fields."""
    multiline: bool = False
    """Whether a problem takes many lines, so that a text file holds only one."""
    needs_answers: bool = True
    """Whether scores come from the answers, so that every row must have one if any has."""


@runtime_checkable
class ReadsData(Protocol):
    data_layout: DataLayout


def data_layout(task: object) -> DataLayout:
    return task.data_layout if isinstance(task, ReadsData) else DataLayout()


# Scoring


@runtime_checkable
class Scores(Protocol):
    def score(self, result: Result, gold: Any) -> dict[str, float]:
        """A benchmark's measures, the main one first. `gold` is the data's answer, if any."""


@runtime_checkable
class ReadsGold(Protocol):
    def gold(self, problem: Any, given: Any) -> Any:
        """The answer to score by, as JSON: the data's, or one that came with the problem."""


@runtime_checkable
class SortsErrors(Protocol):
    def error_class(self, result: Result) -> str:
        """The kind of failure, as the paper's error analysis sorts them."""


@runtime_checkable
class RunsUserCode(Protocol):
    def functions(self) -> Sequence[object]:
        """The user's code that decides its scores."""


def score(task: object, result: Result, gold: Any) -> dict[str, float]:
    if isinstance(task, Scores):
        return task.score(result, gold)
    return {"success": float(result.status == "solved")}


def gold(task: object, problem: Any, given: Any) -> Any:
    return task.gold(problem, given) if isinstance(task, ReadsGold) else None


def error_class(task: object, result: Result) -> str:
    if isinstance(task, SortsErrors):
        return task.error_class(result)
    return result.failure.code.replace("_", " ") if result.failure else "wrong answer"


# Training and controls


@runtime_checkable
class Teaches(Protocol):
    @property
    def lesson_shares(self) -> Mapping[str, float]:
        """The methods that it can write training data for, with their shares of the tokens."""

    def lesson(self, method: str, rng: Random) -> Prompt:
        """A prompt that ends in the reply to learn."""

    def held_out(self, split: str) -> Sequence[Any]:
        """Its `validation` or `test` problems, which no lesson uses."""


@runtime_checkable
class ListsMoves(Protocol):
    def blind_search(self, problem: Any, rng: Random | None) -> Iterator[str]:
        """Legal moves, depth first, in random order or as listed. A control: it is no method."""
