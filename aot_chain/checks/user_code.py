"""Calling a user's functions, which may block, be async, or change what they are given."""

import inspect
import io
import pickle
from collections.abc import Awaitable, Callable
from contextlib import suppress
from types import MappingProxyType
from typing import Any, Generic, TypeVar, cast

from aot_chain.effects import Program, Run, Wait

T = TypeVar("T")


_PLAIN = (str, int, float, bool, type(None), list, dict)


def _is_shared(part: object) -> bool:
    try:
        hash(part)
    except TypeError:
        return isinstance(part, MappingProxyType)
    return True


class _Writer(pickle.Pickler):
    def __init__(self, file: io.BytesIO, shared: list[object]) -> None:
        super().__init__(file)
        self._shared = shared

    def persistent_id(self, part: object) -> int | None:
        if type(part) in _PLAIN or not _is_shared(part):
            return None
        self._shared.append(part)
        return len(self._shared) - 1


class _Reader(pickle.Unpickler):
    def __init__(self, data: bytes, shared: list[object]) -> None:
        super().__init__(io.BytesIO(data))
        self._shared = shared

    def persistent_load(self, place: int) -> object:
        return self._shared[place]


class Snapshot(Generic[T]):
    """Hands out deep copies that share every hashable part: values, and handles like a connection.

    `copy.deepcopy` would fail on a handle, and break an object that is known by its identity.
    What cannot be copied at all is handed out as it is.
    """

    def __init__(self, value: T) -> None:
        self._value, self._shared, self._data = value, list[object](), b""
        if not _is_shared(value):
            with suppress(TypeError, RecursionError, pickle.PicklingError):
                _Writer(buffer := io.BytesIO(), self._shared).dump(value)
                self._data = buffer.getvalue()

    def copy(self) -> T:
        return cast("T", _Reader(self._data, self._shared).load()) if self._data else self._value


def own_copy(value: T) -> T:
    return Snapshot(value).copy()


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
