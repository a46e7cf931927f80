"""The parts of a schema that is a Python type, which pydantic validates.

Pydantic validates whole types only. To validate one field alone, each part keeps its own piece of
pydantic's core schema, and builds a validator from it. The piece for `price: float = Field(gt=0)`
holds that bound and the field's validators, but not the validators of the model around it.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import is_dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

from pydantic import TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import SchemaValidator, core_schema

from aot_chain import templates
from aot_chain.checks.parts import Part, Reading, Reasons
from aot_chain.checks.validation_errors import faults_of
from aot_chain.notations.scanner import MISSING, scan

_NOT_VALIDATED = ("serialization", "metadata", "default")
_NOT_FINITE = re.compile(r'" *[+-]?(?:nan|inf(?:inity)?|[\d.]+e\+?\d{3,}) *"', re.IGNORECASE)
"""A JSON string that pydantic may convert to NaN or infinity, such as "nan" or "1e999"."""
_PLAIN_KEYS = ({"type": "str"}, {"type": "any"})


class _Node(NamedTuple):
    """A piece of pydantic's core schema, with the class and the config that enclose it."""

    schema: Any
    owner: Any = None
    config: Any = None


class TypedPart(Part):
    """One path of a Python type. It runs the validators at that path, but not its parents'."""

    nodes: Sequence[_Node] = ()
    names: Mapping[Any, str] = {}
    """A field's attribute name in each class that has it. Members of a union may differ."""
    definitions: dict[str, Any]
    keeps_json = False
    """Whether `read` returns the JSON unchanged, and uses pydantic only to find errors."""

    @classmethod
    def of(cls, kind: Any, keeps_json: bool = False) -> "TypedPart":
        """Return the root part for the Python type `kind`."""
        adapter = TypeAdapter[Any](kind)
        root = cls([adapter.json_schema(schema_generator=_WithoutTitles)])
        root.nodes = [_Node(adapter.core_schema)]
        root.keeps_json = keeps_json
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

    def _validate(self, data: Any, context: Any) -> Reading:
        keeps_json = self.root.keeps_json
        text = json.dumps(data)
        if keeps_json:  # In JSON, 3.0 is an integer.
            text = json.dumps(json.loads(text, parse_float=_int_if_whole))
        try:
            strict = True if keeps_json else None  # None leaves it to the type's own config.
            value = self.validator.validate_json(text, strict=strict, context=context)
        except ValidationError as error:
            return Reading(MISSING, faults_of(error, data))
        if _NOT_FINITE.search(text) and (faults := self._not_finite(text)):
            return Reading(MISSING, faults)
        return Reading(deepcopy(data) if keeps_json else value, {})

    def _not_finite(self, text: str) -> Reasons:
        """Find each string that pydantic reads as NaN or infinity, which would pass any bounds."""
        faults = Reasons()
        for found in scan(f"[{text}]")[1]:
            if not (isinstance(found.data, str) and _NOT_FINITE.fullmatch(f'"{found.data}"')):
                continue
            location = found.location[1:]
            part = self.at(location)
            if part and part.variants and all(map(_is_number_or_null, part.variants)):
                faults[location] = templates.text("output_not_finite")
        return faults

    @property
    def _containers(self) -> list[_Node]:
        """This path's core schemas, stripped of validators, defaults, references and unions."""
        return [node for node, is_wrapper in self._layers if not is_wrapper]

    @property
    def has_validator(self) -> bool:
        return any(node.schema["type"].startswith("function") for node, _ in self._layers)

    @cached_property
    def is_judged_whole(self) -> bool:
        return self.has_validator or any(_judges_members(node.schema) for node, _ in self._layers)

    @cached_property
    def rewrites_input(self) -> bool:
        kinds = {node.schema["type"] for node, _ in self._layers}
        return not kinds.isdisjoint(("function-before", "function-wrap"))

    @cached_property
    def needs_its_siblings(self) -> bool:
        functions = (node.schema.get("function") for node, _ in self._layers)
        takes_info = any(isinstance(f, dict) and f["type"] == "with-info" for f in functions)
        if self.key is None and self.owners():  # The validators of a model see its own fields.
            return False
        if takes_info or self.each is None:
            return takes_info
        is_recursive = any(self.each.schema == above.schema for above in self.route)
        return not is_recursive and self.each.needs_its_siblings

    @cached_property
    def has_iterator(self) -> bool:
        return any(schema.get("type") == "generator" for schema in self._core_schemas())

    @cached_property
    def generates_defaults(self) -> bool:
        return any(map(_has_generated_default, self._core_schemas()))

    @property
    def has_generated_default(self) -> bool:
        return any(_has_generated_default(node.schema) for node in self.nodes)

    def _core_schemas(self) -> Iterator[dict[str, Any]]:
        """Yield every dict inside this part's core schemas that takes part in validation."""
        pending = [node.schema for node in self.nodes]
        while pending:
            node = pending.pop()
            if isinstance(node, list | tuple):
                pending += node
            elif isinstance(node, dict):
                yield node
                pending += [inner for key, inner in node.items() if key not in _NOT_VALIDATED]

    def value_in(self, holder: Any) -> Any:
        if (name := self.name_in(type(holder))) is not None:
            return getattr(holder, name, MISSING)
        return super().value_in(holder)

    def name_in(self, kind: type) -> str | None:
        """Return this field's attribute name in a class, or None if the class lacks the field."""
        for base in kind.__mro__:
            if base in self.names:
                return self.names[base]
        return None

    def _is_field_of(self, holder: Any) -> bool:
        return self.name_in(type(holder)) is not None

    @cached_property
    def _layers(self) -> list[tuple[_Node, bool]]:
        """This path's core schemas and all that they wrap, each with whether it is a wrapper."""
        found = []
        pending = list(self.nodes)
        seen = set()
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
            node = _Node(schema, schema.get("cls", owner), schema.get("config", config))
            # A union's choice may be a pair of a schema and a label.
            inner = [part[0] if isinstance(part, tuple) else part for part in inner if part]
            pending += [_Node(part, node.owner, node.config) for part in inner]
            found.append((node, bool(inner)))
        return found

    @cached_property
    def fields(self) -> dict[str, Self]:
        properties = self._properties()
        found: dict[str, Self] = {}
        for schema, owner, config in self._containers:
            listed = schema.get("fields", ())  # A dataclass has a list, and other types a dict.
            pairs = listed.items() if isinstance(listed, dict) else ((f["name"], f) for f in listed)
            for name, field in pairs:
                paths = _alias_paths(field.get("validation_alias"))
                spellings = [path[0] for path in paths if len(path) == 1]
                key = next((key for key in (*spellings, name) if key in properties), name)
                part = found.get(key) or type(self)(properties.get(key, [{}]), self, key)
                part.names = {**part.names, owner: name}
                part.nodes = [*part.nodes, _Node(field["schema"], None, config)]
                part.alias_paths = [tuple(path) for path in paths if len(path) > 1]
                found.setdefault(name, part)  # Another field's alias takes priority over a name.
                found.update(dict.fromkeys((*spellings, key), part))
        return found

    @cached_property
    def each(self) -> Self | None:
        if not (members := self._member_schemas()):
            return None
        part = type(self)(members, self)
        for schema, _, config in self._containers:
            inner = schema.get("items_schema") or schema.get("values_schema") or []
            schemas = inner if isinstance(inner, list) else [inner]
            part.nodes = [*part.nodes, *(_Node(member, None, config) for member in schemas)]
        return part

    def owners(self) -> list[Any]:
        if self.root.keeps_json:
            return []
        owners = (node.owner for node in self._containers)
        return [o for o in owners if is_dataclass(o) or hasattr(o, "model_construct")]


