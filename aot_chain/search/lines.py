"""The checked search for a notation that is read line by line.

Each line of a reply goes to the task's `Checker`. The lines that it keeps form the transcript. When
it refuses a line, we cancel the stream, and the next prompt holds the transcript and a note:

    user        4 9 10 13
    assistant   1. 10 - 4: (13, 9, 6)                   the kept lines
    user        The line `...` was refused: ...         the note, sent with this call only
    assistant   1. 10 - 4: (13, 9, 6)                   a prefill, if the model takes one

The refused line is not in the transcript. A reasoning model at a provider is the exception: its
replies stay in the prompt as they were written (see `LineSearch.keeps_replies`).

A reply that makes no progress is a stall. After one stall we sample, after two the checker also
backtracks, and after three the search starts over. Further stalls repeat that cycle.
"""

import math
from collections.abc import Iterator, Sequence

from aot_chain import templates
from aot_chain.effects import Program, at_once
from aot_chain.policy import POLICY
from aot_chain.search.call import Call, CallSpec, Read, WasThinking
from aot_chain.search.checker import RESTART, Checker, claim_in
from aot_chain.search.loop import Progress, Ruling, Search, State, finish
from aot_chain.search.prompt import Prompt, Transcript
from aot_chain.search.session import Session
from aot_chain.search.signals import Stop, emit
from aot_chain.text import estimate_tokens


class EchoFilter:
    """Removes the lines at the beginning of a reply that only repeat the text that it was given.

    Lines are held back while they match consecutive lines of the given text. They are dropped if
    they reach the end of that text, or if there are many. One or two lines that merely recur are
    let through.
    """

    def __init__(self, given: Sequence[str]) -> None:
        self._given = [line.strip() for line in given if line.strip()]
        self._expected = list(range(len(self._given)))
        """The indexes of the given lines that would continue an echo. Empty once none can."""
        self._held: list[str] = []

    def __call__(self, line: str) -> list[str]:
        """Take the next line of the reply, and return the lines that can now be passed on."""
        if not self._expected:
            return [line]
        text = line.strip()
        if not text:
            return []
        self._expected = [index + 1 for index in self._expected if self._given[index] == text]
        if not self._expected:
            return [*self.release(), line]
        self._held.append(line)
        if self._expected[-1] == len(self._given):
            self._held.clear()
            self._expected.pop()
        return []

    def release(self) -> list[str]:
        """Stop holding lines back. Return them, or `[]` if there are enough to be an echo."""
        held = self._held
        self._held = []
        return held if len(held) < POLICY.min_echo_lines else []


