"""The parts of a document that a repair asks for, and the keys under which it asks."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

from aot_chain.checks.parts import Part, Reasons
from aot_chain.checks.schemas import explain, identity, with_definitions
from aot_chain.notations.scanner import MISSING, Location, format_location, value_at
from aot_chain.outputs.changes import edited
from aot_chain.outputs.document import Document, ancestors
from aot_chain.policy import POLICY

_LONGEST_KEY = 56
"""Providers take a field's name of up to 64 letters, digits and underscores."""


class Target(NamedTuple):
    location: Location
    part: Part
    value: Any
    """It is `MISSING` if the model has left the value out."""
    reason: str
    """It is empty for a field that the model has not been asked for yet."""

    @property
    def is_single_value(self) -> bool:
        return bool(self.location) and isinstance(self.value, str | int | float)


def targets_in(document: Document) -> list[Target]:
    """Return the parts to ask for. None of them lies inside another."""
    locations = [*document.faults, *document.unwritten]
    requestable = {location: _requestable(document, location) for location in locations}
    candidates = set(requestable.values())
    inside: dict[Location, Reasons] = defaultdict(dict)
    for location, own in requestable.items():
        outermost = [at for at in (own, *ancestors(own)) if at in candidates][-1]
        faults = inside[outermost]
        if location in document.faults:
            faults[location[len(outermost) :]] = document.faults[location]
    return [
        Target(location, part, document.at(location), explain(faults, POLICY.batch_size))
        for location, faults in inside.items()
        if (part := document.root.at(location))
    ]


def _requestable(document: Document, location: Location) -> Location:
    """Return the nearest value that the schema describes, and that has a place in the JSON."""
    while location:
        part = document.root.at(location)
        has_holder = isinstance(document.at(location[:-1]), dict | list)
        is_absent_item = isinstance(location[-1], int) and document.at(location) is MISSING
        if part and not part.is_nested and has_holder and not is_absent_item:
            break
        location = location[:-1]
    return location


def by_key(targets: Iterable[Target]) -> dict[str, Target]:
    """Give each target the key that the reply will use for it, such as `items_3_name`."""
    keyed: dict[str, Target] = {}
    for target in targets:
        location = target.location
        if len(location) == 1 and isinstance(location[0], str):
            key = location[0]
        else:
            key = re.sub(r"\W+", "_", format_location(location), flags=re.ASCII).strip("_")[
                -_LONGEST_KEY:
            ]
            key = key or "value"
            while key in target.part.root.fields or key[0].isdigit():
                key = f"at_{key}"
        while key in keyed or not key:
            key = f"{key}_{len(keyed)}"
        keyed[key] = target
    return keyed


def reply_schema(fields: dict[str, Any], required: list[str], root: Part) -> dict[str, Any]:
    """Return the schema of an object whose fields are parts of the document's schema."""
    schema = {"title": "mended", "type": "object", "properties": fields, "required": required}
    return with_definitions(schema, root.schema)


def values_in(reply: Any, targets: dict[str, Target], document: Document) -> dict[Location, Any]:
    """Return the requested values that a reply holds, by their keys or in a whole document."""
    whole = _WholeReply(reply, document)
    values = {}
    for key, target in targets.items():
        if isinstance(reply, dict) and key in reply:
            values[target.location] = reply[key]
        elif (value := whole.value_at(target.location)) is not MISSING:
            values[target.location] = value
    return values


_Mask = frozenset[Location]
"""The refused places inside one item of a list."""


class _WholeReply:
    """A reply that is a whole document, in which the model may have reordered a list."""

    def __init__(self, reply: Any, document: Document) -> None:
        self._reply = reply
        self._document = document
        self._masks: dict[Location, set[Location]] = defaultdict(set)
        for location in document.faults:
            for depth, key in enumerate(location, 1):
                if isinstance(key, int):
                    self._masks[location[:depth]].add(location[depth:])
        self._known: dict[Location, dict[_Mask, set[Hashable]]] = {}

    def value_at(self, location: Location) -> Any:
        """Return the value at a location, if the lists around it line up with ours."""
        for depth, key in enumerate(location, 1):
            if isinstance(key, int) and not self._lines_up(location[:depth]):
                return MISSING
        return value_at(self._reply, location)

    def _lines_up(self, item: Location) -> bool:
        """Return False if the list has another length, or another of our items is at this index."""
        theirs = value_at(self._reply, item[:-1])
        if not isinstance(theirs, list) or len(theirs) != len(self._document.at(item[:-1])):
            return False
        new = value_at(self._reply, item)
        mask = frozenset(self._masks.get(item, ()))
        if _without(new, mask) == _without(self._document.at(item), mask):
            return True
        known = self._items_of(item[:-1])
        return not any(_without(new, mask) in items for mask, items in known.items())

    def _items_of(self, holder: Location) -> dict[_Mask, set[Hashable]]:
        """Return what has passed of each item of a list, grouped by what has not."""
        if holder not in self._known:
            known = self._known[holder] = defaultdict(set)
            for index, item in enumerate(self._document.at(holder)):
                mask = frozenset(self._masks.get((*holder, index), ()))
                if () not in mask:
                    known[mask].add(_without(item, mask))
        return self._known[holder]


def _without(item: Any, mask: _Mask) -> Hashable:
    return identity(edited(item, dict.fromkeys(mask, MISSING)))
