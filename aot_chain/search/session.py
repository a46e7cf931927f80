"""One problem's calls: the budget, the retries and the sum of what was spent."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from aot_chain.effects import Program, Run, Sleep, Together
from aot_chain.result import Failure
from aot_chain.search import lingering, sizes
from aot_chain.search.budget import Budget
from aot_chain.search.call import Call, Close, Form, Read, Request, Tokens, Traits
from aot_chain.search.prompt import Prompt
from aot_chain.search.retries import Faults

CUT_SHORT = {
    "length": Failure("out_of_tokens", "the reply reached its limit of output tokens"),
    "refusal": Failure("refusal", "the model refused to answer"),
    "content_filter": Failure("content_filter", "the provider's content filter stopped the reply"),
    "fault": Failure("server_error", "the server broke the reply off"),
}


class Completion(NamedTuple):
    text: str
    failure: Failure | None = None
    """Why the reply is missing or cut short, if it is."""


class Session:
    """Safe to share among the concurrent calls of one problem."""

    def __init__(
        self,
        budget: Budget,
        traits: Traits,
        events: bool = False,
        spare_queries: int = 0,
        look: Callable[[float], Traits] | None = None,
    ) -> None:
        """`look` asks the server for its traits, within so many seconds."""
        self._look = look
        assert budget.queries and budget.output_tokens and budget.seconds
        self.budget, self.traits, self.wants_events = budget, traits, events
        self.deadline = time.monotonic() + budget.seconds
        self.queries_left = self._queries = budget.queries
        self.spare_queries = spare_queries
        """How many more `grant_query` may add. There are none where the user set a number."""
        self.tokens_left = budget.output_tokens
        self.spent: list[Tokens] = []
        self.context_tokens = self.calls = 0
        self.lost = 0
        """Requests that the server failed for good."""
        self.rejected: frozenset[str] = frozenset()
        self.reply_size = sizes.REPLY
        self.tokens_to_think = 0
        """What a default budget gains if the model turns out to reason."""
        self._floor, self._ceiling = 0, math.inf
        self._open: set[Call] = set()
        self._numbered = 0
        self._lock = threading.RLock()

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def find_traits(self) -> Program[Traits]:
        if not self.traits.certain and self._look:
            found = yield Run(partial(self._look, max(self.seconds_left, 0.01)))
            self.traits = found._replace(reasons=found.reasons or self.traits.reasons)
        return self.traits

    def exhausted(self) -> Failure | None:
        """Why no further call can be made, if none can."""
        if self.seconds_left <= 0:
            return self.out_of_time()
        if self.tokens_left <= 0:
            spent = f"the budget of {self.budget.output_tokens} output tokens is spent"
            return Failure("out_of_tokens", spent)
        if self.queries_left <= 0:
            return Failure("out_of_queries", f"the budget of {self._queries} queries is spent")
        return None

    def grant_query(self) -> None:
        """Let the latest call count as none, if the budget has room for that."""
        if self.spare_queries:
            self.spare_queries -= 1
            self.queries_left += 1
            self._queries += 1

    def out_of_time(self) -> Failure:
        return Failure("out_of_time", f"the budget of {self.budget.seconds:g} seconds is spent")

    def begin(
        self,
        prompt: Prompt,
        temperature: float | None,
        by_line: bool,
        share: float = 1,
        number: int | None = None,
        form: Form | None = None,
        size: int | None = None,
    ) -> Call | Failure:
        """`share` is the part of the remaining tokens that the reply may take.

        `size` is what its kind of call needs, if that is not a whole reply.
        """
        with self._lock:
            if failure := self.exhausted():
                return failure
            self.queries_left -= 1
            limit = min(math.ceil(share * self.tokens_left), self._limit(form, size))
            request = Request(prompt, limit, temperature, self.rejected, form, self.context_tokens)
            call = Call(request, number or self._numbered + 1, by_line, self._spend)
            self._open.add(call)
        return call

    def _limit(self, form: Form | None, size: int | None) -> int:
        step = form.max_tokens if form else None
        has_no_quota = self.traits.local or self.traits.counts_as_it_goes
        whole = sizes.LONG_REPLY if has_no_quota else self.reply_size
        wanted = sizes.limit(self.traits, step or size or whole, bool(step), self._floor)
        return int(min(wanted, self._ceiling))

    @property
    def _is_promised(self) -> bool:
        """Whether the open calls could spend all that is left, on reasoning that we cannot see."""
        if not (self.traits.reasons or self.traits.may_reason) or not self._open:
            return False
        promised = sum(call.request.max_tokens - call.counted for call in self._open)
        return promised >= self.tokens_left and not self.exhausted()

    def _spend(self, tokens: int) -> bool:
        with self._lock:
            self.tokens_left -= tokens
            return self.tokens_left >= 0

    def close(self, call: Call, is_last: bool = False) -> Program[None]:
        """Hang up and settle. `is_last` says that the reply has given all that was wanted."""
        yield Close(call, self._wait_for_usage(call, is_last))
        tokens, fault = call.tokens(), call.fault
        with self._lock:
            self._open.discard(call)
            self.tokens_left -= tokens.output - call.counted
            self._learn_from(call)
            if not call.brought_nothing:
                self._numbered = max(self._numbered, call.number)
            if fault and fault.kind in ("feature", "limited") and not call.text:
                self.queries_left += 1
                self.tokens_left += tokens.output
            else:
                self.calls += 1
                self.spent += [] if call.is_free else [tokens]

    def _wait_for_usage(self, call: Call, is_last: bool) -> float:
        """Leave the call. Returns the seconds to wait for its usage, which comes at the end."""
        patience = lingering.patience(call, self.traits, is_last, self.tokens_left)
        if patience is None:
            return 0
        call.leave(patience.tokens)
        return min(patience.seconds, self.seconds_left)

    def _learn_from(self, call: Call) -> None:
        if call.has_reasoned and not self.traits.reasons:
            self._find_that_it_reasons()
        if call.reported:
            self.traits = self.traits._replace(may_reason=False)
        if self._is_starved(call):
            self._floor = max(self._floor, 2 * call.request.max_tokens)
        elif self._is_outgrown(call):
            self.reply_size = sizes.LONG_REPLY
        if call.fault and call.fault.feature in ("size", "room"):
            self._ceiling = min(self._ceiling, call.request.max_tokens // 2)
        elif call.fault and call.fault.feature:
            self.rejected |= {call.fault.feature}
        elif call.fault and call.fault.kind == "overflow":  # A shorter prompt will leave room.
            self._ceiling = math.inf

    def _find_that_it_reasons(self) -> None:
        """What we estimated of its earlier replies then lacks their reasoning."""
        self.traits = self.traits._replace(reasons=True)
        self.spent = [call._replace(unseen=call.unseen or call.estimated) for call in self.spent]
        assert self.budget.output_tokens
        more = self.budget.output_tokens + self.tokens_to_think
        self.budget = replace(self.budget, output_tokens=more)
        self.tokens_left += self.tokens_to_think

    def _is_starved(self, call: Call) -> bool:
        """Whether reasoning took the whole limit."""
        return self.traits.reasons and call.ending == "length" and not call.visible_text.strip()

    @staticmethod
    def _is_outgrown(call: Call) -> bool:
        limit = call.request.max_tokens
        is_full = call.ending == "length" and call.tokens().output > limit // 2
        return is_full and sizes.REPLY <= limit < sizes.LONG_REPLY

    def recover(self, call: Call, faults: Faults) -> Program[Failure | None]:
        """Get ready to try again after a fault, or say why not. Raises what no retry mends."""
        fault = call.fault
        assert fault
        if fault.kind == "feature":
            return None
        pause = faults.pause_after(fault)
        if self.exhausted() or pause >= self.seconds_left or faults.are_too_many:
            with self._lock:
                self.lost += 1
            return self.cut_short(call)
        yield Sleep(pause)
        return None

    def cut_short(self, call: Call) -> Failure | None:
        """Why a reply did not end by itself, if it did not."""
        if call.fault:
            return Failure("server_error", str(call.fault.error))
        return self.out_of_time() if call.ending == "timeout" else CUT_SHORT.get(call.ending or "")

    def ask(
        self,
        prompt: Prompt,
        temperature: float | None = None,
        share: float = 1,
        number: int | None = None,
        form: Form | None = None,
        size: int | None = None,
    ) -> Program[Completion]:
        """One whole reply, without its thinking."""
        faults = Faults()
        while True:
            with self._lock:
                call = (
                    None
                    if self._is_promised
                    else self.begin(prompt, temperature, False, share, number, form, size)
                )
            if isinstance(call, Failure):
                return Completion("", call)
            if call is None:
                yield Sleep(0.02)
                continue
            yield Read(call)
            yield from self.close(call)
            if call.fault:
                if failure := (yield from self.recover(call, faults)):
                    return Completion("", failure)
            elif not self._needs_more_room(call, share, form, size):
                return Completion(call.visible_text, self.cut_short(call))

    def _needs_more_room(
        self, call: Call, share: float, form: Form | None, size: int | None
    ) -> bool:
        """Whether the reply filled its limit, and another could have a larger one."""
        is_full = self._is_outgrown(call) or self._is_starved(call)
        room = min(share * self.tokens_left, self._limit(form, size))
        return is_full and room > call.request.max_tokens and not self.exhausted()

    def ask_all(
        self, prompts: Sequence[Prompt], temperature: float | None = None, size: int | None = None
    ) -> Program[list[Completion]]:
        """Numbered in advance, so that a recording does not depend on which call is quickest."""
        numbered = enumerate(prompts, self._numbered + 1)
        self._numbered += len(prompts)
        replies: list[Completion] = yield Together(
            [self.ask(prompt, temperature, number=number, size=size) for number, prompt in numbered]
        )
        return replies