class LineSearch(Search):
    """A search that checks each line of a reply, and stops the reply at a mistake.

    The next call shows the model the lines that were accepted, and says what was wrong.
    """

    def __init__(
        self, session: Session, prompt: Prompt, checker: Checker, temperature: float | None
    ) -> None:
        super().__init__(session, prompt, temperature)
        self.checker = checker
        self.transcript = Transcript()
        traits = session.traits
        self.keeps_replies = traits.reasons and not traits.calls_are_cheap and not traits.tuned
        """Whether each reply stays in the prompt as it was written, in place of the transcript.
        A reasoning model then need not think everything again: a provider accepts earlier
        reasoning only together with the reply that it led to."""
        self.idle_tokens = math.inf
        """The tokens of text without progress after which a reply is cancelled."""
        self._latest_call: Call | None = None
        self._corrections: dict[str, str] = {}
        """Maps each line that the checker corrected to the line that the transcript has for it."""

    def progress(self) -> Progress:
        return Progress(self.checker.progress, self.checker.reach)

    def keep(self, lines: Sequence[str]) -> Program[None]:
        """Add lines to both the transcript and the result's text."""
        self.transcript.keep(lines)
        return self.record(lines)

    def record(self, lines: Sequence[str]) -> Program[None]:
        """Add lines to the result's text, but not to the transcript that the model sees."""
        return emit(self.session, self.checker.tree, "".join(line + "\n" for line in lines))

    def take(self, ruling: Ruling) -> Program[Ruling]:
        """Apply a checker's decision, and return it unchanged.

        Its lines go to the transcript and the result's text. For "show", the text that the model
        must see, such as a tool's output, goes to the transcript too.
        """
        yield from self.keep(ruling.lines)
        if ruling.action == "show":
            self.transcript.show(ruling.reason)
        return ruling

    def open(self) -> Program[bool]:
        while True:
            ruling = yield from self.checker.begin()
            yield from self.take(ruling)
            if ruling.action != "show":
                break
        if ruling.action == "refuse" or not self.transcript.is_empty:
            self.enter(State.RESTATED, ruling.reason)
            self.checker.interrupted()
        return ruling.action == "finish"

    # Building the next request

    def next_call(self) -> Program[CallSpec]:
        must_sample = self.stalls > 0
        if self.session.traits.tuned:
            # A model that is tuned on our traces cannot read a note, so only sampling moves it.
            must_sample |= self.state in (State.REFUSED, State.DECLINED)
            prompt = self.transcript.after(self.prompt)
        else:
            prompt = yield from self._resumed_prompt()
        temperature = POLICY.retry_temperature if must_sample else self.temperature
        usual = CallSpec(prompt, temperature, "lines")
        if not self.session.traits.is_small:
            return usual
        prefills = False
        if self.state is State.ASKED:
            prefills = yield from self.session.can_prefill()
        return self.checker.for_small_model(usual, prefills)

    def _resumed_prompt(self) -> Program[Prompt]:
        """Return the prompt with the accepted lines, and feedback and a prefill where they help."""
        transcript = self.transcript
        state = self.state
        if self._latest_call and self.keeps_replies and state is not State.OPENING:
            return (yield from self._prompt_after_reply(self._latest_call))
        prefills = False
        if state in (State.CUT_SHORT, State.REFUSED) and not transcript.is_empty:
            prefills = yield from self.session.can_prefill()
        if state in (State.OPENING, State.SHOWN) or (prefills and state is State.CUT_SHORT):
            return transcript.after(self.prompt)
        note = yield from self._note()
        if note and transcript.is_empty:
            # The note will be joined to the request, and must not be mistaken for part of it.
            note = f"{templates.text('note_mark')} {note}"
        prompt = transcript.after(self.prompt, note)
        if prefills and (last_lines := self.checker.lines_to_prefill(transcript.lines)):
            return prompt.then(("assistant", "".join(line + "\n" for line in last_lines)))
        return prompt

    def _prompt_after_reply(self, call: Call) -> Program[Prompt]:
        """Return a call's prompt, followed by its reply as it was written and by our feedback.

        If the reply has no usable text, the prompt is returned alone.
        """
        prompt = call.spec.prompt
        reply = call.visible_text
        if not reply.strip() or call.brought_nothing:
            return prompt
        shown = self.transcript.last_shown if self.state is State.SHOWN else ""
        note = yield from self._note()
        return prompt.then(("assistant", reply), ("user", f"{shown}\n{note}".strip()))

    def _note(self) -> Program[str]:
        """Return the message that tells the model what was wrong, and how to continue."""
        if self.state is State.DECLINED:
            return templates.fill("declined", claim=self.note)
        if self.state is State.ASKED:
            return self.note
        briefing = yield from self.checker.briefing()
        request = "" if self.transcript.is_empty else templates.text("continue")
        return "\n".join(filter(None, [self.note, briefing, request]))

    # Reading a reply

    def read(self, call: Call) -> Program[Ruling | None]:
        """Check a reply line by line. Returns the decision that ends it, or None if it was cut.

        A reasoning model has spent most of a call's tokens before its first line, so its reply is
        read past a refusal. A later line may repair the mistake, and otherwise the next call is
        told of everything that was wrong.
        """
        checker = self.checker
        reads_on = self.session.traits.reasons
        checker.reads_on = reads_on
        self._latest_call = None if call.spec.structured else call
        progress = checker.progress
        drops_in_a_row = 0
        tokens_without_progress = 0
        reasons: list[str] = []  # Of the refusals that we read past.
        for line in self._lines_to_check(call):
            if isinstance(line, Read):
                yield line
                continue
            if isinstance(line, WasThinking):
                yield from self._forget_reply()
                drops_in_a_row = 0
                tokens_without_progress = 0
                reasons = []
                continue
            ruling = yield from checker.judge(line)
            yield from self.take(ruling)

            if ruling.action == "keep" and not reads_on:
                if checker.progress > progress:
                    tokens_without_progress = 0
                elif self.idle_tokens < math.inf:
                    tokens_without_progress += sum(map(estimate_tokens, ruling.lines))
                progress = checker.progress
                if tokens_without_progress > self.idle_tokens:
                    ruling = Ruling("refuse", reason=templates.text("rambling"))

            if ruling.action in ("finish", "show"):
                return ruling
            if ruling.action == "keep":
                if ruling.lines and line.strip():
                    drops_in_a_row = 0
                    if not checker.numbers_its_lines and ruling.lines[0] != line:
                        self._corrections[line] = ruling.lines[0]
            elif reads_on and ruling.action in ("drop", "refuse"):
                if not checker.numbers_its_lines:
                    reasons.append(ruling.reason)
            else:
                drops_in_a_row += 1
                must_tell = (
                    drops_in_a_row > POLICY.max_refusals_per_reply or ruling.action != "drop"
                )
                # With the budget spent, the rest of this reply is the only chance of an answer.
                if must_tell and not self.session.exhausted():
                    return ruling
        if call.ending == "stop":
            return (yield from self._rule_on_end(reasons))
        return (yield from self._rule_on_cut_reply(call))

    def _rule_on_cut_reply(self, call: Call) -> Program[Ruling | None]:
        """Decide about a reply that did not end by itself, or return None to just continue it."""
        return at_once(None)

    def _forget_reply(self) -> Program[None]:
        """Undo the current reply's lines, which were thinking, or else start the search over."""
        lines = self.checker.forget_reply()
        if lines is not None:
            yield from self.keep(lines)
        else:
            yield from self._start_over()

    def _lines_to_check(self, call: Call) -> Iterator[str | Read | WasThinking]:
        """Yield what `Call.lines` does, less lines that repeat the transcript or our feedback.

        If the checker's lines are numbered, it detects repeats itself, and nothing is removed.
        """
        if self.checker.numbers_its_lines:
            yield from call.lines()
            return
        given: list[str] = []
        if self.state is not State.ASKED and not self.session.traits.tuned:
            # A model that says "Impossible" again is answering our question, and not echoing.
            given = [line for line in self.transcript.lines if not claim_in(line)]
        echo = EchoFilter(given)
        note_mark = templates.text("note_mark")
        for written in call.lines():
            if not isinstance(written, str):
                yield written
                continue
            # The transcript holds corrected lines, so the filter must compare the corrected form.
            # The checker still gets the line as the model wrote it.
            corrected = self._corrections.get(written, written)
            for passed in echo(corrected):
                line = written if passed is corrected else passed
                if not line.startswith(note_mark):
                    yield line
        if call.ending == "stop":
            yield from echo.release()

    def _rule_on_end(self, reasons: list[str]) -> Program[Ruling]:
        """Return the checker's decision about a reply that ended by itself.

        `reasons` says why earlier lines were refused without stopping the reply. If the ending is
        refused too, they are added to its reason.
        """
        ruling = yield from self.checker.end()
        yield from self.take(ruling)
        if self.checker.claim and ruling.action in ("drop", "refuse", "ask"):
            return Ruling("decline", reason=self.checker.claim)
        if reasons and ruling.action in ("drop", "refuse"):
            earlier = list(dict.fromkeys(reasons))[: POLICY.max_refusals_per_reply]
            return ruling._replace(reason="\n".join(dict.fromkeys([*earlier, ruling.reason])))
        return ruling

    # Between replies

    def prepare_next_call(self, call: Call) -> Program[None]:
        if not call.brought_nothing:
            self.checker.interrupted()
        if not call.fault and self.state not in (State.ASKED, State.SHOWN):
            yield from self.handle_stalls()
        self.checker.claim = None
        self.checker.tree.note("resumed", self.checker.leaf, self.note or None)

    def handle_stalls(self) -> Program[None]:
        """Backtrack after two replies in a row without progress, and start over after three."""
        session = self.session
        if session.traits.tuned and session.queries_left == 1 and session.calls > 1:
            # The last query is never cancelled, so a fresh start here is the same as an unchecked
            # run. Checking then cannot lose a problem that the tuned model solves by itself.
            self.stalls = 0
            yield from self._start_over()
        elif self.stalls % 3 == 2:
            yield from self._backtrack()
        elif self.stalls > 0 and self.stalls % 3 == 0:
            yield from self._start_over()

    def shorten_prompt(self) -> Program[bool]:
        if self.transcript.is_empty:
            return False
        yield from self._start_over()
        return True

    def _backtrack(self) -> Program[None]:
        """Let the checker backtrack, and update the transcript and the next feedback to match."""
        retreat = self.checker.retreat()
        yield from self.record(retreat.record)
        if retreat.heading != tuple(self.transcript.lines[-1:]):
            yield from self.keep(retreat.heading)
        if retreat.undone and self.session.traits.tuned:
            self.transcript.undo(retreat.undone)
        if retreat.note:
            self.enter(State.REFUSED, f"{self.note}\n{retreat.note}".strip())

    def _start_over(self) -> Program[None]:
        """Restart the search with an empty transcript, and drop the feedback about the old work."""
        self.checker.restart()
        if not self.transcript.is_empty and not self.checker.numbers_its_lines:
            yield from self.record([RESTART])
        self.transcript = Transcript()
        self._corrections.clear()
        self.enter(State.OPENING)


class UncheckedSearch(LineSearch):
    """A search by the paper's protocol: one reply, which is passed on as it was written."""

    def open(self) -> Program[bool]:
        return at_once(False)

    def progress(self) -> Progress:
        return Progress(0, 0)

    def next_call(self) -> Program[CallSpec]:
        # No second call will continue this reply, so it gets at least twice the usual room.
        size = max(self.session.reply_size, 2 * POLICY.reply_tokens)
        return at_once(CallSpec(self.prompt, self.temperature, "lines", size))

    def read(self, call: Call) -> Program[Ruling | None]:
        """Record a whole reply, whatever the checker refuses, and finish the search.

        Returns None if the call failed, unless it gave some text before a transient error or a rate
        limit. Raises `Stop` if the reply was cut short.
        """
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

    def prepare_next_call(self, call: Call) -> Program[None]:
        return at_once(None)
