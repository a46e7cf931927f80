"""The `drop` baseline: remove the values that the checks refuse, and make no further call.

A check on a whole list refuses the list, and does not say which item is wrong. Removing the whole
list would make this baseline unfairly weak. So the list is rebuilt item by item, and each item that
makes a passing list fail is left out. If a check forbids repeats, `["a", "b", "a", "c"]` is tried
as `["a"]`, `["a", "b"]`, `["a", "b", "a"]` and `["a", "b", "c"]`. Only the second "a" is removed.
"""

from collections.abc import Callable
from typing import Any

from aot_chain.checks.parts import Reasons
from aot_chain.notations.scanner import Location
from aot_chain.outputs.changes import edited
from aot_chain.outputs.document import Document

_MAX_ITEMS_TRIED = 200
"""The longest refused list whose items are tried one by one. Each try checks the whole document."""

FindFaults = Callable[[Any], Reasons]
"""Checks a document's data, and returns the reason for each refusal by its location."""


def drop_refused(document: Document, find_faults: FindFaults) -> None:
    """Remove the refused values from a document, as far as its schema allows."""
    while True:
        faults = Reasons()
        for location, reason in find_faults(document.data).items():
            faults |= _items_to_blame(document, location, find_faults) or {location: reason}
        not_removed = document.drop(faults)
        if not_removed == faults:
            return


def _items_to_blame(document: Document, refused: Location, find_faults: FindFaults) -> Reasons:
    """Return the list items, such as repeats, whose removal would make a refused value pass.

    The value at the location `refused` is a list, or an object whose lists are tried in turn. The
    result maps each such item's location to the reason, and is empty if no such items are found.
    """
    value = document.at(refused)
    candidates = [(*refused, key) for key in value] if isinstance(value, dict) else [refused]
    for location in candidates:
        items = document.at(location)
        if isinstance(items, list) and len(items) <= _MAX_ITEMS_TRIED:
            culprits = _culprits_in_list(document, refused, location, find_faults)
            if culprits:
                return culprits
    return {}


def _culprits_in_list(
    document: Document, refused: Location, list_location: Location, find_faults: FindFaults
) -> Reasons:
    """Rebuild a list item by item, and return the items that make the value at `refused` fail.

    The list, at `list_location`, is that value or one of its fields. An item is blamed only if the
    value passed before that item was added. The result maps each blamed item's location to the
    reason, and is empty if the value still fails without those items.
    """
    kept: list[Any] = []
    culprits = Reasons()
    passes = False
    for index, item in enumerate(document.at(list_location)):
        try:
            shortened = edited(document.data, {list_location: [*kept, item]})
            reason = find_faults(shortened).get(refused)
        except Exception:  # The user's checks may raise when they get only a part of the list.
            passes = False
            reason = "it could not be checked"
        if passes and reason:
            culprits[*list_location, index] = reason
        else:
            kept.append(item)
            passes = reason is None
    return culprits if passes else {}
