"""`with_checked_output`: what stands where `llm.with_structured_output(Schema)` stood."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal, Self, TypeVar, Unpack, overload

from langchain_core.runnables import Runnable
from pydantic_core import to_jsonable_python

from aot_chain import templates
from aot_chain.checks.outputs import Output
from aot_chain.checks.plans import PlanProblem, RuleSet
from aot_chain.checks.rules import Refuse, Rules
from aot_chain.checks.steps import Step, as_text
from aot_chain.effects import Emit, Program, Raised, Returned, advance
from aot_chain.models.job import Job
from aot_chain.result import Failure, Result
from aot_chain.runnables.aot import AoTRunnable
from aot_chain.runnables.base import ProgramRunnable, read_wording
from aot_chain.runnables.inputs import Asked, Request
from aot_chain.runnables.parsers import Unsolved
from aot_chain.runnables.settings import ModelLike, SearchSettings
from aot_chain.search.budget import Budget
from aot_chain.search.plans.draws import json_form
from aot_chain.search.prompt import Style
from aot_chain.search.session import Session
from aot_chain.tasks import whole
from aot_chain.tasks.task import Check, Done, Examples, Objective, Task
from aot_chain.text import one_line

T = TypeVar("T")
_TRIES_AT_THE_REST = 3


class CheckedSettings(SearchSettings, total=False):
    check: Check | None
    done: Done | None
    rules: Rules | None
    objective: Objective | None
    instruction: str | None
    input: type[Any] | None
    examples: Examples
    budget: Budget


class _OutputTask(Task):
    def __init__(self, output: Output, instruction: str | None = None, **settings: Any) -> None:
        self.output = output
        wording = templates.fill(
            "plan_output", field=output.key, name=output.name, description=output.description
        )
        given = f"{instruction} {output.description}" if instruction else wording
        super().__init__(given, step=output.step, name="checked_output", **settings)

    def _rule_set(self, step: Any) -> RuleSet:
        return replace(super()._rule_set(step), limits=self.output)


class CheckedOutput(ProgramRunnable[Any]):
    method: AoTRunnable
    include_raw: bool = False

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)

    @property
    def _task(self) -> _OutputTask:
        assert isinstance(self.method.task, _OutputTask)
        return self.method.task

    @property
    def OutputType(self) -> Any:
        kind = self._task.output.kind
        return dict[str, Any] if self.include_raw or isinstance(kind, Mapping) else kind

    @property
    def InputType(self) -> Any:
        return self.method.InputType

    @property
    def limits(self) -> Budget:
        return self.budget.over(self.method.limits)

    def typical_queries(self) -> int:
        return self.method.typical_queries()

    def _read(self, given: Any) -> Asked:
        if isinstance(given, Request):
            given = replace(given, start_from=self._task.output.steps_of(given.start_from))
        return self.method._read(given)

    def _with(self, kwargs: dict[str, Any]) -> tuple[Self, dict[str, Any]]:
        method, bound = self.method._with(kwargs)
        return self.model_copy(update=_shared(method)), bound

    def _wants(self) -> tuple[str, bool | None]:
        return self.method._wants()

    def _subject(self, problem: Any) -> Any:
        return self.method._subject(problem)

    def _program(self, job: Job, problem: PlanProblem) -> Program[Any]:
        job.session.wants_events = True
        result, text = yield from self._growing(self.method._program(job, problem))
        parsed = None
        if result.status != "failed":
            parsed = yield from self._complete(job.session, problem, result.answer)
        if parsed is not None and not isinstance(parsed, Failure):
            parsed = (
                yield from self._changed_for_the_worse(problem, result.answer, parsed)
            ) or parsed
        if isinstance(parsed, Failure):
            result, parsed = result.model_copy(update={"status": "failed", "failure": parsed}), None
        result = result.model_copy(update={"text": text, **job.spent()})
        error = Unsolved(result) if result.status == "failed" else None
        if self.include_raw:
            return {
                "raw": self.method._output(text, result),
                "parsed": parsed,
                "parsing_error": error,
            }
        if error:
            raise error
        return parsed

    def _growing(self, search: Program[Result]) -> Program[tuple[Result, str]]:
        """Pass a search's effects on, and add an output for each plan that stands."""
        steps, texts, outcome = list[Any](), [], None
        while not isinstance(effect := advance(search, outcome), Returned):
            if not isinstance(effect, Emit):
                try:
                    outcome = yield effect
                except Exception as error:
                    outcome = Raised(error)
                continue
            outcome = None
            texts.append(effect.text)
            tried = [event for event in effect.events if event.kind == "tried"]
            for event in tried:
                steps[event.index :] = [event.step]
            yield effect._replace(piece=self._partial(steps) if tried else None)
        return effect.value, "".join(texts)

    def _partial(self, steps: list[Any]) -> Any:
        """None where the schema has no object for an unfinished list, whatever it raises."""
        with suppress(Exception):
            built = None if self.include_raw else self._task.output.build(steps, {})
            return None if isinstance(built, Refuse) else built
        return None

    def _changed_for_the_worse(
        self, problem: PlanProblem, steps: list[Any], output: Any
    ) -> Program[Failure | None]:
        """A validator of the whole may sort or rewrite the list, which is then checked again."""
        form, final = problem.rule_set.form, list(self._task.output.steps_of(output))
        read = [form.read(as_text(form, step)) for step in steps]
        if final == [step.value for step in read if isinstance(step, Step)]:
            return None
        faults = yield from whole.faults(problem, to_jsonable_python(final, by_alias=True))
        message = f"the schema's validators changed the list: {' '.join(faults)}"
        return Failure("wrong_answer", message) if faults else None

    def _complete(self, session: Session, problem: PlanProblem, steps: list[Any]) -> Program[Any]:
        """The output with its other fields, or the Failure that stood in the way."""
        output = self._task.output
        if (schema := output.other_fields) is None:
            built = output.build(steps, {})
            return Failure("wrong_answer", built.reason) if isinstance(built, Refuse) else built
        plan = problem.in_notation(steps) or templates.text("plan_none_so_far")
        asking = templates.fill("plan_other_fields", plan=plan, schema=one_line(schema))
        prompt = self._task.prompt(problem, Style(shots=0)).told(asking)
        for _ in range(_TRIES_AT_THE_REST):
            session.grant_query()
            reply = yield from session.ask(prompt, self.method.temperature, form=json_form(schema))
            if reply.failure:
                return reply.failure
            others = _object_in(reply.text)
            built = (
                Refuse(templates.text("plan_broken_json"))
                if others is None
                else output.build(steps, others)
            )
            if not isinstance(built, Refuse):
                return built
            prompt = prompt.then(("assistant", reply.text)) if reply.text.strip() else prompt
            prompt = prompt.told(templates.fill("refine", reason=built.reason))
        return Failure("wrong_answer", built.reason)


