"""Resuming a plan one step a call, once free replies have stopped getting anywhere.

The model chooses every value. We choose only where to ask, and help with the form.
"""

from collections import Counter
from statistics import fmean
from typing import Literal, NamedTuple

from aot_chain.checks.plans import Prefix
from aot_chain.checks.rules import Malformed, Refuse
from aot_chain.effects import Program, at_once
from aot_chain.notations.shapes import shape_of
from aot_chain.search.call import Call, Read, Traits
from aot_chain.search.checker import Ruling, claim_in, keep
from aot_chain.search.plans import draws, notes
from aot_chain.search.plans.checker import PlanChecker
from aot_chain.search.plans.frontier import Frontier, Place, next_place
from aot_chain.search.resuming import SAMPLING, Ask, ByPrefill
from aot_chain.search.state import Search, State

_IDLE_TOKENS = 100
"""How much prose a model on the user's own server may write with no step."""
_FORMLESS_REPLIES = 2
_PATIENCE = 80
"""Tries with no longer plan, after which they count against the default number of queries."""
_LOCAL_SAMPLING = 1.3
_STEP_TOKENS = 128
_CALL_TOKENS = 3
"""What a call costs beside its output, when the server has the rest of the prompt cached."""


class _Fork(NamedTuple):
    """Where the draw under way starts, if no draw has started there before."""

    frontier: Frontier
    start: str
    logprob: float


