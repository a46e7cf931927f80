"""A schema as a tree of parts, one for each path, so that a value can be validated alone.

Checks and repairs work on single values, but a schema describes a whole document, through
references and unions. A `Part` gathers all that the schema says about one path. For example,
`root.find("days[*].city")` is the part for every day's city. Its `read` validates one city, and its
`find_values` lists the cities of a document, at locations such as `("days", 0, "city")`.

`Part` reads JSON Schema. `TypedPart` overrides the members that only apply to Python types.
"""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from functools import cached_property
from typing import Any, NamedTuple, Self

from pydantic import BaseModel

from aot_chain import templates
from aot_chain.checks.schemas import Schema, variants
from aot_chain.notations.json_schema import required_by
from aot_chain.notations.scanner import CONTAINERS, MISSING, Location, format_location, value_at
from aot_chain.text import letters

Reasons = dict[Location, str]
Validate = Callable[["Part", Any], Any]
"""A function that validates JSON as the value at one schema path, or else returns `MISSING`."""
_WHOLE_VALUE_KEYWORDS = frozenset(
    "uniqueItems contains allOf oneOf not if enum const dependencies dependentRequired "
    "dependentSchemas propertyNames minProperties maxProperties".split()
)
"""The keywords that can refuse a list or an object whose members are each valid."""
_PATH_STEP = re.compile(r"\.([^.\[\]]+)|\[\*\]")


class Reading(NamedTuple):
    """The result of validation: a value in the user's type, or `MISSING` and the reasons."""

    value: Any
    faults: Reasons


class Found(NamedTuple):
    """A value at some path of a document."""

    location: Location
    value: Any
    """The value in the user's type, or `MISSING` if the validated document does not expose it."""
    written: Any
    """The value as JSON, or `MISSING` if the JSON omits it and a default was used."""


