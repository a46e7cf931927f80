"""The sets' items: from AOT_DATA_DIR, or else downloaded once. Either way they are checksummed."""

import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import pooch

HOST = "https://raw.githubusercontent.com"


class Item(NamedTuple):
    id: str
    request: dict[str, Any]
    """The prompt's variables, and whatever else the checks need."""
    gold: Any


class Score(NamedTuple):
    """Sums of these give an F1. Where an item has one figure, they give its mean."""

    right: float
    given: int = 1
    wanted: int = 1


def squeezed(text: str) -> str:
    """The sources are tokenised, so spaces do not count. Nor does case."""
    return "".join(text.replace("_", " ").split()).casefold()


def local(name: str) -> Path | None:
    path = Path(os.environ.get("AOT_DATA_DIR", ""), "gold", name)
    return path if "AOT_DATA_DIR" in os.environ and path.exists() else None


def download(address: str) -> Path:
    url = f"{os.environ.get('AOT_DATA_URL', HOST)}/{address}"
    return Path(pooch.retrieve(url, None, path=pooch.os_cache("aot-chain")))


def text(name: str, address: str) -> str:
    return (local(name) or download(address)).read_text(encoding="utf-8")


def rows(lines: str) -> list[Any]:
    return [json.loads(line) for line in lines.split("\n") if line.strip()]


def digest(data: Any) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:16]


def split_of(name: str) -> str:
    """For a set with no training split of its own: a third is set apart."""
    return "train" if int(digest(name), 16) % 3 == 0 else "test"


def shuffled(items: Iterable[Item], checksum: str) -> list[Item]:
    """In a fixed order, so that the first so many are a sample. The checksum is of the items,
    because a local copy holds only a part of some published files."""
    ordered = sorted(items, key=lambda item: digest(["order", item.id]))
    if (found := digest(ordered)) != checksum:
        raise ValueError(f"these are not the published items: {found} should be {checksum}")
    return ordered
