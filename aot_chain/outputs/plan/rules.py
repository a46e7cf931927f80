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
    """The part of the schema that is the plan's list."""
    problem: PlanProblem
    has_rules: bool
    """Whether the user gave rules for the plan. Without them, only the schema judges its steps."""
    found: list[Any] | None = None
    """The steps of the complete plan that the search has found, or None if it has found none."""

    def steps_in(self, data: Any) -> Any:
        """Return the JSON at the plan's path in a document, or `MISSING` if it is absent."""
        return value_at(data, self.part.location_in(data))

    def _step_list(self, data: Any) -> list[Any]:
        """Return the steps of a document's plan, or no steps if the plan is not a list."""
        steps = self.steps_in(data)
        return steps if isinstance(steps, list) else []

    def end_of(self, data: Any) -> Program[Prefix | None]:
        """Return the document's plan as a `Prefix` if it is finished, or None if it needs work.

        A plan needs work if a step is refused, if it is incomplete, or if the model has yet to see
        an observation. With an objective, only the plan that the search has found is finished.
        """
        problem = self.problem
        steps = self._step_list(data)
        was_found = steps == self.found
        last, _ = yield from problem.follow(steps, stops_to_show=not was_found)
        if was_found:
            return last
        must_show = last.observation is not None and problem.rule_set.open_ended
        if last.length < len(steps) or must_show or problem.rule_set.objective:
            return None
        is_complete = last.complete
        if not steps:
            is_complete = yield from problem.needs_no_step()
        return last if is_complete else None

    def applies_to(self, data: Any) -> bool:
        """Return whether the rules should judge this document's plan.

        An absent or null list is an empty plan, unless the document may be a member of a union that
        has no plan. Any other value that is not a list is left for the schema to refuse.
        """
        steps = self.steps_in(data)
        if steps is MISSING:
            return self.has_rules and not self.part.is_of_one_member
        return self.has_rules and isinstance(steps, list | None)

    def refused_steps(self, data: Any) -> Program[Reasons]:
        """Return the reason for each refused step, judged as if earlier refused ones were absent.

        The model must see an observation before its next step, so the result is empty for a plan
        that has an observation.
        """
        steps = self._step_list(data)
        last, reasons = yield from self.problem.refusals(steps, stops_to_show=True)
        if last.observation is not None:
            return {}
        at = self.part.location_in(data)
        return {(*at, index): reason for index, reason in reasons.items()}

    def faults(self, data: Any) -> Program[Reasons]:
        """Return the plan's refused steps, or else why it is incomplete. Empty if it is valid."""
        if not self.applies_to(data) or (yield from self.end_of(data)):
            return {}
        refused = yield from self.refused_steps(data)
        if refused:
            return refused
        last, _ = yield from self.problem.follow(self.steps_in(data) or [], stops_to_show=True)
        return {self.part.location_in(data): notes.incomplete(last)}

    def faults_after_validation(self, value: Any, data: Any) -> Program[Reasons]:
        """Return the plan's fault, if validation has changed its steps into an invalid plan.

        A validator of the list, or of an object around it, may sort or edit the steps. `value` is
        the validated document, and `data` is its JSON.
        """
        if not self.applies_to(data):
            return {}
        last = yield from self.end_of(data)
        if last is None:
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
        """Find the plan's list in a validated document `value`, which was read from `data`."""
        return next(iter(self.part.find_values(value, data)), Found((), None, MISSING))
