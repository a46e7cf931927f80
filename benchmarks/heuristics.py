"""Switches that turn a heuristic of the plan search off, in order to measure what it gains.

A switch overrides some numbers of `Policy`. It holds only in the current thread, so that runs with
different switches can share one model at the same time.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from aot_chain.policy import POLICY, Policy

NEVER = 10**6

SWITCHES: dict[str, dict[str, float]] = {
    "begin-with-steps": {"max_parameters_to_begin_with_steps": 0},
    "notes": {"tries_per_note_phase": NEVER},
    "confident-fields": {"confident_fields_probability": 2},
    "refused-forks": {"refused_fork_penalty": 0},
    "blame": {"blamed_fork_penalty": 0},
    "backtracking": {"backtrack_cost_per_step": NEVER},
    "branch-cost": {"branch_cost_share": 0},
    "backtrack-growth": {"backtrack_cost_growth": 0},
    "backtrack-margin": {"backtrack_margin": 0},
    "hot-retries": {"small_model_retry_temperature": 1},
    "call-overhead": {"call_overhead_tokens": 0},
}
"""For each heuristic, the values of `Policy` with which it has no effect."""

_overrides: ContextVar[dict[str, float] | None] = ContextVar("overrides", default=None)


class _SwitchablePolicy(Policy):
    def __getattribute__(self, name: str) -> Any:
        overrides = _overrides.get() or {}
        return overrides[name] if name in overrides else super().__getattribute__(name)


@contextmanager
def switched_off(names: Iterable[str]) -> Iterator[None]:
    """Turn the named heuristics off inside this block, as well as any that are off already."""
    overrides = dict(_overrides.get() or {})
    for name in names:
        if name not in SWITCHES:
            raise ValueError(f"there is no heuristic {name!r}: choose from {', '.join(SWITCHES)}")
        overrides |= SWITCHES[name]
    if overrides:
        # The modules of the package hold `POLICY` itself, so the object cannot be replaced.
        object.__setattr__(POLICY, "__class__", _SwitchablePolicy)
    token = _overrides.set(overrides)
    try:
        yield
    finally:
        _overrides.reset(token)