def _judges_members(schema: dict[str, Any]) -> bool:
    """Return whether a core schema may refuse or change members that are each valid."""
    if schema["type"] == "dict":
        has_plain_keys = schema.get("keys_schema", {"type": "any"}) in _PLAIN_KEYS
        return not has_plain_keys or "min_length" in schema or "max_length" in schema
    has_own_code = schema.get("post_init") or schema.get("custom_init")
    return bool(has_own_code or schema["type"].endswith("set"))


def _is_number_or_null(schema: dict[str, Any]) -> bool:
    return schema.get("type") in ("number", "integer", "null")


def _has_generated_default(schema: dict[str, Any]) -> bool:
    factory = schema.get("default_factory")
    return callable(factory) and factory not in (list, dict, set, frozenset, tuple)


def _int_if_whole(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() else number


def _alias_paths(alias: Any) -> list[Any]:
    """Return a pydantic alias, which is a key, a path or a list of paths, as a list of paths."""
    if isinstance(alias, str):
        return [[alias]]
    paths = alias or []
    return paths if all(isinstance(path, list) for path in paths) else [paths]


class _WithoutTitles(GenerateJsonSchema):
    """Generates JSON Schema without titles, which cost tokens and which small models copy."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def generate(self, schema: Any, mode: Any = "validation") -> dict[str, Any]:
        generated = super().generate(schema, mode)
        for part in (generated, *generated.get("$defs", {}).values()):
            part.pop("title", None)
        return generated
