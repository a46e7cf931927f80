"""A tool in any form that LangChain takes, and the judging of its arguments.

The tool's own validation is the judge: we accept what it would run, and refuse what it would not.
"""

import inspect
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import is_dataclass
from typing import Any, NamedTuple, cast, get_args, get_type_hints

from langchain_core.tools import BaseTool, InjectedToolCallId
from langchain_core.tools import tool as as_tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import BaseModel, ValidationError, create_model, v1

from aot_chain import templates
from aot_chain.checks.outputs import Output, unwrapped
from aot_chain.checks.parts import Part, Reading
from aot_chain.checks.schemas import Schema, identity, without_titles
from aot_chain.checks.snapshots import is_equivalent
from aot_chain.checks.typed_parts import TypedPart
from aot_chain.checks.validation_errors import faults_of, pydantic1_faults
from aot_chain.notations.scanner import MISSING

FREE_TEXT = "__arg1"
"""LangChain's name for the one argument of a tool that takes free text."""


class _Arguments(Part):
    """Those under a JSON Schema or pydantic 1. They are read into the dict that the tool gets."""

    tool: "Tool"

    def read(self, data: Any, context: Any) -> Reading:
        if self.parent:
            raise NotImplementedError
        return self.tool.read(data, context)

    def value_in(self, holder: Any) -> Any:
        assert self.parent
        model: Any = type(holder) if self.parent.parent else self.root.tool.model
        fields = model.__fields__.values() if _is_of(model, v1.BaseModel) else ()
        name = next((field.name for field in fields if field.alias == self.key), str(self.key))
        if isinstance(holder, Mapping):
            return holder.get(name, MISSING)
        return getattr(holder, name, MISSING) if fields or is_dataclass(holder) else MISSING


class _TypedArguments(TypedPart):
    """The same under pydantic 2, where a path may name a field by any of its spellings."""

    tool: "Tool"

    def read(self, data: Any, context: Any) -> Reading:
        return super().read(data, context) if self.parent else self.tool.read(data, context)


def _is_of(model: Any, base: type) -> bool:
    return isinstance(model, type) and issubclass(model, base)


class Injected(NamedTuple):
    """An argument that the model is not shown."""

    is_required: bool
    marks: Sequence[Any]

    @property
    def needs_an_agent(self) -> bool:
        return self.is_required and InjectedToolCallId not in self.marks

    def value_in(self, state: Any) -> Any:
        """Of all that an agent injects, we have only its state."""
        for mark in self.marks if isinstance(state, Mapping) else ():
            if getattr(mark, "__name__", type(mark).__name__) == "InjectedState":
                return state.get(mark.field) if getattr(mark, "field", None) else state
        return None


def _injected(tool: BaseTool) -> dict[str, Injected]:
    function = getattr(tool, "func", None) or getattr(tool, "coroutine", None) or tool._run
    names, hints, found = frozenset[str](), dict[str, Any](), {}
    with suppress(NameError, TypeError, ValueError):  # A built-in has no signature.
        names = tool._injected_args_keys
        hints = get_type_hints(function, include_extras=True)
    for name in names:
        parameter = inspect.signature(function).parameters.get(name)
        is_required = bool(parameter and parameter.default is parameter.empty)
        found[name] = Injected(is_required, get_args(hints.get(name)))
    for name, field in getattr(tool.args_schema, "model_fields", {}).items():
        if name not in getattr(tool.tool_call_schema, "model_fields", {}):
            found[name] = Injected(field.is_required(), field.metadata)
    if (model := cast("Any", tool.args_schema)) and _is_of(model, v1.BaseModel):
        for name in model.__fields__.keys() - tool.tool_call_schema.__fields__.keys():  # type: ignore[union-attr]
            found[name] = Injected(True, get_args(model.__annotations__.get(name)))
    return found


