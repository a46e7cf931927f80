"""The table of results files: python -m benchmarks.gold.table RESULTS.jsonl ..."""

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
DRAWS, WALKS = 2000, 200
HEADER = (
    *("Model", "Set", "Method", "Gold", "Less the plain call's", "Ours less this", "Valid"),
    *("Calls", "Prompt tokens", "Output tokens", "Seconds"),
)
SMALL, LARGE = "smol", "smol3"
Row = dict[str, Any]
Groups = dict[tuple[str, str], dict[str, dict[str, Row]]]
"""For a model and a set, each method's row for each item."""


def points(rows: Sequence[Row]) -> float:
    right, given, wanted = map(sum, zip(*(row["score"] for row in rows), strict=True))
    return 200 * right / max(given + wanted, 1)


def lead(one: dict[str, Row], other: dict[str, Row]) -> str:
    """In points, with a 95% interval from a bootstrap over the items that both have."""
    if one is other or not (shared := sorted(one.keys() & other.keys())):
        return ""

    def gap(ids: list[str]) -> float:
        return points([one[i] for i in ids]) - points([other[i] for i in ids])

    rng = Random(0)
    cuts = quantiles((gap(rng.choices(shared, k=len(shared))) for _ in range(DRAWS)), n=40)
    return f"{gap(shared):+.1f} ({cuts[0]:.1f} to {cuts[-1]:.1f})"


@cache
def problems() -> dict[str, data.Item]:
    return {item.id: item for split in blocks.CHECKSUMS for item in blocks.items(split)}


def walker(ours: dict[str, Row]) -> float:
    """Random legal moves, as many on each problem as we had steps checked, legal or not."""
    items, rng = problems(), Random(0)
    return 100 * fmean(
        blocks.walk(items[i], row["tries"], rng) for i, row in ours.items() for _ in range(WALKS)
    )


def findings(groups: Groups) -> Iterator[str]:
    """What no one row shows. A repair's tokens are those after the shared first reply. A run of
    ours with more calls than a rival may make is also scored as if it had only dropped."""
    for (model, name), methods in groups.items():
        if not all(map(methods.get, ("plain", "drop", "instructor", "aot"))):
            continue
        ours, place = methods["aot"], f"- {model}, {name}:"
        if model == SMALL and (large := groups.get((LARGE, name))):
            yield f"{place} ours less the plain call of {LARGE} is {lead(ours, large['plain'])}."
        first = {item: row["output_tokens"] for item, row in methods["plain"].items()}
        own, theirs = (
            sum(row["output_tokens"] - first[item] for item, row in methods[method].items())
            for method in ("aot", "instructor")
        )
        yield f"{place} our repairs wrote {own:,} tokens, and Instructor's {theirs:,}."
        most = MOST_CALLS if name == "blocks" else 1 + RETRIES
        held = [row if row["calls"] <= most else methods["drop"][i] for i, row in ours.items()]
        yield f"{place} held to a rival's {most} calls, we score {points(held):.1f}."
        if name == "blocks" and (solved := [row for row in ours.values() if row["score"][0]]):
            steps = fmean(len(row["answer"]["steps"]) for row in solved)
            least = fmean(problems()[row["item"]].gold for row in solved)
            yield f"{place} our plans have {steps:.1f} steps, where {least:.1f} would do."


def table(rows: list[Row]) -> Iterator[str]:
    groups: Groups = defaultdict(lambda: defaultdict(dict))
    for row in sorted(rows, key=lambda r: (r["model"], [*SETS].index(r["set"]), r["item"])):
        groups[row["model"], row["set"]][row["method"]][row["item"]] = row
    yield f"| {' | '.join(HEADER)} |\n|---|---|---{'|--:' * (len(HEADER) - 3)}|"
    for (model, name), methods in groups.items():
        for method in filter(methods.get, METHODS):
            own = list(methods[method].values())
            cells = [model, f"{name} ({len(own)})", method, f"{points(own):.1f}"]
            cells.append(lead(methods[method], methods["plain"]))
            cells.append(lead(methods["aot"], methods[method]))
            cells.append(f"{fmean(row['valid'] for row in own):.0%}")
            cells.append(f"{fmean(row['calls'] for row in own):.1f}")
            cells += [f"{fmean(r[f] for r in own):,.0f}" for f in ("input_tokens", "output_tokens")]
            cells.append(f"{fmean(row['seconds'] / row['at_once'] for row in own):.1f}")
            yield f"| {' | '.join(cells)} |"
        if name == "blocks" and methods["aot"]:
            yield f"| {model} | {name} | random walker | {walker(methods['aot']):.1f} |{' |' * 7}"
    yield from ["", *findings(groups)]


if __name__ == "__main__":
    files = (Path(name).read_text() for name in sys.argv[1:])
    print(*table([row for text in files for row in data.rows(text)]), sep="\n")
