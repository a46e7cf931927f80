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
    numbered_line,
)
from aot_chain.notations.scanner import Scanner

_OBJECT = re.compile(r'\{\s*(?:["}]|$)')
_FIRST_OBJECT = re.compile(r"\{(?!\w{1,20}\})")
_LABEL = re.compile(r'[-*#` ]*[^\s"{\[]+(?: [^\s"{\[]+){0,2}? ?[:.)–—-][\s`*]*(?=["{\[])')
_SCALAR = re.compile(r'(?:".*"|-?[0-9][-+.0-9eE]*|true|false|null)[`*. ]*')
_ANOTHER_VALUE = re.compile(r'^\s*,?\s*\[|^\s*,\s*"|\{\s*"|\s[0-9]+\.\s+[\[{]')


class JsonReader:
    """A step is one JSON value: after its number and any label, or on the lines below them."""

    def __init__(self, objects_only: bool) -> None:
        self._objects_only = objects_only
        self._held: Heading | None = None
        self._number: int | None = None
        """That of the latest heading, while its value has not come."""
        self._value: _Value | None = None

    def feed(self, line: str) -> list[Item]:
        found = numbered_line(line)
        if self._value and not found and not FENCE.fullmatch(line):
            self._value.lines.append(line)
            self._value.add(line)
            return self._decode(self._value)
        if found:
            return self.flush() + self._after_number(found, line)
        if FENCE.fullmatch(line):
            return self.flush() if self._value else []
        if not line.strip():
            return [] if self._held else [Prose(line)]
        return self._unnumbered(line)

    def flush(self) -> list[Item]:
        """Also called when the next number comes."""
        held, value, self._held, self._value = self._held, self._value, None, None
        if value:
            return value.unreadable(templates.text("plan_broken_json"))
        return [held] if held else []

    def _after_number(self, found: Numbered, line: str) -> list[Item]:
        start = self._start(found.rest)
        if start is None and (opening := _FIRST_OBJECT.search(found.rest)):
            start = opening.start()
        if start is None:
            self._held, self._number = Heading(found.number, line), found.number
            return []
        self._number = None
        return self._decode(_Value(found.number, found.rest[start:], [line]))

    def _unnumbered(self, line: str) -> list[Item]:
        start = self._start(line)
        if (
            start is not None
            and self._number is not None
            and (self._held or not line[:start].strip("-*` "))
        ):
            lines = [self._held.line, line] if self._held else [line]
            value, self._held, self._number = _Value(self._number, line[start:], lines), None, None
            return self._decode(value)
        items = self.flush()
        if start is not None and _OBJECT.match(line, start):
            return items + self._decode(_Value(None, line[start:], [line]))
        return [*items, Prose(line)]

    def _start(self, text: str) -> int | None:
        """Where a value begins that opens the text, or follows a short label."""
        at = len(text) - len(re.sub(r"^(?:\s*[-*] )?[\s`*]*(?:json\b *)?", "", text))
        is_literal = re.match(r'[\["]|-?[0-9]', text[at:]) or _SCALAR.fullmatch(text, at)
        if text.startswith("{", at) or (is_literal and not self._objects_only):
            return at
        if not (label := _LABEL.match(text[:80])):
            return None
        # After a label, a bare number is more likely a running total than a step.
        at, openers = label.end(), "{" if self._objects_only else ("{", "[")
        is_string = text.startswith('"', at) and _SCALAR.fullmatch(text, at)
        return (
            at if text.startswith(openers, at) or (is_string and not self._objects_only) else None
        )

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
        if end is None or not _is_strict(text):
            return self.unreadable(templates.text("plan_broken_json"))
        if self.number is None:
            more = _OBJECT.search(tail)
            others = _Value(None, tail[more.start() :], []).items() if more else None
            return [Loose(data, self.lines), *(others or [])]
        runs_on = _ANOTHER_VALUE.search(tail) if text[-1] in "}]" else tail.strip("`*. ")
        if runs_on:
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
