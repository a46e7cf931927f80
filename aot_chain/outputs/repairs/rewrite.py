"""The repair of a document that was refused as a whole."""

from itertools import islice
from typing import Any

from aot_chain import templates
from aot_chain.checks.parts import Part
from aot_chain.effects import Program
from aot_chain.notations.scanner import MISSING, format_location, value_at
from aot_chain.outputs.asking import Asker
from aot_chain.outputs.changes import edited
from aot_chain.outputs.document import Document
from aot_chain.outputs.repairs.losses import empties
from aot_chain.outputs.repairs.targets import targets_in
from aot_chain.policy import POLICY
from aot_chain.text import estimate_tokens, one_line


class Rewrite:
    """Has the model write the whole document again. Each value that it changes is recorded."""

    def __init__(self, asker: Asker, document: Document, plan: Part | None) -> None:
        """`plan` is the part of the schema that is a plan's list, if there is one."""
        self._asker = asker
        self._document = document
        self._plan = plan

    def attempt(self) -> Program[bool]:
        """Ask for the whole document again. Return False if no target is the whole document."""
        document = self._document
        if all(target.location for target in targets_in(document)):
            return False
        traits = yield from self._asker.session.find_traits()
        faults = islice(document.faults.items(), POLICY.max_values_per_repair)
        lines = (
            f"- {format_location(at)}: {reason}" if at else f"- {reason}" for at, reason in faults
        )
        note = templates.fill("output_whole", faults="\n".join(lines))
        tokens = estimate_tokens(one_line(document.data))
        request = self._asker.repair_request(document.data, note, tokens, asks_for="$")
        reply = yield from self._asker.ask(request)
        data = self._with_plan(reply.data)
        if self._is_a_document(data) and not (traits.is_small and empties(document.data, data)):
            merged = yield from self._keeping_what_passed(data)
            document.rewrite(merged)
        else:
            yield from self._asker.reject(reply)
        return True

    def _keeping_what_passed(self, new: Any) -> Program[Any]:
        """Merge a rewritten document with the old fields that the model had no reason to change.

        If only some keys were refused, such as an unknown one, the others stay as they were. An
        optional field that the reply leaves out stays too, if the document passes with it.
        """
        document = self._document
        old = document.data
        if document.objection or not (isinstance(old, dict) and isinstance(new, dict)):
            return new
        # These are top-level keys. None represents a fault of the whole document.
        refused = {location[0] if location else None for location in document.faults}
        passed = {k: v for k, v in old.items() if k not in refused and document.root.child(k)}
        only_keys_were_refused = refused <= old.keys()
        merged = (new | passed) if only_keys_were_refused else (passed | new)
        if merged == new or (yield from document.trial({(): merged})):
            return new
        return merged

    def _with_plan(self, data: Any) -> Any:
        """Return a reply's data with the plan's current steps added, if the reply left them out."""
        if not (self._plan and self._plan.route and isinstance(data, dict)):
            return data
        location = self._plan.location_in(self._document.data)
        if value_at(data, location) is not MISSING:
            return data
        return edited(data, {location: self._document.at(location)})

    def _is_a_document(self, data: Any) -> bool:
        """Return whether a reply's data is a whole document, and not just some of its fields.

        A reply that lacks a required field would lose data if it replaced the document.
        """
        root = self._document.root
        if not isinstance(data, dict):
            return data is not MISSING and (root.takes("array") or not root.takes("object"))
        required = (
            part
            for part in root.fields.values()
            if not (part.is_optional or part.is_of_one_member or part.is_nested)
        )
        has_known_key = any(
            root.child(key) or self._document.at((key,)) is not MISSING for key in data
        )
        return has_known_key and all(part.key_in(data) in data for part in required)
