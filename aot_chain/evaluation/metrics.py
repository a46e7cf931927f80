"""Computes a report's figures from the records of a comparison, without calling a model."""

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
"""The normal quantile for a two-sided 95% interval."""
_STUDENT_T = {2: 12.71, 3: 4.30, 4: 3.18}
"""Student's quantile for a 95% interval, for the sample sizes that are too small to approximate."""


class Interval(NamedTuple):
    """A mean, and the ends of its 95% confidence interval."""

    mean: float
    low: float
    high: float


def _student_t(n: int) -> float:
    """Return Student's quantile for the 95% interval of a mean of `n` values."""
    if n in _STUDENT_T:
        return _STUDENT_T[n]
    freedom = n - 1
    return _Z + 2.372 / freedom + 2.82 / freedom**2 + 2.56 / freedom**3


def interval(values: Sequence[float], bounds: tuple[float, float], share: bool = False) -> Interval:
    """Return the mean of the values with its 95% confidence interval, clipped to `bounds`.

    The interval is Wilson's if `share` says that the values are successes and failures, and
    Student's otherwise.
    """
    n = len(values)
    mean = fmean(values)
    lowest, highest = bounds
    centre = mean
    if share:
        centre = (mean + _Z**2 / (2 * n)) / (1 + _Z**2 / n)
        margin = _Z * math.sqrt(mean * (1 - mean) / n + _Z**2 / (4 * n * n)) / (1 + _Z**2 / n)
    elif n < 2:
        margin = math.inf
    elif spread := stdev(values):
        margin = _student_t(n) * spread / math.sqrt(n)
    elif math.isfinite(highest):
        # All the values are equal. By the rule of three, up to 3 in n may still differ.
        margin = 3 / n * highest
    else:
        margin = 0
    return Interval(mean, max(centre - margin, lowest), min(centre + margin, highest))


class Outcome(NamedTuple):
    """The figures that a report keeps from the record of one finished run."""

    problem: int
    scores: dict[str, float]
    queries: int | None
    input_tokens: int | None
    output_tokens: int | None
    estimated: bool
    """Whether the token counts are estimates."""
    cost: float | None
    seconds: float
    nodes: int
    first_moves: int
    """The number of valid moves that the search tried from its starting position."""
    error_class: str | None
    """The kind of failure, or None if the run succeeded."""
    picked_by: str
    """What chose the answer among the candidates, such as "model" or "search"."""


def _rescore(result: Result, record: dict[str, Any]) -> dict[str, float]:
    """Return a run's scores, parsing its text again with the current code if its task is built in.

    A user's task keeps the scores in `record`, the run's entry in the log, because a report never
    runs the user's code.
    """
    if result.task not in BUILT_IN:
        stored: dict[str, float] = record["scores"]
        return stored
    task = get_task(result.task)
    problem = task.problem(result.problem)
    failure = result.failure if result.status == "failed" else None
    checker = complete(task.assess(problem, result.text))
    return task.score(task.result(problem, checker, failure), record["gold"])


def is_failure(record: dict[str, Any]) -> bool:
    """Return whether the main score in a run's log record is below 1.

    The main score is the task's first score. For a checked output, it is the user's first metric
    instead, if they gave any.
    """
    if record["result"]["task"] == NAME and record.get("metrics"):
        scores = record["metrics"]
    else:
        scores = record["scores"]
    return bool(next(iter(scores.values())) < 1)


def _outcome(record: dict[str, Any]) -> Outcome:
    result = Result.model_validate(record["result"])
    scores = _rescore(result, record)
    has_failed = is_failure(record | {"scores": scores})
    rating = (record.get("judge") or {}).get("score")
    if rating is not None:
        scores = {"coherence": rating, **scores}
    return Outcome(
        problem=record["problem"],
        scores=scores | record.get("metrics", {}),
        queries=result.queries,
        input_tokens=result.usage.input_tokens,
        output_tokens=result.usage.output_tokens,
        estimated=result.usage.estimated,
        cost=result.usage.cost,
        seconds=record["seconds"],
        nodes=result.nodes_visited,
        first_moves=sum(node.parent == 0 and node.outcome != "refused" for node in result.tree),
        error_class=record["error_class"] if has_failed else None,
        picked_by=result.picked_by,
    )


class MethodFigures:
    """The outcomes of one method's finished runs, and the messages of its runs' errors."""

    def __init__(self) -> None:
        self.outcomes: list[Outcome] = []
        self.errors: list[str] = []

    def mean(self, field: str) -> float | None:
        """Return the mean of a field of `Outcome` over the runs, or None if any run lacks it."""
        values = [getattr(outcome, field) for outcome in self.outcomes]
        return None if None in values else fmean(values)

    def by_problem(self, measure: str) -> dict[int, float]:
        """Return the mean of the score named `measure` over each problem's samples, by its index.

        The name "nodes" gives the number of nodes visited instead. A problem with no such score is
        left out. Samples of one problem are not independent, so a confidence interval must count
        each problem once.
        """
        grouped = defaultdict(list)
        for outcome in self.outcomes:
            value = outcome.nodes if measure == "nodes" else outcome.scores.get(measure)
            if value is not None:
                grouped[outcome.problem].append(value)
        return {problem: fmean(values) for problem, values in sorted(grouped.items())}

    def error_classes(self) -> Counter[str]:
        """Return the number of failed runs for each kind of failure."""
        return Counter(outcome.error_class for outcome in self.outcomes if outcome.error_class)


def read_figures(log: Log, methods: Sequence[str]) -> dict[str, MethodFigures]:
    """Return each method's figures, from the latest record of each of its runs."""
    latest: dict[Key, Outcome | str] = {}
    for record in log.records():
        if record.get("error"):
            latest[Key.of(record)] = record["error"]
        else:
            latest[Key.of(record)] = _outcome(record)
    figures = {method: MethodFigures() for method in methods}
    for key, outcome in sorted(latest.items()):
        if isinstance(outcome, Outcome):
            figures[key.method].outcomes.append(outcome)
        else:
            figures[key.method].errors.append(outcome)
    return figures
