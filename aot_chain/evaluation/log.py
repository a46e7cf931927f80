"""The folder in which a comparison is stored, so that it can be resumed and reported.

run.json        the settings, which must be unchanged to resume
data.json       how the data's columns were read
controls.json   the results of the searches that use no model
results.jsonl   a record for each finished run
pending/        the recorded model calls of runs, which are replayed when one resumes
"""

import json
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from aot_chain import formats
from aot_chain.models.journal import Journal


class Key(NamedTuple):
    """Identifies one run: the label of a method, and the indexes of a problem and a sample."""

    method: str
    problem: int
    sample: int

    @classmethod
    def of(cls, record: dict[str, Any]) -> "Key":
        return cls(record["method"], record["problem"], record["sample"])


class Log:
    """Reads and writes the files in the folder of one comparison."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._lock = threading.Lock()

    def read(self, name: str) -> dict[str, Any] | None:
        """Return the JSON file `run`, `data` or `controls`, or None if it does not exist."""
        path = self.folder / f"{name}.json"
        if not path.exists():
            return None
        return formats.read_record(path.read_bytes(), "run", path)

    def write(self, name: str, data: dict[str, Any]) -> None:
        """Write one of the JSON files atomically, with the version of its format."""
        partial = self.folder / f"{name}.part"
        partial.write_text(
            json.dumps({"version": formats.VERSIONS["run"], **data}), encoding="utf-8"
        )
        partial.replace(self.folder / f"{name}.json")

    def begin(self, settings: dict[str, Any]) -> None:
        """Store the settings in a new folder, or verify that they match those already stored."""
        earlier = self.read("run")
        if earlier is None:
            self.write("run", settings)
            return
        changed = [key for key, value in settings.items() if earlier.get(key) != value]
        if changed:
            raise ValueError(
                f"{self.folder} holds a run with other settings ({', '.join(changed)}): "
                "repeat its command to resume, or choose another folder"
            )

    def records(self) -> Iterator[dict[str, Any]]:
        """Yield the runs' records in the order that they were written.

        A run that ended in an error is retried, so a key may occur again. Its last record counts.
        """
        return formats.read_lines(self.folder / "results.jsonl", "run")

    def _pending(self, key: Key, part: str) -> Path:
        return self.folder / "pending" / f"{key.method}-{key.problem}-{key.sample}-{part}.jsonl"

    def journal(self, key: Key, part: str) -> Journal:
        """Open the recording of one part of a run's model calls, which is replayed on a resume.

        `part` is `method` for the method's own calls, `judge` for those that rate a passage's
        coherence, or `first` for the first call that a checked output's methods share.
        """
        path = self._pending(key, part)
        path.parent.mkdir(exist_ok=True)
        return Journal(path)

    def add(self, key: Key, record: dict[str, Any]) -> None:
        """Append a finished run's record to `results.jsonl`, and delete its recorded model calls.

        If the run ended in an error, the calls are kept, so that its retry can replay them.
        """
        with self._lock:
            formats.append_line(self.folder / "results.jsonl", "run", {**key._asdict(), **record})
        if not record.get("error"):
            for part in ("method", "judge"):
                self._pending(key, part).unlink(missing_ok=True)
