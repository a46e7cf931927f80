"""Effects: the requests for I/O that a method yields, instead of doing the I/O itself.

Every method must work both with and without asyncio, and we do not want to write it twice. So a
method is a generator, called a program. It yields effects, and a shell (`models/sync_shell.py` or
`models/async_shell.py`) carries each one out and sends its result back. For example:

    verdict = yield Run(lambda: check(value))

The sync shell calls the function, and the async shell runs it in a thread. In both, the program
resumes with the function's result, or the function's exception is raised at the `yield`.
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
    """Stream output text, such as a search's accepted lines, and tree events to the caller."""

    text: str
    events: Sequence[SearchEvent] = ()
    piece: Any = None
    """An object to stream instead of the text, such as a partial output."""


class Sleep(NamedTuple):
    seconds: float


class Run(NamedTuple):
    """Call a user's function, which may block."""

    function: Callable[[], Any]


class Wait(NamedTuple):
    """Await a user's async check."""

    awaitable: Awaitable[Any]


class Together(NamedTuple):
    """Run programs (effect generators) concurrently, and list their results. They cannot stream."""

    programs: Sequence["Program[Any]"]
    keeps_thread: bool = False
    """Whether the user's sync code must still run in the calling thread."""


Effect = object
"""What a program yields: an effect from this module, or a `Read` or `Close` of a model call."""
Program = Generator[Effect, Any, T]
"""A generator that yields effects, is sent their results, and finally returns a `T`."""


class OutOfTime(Exception):
    """Thrown into a program whose `Run` or `Wait` outlasts the budget."""


class Raised(NamedTuple):
    """The outcome of an effect that failed. The error is thrown into the program."""

    error: Exception


class Returned(NamedTuple):
    """The result of a program that has finished."""

    value: Any


def advance(program: Program[Any], outcome: Any) -> Effect | Returned:
    """Resume a program (an effect generator), and return its next effect or its `Returned` result.

    `outcome` is the last effect's result, or `Raised` to throw an error in. It is None at first.
    """
    try:
        if isinstance(outcome, Raised):
            return program.throw(outcome.error)
        return program.send(outcome)
    except StopIteration as stop:
        return Returned(stop.value)


def outcome_of(function: Callable[[], Any]) -> Any:
    """Call a function, and return its result, or its exception wrapped in `Raised`."""
    try:
        return function()
    except Exception as error:
        return Raised(error)


def concurrent_result(step: Emit | Returned) -> Any:
    """Return the result of one generator run by `Together`, or raise if it yielded `Emit`."""
    if isinstance(step, Emit):
        raise RuntimeError("a program inside Together may not emit")
    return step.value


def at_once(value: T) -> Program[T]:
    """Return a generator that yields no effects, so that `yield from` it just gives `value`."""
    yield from ()
    return value


_loop_lock = threading.Lock()


@cache
def _background_loop(pid: int) -> asyncio.AbstractEventLoop:
    """Return the process's event loop for async checks that are called from sync code.

    It is never closed, because a check's async client works only on the loop that first used it.
    It runs in its own thread, because in a notebook the calling thread already runs a loop.
    """
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="aot-chain-checks", daemon=True).start()
    return loop


def wait(awaitable: Awaitable[T], seconds: float | None = None) -> T:
    """Block until an awaitable finishes. After `seconds`, cancel it and raise `OutOfTime`."""

    async def coroutine() -> T:
        return await awaitable

    with _loop_lock:
        future = asyncio.run_coroutine_threadsafe(coroutine(), _background_loop(os.getpid()))
    if not futures.wait([future], seconds).done:
        future.cancel()
        raise OutOfTime
    return future.result()


def complete(program: Program[T]) -> T:
    """Run a generator that yields only `Run` and `Wait` effects, and return its return value."""
    outcome: Any = None
    while not isinstance(step := advance(program, outcome), Returned):
        assert isinstance(step, Run | Wait)
        outcome = perform(step)
    value: T = step.value
    return value


async def acomplete(program: Program[T]) -> T:
    """Run a generator of `Run` and `Wait` effects to its result, without blocking the loop."""
    outcome: Any = None
    while not isinstance(step := advance(program, outcome), Returned):
        assert isinstance(step, Run | Wait)
        try:
            if isinstance(step, Run):
                outcome = await asyncio.to_thread(step.function)
            else:
                outcome = await step.awaitable
        except Exception as error:
            outcome = Raised(error)
    value: T = step.value
    return value


def perform(effect: Run | Wait, seconds: float | None = None) -> Any:
    """Carry out an effect and return its result, or `Raised`. `seconds` limits only a `Wait`."""
    if isinstance(effect, Run):
        return outcome_of(effect.function)
    return outcome_of(lambda: wait(effect.awaitable, seconds))


def call_user(function: Callable[[], Any]) -> Program[Any]:
    """Call a user's function, which may block or be async, and return its result."""
    value = yield Run(function)
    if inspect.isawaitable(value):
        value = yield Wait(value)
    return value
