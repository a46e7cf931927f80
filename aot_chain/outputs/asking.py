"""Making the model calls of one checked output, and retrying when a reply holds no answer.

A reply that was cut off is continued where the server takes a prefill, and otherwise asked for
again. We never close its lists for the model, because the missing items may be real.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from aot_chain import templates
from aot_chain.effects import OutOfTime, Program
from aot_chain.notations.scanner import MAX_DEPTH, MISSING
from aot_chain.outputs.answers import Unreadable, answer_in
from aot_chain.policy import POLICY
from aot_chain.result import Failure
from aot_chain.search.call import MAX_PADDING, Call, CallSpec, Read
from aot_chain.search.session import CUT_SHORT, RetryCounts, Session
from aot_chain.search.signals import Stop
from aot_chain.text import one_line

NOT_REPAIRED = Failure("wrong_answer", "the model could not repair it")

Follow = Callable[[Call], Program[bool]]
"""A program that reads a reply as it streams, and returns True to cancel the rest of it."""


class Reply(NamedTuple):
    """A finished call, with its text and the JSON that was read from it."""

    call: Call
    text: str
    """The reply's text. If the call continued a reply that was cut off, this holds both parts."""
    data: Any
    """The JSON answer in the text, or `MISSING` if there is none or the reply was cut off."""


