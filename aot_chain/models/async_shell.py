"""Carrying out a program's effects on the event loop."""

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

_MAX_UNHEEDED = 50


class _Pump:
    """Reads one stream in a task of its own, and waits after each line until told to go on.

    A stream is left by cancelling that task while it reads: `aclose()` leaves Anthropic's
    connection open, and shows in tracers as a failure.
    """

    def __init__(self, job: Job, call: Call) -> None:
        self.job, self.call = job, call
        self._ready, self._go = asyncio.Event(), asyncio.Event()
        self._stopped, self._connections = False, Connections(job.session.seconds_left)
        self._task = asyncio.create_task(self._run())
        self._timer = asyncio.get_running_loop().call_later(
            job.session.seconds_left, self._ready.set
        )

    async def advance(self, seconds: float) -> None:
        self._go.set()
        if self.job.session.seconds_left > 0:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds if seconds < math.inf else None):
                    await self._ready.wait()
            self._ready.clear()
        if self.job.session.seconds_left <= 0.001:  # A timer may fire a clock tick early.
            self.call.end("timeout")

    async def drain(self, seconds: float) -> None:
        """Let the stream of a call that has been left run on to its end."""
        if seconds > 0 and not self._task.done():
            self._go.set()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._ready.wait(), seconds)

    async def stop(self) -> None:
        self._timer.cancel()
        if not self._task.done():
            self._stopped = True
            if not self._go.is_set():
                # The rest may be at hand. A cancellation would then land in the client's own
                # closing, and the connection would never return to its pool.
                await self._connections.aclose()
            self._task.cancel(EarlyStop())
            await asyncio.wait([self._task], timeout=1)
            await self._connections.aclose()

    async def _run(self) -> None:
        job, features, unheeded = self.job, set[str](), 0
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
                    if not self._stopped and receiver.take(chunk) and receiver.streaming:
                        await self._hand_over()
                    if self._stopped:
                        # `wait_for` swallows a cancellation while chunks are at hand, and a stream
                        # that never waits gives it nowhere to land.
                        if (unheeded := unheeded + 1) > _MAX_UNHEEDED:
                            await stream.athrow(asyncio.CancelledError(EarlyStop()))
                            break
                        self._task.cancel(EarlyStop())
            if not self._stopped:
                receiver.finish()
        except Exception as error:
            if not self._stopped:
                receiver.fail(error, features)
        finally:
            self._ready.set()

    async def _hand_over(self) -> None:
        self._go.clear()
        self._ready.set()
        try:
            await self._go.wait()
        except asyncio.CancelledError:
            self._stopped = True


class AsyncShell:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.value: Any = None
        self._pumps: dict[Call, _Pump] = {}
        self._worker = ThreadPoolExecutor(1, "aot-chain-check")
        """One thread for all of a problem's sync checks, so that their state may be tied to it."""

    async def run(self) -> AsyncGenerator[Emit, None]:
        """Yields what the program emits, and leaves its result in `value`."""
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
        """Run a program to its next Emit, or to its result."""
        outcome: Any = None
        with templates.using(self.job.wording):
            while not isinstance(step := effects.advance(program, outcome), Emit | Returned):
                outcome = await self._perform(step)
        return step

    async def _from_cache(self, call: Call) -> bool:
        entry = self.job.cache_entry(call)
        return entry is not None and caching.answer(
            call, await entry.cache.alookup(entry.prompt, entry.llm_string)
        )

    async def _perform(self, effect: effects.Effect) -> Any:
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
        try:
            async with asyncio.timeout(self.job.session.seconds_left) as limit:
                return await awaitable
        except Exception as error:
            return Raised(OutOfTime() if limit.expired() else error)

    async def _together(self, programs: Sequence[Program[Any]]) -> list[Any]:
        room = asyncio.Semaphore(self.job.concurrency)

        async def finish(program: Program[Any]) -> Any:
            async with room:
                return effects.concurrent_result(await self._advance(program))

        tasks = [asyncio.create_task(finish(program)) for program in programs]
        try:
            return await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
