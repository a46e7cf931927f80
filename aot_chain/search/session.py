"""One problem's calls: the budget, the retries and the sum of what was spent."""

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
from aot_chain.search.call import Call, Checkpoint, Close, Fault, Read, Tokens, Traits
from aot_chain.search.prompt import Prompt

CUT_SHORT = {
    "length": Failure("out_of_tokens", "the reply reached its limit of output tokens"),
    "refusal": Failure("refusal", "the model refused to answer"),
    "content_filter": Failure("content_filter", "the provider's content filter stopped the reply"),
    "fault": Failure("server_error", "the server broke the reply off"),
}


_WHOLE = ("queries", "output_tokens")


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
            kinds, noun = ((int,), "whole ") if name in _WHOLE else ((int, float), "")
            if value is not None and (type(value) not in kinds or not 0 < value < math.inf):
                raise ValueError(f"Budget.{name} must be a positive {noun}number, not {value!r}")

    def over(self, default: "Budget") -> "Budget":
        """This budget, with its unset fields taken from another."""
        return replace(default, **{k: v for k, v in vars(self).items() if v is not None})


@dataclass
class Faults:
    """Those that have come in a row."""

    failures: int = 0
    waits: int = 0

    def pause_after(self, fault: Fault) -> float:
        """Count the fault, and give the seconds. Raises what no retry mends."""
        jitter = random.uniform(0.5, 1)
        if fault.kind == "limited":  # Only the clock bounds these, so the pauses must grow.
            self.waits += 1
            first = 0.5 if fault.retry_after is None else 0.01
            backoff: float = min(first * 2 ** min(self.waits, 12), POLICY.longest_pause)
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
        self.context_tokens = self.calls = self._prompt_tokens = self._first_read = 0
        self.given = Budget()
        """The limits that the user set. The others are defaults."""
        self.has_attachments = False
        """Whether the user's messages hold an image or a file."""
        self.was_weighted: bool | None = None
        """Whether this problem was recorded with token probabilities. None means unknown."""
        self.lost = 0
        """Requests that the server failed for good."""
        self.rejected: frozenset[str] = frozenset()
        self.reply_size = POLICY.reply_tokens
        self.tokens_to_think = 0
        """What a default budget gains if the model turns out to reason."""
        self._floor, self._ceiling = 0, math.inf
        self._has_reasoned = False
        self._open: set[Call] = set()
        self.last_number = 0
        """The number of the latest call that brought a reply."""
        self._generation: int | None = None
        """Its place in `spent`, once a model that rewinds has begun its search."""
        self._lock = threading.RLock()
        self.is_traced = False
        self.is_escalated = False
        """Whether the calls now go to the model of `repair_with`."""
        self.on_escalation: Callable[[], None] | None = None
        self._default_spare_queries = spare_queries

    def escalate(self) -> None:
        """Hand the rest of the problem to the stronger model, if there is one."""
        if self.on_escalation and not self.is_escalated:
            self.is_escalated = True
            self.on_escalation()

    def change_model(self, traits: Traits, look: Callable[[float], Traits]) -> None:
        """Forget all that was learnt about the last model. What it has spent stays spent."""
        self.traits, self._look = traits, look
        self.rejected = frozenset()
        self._floor, self._ceiling = 0, math.inf
        self._has_reasoned = False
        if self._generation is not None:  # Its rewinds were not the user's queries.
            assert self.budget.queries
            self._queries = self.budget.queries
            self.queries_left = self._queries - len(self.spent)
            self.spare_queries = self._default_spare_queries
            self._generation = None

    def charged(self) -> dict[str, float]:
        """Return what has been used of each limit of a `Budget`, other than the time."""
        assert self.budget.output_tokens
        return {
            "queries": self.calls if self._generation is None else self._generation + 1,
            "output_tokens": self.budget.output_tokens - self.tokens_left,
            "prompt_reads": self._prompt_tokens / (self._first_read or 1),
        }

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def find_traits(self) -> Program[Traits]:
        if not self.traits.certain and self._look:
            found = yield Run(partial(self._look, max(self.seconds_left, 0.01)))
            reasons, needs_leading = found.reasons or self._has_reasoned, self.traits.needs_leading
            self.traits = found._replace(reasons=reasons, needs_leading=needs_leading)
        return self.traits

    def look_before(self, checkpoint: Checkpoint) -> Program[None]:
        """Ollama cuts a long prompt in silence, so the server is first asked what it holds."""
        if (
            not self.traits.certain
            and checkpoint.prompt.estimated_tokens() + self.context_tokens > POLICY.short_prompt
        ):
            yield from self.find_traits()

    def can_prefill(self) -> Program[bool]:
        return (yield from self.find_traits()).prefill and "prefill" not in self.rejected

    def exhausted(self) -> Failure | None:
        """Why no further call can be made, if none can."""
        if self.seconds_left <= 0:
            return self.out_of_time()
        if self.tokens_left <= 0:
            spent = f"the budget of {self.budget.output_tokens} output tokens is spent"
            return Failure("out_of_tokens", spent)
        if self.queries_left <= 0:
            unit = "queries" if self._generation is None else "rewinds"
            return Failure("out_of_queries", f"the budget of {self._queries} {unit} is spent")
        return None

    def grant_query(self, has_grown: bool) -> None:
        """Let the latest call count as none, if the budget has room for that. In one generation,
        a plan may grow for as long as its tokens last."""
        is_free = has_grown and self._generation is not None
        if is_free or self.spare_queries:
            self.spare_queries -= not is_free
            self.queries_left += 1
            self._queries += 1

    def extend_defaults(self, queries: int = 0, tokens: int = 0, seconds: float = 0) -> None:
        """Raise the limits that the user did not set, for a method that needs more."""
        most_tokens, most_seconds = self.budget.output_tokens, self.budget.seconds
        assert most_tokens and most_seconds
        if self.given.queries is None:
            self.queries_left += queries
            self._queries += queries
        if self.given.output_tokens is None:
            self.tokens_left += tokens
            self.budget = replace(self.budget, output_tokens=most_tokens + tokens)
        if self.given.seconds is None:
            self.deadline += seconds
            self.budget = replace(self.budget, seconds=most_seconds + seconds)

    def allow_at_least(self, seconds: float) -> None:
        """Leave so much time for the user's checks, once no more calls will be made."""
        self.deadline = max(self.deadline, time.monotonic() + seconds)

    def out_of_time(self) -> Failure:
        return Failure("out_of_time", f"the budget of {self.budget.seconds:g} seconds is spent")

    def continue_from(
        self, checkpoint: Checkpoint, share: float = 1, number: int | None = None
    ) -> Call | Failure:
        """`share` is the part of the remaining tokens that the reply may take."""
        with self._lock:
            if failure := self.exhausted():
                return failure
            call = Call(
                checkpoint,
                self._limit(checkpoint, share),
                number or self.last_number + 1,
                self._spend,
            )
            call.without = self.rejected
            call.context_tokens = 0 if checkpoint.stands_alone else self.context_tokens
            if failure := self._read_prompt(call):
                return failure
            self.queries_left -= 1
            self._open.add(call)
        return call

    def search_from(self, checkpoint: Checkpoint) -> Call | Failure:
        """Where the model rewinds, all of a search is one query, whatever number the user set."""
        call = self.continue_from(checkpoint)
        if isinstance(call, Call) and self.traits.rewinds:
            call.rewinds = True
            if self._generation is None:
                self._generation, self.spare_queries = len(self.spent), POLICY.spare_queries
                self.queries_left = self._queries = max(self.queries_left, POLICY.rewinds)
        return call

    def _read_prompt(self, call: Call) -> Failure | None:
        reads = self.budget.prompt_reads
        is_default = self.given.prompt_reads is None
        if reads is None or (is_default and (self.traits.local or self.traits.tuned)):
            return None
        next_read = call.prompt_tokens
        self._first_read = self._first_read or max(next_read, POLICY.least_prompt_tokens)
        if self._prompt_tokens and self._prompt_tokens + next_read > reads * self._first_read:
            return Failure("out_of_tokens", f"the budget of {reads:g} reads of the prompt is spent")
        self._prompt_tokens += next_read
        return None

    def _limit(self, checkpoint: Checkpoint, share: float) -> int:
        """The owner's limit stands, whether it is higher or lower, but not for a single step."""
        if checkpoint.prediction:
            return len(checkpoint.prediction.prefixes)
        traits, left = self.traits, math.ceil(share * self.tokens_left)
        has_no_quota = traits.local or traits.counts_as_it_goes
        size = checkpoint.size or (POLICY.long_reply_tokens if has_no_quota else self.reply_size)
        ours = (
            left if checkpoint.limit == "none" else max(size + traits.reasoning_room, self._floor)
        )
        if traits.own_limit:
            ours = min(ours, traits.own_limit) if checkpoint.limit == "step" else traits.own_limit
        return int(min(ours, traits.most_tokens or ours, self._ceiling, left))

    @property
    def _is_promised(self) -> bool:
        """Whether the open calls could spend all that is left, on reasoning that we cannot see."""
        if not (self.traits.reasons or self.traits.may_reason) or not self._open:
            return False
        promised = sum(call.max_tokens - call.counted for call in self._open)
        return promised >= self.tokens_left and not self.exhausted()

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
        tokens, fault = call.tokens(), call.fault
        with self._lock:
            self._open.discard(call)
            self.tokens_left -= tokens.output - call.counted
            self._learn_from(call)
            if not call.brought_nothing:
                self.last_number = max(self.last_number, call.number)
            if fault and fault.kind in ("feature", "limited") and not call.text:
                self.queries_left += 1
                self.tokens_left += tokens.output
                self._prompt_tokens = max(self._prompt_tokens - call.prompt_tokens, 0)
            else:
                self.calls += 1
                if not call.is_free:
                    self._bill(tokens, call.rewinds)

    def _bill(self, tokens: Tokens, rewinds: bool) -> None:
        if rewinds and self.spent[self._generation :]:
            new = tokens._replace(input=tokens.input - tokens.cached, cached=0)
            tokens = self.spent.pop().plus(new)
        self.spent.append(tokens)

    def _wait_for_usage(self, call: Call, is_last: bool) -> float:
        """Leave the call. Returns the seconds to wait for its usage, which comes at the end."""
        traits, seconds, tokens = self.traits, POLICY.usage_seconds, POLICY.usage_tokens
        is_counted = traits.counts_as_it_goes or (traits.local and call.checkpoint.limit == "step")
        if is_counted or call.ending in ("timeout", "fault"):
            return 0
        if call.ending != "length" and (traits.reasons or traits.may_reason):
            # The longer it took to get here, the likelier it is that it thought.
            taken = POLICY.reasoning_slowdown * (time.monotonic() - call.began)
            seconds = math.inf if traits.reasons else max(taken, seconds)
            tokens = max(min(self.tokens_left, call.max_tokens - call.counted), tokens)
        elif not (traits.reasons if call.ending == "length" else is_last or call.ending):
            return 0
        call.leave(tokens)
        return min(seconds, self.seconds_left)

    def _learn_from(self, call: Call) -> None:
        self._has_reasoned |= call.has_reasoned
        if call.has_reasoned and not self.traits.reasons:
            self._find_that_it_reasons()
        if call.reported:
            self.traits = self.traits._replace(may_reason=False)
        if self._is_starved(call):
            self._floor = max(self._floor, 2 * call.max_tokens)
        elif self._is_outgrown(call):
            self.reply_size = POLICY.long_reply_tokens
        if call.fault and call.fault.feature == "size":
            self._ceiling = min(self._ceiling, call.max_tokens // 2)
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
        limit = call.max_tokens
        is_full = call.ending == "length" and call.tokens().output > limit // 2
        return is_full and POLICY.reply_tokens <= limit < POLICY.long_reply_tokens

    def recover(self, call: Call, faults: Faults) -> Program[Failure | None]:
        """Get ready to try again after a fault, or say why not. Raises what no retry mends."""
        fault = call.fault
        assert fault
        if fault.kind == "feature":
            return None
        pause = faults.pause_after(fault)
        if (
            self.exhausted()
            or pause >= self.seconds_left
            or faults.failures >= POLICY.most_failures
        ):
            with self._lock:
                self.lost += 1
            return self.cut_short(call)
        logger.info("A model call failed (%s). It is retried in %.1f seconds.", fault.kind, pause)
        logger.debug("The error was: %s", fault.error)
        yield Sleep(pause)
        return None

    def cut_short(self, call: Call) -> Failure | None:
        """Why a reply did not end by itself, if it did not."""
        if call.fault:
            return Failure("server_error", str(call.fault.error))
        return self.out_of_time() if call.ending == "timeout" else CUT_SHORT.get(call.ending or "")

    def ask(
        self, checkpoint: Checkpoint, share: float = 1, number: int | None = None
    ) -> Program[Completion]:
        """One whole reply, without its thinking."""
        faults = Faults()
        yield from self.look_before(checkpoint)
        while True:
            with self._lock:
                call = None if self._is_promised else self.continue_from(checkpoint, share, number)
            if isinstance(call, Failure):
                return Completion("", call)
            if call is None:
                yield Sleep(0.02)
                continue
            yield Read(call)
            yield from self.close(call)
            is_full = self._is_outgrown(call) or self._is_starved(call)
            if call.fault:
                if failure := (yield from self.recover(call, faults)):
                    return Completion("", failure)
            elif (
                not is_full or self.exhausted() or self._limit(checkpoint, share) <= call.max_tokens
            ):
                return Completion(call.visible_text, self.cut_short(call))

    def ask_all(
        self, prompts: Sequence[Prompt], temperature: float | None = None, size: int | None = None
    ) -> Program[list[Completion]]:
        """Numbered in advance, so that a recording does not depend on which call is quickest."""
        numbered = enumerate(prompts, self.last_number + 1)
        self.last_number += len(prompts)
        replies: list[Completion] = yield Together(
            [self.ask(Checkpoint(p, temperature, size=size), number=n) for n, p in numbered]
        )
        return replies
