"""Loads the gold sets' files from `AOT_DATA_DIR` or a cached download, and verifies the items."""

import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import pooch

HOST = "https://raw.githubusercontent.com"


class Item(NamedTuple):
    """One request of a gold set, with what its set's `score` needs to judge an answer."""

    id: str
    request: dict[str, Any]
    """The prompt's variables, and whatever else the checks need."""
    gold: Any


class Score(NamedTuple):
    """One item's score, as counts that are summed over a set: 2 * right / (given + wanted).

    For counts of right, given and wanted values, that formula is the micro F1. An item that has a
    single score puts it in `right` and keeps the defaults, and then the formula gives the mean.
    """

    right: float
    given: int = 1
    wanted: int = 1


def squeezed(text: str) -> str:
    """Return text without its case, spaces and underscores, for comparison.

    The source sentences are tokenised, so their spacing differs from that of normal text.
    """
    return "".join(text.replace("_", " ").split()).casefold()


def local(name: str) -> Path | None:
    """Return the path of a file in `$AOT_DATA_DIR/gold`, or None if there is no such file."""
    if "AOT_DATA_DIR" not in os.environ:
        return None
    path = Path(os.environ["AOT_DATA_DIR"], "gold", name)
    return path if path.exists() else None


def download(address: str) -> Path:
    """Download a file unless it is cached, and return its path. `address` is relative to HOST."""
    url = f"{os.environ.get('AOT_DATA_URL', HOST)}/{address}"
    return Path(pooch.retrieve(url, None, path=pooch.os_cache("aot-chain")))


def text(name: str, address: str) -> str:
    """Return the text of the local file `name` or, if there is none, of the file at `address`."""
    return (local(name) or download(address)).read_text(encoding="utf-8")


def rows(lines: str) -> list[Any]:
    """Parse JSON Lines text into a list of values."""
    return [json.loads(line) for line in lines.split("\n") if line.strip()]


def digest(data: Any) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:16]


def split_of(name: str) -> str:
    """Return "train" for a third of all names and "test" for the rest, by the name's hash.

    This splits the sets that have no training split of their own.
    """
    return "train" if int(digest(name), 16) % 3 == 0 else "test"


def shuffled(items: Iterable[Item], checksum: str) -> list[Item]:
    """Return the items in a fixed random order, so that any prefix is a fair sample.

    Raises ValueError if they do not match `checksum`. It covers the items and not the files,
    because a local copy holds only a part of some published files.
    """
    ordered = sorted(items, key=lambda item: digest(["order", item.id]))
    found = digest(ordered)
    if found != checksum:
        raise ValueError(
            f"these are not the published items: their checksum is {found}, not {checksum}"
        )
    return ordered
