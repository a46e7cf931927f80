"""The search of a plan: free replies and then, once they stop getting anywhere, led by prefills.

The model chooses every value. We choose only where to ask, and help with the form.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from typing import Any

from aot_chain import templates
from aot_chain.checks.plans import Prefix
from aot_chain.checks.steps import in_field
from aot_chain.effects import Program, at_once
from aot_chain.notations.numbered import says_done, written
from aot_chain.notations.openings import in_written_order
from aot_chain.notations.scanner import offered
from aot_chain.notations.shapes import is_whole_object, shape_of
from aot_chain.policy import POLICY
from aot_chain.search.call import Call, Checkpoint, Choice, Read, Structured, Traits, WasThinking
from aot_chain.search.checker import claim_in
from aot_chain.search.lines import LineSearch
from aot_chain.search.loop import Ruling, State, keep
from aot_chain.search.plans import notes
from aot_chain.search.plans.checker import PlanChecker
from aot_chain.search.plans.reading import Leaving
from aot_chain.search.plans.tries import Stepper, Tries
from aot_chain.search.prompt import Prompt, Resume, Transcript
from aot_chain.search.session import Session
from aot_chain.text import estimate_tokens

_FIELD = "step"
_ANOTHER_STEP = re.compile(r"[\W_]{0,4}(?i:step )?\d|[-*] |[{\[]")


def _standing(prefix: Prefix) -> Transcript:
    """The plan's steps and their observations, with no dead end and no prose."""
    transcript = Transcript()
    for at in reversed([*prefix.upward()]):
        if at.step:
            transcript.keep([written(at.length, at.step.text)])
        if at.observation is not None:
            transcript.show(notes.observation(at.length, at.observation))
    return transcript


def _shows_how_it_goes_on(reply: str) -> bool:
    text = reply.lstrip()
    return "\n" in text or len(text) > 200 or bool(_ANOTHER_STEP.match(text))


def _goes_on_with(call: Call, offset: int, text: str) -> Program[bool]:
    while len(call.text) < offset + len(text) and text.startswith(call.text[offset:]):
        heard = call.pieces
        if not call.ending:
            yield Read(call, POLICY.silence)
        if call.pieces == heard:
            return False
    return call.text.startswith(text, offset)


def _has_queries(session: Session) -> bool:
    return bool(session.spare_queries) or session.queries_left >= POLICY.least_queries_for_steps


def leads_at_once(session: Session) -> bool:
    """Whether a free reply would be wasted."""
    return session.traits.rewinds or (session.traits.needs_leading and _has_queries(session))


