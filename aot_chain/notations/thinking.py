"""Taking a model's thinking out of its reply.

Thinking is what opens a reply: in any of the spellings below or, if more follows it, inside a tag
of any name. Later on, a mark counts only where it cannot be content, or a mention of the mark.
"""

import re
from collections.abc import Iterable

_CLOSERS = {
    **{f"<{tag}>": f"</{tag}>" for tag in ("think", "thinking", "seed:think")},
    "[think]": r"\[/think\]",
    "◁think▷": "◁/think▷",
}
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
_NAME = r"(?!(?:final.)?(?:answer|solution|plan|steps|output|response|result|json)\b)[a-z][\w:-]*"
"""That of a tag which may hold thinking."""
_ANY_TAG = re.compile(
    rf"\s*(?:<\|?|\[|◁)(?:(?:begin|start)_(?:of_)?)?({_NAME})(?: [^<>]*)?(?:\|?>|\]|▷)",
    re.IGNORECASE,
)
_CLOSER = r"(?:<\|?|\[|◁)(?:/|end_(?:of_)?){name}(?:\|?>|\]|▷)"
_LATER_OPENER = re.compile(
    rf"(?:^\s*|(?<=[.!?] ))({'|'.join(map(re.escape, _CLOSERS))})(?![ .,;:)'\"`])", re.IGNORECASE
)
_OF_THINKING = _CLOSER.format(
    name=r"[\w:-]{0,20}(?:think|thought|reason|analysis|scratch|reflect)\w{0,20}"
)
_LONE_CLOSER = re.compile(
    rf"(?:(?<![ ('`])|(?<=[.!?] )|(?<=  )){_OF_THINKING}(?![.,;:)'`])|{_OF_THINKING}\s*$",
    re.IGNORECASE,
)
"""In the middle of a sentence, it is only mentioned."""
_BEFORE_THE_ANSWER = re.compile(
    r"\s*(?:<\|start\|>assistant|<\|channel\|>final[^<]*(?:<\|constrain\|>\w+)?<\|message\|>"
    r"|<\|START_RESPONSE\|>|<\|begin_of_solution\|>)"
)
_AFTER_THE_ANSWER = re.compile(r"<\|(?:return|end|END_RESPONSE|end_of_solution)\|>\s*$")
_FENCE = re.compile(r"[^`~]{0,20}(`{3,}|~{3,})[^`~]{0,20}")
_NUMBERED = re.compile(r"\W{0,12}(?:[Ss]tep )?\d+\W")


class Visible:
    """Reads one reply, line by line."""

    def __init__(self) -> None:
        self.closings = 0
        """How often a mark has shown that all before it was thinking."""
        self._tag_closer: re.Pattern[str] | None = None
        """That of a tag which opened the reply, and is none that we know."""
        self._has_closed_tag = self._has_steps = False
        self._closer: re.Pattern[str] | None = None
        self._begun = self._framed = False
        self._fence = self._before = ""

    def __call__(self, line: str) -> str | None:
        """What the reader may see of a line, or None if it is all thinking."""
        whole = line = line.removesuffix("\r")
        self._before = ""
        while (rest := self._skip(line)) is not None:
            line = rest
        line = self._before + ("" if self._closer else line)
        if self._closer and not line.strip():
            return None
        line = self._after_tag(line)
        if self._framed:
            line = _AFTER_THE_ANSWER.sub("", line)
        self._begun |= bool(line.strip())
        self._follow_fences(line)
        return line if line == whole else line.lstrip() or None

    def lines(self, lines: Iterable[str]) -> list[str]:
        """Of lines that have come together, without those that a later one shows to be thinking."""
        seen: list[str] = []
        for whole in lines:
            closings, line = self.closings, self(whole)
            if self.closings > closings:
                seen.clear()
            seen += [] if line is None else [line]
        return seen

    def _after_tag(self, line: str) -> str:
        """A tag of an unknown name may hold the answer, unless more follows it."""
        may_open = not self._begun or not (self._tag_closer or self._has_steps or self._fence)
        if may_open and (tag := _ANY_TAG.fullmatch(line) if self._begun else _ANY_TAG.match(line)):
            self._tag_closer = re.compile(_CLOSER.format(name=re.escape(tag[1])), re.IGNORECASE)
        rest = line
        self._has_steps |= bool(_NUMBERED.match(line))
        if self._tag_closer and (found := self._tag_closer.search(line)):
            self._tag_closer, self._has_closed_tag, rest = None, True, line[found.end() :]
        if not (self._has_closed_tag and rest.strip()):
            return line
        self._has_closed_tag, self._fence, self.closings = False, "", self.closings + 1
        return rest

    def _follow_fences(self, line: str) -> None:
        if not self._fence:
            opening = _FENCE.fullmatch(line)
            self._fence = opening[1] if opening else ""
        elif self._fence in line and not line.strip().strip(self._fence[0]):
            self._fence = ""

    def _skip(self, line: str) -> str | None:
        """What follows the next mark, if the line has one that counts."""
        if self._closer:
            closers = self._closer.finditer(line)
            if found := next((at for at in closers if not _is_between_quotes(line, at)), None):
                self._closer = None
        elif self._fence:
            return None
        elif not self._begun and (found := _BEFORE_THE_ANSWER.match(line)):
            self._framed = True
        elif not self._begun and (found := _OPENER.match(line)):
            self._closer = _CLOSER_OF[found[1].lower()]
        elif (found := _LATER_OPENER.search(line)) and not _is_content(line, found):
            self._closer = _CLOSER_OF[found[1].lower()]
            self._before += line[: found.start()]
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
    """Whether a mark is inside a quotation, or is part of a step."""
    before, after = line[: mark.start()], line[mark.end() :]
    is_quoted = any(before.count(quote) % 2 and quote in after for quote in '"`')
    in_step = _NUMBERED.match(before) and not before.rstrip().endswith(("}", "]", '"'))
    return is_quoted or bool(in_step) or _is_between_quotes(line, mark)
