"""From a log to figures. Nothing here calls a model."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Any, NamedTuple

from aot_chain.effects import complete
from aot_chain.evaluation.log import Key, Log
from aot_chain.lookup import get_task
from aot_chain.outputs import NAME
from aot_chain.result import Result
from aot_chain.tasks import BUILT_IN

_Z = 1.96


class Interval(NamedTuple):
    mean: float
    low: float
    high: float


def interval(values: Sequence[float], bounds: tuple[float, float], share: bool = False) -> Interval:
    """A 95% interval: Wilson's for a share of successes, else Student's, within the bounds."""
    n, mean = len(values), fmean(values)
    if share:
        centre = (mean + _Z**2 / (2 * n)) / (1 + _Z**2 / n)
        half = _Z * math.sqrt(mean * (1 - mean) / n + _Z**2 / (4 * n * n)) / (1 + _Z**2 / n)
    elif n < 2:
        centre, half = mean, math.inf
    elif not (spread := stdev(values)):  # No spread seen: the rule of three.
        centre, half = mean, 3 / n * bounds[1] if math.isfinite(bounds[1]) else 0
    else:
        t = {2: 12.71, 3: 4.30, 4: 3.18}.get(n) or _Z + 2.372 / (n - 1) + 2.82 / (
            n - 1
        ) ** 2 + 2.56 / (n - 1) ** 3
        centre, half = mean, t * spread / math.sqrt(n)
    return Interval(mean, max(centre - half, bounds[0]), min(centre + half, bounds[1]))


class Outcome(NamedTuple):
    """All that a report keeps of one record."""

    problem: int
    scores: dict[str, float]
    queries: int | None
    input_tokens: int | None
    output_tokens: int | None
    estimated: bool
    cost: float | None
    seconds: float
    nodes: int
    first_moves: int
    error_class: str | None
    picked_by: str


def _rescored(result: Result, record: dict[str, Any]) -> dict[str, float]:
    """A built-in task's text is read again by today's parser. A user's code is never run."""
    if result.task not in BUILT_IN:
        stored: dict[str, float] = record["scores"]
        return stored
    task = get_task(result.task)
    problem = task.problem(result.problem)
    cut = result.failure if result.status == "failed" else None
    return task.score(
        task.result(problem, complete(task.assess(problem, result.text)), cut), record["gold"]
    )


def is_lost(record: dict[str, Any]) -> bool:
    """By the first measure, which for a checked output is the user's, if there is one."""
    own = record.get("metrics") if record["result"]["task"] == NAME else None
    return bool(next(iter((own or record["scores"]).values())) < 1)


def _outcome(record: dict[str, Any]) -> Outcome:
    result = Result.model_validate(record["result"])
    scores = _rescored(result, record)
    lost = is_lost(record | {"scores": scores})
    if (rating := (record.get("judge") or {}).get("score")) is not None:
        scores = {"coherence": rating, **scores}
    scores = scores | record.get("metrics", {})
    return Outcome(
        record["problem"],
        scores,
        result.queries,
        result.usage.input_tokens,
        result.usage.output_tokens,
        result.usage.estimated,
        result.usage.cost,
        record["seconds"],
        result.nodes_visited,
        sum(node.parent == 0 and node.outcome != "refused" for node in result.tree),
        record["error_class"] if lost else None,
        result.picked_by,
    )


class MethodFigures:
    def __init__(self) -> None:
        self.outcomes: list[Outcome] = []
        self.errors: list[str] = []

    def mean(self, field: str) -> float | None:
        """None if any is unknown."""
        values = [getattr(outcome, field) for outcome in self.outcomes]
        return None if None in values else fmean(values)

    def by_problem(self, measure: str) -> dict[int, float]:
        """Samples of one problem are not independent, so each problem counts once."""
        grouped = defaultdict(list)
        for outcome in self.outcomes:
            value = outcome.nodes if measure == "nodes" else outcome.scores.get(measure)
            if value is not None:
                grouped[outcome.problem].append(value)
        return {problem: fmean(values) for problem, values in sorted(grouped.items())}

    def error_classes(self) -> Counter[str]:
        return Counter(outcome.error_class for outcome in self.outcomes if outcome.error_class)


def read_figures(log: Log, methods: Sequence[str]) -> dict[str, MethodFigures]:
    latest = {Key.of(r): r.get("error") or _outcome(r) for r in log.records()}
    figures = {method: MethodFigures() for method in methods}
    for key, outcome in sorted(latest.items()):
        if isinstance(outcome, Outcome):
            figures[key.method].outcomes.append(outcome)
        else:
            figures[key.method].errors.append(outcome)
    return figures
