"""The base class of `Task` and `SearchTask`, whose answers are plans of numbered steps."""

import json
import re
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from pydantic_core import to_jsonable_python

from aot_chain import templates
from aot_chain.effects import Program
from aot_chain.notations import quoting
from aot_chain.plans import step_formats
from aot_chain.plans.checker import PlanChecker
from aot_chain.plans.tree import PlanProblem, RuleSet
from aot_chain.result import Result
from aot_chain.search.prompt import Prompt, Style
from aot_chain.tasks import BUILT_IN, examples, whole
from aot_chain.tasks.base import ALL_METHODS, BaseTask, object_schema
from aot_chain.tasks.examples import Worked
from aot_chain.tasks.readers import RequestReader
from aot_chain.tasks.thoughts import PlanThoughts
from aot_chain.text import one_line


class PlanTask(BaseTask[PlanProblem]):
    """A user's task that takes a request and is answered by a plan, one numbered step a line.

    This class reads requests, builds every method's prompt, and scores results. A subclass supplies
    the rules that judge the steps, and the worked examples.
    """

    def __init__(
        self, instruction: str, input: type[Any] | None, name: str, rule_set: RuleSet
    ) -> None:
        if not isinstance(instruction, str) or not instruction.strip():
            raise ValueError("a task needs an instruction")
        if name in BUILT_IN or not re.fullmatch(r"[\w-]{1,64}", name):
            raise ValueError(
                f"name {name!r} must be one word of at most 64 letters, digits, _ or -, "
                "and must not be the name of a built-in task"
            )
        self._requests = RequestReader(name, instruction.strip(), input)
        self.input = self._requests.input
        self.description = instruction.strip()
        self.name = name
        self.rule_set = rule_set
        methods = ALL_METHODS | {"structured-retry"}
        # Tree of Thoughts needs the rules to say when a plan is complete.
        self.methods = methods - {"tot"} if rule_set.open_ended else methods
        self.free_text = self._requests.free_text
        self.data_layout = self._requests.data_layout

    # Requests

    def parse(self, raw: Any) -> PlanProblem:
        read = self._requests.parse(raw)
        return PlanProblem(self.rule_set, read.request, read.data)

    def earlier_steps(self, earlier: Any, problem: PlanProblem) -> list[Any]:
        return whole.steps_of(earlier, self.name, problem)

    def dump(self, problem: PlanProblem) -> Any:
        return problem.data

    def input_schema(self) -> dict[str, Any]:
        if self.input:
            return self.input.model_json_schema()
        return object_schema(request={"type": "string"})

    # Methods

    @abstractmethod
    def worked(self, problem: PlanProblem, style: Style) -> Sequence[Worked]:
        """Return the worked examples to show with a problem, at most `style.shots` of them."""

    def common_instruction(self) -> str:
        """Return the user's instruction, followed by an explanation of how to write a step.

        Every prompt that asks for numbered steps opens with this text.
        """
        step_form = self.rule_set.form.wording()
        return templates.fill(
            "plan_task",
            instruction=self._requests.with_fields(self.description),
            step_form=step_form,
        )

    def _instruction(self, *parts: str) -> str:
        return "\n\n".join([self.common_instruction(), *parts])

    def prompt(self, problem: PlanProblem, style: Style) -> Prompt:
        example_turns: list[tuple[str, str]] = []
        for example in self.worked(problem, style):
            example_turns += examples.turns(quoting.request(example.data, style.tuned), example)
        request = problem.request_text(style.tuned)
        # In step-by-step mode we drive the search, so the model is not told how to search.
        how_to_search = [] if style.step_by_step else [templates.text("plan_search")]
        return Prompt(self._instruction(*how_to_search), request, tuple(example_turns))

    def direct(self, problem: PlanProblem, reasoning: bool, shots: int) -> Prompt:
        worked = self.worked(problem, Style(shots))
        request = problem.request_text()
        plans = tuple((quoting.request(e.data), step_formats.numbered(e.steps)) for e in worked)
        if not reasoning:
            return Prompt(self._instruction(templates.text("plan_io")), request, plans)
        # The examples go in the instruction. Shown as the model's own turns, finished plans would
        # teach it to skip the reasoning.
        shown = [templates.fill("plan_finished_example", request=r, plan=p) for r, p in plans]
        return Prompt(self._instruction(templates.text("plan_cot"), *shown), request)

    def whole_schema(self) -> dict[str, Any]:
        """Return the JSON Schema of an object that holds a whole plan in its `steps` field."""
        return step_formats.in_field(whole.FIELD, self.rule_set.form.schema, many=True)

    def structured(self, problem: PlanProblem, shots: int) -> Prompt:
        """Return a prompt that asks for the whole plan as one JSON object."""
        schema = one_line(self.whole_schema())
        instruction = templates.fill(
            "plan_whole", instruction=self._requests.with_fields(self.description), schema=schema
        )
        plans = tuple(
            (quoting.request(e.data), one_line({whole.FIELD: [s.data for s in e.steps]}))
            for e in self.worked(problem, Style(shots))
        )
        return Prompt(instruction, problem.request_text(), plans)

    def thoughts(self, problem: PlanProblem, shots: int) -> PlanThoughts:
        return PlanThoughts(problem, self.common_instruction(), self.worked(problem, Style(shots)))

    def checker(self, problem: PlanProblem, strict: bool) -> PlanChecker:
        return PlanChecker(problem, quoting.request(problem.data, compact=True), strict)

    # Results

    def with_checked_defaults(self, problem: PlanProblem, result: Result) -> Program[Result]:
        """Return a result whose steps include the generated default values that the rules saw.

        Otherwise a parser would call each `default_factory` again when it reads the steps, and the
        user would get values, such as ids, that were never checked.
        """
        form = self.rule_set.form
        if not (result.answer and form.generates_defaults):
            return result
        last, refusal = yield from problem.follow(result.answer)
        if refusal:
            return result
        return result.model_copy(update={"answer": list(map(form.with_defaults, last.steps))})

    def ballot(self, result: Result) -> str:
        return json.dumps(result.answer, sort_keys=True)

    def gold(self, problem: PlanProblem, given: Any) -> Any:
        return to_jsonable_python(given)

    def score(self, result: Result, gold: Any) -> dict[str, float]:
        """Score a result 1 if it has not failed, and 0 if it has.

        If the reference answer `gold` is the word "impossible", the result instead scores 1 only if
        the model said that the request is impossible. The score is named `success` if the user's
        code judges both the steps and the plan's completeness, and otherwise `answered`.
        """
        if isinstance(gold, str) and gold.strip(" .").casefold() == "impossible":
            is_right = result.failure is not None and result.failure.code == "declined"
        else:
            is_right = result.status != "failed"
        return {"success" if self.rule_set.proves else "answered": float(is_right)}
