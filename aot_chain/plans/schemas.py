"""JSON Schemas from users, which never cause a fetch."""

import json
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from jsonschema import Draft202012Validator, SchemaError, ValidationError
from jsonschema.exceptions import best_match
from jsonschema.protocols import Validator
from jsonschema.validators import validator_for
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from aot_chain.text import clip

_KEYWORDS = [
    *Draft202012Validator.VALIDATORS,
    *"title description default examples deprecated readOnly writeOnly then else".split(),
    *"minContains maxContains definitions dependencies additionalItems".split(),
]


@lru_cache(maxsize=64)
def _validator(text: str) -> Validator:
    schema = json.loads(text)
    kind = validator_for(schema, Draft202012Validator)
    return kind(schema, registry=Registry(), format_checker=kind.FORMAT_CHECKER)


def where(path: Sequence[str | int]) -> str:
    return "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in path).lstrip(".")


def describe(error: ValidationError) -> str:
    """The field, and what is wrong with it."""
    return clip(": ".join(filter(None, [where(error.absolute_path), error.message])), 400)


def _references(node: Any) -> Iterator[str]:
    if isinstance(node, dict):
        yield from (node[key] for key in ("$ref", "$dynamicRef") if isinstance(node.get(key), str))
    for child in (
        node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    ):
        yield from _references(child)


def misspelt_keyword(schema: Any) -> str | None:
    """JSON Schema ignores a keyword that it does not know, so a typo would check nothing."""
    pending = [Resource.from_contents(schema, DRAFT202012)]
    while pending:
        resource = pending.pop()
        for key in resource.contents if isinstance(resource.contents, dict) else ():
            if key not in _KEYWORDS and not key.startswith(("$", "x-")):
                close = get_close_matches(key, _KEYWORDS, n=1)
                return f"unknown keyword {key!r}" + (
                    f"; did you mean {close[0]!r}?" if close else ""
                )
        pending += resource.subresources()
    return None


class Schema:
    def __init__(self, schema: Any, field: str) -> None:
        """`field` names the schema in errors."""
        self.data, self.text = schema, json.dumps(schema, ensure_ascii=False)
        try:
            validator_for(schema, Draft202012Validator).check_schema(schema)
        except SchemaError as error:
            raise ValueError(f"{where([field, *error.absolute_path])}: {error.message}") from None
        resolver = Registry().resolver_with_root(Resource.from_contents(schema, DRAFT202012))
        for reference in _references(schema):
            try:
                resolver.lookup(reference)
            except Unresolvable:
                raise ValueError(
                    f"{field}: $ref {reference!r} is not inside the schema, and none is fetched"
                ) from None
        try:
            self.fault({})
        except RecursionError:
            raise ValueError(f"{field}: a $ref leads back to itself") from None

    def errors(self, data: Any) -> Iterator[ValidationError]:
        return iter(_validator(self.text).iter_errors(data))

    def fault(self, data: Any) -> str | None:
        error = best_match(self.errors(data))
        return describe(error) if error else None
