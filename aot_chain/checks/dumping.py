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

from aot_chain.checks.parts import Part
from aot_chain.checks.snapshots import is_same
from aot_chain.notations.scanner import MISSING, value_at


def to_json(part: Part | None, value: Any, earlier: Any = MISSING, written: Any = MISSING) -> Any:
    """Return `value` as JSON data. `earlier` is the value that was read from the JSON `written`."""
    is_comparable = written is not MISSING and type(value) is type(earlier)
    if is_comparable and is_same(value, earlier):
        return written
    if isinstance(value, RootModel):
        return to_json(part, value.root, getattr(earlier, "root", MISSING), written)
    if isinstance(value, Secret | SecretStr | SecretBytes):
        return to_json(part, value.get_secret_value())
    if part is None:
        return to_jsonable_python(value, by_alias=True)
    if isinstance(value, BaseModel | v1.BaseModel) or is_dataclass(value):
        if is_comparable and isinstance(written, dict):
            return _object_to_json(part, value, earlier, written)
        return _object_to_json(part, value, MISSING, {})
    if isinstance(value, list | tuple | set | frozenset):
        return _items_to_json(part, value, earlier, written)
    if isinstance(value, Mapping):
        keys = to_jsonable_python(dict.fromkeys(value))
        before = earlier if isinstance(earlier, Mapping) else {}
        return {
            key: to_json(
                part.child(key), inner, before.get(own, MISSING), value_at(written, (key,))
            )
            for key, (own, inner) in zip(keys, value.items(), strict=True)
        }
    return to_jsonable_python(value, by_alias=True)


def _object_to_json(part: Part, value: Any, earlier: Any, written: dict[str, Any]) -> Any:
    data = written | to_jsonable_python(getattr(value, "model_extra", None) or {})
    for field in dict.fromkeys(part.fields.values()):
        key = field.key_in(written)
        inner, before = field.value_in(value), field.value_in(earlier)
        is_unchanged_default = key not in written and is_same(inner, before)
        if inner is not MISSING and not is_unchanged_default:
            data[key] = to_json(field, inner, before, written.get(key, MISSING))
    return data


def _items_to_json(part: Part, items: Any, earlier: Any, written: Any) -> list[Any]:
    known = {}
    is_aligned = isinstance(earlier, list | tuple) and isinstance(written, list)
    if is_aligned and not part.is_judged_whole:  # A validator may have sorted the items.
        known = {repr(item): (item, data) for item, data in zip(earlier, written, strict=False)}
    return [to_json(part.each, item, *known.get(repr(item), ())) for item in items]


def with_generated_defaults(part: Part | None, value: Any, written: Any) -> Any:
    """Return the JSON of a value, with the defaults that a `default_factory` has made for it."""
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
