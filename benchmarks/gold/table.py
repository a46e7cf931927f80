"""The table of results files: python -m benchmarks.gold.table RESULTS.jsonl ..."""

import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random
from statistics import fmean, quantiles
from typing import Any

from benchmarks.gold import blocks, calls, data, entities, relations, sql

SETS = {"entities": entities, "relations": relations, "sql": sql, "calls": calls, "blocks": blocks}
ORDER = ("plain", "drop", "instructor", "pydantic-ai", "step-loop", "aot")
DRAWS, WALKS = 2000, 200
HEADER = (
    *("Model", "Set", "Method", "Gold", "Less the plain call's", "Ours less this", "Valid"),
    *("Calls", "Prompt tokens", "Output tokens", "Seconds"),
)
Row = dict[str, Any]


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


def walker(ours: dict[str, Row]) -> float:
    """Random legal moves, as many on each problem as we had steps checked, legal or not."""
    items, rng = {item.id: item for s in blocks.CHECKSUMS for item in blocks.items(s)}, Random(0)
    return 100 * fmean(
        blocks.walk(items[i], row["tries"], rng) for i, row in ours.items() for _ in range(WALKS)
    )


def table(rows: list[Row]) -> Iterator[str]:
    groups: dict[Any, dict[str, dict[str, Row]]] = defaultdict(lambda: defaultdict(dict))
    for row in sorted(rows, key=lambda r: (r["model"], [*SETS].index(r["set"]), r["item"])):
        groups[row["model"], row["set"]][row["method"]][row["item"]] = row
    yield f"| {' | '.join(HEADER)} |\n|---|---|---{'|--:' * (len(HEADER) - 3)}|"
    for (model, name), methods in groups.items():
        for method in filter(methods.get, ORDER):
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


if __name__ == "__main__":
    files = (Path(name).read_text() for name in sys.argv[1:])
    print(*table([row for text in files for row in data.rows(text)]), sep="\n")
