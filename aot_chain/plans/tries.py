"""Decides what step-by-step mode tries next: at which place in the plan, and from which fork.

A step can pass the rules and still lead to a dead end, and a small model that is asked again
repeats itself. So the search must choose both where to try, and how to get a different step there.

Terms:

    try             one attempt at the step that follows a valid plan
    fork            the beginning of a step, which we prefill (see `search/frontier.py`)
    opener          the text that every step begins with, such as `{"city":`. It is the first fork
    completion      the whole step that the model makes of a fork
    listed steps    all possible steps, where the schema lists them, as for a `Literal`

Where to try. Each valid plan has a `Tries`, which records the attempts at its next step.
`choose_step` scores every plan by the tokens already spent there, and by the valid steps that
returning to it would give up. The unit is the cost of one try. Suppose that steps 1 to 3 passed at
once. Going back to step 3 then costs 10.5: 7.5 for the step given up, 1 for the try already made
there, and a margin of 2 for moving. Each failed try at step 4 counts 1.25 against staying, so after
nine failures the search tries another step 3. The old plan is kept, and the search returns to it if
the new branch does worse.

What to try. `Stepper` takes the likeliest unused fork. Often no call is needed: the fork may be a
whole step already, or may lead only to listed steps that the rules refuse here. Every few tries,
the prompt changes between hiding the commonest reason and showing it. Every value in an accepted
step comes from the model.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, NamedTuple

from aot_chain.checks.rules import Malformed, Refuse
from aot_chain.checks.snapshots import is_same
from aot_chain.effects import Program
from aot_chain.notations.numbered import Written
from aot_chain.notations.scanner import scan
from aot_chain.notations.shapes import Shape
from aot_chain.plans.checker import PlanChecker
from aot_chain.plans.tree import Prefix
from aot_chain.policy import POLICY
from aot_chain.search.call import Choice
from aot_chain.search.frontier import Frontier
from aot_chain.search.loop import Ruling, keep


def _mention_pattern(value: object) -> re.Pattern[str]:
    """Return a pattern that finds a value as a whole word, with or without quotes."""
    return re.compile(rf"(?<!\w)(['\"`]?){re.escape(str(value))}\1(?!\w)")


def _is_mentioned(value: object, reason: str) -> bool:
    """Return whether `reason` names a number, or a string of two or more characters."""
    is_distinctive = type(value) in (int, float) or (isinstance(value, str) and len(value) > 1)
    return is_distinctive and bool(_mention_pattern(value).search(reason))


@dataclass(eq=False)
class Tries:
    """The record of all tries at the step that follows one valid plan."""

    prefix: Prefix
    count: int = 0
    """The number of tries that the model has written. Steps checked without a call don't count."""
    tokens: int = 0
    """The cost of the tries, in output tokens."""
    idle_tokens: int = 0
    """The part of `tokens` that was spent since the search's longest plan last grew."""
    verdicts: list[object] = field(default_factory=list)
    """The verdicts that the checker has recorded here, so that none is recorded twice."""
    reasons: Counter[str] = field(default_factory=Counter)
    """The number of refusals for each kind of reason. See `add_reason`."""
    was_malformed: bool = False
    """Whether the latest try broke the format, so that the next should be held to the schema."""
    steps: set[str] = field(default_factory=set)
    """The text of each step that has been tried here."""
    would_pass: set[str] = field(default_factory=set)
    """Steps that the model wrote elsewhere and that would pass here, but that it has not chosen."""
    is_exhausted: bool = False
    """Whether further tries are useless. Either every listed step that the model would write has
    been tried, or the plan has only come back to a state that was seen before."""
    may_end: bool = False
    """Whether the model should still be given the chance to end the plan here."""
    has_rambled: bool = False
    """Whether the model was offered the end of the plan, and wrote neither nothing nor "Done".
    Prose there may be an apology and not an ending, so next time the model is asked directly."""
    _shown_reason: str | None = None
    _examples: dict[str, str] = field(default_factory=dict)
    """For each kind of reason in `reasons`, the first actual reason that the check gave."""
    _last_refused: dict[str, str] = field(default_factory=dict)
    """For each reason, the latest step that was refused for it."""
    _frontiers: dict[str | None, Frontier] = field(default_factory=dict)
    _confident_fields: str | None = None
    """The beginning of the first try, up to the first value that the model was unsure of."""

    def reason_to_show(self) -> str | None:
        """Return the reason that the next try's note should give, or None for no note.

        Phases with no note alternate with phases that give the commonest reason. The refused step
        itself is never shown, because a small model would copy it.
        """
        phase, tries_into_phase = divmod(self.count, POLICY.tries_per_note_phase)
        if tries_into_phase == 0:
            commonest = max(self.reasons, key=lambda r: (self.reasons[r], len(r)), default="")
            self._shown_reason = self._examples.get(commonest) if phase % 2 == 1 else None
        return self._shown_reason

    def frontier(self, reason: str | None, shape: Shape) -> Frontier:
        """Return the untried forks for the prompt whose note gives `reason`, or that has no note.

        A note changes what the model finds likely, so each reason has a frontier of its own.
        """
        if reason not in self._frontiers:
            forks = {shape.opener: 0.0}
            if reason and self._confident_fields:
                # Without this prefill, the note would tempt the model to change every field.
                forks[shape.opener] = -POLICY.blamed_fork_penalty
                forks[self._confident_fields] = 0.0
            self._frontiers[reason] = Frontier(forks)
        frontier = self._frontiers[reason]
        if shape.listed:
            frontier.keep(lambda fork: set(shape.completions(fork)) - self.steps)
        return frontier

    def learn_confident_fields(self, shape: Shape, choices: Sequence[Choice]) -> None:
        """Remember the leading fields of the first try that the model had no doubt of."""
        text = shape.opener
        logprob = 0.0
        for choice in choices:
            text += choice.token
            logprob += choice.logprob
            is_confident = logprob > math.log(POLICY.confident_fields_probability)
            if is_confident and shape.is_at_a_value(text) and shape.whole(text) is None:
                self._confident_fields = text

    def blamed_part(self, step: str, reason: str) -> str | None:
        """Return the beginning of a refused step that seems to cause `reason`, if any does.

        That is the step up to the last value that the reason names. If it names none, it is the
        leading values that the step shares with the last step that was refused for that reason.
        """
        _, values = scan(step)
        earlier = self._last_refused.get(reason, "")
        self._last_refused[reason] = step
        ends = [value.end for value in values if _is_mentioned(value.data, reason)]
        if not ends:
            ends = [value.end for value in values if earlier.startswith(step[: value.end + 1])]
        return step[: max(ends)] if ends else None

    def add_reason(self, reason: str, step: Any) -> None:
        """Count a refusal. Reasons that differ only in the step's own values are of one kind.

        For example, "Rye is shut" and "Ely is shut" both count as "__ is shut".
        """
        values = step.values() if isinstance(step, dict) else [step]
        kind = reason
        for value in values:
            if isinstance(value, str) and len(value) > 1:
                kind = _mention_pattern(value).sub("__", kind, count=1)
        self.reasons[kind] += 1
        self._examples.setdefault(kind, reason)


