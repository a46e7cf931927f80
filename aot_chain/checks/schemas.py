"""Validating data against a user's JSON Schema, without ever fetching a remote `$ref`.

JSON Schema ignores keywords from other dialects, so a rule could silently check nothing. `Schema`
therefore translates dialects first. For example, `{"type": "STRING", "nullable": true}` becomes
`{"type": ["string", "null"]}`.
"""

import json
import warnings
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from copy import deepcopy
from difflib import get_close_matches
from fractions import Fraction
from functools import lru_cache
from itertools import islice
from typing import Any, cast

import regex
from jsonschema import Draft7Validator, Draft202012Validator, SchemaError, ValidationError
from jsonschema.exceptions import relevance
from jsonschema.protocols import Validator
from jsonschema.validators import extend, validator_for
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from aot_chain import reading
from aot_chain.notations.json_schema import referent, required_by
from aot_chain.notations.scanner import MAX_DEPTH, Location, format_location
from aot_chain.text import clip

_FORMATS = Draft202012Validator.FORMAT_CHECKER
_KEYWORDS = [
    *Draft202012Validator.VALIDATORS,
    *"title description default examples deprecated readOnly writeOnly then else".split(),
    *"minContains maxContains definitions dependencies additionalItems".split(),
]
_FORMERLY_BOOLEAN = ("required", "exclusiveMinimum", "exclusiveMaximum")
"""Keywords that are booleans in the oldest drafts, where another keyword's validator reads them."""


def identity(data: Any) -> Hashable:
    """Return a hashable key that is equal for equal JSON values: 1 equals 1.0, but not true."""
    if isinstance(data, dict):
        return frozenset((key, identity(value)) for key, value in data.items())
    if isinstance(data, list):
        return tuple(map(identity, data))
    return (bool, data) if isinstance(data, bool) else cast("Hashable", data)


def _multiple_of(validator: Any, unit: Any, data: Any, schema: Any) -> Iterator[ValidationError]:
    """Check `multipleOf` in exact decimals. As floats, 19.99 is not a multiple of 0.01."""
    if validator.is_type(data, "number") and Fraction(str(data)) % Fraction(str(unit)):
        yield ValidationError(f"{data!r} is not a multiple of {unit}")


def _pattern(validator: Any, pattern: str, data: Any, schema: Any) -> Iterator[ValidationError]:
    """Check `pattern` with the `regex` package, because `re` lacks classes such as `\\p{L}`."""
    if validator.is_type(data, "string") and not regex.search(pattern, data):
        yield ValidationError(f"{data!r} does not match {pattern!r}")


def _in_one_dialect(schema: Any) -> Any:
    """Return a copy of a schema with OpenAPI, Gemini and old-draft spellings brought up to date."""
    schema = deepcopy(schema)
    for part in subschemas(schema):
        if isinstance(kind := part.get("type"), str):
            kind = kind.lower()
            part["type"] = [kind, "null"] if part.get("nullable") is True else kind
        if part.get("nullable") is True and isinstance(part.get("enum"), list):
            part["enum"] = list(part["enum"]) if None in part["enum"] else [*part["enum"], None]
        if "$schema" in schema:  # The declared draft's own validator reads the spellings below.
            continue
        if isinstance(part.get("items"), list):
            part["prefixItems"] = part["items"]
            part["items"] = part.pop("additionalItems", True)
        if isinstance(fields := part.get("properties"), dict):
            for name, field in fields.items():
                is_flagged = isinstance(field, dict) and isinstance(field.get("required"), bool)
                if is_flagged and field.pop("required") and name not in required_by(part):
                    part["required"] = [*required_by(part), name]
        for bound in ("minimum", "maximum"):
            flag = f"exclusive{bound.title()}"
            if isinstance(part.get(flag), bool) and part.pop(flag) and bound in part:
                part[flag] = part.pop(bound)
    return schema


@lru_cache(maxsize=64)
def _validator(text: str, checks_formats: bool) -> Validator:
    """Build a validator for a schema's JSON text that also enforces other drafts' keywords."""
    schema = json.loads(text)
    draft = validator_for(schema, Draft202012Validator)
    schema.pop("$schema", None)  # A `$ref` to the root would select the unextended draft.
    latest = Draft202012Validator.VALIDATORS
    keywords = {
        **{name: check for name, check in latest.items() if name not in _FORMERLY_BOOLEAN},
        "dependencies": Draft7Validator.VALIDATORS["dependencies"],
        **draft.VALIDATORS,
        "contains": latest["contains"],
        "multipleOf": _multiple_of,
        "pattern": _pattern,
    }
    kind: Any = extend(draft, keywords)  # type: ignore[no-untyped-call]
    formats = _FORMATS if checks_formats else None
    validator: Validator = kind(schema, registry=Registry(), format_checker=formats)
    return validator


def _closest_error(error: ValidationError) -> ValidationError:
    """For a union's error, return the error of the member that the data matches most closely."""
    members = defaultdict(list)
    for inner in error.context or ():
        members[inner.relative_schema_path[0] if inner.relative_schema_path else 0].append(inner)

    def distance(errors: list[ValidationError]) -> tuple[bool, bool, int]:
        other_type = any(e.validator == "type" and not e.relative_path for e in errors)
        tags = [e for e in errors if e.validator in ("const", "enum") and len(e.relative_path) == 1]
        other_tag = any(e.validator == "const" or len(e.validator_value) == 1 for e in tags)  # type: ignore[arg-type]
        return other_type, other_tag, len(errors)

    if not members:
        return error
    return _closest_error(min(members.values(), key=distance)[0])


