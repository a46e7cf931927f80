"""Running a program that calls no model, and a user's async check, from sync code."""

import asyncio
import os
import threading
from collections.abc import Awaitable
from concurrent import futures
from functools import cache
from typing import Any, TypeVar

from aot_chain.calls.effects import OutOfTime, Program, Returned, Run, Wait, advance, outcome_of

T = TypeVar("T")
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


def perform(effect: Run | Wait, seconds: float | None = None) -> Any:
    """The outcome of a user's code, in this thread. Only what is awaited can be cut off."""
    if isinstance(effect, Run):
        return outcome_of(effect.function)
    return outcome_of(lambda: wait(effect.awaitable, seconds))
