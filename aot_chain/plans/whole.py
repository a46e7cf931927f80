"""A whole plan as one JSON value: what structured output, or a user's own chain, returns."""

from collections.abc import Sequence
from typing import Any

from pydantic_core import from_json

from aot_chain import templates
from aot_chain.calls.effects import Program
from aot_chain.plans import notes
from aot_chain.plans.machine import Case
from aot_chain.plans.rules import Refuse
from aot_chain.plans.steps import as_text_of, written

FIELD = "steps"


def steps_in(data: Any) -> list[Any] | None:
    """A list of steps, or an object's only list."""
    if isinstance(data, dict):
        lists = [value for value in data.values() if isinstance(value, list)]
        data = data.get(FIELD, lists[0] if len(lists) == 1 else None)
    return data if isinstance(data, list) else None


def read(reply: str) -> tuple[list[Any], bool] | None:
    """A reply's steps, and whether it is whole. Of one that is cut off, the last is left out."""
    start = min((reply.index(char) for char in "{[" if char in reply), default=0)
    for is_whole in (True, False):
        try:
            text = reply[start : max(map(reply.rfind, "}]")) + 1] if is_whole else reply[start:]
            steps = steps_in(from_json(text, allow_inf_nan=False, allow_partial=not is_whole))
        except ValueError:
            continue
        if steps is not None:
            return (steps, True) if is_whole else (steps[:-1], False)
    return None


def in_notation(case: Case, steps: Sequence[Any]) -> str:
    texts = (as_text_of(case.machine.form.schema, step) for step in steps)
    is_text = case.machine.form.schema is None
    return "\n".join(written(n, text, fenced=is_text) for n, text in enumerate(texts, 1))


def faults(case: Case, steps: Sequence[Any]) -> Program[list[str]]:
    """All that is wrong. The check goes on past a refused step, as if it were not there."""
    position, found = (yield from case.root()), dict[str, str]()
    for number, step in enumerate(steps, 1):
        reached = yield from case.advance(position, as_text_of(case.machine.form.schema, step))
        if isinstance(reached, Refuse):
            fault = templates.fill("plan_whole_fault", number=number, reason=reached.reason)
            found.setdefault(reached.reason, fault)
        else:
            position = reached
    unfinished = not position.complete and (position.lacking or not found)
    return [*found.values(), *([f"- {notes.incomplete(position)}"] if unfinished else [])]
