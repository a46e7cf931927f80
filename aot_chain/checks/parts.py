"""What a schema says at each of its paths, and how a value there is read."""

import json
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import is_dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

from pydantic import BaseModel, RootModel, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import ErrorDetails, SchemaValidator, core_schema

from aot_chain import templates
from aot_chain.checks.schemas import Schema, variants
from aot_chain.masking import without_keys
from aot_chain.notations.openings import required_by
from aot_chain.notations.scanner import MISSING, Location, value_at

Reasons = dict[Location, str]
_STEP = re.compile(r"\.([^.\[\]]+)|\[\*\]")


class Reading(NamedTuple):
    """A value in the user's type or, where it is `MISSING`, the reasons why not."""

    value: Any
    faults: Reasons


class Part:
    """One path of a JSON Schema. In a union, it stands for that path in every member."""

    is_nested = False
    """Whether a field is read from deeper down than its name, as by an `AliasPath`."""

    def __init__(
        self, schemas: Sequence[Any], parent: Self | None = None, key: str | None = None
    ) -> None:
        """`key` is None for the root, and for the members of a list or a mapping."""
        self.parent, self.key, self.name = parent, key, key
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
        """It runs the user's validators, which get `context`."""
        value, faults = self._faults(data, context)
        is_foreign = isinstance(data, dict) and data and not any(map(self.child, data))
        if is_foreign and self.fields and not faults and not getattr(value, "model_fields_set", ()):
            return Reading(MISSING, {(): templates.text("output_foreign")})  # It is all defaults.
        if not faults and not isinstance(value, dict):  # A dict keeps every key.
            faults = dict(self._misplaced(data, ()))
        return Reading(MISSING if faults else value, faults)

    def _misplaced(self, data: Any, at: Location) -> Iterator[tuple[Location, str]]:
        """Fields that were written under another spelling or inside an unknown key. The value
        would be dropped, and a default stand in its place."""
        if not isinstance(data, dict | list):
            return
        for key, inner in data.items() if isinstance(data, dict) else enumerate(data):
            if part := self.child(key):
                yield from part._misplaced(inner, (*at, key))
                continue
            names = set(map(_loosely, [str(key), *(inner if isinstance(inner, dict) else ())]))
            for name, field in self.fields.items():
                is_absent = field.key_in(data) not in data and not field.is_nested
                if is_absent and field.is_optional and _loosely(name) in names:
                    yield at, templates.fill("output_misplaced", field=field.key, key=key)

    # Below it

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
        """By each of their spellings."""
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

    def has(self, path: str) -> bool:
        try:
            return bool(self.find(path))
        except ValueError:
            return False

    # Of itself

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
        """Whether a validator of its own may refuse or change what is inside it."""
        return False

    @property
    def has_validator(self) -> bool:
        return False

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

    # In a document

    def key_in(self, holder: Any) -> str:
        """As that JSON object spells this field."""
        assert self.parent and self.key is not None
        keys = holder if isinstance(holder, Mapping) else ()
        return next((key for key in keys if self.parent.fields.get(key) is self), self.key)

    def location_in(self, document: Any) -> Location:
        """Of a path that passes through no list."""
        above = self.parent.location_in(document) if self.parent else None
        return () if above is None else (*above, self.key_in(value_at(document, above)))

    def _field_of(self, holder: Any) -> Any:
        if isinstance(holder, Mapping):
            return holder.get(self.key_in(holder), MISSING)
        has_fields = is_dataclass(holder) or isinstance(holder, BaseModel)
        return getattr(holder, str(self.name), MISSING) if has_fields else MISSING

    def values(
        self, value: Any, data: Any, depth: int = 0, at: Location = ()
    ) -> Iterator[tuple[Location, Any]]:
        """Each value at this path, in a `value` that was read from `data`, `depth` steps down."""
        if depth == len(self.route):
            yield at, value
            return
        part, value = self.route[depth], value.root if isinstance(value, RootModel) else value
        found: Iterable[tuple[Any, Any]] = ()
        if part.key is not None:
            found = [(part.key_in(data), part._field_of(value))]
        elif isinstance(value, Mapping):
            is_aligned = isinstance(data, dict) and len(data) == len(value)
            is_aligned = is_aligned and data.keys() != set(map(str, value))  # Its keys are typed.
            found = zip(data if is_aligned else map(str, value), value.values(), strict=True)
        elif isinstance(value, list | tuple | set | frozenset | deque):
            found = enumerate(value)
        for key, inner in found:
            if inner is not MISSING:
                yield from self.values(inner, value_at(data, (key,)), depth + 1, (*at, key))