class PlanSearch(LineSearch):
    checker: PlanChecker

    def __init__(
        self,
        session: Session,
        prompt: Prompt,
        checker: PlanChecker,
        temperature: float | None,
        resume: Resume,
    ) -> None:
        super().__init__(session, prompt, checker, temperature)
        self.keeps_replies &= resume != "steps"
        self._may_lead = resume != "notes" and not self.keeps_replies and not session.traits.tuned
        is_led = leads_at_once(session) and not checker.problem.must_be_shown
        self._leads = self._may_lead and (resume == "steps" or is_led)
        self._schema = checker.rule_set.form.schema
        self._shape = shape_of(self._schema)
        self._stepper = Stepper(checker, self._shape)
        self._step_tokens = POLICY.step_tokens
        self._has_run_wild = self._was_a_step = False
        self._left_at: Leaving | None = None

    @cached_property
    def _held(self) -> dict[str, Any]:
        return in_written_order(self._schema or {"type": "string"})

    def is_cheap(self) -> bool:
        is_local_step = self._was_a_step and self.session.traits.local
        return is_local_step and self._stepper.idle_tries < POLICY.idle_tries

    def remedy(self) -> Program[None]:
        return at_once(None) if self._leads else super().remedy()

    # Where to go on from

    def checkpoint(self) -> Program[Checkpoint]:
        session, checker = self.session, self.checker
        if self._may_lead and not self._leads and self.state in (State.REFUSED, State.CUT_SHORT):
            self._leads = self._stumbles((yield from session.find_traits()))
        # A better plan, and a second look at a complete or impossible one, are asked for in words.
        is_for_words = checker.has_answer or checker.awaits_end or self.state is State.DECLINED
        if not self._leads or is_for_words:
            checkpoint = yield from super().checkpoint()
            if self._may_lead and session.traits.local:
                self.idle_tokens = POLICY.idle_tokens
            return checkpoint
        prefills, here = (yield from session.can_prefill()), self._stepper.choose()
        prompt = self.prompt.told(checker.draft) if checker.draft else self.prompt
        note, plan, self._stepper.fork = "", _standing(here.prefix), None
        if reason := here.note():
            state = yield from checker.problem.show(here.prefix)
            note = notes.mend(here.prefix.length + 1, reason, state)
        must_hold = here.was_malformed and not (checker.rule_set.restates or session.traits.rewinds)
        if prefills and here.may_end and here.prefix.observation is None and not here.has_rambled:
            # The plan alone is prefilled. If no number follows, the model has ended it.
            checkpoint = Checkpoint(plan.after(prompt), is_whole=_shows_how_it_goes_on)
            return replace(
                checkpoint, temperature=self.temperature, size=self._step_tokens, limit="step"
            )
        clashes = session.traits.grammar_covers_prefill or "held_prefill" in session.rejected
        if not prefills or here.may_end or (must_hold and clashes):
            checkpoint = self._by_asking(here, plan, prompt, note)
        else:
            checkpoint = self._by_prefill(here, plan.after(prompt, note), reason, must_hold)
        temperature = self.temperature
        if here.count and not self._stepper.fork:
            is_hot = session.traits.local and not self._has_run_wild
            temperature = POLICY.local_sampling if is_hot else POLICY.sampling
        size = self._step_tokens
        if self._is_a_variant(here) and checkpoint.reading != "tokens":
            size = min(size, self._stepper.fork_tokens)
        return replace(checkpoint, temperature=temperature, size=size, limit="step")

    def _is_a_variant(self, here: Tries) -> bool:
        """Whether it is another way to write a step that was whole. If long, it has run away."""
        return bool(here.steps and self._stepper.fork and self._stepper.fork[1])

    def _stumbles(self, traits: Traits) -> bool:
        """A call a step is dear at a provider, so there it is only a remedy for bad form."""
        session = self.session
        if not _has_queries(session):
            return False
        if traits.local:
            return self.stalls > 0
        is_formless = self.checker.formless_replies >= POLICY.formless_replies
        return traits.schema and is_formless and not traits.reasons

    def _by_prefill(
        self, here: Tries, prompt: Prompt, reason: str | None, must_hold: bool
    ) -> Checkpoint:
        """The plan, the next number and a start are the model's turn, which it goes on with."""
        shape, stepper, schema = self._shape, self._stepper, self._held
        frontier, stepper.start = here.frontier(reason, shape), ""
        if not must_hold:
            stepper.begin(frontier)
        start, held = stepper.start, None
        prompt = prompt.begun(f"{here.prefix.length + 1}.{start}")
        if must_hold:
            held = Structured(schema)
            return Checkpoint(prompt, structured=held, is_whole=lambda t: bool(shape.whole(t)))
        if self.session.traits.rewinds and not self.checker.rule_set.restates:
            held = Structured(schema, begun=start, branches=stepper.branches(here, frontier))
        elif stepper.fork and not (reason or shape.listed):
            return Checkpoint(prompt, reading="tokens", alternatives=True)
        return Checkpoint(
            prompt, structured=held, alternatives=True, is_whole=lambda t: shape.is_over(start + t)
        )

    def _is_bare(self, here: Tries) -> bool:
        """Providers hold a reply only to an object, so anything else goes in a field."""
        return (self._schema or {}).get("type") == "object" and not here.may_end

    def _by_asking(self, here: Tries, plan: Transcript, prompt: Prompt, note: str) -> Checkpoint:
        """The user asks for the next step, as structured output."""
        schema, wording = self._schema or {}, "plan_write_step"
        if not self._is_bare(here):
            schema, wording = (
                in_field(_FIELD, self._schema, nullable=here.may_end),
                "plan_write_field",
            )
        parts = [note, templates.fill(wording, number=here.prefix.length + 1, field=_FIELD)]
        parts.append(templates.text("plan_or_null") if here.may_end else "")
        prompt = plan.after(prompt, " ".join(filter(None, parts)))
        return Checkpoint(prompt, structured=Structured(schema), is_whole=is_whole_object)

    # Reading

    def read(self, call: Call) -> Program[Ruling | None]:
        stepper, asked = self._stepper, call.checkpoint
        self._was_a_step, here = asked.limit == "step", stepper.here
        if not (self._was_a_step and here):
            return (yield from super().read(call))
        yield Read(call)
        if asked.reading == "tokens" and (yield from self._await_step(call, 0)):
            return (yield from self._read_on(call, here))
        if call.ending == "length":  # A step that is cut off is never repaired.
            if asked.temperature == POLICY.local_sampling and not self._has_run_wild:
                self._has_run_wild = True  # More room would only buy more noise.
            elif not self._is_a_variant(here):
                self._step_tokens *= 2
            stepper.count(here, call.tokens().output)
            return keep()
        if call.ending != "stop":
            return None
        is_ending = asked.is_whole is _shows_how_it_goes_on
        step: str | None
        if asked.prompt.prefill and not is_ending:
            step = self._shape.whole(stepper.start + call.text) or stepper.start + call.text
        elif claim := claim_in((reply := call.visible_text).strip()):
            return Ruling("decline", reason=claim)
        elif not is_ending:
            step = self._step_in(here, reply)
        elif reply.strip() and not says_done(reply.strip()):
            here.may_end, here.has_rambled = not _ANOTHER_STEP.match(reply.lstrip()), True
            return keep()
        else:
            step = None
        if step is None:
            return (yield from self.take((yield from self.checker.end_at(here.prefix))))
        is_held = bool(asked.structured)
        ruling = yield from self._try(here, step, call.choices, call.tokens().output, is_held)
        return (yield from self._try_known(here, ruling))

    def _await_step(self, call: Call, offset: int) -> Program[bool]:
        """False if the reply ends before the step that begins at that offset does."""
        while not self._shape.is_over(self._stepper.start + call.text[offset:]):
            if call.ending:
                return False
            yield Read(call)
        return True

    def _read_on(self, call: Call, here: Tries) -> Program[Ruling]:
        """Take step after step, while each passes and the next opens as a prefill would."""
        shape, checker, offset, first = self._shape, self.checker, 0, 0
        while True:
            text = self._stepper.start + call.text[offset:]
            step = shape.whole(text) or text
            offset += len(step) - len(self._stepper.start)
            choices = call.choices[first:]
            ruling = yield from self._try(
                here, step, choices, len(choices) or estimate_tokens(step)
            )
            before, here = here, self._stepper.choose()
            is_next = here.prefix.parent is before.prefix and not (here.count or here.may_end)
            if not is_next or ruling.action != "keep" or checker.has_answer or checker.awaits_end:
                return (yield from self._try_known(before, ruling))
            opening = f"\n{here.prefix.length + 1}.{shape.opener}"
            if not (yield from _goes_on_with(call, offset, opening)):
                return ruling
            offset, self._stepper.start = offset + len(opening), shape.opener
            ends = [*accumulate((len(choice.token) for choice in call.choices), initial=0)]
            if (call.choices and offset not in ends) or not (
                yield from self._await_step(call, offset)
            ):
                return ruling
            first = ends.index(offset) if call.choices else 0
            self._stepper.begin(here.frontier(None, shape))

    def _try(
        self, here: Tries, step: str, choices: Sequence[Choice], tokens: int, is_held: bool = False
    ) -> Program[Ruling]:
        ruling = yield from self.take((yield from self._stepper.offer(here, step, choices)))
        self._stepper.count(here, tokens)
        here.was_malformed &= not (
            is_held or (self._stepper.fork and self._shape.listed and choices)
        )
        return ruling

    def _try_known(self, here: Tries, ruling: Ruling) -> Program[Ruling]:
        """While it is known what step the next start makes, that is checked with no call."""
        shape = self._shape
        while self._stepper.fork and ruling.action in ("keep", "drop", "refuse"):
            if shape.listed and len(here.steps) > 1 and not here.frontier(None, shape):
                here.is_spent = True
            if (here := self._stepper.choose()).may_end or not here.count:
                break
            if (step := (yield from self._stepper.begin_known(here))) is None:
                break
            offered = yield from self._stepper.offer(here, step)
            ruling = ruling if offered == keep() else (yield from self.take(offered))
        return ruling

    def _new_lines(self, call: Call) -> Iterator[str | Read | WasThinking]:
        """They end early where a complete plan is followed by silence, or by very much."""
        checker, afterword = self.checker, 0
        for line in call.lines():
            if isinstance(line, Read) and checker.surplus is not None:
                heard = call.pieces
                yield Read(call, POLICY.silence)
                if call.ending is None and call.pieces == heard and not checker.is_bare:
                    self._left_at = "silent"
                    return
                continue
            yield line
            if (surplus := checker.surplus) is not None and isinstance(line, str):
                afterword += estimate_tokens(line) + 1
                is_long = surplus > POLICY.most_drops or afterword > POLICY.afterword_tokens
                if is_long and not checker.reads_on and call.ending != "stop":
                    self._left_at = "runs on"
                    return

    def _cut(self, call: Call) -> Program[Ruling | None]:
        checker, left_at, self._left_at = self.checker, self._left_at, None
        is_plain = checker.is_plainly_over and (checker.surplus or not call.last_line.strip())
        if not (why := left_at or ("stored" if call.was_left else "silent" if is_plain else None)):
            return None
        ruling = yield from self.take((yield from checker.leave(why)))
        return None if ruling.action == "keep" else ruling

    def _step_in(self, here: Tries, reply: str) -> str | None:
        """As it would follow its number. None for the end of the plan."""
        data, is_bare = offered(reply, dict), self._is_bare(here)
        if not isinstance(data, dict) or not (is_bare or _FIELD in data):
            return " " if self._schema is None else reply
        if not is_bare and (data := data[_FIELD]) is None and here.may_end:
            return None
        return self.checker.rule_set.form.text_of(data)
