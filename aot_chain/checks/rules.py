"""The state machine that checks a plan, and an adapter for `check` and `done` functions."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Generic, Protocol

from typing_extensions import TypeVar

from aot_chain import templates
from aot_chain.checks.snapshots import Snapshot, Unchanging
from aot_chain.masking import masked_reason
from aot_chain.text import scrub

State = TypeVar("State", default=Any)
State_co = TypeVar("State_co", covariant=True, default=Any)
Step_contra = TypeVar("Step_contra", contravariant=True, default=Any)
Request_contra = TypeVar("Request_contra", contravariant=True, default=Any)
Step = TypeVar("Step", default=Any)
Request = TypeVar("Request", default=Any)

Check = Callable[[list[Step], Request], str | Awaitable[str | None] | None]
Done = Callable[[list[Step], Request], bool | str | Awaitable[bool | str]]
Objective = Callable[[list[Step], Request], float | Awaitable[float]]


@dataclass(frozen=True)
class Accept(Generic[State_co]):
    """What `Rules.apply` returns to accept a step.

    Args:
        state: The state after the step.
        observation: Text or data that the model must see before it continues. The search stops,
            shows the observation and resumes. This is not a failure, and the result keeps it.
    """

    state: State_co
    observation: Any = None


@dataclass(frozen=True)
class Refuse:
    """What `Rules.apply` returns to refuse a step.

    Args:
        reason: Why the step is refused. The model sees the text in full, even if it is a traceback.
    """

    reason: str

    def __post_init__(self) -> None:
        if not isinstance(self.reason, str):
            raise TypeError(f"the reason of a Refuse must be a string, not {self.reason!r}")


class Rules(Protocol[Request_contra, State, Step_contra]):
    """A plan's state machine: any object with these methods, each of which may be async.

    Two more methods are optional. `done(state)` returns True for a complete plan, and otherwise
    False or a string that says what is lacking. Without `done`, the model says when the plan ends.
    `show(state)` returns text that describes the state to the model when the search resumes.

    The search keeps the state after each step and returns to it when it backtracks, so `apply` runs
    once per step. Each argument is a copy, which you may change. An object that cannot be copied,
    such as a connection, is shared between the copies, and you must leave it unchanged.
    """

    def start(self, request: Request_contra, /) -> State | Awaitable[State]:
        """Return the state before the first step."""

    def apply(
        self, state: State, step: Step_contra, /
    ) -> Accept[State] | Refuse | Awaitable[Accept[State] | Refuse]:
        """Check one step. Return `Accept` with the next state, or `Refuse` with a reason."""


@dataclass(frozen=True)
class AcceptMove(Accept[State_co]):
    """Accepts a `SearchTask` move. `name` is its exact spelling, which the model's may not be."""

    name: str = ""
    loops: bool = False
    """Whether the move returns to an earlier state, which is legal but useless to a search."""


@dataclass(frozen=True)
class Malformed(Refuse):
    """Refuses a step that has the wrong format, and so never reached the rules. Not public."""


T = TypeVar("T")


def then(value: Any, finish: Callable[[Any], T]) -> T | Awaitable[T]:
    """Return `finish(value)`. If `value` is awaitable, return an awaitable of that result."""
    if not inspect.isawaitable(value):
        return finish(value)

    async def later() -> T:
        return finish(await value)

    return later()


@dataclass(frozen=True, eq=False)
class _Plan(Unchanging):
    request: Snapshot[Any]
    steps: tuple[Snapshot[Any], ...] = ()

    def arguments(self) -> tuple[list[Any], Any]:
        return [step.copy() for step in self.steps], self.request.copy()


@dataclass(frozen=True)
class CheckAndDone:
    """Adapts a user's `check` and `done` functions to `Rules`. The state is the plan so far."""

    check: Callable[[list[Any], Any], Any] | None
    is_done: Callable[[list[Any], Any], Any] | None

    def start(self, request: Any) -> _Plan:
        return _Plan(Snapshot(request))

    def apply(self, plan: _Plan, step: Any) -> Any:
        longer = _Plan(plan.request, (*plan.steps, Snapshot(step)))

        def verdict(returned: object) -> Accept[_Plan] | Refuse:
            reason = reason_of(returned)
            return Refuse(reason) if reason else Accept(longer)

        returned = None if self.check is None else self.check(*longer.arguments())
        return then(returned, verdict)

    def done(self, plan: _Plan) -> Any:
        return True if self.is_done is None else self.is_done(*plan.arguments())


def reason_of(said: object) -> str | None:
    """Turn a check's return value into a reason that is safe to show, or None if it passed."""
    if said is None:
        return None
    if not isinstance(said, str):
        raise TypeError(f"check must return a reason or None, not {said!r}")
    return masked_reason(scrub(said.strip())) or templates.text("plan_no_reason")
