"""The repair of a value by resampling it from the model's next likeliest tokens.

A small model often repeats a refused value whatever it is told. But the right value is often its
second choice. Suppose that it wrote `SELECT name FROM pet`, and the check said "no such table:
pet". We prefill the document up to the value, with no note, and the server lists the other tokens
that the model found likely at each place. The reason names `pet`, so the alternatives to that word
are tried first: we prefill `SELECT name FROM pets`, and the model finishes the value.

Only likely alternatives are tried. Unlikely ones that pass a check are seldom right.
"""

import re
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

_NAMED_IN_REASON = re.compile(r"""["'`]([^"'`]+)["'`]|([\w.]*\w)\W*$""")
"""Matches the words that a reason may blame: any text that it quotes, and its last word."""
_ANY_VALUE = JsonShape({})


class Resampling:
    """Resamples each refused value once, after asking a small model for it has failed.

    In a refused object, the value to resample is a text field whose value the reason mentions.
    """

    def __init__(
        self, asker: Asker, document: Document, asked: Container[Location], needs_all: bool
    ) -> None:
        """`asked` holds the locations that the model has been asked to repair. `needs_all` says
        that the whole request fails if any value stays refused."""
        self._asked = asked
        self._needs_all = needs_all
        self._asker = asker
        self._document = document
        self._tried: set[Location] = set()

    def attempt(self) -> Program[bool]:
        """Resample the next refused value. Return False if there is none, or the model cannot."""
        session = self._asker.session
        document = self._document
        traits = yield from session.find_traits()
        if not traits.is_small_without_reasoning:
            return False
        if not (yield from session.can_prefill()):
            return False
        for target in targets_in(document):
            location = _suspect_value(target)
            if location and target.location in self._asked and location not in self._tried:
                self._tried.add(location)
                value = yield from _ValueSearch(self._asker, document, target, location).run()
                if value is not MISSING:
                    document.put({location: value}, {location: target.reason})
                elif self._needs_all and target.is_single_value:
                    raise Stop(NOT_REPAIRED)  # No later repair would ask for this value.
                return True
        return False


def _suspect_value(target: Target) -> Location | None:
    """Return the location of the scalar to resample for a target, or None if there is none."""
    if target.is_single_value:
        return target.location
    if not isinstance(target.value, dict):
        return None
    for key, value in target.value.items():
        if value and isinstance(value, str) and _find_word(value, target.reason):
            return (*target.location, key)
    return None


def _find_word(word: str, text: str) -> re.Match[str] | None:
    """Find the first place where `word` is a whole word of `text`, and does not follow a dot."""
    return re.search(rf"(?<![\w.]){re.escape(word)}(?!\w)", text)


def _suspect_span(text: str, reason: str) -> range | None:
    """Return the offsets of the word that a reason names, in the JSON `text` of a value.

    Returns None if the reason names no part of the value, or only all of it.
    """
    for quoted, last in _NAMED_IN_REASON.findall(reason):
        found = _find_word(quoted or last, text)
        if found and len(found[0]) < len(text.strip(' "')):
            return range(*found.span())
    return None


class _ValueSearch:
    """A best-first search over the model's other ways to write one refused value."""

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
        """The document's JSON up to the value, which every call prefills."""
        self._refused = whole[value.start : value.end]
        """The JSON of the refused value."""
        # Without a string's opening quote, the model may begin another kind of value.
        is_text = isinstance(value.data, str)
        self._opening = whole[len(self._before) : value.start + 1] if is_text else ""
        self._frontier = Frontier({self._opening: 0.0})

    def run(self) -> Program[Any]:
        """Try the likeliest forks, and return the first value that passes, or `MISSING`."""
        length = estimate_tokens(self._refused) + POLICY.call_overhead_tokens
        tokens_left = POLICY.max_resampling_lengths * length
        while (fork := self._frontier.take()) and fork.logprob >= POLICY.min_resampling_logprob:
            prefix, logprob = fork
            if _ANY_VALUE.whole(prefix):  # The fork ends the value, so it needs no call.
                value, _ = yield from self._judge(prefix)
            elif tokens_left > 0:
                self._asker.session.extend_defaults(queries=1)
                call = yield from self._asker.send(self._request(prefix))
                tokens_left -= (
                    len(call.choices) or call.tokens().output
                ) + POLICY.call_overhead_tokens
                text = prefix + call.text
                value, reason = yield from self._judge(text)
                self._grow(call, prefix, logprob, _suspect_span(text, reason))
            else:
                break
            if value is not MISSING:
                return value
        return MISSING

    def _request(self, prefix: str) -> CallSpec:
        """Return the request to complete the value from `prefix`, and to list the alternatives."""
        # The first call writes the refused value again, to get the alternatives to its tokens.
        # It can stop after the suspect span, because no later fork is of use.
        span = _suspect_span(self._refused, self._target.reason)
        needed = self._refused[: span.stop + 1] if span else self._refused

        def is_whole(reply: str) -> bool:
            text = prefix + reply
            if prefix == self._opening and span and text.lstrip().startswith(needed):
                return True
            return _ANY_VALUE.whole(text) is not None

        first = self._asker.first
        return replace(
            first,
            prompt=first.prompt.with_prefill(self._before + prefix),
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
        """Check the value in some JSON text. Return `(value, "")`, or `(MISSING, reason)`."""
        document = self._document
        target = self._target
        value = only_value(_ANY_VALUE.whole(text) or "")
        edits = {self._location: value}
        if empties(document.at(self._location), value) or value is MISSING:
            return MISSING, target.reason
        is_relabelled = relabels_unit(document.at(self._location), value, document.judge.request)
        if is_relabelled or copied_siblings(document, edits):
            return MISSING, target.reason
        inner = self._location[len(target.location) :]
        refused = yield from document.trial({target.location: edited(target.value, {inner: value})})
        if refused:
            return MISSING, refused[target.location]
        return value, ""

    def _grow(self, call: Call, text: str, logprob: float, span: range | None) -> None:
        """Add a fork for each alternative token in a call that continued the prefix `text`.

        `span` is the word of the value that the check's reason names, if it names one. A fork after
        that word would keep it, so none is added. A fork inside the word is favoured: its rank
        leaves out the probability of the tokens that the call wrote before it.
        """
        prefix_logprob = logprob
        for choice in call.choices:
            if span and len(text) > span.stop:
                break
            is_suspect = span and len(text + choice.token) > span.start
            base_logprob = prefix_logprob if is_suspect else logprob
            self._frontier.grow(_ANY_VALUE, text, base_logprob, [choice])
            text += choice.token
            logprob += choice.logprob
