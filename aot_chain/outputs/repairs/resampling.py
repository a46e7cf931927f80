"""The repair of a value by resampling it from the model's next likeliest tokens.

A small model often repeats a refused value whatever it is told. But the right value is often its
second choice. Suppose that it wrote `SELECT name FROM pet`, and the check said "no such table:
pet". We prefill the document up to the value, with no note, and the server lists the other tokens
that the model found likely at each place. The reason names `pet`, so the alternatives to that word
are tried first: we prefill `SELECT name FROM pets`, and the model finishes the value.

Only likely alternatives are tried. Unlikely ones that pass a check are seldom right.
"""

import re
from collections import Counter
from collections.abc import Container
from dataclasses import replace
from typing import Any

from aot_chain.effects import Program
from aot_chain.notations.scanner import MISSING, Location, format_location, only_value, scan
from aot_chain.notations.shapes import JsonShape
from aot_chain.outputs.asking import NOT_REPAIRED, Asker
from aot_chain.outputs.changes import edited
from aot_chain.outputs.document import Document
from aot_chain.outputs.repairs.losses import copied_siblings, empties, relabels_unit
from aot_chain.outputs.repairs.targets import Target, targets_in
from aot_chain.policy import POLICY
from aot_chain.search.call import Call, CallSpec
from aot_chain.search.frontier import Frontier
from aot_chain.search.signals import Stop
from aot_chain.text import estimate_tokens, one_line

_NAMED = re.compile(r"""["'`]([^"'`]+)["'`]|([\w.]*\w)\W*$""")
"""What a reason quotes, or the word that it ends with."""
_ANY_VALUE = JsonShape({})


class Resampling:
    """Resamples each refused value once. In a refused object, that is the field that the reason
    names."""

    def __init__(
        self, asker: Asker, document: Document, asked: Container[Location], needs_all: bool
    ) -> None:
        """`asked` holds the locations that the model has been asked to repair. `needs_all` says
        that one value which stays refused fails the whole request."""
        self._asked = asked
        self._needs_all = needs_all
        self._asker = asker
        self._document = document
        self._tried: set[Location] = set()

    def attempt(self) -> Program[bool]:
        session, document = self._asker.session, self._document
        if not (
            (yield from session.find_traits()).is_small_without_reasoning
            and (yield from session.can_prefill())
        ):
            return False
        for target in targets_in(document):
            location = _suspect_value(target)
            if location and target.location in self._asked and location not in self._tried:
                self._tried.add(location)
                value = yield from _Search(self._asker, document, target, location).run()
                if value is not MISSING:
                    document.put({location: value}, {location: target.reason})
                elif self._needs_all and target.is_single_value:
                    raise Stop(NOT_REPAIRED)  # This was its last chance.
                return True
        return False


def _suspect_value(target: Target) -> Location | None:
    if target.is_single_value:
        return target.location
    for key, value in target.value.items() if isinstance(target.value, dict) else ():
        if value and isinstance(value, str) and _find_word(value, target.reason):
            return (*target.location, key)
    return None


def _find_word(word: str, text: str) -> re.Match[str] | None:
    return re.search(rf"(?<![\w.]){re.escape(word)}(?!\w)", text)


def _suspect_span(text: str, reason: str) -> range | None:
    """Return the part of a value's JSON that its reason names, if that is less than all of it."""
    for quoted, last in _NAMED.findall(reason):
        found = _find_word(quoted or last, text)
        if found and len(found[0]) < len(text.strip(' "')):
            return range(*found.span())
    return None


class _Search:
    """Tries the likeliest other ways to write one value."""

    def __init__(
        self, asker: Asker, document: Document, target: Target, location: Location
    ) -> None:
        self._asker = asker
        self._document = document
        self._target = target
        self._location = location
        whole = one_line(document.data)
        value = next(value for value in scan(whole)[1] if value.location == location)
        self._before = whole[: value.start].rstrip()
        self._refused = whole[value.start : value.end]
        # Without a string's opening quote, the model may begin another kind of value.
        is_text = isinstance(value.data, str)
        self._opening = whole[len(self._before) : value.start + 1] if is_text else ""
        self._frontier = Frontier({self._opening: 0.0})

    def run(self) -> Program[Any]:
        """Return a value that passes, or `MISSING`."""
        length = estimate_tokens(self._refused) + POLICY.call_tokens
        tokens_left = POLICY.resampled_lengths * length
        while (fork := self._frontier.take(Counter())) and fork[1] >= POLICY.least_likely:
            start, logprob = fork
            if _ANY_VALUE.whole(start):  # To end the value sooner needs no call.
                value, _ = yield from self._judge(start)
            elif tokens_left > 0:
                self._asker.session.extend_defaults(queries=1)
                call = yield from self._asker.send(self._request(start))
                tokens_left -= (len(call.choices) or call.tokens().output) + POLICY.call_tokens
                value, reason = yield from self._judge(start + call.text)
                self._grow(call, start, logprob, _suspect_span(start + call.text, reason))
            else:
                break
            if value is not MISSING:
                return value
        return MISSING

    def _request(self, start: str) -> CallSpec:
        # The first call writes the refused value again, for its alternatives up to the fault.
        span = _suspect_span(self._refused, self._target.reason)
        needed = self._refused[: span.stop + 1] if span else self._refused

        def is_whole(reply: str) -> bool:
            if start == self._opening and span and (start + reply).lstrip().startswith(needed):
                return True
            return _ANY_VALUE.whole(start + reply) is not None

        first = self._asker.first
        return replace(
            first,
            prompt=first.prompt.with_prefill(self._before + start),
            reading="whole",
            unstreamed=False,
            structured=None,
            alternatives=True,
            is_whole=is_whole,
            size=2 * estimate_tokens(self._refused) + POLICY.step_tokens // 4,
            limit="step",
            asks_for=f"resample {format_location(self._location)}",
        )

    def _judge(self, text: str) -> Program[tuple[Any, str]]:
        """Return the value that a text holds if it passes, or else `MISSING` and the reason."""
        document, target = self._document, self._target
        value = only_value(_ANY_VALUE.whole(text) or "")
        edits = {self._location: value}
        if empties(document.at(self._location), value) or value is MISSING:
            return MISSING, target.reason
        is_relabelled = relabels_unit(document.at(self._location), value, document.judge.request)
        if is_relabelled or copied_siblings(document, edits):
            return MISSING, target.reason
        inner = self._location[len(target.location) :]
        refused = yield from document.trial({target.location: edited(target.value, {inner: value})})
        return (MISSING, refused[target.location]) if refused else (value, "")

    def _grow(self, call: Call, text: str, logprob: float, span: range | None) -> None:
        """Add the forks along a refused value.

        No fork after the suspect span could repair it. A fork inside the span keeps all that came
        before it, so it is ranked by the probability of its own token alone.
        """
        start = logprob
        for choice in call.choices:
            if span and len(text) > span.stop:
                break
            is_suspect = span and len(text + choice.token) > span.start
            self._frontier.grow(_ANY_VALUE, text, start if is_suspect else logprob, [choice])
            text += choice.token
            logprob += choice.logprob
