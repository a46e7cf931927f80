"""Finished calls in a file, so that they can be replayed and need never be paid for twice.

A call is found again by its subject (the task, the method and the problem) and its number, so a
recording outlives our wording. But a reply may hold what the user's code has told the model, such
as an observation, so that must be the same too. `adaptation.py` decides whether a reply to another
prompt still fits. Version 1 knew a call only by its prompt's hash.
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
    """Each call that the file held at the start is replayed once or, with `repeat`, endlessly."""

    def __init__(self, path: Path, repeat: bool = False) -> None:
        self.path, self.repeat = path, repeat
        self._load()

    def begin_with(self, records: Collection[Record]) -> None:
        """Calls that another has paid for, unless this one has been under way before."""
        if records and not self.records:
            for record in records:
                self.add(record)
            self._load()

    def _load(self) -> None:
        self.records = list(formats.read_lines(self.path, "recording"))
        self._by_call: dict[tuple[str, int], list[Record]] = defaultdict(list)
        self._first_version = [record for record in self.records if record["version"] == 1]
        self._places_by_prompt: dict[str, list[int]] = defaultdict(list)
        for record in self.records:
            if record["version"] > 1:
                self._by_call[record["subject"], record["call"]].append(record)
        for place, record in enumerate(self._first_version):
            self._places_by_prompt[record["key"]].append(place)
        self._next_place = 0
        self._began = time.monotonic() - max((r["elapsed"] for r in self.records), default=0)
        self._used = Counter[object]()
        self._lock = threading.Lock()

    @property
    def elapsed(self) -> float:
        """Seconds since it was opened, added to those up to the last call that it held."""
        return round(float(time.monotonic() - self._began), 3)

    def _turn(self, name: object, count: int) -> int | None:
        """Which of `count` records that go by one name answers next."""
        turn = self._used[name]
        self._used[name] += 1
        return turn % count if count and (self.repeat or turn < count) else None

    def find(
        self, subject: str, call: Call, told: str | None, speakers: list[str]
    ) -> Record | None:
        """Return the recorded reply to a call, preferring one to this very prompt."""
        records = self._by_call.get((subject, call.number), [])
        records = [record for record in records if record.get("speakers", speakers) == speakers]
        key = prompt_key(call)
        found = [record for record in records if record["key"] == key]
        if not found:
            key = ""
            # Version 2 did not store `told`. Only a replay, which has no model, overlooks that.
            unknown = told if self.repeat else None
            alike = (record for record in records if record.get("told", unknown) == told)
            found = [adapted for record in alike if (adapted := adapt(record, call))]
        with self._lock:
            turn = self._turn((subject, call.number, key), len(found))
        return None if turn is None else found[turn]

    def went_on_after(self, subject: str, number: int) -> bool:
        """Return whether an earlier release made another call in every run that got this far."""
        made = self._by_call.get((subject, number), [])
        following = self._by_call.get((subject, number + 1), [])
        return 0 < len(made) <= sum(map(_is_from_earlier_release, following))

    def calls(self, subject: str, number: int) -> list[Record]:
        """Return the call with that number from each recorded run of a problem."""
        return self._by_call.get((subject, number), [])

    def find_in_first_version(self, call: Call, previous: int | None) -> tuple[int, Record] | None:
        """By its prompt or else, in a replay, as the one after this problem's `previous` place."""
        key, total = prompt_key(call), len(self._first_version)
        is_whole_reply = not (open_line(call) or call.checkpoint.asks_for)
        places = self._places_by_prompt.get(key, [])
        with self._lock:
            if (turn := self._turn(key, len(places))) is not None:
                place = places[turn]
            elif self.repeat and is_whole_reply and total and previous != total - 1:
                place = self._next_place % total if previous is None else previous + 1
                warnings.warn(
                    f"{self.path} was recorded with other prompts, so its replies are given in "
                    "their recorded order: record it again to tie them to their problems",
                    stacklevel=2,
                )
            else:
                return None
            self._next_place = place + 1
        return place, self._first_version[place]

    def add(self, record: Record) -> None:
        with self._lock:
            self.records.append(record)
            formats.append_line(self.path, "recording", record)


class Playback:
    """One problem's use of a journal. `subject` is JSON data that says which problem."""

    def __init__(
        self, journal: Journal, subject: Any, told: Collection[str], speakers: list[str]
    ) -> None:
        """`told` grows by each text of the user's code that a prompt may show."""
        self.journal, self._told, self._speakers = journal, told, speakers
        self._subject = digest(json.dumps(subject, sort_keys=True))
        self._place: int | None = None
        self._told_of: dict[Call, str | None] = {}

    def traits_at(self, number: int) -> Traits | None:
        """Return the traits that the model had at one of the recorded calls."""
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
        return False if is_older or (records and self.journal.repeat) else None

    def _told_in(self, call: Call) -> str | None:
        if prediction := call.checkpoint.prediction:
            # Recorded tokens are valid only for the same prefixes, whatever the call's number.
            return digest(prediction.prefixes)
        prompt = call.checkpoint.prompt
        shown = "\n".join([prompt.request, *(text for _, text in prompt.follow_up)])
        found = (
            (m.start(), t) for t in list(self._told) if t for m in re.finditer(re.escape(t), shown)
        )
        texts = [text for _, text in sorted(found)]
        return digest(texts) if texts else None

    def replay(self, call: Call) -> bool:
        """Answer a call from the file, if it holds that call."""
        told = self._told_of[call] = self._told_in(call)
        record = self.journal.find(self._subject, call, told, self._speakers)
        if not record and (found := self.journal.find_in_first_version(call, self._place)):
            self._place, record = found
        if not record:
            return False
        play(call, record)
        call.is_from_earlier_release = self.journal.repeat and _is_from_earlier_release(record)
        return True

    def check_ending(self, last_call: int) -> None:
        """Raise LookupError if a replay has found an answer sooner than its recording did."""
        if self.journal.repeat and self.journal.went_on_after(self._subject, last_call):
            raise LookupError(
                f"the answer in {self.journal.path} depends on call {last_call + 1}, which this "
                "release no longer makes: record it again"
            )

    def record(self, call: Call, traits: Traits) -> None:
        if call.brought_nothing:
            return
        self.journal.add(
            {
                "subject": self._subject,
                "call": call.number,
                "key": prompt_key(call),
                "asks_for": call.checkpoint.asks_for,
                "open_line": open_line(call),
                "told": self._told_of.pop(call, None),
                "speakers": self._speakers,
                "is_prediction": call.checkpoint.prediction is not None,
                "traits": traits._asdict(),
                "elapsed": self.journal.elapsed,
                **record_of(call),
            }
        )
