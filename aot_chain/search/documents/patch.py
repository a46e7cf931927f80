"""Asking again for some values of a document, and putting the reply in their places."""

import re
from bisect import bisect
from collections.abc import Collection, Hashable, Mapping, Sequence
from itertools import accumulate, islice
from typing import Any

from aot_chain import templates
from aot_chain.checks.judge import Judge
from aot_chain.checks.parts import Part
from aot_chain.checks.schemas import explain, identity, with_definitions
from aot_chain.effects import Program
from aot_chain.notations.scanner import MISSING, Location, scan, spelt
from aot_chain.policy import POLICY
from aot_chain.search.call import Choice
from aot_chain.search.documents.document import Document, shown
from aot_chain.text import clip, estimate_tokens, one_line

_REMOVE, _KEEP = "remove", "keep"
_MOST_WORDS = 50
"""Of one text, that are looked for in a source which may be long."""
_LONGEST_KEY = 56
"""Providers take a field's name of up to 64 letters, digits and underscores."""


class Patch:
    """One call for all refused values, and for the fields that have yet to be written.

    Its reply is an object with a key for each. A null takes away the least that the schema lets
    go: the value if it may be null or left out, or else the item that it is in.

    Small models misuse that null: one never writes it, and another writes it for what it could
    mend. So they are not offered it. One that `decides` asks only whether each `doubtful` value
    that could go is to be removed or kept.
    """

    def __init__(
        self, document: Document, doubtful: Collection[Location], offers_null: bool
    ) -> None:
        self._document, root, self._offers_null = document, document.root, offers_null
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
        asked = {at[:n] for at in doubtful for n in range(1, len(at) + 1)}
        may_go = {key: at for key, at in self.keys.items() if at in asked and self._may_go(at)}
        self.decides = bool(may_go)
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

    def _goes_by_null(self, location: Location) -> Location | None:
        is_offered = self._offers_null and not self.decides
        return self._document.withdrawn(location) if is_offered else None

    @property
    def schema(self) -> dict[str, Any]:
        fields, required = {}, []
        for key, location in self.keys.items():
            part, is_refused = self._part(location), self._reason(location) is not None
            may_go = is_refused and self._goes_by_null(location)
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
                if gone := self._goes_by_null(location):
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

    def weighed(self, reply: Mapping[str, Any], choices: Sequence[Choice], least: float) -> Any:
        """With each value removed whose removal the model found at least so likely. To keep one is
        only the first step to a redraw, which few survive, so the likelier word does not decide."""
        starts = [0, *accumulate(len(choice.token) for choice in choices)]
        removed = {}
        for value in scan("".join(choice.token for choice in choices))[1]:
            for _, _, others in choices[
                bisect(starts, value.start) - 1 : bisect(starts, value.start + 1)
            ]:
                words = (other.strip(' "') for other, chance in others if chance >= least)
                if value.data == _KEEP and any(
                    word[2:] and _REMOVE.startswith(word) for word in words
                ):
                    removed[value.location[0]] = _REMOVE
        return {**reply, **removed}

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


def _is_made_up(value: Any, source: str) -> bool:
    """Whether it holds a text with no more than half of its words in the source."""
    if isinstance(value, dict | list):
        inside = value.values() if isinstance(value, dict) else value
        return any(_is_made_up(inner, source) for inner in inside)
    words = re.findall(r"[^\W_]+", value.casefold())[:_MOST_WORDS] if isinstance(value, str) else []
    return bool(words) and 2 * sum(word in source for word in words) <= len(words)


class Patches:
    """One after another. Where repairs have left a refused value as it was, or have gone on for
    long, the next asks what can go.

    Asked to mend what it has made up, a small model makes up something that passes. So on the
    user's own server, where a call is cheap, it is first asked if that, or a repeat, can go.
    """

    def __init__(self, document: Document, judge: Judge, source: str) -> None:
        self._document, self._judge, self._source = document, judge, source.casefold()
        self._latest: Patch | None = None
        self._refused, self._decided = set[Hashable](), set[Hashable]()
        self._refusals = self._rounds = 0
        self.is_stuck = False

    def next(self, is_local: bool) -> Program[Patch]:
        """After a call that brought no answer, it is the same again."""
        document, earlier = self._document, self._refused
        if self._latest and self._refusals == document.refusals:
            return self._latest
        self._refused = {(why, identity(document.at(at))) for at, why in document.faults.items()}
        is_stuck = bool(earlier & self._refused) or self._rounds >= POLICY.patient_rounds
        self.is_stuck = is_stuck and self._rounds > 0
        doubtful = (yield from self._doubtful()) if is_local and not self.is_stuck else []
        if self.is_stuck:
            yield from document.trace_faults_to_items(self._judge)
        doubted = document.faults if self.is_stuck else doubtful
        self._latest = Patch(document, doubted, offers_null=not is_local)
        self._refusals = document.refusals
        self._rounds = 0 if self.is_stuck or self._latest.decides else self._rounds + 1
        return self._latest

    def _doubtful(self) -> Program[list[Location]]:
        """The refused values that are made up, and the items that repeat one, if they are new."""
        document, found = self._document, []
        before = dict(document.faults)
        if any(isinstance(document.at(at), list) for at in before):
            yield from document.trace_faults_to_items(self._judge)
        for at in document.faults:
            value = document.at(at)
            if at in before:
                is_doubtful = not isinstance(value, list) and _is_made_up(value, self._source)
            else:
                is_doubtful = isinstance(document.at(at[:-1]), list) and at[:-1] in before
            found += [at] if is_doubtful and identity(value) not in self._decided else []
        if not found:
            document.faults = before
        self._decided.update(identity(document.at(at)) for at in found)
        return found
