"""`Task`: a user's planning task, made of an instruction, a type of step, and rules."""

from collections.abc import Collection, Mapping, Sequence
from copy import copy
from pathlib import Path
from typing import Any, Generic, Self, overload

from typing_extensions import TypeForm, TypeVar

from aot_chain import templates
from aot_chain.checks.origins import remember
from aot_chain.checks.rules import Check, CheckAndDone, Done, Objective, Rules
from aot_chain.effects import complete
from aot_chain.plans.step_formats import Steps
from aot_chain.plans.tools import Tools
from aot_chain.plans.tree import PlanProblem, RuleSet
from aot_chain.result import Failure, Result
from aot_chain.search.checker import Checker
from aot_chain.search.prompt import Style
from aot_chain.tasks.examples import Example, Worked, load, work_out
from aot_chain.tasks.plan import PlanTask

Step = TypeVar("Step", default=Any)
Request = TypeVar("Request", default=Any)

Examples = Sequence[Example | Result | Mapping[str, Any]] | str | Path


class Task(PlanTask, Generic[Step]):
    """A planning task: a model proposes a list of steps, and your code checks each step.

    To solve a request, pass the task to a method and a parser, as in
    `(AoTRunnable(task, llm) | AoTOutputParser(task)).invoke(request)`. When your code refuses a
    step, the model is given the reason and continues from the valid steps.

    Give either `rules`, or `check` and `done`. Every function may be async. A result's status is
    `solved` only if your code judges both the steps and whether the plan is complete. Otherwise a
    finished plan is `unverified`.

    Args:
        instruction: Text that tells the model what to plan.
        step: The type of one step. It is `str` for plain text, any type that pydantic's
            `TypeAdapter` accepts, or a JSON Schema.
        input: A pydantic model class for the request. The descriptions of its fields are added to
            the prompt. Without it, a request is text or JSON data.
        rules: An object that judges each step from the state that the earlier steps led to. See
            `Rules`.
        check: A function `check(steps, request)` that returns the reason why the last step is
            bad, or None to accept it. The earlier steps have already passed.
        done: A function `done(steps, request)` that returns True if the plan is complete, and
            otherwise False or a string that says what is missing. Without it, the model decides
            when the plan ends.
        objective: A function `objective(steps, request)` that returns the cost of a complete plan.
            The search then asks the model for a cheaper plan, until two rounds in a row find none.
        examples: Worked examples for the prompt. Give a list in which each item is an `Example`
            or an earlier `Result`, or give the path of a file that `learn_examples` wrote.
        name: The name that identifies the task in results and recordings, and when it is a tool.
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
        self.rules = rules
        self.check = check
        self.done = done
        self.objective = objective
        super().__init__(instruction, input, name, self._rule_set(step))
        self._set_examples(examples)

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
        """Create a task whose plan is a list of tool calls.

        Each step is `{"name": ..., "args": {...}}`, and its arguments must match that tool's
        schema. The answer is a list of LangChain `ToolCall`s, which a `ToolNode` can run.

        Args:
            instruction: Text that tells the model what to plan.
            tools: The tools that a plan may call. Each is a LangChain tool, a function, or a tool
                schema in the OpenAI or MCP format.
            read_only: The tools that are safe to run during the search, or their names. No other
                tool is ever run. A read-only tool runs after your rules have accepted its step,
                and the model sees the output before it continues. If the tool reports an error,
                the step is refused.
            most_output: The maximum number of characters of a tool's output that the model sees.
            input, rules, check, done, objective, examples, name: The same as for `Task`.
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
        """Return a copy of this task that has the given examples in place of its current ones."""
        twin = copy(self)
        twin._set_examples(examples)
        return twin

    def _set_examples(self, examples: Examples) -> None:
        self._examples: Sequence[Example | Result | Mapping[str, Any]]
        if isinstance(examples, str | Path):
            self._examples = load(Path(examples))
        else:
            self._examples = list(examples)
        self.has_examples = bool(self._examples)
        self._worked_by_wording: dict[templates.Wording, list[Worked]] = {}
        self._worked_examples()  # Report a bad example now, and not at the first call.

    def _worked_examples(self) -> list[Worked]:
        """Return all the examples, written out as searches with the current prompt templates."""
        wording = templates.current()
        if wording not in self._worked_by_wording:
            self._worked_by_wording[wording] = [
                self._work_out(index, example) for index, example in enumerate(self._examples)
            ]
        return self._worked_by_wording[wording]

    def _rule_set(self, step: Any) -> RuleSet:
        """Validate the user's `rules`, or `check` and `done`, and return them as a `RuleSet`.

        `step` is the type of one step, or a `Steps` object that already reads and writes that type.
        """
        form = step if isinstance(step, Steps) else Steps(step)
        rules = self.rules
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
                "give rules, or check and done, not both: "
                "with rules, check steps in their apply method and add a done method"
            )
        if isinstance(rules, type):
            raise TypeError(f"rules must be an object, not a class: write {rules.__name__}()")
        for method in ("start", "apply"):
            if not callable(getattr(rules, method, None)):
                raise TypeError(f"rules must have a method {method}, and {rules!r} has none")
        has_done = getattr(rules, "done", None) is not None
        return RuleSet(
            form,
            rules,
            proves=has_done,
            open_ended=not has_done,
            objective=self.objective,
            tools=tools,
        )

    def _work_out(self, index: int, example: Example | Result | Mapping[str, Any]) -> Worked:
        where = f"examples[{index}]"
        if isinstance(example, Result):
            if example.status not in ("solved", "unverified"):
                raise ValueError(
                    f"{where} is a {example.status} result: an example must be solved or unverified"
                )
            example = Example(example.problem, example.model_dump(mode="json")["answer"])
        elif isinstance(example, Mapping):
            example = Example(**example)
        return complete(work_out(self.problem(example.request), example, where))

    def worked(self, problem: PlanProblem, style: Style) -> Sequence[Worked]:
        return self._worked_examples()[: style.shots]

    def functions(self) -> Sequence[object]:
        functions: list[object] = [self.check, self.done]
        if self.rules is not None:
            functions.append(type(self.rules))
        if self.objective:
            functions.append(self.objective)
        return functions

    def result(self, problem: PlanProblem, checker: Checker, cut: Failure | None = None) -> Result:
        result = super().result(problem, checker, cut)
        form = self.rule_set.form
        if isinstance(form, Tools) and result.answer:
            result.answer = list(map(form.as_call, result.answer))
        return result

    def ballot(self, result: Result) -> str:
        """Return the key by which a result's plan is counted in a vote. It omits tool call ids."""
        if isinstance(self.rule_set.form, Tools):
            calls = [step | {"id": None} for step in result.answer]
            result = result.model_copy(update={"answer": calls})
        return super().ballot(result)

    def typed(self, result: Result) -> Result:
        form = self.rule_set.form
        if not form.kind:
            return result
        typed = result.as_type(list[form.kind])  # type: ignore[name-defined]
        # Keep each step's original JSON, in case the typed steps come back as `start_from`.
        remember(None, typed.answer, result.answer, result.problem)
        return typed
