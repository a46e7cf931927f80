"""Reading steps of plain text."""

import re

from aot_chain import templates
from aot_chain.plans.notation import (
    FENCE,
    Heading,
    Item,
    Numbered,
    Prose,
    Written,
    numbered_line,
)

_CODE_SPAN = re.compile(r"(`+) ?(.+?) ?\1\.?")


class TextReader:
    """A step is the rest of its line, or a fenced block below its number."""

    def __init__(self) -> None:
        self._label: Written | None = None
        """A line that looks like a block's label. It is the step itself if no block follows."""
        self._above: Written | None = None
        """A step that was given out already. A block right below it takes its place."""
        self._gap = False
        self._block: Written | None = None
        self._fence, self._body = "", list[str]()
        self._wrapped = False
        """Inside a fence that holds no single step, but perhaps the whole plan."""
        self._indent: int | None = None
        self._sublist = False

    def feed(self, line: str) -> list[Item]:
        if self._block:
            return self._in_block(self._block, line)
        if not line.strip():
            self._gap = True
            return [] if self._label else [Prose(line)]
        owner = self._label or (None if self._gap and not line[0].isspace() else self._above)
        fence = FENCE.fullmatch(line)
        if fence and owner and not (self._wrapped and line.strip() == fence[1]):
            self._open(owner._replace(lines=[*owner.lines, line]), fence[1])
            return []
        items = self.flush()
        self._above, self._gap = None, False
        if fence:
            self._wrapped = not self._wrapped
            return items
        return items + self._plain(line)

    def flush(self) -> list[Item]:
        label, block, self._label, self._block = self._label, self._block, None, None
        if block:
            return [block._replace(fault=templates.text("plan_open_block"))]
        if label and not label.text:
            return [Heading(label.number, label.lines[0])]
        return [label] if label else []

    def _plain(self, line: str) -> list[Item]:
        found = numbered_line(line)
        if not found or self._is_detail(found):
            return [Prose(line)]
        self._indent = found.indent
        span = _CODE_SPAN.fullmatch(found.rest)
        text = span[2] if span and span[1] not in span[2] else found.rest
        step = Written(found.number, text, [line])
        if fence := FENCE.fullmatch(found.rest):
            self._open(step, fence[1])
        elif not text or text.rstrip("*_").endswith(":") or line.rstrip().endswith("**"):
            self._label = step
        else:
            self._above = step
            return [step]
        return []

    def _is_detail(self, found: Numbered) -> bool:
        """Whether a line belongs to a numbered list that is indented below a step."""
        deeper = self._indent is not None and found.indent >= self._indent + 2
        self._sublist = deeper and (self._sublist or found.number == 1)
        return self._sublist

    def _open(self, step: Written, fence: str) -> None:
        self._block, self._fence, self._body = step, fence, []
        self._label = self._above = None

    def _in_block(self, block: Written, line: str) -> list[Item]:
        block.lines.append(line)
        mark = line.strip()
        if not (mark.startswith(self._fence) and not mark.strip(self._fence[0])):
            self._body.append(line)
            return []
        self._block = None
        margin = line[: len(line) - len(line.lstrip())]
        text = "\n".join(inner.removeprefix(margin) for inner in self._body).strip("\n")
        fault = None if text.strip() else templates.text("plan_empty_block")
        return [block._replace(text=text, fault=fault)]
