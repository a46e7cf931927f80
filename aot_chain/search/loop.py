"""The loop of a checked search: make a call, check the reply as it streams, and resume.

A model that makes one mistake builds on it for the rest of its reply. So we check the reply as it
arrives, stop at the mistake, and call the model again with the work that was valid.

A subclass of `Search` builds each request (a `CallSpec`) and reads each reply. `LineSearch`
checks a notation line by line, and `PlanSearch` is a `LineSearch` that can also ask for one step in
each call. How the reply ended decides the next state:

    how the reply ended                         next state
    it gave all that was wanted                 the search is over
    a value, a line or the ending was refused   REFUSED
    the checker has a request of its own        ASKED, until a whole reply answers the request
    the model must see an observation           SHOWN
    it said "Impossible: why"                   DECLINED. The second time, the search is over
    it reached the token limit, or failed       CUT_SHORT
    the prompt was too long                     OPENING

The search begins in OPENING or, if there is earlier work to continue, in RESTATED. For example, the
first reply has two valid lines and then an illegal one. We cancel the stream and enter REFUSED. The
next prompt holds the two valid lines and the reason. That reply reaches its token limit, so we
enter CUT_SHORT, and the third call continues from the kept lines.

A spent budget ends the search in any state. Where the budget has spare queries, a call is refunded
if it was cheap, made the longest plan yet, or led to a new observation.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, auto
from typing import Literal, NamedTuple

from aot_chain.effects import OutOfTime, Program, at_once
from aot_chain.result import Failure
from aot_chain.search.call import Call, CallSpec
from aot_chain.search.prompt import Prompt
from aot_chain.search.session import RetryCounts, Session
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
    """A checker's decision about a line, or about the end of a reply. The actions are:

    keep: continue reading.
    drop: leave the line out, and continue reading.
    refuse: leave the line out, end the reply, and give `reason` to the model in the next call.
    ask: send `reason` to the model as a request of its own.
    show: nothing is wrong, but the model must see `reason` before it continues.
    decline: the model says that the problem has no answer, for `reason`.
    finish: the search is over.
    """

    action: Literal["keep", "drop", "refuse", "ask", "show", "decline", "finish"]
    lines: Sequence[str] = ()
    """The lines to add to the kept text, which is the valid work that the result will hold."""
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


class Progress(NamedTuple):
    """How far a search has got. The loop compares this before and after each reply."""

    nodes: int
    """A count that grows whenever the search reaches a new node."""
    longest_plan: int
    """The number of steps in the longest valid plan so far."""


class Search(ABC):
    """The loop that calls a model until a checker finishes the search, or the budget is spent."""

    def __init__(self, session: Session, prompt: Prompt, temperature: float | None) -> None:
        self.session = session
        self.prompt = prompt
        self.temperature = temperature
        self.state = State.OPENING
        self.note = ""
        """Why the latest reply was stopped or refused, as feedback for the next prompt."""
        self.stalls = 0
        """The number of replies in a row that made no progress."""
        self._faults = RetryCounts()
        self._has_declined = False

    @abstractmethod
    def open(self) -> Program[bool]:
        """Check any work that exists before the first call. Returns True if no call is needed."""

    @abstractmethod
    def next_call(self) -> Program[CallSpec]:
        """Return the request of the next call."""

    @abstractmethod
    def read(self, call: Call) -> Program[Ruling | None]:
        """Read a reply, and return the decision that ends it, or None if it was cut short."""

    @abstractmethod
    def progress(self) -> Progress:
        """Return how far the search has got."""

    def last_call_was_cheap(self) -> bool:
        """Return whether the latest call was so cheap that it need not count as a query."""
        return False

    def prepare_next_call(self, call: Call) -> Program[None]:
        """Update the search after `call` has ended, when another call is about to follow."""
        return at_once(None)

    def shorten_prompt(self) -> Program[bool]:
        """Remove what makes the prompt too long. Returns False if nothing can be removed."""
        return at_once(False)

    def enter(self, state: State, note: str = "") -> None:
        self.state = state
        self.note = note

    def run(self, call: Call | None = None) -> Program[Failure | None]:
        """Run the search. Returns None if it finished, or else the failure that stopped it.

        If `call` is given, it is a call that has already begun, and is read as the first reply.
        """
        try:
            if (yield from self.open()):
                return None
            if call is None:
                call = yield from self._open_call()
            while (yield from self._handle_reply(call)):
                call = yield from self._open_call()
        except OutOfTime:
            return self.session.out_of_time()
        except Stop as stop:
            return stop.failure
        return None

    def _open_call(self) -> Program[Call]:
        """Open the next call. Raises `Stop`, with the latest feedback, if the budget is spent."""
        spec = yield from self.next_call()
        yield from self.session.probe_before(spec)
        call = self.session.search_from(spec)
        if isinstance(call, Failure):
            raise Stop(replace(call, message=". ".join(filter(None, [call.message, self.note]))))
        return call

    def _handle_reply(self, call: Call) -> Program[bool]:
        """Read one reply, and enter the next state. Returns False if the search has finished."""
        session = self.session
        before = self.progress()
        try:
            ruling = yield from self.read(call)
        except (OutOfTime, Stop):
            yield from session.close(call)
            raise
        action = ruling.action if ruling else None
        yield from session.close(call, is_last=action == "finish")
        if action == "finish":
            return False
        after = self.progress()
        moved = after.nodes > before.nodes
        has_grown = after.longest_plan > before.longest_plan
        if (action == "show" and moved) or has_grown or (ruling and self.last_call_was_cheap()):
            session.grant_query(has_grown)
        if ruling or call.ending == "length":
            self._after_reply(ruling, moved)
        else:
            yield from self._after_fault(call, moved)
        if not session.exhausted():
            yield from self.prepare_next_call(call)
        return True

    def _after_reply(self, ruling: Ruling | None, moved: bool) -> None:
        """Enter the state that follows a reply. `ruling` is None if it reached the token limit.

        `moved` says whether the reply reached a new node of the search tree. Raises `Stop` if the
        model calls the problem impossible a second time, or with no budget left.
        """
        self._faults = RetryCounts()
        self.stalls = 0 if moved else self.stalls + 1
        if ruling is None:
            self._cut_short()
        elif ruling.action == "show":
            self.enter(State.SHOWN)
            self.stalls = 0
        else:
            self.enter(_STATE_AFTER[ruling.action], ruling.reason)
        if self.state is State.DECLINED and not self.session.traits.tuned:
            if self._has_declined or self.session.exhausted():
                raise Stop(Failure("declined", self.note))
            self._has_declined = True
            self.stalls = 0

    def _after_fault(self, call: Call, moved: bool) -> Program[None]:
        """Prepare to retry a call that failed or was stopped. Raises `Stop` if none may follow.

        `moved` says whether the call reached a new node first, which resets the count of retries.
        """
        if call.fault and call.fault.kind == "overflow" and (yield from self.shorten_prompt()):
            return
        if moved:
            self._faults = RetryCounts()
            self._cut_short()
        session = self.session
        if call.fault:
            failure = yield from session.recover(call, self._faults)
        else:
            failure = session.cut_short(call)
        if failure:
            raise Stop(failure)

    def _cut_short(self) -> None:
        """Enter CUT_SHORT, unless the model has yet to answer the checker's request in ASKED."""
        if self.state is not State.ASKED:
            self.enter(State.CUT_SHORT)
