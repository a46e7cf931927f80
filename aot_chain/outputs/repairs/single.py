"""The repair of one value at a time, for a small model.

Shown its whole document and a reason, a small model mostly copies the refused value. It does far
better if the value and the reason are all that it sees, after a few generic examples. But some
checks compare a value with the request, so one of the tries shows the request too.

Suppose that a check refuses "12 March" because it is not an ISO date. The first try shows only that
text and that reason, and asks for `{"fixed": ...}`. If the answer is "03-12", which is refused too,
the second try also shows the request, where the model can find the year.

A try that is refused is discarded. The document keeps the model's first value until a try passes.
"""

from collections import Counter
from collections.abc import Hashable
from dataclasses import replace
from typing import Any, NamedTuple

from aot_chain import templates
from aot_chain.checks.schemas import identity
from aot_chain.effects import Program
from aot_chain.notations.scanner import MISSING, Location, format_location
from aot_chain.outputs.answers import answer_in
from aot_chain.outputs.asking import Asker
from aot_chain.outputs.document import Document
from aot_chain.outputs.repairs.losses import (
    copied_siblings,
    copies_example,
    empties,
    has_other_length,
    relabels_unit,
)
from aot_chain.outputs.repairs.targets import Target, by_key, reply_schema, targets_in, values_in
from aot_chain.policy import POLICY
from aot_chain.search.call import CallSpec, Structured
from aot_chain.search.prompt import Prompt
from aot_chain.search.signals import Stop
from aot_chain.text import estimate_tokens, one_line

_KEY = "fixed"
"""The only field of the reply, which holds the repaired value."""


class _Try(NamedTuple):
    """One prompt for repairing a value. We use several, because each fails on different values."""

    wording: str
    """The name of the template that states the value and the reason."""
    examples: str
    """The name of the template that lists the generic examples."""
    shows_request: bool = False
    """Whether the prompt includes the user's request."""
    follows_up: bool = False
    """Whether to repair the latest refused try instead of the first value, as when a shortened text
    is still too long."""


_FIRST = _Try("value_problem", "value_first_examples")
_WITH_REQUEST = _Try("value_rule", "value_examples", shows_request=True)
_SECOND = _Try("value_problem", "value_second_examples")
_REWORDED = _Try("value_rule", "value_more_examples")
_FOLLOW_UP = _Try("value_problem", "value_more_examples", follows_up=True)


def _tries_for(value: Any) -> tuple[_Try, ...]:
    """Return the prompts to try for a refused value, in order. Short text gets the most."""
    if isinstance(value, dict | list):
        return (_WITH_REQUEST,)
    if not isinstance(value, str):
        # Without the request, a model makes a number up: a price of -7 becomes 0.
        return _WITH_REQUEST, _REWORDED._replace(shows_request=True)
    if estimate_tokens(value) > POLICY.short_value_tokens:
        return _WITH_REQUEST, _WITH_REQUEST._replace(wording="value_problem", shows_request=False)
    return _FIRST, _WITH_REQUEST, _SECOND, _REWORDED, _FOLLOW_UP


