"""Which step of a plan to try next, and from which start.

A server lists, for each token that the model wrote, the others that it found likely. Each is a
fork: the start of another step, with the model's own probability. Prefilling the likeliest unused
fork is sampling without replacement. Nothing here knows what the rules would accept.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from aot_chain import templates
from aot_chain.checks.judge import is_same
from aot_chain.checks.plans import Prefix
from aot_chain.notations.shapes import Shape
from aot_chain.policy import POLICY
from aot_chain.search.call import Choice


class Frontier:
    def __init__(self, starts: dict[str, float]) -> None:
        self._forks = dict(starts)
        self._taken: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._forks)

    def take(
        self, refused: Counter[str], only: Callable[[str], object] | None = None
    ) -> tuple[str, float] | None:
        """The likeliest start that has not been tried, with its log probability. With `only`, it
        is left alone unless it is of that kind."""
        penalty, most = POLICY.fork_penalty, POLICY.most_fork_penalties
        start = max(
            self._forks,
            key=lambda s: self._forks[s] - penalty * min(refused[s], most),
            default=None,
        )
        if start is None or (only and not only(start)):
            return None
        self._taken.add(start)
        return start, self._forks.pop(start)

    def keep(self, is_of_use: Callable[[str], object]) -> None:
        self._forks = {start: chance for start, chance in self._forks.items() if is_of_use(start)}

    def grow(self, shape: Shape, text: str, logprob: float, choices: Sequence[Choice]) -> None:
        """Add the forks along a step that was written on from `text`."""
        for written, own, others in choices:
            if shape.whole(text) is not None:
                break
            for other, chance in others:
                fork = shape.fork(text, written, other) if _is_usable(other, written) else None
                if fork and fork not in self._taken:
                    self._forks.setdefault(fork, logprob + chance)
            text, logprob = text + written, logprob + own


def _is_usable(other: str, written: str) -> bool:
    is_special = "<|" in other or "\ufffd" in other
    return other.strip() != written.strip() and not is_special


@dataclass(eq=False)
class Tries:
    """The tries at the step that follows one valid plan."""

    prefix: Prefix
    count: int = 0
    tokens: int = 0
    """What the tries have cost."""
    verdicts: list[object] = field(default_factory=list)
    reasons: Counter[str] = field(default_factory=Counter)
    was_malformed: bool = False
    steps: set[str] = field(default_factory=set)
    """Those that have been tried."""
    is_spent: bool = False
    """Whether nothing new can come of it: every listed step that the model would write has been
    tried, or the plan has only come back to where it had been."""
    may_end: bool = False
    """Whether the model has yet to be given the chance to end the plan here."""
    has_rambled: bool = False
    """Whether it met that chance with prose, which may be an apology as well as an end."""
    _note: str | None = None
    _frontiers: dict[str | None, Frontier] = field(default_factory=dict)
    _sure_start: str | None = None

    def promise(self, step_tokens: float) -> float:
        return POLICY.step_worth * self.prefix.length - self.tokens / step_tokens

    def note(self) -> str | None:
        """The commonest reason, in every other run of tries. Never the step: it would be copied."""
        runs, into_run = divmod(self.count - POLICY.plain_tries, POLICY.tries_a_view)
        if runs >= 0 and not into_run:
            commonest = max(self.reasons, key=lambda r: (self.reasons[r], len(r)), default=None)
            self._note = None if runs % 2 else commonest
        return self._note

    def frontier(self, note: str | None, shape: Shape) -> Frontier:
        """A note changes what the model finds likely, so each has forks of its own."""
        if note not in self._frontiers:
            starts = {shape.opener: 0.0}
            if note and self._sure_start:  # Or the note would tempt it to change every field.
                starts = {shape.opener: POLICY.unsure_start, self._sure_start: 0.0}
            self._frontiers[note] = Frontier(starts)
        if shape.listed:
            self._frontiers[note].keep(lambda start: set(shape.completions(start)) - self.steps)
        return self._frontiers[note]

    def learn_sure_start(self, shape: Shape, choices: Sequence[Choice]) -> None:
        """From the first try, keep the leading fields that the model had no doubt of."""
        text, logprob = shape.opener, 0.0
        for token, own, _ in choices:
            text, logprob = text + token, logprob + own
            is_sure = logprob > math.log(POLICY.sure)
            if is_sure and shape.is_at_a_value(text) and shape.whole(text) is None:
                self._sure_start = text

    def add_reason(self, reason: str, step: Any) -> None:
        """With the step's own values taken out, so that it does not put them in mind again."""
        for value in step.values() if isinstance(step, dict) else [step]:
            if isinstance(value, str) and len(value) > 1:
                pronoun = templates.text("plan_it")
                quoted_or_not = rf"(?<!\w)(['\"`]?){re.escape(value)}\1(?!\w)"
                reason = re.sub(quoted_or_not, pronoun, reason, count=1)
        self.reasons[reason] += 1


def choose_step(current: Tries, others: Sequence[Tries], step_tokens: float) -> Tries:
    """Stay, unless another step promises clearly more. No plan is ever thrown away."""
    others = [tries for tries in others if not tries.is_spent] or others
    best = max(others, key=lambda tries: tries.promise(step_tokens))
    is_better = best.promise(step_tokens) > current.promise(step_tokens) + POLICY.reluctance
    return best if is_better or current.is_spent > best.is_spent else current


class States:
    """Tells that a plan has come back to a state of the user's rules that the search has seen.

    A state may leave out what a step is for, so a step that changes nothing is no return, and the
    first return is taken as meant. A second shows that the model is going round.
    """

    def __init__(self) -> None:
        self._by_text: dict[str, list[Any]] = defaultdict(list)
        self._returns: list[Tries] = []

    def add(self, tries: Tries) -> None:
        state, parent = tries.prefix.state, tries.prefix.parent
        compares: object = type(state).__eq__
        if compares is object.__eq__ or (parent and is_same(state, parent.state)):
            return
        alike = self._by_text[repr(state)[:10_000]]
        if tries.prefix.observation is not None or not any(is_same(state, s) for s in alike):
            return alike.append(state)
        self._returns.append(tries)
        for returned in self._returns[-2:] if self._returns[1:] else ():
            returned.is_spent = True
