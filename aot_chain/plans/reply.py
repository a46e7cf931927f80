"""The state that decides whether a reply ends a plan, and which complete plan is the answer."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from aot_chain.notations.numbered import Heading, Reader, Unnumbered, Written, is_prose, says_done
from aot_chain.plans.trail import Refusal
from aot_chain.plans.tree import Prefix
from aot_chain.policy import POLICY
from aot_chain.text import one_line


@dataclass
class Reply:
    """What the checker has seen so far of one reply to a plan."""

    reader: Reader
    plan_before: Prefix | None = None
    """The current plan just before the reply's first step. None until the reply has a step."""
    best_before: "BestPlan | None" = None
    """A copy of the best plan before the reply's first step, in case its steps are withdrawn."""
    bare_list: tuple[Prefix, Written] | None = None
    """The plan before the reply's first step 1 that has no quotes, and that step."""
    first_list: Prefix | None = None
    """A plan that could have been the reply's answer, but after which the reply began again from
    step 1, or said "Done" and went on."""
    refusal: Refusal | None = None
    """The refusal of a step that the reply has not yet replaced."""
    lookahead: Prefix | None = None
    """The plan that the later steps would make if the refused step were left out. It is used only
    to find more mistakes in a reply that is read to its end."""
    later_refusals: dict[str, int] = field(default_factory=dict)
    """For the steps after the refused one: each reason for refusal, and its first step's number."""
    surplus: list[Written] = field(default_factory=list)
    """The steps that follow a complete plan."""
    has_well_formed_step: bool = False
    """Whether any step was in the task's format, even if the rules refused it."""
    has_valid_step: bool = False
    has_new_step: bool = False
    """Whether the reply has done more than repeat steps that were already kept."""
    has_prose: bool = False
    opens_with_prose: bool = False

    # The asides, which are the lines since the latest step:
    headings: list[Heading] = field(default_factory=list)
    loose: list[Unnumbered] = field(default_factory=list)
    prose: list[str] = field(default_factory=list)

    def forget_asides(self) -> None:
        self.headings = []
        self.loose = []
        self.prose = []

    @property
    def says_done(self) -> bool:
        """Whether the reply has said "Done" since its latest step."""
        return any(map(says_done, self.prose))

    @property
    def ends_with_step(self) -> bool:
        """Whether the reply has a valid step, and no prose after its latest step."""
        return self.has_valid_step and not any(map(is_prose, self.prose))

    def steplike_objects(
        self, schema: Any, plan: Sequence[Any], coming: Any = None
    ) -> list[Unnumbered]:
        """Return the unnumbered JSON objects since the latest step that look like steps.

        An object looks like a step if it has a field of `schema`, the steps' JSON Schema, or if
        that lists no fields. Objects that only recap `plan`, the steps so far as JSON, are left
        out. So are those equal to `coming`, the JSON of the next numbered step.
        """
        schema_text = one_line(schema)

        def is_steplike(data: Any) -> bool:
            if not isinstance(data, dict) or '"properties"' not in schema_text:
                return True
            return any(f"{one_line(name)}:" in schema_text for name in data)

        objects = [item for item in self.loose if is_steplike(item.data)]
        if [item.data for item in objects] == list(plan):
            return []
        return [item for item in objects if coming is None or item.data != coming]


class UnfinishedWork:
    """Tracks work that earlier replies left undone, in a plan that the model itself ends.

    Such a plan normally ends where a reply does. But suppose that the model wrote three steps, and
    step 2 was refused. A reply that only apologises has not repaired step 2, and one that only
    repairs step 2 may have forgotten step 3. Neither should end the plan.
    """

    def __init__(self) -> None:
        self.unrepaired: int | None = None
        """The number of a refused step that no reply has replaced."""
        self.reached = 0
        """The number of the step that the model had reached when we cancelled its reply."""

    def note_refused(self, number: int) -> None:
        self.unrepaired = number
        self.reached = 0

    def note_taken_back(self, number: int) -> None:
        self.unrepaired = max(self.unrepaired or 0, number)

    def note_accepted(self, prefix: Prefix, is_new: bool) -> None:
        """Record that the last step of `prefix` is valid, which may repair the refused step.

        It does so unless it only repeats a step from before the refusal. `is_new` says that the
        search had not reached this plan before.
        """
        if is_new or prefix.length >= (self.unrepaired or 0):
            self.unrepaired = None

    def allow_end(self, reply: Reply, prefix: Prefix, is_improving: bool) -> bool:
        """Return whether the end of `reply` may be taken as the end of the plan `prefix`.

        `is_improving` says that there is an answer already, and the model was asked for a better.
        """
        if is_improving:  # Prose after the steps may mean that the model gave this plan up.
            return reply.ends_with_step and not self.unrepaired
        if reply.says_done:
            return True
        if self.unrepaired:
            return False
        if prefix.length < self.reached:
            # The model may have repaired one step and left out the rest, so we ask, but only once.
            self.reached = 0
            return False
        return reply.has_valid_step


class BestPlan:
    """Holds the complete plan that is the answer so far."""

    def __init__(self) -> None:
        self.plan: Prefix | None = None
        self._improved = False
        self._rounds_without_improvement = 0

    def consider(self, plan: Prefix) -> None:
        """Keep a complete plan if it costs less than the best. With no objective, keep any."""
        best_cost = self.plan.cost if self.plan else None
        if plan.cost is None or best_cost is None or plan.cost < best_cost:
            self.plan = plan
            self._improved = True

    def close_round(self) -> bool:
        """Count one round of asking for a better plan, and return whether to stop asking.

        That is so after `POLICY.max_fruitless_replies` rounds in a row with no better plan.
        """
        if self._improved:
            self._rounds_without_improvement = 0
        else:
            self._rounds_without_improvement += 1
        self._improved = False
        return self._rounds_without_improvement >= POLICY.max_fruitless_replies
