"""When a search of a plan is over: the model's word that it ends, and the best plan so far."""

from aot_chain.plans.machine import Position
from aot_chain.plans.reply import Reply

_IDLE_ROUNDS = 2


class LooseEnds:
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

    def accepted(self, position: Position, is_new: bool) -> None:
        """To write the old steps before a refused one again is no mending."""
        if is_new or position.length >= (self.unmended or 0):
            self.unmended = None

    def let_end(self, reply: Reply, position: Position, is_improving: bool) -> bool:
        if is_improving:  # A better plan was asked for, and this may be one that it gave up.
            return reply.ends_in_its_step and not self.unmended
        if reply.says_done:
            return True
        if self.unmended:
            return False
        if position.length < self.reached:  # It may have mended one step, and left out the rest.
            self.reached = 0  # So we ask, once.
            return False
        return reply.has_step


class Best:
    """The complete plan that is the answer so far."""

    def __init__(self) -> None:
        self.plan: Position | None = None
        self._improved, self._idle_rounds = False, 0

    def consider(self, plan: Position) -> None:
        """With no objective, the latest is the best."""
        least = self.plan.cost if self.plan else None
        if plan.cost is None or least is None or plan.cost < least:
            self.plan, self._improved = plan, True

    def close_round(self) -> bool:
        """Count one round of asking for a better plan. True if it was the last."""
        self._idle_rounds = 0 if self._improved else self._idle_rounds + 1
        self._improved = False
        return self._idle_rounds >= _IDLE_ROUNDS
