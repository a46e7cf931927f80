"""The search tree, and the events of its growth."""

from dataclasses import dataclass
from typing import Literal

Outcome = Literal["solution", "open", "dead_end", "refused"]
EventKind = Literal["tried", "refused", "backtracked", "resumed", "finished"]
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
class SearchEvent:
    """Something that happened in a search. `detail` is a reason or, at the finish, the status."""

    kind: EventKind
    node: int
    parent: int | None
    label: str
    detail: str | None = None


class Tree:
    """Node 0 is the problem. A node's id is its place in `nodes`, after its parent's."""

    def __init__(self, label: str) -> None:
        self.nodes = [Node(ROOT, None, label)]
        self.latest = ROOT
        self.visited = 0
        self._events: list[tuple[EventKind, int, str | None]] = []

    def add(self, parent: int, label: str, slip: str | None = None) -> int:
        if parent != self.latest:
            self.note("backtracked", parent)
        self.latest = len(self.nodes)
        self.visited += 1
        self.nodes.append(Node(self.latest, parent, label, slip=slip))
        self.note("tried", self.latest, slip)
        return self.latest

    def refuse(self, parent: int, label: str, reason: str) -> None:
        self.nodes.append(Node(len(self.nodes), parent, label, "refused", reason))
        self.note("refused", len(self.nodes) - 1, reason)

    def note(self, kind: EventKind, node: int, detail: str | None = None) -> None:
        self._events.append((kind, node, detail))

    def take_events(self) -> list[SearchEvent]:
        taken, self._events, nodes = self._events, [], self.nodes
        return [
            SearchEvent(k, n, nodes[n].parent, nodes[n].label, detail) for k, n, detail in taken
        ]

    def mark_path(self, leaf: int, outcome: Outcome) -> None:
        at: int | None = leaf
        while at is not None:
            self.nodes[at].outcome = outcome
            at = self.nodes[at].parent
