"""Reading the keywords of a JSON Schema."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote


def required_by(member: Mapping[str, Any]) -> list[str]:
    """In draft 3 the keyword is true or false, and names no field."""
    names = member.get("required")
    return names if isinstance(names, list) else []


def referent(reference: str, root: Mapping[str, Any]) -> Any:
    """The part of a schema that a `$ref` such as `#/$defs/Move` names. None for any other kind."""
    start, *keys = unquote(reference).split("/")
    target: Any = root if start == "#" else None
    for key in keys:
        if isinstance(target, list):
            target = {str(index): item for index, item in enumerate(target)}
        key = key.replace("~1", "/").replace("~0", "~")
        target = target.get(key) if isinstance(target, Mapping) else None
    return target
