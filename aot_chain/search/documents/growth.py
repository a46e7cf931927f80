"""What `stream` shows of a document while it is written."""

from collections import Counter
from collections.abc import Container
from contextlib import suppress
from typing import Any, Literal, get_args, get_origin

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
    whole, and so does a list or an object that has a check or a validator of its own."""

    def __init__(self, root: Part, judge: Judge) -> None:
        self._root, self._judge = root, judge
        self._shown, self._seen = _Open(), Counter[Any]()

    def _grows(self, location: Location) -> bool:
        part = self._root.at(location)
        is_judged = not part or part in self._judge.checks or part.is_judged_whole
        return not (isinstance(location[-1], int) or is_judged)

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
        most = part.parent.keyword("maxItems") if part.parent else None
        if isinstance(location[-1], int) and most is not None and location[-1] >= most:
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
            return _built(self._root, self._shown, self._judge.checks)
        return None


def _built(part: Part | None, holder: _Open, checked: Container[Part]) -> Any:
    """In the user's type. A field that has yet to come is None or an empty list, if it is
    required or its default is `checked`."""
    values: Any = list(holder.values()) if holder.is_list else dict(holder)
    for key, value in () if holder.is_list else holder.items():
        if isinstance(value, _Open):
            values[key] = _built(part and part.child(key), value, checked)
    if not isinstance(part, TypedPart):
        return values
    for owner in part.owners():
        if issubclass(owner, RootModel):
            return owner.model_construct(values)
        fields = getattr(owner, "model_fields", None) or owner.__dataclass_fields__
        named = {str(part.fields[key].name): v for key, v in values.items() if key in part.fields}
        if not all(name in fields and _may_hold(fields[name], named[name]) for name in named):
            continue  # It is another member of a union.
        is_model = issubclass(owner, BaseModel)
        for name in fields.keys() & part.fields.keys() - named.keys():
            if not (is_model and part.fields[name].is_optional) or part.fields[name] in checked:
                named[name] = [] if part.fields[name].takes("array") else None
        if is_model:
            return owner.model_construct(**named)
        built = object.__new__(owner)
        for name, value in named.items():
            object.__setattr__(built, name, value)
        return built
    return values


def _may_hold(field: Any, value: Any) -> bool:
    kind = getattr(field, "annotation", None) or field.type
    return get_origin(kind) is not Literal or value in get_args(kind)
