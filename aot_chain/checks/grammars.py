"""Rewriting our JSON Schemas into forms that a provider can enforce while it generates.

It is safe to loosen a schema here, because the reply is still validated against the full schema.
"""

from collections.abc import Collection, Iterator
from copy import deepcopy
from typing import Any

from aot_chain.checks.schemas import subschemas, with_definitions

SELDOM_HELD = (
    *("uniqueItems", "contains", "minContains", "maxContains", "not", "if", "then", "else"),
    *("propertyNames", "dependencies", "dependentRequired", "dependentSchemas", "discriminator"),
)
"""The JSON Schema keywords that few providers can enforce."""
BOUNDS = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "minItems", "maxItems"),
)
_DAY = "(0[1-9]|[12][0-9])"
_DATE = f"[0-9]{{4}}-((0[1-9]|1[0-2])-{_DAY}|(0[13-9]|1[0-2])-30|(0[13578]|1[02])-31)"
_HOUR_AND_MINUTE = "([01][0-9]|2[0-3]):[0-5][0-9]"
_TIME = rf"{_HOUR_AND_MINUTE}:[0-5][0-9](\.[0-9]{{1,9}})?(Z|[+-]{_HOUR_AND_MINUTE})?"
_TIME_PATTERNS = {"time": f"^{_TIME}$", "date-time": f"^{_DATE}T{_TIME}$"}


def _objects(schema: dict[str, Any]) -> Iterator[dict[str, Any]]:
    return (part for part in subschemas(schema) if "object" in part.get("type", ()))


def _is_combined(schema: dict[str, Any]) -> bool:
    """Return whether any object merges several schemas, which would conflict if each was closed."""
    return any(
        len(part.get("allOf", ())) > 1
        or (
            "properties" in part and not part.keys().isdisjoint(("allOf", "anyOf", "oneOf", "$ref"))
        )
        for part in subschemas(schema)
    )


def loosened(schema: dict[str, Any], keywords: Collection[str]) -> dict[str, Any]:
    """Return a schema with the given keywords removed, and with `oneOf` relaxed to `anyOf`.

    The target of every `$ref` is moved under `$defs`, which is where clients look for it.
    """
    schema = with_definitions(schema, schema)
    schema.pop("definitions", None)
    for part in subschemas(schema):
        for keyword in keywords:
            part.pop(keyword, None)
        if "oneOf" in part and "anyOf" not in part:
            part["anyOf"] = part.pop("oneOf")
        if isinstance(part.get("items"), bool):
            del part["items"]
    return schema


def with_local_times(schema: dict[str, Any]) -> dict[str, Any]:
    """Return a schema whose times need no UTC offset, so that the model need not invent one."""
    schema = deepcopy(schema)
    for part in subschemas(schema):
        if pattern := _TIME_PATTERNS.get(str(part.get("format"))):
            del part["format"]
            part.setdefault("pattern", pattern)
    return schema


def closed(schema: dict[str, Any]) -> dict[str, Any]:
    """Return a schema that forbids undeclared fields, which a small model would fill with junk."""
    schema = deepcopy(schema)
    if _is_combined(schema):
        return schema
    for part in _objects(schema):
        if "properties" in part:
            part.setdefault("additionalProperties", False)
    return schema


def can_be_strict(schema: dict[str, Any]) -> bool:
    """Return whether a schema fits OpenAI's strict mode: closed objects, all fields required."""
    if any("allOf" in part or "prefixItems" in part for part in subschemas(schema)):
        return False
    return all(
        part.get("additionalProperties") is False
        and isinstance(required := part.get("required", []), list)
        and set(required) == set(part.get("properties", ()))
        for part in _objects(schema)
    )


def must_stay_open(schema: dict[str, Any]) -> bool:
    """Return whether any object in a schema accepts undeclared keys, as `dict[str, int]` does."""
    return _is_combined(schema) or any(
        part.get("additionalProperties", "properties" not in part) is not False
        or "patternProperties" in part
        for part in _objects(schema)
    )