def _references(node: Any) -> Iterator[str]:
    if isinstance(node, dict):
        yield from (node[key] for key in ("$ref", "$dynamicRef") if isinstance(node.get(key), str))
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from _references(child)


def subschemas(schema: Any) -> Iterator[dict[str, Any]]:
    """Yield a schema and every schema nested inside it, except for boolean schemas."""
    specification = DRAFT202012.detect(schema)
    pending = [schema]
    while pending:
        if isinstance(part := pending.pop(), dict):
            yield part
            pending += specification.subresources_of(part)
            if specification is DRAFT202012:
                pending += part.get("dependencies", {}).values()


def misspelt_keyword(schema: Any) -> str | None:
    """Return a message about the first unknown keyword, if any. A typo would check nothing."""
    for part in subschemas(schema):
        for key in part:
            if key not in _KEYWORDS and not key.startswith(("$", "x-")):
                close = get_close_matches(key, _KEYWORDS, n=1)
                hint = f"; did you mean {close[0]!r}?" if close else ""
                return f"unknown keyword {key!r}{hint}"
    return None


class Schema:
    """A user's JSON Schema. If it is invalid, this raises an error that calls it `field`."""

    def __init__(self, schema: Any, field: str, checks_formats: bool = True) -> None:
        self._checks_formats = checks_formats
        reading.check_size(schema, field, nesting=MAX_DEPTH)
        schema = _in_one_dialect(schema)
        self.data = schema
        self.text = json.dumps(schema, ensure_ascii=False)
        try:
            draft: Any = validator_for(schema, Draft202012Validator)
            draft.check_schema(schema, format_checker=None)
        except SchemaError as error:
            raise ValueError(
                f"{format_location((field, *error.absolute_path))}: {error.message}"
            ) from None
        for reference in set(_references(schema)):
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
        for pattern in {part["pattern"] for part in subschemas(schema) if "pattern" in part}:
            try:
                regex.compile(pattern)
            except regex.error as error:
                raise ValueError(f"{field}: {pattern!r} is not a valid regex: {error}") from None
        for name in {part["format"] for part in subschemas(schema) if "format" in part}:
            if checks_formats and name not in _FORMATS.checkers:
                warnings.warn(
                    f"{field}: the format {name!r} is unknown, and checks nothing", stacklevel=2
                )

    def resolve(self, reference: str) -> Any:
        resource = Resource.from_contents(self.data, DRAFT202012)
        return Registry().resolver_with_root(resource).lookup(reference).contents

    def faults(self, data: Any, part: Any = None) -> dict[Location, str]:
        """Return errors by location, most relevant first. `part` is a subschema to use instead."""
        validator = _validator(self.text, self._checks_formats)
        errors = (validator if part is None else validator.evolve(schema=part)).iter_errors(data)
        found: dict[Location, str] = {}
        for error in map(_closest_error, sorted(errors, key=relevance, reverse=True)):
            found.setdefault(tuple(error.absolute_path), clip(error.message, 400))
        return found

    def fault(self, data: Any, part: Any = None) -> str | None:
        """Return the most relevant validation error as text, or None if the data is valid."""
        return explain(self.faults(data, part), most=1) or None


def explain(faults: Mapping[Location, str], most: int = 5) -> str:
    """Join the first `most` errors into one message, each preceded by its location."""
    texts = (
        f"{format_location(where)}: {reason}" if where else reason
        for where, reason in faults.items()
    )
    return "; ".join(islice(texts, most))


def variants(schemas: Sequence[Any], root: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return the schemas, and all they reach through `$ref`, `then`, `else` and combinators."""
    found: dict[int, Any] = {}
    pending = list(schemas)
    for schema in pending:
        if isinstance(schema, dict) and id(schema) not in found:
            found[id(schema)] = schema
            pending.append(referent(schema.get("$ref", ""), root))
            pending += [schema.get("then"), schema.get("else")]
            pending += [part for key in ("anyOf", "oneOf", "allOf") for part in schema.get(key, ())]
    return list(found.values())


def with_definitions(
    schema: Mapping[str, Any], root: Mapping[str, Any], prefix: str = ""
) -> dict[str, Any]:
    """Return a self-contained copy of `schema`, with what it refers to in `root` under `$defs`.
    `prefix` is put before the name of each definition."""
    names: dict[str, str] = {}

    def with_local_refs(node: Any) -> Any:
        if not isinstance(node, dict):
            return list(map(with_local_refs, node)) if isinstance(node, list) else node
        copy = {
            k: with_local_refs(v) for k, v in node.items() if k not in ("$defs", "$schema", "$id")
        }
        if isinstance(reference := node.get("$ref"), str):
            is_named = reference.startswith("#/$defs/") and reference.count("/") == 2
            name = reference.rpartition("/")[2] if is_named else f"part{len(names)}"
            names.setdefault(reference, prefix + name)
            copy["$ref"] = f"#/$defs/{names[reference]}"
        return copy

    outer = with_local_refs(schema)
    definitions: dict[str, Any] = {}
    while len(definitions) < len(names):  # Copying a definition may add more names.
        for reference, name in list(names.items())[len(definitions) :]:
            definitions[name] = with_local_refs(referent(reference, root) or {})
    draft = {"$schema": root["$schema"]} if "$schema" in root else {}
    own_definitions = {"$defs": definitions} if definitions else {}
    return {**draft, **own_definitions, **outer}


def without_titles(schema: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of a schema without titles, which only repeat names and lengthen a prompt."""
    copy = deepcopy(dict(schema))
    for part in subschemas(copy):
        part.pop("title", None)
    return copy