def _backtrack_scores(places: Sequence[Tries], step_tokens: float) -> dict[Tries, float]:
    """Return a score for trying again after each plan. Higher is better, and the unit is one step.

    A plan is charged for its own tries, and for the valid steps that returning to it gives up. It
    is also charged a share of the fruitless tries in each branch that it lies in. Otherwise each of
    many ways into one dead end would get a full turn of tries.
    """
    # The fruitless tokens of each plan, together with those of all plans that extend it.
    wasted_below: Counter[Prefix | None] = Counter()
    for tries in reversed(places):
        wasted_below[tries.prefix] += tries.idle_tokens
        wasted_below[tries.prefix.parent] += wasted_below[tries.prefix]

    # The sum of `wasted_below` over a plan and all of its prefixes.
    wasted_on_path: Counter[Prefix | None] = Counter()
    longest = max(tries.prefix.length for tries in places)
    scores = {}
    for tries in places:
        prefix = tries.prefix
        wasted_on_path[prefix] = wasted_on_path[prefix.parent] + wasted_below[prefix]
        cost = (tries.tokens + POLICY.branch_cost_share * wasted_on_path[prefix]) / step_tokens
        steps_back = longest - prefix.length
        cost_per_step = POLICY.backtrack_cost_per_step + POLICY.backtrack_cost_growth * steps_back
        scores[tries] = -cost - steps_back * cost_per_step
    return scores


