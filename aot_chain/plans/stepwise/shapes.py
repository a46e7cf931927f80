"""The text of one step as it grows: how it opens, when it is whole, and where it could differ."""

import re
from typing import Any, NamedTuple, Protocol

from aot_chain.plans.quoting import one_line
from aot_chain.plans.stepwise.openings import opening_of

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
        scan, opening = _scan(text), self._opening
        if opening.fields and len(scan.field_ends) >= len(opening.fields):
            step = text[: scan.field_ends[len(opening.fields) - 1]]
            if all(f"{one_line(name)}:" in step for name in opening.fields):
                return step + "}"
        if scan.end is not None:
            return text[: scan.end]
        is_no_json = scan.in_string and text.endswith("\n")
        has_foreign_field = self.opener and not opening.names_a_field and not opening.admits(text)
        return text.rstrip() if is_no_json or has_foreign_field else None  # No use waiting.

    def fork(self, text: str, written: str, other: str) -> str | None:
        scan = _scan(text)
        if not scan.in_string:
            token = _other_scalar(text, written, other)
        elif scan.in_key and (self._opening.names_a_field or self._opening.fields):
            token = None
        else:
            token = _other_characters(text, written, other)
        return text + token if token and self._opening.admits(text + token) else None

    def is_at_a_value(self, text: str) -> bool:
        return text.endswith(":") and not _scan(text).in_string


def _other_scalar(text: str, written: str, other: str) -> str | None:
    """Another number or constant, or the same number ending sooner or later."""
    if _SCALAR_TOKEN.fullmatch(written) and _SCALAR_TOKEN.fullmatch(other):
        return other
    if not text[-1:].isdigit():
        return None
    if written.isdigit() and other.startswith(_AFTER_A_VALUE):
        return other[0]
    return other if other.isdigit() and written.startswith(_AFTER_A_VALUE) else None


def _other_characters(text: str, written: str, other: str) -> str | None:
    """Inside a string."""
    if not _is_within_a_line(other) or "\\" in other or text.endswith("\\"):
        return None
    if '"' in other:  # However a token closes the string, the value is the same.
        return '"' if other.startswith('"') and not written.startswith('"') else None
    return None if text.endswith('"') and other.startswith(" ") else other


def _is_within_a_line(token: str) -> bool:
    return bool(token.strip()) and "\n" not in token
