"""Editing JSON data without changing the original, and listing how two versions differ."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from aot_chain.checks.schemas import identity
from aot_chain.notations.scanner import MISSING, Location, format_location, value_at
from aot_chain.text import one_line

Edits = Mapping[Location, Any]
"""The new value at each location. `MISSING` removes a value."""


class Difference(NamedTuple):
    location: Location
    old: Any
    new: Any


def shown(location: Location, data: Any) -> str:
    """Return a value with its path, as in `names[1]: "Ada"`."""
    return f"{format_location(location)}: {'' if data is MISSING else one_line(data)}".strip()


def edited(data: Any, edits: Edits) -> Any:
    """Return a copy with all the edits made at once. Unchanged parts are shared."""
    if () in edits:
        return edits[()]
    below: dict[Any, dict[Location, Any]] = defaultdict(dict)
    for location, value in edits.items():
        below[location[0]][location[1:]] = value
    changed = {key: edited(value_at(data, (key,)), inner) for key, inner in below.items()}
    if not changed:
        return data
    if isinstance(data, list):
        items = (changed.get(index, item) for index, item in enumerate(data))
        return [item for item in items if item is not MISSING]
    fields = (data if isinstance(data, dict) else {}) | changed
    return {key: value for key, value in fields.items() if value is not MISSING}


def differences(old: Any, new: Any, at: Location = ()) -> Iterator[Difference]:
    """Yield each value that was changed, removed or added, at its location in `old`."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from differences(old.get(key, MISSING), new.get(key, MISSING), (*at, key))
    elif isinstance(old, list) and isinstance(new, list):
        yield from _list_differences(old, new, at)
    elif identity(old) != identity(new):
        yield Difference(at, old, new)


def _list_differences(old: list[Any], new: list[Any], at: Location) -> Iterator[Difference]:
    """Walk both lists in step, in linear time. Items that only one list has are the changes."""
    old_keys = [identity(item) for item in old]
    new_keys = [identity(item) for item in new]
    spare = Counter(old_keys)
    spare.subtract(new_keys)  # Positive for an item that was removed, and negative for a new one.
    here = there = 0
    is_reordered = False
    while here < len(old) or there < len(new):
        is_equal = old_keys[here : here + 1] == new_keys[there : there + 1]
        is_removed = not is_equal and here < len(old) and spare[old_keys[here]] > 0
        is_added = not is_equal and there < len(new) and spare[new_keys[there]] < 0
        before = after = MISSING
        location = (*at, here)
        if is_removed:
            before = old[here]
            spare[old_keys[here]] -= 1
            here += 1
        if is_added:
            after = new[there]
            spare[new_keys[there]] += 1
            there += 1
        if is_removed or is_added:
            yield from differences(before, after, location)
        else:
            is_reordered |= not is_equal
            here += 1
            there += 1
    if is_reordered:
        yield Difference(at, old, new)