def choose_step(current: Tries, places: Sequence[Tries], step_tokens: float) -> Tries:
    """Return the place to try next: `current`, unless it is exhausted or another is clearly better.

    `places` has the `Tries` of every valid plan, as none is ever thrown away. Each plan must come
    before those that extend it. `step_tokens` is the typical cost of one try.
    """
    scores = _backtrack_scores(places, step_tokens)
    candidates = [tries for tries in places if not tries.is_exhausted]
    best = max(candidates or places, key=scores.__getitem__)
    if current.is_exhausted and not best.is_exhausted:
        return best
    is_clearly_better = scores[best] > scores[current] + POLICY.backtrack_margin
    return best if is_clearly_better else current


class CycleDetector:
    """Marks a plan as exhausted when it has come back to a state that the search has seen before.

    The user's state may leave out what a step is for, such as fetching a key. So a step that does
    not change the state is not a return, and the first return is taken to be deliberate. A second
    return shows that the model is going round in circles, and from then on all returns are marked.
    """

    def __init__(self) -> None:
        self._states_by_repr: dict[str, list[Any]] = defaultdict(list)
        """The states seen so far. They may be unhashable, so they are grouped by their `repr`."""
        self._returns: list[Tries] = []

    def add(self, tries: Tries) -> None:
        """Record the state of a new valid plan."""
        state = tries.prefix.state
        parent = tries.prefix.parent
        equality: object = type(state).__eq__
        if equality is object.__eq__:  # Such states are equal only to themselves.
            return
        if parent and is_same(state, parent.state):
            return
        alike = self._states_by_repr[repr(state)[:10_000]]
        if tries.prefix.observation is not None or not any(is_same(state, s) for s in alike):
            alike.append(state)
            return
        self._returns.append(tries)
        if len(self._returns) >= 2:
            for returned in self._returns[-2:]:
                returned.is_exhausted = True


class TakenFork(NamedTuple):
    """The frontier that the current try's prefill was taken from, and its log probability there."""

    frontier: Frontier
    logprob: float


