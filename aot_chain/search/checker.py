"""The seam between a task and the engine: something that reads a reply line by line."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Literal, NamedTuple

from aot_chain.calls.effects import Program, at_once
from aot_chain.result import Repair
from aot_chain.search.verdict import Verdict
from aot_chain.text import clip
from aot_chain.tree import Tree

RESTART = "Starting over."
"""The kept line that marks a fresh start."""


class Ruling(NamedTuple):
    """What to do about a line.

    keep: read on. drop: leave it out and read on. refuse: leave it out and ask again.
    ask: put `reason` to the model as a request of its own. finish: the search is over.
    """

    action: Literal["keep", "drop", "refuse", "ask", "finish"]
    lines: Sequence[str] = ()
    """What joins the kept text."""
    reason: str = ""


def keep(*lines: str) -> Ruling:
    return Ruling("keep", lines)


def finish(*lines: str) -> Ruling:
    return Ruling("finish", lines)


class Checker(ABC):
    """Reads one problem's search. It never chooses a move, a word or a value that wins.

    A strict checker's rulings steer the engine. A lenient one reads text that is already
    written: it marks slips in the tree, its rulings are ignored, and the last answer counts.
    """

    def __init__(self, label: str, strict: bool) -> None:
        self.strict = strict
        self.tree = Tree(clip(label))
        self.repairs: list[Repair] = []

    def read(self, line: str) -> Ruling:
        """Rule on one whole line."""
        return keep(line)

    def judge(self, line: str) -> Program[Ruling]:
        """`read`, for checkers that must await something."""
        return at_once(self.read(line))

    def end(self) -> Program[Ruling]:
        """Rule on a reply that ended by itself before any line finished the search."""
        return at_once(Ruling("refuse", reason="The search is not finished."))

    def interrupted(self) -> None:  # noqa: B027
        """The reply is over, however it ended, and another is about to begin."""

    def briefing(self) -> str:
        """The state of the search, restated for a model that resumes."""
        return ""

    def retreat(self) -> Sequence[str]:
        """Step back from a point where the model keeps failing. Returns lines that say so."""
        return ()

    def restart(self) -> None:  # noqa: B027
        """Forget the search so far: the model is about to begin again."""

    @property
    def progress(self) -> int:
        """Grows whenever the search gets somewhere new."""
        return self.tree.visited

    @property
    def leaf(self) -> int:
        """The node that the answer, or the search, has reached."""
        return self.tree.latest

    @abstractmethod
    def verdict(self) -> Verdict:
        """What the lines read so far come to."""

    def refuse(self, line: str, parent: int, reason: str, *, interrupt: bool = True) -> Ruling:
        label = clip(line.strip())
        if self.strict:
            self.tree.refuse(parent, label, reason)
            self.repairs.append(Repair(clip(line, 2000), reason))
        else:
            self.tree.add(parent, label, reason)
        note = f"The line `{label}` was refused: {reason.rstrip('.')}."
        return Ruling("refuse" if interrupt else "drop", reason=note)

    def correct(self, line: str, correction: str, reason: str) -> Ruling:
        if self.strict:
            self.repairs.append(Repair(clip(line, 2000), reason, correction))
        return keep(correction)
