"""Detecting replies that would pass a check by losing data, and so are not repairs.

The easiest ways to pass a check are to repeat an item that has passed it, and to write nothing. If
"Grase" is refused in `["Ada", "Grase"]`, then both "Ada" and "" may pass, and both lose a name. The
repairs use the functions here to discard such values.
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
"""Matches a quantity such as "3 km", with groups for the number, the metric prefix and the unit."""


def empties(old: Any, new: Any) -> bool:
    """Return whether `new` is empty where `old` was not, or has emptied a list or object inside."""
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
    """Return whether a new value only copies an example in the reason, like "use grams: 250 g".

    A reason may also name the right value. So a value counts as a copy only if it has digits that
    the old value lacks, and the request does not contain it.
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
    before = _metric_prefixes(old)
    after = _metric_prefixes(new)
    changed = [key for key in before.keys() & after.keys() if before[key] != after[key]]
    return any(_metric_prefixes(str(request)).get(key) != after[key] for key in changed)


def _metric_prefixes(text: str) -> dict[tuple[str, str], str]:
    """Map the number and unit of each quantity to its prefix: "3 km" gives `{("3", "m"): "k"}`."""
    found = _QUANTITY.findall(text)
    return {(number, unit.lower()): prefix.lower() for number, prefix, unit in found}


def _is_empty(value: Any) -> bool:
    return value in (None, MISSING, [], {}) or (isinstance(value, str) and not value.strip())


def copied_siblings(document: Document, edits: Edits) -> set[Location]:
    """Return the locations of the edits that would turn a list's item into a copy of another."""
    # Group the edits by their innermost list, and then by the index of their item.
    by_list: dict[Location, dict[int, dict[Location, Any]]] = defaultdict(lambda: defaultdict(dict))
    for location, value in edits.items():
        for depth, key in reversed(list(enumerate(location))):
            if isinstance(key, int):
                by_list[location[:depth]][key][location[depth + 1 :]] = value
                break
    copies = set()
    for holder, by_index in by_list.items():
        part = document.root.at(holder)
        if part and not _expects_repeats(part):
            for index in _copied_items(document.at(holder), by_index):
                copies |= {(*holder, index, *inner) for inner in by_index[index]}
    return copies


def _expects_repeats(part: Part) -> bool:
    """Return whether a list may well have equal items: a tuple, or a list of enums or booleans."""
    each = part.each
    if each is None or part.keyword("prefixItems"):
        return True
    return bool(each.keyword("enum")) or each.keyword("type") == "boolean"


def _copied_items(items: list[Any], by_index: dict[int, dict[Location, Any]]) -> list[int]:
    """Return the indices of the items that their edits would make equal to another item.

    `by_index` holds the edits inside each item. The other item may be an unedited one, or an
    earlier edited one that had different text before.
    """
    untouched = Counter(identity(item) for index, item in enumerate(items) if index not in by_index)
    sources: dict[Hashable, str] = {}  # For each new item, the old text that first led to it.
    copies = []
    for index, edits in by_index.items():
        new = edited(items[index], edits)
        key = identity(new)
        old_letters = _letters(items[index])
        if old_letters == _letters(new) or untouched[key] > 1:
            continue  # It is the same item in another form, or this list has repeats as data.
        if untouched[key] or sources.setdefault(key, old_letters) != old_letters:
            copies.append(index)
    return copies


def _letters(item: Any) -> str:
    """Return the letters and digits of an item's JSON, which ignore case and punctuation."""
    return letters(one_line(item))
