"""Working out from a step's schema how the step's text must begin.

When a small model has to choose the first field's name, it often copies the schema or the request.
So we prefill the name of a field that every step has, and beyond that we only rule out text that no
step could start with. We never prefill a value, so the model still chooses the kind of step.

For example, take a union of `{"action": "go", "room": ...}` and `{"action": "take", "item": ...}`.
Every step opens with ` {"action":`, which must continue with `"go"` or `"take"`. The only possible
field names are `action`, `room` and `item`.
"""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

from aot_chain.notations.json_schema import referent, required_by
from aot_chain.text import one_line

_Schema = Mapping[str, Any]
BRACE = ' {"'
"""The opening of an object whose first field is not known."""
_QUOTE = ' "'
_MAX_DEPTH = 20
_FIELD_ADDING_KEYWORDS = (
    *("additionalProperties", "patternProperties", "unevaluatedProperties"),
    *("dependencies", "dependentSchemas", "dependentRequired"),
    *("$ref", "$dynamicRef", "allOf", "anyOf", "oneOf", "if"),
)
"""The keywords through which an object may have fields that its `properties` does not list."""


class Opening(NamedTuple):
    """What a schema says about the start of a step. A tuple is empty if the schema is unclear."""

    text: str = ""
    """The text that every step begins with. It includes no value."""
    starts: tuple[str, ...] = ()
    """`text` followed by each possible first value, if the schema lists those values."""
    names: tuple[str, ...] = ()
    """The name of every field that a step may have."""
    fields: tuple[str, ...] = ()
    """The field names, but only if every kind of step has the same fields."""

    def admits(self, start: str) -> bool:
        """Return whether a step could begin with the text `start`."""
        return _could_be(start, self.starts)

    def admits_name(self, start: str) -> bool:
        """Return whether a field could begin with `start`, which includes the opening quote."""
        return _could_be(start, [one_line(name) for name in self.names])


def opening_of(schema: _Schema) -> Opening:
    """Return what a step's schema says about how the step begins."""
    if "properties" not in schema and not is_object(schema, schema):
        starts = tuple(f" {value}" for value in _listed_values(schema, schema))
        return Opening(_scalar_opener(schema, starts), starts)
    members = list(_members(schema, schema))
    text = BRACE
    starts = ()
    lead = _lead_field(members, schema)
    if lead is not None:
        text = f" {{{one_line(lead)}:"
        values = _listed_values({"anyOf": [m["properties"][lead] for m in members]}, schema)
        starts = tuple(text + value for value in values)
    if not all(map(_is_closed, members)):
        return Opening(text, starts)
    names = tuple(dict.fromkeys(name for member in members for name in member["properties"]))
    are_alike = all(len(member["properties"]) == len(names) for member in members)
    return Opening(text, starts, names, names if are_alike else ())


def _scalar_opener(schema: _Schema, starts: tuple[str, ...]) -> str:
    """Return the text that begins a step that is not an object.

    That is a space and a quote for a string, and a space for a number. It is empty for a word such
    as `true`, because a word's token includes the space before it. `starts` has each allowed value
    as JSON after a space, or is empty if the schema does not list them.
    """
    kind = schema.get("type")
    if kind in ("integer", "number"):
        return " "
    is_text = all(start.startswith(_QUOTE) for start in starts) if starts else kind == "string"
    return _QUOTE if is_text else ""


def in_written_order(schema: _Schema) -> dict[str, Any]:
    """Return a copy of a step's schema in which the field that opens the step comes first.

    A grammar makes the model write the fields in the schema's order.
    """
    ordered = deepcopy(dict(schema))
    members: list[Any] = list(_members(ordered, ordered))
    lead = _lead_field(members, ordered)
    if lead is not None:
        for member in members:
            member["properties"] = {lead: None} | member["properties"]
    return ordered


def _lead_field(members: list[_Schema], root: _Schema) -> str | None:
    """Return the field that every step can open with, or None if there is no such field.

    `members` are the alternatives of the step's schema, and `root` resolves their references. The
    field is the tag whose values tell the members apart. Without a tag, it is the first field,
    provided that every member requires it.
    """
    names: list[str] = list(members[0].get("properties", ()))
    shared = [name for name in names if all(name in m.get("properties", ()) for m in members)]
    if len(members) > 1:
        for name in shared:
            tags = [_listed_values(member["properties"][name], root) for member in members]
            are_distinct = len(set().union(*tags)) == sum(map(len, tags))
            if all(tags) and are_distinct:
                return name
    is_needed = bool(shared) and all(shared[0] in required_by(m) for m in members)
    return shared[0] if is_needed and shared[0] == names[0] else None


def _is_closed(member: _Schema) -> bool:
    """Return whether an object schema's `properties` lists every field that the schema mentions."""
    own = member.get("properties", {})
    return bool(own) and not _field_adding_keywords(member) and set(required_by(member)) <= set(own)


def _field_adding_keywords(schema: _Schema) -> list[str]:
    """Return the keywords of a schema that may add fields beyond its `properties`."""
    return [
        keyword for keyword in _FIELD_ADDING_KEYWORDS if schema.get(keyword, False) is not False
    ]


def _listed_values(schema: Any, root: _Schema) -> tuple[str, ...]:
    """Return the JSON text of every value that a schema allows, or `()` if they are not listed."""
    listed = [[m["const"]] if "const" in m else m.get("enum") for m in _members(schema, root)]
    if not all(listed):
        return ()
    return tuple(one_line(value) for values in listed for value in values or ())


def _members(schema: Any, root: _Schema, depth: int = 0) -> Iterator[_Schema]:
    """Yield the alternatives of a union, following `$ref`. Any other schema yields itself.

    A union or a `$ref` is expanded only if no keyword beside it also describes fields.
    """
    if not isinstance(schema, Mapping) or depth > _MAX_DEPTH:
        yield {}
        return
    keywords = _field_adding_keywords(schema) + [
        key for key in ("properties", "required") if key in schema
    ]
    if keywords == ["$ref"]:
        yield from _members(referent(schema["$ref"], root), root, depth + 1)
    elif keywords in (["anyOf"], ["oneOf"]):
        for part in schema[keywords[0]]:
            yield from _members(part, root, depth + 1)
    else:
        yield schema


def _could_be(start: str, options: Sequence[str]) -> bool:
    """Return whether `start` is a prefix of an option or begins with one, ignoring white space.

    If there are no options, any text is possible.
    """
    if not options:
        return True
    start = "".join(start.split())
    options = ["".join(option.split()) for option in options]
    return any(option.startswith(start) or start.startswith(option) for option in options)


def is_object(schema: Any, root: Mapping[str, Any], depth: int = 0) -> bool:
    """Return whether a schema clearly allows only objects, as a union of models does."""
    if not isinstance(schema, Mapping) or depth > _MAX_DEPTH:
        return False
    if schema.get("type") == "object" or ("properties" in schema and "type" not in schema):
        return True
    reference = str(schema.get("$ref"))
    if reference.startswith("#/"):
        return is_object(referent(reference, root), root, depth + 1)
    if members := schema.get("anyOf") or schema.get("oneOf"):
        return all(is_object(member, root, depth + 1) for member in members)
    return any(is_object(part, root, depth + 1) for part in schema.get("allOf", ()))
