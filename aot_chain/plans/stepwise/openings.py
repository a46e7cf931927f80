"""How a step's schema lets it begin.

Left to choose a field's name, a small model copies the schema or the request. So we write a name
that every step has, and otherwise only rule out: which kind of step it is, the model says.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from aot_chain.plans.quoting import one_line
from aot_chain.plans.steps import is_object, referent

Schema = Mapping[str, Any]
_DEEPEST = 20
_ADD_FIELDS = ("additionalProperties", "patternProperties", "allOf", "anyOf", "oneOf", "if")


class Opening(NamedTuple):
    text: str = ""
    """What every step begins with. It holds no value."""
    fields: tuple[str, ...] = ()
    """All that a step can hold, where that is the same for every step."""
    names_a_field: bool = False
    allowed: tuple[str, ...] = ()
    """Each way to go on to the first choice, where the schema lists them."""

    def admits(self, start: str) -> bool:
        """Whether a step of the schema could begin like this, as far as `allowed` tells."""
        start = _unspaced(start)
        ways = map(_unspaced, self.allowed)
        return not self.allowed or any(w.startswith(start) or start.startswith(w) for w in ways)


def opening_of(schema: Schema) -> Opening:
    if not is_object(schema, schema):
        return Opening(allowed=_listed_values([schema], schema))
    members = list(_members(schema, schema))
    names = [tuple(member.get("properties", ())) for member in members]
    is_closed = all(names) and not any(m.get(key) for m in members for key in _ADD_FIELDS)
    fields = names[0] if is_closed and len(set(names)) == 1 else ()
    lead = _lead_field(members, schema)
    if lead is None:
        keys = [f"{{{one_line(name)}" for own in names for name in own] if is_closed else []
        return Opening(' {"', fields, allowed=tuple(keys))
    text = f" {{{one_line(lead)}:"
    values = _listed_values([member["properties"][lead] for member in members], schema)
    return Opening(text, fields, names_a_field=True, allowed=tuple(text + v for v in values))


def _lead_field(members: list[Schema], root: Schema) -> str | None:
    """A union's tag, or else the first field, if no step can do without it."""
    names: list[str] = list(members[0].get("properties", ()))
    shared = [name for name in names if all(name in m.get("properties", ()) for m in members)]
    if len(members) > 1:
        for name in shared:
            if _listed_values([member["properties"][name] for member in members], root):
                return name
    is_needed = bool(shared) and all(shared[0] in m.get("required", ()) for m in members)
    return shared[0] if is_needed and shared[0] == names[0] else None


def _listed_values(schemas: list[Any], root: Schema) -> tuple[str, ...]:
    """As JSON, every value that the schemas take. Empty unless each of them lists its own."""
    members = [member for schema in schemas for member in _members(schema, root)]
    listed = [[m["const"]] if "const" in m else m.get("enum") for m in members]
    return tuple(one_line(v) for values in listed for v in values or ()) if all(listed) else ()


def _members(schema: Any, root: Schema, depth: int = 0) -> Iterator[Schema]:
    """The alternatives of a union, through its references. Any other schema is its own."""
    if not isinstance(schema, Mapping) or depth > _DEEPEST:
        yield {}
    elif "properties" in schema:
        yield schema
    elif "$ref" in schema:
        yield from _members(referent(schema["$ref"], root), root, depth + 1)
    elif parts := schema.get("anyOf") or schema.get("oneOf"):
        for part in parts:
            yield from _members(part, root, depth + 1)
    else:
        yield schema


def _unspaced(text: str) -> str:
    return "".join(text.split())
