"""A run's folder: its settings, one record a finished problem, and the calls of those under way."""

import json
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from aot_chain import formats
from aot_chain.models.journal import Journal


class Key(NamedTuple):
    method: str
    problem: int
    sample: int

    @classmethod
    def of(cls, record: dict[str, Any]) -> "Key":
        return cls(record["method"], record["problem"], record["sample"])


class Log:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._lock = threading.Lock()

    def read(self, name: str) -> dict[str, Any] | None:
        """`run` for the settings, `data` for its columns, `controls` for searches with no model."""
        path = self.folder / f"{name}.json"
        if not path.exists():
            return None
        return formats.read_record(path.read_bytes(), "run", path)

    def write(self, name: str, data: dict[str, Any]) -> None:
        partial = self.folder / f"{name}.part"
        partial.write_text(
            json.dumps({"version": formats.VERSIONS["run"], **data}), encoding="utf-8"
        )
        partial.replace(self.folder / f"{name}.json")

    def begin(self, settings: dict[str, Any]) -> None:
        if (earlier := self.read("run")) is None:
            return self.write("run", settings)
        if changed := [key for key, value in settings.items() if earlier.get(key) != value]:
            raise ValueError(
                f"{self.folder} holds a run with other settings ({', '.join(changed)}): "
                "repeat its command to resume, or choose another folder"
            )
        return None

    def records(self) -> Iterator[dict[str, Any]]:
        """In the order written. A later record of a key replaces an earlier one, an error."""
        return formats.read_lines(self.folder / "results.jsonl", "run")

    def _pending(self, key: Key, part: str) -> Path:
        return self.folder / "pending" / f"{key.method}-{key.problem}-{key.sample}-{part}.jsonl"

    def journal(self, key: Key, part: str) -> Journal:
        """The finished calls of a problem under way: its `method` or its `judge` part."""
        self._pending(key, part).parent.mkdir(exist_ok=True)
        return Journal(self._pending(key, part))

    def add(self, key: Key, record: dict[str, Any]) -> None:
        with self._lock:
            formats.append_line(self.folder / "results.jsonl", "run", {**key._asdict(), **record})
        for part in ("method", "judge") if not record.get("error") else ():
            self._pending(key, part).unlink(missing_ok=True)
