"""A search in a notation of lines. It resumes from the lines that were kept, with a note."""

import math
from collections.abc import Iterator, Sequence

from aot_chain import templates
from aot_chain.effects import Program, at_once
from aot_chain.policy import POLICY
from aot_chain.search.call import Call, Checkpoint, Read, WasThinking
from aot_chain.search.checker import RESTART, Checker, claim_in
from aot_chain.search.loop import Ruling, Search, State, finish
from aot_chain.search.prompt import Prompt, Transcript
from aot_chain.search.session import Session
from aot_chain.search.signals import Stop, emit
from aot_chain.text import estimate_tokens


class EchoFilter:
    """Takes off the front of a reply what the model repeats of the text that it was given.

    Lines are held back while they follow the given text. They are dropped if they reach its
    end or run long, and let through if they prove to be a line or two that merely recur.
    """

    def __init__(self, given: Sequence[str]) -> None:
        self._given = [line.strip() for line in given if line.strip()]
        self._places = list(range(len(self._given)))
        self._held: list[str] = []

    def __call__(self, line: str) -> list[str]:
        if not self._places:
            return [line]
        if not (text := line.strip()):
            return []
        self._places = [at + 1 for at in self._places if self._given[at] == text]
        if not self._places:
            return [*self.release(), line]
        self._held.append(line)
        if self._places[-1] == len(self._given):
            self._held.clear()
            self._places.pop()
        return []

    def release(self) -> list[str]:
        held, self._held = self._held, []
        return held if len(held) < POLICY.echo_lines else []


