"""Reading a user's input from the API, a file or stdin, with limits on its size and nesting."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

from aot_chain.errors import InvalidProblem

MAX_PROBLEM_BYTES = 1_000_000
MAX_DATA_BYTES = 200_000_000
MAX_NESTING = 50

_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


def decode(data: bytes, source: str) -> str:
    """Decode UTF-8, UTF-16, UTF-32 or Windows-1252 text. `source` names the input in errors."""
    from chardet import detect

    found = detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)
    try:
        return data.decode(found["encoding"] or "utf-8")
    except UnicodeError:
        raise InvalidProblem(f"{source} is not text: save it as UTF-8") from None


def tidy(text: str) -> str:
    """Normalize line endings, and remove a leading byte order mark and a trailing Ctrl-Z."""
    return re.sub(r"\r+\n?", "\n", text.lstrip("\ufeff").removesuffix("\x1a"))


def read_stream(stream: IO[bytes], source: str, limit: int = MAX_PROBLEM_BYTES) -> bytes:
    data = stream.read(limit + 1)
    if len(data) > limit:
        raise InvalidProblem(f"{source} is larger than the limit of {limit:,} bytes")
    return data


def read_bytes(path: Path, limit: int = MAX_PROBLEM_BYTES) -> bytes:
    try:
        with path.open("rb") as file:
            return read_stream(file, str(path), limit)
    except OSError as error:
        raise InvalidProblem(f"cannot read {path}: {error.strerror}") from None


def read_text(path: Path, limit: int = MAX_PROBLEM_BYTES) -> str:
    return decode(read_bytes(path, limit), str(path))


def check_size(value: Any, source: str, nesting: int = MAX_NESTING) -> None:
    """Raise InvalidProblem if data is too deeply nested or too large.

    A part that is referenced several times, as with a YAML alias, counts each time.
    """
    pending = [(value, 0)]
    size = 0
    while pending:
        item, depth = pending.pop()
        size += 1
        if isinstance(item, str | list | tuple | dict):
            size += len(item)
        if depth > nesting:
            raise InvalidProblem(f"{source} is nested deeper than the limit of {nesting}")
        if size > MAX_PROBLEM_BYTES:
            raise InvalidProblem(
                f"{source} is larger than the limit of {MAX_PROBLEM_BYTES:,} characters"
            )
        if isinstance(item, dict | list | tuple):
            children: Iterable[Any] = item.values() if isinstance(item, dict) else item
            pending += [(child, depth + 1) for child in children]


def load_json(text: str, source: str, first_line: int = 1) -> Any:
    """Parse JSON or raise InvalidProblem. `first_line` is the text's line number in `source`."""
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line = error.lineno + first_line - 1
        raise InvalidProblem(f"{source}, line {line}: not valid JSON ({error.msg})") from None
    except RecursionError:
        raise InvalidProblem(f"{source} is nested deeper than the limit of {MAX_NESTING}") from None
    except ValueError:
        raise InvalidProblem(f"{source} holds a number with too many digits") from None


def fields(value: Any, required: tuple[str, ...], optional: tuple[str, ...] = ()) -> dict[str, Any]:
    """Return a dict's entries with lower-case keys, leaving out optional entries that are None.

    Raises InvalidProblem if a required key is missing, or if a key is unknown.
    """
    expected = ", ".join((*required, *optional))
    if not isinstance(value, dict):
        raise InvalidProblem(f"expected an object with {expected}, not {type(value).__name__}")
    found = {str(key).strip().lower(): item for key, item in value.items()}
    found = {key: item for key, item in found.items() if item is not None or key in required}
    if missing := [key for key in required if key not in found]:
        raise InvalidProblem(f"the problem has no {missing[0]!r}; its fields are {expected}")
    if unknown := [key for key in found if key not in required + optional]:
        raise InvalidProblem(f"unknown field {unknown[0]!r}; the fields are {expected}")
    return found
