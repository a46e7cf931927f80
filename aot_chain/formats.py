"""The version of everything that we store, the one check of it, and versioned JSON in files."""

import json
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
"""What this release writes. It reads these and all earlier ones."""


def readable(kind: Format, version: object, source: object = None) -> int:
    """The version, if this release can read it. `source` names the file in the error."""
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
    """One JSON object with a version that this release reads."""
    try:
        record: dict[str, Any] = json.loads(data)
        version = record["version"]
    except (ValueError, KeyError, TypeError):
        raise ValueError(f"{source} is damaged, or is not of an aot-chain {kind}") from None
    readable(kind, version, source)
    return record


def read_lines(path: Path, kind: Format) -> Iterator[dict[str, Any]]:
    """The records of a JSONL file. A last line with no newline was torn, and is passed over."""
    if not path.exists():
        return
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if line.endswith(b"\n") and line.strip():
                yield read_record(line, kind, f"{path}, line {number}")


def append_line(path: Path, kind: Format, record: dict[str, Any]) -> None:
    """Add a record with its version, in place of a torn last line if there is one."""
    with path.open("ab+") as file:
        if file.tell():
            file.seek(-1, 2)
            if file.read(1) != b"\n":
                file.seek(0)
                file.truncate(sum(len(line) for line in file if line.endswith(b"\n")))
        file.write(json.dumps({"version": VERSIONS[kind], **record}).encode() + b"\n")
