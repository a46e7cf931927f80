"""Editing JSON data without changing the original, and listing how two versions differ."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from aot_chain.checks.schemas import identity
from aot_chain.notations.scanner import MISSING, Location, format_location, value_at
from aot_chain.text import one_line

Edits = Mapping[Location, Any]
"""A mapping from locations to their new values. `MISSING` removes a value."""


class Difference(NamedTuple):
    """One value that differs between two versions. It is `MISSING` in a version that lacks it."""

    location: Location
    old: Any
    new: Any


def shown(location: Location, data: Any) -> str:
    """Return a value with its path, as in `names[1]: "Ada"`."""
    return f"{format_location(location)}: {'' if data is MISSING else one_line(data)}".strip()


def edited(data: Any, edits: Edits) -> Any:
    """Return a copy of JSON data with all the edits made at once. Unchanged parts are shared."""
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
    """Yield the items that only one list has, and also the whole lists if their order differs.

    From `[a, b, c]` to `[a, x, c]`, the change is from `b` to `x` at index 1. From `[a, b, c]` to
    `[b, c]`, the only change is the removal of `a`, although the other items have moved.
    """
    old_keys = [identity(item) for item in old]
    new_keys = [identity(item) for item in new]
    surplus = Counter(old_keys)
    surplus.subtract(new_keys)  # Positive for a removed item, and negative for an added one.
    old_at = new_at = 0  # The lists are walked in step, which takes linear time.
    is_reordered = False
    while old_at < len(old) or new_at < len(new):
        is_equal = old_keys[old_at : old_at + 1] == new_keys[new_at : new_at + 1]
        is_removed = not is_equal and old_at < len(old) and surplus[old_keys[old_at]] > 0
        is_added = not is_equal and new_at < len(new) and surplus[new_keys[new_at]] < 0
        before = after = MISSING
        location = (*at, old_at)
        if is_removed:
            before = old[old_at]
            surplus[old_keys[old_at]] -= 1
            old_at += 1
        if is_added:
            after = new[new_at]
            surplus[new_keys[new_at]] += 1
            new_at += 1
        if is_removed or is_added:
            yield from differences(before, after, location)
        else:
            is_reordered |= not is_equal
            old_at += 1
            new_at += 1
    if is_reordered:
        yield Difference(at, old, new)
