"""Replies that would pass a check by losing data, and so are not repairs.

The easiest ways to pass a check are to repeat an item that has passed it, and to write nothing.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable
from typing import Any

from aot_chain.checks.parts import Part
from aot_chain.checks.schemas import identity
from aot_chain.notations.scanner import MISSING, Location
from aot_chain.outputs.changes import Edits, edited
from aot_chain.outputs.document import Document
from aot_chain.text import letters, one_line

_QUANTITY = re.compile(r"(\d[\d.,]*) ?([mckKMGT]?)(m|g|l|L|s|B|W|Wh|Hz)\b")
"""A number, a metric prefix and a unit."""


def empties(old: Any, new: Any) -> bool:
    """Return whether a new value is empty where the old one was not, or has emptied a list."""
    if isinstance(old, dict) and isinstance(new, dict) and new:
        inside = (key for key, value in old.items() if isinstance(value, dict | list))
        return any(empties(old[key], new.get(key)) for key in inside)
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        pairs = zip(old, new, strict=True)
        return any(empties(item, other) for item, other in pairs if isinstance(item, dict | list))
    return _is_empty(new) and not _is_empty(old)


def has_other_length(old: Any, new: Any) -> bool:
    """Return whether a list has gained or lost items, other than by losing its repeats."""
    if not (isinstance(old, list) and isinstance(new, list)):
        return False
    return len(new) != len(old) and set(map(identity, new)) != set(map(identity, old))


def copies_example(old: Any, new: Any, reason: str, request: Any) -> bool:
    """Return whether a value is an example that the reason gives, as in "use grams, like 250 g".

    A reason may also name the right value, so only one counts that brings other digits, and that
    the request does not hold.
    """
    if not isinstance(new, str) or new not in reason:
        return False
    has_other_digits = Counter(filter(str.isdigit, new)) - Counter(one_line(old))
    return bool(has_other_digits) and letters(new) not in letters(str(request).replace("\\n", ""))


def relabels_unit(old: Any, new: Any, request: Any) -> bool:
    """Return whether a number stays while its metric prefix changes, as from "3 km" to "3 m".

    Small models do this when they are asked to convert. It is right only if the request says so.
    """
    if not (isinstance(old, str) and isinstance(new, str)):
        return False
    before, after = _prefixes(old), _prefixes(new)
    changed = [key for key in before.keys() & after.keys() if before[key] != after[key]]
    return any(_prefixes(str(request)).get(key) != after[key] for key in changed)


def _prefixes(text: str) -> dict[tuple[str, str], str]:
    found = _QUANTITY.findall(text)
    return {(number, unit.lower()): prefix.lower() for number, prefix, unit in found}


def _is_empty(value: Any) -> bool:
    return value in (None, MISSING, [], {}) or (isinstance(value, str) and not value.strip())


def copied_siblings(document: Document, edits: Edits) -> set[Location]:
    """Return the edits that would turn a list's item into a copy of another item."""
    by_list: dict[Location, dict[int, dict[Location, Any]]] = defaultdict(lambda: defaultdict(dict))
    for location, value in edits.items():
        for depth, key in reversed(list(enumerate(location))):
            if isinstance(key, int):
                by_list[location[:depth]][key][location[depth + 1 :]] = value
                break
    copies = set()
    for holder, by_index in by_list.items():
        part = document.root.at(holder)
        if part and not _must_repeat(part):
            for index in _copied_items(document.at(holder), by_index):
                copies |= {(*holder, index, *inner) for inner in by_index[index]}
    return copies


def _must_repeat(part: Part) -> bool:
    """Return whether equal items are to be expected: in a tuple, or among a few listed values."""
    each = part.each
    if each is None or part.keyword("prefixItems"):
        return True
    return bool(each.keyword("enum")) or each.keyword("type") == "boolean"


def _copied_items(items: list[Any], by_index: dict[int, dict[Location, Any]]) -> list[int]:
    untouched = Counter(identity(item) for index, item in enumerate(items) if index not in by_index)
    sources: dict[Hashable, str] = {}
    copies = []
    for index, edits in by_index.items():
        new = edited(items[index], edits)
        key, old_letters = identity(new), _letters(items[index])
        if old_letters == _letters(new) or untouched[key] > 1:
            continue  # It is the same item in another form, or this list has repeats as data.
        if untouched[key] or sources.setdefault(key, old_letters) != old_letters:
            copies.append(index)
    return copies


def _letters(item: Any) -> str:
    return letters(one_line(item))
