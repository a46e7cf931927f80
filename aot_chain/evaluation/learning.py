"""Makes few-shot examples for a user's task from the model's own checked searches."""

import math
import sys
import tempfile
import warnings
from collections.abc import Iterable, Sequence
from copy import copy
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple, TypeVar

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
_MAX_DEAD_ENDS = 2
"""The most refused steps that one example shows."""


class _Score(NamedTuple):
    """How well a set of examples did. Scores compare as tuples, and the greater one is better."""

    share_solved: float
    negated_tokens: float
    """The mean output tokens of a request, negated so that fewer tokens win a tie."""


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
    """Return a copy of a task whose examples are the model's own checked searches.

    The model searches the first half of the requests. Sets of its solved searches are then tried
    as examples on the other half. The set that solves the most requests is kept, and a tie goes to
    the set that needs fewer tokens. A warning is issued if the original task solved more.

    Args:
        task: A `Task`, or the path of a task file.
        llm: The model that writes the searches, and that each set of examples is scored with.
        data: The requests, in any form that `compare` takes. Keep your test requests out of them.
        shots: The maximum number of examples in a set.
        candidates: The maximum number of sets to try.
        budget: The limits for one request.
        save: A JSON file to write the examples to. `Task(examples=)` takes its path.
        out: A folder to store the runs in. A second call with the same folder resumes them.
        concurrency: The number of requests that run at the same time.
        progress: Whether to show progress on stderr.
    """
    original = get_task(task)
    if not isinstance(original, Task):
        raise ValueError(f"{original.name} writes its own examples: only a Task can learn them")
    if shots < 1 or candidates < 1:
        raise ValueError("shots and candidates must be at least 1")
    if save and not Path(save).parent.is_dir():
        raise ValueError(f"there is no folder {Path(save).parent} for the examples")
    items = _distinct(datasets.load(original, data).items)
    if len(items) < 2:
        raise InvalidProblem(
            "learning needs at least two different requests, "
            "because half of them are held back to score the examples"
        )
    half = (len(items) + 1) // 2
    to_search = items[:half]
    held_back = items[half:]
    with tempfile.TemporaryDirectory() as scratch:

        def run(name: str, variant: Task[Step], rows: list[Item]) -> list[dict[str, Any]]:
            folder = Path(out or scratch, name)
            experiment = Experiment(
                variant,
                ["aot"],
                llm,
                datasets.Data(name, rows),
                limit=None,
                samples=1,
                budget=budget,
                judge=None,
            )
            run_experiment(experiment, folder, concurrency, progress)
            return _final_records(folder)

        searches = _solved(run("searches", original, to_search))
        if not searches:
            raise ValueError(
                f"the model solved none of {half} requests: give it more, or easier ones"
            )
        pool = [_example(original, result) for result in searches]
        sets = _candidate_sets(pool, shots, candidates)
        variants = [original.with_examples(chosen) for chosen in sets]
        scores = [
            _score(run(f"set-{number}", variant, held_back))
            for number, variant in enumerate(variants, 1)
        ]
        before = _score(run("as-it-was", original, held_back))
    best_score = max(scores)
    best = scores.index(best_score)
    summary = (
        f"{best_score.share_solved:.0%} of {len(held_back)} held-back requests, "
        f"against {before.share_solved:.0%} before"
    )
    if before.share_solved > best_score.share_solved:
        warnings.warn(f"the learnt examples solved only {summary}", stacklevel=2)
    elif progress:
        print(f"The learnt examples solved {summary}.", file=sys.stderr)
    if save:
        examples.save(sets[best], Path(save))
    return variants[best]


def _distinct(items: Sequence[Item]) -> list[Item]:
    """Return the items without repeated requests.

    A request that appeared in both halves would be scored with its own answer as an example.
    """
    return list({repr(item.problem.data): item for item in items}.values())


def _final_records(folder: Path) -> list[dict[str, Any]]:
    """Return the latest record of each problem in a run's folder. Raise if any is an error."""
    latest = {record["problem"]: record for record in Log(folder).records()}
    errors = [record["error"] for record in latest.values() if record.get("error")]
    if errors:
        raise ValueError(f"{len(errors)} requests ended in an error. The first: {errors[0]}")
    return [latest[problem] for problem in sorted(latest)]


def _solved(records: Sequence[dict[str, Any]]) -> list[Result]:
    """Return the logged results that have a plan, did not fail, and have no score of 0."""
    results = [
        Result.model_validate(record["result"])
        for record in records
        if min(record["scores"].values())
    ]
    return [result for result in results if result.status != "failed" and result.answer]


def _score(records: Sequence[dict[str, Any]]) -> _Score:
    counts = [record["result"]["usage"]["output_tokens"] for record in records]
    tokens = fmean(math.inf if count is None else count for count in counts)
    share_solved = fmean(min(record["scores"].values()) for record in records)
    return _Score(share_solved, -tokens)


def _example(task: Task[Any], result: Result) -> Example:
    """Turn a solved search into an example: its request, its plan and a few refused steps."""
    problem = copy(task.problem(result.problem))
    dead_ends = complete(examples.dead_ends(problem, result, _MAX_DEAD_ENDS))
    return Example(result.problem, result.answer, dead_ends)


def _candidate_sets(pool: list[Example], shots: int, count: int) -> list[list[Example]]:
    """Return up to `count` sets to try, each of up to `shots` consecutive examples from `pool`.

    Examples that show dead ends, which are refused steps, come first. Each set is followed by a
    copy without its dead ends, because a small model may imitate the mistakes and not the recovery.
    """
    pool = sorted(pool, key=lambda example: not example.dead_ends)
    sets: list[list[Example]] = []
    for start in range(0, len(pool), shots):
        chosen = (pool[start:] + pool[:start])[:shots]
        without_dead_ends = [Example(example.request, example.steps) for example in chosen]
        for variant in (chosen, without_dead_ends):
            if variant not in sets:
                sets.append(variant)
    return sets[:count]
