"""What the HTML and terminal views share: the pieces of a result, ready to draw."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from aot_chain.tree import Node

MARKS = {"solution": "✓", "open": "…", "dead_end": "·", "refused": "✗"}
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class Cell(NamedTuple):
    letter: str
    """`_` is blank and `#` a block."""
    warm: bool = False
    confidence: float | None = None
    """The probability of the surest word through this square, if the search gave one."""
    note: str = ""
    """What to show when the pointer rests on the square."""
    is_doubtful: bool = False


class Drawing(NamedTuple):
    """A result as plain data. Its answer is drawn from `cells`, `sections` or `answer_lines`."""

    status: str
    facts: str
    failure: str | None
    cells: list[list[Cell]]
    sections: list[tuple[str, str]]
    answer_lines: list[str]
    tree: Sequence[Node]


def inert(text: str) -> str:
    """Text without the control characters that would drive a terminal."""
    return _CONTROL.sub("\ufffd", text)


def remark(node: Node) -> str:
    return inert(f"{'refused' if node.outcome == 'refused' else 'slip'}: {node.slip}")


class Outline:
    """A tree arranged for reading: runs of plain dead ends are gathered, so they can be folded."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.root = nodes[0]
        self.children: list[list[Node]] = [[] for _ in nodes]
        self.size = [1] * len(nodes)
        self.slips = [int(bool(node.slip)) for node in nodes]
        for node in nodes[1:]:
            self.children[node.parent or 0].append(node)
        for node in reversed(nodes[1:]):
            self.size[node.parent or 0] += self.size[node.id]
            self.slips[node.parent or 0] += self.slips[node.id]

    def folded(self, node: Node) -> bool:
        """A dead subtree stays open if it is small, or not large and has a slip to show."""
        return node.outcome == "dead_end" and self.size[node.id] > (
            14 if self.slips[node.id] else 4
        )

    def hidden(self, node: Node) -> str:
        slips = self.slips[node.id] - bool(node.slip)
        slipped = f", {slips} with a slip" if slips else ""
        return f" [{self.size[node.id] - 1} below{slipped}]"

    def groups(self, parent: Node) -> Iterator[Node | list[Node]]:
        """A node's children; a list stands for more than three plain leaves in a row."""
        run: list[Node] = []
        for node in [*self.children[parent.id], None]:
            if node and node.outcome == "dead_end" and self.size[node.id] == 1 and not node.slip:
                run.append(node)
                continue
            yield from [run] if len(run) > 3 and not self.folded(parent) else run
            yield from [node] if node else []
            run = []

    def is_link(self, item: Node | list[Node]) -> bool:
        """Whether a node is in a long chain with no choices, which is drawn flat, not indented."""
        if isinstance(item, list) or item.parent is None:
            return False
        alone = len(self.children[item.parent]) == len(self.children[item.id]) == 1
        return alone

    def walk(self) -> Iterator[tuple[str, Node | list[Node], int]]:
        """`enter` and `leave` for each node, with its indent. No recursion: chains can be long."""
        pending: list[tuple[str, Node | list[Node], int]] = [("enter", self.root, 0)]
        while pending:
            yield (entry := pending.pop())
            kind, item, depth = entry
            if kind == "enter" and isinstance(item, Node):
                below = depth + (not self.is_link(item))
                pending.append(("leave", item, depth))
                pending += [("enter", group, below) for group in reversed(list(self.groups(item)))]
