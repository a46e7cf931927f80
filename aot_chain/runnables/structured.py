"""The plain rival for a user's plan: structured output in a retry loop."""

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
from aot_chain.search.call import Checkpoint, Structured
from aot_chain.search.prompt import Prompt
from aot_chain.search.session import Completion, Session
from aot_chain.tasks import whole
from aot_chain.tasks.plan import PlanTask


class StructuredRetryRunnable(UntilItPasses):
    """The whole plan as the provider's structured output, with every fault fed back, then again.

    It is for your own tasks. Where the provider holds no reply to a schema, the prompt asks for it.

    Args:
        task, llm, budget, shots, temperature, wording, name: As for `AoTRunnable`.
            The first round is greedy, and the others have a temperature of 0.7.
        rounds: The most plans.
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

    def _opening(self, session: Session, problem: Any) -> Program[Prompt]:
        prompt: Prompt = yield Run(partial(self._task.structured, problem, self._shots(session)))
        return prompt

    def _try(self, session: Session, problem: Any, prompt: Prompt) -> Program[Attempt]:
        is_greedy = not prompt.follow_up and "temperature" not in self.model_fields_set
        temperature = None if is_greedy else self.temperature
        held = Structured(self._task.whole_schema())
        reply = yield from session.ask(
            Checkpoint(prompt, temperature, structured=held, is_whole=is_whole_object)
        )
        steps, is_whole = whole.read(reply.text) or ([], False)
        cut = reply.failure or (
            None if is_whole else Failure("no_answer", "the reply is no whole plan")
        )
        may_be_empty = is_whole and not problem.rule_set.open_ended
        text = problem.in_notation(steps) or ("Done" if may_be_empty else "")
        attempt = yield from self._assess(problem, Completion(text, cut))
        faults = yield from whole.faults(problem, steps)
        if not is_whole:
            faults = [templates.text("plan_whole_unreadable"), *(faults if steps else ())]
        result = attempt.result
        if is_whole and not steps and result.status == "failed":
            result = result.model_copy(
                update={"failure": Failure("declined", "the model gave no steps")}
            )
        feedback = templates.fill("plan_whole_faults", faults="\n".join(faults))
        return Attempt(reply, attempt.checker, result, feedback, attempt.reply.text)

    def _next(self, prompt: Prompt, attempt: Attempt) -> Prompt:
        if not attempt.reply.text.strip():
            return prompt.told(templates.text("empty_reply"))
        return prompt.then(("assistant", attempt.reply.text), ("user", attempt.feedback))
