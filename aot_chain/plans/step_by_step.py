"""The driver that searches for a plan with one call for each step, where free replies fail.

Free replies (`free_replies.py`) are cheap, but a small model may ignore the format or repeat a
refused step. In step-by-step mode, we prefill the valid steps, the next number and the beginning of
the step, so the model only has to complete it. Both drivers extend the same tree (`tree.py`).

    call    prefill                 the model writes    verdict
    1       1. {"dish":             "liver"}            refused
    2       1. {"dish": "soup       "}                  valid
    3       1. {"dish": "soup"}
            2. {"dish":             "pie"}              valid

The second prefill is a fork: "soup" was the model's own next choice after "liver". `tries.py`
chooses the forks, and when to backtrack. The model chooses every value. We choose only where to
ask, and help with the format.

A call in step-by-step mode has one of three forms:

    a prefilled step    the usual form, as above. If the model writes further valid steps in the
                        same reply, they are taken too
    a probe of the end  only the plan is prefilled, to see whether the model ends it there
    a question          a user turn asks for the step as structured output. This is for when a
                        prefill cannot be used, or a probe of the end was unclear

`strategy.py` decides whether a model begins in this mode, and when it switches to it.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from typing import Any

from aot_chain import templates
from aot_chain.effects import Program, at_once
from aot_chain.notations.numbered import says_done, written
from aot_chain.notations.openings import in_written_order
from aot_chain.notations.scanner import offered_json
from aot_chain.notations.shapes import is_whole_object, shape_of
from aot_chain.plans import notes
from aot_chain.plans.checker import PlanChecker
from aot_chain.plans.free_replies import FreeReplySearch
from aot_chain.plans.step_formats import in_field
from aot_chain.plans.strategy import (
    Strategy,
    Switch,
    begins_with_steps,
    can_afford_steps,
    strategy_for,
)
from aot_chain.plans.tree import Prefix
from aot_chain.plans.tries import Stepper, Tries
from aot_chain.policy import POLICY
from aot_chain.search.call import Call, CallSpec, Choice, Read, Structured
from aot_chain.search.checker import claim_in
from aot_chain.search.loop import Ruling, State, keep
from aot_chain.search.prompt import Prompt, Resume, Transcript
from aot_chain.search.session import Session
from aot_chain.text import estimate_tokens

_FIELD = "step"
_ANOTHER_STEP = re.compile(r"[\W_]{0,4}(?i:step )?\d|[-*] |[{\[]")


def _transcript_of(plan: Prefix) -> Transcript:
    """Return a transcript of a plan's steps and observations, with no dead ends and no prose."""
    transcript = Transcript()
    for prefix in reversed([*plan.and_ancestors()]):
        if prefix.step:
            transcript.keep([written(prefix.length, prefix.step.text)])
        if prefix.observation is not None:
            transcript.show(notes.observation(prefix.length, prefix.observation))
    return transcript


def _answers_end_probe(reply: str) -> bool:
    """Return whether enough of a reply has arrived to tell if the model continues its plan."""
    text = reply.lstrip()
    return "\n" in text or len(text) > 200 or bool(_ANOTHER_STEP.match(text))


def _continues_with(call: Call, offset: int, expected: str) -> Program[bool]:
    """Return whether a reply has the text `expected` at `offset`. Waits briefly for more text."""
    while len(call.text) < offset + len(expected) and expected.startswith(call.text[offset:]):
        pieces_before = call.pieces
        if not call.ending:
            yield Read(call, POLICY.silence_seconds)
        if call.pieces == pieces_before:
            return False
    return call.text.startswith(expected, offset)


