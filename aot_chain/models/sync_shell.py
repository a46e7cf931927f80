"""Carrying out a program's effects with blocking calls."""

import threading
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import Any, Self, TypeVar

from aot_chain import effects, templates
from aot_chain.effects import Emit, Program, Returned, perform
from aot_chain.models import caching
from aot_chain.models.job import Job
from aot_chain.models.pump import Pump
from aot_chain.search.call import Call, Close, Read


class SyncShell:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.value: Any = None
        self._pumps: dict[Call, Pump] = {}
        self._closed = threading.Event()

    def run(self) -> Generator[Emit, None, None]:
        """Yields what the program emits, and leaves its result in `value`."""
        try:
            with stopping(self._close):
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
            case Read(call):
                if call not in self._pumps:
                    if self.job.replay(call) or self._from_cache(call):
                        return None
                    self._pumps[call] = Pump(self.job, call)
                self._pumps[call].advance()
            case Close(call, seconds):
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


T = TypeVar("T")
_current: ContextVar["Interruption | None"] = ContextVar("interruption", default=None)


class Interruption:
    """A KeyboardInterrupt inside this block stops every search that `run` has started."""

    def __init__(self) -> None:
        self.has_come = False
        self.stops: set[Callable[[], None]] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is KeyboardInterrupt:
            self.has_come = True
            for stop in list(self.stops):
                stop()

    def run(self, function: Callable[..., T], *arguments: Any) -> T:
        context = copy_context()
        context.run(_current.set, self)
        return context.run(function, *arguments)


@contextmanager
def stopping(stop: Callable[[], None]) -> Iterator[None]:
    """An interruption calls `stop`, and is raised here in place of the block's result."""
    interruption = _current.get() or Interruption()
    interruption.stops.add(stop)
    try:
        if interruption.has_come:
            stop()
        yield
    finally:
        interruption.stops.discard(stop)
    if interruption.has_come:
        raise KeyboardInterrupt
