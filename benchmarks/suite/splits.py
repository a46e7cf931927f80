"""Seeded requests for each task, in three splits that have no request in common."""

from hashlib import sha256
from random import Random

from pydantic import BaseModel

from benchmarks.suite import alphabet, courses, migration, packing, rota, sums, tour

MODULES = {"rota": rota, "migration": migration, "tour": tour, "alphabet": alphabet}
"""The four tasks of the suite."""
TASKS = MODULES | {"sums": sums, "courses": courses, "packing": packing}
"""The suite, and three more tasks for measuring heuristics. `sums` is mostly backtracking, and the
steps of the other two end in free text."""
SPLITS = ("train", "validation", "test")
MAX_COUNT = 1000
"""The most requests that may be asked for. The tour has only about 3,000 in each split."""


def requests(name: str, split: str, count: int = 100) -> list[BaseModel]:
    """Return the first `count` distinct requests of a task's split.

    A request's hash decides which split it belongs to, so no request can be in two.
    """
    if name not in TASKS:
        raise ValueError(f"name must be one of {', '.join(TASKS)}, not {name!r}")
    if split not in SPLITS:
        raise ValueError(f"split must be one of {', '.join(SPLITS)}, not {split!r}")
    if not 0 <= count <= MAX_COUNT:
        raise ValueError(f"count must be from 0 to {MAX_COUNT}, not {count}")
    rng = Random(f"{name} {split}")
    found: dict[str, BaseModel] = {}
    while len(found) < count:
        request = TASKS[name].draw(rng)
        text = request.model_dump_json()
        if SPLITS[int(sha256(text.encode()).hexdigest(), 16) % len(SPLITS)] == split:
            found[text] = request
    return list(found.values())
