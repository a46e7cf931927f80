"""The kinds of step: plain text, a type that pydantic reads, or a JSON Schema."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import ErrorDetails, to_jsonable_python

from aot_chain import templates
from aot_chain.checks.rules import Malformed, Refuse
from aot_chain.checks.schemas import Schema
from aot_chain.notations.copies import is_parroted
from aot_chain.notations.numbered import written
from aot_chain.text import one_line

_MOST_FAULTS = 5


class Step(NamedTuple):
    text: str
    """As the notation writes it, without its number."""
    data: Any
    """As JSON, for the answer. It stays as the model wrote it, so validators never run twice."""
    value: Any
    """In the user's type, for the rules."""


def numbered(steps: Sequence[Step]) -> str:
    return "\n".join(written(number, step.text) for number, step in enumerate(steps, 1))


class StepForm(Protocol):
    @property
    def schema(self) -> dict[str, Any] | None:
        """None for plain text."""

    def read(self, text: str) -> Step | Refuse:
        """`text` is one whole JSON value, where there is a schema."""


@runtime_checkable
class CallsTools(StepForm, Protocol):
    """A form whose steps are tool calls, and the rules that run those that only read."""

    def as_call(self, step: dict[str, Any]) -> dict[str, Any]:
        """The step with an id, for a `ToolNode`."""

    def start(self, request: Any, /) -> Any: ...

    def apply(self, state: Any, step: Any, /) -> Any: ...


class TextSteps:
    schema = None

    def read(self, text: str) -> Step | Refuse:
        if is_parroted(text):
            return Malformed(templates.text("plan_parroted"))
        return Step(text, text, text)


class TypedSteps:
    def __init__(self, kind: Any) -> None:
        self.kind = kind
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(kind)
            self.schema = self._adapter.json_schema(schema_generator=_WithoutTitles)
        except (PydanticUserError, SyntaxError, NameError) as error:
            raise TypeError(
                f"step must be str, a type that pydantic reads, or a JSON Schema, not {kind!r}: "
                f"{str(error).splitlines()[0]}"
            ) from None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.kind,)

    def read(self, text: str) -> Step | Refuse:
        data = json.loads(text)
        try:
            return Step(one_line(data), data, self._adapter.validate_json(text))
        except ValidationError as error:
            return Malformed(explain(error, data))


class _WithoutTitles(GenerateJsonSchema):
    """A title only repeats a name. It costs tokens, and a small model copies it into its steps."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def generate(self, schema: Any, mode: Any = "validation") -> dict[str, Any]:
        generated = super().generate(schema, mode)
        for part in (generated, *generated.get("$defs", {}).values()):
            part.pop("title", None)
        return generated


class SchemaSteps:
    def __init__(self, schema: Mapping[str, Any]) -> None:

        self.schema = dict(schema)
        self._checked = Schema(self.schema, "step")

    def read(self, text: str) -> Step | Refuse:
        data = json.loads(text)
        fault = self._checked.fault(data)
        return Malformed(fault) if fault else Step(one_line(data), data, data)


def form_of(step: Any) -> StepForm:
    if step is str:
        return TextSteps()
    return SchemaSteps(step) if isinstance(step, Mapping) else TypedSteps(step)


def as_text(form: StepForm, step: Any) -> str:
    """A step that the user gave, as a model would write it."""
    if form.schema is not None:
        return one_line(to_jsonable_python(step, by_alias=True))
    if not isinstance(step, str):
        raise TypeError(f"a step of this task is text, not {step!r}")
    return step


def in_field(
    name: str, schema: dict[str, Any] | None, *, many: bool = False, nullable: bool = False
) -> dict[str, Any]:
    """The schema of an object whose one field holds a step, or a list of them."""
    path = f"#/properties/{name}" + ("/items" if many else "/anyOf/0" if nullable else "")

    def moved(node: Any) -> Any:
        if isinstance(node, list):
            return list(map(moved, node))
        if not isinstance(node, dict):
            return node
        reference = node.get("$ref")
        stays = not isinstance(reference, str) or reference.startswith(
            ("#/$defs/", "#/definitions/")
        )
        copy = {key: moved(value) for key, value in node.items()}
        return copy if stays else copy | {"$ref": str(reference).replace("#", path, 1)}

    step = moved({"type": "string"} if schema is None else schema)
    outer = {key: step.pop(key) for key in ("$schema", "$defs", "definitions") if key in step}
    field = {"type": "array", "items": step} if many else step
    field = {"anyOf": [field, {"type": "null"}]} if nullable else field
    return {**outer, "type": "object", "properties": {name: field}, "required": [name]}


def wording(form: StepForm) -> str:
    """How a step is written, to finish the instruction's sentence."""
    if form.schema is None:
        return templates.text("plan_text_step")
    return templates.fill("plan_json_step", schema=one_line(form.schema))


def explain(error: ValidationError, data: Any) -> str:
    """What is wrong with the data. Of a union, only the member that it comes nearest to speaks."""
    return "; ".join(_faults(error.errors(include_url=False), data, 0, ())[:_MOST_FAULTS])


def _faults(details: list[ErrorDetails], data: Any, depth: int, path: tuple[str, ...]) -> list[str]:
    """A part of an error's location is a field of the data, or else names a union's member."""
    faults: list[str] = []
    below: dict[str | int, list[ErrorDetails]] = defaultdict(list)
    for detail in details:
        if len(detail["loc"]) == depth:
            faults.append(": ".join(filter(None, [".".join(path), detail["msg"]])))
        else:
            below[detail["loc"][depth]].append(detail)
    members = []
    for part, group in below.items():
        missing = group[0]["type"] == "missing" and len(group[0]["loc"]) == depth + 1
        if missing or _holds(data, part):
            inner = None if missing else data[part]
            faults += _faults(group, inner, depth + 1, (*path, str(part)))
        else:
            members.append(group)
    if members:
        nearest = min(members, key=lambda group: _distance(group, depth))
        faults += _faults(nearest, data, depth + 1, path)
    return faults


def _holds(data: Any, part: str | int) -> bool:
    if isinstance(data, list):
        return isinstance(part, int) and part < len(data)
    return isinstance(data, dict) and part in data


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
