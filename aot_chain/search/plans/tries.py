"""Which step of a plan to try next, and what has come of the tries at each."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from statistics import fmean
from typing import Any

from aot_chain.checks.plans import Prefix
from aot_chain.checks.rules import Malformed, Refuse
from aot_chain.checks.snapshots import is_same
from aot_chain.effects import Program
from aot_chain.notations.numbered import Written
from aot_chain.notations.scanner import scan
from aot_chain.notations.shapes import Shape
from aot_chain.policy import POLICY
from aot_chain.search.call import Choice
from aot_chain.search.frontier import Frontier
from aot_chain.search.loop import Ruling, keep
from aot_chain.search.plans.checker import PlanChecker


def _mention(value: object) -> re.Pattern[str]:
    return re.compile(rf"(?<!\w)(['\"`]?){re.escape(str(value))}\1(?!\w)")


def _is_named(value: object, reason: str) -> bool:
    can_be = type(value) in (int, float) or (isinstance(value, str) and len(value) > 1)
    return can_be and bool(_mention(value).search(reason))


@dataclass(eq=False)
class Tries:
    """The tries at the step that follows one valid plan."""

    prefix: Prefix
    count: int = 0
    tokens: int = 0
    """What the tries have cost."""
    idle_tokens: int = 0
    """Those of them since the longest plan last grew."""
    verdicts: list[object] = field(default_factory=list)
    reasons: Counter[str] = field(default_factory=Counter)
    was_malformed: bool = False
    steps: set[str] = field(default_factory=set)
    """Those that have been tried."""
    passing: set[str] = field(default_factory=set)
    """Endings from elsewhere that would pass. The model has yet to choose them here."""
    is_spent: bool = False
    """Whether nothing new can come of it: every listed step that the model would write has been
    tried, or the plan has only come back to where it had been."""
    may_end: bool = False
    """Whether the model has yet to be given the chance to end the plan here."""
    has_rambled: bool = False
    """Whether it met that chance with prose, which may be an apology as well as an end."""
    _note: str | None = None
    _examples: dict[str, str] = field(default_factory=dict)
    """For each kind of reason in `reasons`, the first that the check gave."""
    _last_refused: dict[str, str] = field(default_factory=dict)
    _frontiers: dict[str | None, Frontier] = field(default_factory=dict)
    _sure_start: str | None = None

    def note(self) -> str | None:
        """The commonest reason, in every other run of tries. Never the step: it would be copied."""
        runs, into_run = divmod(self.count - POLICY.plain_tries, POLICY.tries_a_view)
        if runs >= 0 and not into_run:
            commonest = max(self.reasons, key=lambda r: (self.reasons[r], len(r)), default="")
            self._note = None if runs % 2 else self._examples.get(commonest)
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

    def at_fault(self, step: str, reason: str) -> str | None:
        """The step up to the last value that the reason names. If it names none, the values that
        the step shares with the last one that was refused for that reason."""
        values, earlier = scan(step)[1], self._last_refused.get(reason, "")
        self._last_refused[reason] = step
        ends = [value.end for value in values if _is_named(value.data, reason)]
        ends = ends or [v.end for v in values if earlier.startswith(step[: v.end + 1])]
        return step[: max(ends)] if ends else None

    def add_reason(self, reason: str, step: Any) -> None:
        """Count a reason. Those that differ only in the step's own values are of one kind."""
        kind = reason
        for value in step.values() if isinstance(step, dict) else [step]:
            if isinstance(value, str) and len(value) > 1:
                kind = _mention(value).sub("__", kind, count=1)
        self.reasons[kind] += 1
        self._examples.setdefault(kind, reason)


def _promises(steps: Sequence[Tries], step_tokens: float) -> dict[Tries, float]:
    """In whole steps. A plan pays for its own tries, and for a share of those that were lost in
    each branch that it lies in, or the many ways into one dead end would each get a full turn."""
    lost, owed = Counter[Prefix | None](), Counter[Prefix | None]()
    for tries in reversed(steps):
        lost[tries.prefix] += tries.idle_tokens
        lost[tries.prefix.parent] += lost[tries.prefix]
    longest, promises = max(tries.prefix.length for tries in steps), {}
    for tries in steps:
        prefix, back = tries.prefix, longest - tries.prefix.length
        owed[prefix] = owed[prefix.parent] + lost[prefix]
        cost = (tries.tokens + POLICY.branch_share * owed[prefix]) / step_tokens
        promises[tries] = -cost - back * (POLICY.step_worth + POLICY.step_interest * back)
    return promises


def choose_step(current: Tries, steps: Sequence[Tries], step_tokens: float) -> Tries:
    """Stay, unless another step promises clearly more. No plan is ever thrown away. In `steps`, a
    plan comes before those that extend it."""
    promise = _promises(steps, step_tokens)
    best = max([tries for tries in steps if not tries.is_spent] or steps, key=promise.__getitem__)
    is_better = promise[best] > promise[current] + POLICY.reluctance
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


