"""What `stream` shows of a document while it is written."""

from collections import Counter
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, RootModel

from aot_chain.checks.judge import Judge
from aot_chain.checks.parts import Part, TypedPart
from aot_chain.effects import Program, Run
from aot_chain.notations.scanner import MISSING, Location


class _Open(dict[Any, Any]):
    """An object that is still growing, or a list by its indices."""

    is_list = False


class Growth:
    """It holds only values that have passed their validators and checks. A list's item comes
    whole, and so does a list or an object that has a check of its own."""

    def __init__(self, root: Part, judge: Judge) -> None:
        self._root, self._judge = root, judge
        self._shown, self._seen = _Open(), Counter[Any]()

    def _grows(self, location: Location) -> bool:
        return (
            not isinstance(location[-1], int) and self._root.at(location) not in self._judge.checks
        )

    def add(self, location: Location, data: Any) -> Program[Any]:
        """Take a value that has closed. Returns the output so far, if that has changed."""
        part = self._root.at(location)
        if (
            not location
            or not part
            or not all(self._grows(location[:n]) for n in range(1, len(location)))
        ):
            return None
        if data and isinstance(data, dict | list) and self._grows(location):
            return None
        value = (yield from self._judge.read(part, data, self._seen)).value
        if value is MISSING:
            return None
        holder = self._shown
        for key in location[:-1]:
            holder = holder.setdefault(key, _Open())
        holder.is_list = isinstance(last := location[-1], int)
        while (
            isinstance(last, int) and holder and next(reversed(holder)) >= last
        ):  # It backtracked.
            holder.popitem()
        holder[last] = value
        return (yield Run(self._output))

    def _output(self) -> Any:
        with suppress(Exception):  # A model's own code may not take half an object.
            return _built(self._root, self._shown)
        return None


def _built(part: Part | None, holder: _Open) -> Any:
    """In the user's type. A required field that has yet to come is None, or an empty list."""
    values: Any = list(holder.values()) if holder.is_list else dict(holder)
    for key, value in () if holder.is_list else holder.items():
        values[key] = _built(part and part.child(key), value) if isinstance(value, _Open) else value
    if not isinstance(part, TypedPart):
        return values
    for owner in part.owners():
        if issubclass(owner, RootModel):
            return owner.model_construct(values)
        fields = getattr(owner, "model_fields", None) or owner.__dataclass_fields__
        named = {str(part.fields[key].name): v for key, v in values.items() if key in part.fields}
        if not named.keys() <= fields.keys():  # It is another member of a union.
            continue
        is_model = issubclass(owner, BaseModel)
        for name in fields.keys() & part.fields.keys() - named.keys():
            if not (is_model and part.fields[name].is_optional):
                named[name] = [] if part.fields[name].takes("array") else None
        if is_model:
            return owner.model_construct(**named)
        built = object.__new__(owner)
        for name, value in named.items():
            object.__setattr__(built, name, value)
        return built
    return values
