"""Removing a model's thinking from its reply, line by line.

Models mark their thinking in many ways, and the same marks can appear in an answer. At the start of
a reply, thinking is the text inside any known mark below, or inside an unknown tag that more text
follows. Later on, a mark counts only where it cannot be content or a mention of the mark.

So `<think>Hm.</think> 1. "a"` becomes `1. "a"`, but `1. "explain <think>"` is kept whole. A closing
mark with no opening mark shows that all the text before it was thinking.
"""

import re
from collections.abc import Iterable

_CLOSERS = {
    **{f"<{tag}>": f"</{tag}>" for tag in ("think", "thinking", "seed:think")},
    "[think]": r"\[/think\]",
    "◁think▷": "◁/think▷",
}
"""The marks that may open thinking anywhere in a reply, each with its closing mark's pattern."""
_ONLY_AT_THE_START = {
    **{f"<{tag}>": f"</{tag}>" for tag in ("thought", "reasoning", "analysis", "scratchpad")},
    "<|begin_of_thought|>": r"<\|end_of_thought\|>",
    "<|start_thinking|>": r"<\|end_thinking\|>",
    "<|channel>thought": r"<channel\|>",
    "<|channel|>analysis<|message|>": r"<\|end\|>|(?=<\|channel\|>final)",
    "analysis": "assistantfinal",  # gpt-oss, from a server that drops special tokens.
}
_CLOSER_OF = {
    opener: re.compile(closer, re.IGNORECASE)
    for opener, closer in (_CLOSERS | _ONLY_AT_THE_START).items()
}
_MARKS = "|".join(re.escape(opener) for opener in _CLOSER_OF if opener != "analysis")
_OPENER = re.compile(rf"\s*((?i:{_MARKS})|analysis(?=[A-Z]))")
_TAG_NAME = (
    r"(?!(?:final.)?(?:answer|solution|plan|steps|output|response|result|json)\b)[a-z][\w:-]*"
)
"""The name of a tag that may hold thinking: any name that does not suggest an answer."""
_ANY_TAG = re.compile(
    rf"\s*(?:<\|?|\[|◁)(?:(?:begin|start)_(?:of_)?)?({_TAG_NAME})(?: [^<>]*)?(?:\|?>|\]|▷)",
    re.IGNORECASE,
)
_CLOSER = r"(?:<\|?|\[|◁)(?:/|end_(?:of_)?){name}(?:\|?>|\]|▷)"
_LATER_OPENER = re.compile(
    rf"(?:^\s*|(?<=[.!?] ))({'|'.join(map(re.escape, _CLOSERS))})(?![ .,;:)'\"`])", re.IGNORECASE
)
_THINKING_CLOSER = _CLOSER.format(
    name=r"[\w:-]{0,20}(?:think|thought|reason|analysis|scratch|reflect)\w{0,20}"
)
_LONE_CLOSER = re.compile(
    rf"(?:(?<![ ('`])|(?<=[.!?] )|(?<=  )){_THINKING_CLOSER}(?![.,;:)'`])|{_THINKING_CLOSER}\s*$",
    re.IGNORECASE,
)
"""A closing mark with no opening mark. One in mid-sentence is only a mention, and is excluded."""
_BEFORE_THE_ANSWER = re.compile(
    r"\s*(?:<\|start\|>assistant|<\|channel\|>final[^<]*(?:<\|constrain\|>\w+)?<\|message\|>"
    r"|<\|START_RESPONSE\|>|<\|begin_of_solution\|>)"
)
_AFTER_THE_ANSWER = re.compile(r"<\|(?:return|end|END_RESPONSE|end_of_solution)\|>\s*$")
_FENCE = re.compile(r"[^`~]{0,20}(`{3,}|~{3,})[^`~]{0,20}")
_NUMBERED = re.compile(r"\W{0,12}(?:[Ss]tep )?\d+\W")


