"""Following one reply of a checked search, line by line, up to the ruling that ends it.

A model that reasons has spent most of a call before its first line. Its reply is therefore read
past a refusal: a later line may mend it, and otherwise the next call hears of all that was wrong.
"""

from aot_chain import templates
from aot_chain.effects import Program
from aot_chain.search.call import Call, Read
from aot_chain.search.checker import Ruling, claim_in
from aot_chain.search.echo import EchoFilter
from aot_chain.search.state import Search, State
from aot_chain.text import estimate_tokens

_MAX_DROPS_IN_A_ROW = 8
_MAX_NOTES = 8


class Follower:
    def __init__(self, search: Search, idle_tokens: int | None = None) -> None:
        self.search = search
        self._patience, self._idle = idle_tokens, 0
        self._filters = not search.checker.numbers_its_lines
        may_echo = search.state is not State.ASKED and not search.session.traits.tuned
        given = search.transcript.lines if may_echo and self._filters else ()
        # To say again that it is impossible is an answer to our question, and no echo.
        self._echo = EchoFilter([line for line in given if not claim_in(line)])
        self._reads_on = search.checker.reads_on = search.session.traits.reasons
        self._notes: list[str] = []
        self._drops = 0
        self._progress = search.checker.progress

    def follow(self, call: Call) -> Program[Ruling | None]:
        """None if the reply was cut short."""
        while call.ending is None:
            yield Read(call)
            if call.ending == "stop" and (last := call.last_line()):
                call.lines.append(last)
            while call.lines:
                written = call.lines.popleft()
                known = self.search.corrections.get(written, written)
                for line in self._echo(known):
                    if ruling := (yield from self._rule(written if line is known else line)):
                        return ruling
        if call.ending != "stop":
            return None
        for line in self._echo.release():
            if ruling := (yield from self._rule(line)):
                return ruling
        return (yield from self._end())

    def _rule(self, line: str) -> Program[Ruling | None]:
        """Judge a line. Returns the ruling if the reply should stop here."""
        search = self.search
        if self._filters and line.startswith(templates.text("note_mark")):  # Copied or imitated.
            return None
        ruling = yield from search.checker.judge(line)
        yield from search.keep(ruling.lines)
        if ruling.action == "keep" and self._is_rambling(ruling):
            ruling = Ruling("refuse", reason=templates.text("rambling"))
        if ruling.action in ("finish", "show"):
            return ruling
        if ruling.action == "keep":
            if ruling.lines and line.strip():
                self._drops = 0
                if self._filters and ruling.lines[0] != line:
                    search.corrections[line] = ruling.lines[0]
            return None
        if self._reads_on and ruling.action in ("drop", "refuse"):
            self._notes += [ruling.reason] if self._filters else []
            return None
        self._drops += 1
        if ruling.action == "drop" and self._drops <= _MAX_DROPS_IN_A_ROW:
            return None
        # With nothing left to resume with, the rest of this reply is the only chance.
        return None if search.session.exhausted() else ruling

    def _is_rambling(self, ruling: Ruling) -> bool:
        if self._patience is None or self._reads_on:
            return False
        progress, self._progress = self._progress, self.search.checker.progress
        written = sum(map(estimate_tokens, ruling.lines))
        self._idle = 0 if self._progress > progress else self._idle + written
        return self._idle > self._patience

    def _end(self) -> Program[Ruling]:
        checker = self.search.checker
        ruling = yield from checker.end()
        yield from self.search.keep(ruling.lines)
        if checker.claim and ruling.action in ("drop", "refuse", "ask"):
            return Ruling("decline", reason=checker.claim)
        if self._notes and ruling.action in ("drop", "refuse"):
            notes = [*dict.fromkeys(self._notes)][:_MAX_NOTES]
            return ruling._replace(reason="\n".join(dict.fromkeys([*notes, ruling.reason])))
        return ruling
