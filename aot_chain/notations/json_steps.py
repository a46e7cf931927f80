"""Parsing a reply whose steps are JSON values.

A model mixes its steps with prose, Markdown and JSON that it only talks about. So a step is only
one JSON value, either straight after its number or below a number that is alone on its line:

    1. {"day": "Mon"}           a step
    2.
    {"day": "Tue"}              a step, whose JSON may span several lines
    3. Never: {"day": "Wed"}    not a step

A value that follows any words is only being mentioned, because no rule can tell a harmless label
such as "Monday:" from "Never:".
"""

import json
import re

from aot_chain import reading, templates
from aot_chain.notations.numbered import (
    FENCE,
    Heading,
    Item,
    Numbered,
    Prose,
    Unnumbered,
    Written,
    is_below,
    numbered_line,
)
from aot_chain.notations.scanner import Scanner

_MARKUP = re.compile(r"(?:\s*[-*] )?[\s`*]*(?:json\b *)?")
_BEFORE_AN_OBJECT = re.compile(r'(?:[^{\[]{0,40}[:.)–—-])?[-\s`*]*(?=\{\s*(?:["}]|$))')
_LITERAL = re.compile(r'[\["]|-?[0-9]|(?:true|false|null)\b')


class JsonReader:
    """A `Reader` for steps that are JSON. With `objects_only`, other values are not steps."""

    def __init__(self, objects_only: bool) -> None:
        self._objects_only = objects_only
        self._lone_number: Heading | None = None
        """A number that was alone on its line, and whose value may follow below."""
        self._value: _PendingValue | None = None
        """The JSON value that is being read, if it needs more lines."""
        self._last_step: Numbered | None = None
        """The latest step's line, as long as an indented list could still belong to that step."""

    def feed(self, line: str) -> list[Item]:
        numbered = numbered_line(line)
        is_fence = FENCE.fullmatch(line)
        if self._value and not numbered and not is_fence:
            self._value.lines.append(line)
            self._value.add(line)
            return self._decode(self._value)
        if is_fence:
            return self.flush() if self._value else []
        if numbered:
            return self._feed_numbered(numbered, line)
        return self._feed_unnumbered(line)

    def _feed_numbered(self, numbered: Numbered, line: str) -> list[Item]:
        items = self.flush()
        if self._last_step and is_below(line, self._last_step):  # It is in a nested list.
            return [*items, Heading(numbered.number, line)]
        self._last_step = numbered
        if text := self._value_in(numbered.rest):
            return items + self._decode(_PendingValue(numbered.number, text, [line]))
        if numbered.rest and not FENCE.fullmatch(numbered.rest):
            self._last_step = None
            return [*items, Heading(numbered.number, line)]
        self._lone_number = Heading(numbered.number, line)
        return items

    def _feed_unnumbered(self, line: str) -> list[Item]:
        if line and not line.startswith((" ", "\t")):
            self._last_step = None
        lone = self._lone_number
        if lone and (text := self._value_in(line)):
            self._lone_number = None
            return self._decode(_PendingValue(lone.number, text, [lone.line, line]))
        if lone and not line.strip():
            return []
        if label := _BEFORE_AN_OBJECT.match(line):
            return self.flush() + self._decode(_PendingValue(None, line[label.end() :], [line]))
        return [*self.flush(), Prose(line)]

    def flush(self) -> list[Item]:
        """Return the unfinished value or lone number, when the reply ends or a new item begins."""
        lone = self._lone_number
        value = self._value
        self._lone_number = None
        self._value = None
        if value:
            return value.unreadable(templates.text("plan_broken_json"))
        return [lone] if lone else []

    def _value_in(self, line: str) -> str | None:
        """Return a line without its leading Markdown if a step's JSON starts there, else None."""
        text = _MARKUP.sub("", line, count=1)
        opens = text.startswith("{") or (_LITERAL.match(text) and not self._objects_only)
        return text if opens else None

    def _decode(self, value: "_PendingValue") -> list[Item]:
        """Return what a finished value parses to, as a list of one.

        If the value is unfinished, keep it for the next line and return an empty list.
        """
        items = value.items()
        if items is None:
            self._value = value
            return []
        self._value = None
        return items


class _PendingValue:
    """A JSON value that may continue on later lines. If `number` is None, it is not a step."""

    def __init__(self, number: int | None, text: str, lines: list[str]) -> None:
        self.number = number
        self.lines = lines
        self._scanner = Scanner()
        self._texts: list[str] = []
        self.add(text)

    @property
    def text(self) -> str:
        return "\n".join(self._texts)

    def add(self, line: str) -> None:
        self._texts.append(line)
        list(self._scanner.feed(line + "\n"))

    def unreadable(self, fault: str) -> list[Item]:
        """Return this value as a malformed step, in a list of one. `fault` says what is wrong.

        A value with no step number becomes an `Unnumbered` with no data instead.
        """
        if self.number is None:
            return [Unnumbered(None, self.lines)]
        return [Written(self.number, self.text, self.lines, fault)]

    def items(self) -> list[Item] | None:
        """Return this value as a list of one `Written` or `Unnumbered`, or None if incomplete."""
        data = self._scanner.data
        end = self._scanner.end
        if end is None and not (self._scanner.is_broken or self._scanner.in_string):
            return None
        text = self.text[:end]
        tail = self.text[end:]
        if self._scanner.has_bad_escape:
            return self.unreadable(templates.text("bad_escape"))
        if end is None or not _is_strict(text):
            return self.unreadable(templates.text("plan_broken_json"))
        if self.number is None:
            return [Unnumbered(data, self.lines)]
        if tail.strip("`*.,; \t"):
            return self.unreadable(templates.text("plan_runs_on"))
        return [Written(self.number, text, self.lines)]


def _is_strict(text: str) -> bool:
    """Return whether a text is JSON that any parser would accept, and is within our size limits."""
    try:
        data = json.loads(text)
        reading.check_size(data, "the step")
        json.dumps(data, allow_nan=False, ensure_ascii=False).encode()
    except ValueError:
        return False
    return True
