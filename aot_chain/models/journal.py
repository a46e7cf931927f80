"""Recording finished calls in a file, so that they can be replayed and are never paid for twice.

A recording should survive changes to the wording of our prompts, so the prompt cannot be its key.
A call is instead looked up by its subject (the task, the method and the problem) and by its number
among that problem's calls. A reply may depend on text that the user's code put in the prompt, such
as a tool's result, so a hash of those texts (`told`) must match too.

Suppose that call 2 of a problem was recorded after a tool returned "3 seats left". If a later
release rewords its instructions, call 2 is still found, and `adaptation.py` decides whether the
reply fits the new prompt. If the tool now returns "sold out", `told` differs and nothing is found.

Recordings of version 1 identified a call only by the hash of its prompt.
"""

import json
import re
import threading
import time
import warnings
from collections import Counter, defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import Any

from aot_chain import formats
from aot_chain.models.adaptation import adapt, digest, open_line, prompt_key
from aot_chain.models.records import Record, play, record_of
from aot_chain.search.call import Call, Traits


def _is_from_earlier_release(record: Record) -> bool:
    return bool(record["version"] < formats.VERSIONS["recording"])


class Journal:
    """A file of recorded calls, to which new calls are appended.

    Each call that the file held when it was opened can be replayed once. With `repeat`, which a
    pure replay uses, it can be replayed any number of times.
    """

    def __init__(self, path: Path, repeat: bool = False) -> None:
        self.path = path
        self.repeat = repeat
        self._load()

    def begin_with(self, records: Collection[Record]) -> None:
        """Copy in calls from another journal for replay, unless this journal already has calls."""
        if records and not self.records:
            for record in records:
                self.add(record)
            self._load()

    def _load(self) -> None:
        self.records = list(formats.read_lines(self.path, "recording"))
        self._by_call: dict[tuple[str, int], list[Record]] = defaultdict(list)
        self._version_1_records = [record for record in self.records if record["version"] == 1]
        self._positions_by_prompt: dict[str, list[int]] = defaultdict(list)
        for record in self.records:
            if record["version"] > 1:
                self._by_call[record["subject"], record["call"]].append(record)
        for position, record in enumerate(self._version_1_records):
            self._positions_by_prompt[record["key"]].append(position)
        self._next_position = 0
        self._began = time.monotonic() - max((r["elapsed"] for r in self.records), default=0)
        self._times_used = Counter[object]()
        self._lock = threading.Lock()

    @property
    def elapsed(self) -> float:
        """The seconds since the journal was opened, plus the time recorded by earlier runs."""
        return round(float(time.monotonic() - self._began), 3)

    def _next_index(self, name: object, count: int) -> int | None:
        """Return the index of the next record to replay, among `count` that share the key `name`.

        Return None if `count` is 0, or once all have been used. With `repeat`, they are used again
        in the same order instead.
        """
        used = self._times_used[name]
        self._times_used[name] += 1
        if count and (self.repeat or used < count):
            return used % count
        return None

    def find(
        self, subject: str, call: Call, told: str | None, speakers: list[str]
    ) -> Record | None:
        """Return the recorded reply to a call, or None. A reply to the same prompt is preferred.

        `subject` is the hash that identifies the problem. `told` is the hash of the texts that the
        user's code put in the prompt, and `speakers` lists the names on the user's messages.
        """
        records = self._by_call.get((subject, call.number), [])
        records = [record for record in records if record.get("speakers", speakers) == speakers]
        key = prompt_key(call)
        found = [record for record in records if record["key"] == key]
        if not found:
            key = ""
            # Version 2 did not store `told`. A pure replay has no model to call instead, so it
            # accepts such records. Other runs accept them only if the prompt has no such text.
            default = told if self.repeat else None
            alike = (record for record in records if record.get("told", default) == told)
            found = [adapted for record in alike if (adapted := adapt(record, call))]
        with self._lock:
            index = self._next_index((subject, call.number, key), len(found))
        return None if index is None else found[index]

    def went_on_after(self, subject: str, number: int) -> bool:
        """Return whether an earlier release made another call after call `number` of a problem.

        That must hold for every recorded run that reached this call. `subject` is the hash that
        identifies the problem. Returns False if call `number` was never recorded.
        """
        made = self._by_call.get((subject, number), [])
        following = self._by_call.get((subject, number + 1), [])
        return 0 < len(made) <= sum(map(_is_from_earlier_release, following))

    def calls(self, subject: str, number: int) -> list[Record]:
        """Return call `number` from each recorded run of the problem whose hash is `subject`."""
        return self._by_call.get((subject, number), [])

    def find_in_first_version(self, call: Call, previous: int | None) -> tuple[int, Record] | None:
        """Find a call among the records in version 1 of the format, or return None.

        Returns the record's position among those records, and the record. The call is looked up by
        the hash of its prompt. If that fails in a pure replay, we warn and take the record after
        `previous`, which is the last position that this problem used.
        """
        key = prompt_key(call)
        total = len(self._version_1_records)
        is_whole_reply = not (open_line(call) or call.spec.asks_for)
        positions = self._positions_by_prompt.get(key, [])
        with self._lock:
            if (index := self._next_index(key, len(positions))) is not None:
                position = positions[index]
            elif self.repeat and is_whole_reply and total and previous != total - 1:
                position = self._next_position % total if previous is None else previous + 1
                warnings.warn(
                    f"{self.path} was recorded with other prompts, so its replies are given in "
                    "their recorded order: record it again to tie them to their problems",
                    stacklevel=2,
                )
            else:
                return None
            self._next_position = position + 1
        return position, self._version_1_records[position]

    def add(self, record: Record) -> None:
        with self._lock:
            self.records.append(record)
            formats.append_line(self.path, "recording", record)


