"""From outputs and steps in a user's types back to JSON that gives them again.

A dump need not: a validator would run twice, and an aliased, excluded or secret field be lost.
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
"""Of each object that we returned, for as long as it lives."""


def remember(holder: Any, steps: Any, written: Any, problem: Any) -> None:
    """Note the JSON of a plan's steps, and of the output that holds them."""
    if not isinstance(written, list):
        return
    remember_value(holder, written, problem)
    if isinstance(steps, list | tuple):
        for step, data in zip(steps, written, strict=False):
            remember_value(step, data, problem)


def remember_value(value: Any, written: Any, problem: Any) -> None:
    if isinstance(value, Enum):  # A member is shared by all requests, and never freed.
        return
    if id(value) not in _origins:
        try:
            weakref.finalize(value, _origins.pop, id(value), None).atexit = False
        except TypeError:  # A number or a dict takes no weak reference.
            return
    _origins[id(value)] = _Origin(written, problem)


def written_for(value: Any) -> Any:
    """Return the JSON that a value of ours was read from, or `MISSING`."""
    return _origins.get(id(value), _Origin(MISSING)).written


def problem_of(earlier: Any) -> Any:
    """Return the request that a result, an output or its steps answered, if that is known."""
    if isinstance(earlier, Result | Mapping):
        return dict(earlier).get("problem")
    first = earlier[0] if isinstance(earlier, list) and earlier else earlier
    return _origins.get(id(first), _Origin(None)).problem