class PlanSearch(FreeReplySearch):
    """A search for a plan of numbered steps, which can switch to one call for each step."""

    def __init__(
        self,
        session: Session,
        prompt: Prompt,
        checker: PlanChecker,
        temperature: float | None,
        resume: Resume,
    ) -> None:
        super().__init__(session, prompt, checker, temperature)
        if resume == "steps":
            self.keeps_replies = False
        self._allows_step_mode = (
            resume != "notes" and not self.keeps_replies and self._strategy.can_use_steps
        )
        prefers_steps = begins_with_steps(session, resume) and not checker.problem.must_be_shown
        self._in_step_mode = self._allows_step_mode and (resume == "steps" or prefers_steps)
        self._schema = checker.rule_set.form.schema
        """The JSON Schema of one step, or None if steps are plain text."""
        self._shape = shape_of(self._schema)
        self._stepper = Stepper(checker, self._shape)
        self._step_token_limit = POLICY.step_tokens
        self._is_end_probe = False
        """Whether the current try is a probe of the end."""
        self._is_hot_retry = False
        """Whether the current try is sampled above `POLICY.retry_temperature`."""
        self._hot_sampling_failed = False
        """Whether such a try has run to its token limit. Later retries are then not hot."""
        self._last_call_was_step = False

    @property
    def _strategy(self) -> Strategy:
        """It follows the model's traits, which may change once the server has been probed."""
        return strategy_for(self.session.traits)

    @cached_property
    def _grammar_schema(self) -> dict[str, Any]:
        """The schema that constrains a step. The field that our prefill opens comes first in it."""
        return in_written_order(self._schema or {"type": "string"})

    def last_call_was_cheap(self) -> bool:
        is_cheap_step = self._last_call_was_step and self._strategy.refunds_steps
        idle_tries = self._stepper.tries_without_progress
        return is_cheap_step and idle_tries < POLICY.max_free_tries_without_progress

    def handle_stalls(self) -> Program[None]:
        """Handle stalls in free replies. In step-by-step mode, the `Stepper` backtracks instead."""
        return at_once(None) if self._in_step_mode else super().handle_stalls()

    # Building the next request

    def next_call(self) -> Program[CallSpec]:
        session = self.session
        checker = self.checker
        has_failed = self.state in (State.REFUSED, State.CUT_SHORT)
        if self._allows_step_mode and not self._in_step_mode and has_failed:
            yield from session.find_traits()
            self._in_step_mode = self._should_switch_to_steps()
        # Asking for a better plan, or for a second look at a complete or "impossible" one, takes a
        # note and a free reply, even in step-by-step mode.
        needs_free_reply = checker.has_answer or checker.awaits_end or self.state is State.DECLINED
        if self._in_step_mode and not needs_free_reply:
            return (yield from self._next_step_call())
        spec = yield from super().next_call()
        if self._allows_step_mode:
            self.idle_tokens = self._strategy.max_prose_tokens
        return spec

    def _should_switch_to_steps(self) -> bool:
        """Return whether free replies have failed, so that step-by-step mode should take over."""
        switch = self._strategy.switch
        if switch is Switch.NEVER or not can_afford_steps(self.session):
            return False
        if switch is Switch.AFTER_A_STALL:
            return self.stalls > 0
        return self.checker.unformatted_replies >= POLICY.max_fruitless_replies

    def _next_step_call(self) -> Program[CallSpec]:
        """Return the request for the next try in step-by-step mode."""
        session = self.session
        checker = self.checker
        prefills = yield from session.can_prefill()
        here = self._stepper.choose()
        self._stepper.fork = None
        self._is_hot_retry = False
        prompt = self.prompt.with_user_text(checker.draft) if checker.draft else self.prompt
        plan = _transcript_of(here.prefix)
        note = ""
        if reason := here.reason_to_show():
            state = yield from checker.problem.show(here.prefix)
            note = notes.repair_step(here.prefix.length + 1, reason, state)

        self._is_end_probe = (
            prefills and here.may_end and here.prefix.observation is None and not here.has_rambled
        )
        if self._is_end_probe:
            # Prefill only the plan. If no step follows, the model has ended it.
            return CallSpec(
                plan.after(prompt),
                temperature=self.temperature,
                size=self._step_token_limit,
                limit="step",
                is_whole=_answers_end_probe,
            )

        # After a malformed step, the next is constrained to the schema. Moves are not JSON, and a
        # model that rewinds is always constrained.
        must_constrain = here.was_malformed and not (
            checker.rule_set.has_state_lines or self._strategy.constrains_every_step
        )
        can_constrain_prefill = (
            self._strategy.constrains_after_prefill and "held_prefill" not in session.rejected
        )
        if not prefills or here.may_end or (must_constrain and not can_constrain_prefill):
            spec = self._question(here, plan, prompt, note)
        else:
            spec = self._prefilled(here, plan.after(prompt, note), reason, must_constrain)

        temperature = self.temperature
        if here.count and not self._stepper.fork:
            # A retry with no fork must sample, or the model would repeat itself.
            temperature = POLICY.retry_temperature
            if not self._hot_sampling_failed:
                temperature = self._strategy.retry_temperature
            self._is_hot_retry = temperature > POLICY.retry_temperature
        return replace(spec, temperature=temperature, size=self._step_token_limit, limit="step")

    def _is_alternative(self, here: Tries) -> bool:
        """Return whether the current try completes a fork of a step that was already written whole.

        We then know how long a step is, so a much longer reply has run away and needs no more room.
        """
        fork = self._stepper.fork
        return bool(here.steps) and fork is not None and fork.logprob != 0

    def _prefilled(
        self, here: Tries, prompt: Prompt, reason: str | None, must_constrain: bool
    ) -> CallSpec:
        """Return a request that prefills the next step's number and, where it can, a fork."""
        shape = self._shape
        stepper = self._stepper
        schema = self._grammar_schema
        frontier = here.frontier(reason, shape)
        number = here.prefix.length + 1
        if must_constrain:  # A server applies the schema to the whole step, so no fork is used.
            stepper.prefill = ""
            return CallSpec(
                prompt.with_prefill(f"{number}."),
                structured=Structured(schema),
                is_whole=lambda text: bool(shape.whole(text)),
            )

        stepper.take_fork(frontier)
        prefill = stepper.prefill
        prompt = prompt.with_prefill(f"{number}.{prefill}")
        structured = None
        if self._strategy.constrains_every_step and not self.checker.rule_set.has_state_lines:
            structured = Structured(schema, step_prefix=prefill)
        elif stepper.fork and not (reason or shape.listed):
            # This reply is read token by token, so that any further steps in it can be taken.
            return CallSpec(prompt, reading="tokens", alternatives=True)
        return CallSpec(
            prompt,
            structured=structured,
            alternatives=True,
            is_whole=lambda text: shape.is_over(prefill + text),
        )

    def _asks_for_step_itself(self, here: Tries) -> bool:
        """Return whether a question's reply is the step itself, and not an object that holds it.

        Providers constrain a reply only to an object. So any other step goes in a field, as does a
        step that may be null to end the plan.
        """
        return (self._schema or {}).get("type") == "object" and not here.may_end

    def _question(self, here: Tries, plan: Transcript, prompt: Prompt, note: str) -> CallSpec:
        """Return a request in which a user turn asks for the next step as structured output."""
        if self._asks_for_step_itself(here):
            schema = self._schema or {}
            wording = "plan_write_step"
        else:
            schema = in_field(_FIELD, self._schema, nullable=here.may_end)
            wording = "plan_write_field"
        parts = [note, templates.fill(wording, number=here.prefix.length + 1, field=_FIELD)]
        if here.may_end:
            parts.append(templates.text("plan_or_null"))
        prompt = plan.after(prompt, " ".join(filter(None, parts)))
        return CallSpec(prompt, structured=Structured(schema), is_whole=is_whole_object)

    # Reading a reply in step-by-step mode

    def read(self, call: Call) -> Program[Ruling | None]:
        request = call.spec
        here = self._stepper.here
        self._last_call_was_step = request.limit == "step"
        if not (self._last_call_was_step and here):
            return (yield from super().read(call))
        yield Read(call)
        if request.reading == "tokens" and (yield from self._await_step(call, 0)):
            return (yield from self._read_consecutive_steps(call, here))
        if call.ending == "length":
            self._count_cut_off_step(call, here)
            return keep()
        if call.ending != "stop":
            return None

        if request.prompt.prefill and not self._is_end_probe:
            text = self._stepper.prefill + call.text
            return (yield from self._try_reply(call, here, self._shape.whole(text) or text))
        reply = call.visible_text
        if claim := claim_in(reply.strip()):
            return Ruling("decline", reason=claim)
        if self._is_end_probe:
            if not reply.strip() or says_done(reply.strip()):
                return (yield from self._end_plan(here))
            # Another step shows that the plan goes on. Prose is unclear, so the model is asked.
            here.may_end = not _ANOTHER_STEP.match(reply.lstrip())
            here.has_rambled = True
            return keep()
        step = self._step_in_answer(here, reply)
        if step is None:
            return (yield from self._end_plan(here))
        return (yield from self._try_reply(call, here, step))

    def _count_cut_off_step(self, call: Call, here: Tries) -> None:
        """Count a try that reached its token limit, and adjust the temperature or the limit.

        The step itself is discarded: we never finish a step for the model.
        """
        if self._is_hot_retry:
            self._hot_sampling_failed = True  # A higher limit would only buy more noise.
        elif not self._is_alternative(here):
            self._step_token_limit *= 2
        self._stepper.count_try(here, call.tokens().output)

    def _step_in_answer(self, here: Tries, reply: str) -> str | None:
        """Return the step in the reply to a question, as the text that would follow its number.

        Returns None if the model has ended the plan. If the reply is not the object that was asked
        for, the result is the reply itself or, for a step of plain text, a blank step.
        """
        data = offered_json(reply, dict)
        is_step_itself = self._asks_for_step_itself(here)
        if not isinstance(data, dict) or not (is_step_itself or _FIELD in data):
            return " " if self._schema is None else reply
        if not is_step_itself:
            data = data[_FIELD]
            if data is None and here.may_end:
                return None
        return self.checker.rule_set.form.text_of(data)

    def _end_plan(self, here: Tries) -> Program[Ruling]:
        ruling = yield from self.checker.end_at(here.prefix)
        return (yield from self.take(ruling))

    def _await_step(self, call: Call, offset: int) -> Program[bool]:
        """Read until the step at `offset` in a reply is over. False if the reply ends first."""
        while not self._shape.is_over(self._stepper.prefill + call.text[offset:]):
            if call.ending:
                return False
            yield Read(call)
        return True

    def _read_consecutive_steps(self, call: Call, here: Tries) -> Program[Ruling]:
        """Check the first step of a reply, and go on to later steps for as long as that is safe.

        This saves a call for each step. It is safe while each step passes, and the model opens the
        next step with exactly the text that we would have prefilled.
        """
        shape = self._shape
        checker = self.checker
        stepper = self._stepper
        offset = 0  # Where the model's part of the current step begins in `call.text`.
        first_token = 0  # The same place in `call.choices`.
        while True:
            text = stepper.prefill + call.text[offset:]
            step = shape.whole(text) or text
            offset += len(step) - len(stepper.prefill)
            choices = self._tokens_of_step(call.choices[first_token:])
            tokens = len(choices) or estimate_tokens(step)
            ruling = yield from self._try_step(here, step, choices, tokens)

            before = here
            here = stepper.choose()
            has_advanced = here.prefix.parent is before.prefix and not (here.count or here.may_end)
            is_complete = checker.has_answer or checker.awaits_end
            if not has_advanced or ruling.action != "keep" or is_complete:
                return (yield from self._try_known_steps(before, ruling))

            opening = f"\n{here.prefix.length + 1}.{shape.opener}"
            if not (yield from _continues_with(call, offset, opening)):
                return ruling
            offset += len(opening)
            stepper.prefill = shape.opener
            token_starts = [*accumulate((len(choice.token) for choice in call.choices), initial=0)]
            if call.choices and offset not in token_starts:
                return ruling  # A token spans the opener and the value, so its forks are unusable.
            if not (yield from self._await_step(call, offset)):
                return ruling
            first_token = token_starts.index(offset) if call.choices else 0
            stepper.take_fork(here.frontier(None, shape))

    def _tokens_of_step(self, choices: list[Choice]) -> list[Choice]:
        """Return the leading `choices` that complete the current step.

        A reply from a cache or a recording arrives all at once, with the tokens of later steps. If
        those were charged to this step, the search would backtrack differently in a replay.
        """
        text = self._stepper.prefill
        for count, choice in enumerate(choices, 1):
            text += choice.token
            if self._shape.is_over(text):
                return choices[:count]
        return choices

    def _try_reply(self, call: Call, here: Tries, step: str) -> Program[Ruling]:
        """Check the one step of a finished reply, and then any steps that need no further call."""
        was_constrained = bool(call.spec.structured)
        tokens = call.tokens().output
        ruling = yield from self._try_step(here, step, call.choices, tokens, was_constrained)
        return (yield from self._try_known_steps(here, ruling))

    def _try_step(
        self,
        here: Tries,
        step: str,
        choices: Sequence[Choice],
        tokens: int,
        was_constrained: bool = False,
    ) -> Program[Ruling]:
        """Check a step that the model has written, and count the try."""
        ruling = yield from self._stepper.offer(here, step, choices)
        yield from self.take(ruling)
        self._stepper.count_try(here, tokens)
        # A malformed step does not call for the schema if that has just been tried, or if the
        # model's other choices can lead to a listed step.
        has_listed_forks = self._stepper.fork and self._shape.listed and choices
        if was_constrained or has_listed_forks:
            here.was_malformed = False
        return ruling

    def _try_known_steps(self, here: Tries, ruling: Ruling) -> Program[Ruling]:
        """Check the next forks without a call, for as long as their steps are already known.

        Returns the latest ruling, which is the given `ruling` if no new step was checked.
        """
        shape = self._shape
        stepper = self._stepper
        while stepper.fork and ruling.action in ("keep", "drop", "refuse"):
            if shape.listed and len(here.steps) > 1 and not here.frontier(None, shape):
                here.is_exhausted = True
            here = stepper.choose()
            if here.may_end or not here.count:
                break
            step = yield from stepper.take_known_step(here)
            if step is None:
                break
            new_ruling = yield from stepper.offer(here, step)
            if new_ruling != keep():
                ruling = yield from self.take(new_ruling)
        return ruling
