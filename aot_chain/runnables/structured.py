"""The simplest alternative to searching for a plan: structured output in a retry loop."""

from functools import partial
from typing import Any, ClassVar, Unpack

from pydantic import Field

from aot_chain import templates
from aot_chain.effects import Program, Run
from aot_chain.notations.shapes import is_whole_object
from aot_chain.result import Failure
from aot_chain.runnables.baselines import Attempt, UntilItPasses
from aot_chain.runnables.method import TaskLike
from aot_chain.runnables.settings import BaselineSettings, ModelLike
from aot_chain.search.call import CallSpec, Structured
from aot_chain.search.prompt import Prompt
from aot_chain.search.session import Completion, Session
from aot_chain.tasks import whole
from aot_chain.tasks.plan import PlanTask


class StructuredRetryRunnable(UntilItPasses):
    """A baseline that asks for a whole plan as structured output, and retries until it passes.

    After each failed round, the model is shown every error in its plan, and writes the whole plan
    again. This method applies only to your own tasks. If the provider cannot enforce a schema, the
    prompt alone asks for the JSON.

    Args:
        task, llm, budget, shots, temperature, wording, name: The same as for `AoTRunnable`.
            By default, the first round is greedy, and later rounds have a temperature of 0.7.
        rounds: The maximum number of plans to ask for.
    """

    method: ClassVar[str] = "structured-retry"
    rounds: int = Field(default=8, ge=1)

    def __init__(
        self,
        task: TaskLike,
        llm: ModelLike = None,
        *,
        rounds: int = 8,
        **settings: Unpack[BaselineSettings],
    ) -> None:
        super().__init__(task, llm, rounds=rounds, **settings)

    @property
    def _task(self) -> PlanTask:
        task = self.definition
        assert isinstance(task, PlanTask)
        return task

    def typical_queries(self) -> int:
        return self.rounds

    def _first_prompt(self, session: Session, problem: Any) -> Program[Prompt]:
        prompt: Prompt = yield Run(partial(self._task.structured, problem, self._shots(session)))
        return prompt

    def _attempt(self, session: Session, problem: Any, prompt: Prompt) -> Program[Attempt]:
        """Ask for a plan as JSON, and check it after rewriting it as numbered steps."""
        is_greedy = not prompt.follow_up and "temperature" not in self.model_fields_set
        temperature = None if is_greedy else self.temperature
        structured = Structured(self._task.whole_schema())
        reply = yield from session.ask(
            CallSpec(prompt, temperature, structured=structured, is_whole=is_whole_object)
        )
        steps, is_whole = whole.read(reply.text) or ([], False)
        failure = reply.failure
        if not failure and not is_whole:
            failure = Failure("no_answer", "the reply is no whole plan")
        text = problem.in_notation(steps)
        if not text and is_whole and not problem.rule_set.open_ended:
            text = "Done"  # This has the rules judge whether the empty plan is complete.
        attempt = yield from self._assess(problem, Completion(text, failure))
        faults = yield from whole.faults(problem, steps)
        if not is_whole:
            unreadable = templates.text("plan_whole_unreadable")
            faults = [unreadable, *faults] if steps else [unreadable]
        result = attempt.result
        if is_whole and not steps and result.status == "failed":
            result = result.model_copy(
                update={"failure": Failure("declined", "the model gave no steps")}
            )
        feedback = templates.fill("plan_whole_faults", faults="\n".join(faults))
        return Attempt(reply, attempt.checker, result, feedback, attempt.reply.text)

    def _next_prompt(self, prompt: Prompt, attempt: Attempt) -> Prompt:
        if not attempt.reply.text.strip():
            return prompt.with_user_text(templates.text("empty_reply"))
        return prompt.then(("assistant", attempt.reply.text), ("user", attempt.feedback))