class Tool:
    def __init__(self, given: Any) -> None:
        if not isinstance(given, Mapping | BaseTool | type):
            given = as_tool(given)
        self.runnable = given if isinstance(given, BaseTool) else None
        self.injected = _injected(given) if self.runnable else {}
        self.model = self._model() if self.runnable else None
        schema = self._schema_of(given)
        self.name: str = given.name if self.runnable else schema["title"]
        self.description = given.description if self.runnable else schema.get("description", "")
        if not self.name:
            raise ValueError(f"a tool needs a name: {given!r}")
        self.schema = {"type": "object", **without_titles(schema)}
        self.schema.pop("description", None)
        self.root: Any
        if isinstance(given, type):
            self.root = Output(given, None, False).root
        elif _is_of(self.model, BaseModel):
            self.root = _TypedArguments.of(self.model)
        else:  # A server that lists a format, such as date-time, seldom holds a call to it.
            self._validator = Schema(self.schema, self.name, checks_formats=False)
            self.root = _Arguments([self._validator.data])
        self.root.tool = self

    def _model(self) -> Any:
        """The tool's pydantic model, if it has one, but taking anything for what is injected."""
        model: Any = self.runnable and self.runnable.args_schema
        if not isinstance(model, type):
            return None
        is_new = _is_of(model, BaseModel)
        names = cast("Any", model).model_fields if is_new else cast("Any", model).__fields__
        create: Any = create_model if is_new else v1.create_model
        spare = dict.fromkeys(self.injected.keys() & names, (Any, None))
        return create(model.__name__, __base__=model, **spare) if spare else model

    def _schema_of(self, given: Any) -> dict[str, Any]:
        if isinstance(given, type):
            return {**Output(given, None, False).root.schema, "title": given.__name__}
        if isinstance(given, Mapping):
            schema = unwrapped(given)
            return {**schema, "title": given.get("name") or schema.get("title")}
        if self.model:
            is_new = _is_of(self.model, BaseModel)
            schema = deepcopy(self.model.model_json_schema() if is_new else self.model.schema())
            for name in self.injected:
                schema["properties"].pop(name, None)
            return dict(schema)
        if (given.metadata or {}).get("type") == "custom_tool":  # OpenAI's, which takes free text.
            return {"properties": {FREE_TEXT: {"type": "string"}}, "required": [FREE_TEXT]}
        if isinstance(given.args_schema, Mapping):
            return dict(given.args_schema)
        # Nothing validates these, and a spare one would reach the function.
        return unwrapped(convert_to_openai_tool(given)) | {"additionalProperties": False}

    def read(self, data: Any, state: Any) -> Reading:
        """Validate a call's arguments. The dict has the defaults too, so checks see what runs."""
        value, faults = self._validate(data, state)
        if isinstance(value, BaseModel | v1.BaseModel):
            value = {name: inner for name, inner in value if name not in self.injected}
        return Reading(value, faults)

    def is_same_call(self, one: Any, other: Any, state: Any) -> bool:
        """Return whether two sets of arguments are equal once the tool has validated them."""
        if identity(one) == identity(other):
            return True
        first, second = (self._validate(data, state).value for data in (one, other))
        return first is not MISSING and is_equivalent(first, second)

    def _validate(self, data: Any, state: Any) -> Reading:
        if not isinstance(data, dict):
            return Reading(MISSING, {(): templates.text("tool_no_object")})
        if given := self.injected.keys() & data.keys():
            return Reading(MISSING, {(key,): templates.text("tool_injected") for key in given})
        if not self.model:
            fields = self.schema.get("properties", {}).items()
            defaults = {
                k: v["default"] for k, v in fields if isinstance(v, dict) and "default" in v
            }
            faults = self._validator.faults(data)
            return Reading(MISSING if faults else deepcopy(defaults | data), faults)
        injected = {name: argument.value_in(state) for name, argument in self.injected.items()}
        try:
            value = self.model(
                **deepcopy(data) | {k: v for k, v in injected.items() if v is not None}
            )
        except ValidationError as error:
            return Reading(MISSING, faults_of(error, data))
        except v1.ValidationError as error:
            return Reading(MISSING, pydantic1_faults(error, data))
        except Exception:
            if None not in injected.values():
                raise
            return Reading(deepcopy(data), {})  # A validator needs what only the agent has.
        return Reading(value, {})
