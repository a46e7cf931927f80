"""A user's task as Tree of Thoughts searches it."""

from collections.abc import Sequence
from typing import NamedTuple

from aot_chain import templates
from aot_chain.checks.plans import PlanProblem, Prefix
from aot_chain.checks.steps import Step, numbered
from aot_chain.effects import Program
from aot_chain.notations import quoting
from aot_chain.notations.numbered import Written, written
from aot_chain.search.prompt import Prompt
from aot_chain.search.thoughts import BreadthThoughts, Found, ThoughtSearch
from aot_chain.tasks.examples import Worked
from aot_chain.tree import ROOT


class Partial(NamedTuple):
    prefix: Prefix
    state: str | None


def _request(request: str, steps: Sequence[Step], state: str | None) -> str:
    plan = numbered(steps) or templates.text("plan_none_so_far")
    so_far = templates.fill("plan_so_far", request=request, plan=plan)
    return so_far if state is None else f"{so_far}\n{templates.fill('plan_state', state=state)}"


class PlanThoughts(BreadthThoughts[Partial]):
    depth = 100

    def __init__(self, problem: PlanProblem, instruction: str, examples: Sequence[Worked]) -> None:
        self.problem, self.instruction = problem, instruction
        # The examples hold one choice each, so as turns they would teach it to offer only one.
        self._shown = []
        for n, example in enumerate(examples):
            at = n % len(example.steps)
            request = _request(
                quoting.request(example.data), example.steps[:at], example.states[at]
            )
            step = written(at + 1, example.steps[at].text)
            self._shown.append(templates.fill("plan_choice_example", request=request, step=step))

    def search(self, run: ThoughtSearch) -> Program[Found]:
        root = yield from self.problem.root()
        if root.complete:
            return Found("", ROOT, "check")
        self.start = Partial(root, (yield from self.problem.show(root)))
        return (yield from super().search(run))

    def _prompt(self, partial: Partial, *parts: str) -> Prompt:
        prefix = partial.prefix
        seen = [
            quoting.labelled(templates.fill("plan_observed", number=at.length), at.observation)
            for at in prefix.upward()
            if at.observation is not None
        ]
        request = _request(self.problem.request_text(), prefix.steps, partial.state)
        return Prompt("\n\n".join([self.instruction, *parts]), "\n".join([request, *seen[::-1]]))

    def propose(self, state: Partial) -> Prompt:
        return self._prompt(state, templates.text("plan_propose"), *self._shown)

    def value(self, state: Partial) -> Prompt:
        return self._prompt(state, templates.text("plan_value"))

    def children(
        self, state: Partial, replies: Sequence[str]
    ) -> Program[list[tuple[str, Partial]]]:
        """Proposals that the rules refuse are dropped."""
        reader, found = self.problem.rule_set.form.reader(), {}
        items = [item for line in "\n".join(replies).split("\n") for item in reader.feed(line)]
        for item in items + reader.flush():
            if not isinstance(item, Written) or item.fault:
                continue
            reached = yield from self.problem.advance(state.prefix, item.text)
            if isinstance(reached, Prefix) and reached.step and not reached.loops:
                label = reached.step.label(reached.length)
                found[label] = Partial(reached, (yield from self.problem.show(reached)))
        return list(found.items())

    def solves(self, state: Partial) -> bool:
        return state.prefix.complete

    def write(self, state: Partial) -> str:
        return numbered(state.prefix.steps)
