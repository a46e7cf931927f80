"""Does a check help? What the checks and the repairs of a run did, by the data's answers."""

from collections import Counter, defaultdict
from typing import Any

from aot_chain.evaluation.log import Key, Log
from aot_chain.evaluation.tables import Table
from aot_chain.text import clip, one_line

_MOST_SHOWN = 20


def _share(part: int, whole: int) -> str:
    return f"{part} of {whole}" + (f" ({part / whole:.0%})" if whole else "")


def _brief(record: dict[str, Any], measure: str) -> dict[str, Any]:
    result = record["result"]
    reasons = [repair["reason"] for repair in result["repairs"]]
    return {
        "score": (record["scores"] | record.get("metrics", {})).get(measure),
        "answer": clip(one_line(result["answer"]), 300),
        "why": clip("; ".join(dict.fromkeys(reasons or result["faults"].values())), 200),
        "checks": record.get("checks"),
    }


def tables(log: Log, measure: str) -> list[Table]:
    """Each is empty unless the run is of a checked output, with answers and the plain call."""
    runs = {Key.of(r): _brief(r, measure) for r in log.records() if not r.get("error")}
    plain = {key[1:]: run for key, run in runs.items() if run["checks"] is not None}
    counts, changes, worse = defaultdict(list), defaultdict[str, Counter[int]](Counter), []
    for key, run in sorted(runs.items()):
        for path, cells in (run["checks"] or {}).items():
            counts[path].append(cells)
        before = plain.get(key[1:])
        if not before or before is run or None in (before["score"], run["score"]):
            continue
        change = (run["score"] > before["score"]) - (run["score"] < before["score"])
        changes[key.method][change] += 1
        if change < 0 and changes[key.method][-1] <= _MOST_SHOWN:
            answers = [before["answer"], run["answer"], before["why"] or run["why"]]
            worse.append([key.method, str(key.problem + 1), *answers])
    sums = {path: [*map(sum, zip(*rows, strict=True))] for path, rows in counts.items()}
    return [
        Table(
            "Checks",
            ["path", "right values refused", "wrong values passed"],
            [[path, _share(n[1], n[0]), _share(n[3], n[2])] for path, n in sums.items()],
            "Of the values in the data's answers and in the first replies.",
        ),
        Table(
            "Against the plain call",
            ["method", "answers made better", "made worse", "as good"],
            [[name, *(str(found[n]) for n in (1, -1, 0))] for name, found in changes.items()],
            f"By {measure}.",
        ),
        Table(
            "Answers that got worse",
            ["method", "problem", "the plain call's", "this method's", "what was refused"],
            worse,
            f"Up to {_MOST_SHOWN} for each method.",
        ),
    ]
