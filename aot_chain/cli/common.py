"""What the commands share: exit codes, arguments, and loading a task or object from a file."""

import sys
from functools import cache
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

if TYPE_CHECKING:
    from aot_chain.tasks.base import BaseTask

# Exit codes
FAILED = 1
BAD_INPUT = 2
MODEL_FAILED = 3
INTERRUPTED = 130

TaskName = Annotated[
    str,
    Argument(
        metavar="TASK",
        help="A built-in task (game24, crossword, creative_writing, qa, coin_change or "
        "edit_distance), a task file, or FILE.py:NAME for a task that a Python file defines.",
    ),
]
ModelName = Annotated[
    str | None,
    Option(
        "--model",
        "-m",
        help="The model: PROVIDER:NAME, gguf:FILE, hf:REPO_OR_FOLDER, embedded or embedded:FOLDER.",
    ),
]
Queries = Annotated[int | None, Option(help="The most model calls to make for one problem.")]
OutputTokens = Annotated[
    int | None, Option(help="The most tokens that the model may write for one problem.")
]
Seconds = Annotated[float | None, Option(help="The most seconds to spend on one problem.")]


ExamplesFile = Annotated[
    Path | None,
    Option("--examples", help="A file that `learn` saved, to replace the task's own examples."),
]


@cache
def _import_file(path: Path) -> ModuleType:
    """Run a user's Python file once, and return it as a module."""
    sys.path.append(str(path.parent))  # Let the file import the modules in its folder.
    spec = spec_from_file_location(f"aot_chain_user_{path.stem}", path)
    assert spec and spec.loader
    module = module_from_spec(spec)
    sys.modules[spec.name] = module
    spec.loader.exec_module(module)
    return module


def find_in_file(name: str) -> Any:
    """Given `FILE.py:NAME`, import that Python file and return its variable NAME."""
    file, _, attribute = name.rpartition(":")
    if not file.endswith(".py"):
        raise ValueError(f"{name!r} is not of the form FILE.py:NAME")
    if not Path(file).is_file():
        raise ValueError(f"there is no file {file}")
    found = getattr(_import_file(Path(file).resolve()), attribute, None)
    if found is None:
        raise ValueError(f"{file} defines nothing named {attribute!r}")
    return found


def find_task(
    name: str, examples: Path | None = None, may_be_an_output: bool = False
) -> "BaseTask[Any]":
    """Return the task that a command's TASK argument names.

    Args:
        name: A built-in task, a task file, `FILE.py:NAME`, or `FILE.py` for its variable `task`.
        examples: A file of examples that replace the task's own.
        may_be_an_output: Whether to accept an object that is not a task, as `bench` accepts what
            `with_checked_output` returns.
    """
    from aot_chain.lookup import get_task
    from aot_chain.tasks.base import BaseTask
    from aot_chain.tasks.task import Task

    task: BaseTask[Any]
    if ".py:" in name or name.endswith(".py"):
        variable = name if ".py:" in name else f"{name}:task"
        task = find_in_file(variable)
        if not isinstance(task, BaseTask) and not may_be_an_output:
            raise ValueError(f"{variable} is not a Task or a SearchTask: name a variable that is")
    else:
        task = get_task(name)
    if examples is None:
        return task
    if not isinstance(task, Task):
        raise ValueError(f"--examples works only with a Task, which {name} is not: leave it out")
    return task.with_examples(examples)
