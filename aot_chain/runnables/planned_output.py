"""Checked outputs that contain a plan: a list whose steps are checked in order.

This module is imported only for such an output, so that other outputs do not load the plan search.
"""

from collections.abc import Collection, Mapping
from typing import Any

from pydantic import InstanceOf, RootModel

from aot_chain.checks.outputs import Output
from aot_chain.checks.parts import Part
from aot_chain.checks.problems import UserProblem
from aot_chain.notations.scanner import MISSING
from aot_chain.outputs import NAME
from aot_chain.outputs.document import Document
from aot_chain.outputs.plan.repair import PlanRepair, PlanSettings
from aot_chain.outputs.plan.rules import PlanRules
from aot_chain.outputs.streaming import GrowingOutput
from aot_chain.plans.step_formats import OutputSteps
from aot_chain.plans.tree import PlanProblem
from aot_chain.result import Result
from aot_chain.runnables.checked_output import CheckedOutput
from aot_chain.search.session import Session
from aot_chain.tasks.readers import RequestReader
from aot_chain.tasks.task import Task
from aot_chain.tasks.whole import as_written
from aot_chain.tree import Tree


def plan_task(output: Output, reader: RequestReader, rules: dict[str, Any]) -> Task:
    """Return the `Task` that searches for an output's plan. `rules` holds `Task` arguments."""
    step: Any = OutputSteps(output)
    return Task[Any](reader.description, step=step, input=reader.input, name=NAME, **rules)


class PlannedOutput(CheckedOutput):
    """A checked output in which one list is a plan, which a search can build or repair."""

    task: InstanceOf[Task]
    """The task whose rules, prompt and checker the plan search uses."""
    has_rules: bool
    """Whether the user gave any of `check`, `done`, `rules`, `objective` and `examples`."""

    @property
    def _part(self) -> Part:
        """The part of the output's schema that is the plan's list."""
        assert self.output.plan
        return self.output.plan

    @property
    def opens_with_a_search(self) -> bool:
        return self.task.has_examples or self.resume == "steps"

    def _searches_a_plan(self) -> bool:
        return self.has_rules or self.resume == "steps"

    def _is_proved(self) -> bool:
        return self.task.rule_set.proves if self.has_rules else super()._is_proved()

    def _adapt_problem(self, problem: UserProblem) -> PlanProblem:
        """Return a request as a `PlanProblem`, so that the plan's rules can run on it."""
        planned = PlanProblem(self.task.rule_set, problem.request, problem.data)
        planned.verbatim = problem.verbatim
        planned.continues_given_steps = True
        return planned

    def _start_from(self, earlier: Any, problem: UserProblem) -> None:
        """Set `problem.start_from` to the steps of an earlier plan.

        `earlier` is an output, its JSON data, its `Result`, or a list of steps.
        """
        assert isinstance(problem, PlanProblem)
        if isinstance(earlier, Result) and earlier.task == NAME:
            earlier = earlier.answer or []
        found = self._part.find_values(earlier, earlier)
        steps: Any = earlier
        if found and found[0].value is not MISSING:
            steps = found[0].value
        if isinstance(steps, RootModel):
            steps = steps.root
        elif not steps:
            steps = []
        is_typed = not isinstance(earlier, Result | Mapping | list | str)
        if is_typed and isinstance(steps, Collection):
            steps = as_written(problem.rule_set.form, list(steps), problem.request, earlier)
        problem.start_from = self.task.earlier_steps(steps, problem)

    def _plan_repair(
        self,
        session: Session,
        problem: UserProblem,
        document: Document,
        output: GrowingOutput | None,
        tree: Tree,
    ) -> PlanRepair:
        """Attach the plan's rules to `document`, and return the object that repairs the plan.

        `document` is the JSON output that is being checked. `output` streams partial outputs to the
        caller, or is None if they are not wanted. `tree` records the steps that are tried.
        """
        assert isinstance(problem, PlanProblem)
        rules = PlanRules(self._part, problem, self.has_rules)
        document.step_rules = rules
        comes_first = bool(problem.start_from) or self.opens_with_a_search
        settings = PlanSettings(self.task, self.shots, self.temperature, self.resume, comes_first)
        return PlanRepair(session, document, rules, output, tree, settings)
