"""The search of a plan: free replies and then, once they stop getting anywhere, one step a call.

The model chooses every value. We choose only where to ask, and help with the form.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from statistics import fmean
from typing import Literal

from aot_chain import templates
from aot_chain.checks.plans import Prefix
from aot_chain.checks.rules import Malformed, Refuse
from aot_chain.checks.steps import in_field
from aot_chain.effects import Program, at_once
from aot_chain.notations.numbered import says_done, written
from aot_chain.notations.scanner import offered
from aot_chain.notations.shapes import is_whole_object, shape_of
from aot_chain.policy import POLICY
from aot_chain.search.call import Call, Checkpoint, Read, Structured, Traits, WasThinking
from aot_chain.search.checker import claim_in
from aot_chain.search.lines import LineSearch
from aot_chain.search.loop import Ruling, State, keep
from aot_chain.search.plans import notes
from aot_chain.search.plans.checker import PlanChecker
from aot_chain.search.plans.frontier import Frontier, States, Tries, choose_step
from aot_chain.search.plans.reading import Leaving
from aot_chain.search.prompt import Prompt, Transcript
from aot_chain.search.session import Session
from aot_chain.text import estimate_tokens

Resume = Literal["auto", "notes", "steps"]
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
        self._leads = self._may_lead and resume == "steps"
        self._schema = checker.rule_set.form.schema
        self._shape = shape_of(self._schema)
        self._tries: dict[Prefix, Tries] = {}
        self._states = States()
        self._here: Tries | None = None
        self._start = ""
        """What the call under way has prefilled of its step."""
        self._fork: tuple[Frontier, float] | None = None
        """Where that start comes from and how likely it is, if it has not been tried before."""
        self._refused_starts = Counter[str]()
        self._step_tokens = POLICY.step_tokens
        self._has_run_wild = self._was_a_step = False
        self._left_at: Leaving | None = None
        self._idle_tries = 0
        self._whole_steps: list[int] = []
        """What the first try at each step cost."""

    def is_cheap(self) -> bool:
        is_local_step = self._was_a_step and self.session.traits.local
        return is_local_step and self._idle_tries < POLICY.idle_tries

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
        prefills, here = (yield from session.can_prefill()), self._choose_step()
        prompt = self.prompt.told(checker.draft) if checker.draft else self.prompt
        note, plan, self._fork = "", _standing(here.prefix), None
        if reason := here.note():
            state = yield from checker.problem.show(here.prefix)
            note = notes.mend(here.prefix.length + 1, reason, state)
        must_hold = here.was_malformed and not checker.rule_set.restates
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
        if here.count and not self._fork:
            is_hot = session.traits.local and not self._has_run_wild
            temperature = POLICY.local_sampling if is_hot else POLICY.sampling
        return replace(checkpoint, temperature=temperature, size=self._step_tokens, limit="step")

    def _stumbles(self, traits: Traits) -> bool:
        """A call a step is dear at a provider, so there it is only a remedy for bad form."""
        session = self.session
        if not session.spare_queries and session.queries_left < POLICY.least_queries_for_steps:
            return False
        if traits.local:
            return self.stalls > 0
        is_formless = self.checker.formless_replies >= POLICY.formless_replies
        return traits.schema and is_formless and not traits.reasons

    def _tries_after(self, prefix: Prefix) -> Tries:
        rule_set = self.checker.rule_set
        if prefix not in self._tries:
            may_end = rule_set.open_ended and prefix.complete and prefix.length > 0
            self._tries[prefix], self._idle_tries = Tries(prefix, may_end=may_end), 0
            if not rule_set.open_ended and prefix.length >= rule_set.form.lengths[0]:
                self._states.add(self._tries[prefix])
        return self._tries[prefix]

    def _choose_step(self) -> Tries:
        longest = self.checker.trail.longest
        for prefix in reversed([*longest.upward()]) if self._here is None else ():
            self._tries_after(prefix)
        current, step_tokens = self._here or self._tries[longest], fmean(self._whole_steps or [1])
        self._here = choose_step(current, list(self._tries.values()), step_tokens)
        return self._here

    def _by_prefill(
        self, here: Tries, prompt: Prompt, reason: str | None, must_hold: bool
    ) -> Checkpoint:
        """The plan, the next number and a start are the model's turn, which it goes on with."""
        shape, start = self._shape, "" if must_hold else self._shape.opener
        held = Structured(self._schema or {"type": "string"}) if must_hold else None
        if not held and (
            taken := (frontier := here.frontier(reason, shape)).take(self._refused_starts)
        ):
            start, self._fork = taken[0], (frontier, taken[1])
        self._start = start

        def is_whole(reply: str) -> bool:
            is_astray = not held and shape.is_astray(start + reply)
            return is_astray or shape.whole(start + reply) is not None

        prompt = prompt.begun(f"{here.prefix.length + 1}.{start}")
        return Checkpoint(prompt, structured=held, alternatives=not held, is_whole=is_whole)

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
        self._was_a_step, here, asked = call.checkpoint.limit == "step", self._here, call.checkpoint
        if not (self._was_a_step and here):
            return (yield from super().read(call))
        yield Read(call)
        if call.ending == "length":  # A step that is cut off is never repaired.
            if asked.temperature == POLICY.local_sampling and not self._has_run_wild:
                self._has_run_wild = True  # More room would only buy more noise.
            else:
                self._step_tokens *= 2
            self._count(here, call)
            return keep()
        if call.ending != "stop":
            return None
        is_ending = asked.is_whole is _shows_how_it_goes_on
        step: str | None
        if asked.prompt.prefill and not is_ending:
            step = self._shape.whole(self._start + call.text) or self._start + call.text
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
        if self._fork:
            self._fork[0].grow(self._shape, self._start, self._fork[1], call.choices)
            if not here.count:
                here.learn_sure_start(self._shape, call.choices)
        ruling = yield from self.take((yield from self._offer(here, step)))
        self._count(here, call)
        has_forks = bool(self._fork and self._shape.listed and call.choices)
        here.was_malformed &= not (call.checkpoint.structured or has_forks)
        return (yield from self._try_whole_forks(here, ruling))

    def _try_whole_forks(self, here: Tries, ruling: Ruling) -> Program[Ruling]:
        """While the next start to try is a whole step, it is checked with no call."""
        shape = self._shape
        while self._fork and ruling.action in ("keep", "drop", "refuse"):
            if shape.listed and len(here.steps) > 1 and not here.frontier(None, shape):
                here.is_spent = True
            if (here := self._choose_step()).may_end or not here.count:
                break
            frontier = here.frontier(here.note(), shape)
            if not (taken := frontier.take(self._refused_starts, only=shape.whole)):
                break
            self._start, self._fork = taken[0], (frontier, taken[1])
            offered = yield from self._offer(here, shape.whole(self._start) or "")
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

    def _count(self, here: Tries, call: Call) -> None:
        cost = call.tokens().output + POLICY.call_tokens
        if not here.count:
            self._whole_steps.append(cost)
        here.tokens += cost
        here.count += 1
        self._idle_tries += 1

    def _offer(self, here: Tries, text: str) -> Program[Ruling]:
        """Put a step to the checker, unless it has been tried here."""
        checker = self.checker
        item = checker.rule_set.read_step(here.prefix.length + 1, text)
        verdict = yield from checker.verdict_on(here.prefix, item)
        here.was_malformed = isinstance(verdict, Malformed)
        here.steps.add(text)
        if self._fork:
            self._refused_starts[self._start] += isinstance(verdict, Refuse) and bool(self._fork[1])
        if any(verdict is earlier for earlier in here.verdicts):
            return keep()
        here.verdicts.append(verdict)
        ruling = yield from checker.offer(here.prefix, item)
        if isinstance(verdict, Prefix):
            after = self._tries_after(verdict)
            self._here = here if after.is_spent else after
        elif not isinstance(verdict, Malformed):
            here.add_reason(verdict.reason, checker.rule_set.form.data_of(item.text))
        return ruling
