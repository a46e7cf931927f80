"""What `stream` shows of a document while the model writes it.

A streamed value cannot be taken back, so it is shown only once every rule that could refuse it has
passed. A list or an object grows member by member, unless it has a check or a validator of its
own, or is a union or a tuple. In that case it comes whole, and if it is the whole document, only
the final answer is shown.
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


class _Open(dict[Any, Any]):
    """An object that is still growing, or a list by its indices."""

    is_list = False


class GrowingOutput:
    def __init__(self, root: Part, judge: Judge) -> None:
        self._root = root
        self._judge = judge
        checks = [check for listed in judge.checks.values() for check in listed]
        self._has_async_checks = any(map(inspect.iscoroutinefunction, checks))
        self.clear()

    def clear(self) -> None:
        """Forget what has been shown, because the model starts again."""
        self._shown = _Open()
        self._seen = Seen()
        self._waiting: list[tuple[Location, Part, Any]] = []

    def add(self, location: Location, data: Any) -> Program[None]:
        """Take a value that has closed, and emit the output so far if the value may be shown."""
        part = self._root.at(location)
        if part and self._may_show(location, part, data):
            self._waiting.append((location, part, data))
        # Values come one at a time, so async checks can overlap only if some values wait.
        is_gathering = self._has_async_checks and self._shown
        if len(self._waiting) >= (self._judge.concurrency if is_gathering else 1):
            yield from self.flush()

    def flush(self) -> Program[None]:
        """Check the values that are waiting, and emit the output after each that passes."""
        waiting, self._waiting = self._waiting, []
        values = yield from side_by_side([self._checked(part, data) for _, part, data in waiting])
        for (location, _, _), value in zip(waiting, values, strict=True):
            if value is not MISSING:
                self._insert(location, value)
                if (piece := (yield Run(self._output))) is not None:
                    yield Emit("", (), piece)

    def _checked(self, part: Part, data: Any) -> Program[Any]:
        judgement = yield from self._judge.read(part, data, self._seen)
        if not (judgement.replacements or judgement.drops):
            return judgement.value
        alone = Document(part, self._judge, data)
        yield from alone.check()
        return alone.value

    def _may_show(self, location: Location, part: Part, data: Any) -> bool:
        holders = (location[:length] for length in range(len(location)))
        if not location or not all(map(self._grows, holders)) or part.needs_its_siblings:
            return False
        if not all(map(self._has_right_kind_of_key, (location, *ancestors(location)))):
            return False
        if data and isinstance(data, dict | list) and self._grows(location):
            return False  # Its members have been shown.
        most = part.parent.keyword("maxItems") if part.parent else None
        return not (isinstance(location[-1], int) and most is not None and location[-1] >= most)

    def _has_right_kind_of_key(self, location: Location) -> bool:
        """Return False if the model is writing an object for a list, or a list for an object."""
        holder = self._root.at(location[:-1])
        if not (location and holder):
            return True
        return holder.takes("array" if isinstance(location[-1], int) else "object")

    def _grows(self, location: Location) -> bool:
        part = self._root.at(location)
        if not part or part in self._judge.checks or part.is_judged_whole:
            return False
        kinds = [variant for variant in part.variants if variant.get("type", "null") != "null"]
        if len(kinds) > 1 or part.keyword("prefixItems") or part.keyword("patternProperties"):
            return False  # A member's rules depend on its place, or on the other members.
        return not (location and isinstance(location[-1], int))

    def _insert(self, location: Location, value: Any) -> None:
        *keys, last = location
        holder = self._shown
        for key in keys:
            holder = holder.setdefault(key, _Open())
        holder.is_list = isinstance(last, int)
        while holder.is_list and holder and next(reversed(holder)) >= last:
            holder.popitem()  # A plan has backtracked.
        holder[last] = value

    def _output(self) -> Any:
        with suppress(Exception):  # A model's own code may not take half an object.
            output = _built(self._root, self._shown, self._judge.checks)
            return None if output is MISSING else output
        return None


def _built(part: Part | None, holder: _Open, checked: Container[Part]) -> Any:
    """Return a growing value in the user's type, or `MISSING` for a list that is too short yet."""
    values: Any
    if holder.is_list:
        values = list(holder.values())
        if part and len(values) < (part.keyword("minItems") or 0):
            return MISSING
    else:
        values = {}
        for key, value in holder.items():
            if isinstance(value, _Open):
                value = _built(part and part.child(key), value, checked)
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
    """Build a model or a dataclass without validation. None if the values are of another class.

    A field that has yet to come is None or an empty list, if it is required or has a check.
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