def _shared(method: AoTRunnable) -> dict[str, Any]:
    names = ("llm", "budget", "wording", "name")
    return {"method": method, **{name: getattr(method, name) for name in names}}


def _object_in(text: str) -> dict[str, Any] | None:
    try:
        data: dict[str, Any] = json.JSONDecoder().raw_decode(text, text.index("{"))[0]
    except (ValueError, RecursionError):
        return None
    return data


@overload
def with_checked_output(  # type: ignore[overload-overlap]
    llm: ModelLike,
    schema: type[T],
    steps: str | None = None,
    *,
    include_raw: Literal[False] = False,
    **settings: Unpack[CheckedSettings],
) -> Runnable[Any, T]: ...


@overload
def with_checked_output(
    llm: ModelLike,
    schema: type[Any] | Mapping[str, Any],
    steps: str | None = None,
    *,
    include_raw: bool = False,
    **settings: Unpack[CheckedSettings],
) -> Runnable[Any, dict[str, Any]]: ...


def with_checked_output(
    llm: ModelLike,
    schema: type[Any] | Mapping[str, Any],
    steps: str | None = None,
    *,
    include_raw: bool = False,
    **settings: Unpack[CheckedSettings],
) -> Runnable[Any, Any]:
    """Stands where `llm.with_structured_output(schema)` stood, and checks its list step by step.

    It takes the same inputs, returns a `schema`, and raises `Unsolved` on failure. The other
    fields are asked for once the list is complete. If they all have defaults, `stream` yields
    growing objects that hold accepted steps only.

    Args:
        llm: A chat model or a model string.
        schema: A pydantic model, a `TypedDict`, a dataclass or a JSON Schema.
        steps: The name of the list that is the plan, if the schema has several.
        include_raw: Return a dict of `raw`, `parsed` and `parsing_error`, in place of raising.
        check, done, rules, objective, input, examples: As for `Task`.
        instruction: What to plan. By default it is made from the schema's descriptions.
        budget, shots, temperature, prefill, resume, wording, name: As for `AoTRunnable`.
    """
    given: dict[str, Any] = dict(settings)
    names = ("check", "done", "rules", "objective", "input", "examples", "instruction")
    for_task = {name: given.pop(name) for name in names if name in given}
    with templates.using(read_wording(given.get("wording"))):
        task = _OutputTask(Output(schema, steps), **for_task)
    return CheckedOutput(include_raw=include_raw, **_shared(AoTRunnable(task, llm, **given)))
