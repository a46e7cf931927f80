"""The data that the HTML and terminal views both draw, and the layout of a search tree.

A search tree can have thousands of nodes, and most of them are dead ends. `Outline` decides what
to fold away, so that both views show the same tree. In a terminal it looks like this:

    ✓ 13 10 9 4
    │ · 13 + 10 = 23 (23, 9, 4) [5 below]      a large dead end is folded
    │ ✓ 13 - 9 = 4 (10, 4, 4)
    │ │ · 4 dead ends                          consecutive dead-end leaves are grouped
    │ │ ✓ 10 - 4 = 6 (6, 4)

A slip is a mistake that the checker found in a node's line, such as wrong arithmetic. Slips are
worth seeing, so a subtree that has one is folded less readily.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from aot_chain.tree import ROOT, Node

MARKS = {"solution": "✓", "open": "…", "dead_end": "·", "refused": "✗"}
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_MAX_UNFOLDED_NODES = 4
"""A dead-end subtree with more nodes than this is collapsed, unless a line in it has a mistake."""
_MAX_UNFOLDED_NODES_WITH_SLIP = 14
"""A dead-end subtree with more nodes than this is collapsed even if a line in it has a mistake."""
_MAX_UNGROUPED_LEAVES = 3
"""A longer run of dead-end leaves is drawn as one group."""


class Cell(NamedTuple):
    """One square of a crossword grid."""

    letter: str
    """The letter in the square, `_` if the square is blank, or `#` if it is a block."""
    warm: bool = False
    """Whether the square is in one of the words that were filled in before the search began."""
    confidence: float | None = None
    """The probability of the most probable word through this square, if the search gave one."""
    note: str = ""
    """The text of the square's tooltip."""
    is_doubtful: bool = False
    """Whether to mark the letter as uncertain, in a view that cannot shade by `confidence`."""


class Drawing(NamedTuple):
    """Everything that a view shows of a result, as plain data.

    The answer is drawn from the first of `cells`, `sections` and `answer_lines` that is not empty.
    """

    status: str
    facts: str
    """A one-line summary: the task, the numbers of nodes, queries and tokens, and the cost."""
    failure: str | None
    cells: list[list[Cell]]
    sections: list[tuple[str, str]]
    answer_lines: list[str]
    tree: Sequence[Node]


def inert(text: str) -> str:
    """Replace each control character that could alter a terminal's display with U+FFFD."""
    return _CONTROL.sub("\ufffd", text)


def remark(node: Node) -> str:
    """Return the text to show beside a node: why its line was refused, or the mistake in it."""
    kind = "refused" if node.outcome == "refused" else "slip"
    return inert(f"{kind}: {node.slip}")


Item = Node | list[Node]
"""One entry of an outline: a node, or a group of consecutive dead-end leaves."""


class Visit(NamedTuple):
    """One event in a depth-first walk of an outline."""

    item: Item
    depth: int
    """The number of levels by which the item is indented."""
    is_leaving: bool = False
    """False before a node's descendants are visited, and True after them."""


class Outline:
    """A search tree arranged for reading, with its dead ends grouped so that they can be folded."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.root = nodes[0]
        self.children: list[list[Node]] = [[] for _ in nodes]
        """The children of each node, by its id."""
        self.size = [1] * len(nodes)
        """The number of nodes in each node's subtree, including itself."""
        self.slips = [1 if node.slip else 0 for node in nodes]
        """The number of nodes with a mistake in each node's subtree, including itself."""
        for node in nodes[1:]:
            self.children[node.parent or ROOT].append(node)
        for node in reversed(nodes[1:]):  # A child always comes after its parent.
            self.size[node.parent or ROOT] += self.size[node.id]
            self.slips[node.parent or ROOT] += self.slips[node.id]

    def is_folded(self, node: Node) -> bool:
        """Return whether a node's descendants are hidden, because it is a large dead end."""
        if node.outcome != "dead_end":
            return False
        limit = _MAX_UNFOLDED_NODES_WITH_SLIP if self.slips[node.id] else _MAX_UNFOLDED_NODES
        return self.size[node.id] > limit

    def folded_summary(self, node: Node) -> str:
        """Return the text that replaces a folded node's descendants, such as ` [5 below]`."""
        slips_below = self.slips[node.id]
        if node.slip:
            slips_below -= 1
        about_slips = f", {slips_below} with a slip" if slips_below else ""
        return f" [{self.size[node.id] - 1} below{about_slips}]"

    def is_in_chain(self, item: Item) -> bool:
        """Return whether an item is a node that has no siblings and exactly one child.

        The child of such a node is not indented, so a long chain without choices is drawn flat.
        """
        if isinstance(item, list) or item.parent is None:
            return False
        return len(self.children[item.parent]) == 1 and len(self.children[item.id]) == 1

    def walk(self) -> Iterator[Visit]:
        """Visit the tree depth first, yielding each node before and after its descendants.

        A group of dead-end leaves is yielded only once. This uses a stack, because a path can be
        longer than Python's recursion limit.
        """
        pending = [Visit(self.root, 0)]
        while pending:
            visit = pending.pop()
            yield visit
            node = visit.item
            if visit.is_leaving or isinstance(node, list):
                continue
            child_depth = visit.depth if self.is_in_chain(node) else visit.depth + 1
            pending.append(Visit(node, visit.depth, is_leaving=True))
            pending += [Visit(item, child_depth) for item in reversed(self._items_below(node))]

    def _items_below(self, parent: Node) -> list[Item]:
        """Return a node's children, grouping each long run of dead-end leaves without mistakes."""
        may_group = not self.is_folded(parent)  # A folded node hides its children already.
        items: list[Item] = []
        for are_plain_leaves, children in groupby(self.children[parent.id], self._is_plain_leaf):
            run = list(children)
            if may_group and are_plain_leaves and len(run) > _MAX_UNGROUPED_LEAVES:
                items.append(run)
            else:
                items.extend(run)
        return items

    def _is_plain_leaf(self, node: Node) -> bool:
        """Return whether a node is a dead end with no children, and no mistake in its line."""
        return node.outcome == "dead_end" and self.size[node.id] == 1 and not node.slip
