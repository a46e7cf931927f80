"""Tracks where the search of a plan is, and keeps the result's tree and text in step with that.

A `Prefix` is a valid plan, and links to the plan that is one step shorter. The search moves among
prefixes, and a `Trail` gives each of them a node in the result's tree.

The harder job is the kept text, which becomes `Result.text`. It is streamed, so we can only add to
it, and yet a parser that reads it must arrive at the same plan as the search. Usually it is enough
to add the steps that differ. If the text holds `1. "a"` and `2. "b"`, and the search replaces step
2, we add `2. "c"`. But some additions could be read in two ways: a second list from step 1 after a
complete plan, or steps without quotes beside prose. Then we add the line "Starting over." and write
the whole plan again.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from aot_chain.notations.numbered import is_prose, written
from aot_chain.plans.tree import Prefix
from aot_chain.result import Observation
from aot_chain.search.checker import RESTART
from aot_chain.text import clip
from aot_chain.tree import ROOT, PlanStep, Tree


class Refusal(NamedTuple):
    """A step that was refused, and the reason."""

    number: int
    text: str
    """The step with its number, as the model wrote it."""
    reason: str


def _canonical_lines(prefixes: Iterable[Prefix]) -> list[str]:
    """Return the last step of each prefix as a numbered line, in our layout and not the model's."""
    return [written(prefix.length, prefix.step.text) for prefix in prefixes if prefix.step]


def _unshared(plan: Prefix, other: Prefix) -> list[Prefix]:
    """Return the prefixes of `plan` that are not prefixes of `other`, longest first."""
    unshared = []
    for prefix in plan.and_ancestors():
        other = other.back_to(prefix.length)
        if other is prefix:
            break
        unshared.append(prefix)
    return unshared