class LineSearch(Search):
    def __init__(
        self, session: Session, prompt: Prompt, checker: Checker, temperature: float | None
    ) -> None:
        super().__init__(session, prompt, temperature)
        self.checker, self.transcript = checker, Transcript()
        traits = session.traits
        self.keeps_replies = traits.reasons and not traits.local and not traits.tuned
        """Whether each reply stays in the prompt as it was written. The model then need not think
        it all again, and a provider takes reasoning back only with the reply that it led to."""
        self.idle_tokens = math.inf
        """A reply is broken off after this much text that gets nowhere."""
        self._latest: Call | None = None
        self._corrections: dict[str, str] = {}
        """Lines as the model wrote them, and as the transcript has them."""

    def standing(self) -> tuple[int, int]:
        return self.checker.progress, self.checker.reach

    def keep(self, lines: Sequence[str]) -> Program[None]:
        self.transcript.keep(lines)
        return self.record(lines)

    def record(self, lines: Sequence[str]) -> Program[None]:
        """Add to the result's text, but not to what the model sees."""
        return emit(self.session, self.checker.tree, "".join(line + "\n" for line in lines))

    def take(self, ruling: Ruling) -> Program[Ruling]:
        """Carry a ruling out, as far as it adds to the transcript."""
        yield from self.keep(ruling.lines)
        if ruling.action == "show":
            self.transcript.show(ruling.reason)
        return ruling

    def open(self) -> Program[bool]:
        while (
            ruling := (yield from self.take((yield from self.checker.begin())))
        ).action == "show":
            pass
        if ruling.action == "refuse" or not self.transcript.is_empty:
            self.enter(State.RESTATED, ruling.reason)
            self.checker.interrupted()
        return ruling.action == "finish"

    # Where to go on from

    def checkpoint(self) -> Program[Checkpoint]:
        """A model that is tuned on our traces cannot read a note, so only sampling moves it."""
        is_tuned = self.session.traits.tuned
        stumbled = self.stalls or (is_tuned and self.state in (State.REFUSED, State.DECLINED))
        prompt = self.transcript.after(self.prompt) if is_tuned else (yield from self._resumed())
        usual = Checkpoint(prompt, POLICY.sampling if stumbled else self.temperature, "lines")
        if not self.session.traits.local:
            return usual
        prefills = self.state is State.ASKED and (yield from self.session.can_prefill())
        return self.checker.for_small_model(usual, prefills)

    def _resumed(self) -> Program[Prompt]:
        transcript, state, latest = self.transcript, self.state, self._latest
        if latest and self.keeps_replies and state is not State.OPENING:
            prompt, reply = latest.checkpoint.prompt, latest.visible_text
            if not reply.strip() or latest.brought_nothing:
                return prompt
            shown = transcript.last_shown if state is State.SHOWN else ""
            note = f"{shown}\n{yield from self._note()}".strip()
            return prompt.then(("assistant", reply), ("user", note))
        may_prefill = state in (State.CUT_SHORT, State.REFUSED) and not transcript.is_empty
        prefills = may_prefill and (yield from self.session.can_prefill())
        if state in (State.OPENING, State.SHOWN) or (prefills and state is State.CUT_SHORT):
            return transcript.after(self.prompt)
        note = yield from self._note()
        if note and transcript.is_empty:  # It joins the request, and must not pass for part of it.
            note = f"{templates.text('note_mark')} {note}"
        prompt = transcript.after(self.prompt, note)
        words = self.checker.last_words(transcript.lines) if prefills else ()
        return prompt.then(("assistant", "".join(w + "\n" for w in words))) if words else prompt

    def _note(self) -> Program[str]:
        if self.state is State.DECLINED:
            return templates.fill("declined", claim=self.note)
        if self.state is State.ASKED:
            return self.note
        briefing = yield from self.checker.briefing()
        go_on = "" if self.transcript.is_empty else templates.text("continue")
        return "\n".join(filter(None, [self.note, briefing, go_on]))

    # Reading

    def read(self, call: Call) -> Program[Ruling | None]:
        """A model that reasons has spent most of a call before its first line, so its reply is
        read past a refusal: a later line may mend it, or the next call hears all that was wrong."""
        checker, drops, idle, notes = self.checker, 0, 0, list[str]()
        reads_on = checker.reads_on = self.session.traits.reasons
        self._latest = None if call.checkpoint.structured else call
        progress = checker.progress
        for line in self._new_lines(call):
            if isinstance(line, Read):
                yield line
                continue
            if isinstance(line, WasThinking):
                yield from self._forget_reply()
                drops, idle, notes = 0, 0, []
                continue
            ruling = yield from self.take((yield from checker.judge(line)))
            if ruling.action == "keep" and not reads_on:
                idle += (
                    sum(map(estimate_tokens, ruling.lines)) if self.idle_tokens < math.inf else 0
                )
                idle, progress = 0 if checker.progress > progress else idle, checker.progress
                if idle > self.idle_tokens:
                    ruling = Ruling("refuse", reason=templates.text("rambling"))
            if ruling.action in ("finish", "show"):
                return ruling
            if ruling.action == "keep":
                if ruling.lines and line.strip():
                    drops = 0
                    if not checker.numbers_its_lines and ruling.lines[0] != line:
                        self._corrections[line] = ruling.lines[0]
            elif reads_on and ruling.action in ("drop", "refuse"):
                notes += [] if checker.numbers_its_lines else [ruling.reason]
            else:
                drops += 1
                must_tell = drops > POLICY.most_drops or ruling.action != "drop"
                if must_tell and not self.session.exhausted():  # Or the rest is the only chance.
                    return ruling
        return (yield from self._end(notes) if call.ending == "stop" else self._cut(call))

    def _cut(self, call: Call) -> Program[Ruling | None]:
        """The ruling on a reply that did not end by itself, if there is one."""
        return at_once(None)

    def _forget_reply(self) -> Program[None]:
        if (lines := self.checker.forget_reply()) is not None:
            yield from self.keep(lines)
        else:
            yield from self._start_over()

    def _new_lines(self, call: Call) -> Iterator[str | Read | WasThinking]:
        """Without what the model repeats of the transcript, or copies of our notes."""
        if self.checker.numbers_its_lines:
            yield from call.lines()
            return
        may_echo = self.state is not State.ASKED and not self.session.traits.tuned
        # To say again that it is impossible is an answer to our question, and no echo.
        echo = EchoFilter(
            [line for line in self.transcript.lines if may_echo and not claim_in(line)]
        )
        mark = templates.text("note_mark")
        for written in call.lines():
            if not isinstance(written, str):
                yield written
                continue
            known = self._corrections.get(written, written)
            lines = (written if line is known else line for line in echo(known))
            yield from (line for line in lines if not line.startswith(mark))
        yield from echo.release() if call.ending == "stop" else ()

    def _end(self, notes: list[str]) -> Program[Ruling]:
        ruling = yield from self.take((yield from self.checker.end()))
        if self.checker.claim and ruling.action in ("drop", "refuse", "ask"):
            return Ruling("decline", reason=self.checker.claim)
        if notes and ruling.action in ("drop", "refuse"):
            told = [*[*dict.fromkeys(notes)][: POLICY.most_notes], ruling.reason]
            return ruling._replace(reason="\n".join(dict.fromkeys(told)))
        return ruling

    # Between replies

    def regroup(self, call: Call) -> Program[None]:
        if not call.brought_nothing:
            self.checker.interrupted()
        if not call.fault and self.state not in (State.ASKED, State.SHOWN):
            yield from self.remedy()
        self.checker.claim = None
        self.checker.tree.note("resumed", self.checker.leaf, self.note or None)

    def remedy(self) -> Program[None]:
        """Replies in a row that get nowhere are met by sampling, a step back, a fresh start."""
        session = self.session
        if session.traits.tuned and session.queries_left == 1 and session.calls > 1:
            # The last query is never broken off, so this is the unchecked run of a model that
            # repeats itself: checking can then lose nothing that the model solves alone.
            self.stalls = 0
            yield from self._start_over()
        elif self.stalls % 3 == 2:
            yield from self._step_back()
        elif self.stalls and not self.stalls % 3:
            yield from self._start_over()

    def shorten(self) -> Program[bool]:
        if self.transcript.is_empty:
            return False
        yield from self._start_over()
        return True

    def _step_back(self) -> Program[None]:
        retreat = self.checker.retreat()
        yield from self.record(retreat.record)
        if retreat.heading != tuple(self.transcript.lines[-1:]):
            yield from self.keep(retreat.heading)
        if retreat.undone and self.session.traits.tuned:
            self.transcript.undo(retreat.undone)
        if retreat.note:
            self.enter(State.REFUSED, f"{self.note}\n{retreat.note}".strip())

    def _start_over(self) -> Program[None]:
        """The note goes too: it speaks of work that the model will no longer see."""
        self.checker.restart()
        if not self.transcript.is_empty and not self.checker.numbers_its_lines:
            yield from self.record([RESTART])
        self.transcript = Transcript()
        self._corrections.clear()
        self.enter(State.OPENING)


class UncheckedSearch(LineSearch):
    """The paper's protocol: one reply, passed on as written."""

    def open(self) -> Program[bool]:
        return at_once(False)

    def standing(self) -> tuple[int, int]:
        return 0, 0

    def checkpoint(self) -> Program[Checkpoint]:
        size = max(self.session.reply_size, 2 * POLICY.reply_tokens)  # It gets no second reply.
        return at_once(Checkpoint(self.prompt, self.temperature, "lines", size))

    def read(self, call: Call) -> Program[Ruling | None]:
        for line in call.lines(ends_in_a_line=False):
            if isinstance(line, Read):
                yield line
            elif isinstance(line, str):
                yield from self.checker.judge(line)
                yield from self.record([line])
            else:
                if self.checker.forget_reply() is None:
                    self.checker.restart()
                yield from self.record(["</think>"])
        if call.fault and (call.brought_nothing or call.fault.kind not in ("transient", "limited")):
            return None
        yield from self.checker.judge(call.last_line)
        yield from self.checker.settle()
        yield from emit(self.session, self.checker.tree, call.last_line)
        if failure := self.session.cut_short(call):
            raise Stop(failure)
        return finish()

    def regroup(self, call: Call) -> Program[None]:
        return at_once(None)