class _Node(NamedTuple):
    """A piece of pydantic's core schema, with the class and the settings that it stands under."""

    schema: Any
    owner: Any = None
    config: Any = None


class TypedPart(Part):
    """One path of a type that pydantic reads. It has its own validators, and none from above."""

    nodes: Sequence[_Node] = ()
    definitions: dict[str, Any]
    keeps_json = False
    """Whether pydantic only judges the data, which stays as it is."""

    @classmethod
    def of(cls, kind: Any, keeps_json: bool = False) -> "TypedPart":
        adapter = TypeAdapter[Any](kind)
        root = cls([adapter.json_schema(schema_generator=_WithoutTitles)])
        root.nodes, root.keeps_json = [_Node(adapter.core_schema)], keeps_json
        shared: Any = adapter.core_schema.get("definitions", ())
        root.definitions = {schema["ref"]: schema for schema in shared}
        root.validator = adapter.validator
        return root

    @cached_property
    def validator(self) -> Any:
        schemas = [node.schema for node in self.nodes] or [core_schema.any_schema()]
        schemas = [s["schema"] if s["type"] == "default" else s for s in schemas]
        whole = core_schema.definitions_schema(
            core_schema.union_schema(schemas), [*self.root.definitions.values()]
        )
        return SchemaValidator(whole, self.nodes[0].config if self.nodes else None)

    def _faults(self, data: Any, context: Any) -> Reading:
        keeps = self.root.keeps_json
        text = json.dumps(data)
        if keeps:  # In JSON, 3.0 is an integer.
            text = json.dumps(json.loads(text, parse_float=_number))
        try:
            value = self.validator.validate_json(text, strict=keeps or None, context=context)
        except ValidationError as error:
            return Reading(MISSING, faults_of(error, data))
        return Reading(deepcopy(data) if keeps else value, {})

    @property
    def _containers(self) -> list[_Node]:
        """Its nodes without their wrappers: validators, defaults, references and unions."""
        return [node for node, is_wrapper in self._layers if not is_wrapper]

    @property
    def has_validator(self) -> bool:
        return any(node.schema["type"].startswith("function") for node, _ in self._layers)

    @cached_property
    def is_judged_whole(self) -> bool:
        is_a_set = any(node.schema["type"].endswith("set") for node, _ in self._layers)
        return is_a_set or self.has_validator

    @cached_property
    def _layers(self) -> list[tuple[_Node, bool]]:
        found, pending, seen = [], list(self.nodes), set()
        for schema, owner, config in pending:
            if id(schema) in seen:
                continue
            seen.add(id(schema))
            choices = schema.get("choices", ())
            inner = [
                self.root.definitions.get(schema.get("schema_ref")),
                *(schema.get(key) for key in ("schema", "lax_schema", "json_schema")),
                *(choices.values() if isinstance(choices, dict) else choices),
            ]
            owner, config = schema.get("cls", owner), schema.get("config", config)
            inner = [part[0] if isinstance(part, tuple) else part for part in inner if part]
            pending += [_Node(part, owner, config) for part in inner]
            found.append((_Node(schema, owner, config), bool(inner)))
        return found

    @cached_property
    def fields(self) -> dict[str, Self]:
        properties, found = self._properties(), dict[str, Self]()
        for schema, _, config in self._containers:
            listed = schema.get("fields", ())
            for name, field in (
                listed.items() if isinstance(listed, dict) else ((f["name"], f) for f in listed)
            ):
                paths = _paths(field.get("validation_alias"))
                spellings = [path[0] for path in paths if len(path) == 1]
                key = next((key for key in (*spellings, name) if key in properties), name)
                part = found.get(key) or type(self)(properties.get(key, [{}]), self, key)
                part.name, part.nodes = name, [*part.nodes, _Node(field["schema"], None, config)]
                part.is_nested = len(spellings) < len(paths)
                found |= {name: found.get(name, part)} | dict.fromkeys((*spellings, key), part)
        return found

    @cached_property
    def each(self) -> Self | None:
        if not (members := self._members()):
            return None
        part = type(self)(members, self)
        for schema, _, config in self._containers:
            inner = schema.get("items_schema") or schema.get("values_schema") or []
            part.nodes = [
                *part.nodes,
                *(_Node(s, None, config) for s in (inner if isinstance(inner, list) else [inner])),
            ]
        return part

    def owners(self) -> list[Any]:
        """The models and dataclasses that a value here may be."""
        owners = (node.owner for node in self._containers if not self.root.keeps_json)
        return [o for o in owners if is_dataclass(o) or hasattr(o, "model_construct")]


