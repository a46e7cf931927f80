"""Judging the plan in a document by the user's rules."""

from dataclasses import dataclass
from typing import Any

from pydantic import RootModel

from aot_chain.checks.parts import Found, Part, Reasons
from aot_chain.checks.rules import Refuse
from aot_chain.checks.snapshots import is_same
from aot_chain.effects import Program
from aot_chain.notations.scanner import MISSING, value_at
from aot_chain.plans import notes
from aot_chain.plans.step_formats import Step
from aot_chain.plans.tree import PlanProblem, Prefix


@dataclass
class PlanRules:
    """Judges the plan in any version of one request's document."""

    part: Part
    problem: PlanProblem
    has_rules: bool
    found: list[Any] | None = None
    """The complete plan that the search has found, if it has."""

    def steps_in(self, data: Any) -> Any:
        return value_at(data, self.part.location_in(data))

    def end_of(self, data: Any) -> Program[Prefix | None]:
        """Return where the document's steps lead, or None if they need a search or a repair."""
        problem, steps = self.problem, self.steps_in(data)
        steps = steps if isinstance(steps, list) else []
        was_found = steps == self.found
        last, _ = yield from problem.follow(steps, stops_to_show=not was_found)
        if was_found:
            return last
        must_show = last.observation is not None and problem.rule_set.open_ended
        if last.length < len(steps) or must_show or problem.rule_set.objective:
            return None
        is_complete = last.complete if steps else (yield from problem.needs_no_step())
        return last if is_complete else None

    def applies_to(self, data: Any) -> bool:
        """An absent or null list is an empty plan. Any other value is left to the schema."""
        steps = self.steps_in(data)
        if steps is MISSING:
            return self.has_rules and not self.part.is_of_one_member
        return self.has_rules and isinstance(steps, list | None)

    def refused_steps(self, data: Any) -> Program[Reasons]:
        """Judge each step as if the refused ones before it were not there.

        The model must see an observation before the next step, so a plan with one has no result.
        """
        steps = self.steps_in(data)
        steps = steps if isinstance(steps, list) else []
        last, reasons = yield from self.problem.refusals(steps, stops_to_show=True)
        if last.observation is not None:
            return {}
        at = self.part.location_in(data)
        return {(*at, index): reason for index, reason in reasons.items()}

    def faults(self, data: Any) -> Program[Reasons]:
        if not self.applies_to(data) or (yield from self.end_of(data)):
            return {}
        if refused := (yield from self.refused_steps(data)):
            return refused
        last, _ = yield from self.problem.follow(self.steps_in(data) or [], stops_to_show=True)
        return {self.part.location_in(data): notes.incomplete(last)}

    def faults_after_validation(self, value: Any, data: Any) -> Program[Reasons]:
        """Check the steps again if a validator above them has sorted or changed them."""
        if not (self.applies_to(data) and (last := (yield from self.end_of(data)))):
            return {}
        found = self.validated(value, data)
        items = found.value.root if isinstance(found.value, RootModel) else found.value
        items = [] if items in (None, MISSING) else list(items)
        if is_same(items, [step.value for step in last.steps]):
            return {}
        reached: Prefix | Refuse = yield from self.problem.root()
        for item in items:
            if isinstance(reached, Prefix):
                reached = yield from self.problem.apply(reached, Step(repr(item), None, item))
        if isinstance(reached, Prefix) and reached.complete:
            return {}
        reason = reached.reason if isinstance(reached, Refuse) else notes.incomplete(reached)
        return {found.location: f"the schema's validators changed the list: {reason}"}

    def validated(self, value: Any, data: Any) -> Found:
        """Return the list as the validated output has it."""
        return next(iter(self.part.find_values(value, data)), Found((), None, MISSING))
