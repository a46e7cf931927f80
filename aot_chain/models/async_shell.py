"""The async shell, which performs a program's effects on the event loop.

A program is a generator that does no I/O. It yields effects such as `Read(call)` and is sent their
results. This module does with tasks what `sync_shell.py` does with threads.

The program checks a reply line by line, and may want to cancel the stream after any line. So each
stream is read by a task of its own (`_Pump`), which takes turns with the program:

    program   yields Read(call), and waits
    pump      feeds chunks to the call until a line is complete, wakes the program, and waits
    program   refuses the line, and yields Close(call)
    shell     cancels the pump's task, which closes the connection

The program is also woken at the budget's deadline, so a stalled stream cannot hold it up.
"""

import asyncio
import math
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, suppress
from contextvars import copy_context
from typing import Any

from aot_chain import effects, templates
from aot_chain.effects import Emit, OutOfTime, Program, Raised, Returned
from aot_chain.models import caching
from aot_chain.models.clients import Connections
from aot_chain.models.job import EarlyStop, Invoke, Job
from aot_chain.models.receiver import Receiver
from aot_chain.search.call import Call, Close, Read

_MAX_IGNORED_CANCELLATIONS = 50
"""How many cancellations a stream may ignore before we throw one into it directly."""


class _Pump:
    """Reads one model stream in its own task, pausing after each line until more is requested.

    To stop a stream, we cancel the task while it is reading. Calling `aclose()` instead would leave
    Anthropic's connection open, and would show in tracers as a failure.
    """

    def __init__(self, job: Job, call: Call) -> None:
        self.job = job
        self.call = call
        self._ready = asyncio.Event()
        """Wakes the reply's reader: the call has new text or has ended, or the deadline passed."""
        self._may_continue = asyncio.Event()
        """Wakes the streaming task, when the search wants more of the reply."""
        self._is_stopped = False
        self._connections = Connections(job.session.seconds_left)
        self._task = asyncio.create_task(self._run())
        self._timer = asyncio.get_running_loop().call_later(
            job.session.seconds_left, self._ready.set
        )

    async def advance(self, seconds: float) -> None:
        """Wait up to `seconds` until the call has new text to check, or has ended.

        If the budget's time has run out, the call is ended as a timeout.
        """
        self._may_continue.set()
        if self.job.session.seconds_left > 0:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds if seconds < math.inf else None):
                    await self._ready.wait()
            self._ready.clear()
        if self.job.session.seconds_left <= 0.001:  # A timer may fire a clock tick early.
            self.call.end("timeout")

    async def drain(self, seconds: float) -> None:
        """Give a stream that the search no longer reads up to `seconds` to end by itself."""
        if seconds > 0 and not self._task.done():
            self._may_continue.set()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._ready.wait(), seconds)

    async def stop(self) -> None:
        """Cancel the stream if it is still open, and close its connections."""
        self._timer.cancel()
        if not self._task.done():
            self._is_stopped = True
            if not self._may_continue.is_set():
                # The task is paused, and the rest of the reply may already have arrived. A
                # cancellation would then interrupt the client's own cleanup, and the connection
                # would never return to its pool. So we close the connection first.
                await self._connections.aclose()
            self._task.cancel(EarlyStop())
            await asyncio.wait([self._task], timeout=1)
            await self._connections.aclose()

    async def _run(self) -> None:
        """Send the request, and pass its chunks or its error to the call."""
        job = self.job
        features: set[str] = set()
        ignored_cancellations = 0
        receiver = Receiver(self.call, job.model)
        self._connections.enter()
        try:
            llm, messages, kwargs, features, limiter = job.prepare(self.call)
            if limiter:
                await limiter.aacquire()
            if "stream" not in features:
                receiver.take(await llm.ainvoke(messages, job.model_config, **kwargs))
                return receiver.finish()
            stream: Any = llm.astream(messages, job.model_config, **kwargs)
            async with aclosing(stream):
                async for chunk in stream:
                    if not self._is_stopped and receiver.take(chunk) and receiver.streaming:
                        await self._pause_for_program()
                    if self._is_stopped:
                        # A cancellation can be lost: `wait_for` swallows it while chunks are
                        # buffered, and a stream that never suspends cannot receive it.
                        ignored_cancellations += 1
                        if ignored_cancellations > _MAX_IGNORED_CANCELLATIONS:
                            await stream.athrow(asyncio.CancelledError(EarlyStop()))
                            break
                        self._task.cancel(EarlyStop())
            if not self._is_stopped:
                receiver.finish()
        except Exception as error:
            if not self._is_stopped:
                receiver.fail(error, features)
        finally:
            self._ready.set()

    async def _pause_for_program(self) -> None:
        """Let the search check the new text, and wait until it wants more or stops the stream."""
        self._may_continue.clear()
        self._ready.set()
        try:
            await self._may_continue.wait()
        except asyncio.CancelledError:
            self._is_stopped = True


