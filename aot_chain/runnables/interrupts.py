"""Passing Ctrl-C on to the problems that other threads are solving."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import Any, Self, TypeVar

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