class SingleValueRepair:
    """Asks a small model for each refused value in a call of its own, with several prompts."""

    def __init__(self, asker: Asker, document: Document) -> None:
        self._asker = asker
        self._document = document
        self.tries = Counter[Location]()
        """The number of tries that have been made at each location."""
        self._latest_refused: dict[Location, Target] = {}
        """The latest refused try at each location that differs from the first value."""

    def attempt(self) -> Program[bool]:
        """Make the next try at each refused value, and keep those that pass.

        Returns False if the model is not small, no value has a try left, or the user's budget does
        not cover one query for each.
        """
        session = self._asker.session
        traits = yield from session.find_traits()
        if not traits.is_small_without_reasoning:
            return False
        targets = list(filter(self._has_tries_left, targets_in(self._document)))
        has_queries = session.user_budget.queries is None or session.queries_left >= len(targets)
        if not (targets and has_queries):
            return False
        answers: dict[Hashable, Any] = {}
        edits: dict[Location, Any] = {}
        try:
            for target in targets:
                edits[target.location] = yield from self._ask(target, answers)
        except Stop:
            yield from self._keep_what_passes(edits, targets)
            raise
        yield from self._keep_what_passes(edits, targets)
        return True

    def _has_tries_left(self, target: Target) -> bool:
        has_value = target.location and target.value not in (MISSING, None)
        return bool(has_value) and self.tries[target.location] < len(_tries_for(target.value))

    def _ask(self, target: Target, answers: dict[Hashable, Any]) -> Program[Any]:
        """Return the value from the model's next try at a target, or `MISSING` if there is none.

        `answers` caches the replies of this attempt, so that equal questions share one call.
        """
        kind = _tries_for(target.value)[self.tries[target.location]]
        self.tries[target.location] += 1
        shown = self._latest_refused.get(target.location) if kind.follows_up else target
        if shown is None:
            return MISSING
        question = (kind, shown.part, identity(shown.value), shown.reason)
        if question not in answers:
            self._asker.session.extend_defaults(queries=1)
            call = yield from self._asker.send(self._request(kind, shown))
            data = answer_in(call.visible_text) if call.ending == "stop" else MISSING
            keys = by_key([target]) | {_KEY: target}
            answers[question] = values_in(data, keys, self._document).get(target.location, MISSING)
        return answers[question]

    def _request(self, kind: _Try, target: Target) -> CallSpec:
        """Return the request for one try, which shows the examples, the value and the reason."""
        instruction = templates.text("value_instruction")
        request = templates.fill(kind.wording, value=one_line(target.value), reason=target.reason)
        first = self._asker.first
        if kind.shows_request:
            instruction = f"{first.prompt.instruction}\n\n{instruction}".strip()
            request = f"{first.prompt.request}\n\n{request}".lstrip()
        schema = reply_schema({_KEY: target.part.schema}, [_KEY], self._document.root)
        return replace(
            first,
            prompt=Prompt(instruction, request, _examples(kind)),
            stands_alone=not kind.shows_request,
            structured=Structured(schema),
            size=2 * estimate_tokens(one_line(target.value)) + POLICY.step_tokens // 2,
            limit="step",
            asks_for=f"{format_location(target.location)}, try {self.tries[target.location]}",
        )

    def _keep_what_passes(self, edits: dict[Location, Any], targets: list[Target]) -> Program[None]:
        """Apply the tries that lose no data and pass the checks, and remember the refused ones."""
        document = self._document
        by_location = {target.location: target for target in targets}
        edits = {
            at: new for at, new in edits.items() if self._is_plausible_repair(by_location[at], new)
        }
        copies = copied_siblings(document, edits)
        edits = {at: new for at, new in edits.items() if at not in copies}
        refused = (yield from document.trial(edits)) if edits else {}
        self._asker.user_texts.update(refused.values())
        for at, reason in refused.items():
            self._latest_refused[at] = by_location[at]._replace(value=edits.pop(at), reason=reason)
        document.put(edits, {at: by_location[at].reason for at in edits})

    def _is_plausible_repair(self, target: Target, new: Any) -> bool:
        """Return whether a new value differs from the old, in none of the ways in `losses.py`."""
        old = target.value
        if new is MISSING or identity(new) == identity(old):
            return False
        if empties(old, new) or has_other_length(old, new):
            return False
        request = self._document.judge.request
        is_copied = copies_example(old, new, target.reason, request)
        return not (is_copied or relabels_unit(old, new, request))


def _examples(kind: _Try) -> tuple[tuple[str, str], ...]:
    """Return a try's generic examples, as pairs of a question and its answer.

    Each line of their template has the form `value | reason | repaired value`.
    """
    turns = []
    for line in templates.text(kind.examples).splitlines():
        value, reason, repaired = line.split(" | ")
        question = templates.fill(kind.wording, value=one_line(value), reason=reason)
        turns.append((question, one_line({_KEY: repaired})))
    return tuple(turns)
