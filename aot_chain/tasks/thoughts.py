"""The Tree of Thoughts baseline for a user's task, in which each thought is one step of a plan."""

from collections.abc import Sequence
from typing import NamedTuple

from aot_chain import templates
from aot_chain.effects import Program
from aot_chain.notations import quoting
from aot_chain.notations.numbered import Written, written
from aot_chain.plans.step_formats import Step, numbered
from aot_chain.plans.tree import PlanProblem, Prefix
from aot_chain.search.prompt import Prompt
from aot_chain.search.thoughts import BreadthThoughts, Found, ThoughtSearch
from aot_chain.tasks.examples import Worked
from aot_chain.tree import ROOT


class Partial(NamedTuple):
    """A valid plan that may be unfinished: one node of the search."""

    prefix: Prefix
    state: str | None
    """The text of the state after the last step, or None if the rules have no `show`."""


def _describe_progress(request: str, steps: Sequence[Step], state: str | None) -> str:
    """Return the text that shows a model the request, the plan so far and the current state."""
    plan = numbered(steps) or templates.text("plan_none_so_far")
    so_far = templates.fill("plan_so_far", request=request, plan=plan)
    if state is None:
        return so_far
    return so_far + "\n" + templates.fill("plan_state", state=state)


class PlanThoughts(BreadthThoughts[Partial]):
    """A beam search for a plan, in which the model proposes next steps and rates each result."""

    depth = 100

    def __init__(self, problem: PlanProblem, instruction: str, examples: Sequence[Worked]) -> None:
        self.problem = problem
        self.instruction = instruction
        # Each example shows one next step, and goes in the instruction. Shown as the model's own
        # turns, the examples would teach it to propose only one step.
        self._example_texts: list[str] = []
        for index, example in enumerate(examples):
            position = index % len(example.steps)
            request = _describe_progress(
                quoting.request(example.data), example.steps[:position], example.states[position]
            )
            step = written(position + 1, example.steps[position].text)
            text = templates.fill("plan_choice_example", request=request, step=step)
            self._example_texts.append(text)

    def search(self, run: ThoughtSearch) -> Program[Found]:
        root = yield from self.problem.root()
        if root.complete:
            return Found("", ROOT, "check")
        self.start = Partial(root, (yield from self.problem.show(root)))
        return (yield from super().search(run))

    def _prompt(self, partial: Partial, *parts: str) -> Prompt:
        """Return a prompt that shows a partial plan, with the texts `parts` in its instruction."""
        prefix = partial.prefix
        observations = [
            quoting.labelled(templates.fill("plan_observed", number=at.length), at.observation)
            for at in prefix.and_ancestors()
            if at.observation is not None
        ]
        observations.reverse()  # Oldest first.
        request = _describe_progress(self.problem.request_text(), prefix.steps, partial.state)
        return Prompt("\n\n".join([self.instruction, *parts]), "\n".join([request, *observations]))

    def propose(self, state: Partial) -> Prompt:
        return self._prompt(state, templates.text("plan_propose"), *self._example_texts)

    def value(self, state: Partial) -> Prompt:
        return self._prompt(state, templates.text("plan_value"))

    def children(
        self, state: Partial, replies: Sequence[str]
    ) -> Program[list[tuple[str, Partial]]]:
        """Extend the partial plan `state` by each next step that the model proposed in `replies`.

        Returns pairs of the new step's label in the search tree and the longer plan. A proposal is
        dropped if it is malformed, is refused by the rules, or leads back to an earlier state.
        """
        reader = self.problem.rule_set.form.reader()
        found: dict[str, Partial] = {}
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