class Stepper:
    """Holds the tries at all places of one step-by-step search, and chooses the next try."""

    def __init__(self, checker: PlanChecker, shape: Shape) -> None:
        self._checker = checker
        self._shape = shape
        self.here: Tries | None = None
        """The place of the current try. None until `choose` is first called."""
        self.prefill = ""
        """The text of the current step that has been prefilled."""
        self.fork: TakenFork | None = None
        """Where `prefill` came from. None if the current try does not use an untried fork."""
        self.tries_without_progress = 0
        """The number of tries since the search last reached a new valid plan."""
        self._tries: dict[Prefix, Tries] = {}
        self._longest = 0
        self._cycles = CycleDetector()
        self._refused_forks = set[str]()
        """The forks that have led to a refusal, at any place."""
        self._first_try_costs: list[int] = []
        """The tokens of the first try at each place, which show how long a step is."""
        self._tried_anywhere: set[str] = set()
        """The text of each step that has been tried, at any place."""

    def choose(self) -> Tries:
        """Choose the place of the next try, store it in `here`, and return it."""
        current = self.here
        if current is None:
            # Step-by-step mode begins with the longest plan that free replies have made.
            longest = self._checker.trail.longest
            for prefix in reversed([*longest.and_ancestors()]):
                self._tries_after(prefix)
            current = self._tries[longest]
        step_tokens = fmean(self._first_try_costs or [1])
        self.here = choose_step(current, list(self._tries.values()), step_tokens)
        return self.here

    def _tries_after(self, prefix: Prefix) -> Tries:
        """Return the record of tries at the step after `prefix`, and create it for a new plan."""
        if prefix in self._tries:
            return self._tries[prefix]
        if prefix.length > self._longest:
            self._longest = prefix.length
            for earlier in self._tries.values():
                earlier.idle_tokens = 0
        rule_set = self._checker.rule_set
        may_end = rule_set.open_ended and prefix.complete and prefix.length > 0
        tries = Tries(prefix, may_end=may_end)
        self._tries[prefix] = tries
        self.tries_without_progress = 0
        # A plan may repeat a state if the model ends it, or in order to reach its least length.
        if not rule_set.open_ended and prefix.length >= rule_set.form.lengths[0]:
            self._cycles.add(tries)
        return tries

    # Choosing a fork

    def take_fork(self, frontier: Frontier) -> None:
        """Set `prefill` to the likeliest untried fork or, if none is left, to the bare opener."""
        taken = frontier.take(self._refused_forks)
        if taken:
            self.prefill = taken.text
            self.fork = TakenFork(frontier, taken.logprob)
        else:
            self.prefill = self._shape.opener
            self.fork = None

    def _forced_step(self, here: Tries, fork: str) -> str | None:
        """Return the only step that a fork can become, or None if there may be several.

        The fork may be a whole step already, or only one untried listed step may begin with it.
        """
        if whole := self._shape.whole(fork):
            return whole
        untried = [step for step in self._shape.completions(fork) if step not in here.steps]
        # The opener alone never selects a step, because the model must choose part of the value.
        has_chosen = bool(fork.removeprefix(self._shape.opener).strip(' "'))
        return untried[0] if len(untried) == 1 and has_chosen else None

    def _known_step(self, here: Tries, fork: str) -> str | None:
        """Return a completion of a fork that can be checked here without a call, if there is one.

        It is the only possible completion, or a listed step that the model has chosen elsewhere.
        """
        if forced := self._forced_step(here, fork):
            return forced
        for step in self._shape.completions(fork):
            is_new_here = step not in here.steps and step not in here.would_pass
            if step in self._tried_anywhere and is_new_here:
                return step
        return None

    def take_known_step(self, here: Tries) -> Program[str | None]:
        """Take the likeliest fork if its step is known without a call, and return that step.

        Returns None if the likeliest fork needs the model. A completion from elsewhere is used only
        to rule a fork out. If it would pass, the model must write its own, which may differ here.
        """
        frontier = here.frontier(here.reason_to_show(), self._shape)
        while taken := frontier.take(self._refused_forks, lambda f: self._known_step(here, f)):
            fork, logprob = taken
            step = self._known_step(here, fork) or ""
            if not self._forced_step(here, fork):
                frontier.put_back(fork, logprob)  # It stays available for its other completions.
                _, verdict = yield from self._check(here, step)
                if isinstance(verdict, Prefix):
                    here.would_pass.add(step)
                    continue
            self.prefill = fork
            self.fork = TakenFork(frontier, logprob)
            return step
        return None

    # Recording the outcome of a try

    def count_try(self, here: Tries, tokens: int) -> None:
        """Count one try at `here`, for which the model wrote `tokens` tokens."""
        cost = tokens + POLICY.call_overhead_tokens
        if not here.count:
            self._first_try_costs.append(cost)
        here.tokens += cost
        here.idle_tokens += cost
        here.count += 1
        self.tries_without_progress += 1

    def _check(self, here: Tries, step: str) -> Program[tuple[Written, Prefix | Refuse]]:
        """Parse a step and get the rules' verdict on it, without recording it in the result."""
        item = self._checker.rule_set.read_step(here.prefix.length + 1, step)
        verdict = yield from self._checker.verdict_on(here.prefix, item)
        return item, verdict

    def offer(self, here: Tries, step: str, choices: Sequence[Choice] = ()) -> Program[Ruling]:
        """Check a step, learn from the outcome, and return the checker's ruling.

        `choices` holds the tokens that the model wrote after the prefill. If the same step has been
        tried here before, the checker is not told again, and the ruling is an empty "keep".
        """
        checker = self._checker
        item, verdict = yield from self._check(here, step)
        here.was_malformed = isinstance(verdict, Malformed)
        here.steps.add(step)
        self._tried_anywhere.add(step)
        if self.fork:
            self._learn_from_fork(self.fork, here, step, verdict, choices)
        # The rules cache their verdicts, so all spellings of one step give the same object.
        if any(verdict is earlier for earlier in here.verdicts):
            return keep()
        here.verdicts.append(verdict)
        ruling = yield from checker.offer(here.prefix, item)
        if isinstance(verdict, Prefix):
            after = self._tries_after(verdict)
            self.here = here if after.is_exhausted else after
        elif not isinstance(verdict, Malformed):
            here.add_reason(verdict.reason, checker.rule_set.form.data_of(item.text))
        return ruling

    def _learn_from_fork(
        self,
        fork: TakenFork,
        here: Tries,
        step: str,
        verdict: Prefix | Refuse,
        choices: Sequence[Choice],
    ) -> None:
        """Add a try's alternatives to its frontier, and lower the forks that may share a fault."""
        is_alternative = fork.logprob != 0  # The fork that a frontier begins with is not penalised.
        if isinstance(verdict, Refuse) and is_alternative:
            self._refused_forks.add(self.prefill)
        fork.frontier.grow(self._shape, self.prefill, fork.logprob, choices)
        if isinstance(verdict, Refuse) and (blamed := here.blamed_part(step, verdict.reason)):
            fork.frontier.blame(blamed)
        if not here.count:
            here.learn_confident_fields(self._shape, choices)
