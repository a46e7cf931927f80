"""The seam between a task and the engine: something that reads a reply line by line."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from aot_chain import templates
from aot_chain.effects import Program, at_once
from aot_chain.result import Failure, FailureCode, Repair, Status
from aot_chain.search.call import Checkpoint
from aot_chain.search.loop import Ruling, keep
from aot_chain.text import clip
from aot_chain.tree import Tree

RESTART = "Starting over."
"""The line of a result's text that marks a fresh start."""

_IMPOSSIBLE = re.compile(
    r"[-*_#>` ]{0,12}impossible[*_]{0,2} ?(?:[:–—]|- )(.*)|(?:\*\*|#+ )impossible[.*]*\s*$", re.I
)
_NO_REASON = "no reason was given"


class Retreat(NamedTuple):
    """A step back from a point where the model keeps failing."""

    note: str = ""
    """Tells a model that can read notes."""
    heading: Sequence[str] = ()
    """Lines of the notation that open a new branch and choose nothing. The model is shown them."""
    record: Sequence[str] = ()
    """Lines for the result's text alone, so that it reads back to the same state."""
    undone: str | None = None
    """The model's line from which its work is undone."""


@dataclass(frozen=True)
class Verdict:
    status: Status
    answer: Any = None
    failure: Failure | None = None
    parts: dict[str, Any] = field(default_factory=dict)
    """The fields of the task's own kind of result."""
    ends_with_reply: bool = False
    """Whether only the end of the reply says that the answer is whole."""

    @property
    def complete(self) -> bool:
        return self.status in ("solved", "unverified")


def claim_in(line: str) -> str | None:
    """The reason in a line of the form `Impossible: why`."""
    found = _IMPOSSIBLE.match(line)
    return ((found[1] or "").strip("*_` ") or _NO_REASON) if found else None


class Checker(ABC):
    """Reads one problem's search. It never chooses a move, a word or a value that wins.

    A strict checker's rulings steer the engine. A lenient one reads text that is already
    written: it marks slips in the tree, its rulings are ignored, and the last answer counts.
    """

    numbers_its_lines: ClassVar[bool] = False
    """Whether each line says where it belongs. Such a checker tells an echo from a return by
    itself, so it is given every line, and needs no mark for a fresh start."""

    def __init__(self, label: str, strict: bool) -> None:
        self.strict = strict
        self.tree = Tree(clip(label))
        self.repairs: list[Repair] = []
        self.reads_on = False
        """Whether the reply is read to its end, whatever is refused in it."""
        self.claim: str | None = None
        """Why the model holds the problem impossible, if that is its last word in this reply."""

    def begin(self) -> Program[Ruling]:
        """Rule on the problem before any call: it may need no search."""
        return at_once(keep())

    def read(self, line: str) -> Ruling:
        """Rule on one whole line."""
        return keep(line)

    def judge(self, line: str) -> Program[Ruling]:
        """`read`, as a program. A checker that runs a user's code replaces this."""
        visited = self.tree.visited
        ruling = self.read(line)
        if self.tree.visited > visited:
            self.claim = None
        self.hear(line)
        return at_once(ruling)

    def hear(self, line: str) -> None:
        """Take note of a claim that the problem is impossible. Its reason may come a line later."""
        reason = line.strip() if self.claim == _NO_REASON else None
        self.claim = claim_in(line) or reason or self.claim

    def end(self) -> Program[Ruling]:
        """Rule on a reply that ended by itself before any line finished the search."""
        return at_once(Ruling("refuse", reason=templates.text("unfinished")))

    def settle(self) -> Program[None]:
        """A lenient reading has had its last line."""
        return at_once(None)

    def forget_reply(self) -> Sequence[str] | None:
        """The reply so far was thinking. Gives lines that say so, or None to start over."""
        return None

    def interrupted(self) -> None:  # noqa: B027
        """The reply is over, however it ended, and another is about to begin."""

    def briefing(self) -> Program[str]:
        """The state of the search, restated for a model that resumes."""
        return at_once("")

    def for_small_model(self, usual: Checkpoint, prefills: bool) -> Checkpoint:
        """Adapt the next call to a model on the user's own machine, if the task needs that."""
        return usual

    def last_words(self, kept: Sequence[str]) -> Sequence[str]:
        """The model's own lines from which a prefilled reply can go on."""
        return [line for line in kept if line.strip()][-1:]

    def retreat(self) -> Retreat:
        return Retreat()

    def restart(self) -> None:  # noqa: B027
        """Forget the search so far: the model is about to begin again."""

    @property
    def progress(self) -> int:
        """Grows whenever the search gets somewhere new."""
        return self.tree.visited

    @property
    def reach(self) -> int:
        """The length of the longest valid plan so far, where the task is a plan."""
        return 0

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
        note = templates.fill("refused_line", line=label, reason=reason.rstrip("."))
        return Ruling("refuse" if interrupt else "drop", reason=note)

    def correct(self, line: str, correction: str, reason: str) -> Ruling:
        if self.strict:
            self.repairs.append(Repair(clip(line, 2000), reason, correction))
        return keep(correction)


def failed(code: FailureCode, message: str, answer: Any = None, **parts: Any) -> Verdict:
    return Verdict("failed", answer, Failure(code, message), parts)


NO_ANSWER = Failure("no_answer", "the reply holds no answer")
