"""Loading a tool from any form that LangChain accepts, and validating a call's arguments.

A call must be accepted exactly when the tool would run it, so the tool's own pydantic model or JSON
Schema does the validation. The complication is injected arguments, which the agent supplies and
the model never sees. For `refund(amount: int, state: Annotated[dict, InjectedState])`, the model's
schema has only `amount`. A call that sets `state` is refused, and the tool's validators get the
agent's state if we have it.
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
    """One path in the arguments of a tool that has a JSON Schema or a pydantic 1 model.

    The arguments can only be validated as a whole, which gives the dict that the tool receives.
    """

    tool: "Tool"

    def read(self, data: Any, context: Any) -> Reading:
        if self.parent:
            raise NotImplementedError
        return self.tool.read(data, context)

    def value_in(self, holder: Any) -> Any:
        assert self.parent
        model: Any = type(holder) if self.parent.parent else self.root.tool.model
        fields = model.__fields__.values() if _is_subclass(model, v1.BaseModel) else ()
        # The JSON uses a field's alias, but the validated value uses its attribute name.
        name = next((field.name for field in fields if field.alias == self.key), str(self.key))
        if isinstance(holder, Mapping):
            return holder.get(name, MISSING)
        if fields or is_dataclass(holder):
            return getattr(holder, name, MISSING)
        return MISSING


class _TypedArguments(TypedPart):
    """One path in the arguments of a tool that has a pydantic 2 model.

    A check's path may refer to a field by its name or by any of its aliases.
    """

    tool: "Tool"

    def read(self, data: Any, context: Any) -> Reading:
        if self.parent:
            return super().read(data, context)
        return self.tool.read(data, context)


def _is_subclass(model: Any, base: type) -> bool:
    return isinstance(model, type) and issubclass(model, base)


class Injected(NamedTuple):
    """A tool's argument that the agent supplies, and that the model is not shown."""

    is_required: bool
    marks: Sequence[Any]
    """The argument's `Annotated` metadata, such as `InjectedState`."""

    @property
    def needs_an_agent(self) -> bool:
        """Whether the tool cannot run outside an agent. We can supply a call's id ourselves."""
        return self.is_required and InjectedToolCallId not in self.marks

    def value_in(self, state: Any) -> Any:
        """Return this argument's value from the agent's state, or None if it is not there.

        An agent also injects other things, such as its store, but we have only its state.
        """
        if not isinstance(state, Mapping):
            return None
        for mark in self.marks:
            if getattr(mark, "__name__", type(mark).__name__) == "InjectedState":
                return state.get(mark.field) if getattr(mark, "field", None) else state
        return None


def _injected_arguments(tool: BaseTool) -> dict[str, Injected]:
    """Find a tool's injected arguments, in its function's signature and in its pydantic model."""
    function = getattr(tool, "func", None) or getattr(tool, "coroutine", None) or tool._run
    names: frozenset[str] = frozenset()
    hints: dict[str, Any] = {}
    found = {}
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
    model = cast("Any", tool.args_schema)
    if model and _is_subclass(model, v1.BaseModel):
        for name in model.__fields__.keys() - tool.tool_call_schema.__fields__.keys():  # type: ignore[union-attr]
            found[name] = Injected(True, get_args(model.__annotations__.get(name)))
    return found


def _without_defaults(part: Part | None, data: Any) -> Any:
    """Return JSON without the fields that only spell out their default, at any depth.

    `part` is the schema of `data`. If it is None, the data is returned unchanged. For an optional
    field with no default, null counts as the default.
    """
    if part is None:
        return data
    if isinstance(data, list):
        return [_without_defaults(part.each, item) for item in data]
    if not isinstance(data, dict):
        return data
    kept = {}
    for key, value in data.items():
        field = part.fields.get(key)
        if not (
            field and field.is_optional and identity(value) == identity(field.keyword("default"))
        ):
            kept[key] = _without_defaults(part.child(key), value)
    return kept


