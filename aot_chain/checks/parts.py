"""What a schema says at each of its paths, and how a value there is read."""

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
from aot_chain.notations.scanner import CONTAINERS, MISSING, Location, spelt, value_at
from aot_chain.text import letters

Reasons = dict[Location, str]
Validate = Callable[["Part", Any], Any]
"""Validates JSON as the value of one part. It returns `MISSING` if that fails."""
_RULES_ON_THE_WHOLE = frozenset(
    "uniqueItems contains allOf oneOf not if enum const dependencies dependentRequired "
    "dependentSchemas propertyNames minProperties maxProperties".split()
)
"""The keywords that can refuse a list or an object whose members are each valid."""
_STEP = re.compile(r"\.([^.\[\]]+)|\[\*\]")


class Reading(NamedTuple):
    """A value in the user's type or, where it is `MISSING`, the reasons why not."""

    value: Any
    faults: Reasons


class Found(NamedTuple):
    """A value at some path of a document."""

    location: Location
    value: Any
    """In the user's type. It is `MISSING` if the validated document does not show it."""
    written: Any
    """As JSON. It is `MISSING` for a default."""


class Part:
    """One path of a JSON Schema. In a union, it stands for that path in every member."""

    can_be_read_alone = True
    """Whether a value here can be validated without the document around it."""
    alias_paths: Sequence[Location] = ()
    """Where a field with an `AliasPath` is read from, relative to the object that has it."""

    def __init__(
        self, schemas: Sequence[Any], parent: Self | None = None, key: str | None = None
    ) -> None:
        """`key` is None for the root, and for the members of a list or a mapping."""
        self.parent, self.key = parent, key
        self.route: tuple[Self, ...] = (*parent.route, self) if parent else ()
        self.root: Self = parent.root if parent else self
        self.schema: Any = schemas[0] if len(schemas) == 1 else {"anyOf": list(schemas)}
        self.variants = variants(schemas, self.root.schema)

    @cached_property
    def validator(self) -> Any:
        return Schema(self.schema, "schema")

    def _faults(self, data: Any, context: Any) -> Reading:
        faults = self.root.validator.faults(data, self.schema if self.parent else None)
        return Reading(MISSING if faults else deepcopy(data), faults)

    def read(self, data: Any, context: Any) -> Reading:
        """Validate JSON as this part's value. The user's validators get `context`."""
        value, faults = self._faults(data, context)
        is_foreign = isinstance(data, dict) and data and not any(map(self.child, data))
        if is_foreign and self.fields and not faults and not getattr(value, "model_fields_set", ()):
            return Reading(MISSING, {(): templates.text("output_foreign")})  # It is all defaults.
        if not faults and not isinstance(value, dict):  # A dict keeps every key.
            faults = dict(self._misplaced(data, ()))
        return Reading(MISSING if faults else value, faults)

    def _misplaced(self, data: Any, at: Location) -> Iterator[tuple[Location, str]]:
        """Find the fields that were written under another spelling or inside an unknown key.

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
        present = {self.fields[key] for key in data if key in self.fields}
        absent = {
            letters(name): field
            for name, field in self.fields.items()
            if field not in present and field.is_optional and not field.is_nested
        }
        for key, inner in data.items():
            if key in self.fields:
                continue
            for name in [key, *inner] if isinstance(inner, dict) else [key]:
                if field := absent.get(letters(name)):
                    yield templates.fill("output_misplaced", field=field.key, key=key)

    # The parts below this one

    def _properties(self) -> dict[str, list[Any]]:
        found = defaultdict(list)
        for variant in self.variants:
            for key, schema in variant.get("properties", {}).items():
                found[key].append(schema)
        return found

    def _members(self) -> list[Any]:
        found: list[Any] = []
        for variant in self.variants:
            for key in ("items", "prefixItems", "additionalProperties"):
                found += given if isinstance(given := variant.get(key), list) else [given]
            found += variant.get("patternProperties", {}).values()
        is_open = self.takes("array") or (self.takes("object") and not self._properties())
        members: list[Any] = [
            {} if schema is True else schema for schema in found if schema or schema == {}
        ]
        return members or ([{}] if is_open else [])

    @cached_property
    def fields(self) -> dict[str, Self]:
        """The parts for an object's fields, under each name and alias that they have."""
        return {key: type(self)(found, self, key) for key, found in self._properties().items()}

    @cached_property
    def each(self) -> Self | None:
        """The members of a list or a mapping."""
        return type(self)(members, self) if (members := self._members()) else None

    def child(self, key: str | int) -> Self | None:
        return self.fields.get(key, self.each) if isinstance(key, str) else self.each

    def at(self, location: Location) -> Self | None:
        part: Self | None = self
        for key in location:
            part = part and part.child(key)
        return part

    def find(self, path: str) -> Self:
        """The part at a path such as `days[*].city`."""
        part, rest = (
            self,
            re.sub(r"^\$(?=[.\[]|$)|^(?=[^.\[])", lambda m: "" if m[0] else ".", path),
        )
        while rest or not path:
            step = _STEP.match(rest)
            below = step and (part.fields.get(step[1]) if step[1] else part.each)
            if not step or not below:
                names = [*dict.fromkeys(p.path for p in (*part.fields.values(), part.each) if p)]
                has = f"there are {', '.join(names)}" if names else "there is nothing"
                raise ValueError(f"the schema has no path {path!r}: below {part.path} {has}")
            part, rest = below, rest[step.end() :]
        return part

    def path_without_data(self, location: Location) -> str:
        """Spell a location for a log. The keys of a mapping are the user's data, and become `*`."""
        part: Part | None = self
        steps = []
        for key in location:
            is_data = isinstance(key, str) and not (part and key in part.fields)
            steps.append("*" if is_data else key)
            part = part and part.child(key)
        return spelt(tuple(steps)) or "$"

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
        """Whether it names that JSON type, or has its keywords."""
        keyword = {"object": "properties", "array": "items", "null": "nullable"}[kind]
        return any(
            kind in variant.get("type", ()) or variant.get(keyword) for variant in self.variants
        )

    @cached_property
    def is_judged_whole(self) -> bool:
        """Whether a rule of its own may refuse or change what is inside it."""
        return any(not _RULES_ON_THE_WHOLE.isdisjoint(variant) for variant in self.variants)

    @property
    def is_nested(self) -> bool:
        """Whether a field is read from deeper down than its name."""
        return bool(self.alias_paths)

    @property
    def has_validator(self) -> bool:
        return False

    @cached_property
    def rewrites_input(self) -> bool:
        """Whether a validator gets the JSON first, and so may rename its keys."""
        return False

    @cached_property
    def needs_its_siblings(self) -> bool:
        """Whether its validators may look at the fields beside it, through `info.data`."""
        return False

    @cached_property
    def has_iterator(self) -> bool:
        """Whether some part of the schema is validated only while it is iterated over."""
        return False

    @cached_property
    def generates_defaults(self) -> bool:
        """Whether some field in it has a default that is made anew each time, such as an id."""
        return False

    @property
    def has_generated_default(self) -> bool:
        return False

    def may_move_within(self, top: "Part") -> bool:
        """Return whether a validator may put its values at other places than the JSON has them."""
        steps = self.route[len(top.route) :]
        is_in_a_list = any(step.key is None for step in steps)
        holders: list[Part] = [top, *steps[:-1]]
        return is_in_a_list and any(holder.is_judged_whole for holder in holders)

    def owners(self) -> list[Any]:
        """Return the models and dataclasses that a value here may be."""
        return []

    def keyword(self, name: str) -> Any:
        return next((variant[name] for variant in self.variants if name in variant), None)

    @property
    def is_of_one_member(self) -> bool:
        """Whether it lies in a member of a union, so that a document may well lack it."""
        if not self.parent:
            return False
        objects = [variant for variant in self.parent.variants if "properties" in variant]
        return len(self.holders) < len(objects) or self.parent.is_of_one_member

    @property
    def holders(self) -> list[dict[str, Any]]:
        """The schemas above it that have this field."""
        above = self.parent.variants if self.parent else ()
        return [variant for variant in above if self.key in variant.get("properties", ())]

    @property
    def is_optional(self) -> bool:
        """Whether the value may be left out of its object, list or mapping."""
        if self.key is None:
            return self.parent is not None and not self.parent.keyword("prefixItems")
        return not any(self.key in required_by(holder) for holder in self.holders)

    def may_be_left_out_of(self, holder: Any) -> bool:
        """Like `is_optional`, but in a union only the members that fit this object count."""
        if self.key is None:
            return self.is_optional
        return not any(self.key in required_by(schema) for schema in self._fitting(holder))

    def may_be_null_in(self, holder: Any) -> bool:
        if self.key is None:
            return self.takes("null")
        schemas = [schema["properties"][self.key] for schema in self._fitting(holder)]
        return Part(schemas, self.parent, self.key).takes("null") if schemas else False

    def _fitting(self, holder: dict[str, Any]) -> list[dict[str, Any]]:
        """Return the holders whose tags and required fields an object has, or else all of them."""

        def fits(schema: dict[str, Any]) -> bool:
            fields = schema["properties"].items()
            tags = {key: s["const"] for key, s in fields if isinstance(s, dict) and "const" in s}
            has_tags = all(holder.get(key, tag) == tag for key, tag in tags.items())
            return has_tags and holder.keys() >= set(required_by(schema))

        return list(filter(fits, self.holders)) or self.holders

    # In a document

    def key_in(self, holder: Any) -> str:
        """Return the name or alias under which a JSON object holds this field."""
        assert self.parent and self.key is not None
        keys = holder if isinstance(holder, dict | Mapping) else ()
        if self.key in keys:
            return self.key
        return next((key for key in keys if self.parent.fields.get(key) is self), self.key)

    def location_in(self, document: Any) -> Location:
        """Return this part's location in a document. Its path must pass through no list."""
        above = self.parent.location_in(document) if self.parent else None
        return () if above is None else (*above, self.key_in(value_at(document, above)))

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
        """Return each value at this path, in a `value` that was read from the JSON `data`.

        Both are those of the part `top`, or of the whole document. With a `value` of `MISSING`,
        only the JSON is searched.
        """
        level = [Found((), value, data)]
        for part in self.route[len(top.route) if top else 0 :]:
            below = part._members_of if part.key is None else part._field_of
            level = [found for holder in level for found in below(holder)]
        return level

    def _field_of(self, holder: Found) -> list[Found]:
        assert self.parent
        key, value = self.key_in(holder.written), _unwrapped(holder.value)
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
        assert self.parent
        at, value, data = holder.location, _unwrapped(holder.value), holder.written
        if isinstance(value, BaseModel) and value.model_extra is not None:
            value = value.model_extra
        members: Iterable[tuple[Any, Any]] = ()
        if isinstance(value, list | tuple | set | frozenset | deque):
            members = enumerate(value)
        elif isinstance(value, Mapping):
            is_aligned = isinstance(data, dict) and len(data) == len(value)
            has_typed_keys = is_aligned and data.keys() != set(map(str, value))
            members = zip(data if has_typed_keys else map(str, value), value.values(), strict=True)
        elif value is None or type(value) in self.parent.owners():
            return []
        elif isinstance(data, list):  # It is not validated, or a validator has made it no list.
            members = ((index, MISSING) for index in range(len(data)))
        elif isinstance(data, dict):
            members = ((key, MISSING) for key in data if key not in self.parent.fields)
        return [Found((*at, key), inner, value_at(data, (key,))) for key, inner in members]


def _unwrapped(value: Any) -> Any:
    return value.root if getattr(value, "__pydantic_root_model__", False) else value
