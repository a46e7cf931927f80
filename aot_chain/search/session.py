"""The model calls of one problem: their budget, their retries and their bill.

Every call is opened by `continue_from`, which sets its token limit from what is left, is charged as
it streams, and is settled by `close`. With 1,000 tokens left, a call gets a limit of at most 1,000.
If we charge an estimated 300 and the provider then reports 320, `close` charges the other 20.
"""

import math
import random
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from aot_chain.effects import Program, Run, Sleep, Together
from aot_chain.logs import logger
from aot_chain.policy import POLICY
from aot_chain.result import Failure
from aot_chain.search.call import Call, CallSpec, Close, Read, Tokens, Traits, TransportError
from aot_chain.search.prompt import Prompt

CUT_SHORT = {
    "length": Failure("out_of_tokens", "the reply reached its limit of output tokens"),
    "refusal": Failure("refusal", "the model refused to answer"),
    "content_filter": Failure("content_filter", "the provider's content filter stopped the reply"),
    "fault": Failure("server_error", "the server broke the reply off"),
}

_FITS_ANY_CONTEXT = 1500
"""The tokens of a prompt that fits Ollama's smallest context, 2,048, with room for a reply."""
_INTEGER_LIMITS = ("queries", "output_tokens")


@dataclass(frozen=True)
class Budget:
    """Limits for one problem, over all of its calls, enforced in the client.

    An unset field means the method's own finite default. A retry counts as a query, but waiting
    out a rate limit does not.

    Args:
        queries: Calls to the model. The whole search of a `gguf:` or `hf:` model is one.
        output_tokens: Tokens that the model writes.
        seconds: Time on the clock.
        prompt_reads: Prompt tokens, as a multiple of the first prompt's. A prompt of under 4,000
            tokens counts as 4,000. The default does not hold on your own server.
    """

    queries: int | None = None
    output_tokens: int | None = None
    seconds: float | None = None
    prompt_reads: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            kinds: tuple[type, ...] = (int,) if name in _INTEGER_LIMITS else (int, float)
            noun = "whole number" if name in _INTEGER_LIMITS else "number"
            if value is not None and (type(value) not in kinds or not 0 < value < math.inf):
                raise ValueError(f"Budget.{name} must be a positive {noun}, not {value!r}")

    def over(self, default: "Budget") -> "Budget":
        """Return this budget, with its unset fields taken from `default`."""
        return replace(default, **{k: v for k, v in vars(self).items() if v is not None})


@dataclass
class RetryCounts:
    """Counts the server failures and the rate-limit waits that a request has met in a row."""

    failures: int = 0
    waits: int = 0

    def pause_after(self, fault: TransportError) -> float:
        """Count a fault and return the seconds to wait. Raises its error if no retry can help."""
        jitter = random.uniform(0.5, 1)
        if fault.kind == "limited":  # Only the deadline ends these retries, so pauses must grow.
            self.waits += 1
            first = 0.5 if fault.retry_after is None else 0.01
            backoff: float = min(first * 2 ** min(self.waits, 12), POLICY.max_backoff_seconds)
            return max(fault.retry_after or 0, backoff * jitter)
        if fault.kind == "transient":
            self.failures += 1
            backoff = 0.125 * 2**self.failures
            return backoff * jitter if fault.retry_after is None else fault.retry_after
        raise fault.error


class Completion(NamedTuple):
    text: str
    failure: Failure | None = None
    """Why the reply is missing or cut short, if it is."""


