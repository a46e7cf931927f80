"""A structured output's schema, in any form that LangChain takes, and the list that is its plan."""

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
    def __init__(self, given: Any, steps: str | None, needs_plan: bool) -> None:
        self._arguments, self.kind = (given, steps, needs_plan), given
        self.root = _root_of(given)
        self.name = self.root.keyword("title") or getattr(given, "__name__", "the output")
        is_ours = (isinstance(given, type) and is_dataclass(given)) or get_origin(given)
        self.given = (
            {"title": re.sub(r"\W", "_", self.name), **self.root.schema} if is_ours else given
        )
        """What `with_structured_output` is handed. It would take a dataclass for a function."""
        self.prepared: list[Any] = []
        """See `Structured.prepared`."""
        self.plan = self._plan(steps, needs_plan)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments

    def _plan(self, steps: str | None, is_needed: bool) -> Part | None:
        root = self.root
        lists = [
            part for part in dict.fromkeys((root, *root.fields.values())) if part.takes("array")
        ]
        named = ([root.find(steps)] if root.has(steps) else []) if steps else lists
        if len(named) == 1 and named[0].takes("array") and "[*]" not in named[0].path:
            if not isinstance(root, _Pydantic1Part):
                return named[0]
            if steps or is_needed:
                raise TypeError(f"a plan needs a model of pydantic 2, and {self.name} is of 1")
        if steps or is_needed:
            choices = ", ".join(part.path for part in lists) or "it has none at its top"
            raise ValueError(
                f"steps= must be the path of the one list of {self.name} that is the plan: "
                f"{choices}. To check other values, use checks="
            )
        return None

    @property
    def description(self) -> str:
        """Of the plan."""
        assert self.plan
        limits = {
            key: n for key in ("minItems", "maxItems") if (n := self.plan.keyword(key)) is not None
        }
        about = [part.keyword("description") for part in dict.fromkeys((self.root, self.plan))]
        return " ".join(filter(None, [*about, one_line(limits) if limits else None]))


class _Pydantic1Part(Part):
    """A part of a pydantic 1 model, which can be validated only as a whole."""

    model: type[v1.BaseModel]
    can_be_read_alone = False

    def _faults(self, data: Any, context: Any) -> Reading:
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
    root: Part
    if isinstance(given, type) and issubclass(given, v1.BaseModel):
        root = _Pydantic1Part([given.schema()])
        root.model = given
    elif typing_extensions.is_typeddict(given):  # LangChain returns its JSON as it is.
        root = TypedPart.of(_for_pydantic(given, {}), keeps_json=True)
    elif isinstance(given, type) or get_origin(given):
        root = TypedPart.of(given)
    elif isinstance(given, Mapping | BaseTool) or callable(given):
        root = Part(
            [unwrapped(given) if isinstance(given, Mapping) else convert_to_json_schema(given)]
        )
        root.validator = Schema(root.schema, "schema")
        root = Part([root.validator.data])
    else:
        raise TypeError(
            f"schema must be a pydantic model, a TypedDict, a dataclass or a JSON Schema: {given!r}"
        )
    return root


def unwrapped(schema: Mapping[str, Any]) -> dict[str, Any]:
    for key in _ENVELOPES:
        if isinstance(schema.get(key), Mapping) and "properties" not in schema:
            about = {"title": schema.get("name"), "description": schema.get("description")}
            schema = {name: text for name, text in about.items() if text} | dict(schema[key])
    return dict(schema)


def _for_pydantic(kind: Any, twins: dict[Any, Any]) -> Any:
    """With each TypedDict as pydantic reads one. LangChain writes a field's default and its
    description as `Annotated[type, default, description]`, and takes `typing`'s own class."""
    if not typing_extensions.is_typeddict(kind):
        given, origin = get_args(kind), get_origin(kind)
        inner = tuple(_for_pydantic(argument, twins) for argument in given)
        if inner == given:
            return kind
        return (Union if origin is UnionType else origin)[inner if inner[1:] else inner[0]]
    if kind not in twins:
        twin = twins[kind] = typing_extensions.TypedDict(kind.__name__, {})  # type: ignore[operator]
        twin.__doc__, optional = kind.__doc__, set(kind.__optional_keys__)
        for key, hint in get_type_hints(
            kind, localns={kind.__name__: kind}, include_extras=True
        ).items():
            notes = get_args(hint)[1:] if get_origin(hint) is Annotated else ()
            hint = _for_pydantic(hint, twins)
            if notes and isinstance(notes[0], str | int | float | list | dict | None):
                optional.add(key)
            if notes[1:] and isinstance(notes[1], str):
                hint = Annotated[hint, Field(description=notes[1])]
            twin.__annotations__[key] = hint
        twin.__required_keys__ = frozenset(twin.__annotations__) - optional
    return twins[kind]
