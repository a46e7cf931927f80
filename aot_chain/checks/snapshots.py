"""Copies of what a user's code is handed, so that one branch of a search cannot change another."""

import io
import pickle
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, Generic, TypeVar, cast
from uuid import UUID

from pydantic import BaseModel, v1

T = TypeVar("T")
_ATOMS = (str, int, float, bool, type(None))
_IMMUTABLE = frozenset({*_ATOMS, bytes, date, datetime, time, timedelta, Decimal, UUID})
_PLAIN = frozenset({*_ATOMS, bytes, list, dict, tuple, set, frozenset})
_ONE_OF_A_KIND = (type, Enum, FunctionType, BuiltinFunctionType, ModuleType)
_OF_A_HANDLE = ("close", "aclose", "dispose")
_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


def _is_hashed_by_identity(kind: Any) -> bool:
    return kind.__hash__ is object.__hash__


@lru_cache(maxsize=1024)
def _may_be_its_own_copy(kind: type) -> bool:
    """A library's client is nothing without its sockets. A user's class may merely hold one."""
    file = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
    is_handle = file.startswith(_INSTALLED) and any(hasattr(kind, name) for name in _OF_A_HANDLE)
    return is_handle or (_is_hashed_by_identity(kind) and hasattr(kind, "__deepcopy__"))


def _is_shared(part: object) -> bool:
    """Whether it cannot be copied, as a connection, or says that a copy of it is itself. A copy
    with a finalizer would release what the original still uses."""
    kind: type = type(part)
    if isinstance(part, _ONE_OF_A_KIND) or kind is object or hasattr(kind, "__del__"):
        return not isinstance(part, io.StringIO | io.BytesIO)
    try:
        if _may_be_its_own_copy(kind):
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
            with self._or_else():
                _Writer(buffer := io.BytesIO(), self._shared).dump(value)
                self._data = buffer.getvalue()

    def copy(self) -> T:
        with self._or_else():
            if self._data:
                return cast("T", _Reader(self._data, self._shared).load())
        return self._value

    @contextmanager
    def _or_else(self) -> Iterator[None]:
        """A value that is hashed by its contents does not change, and so needs no copy."""
        try:
            yield
        except Exception as error:
            if (kind := type(self._value)).__hash__ in (None, object.__hash__):
                raise TypeError(
                    f"a {kind.__name__} could not be copied for a branch of the search. If what "
                    "it holds never changes, give that class a __deepcopy__ that returns self"
                ) from error


def own_copy(value: T) -> T:
    return Snapshot(value).copy()


def quick_copy(value: T) -> T:
    """Return a deep copy of validated JSON, several times faster than `own_copy` does.

    Two references to one object become two objects, which JSON cannot tell apart.
    """
    try:
        return cast("T", _copy_data(value))
    except RecursionError:  # A validator has made a value refer to its parent.
        return own_copy(value)


def _copy_data(value: Any) -> Any:
    kind = type(value)
    if kind in _IMMUTABLE:
        return value
    if kind is list:
        return [_copy_data(item) for item in value]
    if kind is dict:
        return {key: _copy_data(item) for key, item in value.items()}
    if not isinstance(value, BaseModel) or value.__pydantic_private__ or value.__pydantic_extra__:
        return own_copy(value)
    twin = value.__copy__()
    fields = twin.__dict__
    for name, item in fields.items():
        if type(item) not in _IMMUTABLE:
            fields[name] = _copy_data(item)
    return twin


def is_same(one: Any, other: Any) -> bool:
    try:
        return bool(one == other)
    except (ValueError, RecursionError):  # Arrays, and objects that refer to their parents.
        return False


def is_equivalent(one: Any, other: Any) -> bool:
    """Compare validated values. A default that neither sets is skipped, as it may be a new id."""
    if isinstance(one, BaseModel | v1.BaseModel) and type(one) is type(other):
        names = _fields_set(one) | _fields_set(other)
        return all(is_equivalent(getattr(one, n, None), getattr(other, n, None)) for n in names)
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(map(is_equivalent, one, other))
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(
            is_equivalent(one[key], other[key]) for key in one
        )
    return isinstance(one, bool) == isinstance(other, bool) and is_same(one, other)


def _fields_set(model: BaseModel | v1.BaseModel) -> set[str]:
    return model.model_fields_set if isinstance(model, BaseModel) else model.__fields_set__


class Unchanging:
    """A state of our own that needs no copy."""

    def __deepcopy__(self, memo: object) -> object:
        return self
