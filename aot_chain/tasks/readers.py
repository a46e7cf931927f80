"""Reading a task's input into a problem. A checked output with no plan needs only this part."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ValidationError

from aot_chain import reading, templates
from aot_chain.checks.problems import UserProblem
from aot_chain.checks.schemas import explain
from aot_chain.checks.validation_errors import faults_of
from aot_chain.errors import InvalidProblem
from aot_chain.notations import quoting

P = TypeVar("P")


@dataclass(frozen=True)
class DataLayout:
    """A description of how a task's problems are stored in a benchmark's data file."""

    columns: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """For each field of a problem, the column headers that a file may use for that field."""
    any_fields: bool = False
    """Whether a problem may be an object with arbitrary fields, not only those in `columns`."""
    multiline: bool = False
    """Whether a problem spans several lines, so that a text file holds only one problem."""
    needs_answers: bool = True
    """Whether scoring uses the file's answers, so that either all rows have one or none does."""


class ProblemReader(ABC, Generic[P]):
    """The part of a task that turns a user's input into a problem of type `P`."""

    name: str
    description: str
    free_text: bool = False
    """Whether any text is a valid problem. If so, JSON text and conversations are read as text."""
    data_layout = DataLayout()

    def problem(self, raw: Any) -> P:
        """Read a problem from text, data or the `Path` of a file, or raise `InvalidProblem`."""
        if isinstance(raw, Path):
            return self.load(raw)
        reading.check_size(raw, "the problem")
        if isinstance(raw, str):
            raw = reading.tidy(raw).strip()
            if not raw:
                raise InvalidProblem(f"the problem is empty. {self.description}")
            if not self.free_text and "".join(raw[:40].split()).startswith(('{"', '["', "[[")):
                return self.problem(reading.load_json(raw, "the problem"))
        return self.parse(raw)

    def load(self, path: Path) -> P:
        return self.problem(reading.read_text(path))

    @abstractmethod
    def parse(self, raw: Any) -> P:
        """Build a problem from stripped text or JSON-like data, or raise `InvalidProblem`."""

    def earlier_steps(self, earlier: Any, problem: P) -> list[Any]:
        """Return the plan steps in `Request.start_from` as JSON data. By default, this raises."""
        raise InvalidProblem(f"start_from is for your own tasks, and {self.name} is built in")


class RequestReader(ProblemReader[UserProblem]):
    """Reads a user's request: text, JSON data, or an instance of their `input` model."""

    def __init__(self, name: str, description: str, input: type[Any] | None) -> None:
        if input is not None and not (isinstance(input, type) and issubclass(input, BaseModel)):
            raise TypeError(f"input must be a pydantic model class, not {input!r}")
        self.name = name
        self.description = description
        self.input: type[BaseModel] | None = input
        self.free_text = input is None
        columns: dict[str, tuple[str, ...]] = {"request": ("request", "requests")}
        if self.input:
            fields = self.input.model_fields.items()
            columns = {f.alias or name: (name, f.alias or name) for name, f in fields}
        self.data_layout = DataLayout(columns, any_fields=input is None, needs_answers=False)

    def parse(self, raw: Any) -> UserProblem:
        if self.input:
            request = _typed_request(self.input, raw)
            data = request.model_dump(mode="json", by_alias=True, round_trip=True)
            return UserProblem(request, data)
        if isinstance(raw, dict) and raw.keys() == {"request"}:
            return self.problem(raw["request"])
        try:
            data = json.loads(json.dumps(raw, allow_nan=False))
        except (TypeError, ValueError) as error:
            raise InvalidProblem(f"a request is text or JSON data: {error}") from None
        return UserProblem(data, data)

    def with_fields(self, instruction: str) -> str:
        """Return `instruction`, followed by any field descriptions of the `input` model."""
        if self.input and (described := quoting.field_descriptions(self.input)):
            fields = templates.fill("plan_fields", fields="\n".join(described))
            return f"{instruction}\n\n{fields}".strip()
        return instruction


def _typed_request(model: type[BaseModel], raw: Any) -> BaseModel:
    """Validate a request in pydantic's Python mode, and in its JSON mode if that fails.

    A strict model accepts an enum's plain value only in JSON mode.
    """
    try:
        return model.model_validate(raw)
    except ValidationError as error:
        fault = error
    try:
        return model.model_validate_json(json.dumps(raw))
    except ValidationError as error:
        fault = error
    except (TypeError, ValueError):
        pass
    reasons = explain(faults_of(fault, raw))
    raise InvalidProblem(f"the request is not a valid {model.__name__}: {reasons}")
