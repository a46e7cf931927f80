"""Reading and checking a plan that arrives whole, as one value, and not as numbered lines.

Such a plan comes from structured output, from a user's own chain, or from `Request.start_from`.

The hard case is `start_from` with steps in the user's own types. The search works on JSON, so each
step must be turned back into JSON that validates to the same step. A plain dump may not do that.
If a validator converts dollars to cents, `{"price": 5}` becomes `Line(price=500)`, and that step's
dump would be read as 50,000 cents. So `as_written` prefers the JSON that the model first wrote,
which `checks/origins.py` remembers. It verifies each candidate by reading it again, and raises an
error if none gives the same step.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from aot_chain import templates
from aot_chain.checks.origins import written_for
from aot_chain.checks.snapshots import is_same
from aot_chain.effects import Program
from aot_chain.errors import InvalidProblem
from aot_chain.notations.scanner import MISSING, first_value, offered_json
from aot_chain.plans import notes
from aot_chain.plans.step_formats import Step, Steps
from aot_chain.plans.tree import PlanProblem
from aot_chain.result import Result
from aot_chain.text import clip

FIELD = "steps"
"""The field that holds the list of steps when a plan is written as a JSON object."""


def steps_in(data: Any) -> list[Any] | None:
    """Return the list of steps in some JSON data, or None if there is no such list.

    The data may be the list itself, or an object that has a `steps` field or only one list.
    """
    if isinstance(data, dict):
        lists = [value for value in data.values() if isinstance(value, list)]
        data = data.get(FIELD, lists[0] if len(lists) == 1 else None)
    return data if isinstance(data, list) else None


def read(reply: str) -> tuple[list[Any], bool] | None:
    """Return the steps in a reply that holds a plan as JSON, and whether that JSON is complete.

    If the reply was cut off, only the steps that were written in full are returned. Returns None
    if the reply holds no list of steps.
    """
    scanner, values = first_value(reply)
    is_cut = scanner.end is None and not scanner.is_broken
    data = scanner.data if is_cut else offered_json(reply, dict | list)
    steps = data.get(FIELD) if isinstance(data, dict) else data
    if not isinstance(steps, list):
        return None
    if not is_cut:
        return steps, True
    finished = {id(value.data) for value in values}
    return [step for step in steps if id(step) in finished], False


def steps_of(given: Any, task: str, problem: PlanProblem) -> list[Any]:
    """Return the steps of a `Request.start_from` value as JSON data, or raise `InvalidProblem`.

    `given` is a `Result` of the task named `task`, that result's JSON data, a list of steps, or an
    object that holds such a list.
    """
    if isinstance(given, Mapping) and "status" in given:
        given = Result.model_validate(given)
    if isinstance(given, Result):
        if given.task != task:
            raise InvalidProblem(f"start_from is a result of {given.task}, not of {task}")
        return list(given.model_dump(mode="json")["answer"] or ())
    if isinstance(given, tuple):
        steps = steps_in(list(given))
    elif isinstance(given, BaseModel):
        steps = steps_in(dict(given))
    else:
        steps = steps_in(given)
    if steps is None:
        raise InvalidProblem(
            f"start_from must be a Result or a list of steps, not {clip(repr(given), 60)}"
        )
    return as_written(problem.rule_set.form, steps, problem.request)


def as_written(form: Steps, steps: Sequence[Any], request: Any, holder: Any = None) -> list[Any]:
    """Return, for each of the user's steps, JSON data that validates to that same step.

    `form` validates JSON as the task's step type, and its validators receive `request`. `holder` is
    the typed output that the steps were taken from, if there is one. With no `holder`, a step that
    is not of the task's step type is taken to be data as a model would write it, and is dumped
    without being verified.

    Raises `InvalidProblem` if no known JSON reproduces a step.
    """
    holder_json = written_for(holder)
    originals: list[Any] = holder_json if isinstance(holder_json, list) else []
    found = []
    for index, step in enumerate(steps):
        dump = to_jsonable_python(step, by_alias=True, fallback=str)
        if holder is None and (is_same(dump, step) or not _is_typed(form, step, dump, request)):
            found.append(dump)
            continue
        own_json = written_for(step)
        candidates = [
            dump if own_json is MISSING else own_json,
            *originals[index : index + 1],
            dump,
            *originals,  # The user may have moved the step to another position.
        ]
        data = _first_that_reproduces(step, candidates, form, request)
        if data is MISSING:
            raise InvalidProblem(
                f"step {index + 1} of start_from would change if it were read again, because of a "
                "validator or an aliased, excluded or secret field: give the Result, or the "
                "steps as JSON data that a model would write"
            )
        found.append(data)
    return found


def _first_that_reproduces(step: Any, candidates: list[Any], form: Steps, request: Any) -> Any:
    """Return the first of the JSON `candidates` that validates to `step`, or `MISSING`."""
    for data in candidates:
        reread = form.step_of(data, request)
        if isinstance(reread, Step) and is_same(reread.value, step):
            return data
    return MISSING


def _is_typed(form: Steps, step: Any, dump: Any, request: Any) -> bool:
    """Return whether `step` is a validated value of the task's step type, and not raw data.

    It is if we remember the JSON that it was validated from, or if validating `dump`, its JSON
    form, gives a value of the same class.
    """
    reread = form.step_of(dump, request)
    if written_for(step) is not MISSING:
        return True
    return isinstance(reread, Step) and type(reread.value) is type(step)


def faults(problem: PlanProblem, steps: Sequence[Any]) -> Program[list[str]]:
    """Return a line of feedback for each distinct error in a whole plan.

    Checking continues after a refused step, as if that step were not in the plan. An incomplete
    plan is reported if the rules say what is missing, or if there is no other error.
    """
    prefix, reasons = yield from problem.refusals(steps)
    line_by_reason: dict[str, str] = {}
    for index, reason in reasons.items():
        line = templates.fill("plan_whole_fault", number=index + 1, reason=reason)
        line_by_reason.setdefault(reason, line)
    lines = list(line_by_reason.values())
    if not prefix.complete and (prefix.lacking or not lines):
        lines.append(f"- {notes.incomplete(prefix)}")
    return lines
