"""The kinds of step: plain text, a type that pydantic reads, or a JSON Schema."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pydantic import PydanticUserError
from pydantic_core import to_jsonable_python

from aot_chain import templates
from aot_chain.checks.dumping import with_generated_defaults
from aot_chain.checks.outputs import Output
from aot_chain.checks.parts import Part
from aot_chain.checks.rules import Malformed, Refuse
from aot_chain.checks.schemas import Schema, explain, with_definitions
from aot_chain.checks.typed_parts import TypedPart
from aot_chain.notations.copies import is_copied
from aot_chain.notations.json_steps import JsonReader
from aot_chain.notations.numbered import Reader, written
from aot_chain.notations.openings import is_object
from aot_chain.notations.text_steps import LineReader, TextReader
from aot_chain.text import one_line


class Step(NamedTuple):
    text: str
    """As the notation writes it, without its number."""
    data: Any
    """As JSON, for the answer. It stays as the model wrote it, so validators never run twice."""
    value: Any
    """In the user's type, for the rules."""

    def label(self, number: int) -> str:
        """For people, who need no quotes."""
        return written(number, self.data if isinstance(self.data, str) else self.text)


def numbered(steps: Sequence[Step]) -> str:
    return "\n".join(written(number, step.text) for number, step in enumerate(steps, 1))


class Steps:
    """The form of a step: plain text, or JSON that meets a schema."""

    lengths: tuple[int, float] = (0, math.inf)
    """The fewest and the most steps that the form allows."""
    _gives_context = False
    kind: Any = None
    """The type of a step, where results are to be read into it."""

    def __init__(self, step: Any) -> None:
        self._step = step
        if isinstance(step, Mapping):
            self._part = Part([dict(step)])
            self._part.validator = Schema(self._part.schema, "step")
        else:
            try:
                self._part, self.kind = TypedPart.of(step), None if step is str else step
            except (PydanticUserError, SyntaxError, NameError) as error:
                raise TypeError(
                    "step must be str, a type that pydantic reads, or a JSON Schema, not "
                    f"{step!r}: {str(error).splitlines()[0]}"
                ) from None
        self.schema: dict[str, Any] | None = None if step is str else self._part.schema

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._step,)

    def reader(self) -> Reader:
        schema = self.schema
        return TextReader() if schema is None else JsonReader(is_object(schema, schema))

    def wording(self) -> str:
        """How a step is written, to finish the instruction's sentence."""
        if self.schema is None:
            return templates.text("plan_text_step")
        return templates.fill("plan_json_step", schema=one_line(self.schema))

    def text_of(self, data: Any) -> str:
        return one_line(data)

    def data_of(self, text: str) -> Any:
        return json.loads(text)

    def given(self, step: Any) -> str:
        """A step of the user's, as a model would write it."""
        if self.schema is None and not isinstance(step, str):
            raise TypeError(f"a step of this task is text, not {step!r}")
        return self.text_of(to_jsonable_python(step, by_alias=True))

    def read(self, text: str, request: Any) -> Step | Refuse:
        data = self.data_of(text)
        if self.schema is None and isinstance(data, str) and is_copied(data):
            return Malformed(templates.text("plan_parroted"))
        return self.step_of(data, request)

    def step_of(self, data: Any, request: Any) -> Step | Refuse:
        value, faults = self._part.read(data, request if self._gives_context else None)
        return Malformed(explain(faults)) if faults else Step(self.text_of(data), data, value)

    @property
    def generates_defaults(self) -> bool:
        """Whether reading a step twice may give it other defaults, such as a new id."""
        return self.kind is not None and self._part.generates_defaults

    def with_defaults(self, step: Step) -> Any:
        return with_generated_defaults(self._part, step.value, step.data)


class OutputSteps(Steps):
    """The items of an output's plan. Their validators get the request."""

    _gives_context = True

    def __init__(self, output: Output) -> None:
        assert output.plan and output.plan.each
        self._step, self._part, root = output, output.plan.each, output.root.schema
        most = output.plan.keyword("maxItems")
        self.lengths = output.plan.keyword("minItems") or 0, math.inf if most is None else most
        item = self._part.schema
        item = (
            self._part.variants[1] if list(item) == ["$ref"] and self._part.variants[1:] else item
        )
        self.schema = None if item == {"type": "string"} else with_definitions(item, root)


class MoveSteps(Steps):
    """The names of a state space's moves. They take no quotes, as trained models have learnt."""

    def reader(self) -> Reader:
        return LineReader()

    def wording(self) -> str:
        return templates.text("plan_move_step")

    def text_of(self, data: Any) -> str:
        return data if isinstance(data, str) else one_line(data)

    def data_of(self, text: str) -> Any:
        return text


def in_field(
    name: str, schema: dict[str, Any] | None, *, many: bool = False, nullable: bool = False
) -> dict[str, Any]:
    """The schema of an object whose one field holds a step, or a list of them."""
    step = {"type": "string"} if schema is None else schema
    field = {"type": "array", "items": step} if many else step
    field = {"anyOf": [field, {"type": "null"}]} if nullable else field
    return with_definitions(
        {"type": "object", "properties": {name: field}, "required": [name]}, step
    )
