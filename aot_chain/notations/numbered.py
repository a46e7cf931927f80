"""What a reply to a plan is made of. A step is a number and one JSON value, and nothing else."""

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
    line: str


class Written(NamedTuple):
    """A step. With a `fault`, it is plainly meant as one, but cannot be read."""

    number: int
    text: str
    lines: list[str]
    fault: str | None = None
    is_bare: bool = False
    """Text with no quotes, which later prose may put in doubt."""


class Heading(NamedTuple):
    """A numbered line with no step on it: a thought, or a step in the wrong form."""

    number: int
    line: str
    fault: str | None = None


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


def written(number: int, text: str) -> str:
    return f"{number}. {text}"


def says_done(line: str) -> bool:
    """Whether a line opens with the notation's word for the end, as a sentence of its own."""
    return bool(_DONE.match(line))


def is_prose(line: str) -> bool:
    """Of a line that is no step: whether it is more than blank space or the word for the end."""
    return bool(line.strip()) and not says_done(line)


def is_below(line: str, step: Numbered) -> bool:
    """Whether a line is indented as more of a step."""
    return line[:1] == "\t" or len(line) - len(line.lstrip()) >= step.indent + 2
