"""Prints the table for results files: python -m benchmarks.gold.table RESULTS.jsonl ..."""

import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from random import Random
from statistics import fmean, quantiles
from typing import Any

from benchmarks.gold import blocks, calls, data, entities, relations, sql
from benchmarks.gold.methods import METHODS
from benchmarks.gold.peers import RETRIES
from benchmarks.step_loop import MOST_CALLS

SETS = {"entities": entities, "relations": relations, "sql": sql, "calls": calls, "blocks": blocks}
DRAWS = 2000
"""The number of bootstrap samples for an interval."""
WALKS = 200
"""The number of random walks on each Blocksworld problem."""
HEADER = (
    *("Model", "Set", "Method", "Gold", "Less the plain call's", "Ours less this", "Valid"),
    *("Calls", "Prompt tokens", "Output tokens", "Seconds"),
)
SMALL = "smol"
LARGE = "smol3"
Row = dict[str, Any]
Groups = dict[tuple[str, str], dict[str, dict[str, Row]]]
"""The results rows, indexed as `groups[model, set][method][item]`."""


def points(rows: Sequence[Row]) -> float:
    """Return the combined gold score of the rows, from 0 to 100."""
    right, given, wanted = map(sum, zip(*(row["score"] for row in rows), strict=True))
    return 200 * right / max(given + wanted, 1)


def lead(one: dict[str, Row], other: dict[str, Row]) -> str:
    """Return how many points `one` scores above `other`, as text with a 95% interval.

    Each argument has a method's rows by item. The interval is a paired bootstrap over the items
    that both have. The text is empty if they share no item, or are the same object.
    """
    shared = sorted(one.keys() & other.keys())
    if one is other or not shared:
        return ""

    def gap(ids: list[str]) -> float:
        return points([one[i] for i in ids]) - points([other[i] for i in ids])

    rng = Random(0)
    cuts = quantiles((gap(rng.choices(shared, k=len(shared))) for _ in range(DRAWS)), n=40)
    return f"{gap(shared):+.1f} ({cuts[0]:.1f} to {cuts[-1]:.1f})"


@cache
def problems() -> dict[str, data.Item]:
    """Return the Blocksworld items of both splits, by id."""
    return {item.id: item for split in blocks.CHECKSUMS for item in blocks.items(split)}


def walker(aot_rows: dict[str, Row]) -> float:
    """Return the percentage of random legal walks that reach the Blocksworld goal.

    On each problem, a walk makes as many moves as AoT had steps checked, whether legal or not.
    """
    items = problems()
    rng = Random(0)
    return 100 * fmean(
        blocks.walk(items[item], row["tries"], rng)
        for item, row in aot_rows.items()
        for _ in range(WALKS)
    )


def _repair_tokens(methods: dict[str, dict[str, Row]], method: str) -> int:
    """Return the output tokens that a method spent after the shared first replies."""
    plain = methods["plain"]
    return sum(
        row["output_tokens"] - plain[item]["output_tokens"] for item, row in methods[method].items()
    )


def findings(groups: Groups) -> Iterator[str]:
    """Yield bullet points with the comparisons that no single line of the table shows.

    They compare the small model with checks against the large one without, the tokens of repairs,
    and the lengths of plans. One also scores AoT under a baseline's limit on calls: a run that made
    more calls gets the score of `drop`.
    """
    for (model, name), methods in groups.items():
        if not all(map(methods.get, ("plain", "drop", "instructor", "aot"))):
            continue
        ours = methods["aot"]
        prefix = f"- {model}, {name}:"
        if model == SMALL and (large := groups.get((LARGE, name))):
            yield f"{prefix} ours less the plain call of {LARGE} is {lead(ours, large['plain'])}."

        our_tokens = _repair_tokens(methods, "aot")
        peer_tokens = _repair_tokens(methods, "instructor")
        yield f"{prefix} our repairs wrote {our_tokens:,} tokens, and Instructor's {peer_tokens:,}."

        max_calls = MOST_CALLS if name == "blocks" else 1 + RETRIES
        capped = [
            row if row["calls"] <= max_calls else methods["drop"][item]
            for item, row in ours.items()
        ]
        yield f"{prefix} held to a rival's {max_calls} calls, we score {points(capped):.1f}."

        if name == "blocks" and (solved := [row for row in ours.values() if row["score"][0]]):
            steps = fmean(len(row["answer"]["steps"]) for row in solved)
            shortest = fmean(problems()[row["item"]].gold for row in solved)
            yield f"{prefix} our plans have {steps:.1f} steps, where {shortest:.1f} would do."


def table(rows: list[Row]) -> Iterator[str]:
    """Yield a Markdown table with a line for each model, set and method, and then the findings."""
    groups: Groups = defaultdict(lambda: defaultdict(dict))
    for row in sorted(rows, key=lambda r: (r["model"], [*SETS].index(r["set"]), r["item"])):
        groups[row["model"], row["set"]][row["method"]][row["item"]] = row
    yield f"| {' | '.join(HEADER)} |\n|---|---|---{'|--:' * (len(HEADER) - 3)}|"
    for (model, name), methods in groups.items():
        for method in filter(methods.get, METHODS):
            runs = list(methods[method].values())
            cells = [
                model,
                f"{name} ({len(runs)})",
                method,
                f"{points(runs):.1f}",
                lead(methods[method], methods["plain"]),
                lead(methods["aot"], methods[method]),
                f"{fmean(row['valid'] for row in runs):.0%}",
                f"{fmean(row['calls'] for row in runs):.1f}",
                f"{fmean(row['input_tokens'] for row in runs):,.0f}",
                f"{fmean(row['output_tokens'] for row in runs):,.0f}",
                f"{fmean(row['seconds'] / row['at_once'] for row in runs):.1f}",
            ]
            yield f"| {' | '.join(cells)} |"
        if name == "blocks" and methods["aot"]:
            yield f"| {model} | {name} | random walker | {walker(methods['aot']):.1f} |{' |' * 7}"
    yield ""
    yield from findings(groups)


if __name__ == "__main__":
    files = (Path(name).read_text() for name in sys.argv[1:])
    print(*table([row for text in files for row in data.rows(text)]), sep="\n")
