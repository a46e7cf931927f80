"""How a step's schema lets it begin.

Left to choose a field's name, a small model copies the schema or the request. So we write a name
that every step has, and otherwise only rule out: which kind of step it is, the model says.
"""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

from aot_chain.notations.json_schema import referent, required_by
from aot_chain.text import one_line

_Schema = Mapping[str, Any]
BRACE, _QUOTE = ' {"', ' "'
_DEEPEST = 20
_ADD_FIELDS = (
    *("additionalProperties", "patternProperties", "unevaluatedProperties"),
    *("dependencies", "dependentSchemas", "dependentRequired"),
    *("$ref", "$dynamicRef", "allOf", "anyOf", "oneOf", "if"),
)


class Opening(NamedTuple):
    """Each tuple is empty where the schema does not plainly tell."""

    text: str = ""
    """What every step begins with. It holds no value."""
    starts: tuple[str, ...] = ()
    """That text, with each value that may follow it."""
    names: tuple[str, ...] = ()
    """The fields of any step."""
    fields: tuple[str, ...] = ()
    """The same, where all steps have the same fields."""

    def admits(self, start: str) -> bool:
        """Whether a step could begin like this."""
        return _could_be(start, self.starts)

    def admits_name(self, start: str) -> bool:
        """Whether a field could begin like this, from its opening quote on."""
        return _could_be(start, [one_line(name) for name in self.names])


def opening_of(schema: _Schema) -> Opening:
    if "properties" not in schema and not is_object(schema, schema):
        starts = tuple(f" {value}" for value in _listed_values(schema, schema))
        return Opening(_scalar_opener(schema, starts), starts)
    members = list(_members(schema, schema))
    text, starts = BRACE, ()
    if (lead := _lead_field(members, schema)) is not None:
        text = f" {{{one_line(lead)}:"
        values = _listed_values({"anyOf": [m["properties"][lead] for m in members]}, schema)
        starts = tuple(text + value for value in values)
    if not all(map(_is_closed, members)):
        return Opening(text, starts)
    names = tuple(dict.fromkeys(name for member in members for name in member["properties"]))
    are_alike = all(len(member["properties"]) == len(names) for member in members)
    return Opening(text, starts, names, names if are_alike else ())


def _scalar_opener(schema: _Schema, starts: tuple[str, ...]) -> str:
    """A string's quote, or the space before a number: a word would carry that in its own token."""
    kind = schema.get("type")
    if kind in ("integer", "number"):
        return " "
    is_text = all(start.startswith(_QUOTE) for start in starts) if starts else kind == "string"
    return _QUOTE if is_text else ""


def in_written_order(schema: _Schema) -> dict[str, Any]:
    """With the field that a step opens with first, because a grammar keeps the schema's order."""
    members: list[Any] = list(_members(ordered := deepcopy(dict(schema)), ordered))
    if (lead := _lead_field(members, ordered)) is not None:
        for member in members:
            member["properties"] = {lead: None} | member["properties"]
    return ordered


def _lead_field(members: list[_Schema], root: _Schema) -> str | None:
    """A union's tag, or else the first field, if no step can do without it."""
    names: list[str] = list(members[0].get("properties", ()))
    shared = [name for name in names if all(name in m.get("properties", ()) for m in members)]
    for name in shared if len(members) > 1 else ():
        tags = [_listed_values(member["properties"][name], root) for member in members]
        if all(tags) and len(set().union(*tags)) == sum(map(len, tags)):
            return name
    is_needed = bool(shared) and all(shared[0] in required_by(m) for m in members)
    return shared[0] if is_needed and shared[0] == names[0] else None


def _is_closed(member: _Schema) -> bool:
    """Whether its own properties are all the fields that it speaks of."""
    own = member.get("properties", {})
    return bool(own) and not _additions(member) and set(required_by(member)) <= set(own)


def _additions(schema: _Schema) -> list[str]:
    return [keyword for keyword in _ADD_FIELDS if schema.get(keyword, False) is not False]


def _listed_values(schema: Any, root: _Schema) -> tuple[str, ...]:
    """As JSON, every value that a schema takes, if it lists them."""
    listed = [[m["const"]] if "const" in m else m.get("enum") for m in _members(schema, root)]
    return tuple(one_line(v) for values in listed for v in values or ()) if all(listed) else ()


def _members(schema: Any, root: _Schema, depth: int = 0) -> Iterator[_Schema]:
    """The alternatives of a bare union, through bare references. Any other schema is its own."""
    if not isinstance(schema, Mapping) or depth > _DEEPEST:
        yield {}
        return
    keywords = _additions(schema) + [key for key in ("properties", "required") if key in schema]
    if keywords == ["$ref"]:
        yield from _members(referent(schema["$ref"], root), root, depth + 1)
    elif keywords in (["anyOf"], ["oneOf"]):
        for part in schema[keywords[0]]:
            yield from _members(part, root, depth + 1)
    else:
        yield schema


def _could_be(start: str, ways: Sequence[str]) -> bool:
    """Whether a text is the beginning of one of the ways, or begins with one. Spaces aside."""
    start, ways = "".join(start.split()), ["".join(way.split()) for way in ways]
    return not ways or any(way.startswith(start) or start.startswith(way) for way in ways)


def is_object(schema: Any, root: Mapping[str, Any], depth: int = 0) -> bool:
    """Whether a schema plainly takes objects alone, as a union of models does."""
    if not isinstance(schema, Mapping) or depth > 20:
        return False
    if schema.get("type") == "object" or ("properties" in schema and "type" not in schema):
        return True
    if str(reference := schema.get("$ref")).startswith("#/"):
        return is_object(referent(str(reference), root), root, depth + 1)
    if members := schema.get("anyOf") or schema.get("oneOf"):
        return all(is_object(member, root, depth + 1) for member in members)
    return any(is_object(part, root, depth + 1) for part in schema.get("allOf", ()))
