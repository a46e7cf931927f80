"""Reading the keywords of a JSON Schema."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote


def required_by(member: Mapping[str, Any]) -> list[str]:
    """Return an object schema's required fields. Draft 3's boolean `required` names none."""
    names = member.get("required")
    return names if isinstance(names, list) else []


def referent(reference: str, root: Mapping[str, Any]) -> Any:
    """Return the subschema that a local `$ref` such as `#/$defs/Move` points to, or else None."""
    start, *keys = unquote(reference).split("/")
    target: Any = root if start == "#" else None
    for key in keys:
        if isinstance(target, list):
            target = {str(index): item for index, item in enumerate(target)}
        key = key.replace("~1", "/").replace("~0", "~")
        target = target.get(key) if isinstance(target, Mapping) else None
    return target
