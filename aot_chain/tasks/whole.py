"""A whole plan as one JSON value: what structured output, or a user's own chain, returns."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from aot_chain import templates
from aot_chain.checks.origins import written_for
from aot_chain.checks.plans import PlanProblem
from aot_chain.checks.snapshots import is_same
from aot_chain.checks.steps import Step, Steps
from aot_chain.effects import Program
from aot_chain.errors import InvalidProblem
from aot_chain.notations.scanner import MISSING, first_value, offered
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


def as_written(form: Steps, steps: Sequence[Any], request: Any, holder: Any = None) -> list[Any]:
    """With no `holder`, a step that is not of the task's type is as a model would write it."""
    earlier, found = written_for(holder), []
    earlier = earlier if isinstance(earlier, list) else []
    for index, step in enumerate(steps):
        dump = to_jsonable_python(step, by_alias=True, fallback=str)
        if holder is None and (is_same(dump, step) or not _is_typed(form, step, dump, request)):
            found.append(dump)
            continue
        own = written_for(step)
        forms = chain([dump if own is MISSING else own, *earlier[index : index + 1], dump], earlier)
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
    return written_for(step) is not MISSING or (
        isinstance(read, Step) and type(read.value) is type(step)
    )


def faults(problem: PlanProblem, steps: Sequence[Any]) -> Program[list[str]]:
    """All that is wrong. The check goes on past a refused step, as if it were not there."""
    prefix, reasons = yield from problem.refusals(steps)
    found = dict[str, str]()
    for index, reason in reasons.items():
        fault = templates.fill("plan_whole_fault", number=index + 1, reason=reason)
        found.setdefault(reason, fault)
    unfinished = not prefix.complete and (prefix.lacking or not found)
    return [*found.values(), *([f"- {notes.incomplete(prefix)}"] if unfinished else [])]
