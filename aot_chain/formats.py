"""The format version of each kind of stored file, and reading and writing versioned JSON."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

Format = Literal[
    "result", "proposal", "task file", "examples", "run", "recording", "trained model", "checkpoint"
]

VERSIONS: dict[Format, int] = {
    "result": 5,
    "proposal": 2,
    "task file": 1,
    "examples": 1,
    "run": 3,
    "recording": 5,
    "trained model": 1,
    "checkpoint": 2,
}
"""The version of each format that this release writes. It also reads all earlier versions."""


def readable(kind: Format, version: object, source: object = None) -> int:
    """Return a format `version` if we can read it, or raise ValueError naming the file `source`."""
    where = source or f"this {kind}"
    if type(version) is not int or version < 1:
        raise ValueError(f"{where} has no valid format version: {version!r}")
    if version > VERSIONS[kind]:
        raise ValueError(
            f"{where} has format version {version}, and this release reads a {kind} up to "
            f"version {VERSIONS[kind]}: upgrade aot-chain"
        )
    return version


def read_record(data: bytes, kind: Format, source: object) -> dict[str, Any]:
    """Parse a stored JSON object, and check that this release can read its `version`."""
    try:
        record: dict[str, Any] = json.loads(data)
        version = record["version"]
    except (ValueError, KeyError, TypeError):
        raise ValueError(f"{source} is damaged, or is not in the aot-chain {kind} format") from None
    readable(kind, version, source)
    return record


def read_lines(path: Path, kind: Format) -> Iterator[dict[str, Any]]:
    """Yield the records of a JSONL file, or nothing if the file does not exist.

    A last line without a newline comes from an interrupted write, and is skipped.
    """
    if not path.exists():
        return
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if line.endswith(b"\n") and line.strip():
                yield read_record(line, kind, f"{path}, line {number}")


def append_line(path: Path, kind: Format, record: dict[str, Any]) -> None:
    """Append a record and its version to a JSONL file, first removing an incomplete last line."""
    with path.open("ab+") as file:
        if file.tell():
            file.seek(-1, os.SEEK_END)
            if file.read(1) != b"\n":
                file.seek(0)
                file.truncate(sum(len(line) for line in file if line.endswith(b"\n")))
        file.write(json.dumps({"version": VERSIONS[kind], **record}).encode() + b"\n")
