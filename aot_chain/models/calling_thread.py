"""Running the checks of concurrent samples in the thread that called `invoke`.

A check may use something that is tied to its thread, such as a SQLite connection. The samples of a
vote wait for the model in threads of their own, and hand each check back to the calling thread.
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future, wait
from contextvars import ContextVar, copy_context
from queue import SimpleQueue
from typing import Any

_POLL_SECONDS = 0.1

calling_thread: ContextVar["CallingThread | None"] = ContextVar("calling_thread", default=None)


class CallingThread:
    """A queue of functions that worker threads submit, and the thread that called `invoke` runs."""

    def __init__(self) -> None:
        self._requests: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._has_left = threading.Event()

    def call(self, function: Callable[[], Any]) -> Any:
        """Have the calling thread run `function`, which must not raise, and return its result."""
        context, result = copy_context(), Future[Any]()
        context.run(calling_thread.set, None)  # The function may invoke another chain.
        self._requests.put(lambda: result.set_result(context.run(function)))
        while not wait([result], _POLL_SECONDS).done:
            if self._has_left.is_set():
                raise CancelledError
        return result.result()

    def serve(self, samples: Sequence[Future[Any]]) -> None:
        """Run submitted functions in this thread, until all `samples` are done or one raises."""
        for sample in samples:
            sample.add_done_callback(lambda _: self._requests.put(None))
        try:
            for _ in samples:
                while request := self._requests.get():
                    request()
                for sample in filter(Future.done, samples):
                    sample.result()
        finally:
            self._has_left.set()
