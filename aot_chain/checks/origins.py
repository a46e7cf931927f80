"""A record of the JSON and the request behind each output or step that we returned to the user.

When the user passes such an object back as `start_from`, we need JSON that validates to it again.
Dumping it is unsafe: a validator would run twice, and an aliased, excluded or secret field be lost.
"""

import weakref
from collections.abc import Mapping
from enum import Enum
from typing import Any, NamedTuple

from aot_chain.notations.scanner import MISSING
from aot_chain.result import Result


class _Origin(NamedTuple):
    written: Any
    problem: Any = None


_origins: dict[int, _Origin] = {}
"""The origin of each object that we returned, by `id`. An entry is removed with its object."""


def remember(holder: Any, steps: Any, written: Any, problem: Any) -> None:
    """Record that a plan's `steps`, and the output `holder` that has them, were read from the JSON
    list `written`, in answer to the request `problem`."""
    if not isinstance(written, list):
        return
    remember_value(holder, written, problem)
    if isinstance(steps, list | tuple):
        for step, data in zip(steps, written, strict=False):
            remember_value(step, data, problem)


def remember_value(value: Any, written: Any, problem: Any) -> None:
    """Record that `value` was read from the JSON `written`, in answer to the request `problem`."""
    if isinstance(value, Enum):  # A member is shared by all requests, and never freed.
        return
    if id(value) not in _origins:
        try:
            weakref.finalize(value, _origins.pop, id(value), None).atexit = False
        except TypeError:  # A number or a dict cannot be weakly referenced.
            return
    _origins[id(value)] = _Origin(written, problem)


def written_for(value: Any) -> Any:
    """Return the JSON that a returned output or step was read from, or `MISSING` if unknown."""
    return _origins.get(id(value), _Origin(MISSING)).written


def problem_of(earlier: Any) -> Any:
    """Return the request that a result, an output or its steps answered, or None if unknown."""
    if isinstance(earlier, Result | Mapping):
        return dict(earlier).get("problem")
    first = earlier[0] if isinstance(earlier, list) and earlier else earlier
    return _origins.get(id(first), _Origin(None)).problem
