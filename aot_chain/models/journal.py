"""Finished calls in a file, so that they can be replayed and need never be paid for twice."""

import hashlib
import json
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aot_chain.calls.call import Call, Request, Tokens
from aot_chain.calls.session import Traits

VERSION = 1


def read_record(data: bytes, version: int, path: Path, damaged: str) -> dict[str, Any]:
    """One JSON object of this version or an earlier one. `damaged` is the error if it is none."""
    try:
        record: dict[str, Any] = json.loads(data)
        too_new = record["version"] > version
    except (ValueError, KeyError, TypeError):
        raise ValueError(damaged) from None
    if too_new:
        raise ValueError(f"{path} was written by a later release: upgrade aot-chain")
    return record


def read_lines(path: Path, version: int) -> Iterator[dict[str, Any]]:
    """The records of a JSONL file. A last line with no newline was torn, and is passed over."""
    if not path.exists():
        return
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if not line.endswith(b"\n") or not line.strip():
                continue
            damaged = f"{path}, line {number} is damaged: mend or delete it"
            yield read_record(line, version, path, damaged)


def append_line(path: Path, record: dict[str, Any]) -> None:
    """Add a record, in place of a torn last line if there is one."""
    with path.open("ab+") as file:
        if file.tell():
            file.seek(-1, 2)
            if file.read(1) != b"\n":
                file.seek(0)
                file.truncate(sum(len(line) for line in file if line.endswith(b"\n")))
        file.write(json.dumps(record).encode() + b"\n")


def _key(request: Request) -> str:
    return hashlib.sha256(
        json.dumps([request.prompt.turns, request.temperature]).encode()
    ).hexdigest()[:32]


class Journal:
    """Each call that the file held at the start is replayed once or, with `repeat`, endlessly."""

    def __init__(self, path: Path, repeat: bool = False) -> None:
        self.path, self.repeat = path, repeat
        self.records = list(read_lines(path, VERSION))
        self._by_key = defaultdict(list)
        for record in self.records:
            self._by_key[record["key"]].append(record)
        self._began = time.monotonic() - max((r["elapsed"] for r in self.records), default=0)
        self._used = Counter[str]()
        self._lock = threading.Lock()

    @property
    def elapsed(self) -> float:
        """Seconds since it was opened, added to those up to the last call that it held."""
        return round(float(time.monotonic() - self._began), 3)

    def replay(self, call: Call) -> bool:
        key = _key(call.request)
        with self._lock:
            records, used = self._by_key.get(key, []), self._used[key]
            self._used[key] += 1
        if not records or (used >= len(records) and not self.repeat):
            return False
        record = records[used % len(records)]
        call.reported = Tokens(**record["tokens"])
        call.end(record["ending"] or "length")  # We hung up, and will at the same line again.
        call.feed(record["reply"])
        return True

    def record(self, call: Call, traits: Traits) -> None:
        """A call that broke before it brought anything is worth making again."""
        if call.fault and not (call.by_line and "\n" in call.text):
            return
        record = {
            "version": VERSION,
            "key": _key(call.request),
            "traits": traits._asdict(),
            "elapsed": self.elapsed,
            "reply": call.text,
            "ending": None if call.fault else call.ending,
            "tokens": call.tokens()._asdict(),
        }
        with self._lock:
            self.records.append(record)
            append_line(self.path, record)


@dataclass
class Journaled:
    """Stands for `llm` as an `llm=` argument. With `replay_only`, no model is called."""

    llm: Any
    journal: Journal
    replay_only: bool = False
