"""Tree of Thoughts (Yao et al., 2023): code runs the search, and a model proposes and rates moves.

A task describes its states and prompts in a subclass of `Thoughts`, whose `search` method runs it.
In the game of 24, for example, `BreadthThoughts` asks for moves from "4 9 10 13", asks whether 24
is "sure", "likely" or "impossible" after each move, and continues from the best few.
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
    """Return the score of the last rating word in a reply, such as "sure", or 0 if it has none."""
    words = _VALUE.findall(reply.lower())
    return _VALUES[words[-1]] if words else 0.0


def choice_in(reply: str) -> int | None:
    """Return the number in a reply's last phrase like "the best choice is 2", if there is one."""
    found = _CHOICE.findall(reply)
    return int(found[-1]) if found else None


@dataclass
class ThoughtSearch:
    """The settings and the state of one Tree of Thoughts search."""

    session: Session
    tree: Tree
    breadth: int
    votes: int
    temperature: float | None
    check_picks: bool
    """Whether any proposal that solves the problem is taken, without waiting for its rating."""
    failure: Failure | None = None
    """The failure of the latest call that returned no text."""
    values: dict[Prompt, float] = field(default_factory=dict)
    """The summed ratings of each rating prompt that has been asked."""

    def ask(
        self, prompts: Sequence[Prompt], size: int = POLICY.thought_tokens
    ) -> Program[list[str]]:
        """Ask all prompts concurrently, and return the text of each reply.

        `size` is the number of output tokens that each reply is given. If a call fails without any
        text, its failure is saved in `failure`.
        """
        replies: list[Completion] = yield from self.session.ask_all(prompts, self.temperature, size)
        for reply in replies:
            if reply.failure and not reply.text.strip():
                self.failure = reply.failure
        return [reply.text for reply in replies]

    def evaluate(self, prompts: Sequence[Prompt], votes: int) -> Program[list[float]]:
        """Return the sum of `votes` ratings for each prompt. Sums are cached for this search.

        A rating is the score that `value_of` gives to a reply's "sure", "likely" or "impossible".
        """
        new = [prompt for prompt in dict.fromkeys(prompts) if prompt not in self.values]
        replies = yield from self.ask(
            [prompt for prompt in new for _ in range(votes)], POLICY.short_reply_tokens
        )
        for n, prompt in enumerate(new):
            self.values[prompt] = sum(map(value_of, replies[n * votes : (n + 1) * votes]))
        return [self.values[prompt] for prompt in prompts]


class Found(NamedTuple):
    """The best answer that a Tree of Thoughts search found."""

    text: str
    """The answer, written as a reply that the task's checker can read."""
    node: int
    """The id of the answer's node in the search tree."""
    picked_by: str = "model"


class Thoughts(ABC):
    """One problem, in the form in which Tree of Thoughts searches it."""

    @abstractmethod
    def search(self, run: ThoughtSearch) -> Program[Found]: ...


class StepThoughts(Thoughts, Generic[S]):
    """A Tree of Thoughts search that moves through states of type `S`, beginning at `start`."""

    start: S

    @abstractmethod
    def propose(self, state: S) -> Prompt:
        """Return the prompt that asks for moves from a state."""

    @abstractmethod
    def children(self, state: S, replies: Sequence[str]) -> Program[list[tuple[str, S]]]:
        """Return a label and the next state for each legal move in `replies`, best first."""

    @abstractmethod
    def write(self, state: S) -> str:
        """Return a state as a reply that the task's checker can read."""


class BreadthThoughts(StepThoughts[S]):
    """A beam search: at each level, ask for moves, rate each new state, and keep the best few."""

    depth: int

    @abstractmethod
    def value(self, state: S) -> Prompt:
        """Return the prompt that asks the model to rate a state."""

    @abstractmethod
    def solves(self, state: S) -> bool: ...

    def search(self, run: ThoughtSearch) -> Program[Found]:
        beam = [(ROOT, self.start)]
        for _ in range(self.depth):
            replies = yield from run.ask([self.propose(state) for _, state in beam])
            # Keyed by the rating prompt, so that two routes to one state take one place.
            level: dict[Prompt, tuple[int, S]] = {}
            for (node, state), reply in zip(beam, replies, strict=True):
                for label, child in (yield from self.children(state, [reply])):
                    child_node = run.tree.add(node, label)
                    if run.check_picks and self.solves(child):
                        return Found(self.write(child), child_node, "check")
                    level.setdefault(self.value(child), (child_node, child))
            if not level:
                break
            values = yield from run.evaluate(list(level), run.votes)
            ranked = sorted(zip(values, level.values(), strict=True), key=lambda pair: -pair[0])
            beam = [entry for _, entry in ranked[: run.breadth]]
            if self.solves(beam[0][1]):
                break
        best_node, best_state = beam[0]
        return Found(self.write(best_state), best_node)


class DepthThoughts(StepThoughts[S]):
    """A depth-first search that follows the best move, and backtracks from "impossible" states."""

    samples = 8
    """How many replies are sampled for each request for moves."""
    max_steps = 100
    """The most states that are visited after the first."""
    max_children = 3
    """The most moves that are tried from one state."""

    @abstractmethod
    def doubts(self, state: S) -> list[Prompt]:
        """Return a rating prompt for each part of a state that may have become impossible."""

    @abstractmethod
    def complete(self, state: S) -> bool: ...

    def search(self, run: ThoughtSearch) -> Program[Found]:
        stack = [(ROOT, "", self.start, 0)]
        deepest = -1
        best = Found("", ROOT)
        proposed: dict[Prompt, list[str]] = {}
        for _ in range(self.max_steps + 1):
            if not stack:
                break
            parent, label, state, depth = stack.pop()
            node = run.tree.add(parent, label) if depth else ROOT
            if depth > deepest or self.complete(state):
                deepest = depth
                best = Found(self.write(state), node)
            if self.complete(state) or run.session.exhausted():
                break
            values = yield from run.evaluate(self.doubts(state) if depth else [], 1)
            if _VALUES["impossible"] in values:
                continue
            prompt = self.propose(state)
            if prompt not in proposed:
                proposed[prompt] = yield from run.ask([prompt] * self.samples)
            children = yield from self.children(state, proposed[prompt])
            for child_label, child in reversed(children[: self.max_children]):
                stack.append((node, child_label, child, depth + 1))
        return best
