"""Arguments that several commands take."""

import sys
from functools import cache
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

if TYPE_CHECKING:
    from aot_chain.tasks.base import BaseTask

FAILED, BAD_INPUT, MODEL_FAILED = 1, 2, 3
INTERRUPTED = 130

TaskName = Annotated[
    str,
    Argument(
        metavar="TASK",
        help="game24, crossword, creative_writing, qa, coin_change, edit_distance, "
        "a task file, or FILE.py:NAME.",
    ),
]
ModelName = Annotated[
    str | None,
    Option(
        "--model",
        "-m",
        help="PROVIDER:NAME, gguf:FILE, hf:REPO_OR_FOLDER, embedded or embedded:FOLDER.",
    ),
]
Queries = Annotated[int | None, Option(help="Budget: calls for one problem.")]
OutputTokens = Annotated[int | None, Option(help="Budget: output tokens for one problem.")]
Seconds = Annotated[float | None, Option(help="Budget: seconds for one problem.")]


ExamplesFile = Annotated[
    Path | None,
    Option("--examples", help="Examples that `learn` saved, in place of the task's own."),
]


@cache
def _module(path: Path) -> ModuleType:
    sys.path.append(str(path.parent))  # For the modules beside it.
    spec = spec_from_file_location(f"aot_chain_user_{path.stem}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def find_in_file(name: str) -> Any:
    """What `FILE.py:NAME` names."""
    file, _, attribute = name.rpartition(":")
    if not file.endswith(".py"):
        raise ValueError(f"{name!r} is not of the form FILE.py:NAME")
    if not Path(file).is_file():
        raise ValueError(f"there is no file {file}")
    if (found := getattr(_module(Path(file).resolve()), attribute, None)) is None:
        raise ValueError(f"{file} defines nothing named {attribute!r}")
    return found


def find_task(
    name: str, examples: Path | None = None, may_be_an_output: bool = False
) -> "BaseTask[Any]":
    """As `get_task`, or a Task that a Python file defines."""
    from aot_chain.lookup import get_task
    from aot_chain.tasks.base import BaseTask
    from aot_chain.tasks.task import Task

    located = name if ".py:" in name else f"{name}:task"
    task: BaseTask[Any] = find_in_file(located) if ".py:" in located else get_task(name)
    if not isinstance(task, BaseTask) and not may_be_an_output:
        raise ValueError(f"{located} is no Task or SearchTask")
    if examples is None:
        return task
    if not isinstance(task, Task):
        raise ValueError(f"--examples is for a Task, and {name} is none: leave it out")
    return task.with_examples(examples)
