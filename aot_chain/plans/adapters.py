"""`check` and `done`, and a `SearchTask`'s moves, as `Rules`."""

import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from aot_chain import templates
from aot_chain.plans.rules import Accept, AcceptMove, Refuse
from aot_chain.plans.user_code import Snapshot, then
from aot_chain.text import plain


@dataclass(frozen=True, eq=False)
class _Plan:
    request: Snapshot[Any]
    steps: tuple[Snapshot[Any], ...] = ()

    def arguments(self) -> tuple[list[Any], Any]:
        return [step.copy() for step in self.steps], self.request.copy()


@dataclass(frozen=True)
class Checks:
    """The state is the plan itself."""

    check: Callable[[list[Any], Any], Any] | None
    is_done: Callable[[list[Any], Any], Any] | None

    def start(self, request: Any) -> _Plan:
        return _Plan(Snapshot(request))

    def apply(self, plan: _Plan, step: Any) -> Any:
        longer = _Plan(plan.request, (*plan.steps, Snapshot(step)))

        def verdict(reason: object) -> Accept[_Plan] | Refuse:
            if reason is not None and not isinstance(reason, str):
                raise TypeError(f"check must return a reason or None, not {reason!r}")
            return Accept(longer) if reason is None else Refuse(reason)

        return then(self.check(*longer.arguments()) if self.check else None, verdict)

    def done(self, plan: _Plan) -> Any:
        return self.is_done(*plan.arguments()) if self.is_done else True


@dataclass(frozen=True, eq=False)
class _Route:
    request: Snapshot[Any]
    states: tuple[Hashable, ...]


def _loosely(move: str) -> str:
    return " ".join(plain(move).casefold().split()).rstrip(".")


@dataclass(frozen=True)
class Moves:
    """The state is the route so far, so that a loop can be seen."""

    first: Callable[[Any], Hashable]
    moves: Callable[[Any], Any]
    goal: Callable[[Any, Any], bool]
    describe: Callable[[Any], str]

    def start(self, request: Any) -> _Route:
        return _Route(Snapshot(request), (self.first(request),))

    def apply(self, route: _Route, text: str) -> Accept[_Route] | Refuse:
        legal = dict(self.moves(route.states[-1]))
        spellings = {_loosely(move): move for move in legal}
        without_remark = re.split(r" \(| - | #", text)[0]
        guesses = (spellings.get(_loosely(words)) for words in (text, without_remark))
        if not (move := text if text in legal else next(filter(None, guesses), None)):
            return Refuse(templates.text("plan_illegal_move"))
        longer = _Route(route.request, (*route.states, legal[move]))
        return AcceptMove(longer, name=move, loops=legal[move] in route.states)

    def done(self, route: _Route) -> bool:
        return bool(self.goal(route.states[-1], route.request.copy()))

    def show(self, route: _Route) -> str:
        return " ".join(self.describe(route.states[-1]).split())
