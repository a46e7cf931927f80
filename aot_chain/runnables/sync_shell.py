"""Carrying out a program's effects with blocking calls."""

import threading
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from contextvars import copy_context
from queue import Empty, SimpleQueue
from typing import Any

from aot_chain import templates
from aot_chain.calls import effects
from aot_chain.calls.call import Call
from aot_chain.calls.effects import Emit, Program, Returned
from aot_chain.calls.waiting import perform
from aot_chain.models import caching
from aot_chain.models.receiver import Receiver
from aot_chain.runnables import interrupts
from aot_chain.runnables.job import EarlyStop, Job
from aot_chain.runnables.severing import collect_soon, sever_soon


class _Pump:
    """Reads one stream in a thread, so that a stalled one cannot hold the caller past its budget.

    It waits after each line until it is told to go on, so that a stop closes the stream at once.
    """

    def __init__(self, job: Job, call: Call) -> None:
        self.job, self.call = job, call
        self._ready = SimpleQueue[None]()
        self._go = SimpleQueue[None]()
        self._stopped = self._reading = self._has_ended = False
        self._thread = threading.Thread(target=copy_context().run, args=[self._run], daemon=True)

    def advance(self) -> None:
        self._reading = True
        if self._thread.ident is None:
            self._thread.start()
        else:
            self._go.put(None)
        try:
            self._ready.get(timeout=max(self.job.session.seconds_left, 0))
            self._reading = False
        except Empty:
            self._stopped = True
        if self._stopped or self.job.session.seconds_left <= 0:
            self.call.end("timeout")

    def drain(self, seconds: float) -> None:
        """Let the stream of a call that has been left run on to its end."""
        if seconds > 0 and not self._has_ended:
            self._reading = True
            self._go.put(None)
            with suppress(Empty):
                self._ready.get(timeout=seconds)
                self._reading = False

    def stop(self) -> None:
        self._stopped = True
        self._go.put(None)
        self._ready.put(None)
        if not self._reading:
            self._thread.join(1)
        elif self._thread.is_alive() and self.job.model.provider.listed:
            sever_soon(self._thread)

    def _run(self) -> None:
        job, features = self.job, set[str]()
        receiver = Receiver(self.call, job.model)
        try:
            llm, messages, kwargs, features, limiter = job.prepare(self.call)
            if limiter:
                limiter.acquire()
            if self._stopped:
                return None
            if "stream" in features:
                stream = llm.stream(messages, job.model_config, **kwargs)
            else:
                stream = iter([llm.invoke(messages, job.model_config, **kwargs)])
            for chunk in stream:
                if not self._stopped and receiver.take(chunk) and receiver.streaming:
                    self._ready.put(None)
                    self._go.get()
                if self._stopped:
                    if job.model.provider.leaves_streams_open:
                        collect_soon()
                    return _hang_up(stream)
            if not self._stopped:
                receiver.finish()
        except Exception as error:
            if not self._stopped:
                receiver.fail(error, features)
        finally:
            self._has_ended = True
            self._ready.put(None)


def _hang_up(stream: Iterator[Any]) -> None:
    if isinstance(stream, Generator):
        with closing(stream), suppress(EarlyStop, StopIteration):
            stream.throw(EarlyStop())


class SyncShell:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.value: Any = None
        self._pumps: dict[Call, _Pump] = {}
        self._closed = threading.Event()

    def run(self) -> Generator[Emit, None, None]:
        """Yields what the program emits, and leaves its result in `value`."""
        try:
            with interrupts.stopping(self._close):
                while isinstance(step := self._advance(self.job.program), Emit):
                    yield step
            self.value = step.value
        finally:
            self._close()

    def _close(self) -> None:
        self._closed.set()
        for pump in list(self._pumps.values()):
            pump.stop()

    def _advance(self, program: Program[Any]) -> Emit | Returned:
        """Run a program to its next Emit, or to its result."""
        outcome: Any = None
        with templates.using(self.job.wording):
            while not self._closed.is_set():
                if isinstance(step := effects.advance(program, outcome), Emit | Returned):
                    return step
                outcome = self._perform(step)
        return Returned(None)

    def _from_cache(self, call: Call) -> bool:
        entry = self.job.cache_entry(call)
        return entry is not None and caching.answer(
            call, entry.cache.lookup(entry.prompt, entry.llm_string)
        )

    def _perform(self, effect: effects.Effect) -> Any:
        match effect:
            case effects.Read(call):
                if call not in self._pumps:
                    if self.job.replay(call) or self._from_cache(call):
                        return None
                    self._pumps[call] = _Pump(self.job, call)
                self._pumps[call].advance()
            case effects.Close(call, seconds):
                if pump := self._pumps.get(call):
                    pump.drain(seconds)
                    del self._pumps[call]
                    pump.stop()
                    self.job.record(call)
                    if entry := self.job.cache_entry(call):
                        entry.cache.update(entry.prompt, entry.llm_string, caching.stored(call))
                elif call.is_free:
                    self.job.record(call)
            case effects.Sleep(seconds):
                self._closed.wait(seconds)
            case effects.Run() | effects.Wait():
                return perform(effect, self.job.session.seconds_left)
            case effects.Together(programs):
                with ThreadPoolExecutor(self.job.concurrency) as pool:
                    try:
                        futures = [
                            pool.submit(copy_context().run, self._finish, p) for p in programs
                        ]
                        return [future.result() for future in futures]
                    except BaseException:
                        self._close()
                        raise
        return None

    def _finish(self, program: Program[Any]) -> Any:
        return effects.concurrent_result(self._advance(program))