class Tool:
    """A tool's name, schema and validation, from a `BaseTool`, a function, a class or a dict.

    Attributes:
        runnable: The LangChain tool, or None if only a schema was given.
        injected: The arguments that the agent supplies, by name.
        model: The pydantic model that validates the arguments, or None.
        schema: The JSON Schema of the arguments that the language model writes.
        root: The root `Part` of the arguments, against which the paths of checks are resolved.
    """

    def __init__(self, given: Any) -> None:
        if not isinstance(given, Mapping | BaseTool | type):
            given = as_tool(given)
        self.runnable = given if isinstance(given, BaseTool) else None
        self.injected = _injected_arguments(given) if self.runnable else {}
        self.model = self._relaxed_model() if self.runnable else None
        schema = self._schema_of(given)
        self.name: str = given.name if self.runnable else schema["title"]
        self.description = given.description if self.runnable else schema.get("description", "")
        if not self.name:
            raise ValueError(f"a tool needs a name, so give it a 'name' or a 'title': {given!r}")
        self.schema = {"type": "object", **without_titles(schema)}
        self.schema.pop("description", None)
        self.root: Any
        if isinstance(given, type):
            self.root = Output(given, None, False).root
        elif _is_subclass(self.model, BaseModel):
            self.root = _TypedArguments.of(self.model)
        else:  # A tool server that lists a format, such as date-time, seldom enforces it.
            self._validator = Schema(self.schema, self.name, checks_formats=False)
            self.root = _Arguments([self._validator.data])
        self.root.tool = self

    def _relaxed_model(self) -> Any:
        """Return the tool's pydantic model, or None if it has none.

        In the returned model, each injected argument is optional and accepts any value.
        """
        model: Any = self.runnable.args_schema if self.runnable else None
        if not isinstance(model, type):
            return None
        is_pydantic2 = _is_subclass(model, BaseModel)
        names = cast("Any", model).model_fields if is_pydantic2 else cast("Any", model).__fields__
        create: Any = create_model if is_pydantic2 else v1.create_model
        relaxed = dict.fromkeys(self.injected.keys() & names, (Any, None))
        if not relaxed:
            return model
        return create(model.__name__, __base__=model, **relaxed)

    def _schema_of(self, given: Any) -> dict[str, Any]:
        """Return the JSON Schema of a tool's arguments, without the injected ones."""
        if isinstance(given, type):
            return {**Output(given, None, False).root.schema, "title": given.__name__}
        if isinstance(given, Mapping):
            schema = unwrapped(given)
            return {**schema, "title": given.get("name") or schema.get("title")}
        if self.model:
            if _is_subclass(self.model, BaseModel):
                schema = deepcopy(self.model.model_json_schema())
            else:
                schema = deepcopy(self.model.schema())
            for name in self.injected:
                schema["properties"].pop(name, None)
            return dict(schema)
        if (given.metadata or {}).get("type") == "custom_tool":  # OpenAI's free-text tool.
            return {"properties": {FREE_TEXT: {"type": "string"}}, "required": [FREE_TEXT]}
        if isinstance(given.args_schema, Mapping):
            return dict(given.args_schema)
        # This tool validates nothing itself, so an unknown argument would reach its function.
        return unwrapped(convert_to_openai_tool(given)) | {"additionalProperties": False}

    def read(self, data: Any, state: Any) -> Reading:
        """Validate a call's arguments, and return them as a dict or else the reasons why not.

        The dict includes the defaults, so that checks see the values that the tool will run with.
        `state` is the agent's state, from which injected arguments are taken, or None.
        """
        value, faults = self._validate(data, state)
        if isinstance(value, BaseModel | v1.BaseModel):
            value = {name: inner for name, inner in value if name not in self.injected}
        return Reading(value, faults)

    def is_same_call(self, one: Any, other: Any, state: Any) -> bool:
        """Return whether two sets of arguments are equal once the tool has validated them.

        `state` is the agent's state, from which injected arguments are taken.
        """
        if identity(one) == identity(other):
            return True
        if not self.model:
            one, other = (_without_defaults(self.root, data) for data in (one, other))
            return identity(one) == identity(other)
        first = self._validate(one, state).value
        second = self._validate(other, state).value
        return first is not MISSING and is_equivalent(first, second)

    def _validate(self, data: Any, state: Any) -> Reading:
        """Validate arguments into an instance of the tool's model, or a dict if it has no model."""
        if not isinstance(data, dict):
            return Reading(MISSING, {(): templates.text("tool_no_object")})
        if given := self.injected.keys() & data.keys():
            return Reading(MISSING, {(key,): templates.text("tool_injected") for key in given})
        if not self.model:
            fields = self.schema.get("properties", {}).items()
            defaults = {
                name: field["default"]
                for name, field in fields
                if isinstance(field, dict) and "default" in field
            }
            faults = self._validator.faults(data)
            return Reading(MISSING if faults else deepcopy(defaults | data), faults)
        injected = {name: argument.value_in(state) for name, argument in self.injected.items()}
        available = {name: value for name, value in injected.items() if value is not None}
        try:
            value = self.model(**(deepcopy(data) | available))
        except ValidationError as error:
            return Reading(MISSING, faults_of(error, data))
        except v1.ValidationError as error:
            return Reading(MISSING, pydantic1_faults(error, data))
        except Exception:
            if None not in injected.values():
                raise
            # A validator probably needs an injected value that only the agent has.
            return Reading(deepcopy(data), {})
        return Reading(value, {})
