"""Running async checks at the same time, while sync checks stay in their one thread.

A program that has several async checks to await yields them as one `Batch`. `side_by_side` runs
several such programs until each has reached a batch, and then awaits all those batches as one.
"""

import asyncio
from collections.abc import Awaitable, Callable, Generator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

from aot_chain.effects import Program, Raised, Returned, Wait, advance

T = TypeVar("T")

DEFAULT_CONCURRENCY = 8
"""How many checks or model calls run at once, if the config sets no `max_concurrency`."""


@dataclass(frozen=True)
class Batch:
    """An awaitable that calls async functions, `limit` at a time, and lists their results."""

    jobs: Sequence[Callable[[], Awaitable[Any]]]
    limit: int

    def __await__(self) -> Generator[Any, None, list[Any]]:
        return self._run().__await__()

    async def _run(self) -> list[Any]:
        semaphore = asyncio.Semaphore(self.limit)

        async def run(job: Callable[[], Awaitable[Any]]) -> Any:
            async with semaphore:
                return await job()

        tasks = [asyncio.ensure_future(run(job)) for job in self.jobs]
        try:
            return await asyncio.gather(*tasks)
        finally:  # If a job has failed or the time is up, the other jobs must stop.
            for task in tasks:
                task.cancel()


def side_by_side(programs: Sequence[Program[T]]) -> Program[list[T]]:
    """Run generators that yield checks, awaiting their async ones together. List their results."""
    results: dict[int, T] = {}
    outcomes: dict[int, Any] = dict.fromkeys(range(len(programs)))
    try:
        while outcomes:
            batches: dict[int, Batch] = {}
            for index, outcome in outcomes.items():
                step = yield from _until_a_batch(programs[index], outcome)
                if isinstance(step, Batch):
                    batches[index] = step
                else:
                    results[index] = step.value
            outcomes = yield from _await_all(batches)
    finally:
        for program in programs:
            program.close()
    return [results[index] for index in range(len(programs))]


def _until_a_batch(program: Program[Any], outcome: Any) -> Program[Batch | Returned]:
    """Send `outcome` to a generator, and relay its effects until it awaits a `Batch` or returns."""
    while not isinstance(step := advance(program, outcome), Returned):
        if isinstance(step, Wait) and isinstance(step.awaitable, Batch):
            return step.awaitable
        try:
            outcome = yield step
        except Exception as error:
            outcome = Raised(error)
    return step


def _await_all(batches: dict[int, Batch]) -> Program[dict[int, list[Any]]]:
    """Await several batches as one, and return the results of each under its own key."""
    if not batches:
        return {}
    jobs = [job for batch in batches.values() for job in batch.jobs]
    answers = iter((yield Wait(Batch(jobs, min(batch.limit for batch in batches.values())))))
    return {index: list(islice(answers, len(batch.jobs))) for index, batch in batches.items()}
