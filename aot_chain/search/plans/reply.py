"""What one reply holds beside its steps, and whether that ends the plan."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from aot_chain.checks.plans import Prefix
from aot_chain.notations.numbered import Heading, Loose, Reader, Written, is_prose, says_done
from aot_chain.policy import POLICY
from aot_chain.search.plans.trail import Refusal
from aot_chain.text import one_line


@dataclass
class Reply:
    reader: Reader
    start: Prefix | None = None
    """The plan that stood before its first step."""
    best: "Best | None" = None
    """The best plan at that time."""
    bare: tuple[Prefix, Written] | None = None
    """Its first step with no quotes, and the plan before that."""
    first_list: Prefix | None = None
    """A plan that could have been its answer, after which it began again from 1."""
    refusal: Refusal | None = None
    """That of a step which it has not replaced."""
    beyond: Prefix | None = None
    """Where the steps after that one lead without it, if the reply is read on."""
    later_faults: dict[str, int] = field(default_factory=dict)
    surplus: list[Written] = field(default_factory=list)
    """Steps that follow a complete plan."""
    has_form: bool = False
    has_step: bool = False
    has_new_step: bool = False
    has_prose: bool = False
    opens_with_prose: bool = False
    # What has come since its latest step:
    headings: list[Heading] = field(default_factory=list)
    loose: list[Loose] = field(default_factory=list)
    prose: list[str] = field(default_factory=list)

    def forget_asides(self) -> None:
        self.headings, self.loose, self.prose = [], [], []

    @property
    def says_done(self) -> bool:
        return any(map(says_done, self.prose))

    @property
    def ends_in_its_step(self) -> bool:
        return self.has_step and not any(map(is_prose, self.prose))

    def steplike_objects(self, schema: Any, plan: Sequence[Any], coming: Any = None) -> list[Loose]:
        """Objects with no number, but for a recap of the plan or a draft of the coming step."""
        fields = one_line(schema)

        def is_steplike(data: Any) -> bool:
            if not isinstance(data, dict) or '"properties"' not in fields:
                return True
            return any(f"{one_line(name)}:" in fields for name in data)

        objects = [item for item in self.loose if is_steplike(item.data)]
        if [item.data for item in objects] == list(plan):
            return []
        return [item for item in objects if coming is None or item.data != coming]


class Unfinished:
    """What keeps the end of a reply from being the end of a plan that the model itself ends."""

    def __init__(self) -> None:
        self.unmended: int | None = None
        """The number of a refused step that no reply has replaced."""
        self.reached = 0
        """The step that the model had got to when we broke off its reply."""

    def refused(self, number: int) -> None:
        self.unmended, self.reached = number, 0

    def taken_back(self, number: int) -> None:
        self.unmended = max(self.unmended or 0, number)

    def accepted(self, prefix: Prefix, is_new: bool) -> None:
        """To write the old steps before a refused one again is no mending."""
        if is_new or prefix.length >= (self.unmended or 0):
            self.unmended = None

    def let_end(self, reply: Reply, prefix: Prefix, is_improving: bool) -> bool:
        if is_improving:  # A better plan was asked for, and this may be one that it gave up.
            return reply.ends_in_its_step and not self.unmended
        if reply.says_done:
            return True
        if self.unmended:
            return False
        if prefix.length < self.reached:  # It may have mended one step, and left out the rest.
            self.reached = 0  # So we ask, once.
            return False
        return reply.has_step


class Best:
    """The complete plan that is the answer so far."""

    def __init__(self) -> None:
        self.plan: Prefix | None = None
        self._improved, self._idle_rounds = False, 0

    def consider(self, plan: Prefix) -> None:
        """With no objective, the latest is the best."""
        least = self.plan.cost if self.plan else None
        if plan.cost is None or least is None or plan.cost < least:
            self.plan, self._improved = plan, True

    def close_round(self) -> bool:
        """Count one round of asking for a better plan. True if it was the last."""
        self._idle_rounds = 0 if self._improved else self._idle_rounds + 1
        self._improved = False
        return self._idle_rounds >= POLICY.idle_rounds
