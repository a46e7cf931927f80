"""What a method asks of the outside world.

A method is a generator that yields these and is sent their results. That keeps it free of I/O,
so one definition serves both the sync and the async shell.
"""

from collections.abc import Awaitable, Callable, Generator, Sequence
from typing import Any, NamedTuple, TypeVar

from aot_chain.calls.call import Call
from aot_chain.tree import SearchEvent

T = TypeVar("T")


class Read(NamedTuple):
    """Start or advance a call, until it has lines to read or has ended."""

    call: Call


class Close(NamedTuple):
    """Hang up, after waiting so many seconds at most for the stream to end by itself."""

    call: Call
    seconds: float = 0


class Emit(NamedTuple):
    """Hand kept text, and what happened in the tree, to the caller."""

    text: str
    events: Sequence[SearchEvent] = ()
    piece: Any = None
    """To stream in place of the text."""


class Sleep(NamedTuple):
    seconds: float


class Run(NamedTuple):
    """Call a user's function, which may block."""

    function: Callable[[], Any]


class Wait(NamedTuple):
    """Await a user's async check."""

    awaitable: Awaitable[Any]


class Together(NamedTuple):
    """Run programs that emit nothing side by side; the result lists theirs, in order."""

    programs: Sequence["Program[Any]"]


Effect = Read | Close | Emit | Sleep | Run | Wait | Together
Program = Generator[Effect, Any, T]


class OutOfTime(Exception):
    """Thrown into a program whose `Run` or `Wait` outlasts the budget."""


class Raised(NamedTuple):
    """The outcome of an effect that failed. The error is thrown into the program."""

    error: Exception


class Returned(NamedTuple):
    value: Any


def advance(program: Program[Any], outcome: Any) -> Effect | Returned:
    """Give a program the outcome of its last effect, and take its next."""
    try:
        if isinstance(outcome, Raised):
            return program.throw(outcome.error)
        return program.send(outcome)
    except StopIteration as stop:
        return Returned(stop.value)


def outcome_of(function: Callable[[], Any]) -> Any:
    try:
        return function()
    except Exception as error:
        return Raised(error)


def concurrent_result(step: Emit | Returned) -> Any:
    """What a program inside `Together` came to."""
    if isinstance(step, Emit):
        raise RuntimeError("a program inside Together may not emit")
    return step.value


def at_once(value: T) -> Program[T]:
    """A program with no effects."""
    yield from ()
    return value
