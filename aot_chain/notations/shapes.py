"""The text of one step as it grows: how it opens, when it is whole, and where it could differ."""

import re
from typing import Any

from aot_chain.notations.numbered import numbered_line
from aot_chain.notations.openings import BRACE, opening_of
from aot_chain.notations.scanner import scan

_MARKED = re.compile(r' *"[^\n]*(?=\n)|\s*(`{3,})[^`\n]*\n.*?^\s*\1', re.DOTALL | re.MULTILINE)
_NEXT_LINE = re.compile(r"\n(?=\S)(.*\n?)")
_SCALAR_TOKEN = re.compile(r" ?(-|[0-9]+|true|false|null)")
_AFTER_A_VALUE = (",", "}", "]", "\n")


def shape_of(schema: dict[str, Any] | None) -> "Shape":
    return Shape() if schema is None else JsonShape(schema)


class Shape:
    """A step of plain text. Each `text` is what follows its number and full stop."""

    opener = ""
    """What every step begins with. It holds no value."""
    listed: tuple[str, ...] = ()
    """Every step that there is, where the schema lists them."""

    def completions(self, text: str) -> list[str]:
        """Those of the listed steps that begin like this. Spaces aside."""
        start = "".join(text.split())
        return [step for step in self.listed if "".join(step.split()).startswith(start)]

    def whole(self, text: str) -> str | None:
        """The step, once the text holds all of it. A bare one ends only at the next number, so
        any other line comes with it, for the reader to refuse."""
        if marked := _MARKED.match(text):
            return marked[0]
        if text.lstrip().startswith("`" * 3) or not (below := _NEXT_LINE.search(text)):
            return None
        if numbered_line(below[1]):
            return text[: below.start()]
        return text if below[1].endswith("\n") or len(below[1]) > len("**Step 100:**") else None

    def is_over(self, text: str) -> bool:
        return self.is_astray(text) or self.whole(text) is not None

    def is_astray(self, text: str) -> bool:
        """Whether it opens as no step does, like a copy of the schema."""
        return False

    def fork(self, text: str, written: str, other: str) -> str | None:
        """The text with another token next, if that would change a value and not just the form."""
        return text + other if _is_within_a_line(other) else None

    def is_at_a_value(self, text: str) -> bool:
        return False


class JsonShape(Shape):
    def __init__(self, schema: dict[str, Any]) -> None:
        opening = self._opening = opening_of(schema)
        self.opener = opening.text
        if "{" not in opening.text:
            self.listed = opening.starts
        elif len(opening.fields) == 1:
            self.listed = tuple(start + "}" for start in opening.starts)

    def whole(self, text: str) -> str | None:
        """An object is closed after its last field, or a small model would make up more. A listed
        step is whole once the model has told it from all others."""
        if text.removeprefix(self.opener).strip(' "') and len(only := self.completions(text)) == 1:
            return only[0]
        (scanner, values), fields = scan(text), self._opening.fields
        closed = [value for value in values if len(value.location) == 1][: len(fields)]
        if fields and {value.location[0] for value in closed} == set(fields):
            return text[: closed[-1].end] + "}"
        if scanner.is_broken or (scanner.in_string and text.endswith("\n")):
            return text.rstrip()  # No JSON any more, so there is no use waiting.
        return None if scanner.end is None else text[: scanner.end]

    def is_astray(self, text: str) -> bool:
        if self.listed and scan(text)[0].in_string:
            return not self.completions(text)
        return self.opener == BRACE and not self._opening.admits_name(text.partition("{")[2])

    def fork(self, text: str, written: str, other: str) -> str | None:
        scanner, opening = scan(text)[0], self._opening
        token = (_other_characters if scanner.in_string else _other_scalar)(text, written, other)
        if token is None or self.is_astray(text + token) or not opening.admits(text + token):
            return None
        if scanner.in_key:  # A name is a choice only where steps differ in them.
            name = text[text.rindex('"') :] + token
            return text + token if not opening.fields and opening.admits_name(name) else None
        return text + token

    def is_at_a_value(self, text: str) -> bool:
        return text.endswith(":") and not scan(text)[0].in_string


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


def is_whole_object(reply: str) -> bool:
    """We hang up there, because a grammar lets a model pad it with white space."""
    return reply.rstrip().endswith("}") and reply.lstrip()[0] == "{" and bool(scan(reply)[0].end)