class Session:
    """Opens, retries and bills the calls of one problem. Concurrent calls may share a session."""

    def __init__(
        self,
        budget: Budget,
        traits: Traits,
        events: bool = False,
        spare_queries: int = 0,
        probe: Callable[[float], Traits] | None = None,
        is_tiny: Callable[[float], bool] | None = None,
    ) -> None:
        """`probe` asks the server for the model's traits, and `is_tiny` only about its size.

        The argument of each is a timeout in seconds.
        """
        self._probe = probe
        self._is_tiny = is_tiny
        assert budget.queries and budget.output_tokens and budget.seconds
        self.budget = budget
        self.traits = traits
        self.wants_events = events
        self.deadline = time.monotonic() + budget.seconds
        self.queries_left = self._query_limit = budget.queries
        self.spare_queries = spare_queries
        """How many more queries `grant_query` may add. It starts at 0 if the user set a number."""
        self.tokens_left = budget.output_tokens
        self.spent: list[Tokens] = []
        self.context_tokens = 0
        self.calls = 0
        self._prompt_tokens = 0
        self._first_prompt_tokens = 0
        self.user_budget = Budget()
        """The limits that the user set. The others are defaults."""
        self.has_attachments = False
        """Whether the user's messages hold an image or a file."""
        self.has_recording = False
        """Whether a recording holds the first call of this problem."""
        self.was_weighted: bool | None = None
        """Whether this problem was recorded with token probabilities. None means unknown."""
        self.lost = 0
        """The number of requests that were given up after the server had failed them."""
        self.rejected: frozenset[str] = frozenset()  # Features that the server does not accept.
        self.reply_size = POLICY.reply_tokens
        self.tokens_to_think = 0
        """The output tokens that a default budget gains if the model turns out to reason."""
        self._min_limit = 0  # Raised when reasoning uses up a call's token limit.
        self._max_limit = math.inf  # Lowered when the server rejects a call's token limit.
        self._has_reasoned = False
        self._open: set[Call] = set()
        self.last_number = 0
        """The number of the latest call that brought a reply."""
        self._rewinding_entry: int | None = None
        """The index in `spent` of the one entry that a search on a rewinding model is billed to."""
        self._lock = threading.RLock()
        self.is_traced = False  # Whether a tracer, such as LangSmith, sees the calls.
        self.is_escalated = False
        """Whether the calls now go to the model of `repair_with`."""
        self.on_escalation: Callable[[], None] | None = None
        self._default_spare_queries = spare_queries

    def escalate(self) -> None:
        """Hand the rest of the problem to the stronger model, if there is one."""
        if self.on_escalation and not self.is_escalated:
            self.is_escalated = True
            self.on_escalation()

    def change_model(self, traits: Traits, probe: Callable[[float], Traits]) -> None:
        """Switch models, and forget what was learnt about the last. Its usage stays charged."""
        self.traits = traits
        self._probe = probe
        self.rejected = frozenset()
        self._min_limit = 0
        self._max_limit = math.inf
        self._has_reasoned = False
        if self._rewinding_entry is not None:  # Rewinds do not count as the user's queries.
            assert self.budget.queries
            self._query_limit = self.budget.queries
            self.queries_left = self._query_limit - len(self.spent)
            self.spare_queries = self._default_spare_queries
            self._rewinding_entry = None

    def charged(self) -> dict[str, float]:
        """Return what has been used of each limit of a `Budget`, other than the time."""
        assert self.budget.output_tokens
        return {
            "queries": self.calls if self._rewinding_entry is None else self._rewinding_entry + 1,
            "output_tokens": self.budget.output_tokens - self.tokens_left,
            "prompt_reads": self._prompt_tokens / (self._first_prompt_tokens or 1),
        }

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def find_traits(self) -> Program[Traits]:
        """Return the model's traits, after asking the server if they are not yet certain."""
        if not self.traits.certain and self._probe:
            found = yield Run(partial(self._probe, max(self.seconds_left, 0.01)))
            reasons = found.reasons or self._has_reasoned
            self.traits = found._replace(reasons=reasons, needs_leading=self.traits.needs_leading)
        return self.traits

    def probe_size(self) -> Program[None]:
        """Set `Traits.needs_leading` if the model is tiny, and can be asked for one step at a time.

        A recording already says how its plan began, so the server is not asked.
        """
        if self.traits.certain or self.has_recording or not self._is_tiny:
            return
        if (yield Run(partial(self._is_tiny, max(self.seconds_left, 0.01)))):
            traits = yield from self.find_traits()
            self.traits = traits._replace(needs_leading=traits.prefill and not traits.reasons)

    def probe_before(self, spec: CallSpec) -> Program[None]:
        """Ask the server about itself before a long prompt, which Ollama would cut silently."""
        if not self.traits.certain:
            tokens = spec.prompt.estimated_tokens() + self.context_tokens
            if tokens > _FITS_ANY_CONTEXT:
                yield from self.find_traits()

    def can_prefill(self) -> Program[bool]:
        return (yield from self.find_traits()).prefill and "prefill" not in self.rejected

    def exhausted(self) -> Failure | None:
        """Return the failure that names a spent limit, or None if another call can be made."""
        if self.seconds_left <= 0:
            return self.out_of_time()
        if self.tokens_left <= 0:
            spent = f"the budget of {self.budget.output_tokens} output tokens is spent"
            return Failure("out_of_tokens", spent)
        if self.queries_left <= 0:
            unit = "queries" if self._rewinding_entry is None else "rewinds"
            return Failure("out_of_queries", f"the budget of {self._query_limit} {unit} is spent")
        return None

    def grant_query(self, has_grown: bool) -> None:
        """Refund the latest call from `spare_queries`, if any are left. On a model that rewinds,
        a call that made the plan longer (`has_grown`) is always refunded, and uses no spare."""
        is_free = has_grown and self._rewinding_entry is not None
        if is_free or self.spare_queries:
            if not is_free:
                self.spare_queries -= 1
            self.queries_left += 1
            self._query_limit += 1

    def extend_defaults(self, queries: int = 0, tokens: int = 0, seconds: float = 0) -> None:
        """Raise the limits that the user did not set, for a method that needs more."""
        most_tokens = self.budget.output_tokens
        most_seconds = self.budget.seconds
        assert most_tokens and most_seconds
        if self.user_budget.queries is None:
            self.queries_left += queries
            self._query_limit += queries
        if self.user_budget.output_tokens is None:
            self.tokens_left += tokens
            self.budget = replace(self.budget, output_tokens=most_tokens + tokens)
        if self.user_budget.seconds is None:
            self.deadline += seconds
            self.budget = replace(self.budget, seconds=most_seconds + seconds)

    def allow_at_least(self, seconds: float) -> None:
        """Move the deadline so that `seconds` remain for the user's checks after the last call."""
        self.deadline = max(self.deadline, time.monotonic() + seconds)

    def out_of_time(self) -> Failure:
        return Failure("out_of_time", f"the budget of {self.budget.seconds:g} seconds is spent")

    def continue_from(
        self, spec: CallSpec, share: float = 1, number: int | None = None
    ) -> Call | Failure:
        """Open a call that may use `share` of the tokens left, or return why none can be made."""
        with self._lock:
            if failure := self.exhausted():
                return failure
            call = Call(
                spec,
                self._limit(spec, share),
                number or self.last_number + 1,
                self._spend,
            )
            call.without = self.rejected
            call.context_tokens = 0 if spec.stands_alone else self.context_tokens
            if failure := self._charge_prompt(call):
                return failure
            self.queries_left -= 1
            self._open.add(call)
        return call

    def search_from(self, spec: CallSpec) -> Call | Failure:
        """Open a call of a search. On a model that rewinds, all such calls count as one query."""
        call = self.continue_from(spec)
        if isinstance(call, Call) and self.traits.rewinds:
            call.rewinds = True
            if self._rewinding_entry is None:
                self._rewinding_entry = len(self.spent)
                self.spare_queries = POLICY.spare_queries
                self._query_limit = max(self.queries_left, POLICY.max_failed_rewinds)
                self.queries_left = self._query_limit
        return call

    def _charge_prompt(self, call: Call) -> Failure | None:
        """Charge a call's prompt to the `prompt_reads` limit, or return the failure if over it."""
        reads = self.budget.prompt_reads
        is_default = self.user_budget.prompt_reads is None
        if reads is None or (is_default and (self.traits.calls_are_cheap or self.traits.tuned)):
            return None
        tokens = call.prompt_tokens
        if not self._first_prompt_tokens:
            self._first_prompt_tokens = max(tokens, POLICY.min_first_prompt_tokens)
        if self._prompt_tokens and self._prompt_tokens + tokens > reads * self._first_prompt_tokens:
            return Failure("out_of_tokens", f"the budget of {reads:g} reads of the prompt is spent")
        self._prompt_tokens += tokens
        return None

    def _limit(self, spec: CallSpec, share: float) -> int:
        """Return a call's token limit. The model's own limit wins, but cannot raise a step's."""
        if spec.prediction:
            return len(spec.prediction.prefixes)
        traits = self.traits
        left = math.ceil(share * self.tokens_left)
        has_no_quota = traits.calls_are_cheap or traits.counts_as_it_goes
        usual_size = POLICY.long_reply_tokens if has_no_quota else self.reply_size
        size = (spec.size or usual_size) + traits.reasoning_room
        ours = left if spec.limit == "none" else max(size, self._min_limit)
        if traits.own_limit:
            ours = min(ours, traits.own_limit) if spec.limit == "step" else traits.own_limit
        return int(min(ours, traits.most_tokens or ours, self._max_limit, left))

    @property
    def _open_calls_may_exhaust_budget(self) -> bool:
        """Whether the open calls could spend all remaining tokens on hidden reasoning."""
        if not (self.traits.reasons or self.traits.may_reason) or not self._open:
            return False
        reserved = sum(call.max_tokens - call.counted for call in self._open)
        return reserved >= self.tokens_left and not self.exhausted()

    def _spend(self, tokens: int) -> bool:
        with self._lock:
            self.tokens_left -= tokens
            return self.tokens_left >= 0

    def close(self, call: Call, is_last: bool = False, must_finish: bool = False) -> Program[None]:
        """End a call, and charge it to the budget.

        `is_last` says that the reply has given all that was wanted. With `must_finish`, its stream
        is left to end by itself, and is not cancelled.
        """
        if call not in self._open:
            return
        if must_finish and call.ending == "stop":
            call.leave(self.tokens_left)
            yield Close(call, self.seconds_left)
        else:
            yield Close(call, self._wait_for_usage(call, is_last))
        tokens = call.tokens()
        fault = call.fault
        with self._lock:
            self._open.discard(call)
            self.tokens_left -= tokens.output - call.counted
            self._learn_from(call)
            if not call.brought_nothing:
                self.last_number = max(self.last_number, call.number)
            if fault and fault.kind in ("feature", "limited") and not call.text:  # Refund it.
                self.queries_left += 1
                self.tokens_left += tokens.output
                self._prompt_tokens = max(self._prompt_tokens - call.prompt_tokens, 0)
            else:
                self.calls += 1
                if not call.is_free:
                    self._bill(tokens, call.rewinds)

    def _bill(self, tokens: Tokens, rewinds: bool) -> None:
        """Add usage to `spent`. The calls of a search that rewinds are merged into one entry."""
        if rewinds and self.spent[self._rewinding_entry :]:
            new = tokens._replace(input=tokens.input - tokens.cached, cached=0)
            tokens = self.spent.pop().plus(new)
        self.spent.append(tokens)

    def _wait_for_usage(self, call: Call, is_last: bool) -> float:
        """Return how many seconds to let a stream run on, because its usage comes at its end."""
        traits = self.traits
        seconds = POLICY.grace_seconds
        tokens = POLICY.usage_wait_tokens
        is_counted = traits.counts_as_it_goes or (
            traits.calls_are_cheap and call.spec.limit == "step"
        )
        if is_counted or call.ending in ("timeout", "fault"):
            return 0
        if call.ending == "length":
            if not traits.reasons:
                return 0
        elif traits.reasons or traits.may_reason:
            # The longer the call has taken, the likelier it is that the model reasoned.
            taken = POLICY.reasoning_slowdown * (time.monotonic() - call.began)
            seconds = math.inf if traits.reasons else max(taken, seconds)
            tokens = max(min(self.tokens_left, call.max_tokens - call.counted), tokens)
        elif not (is_last or call.ending):
            return 0
        call.leave(tokens)
        return min(seconds, self.seconds_left)

    def _learn_from(self, call: Call) -> None:
        """Adjust the traits, token limits and rejected features to what a closed call showed."""
        self._has_reasoned |= call.has_reasoned
        if call.has_reasoned and not self.traits.reasons:
            self._mark_as_reasoning()
        if call.reported:
            self.traits = self.traits._replace(may_reason=False)
        if self._spent_limit_on_reasoning(call):
            self._min_limit = max(self._min_limit, 2 * call.max_tokens)
        elif self._needs_long_limit(call):
            self.reply_size = POLICY.long_reply_tokens
        if call.fault and call.fault.feature == "size":
            self._max_limit = min(self._max_limit, call.max_tokens // 2)
        elif call.fault and call.fault.feature:
            self.rejected |= {call.fault.feature}
        elif call.fault and call.fault.kind == "overflow":  # A shorter prompt will leave room.
            self._max_limit = math.inf

    def _mark_as_reasoning(self) -> None:
        """Note that the model reasons: raise the budget, and mark earlier estimates as too low."""
        self.traits = self.traits._replace(reasons=True)
        self.spent = [call._replace(unseen=call.unseen or call.estimated) for call in self.spent]
        assert self.budget.output_tokens
        more = self.budget.output_tokens + self.tokens_to_think
        self.budget = replace(self.budget, output_tokens=more)
        self.tokens_left += self.tokens_to_think

    def _spent_limit_on_reasoning(self, call: Call) -> bool:
        """Return whether reasoning used the call's whole token limit, and left no visible text."""
        return self.traits.reasons and call.ending == "length" and not call.visible_text.strip()

    @staticmethod
    def _needs_long_limit(call: Call) -> bool:
        """Return whether a reply filled an ordinary token limit, and needs the long one."""
        limit = call.max_tokens
        is_full = call.ending == "length" and call.tokens().output > limit // 2
        return is_full and POLICY.reply_tokens <= limit < POLICY.long_reply_tokens

    def recover(self, call: Call, faults: RetryCounts) -> Program[Failure | None]:
        """Wait to retry a failed call, or return why to give up. Raises if no retry can help."""
        fault = call.fault
        assert fault
        if fault.kind == "feature":
            return None
        pause = faults.pause_after(fault)
        has_failed_too_often = faults.failures >= POLICY.max_consecutive_failures
        if self.exhausted() or pause >= self.seconds_left or has_failed_too_often:
            with self._lock:
                self.lost += 1
            return self.cut_short(call)
        logger.info("A model call failed (%s). It is retried in %.1f seconds.", fault.kind, pause)
        logger.debug("The error was: %s", fault.error)
        yield Sleep(pause)
        return None

    def cut_short(self, call: Call) -> Failure | None:
        """Return the failure that ended a reply early, or None if the reply ended by itself."""
        if call.fault:
            return Failure("server_error", str(call.fault.error))
        return self.out_of_time() if call.ending == "timeout" else CUT_SHORT.get(call.ending or "")

    def ask(
        self, spec: CallSpec, share: float = 1, number: int | None = None
    ) -> Program[Completion]:
        """Get a whole reply without its thinking. Retries after faults and too low a limit."""
        faults = RetryCounts()
        yield from self.probe_before(spec)
        while True:
            with self._lock:
                must_wait = self._open_calls_may_exhaust_budget
                call = None if must_wait else self.continue_from(spec, share, number)
            if isinstance(call, Failure):
                return Completion("", call)
            if call is None:
                yield Sleep(0.02)
                continue
            yield Read(call)
            yield from self.close(call)
            is_full = self._needs_long_limit(call) or self._spent_limit_on_reasoning(call)
            if call.fault:
                if failure := (yield from self.recover(call, faults)):
                    return Completion("", failure)
            elif not is_full or self.exhausted() or self._limit(spec, share) <= call.max_tokens:
                return Completion(call.visible_text, self.cut_short(call))

    def ask_all(
        self, prompts: Sequence[Prompt], temperature: float | None = None, size: int | None = None
    ) -> Program[list[Completion]]:
        """Get a reply to each prompt concurrently. The calls are numbered in advance, so that a
        recording does not depend on which is quickest."""
        numbered = enumerate(prompts, self.last_number + 1)
        self.last_number += len(prompts)
        replies: list[Completion] = yield Together(
            [self.ask(CallSpec(p, temperature, size=size), number=n) for n, p in numbered]
        )
        return replies
