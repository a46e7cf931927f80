"""Reading the answer in a reply: one complete JSON document, bare or in a code fence.

Anything else could be read in two ways. JSON inside prose may be a draft or a counterexample, and
a repeated key has two values. Such a reply holds no answer, and the model is asked again.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from aot_chain import templates
from aot_chain.checks.schemas import identity
from aot_chain.effects import Program
from aot_chain.notations.scanner import (
    CONTAINERS,
    MAX_DEPTH,
    MISSING,
    Scanner,
    Value,
    finite_number,
    scan,
)
from aot_chain.search.call import Call, Read

_OPENING_FENCE = re.compile(r"\s*(?:```+(?:json)?\s*)?", re.IGNORECASE)
_UNDECIDED = re.compile(r"\s*(?:`{1,3}\w{0,4}\s*)?")
"""Matches a partial reply that is too short to show whether JSON follows."""


def _object_without_conflicts(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    data = dict(pairs)
    if len(data) < len(pairs) and any(identity(data[k]) != identity(v) for k, v in pairs):
        raise ValueError("a key has two values")
    return data


_DECODER = json.JSONDecoder(
    strict=False,
    object_pairs_hook=_object_without_conflicts,
    parse_float=finite_number,
    parse_constant=finite_number,
)


def without_opening_fence(reply: str) -> str:
    return _OPENING_FENCE.sub("", reply, count=1)


def opens_with_json(reply: str) -> bool:
    return without_opening_fence(reply).startswith(("{", "["))


def answer_in(reply: str) -> Any:
    """Return the JSON document that a reply consists of, or `MISSING`."""
    try:
        data = _DECODER.decode(without_opening_fence(reply).rstrip().rstrip("`"))
    except (ValueError, RecursionError):
        return MISSING
    return MISSING if _is_too_deep(data) else data


def _is_too_deep(data: Any) -> bool:
    level = [data]
    for _ in range(MAX_DEPTH + 1):
        containers = [value for value in level if type(value) in CONTAINERS]
        if not containers:
            return False
        level = []
        for container in containers:
            level.extend(container.values() if isinstance(container, dict) else container)
    return True


class Unreadable:
    """A reply that holds no answer, parsed as far as it is JSON, to see if it can be continued."""

    def __init__(self, reply: str) -> None:
        self._text = without_opening_fence(reply)
        self._scanner, self._values = scan(self._text)
        self.is_too_deep = self._scanner.is_too_deep

    @property
    def reason(self) -> str:
        """The text that tells the model why its reply could not be read."""
        return templates.text("bad_escape" if self._scanner.has_bad_escape else "plan_broken_json")

    @property
    def complete_part(self) -> str:
        """The text up to the last complete value, or "" if the JSON cannot be continued."""
        is_open = not (self._scanner.end or self._scanner.is_broken)
        return self._text[: self._values[-1].end] if is_open and self._values else ""

    def has_new_value_after(self, offset: int) -> bool:
        """Return whether the text after `offset` has a scalar that the text before it lacks."""
        scalars = [value for value in self._values if not isinstance(value.data, dict | list)]
        earlier = {value.data for value in scalars if value.end <= offset}
        return any(value.data not in earlier for value in scalars if value.end > offset)


def await_opening(call: Call) -> Program[bool]:
    """Return whether a streamed reply opens with JSON, after reading enough of it to tell."""
    while call.ending is None and _UNDECIDED.fullmatch(call.text):
        yield Read(call)
    return opens_with_json(call.text)


def closing_values(call: Call, scanner: Scanner) -> Iterator[Value | Read]:
    """Yield each value of a streamed reply as it closes, or a `Read` to wait for more text."""
    call.take()  # Skip what has arrived so far, which is read through `call.text` instead.
    text = without_opening_fence(call.text)
    while True:
        has_ended = call.ending is not None
        yield from scanner.feed(text + call.take())
        if has_ended or scanner.is_broken:
            return
        yield Read(call)
        text = ""
