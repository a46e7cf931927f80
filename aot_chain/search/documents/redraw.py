"""Rewinding to a refused value, for a model that a reason does not help.

The document up to the value is prefilled, and the model sees no note. Its likeliest other ways
forward are then tried in turn, and to end the value early is one of them. The search stops long
before the unlikely ones, because those that pass are junk.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from aot_chain.checks.judge import Judge
from aot_chain.effects import Program
from aot_chain.notations.scanner import MISSING, Location, only_value, scan
from aot_chain.notations.shapes import shape_of
from aot_chain.policy import POLICY
from aot_chain.search.call import Call, Checkpoint, Read
from aot_chain.search.documents.document import Document, with_value
from aot_chain.search.plans.frontier import Frontier
from aot_chain.text import estimate_tokens, one_line

_NAMED = re.compile(r"""["'`]([^"'`]+)["'`]|([\w.]*\w)\W*$""")


def _stops_short(name: str, source: str) -> bool:
    return bool(name and re.search(rf"(?<![\w.]){re.escape(name)}[._/]\w", source))


def near_misses(document: Document, source: str) -> Iterator[tuple[Location, Location]]:
    """The refused names that are the start of one in the source, as `geo` is of `geo.distance`:
    where each is, and where its fault is. That may be further out, if its reason has the name."""
    for fault, reason in islice(document.faults.items(), POLICY.most_patched):
        refused = document.at(fault)
        inside = refused.items() if isinstance(refused, dict) else ()
        named = [((*fault, key), v) for key, v in inside if isinstance(v, str) and v in reason]
        for at, name in [(fault, refused), *named]:
            if at and isinstance(name, str) and _stops_short(name, source):
                yield at, fault


def _suspect(text: str, reason: str, source: str) -> range | None:
    """Where a value is likely wrong: where a name stops short, at what the reason quotes or ends
    in, or else at the word where a copy leaves its source."""
    if (name := re.match(r' *"([^"]+)"', text)) and _stops_short(name[1], source):
        return range(name.end(1), name.end())
    for quoted, last in _NAMED.findall(reason):
        found = re.search(rf"(?<![\w.]){re.escape(quoted or last)}(?!\w)", text)
        if found and len(found[0]) < len(text.strip(' "')):
            return range(*found.span())
    start = text.find('"') + 1
    for count, word in enumerate(re.finditer(r'[^\s"]+', text)):
        if text[start : word.end()] not in source:
            return range(*word.span()) if count >= POLICY.copied_words else None
    return None


class Redraw:
    """Of one string or number, which is at `fault` or inside it."""

    def __init__(
        self, document: Document, judge: Judge, location: Location, fault: Location, source: str
    ) -> None:
        self._document, self._judge, self.location, self._source = document, judge, location, source
        self._shape, self._frontier = shape_of({}), Frontier({"": 0.0})
        whole = one_line(document.data)
        value = next(value for value in scan(whole)[1] if value.location == location)
        self._head, self._written = whole[: value.start].rstrip(), whole[value.start : value.end]
        self._fault, self.reason = fault, document.faults[fault]
        self._tokens_left = POLICY.redrawn_lengths * (
            estimate_tokens(self._written) + POLICY.call_tokens
        )
        self._fork = self._frontier.take(Counter())

    @property
    def is_over(self) -> bool:
        return self._fork is None

    def checkpoint(self, first: Checkpoint) -> Checkpoint:
        assert self._fork
        start, suspect = self._fork[0], _suspect(self._written, self.reason, self._source)
        known = self._written[: suspect.stop + 1] if suspect and not start else self._written

        def is_whole(reply: str) -> bool:
            """To learn its alternatives, the refused value is read only as far as its fault."""
            text = start + reply
            return self._shape.whole(text) is not None or (
                not start and text.lstrip().startswith(known)
            )

        return replace(
            first,
            prompt=first.prompt.begun(self._head + start),
            reading="whole",
            structured=None,
            alternatives=True,
            is_whole=is_whole,
            size=2 * estimate_tokens(self._written) + POLICY.step_tokens // 4,
            limit="step",
        )

    def read(self, call: Call) -> Program[Any]:
        """The value that passes, or else `MISSING`."""
        assert self._fork
        yield Read(call)
        if call.ending not in ("stop", "length"):
            return MISSING
        (start, logprob), text = self._fork, self._fork[0] + call.text
        self._tokens_left -= call.tokens().output
        value, reason = yield from self._verdict(text)
        self._grow(call, start, logprob, _suspect(text, reason, self._source))
        while value is MISSING:
            fork = self._fork = self._frontier.take(Counter())
            if not fork or fork[1] < POLICY.least_likely:
                self._fork = None
            elif self._shape.whole(fork[0]):
                value, _ = yield from self._verdict(fork[0])
                continue
            elif self._tokens_left <= 0:
                self._fork = None
            break
        return value

    def _verdict(self, text: str) -> Program[tuple[Any, str]]:
        if (value := only_value(self._shape.whole(text) or "")) in (MISSING, "", None):
            return MISSING, self.reason
        document, at = self._document, self.location
        faults = yield from self._judge.trial(document.root, with_value(document.data, at, value))
        reason = self.reason if faults is None else faults.get(at) or faults.get(self._fault)
        return (MISSING, reason) if reason else (value, "")

    def _grow(self, call: Call, text: str, logprob: float, suspect: range | None) -> None:
        """No fork after the fault would mend it. One at the fault keeps all that came before, and
        is as likely as its own token."""
        start = logprob
        for choice in call.choices:
            if suspect and len(text) > suspect.stop:
                break
            is_at_fault = suspect and len(text + choice.token) > suspect.start
            self._frontier.grow(self._shape, text, start if is_at_fault else logprob, [choice])
            text, logprob = text + choice.token, logprob + choice.logprob
