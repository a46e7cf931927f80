"""A user's task as Tree of Thoughts searches it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from aot_chain.search.effects import Program
from aot_chain.search.prompt import Prompt
from aot_chain.search.thoughts import BreadthThoughts
from aot_chain.search.tracer import STATE
from aot_chain.tasks.own.checker import Step, step_line

if TYPE_CHECKING:
    from aot_chain.tasks.own.plan import PlanTask


class Partial(NamedTuple):
    steps: tuple[Step, ...] = ()
    done: bool = False


class PlanThoughts(BreadthThoughts[Partial]):
    depth = 100
    start = Partial()

    def __init__(self, task: "PlanTask", problem: Any) -> None:
        self.task, self.problem = task, problem

    def _prompt(self, method: str, state: Partial) -> Prompt:
        lines = [self.task.request(self.problem), "Steps so far:", self.write(state) or "none"]
        if situation := self.task.situation(self.problem, state.steps):
            lines.append(STATE + situation)
        return Prompt(self.task.instruction(method), "\n".join(lines))

    def propose(self, state: Partial) -> Prompt:
        return self._prompt("propose", state)

    def value(self, state: Partial) -> Prompt:
        return self._prompt("value", state)

    def children(
        self, state: Partial, replies: Sequence[str]
    ) -> Program[list[tuple[str, Partial]]]:
        """Proposals that the task's check refuses are dropped."""
        found = {}
        for line in "\n".join(replies).split("\n"):
            if not (proposal := step_line(self.task, line)):
                continue
            step = yield from self.task.advance(self.problem, state.steps, proposal[1])
            if isinstance(step, Step):
                steps = (*state.steps, step)
                done = yield from self.task.finished(self.problem, steps)
                found[f"{len(steps)}. {step.text}"] = Partial(steps, bool(done))
        return list(found.items())

    def solves(self, state: Partial) -> bool:
        return state.done

    def write(self, state: Partial) -> str:
        return Step.numbered(state.steps)
