"""The gold sets by name, and how the scores of their items are combined and compared."""

from collections.abc import Sequence
from random import Random
from statistics import quantiles

from benchmarks.gold import blocks, calls, entities, relations, sql
from benchmarks.runner import Row

SETS = {"entities": entities, "relations": relations, "sql": sql, "calls": calls, "blocks": blocks}
MAX_TOKENS = 400
"""The token limit of one reply. The longest gold answer needs fewer tokens."""
DRAWS = 2000
"""The number of bootstrap samples for an interval."""


def points(rows: Sequence[Row]) -> float:
    """Return the combined gold score of the rows, from 0 to 100."""
    right, given, wanted = map(sum, zip(*(row["score"] for row in rows), strict=True))
    return 200 * right / max(given + wanted, 1)


def lead(one: Sequence[Row], other: Sequence[Row]) -> str:
    """Return how many points one method scores above another, as text with a 95% interval.

    The interval is a paired bootstrap over the items that both have. The text is empty if they
    share no item, or are the same method.
    """
    others = {row["problem"]: row for row in other}
    pairs = [(row, others[row["problem"]]) for row in one if row["problem"] in others]
    if one is other or not pairs:
        return ""
    pairs.sort(key=lambda pair: pair[0]["problem"])

    def gap(sample: list[tuple[Row, Row]]) -> float:
        ours, theirs = zip(*sample, strict=True)
        return points(ours) - points(theirs)

    rng = Random(0)
    cuts = quantiles((gap(rng.choices(pairs, k=len(pairs))) for _ in range(DRAWS)), n=40)
    return f"{gap(pairs):+.1f} ({cuts[0]:.1f} to {cuts[-1]:.1f})"
