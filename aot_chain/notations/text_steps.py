"""Reading steps of plain text."""

import re

from aot_chain import templates
from aot_chain.notations.numbered import (
    FENCE,
    Heading,
    Item,
    Numbered,
    Prose,
    Written,
    numbered_line,
)

_CODE_SPAN = re.compile(r"(`+) ?(.+?) ?\1\.?")
_SENTENCE = re.compile(r"[*_]*[A-Z][a-z]*\b[^;=]*")
_REMARKS = re.compile(
    r"\W*(notes?|why|explanation|reasons?|tips?|caveats?|remarks?)\b.{0,30}:\W*", re.I
)


def _unquoted(text: str) -> str:
    span = _CODE_SPAN.fullmatch(text)
    return span[2] if span and span[1] not in span[2] else text


def _is_title(step: Written) -> bool:
    """Whether a line could be a heading for a block, and not the step itself."""
    return _awaits_a_block(step) or bool(_SENTENCE.fullmatch(step.text))


def _awaits_a_block(step: Written) -> bool:
    is_bold = "".join(step.lines[:1]).rstrip().endswith("**")
    return not step.text or step.text.rstrip("*_").endswith(":") or is_bold


def _is_unfinished(text: str) -> bool:
    return text.endswith((",", "\\")) or sum(map(text.count, "([{")) > sum(map(text.count, ")]}"))


class LineReader:
    """A step is the rest of its line. For moves, which are never longer."""

    def feed(self, line: str) -> list[Item]:
        if FENCE.fullmatch(line):
            return []
        found = numbered_line(line)
        return [
            Written(found.number, _unquoted(found.rest), [line])
            if found and found.rest
            else Prose(line)
        ]

    def flush(self) -> list[Item]:
        return []


class TextReader:
    """A step is the rest of its line, or a fenced block below its number.

    A line is given out at once, so that a search can stop at it. If more of that step follows, it
    is given out again under the same number. From then on, and for any line that plainly has more
    to come, we wait for the next number.
    """

    def __init__(self) -> None:
        self._step: Written | None = None
        """The latest step. It is `_held` while it has not been given out."""
        self._held = self._waits = self._has_block = False
        self._below: list[str] = []
        """The prose since that step."""
        self._indent = 0
        self._block: list[str] | None = None
        """The lines of an open block, from its fence on."""
        self._fence = ""
        self._wrapped = False
        """Inside a fence that holds no single step, but perhaps the whole plan."""
        self._remark = 0
        """The number of the latest item in a list of remarks."""

    def feed(self, line: str) -> list[Item]:
        if self._block is not None and self._step:
            return self._in_block(self._step, self._block, line)
        if fence := FENCE.fullmatch(line):
            closes = self._wrapped and line.strip() == fence[1]
            if self._step and not closes and (_is_title(self._step) or not any(self._below)):
                self._block, self._fence = [line], fence[1]
            else:
                self._wrapped = not self._wrapped
            return []
        found = numbered_line(line)
        if found and not self._is_remark(found):
            return self.flush() + self._begin(found, line)
        if self._step and not found and self._continues(self._step, line):
            text = f"{self._step.text}\n{line.strip()}"
            self._step = self._step._replace(text=text, lines=[*self._step.lines, line])
            self._held = self._waits = True
            return []
        self._below.append(line.rstrip())
        return [] if self._held else [Prose(line)]

    def flush(self) -> list[Item]:
        step, held, block = self._step, self._held, self._block
        self._step, self._held, self._block = None, False, None
        if step and block is not None:
            lines = [*step.lines, *block]
            return [step._replace(lines=lines, fault=templates.text("plan_open_block"))]
        if not step or not held:
            return []
        first = step if step.text else Heading(step.number, step.lines[0])
        return [first, *map(Prose, self._below)]

    def _begin(self, found: Numbered, line: str) -> list[Item]:
        step = self._step = Written(found.number, _unquoted(found.rest), [line])
        self._indent, self._below, self._has_block = found.indent, [], False
        if fence := FENCE.fullmatch(found.rest):
            self._step, self._block, self._fence = (
                step._replace(text="", lines=[]),
                [line],
                fence[1],
            )
            return []
        self._held = self._waits or _awaits_a_block(step) or _is_unfinished(step.text)
        return [] if self._held else [step]

    def _is_remark(self, found: Numbered) -> bool:
        """Whether a line is in a list of details below a step, or under a heading such as Notes."""
        prose = [line for line in self._below if line and not numbered_line(line)]
        is_detail = found.indent >= self._indent + 2 and all(line[0].isspace() for line in prose)
        is_listed = self._step and (is_detail or (prose and _REMARKS.fullmatch(prose[-1])))
        self._remark = found.number if is_listed and found.number == self._remark + 1 else 0
        return self._remark > 0

    def _continues(self, step: Written, line: str) -> bool:
        """Whether a line is more of the step above it, and no explanation."""
        if self._below or self._has_block or not line.strip():
            return False
        is_indented = len(line) - len(line.lstrip()) >= self._indent + 2
        is_words = line.lstrip().startswith(("- ", "* ", "(")) or _SENTENCE.fullmatch(line.strip())
        return (is_indented and not is_words) or (_is_unfinished(step.text) and "(" in step.text)

    def _in_block(self, step: Written, block: list[str], line: str) -> list[Item]:
        if len(block) == 1 and step.text and numbered_line(line):  # It is a listing of the plan.
            self._block, self._wrapped = None, True
            return self.feed(line)
        mark = line.strip()
        if not (mark.startswith(self._fence) and not mark.strip(self._fence[0])):
            block.append(line)
            return []
        margin = line[: len(line) - len(line.lstrip())]
        body = block[1:]
        text = "\n".join(inner.removeprefix(margin) for inner in body).strip("\n")
        fault = None if text.strip() else templates.text("plan_empty_block")
        if self._has_block or not _is_title(step):
            fault = templates.text("plan_two_texts")
        self._block, self._held, self._waits, self._has_block = None, False, True, True
        self._below = []
        return [Written(step.number, text, [*step.lines, *block, line], fault)]
