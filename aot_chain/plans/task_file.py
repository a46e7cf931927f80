"""A task with no code: a TOML, YAML or JSON file."""

import json
import re
import tomllib
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from jsonschema import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from aot_chain import formats
from aot_chain.calls.effects import Program
from aot_chain.plans.checker import Step
from aot_chain.plans.plan import one_line
from aot_chain.plans.schemas import Schema, misspelt_keyword, where
from aot_chain.plans.task import Task
from aot_chain.tasks import BUILT_IN, reading

_LASTING = ("maxItems", "uniqueItems", "maxContains", "items")


class FileTask(Task):
    """A plan's schema refuses what more steps cannot mend; what they can, means "not done"."""

    def __init__(self, data: dict[str, Any], name: str) -> None:
        self._plan = Schema(data["plan"], "plan") if "plan" in data else None
        self._open_ended = not self._errors([])
        instruction = data["instruction"].strip()
        if self._plan:
            instruction += (
                f"\n\nThe finished list of steps must meet this schema: {self._plan.text}"
            )
        super().__init__(
            instruction,
            step=data["step"],
            check=self._check if self._plan else None,
            done=self._done if self._plan else None,
            examples=data.get("examples", ()),
            name=data.get("name", name),
        )

        for field in ("step", "plan"):
            if fault := misspelt_keyword(data.get(field, {})):
                raise ValueError(f"{field}: {fault}")
        if self._open_ended:
            self.methods = self.methods - {"tot"}

    def finished(self, problem: Any, steps: Sequence[Step]) -> Program[bool | None]:
        """Where even no steps would meet the schema, the model says when the plan ends."""
        done = yield from super().finished(problem, steps)
        return None if done and self._open_ended else done

    def _errors(self, steps: list[Any]) -> list[ValidationError]:
        return list(self._plan.errors(steps)) if self._plan else []

    def _check(self, steps: list[Any], request: Any) -> str | None:
        return next((_reason(error) for error in self._errors(steps) if _is_lasting(error)), None)

    def _done(self, steps: list[Any], request: Any) -> bool:
        return not self._errors(steps)

    def lacking(self, steps: Sequence[Step]) -> str:
        return " ".join(f"{_reason(e)}." for e in self._errors([s.data for s in steps])[:3])


def _is_lasting(error: ValidationError) -> bool:
    forbidden = error.validator == "not" and "contains" in one_line(error.validator_value)
    return bool(error.absolute_path) or error.validator in _LASTING or forbidden


def _reason(error: ValidationError) -> str:
    """The rule's own description, if it has one: jsonschema's message quotes the whole plan."""
    rule = error.schema if isinstance(error.schema, dict) else {}
    if error.absolute_path:
        return f"{where(list(error.absolute_path)[1:])}: {error.message}".lstrip(": ")
    if error.absolute_schema_path[0] == "allOf" and "description" in rule:
        return str(rule["description"])
    return f"The plan must meet {error.validator}: {one_line(error.validator_value)}"


def _parse(text: str, path: Path) -> Any:
    try:
        match path.suffix.lower():
            case ".toml":
                return tomllib.loads(text)
            case ".yaml" | ".yml":
                return YAML(typ="safe", pure=True).load(
                    text
                )  # YAML 1.2: `no` and `10:30` are text.
            case ".json":
                return json.loads(text)
    except RecursionError:
        raise ValueError(f"it is nested deeper than the limit of {reading.MAX_NESTING}") from None
    except YAMLError as error:
        raise ValueError(" ".join(str(error).split())) from None
    raise ValueError("a task file ends in .toml, .yaml, .yml or .json")


def load_task(file: str | Path) -> Task:
    """Runs no code and fetches nothing. A ValueError names the field at fault."""
    path = Path(file)
    text = reading.read_text(path)
    try:
        data = _parse(text, path)
        reading.check_size(data, "it")
        data = json.loads(json.dumps(data, default=str))  # Dates become text.
        stated = data.get("version", 1) if isinstance(data, dict) else 1
        version = formats.readable("task file", stated)
        shipped = files(__package__).joinpath(f"task-file-{version}.schema.json").read_text()
        if fault := Schema(json.loads(shipped), "schema").fault(data):
            raise ValueError(fault)
        name = re.sub(r"[^\w-]", "_", path.stem)[:50]
        return FileTask(data, f"my_{name}" if name in BUILT_IN else name)
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path}: {error}") from None
