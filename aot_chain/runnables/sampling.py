"""Drawing several checked answers, and choosing the one that most of them agree on.

Each sample is an ordinary run of the checked output, with its own repairs. Samples are drawn in
waves. A wave is the fewest samples that could settle the vote, so none is wasted: of eight, five
are drawn first, and if they all agree the other three cannot change the winner.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from heapq import nlargest
from typing import Any, Protocol

from langchain_core.runnables import Runnable

from aot_chain.checks.snapshots import is_equivalent, quick_copy
from aot_chain.effects import OutOfTime, Program, Together, call_user
from aot_chain.models.job import Invoke, Job
from aot_chain.policy import POLICY
from aot_chain.result import Usage
from aot_chain.runnables.outcome import Outcome
from aot_chain.search.call import MIN_CACHED_PROMPT_TOKENS
from aot_chain.search.session import Budget

_LIMITS = ("queries", "output_tokens", "prompt_reads")
"""The limits of a `Budget` that are divided among the samples. Time is shared as one deadline."""
_PROVIDER_FAILURES = ("refusal", "content_filter", "server_error")
"""The failure codes that end a vote, because a further sample would fail in the same way."""


def _passed_at_once(outcome: Outcome) -> bool:
    """Return whether a sample passed without any of its values being refused."""
    return all(node.outcome != "refused" for node in outcome.result.tree)


class Sampled(Protocol):
    """The members of `CheckedOutput` that a vote uses."""

    samples: int
    agree_on: Callable[..., Any] | None
    budget: Budget

    def for_sample(self, number: int, budget: Budget, is_small: bool) -> Runnable[Any, Outcome]:
        """Return a Runnable that draws the sample with this number, within `budget`."""


@dataclass
class _Group:
    """The valid samples that agree with each other, because they have the same key."""

    key: Any
    members: list[Outcome] = field(default_factory=list)

    @property
    def rank(self) -> tuple[int, int]:
        """The number of votes, and then the number of members that needed no repair.

        The second number breaks a tie, because answers that needed no repair are more often right.
        """
        return len(self.members), sum(map(_passed_at_once, self.members))


class Vote:
    """Draws the samples of one request, groups those that agree, and picks the winner."""

    def __init__(self, chain: Sampled, job: Job, request: Any) -> None:
        self._chain = chain
        self._job = job
        self._request = request
        self._drawn: list[Outcome] = []
        self._groups: list[_Group] = []
        self._deadline = job.session.deadline
        members = job.model.provider.members
        if members and members[0].setting("temperature") == 0:
            raise ValueError(
                "samples needs varied answers, but we cannot set the temperature of a model under "
                "with_fallbacks: give the models a temperature above 0"
            )

    def run(self) -> Program[Outcome]:
        """Draw waves of samples until the vote is settled or must stop, and return the winner."""
        session = self._job.session
        others = self._chain.samples - 1
        session.extend_defaults(seconds=others * session.seconds_left)
        self._deadline = session.deadline
        traits = yield from session.find_traits()
        is_small = traits.is_small_without_reasoning
        while size := self._next_wave_size():
            first = len(self._drawn)
            budget = self._budget_per_sample(size)
            draws = [self._draw(number, budget, is_small) for number in range(first, first + size)]
            if session.traits.rewinds or size == 1:  # A model in this process is sequential.
                wave = []
                for draw in draws:
                    wave.append((yield from draw))
            else:
                wave = yield Together(draws, keeps_thread=True)
            yield from self._count([outcome for outcome in wave if outcome])
            if len(self._drawn) == first:  # The time ran out before any of the wave was drawn.
                break
        return self._winner()

    # Drawing

    def _next_wave_size(self) -> int:
        """Return how many samples to draw now, or 0 to stop."""
        remaining = self._chain.samples - len(self._drawn)
        best, second = nlargest(2, [0, 0, *(len(group.members) for group in self._groups)])
        lead = best - second
        if lead > remaining or not remaining or self._provider_has_failed():
            return 0
        if not self._drawn and self._first_goes_alone():
            return 1
        # If this many samples all join the leader, the rest cannot catch up with it.
        enough_to_settle = (remaining - lead) // 2 + 1
        return min(enough_to_settle, self._affordable())

    def _provider_has_failed(self) -> bool:
        """Return whether the latest sample was declined, filtered or lost to a server error."""
        failure = self._drawn[-1].result.failure if self._drawn else None
        return bool(failure and failure.code in _PROVIDER_FAILURES)

    def _first_goes_alone(self) -> bool:
        """Return whether to draw the first sample by itself, before any others.

        It shows what a sample costs, which a limited budget needs to know. It also puts the prompt
        in the server's cache.
        """
        session = self._job.session
        given = self._chain.budget
        is_limited = given.queries or given.output_tokens or given.prompt_reads
        is_long = self._job.request_tokens >= MIN_CACHED_PROMPT_TOKENS
        return bool(is_limited or is_long or session.traits.calls_are_cheap)

    def _spent(self) -> dict[str, float]:
        """Return what the samples have used of each limit, in the units of `Budget`."""
        charges = [outcome.charged for outcome in self._drawn]
        return {name: sum(charge[name] for charge in charges) for name in _LIMITS}

    def _affordable(self) -> int:
        """Return how many more samples the user's budget covers, at the cost of those so far."""
        most = self._chain.samples
        for name, spent in self._spent().items():
            limit = getattr(self._chain.budget, name)
            if limit and spent:
                most = min(most, int((limit - spent) * len(self._drawn) / spent))
        return max(most, 0)

    def _budget_per_sample(self, size: int) -> Budget:
        """Return the budget of each sample in a wave: an equal part of what the user has left."""
        given = self._chain.budget
        spent = self._spent()
        shares: dict[str, Any] = {}
        for name in _LIMITS:
            if limit := getattr(given, name):
                share = (limit - spent[name]) / size
                shares[name] = share if name == "prompt_reads" else max(int(share), 1)
        return Budget(**shares)

    def _draw(self, number: int, budget: Budget, is_small: bool) -> Program[Outcome | None]:
        """Draw one sample. After the first, return None if the budget's seconds have run out."""
        chain = self._chain
        seconds_left = self._deadline - time.monotonic()
        if chain.budget.seconds:
            if number and seconds_left <= 0:
                return None
            budget = replace(budget, seconds=max(seconds_left, 0.001))
        outcome: Outcome = yield Invoke(chain.for_sample(number, budget, is_small))
        return outcome

    # Counting

    def _count(self, wave: Sequence[Outcome]) -> Program[None]:
        """Record a wave of samples, and add each one that may vote to the group with its key."""
        self._drawn += wave
        for outcome in wave:
            # An answer that passed only by losing its refused values has no vote.
            if outcome.result.failure or outcome.has_given_up_values:
                continue
            key = yield from self._key(outcome.value, self._chain.agree_on)
            if key is None:
                continue
            group = next((g for g in self._groups if is_equivalent(g.key, key)), None)
            if group is None:
                group = _Group(key)
                self._groups.append(group)
            group.members.append(outcome)

    def _key(self, value: Any, agree_on: Callable[..., Any] | None) -> Program[Any]:
        """Return the key by which an output is compared with others, or None if it has no vote."""
        if agree_on is None:
            return [value]  # The list lets an output of None vote too.
        # The answers have been paid for, so they are counted even if the time is up.
        self._job.session.allow_at_least(POLICY.grace_seconds)
        try:
            return (yield from call_user(partial(agree_on, quick_copy(value), self._request)))
        except OutOfTime:
            return None

    def _winner(self) -> Outcome:
        """Return the first answer of the largest group, with the bill for all the samples."""
        drawn = self._drawn
        update: dict[str, Any] = _bill(drawn)
        if self._groups:
            group = max(self._groups, key=lambda group: group.rank)
            chosen = group.members[0]
            if len(drawn) > 1:  # If the budget allowed only one, there was no vote.
                update |= {"agreement": len(group.members) / len(drawn), "picked_by": "vote"}
        else:
            chosen = min(drawn, key=_rank_without_votes)
        return chosen._replace(result=chosen.result.model_copy(update=update))


def _rank_without_votes(outcome: Outcome) -> tuple[bool, bool, bool, int]:
    """Return the sort key that picks a sample if none has a vote. The best sample sorts first."""
    result = outcome.result
    has_failed = result.failure is not None
    return has_failed, outcome.has_given_up_values, result.answer is None, len(result.faults)


def _bill(drawn: Sequence[Outcome]) -> dict[str, Any]:
    """Return the fields of `Result` that count calls and tokens, summed over all the samples."""
    results = [outcome.result for outcome in drawn]
    by_model: dict[str, Usage] = {}
    for result in results:
        for name, usage in result.usage_by_model.items():
            if name in by_model:
                by_model[name] = by_model[name] + usage
            else:
                by_model[name] = usage
    return {
        "queries": sum(result.queries or 0 for result in results),
        "lost_calls": sum(result.lost_calls for result in results),
        "usage": sum((result.usage for result in results[1:]), results[0].usage),
        "usage_by_model": by_model,
    }
