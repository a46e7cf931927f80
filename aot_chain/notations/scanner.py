"""An incremental JSON parser that reports each value, with its location, as soon as it closes.

No library parser says where a value starts, or tells a closed number from one that may still grow.
`Scanner` keeps a stack of the open containers, and the kind of token that it expects next. Fed
`{"a": ["x", 1`, it yields "x" at `("a", 0)`, and waits. Fed `2]}`, it yields 12 at `("a", 1)`, then
the list, and then the object.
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
"""Marks an absent value. None cannot do so, because it is JSON's null."""
CONTAINERS = frozenset({dict, list})
MAX_DEPTH = 100
_LONGEST_WORD = 5000
_SPACE = re.compile(r"[ \t\r\n]*")
_WORD = re.compile(r"[\w.+-]+")
_IN_STRING = re.compile(r'(?:[^"\\]++|\\.)*+', re.DOTALL)
_LINE_OPENER = re.compile(r"(?:^[ \t]*|```(?:json)?[ \t]*)(?=[\[{])", re.MULTILINE | re.IGNORECASE)
_TRAILING_PROSE = re.compile(r"^(?!\s*</\w+>\s*$).*[\w\[{]")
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
    """A complete JSON value, with its location in the document and its offsets in the text."""

    location: Location
    data: Any
    start: int
    end: int


class _OpenContainer(NamedTuple):
    location: Location
    data: Any
    start: int


class Scanner:
    """Parses one JSON value from pieces of text. Invalid JSON sets `is_broken`, without raising."""

    def __init__(self) -> None:
        self.data: Any = None
        """The value so far: all that has closed, in the containers that have opened."""
        self.end: int | None = None
        """The offset just after the top-level value, or None until that value has closed."""
        self.is_broken = False
        self.is_too_deep = False
        self.has_bad_escape = False
        self._stack: list[_OpenContainer] = []
        self._expects = "value"
        self._key = ""
        self._string: list[str] | None = None
        self._token_start = 0
        self._offset = 0
        self.rest = ""
        """The text from `_offset` on, not yet parsed: a partial token, or what follows the JSON."""

    @property
    def in_string(self) -> bool:
        return self._string is not None

    @property
    def in_key(self) -> bool:
        return self.in_string and self._expects.startswith("key")

    def feed(self, text: str) -> Iterator[Value]:
        """Parse more text, and yield each value that closes. A number needs a character after."""
        text = self.rest + text
        at = 0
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
        self.rest = text[at:]
        self._offset += at

    def _token(self, text: str, at: int) -> tuple[int, Value | None]:
        """Read one token at `at`. Return the next position, and the value that closed, if any."""
        if self._string is not None:
            return self._continue_string(self._string, text, at)
        if (at := _SPACE.match(text, at).end()) == len(text):  # type: ignore[union-attr]
            return at, None
        self._token_start = self._offset + at
        char = text[at]
        expects = self._expects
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
                return at, None  # The number or the word may continue in the next piece.
            data, length = _DECODER.raw_decode(word[0])
            return at + length, self._close(self._add(data), data, self._token_start, at + length)
        else:
            raise ValueError(char)
        return at + 1, None

    def _continue_string(self, pieces: list[str], text: str, at: int) -> tuple[int, Value | None]:
        end = _IN_STRING.match(text, at).end()  # type: ignore[union-attr]
        pieces.append(text[at:end])
        if text[end : end + 1] != '"':  # The string continues in a later piece of text.
            return end, None
        data = _DECODER.decode("".join(pieces) + '"')
        self._string = None
        if self._expects.startswith("key"):
            self._key = data
            self._expects = "colon"
            return end + 1, None
        return end + 1, self._close(self._add(data), data, self._token_start, end + 1)

    def _add(self, data: Any) -> Location:
        """Put a value into the innermost open container, and return its location."""
        if not self._stack:
            self.data = data
            return ()
        location, parent, _ = self._stack[-1]
        if isinstance(parent, list):
            parent.append(data)
            return (*location, len(parent) - 1)
        if self._key in parent and (parent[self._key] != data or isinstance(data, dict | list)):
            raise ValueError("a key has two values, and other parsers would silently keep the last")
        parent[self._key] = data
        return (*location, self._key)

    def _open(self, data: dict[str, Any] | list[Any]) -> None:
        if len(self._stack) == MAX_DEPTH:
            self.is_too_deep = True
            raise ValueError("too deep")
        self._stack.append(_OpenContainer(self._add(data), data, self._token_start))
        self._expects = "key or end" if isinstance(data, dict) else "value or end"

    def _close(self, location: Location, data: Any, start: int, end: int) -> Value:
        self._expects = "comma or end"
        if not self._stack:
            self.end = self._offset + end
        return Value(location, data, start, self._offset + end)


def scan(text: str) -> tuple[Scanner, list[Value]]:
    """Scan a whole text. Return the scanner, and the values that closed."""
    scanner = Scanner()
    return scanner, list(scanner.feed(text))


def only_value(text: str) -> Any:
    """Return the value of a text that is exactly one JSON value, or else `MISSING`."""
    scanner = scan(text + "\n")[0]
    return scanner.data if scanner.end and not scanner.rest.strip() else MISSING


def first_value(text: str) -> tuple[Scanner, list[Value]]:
    """Scan a text from its first `{` or `[`. Return the scanner and the values that closed."""
    bracket = _BRACKET.search(text)
    return scan(text[bracket.start() :] if bracket else text)


def offered_json(reply: str, kind: type | UnionType) -> Any:
    """Return the JSON value of type `kind` that a reply gives as its answer, on lines of its own.

    JSON inside a sentence is never the answer. Returns `MISSING` if there is no answer or it is
    ambiguous: the reply offers different values, or its prose has an object with the same key.
    """
    found: list[Any] = []
    prose: list[str] = []
    at = 0
    while opener := _LINE_OPENER.search(reply, at):
        prose.append(reply[at : opener.end()])
        scanner = Scanner()
        at = opener.end()
        while scanner.end is None and not scanner.is_broken and at < len(reply):
            newline = reply.find("\n", at)
            line = reply[at:] if newline == -1 else reply[at : newline + 1]
            list(scanner.feed(line))
            at += len(line)
        if isinstance(scanner.data, kind):
            is_alone = scanner.end and not _TRAILING_PROSE.search(scanner.rest)
            found.append(scanner.data if is_alone else MISSING)
    value = found[0] if found else MISSING
    mentioned = _KEY.findall("".join(prose) + reply[at:])
    has_rival = isinstance(value, dict) and not value.keys().isdisjoint(mentioned)
    return MISSING if has_rival or any(other != value for other in found) else value


def format_location(location: Location) -> str:
    """Format a location as a path such as `days[2].city`. The whole document is `$`."""
    steps = (f"[{key}]" if isinstance(key, int) else f".{key}" for key in location)
    return "".join(steps).removeprefix(".") or "$"


def value_at(data: Any, location: Location) -> Any:
    """Return the value at a location in JSON data, or `MISSING` if there is none."""
    for key in location:
        if isinstance(data, list) and isinstance(key, int) and key < len(data):
            data = data[key]
        else:
            data = data.get(key, MISSING) if isinstance(data, dict) else MISSING
    return data
