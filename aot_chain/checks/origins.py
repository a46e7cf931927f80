"""From steps in a user's types back to JSON that gives them again.

A dump need not: a validator would run twice, and an aliased, excluded or secret field be lost.
"""

import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

from pydantic_core import to_jsonable_python

from aot_chain.checks.judge import is_same
from aot_chain.checks.steps import Step, Steps
from aot_chain.errors import InvalidProblem
from aot_chain.notations.scanner import MISSING
from aot_chain.result import Result


class _Origin(NamedTuple):
    written: Any
    problem: Any = None


_origins: dict[int, _Origin] = {}
"""Of each object that we returned, for as long as it lives."""


def remember(holder: Any, steps: Any, written: Any, problem: Any) -> None:
    if not isinstance(written, list):
        return
    pairs = zip(steps, written, strict=False) if isinstance(steps, list | tuple) else ()
    for value, data in [(holder, written), *pairs]:
        with suppress(TypeError):  # A number or a dict takes no weak reference.
            weakref.finalize(value, _origins.pop, id(value), None).atexit = False
            _origins[id(value)] = _Origin(data, problem)


def problem_of(earlier: Any) -> Any:
    """That which a result, an output or its steps were the answer to. None if it is not known."""
    if isinstance(earlier, Result | Mapping):
        return dict(earlier).get("problem")
    first = earlier[0] if isinstance(earlier, list) and earlier else earlier
    return _origins.get(id(first), _Origin(None)).problem


def as_written(form: Steps, steps: Sequence[Any], request: Any, holder: Any = None) -> list[Any]:
    """With no `holder`, a step that is not of the task's type is as a model would write it."""
    earlier, found = _origins.get(id(holder), _Origin([])).written, []
    for index, step in enumerate(steps):
        dump = to_jsonable_python(step, by_alias=True, fallback=str)
        if holder is None and (is_same(dump, step) or not _is_typed(form, step, dump, request)):
            found.append(dump)
            continue
        own = _origins.get(id(step), _Origin(dump)).written
        forms = chain([own, *earlier[index : index + 1], dump], earlier)
        readings = ((data, form.step_of(data, request)) for data in forms)
        same = (
            data for data, read in readings if isinstance(read, Step) and is_same(read.value, step)
        )
        if (data := next(same, MISSING)) is MISSING:
            raise InvalidProblem(
                f"step {index + 1} of start_from would change if it were read again, by a "
                "validator or an aliased, excluded or secret field: give the Result, or the "
                "steps as JSON data that a model would write"
            )
        found.append(data)
    return found


def _is_typed(form: Steps, step: Any, dump: Any, request: Any) -> bool:
    read = form.step_of(dump, request)
    return id(step) in _origins or (isinstance(read, Step) and type(read.value) is type(step))
