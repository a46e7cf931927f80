"""Parsing a reply whose steps are plain text.

Any numbered line could be a text step, but it could as well be a thought, a question or a shopping
list. So we ask for a JSON string, or a fenced block below a lone number, which prose never has.

Models still write bare steps, without quotes. A bare line counts as a step only if the reply has
nothing but bare steps, or its numbers start above 1, as those of an unrelated list would not:

    1. "Boil water"     a step, whatever else the reply says

    1. Boil water       a bare step, because nothing came before it

    Some questions:
    1. Which tea?       a `Heading`, because it follows prose and the list starts at 1
"""

import re

from aot_chain import templates
from aot_chain.notations.numbered import (
    FENCE,
    Heading,
    Item,
    Numbered,
    Prose,
    Written,
    is_below,
    is_prose,
    numbered_line,
    written,
)
from aot_chain.notations.scanner import only_value, scan
from aot_chain.text import one_line, scrub

_CODE_SPAN = re.compile(r"(`+) ?(.+?) ?\1\.?")
_ONLY_DONE = re.compile(r"[*_` ]*done[*_`.! ]*", re.IGNORECASE)
_MAY_BE_A_REMARK = re.compile(r"\s*([-*+•] |\d+[.)] |```|~~~)")
"""A list or a code block below an unquoted step, which may continue the step or comment on it."""
_REMARK = re.compile(r"\s*([-*+•] |\(?[A-Z][a-z]*[ ,:].*[a-z][.!?]\)?$)")
"""A bullet or a whole sentence. Below a quoted step, such a line is only a comment."""


def _without_backticks(text: str) -> str:
    """Return a text without its backticks, if the whole text is one Markdown code span."""
    span = _CODE_SPAN.fullmatch(text)
    return span[2] if span and span[1] not in span[2] else text


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


class LineReader:
    """A `Reader` that takes the rest of each numbered line as a step.

    It reads the moves of a `SearchTask`. The task lists them, so prose cannot pass for a move.
    """

    def feed(self, line: str) -> list[Item]:
        if FENCE.fullmatch(line):
            return []
        if (found := numbered_line(line)) and found.rest:
            return [Written(found.number, _without_backticks(found.rest), [line])]
        return [Prose(line)]

    def flush(self) -> list[Item]:
        return []


class TextReader:
    """A `Reader` for text steps. An unquoted step is held back until a later line ends it."""

    def __init__(self) -> None:
        self._head: Numbered | None = None
        """The first line of the pending step, which is unquoted or is a fenced block."""
        self._quoted: Numbered | None = None
        """The step just above the current line, if that step was in quotes."""
        self._lines: list[str] = []
        """The lines of the pending step, starting with its numbered line."""
        self._block: list[str] | None = None
        """The lines inside the pending step's fenced block, while that block is open."""
        self._fence = ""
        """The backticks or tildes that opened the block."""
        self._has_more_than_steps = False
        """Whether the reply has had anything but unquoted steps, such as prose or a quoted step."""
        self._has_first_number = False
        """Whether the reply has had a line numbered 0 or 1, as an unrelated list would."""
        self._is_wrapped = False
        """Whether the current line is inside a fence that wraps the whole plan."""

    def feed(self, line: str) -> list[Item]:
        head = self._head
        fence = FENCE.fullmatch(line)
        if head and self._block is not None:
            return self._in_block(head, self._block, line)
        if head and fence and not head.rest:
            self._lines.append(line)
            self._open_block(fence[1])
            return []
        is_blank = not line.strip()
        quoted = self._quoted
        if quoted and not is_blank and is_below(line, quoted):
            if _REMARK.match(line):
                return [Prose(line)]
            lines = [written(quoted.number, quoted.rest), line]
            return [Written(quoted.number, "", lines, templates.text("plan_two_texts"))]
        if not is_blank:
            self._quoted = None
        if head and (is_blank or is_below(line, head) or (fence and not self._is_wrapped)):
            self._lines.append(line)
            return self.flush() if fence else []
        if fence:  # This fence wraps the whole plan, not a single step.
            self._is_wrapped = not self._is_wrapped
            return self.flush()
        if found := numbered_line(line):
            return self._begin(found, line)
        self._has_more_than_steps |= is_prose(line)
        follows_directly = bool(self._lines and self._lines[-1].strip())
        return [*self.flush(may_go_on=is_prose(line) and follows_directly), Prose(line)]

    def _open_block(self, fence: str) -> None:
        self._block = []
        self._fence = fence

    def _begin(self, found: Numbered, line: str) -> list[Item]:
        """End the pending step, and start the step on this numbered line."""
        is_quoted = found.rest.startswith('"')
        self._has_more_than_steps |= is_quoted
        items = self.flush()
        self._has_first_number |= found.number <= 1
        if is_quoted:
            self._quoted = found
            text = only_value(found.rest.removesuffix("."))
            if isinstance(text, str) and scrub(text) == text:
                fault = None if text.strip() else templates.text("plan_no_text")
                return [*items, Written(found.number, one_line(text), [line], fault)]
            wording = "bad_escape" if scan(found.rest)[0].has_bad_escape else "plan_not_quoted"
            return [*items, Written(found.number, "", [line], templates.text(wording))]
        self._head = found
        self._lines = [line]
        if fence := FENCE.fullmatch(found.rest):
            self._open_block(fence[1])
        return items

    def flush(self, may_go_on: bool = False) -> list[Item]:
        """End the pending step, if any. Return it as `Written`, or as a `Heading` if in doubt.

        `may_go_on` says that prose follows directly, which may be more of the step's text.
        """
        head = self._head
        block = self._block
        self._head = None
        self._block = None
        if not head:
            return []
        lines = "\n".join(self._lines).rstrip().split("\n")
        if block is not None:
            return [Written(head.number, "", lines, templates.text("plan_open_block"))]
        first, *below = lines
        is_unclear = may_go_on or any(map(_MAY_BE_A_REMARK.match, below))
        self._has_more_than_steps |= is_unclear
        may_be_a_list = self._has_more_than_steps and self._has_first_number
        if is_unclear or may_be_a_list or not (head.rest or below):
            fault = templates.text("plan_two_texts") if is_unclear else None
            return [Heading(head.number, first, fault), *map(Prose, below)]
        indents = [len(line) - len(line.lstrip(" ")) for line in below if line.strip()]
        if head.rest:
            indents.append(first.find(head.rest))
        margin = min(indents)
        text = "\n".join([head.rest, *(line[margin:] for line in below)]).strip("\n")
        if _ONLY_DONE.fullmatch(text):  # "Done" may end the plan, or be a step with that text.
            fault = templates.text("plan_numbered_done")
            return [Written(head.number, "", lines, fault, is_bare=True)]
        return [Written(head.number, one_line(_without_backticks(text)), lines, is_bare=True)]

    def _in_block(self, head: Numbered, block: list[str], line: str) -> list[Item]:
        """Add a line to the open code block. Return the step if the line closes it, or else `[]`.

        `head` is the step's numbered line, and `block` has the lines inside the block so far.
        """
        self._lines.append(line)
        stripped = line.strip()
        closes_block = stripped.startswith(self._fence) and not stripped.strip(self._fence[0])
        if not closes_block:
            block.append(line)
            return []
        self._head = None
        self._block = None
        margin = line[: _indent(line)]
        text = "\n".join(inner.removeprefix(margin) for inner in block).strip("\n")
        fault = None if text.strip() else templates.text("plan_empty_block")
        return [Written(head.number, one_line(text), self._lines, fault)]
