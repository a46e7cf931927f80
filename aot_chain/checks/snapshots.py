"""Copies of what a user's code is handed, so that one branch of a search cannot change another."""

import io
import pickle
from contextlib import suppress
from copy import deepcopy
from enum import Enum
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Generic, TypeVar, cast

T = TypeVar("T")
_ATOMS = (str, int, float, bool, type(None))
_PLAIN = frozenset({*_ATOMS, bytes, list, dict, tuple, set, frozenset})
_ONE_OF_A_KIND = (type, Enum, FunctionType, BuiltinFunctionType, ModuleType)
_OF_A_HANDLE = ("close", "aclose", "dispose", "__del__")


def _is_shared(part: object) -> bool:
    """Whether it cannot be copied, as a connection, or says that a copy of it is itself."""
    kind = type(part)
    if isinstance(part, _ONE_OF_A_KIND) or kind is object:
        return True
    try:
        is_handle = any(hasattr(kind, name) for name in _OF_A_HANDLE)
        if is_handle or (kind.__hash__ is object.__hash__ and hasattr(kind, "__deepcopy__")):
            return deepcopy(part) is part
        return isinstance(part.__reduce_ex__(pickle.DEFAULT_PROTOCOL), str)
    except Exception:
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
    """Hands out deep copies. `copy.deepcopy` would fail on a state that holds a connection."""

    def __init__(self, value: T) -> None:
        self._value, self._shared, self._data = value, list[object](), b""
        if type(value) not in _ATOMS:
            with suppress(TypeError, RecursionError, pickle.PicklingError):
                _Writer(buffer := io.BytesIO(), self._shared).dump(value)
                self._data = buffer.getvalue()

    def copy(self) -> T:
        with suppress(Exception):  # Its class may not take the arguments that it gave for a copy.
            if self._data:
                return cast("T", _Reader(self._data, self._shared).load())
        return self._value


def own_copy(value: T) -> T:
    return Snapshot(value).copy()


class Unchanging:
    """A state of our own that needs no copy."""

    def __deepcopy__(self, memo: object) -> object:
        return self
