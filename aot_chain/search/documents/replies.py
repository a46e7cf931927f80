"""Reading a reply that is to be a document: what it opens with, its values, and its repeats."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from typing import Any, Literal

from aot_chain.checks.judge import Judge
from aot_chain.checks.parts import Part
from aot_chain.checks.schemas import identity
from aot_chain.effects import Program
from aot_chain.notations.numbered import numbered_line
from aot_chain.notations.scanner import (
    MAX_DEPTH,
    MISSING,
    Location,
    Scanner,
    Value,
    offered,
    only_value,
    value_at,
)
from aot_chain.policy import POLICY
from aot_chain.result import Failure
from aot_chain.search.call import Call, Read
from aot_chain.search.documents.document import with_value
from aot_chain.search.loop import Stop
from aot_chain.text import estimate_tokens, one_line

_JSON = re.compile(r"\s*(?:```(?:json)?\s*)?(?=[\[{])", re.IGNORECASE)
_UNDECIDED = re.compile(r"\s*(?:`{1,3}\w{0,4}\s*|[^\n]{1,40})?")


def opening_of_reply(call: Call) -> Program[tuple[Literal["json", "steps", "prose"], str]]:
    """What a reply opens with, and its text from there on."""
    text = call.take()
    while call.ending is None and _UNDECIDED.fullmatch(text) and not _JSON.match(text):
        yield Read(call)
        text = (text + call.take()).lstrip()
    if opening := _JSON.match(text):
        return "json", text[opening.end() :]
    return "steps" if numbered_line(text.lstrip()) else "prose", text


def document_in(reply: str, root: Part) -> Any:
    """The one value that a whole reply offers. `MISSING` if there is none, or more than one."""
    if (alone := only_value(reply)) is not MISSING:
        return alone
    kind = list if root.takes("array") and not root.takes("object") else dict
    return offered(reply, kind)


def holds(document: Any, plan: Part, reply: str) -> bool:
    """Whether a reply's JSON is a document with that plan, and not one of its steps."""
    if isinstance(document, dict) and plan.route:
        return plan.route[0].key_in(document) in document
    return isinstance(document, list) and not any(map(numbered_line, reply.split("\n")))


class JsonReply:
    """One that opens with JSON. `text` is what has come of it."""

    def __init__(self, call: Call, text: str) -> None:
        self.call, self.scanner = call, Scanner()
        self._pieces, self._closed = [text], 0

    def values(self) -> Iterator[Value | Read]:
        """Each as it closes, and a `Read` to yield whenever more must come."""
        call, scanner = self.call, self.scanner
        while True:
            for value in scanner.feed(self._pieces[-1]):
                self._closed = value.end
                yield value
            if scanner.is_too_deep:
                call.end("length")
                message = f"the reply is nested deeper than the limit of {MAX_DEPTH}"
                raise Stop(Failure("wrong_answer", message))
            if scanner.end and len(scanner.rest) > POLICY.padding and scanner.rest.isspace():
                call.end("stop")
            if call.ending is None:
                yield Read(call)
            self._pieces.append(call.take())
            if call.ending and not self._pieces[-1]:
                return

    @property
    def is_all(self) -> bool:
        """Whether the JSON is whole, and nothing but a fence follows it."""
        return bool(self.scanner.end) and not self.scanner.rest.strip("` \t\r\n")

    @property
    def closed_text(self) -> str:
        """Of JSON that was cut off: up to the end of the last value that closed."""
        is_open = not (self.scanner.end or self.scanner.is_broken)
        return "".join(self._pieces)[: self._closed] if is_open else ""


class Repeats:
    """Tells that a model repeats a list's items, as a small one does up to its limit."""

    def __init__(self, root: Part, judge: Judge, is_patient: bool) -> None:
        """A patient one waits until the repeats are too long to be data."""
        self._root, self._judge, self._is_patient = root, judge, is_patient
        self._items: dict[Location, set[Hashable]] = defaultdict(set)
        self._in_a_row, self._tokens = Counter[Location](), Counter[Location]()
        self._harmless = Counter[Part | None]()
        """At each path, the most repeats that have proved to be data."""

    def count(self, value: Value) -> int:
        """Take a list's item. Gives the number of repeats that end in it, where that is worth a
        look: at `POLICY.repeats`, and at each double of it."""
        holder, item = value.location[:-1], identity(value.data)
        count = self._in_a_row[holder] = (
            self._in_a_row[holder] + 1 if item in self._items[holder] else 0
        )
        self._items[holder].add(item)
        tokens = count and self._tokens[holder] + estimate_tokens(one_line(value.data)) + 1
        self._tokens[holder], (times, rest) = tokens, divmod(count, POLICY.repeats)
        is_due = not rest and times.bit_count() == 1
        is_due &= tokens > POLICY.loop_tokens or not self._is_patient
        return count if is_due and count > self._harmless[self._root.at(holder)] else 0

    def refusal(self, document: Any, holder: Location, count: int) -> Program[str | None]:
        """Why the last repeats are refused. Items that are wrong by themselves hide the list's own
        checks, and may be data that a repair will mend. So repeats of a good one stand for them.
        Earlier repeats are left out, or the list would be refused with or without these."""
        items, depth = value_at(document, holder), len(holder)
        self._harmless[self._root.at(holder)], first = count, len(items) - count
        faults = (yield from self._judge.trial(self._root, document)) or {}
        wrong = {at[depth] for at in faults if at[depth:] and at[:depth] == holder}
        good = (item for index, item in enumerate(items[:first]) if index not in wrong)
        before = list({identity(item): item for item in good}.values())
        repeats = [item for index, item in enumerate(items[first:], first) if index not in wrong]
        if not before:
            return None
        items = before + (repeats or before[-1:] * count)
        return (yield from self._lasting_fault(document, holder, items, len(before)))

    def _lasting_fault(
        self, document: Any, holder: Location, items: list[Any], first: int
    ) -> Program[str | None]:
        """One that the items from `first` on bring, and no further item could mend. So the list
        must pass without them, and at one item shorter still: a sum passes only where it is met."""
        found = []
        for length in (len(items), len(items) - 1, first, max(first - 1, 1)):
            shorter = with_value(document, holder, items[:length])
            faults = yield from self._judge.trial(self._root, shorter)
            found.append([why for at, why in (faults or {}).items() if holder[: len(at)] == at])
            if faults is None or bool(found[-1]) != (length > first):
                return None
        return found[0][0]
