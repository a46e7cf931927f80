"""Formatting requests and observations for a prompt, so that no line is mistaken for a step."""

import json
from collections.abc import Iterator
from typing import Any, get_args

from pydantic import BaseModel

from aot_chain import templates
from aot_chain.text import one_line


def _has_multiline_text(data: Any) -> bool:
    if isinstance(data, dict | list):
        return any(map(_has_multiline_text, data.values() if isinstance(data, dict) else data))
    return isinstance(data, str) and len(data.splitlines()) > 1


def _lines(label: str, data: Any) -> Iterator[str]:
    if not _has_multiline_text(data):
        yield f"{label} {one_line(data)}"
        return
    yield label
    if isinstance(data, str):
        yield from (f"| {line}" for line in data.splitlines())
    elif isinstance(data, dict):
        for key, value in data.items():
            yield from (f"  {line}" for line in _lines(f"{one_line(key)}:", value))
    else:
        yield from (f"  {line}" for item in data for line in _lines("-", item))


def labelled(label: str, data: Any) -> str:
    """Format a label and data as one line of JSON. Multi-line text is instead quoted with `| `."""
    return "\n".join(_lines(label, data))


def field_descriptions(model: type[BaseModel]) -> list[str]:
    """Return a `- path: description` line for each described field, including nested fields."""

    def walk(kind: Any, path: str, above: tuple[type, ...]) -> Iterator[str]:
        for argument in get_args(kind):
            yield from walk(argument, path, above)
        if isinstance(kind, type) and issubclass(kind, BaseModel) and kind not in above:
            for name, field in kind.model_fields.items():
                if field.exclude:
                    continue
                here = path + (field.serialization_alias or name)
                if field.description:
                    yield f"- {here}: {' '.join(field.description.split())}"
                yield from walk(field.annotation, f"{here}.", (*above, kind))

    return list(dict.fromkeys(walk(model, "", ())))


def request(data: Any, compact: bool = False) -> str:
    """Format a request as the user's message. `compact` gives the one line of training data."""
    if compact:
        return f"Request: {json.dumps(data, ensure_ascii=False)}"
    return labelled(templates.text("plan_request"), data)
