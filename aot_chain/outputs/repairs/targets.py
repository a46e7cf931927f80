"""The parts of a document that a repair asks for, and the keys under which it asks.

A repair does not ask for the whole document. It turns the document's faults into targets, gives
each target a key, and takes only those values from the reply. For a refused `items[3].name`, the
model is asked for `{"items_3_name": ...}`.

Some models reply with the whole document anyway, and may have reordered its lists. A value is then
read from its location in that reply, but only if the item at that index is still the same item.
"""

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
"""The most characters of a path that are kept in its key. Providers accept up to 64 in a field's
name, and the key may still get a prefix or a suffix."""


class Target(NamedTuple):
    """One value that a repair asks the model to write: a scalar, a list or an object."""

    location: Location
    part: Part
    value: Any
    """The current JSON of the value, or `MISSING` if the model has left it out."""
    reason: str
    """Why the value was refused. Empty for a field that the model has not been asked for yet."""

    @property
    def is_single_value(self) -> bool:
        """Whether the target is a string, a number or a boolean inside the document."""
        return bool(self.location) and isinstance(self.value, str | int | float)


def targets_in(document: Document) -> list[Target]:
    """Return a target for each refused or unwritten value in a document.

    If one such value lies inside another, only the outer one is a target, with the reasons of both.
    """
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
        Target(location, part, document.at(location), explain(faults, POLICY.max_values_per_repair))
        for location, faults in inside.items()
        if (part := document.root.at(location))
    ]


def _requestable(document: Document, location: Location) -> Location:
    """Return the innermost location, at or around this one, that the model can be asked for.

    The schema must describe that location, and the JSON must have a place for its value.
    """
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
        key = _preferred_key(target)
        while key in keyed or not key:
            key = f"{key}_{len(keyed)}"
        keyed[key] = target
    return keyed


def _preferred_key(target: Target) -> str:
    """Return a top-level field's own name, or else a name made from the target's path.

    A name made from a path differs from every top-level field, and does not begin with a digit.
    """
    location = target.location
    if len(location) == 1 and isinstance(location[0], str):
        return location[0]
    name = re.sub(r"\W+", "_", format_location(location), flags=re.ASCII).strip("_")
    key = name[-_LONGEST_KEY:] or "value"
    while key in target.part.root.fields or key[0].isdigit():
        key = f"at_{key}"
    return key


def reply_schema(fields: dict[str, Any], required: list[str], root: Part) -> dict[str, Any]:
    """Return the schema of an object whose fields are parts of the document's schema."""
    schema = {"title": "mended", "type": "object", "properties": fields, "required": required}
    return with_definitions(schema, root.schema)


def values_in(reply: Any, targets: dict[str, Target], document: Document) -> dict[Location, Any]:
    """Return the new value that a reply gives for each target, by the target's location.

    The reply may hold a value under the target's key, or at its location in a whole document.
    """
    whole = _WholeReply(reply, document)
    values = {}
    for key, target in targets.items():
        if isinstance(reply, dict) and key in reply:
            values[target.location] = reply[key]
        elif (value := whole.value_at(target.location)) is not MISSING:
            values[target.location] = value
    return values


_Mask = frozenset[Location]
"""The refused locations inside one item of a list, relative to that item."""


class _WholeReply:
    """Reads values from a reply that is a whole document, and may have reordered a list.

    An item is recognised by its values that have passed, so the refused ones are masked out.
    """

    def __init__(self, reply: Any, document: Document) -> None:
        self._reply = reply
        self._document = document
        self._masks: dict[Location, set[Location]] = defaultdict(set)
        """The refused locations inside each list item that has any, by the item's location."""
        for location in document.faults:
            for depth, key in enumerate(location, 1):
                if isinstance(key, int):
                    self._masks[location[:depth]].add(location[depth:])
        self._items_by_list: dict[Location, dict[_Mask, set[Hashable]]] = {}

    def value_at(self, location: Location) -> Any:
        """Return the reply's value at a location, or `MISSING` if it may be another item's."""
        for depth, key in enumerate(location, 1):
            if isinstance(key, int) and not self._lines_up(location[:depth]):
                return MISSING
        return value_at(self._reply, location)

    def _lines_up(self, item: Location) -> bool:
        """Return whether the reply's item at this location can be taken for the document's.

        It cannot if the reply's list has another length, or has moved another item to this index.
        """
        reply_list = value_at(self._reply, item[:-1])
        if not isinstance(reply_list, list):
            return False
        if len(reply_list) != len(self._document.at(item[:-1])):
            return False
        new = value_at(self._reply, item)
        mask = frozenset(self._masks.get(item, ()))
        if _masked_identity(new, mask) == _masked_identity(self._document.at(item), mask):
            return True
        known = self._items_of(item[:-1])
        return not any(_masked_identity(new, mask) in items for mask, items in known.items())

    def _items_of(self, holder: Location) -> dict[_Mask, set[Hashable]]:
        """Return the keys that identify a list's items, grouped by the mask of each item.

        An item that is refused as a whole has nothing to identify it, and is left out.
        """
        if holder not in self._items_by_list:
            known: dict[_Mask, set[Hashable]] = defaultdict(set)
            for index, item in enumerate(self._document.at(holder)):
                mask = frozenset(self._masks.get((*holder, index), ()))
                if () not in mask:
                    known[mask].add(_masked_identity(item, mask))
            self._items_by_list[holder] = known
        return self._items_by_list[holder]


def _masked_identity(item: Any, mask: _Mask) -> Hashable:
    """Return a key for comparing items, which ignores the locations in `mask`."""
    return identity(edited(item, dict.fromkeys(mask, MISSING)))
