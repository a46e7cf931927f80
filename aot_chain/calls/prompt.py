"""Prompts as plain data."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal, Self

from aot_chain.text import estimate_tokens

Role = Literal["system", "user", "assistant"]
Turn = tuple[Role, str]
Search = Literal["dfs", "bfs", "random"]
Length = Literal["short", "standard", "long"]


@dataclass(frozen=True)
class Style:
    """How worked examples are written."""

    shots: int = 5
    search: Search = "dfs"
    length: Length = "standard"
    tuned: bool = False
    """For a model trained on our traces, whose request must keep the form that it learnt."""
    checked: bool = False
    """For a checked search, whose notation may go beyond the paper's."""

    def dead_ends(self, example: int) -> int:
        """How many dead ends the example at this place shows."""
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

    def told(self, text: str) -> Self:
        """With more from the user, as a turn of its own or as part of the user's last."""
        if not self.follow_up:
            return replace(self, request=f"{self.request}\n\n{text}")
        *earlier, (role, last) = self.follow_up
        if role == "user":
            return replace(self, follow_up=(*earlier, ("user", f"{last}\n\n{text}")))
        return self.then(("user", text))

    def estimated_tokens(self) -> int:
        prefix = sum(_estimate_once(text) for _, text in self.prefix)
        rest = estimate_tokens(self.request) + sum(estimate_tokens(t) for _, t in self.follow_up)
        return prefix + rest + 4 * len(self.turns)


_estimate_once = lru_cache(maxsize=128)(estimate_tokens)
