"""A whole plan as one JSON value: what structured output, or a user's own chain, returns."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel

from aot_chain import templates
from aot_chain.checks.origins import as_written
from aot_chain.checks.plans import PlanProblem
from aot_chain.effects import Program
from aot_chain.errors import InvalidProblem
from aot_chain.notations.scanner import first_value, offered
from aot_chain.result import Result
from aot_chain.search.plans import notes
from aot_chain.text import clip

FIELD = "steps"


def steps_in(data: Any) -> list[Any] | None:
    """A list of steps, or an object's only list."""
    if isinstance(data, dict):
        lists = [value for value in data.values() if isinstance(value, list)]
        data = data.get(FIELD, lists[0] if len(lists) == 1 else None)
    return data if isinstance(data, list) else None


def read(reply: str) -> tuple[list[Any], bool] | None:
    """A reply's steps, and whether it is whole. Of one that is cut off, those that have closed."""
    scanner, values = first_value(reply)
    is_cut = scanner.end is None and not scanner.is_broken
    data = scanner.data if is_cut else offered(reply, dict | list)
    if not isinstance(steps := data.get(FIELD) if isinstance(data, dict) else data, list):
        return None
    if not is_cut:
        return steps, True
    closed = {id(value.data) for value in values}
    return [step for step in steps if id(step) in closed], False


def steps_of(given: Any, task: str, problem: PlanProblem) -> list[Any]:
    """The steps of a result, of its JSON data, or of a list, as JSON data."""
    if isinstance(given, Mapping) and "status" in given:
        given = Result.model_validate(given)
    if isinstance(given, Result):
        if given.task != task:
            raise InvalidProblem(f"start_from is a result of {given.task}, not of {task}")
        return list(given.model_dump(mode="json")["answer"] or ())
    fields = dict(given) if isinstance(given, BaseModel) else given
    if (steps := steps_in(list(given) if isinstance(given, tuple) else fields)) is None:
        raise InvalidProblem(
            f"start_from is a Result or a list of steps, not {clip(repr(given), 60)}"
        )
    return as_written(problem.rule_set.form, steps, problem.request)


def faults(problem: PlanProblem, steps: Sequence[Any]) -> Program[list[str]]:
    """All that is wrong. The check goes on past a refused step, as if it were not there."""
    prefix, reasons = yield from problem.refusals(steps)
    found = dict[str, str]()
    for index, reason in reasons.items():
        fault = templates.fill("plan_whole_fault", number=index + 1, reason=reason)
        found.setdefault(reason, fault)
    unfinished = not prefix.complete and (prefix.lacking or not found)
    return [*found.values(), *([f"- {notes.incomplete(prefix)}"] if unfinished else [])]
