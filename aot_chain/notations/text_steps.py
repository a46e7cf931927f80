"""Reading steps of text.

We ask for a JSON string, or a fenced block below a lone number: prose holds neither. A bare
numbered line may as well be a thought, a question or a shopping list. So it is a step only where
the reply has nothing but steps, or goes on from a later number than 1, as no other list does.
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
"""A list or a block below a line may be more of it, or be about it."""
_REMARK = re.compile(r"\s*([-*+•] |\(?[A-Z][a-z]*[ ,:].*[a-z][.!?]\)?$)")


def _unquoted(text: str) -> str:
    span = _CODE_SPAN.fullmatch(text)
    return span[2] if span and span[1] not in span[2] else text


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


class LineReader:
    """A step is the rest of its line. For moves, which no prose can pass for."""

    def feed(self, line: str) -> list[Item]:
        if FENCE.fullmatch(line):
            return []
        if (found := numbered_line(line)) and found.rest:
            return [Written(found.number, _unquoted(found.rest), [line])]
        return [Prose(line)]

    def flush(self) -> list[Item]:
        return []


class TextReader:
    """A bare step is held until a line shows that it is whole."""

    def __init__(self) -> None:
        self._head: Numbered | None = None
        self._quoted: Numbered | None = None
        """The step just above, if it is in quotes."""
        self._lines: list[str] = []
        """Those of the step under way, from its number on."""
        self._block: list[str] | None = None
        self._fence = ""
        self._has_more_than_steps = self._has_a_first = self._is_wrapped = False

    def feed(self, line: str) -> list[Item]:
        head, fence = self._head, FENCE.fullmatch(line)
        if head and self._block is not None:
            return self._in_block(head, self._block, line)
        if head and fence and not head.rest:
            self._lines.append(line)
            self._block, self._fence = [], fence[1]
            return []
        if (quoted := self._quoted) and line.strip() and is_below(line, quoted):
            if _REMARK.match(line):
                return [Prose(line)]
            lines = [written(quoted.number, quoted.rest), line]
            return [Written(quoted.number, "", lines, templates.text("plan_two_texts"))]
        self._quoted = quoted if not line.strip() else None
        if head and (not line.strip() or is_below(line, head) or (fence and not self._is_wrapped)):
            self._lines.append(line)
            return self.flush() if fence else []
        if fence:  # It holds the whole plan.
            self._is_wrapped = not self._is_wrapped
            return self.flush()
        if found := numbered_line(line):
            return self._begin(found, line)
        self._has_more_than_steps |= is_prose(line)
        may_go_on = is_prose(line) and bool(self._lines[-1:] and self._lines[-1].strip())
        return [*self.flush(may_go_on), Prose(line)]

    def _begin(self, found: Numbered, line: str) -> list[Item]:
        is_quoted = found.rest.startswith('"')
        self._has_more_than_steps |= is_quoted
        items = self.flush()
        self._has_a_first |= found.number <= 1
        if is_quoted:
            self._quoted = found
            text = only_value(found.rest.removesuffix("."))
            if isinstance(text, str) and scrub(text) == text:
                fault = None if text.strip() else templates.text("plan_no_text")
                return [*items, Written(found.number, one_line(text), [line], fault)]
            wording = "bad_escape" if scan(found.rest)[0].has_bad_escape else "plan_not_quoted"
            return [*items, Written(found.number, "", [line], templates.text(wording))]
        self._head, self._lines = found, [line]
        if fence := FENCE.fullmatch(found.rest):
            self._block, self._fence = [], fence[1]
        return items

    def flush(self, may_go_on: bool = False) -> list[Item]:
        head, block, self._head, self._block = self._head, self._block, None, None
        if not head:
            return []
        lines = "\n".join(self._lines).rstrip().split("\n")
        if block is not None:
            return [Written(head.number, "", lines, templates.text("plan_open_block"))]
        first, *below = lines
        is_unclear = may_go_on or any(map(_MAY_BE_A_REMARK.match, below))
        self._has_more_than_steps |= is_unclear
        may_be_a_list = self._has_more_than_steps and self._has_a_first
        if is_unclear or may_be_a_list or not (head.rest or below):
            fault = templates.text("plan_two_texts") if is_unclear else None
            return [Heading(head.number, first, fault), *map(Prose, below)]
        indents = [len(line) - len(line.lstrip(" ")) for line in below if line.strip()]
        margin = min([first.find(head.rest), *indents] if head.rest else indents)
        text = "\n".join([head.rest, *(line[margin:] for line in below)]).strip("\n")
        if _ONLY_DONE.fullmatch(text):  # It may be the word for the end, or a step of that name.
            fault = templates.text("plan_numbered_done")
            return [Written(head.number, "", lines, fault, is_bare=True)]
        return [Written(head.number, one_line(_unquoted(text)), lines, is_bare=True)]

    def _in_block(self, head: Numbered, block: list[str], line: str) -> list[Item]:
        self._lines.append(line)
        if not (line.strip().startswith(self._fence) and not line.strip().strip(self._fence[0])):
            block.append(line)
            return []
        self._head = self._block = None
        margin = line[: _indent(line)]
        text = "\n".join(inner.removeprefix(margin) for inner in block).strip("\n")
        fault = None if text.strip() else templates.text("plan_empty_block")
        return [Written(head.number, one_line(text), self._lines, fault)]
