"""Finding a task by its name or its file."""

from difflib import get_close_matches
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from aot_chain.tasks import BUILT_IN
from aot_chain.tasks.base import BaseTask

_MODULES = {
    "game24": "game24.task",
    "crossword": "crossword.task",
    "creative_writing": "writing.task",
    "qa": "qa",
    "coin_change": "tables.coin_change",
    "edit_distance": "tables.edit_distance",
}
"""The module under `aot_chain.paper` that defines each built-in task. It is imported on demand."""
FILE_SUFFIXES = (".toml", ".yaml", ".yml", ".json")


@cache
def _built_in(name: str) -> BaseTask[Any]:
    task: BaseTask[Any] = import_module(f"aot_chain.paper.{_MODULES[name]}").TASK
    return task


def get_task(task: object) -> BaseTask[Any]:
    """Return a task, given a task object, the name of a built-in task, or a task file's path."""
    if isinstance(task, BaseTask):
        return task
    if isinstance(task, str) and task in BUILT_IN:
        return _built_in(task)
    if isinstance(task, Path) or (isinstance(task, str) and task.lower().endswith(FILE_SUFFIXES)):
        from aot_chain.tasks.task_file import load_task

        return load_task(task)
    close = get_close_matches(str(task).lower(), BUILT_IN, n=1)
    hint = f" (did you mean {close[0]!r}?)" if close else ""
    raise ValueError(
        f"unknown task {task!r}{hint}: give one of "
        f"{', '.join(BUILT_IN)}, a Task, or a task file ({', '.join(FILE_SUFFIXES)})"
    )