class Asker:
    """Sends the requests of one checked output, and adapts each retry to the last failure."""

    def __init__(
        self, session: Session, first: Callable[[], CallSpec], user_texts: set[str]
    ) -> None:
        """`first` builds the request that `with_structured_output` would send to the current model.
        `user_texts` collects the reasons that prompts show, by which a recording tells calls apart.
        """
        self.session = session
        self._build_first = first
        self._first_by_escalation: dict[bool, CallSpec] = {}
        self.user_texts = user_texts
        self.stalls = 0
        """The number of attempts in a row that brought no new version of the document."""
        self.complaint = ""
        """Why the latest reply could not be read. It is empty if it could."""
        self._versions: set[int] = set()
        """The hash of each version of the document so far."""
        self._asked_for = ""
        self._unreadable_reply = ""
        """The latest reply, if it ended by itself and held no answer."""
        self._complete_part = ""
        """The complete values of the latest reply, if it was cut off and can be continued."""
        self._limits_reached = 0
        """The number of replies that hit their token limit. Each doubles the limit of a repair."""
        self._has_restarted = False
        """Whether a reply has hit its token limit, and could not be continued."""

    @property
    def last_reply_was_unusable(self) -> bool:
        """Whether the latest reply ended by itself, but did not hold what was asked for."""
        return bool(self._unreadable_reply)

    @property
    def first(self) -> CallSpec:
        """The request that `with_structured_output` would send to the current model."""
        is_escalated = self.session.is_escalated
        if is_escalated not in self._first_by_escalation:
            self._first_by_escalation[is_escalated] = self._build_first()
            self._complete_part = ""  # The other model may not take a prefill.
            self.stalls = 0
        return self._first_by_escalation[is_escalated]

    def count_stall(self, data: Any) -> None:
        """Count a stall if `data` is absent or was seen before. The next reply is then sampled."""
        version = None if data is MISSING else hash(one_line(data))
        if version is None or version in self._versions:
            self.stalls += 1
        else:
            self._versions.add(version)
            self.stalls = 0

    def repair_request(self, shown: Any, note: str, tokens: int, asks_for: str) -> CallSpec:
        """Return the first request, followed by a document and a note about its faults.

        `shown` is the document, and `tokens` is the length of what the model must write again.
        """
        return replace(
            self.first,
            prompt=self.first.prompt.then(("assistant", one_line(shown)), ("user", note)),
            reading="whole",
            size=(2 * tokens + POLICY.short_reply_tokens) * 2**self._limits_reached,
            limit="ours",
            asks_for=asks_for,
        )

    def ask(self, spec: CallSpec, follow: Follow | None = None) -> Program[Reply]:
        """Make one call for a JSON answer, and return the reply.

        If `reject` was given the last reply to this same request, the call continues that reply or
        says what was wrong with it. `follow` reads the reply as it streams.
        """
        if spec.asks_for != self._asked_for:
            self._unreadable_reply = ""
            self._complete_part = ""
        self._asked_for = spec.asks_for
        prefix = self._complete_part
        call = yield from self.send(self._next_try(spec), None if prefix else follow)
        self._unreadable_reply = ""
        self._complete_part = ""
        self.complaint = ""
        text = prefix + call.text
        # Under a grammar, a model may write white space without end after its complete JSON.
        is_finished = call.ending == "stop" or len(text) - len(text.rstrip()) > MAX_PADDING
        data = answer_in(text)
        if data is MISSING and not prefix:  # The answer may follow some thinking.
            text = call.visible_text
            data = answer_in(text)
        return Reply(call, text, data if is_finished else MISSING)

    def _next_try(self, spec: CallSpec) -> CallSpec:
        """Adapt a request to the last failure: add a prefill, a note or a higher temperature."""
        prompt = spec.prompt
        if self._complete_part and spec.structured:
            prompt = prompt.showing(spec.structured.schema).with_prefill(self._complete_part)
            return replace(spec, prompt=prompt, structured=None)
        if self._unreadable_reply:
            prompt = prompt.then(("assistant", self._unreadable_reply))
            prompt = prompt.with_user_text(templates.text("output_unread"))
            if self.complaint == templates.text("bad_escape"):
                prompt = prompt.with_user_text(self.complaint)
        temperature = POLICY.retry_temperature if self.stalls else spec.temperature
        return replace(spec, prompt=prompt, temperature=temperature)

    def reject(self, reply: Reply) -> Program[None]:
        """Prepare the retry after an unusable reply, or raise `Stop` if no retry would help."""
        unreadable = Unreadable(reply.text)
        if unreadable.is_too_deep:
            message = f"the reply is nested deeper than the limit of {MAX_DEPTH}"
            raise Stop(Failure("wrong_answer", message))
        if reply.call.ending == "stop":
            self._unreadable_reply = reply.text.strip()
            self.complaint = unreadable.reason if reply.data is MISSING else ""
            return
        if reply.call.ending == "length":
            self._limits_reached += 1
        prefix = reply.call.spec.prompt.prefill
        # A continuation that only repeats earlier values is a loop, and more room would not end it.
        may_continue = unreadable.complete_part and unreadable.has_new_value_after(len(prefix))
        if may_continue and (yield from self.session.can_prefill()):
            self._complete_part = unreadable.complete_part
        elif reply.call.ending == "length":
            # One fresh start tells a long reply from a loop, and each costs a full token limit.
            if self._has_restarted:
                raise Stop(CUT_SHORT["length"])
            self._has_restarted = True

    def send(self, spec: CallSpec, follow: Follow | None = None) -> Program[Call]:
        """Make one call, with retries if the server fails. Raises `Stop` if it brings no reply."""
        session = self.session
        retries = RetryCounts()
        while True:
            yield from session.probe_before(spec)
            call = session.search_from(spec)
            if isinstance(call, Failure):
                raise Stop(call)
            yield from self._read(call, follow)
            if call.fault:
                failure = yield from session.recover(call, retries)
            elif call.ending in ("timeout", "refusal", "content_filter"):
                failure = session.cut_short(call)
            else:
                return call
            if failure:
                raise Stop(failure)
            if not (call.brought_nothing or (call.fault and call.fault.feature)):
                return call  # The stream broke, but the caller may be able to use what arrived.

    def _read(self, call: Call, follow: Follow | None) -> Program[None]:
        """Read a call until it ends or `follow` cancels it, and then close the call."""
        try:
            is_cancelled = follow is not None and (yield from follow(call))
        except OutOfTime:
            yield from self.session.close(call)
            raise
        while call.ending is None and not is_cancelled:
            yield Read(call)
        # A tracer would show a cancelled stream as a failure, so a short reply is read to its end.
        must_finish = self.session.is_traced and call.spec.is_whole is not None
        yield from self.session.close(call, is_last=not is_cancelled, must_finish=must_finish)
