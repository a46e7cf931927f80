"""The search tree, and the events of its growth."""

from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, Literal

Outcome = Literal["solution", "open", "dead_end", "refused"]
EventKind = Literal["tried", "refused", "backtracked", "observed", "resumed", "finished"]
ROOT = 0


@dataclass
class Node:
    """One move. `solution` marks the path to the answer, `open` where a search stopped."""

    id: int
    parent: int | None
    label: str
    outcome: Outcome = "dead_end"
    slip: str | None = None


@dataclass(frozen=True)
class PlanStep:
    data: Any
    index: int


@dataclass(frozen=True)
class SearchEvent:
    """Something that happened in a search.

    Attributes:
        kind: `tried`, `refused`, `backtracked`, `observed`, `resumed` or `finished`.
        node: The node's id in the result's tree. Under `backtracked`, the node returned to.
        parent: Its parent's id.
        label: A short text for the node.
        detail: A reason, an observation or, at the finish, the status.
        step: In a plan, the node's whole step as JSON data.
        index: That step's place in the plan, from 0.
    """

    kind: EventKind
    node: int
    parent: int | None
    label: str
    detail: str | None = None
    step: Any = field(default=None, hash=False)
    index: int | None = None


class Tree:
    """Node 0 is the problem. A node's id is its place in `nodes`, after its parent's."""

    def __init__(self, label: str) -> None:
        self.nodes = [Node(ROOT, None, label)]
        self.latest = ROOT
        self.visited = 0
        self._events: list[tuple[EventKind, int, str | None]] = []
        self._steps: dict[int, PlanStep | None] = {}

    def add(
        self, parent: int, label: str, slip: str | None = None, step: PlanStep | None = None
    ) -> int:
        self.return_to(parent)
        self.latest = len(self.nodes)
        self.visited += 1
        self.nodes.append(Node(self.latest, parent, label, slip=slip))
        self._steps[self.latest] = step
        self.note("tried", self.latest, slip)
        return self.latest

    def return_to(self, node: int) -> None:
        if node != self.latest:
            self.latest = node
            self.note("backtracked", node)

    def revisit(self, node: int) -> None:
        """Try a node again. That is an event, but no new visit."""
        if node != self.latest:
            self.return_to(self.nodes[node].parent or ROOT)
            self.latest = node
            self.note("tried", node)

    def refuse(self, parent: int, label: str, reason: str, step: PlanStep | None = None) -> None:
        node = len(self.nodes)
        self.nodes.append(Node(node, parent, label, "refused", reason))
        self._steps[node] = step
        self.note("refused", node, reason)

    def note(self, kind: EventKind, node: int, detail: str | None = None) -> None:
        self._events.append((kind, node, detail))

    def take_events(self) -> list[SearchEvent]:
        taken, self._events = self._events, []
        return [self._event(*entry) for entry in taken]

    def _event(self, kind: EventKind, at: int, detail: str | None) -> SearchEvent:
        node, step = self.nodes[at], self._steps.get(at)
        data, index = (deepcopy(step.data), step.index) if step else (None, None)
        return SearchEvent(kind, at, node.parent, node.label, detail, data, index)

    def mark_path(self, leaf: int, outcome: Outcome) -> None:
        at: int | None = leaf
        while at is not None:
            self.nodes[at].outcome = outcome
            at = self.nodes[at].parent
