"""Where one search of a plan has been: the standing plan, and its marks in the result's tree."""

from collections import defaultdict
from typing import Any, NamedTuple

from aot_chain.plans.machine import Position
from aot_chain.plans.steps import written
from aot_chain.result import Observation
from aot_chain.text import clip
from aot_chain.tree import ROOT, PlanStep, Tree


class Refusal(NamedTuple):
    number: int
    text: str
    """The step with its number, as the model wrote it."""
    reason: str


class Trail:
    def __init__(self, root: Position, tree: Tree) -> None:
        self.tree = tree
        self.root = self.position = self.longest = root
        self.observations: list[Observation] = []
        self.refusals: dict[Position, list[Refusal]] = defaultdict(list)
        """Those of the step that would have followed each position."""
        self._nodes = {root: ROOT}
        self._lines: dict[Position, list[str]] = {}
        self._in_text = root
        """The plan that the kept text, read by itself, ends in."""

    def node(self, position: Position) -> int:
        return self._nodes[position]

    def has_seen(self, position: Position) -> bool:
        return position in self._nodes

    def lines(self, position: Position) -> list[str]:
        """A step as the model wrote it."""
        return self._lines.get(position, [])

    def enter(self, position: Position, lines: list[str]) -> None:
        assert position.parent and position.step
        self.position, self._lines[position] = position, lines
        if position.length > self.longest.length:
            self.longest = position
        if position in self._nodes:
            return self.tree.revisit(self._nodes[position])
        label = clip(" ".join(written(position.length, position.step.text).split("\n")))
        step = PlanStep(position.step.data, position.length - 1)
        node = self._nodes[position] = self.tree.add(self.node(position.parent), label, step=step)
        if position.observation is not None:
            self.observations.append(Observation(node, step.index, position.observation))
        return None

    def return_to(self, position: Position) -> None:
        self.position = position
        self.tree.return_to(self.node(position))

    def move_to(self, position: Position) -> None:
        """To a plan that has been seen, on this branch or another."""
        ahead = [at for at in position.upward() if self.position.back_to(at.length) is not at]
        self.return_to(position.back_to(position.length - len(ahead)))
        for at in reversed(ahead):
            self.enter(at, self.lines(at))

    def left_behind(self, position: Position) -> list[str]:
        """The lines of the standing steps that another plan does not share."""
        left = [at for at in self.position.upward() if position.back_to(at.length) is not at]
        return [line for at in reversed(left) for line in self.lines(at)]

    def is_in_text(self, position: Position) -> bool:
        return self._in_text.back_to(position.length) is position

    def text_ends_in(self, position: Position) -> None:
        self._in_text = position

    def text_up_to(self, position: Position) -> list[str]:
        """The model's lines that would make the kept text end in this plan."""
        if position is self._in_text:
            return []
        missing = [at for at in position.upward() if at is position or not self.is_in_text(at)]
        self._in_text = position
        return [line for at in reversed(missing) for line in self.lines(at)]

    def answer(self, position: Position) -> list[Any]:
        return [step.data for step in position.steps]
