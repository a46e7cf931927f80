"""Measures how closely an output matches the data's answer.

Comparing the JSON directly is too strict. The user gets the same object whether the model writes 5
or "5" for an integer, or leaves out a field that has a default. So values are compared in a
canonical form. A document is split into facts, each of which is a scalar field or an item of a
list, and the score is the F1 of the two documents' facts.

    output   {"year": "2001", "names": ["Bob", "Ann", "met"]}   4 facts
    answer   {"year": 2001, "names": ["Ann", "Bob"]}            3 facts

These documents share 3 facts, so their match is 2 * 3 / (4 + 3), or 0.86.
"""

from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import suppress
from typing import Any

from pydantic_core import to_jsonable_python

from aot_chain.checks.parts import Part
from aot_chain.checks.schemas import identity
from aot_chain.notations.scanner import MISSING, Location


def values_in(data: Any, at: Location = ()) -> Iterator[tuple[Location, Any]]:
    """Yield JSON data itself and every value nested in it, each with its location."""
    yield at, data
    if isinstance(data, dict):
        for key, inner in data.items():
            yield from values_in(inner, (*at, key))
    elif isinstance(data, list):
        for index, inner in enumerate(data):
            yield from values_in(inner, (*at, index))


def with_defaults(part: Part | None, data: Any) -> Any:
    """Return JSON data with the schema's defaults filled in for missing fields, at any depth.

    `part` is the schema of `data`. If it is None, the data is returned unchanged.
    """
    if part and isinstance(data, list):
        return [with_defaults(part.each, item) for item in data]
    if not (part and isinstance(data, dict)):
        return data
    defaults = {}
    for field in part.fields.values():
        name = field.key_in(data)
        if name in data or field.is_of_one_member:
            continue
        default = field.keyword("default")
        if default is not None:
            defaults[name] = default
    return {key: with_defaults(part.child(key), value) for key, value in (data | defaults).items()}


class Likeness:
    """Compares JSON outputs for one request by the values they parse to, not by their spelling."""

    def __init__(self, root: Part, request: Any, plan: Part | None) -> None:
        """Prepare to compare outputs of the schema `root`, whose validators receive `request`.

        `plan` is the schema of the output's list of steps, whose order matters, or None.
        """
        self.root = root
        self._request = request
        self._plan = plan

    def canonical(self, part: Part | None, data: Any) -> Hashable:
        """Return a hashable form of the JSON value `data` that is equal for equivalent values.

        `part` is the value's schema, or None if it is unknown. "5" and 5 are equivalent if the
        schema reads them alike. So are a field that is null, an empty list or absent, and lists
        that differ only in order, unless they are plans or tuples.
        """
        if isinstance(data, dict):
            fields = self._fields(part, data)
            return frozenset((key, self.canonical(field, value)) for key, field, value in fields)
        if isinstance(data, list):
            return frozenset(Counter(self._items(part, data)).items())
        if part and not (part.parent and part.parent.keyword("prefixItems")):
            with suppress(Exception):  # A validator may raise when the sibling fields are absent.
                value = part.read(data, self._request).value
                if value is not MISSING:
                    return identity(to_jsonable_python(value))
        return identity(data)

    def match(self, output: Any, answer: Any) -> float:
        """Return the F1 of an output's fields and list items against those of the right answer."""
        output_facts = Counter(self._facts(self.root, with_defaults(self.root, output)))
        answer_facts = Counter(self._facts(self.root, with_defaults(self.root, answer)))
        total = output_facts.total() + answer_facts.total()
        if not total:  # An empty output matches an empty answer, but a missing output does not.
            return float(output is not None)
        return 2 * (output_facts & answer_facts).total() / total

    def _facts(self, part: Part | None, data: Any, at: Location = ()) -> Iterator[Hashable]:
        """Yield the units that `match` counts: each scalar field and list item of JSON `data`.

        Each is a pair of a location and a canonical value. A list item is one unit, even if it is
        an object. `part` is the schema of `data`, and `at` is its location in the whole output.
        """
        if isinstance(data, dict):
            for key, field, value in self._fields(part, data):
                yield from self._facts(field, value, (*at, key))
        elif isinstance(data, list):
            yield from ((at, item) for item in self._items(part, data))
        elif data is not None:
            yield at, self.canonical(part, data)

    def position(self, container: Part | None, key: str | int) -> str | int | None:
        """Return `key`, an item's index, if the order of its list matters, and otherwise None.

        `container` is the list's schema. Order matters only in a plan's steps and in a tuple.
        """
        if container and (container is self._plan or container.keyword("prefixItems")):
            return key
        return None

    def _items(self, part: Part | None, items: list[Any]) -> Iterator[Hashable]:
        """Yield the canonical form of each item of a list, with its index if the order matters."""
        for index, item in enumerate(items):
            item_part = part.each if part else None
            yield self.position(part, index), self.canonical(item_part, item)

    @staticmethod
    def _fields(part: Part | None, data: dict[str, Any]) -> Iterator[tuple[str, Part | None, Any]]:
        """Yield the name, schema part and value of each field of an object that is compared.

        Null values and empty lists are skipped. So are unknown keys, if the schema lists the
        object's fields. A field that was written under an alias gets its usual name.
        """
        for key, value in data.items():
            field = part.child(key) if part else None
            if value in (None, []):
                continue
            if field:
                yield field.key or key, field, value
            elif not (part and part.fields):
                yield key, None, value
