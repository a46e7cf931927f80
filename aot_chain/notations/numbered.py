"""What a reply to a plan is made of, in the layouts that models really use."""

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


class Prose(NamedTuple):
    line: str


class Written(NamedTuple):
    """A step. With a `fault`, it is plainly meant as one, but cannot be read."""

    number: int
    text: str
    lines: list[str]
    fault: str | None = None


class Heading(NamedTuple):
    """A numbered line with no step on it: a thought, or a step in the wrong form."""

    number: int
    line: str


class Loose(NamedTuple):
    """An object with no number: a step that is being talked about, or one in the wrong form."""

    data: Any
    lines: list[str]


Item = Prose | Written | Heading | Loose


class Reader(Protocol):
    """Takes one reply line by line, and gives back each item once it is whole."""

    def feed(self, line: str) -> list[Item]: ...

    def flush(self) -> list[Item]:
        """What is still held when the reply ends by itself."""


class Numbered(NamedTuple):
    number: int
    rest: str
    indent: int


def numbered_line(line: str) -> Numbered | None:
    """A line's number and what follows it, without the markup that opened before the number."""
    if not (found := _NUMBERED.match(line)):
        return None
    rest, head = found["rest"], line[: found.start("rest")]
    for mark in ("**", "__", "`"):
        if head.count(mark) % 2:
            closed_at_once = rest.startswith(mark)
            rest = rest.removeprefix(mark) if closed_at_once else rest.rstrip().removesuffix(mark)
    indent = len(line.expandtabs(4)) - len(line.expandtabs(4).lstrip())
    return Numbered(int(found["named"] or found["bare"]), rest.strip(), indent)


_MARKED = re.compile(r"^[\s`~]|[\s:*]$|^$")


def written(number: int, text: str, fenced: bool = False) -> str:
    """A step in the notation. Text of several lines goes into a fenced block.

    With `fenced`, so does any text that might be taken for markup on a line.
    """
    if "\n" not in text and not (fenced and _MARKED.search(text)):
        return f"{number}. {text}"
    fence = "```"
    while fence in text:
        fence += "`"
    return f"{number}.\n{fence}\n{text}\n{fence}"
