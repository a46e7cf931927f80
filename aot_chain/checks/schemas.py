"""JSON Schemas from users, which never cause a fetch."""

import json
import warnings
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from difflib import get_close_matches
from fractions import Fraction
from functools import lru_cache
from typing import Any, cast

from jsonschema import Draft7Validator, Draft202012Validator, SchemaError, ValidationError
from jsonschema.exceptions import relevance
from jsonschema.protocols import Validator
from jsonschema.validators import extend, validator_for
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from aot_chain.text import clip

_FORMATS = Draft202012Validator.FORMAT_CHECKER
_KEYWORDS = [
    *Draft202012Validator.VALIDATORS,
    *"title description default examples deprecated readOnly writeOnly then else".split(),
    *"minContains maxContains definitions dependencies additionalItems".split(),
]
_ONCE_FLAGS = ("required", "exclusiveMinimum", "exclusiveMaximum")
"""In the oldest drafts these are true or false, and another keyword reads them."""


def identity(data: Any) -> Hashable:
    """Equal for JSON values that are equal: 1 is 1.0, but not true."""
    if isinstance(data, dict):
        return frozenset((key, identity(value)) for key, value in data.items())
    if isinstance(data, list):
        return tuple(map(identity, data))
    return (bool, data) if isinstance(data, bool) else cast("Hashable", data)


def _multiple_of(validator: Any, unit: Any, data: Any, schema: Any) -> Iterator[ValidationError]:
    """In decimals, as the numbers are written: as floats, 19.99 is no multiple of 0.01."""
    if validator.is_type(data, "number") and Fraction(str(data)) % Fraction(str(unit)):
        yield ValidationError(f"{data!r} is not a multiple of {unit}")


@lru_cache(maxsize=64)
def _validator(text: str) -> Validator:
    """Whatever its draft, a schema is held to the keywords of the others too: none is ignored."""
    schema = json.loads(text)
    draft = validator_for(schema, Draft202012Validator)
    schema.pop("$schema", None)  # A `$ref` to the root would bring the plain draft back.
    latest = Draft202012Validator.VALIDATORS
    keywords = {
        **{name: check for name, check in latest.items() if name not in _ONCE_FLAGS},
        "dependencies": Draft7Validator.VALIDATORS["dependencies"],
        **draft.VALIDATORS,
        "contains": latest["contains"],
        "multipleOf": _multiple_of,
    }
    kind: Any = extend(draft, keywords)  # type: ignore[no-untyped-call]
    validator: Validator = kind(schema, registry=Registry(), format_checker=_FORMATS)
    return validator


def where(path: Sequence[str | int]) -> str:
    return "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in path).lstrip(".")


def _nearest(error: ValidationError) -> ValidationError:
    """Within a union, the error of the member that the data comes nearest to."""
    members = defaultdict(list)
    for inner in error.context or ():
        members[inner.relative_schema_path[0] if inner.relative_schema_path else 0].append(inner)

    def distance(errors: list[ValidationError]) -> tuple[bool, bool, int]:
        other_type = any(e.validator == "type" and not e.relative_path for e in errors)
        tags = [e for e in errors if e.validator in ("const", "enum") and len(e.relative_path) == 1]
        other_tag = any(e.validator == "const" or len(e.validator_value) == 1 for e in tags)  # type: ignore[arg-type]
        return other_type, other_tag, len(errors)

    return _nearest(min(members.values(), key=distance)[0]) if members else error


def _references(node: Any) -> Iterator[str]:
    if isinstance(node, dict):
        yield from (node[key] for key in ("$ref", "$dynamicRef") if isinstance(node.get(key), str))
    for child in (
        node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    ):
        yield from _references(child)


def _parts(schema: Any) -> Iterator[dict[str, Any]]:
    """A schema, and each one inside it."""
    specification = DRAFT202012.detect(schema)
    pending = [schema]
    while pending:
        if isinstance(part := pending.pop(), dict):
            yield part
            pending += specification.subresources_of(part)
            if specification is DRAFT202012:
                pending += part.get("dependencies", {}).values()


def misspelt_keyword(schema: Any) -> str | None:
    """JSON Schema ignores a keyword that it does not know, so a typo would check nothing."""
    for part in _parts(schema):
        for key in part:
            if key not in _KEYWORDS and not key.startswith(("$", "x-")):
                close = get_close_matches(key, _KEYWORDS, n=1)
                hint = f"; did you mean {close[0]!r}?" if close else ""
                return f"unknown keyword {key!r}{hint}"
    return None


class Schema:
    def __init__(self, schema: Any, field: str) -> None:
        """`field` names the schema in errors."""
        self.data, self.text = schema, json.dumps(schema, ensure_ascii=False)
        try:
            validator_for(schema, Draft202012Validator).check_schema(schema)
        except SchemaError as error:
            raise ValueError(f"{where([field, *error.absolute_path])}: {error.message}") from None
        for reference in _references(schema):
            try:
                self.resolve(reference)
            except Unresolvable:
                raise ValueError(
                    f"{field}: $ref {reference!r} is not inside the schema, and none is fetched"
                ) from None
        try:
            self.fault({})
        except RecursionError:
            raise ValueError(f"{field}: a $ref leads back to itself") from None
        for name in {part["format"] for part in _parts(schema) if "format" in part}:
            if name not in _FORMATS.checkers:
                warnings.warn(
                    f"{field}: the format {name!r} is unknown, and checks nothing", stacklevel=2
                )

    def resolve(self, reference: str) -> Any:
        resource = Resource.from_contents(self.data, DRAFT202012)
        return Registry().resolver_with_root(resource).lookup(reference).contents

    def fault(self, data: Any, part: Any = None) -> str | None:
        """The field, and what is wrong with it: under this schema, or a part of it."""
        validator = _validator(self.text)
        errors = (validator if part is None else validator.evolve(schema=part)).iter_errors(data)
        if (error := max(errors, key=relevance, default=None)) is None:
            return None
        error = _nearest(error)
        return clip(": ".join(filter(None, [where(error.absolute_path), error.message])), 400)
