"""Copying the arguments of a user's code, so that one branch of a search cannot change another.

`copy.deepcopy` fails on a state such as `{"cart": [], "db": connection}`. A `Snapshot` pickles the
state, but keeps only references to uncopyable objects. Copies have separate carts, and share `db`.
"""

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
_SINGLETONS = (type, Enum, FunctionType, BuiltinFunctionType, ModuleType)
_HANDLE_METHODS = ("close", "aclose", "dispose")
_LIBRARY_PATHS = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


def _is_hashed_by_identity(kind: Any) -> bool:
    return kind.__hash__ is object.__hash__


@lru_cache(maxsize=1024)
def _may_be_its_own_copy(kind: type) -> bool:
    """Return whether to test a class with `deepcopy`: it is a library's client, or has its own
    `__deepcopy__`. A user's class that merely holds a client is copied field by field."""
    file = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
    is_handle = file.startswith(_LIBRARY_PATHS) and any(
        hasattr(kind, name) for name in _HANDLE_METHODS
    )
    return is_handle or (_is_hashed_by_identity(kind) and hasattr(kind, "__deepcopy__"))


def _is_shared(part: object) -> bool:
    """Return whether all copies must share an object: it cannot be copied, it is its own copy, or
    it has a finalizer, with which a copy would release what the original still uses."""
    kind: type = type(part)
    if isinstance(part, _SINGLETONS) or kind is object or hasattr(kind, "__del__"):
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
    """A saved value that hands out deep copies. Uncopyable objects inside it are shared."""

    def __init__(self, value: T) -> None:
        self._value = value
        self._shared: list[object] = []
        self._data = b""
        if type(value) not in _ATOMS:
            with self._unless_immutable():
                buffer = io.BytesIO()
                _Writer(buffer, self._shared).dump(value)
                self._data = buffer.getvalue()

    def copy(self) -> T:
        with self._unless_immutable():
            if self._data:
                return cast("T", _Reader(self._data, self._shared).load())
        return self._value

    @contextmanager
    def _unless_immutable(self) -> Iterator[None]:
        """Report a failure to copy, unless the value is hashed by its contents and so immutable."""
        try:
            yield
        except Exception as error:
            if (kind := type(self._value)).__hash__ in (None, object.__hash__):
                raise TypeError(
                    f"a {kind.__name__} could not be copied for a branch of the search. If what "
                    "it holds never changes, give that class a __deepcopy__ that returns self"
                ) from error


def own_copy(value: T) -> T:
    """Return a deep copy of a value. Uncopyable objects inside it are shared."""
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
    copied = value.__copy__()
    fields = copied.__dict__
    for name, item in fields.items():
        if type(item) not in _IMMUTABLE:
            fields[name] = _copy_data(item)
    return copied


def is_same(one: Any, other: Any) -> bool:
    """Return `one == other`, or False if the two cannot be compared."""
    try:
        return bool(one == other)
    except (ValueError, RecursionError):  # Arrays, and objects that refer to their parents.
        return False


def is_equivalent(one: Any, other: Any) -> bool:
    """Compare validated values. A field that neither sets is skipped: its default may be random."""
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
    """A base class for the library's immutable states, which snapshots share and do not copy."""

    def __deepcopy__(self, memo: object) -> object:
        return self
