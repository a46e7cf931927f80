"""Prompts as plain data, and what a resumed call shows of the search so far."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal, Self

from aot_chain import templates
from aot_chain.text import estimate_tokens, one_line

Role = Literal["system", "user", "assistant"]
Turn = tuple[Role, str]
SearchOrder = Literal["dfs", "bfs", "random"]
Length = Literal["short", "standard", "long"]
Resume = Literal["auto", "notes", "steps"]


@dataclass(frozen=True)
class Style:
    """How worked examples are written."""

    shots: int = 5
    search: SearchOrder = "dfs"
    length: Length = "standard"
    tuned: bool = False
    """Whether the model was trained on our traces, so the request must keep the form it learnt."""
    checked: bool = False
    """Whether the search is checked, in which case its notation may go beyond the paper's."""
    step_by_step: bool = False
    """Whether a plan is written in step-by-step mode, which leaves no room to think aloud."""

    def dead_ends(self, example: int) -> int:
        """Return how many dead ends the worked example with this index shows."""
        counts = {"short": (0, 0, 1, 0, 0), "standard": (1, 0, 2, 0, 1), "long": (4, 3, 5, 4, 4)}
        return counts[self.length][example % 5]


@dataclass(frozen=True)
class Prompt:
    """An instruction and examples, which providers can cache, then the request."""

    instruction: str
    request: str
    examples: tuple[tuple[str, str], ...] = ()
    follow_up: tuple[Turn, ...] = ()

    @property
    def prefix(self) -> list[Turn]:
        """The turns that are the same for every problem."""
        turns: list[Turn] = [("system", self.instruction)] if self.instruction else []
        for request, reply in self.examples:
            turns += [("user", request), ("assistant", reply)]
        return turns

    @property
    def turns(self) -> list[Turn]:
        return [*self.prefix, ("user", self.request), *self.follow_up]

    def then(self, *turns: Turn) -> Self:
        return replace(self, follow_up=(*self.follow_up, *turns))

    @property
    def prefill(self) -> str:
        """The text that the model is to continue, or "" unless the last turn is the assistant's."""
        return next((text for role, text in self.follow_up[-1:] if role == "assistant"), "")

    def with_prefill(self, text: str) -> Self:
        """Return this prompt with `text` added to its prefill."""
        earlier = self.follow_up[:-1] if self.prefill else self.follow_up
        return replace(self, follow_up=(*earlier, ("assistant", self.prefill + text)))

    def showing(self, schema: object) -> Self:
        """Return this prompt with a schema in its instruction, for when none can be enforced."""
        shown = templates.fill("output_schema", schema=one_line(schema))
        return replace(self, instruction=f"{self.instruction}\n\n{shown}".strip())

    def ending_with_schema(self, schema: object) -> Self:
        """Return this prompt with a schema in its last turn, unless that turn shows it already."""
        text = one_line(schema)
        if text in self.turns[-1][1]:
            return self
        return self.with_user_text(templates.fill("output_schema", schema=text))

    def with_user_text(self, text: str) -> Self:
        """Return this prompt with `text` from the user, joined to a final user turn if any."""
        if not self.follow_up:
            return replace(self, request="\n\n".join(filter(None, [self.request, text])))
        *earlier, (role, last) = self.follow_up
        if role == "user":
            return replace(self, follow_up=(*earlier, ("user", f"{last}\n\n{text}")))
        return self.then(("user", text))

    def estimated_tokens(self) -> int:
        prefix = sum(_estimate_once(text) for _, text in self.prefix)
        rest = estimate_tokens(self.request) + sum(estimate_tokens(t) for _, t in self.follow_up)
        return prefix + rest + 4 * len(self.turns)


_estimate_once = lru_cache(maxsize=128)(estimate_tokens)


class Transcript:
    """A search's history: accepted lines as assistant turns, and observations as user turns."""

    def __init__(self) -> None:
        self._entries: list[Turn] = []

    @property
    def lines(self) -> list[str]:
        return [text for role, text in self._entries if role == "assistant"]

    @property
    def is_empty(self) -> bool:
        return not any(text.strip() for _, text in self._entries)

    @property
    def last_shown(self) -> str:
        return next((text for role, text in reversed(self._entries) if role == "user"), "")

    def keep(self, lines: Sequence[str]) -> None:
        self._entries += [("assistant", line) for line in lines]

    def show(self, text: str) -> None:
        """Add a user turn, such as an observation, that every later call will see."""
        if self._entries[-1:] != [("user", text)]:
            self._entries.append(("user", text))

    def undo(self, line: str) -> None:
        """Remove the last occurrence of one of the model's lines, and all that follows it."""
        places = [at for at, entry in enumerate(self._entries) if entry == ("assistant", line)]
        if places:
            del self._entries[places[-1] :]

    def after(self, prompt: Prompt, note: str = "") -> Prompt:
        """Return `prompt`, this transcript and then the feedback `note`, in alternating turns."""
        lines: list[str] = []
        for role, text in [*self._entries, ("user", note)]:
            if role == "assistant":
                lines.append(text + "\n")
                continue
            if (written := "".join(lines)).strip():
                prompt = prompt.then(("assistant", written))
            if text:
                prompt = prompt.with_user_text(text)
            lines = []
        return prompt
