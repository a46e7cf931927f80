"""The dropping baseline: remove what the checks refuse, and make no further call."""

from collections.abc import Callable
from typing import Any

from aot_chain.checks.parts import Reasons
from aot_chain.notations.scanner import Location
from aot_chain.outputs.changes import edited
from aot_chain.outputs.document import Document

_MOST_TRACED = 200
"""Items of a refused list that are tried one by one. Each try checks the whole document."""

FindFaults = Callable[[Any], Reasons]


def drop_refused(document: Document, find_faults: FindFaults) -> None:
    """Remove the refused values from a document, as far as its schema allows."""
    while True:
        faults = Reasons()
        for location, reason in find_faults(document.data).items():
            faults |= _traced(document, location, find_faults) or {location: reason}
        if document.drop(faults) == faults:
            return


def _traced(document: Document, refused: Location, find_faults: FindFaults) -> Reasons:
    """Return the items without which a refused list would pass, such as its repeats."""
    value = document.at(refused)
    holders = [(*refused, key) for key in value] if isinstance(value, dict) else [refused]
    for holder in holders:
        items = document.at(holder)
        may_trace = isinstance(items, list) and len(items) <= _MOST_TRACED
        if may_trace and (culprits := _culprits(document, refused, holder, find_faults)):
            return culprits
    return {}


def _culprits(
    document: Document, refused: Location, holder: Location, find_faults: FindFaults
) -> Reasons:
    kept: list[Any] = []
    culprits = Reasons()
    passes = False
    for index, item in enumerate(document.at(holder)):
        try:
            reason = find_faults(edited(document.data, {holder: [*kept, item]})).get(refused)
        except Exception:  # The user's code may not take a list that is cut short.
            passes, reason = False, "it could not be checked"
        if passes and reason:
            culprits[*holder, index] = reason
        else:
            kept.append(item)
            passes = reason is None
    return culprits if passes else {}
