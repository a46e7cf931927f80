"""The repair of refused values, lists and objects, many in one call.

The model sees its document and the reasons, and replies with an object that has a key for each
refused part. Only those parts are taken from the reply, even if it is a whole document, so the
values that passed cannot change.

Suppose that the document is `{"names": ["Ada", "Grase"], "year": 19}`, and "Grase" and 19 are
refused. The request's schema has the keys `names_1` and `year`, and the reply
`{"names_1": "Grace", "year": 1952}` repairs both. A model that is not small may also write null,
which removes a list item or an optional field that it cannot repair.
"""

from collections.abc import Container
from dataclasses import replace
from typing import Any

from aot_chain import templates
from aot_chain.checks.parts import Part
from aot_chain.effects import Program
from aot_chain.notations.scanner import MISSING, Location, format_location
from aot_chain.outputs.asking import Asker, Reply
from aot_chain.outputs.changes import edited, shown
from aot_chain.outputs.document import Document
from aot_chain.outputs.repairs.losses import copied_siblings, empties
from aot_chain.outputs.repairs.targets import Target, by_key, reply_schema, targets_in, values_in
from aot_chain.policy import POLICY
from aot_chain.search.call import MIN_CACHED_PROMPT_TOKENS, CallSpec
from aot_chain.search.signals import Stop
from aot_chain.text import clip, estimate_tokens, one_line

_OUTPUT_PRICE = 6
"""What providers charge for an output token, as a rough multiple of what their cache saves on a
prompt token. It decides whether a repair rewrites the whole document in order to keep the cache."""


