"""A tool in any form that LangChain takes, and the judging of its arguments.

The tool's own validation is the judge: we accept what it would run, and refuse what it would not.
"""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from typing import Any, get_args, get_type_hints

from langchain_core.tools import BaseTool, InjectedToolCallId
from langchain_core.tools import tool as as_tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import BaseModel, ValidationError, create_model, v1

from aot_chain import templates
from aot_chain.checks.outputs import Output, unwrapped
from aot_chain.checks.parts import Part, Reading, faults_of
from aot_chain.checks.schemas import Schema, without_titles
from aot_chain.masking import masked
from aot_chain.notations.scanner import MISSING


class _Arguments(Part):
    """They are read only as a whole, into the dict that the tool's function would get."""

    model: Any = None
    injected: frozenset[str] = frozenset()

    def read(self, data: Any, context: Any) -> Reading:
        if self.parent:
            raise NotImplementedError
        if not isinstance(data, dict):
            return Reading(MISSING, {(): templates.text("tool_no_object")})
        if given := self.injected & data.keys():
            return Reading(MISSING, {(key,): templates.text("tool_injected") for key in given})
        if not self.model:
            return self._faults(data, context)
        try:
            value = self.model(**deepcopy(data))
        except ValidationError as error:
            return Reading(MISSING, faults_of(error, data))
        except v1.ValidationError as error:
            return Reading(MISSING, {(): masked(" ".join(str(error).split()))})
        except Exception:
            if not self.injected:
                raise
            return Reading(deepcopy(data), {})  # A validator needs what only the agent has.
        return Reading({name: it for name, it in value if name not in self.injected}, {})

    def _field_of(self, holder: Any) -> Any:
        """A path names a field as the schema does, which may be by its alias."""
        parent = self.parent
        model = parent.model if parent and not parent.parent else type(holder)
        fields = getattr(model, "model_fields", {})
        aliased = (n for n, field in fields.items() if self.key == field.validation_alias)
        name = next(aliased, str(self.key))
        return (
            holder.get(name, MISSING)
            if isinstance(holder, Mapping)
            else getattr(holder, name, MISSING)
        )


def _injected(tool: BaseTool) -> dict[str, bool]:
    """The arguments that the model is not shown, and whether only an agent could give each."""
    function = getattr(tool, "func", None) or getattr(tool, "coroutine", None) or tool._run
    hints, found = dict[str, Any](), {}
    with suppress(NameError, TypeError):
        hints = get_type_hints(function, include_extras=True)
    for name in tool._injected_args_keys:
        parameter = inspect.signature(function).parameters.get(name)
        is_an_id = InjectedToolCallId in get_args(hints.get(name))
        found[name] = bool(parameter and parameter.default is parameter.empty and not is_an_id)
    shown = getattr(tool.tool_call_schema, "model_fields", {})
    for name, field in getattr(tool.args_schema, "model_fields", {}).items():
        if name not in shown:
            found[name] = field.is_required() and InjectedToolCallId not in field.metadata
    return found


class Tool:
    def __init__(self, given: Any) -> None:
        if not isinstance(given, Mapping | BaseTool | type):
            given = as_tool(given)
        self.runnable = given if isinstance(given, BaseTool) else None
        self.injected = _injected(given) if self.runnable else {}
        model = self.runnable.args_schema if self.runnable else None
        self.root: Part
        schema: Any
        if isinstance(given, type):
            self.root = Output(given, None, False).root
            schema = {"title": given.__name__, **self.root.schema}
        elif not self.runnable:
            schema = unwrapped(given)
            schema["title"] = given.get("name") or schema.get("title")
        elif isinstance(model, type) and issubclass(model, BaseModel):
            spare: Any = dict.fromkeys(self.injected.keys() & model.model_fields, (Any, None))
            model = create_model(model.__name__, __base__=model, **spare) if spare else model
            schema = model.model_json_schema()
            for name in spare:
                schema["properties"].pop(name, None)
        else:
            is_json = isinstance(model, Mapping)
            schema = model if is_json else unwrapped(convert_to_openai_tool(given))
        self.name: str = given.name if self.runnable else schema["title"]
        self.description = given.description if self.runnable else schema.get("description", "")
        if not self.name:
            raise ValueError(f"a tool needs a name: {given!r}")
        self.schema = {"type": "object", **without_titles(schema)}
        self.schema.pop("description", None)
        if not isinstance(given, type):
            # A server that lists a format, such as date-time, seldom holds a call to it.
            validator = Schema(self.schema, self.name, checks_formats=False)
            self.root = root = _Arguments([validator.data])
            root.validator, root.injected = validator, frozenset(self.injected)
            root.model = model if isinstance(model, type) else None
