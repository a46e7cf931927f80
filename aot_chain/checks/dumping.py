"""Turning a value in the user's types back into JSON that the schema reads.

An ordinary dump may not read back as the same value: a validator would run twice, a secret would
be starred out, and an excluded field would be lost. So wherever part of the value is unchanged, we
use the JSON that the model wrote for it.
"""

from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import Any

from pydantic import BaseModel, RootModel, Secret, SecretBytes, SecretStr, v1
from pydantic_core import to_jsonable_python

from aot_chain.checks.parts import Part, Validate
from aot_chain.checks.snapshots import is_same
from aot_chain.notations.scanner import MISSING, value_at


def is_unchanged(value: Any, earlier: Any) -> bool:
    """Return whether two values are equal and also look alike.

    Equality is not enough: 1.5 equals 1.50 as a `Decimal`, and a time equals itself in any zone.
    """
    if type(value) is not type(earlier) or not is_same(value, earlier):
        return False
    return isinstance(value, set | frozenset) or repr(value) == repr(earlier)


def to_json(
    part: Part | None,
    value: Any,
    earlier: Any = MISSING,
    written: Any = MISSING,
    validate: Validate | None = None,
) -> Any:
    """Return `value`, whose schema is `part`, as JSON. What is unchanged keeps its original JSON.

    `written` is that original JSON, and `earlier` is the value that was read from it. `validate` is
    needed to find the written items of a list that a validator may have sorted.
    """
    if written is not MISSING and is_unchanged(value, earlier):
        return written
    if isinstance(value, RootModel):
        return to_json(part, value.root, getattr(earlier, "root", MISSING), written, validate)
    if isinstance(value, Secret | SecretStr | SecretBytes):
        return to_json(part, value.get_secret_value())
    if part is None:
        return to_jsonable_python(value, by_alias=True)
    if isinstance(value, BaseModel | v1.BaseModel) or is_dataclass(value):
        if type(value) is type(earlier) and isinstance(written, dict):
            return _object_to_json(part, value, earlier, written, validate)
        return _object_to_json(part, value, MISSING, {}, validate)
    if isinstance(value, list | tuple | set | frozenset):
        return _items_to_json(part, value, earlier, written, validate)
    if isinstance(value, Mapping):
        keys = to_jsonable_python(dict.fromkeys(value))
        before = earlier if isinstance(earlier, Mapping) else {}
        data = {}
        for key, (own_key, inner) in zip(keys, value.items(), strict=True):
            old = before.get(own_key, MISSING)
            data[key] = to_json(part.child(key), inner, old, value_at(written, (key,)), validate)
        return data
    return to_jsonable_python(value, by_alias=True)


def _object_to_json(
    part: Part, value: Any, earlier: Any, written: dict[str, Any], validate: Validate | None
) -> Any:
    old_extras = getattr(earlier, "model_extra", None) or {}
    data = {key: inner for key, inner in written.items() if key not in old_extras}
    data |= to_jsonable_python(getattr(value, "model_extra", None) or {})
    for field in dict.fromkeys(part.fields.values()):
        key = field.key_in(written)
        inner, before = field.value_in(value), field.value_in(earlier)
        is_unchanged_default = key not in written and is_unchanged(inner, before)
        if inner is not MISSING and not is_unchanged_default:
            data[key] = to_json(field, inner, before, written.get(key, MISSING), validate)
    return data


def _items_to_json(
    part: Part, items: Any, earlier: Any, written: Any, validate: Validate | None
) -> list[Any]:
    written = written if isinstance(written, list) else []
    if isinstance(earlier, list | tuple) and not part.is_judged_whole:
        values = list(earlier)
    elif validate and part.each:
        values = [validate(part.each, data) for data in written]
    else:
        values = []
    pairs = list(zip(values, written, strict=False))
    known = {repr(value): (value, data) for value, data in pairs}
    result = []
    for index, item in enumerate(items):
        # An item that has been edited is probably still in its place.
        in_place = pairs[index] if index < len(pairs) else (MISSING, MISSING)
        result.append(to_json(part.each, item, *known.get(repr(item), in_place), validate))
    return result


def with_generated_defaults(part: Part | None, value: Any, written: Any) -> Any:
    """Return `written`, the JSON that `value` was read from, plus its `default_factory` values."""
    if part is None or isinstance(value, RootModel):
        return with_generated_defaults(part, value.root, written) if part else written
    if isinstance(written, list) and isinstance(value, list | tuple) and len(value) == len(written):
        pairs = zip(value, written, strict=True)
        return [with_generated_defaults(part.each, *pair) for pair in pairs]
    if not isinstance(written, dict):
        return written
    data = dict(written)
    if part.each and isinstance(value, Mapping):
        for key in written.keys() & value.keys():
            data[key] = with_generated_defaults(part.each, value[key], written[key])
    for field in dict.fromkeys(part.fields.values()):
        key, inner = field.key_in(written), field.value_in(value)
        if key in written:
            data[key] = with_generated_defaults(field, inner, written[key])
        elif field.has_generated_default and inner is not MISSING:
            data[key] = to_json(field, inner)
    return data