class Stepper:
    """The tries at all steps of one search, and the one that is under way."""

    def __init__(self, checker: PlanChecker, shape: Shape) -> None:
        self._checker, self._shape = checker, shape
        self.here: Tries | None = None
        self.start = ""
        """What has been prefilled of the step."""
        self.fork: tuple[Frontier, float] | None = None
        """Where that start comes from and how likely it is, if it has not been tried before."""
        self.idle_tries = 0
        self._tries: dict[Prefix, Tries] = {}
        self._longest = 0
        self._states = States()
        self._refused_starts = Counter[str]()
        self._first_tries: list[int] = []
        """What the first try at each step cost."""
        self._written: set[str] = set()
        """The steps that have been tried anywhere."""
        self._endings: dict[str, tuple[str, float]] = {}
        """For a start, the step that the model has made of it before, and how surely."""

    def choose(self) -> Tries:
        longest = self._checker.trail.longest
        for prefix in reversed([*longest.upward()]) if self.here is None else ():
            self._tries_after(prefix)
        current, step_tokens = self.here or self._tries[longest], fmean(self._first_tries or [1])
        self.here = choose_step(current, list(self._tries.values()), step_tokens)
        return self.here

    def _tries_after(self, prefix: Prefix) -> Tries:
        rule_set = self._checker.rule_set
        if prefix not in self._tries:
            if prefix.length > self._longest:
                self._longest = prefix.length
                for tries in self._tries.values():
                    tries.idle_tokens = 0
            may_end = rule_set.open_ended and prefix.complete and prefix.length > 0
            self._tries[prefix], self.idle_tries = Tries(prefix, may_end=may_end), 0
            if not rule_set.open_ended and prefix.length >= rule_set.form.lengths[0]:
                self._states.add(self._tries[prefix])
        return self._tries[prefix]

    # Starts

    def begin(self, frontier: Frontier) -> None:
        """From the likeliest start that is left, or else from none."""
        taken = frontier.take(self._refused_starts)
        self.start = taken[0] if taken else self._shape.opener
        self.fork = (frontier, taken[1]) if taken else None

    def branches(self, here: Tries, frontier: Frontier) -> list[str]:
        """The next starts that the model will have to write on from."""
        starts = frontier.ranked(self._refused_starts)
        return list(islice((s for s in starts if not self._known(here, s)), POLICY.branches))

    def _only_step(self, here: Tries, start: str) -> str | None:
        """What a start must become: it is whole, or all other listed endings have been tried."""
        left = [step for step in self._shape.completions(start) if step not in here.steps]
        is_told = len(left) == 1 and start.removeprefix(self._shape.opener).strip(' "')
        return self._shape.whole(start) or (left[0] if is_told else None)

    def _known(self, here: Tries, start: str) -> str | None:
        """That, or else an ending that the model has given the start elsewhere."""
        listed = [step for step in self._shape.completions(start) if step in self._written]
        steps = listed or self._endings.get(start, ())[:1]
        untried = (step for step in steps if step not in here.steps and step not in here.passing)
        return self._only_step(here, start) or next(untried, None)

    def begin_known(self, here: Tries) -> Program[str | None]:
        """The next start's step, if that needs no call. An ending from elsewhere only shows that a
        start is of no use. If it passes, the model must write its own, which may differ here."""
        frontier = here.frontier(here.note(), self._shape)
        while taken := frontier.take(self._refused_starts, lambda start: self._known(here, start)):
            start, logprob = taken
            step = self._known(here, start) or ""
            if not self._only_step(here, start):
                if isinstance((yield from self._verdict(here, step))[1], Prefix):
                    here.passing.add(step)
                    frontier.put_back(start, logprob)
                    continue
                ending, sureness = self._endings.get(start, ("", 0))
                chance = min(math.exp(sureness), POLICY.surest_ending) if ending == step else 0
                frontier.put_back(start, logprob + math.log(1 - chance))  # For its other endings.
            self.start, self.fork = start, (frontier, logprob)
            return step
        return None

    def _remember(self, step: str, choices: Sequence[Choice]) -> None:
        text, starts, logprob = self.start, [], 0.0
        for token, own, _ in choices:
            if self._shape.whole(text) is not None:
                break
            starts.append((text, own))
            text += token
        for start, own in reversed(starts):
            if (logprob := logprob + own) < math.log(POLICY.likely_ending):
                break
            if start != self._shape.opener:
                self._endings[start] = step, logprob

    # Outcomes

    @property
    def fork_tokens(self) -> int:
        """More than another way to write a step takes."""
        return 2 * max(self._first_tries, default=POLICY.step_tokens) + POLICY.spare_fork_tokens

    def count(self, here: Tries, tokens: int) -> None:
        cost = tokens + POLICY.call_tokens
        if not here.count:
            self._first_tries.append(cost)
        here.tokens += cost
        here.idle_tokens += cost
        here.count += 1
        self.idle_tries += 1

    def _verdict(self, here: Tries, step: str) -> Program[tuple[Written, Prefix | Refuse]]:
        item = self._checker.rule_set.read_step(here.prefix.length + 1, step)
        return item, (yield from self._checker.verdict_on(here.prefix, item))

    def offer(self, here: Tries, step: str, choices: Sequence[Choice] = ()) -> Program[Ruling]:
        """Put a step to the checker, unless it has been tried here."""
        checker, shape = self._checker, self._shape
        item, verdict = yield from self._verdict(here, step)
        here.was_malformed = isinstance(verdict, Malformed)
        here.steps.add(step)
        self._written.add(step)
        if self.fork:
            frontier, logprob = self.fork
            self._refused_starts[self.start] += isinstance(verdict, Refuse) and bool(logprob)
            frontier.grow(shape, self.start, logprob, choices)
            if isinstance(verdict, Refuse) and (opening := here.at_fault(step, verdict.reason)):
                frontier.blame(opening)
            if not here.count:
                here.learn_sure_start(shape, choices)
            if not here.was_malformed:
                self._remember(step, choices)
        if any(verdict is earlier for earlier in here.verdicts):
            return keep()
        here.verdicts.append(verdict)
        ruling = yield from checker.offer(here.prefix, item)
        if isinstance(verdict, Prefix):
            after = self._tries_after(verdict)
            self.here = here if after.is_spent else after
        elif not isinstance(verdict, Malformed):
            here.add_reason(verdict.reason, checker.rule_set.form.data_of(item.text))
        return ruling
