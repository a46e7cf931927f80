"""`Task`: an instruction, the form of a step, and a check."""

import json
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from aot_chain.calls.effects import Program
from aot_chain.calls.prompt import Style
from aot_chain.calls.waiting import complete
from aot_chain.plans.checker import Step
from aot_chain.plans.plan import PlanTask, Worked, called, first_error, one_line
from aot_chain.result import Result
from aot_chain.tasks import reading
from aot_chain.tasks.base import ALL_METHODS

Check = Callable[[list[Any], Any], str | Awaitable[str | None] | None]
Done = Callable[[list[Any], Any], bool | Awaitable[bool]]


@dataclass(frozen=True)
class Example:
    """A request and a good plan. Each dead end is shown where the check first refuses it."""

    request: Any
    steps: Sequence[Any]
    dead_ends: Sequence[Any] = ()


class Task(PlanTask):
    """A plan of steps that the model thinks up and your functions check.

    `check(steps, request)` gives the reason why the last step is bad, or None.
    `done(steps, request)` says whether the plan is complete. Either may be async.
    A result is `solved` only if the task has both.
    """

    def __init__(
        self,
        instruction: str,
        *,
        step: type[BaseModel] | Mapping[str, Any],
        input: type[BaseModel] | None = None,
        check: Check | None = None,
        done: Done | None = None,
        examples: Sequence[Example | Result | Mapping[str, Any]] = (),
        name: str = "task",
    ) -> None:
        super().__init__(instruction, input, name)
        for label, function in (("check", check), ("done", done)):
            if function is not None and not callable(function):
                raise TypeError(f"{label} must be a function of (steps, request), not {function!r}")
        if isinstance(step, Mapping):
            from aot_chain.plans.schemas import Schema

            self._step: type[BaseModel] | Schema = Schema(dict(step), "step")
            schema = dict(step)
        elif isinstance(step, type) and issubclass(step, BaseModel):
            self._step, schema = step, step.model_json_schema()
        else:
            raise TypeError(f"step must be a pydantic model class or a JSON Schema, not {step!r}")
        self.check, self.done = check, done
        self.proves = bool(check and done)
        self.methods = ALL_METHODS if done else ALL_METHODS - {"tot"}
        self.step_form = f"the step as JSON on that same line, in this schema: {one_line(schema)}"
        is_object = schema.get("type") == "object" or "properties" in schema
        self._openers = "{" if is_object else '{["-0123456789tfn'
        self._worked = [complete(self._write(n, example)) for n, example in enumerate(examples)]

    def step_in(self, text: str) -> str | None:
        if self._openers == "{":  # It may follow a short label, as in `Monday: {...}`.
            found = re.match(r"(?:[^{:]{1,40}: *`*)?(\{.*)", text)
            return found[1] if found else None
        literal = not text[0].isalpha() or text.strip("`. ") in ("true", "false", "null")
        return text if text[0] in self._openers and literal else None

    def _read(self, text: str) -> Step | str:
        """The data stays as the model wrote it, so that validators run on it once."""
        try:
            data, end = json.JSONDecoder().raw_decode(text)
            reading.check_size(data, "the step")
            json.dumps(data, allow_nan=False, ensure_ascii=False).encode()
        except (ValueError, RecursionError):
            end = 0
        if not end or (text[end - 1] not in "}]" and text[end:].strip("`. ")):
            return "it is not one whole JSON value on one line"
        if not isinstance(self._step, type):
            return self._step.fault(data) or Step(one_line(data), data, data)
        try:
            return Step(one_line(data), data, self._step.model_validate_json(text[:end]))
        except ValidationError as error:
            return first_error(error)

    def functions(self) -> Sequence[object]:
        return self.check, self.done

    def advance(self, problem: Any, steps: Sequence[Step], text: str) -> Program[Step | str]:
        step = self._read(text)
        if isinstance(step, str) or not self.check:
            return step
        reason = yield from called(self.check, [s.value for s in (*steps, step)], problem)
        if reason is not None and not isinstance(reason, str):
            raise TypeError(f"check must return a reason or None, not {reason!r}")
        return step if reason is None else " ".join(reason.split()) or "the check refused it"

    def finished(self, problem: Any, steps: Sequence[Step]) -> Program[bool | None]:
        if not self.done:
            return None
        # As for `check`, the user's function may count on there being a last step.
        return bool(steps and (yield from called(self.done, [s.value for s in steps], problem)))

    def typed(self, answer: Any) -> Any:
        if answer is None or not isinstance(self._step, type):
            return answer
        return [self._step.model_validate_json(json.dumps(data)) for data in answer]

    def worked(self, problem: Any, style: Style) -> Sequence[Worked]:
        return self._worked[: style.shots]

    def _write(self, index: int, example: Example | Result | Mapping[str, Any]) -> Program[Worked]:
        """The search that an example stands for, with the check's own reasons."""
        where = f"examples[{index}]"
        if isinstance(example, Result):
            if example.status not in ("solved", "unverified"):
                raise ValueError(f"{where} is a {example.status} result")
            example = Example(example.problem, example.answer)
        elif isinstance(example, Mapping):
            example = Example(**example)
        problem = self.problem(example.request)
        waiting = {n: _as_line(step) for n, step in enumerate(example.dead_ends)}
        lines: list[str] = []
        steps: list[Step] = []
        for number, given in enumerate(example.steps, 1):
            if (yield from self.finished(problem, steps)):
                raise ValueError(f"{where}.steps[{number - 1}] follows a plan that is complete")
            for n, text in list(waiting.items()):
                if isinstance(reason := (yield from self.advance(problem, steps, text)), str):
                    lines += [f"{number}. {waiting.pop(n)}", f"No: {reason}"]
            if isinstance(step := (yield from self.advance(problem, steps, _as_line(given))), str):
                raise ValueError(f"{where}.steps[{number - 1}] is refused: {step}")
            steps.append(step)
            lines.append(f"{number}. {step.text}")
        if waiting:
            raise ValueError(f"{where}.dead_ends[{min(waiting)}] is never refused by the check")
        if not steps or (yield from self.finished(problem, steps)) is False:
            raise ValueError(f"{where}.steps is not a complete plan. {self.lacking(steps)}".strip())
        return Worked(problem, self.request(problem), "\n".join(lines), steps)


def _as_line(step: Any) -> str:
    return one_line(json.loads(to_json(step, by_alias=True)))
