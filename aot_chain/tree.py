"""The tree of moves that a search has tried, and the events that report changes to it."""

from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, Literal

Outcome = Literal["solution", "open", "dead_end", "refused"]
EventKind = Literal["tried", "refused", "backtracked", "observed", "resumed", "finished"]
ROOT = 0


@dataclass
class Node:
    """One move in a search tree.

    `outcome` is `solution` on the path to the answer, and `open` on the path to where an unfinished
    search stopped. `slip` describes a mistake in the move, or says why the move was refused.
    """

    id: int
    parent: int | None
    label: str
    outcome: Outcome = "dead_end"
    slip: str | None = None


@dataclass(frozen=True)
class PlanStep:
    """The step of a plan that a node stands for: its JSON data, and its index from 0."""

    data: Any
    index: int


@dataclass(frozen=True)
class SearchEvent:
    """An event in a search, such as a move that was tried or refused.

    Attributes:
        kind: `tried`, `refused`, `backtracked`, `observed`, `resumed` or `finished`.
        node: The node's id in the result's tree. For `backtracked`, it is the node returned to.
        parent: The id of the node's parent.
        label: A short text for the node.
        detail: The reason for a refusal, an observation or, for `finished`, the result's status.
        step: In a plan, the node's whole step as JSON data.
        index: In a plan, the index of that step, counted from 0.
    """

    kind: EventKind
    node: int
    parent: int | None
    label: str
    detail: str | None = None
    step: Any = field(default=None, hash=False)
    index: int | None = None


class Tree:
    """A search tree that records an event for each change.

    Node 0 is the problem. A node's id is its index in `nodes`, and is higher than its parent's.
    """

    def __init__(self, label: str) -> None:
        self.nodes = [Node(ROOT, None, label)]
        self.latest = ROOT  # The node where the search is now.
        self.visited = 0  # The number of moves tried, not counting refused ones.
        self._events: list[tuple[EventKind, int, str | None]] = []
        self._steps: dict[int, PlanStep | None] = {}

    def add(
        self, parent: int, label: str, slip: str | None = None, step: PlanStep | None = None
    ) -> int:
        """Add a move below the node `parent`, make it the current node, and return its id.

        `slip` describes a mistake in the move, if any. `step` is given only if the task is a plan.
        """
        self.return_to(parent)
        self.latest = len(self.nodes)
        self.visited += 1
        self.nodes.append(Node(self.latest, parent, label, slip=slip))
        self._steps[self.latest] = step
        self.note("tried", self.latest, slip)
        return self.latest

    def return_to(self, node: int) -> None:
        """Make `node` the search's current node, and record a backtrack unless it already was."""
        if node != self.latest:
            self.latest = node
            self.note("backtracked", node)

    def revisit(self, node: int) -> None:
        """Record that the move at `node` is tried again, without counting it in `visited`."""
        if node != self.latest:
            self.return_to(self.nodes[node].parent or ROOT)
            self.latest = node
            self.note("tried", node)

    def refuse(self, parent: int, label: str, reason: str, step: PlanStep | None = None) -> None:
        """Add a refused move below the node `parent`. The search stays at its current node."""
        node = len(self.nodes)
        self.nodes.append(Node(node, parent, label, "refused", reason))
        self._steps[node] = step
        self.note("refused", node, reason)

    def note(self, kind: EventKind, node: int, detail: str | None = None) -> None:
        """Record an event about a node."""
        self._events.append((kind, node, detail))

    def take_events(self) -> list[SearchEvent]:
        """Return the events recorded since the last call, and forget them."""
        taken = self._events
        self._events = []
        return [self._event(*entry) for entry in taken]

    def _event(self, kind: EventKind, node_id: int, detail: str | None) -> SearchEvent:
        node = self.nodes[node_id]
        step = self._steps.get(node_id)
        data = deepcopy(step.data) if step else None
        index = step.index if step else None
        return SearchEvent(kind, node_id, node.parent, node.label, detail, data, index)

    def mark_path(self, leaf: int, outcome: Outcome) -> None:
        """Set the outcome of a node and of all its ancestors."""
        node_id: int | None = leaf
        while node_id is not None:
            self.nodes[node_id].outcome = outcome
            node_id = self.nodes[node_id].parent
