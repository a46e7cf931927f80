"""What a method asks of the outside world.

A method is a generator that yields these and is sent their results. That keeps it free of I/O,
so one definition serves both the sync and the async shell.
"""

import asyncio
import inspect
import os
import threading
from collections.abc import Awaitable, Callable, Generator, Sequence
from concurrent import futures
from functools import cache
from typing import Any, NamedTuple, TypeVar

from aot_chain.tree import SearchEvent

T = TypeVar("T")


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
    keeps_thread: bool = False
    """Whether the user's sync code must still run in the calling thread."""


Effect = object
"""One of these, or a `Read` or `Close` of a call."""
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


_lock = threading.Lock()


@cache
def _loop(pid: int) -> asyncio.AbstractEventLoop:
    """One lasting loop, so that a check's client stays usable. A notebook's own is busy."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="aot-chain-checks", daemon=True).start()
    return loop


def wait(awaitable: Awaitable[T], seconds: float | None = None) -> T:
    async def coroutine() -> T:
        return await awaitable

    with _lock:
        future = asyncio.run_coroutine_threadsafe(coroutine(), _loop(os.getpid()))
    if not futures.wait([future], seconds).done:
        future.cancel()
        raise OutOfTime
    return future.result()


def complete(program: Program[T]) -> T:
    outcome: Any = None
    while not isinstance(step := advance(program, outcome), Returned):
        assert isinstance(step, Run | Wait)
        outcome = perform(step)
    value: T = step.value
    return value


async def acomplete(program: Program[T]) -> T:
    outcome: Any = None
    while not isinstance(step := advance(program, outcome), Returned):
        assert isinstance(step, Run | Wait)
        try:
            outcome = await (
                asyncio.to_thread(step.function) if isinstance(step, Run) else step.awaitable
            )
        except Exception as error:
            outcome = Raised(error)
    value: T = step.value
    return value


def perform(effect: Run | Wait, seconds: float | None = None) -> Any:
    """The outcome of a user's code, in this thread. Only what is awaited can be cut off."""
    if isinstance(effect, Run):
        return outcome_of(effect.function)
    return outcome_of(lambda: wait(effect.awaitable, seconds))


def call_user(function: Callable[[], Any]) -> Program[Any]:
    """The result of a user's function, which may block or be async."""
    value = yield Run(function)
    return (yield Wait(value)) if inspect.isawaitable(value) else value
