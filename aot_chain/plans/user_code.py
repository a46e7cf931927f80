"""Calling a user's functions, which may block, be async, or change what they are given."""

import inspect
import io
import pickle
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from aot_chain.calls.effects import Program, Run, Wait

T = TypeVar("T")


def _is_hashable(value: object) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def own_copy(value: T) -> T:
    """A deep copy that shares every hashable part: values, and handles such as a connection.

    `copy.deepcopy` would fail on a handle, and would break an object that is known by identity.
    """
    if _is_hashable(value):
        return value
    shared: list[object] = []

    def share(part: object) -> int | None:
        if not _is_hashable(part):
            return None
        shared.append(part)
        return len(shared) - 1

    buffer = io.BytesIO()
    _Writer(buffer, share).dump(value)
    buffer.seek(0)
    copy: T = _Reader(buffer, shared).load()
    return copy


class _Writer(pickle.Pickler):
    def __init__(self, file: io.BytesIO, share: Callable[[object], int | None]) -> None:
        super().__init__(file)
        self._share = share

    def persistent_id(self, part: object) -> int | None:
        return self._share(part)


class _Reader(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, shared: list[object]) -> None:
        super().__init__(file)
        self._shared = shared

    def persistent_load(self, place: int) -> object:
        return self._shared[place]


def call_user(function: Callable[..., Any], *arguments: Any) -> Program[Any]:
    """The result of a user's function, on copies of the arguments."""
    value = yield Run(lambda: function(*map(own_copy, arguments)))
    return (yield Wait(value)) if inspect.isawaitable(value) else value


def then(value: Any, finish: Callable[[Any], T]) -> T | Awaitable[T]:
    """`finish(value)`, or an awaitable of it where the value is awaitable."""
    if not inspect.isawaitable(value):
        return finish(value)

    async def later() -> T:
        return finish(await value)

    return later()
