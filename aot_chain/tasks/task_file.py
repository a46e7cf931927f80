"""Loading a task that is defined without code, in a TOML, YAML or JSON file."""

import json
import re
import tomllib
from collections.abc import Sequence
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from aot_chain import formats, reading, templates
from aot_chain.checks.schemas import Schema, misspelt_keyword
from aot_chain.plans.schema_rules import PlanSchema
from aot_chain.plans.tree import RuleSet
from aot_chain.tasks import BUILT_IN
from aot_chain.tasks.task import Task


class FileTask(Task):
    """A task built from a file's data. Its only rules are the JSON Schemas `step` and `plan`."""

    def __init__(self, data: dict[str, Any], name: str) -> None:
        plan = PlanSchema(data["plan"]) if "plan" in data else None
        instruction = data["instruction"].strip()
        if plan:
            instruction += "\n\n" + templates.fill("plan_file_schema", schema=plan.schema.text)
        super().__init__(
            instruction,
            step=data["step"],
            rules=plan,
            examples=data.get("examples", ()),
            name=data.get("name", name),
        )
        for field in ("step", "plan"):
            if fault := misspelt_keyword(data.get(field, {})):
                raise ValueError(f"{field}: {fault}")

    def _rule_set(self, step: Any) -> RuleSet:
        """Return the task's rules for a plan whose steps match the JSON Schema `step`.

        If even an empty list matches the file's `plan` schema, that schema cannot tell when a plan
        is finished. The rules are then marked `open_ended`, so the model decides where to stop.
        """
        rule_set = super()._rule_set(step)
        if isinstance(self.rules, PlanSchema) and not self.rules.schema.fault([]):
            return replace(rule_set, open_ended=True)
        return rule_set

    def functions(self) -> Sequence[object]:
        return ()


def _parse(text: str, path: Path) -> Any:
    try:
        match path.suffix.lower():
            case ".toml":
                return tomllib.loads(text)
            case ".yaml" | ".yml":
                # This loader follows YAML 1.2, in which `no` and `10:30` are strings.
                return YAML(typ="safe", pure=True).load(text)
            case ".json":
                return json.loads(text)
    except RecursionError:
        raise ValueError(f"it is nested deeper than the limit of {reading.MAX_NESTING}") from None
    except YAMLError as error:
        raise ValueError(" ".join(str(error).split())) from None
    raise ValueError("the name of a task file must end in .toml, .yaml, .yml or .json")


def load_task(file: str | Path) -> Task:
    """Load a task from a TOML, YAML or JSON file, without running code or fetching anything.

    An invalid file raises a ValueError that names the file and the field at fault.
    """
    path = Path(file)
    text = reading.read_text(path)
    try:
        data = _parse(text, path)
        reading.check_size(data, "it")
        data = json.loads(json.dumps(data, default=str))  # Dates become text.
        stated = data.get("version", 1) if isinstance(data, dict) else 1
        version = formats.readable("task file", stated)
        schema_text = files(__package__).joinpath(f"task-file-{version}.schema.json").read_text()
        if fault := Schema(json.loads(schema_text), "schema").fault(data):
            raise ValueError(fault)
        name = re.sub(r"[^\w-]", "_", path.stem)[:50]
        return FileTask(data, f"my_{name}" if name in BUILT_IN else name)
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path}: {error}") from None
