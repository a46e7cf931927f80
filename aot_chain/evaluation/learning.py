"""Examples for a user's task, from the model's own checked searches."""

import math
import sys
import tempfile
import warnings
from collections.abc import Iterable, Sequence
from copy import copy
from pathlib import Path
from statistics import fmean
from typing import Any, TypeVar

from aot_chain.effects import complete
from aot_chain.errors import InvalidProblem
from aot_chain.evaluation import datasets
from aot_chain.evaluation.data_files import Item
from aot_chain.evaluation.experiment import Experiment
from aot_chain.evaluation.log import Log
from aot_chain.evaluation.runner import run_experiment
from aot_chain.lookup import get_task
from aot_chain.result import Result
from aot_chain.runnables.settings import ModelLike
from aot_chain.search.session import Budget
from aot_chain.tasks import examples
from aot_chain.tasks.examples import Example
from aot_chain.tasks.task import Task

Step = TypeVar("Step")
_DEAD_ENDS = 2


def learn_examples(
    task: Task[Step] | str | Path,
    llm: ModelLike,
    data: str | Path | Iterable[Any],
    *,
    shots: int = 2,
    candidates: int = 3,
    budget: Budget = Budget(),
    save: str | Path | None = None,
    out: str | Path | None = None,
    concurrency: int = 4,
    progress: bool = True,
) -> Task[Step]:
    """A copy of the task whose examples are the model's own checked searches.

    The model searches the first half of the requests. Sets of its solved searches are then tried
    as examples on the other half, and the set that solves most, in the fewest tokens, is kept.
    A warning says if the task did better as it was.

    Args:
        task: A `Task`, or the path of a task file.
        llm: The model to learn from, and to score with.
        data: Requests, as for `compare`. Keep your test requests out of them.
        shots: The most examples.
        candidates: How many sets to try.
        budget: The limits for one request.
        save: A JSON file to write the examples to. `Task(examples=)` takes its path.
        out: A folder for the runs. With it, a second call resumes.
        concurrency: Requests under way at once.
        progress: Show progress on stderr.
    """
    original = get_task(task)
    if not isinstance(original, Task):
        raise ValueError(f"{original.name} writes its own examples: learning is for a Task")
    if shots < 1 or candidates < 1:
        raise ValueError("shots and candidates must be at least 1")
    if save and not Path(save).parent.is_dir():
        raise ValueError(f"there is no folder {Path(save).parent} for the examples")
    items = _distinct(datasets.load(original, data).items)
    if len(items) < 2:
        raise InvalidProblem("learning needs two different requests or more: half are held back")
    half = (len(items) + 1) // 2
    with tempfile.TemporaryDirectory() as scratch:

        def run(name: str, variant: Task[Step], rows: list[Item]) -> list[dict[str, Any]]:
            folder, given = Path(out or scratch, name), datasets.Data(name, rows)
            experiment = Experiment(variant, ["aot"], llm, given, None, 1, budget, None)
            run_experiment(experiment, folder, concurrency, progress)
            return _finished(folder)

        searches = _solved(run("searches", original, items[:half]))
        if not searches:
            raise ValueError(
                f"the model solved none of {half} requests: give it more, or easier ones"
            )
        sets = _sets([_example(original, result) for result in searches], shots, candidates)
        variants = [original.with_examples(chosen) for chosen in sets]
        scores = [_score(run(f"set-{n}", v, items[half:])) for n, v in enumerate(variants, 1)]
        before = _score(run("as-it-was", original, items[half:]))
    best = scores.index(max(scores))
    held_back = f"{len(items) - half} held-back requests"
    summary = f"{scores[best][0]:.0%} of {held_back}, against {before[0]:.0%} before"
    if before[0] > scores[best][0]:
        warnings.warn(f"the learnt examples solved only {summary}", stacklevel=2)
    elif progress:
        print(f"The learnt examples solved {summary}.", file=sys.stderr)
    if save:
        examples.save(sets[best], Path(save))
    return variants[best]


def _distinct(items: Sequence[Item]) -> list[Item]:
    """A request that stood in both halves would be scored with its own answer as an example."""
    return list({repr(item.problem.data): item for item in items}.values())


def _finished(folder: Path) -> list[dict[str, Any]]:
    latest = {record["problem"]: record for record in Log(folder).records()}
    if errors := [record["error"] for record in latest.values() if record.get("error")]:
        raise ValueError(f"{len(errors)} requests ended in an error. The first: {errors[0]}")
    return [latest[problem] for problem in sorted(latest)]


def _solved(records: Sequence[dict[str, Any]]) -> list[Result]:
    results = [Result.model_validate(r["result"]) for r in records if min(r["scores"].values())]
    return [result for result in results if result.status != "failed" and result.answer]


def _score(records: Sequence[dict[str, Any]]) -> tuple[float, float]:
    counts = [record["result"]["usage"]["output_tokens"] for record in records]
    tokens = fmean(math.inf if count is None else count for count in counts)
    return fmean(min(record["scores"].values()) for record in records), -tokens


def _example(task: Task[Any], result: Result) -> Example:
    problem = copy(task.problem(result.problem))
    return Example(
        result.problem, result.answer, complete(examples.dead_ends(problem, result, _DEAD_ENDS))
    )


def _sets(pool: list[Example], shots: int, count: int) -> list[list[Example]]:
    """Runs of searches, those with dead ends first. Each is tried without them too, because a
    small model may learn the mistakes and not the recovery."""
    pool = sorted(pool, key=lambda example: not example.dead_ends)
    sets: list[list[Example]] = []
    for start in range(0, len(pool), shots):
        chosen = (pool[start:] + pool[:start])[:shots]
        for variant in (chosen, [Example(e.request, e.steps) for e in chosen]):
            if variant not in sets:
                sets.append(variant)
    return sets[:count]
