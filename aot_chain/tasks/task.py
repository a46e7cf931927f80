"""`Task`: an instruction, the form of a step, and rules."""

from collections.abc import Collection, Mapping, Sequence
from copy import copy
from pathlib import Path
from typing import Any, Generic, Self, overload

from typing_extensions import TypeForm, TypeVar

from aot_chain import templates
from aot_chain.checks.origins import remember
from aot_chain.checks.plans import PlanProblem, RuleSet
from aot_chain.checks.rules import Check, CheckAndDone, Done, Objective, Rules
from aot_chain.checks.steps import Steps
from aot_chain.checks.tools import Tools
from aot_chain.effects import complete
from aot_chain.result import Failure, Result
from aot_chain.search.checker import Checker
from aot_chain.search.prompt import Style
from aot_chain.tasks.examples import Example, Worked, load, work_out
from aot_chain.tasks.plan import PlanTask

Step = TypeVar("Step", default=Any)
Request = TypeVar("Request", default=Any)

Examples = Sequence[Example | Result | Mapping[str, Any]] | str | Path


class Task(PlanTask, Generic[Step]):
    """A plan of steps that the model thinks up and your code checks.

    Give `rules`, or `check` and `done`. Every function may be async. A result is `solved` only if
    your code judges both the steps and the end of the plan.

    Args:
        instruction: What to plan.
        step: `str` for plain text, any type that pydantic's `TypeAdapter` takes, or a JSON Schema.
        input: A pydantic model for the request. Its fields' descriptions reach the prompt.
            Without it, a request is text or JSON data.
        rules: The plan's state machine. See `Rules`.
        check: `check(steps, request)` gives the reason why the last step is bad, or None.
        done: `done(steps, request)` gives True for a complete plan, and otherwise False or a
            string that says what is lacking. Without it, the model says when the plan ends.
        objective: `objective(steps, request)` gives a complete plan's cost. The search then asks
            for a lower one, until two rounds bring none.
        examples: Each an `Example`, or an earlier `Result`; or a file from `learn_examples`.
        name: For results, tools and recordings.
    """

    @overload
    def __init__(
        self,
        instruction: str,
        *,
        step: TypeForm[Step],
        input: type[Request] | None = None,
        rules: Rules[Request, Any, Step] | None = None,
        check: Check[Step, Request] | None = None,
        done: Done[Step, Request] | None = None,
        objective: Objective[Step, Request] | None = None,
        examples: Examples = (),
        name: str = "task",
    ) -> None: ...

    @overload
    def __init__(
        self: "Task[Any]",
        instruction: str,
        *,
        step: Mapping[str, Any],
        input: type[Request] | None = None,
        rules: Rules[Request, Any, Any] | None = None,
        check: Check[Any, Request] | None = None,
        done: Done[Any, Request] | None = None,
        objective: Objective[Any, Request] | None = None,
        examples: Examples = (),
        name: str = "task",
    ) -> None: ...

    def __init__(
        self,
        instruction: str,
        *,
        step: Any,
        input: type[Any] | None = None,
        rules: Rules | None = None,
        check: Check | None = None,
        done: Done | None = None,
        objective: Objective | None = None,
        examples: Examples = (),
        name: str = "task",
    ) -> None:
        for label, function in (("check", check), ("done", done), ("objective", objective)):
            if function is not None and not callable(function):
                raise TypeError(f"{label} must be a function of (steps, request), not {function!r}")
        self.rules, self.check, self.done, self.objective = rules, check, done, objective
        super().__init__(instruction, input, name, self._rule_set(step))
        self._take_examples(examples)

    @staticmethod
    def from_tools(
        instruction: str,
        tools: Sequence[Any],
        read_only: Collection[Any] = (),
        *,
        most_output: int = 4000,
        input: type[Request] | None = None,
        rules: Rules[Request, Any, Any] | None = None,
        check: Check[Any, Request] | None = None,
        done: Done[Any, Request] | None = None,
        objective: Objective[Any, Request] | None = None,
        examples: Examples = (),
        name: str = "tools",
    ) -> "Task[Any]":
        """A plan of tool calls. Its answer is a list of `ToolCall`s, for a `ToolNode` to run.

        A step is `{"name": ..., "args": {...}}`, held to that tool's schema.

        Args:
            instruction: What to plan.
            tools: LangChain tools, functions, or schemas as OpenAI and MCP write them.
            read_only: The tools, or their names, that may run during the search. No other ever
                does. One runs after your rules accept its step. Its output is an observation, and
                its error a refusal.
            most_output: The most characters of a tool's output that the model sees.
            input, rules, check, done, objective, examples, name: As for `Task`.
        """
        step: Any = Tools(tools, read_only, most_output)
        return Task(
            instruction,
            step=step,
            input=input,
            rules=rules,
            check=check,
            done=done,
            objective=objective,
            examples=examples,
            name=name,
        )

    def with_examples(self, examples: Examples) -> Self:
        """A copy with these examples in place of its own."""
        twin = copy(self)
        twin._take_examples(examples)
        return twin

    def _take_examples(self, examples: Examples) -> None:
        self._examples = (
            load(Path(examples)) if isinstance(examples, str | Path) else list(examples)
        )
        self.has_examples = bool(self._examples)
        self._worked: dict[templates.Wording, list[Worked]] = {}
        self._all_worked()  # A bad example is an error now, and not at the first call.

    def _all_worked(self) -> list[Worked]:
        if (wording := templates.current()) not in self._worked:
            self._worked[wording] = [self._work_out(*entry) for entry in enumerate(self._examples)]
        return self._worked[wording]

    def _rule_set(self, step: Any) -> RuleSet:
        form, rules = step if isinstance(step, Steps) else Steps(step), self.rules
        tools = form if isinstance(form, Tools) else None
        if rules is None:
            return RuleSet(
                form,
                CheckAndDone(self.check, self.done),
                proves=self.check is not None and self.done is not None,
                open_ended=self.done is None,
                objective=self.objective,
                judges_empty=False,
                tools=tools,
            )
        if self.check is not None or self.done is not None:
            raise TypeError(
                "give rules, or check and done, not both: rules have a done of their own"
            )
        if isinstance(rules, type):
            raise TypeError(f"rules must be an object, not a class: write {rules.__name__}()")
        for method in ("start", "apply"):
            if not callable(getattr(rules, method, None)):
                raise TypeError(f"rules must have a method {method}, and {rules!r} has none")
        ends = getattr(rules, "done", None) is not None
        return RuleSet(
            form, rules, proves=ends, open_ended=not ends, objective=self.objective, tools=tools
        )

    def _work_out(self, index: int, example: Example | Result | Mapping[str, Any]) -> Worked:
        where = f"examples[{index}]"
        if isinstance(example, Result):
            if example.status not in ("solved", "unverified"):
                raise ValueError(f"{where} is a {example.status} result")
            example = Example(example.problem, example.model_dump(mode="json")["answer"])
        elif isinstance(example, Mapping):
            example = Example(**example)
        return complete(work_out(self.problem(example.request), example, where))

    def worked(self, problem: PlanProblem, style: Style) -> Sequence[Worked]:
        return self._all_worked()[: style.shots]

    def functions(self) -> Sequence[object]:
        others = [None if self.rules is None else type(self.rules), self.objective]
        return [self.check, self.done, *filter(None, others)]

    def result(self, problem: PlanProblem, checker: Checker, cut: Failure | None = None) -> Result:
        result, form = super().result(problem, checker, cut), self.rule_set.form
        if isinstance(form, Tools) and result.answer:
            result.answer = list(map(form.as_call, result.answer))
        return result

    def ballot(self, result: Result) -> str:
        """Tool calls that differ only in their ids are the same."""
        if isinstance(self.rule_set.form, Tools):
            calls = [step | {"id": None} for step in result.answer]
            result = result.model_copy(update={"answer": calls})
        return super().ballot(result)

    def typed(self, result: Result) -> Result:
        form = self.rule_set.form
        if not form.kind:
            return result
        typed = result.as_type(list[form.kind])  # type: ignore[name-defined]
        remember(None, typed.answer, result.answer, result.problem)
        return typed
