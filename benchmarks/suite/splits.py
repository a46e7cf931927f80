"""Seeded requests for each task, in three splits that share none."""

from hashlib import sha256
from random import Random

from pydantic import BaseModel

from benchmarks.suite import alphabet, migration, rota, tour

MODULES = {"rota": rota, "migration": migration, "tour": tour, "alphabet": alphabet}
SPLITS = ("train", "validation", "test")
MAX_COUNT = 1000
"""The tour has only about 3,000 requests a split."""


def requests(name: str, split: str, count: int) -> list[BaseModel]:
    """The first `count` requests of a split, all different. A request's hash decides its split."""
    if name not in MODULES:
        raise ValueError(f"name must be one of {', '.join(MODULES)}, not {name!r}")
    if split not in SPLITS:
        raise ValueError(f"split must be one of {', '.join(SPLITS)}, not {split!r}")
    if not 0 <= count <= MAX_COUNT:
        raise ValueError(f"count must be from 0 to {MAX_COUNT}, not {count}")
    rng = Random(f"{name} {split}")
    found: dict[str, BaseModel] = {}
    while len(found) < count:
        request = MODULES[name].draw(rng)
        text = request.model_dump_json()
        if SPLITS[int(sha256(text.encode()).hexdigest(), 16) % len(SPLITS)] == split:
            found[text] = request
    return list(found.values())
