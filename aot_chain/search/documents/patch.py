"""Asking again for some values of a document, and putting the reply in their places."""

import re
from collections.abc import Hashable, Mapping
from itertools import islice
from typing import Any

from aot_chain import templates
from aot_chain.checks.judge import Judge
from aot_chain.checks.parts import Part
from aot_chain.checks.schemas import explain, identity, with_definitions
from aot_chain.effects import Program
from aot_chain.notations.scanner import MISSING, Location, spelt
from aot_chain.policy import POLICY
from aot_chain.search.documents.document import Document, shown
from aot_chain.text import clip, estimate_tokens, one_line

_REMOVE, _KEEP = "remove", "keep"
_LONGEST_KEY = 56
"""Providers take a field's name of up to 64 letters, digits and underscores."""


class Patch:
    """One call for all refused values, and for the fields that have yet to be written.

    Its reply is an object with a key for each. A null takes away the least that the schema lets
    go: the value if it may be null or left out, or else the item that it is in.

    A small model copies a refused value and never writes that null. So one that `decides` asks
    only whether each value that could go is to be removed or kept.
    """

    def __init__(self, document: Document, decides: bool = False) -> None:
        self._document, root = document, document.root
        reached = dict.fromkeys(map(self._reachable, [*document.faults, *document.unwritten]))
        self.is_whole = () in reached or len(document.faults) > POLICY.most_patched
        self.keys: dict[str, Location] = {}
        for at in () if self.is_whole else reached:
            if any(at[:n] in reached for n in range(len(at))):
                continue
            key = re.sub(r"\W+", "_", spelt(at), flags=re.ASCII).strip("_")[-_LONGEST_KEY:]
            key = at[0] if len(at) == 1 and isinstance(at[0], str) else key
            while key in self.keys or ((key,) != at and (key in root.fields or key[:1].isdigit())):
                key = f"at_{key}"
            self.keys[key] = at
        may_go = {key: at for key, at in self.keys.items() if self._may_go(at)}
        self.decides = decides and bool(may_go)
        self.keys = may_go if self.decides else self.keys

    def _reachable(self, location: Location) -> Location:
        """The nearest value that can be asked for."""
        while location and (
            not (part := self._document.root.at(location))
            or part.is_nested
            or not isinstance(self._document.at(location[:-1]), dict | list)
            or (isinstance(location[-1], int) and self._document.at(location) is MISSING)
        ):
            location = location[:-1]
        return location

    def _part(self, location: Location) -> Part:
        part = self._document.root.at(location)
        assert part
        return part

    def _may_go(self, location: Location) -> bool:
        return self._reason(location) is not None and self._document.may_go(location)

    @property
    def schema(self) -> dict[str, Any]:
        fields, required = {}, []
        for key, location in self.keys.items():
            part, is_refused = self._part(location), self._reason(location) is not None
            may_go = is_refused and self._document.withdrawn(location) is not None
            fields[key] = {"anyOf": [part.schema, {"type": "null"}]} if may_go else part.schema
            if self.decides:
                fields[key] = {"type": "string", "enum": [_REMOVE, _KEEP]}
            required += [key] if is_refused or not part.is_optional else []
        schema = {"title": "mended", "type": "object", "properties": fields, "required": required}
        return with_definitions(schema, self._document.root.schema)

    @property
    def tokens(self) -> int:
        """About the length of what is to be replaced."""
        values = (self._document.at(at) for at in self.keys.values() or [()])
        return sum(estimate_tokens(one_line(value)) for value in values if value is not MISSING)

    def _reason(self, location: Location) -> str | None:
        inside = {
            at[len(location) :]: why
            for at, why in self._document.faults.items()
            if at[: len(location)] == location
        }
        return explain(inside, POLICY.most_patched) or None

    @property
    def note(self) -> str:
        if self.is_whole:
            faults = islice(self._document.faults.items(), POLICY.most_patched)
            told = (f"- {spelt(at)}: {why}" if at else f"- {why}" for at, why in faults)
            return templates.fill("output_whole", faults="\n".join(told))
        lines = []
        for key, location in self.keys.items():
            if reason := self._reason(location):
                value = clip(shown(location, self._document.at(location)), 300)
                lines.append(
                    templates.fill("output_refused", key=one_line(key), value=value, reason=reason)
                )
                if not self.decides and (gone := self._document.withdrawn(location)):
                    lines[-1] += " " + templates.fill("output_may_go", path=spelt(gone))
        if not lines:
            return templates.fill(
                "plan_other_fields",
                plan=spelt(self._document.written),
                schema=one_line(self.schema),
            )
        wording = "output_decide" if self.decides else "output_patch"
        return templates.fill(wording, faults="\n".join(lines))

    def fits(self, reply: Any) -> bool:
        return not self.is_whole and isinstance(reply, dict) and reply.keys() <= self.keys.keys()

    def apply(self, reply: Mapping[str, Any]) -> None:
        gone = {}
        for key, value in reply.items():
            location, reason = self.keys[key], self._reason(self.keys[key])
            if self.decides and not isinstance(value, dict | list | None):
                if str(value).strip().lower() != _REMOVE:
                    continue
                value = None
            if value is None and self._document.withdrawn(location):
                gone[location] = reason
            else:
                self._document.put(location, value, reason)
        self._document.withdraw(gone)
        if not self.decides:
            self._document.unwritten = []


class Patches:
    """One after another. Where repairs have left a refused value as it was, or have gone on for
    long, the next asks what can go."""

    def __init__(self, document: Document, judge: Judge) -> None:
        self._document, self._judge = document, judge
        self._latest: Patch | None = None
        self._refused = set[Hashable]()
        self._refusals = self._rounds = 0

    def next(self) -> Program[Patch]:
        """After a call that brought no answer, it is the same again."""
        document, earlier = self._document, self._refused
        if self._latest and self._refusals == document.refusals:
            return self._latest
        self._refused = {(why, identity(document.at(at))) for at, why in document.faults.items()}
        is_stuck = bool(earlier & self._refused) or self._rounds >= POLICY.patient_rounds
        if decides := is_stuck and self._rounds > 0:
            yield from document.trace_faults_to_items(self._judge)
        self._refusals, self._rounds = document.refusals, 0 if decides else self._rounds + 1
        self._latest = Patch(document, decides)
        return self._latest
