"""Runnables for the paper's crossword and creative writing stages, named as in the paper."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from aot_chain.effects import Program
from aot_chain.models.job import Job
from aot_chain.paper.crossword.puzzle import Puzzle
from aot_chain.paper.crossword.results import Proposal, proposal_in
from aot_chain.paper.crossword.task import TASK
from aot_chain.result import Result
from aot_chain.runnables.aot import AoTRunnable, SearchSettings
from aot_chain.runnables.base import ProgramRunnable
from aot_chain.runnables.inputs import ParsedInput, Request, read
from aot_chain.runnables.method import TaskLike
from aot_chain.runnables.settings import ModelLike
from aot_chain.search.prediction import SearchKind, try_weighted
from aot_chain.search.session import Budget


class ProposeWords(ProgramRunnable[Proposal]):
    """A Runnable for the first stage of a crossword, which proposes five words for each clue.

    Code then picks a warm start: candidates that agree where they cross. The input is a crossword,
    and the output is a proposal that you can edit and pass to `AlgorithmicSearch`. The proposal has
    the `puzzle`, each slot's `candidates`, the warm start as `words`, and the `queries` and `usage`
    of this stage. If the model gives token probabilities, each clue is asked separately, and
    `weights` holds the probability of each candidate.

    Args:
        llm, budget, wording, name: The same as for `AoTRunnable`.
        search: One of `auto`, `weighted` and `in_context`, as for `AoTRunnable`.
    """

    search: SearchKind = "auto"

    def __init__(
        self,
        llm: ModelLike = None,
        *,
        budget: Budget = Budget(),
        search: SearchKind = "auto",
        wording: Mapping[str, str] | str | Path | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(llm, budget=budget, search=search, wording=wording, name=name)

    def _read(self, given: Any) -> ParsedInput:
        return read(TASK, given)

    def _wants(self) -> tuple[str, bool | None]:
        return TASK.name, None

    def _subject(self, problem: Puzzle) -> Any:
        return ["proposals", TASK.dump(problem)]

    def _program(self, job: Job, problem: Puzzle) -> Program[Proposal]:
        weighted = partial(TASK.propose_by_weights, job.session, problem)
        proposal = yield from try_weighted(job.session, self.search, weighted)
        if proposal is None:
            proposal = yield from TASK.propose(job.session, problem)
        return proposal.model_copy(update=job.spent())


class AlgorithmicSearch(AoTRunnable):
    """A Runnable for the second stage of a crossword, which searches for words that fill the grid.

    The input is a proposal from `ProposeWords`, whose queries and usage are added to the result's.
    It may also be a crossword alone, and the first stage is then skipped. The output is a
    message for `CrosswordParser`.

    Args:
        llm, checked, budget, search, shots, temperature, prefill, name: The same as for
            `AoTRunnable`.
    """

    def __init__(
        self,
        llm: ModelLike = None,
        checked: bool = True,
        budget: Budget = Budget(),
        *,
        task: TaskLike = TASK.name,
        **settings: Unpack[SearchSettings],
    ) -> None:
        super().__init__(task, llm, checked, budget, **settings)

    def _read(self, given: Any) -> ParsedInput:
        proposal = proposal_in(given.value if isinstance(given, Request) else given)
        puzzle, context = super()._read(given)
        # If `words` were None, the task would run the first stage itself.
        puzzle = puzzle.model_copy(update={"words": puzzle.words or {}})
        return ParsedInput((puzzle, proposal), context)

    def _tokens_needed(self, problem: tuple[Puzzle, Proposal | None]) -> int:
        return super()._tokens_needed(problem[0])

    def _subject(self, problem: tuple[Puzzle, Proposal | None]) -> Any:
        return super()._subject(problem[0])

    def _program(self, job: Job, problem: tuple[Puzzle, Proposal | None]) -> Program[Result]:
        puzzle, proposal = problem
        result = yield from super()._program(job, puzzle)
        if proposal:
            result.queries = (result.queries or 0) + proposal.queries
            result.usage += proposal.usage
        return result


class PlanSelectWrite(AoTRunnable):
    """A Runnable that writes a passage whose paragraphs end in the given sentences.

    This is `AoTRunnable` for the `creative_writing` task. The model writes five plans, chooses one,
    and writes the passage. With `checked=False`, the model is also asked to refine its passage.
    The output is a message for `WritingParser`.

    Args:
        llm, checked, budget, shots, temperature, prefill, name: The same as for `AoTRunnable`.
    """

    def __init__(
        self,
        llm: ModelLike = None,
        checked: bool = True,
        budget: Budget = Budget(),
        *,
        task: TaskLike = "creative_writing",
        **settings: Unpack[SearchSettings],
    ) -> None:
        super().__init__(task, llm, checked, budget, **settings)
