"""What `stream` shows of a document while the model writes it.

A streamed value cannot be taken back, so it is shown only once every rule that could refuse it has
passed. A list or an object grows member by member, unless it has a check or a validator of its
own, or is a union or a tuple. In that case it comes whole, and if it is the whole document, only
the final answer is shown.

Suppose that there is a check on `names[*]`, and the reply is `{"names": ["Ada", "Grase", "Bo"]}`.
The stream shows `names=["Ada"]`, skips the refused "Grase", and shows `names=["Ada", "Bo"]`. The
final output, after the repair, has all three names.
"""

import inspect
from collections.abc import Container
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, RootModel

from aot_chain.checks.concurrency import side_by_side
from aot_chain.checks.judge import Judge
from aot_chain.checks.memo import Seen
from aot_chain.checks.parts import Part
from aot_chain.checks.typed_parts import TypedPart
from aot_chain.effects import Emit, Program, Run
from aot_chain.notations.scanner import MISSING, Location
from aot_chain.outputs.document import Document, ancestors


class _OpenContainer(dict[Any, Any]):
    """The shown members of an object or a list that is still growing. A list's keys are indices."""

    is_list = False


class GrowingOutput:
    """Checks each value of a reply as it closes, and emits a partial output of those that pass."""

    def __init__(self, root: Part, judge: Judge) -> None:
        self._root = root
        self._judge = judge
        checks = [check for listed in judge.checks.values() for check in listed]
        self._has_async_checks = any(map(inspect.iscoroutinefunction, checks))
        self.clear()

    def clear(self) -> None:
        """Forget what has been shown, because the model starts again."""
        self._shown = _OpenContainer()
        self._seen = Seen()
        self._waiting: list[tuple[Location, Part, Any]] = []
        """The location, the part and the JSON of each value that has closed but is not checked."""

    def add(self, location: Location, data: Any) -> Program[None]:
        """Queue a value that has closed, if it may be shown, and `flush` once enough are queued."""
        part = self._root.at(location)
        if part and self._may_show(location, part, data):
            self._waiting.append((location, part, data))
        # Values come one at a time, so async checks can overlap only if some values wait. The
        # first value does not wait, so that the stream begins promptly.
        is_gathering = self._has_async_checks and self._shown
        batch_size = self._judge.concurrency if is_gathering else 1
        if len(self._waiting) >= batch_size:
            yield from self.flush()

    def flush(self) -> Program[None]:
        """Check the values that are waiting, and emit the output after each that passes."""
        waiting = self._waiting
        self._waiting = []
        values = yield from side_by_side(
            [self._checked_value(part, data) for _, part, data in waiting]
        )
        for (location, _, _), value in zip(waiting, values, strict=True):
            if value is not MISSING:
                self._insert(location, value)
                piece = yield Run(self._partial_output)
                if piece is not None:
                    yield Emit("", (), piece)

    def _checked_value(self, part: Part, data: Any) -> Program[Any]:
        """Return one value in the user's type after any `Drop` or `Replace`, or `MISSING`."""
        judgement = yield from self._judge.read(part, data, self._seen)
        if not (judgement.replacements or judgement.drops):
            return judgement.value
        alone = Document(part, self._judge, data)
        yield from alone.check()
        return alone.value

    def _may_show(self, location: Location, part: Part, data: Any) -> bool:
        """Return whether a value that has closed can be judged, and shown, ahead of the rest."""
        holders = (location[:length] for length in range(len(location)))
        if not location or not all(map(self._grows, holders)) or part.needs_its_siblings:
            return False
        if not all(map(self._has_right_kind_of_key, (location, *ancestors(location)))):
            return False
        if data and isinstance(data, dict | list) and self._grows(location):
            return False  # Its members have been shown.
        max_items = part.parent.keyword("maxItems") if part.parent else None
        key = location[-1]
        is_beyond_limit = isinstance(key, int) and max_items is not None and key >= max_items
        return not is_beyond_limit

    def _has_right_kind_of_key(self, location: Location) -> bool:
        """Return False if the model is writing an object for a list, or a list for an object."""
        holder = self._root.at(location[:-1])
        if not (location and holder):
            return True
        return holder.takes("array" if isinstance(location[-1], int) else "object")

    def _grows(self, location: Location) -> bool:
        """Return whether the list or object at a location is shown member by member."""
        part = self._root.at(location)
        if not part or part in self._judge.checks or part.is_judged_whole:
            return False
        kinds = [variant for variant in part.variants if variant.get("type", "null") != "null"]
        if len(kinds) > 1 or part.keyword("prefixItems") or part.keyword("patternProperties"):
            return False  # A member's rules depend on its place, or on the other members.
        is_list_item = bool(location) and isinstance(location[-1], int)
        return not is_list_item

    def _insert(self, location: Location, value: Any) -> None:
        """Add a value to those shown. A list's item replaces any shown at its index or later."""
        *keys, last = location
        holder = self._shown
        for key in keys:
            holder = holder.setdefault(key, _OpenContainer())
        holder.is_list = isinstance(last, int)
        while holder.is_list and holder and next(reversed(holder)) >= last:
            holder.popitem()  # A plan has backtracked.
        holder[last] = value

    def _partial_output(self) -> Any:
        """Return the values shown so far in the user's type, or None if it cannot be built yet."""
        with suppress(Exception):  # The code of the user's class may fail on a partial object.
            output = _built(self._root, self._shown, self._judge.checks)
            return None if output is MISSING else output
        return None


def _built(part: Part | None, holder: _OpenContainer, checked: Container[Part]) -> Any:
    """Return a growing list or object in the user's type.

    Returns `MISSING` for a list that is still below its `minItems`, and for an object that has
    nothing to show. `checked` holds the parts that have a check.
    """
    values: Any
    if holder.is_list:
        values = list(holder.values())
        if part and len(values) < (part.keyword("minItems") or 0):
            return MISSING
    else:
        values = {}
        for key, value in holder.items():
            if isinstance(value, _OpenContainer):
                value = _built(part.child(key) if part else None, value, checked)
            if value is not MISSING:
                values[key] = value
        if not values:
            return MISSING
    if isinstance(part, TypedPart):
        for owner in part.owners():
            if (instance := _instance(owner, part, values, checked)) is not None:
                return instance
    return values


def _instance(owner: Any, part: TypedPart, values: Any, checked: Container[Part]) -> Any:
    """Build an instance of `owner`, a pydantic model or a dataclass, without validating it.

    Returns None if the values belong to another member of a union. A field that has not arrived is
    set to None or to an empty list. The exception is a pydantic model's optional field with no
    check, which keeps its default.
    """
    if issubclass(owner, RootModel):
        return owner.model_construct(values)
    fields = getattr(owner, "model_fields", None) or owner.__dataclass_fields__
    named = {}
    for key in filter(part.fields.get, values):
        name = part.fields[key].name_in(owner)
        if name is None:
            return None
        named[name] = values[key]
    is_model = issubclass(owner, BaseModel)
    for name in fields.keys() & part.fields.keys() - named.keys():
        field = part.fields[name]
        if not (is_model and field.is_optional) or field in checked:
            named[name] = [] if field.takes("array") else None
    if is_model:
        return owner.model_construct(**named)
    instance = object.__new__(owner)
    for name, value in named.items():
        object.__setattr__(instance, name, value)
    return instance
