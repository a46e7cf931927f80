"""The interface between a task and the search loop: a checker that reads a reply line by line.

The loop knows no task's notation. It gives each line to `Checker.judge`, and gets a `Ruling`. In
the game of 24, a legal move is kept, a move that uses a missing number is refused with a reason,
and a move that reaches 24 finishes the search. `Checker.verdict` then gives the answer.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from aot_chain import templates
from aot_chain.effects import Program, at_once
from aot_chain.result import Failure, FailureCode, Repair, Status
from aot_chain.search.call import CallSpec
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
    """How a checker has backtracked from a point where the model keeps failing."""

    note: str = ""
    """The explanation for the model. A model that is tuned on our traces is not shown it."""
    heading: Sequence[str] = ()
    """Lines in the task's notation that open a new branch but make no move. The model sees them."""
    record: Sequence[str] = ()
    """Lines that are added only to the result's text, so that parsing it gives the same state."""
    undone: str | None = None
    """The first of the model's lines that is undone, or None. A model that is tuned on our traces
    is no longer shown that line or those after it."""


@dataclass(frozen=True)
class Verdict:
    """A checker's conclusion from the lines that it has read: a status, and any answer."""

    status: Status
    answer: Any = None
    failure: Failure | None = None
    parts: dict[str, Any] = field(default_factory=dict)
    """The values of the extra fields in the task's own subclass of `Result`."""
    ends_with_reply: bool = False
    """Whether the answer is known to be complete only if its reply was not cut off."""

    @property
    def complete(self) -> bool:
        return self.status in ("solved", "unverified")


def claim_in(line: str) -> str | None:
    """Return the reason in a line of the form `Impossible: why`, or None for any other line."""
    found = _IMPOSSIBLE.match(line)
    if not found:
        return None
    reason = (found[1] or "").strip("*_` ")
    return reason or _NO_REASON


class Checker(ABC):
    """Checks the lines that a model writes for one problem, and builds the search tree.

    A checker never chooses a move, a word or a value that wins. A strict checker's rulings steer
    the search. A lenient checker reads text that is already written: it marks mistakes in the tree,
    its rulings are ignored, and the last answer counts.
    """

    numbers_its_lines: ClassVar[bool] = False
    """Whether each line has a number that says where it belongs. Such a checker can tell repeated
    text from backtracking by itself, so it is given every line, and needs no `RESTART` line."""

    def __init__(self, label: str, strict: bool) -> None:
        self.strict = strict
        self.tree = Tree(clip(label))
        self.repairs: list[Repair] = []
        self.reads_on = False
        """Whether the reply is read to its end, whatever is refused in it."""
        self.claim: str | None = None
        """The model's reason for calling the problem impossible, unless a move has followed."""

    def begin(self) -> Program[Ruling]:
        """Decide about the problem before any call. A "finish" ruling means that none is needed."""
        return at_once(keep())

    def read(self, line: str) -> Ruling:
        """Decide whether to keep, correct or refuse one whole line. By default it is kept."""
        return keep(line)

    def judge(self, line: str) -> Program[Ruling]:
        """Check one line with `read`, and track any claim that the problem is impossible.

        This returns a generator of effects, so that an override can yield calls to a user's code.
        """
        visited = self.tree.visited
        ruling = self.read(line)
        if self.tree.visited > visited:
            self.claim = None
        self.track_claim(line)
        return at_once(ruling)

    def track_claim(self, line: str) -> None:
        """Set `claim` if a line calls the problem impossible. Its reason may come a line later."""
        if claim := claim_in(line):
            self.claim = claim
        elif self.claim == _NO_REASON and line.strip():
            self.claim = line.strip()

    def end(self) -> Program[Ruling]:
        """Decide about a reply that ended by itself before any line finished the search.

        By default, the reply is refused as unfinished.
        """
        return at_once(Ruling("refuse", reason=templates.text("unfinished")))

    def settle(self) -> Program[None]:
        """Finish any pending checks, after the last line of a text that is not checked strictly."""
        return at_once(None)

    def forget_reply(self) -> Sequence[str] | None:
        """Undo the current reply's lines, because they have turned out to be the model's thinking.

        Returns the lines that record this in the kept text, or None if the search must restart.
        """
        return None

    def interrupted(self) -> None:  # noqa: B027
        """Prepare for a new reply. This is called between replies, however the last one ended."""

    def briefing(self) -> Program[str]:
        """Return a summary of the search's state for the resuming message. It may be empty."""
        return at_once("")

    def for_small_model(self, usual: CallSpec, prefills: bool) -> CallSpec:
        """Return the next request, adapted to a model on the user's own machine if need be.

        `usual` is the request that any other model would get. `prefills` is True if the call makes
        a request of the checker's own (an "ask" ruling), and the model can continue a prefill.
        """
        return usual

    def lines_to_prefill(self, kept: Sequence[str]) -> Sequence[str]:
        """Return the lines that we write at the start of the model's turn when it resumes.

        `kept` has the lines that were accepted so far. The default is the last that is not blank.
        """
        return [line for line in kept if line.strip()][-1:]

    def retreat(self) -> Retreat:
        """Backtrack, because the model keeps failing here. By default, nothing is undone."""
        return Retreat()

    def restart(self) -> None:  # noqa: B027
        """Forget the search so far: the model is about to begin again."""

    @property
    def progress(self) -> int:
        """A count that grows whenever the search reaches a new node."""
        return self.tree.visited

    @property
    def reach(self) -> int:
        """The number of steps in the longest valid plan so far, or 0 if the task is not a plan.

        Steps that only repeat an earlier step and its observation are subtracted.
        """
        return 0

    @property
    def leaf(self) -> int:
        """The id of the answer's node in the tree or, with no answer, of the current node."""
        return self.tree.latest

    @abstractmethod
    def verdict(self) -> Verdict:
        """Return the status and the answer that follow from the lines read so far."""

    def refuse(self, line: str, parent: int, reason: str, *, interrupt: bool = True) -> Ruling:
        """Record a wrong line below the node `parent`, and return the ruling that leaves it out.

        With `interrupt`, the ruling also ends the reply, so that the model is told the reason.
        """
        label = clip(line.strip())
        if self.strict:
            self.tree.refuse(parent, label, reason)
            self.repairs.append(Repair(clip(line, 2000), reason))
        else:
            self.tree.add(parent, label, reason)
        note = templates.fill("refused_line", line=label, reason=reason.rstrip("."))
        return Ruling("refuse" if interrupt else "drop", reason=note)

    def correct(self, line: str, correction: str, reason: str) -> Ruling:
        """Return the ruling that keeps `correction` in place of `line`, and record the repair."""
        if self.strict:
            self.repairs.append(Repair(clip(line, 2000), reason, correction))
        return keep(correction)


def failed(code: FailureCode, message: str, answer: Any = None, **parts: Any) -> Verdict:
    return Verdict("failed", answer, Failure(code, message), parts)


NO_ANSWER = Failure("no_answer", "the reply holds no answer")
