"""The arguments for a reply that is held to a schema, or lists its alternatives."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

ALTERNATIVES = {"logprobs": True, "top_logprobs": 20}
"""The most that Ollama and vLLM list for a token."""


def _objects(node: Any) -> Iterator[dict[str, Any]]:
    if isinstance(node, dict) and node.get("type") == "object":
        yield node
    children = node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    for child in children:
        yield from _objects(child)


def closed(schema: dict[str, Any]) -> dict[str, Any]:
    """With no room for fields that it does not name, which a small model would fill with junk."""
    schema = deepcopy(schema)
    for part in _objects(schema):
        if "properties" in part:
            part.setdefault("additionalProperties", False)
    return schema


def _can_be_strict(schema: dict[str, Any]) -> bool:
    """OpenAI's strict mode takes only closed objects whose every field is required."""
    return all(
        part.get("additionalProperties") is False
        and isinstance(required := part.get("required", []), list)
        and set(required) == set(part.get("properties", ()))
        for part in _objects(schema)
    )


def named(schema: dict[str, Any]) -> dict[str, Any]:
    schema = closed(schema)
    return {"name": "reply", "schema": schema, "strict": _can_be_strict(schema)}


def response_format(schema: dict[str, Any]) -> dict[str, Any]:
    return {"type": "json_schema", "json_schema": named(schema)}


def for_claude(schema: dict[str, Any]) -> dict[str, Any] | None:
    """None for a schema beyond what it takes. The prompt still shows that."""
    from anthropic import transform_schema

    try:
        return {"type": "json_schema", "schema": transform_schema(closed(schema))}
    except ValueError:
        return None
