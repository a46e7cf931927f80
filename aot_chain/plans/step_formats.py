"""The formats of a plan's steps: plain text, a type that pydantic reads, or a JSON Schema."""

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
    """One well-formed step of a plan, as text, as JSON and in the user's type."""

    text: str
    """The step as it is written in a numbered list, without its number."""
    data: Any
    """The step as JSON, for the answer. It is not dumped from `value`, but kept as the model wrote
    it, so that validators never run twice on the same data."""
    value: Any
    """The step in the user's type, which the rules receive."""

    def label(self, number: int) -> str:
        """Return the numbered step for people to read. A text step is shown without quotes."""
        return written(number, self.data if isinstance(self.data, str) else self.text)


def numbered(steps: Sequence[Step]) -> str:
    return "\n".join(written(number, step.text) for number, step in enumerate(steps, 1))


class Steps:
    """The format of a task's steps, which says how to describe, parse and validate a step.

    A step is plain text if `schema` is None, and otherwise JSON that satisfies `schema`.
    """

    lengths: tuple[int, float] = (0, math.inf)
    """The fewest and the most steps that a plan may have."""
    _gives_context = False
    """Whether a step's validators get the request as their context."""
    kind: Any = None
    """The Python type that a result's steps are converted to, or None to leave them as JSON."""

    def __init__(self, step: Any) -> None:
        self._step = step
        if isinstance(step, Mapping):
            self._part = Part([dict(step)])
            self._part.validator = Schema(self._part.schema, "step")
        else:
            try:
                self._part = TypedPart.of(step)
                self.kind = None if step is str else step
            except (PydanticUserError, SyntaxError, NameError) as error:
                raise TypeError(
                    "step must be str, a type that pydantic reads, or a JSON Schema, not "
                    f"{step!r}: {str(error).splitlines()[0]}"
                ) from None
        self.schema: dict[str, Any] | None = None if step is str else self._part.schema

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._step,)

    def reader(self) -> Reader:
        """Return a new parser for one reply that has steps in this format."""
        if self.schema is None:
            return TextReader()
        return JsonReader(is_object(self.schema, self.schema))

    def wording(self) -> str:
        """Return the words that end the prompt's sentence about how to write a step."""
        if self.schema is None:
            return templates.text("plan_text_step")
        return templates.fill("plan_json_step", schema=one_line(self.schema))

    def text_of(self, data: Any) -> str:
        """Return the text that a model would write for a step's JSON data."""
        return one_line(data)

    def data_of(self, text: str) -> Any:
        """Return the JSON data of a step's text. This is the inverse of `text_of`."""
        return json.loads(text)

    def text_of_given(self, step: Any) -> str:
        """Return the text that a model would write for a step that the user has supplied."""
        if self.schema is None and not isinstance(step, str):
            raise TypeError(f"a step of this task must be a string, not {step!r}")
        return self.text_of(to_jsonable_python(step, by_alias=True))

    def read(self, text: str, request: Any) -> Step | Refuse:
        """Parse and validate a step's text. Text that is copied from our prompt is refused."""
        data = self.data_of(text)
        if self.schema is None and isinstance(data, str) and is_copied(data):
            return Malformed(templates.text("plan_parroted"))
        return self.step_of(data, request)

    def step_of(self, data: Any, request: Any) -> Step | Refuse:
        """Validate a step's JSON data. Return the step, or `Malformed` with the errors."""
        context = request if self._gives_context else None
        value, faults = self._part.read(data, context)
        if faults:
            return Malformed(explain(faults))
        return Step(self.text_of(data), data, value)

    @property
    def generates_defaults(self) -> bool:
        """Whether reading a step twice may give it other defaults, such as a new id."""
        return self.kind is not None and self._part.generates_defaults

    def with_defaults(self, step: Step) -> Any:
        """Return a step's JSON with its generated defaults, such as an id, written into it."""
        return with_generated_defaults(self._part, step.value, step.data)


class OutputSteps(Steps):
    """The format of the items in a checked output's plan. Their validators get the request."""

    _gives_context = True

    def __init__(self, output: Output) -> None:
        assert output.plan and output.plan.each
        self._step = output
        self._part = output.plan.each
        min_steps = output.plan.keyword("minItems") or 0
        max_steps = output.plan.keyword("maxItems")
        self.lengths = (min_steps, math.inf if max_steps is None else max_steps)
        item = self._part.schema
        if list(item) == ["$ref"] and len(self._part.variants) > 1:
            item = self._part.variants[1]  # This is the schema that the `$ref` points to.
        if item == {"type": "string"}:
            self.schema = None
        else:
            self.schema = with_definitions(item, output.root.schema)


class MoveSteps(Steps):
    """The format of a `SearchTask`'s moves: names without quotes, as trained models expect."""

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
    """Return the schema of an object whose only field, `name`, holds a step.

    `schema` is the step's schema, or None for text. With `many`, the field holds a list of steps.
    """
    step = {"type": "string"} if schema is None else schema
    field = {"type": "array", "items": step} if many else step
    if nullable:
        field = {"anyOf": [field, {"type": "null"}]}
    return with_definitions(
        {"type": "object", "properties": {name: field}, "required": [name]}, step
    )
