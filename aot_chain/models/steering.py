"""Each provider's arguments for a reply that is held to a schema, or lists its alternatives."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

ALTERNATIVES = 20
"""The most that Ollama and vLLM list for a token."""
HOLD_A_SCHEMA = ("openai", "anthropic", "google", "ollama")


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
        and set(part.get("required", ())) == set(part.get("properties", ()))
        for part in _objects(schema)
    )


def schema_arguments(
    provider: str | None, schema: dict[str, Any], responses: bool
) -> dict[str, Any]:
    """`responses` is for OpenAI's Responses API."""
    schema = closed(schema)
    if provider == "openai":
        form = {"name": "reply", "schema": schema, "strict": _can_be_strict(schema)}
        if responses:
            return {"text": {"format": {"type": "json_schema", **form}}}
        # As an argument of its own, it would make the client raise for a reply that is cut off.
        return {"extra_body": {"response_format": {"type": "json_schema", "json_schema": form}}}
    if provider == "anthropic":
        from anthropic import transform_schema

        try:
            return {
                "output_config": {
                    "format": {"type": "json_schema", "schema": transform_schema(schema)}
                }
            }
        except ValueError:  # Beyond what it takes. The prompt still shows the schema.
            return {}
    if provider == "google":
        return {"response_mime_type": "application/json", "response_json_schema": schema}
    return {"format": schema}
