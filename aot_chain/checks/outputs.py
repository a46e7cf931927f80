"""Loading a structured output's schema from any form that LangChain accepts."""

import re
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import is_dataclass
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

import typing_extensions
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_json_schema
from pydantic import Field, v1

from aot_chain.checks.parts import Part, Reading
from aot_chain.checks.schemas import Schema
from aot_chain.checks.typed_parts import TypedPart
from aot_chain.checks.validation_errors import pydantic1_faults
from aot_chain.notations.scanner import MISSING
from aot_chain.text import one_line

_ENVELOPES = (
    "json_schema",
    "function",
    "toolSpec",
    "inputSchema",
    "json",
    "schema",
    "parameters",
    "input_schema",
)
"""The keys under which providers wrap a schema, from the outside in."""


class Output:
    """A structured output's schema, as a tree of its paths. `plan` is its list of steps, if any."""

    def __init__(self, given: Any, steps: str | None, needs_plan: bool) -> None:
        self._arguments = (given, steps, needs_plan)
        self.kind = given
        self.root = _root_of(given)
        self.name = self.root.keyword("title") or getattr(given, "__name__", "the output")
        self.given = given
        """The schema to pass to the model's `with_structured_output`."""
        # LangChain would mistake a dataclass or a generic type for a function.
        if (isinstance(given, type) and is_dataclass(given)) or get_origin(given):
            self.given = {"title": re.sub(r"\W", "_", self.name), **self.root.schema}
        self.prepared: list[Any] = []
        """A cache of the latest request in the client's own format. See `Structured.prepared`."""
        self.plan = self._find_plan(steps, needs_plan)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments

    def _find_plan(self, steps: str | None, is_needed: bool) -> Part | None:
        """Return the list at the path `steps` or, without a path, the only top-level list. If there
        is none, raise if `steps` is given or the plan `is_needed`, and otherwise return None."""
        root = self.root
        top_level = dict.fromkeys((root, *root.fields.values()))
        lists = [part for part in top_level if part.takes("array")]
        named = lists
        if steps:
            named = [root.find(steps)] if root.has(steps) else []
        if len(named) == 1 and named[0].takes("array") and "[*]" not in named[0].path:
            if not isinstance(root, _Pydantic1Part):
                return named[0]
            if steps or is_needed:
                raise TypeError(f"a plan needs a pydantic 2 model, but {self.name} uses pydantic 1")
        if steps or is_needed:
            choices = ", ".join(part.path for part in lists) or "it has none at the top level"
            raise ValueError(
                f"steps= must be the path of the one list of {self.name} that is the plan: "
                f"{choices}. To check other values, use checks="
            )
        return None

    @property
    def description(self) -> str:
        """The schema's descriptions of the output and its plan, with the plan's length limits."""
        assert self.plan
        about = [part.keyword("description") for part in dict.fromkeys((self.root, self.plan))]
        limits = {key: self.plan.keyword(key) for key in ("minItems", "maxItems")}
        limits = {key: limit for key, limit in limits.items() if limit is not None}
        if limits:
            about.append(one_line(limits))
        return " ".join(filter(None, about))


class _Pydantic1Part(Part):
    """One path in a pydantic 1 model. Such a model can be validated only as a whole."""

    model: type[v1.BaseModel]
    can_be_read_alone = False

    def _validate(self, data: Any, context: Any) -> Reading:
        if self.parent:
            raise NotImplementedError
        try:
            return Reading(self.model.parse_obj(deepcopy(data)), {})
        except v1.ValidationError as error:
            return Reading(MISSING, pydantic1_faults(error, data))

    def value_in(self, holder: Any) -> Any:
        fields = getattr(holder, "__fields__", {}).values()
        return next((getattr(holder, f.name) for f in fields if f.alias == self.key), MISSING)


def _root_of(given: Any) -> Part:
    """Return the root of a schema's tree of paths, as the `Part` class that can validate it."""
    root: Part
    if isinstance(given, type) and issubclass(given, v1.BaseModel):
        root = _Pydantic1Part([given.schema()])
        root.model = given
    elif typing_extensions.is_typeddict(given):  # LangChain returns its JSON as it is.
        root = TypedPart.of(_for_pydantic(given, {}), keeps_json=True)
    elif isinstance(given, type) or get_origin(given):
        root = TypedPart.of(given)
    elif isinstance(given, Mapping | BaseTool) or callable(given):
        schema = unwrapped(given) if isinstance(given, Mapping) else convert_to_json_schema(given)
        root = Part([schema])
        root.validator = Schema(root.schema, "schema")
        root = Part([root.validator.data])
    else:
        raise TypeError(
            f"schema must be a pydantic model, a TypedDict, a dataclass or a JSON Schema: {given!r}"
        )
    return root


def unwrapped(schema: Mapping[str, Any]) -> dict[str, Any]:
    """Return the JSON Schema inside a provider's wrapper, with the name and description added."""
    for key in _ENVELOPES:
        if isinstance(schema.get(key), Mapping) and "properties" not in schema:
            about = {"title": schema.get("name"), "description": schema.get("description")}
            schema = {name: text for name, text in about.items() if text} | dict(schema[key])
    return dict(schema)


def _for_pydantic(kind: Any, converted: dict[Any, Any]) -> Any:
    """Return a type in which each TypedDict is replaced by a copy that pydantic can read.

    Unlike pydantic, LangChain accepts `typing.TypedDict`, and fields that are written as
    `Annotated[type, default, description]`. `converted` holds the copies, for recursive types.
    """
    if not typing_extensions.is_typeddict(kind):
        arguments = get_args(kind)
        inner = tuple(_for_pydantic(argument, converted) for argument in arguments)
        if inner == arguments:
            return kind
        origin = get_origin(kind)
        return (Union if origin is UnionType else origin)[inner if len(inner) > 1 else inner[0]]
    if kind not in converted:
        copy = converted[kind] = typing_extensions.TypedDict(kind.__name__, {})  # type: ignore[operator]
        copy.__doc__ = kind.__doc__
        optional = set(kind.__optional_keys__)
        hints = get_type_hints(kind, localns={kind.__name__: kind}, include_extras=True)
        for key, hint in hints.items():
            metadata = get_args(hint)[1:] if get_origin(hint) is Annotated else ()
            hint = _for_pydantic(hint, converted)
            if metadata and isinstance(metadata[0], str | int | float | list | dict | None):
                optional.add(key)
            if len(metadata) > 1 and isinstance(metadata[1], str):
                hint = Annotated[hint, Field(description=metadata[1])]
            copy.__annotations__[key] = hint
        copy.__required_keys__ = frozenset(copy.__annotations__) - optional
    return converted[kind]
