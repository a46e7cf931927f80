"""Tree of Thoughts (Yao et al., 2023): searches in which code steers and a model is asked.

A task describes itself with one of the classes here, and `search` runs it.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from aot_chain.effects import Program
from aot_chain.policy import POLICY
from aot_chain.result import Failure
from aot_chain.search.prompt import Prompt
from aot_chain.search.session import Completion, Session
from aot_chain.tree import ROOT, Tree

S = TypeVar("S")

_VALUES = {"sure": 20.0, "likely": 1.0, "maybe": 1.0, "impossible": 0.001}
_VALUE = re.compile(rf"\b({'|'.join(_VALUES)})\b")
_CHOICE = re.compile(r"best (?:choice|plan|strategy|one)\D{0,20}?(\d{1,3})", re.IGNORECASE)


def value_of(reply: str) -> float:
    """The weight of a reply's last verdict, as Tree of Thoughts weighs them."""
    words = _VALUE.findall(reply.lower())
    return _VALUES[words[-1]] if words else 0.0


def choice_in(reply: str) -> int | None:
    found = _CHOICE.findall(reply)
    return int(found[-1]) if found else None


@dataclass
class ThoughtSearch:
    """One search's settings and state."""

    session: Session
    tree: Tree
    breadth: int
    votes: int
    temperature: float | None
    check_picks: bool
    failure: Failure | None = None
    """The latest reason why a call brought nothing back."""
    values: dict[Prompt, float] = field(default_factory=dict)

    def ask(
        self, prompts: Sequence[Prompt], size: int = POLICY.thought_tokens
    ) -> Program[list[str]]:
        replies: list[Completion] = yield from self.session.ask_all(prompts, self.temperature, size)
        for reply in replies:
            if reply.failure and not reply.text.strip():
                self.failure = reply.failure
        return [reply.text for reply in replies]

    def evaluate(self, prompts: Sequence[Prompt], votes: int) -> Program[list[float]]:
        """Each prompt's summed votes. No prompt is asked twice in one search."""
        new = [prompt for prompt in dict.fromkeys(prompts) if prompt not in self.values]
        replies = yield from self.ask(
            [prompt for prompt in new for _ in range(votes)], POLICY.verdict_tokens
        )
        for n, prompt in enumerate(new):
            self.values[prompt] = sum(map(value_of, replies[n * votes : (n + 1) * votes]))
        return [self.values[prompt] for prompt in prompts]


class Found(NamedTuple):
    text: str
    """A reply that the task's checker can read."""
    node: int
    picked_by: str = "model"


class Thoughts(ABC):
    @abstractmethod
    def search(self, run: ThoughtSearch) -> Program[Found]: ...


class StepThoughts(Thoughts, Generic[S]):
    """A search through states."""

    start: S

    @abstractmethod
    def propose(self, state: S) -> Prompt: ...

    @abstractmethod
    def children(self, state: S, replies: Sequence[str]) -> Program[list[tuple[str, S]]]:
        """The legal proposals, each with a label, best first."""

    @abstractmethod
    def write(self, state: S) -> str: ...


class BreadthThoughts(StepThoughts[S]):
    """Propose from each state, value each proposal, keep the best few."""

    depth: int

    @abstractmethod
    def value(self, state: S) -> Prompt: ...

    @abstractmethod
    def solves(self, state: S) -> bool: ...

    def search(self, run: ThoughtSearch) -> Program[Found]:
        beam = [(ROOT, self.start)]
        for _ in range(self.depth):
            replies = yield from run.ask([self.propose(state) for _, state in beam])
            level: dict[Prompt, tuple[int, S]] = {}  # Two ways to one state take one place.
            for (node, state), reply in zip(beam, replies, strict=True):
                for label, child in (yield from self.children(state, [reply])):
                    at = run.tree.add(node, label)
                    if run.check_picks and self.solves(child):
                        return Found(self.write(child), at, "check")
                    level.setdefault(self.value(child), (at, child))
            if not level:
                break
            values = yield from run.evaluate(list(level), run.votes)
            ranked = sorted(zip(values, level.values(), strict=True), key=lambda pair: -pair[0])
            beam = [entry for _, entry in ranked[: run.breadth]]
            if self.solves(beam[0][1]):
                break
        return Found(self.write(beam[0][1]), beam[0][0])


class DepthThoughts(StepThoughts[S]):
    """Go deep on the surest proposal, and turn back where a part is judged impossible."""

    samples, max_steps, max_children = 8, 100, 3

    @abstractmethod
    def doubts(self, state: S) -> list[Prompt]:
        """A question for each part of the state that may have become impossible."""

    @abstractmethod
    def complete(self, state: S) -> bool: ...

    def search(self, run: ThoughtSearch) -> Program[Found]:
        stack = [(ROOT, "", self.start, 0)]
        deepest, best = -1, Found("", ROOT)
        proposed: dict[Prompt, list[str]] = {}
        for _ in range(self.max_steps + 1):
            if not stack:
                break
            parent, label, state, depth = stack.pop()
            node = run.tree.add(parent, label) if depth else ROOT
            if depth > deepest or self.complete(state):
                deepest, best = depth, Found(self.write(state), node)
            if self.complete(state) or run.session.exhausted():
                break
            values = yield from run.evaluate(self.doubts(state) if depth else [], 1)
            if _VALUES["impossible"] in values:
                continue
            if (prompt := self.propose(state)) not in proposed:
                proposed[prompt] = yield from run.ask([prompt] * self.samples)
            children = yield from self.children(state, proposed[prompt])
            stack += [
                (node, *child, depth + 1) for child in reversed(children[: self.max_children])
            ]
        return best
