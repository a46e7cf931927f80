"""The checked search: go on from a checkpoint, read the reply up to a ruling, and repeat.

A `Search` says where to go on from, and reads the reply. A `LineSearch` checks a notation line by
line, and a `PlanSearch` is a `LineSearch` that can also ask for one step a call. How the reply
ended decides the next state:

    how the reply ended             next state
    with all that was wanted        the search is over
    a refused value, line or end    REFUSED
    a request of the checker's      ASKED, until a whole reply answers it
    something to be seen            SHOWN, at no cost
    "Impossible: why"               DECLINED the first time, and over the second
    the token limit, or a fault     CUT_SHORT
    an overlong prompt              OPENING

It begins in OPENING or, where there is earlier work to go on from, in RESTATED. A spent budget ends
it in any state, but a default number of queries does not count a call that was cheap, or that made
the longest plan yet.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, auto
from typing import Literal, NamedTuple

from aot_chain.effects import OutOfTime, Program, at_once
from aot_chain.result import Failure
from aot_chain.search.call import Call, Checkpoint
from aot_chain.search.prompt import Prompt
from aot_chain.search.session import Faults, Session
from aot_chain.search.signals import Stop


class State(Enum):
    """What the next call is for."""

    OPENING = auto()
    RESTATED = auto()
    CUT_SHORT = auto()
    REFUSED = auto()
    ASKED = auto()
    SHOWN = auto()
    DECLINED = auto()


class Ruling(NamedTuple):
    """What to do about a line, or about the end of a reply.

    keep: read on.
    drop: leave the line out and read on.
    refuse: leave it out, and resume with `reason`.
    ask: put `reason` to the model as a request of its own.
    show: nothing is wrong, but the model must see `reason` before it goes on.
    decline: the model says that the problem has no answer, for `reason`.
    finish: the search is over.
    """

    action: Literal["keep", "drop", "refuse", "ask", "show", "decline", "finish"]
    lines: Sequence[str] = ()
    """What joins the kept text."""
    reason: str = ""


def keep(*lines: str) -> Ruling:
    return Ruling("keep", lines)


def finish(*lines: str) -> Ruling:
    return Ruling("finish", lines)


_STATE_AFTER = {
    "keep": State.CUT_SHORT,
    "drop": State.REFUSED,
    "refuse": State.REFUSED,
    "ask": State.ASKED,
    "show": State.SHOWN,
    "decline": State.DECLINED,
}


class Search(ABC):
    def __init__(self, session: Session, prompt: Prompt, temperature: float | None) -> None:
        self.session, self.prompt, self.temperature = session, prompt, temperature
        self.state = State.OPENING
        self.note = ""
        """What was said of the latest reply."""
        self.stalls = 0
        """Replies in a row that got nowhere new."""
        self._faults = Faults()
        self._has_declined = False

    @abstractmethod
    def open(self) -> Program[bool]:
        """Take in any work that there is before a call. True if that is all."""

    @abstractmethod
    def checkpoint(self) -> Program[Checkpoint]: ...

    @abstractmethod
    def read(self, call: Call) -> Program[Ruling | None]:
        """The ruling that ends the reply. None if it was cut short."""

    @abstractmethod
    def standing(self) -> tuple[int, int]:
        """A count that grows whenever the search gets somewhere new, and the longest plan yet."""

    def is_cheap(self) -> bool:
        return False

    def regroup(self, call: Call) -> Program[None]:
        """Another call is about to follow this one."""
        return at_once(None)

    def shorten(self) -> Program[bool]:
        """Drop what makes the prompt too long. False if there is nothing to drop."""
        return at_once(False)

    def enter(self, state: State, note: str = "") -> None:
        self.state, self.note = state, note

    def run(self, call: Call | None = None) -> Program[Failure | None]:
        """Returns why the search stopped, unless it finished. `call` is one that is under way."""
        try:
            if (yield from self.open()):
                return None
            while (yield from self._turn(call or (yield from self._begin()))):
                call = None
        except OutOfTime:
            return self.session.out_of_time()
        except Stop as stop:
            return stop.failure
        return None

    def _begin(self) -> Program[Call]:
        checkpoint = yield from self.checkpoint()
        yield from self.session.look_before(checkpoint)
        if isinstance(call := self.session.search_from(checkpoint), Failure):
            raise Stop(replace(call, message=". ".join(filter(None, [call.message, self.note]))))
        return call

    def _turn(self, call: Call) -> Program[bool]:
        """Read one reply. False if it finished the search."""
        session, (progress, reach) = self.session, self.standing()
        try:
            ruling = yield from self.read(call)
        except (OutOfTime, Stop):
            yield from session.close(call)
            raise
        action = ruling.action if ruling else None
        yield from session.close(call, is_last=action == "finish")
        if action == "finish":
            return False
        moved, has_grown = self.standing()[0] > progress, self.standing()[1] > reach
        if (action == "show" and moved) or has_grown or (ruling and self.is_cheap()):
            session.grant_query(has_grown)
        if ruling or call.ending == "length":
            self._after_reply(ruling, moved)
        else:
            yield from self._after_fault(call, moved)
        if not session.exhausted():
            yield from self.regroup(call)
        return True

    def _after_reply(self, ruling: Ruling | None, moved: bool) -> None:
        self._faults = Faults()
        self.stalls = 0 if moved else self.stalls + 1
        if ruling is None:
            self._cut_short()
        elif ruling.action == "show":
            self.state, self.note, self.stalls = State.SHOWN, "", 0
        else:
            self.enter(_STATE_AFTER[ruling.action], ruling.reason)
        if self.state is State.DECLINED and not self.session.traits.tuned:
            if self._has_declined or self.session.exhausted():
                raise Stop(Failure("declined", self.note))
            self._has_declined, self.stalls = True, 0

    def _after_fault(self, call: Call, moved: bool) -> Program[None]:
        if call.fault and call.fault.kind == "overflow" and (yield from self.shorten()):
            return
        if moved:
            self._faults = Faults()
            self._cut_short()
        session = self.session
        if call.fault:
            failure = yield from session.recover(call, self._faults)
        else:
            failure = session.cut_short(call)
        if failure:
            raise Stop(failure)

    def _cut_short(self) -> None:
        if self.state is not State.ASKED:
            self.enter(State.CUT_SHORT)