class Stepwise(ByPrefill):
    """Under `auto`, it resumes like its parent until the model stumbles."""

    def __init__(self, checker: PlanChecker, when: Literal["auto", "steps"]) -> None:
        self.checker, self._guiding = checker, when == "steps"
        self._schema = checker.rule_set.form.schema
        self._shape = shape_of(self._schema)
        self._places: dict[Prefix, Place] = {}
        self._place: Place | None = None
        self._draw: draws.Draw | None = None
        self._fork: _Fork | None = None
        self._refused_starts = Counter[str]()
        self._step_tokens = _STEP_TOKENS
        self._has_run_wild = False
        self._idle_tries = 0
        self._whole_steps: list[int] = []
        """What the first try at each place cost."""

    def ask(self, search: Search) -> Program[Ask]:
        session = search.session
        if not self._guiding and search.state in (State.REFUSED, State.CUT_SHORT):
            self._guiding = self._stumbles(search, (yield from session.find_traits()))
        # A better plan, and a second look at an impossible one, are asked for in words.
        if not self._guiding or self.checker.has_answer or search.state is State.DECLINED:
            self._draw = None
            ask = yield from super().ask(search)
            return ask._replace(idle_tokens=_IDLE_TOKENS) if session.traits.local else ask
        traits = yield from session.find_traits()
        place = self._place = self._choose_place()
        note, temperature = place.note(), search.temperature
        draw = self._choose_draw(place, note, traits, "prefill" not in session.rejected)
        if not self._fork and place.tries and not isinstance(draw, draws.Ending):
            temperature = _LOCAL_SAMPLING if traits.local and not self._has_run_wild else SAMPLING
        self._draw = draw
        opening = search.prompt.told(self.checker.draft) if self.checker.draft else search.prompt
        told = (yield from self._mending(place.prefix, note)) if note else ""
        prompt = draw.prompt(opening, place.prefix, told)
        return Ask(prompt, temperature, draw.form(self._step_tokens))

    def _mending(self, prefix: Prefix, reason: str) -> Program[str]:
        state = yield from self.checker.problem.show(prefix)
        return notes.mend(prefix.length + 1, reason, state)

    def _stumbles(self, search: Search, traits: Traits) -> bool:
        """A call a step is dear at a provider, so there it is only a remedy for bad form."""
        session = search.session
        if not session.spare_queries and session.queries_left < 20:
            return False
        if traits.local:
            return search.stalls > 0
        is_formless = self.checker.formless_replies >= _FORMLESS_REPLIES
        return traits.schema and is_formless and not traits.reasons

    def _place_of(self, prefix: Prefix) -> Place:
        if prefix not in self._places:
            may_end = self.checker.rule_set.open_ended and prefix.complete and prefix.length > 0
            self._places[prefix] = Place(prefix, may_end=may_end)
        return self._places[prefix]

    def _choose_place(self) -> Place:
        if self._place is None:
            for prefix in self.checker.trail.longest.upward():
                self._place_of(prefix)
        current = self._place or self._place_of(self.checker.trail.longest)
        return next_place(current, list(self._places.values()), fmean(self._whole_steps or [1]))

    def _choose_draw(
        self, place: Place, note: str | None, traits: Traits, may_prefill: bool
    ) -> draws.Draw:
        self._fork = None
        if not (traits.prefill and may_prefill):
            return draws.ByTurn(self._schema, place.may_end)
        if place.may_end and place.prefix.observation is None:
            return draws.Ending()
        if place.may_end:
            return draws.ByTurn(self._schema, may_end=True)
        if place.was_malformed and self._schema is not None:
            if traits.grammar_covers_prefill:
                return draws.ByTurn(self._schema, may_end=False)
            return draws.ByPrefill(self._shape, "", self._schema)
        frontier = place.frontier(note, self._shape)
        if taken := frontier.take(self._refused_starts):
            self._fork = _Fork(frontier, *taken)
            return draws.ByPrefill(self._shape, self._fork.start)
        return draws.ByPrefill(self._shape, self._shape.opener)

    def read(self, search: Search, call: Call, ask: Ask) -> Program[Ruling | None]:
        draw, place = self._draw, self._place
        if draw is None or place is None:
            return (yield from super().read(search, call, ask))
        yield Read(call)
        if call.ending not in ("stop", "length"):
            return None
        if call.ending == "length":  # A step that is cut off is never repaired.
            if ask.temperature == _LOCAL_SAMPLING and not self._has_run_wild:
                self._has_run_wild = True  # More room would only buy more noise.
            else:
                self._step_tokens *= 2
            return self._count(place, call, keep())
        reply = call.text if isinstance(draw, draws.ByPrefill) else call.visible_text
        if not isinstance(draw, draws.ByPrefill) and (claim := claim_in(reply.strip())):
            return Ruling("decline", reason=claim)
        step = draw.step(reply)
        if step is None:
            ruling = yield from self.checker.end_at(place.prefix)
        elif isinstance(draw, draws.Ending):
            place.may_end, ruling = False, keep()
        else:
            self._note_forks(place, call)
            ruling = self._count(place, call, (yield from self._offer(place, draw, step)))
        yield from search.keep(ruling.lines)
        return ruling

    def _count(self, place: Place, call: Call, ruling: Ruling) -> Ruling:
        cost = call.tokens().output + _CALL_TOKENS
        if not place.tries:
            self._whole_steps.append(cost)
        place.tokens += cost
        place.tries += 1
        self._idle_tries += 1
        return ruling

    def _note_forks(self, place: Place, call: Call) -> None:
        if fork := self._fork:
            fork.frontier.grow(self._shape, fork.start, fork.logprob, call.choices)
            if not place.tries:
                place.learn_sure_start(self._shape, call.choices)

    def _offer(self, place: Place, draw: draws.Draw, text: str) -> Program[Ruling]:
        """Put a step to the checker, unless it has been tried at this place."""
        checker, reach = self.checker, self.checker.reach
        item = checker.rule_set.read_step(place.prefix.length + 1, text)
        verdict = yield from checker.verdict_on(place.prefix, item)
        was_held = not isinstance(draw, draws.ByPrefill) or draw.schema is not None
        place.was_malformed = isinstance(verdict, Malformed) and not was_held
        if isinstance(verdict, Refuse) and self._fork and self._fork.logprob:
            self._refused_starts[self._fork.start] += 1
        if any(verdict is earlier for earlier in place.verdicts):
            return keep()
        place.verdicts.append(verdict)
        ruling = yield from checker.offer(place.prefix, item)
        if isinstance(verdict, Prefix):
            self._place = self._place_of(verdict)
        elif not isinstance(verdict, Malformed):
            place.add_reason(verdict.reason, checker.problem.data_of(item.text))
        if checker.reach > reach:
            self._idle_tries = 0
        return ruling

    def is_cheap(self, search: Search) -> bool:
        is_local_draw = self._draw is not None and search.session.traits.local
        return is_local_draw and self._idle_tries < _PATIENCE

    def regroup(self, search: Search) -> Program[None]:
        return at_once(None) if self._guiding else super().regroup(search)
