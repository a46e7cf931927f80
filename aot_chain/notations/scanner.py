"""JSON as it is written: each value with its location and its offsets, as soon as it closes.

No parser in a library says where a value starts, or tells a closed number from an open one.
"""

import json
import math
import re
from collections.abc import Iterator
from types import UnionType
from typing import Any, NamedTuple

Location = tuple[str | int, ...]
"""The keys and indices that lead to a value."""

MISSING: Any = object()
CONTAINERS = frozenset({dict, list})
MAX_DEPTH = 100
_LONGEST_WORD = 5000
_SPACE = re.compile(r"[ \t\r\n]*")
_WORD = re.compile(r"[\w.+-]+")
_IN_STRING = re.compile(r'(?:[^"\\]++|\\.)*+', re.DOTALL)
_LINE_OPENER = re.compile(r"(?:^[ \t]*|```(?:json)?[ \t]*)(?=[\[{])", re.MULTILINE | re.IGNORECASE)
_AFTERWORDS = re.compile(r"^(?!\s*</\w+>\s*$).*[\w\[{]")
_KEY = re.compile(r'\{\s*"([^"]*)"\s*:')
_BRACKET = re.compile(r"[\[{]")


def finite_number(text: str) -> float:
    """Read a number. Python would also read NaN and Infinity, which pass any bounds or none."""
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a JSON number")
    return number


# As in LangChain's parsers, a string may hold a newline.
_DECODER = json.JSONDecoder(strict=False, parse_float=finite_number, parse_constant=finite_number)


class Value(NamedTuple):
    location: Location
    data: Any
    start: int
    end: int


class _Open(NamedTuple):
    location: Location
    data: Any
    start: int


class Scanner:
    """Reads one value. What follows it is left alone."""

    def __init__(self) -> None:
        self.data: Any = None
        """The value so far: all that has closed, in the containers that have opened."""
        self.end: int | None = None
        self.is_broken = self.is_too_deep = self.has_bad_escape = False
        self._stack: list[_Open] = []
        self._expects = "value"
        self._key = ""
        self._string: list[str] | None = None
        self._start = self._offset = 0
        self.rest = ""

    @property
    def in_string(self) -> bool:
        return self._string is not None

    @property
    def in_key(self) -> bool:
        return self.in_string and self._expects.startswith("key")

    def feed(self, text: str) -> Iterator[Value]:
        """A number closes at the character after it."""
        text, at = self.rest + text, 0
        try:
            while self.end is None and not self.is_broken:
                before = at
                at, value = self._token(text, at)
                if value:
                    yield value
                if at == before:
                    break
        except ValueError:
            self.is_broken = True
            self.has_bad_escape = self.in_string  # Nothing else can be wrong inside a string.
        self.rest, self._offset = text[at:], self._offset + at

    def _token(self, text: str, at: int) -> tuple[int, Value | None]:
        if self._string is not None:
            return self._in_string(self._string, text, at)
        if (at := _SPACE.match(text, at).end()) == len(text):  # type: ignore[union-attr]
            return at, None
        self._start, char, expects = self._offset + at, text[at], self._expects
        inside = self._stack[-1].data if self._stack else None
        if char == '"' and expects.startswith(("key", "value")):
            self._string = [char]
        elif char == ":" and expects == "colon":
            self._expects = "value"
        elif char == "," and expects == "comma or end":
            self._expects = "key" if isinstance(inside, dict) else "value"
        elif char == ("}" if isinstance(inside, dict) else "]") and expects.endswith("end"):
            return at + 1, self._close(*self._stack.pop(), at + 1)
        elif char in "{[" and expects.startswith("value"):
            self._open({} if char == "{" else [])
        elif expects.startswith("value") and (word := _WORD.match(text, at)):
            if word.end() == len(text) and len(word[0]) < _LONGEST_WORD:
                return at, None
            data, length = _DECODER.raw_decode(word[0])
            return at + length, self._close(self._add(data), data, self._start, at + length)
        else:
            raise ValueError(char)
        return at + 1, None

    def _in_string(self, pieces: list[str], text: str, at: int) -> tuple[int, Value | None]:
        end = _IN_STRING.match(text, at).end()  # type: ignore[union-attr]
        pieces.append(text[at:end])
        if text[end : end + 1] != '"':
            return end, None
        data, self._string = _DECODER.decode("".join(pieces) + '"'), None
        if self._expects.startswith("key"):
            self._key, self._expects = data, "colon"
            return end + 1, None
        return end + 1, self._close(self._add(data), data, self._start, end + 1)

    def _add(self, data: Any) -> Location:
        if not self._stack:
            self.data = data
            return ()
        location, parent, _ = self._stack[-1]
        if isinstance(parent, list):
            parent.append(data)
            return (*location, len(parent) - 1)
        if self._key in parent and (parent[self._key] != data or isinstance(data, dict | list)):
            raise ValueError("of two values for one key, JSON would keep the last and say nothing")
        parent[self._key] = data
        return (*location, self._key)

    def _open(self, data: dict[str, Any] | list[Any]) -> None:
        if len(self._stack) == MAX_DEPTH:
            self.is_too_deep = True
            raise ValueError("too deep")
        self._stack.append(_Open(self._add(data), data, self._start))
        self._expects = "key or end" if isinstance(data, dict) else "value or end"

    def _close(self, location: Location, data: Any, start: int, end: int) -> Value:
        self._expects = "comma or end"
        if not self._stack:
            self.end = self._offset + end
        return Value(location, data, start, self._offset + end)


def scan(text: str) -> tuple[Scanner, list[Value]]:
    scanner = Scanner()
    return scanner, list(scanner.feed(text))


def only_value(text: str) -> Any:
    """The value that a text is all of, or else `MISSING`."""
    scanner = scan(text + "\n")[0]
    return scanner.data if scanner.end and not scanner.rest.strip() else MISSING


def first_value(text: str) -> tuple[Scanner, list[Value]]:
    """From the first bracket on."""
    return scan(text[bracket.start() :] if (bracket := _BRACKET.search(text)) else text)


def offered(reply: str, kind: type | UnionType) -> Any:
    """The one value of that kind that stands on lines of its own. `MISSING` if there is none, or
    if another may be meant. JSON that a sentence mentions is never the one."""
    found, rest, at = list[Any](), list[str](), 0
    while opener := _LINE_OPENER.search(reply, at):
        rest.append(reply[at : opener.end()])
        scanner, at = Scanner(), opener.end()
        while scanner.end is None and not scanner.is_broken and at < len(reply):
            line = reply[at : reply.find("\n", at) + 1 or None]
            list(scanner.feed(line))
            at += len(line)
        if isinstance(scanner.data, kind):
            is_alone = scanner.end and not _AFTERWORDS.search(scanner.rest)
            found.append(scanner.data if is_alone else MISSING)
    value, mentioned = found[0] if found else MISSING, _KEY.findall("".join(rest) + reply[at:])
    has_rival = isinstance(value, dict) and not value.keys().isdisjoint(mentioned)
    return MISSING if has_rival or any(other != value for other in found) else value


def spelt(location: Location) -> str:
    """As in `days[2].city`. The whole is `$`."""
    steps = (f"[{key}]" if isinstance(key, int) else f".{key}" for key in location)
    return "".join(steps).removeprefix(".") or "$"


def value_at(data: Any, location: Location) -> Any:
    """`MISSING` where there is none."""
    for key in location:
        if isinstance(data, list) and isinstance(key, int) and key < len(data):
            data = data[key]
        else:
            data = data.get(key, MISSING) if isinstance(data, dict) else MISSING
    return data
