"""How like the data's answer an output is."""

from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import suppress
from typing import Any

from pydantic_core import to_jsonable_python

from aot_chain.checks.parts import Part
from aot_chain.checks.schemas import identity
from aot_chain.notations.scanner import MISSING, Location


def values_in(data: Any, at: Location = ()) -> Iterator[tuple[Location, Any]]:
    yield at, data
    if isinstance(data, dict | list):
        for key, inner in data.items() if isinstance(data, dict) else enumerate(data):
            yield from values_in(inner, (*at, key))


def with_defaults(part: Part | None, data: Any) -> Any:
    """With the schema's defaults for what it leaves out."""
    if part and isinstance(data, list):
        return [with_defaults(part.each, item) for item in data]
    if not (part and isinstance(data, dict)):
        return data
    defaults = {
        field.key_in(data): default
        for field in part.fields.values()
        if field.key_in(data) not in data and not field.is_of_one_member
        if (default := field.keyword("default")) is not None
    }
    return {key: with_defaults(part.child(key), value) for key, value in (data | defaults).items()}


class Likeness:
    """Tells which values of one problem's documents are equal for their user."""

    def __init__(self, root: Part, request: Any, plan: Part | None) -> None:
        self.root, self._request, self._plan = root, request, plan

    def essence(self, part: Part | None, data: Any) -> Hashable:
        """Equal for "5" and 5 if the schema reads them alike, for null and an absent field, and
        for lists that differ only in an order that does not count."""
        if isinstance(data, dict):
            fields = self._fields(part, data)
            return frozenset((key, self.essence(field, value)) for key, field, value in fields)
        if isinstance(data, list):
            return frozenset(Counter(self._items(part, data)).items())
        if part and not (part.parent and part.parent.keyword("prefixItems")):
            with suppress(Exception):  # A validator may count on the fields around its own.
                if (value := part.read(data, self._request).value) is not MISSING:
                    return identity(to_jsonable_python(value))
        return identity(data)

    def match(self, given: Any, wanted: Any) -> float:
        """The F1 of their facts."""
        ours, theirs = (
            Counter(self._facts(self.root, with_defaults(self.root, d))) for d in (given, wanted)
        )
        total = ours.total() + theirs.total()
        return 2 * (ours & theirs).total() / total if total else float(given is not None)

    def _facts(self, part: Part | None, data: Any, at: Location = ()) -> Iterator[Hashable]:
        """A document's fields and its lists' items, each of which is right or wrong as a whole."""
        if isinstance(data, dict):
            for key, field, value in self._fields(part, data):
                yield from self._facts(field, value, (*at, key))
        elif isinstance(data, list):
            yield from ((at, item) for item in self._items(part, data))
        elif data is not None:
            yield at, self.essence(part, data)

    def place(self, holder: Part | None, key: str | int) -> str | int | None:
        """An item's index, where that counts: in a plan and in a tuple."""
        return key if holder and (holder is self._plan or holder.keyword("prefixItems")) else None

    def _items(self, part: Part | None, items: list[Any]) -> Iterator[Hashable]:
        for index, item in enumerate(items):
            yield self.place(part, index), self.essence(part and part.each, item)

    @staticmethod
    def _fields(part: Part | None, data: dict[str, Any]) -> Iterator[tuple[str, Part | None, Any]]:
        for key, value in data.items():
            field = part and part.child(key)
            if value not in (None, []) and (field or not (part and part.fields)):
                yield (field and field.key) or key, field, value
