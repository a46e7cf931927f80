"""The checked search: read a reply up to a ruling, then resume from the text that was kept.

A `Way` says what to ask and reads the reply. This module moves the `Search` to the state that the
reply has earned:

    how the reply ended             next state
    the checker finished it         the search is over
    a refused line or ending        REFUSED
    a request of the checker's      ASKED, until a whole reply answers it
    something to be seen            SHOWN, at no cost
    "Impossible: why"               DECLINED the first time, and over the second
    the token limit, or a fault     CUT_SHORT
    an overlong prompt              OPENING

It begins in OPENING or, where there is earlier work to go on from, in RESTATED.

After a reply that got nowhere new, the way regroups: it may step back, or start over. A spent
budget ends the search in any state, but a default number of queries does not count a call that
was cheap, or that made the longest plan yet. Nothing here does I/O.
"""

from dataclasses import replace

from aot_chain.effects import OutOfTime, Program
from aot_chain.result import Failure
from aot_chain.search.call import Call
from aot_chain.search.checker import Ruling
from aot_chain.search.resuming import Ask, Way
from aot_chain.search.retries import Faults
from aot_chain.search.state import Search, State

_STATE_AFTER = {
    "keep": State.CUT_SHORT,
    "drop": State.REFUSED,
    "refuse": State.REFUSED,
    "ask": State.ASKED,
    "decline": State.DECLINED,
}


class Engine:
    def __init__(self, search: Search, way: Way) -> None:
        self.search, self.way = search, way
        self._faults = Faults()
        self._has_declined = False

    def run(self) -> Program[Failure | None]:
        """Returns why the search stopped, unless the checker finished it."""
        try:
            return (yield from self._loop())
        except OutOfTime:
            return self.search.session.out_of_time()

    def _loop(self) -> Program[Failure | None]:
        search, session, checker = self.search, self.search.session, self.search.checker
        if (yield from self._open()):
            return None
        while True:
            ask = yield from self.way.ask(search)
            call = session.begin(ask.prompt, ask.temperature, ask.form is None, form=ask.form)
            if isinstance(call, Failure):
                return self._spent(call)
            progress, reach = checker.progress, checker.reach
            ruling = yield from self._read(call, ask)
            if ruling and ruling.action == "finish":
                return None
            is_shown = ruling is not None and ruling.action == "show"
            if is_shown or checker.reach > reach or (ruling and self.way.is_cheap(search)):
                session.grant_query()
            moved = checker.progress > progress
            if ruling or call.ending == "length":
                failure = yield from self._after_reply(ruling, moved)
            else:
                failure = yield from self._after_fault(call, moved)
            if failure:
                return failure
            if not session.exhausted():
                checker.claim = None
                checker.tree.note("resumed", checker.leaf, search.note or None)

    def _open(self) -> Program[bool]:
        """Take in any work that the checker has before the first call. True if that is all."""
        search = self.search
        while True:
            opening = yield from search.checker.begin()
            yield from search.keep(opening.lines)
            if opening.action != "show":
                break
            search.transcript.show(opening.reason)
        if opening.action == "finish":
            return True
        if opening.action == "refuse" or not search.transcript.is_empty:
            search.enter(State.RESTATED, opening.reason)
            search.checker.interrupted()
        return False

    def _read(self, call: Call, ask: Ask) -> Program[Ruling | None]:
        try:
            ruling = yield from self.way.read(self.search, call, ask)
        except OutOfTime:
            yield from self.search.session.close(call)
            raise
        is_last = ruling is not None and ruling.action == "finish"
        yield from self.search.session.close(call, is_last)
        return ruling

    def _after_reply(self, ruling: Ruling | None, moved: bool) -> Program[Failure | None]:
        search, session = self.search, self.search.session
        self._faults = Faults()
        search.stalls = 0 if moved else search.stalls + 1
        if ruling is None:
            self._cut_short()
        elif ruling.action == "show":
            search.transcript.show(ruling.reason)
            search.enter(State.SHOWN)
            search.stalls = 0
        else:
            search.enter(_STATE_AFTER[ruling.action], ruling.reason)
        if search.state is State.DECLINED and not session.traits.tuned:
            if self._has_declined or session.exhausted():
                return Failure("declined", search.note)
            self._has_declined, search.stalls = True, 0
        if not session.exhausted():
            search.checker.interrupted()
            if search.state not in (State.ASKED, State.SHOWN):
                yield from self.way.regroup(search)
        return None

    def _after_fault(self, call: Call, moved: bool) -> Program[Failure | None]:
        search, session = self.search, self.search.session
        if not call.fault:
            return session.cut_short(call)
        if call.fault.kind == "overflow" and not search.transcript.is_empty:
            yield from search.start_over()
            return None
        if moved:
            self._faults = Faults()
            self._cut_short()
        if failure := (yield from session.recover(call, self._faults)):
            return failure
        if not call.brought_nothing:
            search.checker.interrupted()
        return None

    def _cut_short(self) -> None:
        if self.search.state is not State.ASKED:
            self.search.enter(State.CUT_SHORT)

    def _spent(self, failure: Failure) -> Failure:
        note = self.search.note
        return replace(failure, message=f"{failure.message}. {note}") if note else failure
