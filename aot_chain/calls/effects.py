"""What a method asks of the outside world.

A method is a generator that yields these and is sent their results. That keeps it free of I/O,
so one definition serves both the sync and the async shell.
"""

from collections.abc import Awaitable, Generator, Sequence
from typing import Any, NamedTuple, TypeVar

from aot_chain.calls.call import Call
from aot_chain.tree import SearchEvent

T = TypeVar("T")


class Read(NamedTuple):
    """Start or advance a call, until it has lines to read or has ended."""

    call: Call


class Close(NamedTuple):
    call: Call


class Emit(NamedTuple):
    """Hand kept text, and what happened in the tree, to the caller."""

    text: str
    events: Sequence[SearchEvent] = ()


class Sleep(NamedTuple):
    seconds: float


class Wait(NamedTuple):
    """Await a user's async check."""

    awaitable: Awaitable[Any]


class Together(NamedTuple):
    """Run programs that emit nothing side by side; the result lists theirs, in order."""

    programs: Sequence["Program[Any]"]


Effect = Read | Close | Emit | Sleep | Wait | Together
Program = Generator[Effect, Any, T]


class OutOfTime(Exception):
    """Thrown into a program whose `Wait` outlasts the budget."""


def at_once(value: T) -> Program[T]:
    """A program with no effects."""
    yield from ()
    return value