class Visible:
    """A filter that is called with each line of one reply, and removes the model's thinking."""

    def __init__(self) -> None:
        self.closings = 0
        """How many times a closing mark has shown that all the earlier text was thinking."""
        self._tag_closer: re.Pattern[str] | None = None
        """The closing mark to look for, while inside a tag of unknown name."""
        self._has_closed_tag = False
        self._has_steps = False
        self._closer: re.Pattern[str] | None = None
        """The closing mark to look for, while inside a known thinking mark."""
        self._has_text = False
        self._has_answer_mark = False
        self._fence = ""
        self._text_before_mark = ""

    def __call__(self, line: str) -> str | None:
        """Return the part of the next line that is not thinking, or None if nothing is left."""
        whole = line = line.removesuffix("\r")
        self._text_before_mark = ""
        while (rest := self._skip_mark(line)) is not None:
            line = rest
        line = self._text_before_mark + ("" if self._closer else line)
        if self._closer and not line.strip():
            return None
        line = self._after_tag(line)
        if self._has_answer_mark:
            line = _AFTER_THE_ANSWER.sub("", line)
        self._has_text |= bool(line.strip())
        self._follow_fences(line)
        if line == whole:
            return line
        return line.lstrip() or None

    def lines(self, lines: Iterable[str]) -> list[str]:
        """Filter several lines. Those that a later line shows to be thinking are removed too."""
        seen: list[str] = []
        for whole in lines:
            closings = self.closings
            line = self(whole)
            if self.closings > closings:
                seen.clear()
            if line is not None:
                seen.append(line)
        return seen

    def _after_tag(self, line: str) -> str:
        """Track a tag of unknown name, which holds thinking only if text follows its closing tag.
        Return that following text if it begins on this line, and otherwise the whole line."""
        may_open = not self._has_text or not (self._tag_closer or self._has_steps or self._fence)
        match_tag = _ANY_TAG.fullmatch if self._has_text else _ANY_TAG.match
        if may_open and (tag := match_tag(line)):
            self._tag_closer = re.compile(_CLOSER.format(name=re.escape(tag[1])), re.IGNORECASE)
        rest = line
        self._has_steps |= bool(_NUMBERED.match(line))
        if self._tag_closer and (found := self._tag_closer.search(line)):
            self._tag_closer = None
            self._has_closed_tag = True
            rest = line[found.end() :]
        if not (self._has_closed_tag and rest.strip()):
            return line
        self._has_closed_tag = False
        self._fence = ""
        self.closings += 1
        return rest

    def _follow_fences(self, line: str) -> None:
        """Track fenced code blocks, because a mark inside one is content."""
        if not self._fence:
            opening = _FENCE.fullmatch(line)
            self._fence = opening[1] if opening else ""
        elif self._fence in line and not line.strip().strip(self._fence[0]):
            self._fence = ""

    def _skip_mark(self, line: str) -> str | None:
        """Consume the line's next thinking tag and return the text after it, or None if none."""
        if self._closer:
            closers = self._closer.finditer(line)
            if found := next((at for at in closers if not _is_between_quotes(line, at)), None):
                self._closer = None
        elif self._fence:
            return None
        elif not self._has_text and (found := _BEFORE_THE_ANSWER.match(line)):
            self._has_answer_mark = True  # So the matching end mark must be removed too.
        elif not self._has_text and (found := _OPENER.match(line)):
            self._closer = _CLOSER_OF[found[1].lower()]
        elif (found := _LATER_OPENER.search(line)) and not _is_content(line, found):
            self._closer = _CLOSER_OF[found[1].lower()]
            self._text_before_mark += line[: found.start()]
        elif (found := _LONE_CLOSER.search(line)) and not _is_content(line, found):
            self._tag_closer = None
            self.closings += 1
        else:
            return None
        return line[found.end() :] if found else None


def _is_between_quotes(line: str, mark: re.Match[str]) -> bool:
    before, after = line[: mark.start()], line[mark.end() :]
    return any(before.endswith(quote) and after.startswith(quote) for quote in "`'\"")


def _is_content(line: str, mark: re.Match[str]) -> bool:
    """Return whether a thinking tag, matched as `mark`, is inside a quotation or a step."""
    before, after = line[: mark.start()], line[mark.end() :]
    is_quoted = any(before.count(quote) % 2 and quote in after for quote in '"`')
    in_step = _NUMBERED.match(before) and not before.rstrip().endswith(("}", "]", '"'))
    return is_quoted or bool(in_step) or _is_between_quotes(line, mark)
