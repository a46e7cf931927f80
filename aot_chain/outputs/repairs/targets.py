"""The parts of a document that a repair asks for, and the keys under which it asks."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from aot_chain.checks.parts import Part, Reasons
from aot_chain.checks.schemas import explain, identity, with_definitions
from aot_chain.notations.scanner import MISSING, Location, spelt, value_at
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
            key = re.sub(r"\W+", "_", spelt(location), flags=re.ASCII).strip("_")[-_LONGEST_KEY:]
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
    values = {}
    for key, target in targets.items():
        if isinstance(reply, dict) and key in reply:
            values[target.location] = reply[key]
        elif (value := _value_in_document(reply, document.data, target.location)) is not MISSING:
            values[target.location] = value
    return values


def _value_in_document(reply: Any, old: Any, location: Location) -> Any:
    """Return the value at a location in a whole document, if its lists line up with ours."""
    for depth, index in enumerate(location):
        if isinstance(index, int):
            ours, theirs = value_at(old, location[:depth]), value_at(reply, location[:depth])
            if not isinstance(theirs, list) or len(theirs) != len(ours):
                return MISSING
            if _has_moved(ours, theirs[index], index, location[depth + 1 :]):
                return MISSING
    return value_at(reply, location)


def _has_moved(items: list[Any], new: Any, index: int, inner: Location) -> bool:
    """Return whether a new item, apart from its value at `inner`, is another of the old items."""

    def rest(item: Any) -> Any:
        return identity(edited(item, {inner: MISSING}))

    own = rest(new)
    return own != rest(items[index]) and any(own == rest(item) for item in items)