class Trail:
    """The valid plans that one search has visited, with their tree nodes and their text."""

    def __init__(self, root: Prefix, tree: Tree) -> None:
        self.tree = tree
        self.root = root
        """The empty plan."""
        self.current = root
        """The plan that the search is at now."""
        self.longest = root
        """The longest valid plan so far."""
        self.observations: list[Observation] = []
        self.refusals: dict[Prefix, list[Refusal]] = defaultdict(list)
        """For each plan, the steps that were refused as its next step."""
        self.has_strays = False
        """Whether the result's text has a line that only looks like a step, and fails to parse."""
        self._nodes = {root: ROOT}
        self._lines: dict[Prefix, list[str]] = {}
        self._plan_in_text = root
        """The plan that a parser would get from the result's text so far."""
        self._text_has_bare_steps = False
        """Whether the result's text has unquoted steps. Anything else would put them in doubt."""
        self._text_has_other_lines = False
        """Whether the result's text has anything other than steps without quotes."""

    def node(self, prefix: Prefix) -> int:
        """Return the id of a visited plan's node in the tree."""
        return self._nodes[prefix]

    def has_seen(self, prefix: Prefix) -> bool:
        return prefix in self._nodes

    def lines(self, prefix: Prefix) -> list[str]:
        """Return the lines of a plan's last step as the model wrote them, or `[]` if unknown."""
        return self._lines.get(prefix, [])

    def answer(self, prefix: Prefix) -> list[Any]:
        """Return a plan's steps as JSON data."""
        return [step.data for step in prefix.steps]

    # Moving among plans

    def enter(self, prefix: Prefix, lines: list[str]) -> None:
        """Move forward to `prefix`, whose last step the model wrote as `lines`."""
        assert prefix.parent and prefix.step
        self.current = prefix
        self._lines[prefix] = lines
        if prefix.length > self.longest.length:
            self.longest = prefix
        if prefix in self._nodes:
            self.tree.revisit(self._nodes[prefix])
            return
        label = clip(" ".join(prefix.step.label(prefix.length).split("\n")))
        step = PlanStep(prefix.step.data, prefix.length - 1)
        node = self.tree.add(self.node(prefix.parent), label, step=step)
        self._nodes[prefix] = node
        if prefix.observation is not None:
            self.observations.append(Observation(node, step.index, prefix.observation))

    def return_to(self, prefix: Prefix) -> None:
        """Backtrack to `prefix`, which the current plan begins with."""
        self.current = prefix
        self.tree.return_to(self.node(prefix))

    def move_to(self, prefix: Prefix) -> None:
        """Move to any visited plan: backtrack to where the branches meet, and then go forward."""
        ahead = _unshared(prefix, self.current)
        self.return_to(prefix.back_to(prefix.length - len(ahead)))
        for following in reversed(ahead):
            self.enter(following, self.lines(following))

    def left_behind(self, prefix: Prefix) -> list[str]:
        """Return the lines of the current plan's steps that moving to `prefix` would give up."""
        return self._written_lines(reversed(_unshared(self.current, prefix)))

    def _written_lines(self, prefixes: Iterable[Prefix]) -> list[str]:
        """Return the last step of each prefix, as the model wrote it."""
        return [line for prefix in prefixes for line in self.lines(prefix)]

    # The kept text. A method that returns lines assumes that the caller adds them to that text.

    def forget_text(self) -> None:
        """Record that the model no longer sees its earlier steps, so it cannot be echoing them."""
        # The result's text still holds the old plan. If that is complete, new steps would read as
        # a second list. This flag makes the next quoted step or prose restate the plan.
        if self._plan_in_text.length > 0 and self._plan_in_text.complete:
            self._text_has_bare_steps = True
        self._plan_in_text = self.root

    def is_in_text(self, prefix: Prefix) -> bool:
        """Return whether the plan in the result's text so far begins with `prefix`."""
        return self._plan_in_text.back_to(prefix.length) is prefix

    def text_up_to(self, prefix: Prefix, is_bare: bool = False) -> list[str]:
        """Return the lines to add to the result's text so that it ends in the plan `prefix`.

        These are the model's own lines. If a parser could then read the text in two ways, the plan
        is restated instead. `is_bare` says that the last step was written without quotes.
        """
        before = self._plan_in_text
        if prefix is before:
            return []
        missing = _unshared(prefix, before) or [prefix]
        is_second_list = missing[-1].length <= 1 and before.length >= 1 and before.complete
        if is_second_list and before.cost is None:  # With an objective, several lists are normal.
            return self.restate(prefix)
        if self._text_has_bare_steps and not is_bare:
            return self.restate(prefix)
        self._plan_in_text = prefix
        if not is_bare:
            self._text_has_other_lines = True
        elif self._text_has_other_lines:
            return _canonical_lines(reversed(missing))
        else:
            self._text_has_bare_steps = True
        return self._written_lines(reversed(missing))

    def closing_text(self, answer: Prefix) -> list[str]:
        """Return the lines to add to the result's text so that a parser reads it as `answer`."""
        return self.restate(answer) if self.has_strays else self.text_up_to(answer)

    def text_with(self, prose: list[str]) -> list[str]:
        """Return the lines that add `prose` to the result's text.

        Prose would put unquoted steps in doubt, so a plan that has them is first written out again.
        """
        if not any(map(is_prose, prose)):
            return prose
        self._text_has_other_lines = True
        if self._text_has_bare_steps:
            return [*self.restate(self._plan_in_text), *prose]
        return prose

    def restate(self, prefix: Prefix) -> list[str]:
        """Return a "Starting over." line for the result's text, and then every step of `prefix`."""
        self._plan_in_text = prefix
        self._text_has_bare_steps = False
        self._text_has_other_lines = True
        return [RESTART, *_canonical_lines(reversed([*prefix.and_ancestors()]))]

    def withdraw(self, prefix: Prefix) -> list[str]:
        """Move back to `prefix`, because the later lines were not meant as steps.

        Returns the lines that correct the result's text, or `[]` if that already ends in `prefix`.
        """
        self.move_to(prefix)
        self.longest = prefix
        return [] if prefix is self._plan_in_text else self.restate(prefix)
