"""Where one search of a plan has been: the standing plan, and its marks in the result's tree."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from aot_chain.checks.plans import Prefix
from aot_chain.notations.numbered import is_prose, written
from aot_chain.result import Observation
from aot_chain.search.checker import RESTART
from aot_chain.text import clip
from aot_chain.tree import ROOT, PlanStep, Tree


class Refusal(NamedTuple):
    number: int
    text: str
    """The step with its number, as the model wrote it."""
    reason: str


def _spelt(plan: Iterable[Prefix]) -> list[str]:
    return [written(at.length, at.step.text) for at in plan if at.step]


def _beyond(plan: Prefix, other: Prefix) -> list[Prefix]:
    """The steps of a plan that another does not share, from the last."""
    own = []
    for at in plan.upward():
        if (other := other.back_to(at.length)) is at:
            break
        own.append(at)
    return own


class Trail:
    def __init__(self, root: Prefix, tree: Tree) -> None:
        self.tree = tree
        self.root = self.prefix = self.longest = root
        self.observations: list[Observation] = []
        self.refusals: dict[Prefix, list[Refusal]] = defaultdict(list)
        """Those of the step that would have followed each prefix."""
        self._nodes = {root: ROOT}
        self._lines: dict[Prefix, list[str]] = {}
        self._in_text = root
        """The plan that the kept text, read by itself, ends in."""
        self._has_bare = self._has_more = False
        """Whether the kept text has steps with no quotes, and whether it has anything else."""
        self.has_strays = False
        """Whether it has what looks like a step and is none, which a parser would refuse."""

    def node(self, prefix: Prefix) -> int:
        return self._nodes[prefix]

    def has_seen(self, prefix: Prefix) -> bool:
        return prefix in self._nodes

    def lines(self, prefix: Prefix) -> list[str]:
        """A step as the model wrote it."""
        return self._lines.get(prefix, [])

    def enter(self, prefix: Prefix, lines: list[str]) -> None:
        assert prefix.parent and prefix.step
        self.prefix, self._lines[prefix] = prefix, lines
        if prefix.length > self.longest.length:
            self.longest = prefix
        if prefix in self._nodes:
            return self.tree.revisit(self._nodes[prefix])
        label = clip(" ".join(prefix.step.label(prefix.length).split("\n")))
        step = PlanStep(prefix.step.data, prefix.length - 1)
        node = self._nodes[prefix] = self.tree.add(self.node(prefix.parent), label, step=step)
        if prefix.observation is not None:
            self.observations.append(Observation(node, step.index, prefix.observation))
        return None

    def return_to(self, prefix: Prefix) -> None:
        self.prefix = prefix
        self.tree.return_to(self.node(prefix))

    def move_to(self, prefix: Prefix) -> None:
        """To a plan that has been seen, on this branch or another."""
        ahead = _beyond(prefix, self.prefix)
        self.return_to(prefix.back_to(prefix.length - len(ahead)))
        for at in reversed(ahead):
            self.enter(at, self.lines(at))

    def left_behind(self, prefix: Prefix) -> list[str]:
        """The lines of the standing steps that another plan does not share."""
        return [line for at in reversed(_beyond(self.prefix, prefix)) for line in self.lines(at)]

    def forget_text(self) -> None:
        """The model no longer sees it, so what it writes again is no echo."""
        self._has_bare |= self._in_text.length > 0 and self._in_text.complete
        self._in_text = self.root

    def is_in_text(self, prefix: Prefix) -> bool:
        return self._in_text.back_to(prefix.length) is prefix

    def text_up_to(self, prefix: Prefix, is_bare: bool = False) -> list[str]:
        """The model's lines that would make the kept text end in this plan. Where a parser could
        read that text in two ways, the plan is written out."""
        if prefix is (before := self._in_text):
            return []
        missing = _beyond(prefix, before) or [prefix]
        is_second_list = missing[-1].length <= 1 <= before.length and before.complete
        if (is_second_list and before.cost is None) or (self._has_bare and not is_bare):
            return self.restate(prefix)
        self._in_text = prefix
        self._has_more |= not is_bare
        self._has_bare |= not self._has_more
        if is_bare and self._has_more:
            return _spelt(reversed(missing))
        return [line for at in reversed(missing) for line in self.lines(at)]

    def last_text(self, answer: Prefix) -> list[str]:
        return self.restate(answer) if self.has_strays else self.text_up_to(answer)

    def text_with(self, prose: list[str]) -> list[str]:
        if not any(map(is_prose, prose)):
            return prose
        self._has_more = True
        return [*self.restate(self._in_text), *prose] if self._has_bare else prose

    def restate(self, prefix: Prefix) -> list[str]:
        self._in_text, self._has_bare, self._has_more = prefix, False, True
        return [RESTART, *_spelt(reversed([*prefix.upward()]))]

    def withdraw(self, prefix: Prefix) -> list[str]:
        """Go back, as the steps since were not offered as steps."""
        self.move_to(prefix)
        self.longest = prefix
        return [] if prefix is self._in_text else self.restate(prefix)

    def answer(self, prefix: Prefix) -> list[Any]:
        return [step.data for step in prefix.steps]
