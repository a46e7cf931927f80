"""Carrying out a program's effects with blocking calls."""

import threading
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any

from aot_chain import templates
from aot_chain.calls import effects
from aot_chain.calls.call import Call
from aot_chain.calls.effects import Emit, Program, Returned
from aot_chain.calls.waiting import perform
from aot_chain.models import caching
from aot_chain.runnables import interrupts
from aot_chain.runnables.job import Job
from aot_chain.runnables.pump import Pump


class SyncShell:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.value: Any = None
        self._pumps: dict[Call, Pump] = {}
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
                    self._pumps[call] = Pump(self.job, call)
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
