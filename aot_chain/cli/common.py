"""Arguments that several commands take."""

import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

if TYPE_CHECKING:
    from aot_chain.tasks.base import BaseTask

FAILED, BAD_INPUT, MODEL_FAILED = 1, 2, 3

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
        help="openai:NAME, PROVIDER:NAME, hf:REPO_OR_FOLDER, embedded or embedded:FOLDER.",
    ),
]
Queries = Annotated[int | None, Option(help="Budget: calls for one problem.")]
OutputTokens = Annotated[int | None, Option(help="Budget: output tokens for one problem.")]
Seconds = Annotated[float | None, Option(help="Budget: seconds for one problem.")]


def find_task(name: str) -> "BaseTask[Any]":
    """As `get_task`, or a Task that a Python file defines."""
    from aot_chain.lookup import get_task
    from aot_chain.tasks.base import BaseTask

    file, _, attribute = (name if ".py:" in name else f"{name}:task").rpartition(":")
    if not file.endswith(".py"):
        return get_task(name)
    if not (path := Path(file)).is_file():
        raise ValueError(f"there is no file {file}")
    sys.path.append(str(path.resolve().parent))  # For the modules beside it.
    spec = spec_from_file_location("aot_chain_user_task", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    task = getattr(module, attribute, None)
    if not isinstance(task, BaseTask):
        raise ValueError(f"{file} defines no Task or SearchTask named {attribute!r}")
    return task