class Playback:
    """Replays and records the calls of one problem in a journal.

    Args:
        journal: The recording to read and to append to.
        subject: JSON data that identifies the problem.
        told: The texts from the user's code that a prompt may show. It grows during the search.
        speakers: The names on the user's messages.
    """

    def __init__(
        self, journal: Journal, subject: Any, told: Collection[str], speakers: list[str]
    ) -> None:
        self.journal = journal
        self._told = told
        self._speakers = speakers
        self._subject = digest(json.dumps(subject, sort_keys=True))
        self._position: int | None = None
        """The position of the version 1 record that this problem replayed last."""
        self._told_by_call: dict[Call, str | None] = {}

    def traits_at(self, number: int) -> Traits | None:
        """Return the model's capabilities as recorded at call `number`, or None if it is absent."""
        records = self.journal.calls(self._subject, number)
        return Traits(**records[0]["traits"]) if records else None

    def was_weighted(self) -> bool | None:
        """Return whether the recorded search used token probabilities, or None to decide afresh.

        Before version 4 no search did, and those recordings must keep their method.
        """
        records = self.journal.calls(self._subject, 1)
        if any(record.get("is_prediction") for record in records):
            return True
        is_older = any("is_prediction" not in record for record in records)
        if is_older or (records and self.journal.repeat):
            return False
        return None

    def _digest_of_told(self, call: Call) -> str | None:
        """Return a hash of the texts from the user's code in a call's prompt, or None if none."""
        if prediction := call.spec.prediction:
            # Recorded tokens are valid only for the same prefixes, whatever the call's number.
            return digest(prediction.prefixes)
        prompt = call.spec.prompt
        shown = "\n".join([prompt.request, *(text for _, text in prompt.follow_up)])
        found: list[tuple[int, str]] = []
        for text in filter(None, list(self._told)):
            found += [(match.start(), text) for match in re.finditer(re.escape(text), shown)]
        texts = [text for _, text in sorted(found)]
        return digest(texts) if texts else None

    def replay(self, call: Call) -> bool:
        """Answer a call from the recording if it is there, and return whether it was answered."""
        told = self._digest_of_told(call)
        self._told_by_call[call] = told
        record = self.journal.find(self._subject, call, told, self._speakers)
        if not record and (found := self.journal.find_in_first_version(call, self._position)):
            self._position, record = found
        if not record:
            return False
        play(call, record)
        call.is_from_earlier_release = self.journal.repeat and _is_from_earlier_release(record)
        return True

    def check_ending(self, last_call: int) -> None:
        """Raise LookupError if a replay has found an answer sooner than its recording did.

        `last_call` is the number of the replay's last call. Only a pure replay of an earlier
        release's recording can raise.
        """
        if self.journal.repeat and self.journal.went_on_after(self._subject, last_call):
            raise LookupError(
                f"the answer in {self.journal.path} depends on call {last_call + 1}, which this "
                "release no longer makes: record it again"
            )

    def record(self, call: Call, traits: Traits) -> None:
        """Append a finished call to the journal, unless it failed before giving any usable text."""
        if call.brought_nothing:
            return
        self.journal.add(
            {
                "subject": self._subject,
                "call": call.number,
                "key": prompt_key(call),
                "asks_for": call.spec.asks_for,
                "open_line": open_line(call),
                "told": self._told_by_call.pop(call, None),
                "speakers": self._speakers,
                "is_prediction": call.spec.prediction is not None,
                "traits": traits._asdict(),
                "elapsed": self.journal.elapsed,
                **record_of(call),
            }
        )