class Part:
    """One path of a JSON Schema. In a union, the part represents that path in every member."""

    can_be_read_alone = True
    """Whether a value at this path can be validated without the document around it."""
    alias_paths: Sequence[Location] = ()
    """Where a field with an `AliasPath` is read from, relative to the object that has it."""

    def __init__(
        self, schemas: Sequence[Any], parent: Self | None = None, key: str | None = None
    ) -> None:
        self.parent = parent
        self.key = key
        """The field's name in JSON. None for the root, and for the members of a list or mapping."""
        self.route: tuple[Self, ...] = (*parent.route, self) if parent else ()
        """The parts on the way from the root to this part, without the root."""
        self.root: Self = parent.root if parent else self
        self.schema: Any = schemas[0] if len(schemas) == 1 else {"anyOf": list(schemas)}
        self.variants = variants(schemas, self.root.schema)
        """This part's schemas, and all those that they refer to or combine."""

    @cached_property
    def validator(self) -> Any:
        return Schema(self.schema, "schema")

    def _validate(self, data: Any, context: Any) -> Reading:
        """Validate JSON against this path's schema. Unlike `read`, ignore misplaced fields."""
        faults = self.root.validator.faults(data, self.schema if self.parent else None)
        return Reading(MISSING if faults else deepcopy(data), faults)

    def read(self, data: Any, context: Any) -> Reading:
        """Validate JSON as the value at this path. The user's validators get `context`."""
        value, faults = self._validate(data, context)
        has_no_known_key = isinstance(data, dict) and data and not any(map(self.child, data))
        is_all_defaults = has_no_known_key and self.fields and not faults
        if is_all_defaults and not getattr(value, "model_fields_set", ()):
            return Reading(MISSING, {(): templates.text("output_foreign")})
        if not faults and not isinstance(value, dict):  # A dict keeps every key.
            faults = dict(self._misplaced(data, ()))
        return Reading(MISSING if faults else value, faults)

    def _misplaced(self, data: Any, at: Location) -> Iterator[tuple[Location, str]]:
        """Yield a location below `at`, and a reason, for each field that is misspelt or misplaced.

        Validation would drop such a value, and use the field's default in its place.
        """
        if self.rewrites_input:
            return
        members: Iterable[tuple[Any, Any]] = ()
        if isinstance(data, list):
            members = enumerate(data)
        elif isinstance(data, dict):
            members = data.items()
            if not self.each and not data.keys() <= self.fields.keys():
                yield from ((at, reason) for reason in self._lost_fields(data))
        for key, inner in members:
            if type(inner) in CONTAINERS and (part := self.child(key)):
                yield from part._misplaced(inner, (*at, key))

    def _lost_fields(self, data: dict[str, Any]) -> Iterator[str]:
        """Yield a reason for each absent optional field that an unknown key spells or contains."""
        present = {self.fields[key] for key in data if key in self.fields}
        absent = {
            letters(name): field
            for name, field in self.fields.items()
            if field not in present and field.is_optional and not field.is_nested
        }
        for key, inner in data.items():
            if key in self.fields:
                continue
            names = [key, *inner] if isinstance(inner, dict) else [key]
            for name in names:
                if field := absent.get(letters(name)):
                    yield templates.fill("output_misplaced", field=field.key, key=key)

    # The parts below this one

    def _properties(self) -> dict[str, list[Any]]:
        """Return each field's schemas. A field has several if members of a union share it."""
        found = defaultdict(list)
        for variant in self.variants:
            for key, schema in variant.get("properties", {}).items():
                found[key].append(schema)
        return found

    def _member_schemas(self) -> list[Any]:
        """Return the schemas of a list's items or a mapping's values. `{}` allows any value."""
        found: list[Any] = []
        for variant in self.variants:
            for key in ("items", "prefixItems", "additionalProperties"):
                given = variant.get(key)
                found += given if isinstance(given, list) else [given]
            found += variant.get("patternProperties", {}).values()
        is_open = self.takes("array") or (self.takes("object") and not self._properties())
        members: list[Any] = [
            {} if schema is True else schema for schema in found if schema or schema == {}
        ]
        return [{}] if is_open and not members else members

    @cached_property
    def fields(self) -> dict[str, Self]:
        """The parts for an object's fields, under each name and alias that they have."""
        return {key: type(self)(found, self, key) for key, found in self._properties().items()}

    @cached_property
    def each(self) -> Self | None:
        """The part for the members of a list or a mapping, or None if this part is neither."""
        members = self._member_schemas()
        return type(self)(members, self) if members else None

    def child(self, key: str | int) -> Self | None:
        """Return the part for a key or an index of this part, or None if the schema has none."""
        return self.fields.get(key, self.each) if isinstance(key, str) else self.each

    def at(self, location: Location) -> Self | None:
        """Return the part for a location below this part, or None if the schema has none."""
        part: Self | None = self
        for key in location:
            part = part.child(key) if part else None
        return part

    def find(self, path: str) -> Self:
        """Return the part at a path such as `days[*].city`. An unknown path raises `ValueError`."""
        part = self
        # Remove a leading `$`, or add a dot before a leading name, so that all steps look alike.
        rest = re.sub(r"^\$(?=[.\[]|$)|^(?=[^.\[])", lambda m: "" if m[0] else ".", path)
        while rest or not path:  # An empty path enters the loop, to be reported as an error.
            step = _PATH_STEP.match(rest)
            below = None
            if step:
                below = part.fields.get(step[1]) if step[1] else part.each
            if not step or not below:
                names = [*dict.fromkeys(p.path for p in (*part.fields.values(), part.each) if p)]
                has = f"there are {', '.join(names)}" if names else "there is nothing"
                raise ValueError(f"the schema has no path {path!r}: below {part.path} {has}")
            part = below
            rest = rest[step.end() :]
        return part

    def path_without_data(self, location: Location) -> str:
        """Format a location for a log. A mapping's keys are the user's data, so they become `*`."""
        part: Part | None = self
        steps = []
        for key in location:
            is_data = isinstance(key, str) and not (part and key in part.fields)
            steps.append("*" if is_data else key)
            part = part.child(key) if part else None
        return format_location(tuple(steps))

    def has(self, path: str) -> bool:
        try:
            return bool(self.find(path))
        except ValueError:
            return False

    # What the schema says here

    @property
    def path(self) -> str:
        steps = ("[*]" if part.key is None else f".{part.key}" for part in self.route)
        return "".join(steps).removeprefix(".") or "$"

    def takes(self, kind: str) -> bool:
        """Return whether the schema here names the JSON type `kind`, or uses its main keyword."""
        keyword = {"object": "properties", "array": "items", "null": "nullable"}[kind]
        return any(
            kind in variant.get("type", ()) or variant.get(keyword) for variant in self.variants
        )

    @cached_property
    def is_judged_whole(self) -> bool:
        """Whether a rule on this whole list or object may refuse or change its valid members."""
        return any(not _WHOLE_VALUE_KEYWORDS.isdisjoint(variant) for variant in self.variants)

    @property
    def is_nested(self) -> bool:
        """Whether this field has an `AliasPath`, and so is read from inside another JSON value."""
        return bool(self.alias_paths)

    @property
    def has_validator(self) -> bool:
        return False

    @cached_property
    def rewrites_input(self) -> bool:
        """Whether a user's validator gets this part's raw JSON, and so may rename its keys."""
        return False

    @cached_property
    def needs_its_siblings(self) -> bool:
        """Whether this part's validators may read the fields beside it, through `info.data`."""
        return False

    @cached_property
    def has_iterator(self) -> bool:
        """Whether some part of the schema is validated only while it is iterated over."""
        return False

    @cached_property
    def generates_defaults(self) -> bool:
        """Whether any field within this part has a default that is generated anew, like an id."""
        return False

    @property
    def has_generated_default(self) -> bool:
        return False

    def may_move_within(self, top: "Part") -> bool:
        """Return whether validating the ancestor `top` may move these values, as by a sort."""
        steps = self.route[len(top.route) :]
        is_in_a_list = any(step.key is None for step in steps)
        holders: list[Part] = [top, *steps[:-1]]
        return is_in_a_list and any(holder.is_judged_whole for holder in holders)

    def owners(self) -> list[Any]:
        """Return the pydantic models and dataclasses that a value here may be an instance of."""
        return []

    def keyword(self, name: str) -> Any:
        """Return the value of a JSON Schema keyword at this path, or None if it is not set."""
        return next((variant[name] for variant in self.variants if name in variant), None)

    @property
    def is_of_one_member(self) -> bool:
        """Whether only some members of a union have this path, so a valid document may lack it."""
        if not self.parent:
            return False
        objects = [variant for variant in self.parent.variants if "properties" in variant]
        return len(self.holders) < len(objects) or self.parent.is_of_one_member

    @property
    def holders(self) -> list[dict[str, Any]]:
        """The parent's object schemas that declare this field. A union may have several."""
        above = self.parent.variants if self.parent else ()
        return [variant for variant in above if self.key in variant.get("properties", ())]

    @property
    def is_optional(self) -> bool:
        """Whether the value may be left out of its object, list or mapping."""
        if self.key is None:
            return self.parent is not None and not self.parent.keyword("prefixItems")
        return not any(self.key in required_by(holder) for holder in self.holders)

    def may_be_left_out_of(self, holder: Any) -> bool:
        """Return whether this value is optional in the JSON object `holder`. In a union, only the
        members that `holder` matches count."""
        if self.key is None:
            return self.is_optional
        return not any(self.key in required_by(schema) for schema in self._matching_holders(holder))

    def may_be_null_in(self, holder: Any) -> bool:
        """Return whether this value may be null in the JSON object `holder`. In a union, only the
        members that `holder` matches count."""
        if self.key is None:
            return self.takes("null")
        schemas = [schema["properties"][self.key] for schema in self._matching_holders(holder)]
        return Part(schemas, self.parent, self.key).takes("null") if schemas else False

    def _matching_holders(self, holder: dict[str, Any]) -> list[dict[str, Any]]:
        """Return the parent's schemas whose tags and required fields `holder` has, or else all."""

        def fits(schema: dict[str, Any]) -> bool:
            fields = schema["properties"].items()
            tags = {key: s["const"] for key, s in fields if isinstance(s, dict) and "const" in s}
            has_tags = all(holder.get(key, tag) == tag for key, tag in tags.items())
            return has_tags and holder.keys() >= set(required_by(schema))

        return list(filter(fits, self.holders)) or self.holders

    # In a document

    def key_in(self, holder: Any) -> str:
        """Return the name or alias under which a JSON object has this field, or else `self.key`."""
        assert self.parent and self.key is not None
        keys = holder if isinstance(holder, dict | Mapping) else ()
        if self.key in keys:
            return self.key
        return next((key for key in keys if self.parent.fields.get(key) is self), self.key)

    def location_in(self, document: Any) -> Location:
        """Return this part's location in a document. Its path must pass through no list."""
        if not self.parent:
            return ()
        above = self.parent.location_in(document)
        return (*above, self.key_in(value_at(document, above)))

    def source_of(self, location: Location, document: Any) -> Location:
        """Return where the field at a location is read from, which an `AliasPath` can change."""
        candidates = [(*location[:-1], *path) for path in self.alias_paths]
        written = (at for at in (location, *candidates) if value_at(document, at) is not MISSING)
        return next(written, candidates[0] if candidates else location)

    def value_in(self, holder: Any) -> Any:
        """Return this field of a validated object, or `MISSING` if it has none."""
        if isinstance(holder, Mapping):
            return holder.get(self.key_in(holder), MISSING)
        return MISSING

    def find_values(self, value: Any, data: Any, top: "Part | None" = None) -> list[Found]:
        """Return each value at this path, both in the user's type and as JSON.

        `data` is the JSON, and `value` is what it was validated into, such as a pydantic model.
        They belong to the part `top`, or by default to the whole document. If `value` is `MISSING`,
        only the JSON is searched.
        """
        level = [Found((), value, data)]
        for part in self.route[len(top.route) if top else 0 :]:
            below = part._members_of if part.key is None else part._field_of
            level = [found for holder in level for found in below(holder)]
        return level

    def _field_of(self, holder: Found) -> list[Found]:
        """Return this field of a found object as a list of one, or `[]` if the object lacks it."""
        assert self.parent
        key = self.key_in(holder.written)
        value = _without_root_model(holder.value)
        inner = self.value_in(value)
        written = holder.written.get(key, MISSING) if isinstance(holder.written, dict) else MISSING
        if inner is MISSING:
            is_other_member = type(value) in self.parent.owners() and not self._is_field_of(value)
            if written is MISSING or is_other_member or isinstance(value, Mapping | None):
                return []
        return [Found((*holder.location, key), inner, written)]

    def _is_field_of(self, holder: Any) -> bool:
        return False

    def _members_of(self, holder: Found) -> list[Found]:
        """Return each member of a found list or mapping, paired with its JSON."""
        assert self.parent
        value = _without_root_model(holder.value)
        data = holder.written
        if isinstance(value, BaseModel) and value.model_extra is not None:
            value = value.model_extra
        members: Iterable[tuple[Any, Any]] = ()
        if isinstance(value, list | tuple | set | frozenset | deque):
            members = enumerate(value)
        elif isinstance(value, Mapping):
            is_aligned = isinstance(data, dict) and len(data) == len(value)
            # Validation may have converted the keys, but a location needs them as JSON has them.
            has_typed_keys = is_aligned and data.keys() != set(map(str, value))
            keys = data if has_typed_keys else map(str, value)
            members = zip(keys, value.values(), strict=True)
        elif value is None or type(value) in self.parent.owners():
            return []
        elif isinstance(data, list):  # The list is unvalidated, or a validator changed its type.
            members = ((index, MISSING) for index in range(len(data)))
        elif isinstance(data, dict):
            members = ((key, MISSING) for key in data if key not in self.parent.fields)
        return [Found((*holder.location, k), inner, value_at(data, (k,))) for k, inner in members]


def _without_root_model(value: Any) -> Any:
    return value.root if getattr(value, "__pydantic_root_model__", False) else value
