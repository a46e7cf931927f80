"""The items that a reply with a plan is parsed into, and helpers for its numbered lines.

A step is a number and one value, and nothing else. Models also write other things, so a `Reader`
classifies each part of a reply. For a task whose steps are JSON objects:

    Let me think.           Prose
    1. {"go": "north"}      Written
    2. Now find the key     Heading
    {"take": "key"}         Unnumbered
"""

import re
from typing import Any, NamedTuple, Protocol

_NUMBERED = re.compile(
    r"(?P<lead>[-*_#>` \t]{0,12})"
    r"(?:(?i:step) ?#?(?P<named>[0-9]{1,5})[*_]{0,2}(?:[.):]| [-–—]|(?=[*_ ]*$| +[{`(]))"
    r"|\(?(?P<bare>[0-9]{1,5})[*_]{0,2}[.):])"
    r"(?![0-9])(?P<rest>.*)",
    re.DOTALL,
)
FENCE = re.compile(r"\s*(`{3,}|~{3,})\s*[\w+#-]*\s*")
_DONE = re.compile(r"[*_#`\" ]*done[*_`\"]*(?:[.!]|\s*$)", re.IGNORECASE)


class Prose(NamedTuple):
    """A line of a reply that is not a step. It may be blank."""

    line: str


class Written(NamedTuple):
    """A step as the model wrote it, which has not been validated yet."""

    number: int
    text: str
    """The step's value as text, without its number."""
    lines: list[str]
    """The lines of the reply that the step was read from."""
    fault: str | None = None
    """Why the step cannot be read, if the lines are clearly meant as a step but are malformed."""
    is_bare: bool = False
    """Whether the step is text without quotes. Later prose may show that it was not a step."""


class Heading(NamedTuple):
    """A numbered line with no step on it: a thought, or a step in the wrong form."""

    number: int
    line: str
    fault: str | None = None


class Unnumbered(NamedTuple):
    """A JSON object with no number: a step that the model only discusses, or a malformed step."""

    data: Any
    lines: list[str]


Item = Prose | Written | Heading | Unnumbered


class Reader(Protocol):
    """A parser that is fed one reply line by line, and returns each item once it is complete."""

    def feed(self, line: str) -> list[Item]: ...

    def flush(self) -> list[Item]:
        """Return the items that are still pending when the model has finished its reply."""


class Numbered(NamedTuple):
    """A numbered line: its number, the text after the number, and its indentation in columns."""

    number: int
    rest: str
    indent: int


def numbered_line(line: str) -> Numbered | None:
    """Split a line such as `3. x` or `**Step 3:** x`, or return None if it has no number.

    Markdown that opens before the number is removed from the rest of the line, where it closes.
    """
    found = _NUMBERED.match(line)
    if not found:
        return None
    head = line[: found.start("rest")]
    rest = found["rest"]
    for mark in ("**", "__", "`"):
        is_open = head.count(mark) % 2 == 1
        if is_open and rest.startswith(mark):
            rest = rest.removeprefix(mark)
        elif is_open:
            rest = rest.rstrip().removesuffix(mark)
    indent = len(line.expandtabs(4)) - len(line.expandtabs(4).lstrip())
    return Numbered(int(found["named"] or found["bare"]), rest.strip(), indent)


def written(number: int, text: str) -> str:
    """Format a step as a numbered line."""
    return f"{number}. {text}"


def says_done(line: str) -> bool:
    """Return whether a line starts with the word "Done" as a sentence of its own."""
    return bool(_DONE.match(line))


def is_prose(line: str) -> bool:
    """Return whether a line that is not a step is prose: it is not blank, and is not "Done"."""
    return bool(line.strip()) and not says_done(line)


def is_below(line: str, step: Numbered) -> bool:
    """Return whether a line is indented far enough to be a continuation of `step`."""
    return line[:1] == "\t" or len(line) - len(line.lstrip()) >= step.indent + 2
