"""`CoherenceJudge`, which has a model rate the passages of the creative writing task."""

import re
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean
from typing import Any, ClassVar

from langchain_core.messages import BaseMessage
from pydantic import BaseModel

from aot_chain import templates
from aot_chain.effects import Program
from aot_chain.errors import InvalidProblem
from aot_chain.models.job import Job
from aot_chain.policy import POLICY
from aot_chain.result import Failure, Result, Usage
from aot_chain.runnables.base import ProgramRunnable
from aot_chain.runnables.inputs import ParsedInput
from aot_chain.runnables.message import stored_result
from aot_chain.runnables.settings import ModelLike
from aot_chain.search.prompt import Prompt
from aot_chain.search.session import Budget

_RATINGS = 5
_RATING = re.compile(
    r"coheren(?:ce|cy)(?: score| rating)?(?: is)?[\s:*${}]{1,8}(10|[1-9])(?!\d|\.\d)", re.I
)


class Coherence(BaseModel):
    score: float | None
    """The mean of the ratings that could be read, from 1 to 10."""
    ratings: list[int]
    failure: Failure | None = None
    queries: int
    usage: Usage


class CoherenceJudge(ProgramRunnable[Coherence]):
    """A Runnable that asks a model to rate how coherent a passage is, from 1 to 10.

    The input is the passage as text, or a `Result` or message whose answer is the passage. The
    model is asked five times. The output has the `ratings` that could be read, their mean as
    `score`, and the `queries` and `usage` that they cost.

    Args:
        llm: The model that rates, which need not be the model that wrote the passage.
        budget, wording, name: The same as for `AoTRunnable`.
    """

    default_budget: ClassVar[Budget] = Budget(
        queries=2 * _RATINGS, output_tokens=16_000, seconds=600
    )

    def __init__(
        self,
        llm: ModelLike = None,
        *,
        budget: Budget = Budget(),
        wording: Mapping[str, str] | str | Path | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(llm, budget=budget, wording=wording, name=name)

    def _read(self, given: Any) -> ParsedInput:
        if isinstance(given, BaseMessage):
            stored = stored_result(given)
            given = stored["answer"] if stored else str(given.text)
        passage = given.answer if isinstance(given, Result) else given
        if not isinstance(passage, str) or not passage.strip():
            raise InvalidProblem(
                "there is no passage to judge: give text, or a result whose answer is text"
            )
        return ParsedInput(passage)

    def typical_queries(self) -> int:
        return _RATINGS

    def _wants(self) -> tuple[str, bool | None]:
        return "the judge", None

    def _subject(self, problem: str) -> Any:
        return ["judge", problem]

    def _program(self, job: Job, problem: str) -> Program[Coherence]:
        prompt = Prompt(templates.text("writing_judge"), problem)
        replies = yield from job.session.ask_all(
            [prompt] * _RATINGS, temperature=0.7, size=POLICY.thought_tokens
        )
        ratings = []
        for reply in replies:
            if found := _RATING.findall(reply.text):
                ratings.append(int(found[-1]))
        failure = next((reply.failure for reply in replies if reply.failure), None)
        return Coherence(
            score=fmean(ratings) if ratings else None,
            ratings=ratings,
            failure=failure,
            **job.spent(),
        )
