"""Following the text of a single step while a model writes it, token by token.

In step-by-step mode the search asks for one step at a time. It needs to know what to prefill, when
to cancel the stream, and which of the model's alternative tokens would give a different step. A
`Shape` answers these questions from the step's schema.

For example, if a step is an object whose only field is the integer `hour`:

    opener                           is ` {"hour":`
    whole(' {"hour": 10, "wh')       is ` {"hour": 10}`, so the invented field is cut off
    fork(' {"hour": 1', "0", "1")    is ` {"hour": 11`, which is a different value
    fork(' {"hour": 10', "}", " ")   is None, because only the layout would differ
"""

import re
from typing import Any

from aot_chain.notations.numbered import numbered_line
from aot_chain.notations.openings import BRACE, opening_of
from aot_chain.notations.scanner import scan

_DELIMITED_STEP = re.compile(
    r' *"[^\n]*(?=\n)|\s*(`{3,})[^`\n]*\n.*?^\s*\1', re.DOTALL | re.MULTILINE
)
"""A text step whose end is clear: a line that starts with a quote, or a fenced block."""
_NEXT_LINE = re.compile(r"\n(?=\S)(.*\n?)")
_LONGEST_LABEL = len("**Step 100:**")
_SCALAR_TOKEN = re.compile(r" ?(-|[0-9]+|true|false|null)")
_AFTER_A_VALUE = (",", "}", "]", "\n")


def shape_of(schema: dict[str, Any] | None) -> "Shape":
    return Shape() if schema is None else JsonShape(schema)


class Shape:
    """The shape of a plain-text step, and the base class for other shapes.

    In each method, `text` is what has been written after the step's number and full stop.
    """

    opener = ""
    """The text that every step begins with. It includes no value."""
    listed: tuple[str, ...] = ()
    """Every possible step, if the schema lists them all."""

    def completions(self, text: str) -> list[str]:
        """Return the listed steps that begin with `text`, ignoring white space."""
        start = "".join(text.split())
        return [step for step in self.listed if "".join(step.split()).startswith(start)]

    def whole(self, text: str) -> str | None:
        """Return the step's text if `text` contains all of it, or None if more is needed.

        A step without quotes ends only at the next numbered line. If any other line follows, it is
        returned with the step, so that the reader can refuse the step as ambiguous.
        """
        if delimited := _DELIMITED_STEP.match(text):
            return delimited[0]
        if text.lstrip().startswith("```"):  # The fenced block has not closed yet.
            return None
        below = _NEXT_LINE.search(text)
        if not below:
            return None
        next_line = below[1]
        if numbered_line(next_line):
            return text[: below.start()]
        may_become_numbered = not next_line.endswith("\n") and len(next_line) <= _LONGEST_LABEL
        return None if may_become_numbered else text

    def is_over(self, text: str) -> bool:
        """Return whether to stop reading, because the step is complete or cannot be valid."""
        return self.is_astray(text) or self.whole(text) is not None

    def is_astray(self, text: str) -> bool:
        """Return whether no step can begin with `text`, as when a model copies the schema."""
        return False

    def fork(self, text: str, written: str, other: str) -> str | None:
        """Return `text` continued with the token `other` in place of the token `written`.

        Returns None unless that would change a value, as opposed to only the layout.
        """
        return text + other if _is_within_a_line(other) else None

    def is_at_a_value(self, text: str) -> bool:
        """Return whether `text` ends just after a field's colon, so that a value comes next."""
        return False


class JsonShape(Shape):
    """The shape of a step that is JSON with a schema."""

    def __init__(self, schema: dict[str, Any]) -> None:
        opening = opening_of(schema)
        self._opening = opening
        self.opener = opening.text
        if "{" not in opening.text:
            self.listed = opening.starts
        elif len(opening.fields) == 1:
            self.listed = tuple(start + "}" for start in opening.starts)

    def whole(self, text: str) -> str | None:
        """Return the step's JSON text if `text` determines all of it, or None if more is needed.

        An object is closed after its last field, because a small model would invent more fields.
        A listed step is complete as soon as `text` matches no other listed step.
        """
        has_begun_value = bool(text.removeprefix(self.opener).strip(' "'))
        if has_begun_value:
            completions = self.completions(text)
            if len(completions) == 1:
                return completions[0]
        scanner, values = scan(text)
        fields = self._opening.fields
        closed = [value for value in values if len(value.location) == 1][: len(fields)]
        if fields and {value.location[0] for value in closed} == set(fields):
            return text[: closed[-1].end] + "}"
        if scanner.is_broken or (scanner.in_string and text.endswith("\n")):
            return text.rstrip()  # The text cannot become valid JSON, so there is no use waiting.
        return None if scanner.end is None else text[: scanner.end]

    def is_astray(self, text: str) -> bool:
        if self.listed and scan(text)[0].in_string:
            return not self.completions(text)
        return self.opener == BRACE and not self._opening.admits_name(text.partition("{")[2])

    def fork(self, text: str, written: str, other: str) -> str | None:
        scanner = scan(text)[0]
        opening = self._opening
        if scanner.in_string:
            token = _fork_in_string(text, written, other)
        else:
            token = _fork_in_scalar(text, written, other)
        if token is None or self.is_astray(text + token) or not opening.admits(text + token):
            return None
        if scanner.in_key:  # A field's name is a choice only if steps differ in their fields.
            name = text[text.rindex('"') :] + token
            if opening.fields or not opening.admits_name(name):
                return None
        return text + token

    def is_at_a_value(self, text: str) -> bool:
        return text.endswith(":") and not scan(text)[0].in_string


def _fork_in_scalar(text: str, written: str, other: str) -> str | None:
    """Return the text to append if `other` changes a number or a constant, or else None.

    The token may replace the value, or make a number end sooner or later than `written` does.
    """
    if _SCALAR_TOKEN.fullmatch(written) and _SCALAR_TOKEN.fullmatch(other):
        return other
    if not text[-1:].isdigit():
        return None
    ends = _AFTER_A_VALUE if text.lstrip().startswith(("{", "[")) else "\n"
    if written.isdigit() and other.startswith(ends):
        return other[0]
    return other if other.isdigit() and written.startswith(ends) else None


def _fork_in_string(text: str, written: str, other: str) -> str | None:
    """Return the text to append if `other` changes the string that is open in `text`, or None."""
    if not _is_within_a_line(other) or "\\" in other or text.endswith("\\"):
        return None
    if '"' in other:  # However a token closes the string, the value is the same.
        return '"' if other.startswith('"') and not written.startswith('"') else None
    return None if text.endswith('"') and other.startswith(" ") else other


def _is_within_a_line(token: str) -> bool:
    return bool(token.strip()) and "\n" not in token


def is_whole_object(reply: str) -> bool:
    """Return whether a reply is a complete JSON object.

    The stream is cancelled at that point, because a grammar lets a model pad with white space.
    """
    return reply.rstrip().endswith("}") and reply.lstrip()[0] == "{" and bool(scan(reply)[0].end)
