"""A user's task as Tree of Thoughts searches it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from aot_chain.calls.effects import Program
from aot_chain.calls.prompt import Prompt
from aot_chain.plans.checker import Step, step_line
from aot_chain.plans.tracer import STATE
from aot_chain.search.thoughts import BreadthThoughts

if TYPE_CHECKING:
    from aot_chain.plans.plan import PlanTask


class Partial(NamedTuple):
    steps: tuple[Step, ...] = ()
    done: bool = False


class PlanThoughts(BreadthThoughts[Partial]):
    depth = 100
    start = Partial()

    def __init__(
        self, task: "PlanTask", problem: Any, examples: Sequence[tuple[Any, Sequence[Step]]]
    ) -> None:
        self.task, self.problem = task, problem
        self.examples = tuple(
            (self._request(other, steps[:at]), f"{at + 1}. {steps[at].text}")
            for n, (other, steps) in enumerate(examples)
            for at in [n % len(steps)]
        )

    def _request(self, problem: Any, steps: Sequence[Step]) -> str:
        lines = [self.task.request(problem), "Steps so far:", Step.numbered(steps) or "none"]
        situation = self.task.situation(problem, steps)
        return "\n".join([*lines, STATE + situation] if situation else lines)

    def propose(self, state: Partial) -> Prompt:
        # The examples hold one choice each, so as turns they would teach it to offer only one.
        shown = [f"One good choice:\n{request}\nNext: {step}" for request, step in self.examples]
        instruction = "\n\n".join([self.task.instruction("propose"), *shown])
        return Prompt(instruction, self._request(self.problem, state.steps))

    def value(self, state: Partial) -> Prompt:
        return Prompt(self.task.instruction("value"), self._request(self.problem, state.steps))

    def children(
        self, state: Partial, replies: Sequence[str]
    ) -> Program[list[tuple[str, Partial]]]:
        """Proposals that the task's check refuses are dropped."""
        found = {}
        for line in "\n".join(replies).split("\n"):
            if not (proposal := step_line(self.task, line)):
                continue
            step = yield from self.task.advance(self.problem, state.steps, proposal[1])
            if isinstance(step, Step) and not self.task.revisits(self.problem, state.steps, step):
                steps = (*state.steps, step)
                done = yield from self.task.finished(self.problem, steps)
                found[f"{len(steps)}. {step.text}"] = Partial(steps, bool(done))
        return list(found.items())

    def solves(self, state: Partial) -> bool:
        return state.done

    def write(self, state: Partial) -> str:
        return Step.numbered(state.steps)