class BatchRepair:
    """Asks for all the refused and unwritten values, in one call for each batch of them."""

    def __init__(
        self, asker: Asker, document: Document, plan: Part | None, tried: Container[Location]
    ) -> None:
        """`tried` holds the locations that a small model has been asked for one at a time. `plan`
        is the part of the schema that is a plan's list, if there is one."""
        self._tried = tried
        self._asker = asker
        self._document = document
        self._plan = plan
        self._is_first_request = True
        self._fruitless = 0
        """The number of attempts in a row that changed nothing."""
        self._copies: set[Location] = set()
        """The locations at which the latest reply only copied another item of the same list."""

    def attempt(self) -> Program[bool]:
        """Ask for each batch of targets, and apply the replies. Return False if none is asked."""
        session = self._asker.session
        traits = yield from session.find_traits()
        targets = targets_in(self._document)
        # Do not ask a small model again for a value that it has failed on: it would invent one.
        targets = [t for t in targets if not (t.is_single_value and t.location in self._tried)]
        if not targets or (
            traits.is_small_without_reasoning and self._fruitless >= POLICY.max_fruitless_replies
        ):
            return False
        size = POLICY.max_values_per_repair
        batches = [by_key(targets[at : at + size]) for at in range(0, len(targets), size)]
        if self._is_first_request:
            session.extend_defaults(queries=len(batches) - 1)
        edits: dict[Location, Any] = {}
        try:
            for batch in batches:
                # Small models write null for values that they could have repaired.
                offers_null = not traits.is_small
                request = self._request(batch, offers_null, is_only_batch=len(batches) == 1)
                self._is_first_request = False
                reply = yield from self._asker.ask(request)
                taken = self._take(reply, batch)
                if taken is None:
                    yield from self._asker.reject(reply)
                    break
                edits |= taken
                self._document.unwritten = []
        except Stop:  # The earlier batches are kept.
            yield from self._apply(edits, targets)
            raise
        before = self._document.data
        yield from self._apply(edits, targets)
        if self._document.data is before:
            self._fruitless += 1
        else:
            self._fruitless = 0
        return True

    # The request

    def _request(
        self, batch: dict[str, Target], offers_null: bool, is_only_batch: bool
    ) -> CallSpec:
        """Return the request for one batch. `offers_null` lets the model remove a value."""
        asker = self._asker
        document = self._document
        asks_for = " ".join(format_location(target.location) for target in batch.values())
        if self._is_first_request and is_only_batch and self._is_cache_worth_keeping():
            return self._whole_document_request(batch, asks_for)
        schema = self._schema(batch, offers_null)
        lines = [self._note_line(key, t, offers_null) for key, t in batch.items() if t.reason]
        if lines:
            note = templates.fill("output_patch", faults="\n".join(lines))
        else:
            assert self._plan
            path = format_location(self._plan.location_in(document.data))
            note = templates.fill("plan_other_fields", plan=path, schema=one_line(schema))
            asks_for = ""  # Older recordings of this call have no `asks_for`.
        old = [target.value for target in batch.values() if target.value is not MISSING]
        # A stronger model costs more, so it is not sent the items that have passed.
        is_nested = all(target.location[1:] for target in batch.values())
        shows_all = is_only_batch and not (asker.session.is_escalated and is_nested)
        request = asker.repair_request(
            document.data if shows_all else self._excerpt(batch),
            note,
            estimate_tokens(one_line(old)),
            asks_for,
        )
        first = asker.first.structured
        assert first
        given = None if first.given is None else schema
        return replace(
            request, structured=first._replace(schema=schema, given=given, original=first.schema)
        )

    def _is_cache_worth_keeping(self) -> bool:
        """Return whether to ask for the whole document, so that the prompt stays cached.

        The schema is part of what a provider caches, so a repair's own schema misses the cache.
        After a long prompt, writing the document again can cost less than that miss.
        """
        session = self._asker.session
        if not session.spent or session.is_escalated or self._document.unwritten:
            return False
        first = session.spent[0]
        is_cached = session.traits.caches_with_schema or first.cached or first.cache_written
        is_long = first.input >= max(MIN_CACHED_PROMPT_TOKENS, _OUTPUT_PRICE * first.output)
        return bool(is_cached and is_long and not session.traits.calls_are_cheap)

    def _whole_document_request(self, batch: dict[str, Target], asks_for: str) -> CallSpec:
        """Return a request for the corrected document, under the first request's schema."""
        lines = (f"- {_shown(target)}. Reason: {target.reason}." for target in batch.values())
        note = templates.fill("output_in_place", faults="\n".join(lines))
        data = self._document.data
        return self._asker.repair_request(
            data, note, estimate_tokens(one_line(data)), f"$ {asks_for}"
        )

    def _excerpt(self, batch: dict[str, Target]) -> dict[str, Any]:
        """Return the objects that hold a batch's values, to show in place of a long document."""
        holders = (
            target.location[:-1] if isinstance(target.location[-1], str) else target.location
            for target in batch.values()
        )
        return {format_location(at): self._document.at(at) for at in holders if at[1:]}

    def _schema(self, batch: dict[str, Target], offers_null: bool) -> dict[str, Any]:
        """Return the schema of a reply that has one field for each target in a batch."""
        fields: dict[str, Any] = {}
        required: list[str] = []
        for key, target in batch.items():
            fields[key] = target.part.schema
            if offers_null and self._removed_by_null(target):
                fields[key] = {"anyOf": [target.part.schema, {"type": "null"}]}
            if target.reason or not target.part.is_optional:
                required.append(key)
        return reply_schema(fields, required, self._document.root)

    def _note_line(self, key: str, target: Target, offers_null: bool) -> str:
        """Return the line that tells the model a target's key, its value and why it was refused."""
        line = templates.fill(
            "output_refused", key=one_line(key), value=_shown(target), reason=target.reason
        )
        if target.location in self._copies:
            line += " " + templates.text("output_copied")
        if offers_null and (removed := self._removed_by_null(target)):
            line += " " + templates.fill("output_may_go", path=format_location(removed))
        return line

    def _removed_by_null(self, target: Target) -> Location | None:
        """Return the location that is removed if the model writes null for a target.

        That is the target itself if it is optional, or else the nearest member of a list or a
        mapping that holds it. Returns None if a null removes nothing.
        """
        if not target.reason or (target.part.takes("null") and target.value is not None):
            return None  # The target was not refused, or null is an ordinary value for it.
        if target.part.key is not None and target.part.each and target.value not in (None, MISSING):
            return None  # The list or mapping is refused, but its members may all be right.
        for length, part in reversed(list(enumerate(target.part.route, 1))):
            if part.is_optional and (part is target.part or part.key is None):
                return target.location[:length]
        return None

    # The reply

    def _take(self, reply: Reply, batch: dict[str, Target]) -> dict[Location, Any] | None:
        """Return the requested values that a reply holds, or None if the reply is of no use."""
        data = reply.data
        old = self._document.data
        edits = values_in(data, batch, self._document)
        is_patch = isinstance(data, dict) and data.keys() <= batch.keys()
        is_used_whole = is_patch or data is MISSING or edited(old, edits) == data
        if reply.call.is_from_earlier_release and not is_used_whole:
            raise LookupError(
                "the recorded repair also changes values that had passed, which this release does "
                "not allow: record it again"
            )
        return edits if edits or is_patch else None

    def _apply(self, edits: dict[Location, Any], targets: list[Target]) -> Program[None]:
        """Put the replies' values in the document, except for those that would lose data."""
        document = self._document
        traits = self._asker.session.traits
        offers_null = not traits.is_small
        values: dict[Location, Any] = {}
        removals: dict[Location, str] = {}
        reasons: dict[Location, str] = {}
        for target in targets:
            if target.location not in edits:
                continue
            value = edits[target.location]
            if not offers_null and empties(target.value, value):
                continue
            if value is None and offers_null and (removed := self._removed_by_null(target)):
                removals[removed] = target.reason
            elif value is not None or target.part.takes("null"):
                values[target.location] = value
                if target.reason:
                    reasons[target.location] = target.reason
        self._copies = copied_siblings(document, values)
        values = {at: value for at, value in values.items() if at not in self._copies}
        if traits.is_small_without_reasoning and reasons:
            # Keep the original until a repair passes, because failed tries drift away from it.
            refused = yield from document.trial(values)
            values = {at: v for at, v in values.items() if at not in refused or at not in reasons}
        document.put(values, reasons)
        document.drop({at: why for at, why in removals.items() if document.at(at) is not MISSING})


def _shown(target: Target) -> str:
    """Return a target's path and value for a note, shortened if they are long."""
    return clip(shown(target.location, target.value), 300)