class AsyncShell:
    """Runs one invocation of a Runnable on the event loop.

    The invocation's logic is `job.program`, a generator that yields requests for I/O (effects).
    This class performs each effect, and sends the result back to the generator.
    """

    def __init__(self, job: Job) -> None:
        self.job = job
        self.value: Any = None
        self._pumps: dict[Call, _Pump] = {}
        self._worker = ThreadPoolExecutor(1, "aot-chain-check")
        """The one thread that runs the user's sync checks, which may keep thread-bound state."""

    async def run(self) -> AsyncGenerator[Emit, None]:
        """Run `job.program`, yield the output that it streams, and store its result in `value`."""
        try:
            while isinstance(step := await self._advance(self.job.program), Emit):
                yield step
            self.value = step.value
        finally:
            self._worker.shutdown(wait=False)
            self.job.close()
            for pump in list(self._pumps.values()):
                await pump.stop()

    async def _advance(self, program: Program[Any]) -> Emit | Returned:
        """Perform the I/O that a generator requests, until it yields an `Emit` or returns."""
        outcome: Any = None
        with templates.using(self.job.wording):
            while not isinstance(step := effects.advance(program, outcome), Emit | Returned):
                outcome = await self._perform(step)
        return step

    async def _from_cache(self, call: Call) -> bool:
        """Answer a call from LangChain's cache if possible, and return whether it was answered."""
        entry = self.job.cache_entry(call)
        if entry is None:
            return False
        return caching.answer(call, await entry.cache.alookup(entry.prompt, entry.llm_string))

    async def _perform(self, effect: effects.Effect) -> Any:
        """Perform one request for I/O, and return the result for the generator that yielded it."""
        match effect:
            case Read(call, seconds):
                if call not in self._pumps:
                    if self.job.replay(call) or await self._from_cache(call):
                        return None
                    self._pumps[call] = _Pump(self.job, call)
                await self._pumps[call].advance(seconds)
            case Close(call, seconds):
                if pump := self._pumps.get(call):
                    await pump.drain(seconds)
                    del self._pumps[call]
                    await pump.stop()
                    self.job.record(call)
                    if entry := self.job.cache_entry(call):
                        await entry.cache.aupdate(
                            entry.prompt, entry.llm_string, caching.stored(call)
                        )
                elif call.is_free:
                    self.job.record(call)
            case caching.Forget(entries):
                for entry in entries:
                    await entry.cache.aupdate(entry.prompt, entry.llm_string, caching.FORGOTTEN)
            case effects.Sleep(seconds):
                await asyncio.sleep(seconds)
            case effects.Run(function):
                return await self._within_budget(self._in_worker(function))
            case effects.Wait(awaitable):
                return await self._within_budget(awaitable)
            case Invoke(runnable):
                given, config, bound = self.job.invocation
                return await runnable.ainvoke(given, config, **bound)
            case effects.Together(programs):
                return await self._together(programs)
        return None

    def _in_worker(self, function: Callable[[], Any]) -> Awaitable[Any]:
        work = self._worker.submit(copy_context().run, effects.outcome_of, function)
        return asyncio.wrap_future(work)

    async def _within_budget(self, awaitable: Awaitable[Any]) -> Any:
        """Await a result until the deadline. An error or a timeout is returned as `Raised`."""
        try:
            async with asyncio.timeout(self.job.session.seconds_left) as limit:
                return await awaitable
        except Exception as error:
            return Raised(OutOfTime() if limit.expired() else error)

    async def _together(self, programs: Sequence[Program[Any]]) -> list[Any]:
        """Run generators of effects, `job.concurrency` at a time, and list their results."""
        slots = asyncio.Semaphore(self.job.concurrency)

        async def finish(program: Program[Any]) -> Any:
            async with slots:
                return effects.concurrent_result(await self._advance(program))

        tasks = [asyncio.create_task(finish(program)) for program in programs]
        try:
            return await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
