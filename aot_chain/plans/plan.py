"""What `Task` and `SearchTask` share: a request, and a plan written one numbered step a line."""

import inspect
import json
import re
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError

from aot_chain import templates
from aot_chain.calls.effects import Program, Wait
from aot_chain.calls.prompt import Prompt, Style
from aot_chain.errors import InvalidProblem
from aot_chain.plans.checker import PlanChecker, Step
from aot_chain.plans.thoughts import PlanThoughts
from aot_chain.result import Result
from aot_chain.tasks import BUILT_IN
from aot_chain.tasks.abilities import DataLayout
from aot_chain.tasks.base import BaseTask, object_schema


class Worked(NamedTuple):
    problem: Any
    request: str
    search: str
    steps: Sequence[Step]


def one_line(data: Any) -> str:
    return json.dumps(data, ensure_ascii=False)


def first_error(error: ValidationError) -> str:
    detail = error.errors(include_url=False)[0]
    return ": ".join(filter(None, [".".join(map(str, detail["loc"])), detail["msg"]]))


def called(function: Callable[..., Any], *arguments: Any) -> Program[Any]:
    """The result of a user's function, which may be async."""
    value = function(*arguments)
    return (yield Wait(value)) if inspect.isawaitable(value) else value


class PlanTask(BaseTask[Any]):
    step_form: str
    """How a step is written, to finish the instruction's sentence."""
    proves: bool
    """Whether a plan that passes is proved, or merely not refuted."""

    def __init__(self, instruction: str, input: type[BaseModel] | None, name: str) -> None:
        if not isinstance(instruction, str) or not instruction.strip():
            raise ValueError("a task needs an instruction")
        if input is not None and not (isinstance(input, type) and issubclass(input, BaseModel)):
            raise TypeError(f"input must be a pydantic model class, not {input!r}")
        if name in BUILT_IN or not re.fullmatch(r"[\w-]{1,64}", name):
            raise ValueError(f"name {name!r} must be one word, and not that of a built-in task")
        self.description, self.input, self.name = instruction.strip(), input, name
        self.free_text = input is None
        columns: dict[str, tuple[str, ...]] = {"request": ("request", "requests")}
        if input:
            fields = input.model_fields.items()
            columns = {f.alias or name: (name, f.alias or name) for name, f in fields}
        self.data_layout = DataLayout(columns, any_fields=input is None)

    def parse(self, raw: Any) -> Any:
        if self.input is None:
            if isinstance(raw, dict) and raw.keys() == {"request"}:
                return self.problem(raw["request"])
            try:
                return json.loads(json.dumps(raw, allow_nan=False))
            except (TypeError, ValueError) as error:
                raise InvalidProblem(f"a request is text or JSON data: {error}") from None
        try:
            return self.input.model_validate(raw)
        except ValidationError as error:
            raise InvalidProblem(
                f"the request is no {self.input.__name__}: {first_error(error)}"
            ) from None

    def dump(self, problem: Any) -> Any:
        return (
            problem.model_dump(mode="json", by_alias=True, round_trip=True)
            if self.input
            else problem
        )

    def input_schema(self) -> dict[str, Any]:
        return (
            self.input.model_json_schema()
            if self.input
            else object_schema(request={"type": "string"})
        )

    def request(self, problem: Any) -> str:
        """As JSON on one line, so that no line of a request can pass for a step."""
        return f"Request: {one_line(self.dump(problem))}"

    # What a kind of plan must say

    def step_in(self, text: str) -> str | None:
        """The step in what follows a line's number. None if that is prose."""
        return text

    def revisits(self, problem: Any, steps: Sequence[Step], step: Step) -> bool:
        """Whether a legal step only leads back to where the plan has been."""
        return False

    @abstractmethod
    def advance(self, problem: Any, steps: Sequence[Step], text: str) -> Program[Step | str]:
        """The next step, or the reason why it is refused."""

    @abstractmethod
    def finished(self, problem: Any, steps: Sequence[Step]) -> Program[bool | None]:
        """None if only the model can say."""

    def situation(self, problem: Any, steps: Sequence[Step]) -> str | None:
        """The state after these steps, if the task knows states."""
        return None

    def lacking(self, steps: Sequence[Step]) -> str:
        """What an unfinished plan still needs, if that can be said."""
        return ""

    @abstractmethod
    def worked(self, problem: Any, style: Style) -> Sequence[Worked]: ...

    # The methods

    def instruction(self, method: str) -> str:
        common = templates.fill("plan_task", instruction=self.description, step_form=self.step_form)
        return f"{common}\n\n{templates.text(f'plan_{method}')}"

    def prompt(self, problem: Any, style: Style) -> Prompt:
        examples = tuple((e.request, e.search) for e in self.worked(problem, style))
        instruction = self.instruction("search")
        if style.shots and not examples:
            instruction += f"\n\n{templates.text('plan_example')}"
        return Prompt(instruction, self.request(problem), examples)

    def direct(self, problem: Any, reasoning: bool, shots: int) -> Prompt:
        worked, request = self.worked(problem, Style(shots)), self.request(problem)
        plans = tuple((e.request, Step.numbered(e.steps)) for e in worked)
        if not reasoning:
            return Prompt(self.instruction("io"), request, plans)
        # As turns, finished plans would teach the model to skip the reasoning.
        shown = [f"A finished plan, without its reasoning:\n{r}\n{plan}" for r, plan in plans]
        return Prompt("\n\n".join([self.instruction("cot"), *shown]), request)

    def thoughts(self, problem: Any, shots: int) -> PlanThoughts:
        worked = self.worked(problem, Style(shots))
        return PlanThoughts(self, problem, [(e.problem, e.steps) for e in worked])

    def checker(self, problem: Any, strict: bool) -> PlanChecker:
        return PlanChecker(self, problem, strict)

    def ballot(self, result: Result) -> str:
        return json.dumps(result.answer, sort_keys=True)

    def score(self, result: Result, gold: Any) -> dict[str, float]:
        return {"success" if self.proves else "answered": float(result.status != "failed")}
