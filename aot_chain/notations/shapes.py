"""The text of one step as it grows: how it opens, when it is whole, and where it could differ."""

import json
import re
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

from aot_chain.notations.openings import BRACE, opening_of

_BLOCK = re.compile(r"[^`]*(`{3,})[^`\n]*\n.*?^\s*\1", re.DOTALL | re.MULTILINE)
_SCALAR_TOKEN = re.compile(r" ?(-|[0-9]+|true|false|null)")
_AFTER_A_VALUE = (",", "}", "]", "\n")


class Shape(Protocol):
    """Each `text` is what follows the step's number and full stop."""

    @property
    def opener(self) -> str:
        """What every step begins with. It holds no value."""

    def whole(self, text: str) -> str | None:
        """The step, once the text holds all of it."""

    def is_astray(self, text: str) -> bool:
        """Whether it opens with a field that no step has, as a copy of the schema does."""

    def fork(self, text: str, written: str, other: str) -> str | None:
        """The text with another token next, if that would change a value and not just the form."""

    def is_at_a_value(self, text: str) -> bool:
        """Whether the text ends where a field's value is due."""


def shape_of(schema: dict[str, Any] | None) -> Shape:
    return TextShape() if schema is None else JsonShape(schema)


class TextShape:
    opener = ""

    def whole(self, text: str) -> str | None:
        """Its line or, where that only opens a block, the block too."""
        first, newline, below = text.partition("\n")
        if not newline:
            return None
        if first.strip() and "```" not in first and not first.rstrip().endswith(":"):
            return first
        closed = _BLOCK.match(text)
        may_be_block = "```" in first or "```".startswith(below.lstrip()[:3])
        return closed[0] if closed else None if may_be_block else first

    def is_astray(self, text: str) -> bool:
        return False

    def fork(self, text: str, written: str, other: str) -> str | None:
        return text + other if _is_within_a_line(other) else None

    def is_at_a_value(self, text: str) -> bool:
        return False


class _Scan(NamedTuple):
    in_string: bool
    in_key: bool
    field_ends: list[int]
    """Where each of the outermost object's values ends."""
    end: int | None


def _scan(text: str) -> _Scan:
    opened: list[str] = []
    in_string = escaped = in_key = False
    field_ends: list[int] = []
    in_field = False
    for at, char in enumerate(text):
        outermost = opened == ["{"]
        if in_string:
            in_string, escaped = escaped or char != '"', not escaped and char == "\\"
            if not in_string and not opened:
                return _Scan(False, False, field_ends, at + 1)
            if not in_string and outermost and in_field:
                field_ends, in_field = [*field_ends, at + 1], False
        elif char == '"':
            in_string = True
        elif char in "{[":
            opened, in_key = [*opened, char], char == "{"
        elif char == ":":
            in_key, in_field = False, in_field or outermost
        elif char in ",}]":
            if outermost and in_field:
                field_ends, in_field = [*field_ends, at], False
            if char != ",":
                opened = opened[:-1]
                if not opened:
                    return _Scan(False, False, field_ends, at + 1)
            in_key = char == "," and opened[-1:] == ["{"]
        elif char == "\n" and not opened and text[:at].strip():
            return _Scan(False, False, field_ends, at)
    return _Scan(in_string, in_key, field_ends, None)


class JsonShape:
    def __init__(self, schema: dict[str, Any]) -> None:
        self._opening = opening_of(schema)
        self.opener = self._opening.text

    def whole(self, text: str) -> str | None:
        """An object is closed after its last field, or a small model would make up more."""
        scan, fields = _scan(text), self._opening.fields
        if fields and len(scan.field_ends) >= len(fields):
            step = text[: scan.field_ends[len(fields) - 1]] + "}"
            with suppress(ValueError, RecursionError):
                if set(json.loads(step)) == set(fields):
                    return step
        if scan.in_string and text.endswith("\n"):  # No JSON any more, so there is no use waiting.
            return text.rstrip()
        return None if scan.end is None else text[: scan.end]

    def is_astray(self, text: str) -> bool:
        return self.opener == BRACE and not self._opening.admits_name(text.partition("{")[2])

    def fork(self, text: str, written: str, other: str) -> str | None:
        scan, opening = _scan(text), self._opening
        token = (_other_characters if scan.in_string else _other_scalar)(text, written, other)
        if token is None or self.is_astray(text + token) or not opening.admits(text + token):
            return None
        if scan.in_string and scan.in_key:  # A name is a choice only where steps differ in them.
            name = text[text.rindex('"') :] + token
            return text + token if not opening.fields and opening.admits_name(name) else None
        return text + token

    def is_at_a_value(self, text: str) -> bool:
        return text.endswith(":") and not _scan(text).in_string


def _other_scalar(text: str, written: str, other: str) -> str | None:
    """Another number or constant, or the same number ending sooner or later."""
    if _SCALAR_TOKEN.fullmatch(written) and _SCALAR_TOKEN.fullmatch(other):
        return other
    if not text[-1:].isdigit():
        return None
    ends = _AFTER_A_VALUE if text.lstrip().startswith(("{", "[")) else "\n"
    if written.isdigit() and other.startswith(ends):
        return other[0]
    return other if other.isdigit() and written.startswith(ends) else None


def _other_characters(text: str, written: str, other: str) -> str | None:
    """Inside a string."""
    if not _is_within_a_line(other) or "\\" in other or text.endswith("\\"):
        return None
    if '"' in other:  # However a token closes the string, the value is the same.
        return '"' if other.startswith('"') and not written.startswith('"') else None
    return None if text.endswith('"') and other.startswith(" ") else other


def _is_within_a_line(token: str) -> bool:
    return bool(token.strip()) and "\n" not in token
