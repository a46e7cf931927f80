"""The sync shell, which performs a program's effects with blocking calls.

A program is a generator that does no I/O: it yields effects and is sent their results. It checks a
reply line by line and may cancel the stream after any line, but a blocking read has no deadline. So
each stream is read by a thread of its own (`_Pump`), which takes turns with the program:

    program   yields Read(call), and waits, at most until the budget's deadline
    pump      feeds chunks to the call until a line is complete, wakes the program, and waits
    program   refuses the line, and yields Close(call)
    pump      throws `EarlyStop` into the stream, which closes the connection
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any, Self, TypeVar

from aot_chain import effects, templates
from aot_chain.effects import Emit, Program, Returned, perform
from aot_chain.models import caching
from aot_chain.models.calling_thread import CallingThread, calling_thread
from aot_chain.models.clients import Connections
from aot_chain.models.job import EarlyStop, Invoke, Job
from aot_chain.models.receiver import Receiver
from aot_chain.search.call import Call, Close, Read

_BRIEF_WAIT_SECONDS = 0.03
_BURST_LINES = 8
"""A stream is in a burst once this many lines in a row have each come within a brief wait."""
_END = object()
T = TypeVar("T")
_current: ContextVar["Interruption | None"] = ContextVar("interruption", default=None)


class _Pump:
    """Reads one model stream in its own thread, pausing after each line until more is requested.

    The pause lets a stop close the stream at once. When lines come in a burst, however, switching
    threads for each would cost more than checking it. The thread then reads ahead briefly, and the
    caller takes the buffered chunks from `_inbox`.
    """

    def __init__(self, job: Job, call: Call) -> None:
        self.job = job
        self.call = call
        self._receiver = Receiver(call, job.model)
        self._features: set[str] = set()
        self._connections = Connections(job.session.seconds_left)
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._inbox = deque[Any]()
        """The chunks that the call has not been fed yet. The last item is `_END` or an error."""
        self._caller_is_waiting = False
        self._is_paused = False
        self._is_stopped = False
        self._has_ended = False
        self._ahead_until = 0.0
        self._quick_lines = 0
        self._thread = threading.Thread(target=copy_context().run, args=[self._run], daemon=True)

    # The caller's side

    def advance(self, seconds: float) -> None:
        """Wait up to `seconds` until the call has new text to check, or has ended."""
        session = self.job.session
        with self._lock:
            if not (self._feed() or self._read_ahead()):
                began = time.monotonic()
                budget_left = session.seconds_left
                if not self._wait(min(seconds, budget_left)):
                    self._caller_is_waiting = False
                    self._is_stopped |= budget_left <= seconds
                is_quick = time.monotonic() - began < _BRIEF_WAIT_SECONDS
                self._quick_lines = self._quick_lines + 1 if is_quick else 0
            if self._is_stopped or session.seconds_left <= 0:
                self.call.end("timeout")

    def drain(self, seconds: float) -> None:
        """Give a stream that the search no longer reads up to `seconds` to end by itself."""
        with self._lock:
            if seconds > 0 and not (self._feed() or self._has_ended):
                self._wait(seconds)

    def stop(self) -> None:
        """Cancel the stream. If the thread is stuck in a read, its socket is shut down later."""
        with self._lock:
            self._is_stopped = True
            is_reading = not (self._is_paused or self._has_ended)
            self._connections.is_over = True
            self._changed.notify_all()
        if not self._thread.is_alive():
            return
        # Tracers should hear of the stop before the run ends, but a read may have stalled.
        self._thread.join(_BRIEF_WAIT_SECONDS if is_reading else 1)
        if self._thread.is_alive():
            self._connections.end_read_soon()

    def _wait(self, seconds: float) -> bool:
        """Wait for the thread to feed the call. Return False if `seconds` pass first."""
        self._caller_is_waiting = True
        if self._thread.ident is None:
            self._thread.start()
        self._changed.notify_all()
        return self._changed.wait_for(
            lambda: self._is_stopped or not self._caller_is_waiting, seconds
        )

    def _read_ahead(self) -> bool:
        """If lines are coming fast, buffer them briefly. Return whether there is text to check."""
        if self._quick_lines < _BURST_LINES or not self.job.model.provider.over_http:
            return False
        self._ahead_until = time.monotonic() + _BRIEF_WAIT_SECONDS
        self._changed.notify_all()
        self._changed.wait(_BRIEF_WAIT_SECONDS)
        return self._feed()

    # Either side, under the lock

    def _feed(self) -> bool:
        """Feed buffered chunks to the call until it has text to check or has ended. Return False if
        the chunks run out first."""
        receiver = self._receiver
        while self._inbox and not self._is_stopped:
            item = self._inbox.popleft()
            if item is _END:
                receiver.finish()
            elif isinstance(item, Exception):
                receiver.fail(item, self._features)
            elif not (receiver.take(item) and receiver.streaming):
                continue
            return True
        return False

    # The thread's side

    def _run(self) -> None:
        self._connections.enter()
        try:
            stream = self._open()
            for chunk in stream:
                if not self._deliver(chunk):
                    return self._cancel_stream(stream)
            self._deliver(_END, is_last=True)
        except Exception as error:
            self._deliver(error, is_last=True)
        finally:
            self._connections.close()

    def _open(self) -> Iterator[Any]:
        """Send the request, and return its chunks. An unstreamed reply is a single chunk."""
        job = self.job
        llm, messages, kwargs, self._features, limiter = job.prepare(self.call)
        if limiter:
            limiter.acquire()
        if self._is_stopped:
            return iter(())
        if "stream" in self._features:
            return llm.stream(messages, job.model_config, **kwargs)
        return iter([llm.invoke(messages, job.model_config, **kwargs)])

    def _deliver(self, item: Any, is_last: bool = False) -> bool:
        """Queue a chunk, an error or `_END`, and wait until more is needed. False if stopped."""
        with self._lock:
            self._inbox.append(item)
            self._has_ended = is_last
            if (self._caller_is_waiting and self._feed()) or is_last:
                self._caller_is_waiting = False
                self._changed.notify_all()
            while self._must_wait and not is_last:
                self._is_paused = True
                self._changed.wait()
                self._is_paused = False
            return not self._is_stopped

    @property
    def _must_wait(self) -> bool:
        return not (
            self._caller_is_waiting or self._is_stopped or time.monotonic() < self._ahead_until
        )

    def _cancel_stream(self, stream: Iterator[Any]) -> None:
        if isinstance(stream, Generator):
            with closing(stream), suppress(EarlyStop, StopIteration):
                stream.throw(EarlyStop())


class SyncShell:
    """Runs one invocation in the calling thread, doing the I/O that `job.program` yields."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.value: Any = None
        self._pumps: dict[Call, _Pump] = {}
        self._closed = threading.Event()

    def run(self) -> Generator[Emit, None, None]:
        """Run `job.program`, yield the output that it streams, and store its result in `value`."""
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
        self.job.close()

    def _advance(self, program: Program[Any]) -> Emit | Returned:
        """Perform the I/O that a generator requests, until it yields an `Emit` or returns."""
        outcome: Any = None
        with templates.using(self.job.wording):
            while not self._closed.is_set():
                if isinstance(step := effects.advance(program, outcome), Emit | Returned):
                    return step
                outcome = self._perform(step)
        return Returned(None)

    def _from_cache(self, call: Call) -> bool:
        """Answer a call from LangChain's cache if possible, and return whether it was answered."""
        entry = self.job.cache_entry(call)
        if entry is None:
            return False
        return caching.answer(call, entry.cache.lookup(entry.prompt, entry.llm_string))

    def _perform(self, effect: effects.Effect) -> Any:
        match effect:
            case Read(call, seconds):
                if call not in self._pumps:
                    if self.job.replay(call) or self._from_cache(call):
                        return None
                    self._pumps[call] = _Pump(self.job, call)
                self._pumps[call].advance(seconds)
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
            case caching.Forget(entries):
                for entry in entries:
                    entry.cache.update(entry.prompt, entry.llm_string, caching.FORGOTTEN)
            case effects.Sleep(seconds):
                self._closed.wait(seconds)
            case effects.Run() if caller := calling_thread.get():
                return caller.call(partial(perform, effect))
            case effects.Run() | effects.Wait():
                return perform(effect, self.job.session.seconds_left)
            case Invoke(runnable):
                given, config, bound = self.job.invocation
                return runnable.invoke(given, config, **bound)
            case effects.Together():
                return self._together(effect)
        return None

    def _together(self, effect: effects.Together) -> list[Any]:
        """Run the generators of `effect` in a thread pool, and return their results in order."""
        caller = CallingThread()
        context = copy_context()
        if effect.keeps_thread:
            context.run(calling_thread.set, caller)
        with ThreadPoolExecutor(self.job.concurrency) as pool:
            try:
                futures = [
                    pool.submit(context.copy().run, self._finish, p) for p in effect.programs
                ]
                caller.serve(futures)
                return [future.result() for future in futures]
            except BaseException:
                self._close()
                raise

    def _finish(self, program: Program[Any]) -> Any:
        return effects.concurrent_result(self._advance(program))


class Interruption:
    """A context manager in which Ctrl-C stops every search started through `run`, in any thread."""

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
    """Call `stop` if the current `Interruption` gets Ctrl-C, and re-raise that after the block."""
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
