"""A plan's rules: a typed state machine, and `check` and `done` as one."""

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
    """What `Rules.apply` returns for a good step.

    Args:
        state: The state after the step.
        observation: Text or data that the model must see before it goes on. The search stops,
            shows it and resumes. That counts as no failure, and the result keeps it.
    """

    state: State_co
    observation: Any = None


@dataclass(frozen=True)
class Refuse:
    """What `Rules.apply` returns for a bad step.

    Args:
        reason: Why. It reaches the model whole, a traceback too.
    """

    reason: str

    def __post_init__(self) -> None:
        if not isinstance(self.reason, str):
            raise TypeError(f"the reason of a Refuse is text, not {self.reason!r}")


class Rules(Protocol[Request_contra, State, Step_contra]):
    """A plan's state machine: any object with these methods, each of which may be async.

    Two more are optional. `done(state)` returns True for a complete plan, and otherwise False or
    a string that says what is lacking; without it, the model says when the plan ends.
    `show(state)` returns text, which is restated to a model that resumes.

    States are values. We keep one a node, and backtracking returns to it, so `apply` runs once a
    step. Each argument is a copy, which you may change. Only what cannot be copied, such as a
    connection, is passed as it is, and must be left as it was.
    """

    def start(self, request: Request_contra, /) -> State | Awaitable[State]:
        """The state before any step."""

    def apply(
        self, state: State, step: Step_contra, /
    ) -> Accept[State] | Refuse | Awaitable[Accept[State] | Refuse]:
        """Judge one step."""


@dataclass(frozen=True)
class AcceptMove(Accept[State_co]):
    """A listed move, which the model may have spelt loosely. Not public."""

    name: str = ""
    loops: bool = False
    """Whether it only leads back to where the plan has been: legal, but no use to a search."""


@dataclass(frozen=True)
class Malformed(Refuse):
    """A step that is not in the task's form, and so never reached the rules. Not public."""


T = TypeVar("T")


def then(value: Any, finish: Callable[[Any], T]) -> T | Awaitable[T]:
    """`finish(value)`, or an awaitable of it where the value is awaitable."""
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
    """The state is the plan itself."""

    check: Callable[[list[Any], Any], Any] | None
    is_done: Callable[[list[Any], Any], Any] | None

    def start(self, request: Any) -> _Plan:
        return _Plan(Snapshot(request))

    def apply(self, plan: _Plan, step: Any) -> Any:
        longer = _Plan(plan.request, (*plan.steps, Snapshot(step)))

        def verdict(said: object) -> Accept[_Plan] | Refuse:
            return Refuse(reason) if (reason := reason_of(said)) else Accept(longer)

        return then(None if self.check is None else self.check(*longer.arguments()), verdict)

    def done(self, plan: _Plan) -> Any:
        return True if self.is_done is None else self.is_done(*plan.arguments())


def reason_of(said: object) -> str | None:
    """What a check has returned."""
    if said is not None and not isinstance(said, str):
        raise TypeError(f"check must return a reason or None, not {said!r}")
    return (
        said
        if said is None
        else masked_reason(scrub(said.strip())) or templates.text("plan_no_reason")
    )
