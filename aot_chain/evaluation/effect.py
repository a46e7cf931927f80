"""The report's tables that say whether the checks of a checked output helped.

The data's answers show what is right. The tables count the right values that a check refused and
the wrong ones that it passed, and compare each method's answers with those of the plain call.
"""

from collections import Counter, defaultdict
from typing import Any, NamedTuple

from aot_chain.evaluation.log import Key, Log
from aot_chain.evaluation.tables import Table
from aot_chain.text import clip, one_line

_MAX_WORSE_SHOWN = 20


class _RunSummary(NamedTuple):
    """The parts of one run's record that the tables need."""

    score: Any
    """The run's main score, such as `match` or the user's first metric, or None if it has none."""
    answer: str
    reasons: str
    """Why values were repaired or, if none were, why they were refused."""
    checks: dict[str, list[int]] | None
    """The counts from `OutputTask.verdicts`. Only a plain call with a known answer has them."""


def _share(part: int, total: int) -> str:
    if not total:
        return f"{part} of {total}"
    return f"{part} of {total} ({part / total:.0%})"


def _summarise(record: dict[str, Any], measure: str) -> _RunSummary:
    result = record["result"]
    reasons = [repair["reason"] for repair in result["repairs"]]
    return _RunSummary(
        score=(record["scores"] | record.get("metrics", {})).get(measure),
        answer=clip(one_line(result["answer"]), 300),
        reasons=clip("; ".join(dict.fromkeys(reasons or result["faults"].values())), 200),
        checks=record.get("checks"),
    )


def tables(log: Log, measure: str) -> list[Table]:
    """Return the tables of the checks' mistakes, and of the answers that got better or worse.

    `measure` names the score by which each answer is compared with that of `plain`, the model's
    unchecked first reply. The tables have no rows unless the log is of a checked output, the data
    has answers, and `plain` is among the methods.
    """
    runs = {
        Key.of(record): _summarise(record, measure)
        for record in log.records()
        if not record.get("error")
    }
    return [_checks_table(runs), *_comparison_tables(runs, measure)]


def _checks_table(runs: dict[Key, _RunSummary]) -> Table:
    counts_by_path: dict[str, list[list[int]]] = defaultdict(list)
    for _, run in sorted(runs.items()):
        for path, counts in (run.checks or {}).items():
            counts_by_path[path].append(counts)
    rows = []
    for path, all_counts in counts_by_path.items():
        totals = [sum(column) for column in zip(*all_counts, strict=True)]
        right, right_refused, wrong, wrong_passed = totals
        rows.append([path, _share(right_refused, right), _share(wrong_passed, wrong)])
    return Table(
        "Checks",
        ["path", "right values refused", "wrong values passed"],
        rows,
        "Of the values in the data's answers and in the first replies.",
    )


def _comparison_tables(runs: dict[Key, _RunSummary], measure: str) -> list[Table]:
    """Return two tables that compare each method's score, `measure`, with the unchecked reply's.

    The first counts the answers that got better, got worse or scored the same. The second lists
    some of those that got worse.
    """
    plain_runs = {
        (key.problem, key.sample): run for key, run in runs.items() if run.checks is not None
    }
    changes: dict[str, Counter[str]] = defaultdict(Counter)
    worse_rows = []
    for key, run in sorted(runs.items()):
        plain = plain_runs.get((key.problem, key.sample))
        if plain is None or plain is run or None in (plain.score, run.score):
            continue
        counts = changes[key.method]
        if run.score > plain.score:
            counts["better"] += 1
        elif run.score < plain.score:
            counts["worse"] += 1
            if counts["worse"] <= _MAX_WORSE_SHOWN:
                reasons = plain.reasons or run.reasons
                problem = str(key.problem + 1)
                worse_rows.append([key.method, problem, plain.answer, run.answer, reasons])
        else:
            counts["same"] += 1
    change_rows = [
        [method, str(counts["better"]), str(counts["worse"]), str(counts["same"])]
        for method, counts in changes.items()
    ]
    return [
        Table(
            "Against the plain call",
            ["method", "answers made better", "made worse", "as good"],
            change_rows,
            f"By {measure}.",
        ),
        Table(
            "Answers that got worse",
            ["method", "problem", "the plain call's", "this method's", "what was refused"],
            worse_rows,
            f"Up to {_MAX_WORSE_SHOWN} for each method.",
        ),
    ]
