"""One problem's calls: the budget, the retries and the sum of what was spent."""

import math
import random
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from aot_chain.calls.budget import Budget
from aot_chain.calls.call import Call, Form, Request, Tokens
from aot_chain.calls.effects import Close, Program, Read, Run, Sleep, Together
from aot_chain.calls.prompt import Prompt
from aot_chain.calls.thinking import visible_lines
from aot_chain.result import Failure

_MAX_REPLY_TOKENS = 16_000
_MAX_FAULTS_IN_A_ROW = 6
CUT_SHORT = {
    "length": Failure("out_of_tokens", "the reply reached its limit of output tokens"),
    "refusal": Failure("refusal", "the model refused to answer"),
    "content_filter": Failure("content_filter", "the provider's content filter stopped the reply"),
}


class Traits(NamedTuple):
    """What a method needs to know of its model."""

    prefill: bool = False
    tuned: bool = False
    """Trained on our traces: it needs no examples, and cannot read a note."""
    schema: bool = False
    """Whether a reply can be held to a JSON Schema."""
    grammar_covers_prefill: bool = False
    """Whether a prefill would have to meet that schema too, so that the two do not go together."""
    local: bool = False
    """Whether it runs on the user's own server, where a call costs only its new tokens."""
    certain: bool = True
    """False while the server has yet to be asked what it can do."""


class Reply(NamedTuple):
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
        self._numbered = 0
        self._lock = threading.Lock()

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def find_traits(self) -> Program[Traits]:
        if not self.traits.certain and self._look:
            self.traits = yield Run(partial(self._look, max(self.seconds_left, 0.01)))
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
    ) -> Call | Failure:
        """`share` is the part of the remaining tokens that the reply may take."""
        with self._lock:
            if failure := self.exhausted():
                return failure
            self.queries_left -= 1
            limit = min(math.ceil(share * self.tokens_left), _MAX_REPLY_TOKENS)
        if form and form.max_tokens:
            limit = min(limit, form.max_tokens)
        request = Request(prompt, limit, temperature, self.rejected, form, self.context_tokens)
        return Call(request, number or self._numbered + 1, by_line, self._spend)

    def _spend(self, tokens: int) -> bool:
        with self._lock:
            self.tokens_left -= tokens
            return self.tokens_left >= 0

    def close(self, call: Call) -> Program[None]:
        """Hang up and settle. A request turned down for a feature is not counted."""
        yield Close(call)
        tokens = call.tokens()
        with self._lock:
            self.tokens_left -= tokens.output - call.counted
            if not call.brought_nothing:
                self._numbered = max(self._numbered, call.number)
            if call.fault and call.fault.kind == "feature":
                self.rejected |= {call.fault.feature}
                self.queries_left += 1
            else:
                self.calls += 1
                self.spent += [] if call.is_free else [tokens]

    def recover(self, call: Call, attempt: int) -> Program[Failure | None]:
        """Get ready to try again after a fault, or say why not. Raises what no retry mends."""
        fault = call.fault
        assert fault
        if fault.kind == "feature":
            return None
        if fault.kind != "transient":
            raise fault.error
        pause = fault.retry_after
        if pause is None:
            pause = 0.25 * 2**attempt * random.uniform(0.5, 1)
        if self.exhausted() or pause >= self.seconds_left or attempt + 1 >= _MAX_FAULTS_IN_A_ROW:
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
    ) -> Program[Reply]:
        """One whole reply, without its thinking."""
        attempt = 0
        while isinstance(call := self.begin(prompt, temperature, False, share, number, form), Call):
            yield Read(call)
            yield from self.close(call)
            if not call.fault:
                return Reply("\n".join(visible_lines(call.text)), self.cut_short(call))
            if failure := (yield from self.recover(call, attempt)):
                return Reply("", failure)
            attempt += 1
        return Reply("", call)

    def ask_all(
        self, prompts: Sequence[Prompt], temperature: float | None = None
    ) -> Program[list[Reply]]:
        """Numbered in advance, so that a recording does not depend on which call is quickest."""
        numbered = enumerate(prompts, self._numbered + 1)
        self._numbered += len(prompts)
        replies: list[Reply] = yield Together(
            [self.ask(prompt, temperature, number=number) for number, prompt in numbered]
        )
        return replies
