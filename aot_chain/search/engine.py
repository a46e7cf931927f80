"""The search loop: check each line as it streams, and resume from the kept text."""

from collections.abc import Sequence
from dataclasses import replace

from aot_chain.calls.call import Call
from aot_chain.calls.effects import Emit, OutOfTime, Program, Read
from aot_chain.calls.prompt import Prompt
from aot_chain.calls.session import Session
from aot_chain.result import Failure
from aot_chain.search.checker import RESTART, Checker, Ruling
from aot_chain.search.echo import EchoFilter

_NOTE = "[Checker] "
_CONTINUE = "Continue from the end of the search so far, in the same notation. Do not repeat it."
_TEMPERATURE = 1.0
_MAX_DROPS_IN_A_ROW = 8


def emit(session: Session, checker: Checker, text: str) -> Program[None]:
    events = checker.tree.take_events() if session.wants_events else ()
    if text or events:
        yield Emit(text, events)


def unchecked_search(
    session: Session, prompt: Prompt, checker: Checker, temperature: float | None
) -> Program[Failure | None]:
    """The paper's protocol: one reply, passed on as written. Returns why it was cut short."""
    attempt, started = 0, False
    while isinstance(call := session.begin(prompt, temperature, by_line=True), Call):
        while call.ending is None:
            yield Read(call)
            while call.lines:
                started, line = True, call.lines.popleft()
                yield from checker.judge(line)
                yield from emit(session, checker, line + "\n")
        yield from session.close(call)
        if call.fault and not (started and call.fault.kind == "transient"):
            if failure := (yield from session.recover(call, attempt)):
                return failure
            attempt += 1
            continue
        yield from checker.judge(line := call.last_line())
        yield from emit(session, checker, line)
        return session.cut_short(call)
    return call


class CheckedSearch:
    """Runs until the checker finishes the search or the budget is spent."""

    def __init__(
        self, session: Session, prompt: Prompt, checker: Checker, temperature: float | None
    ) -> None:
        self.session, self.prompt, self.checker = session, prompt, checker
        self.temperature = temperature
        self.view: list[str] = []
        """The kept lines that a resumed prompt shows: all of them, until a fresh start."""
        self.setback: Ruling | None = None
        """What ended the previous reply."""
        self.stuck = 0
        self._drops = 0
        self._corrected: dict[str, str] = {}

    def run(self) -> Program[Failure | None]:
        """Returns why the search stopped, unless the checker finished it."""
        session, faults = self.session, 0
        while isinstance(call := session.begin(*self._request(), by_line=True), Call):
            progress = self.checker.progress
            try:
                ruling = yield from self._follow(call)
            except OutOfTime:
                yield from session.close(call)
                return session.out_of_time()
            yield from session.close(call)
            moved = self.checker.progress > progress
            if ruling and ruling.action == "finish":
                return None
            if ruling or call.ending == "length":
                asking = self.setback and self.setback.action == "ask"  # The request still stands.
                self.setback, faults = ruling or (self.setback if asking else None), 0
                self.stuck = 0 if moved else self.stuck + 1
                yield from self._change_something()
            elif call.fault and call.fault.kind == "overflow" and self.view:
                yield from self._start_over()
            elif call.fault:
                if moved:
                    self.setback, faults = None, 0
                if failure := (yield from session.recover(call, faults)):
                    return failure
                faults += 1
            else:
                return session.cut_short(call)
            if not session.exhausted():
                self.checker.interrupted()
                reason = self.setback.reason if self.setback else "The reply was cut short."
                self.checker.tree.note("resumed", self.checker.leaf, reason)
        return (
            replace(call, message=f"{call.message}. {self.setback.reason}")
            if self.setback
            else call
        )

    def _follow(self, call: Call) -> Program[Ruling | None]:
        """Read one reply up to the ruling that ends it. None if it was cut short."""
        continues = not (self.setback and self.setback.action == "ask")
        echo = EchoFilter(self.view if continues and not self.session.traits.tuned else ())
        self._drops = 0
        while call.ending is None:
            yield Read(call)
            if call.ending == "stop" and (last := call.last_line()):
                call.lines.append(last)
            while call.lines:
                written = call.lines.popleft()
                known = self._corrected.get(written, written)
                for line in echo(known):
                    if ruling := (yield from self._rule(written if line is known else line)):
                        return ruling
        if call.ending != "stop":
            return None
        for line in echo.release():
            if ruling := (yield from self._rule(line)):
                return ruling
        ruling = yield from self.checker.end()
        yield from self._keep(ruling.lines)
        return ruling

    def _rule(self, line: str) -> Program[Ruling | None]:
        """Judge a line. Returns the ruling if the reply should stop here."""
        if line.startswith(_NOTE):  # Our note, repeated or imitated.
            return None
        ruling = yield from self.checker.judge(line)
        yield from self._keep(ruling.lines)
        if ruling.action == "keep":
            if ruling.lines and line.strip():
                self._drops = 0
                if ruling.lines[0] != line:
                    self._corrected[line] = ruling.lines[0]
            return None
        self._drops += 1
        if ruling.action == "drop" and self._drops <= _MAX_DROPS_IN_A_ROW:
            return None
        # With nothing left to resume with, the rest of this reply is the only chance.
        return ruling if ruling.action == "finish" or not self.session.exhausted() else None

    def _keep(self, lines: Sequence[str]) -> Program[None]:
        self.view += lines
        return emit(self.session, self.checker, "".join(line + "\n" for line in lines))

    def _change_something(self) -> Program[None]:
        """After replies that got nowhere: sample (see `_request`), then step back, then restart."""
        if self.session.exhausted() or (self.setback and self.setback.action == "ask"):
            return
        session = self.session
        if session.traits.tuned and session.queries_left == 1 and len(session.spent) > 1:
            # The last query is never broken off, so this is the unchecked run of a model that
            # repeats itself: checking can then lose nothing that the model solves alone.
            self.setback, self.stuck = None, 0
            yield from self._start_over()
        elif self.stuck % 3 == 2:
            yield from self._keep([s for s in self.checker.retreat() if [s] != self.view[-1:]])
        elif self.stuck and self.stuck % 3 == 0:
            yield from self._start_over()

    def _start_over(self) -> Program[None]:
        self.checker.restart()
        if self.view:
            yield from self._keep([RESTART])
        self.view = []
        self._corrected.clear()

    def _request(self) -> tuple[Prompt, float | None]:
        traits, setback = self.session.traits, self.setback
        # A tuned model cannot read the reason, so only sampling keeps it from the same line.
        temperature = _TEMPERATURE if self.stuck or (setback and traits.tuned) else self.temperature
        kept = "".join(line + "\n" for line in self.view)
        if not kept and not setback:
            return self.prompt, temperature
        if setback and setback.action == "ask" and kept.strip():
            return self.prompt.then(("assistant", kept), ("user", setback.reason)), temperature
        note = " ".join(filter(None, [setback and setback.reason, self.checker.briefing()]))
        if not kept.strip():
            request = self.prompt.request + ("" if traits.tuned else f"\n\n{_NOTE}{note}")
            return replace(self.prompt, request=request), temperature
        if traits.prefill and "prefill" not in self.session.rejected:
            kept += f"{_NOTE}{note}\n" if note and not traits.tuned else ""
            return self.prompt.then(("assistant", kept)), temperature
        follow_up = f"{note}\n{_CONTINUE}".strip()
        return self.prompt.then(("assistant", kept), ("user", follow_up)), temperature