def _number(text: str) -> float:
    return int(number) if (number := float(text)).is_integer() else number


def _paths(alias: Any) -> list[Any]:
    """An alias is a key, a path, or a list of paths."""
    paths = [[alias]] if isinstance(alias, str) else alias or []
    return paths if all(isinstance(path, list) for path in paths) else [paths]


def _loosely(key: str) -> str:
    return re.sub(r"[\W_]", "", key).lower()


class _WithoutTitles(GenerateJsonSchema):
    """A title only repeats a name. It costs tokens, and a small model copies it into its steps."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def generate(self, schema: Any, mode: Any = "validation") -> dict[str, Any]:
        generated = super().generate(schema, mode)
        for part in (generated, *generated.get("$defs", {}).values()):
            part.pop("title", None)
        return generated


def faults_of(error: ValidationError, data: Any) -> Reasons:
    """Of a union, only the member that the data comes nearest to speaks."""
    found: Reasons = {}
    for location, message in _located(error.errors(include_url=False), data, 0, ()):
        found[location] = f"{found[location]}; {message}" if location in found else message
    return found


def _located(
    details: list[ErrorDetails], data: Any, depth: int, at: Location
) -> Iterator[tuple[Location, str]]:
    """A part of an error's location is a field of the data, or else names a union's member."""
    below: dict[str | int, list[ErrorDetails]] = defaultdict(list)
    for detail in details:
        if len(detail["loc"]) == depth:
            yield (
                at,
                without_keys(detail["msg"]) if detail["type"].endswith("_error") else detail["msg"],
            )
        else:
            below[detail["loc"][depth]].append(detail)
    members = []
    for key, group in below.items():
        inner = value_at(data, (key,))
        if inner is not MISSING or (
            group[0]["type"] == "missing" and len(group[0]["loc"]) == depth + 1
        ):
            yield from _located(group, inner, depth + 1, (*at, key))
        else:
            members.append(group)
    if members:
        yield from _located(
            min(members, key=lambda group: _distance(group, depth)), data, depth + 1, at
        )


def _distance(details: list[ErrorDetails], depth: int) -> tuple[bool, bool, int]:
    """A member is far if the data is of another type, or bears another member's tag."""
    other_type = any(len(d["loc"]) == depth + 1 and d["type"].endswith("_type") for d in details)
    other_tag = any(
        len(d["loc"]) == depth + 2
        and d["type"] in ("literal_error", "enum")
        and " or " not in d["ctx"]["expected"]
        for d in details
    )
    return other_type, other_tag, len(details)
