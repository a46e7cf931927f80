"""A structured output's schema, split into its list of steps and its other fields."""

import json
from collections.abc import Mapping
from inspect import signature
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from pydantic import TypeAdapter, ValidationError
from typing_extensions import is_typeddict

from aot_chain import templates
from aot_chain.checks.rules import Accept, Refuse
from aot_chain.checks.schemas import Schema
from aot_chain.checks.steps import Step, explain
from aot_chain.text import one_line


def _array(schema: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """A field's schema as a list, which may be optional."""
    return next((s for s in (schema, *schema.get("anyOf", ())) if s.get("type") == "array"), None)


class Output:
    """Also the rules that hold the list to its own limits and validators."""

    def __init__(self, kind: Any, steps: str | None) -> None:
        if isinstance(kind, Mapping) and "parameters" in kind:  # OpenAI's form of a function.
            kind = {
                "title": kind.get("name"),
                "description": kind.get("description"),
                **kind["parameters"],
            }
            kind = {key: value for key, value in kind.items() if value is not None}
        self.kind = kind
        self._adapter: TypeAdapter[Any] | None = (
            None if isinstance(kind, Mapping) else TypeAdapter(kind)
        )
        self._json = self._adapter.json_schema() if self._adapter else dict(kind)
        self.name = self._json.get("title", "the output")
        fields = self._json.get("properties", {})
        lists = [key for key, schema in fields.items() if _array(schema)]
        wanted = self._keys().get(steps, steps) if steps else None
        if wanted not in lists and (steps or len(lists) != 1):
            choices = ", ".join(lists) or "it has none"
            raise ValueError(
                f"steps= must name the list of {self.name} that is the plan: {choices}"
            )
        self.key: str = wanted or lists[0]
        self._list = _array(fields[self.key]) or {}
        self._definitions = {k: self._json[k] for k in ("$defs", "definitions") if k in self._json}
        self._others = {key: schema for key, schema in fields.items() if key != self.key}

    def _keys(self) -> dict[str, str]:
        """The JSON key of each field. A schema lists them in their order."""
        names = getattr(self.kind, "model_fields", None) or self._json.get("properties", {})
        return dict(zip(names, self._json.get("properties", {}), strict=False))

    @property
    def _attribute(self) -> str:
        return next(name for name, key in self._keys().items() if key == self.key)

    def steps_of(self, output: Any) -> Any:
        """The list of one of these outputs. Anything else is left as it is."""
        if isinstance(output, Mapping):
            return output.get(self.key, output)
        return getattr(output, self._attribute) if type(output) is self.kind else output

    @property
    def description(self) -> str:
        about = self._json["properties"][self.key].get("description")
        if is_typeddict(self.kind):  # LangChain's form: Annotated[type, default, description].
            hint = get_type_hints(self.kind, include_extras=True)[self.key]
            about = about or next((a for a in get_args(hint)[2:] if isinstance(a, str)), None)
        limits = {key: self._list[key] for key in ("minItems", "maxItems") if key in self._list}
        parts = [self._json.get("description"), about, one_line(limits) if limits else None]
        return " ".join(filter(None, parts))

    @property
    def step(self) -> Any:
        """The type of one item, or its JSON Schema."""
        if self._adapter is None:
            item = self._list.get("items", {})
            return str if item == {"type": "string"} else {**item, **self._definitions}
        fields = getattr(self.kind, "model_fields", None)
        field = (
            fields[self._attribute].annotation if fields else get_type_hints(self.kind)[self.key]
        )
        members = get_args(field) if get_origin(field) in (Union, UnionType) else [field]
        listed = next(kind for kind in members if _array(TypeAdapter(kind).json_schema()))
        return next(iter(get_args(listed)), Any)

    @property
    def other_fields(self) -> dict[str, Any] | None:
        """Their JSON Schema, if there are any."""
        if not self._others:
            return None
        required = [key for key in self._json.get("required", ()) if key != self.key]
        definitions = self._definitions if '"$ref"' in json.dumps(self._others) else {}
        return {"type": "object", "properties": self._others, "required": required, **definitions}

    def build(self, steps: list[Any], others: Mapping[str, Any]) -> Any:
        """The output from JSON data, or a Refuse that says what is wrong with it."""
        data = {**others, self.key: steps}
        if self._adapter is None:
            fault = Schema(self._json, "schema").fault(data)
            return Refuse(fault) if fault else data
        try:
            return self._adapter.validate_json(json.dumps(data))
        except ValidationError as error:
            return Refuse(explain(error, data))

    def start(self, request: Any) -> tuple[str, ...]:
        return ()

    def apply(self, texts: tuple[str, ...], step: Step) -> Accept[tuple[str, ...]] | Refuse:
        if len(texts) >= self._list.get("maxItems", len(texts) + 1):
            return Refuse(templates.fill("plan_must_meet", keyword="maxItems", value=len(texts)))
        return Accept((*texts, json.dumps(step.data)))

    def done(self, texts: tuple[str, ...]) -> bool | str:
        """What the schema holds against the list, whatever the other fields will be."""
        data = {self.key: [json.loads(text) for text in texts]}
        if self._adapter is None or self._list_reads_other_fields:
            limits = {**self._list, **self._definitions}
            return Schema(limits, "schema").fault(data[self.key]) or True
        try:
            self._adapter.validate_json(json.dumps(data))
        except ValidationError as error:
            where = [(self.key,)] if self._others else [(self.key,), ()]
            return "; ".join(d["msg"] for d in error.errors() if d["loc"][:1] in where) or True
        except LookupError:  # A validator counts on more steps than there are yet.
            return bool(self._others)
        return True

    @property
    def _list_reads_other_fields(self) -> bool:
        """A validator that takes `info` cannot be asked before those fields are written."""
        decorators = getattr(self.kind, "__pydantic_decorators__", None)
        validators = decorators.field_validators.values() if decorators and self._others else ()
        return any(len(signature(validator.func).parameters) > 1 for validator in validators)
