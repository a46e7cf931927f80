"""Reading steps that are written as JSON."""

import json
import re

from aot_chain import reading, templates
from aot_chain.notations.numbered import (
    FENCE,
    Heading,
    Item,
    Loose,
    Numbered,
    Prose,
    Written,
    is_below,
    numbered_line,
)
from aot_chain.notations.scanner import Scanner

_MARKUP = re.compile(r"(?:\s*[-*] )?[\s`*]*(?:json\b *)?")
_BEFORE_AN_OBJECT = re.compile(r'(?:[^{\[]{0,40}[:.)–—-])?[-\s`*]*(?=\{\s*(?:["}]|$))')
_LITERAL = re.compile(r'[\["]|-?[0-9]|(?:true|false|null)\b')


class JsonReader:
    """A step is one JSON value, after its number or below it. With any words, it is only spoken
    of: no rule tells "Monday:" from "Never:"."""

    def __init__(self, objects_only: bool) -> None:
        self._objects_only = objects_only
        self._lone: Heading | None = None
        """A number with nothing after it, while its value may come."""
        self._value: _Value | None = None
        self._above: Numbered | None = None

    def feed(self, line: str) -> list[Item]:
        found, is_fence = numbered_line(line), FENCE.fullmatch(line)
        if self._value and not found and not is_fence:
            self._value.lines.append(line)
            self._value.add(line)
            return self._decode(self._value)
        if is_fence:
            return self.flush() if self._value else []
        if found:
            items, above = self.flush(), self._above
            if above and is_below(line, above):  # It is in a list below that step.
                return [*items, Heading(found.number, line)]
            self._above = found
            if text := self._value_in(found.rest):
                return items + self._decode(_Value(found.number, text, [line]))
            if found.rest and not FENCE.fullmatch(found.rest):
                self._above = None
                return [*items, Heading(found.number, line)]
            self._lone = Heading(found.number, line)
            return items
        self._above = self._above if line[:1] in " \t" else None
        if (lone := self._lone) and (text := self._value_in(line)):
            self._lone = None
            return self._decode(_Value(lone.number, text, [lone.line, line]))
        if lone and not line.strip():
            return []
        if label := _BEFORE_AN_OBJECT.match(line):
            return self.flush() + self._decode(_Value(None, line[label.end() :], [line]))
        return [*self.flush(), Prose(line)]

    def flush(self) -> list[Item]:
        """Also called when the next number comes."""
        lone, value, self._lone, self._value = self._lone, self._value, None, None
        if value:
            return value.unreadable(templates.text("plan_broken_json"))
        return [lone] if lone else []

    def _value_in(self, line: str) -> str | None:
        text = _MARKUP.sub("", line, count=1)
        opens = text.startswith("{") or (_LITERAL.match(text) and not self._objects_only)
        return text if opens else None

    def _decode(self, value: "_Value") -> list[Item]:
        items = value.items()
        self._value = value if items is None else None
        return items or []


class _Value:
    """A JSON value that may still be growing. With no number, it is not a step."""

    def __init__(self, number: int | None, text: str, lines: list[str]) -> None:
        self.number, self.lines = number, lines
        self._scanner, self._texts = Scanner(), list[str]()
        self.add(text)

    @property
    def text(self) -> str:
        return "\n".join(self._texts)

    def add(self, line: str) -> None:
        self._texts.append(line)
        list(self._scanner.feed(line + "\n"))

    def unreadable(self, fault: str) -> list[Item]:
        if self.number is None:
            return [Loose(None, self.lines)]
        return [Written(self.number, self.text, self.lines, fault)]

    def items(self) -> list[Item] | None:
        """None while more lines could complete it."""
        data, end = self._scanner.data, self._scanner.end
        if end is None and not (self._scanner.is_broken or self._scanner.in_string):
            return None
        text, tail = self.text[:end], self.text[end:]
        if self._scanner.has_bad_escape:
            return self.unreadable(templates.text("bad_escape"))
        if end is None or not _is_strict(text):
            return self.unreadable(templates.text("plan_broken_json"))
        if self.number is None:
            return [Loose(data, self.lines)]
        if tail.strip("`*.,; \t"):
            return self.unreadable(templates.text("plan_runs_on"))
        return [Written(self.number, text, self.lines)]


def _is_strict(text: str) -> bool:
    """Whether every reader of JSON would take it, and its size is within our limits."""
    try:
        reading.check_size(data := json.loads(text), "the step")
        json.dumps(data, allow_nan=False, ensure_ascii=False).encode()
    except ValueError:
        return False
    return True
