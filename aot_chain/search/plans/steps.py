"""Ruling on one step of a plan.

Step n follows the first n - 1 steps that stand, so writing an earlier number is backtracking, and
repeating the kept steps changes nothing. A refused step costs no new call if the model replaces
it by itself: we break off only when it builds on one.
"""

import math
from collections.abc import Sequence
from copy import copy

from aot_chain import templates
from aot_chain.checks.plans import PlanProblem, Prefix
from aot_chain.checks.rules import Malformed, Refuse
from aot_chain.effects import Program
from aot_chain.notations.numbered import (
    Written,
    written,
)
from aot_chain.result import Repair
from aot_chain.search.checker import Checker
from aot_chain.search.loop import Ruling, finish, keep
from aot_chain.search.plans import notes
from aot_chain.search.plans.reply import Best, Reply, Unfinished
from aot_chain.search.plans.trail import Refusal, Trail
from aot_chain.text import clip, one_line
from aot_chain.tree import PlanStep


class StepChecker(Checker):
    numbers_its_lines = True
    trail: Trail

    def __init__(self, problem: PlanProblem, label: str, strict: bool) -> None:
        super().__init__(label, strict)
        self.problem, self.rule_set = problem, problem.rule_set
        self._reply = Reply(self.rule_set.form.reader())
        self._begun = False
        self._given_end = 0
        """The length of the longest complete plan that the given steps begin with."""
        self._best, self._unfinished = Best(), Unfinished()
        self._observed: set[Prefix] = set()
        self._look_ups, self._repeats = set[str](), 0
        """Each step with its observation. To make one again is no progress."""

    @property
    def has_answer(self) -> bool:
        return self._best.plan is not None

    @property
    def progress(self) -> int:
        return self.tree.visited - self._repeats

    @property
    def reach(self) -> int:
        return self.trail.longest.length - self._repeats

    def _start(self) -> Program[Ruling]:
        if self._begun:
            return keep()
        root = yield from self.problem.root()
        self.trail, self._begun = Trail(root, self.tree), True
        if self.rule_set.judges_empty and root.complete and not self.rule_set.open_ended:
            return (yield from self._completed(root, []))
        return keep()

    def _is_final(self, prefix: Prefix) -> bool:
        """Whether a search that ends there has its answer, and no further step is wanted."""
        if self.rule_set.open_ended or self.rule_set.objective:
            return False
        return prefix.complete and prefix.length >= max(self._given_end, 1)

    @property
    def awaits_end(self) -> bool:
        """Whether a complete plan stands, and the model has yet to end a reply on it."""
        return self._begun and self._is_final(self.trail.prefix)

    def _sure_step(self, item: Written) -> Program[Ruling]:
        """One that came as data, or alone, so that nothing can follow it."""
        ruling = yield from self._step(item)
        if ruling.action == "keep" and self.awaits_end:
            return (yield from self._completed(self.trail.prefix, ruling.lines))
        return ruling

    def _step(self, item: Written) -> Program[Ruling]:
        reply, trail, number = self._reply, self.trail, item.number
        self.claim = None
        if not reply.start:
            reply.start, reply.best = trail.prefix, copy(self._best)
        if item.is_bare and number == 1 and not reply.bare:
            reply.bare = trail.prefix, item
        if self.strict and self.awaits_end and number > trail.prefix.length:
            reply.surplus.append(item)  # The user's rules need not take it.
            return keep()
        if self.rule_set.restates and self.awaits_end and number:
            before = trail.prefix.back_to(number - 1)
            if isinstance((yield from self.verdict_on(before, item)), Refuse):
                return keep()  # No move, but a remark on the route.
        may_be_answer = reply.has_step and trail.prefix.complete and not self.rule_set.objective
        if (number == 1 or reply.says_done) and may_be_answer and trail.prefix.length:
            reply.first_list = reply.first_list or trail.prefix
        reply.surplus = []
        if not reply.refusal:
            self._refuse_strays(item)
        reply.forget_asides()
        if reply.refusal and number > reply.refusal.number:
            return (yield from self._builds_on(item, reply.refusal))
        if not 0 < number <= trail.prefix.length + 1:
            missing = trail.prefix.length + 1
            reason = templates.fill("plan_gap" if number else "plan_zero", number=missing)
            ruling = self._refuse(number, item.lines, reason)
            return ruling if self.reads_on else ruling._replace(action="refuse")
        before = trail.prefix.back_to(number - 1)
        reached = yield from self.verdict_on(before, item)
        reply.has_form |= not isinstance(reached, Malformed)
        if isinstance(reached, Prefix):
            return (yield from self._accept(item, reached))
        trail.return_to(before)
        step = None if item.fault else PlanStep(self.rule_set.form.data_of(item.text), number - 1)
        return self._refuse(number, item.lines, reached.reason, step)

    def verdict_on(self, before: Prefix, item: Written) -> Program[Prefix | Refuse]:
        if item.fault:
            return Malformed(item.fault)
        reached = yield from self.problem.advance(before, item.text)
        if isinstance(reached, Prefix) and reached.loops and self.strict:
            return Refuse(templates.text("plan_loop"))
        return reached

    def _accept(self, item: Written, prefix: Prefix) -> Program[Ruling]:
        reply, trail = self._reply, self.trail
        assert prefix.step
        is_echo = not reply.has_new_step and trail.is_in_text(prefix)
        reply.refusal, reply.has_step, reply.has_new_step = None, True, not is_echo
        self._unfinished.accepted(prefix, is_new=not trail.has_seen(prefix))
        trail.enter(prefix, item.lines)
        lines = [] if is_echo else trail.text_up_to(prefix, item.is_bare)
        if self.rule_set.restates and item.text != prefix.step.text:
            spelt = written(prefix.length, prefix.step.text)
            self.correct("\n".join(item.lines), spelt, "the move is spelt as the task lists it")
        if prefix.complete and self.rule_set.objective and not self.rule_set.open_ended:
            yield from self._completed(prefix, lines)
        is_known = prefix.observation is None or prefix in self._observed
        if is_known or self.awaits_end or not self.strict:
            return keep(*lines)
        self._observed.add(prefix)
        look_up = one_line([prefix.step.data, prefix.observation])
        self._repeats += look_up in self._look_ups
        self._look_ups.add(look_up)
        self.tree.note("observed", trail.node(prefix), notes.shown(prefix.observation))
        note = notes.observation(prefix.length, prefix.observation)
        may_end = self.rule_set.open_ended and prefix.complete
        return Ruling(
            "show", lines, f"{note} {templates.text('plan_may_end')}" if may_end else note
        )

    def _refuse(
        self, number: int, lines: Sequence[str], reason: str, step: PlanStep | None = None
    ) -> Ruling:
        """Hold a step against the rest of the reply, until one with its number replaces it."""
        refusal = self._reply.refusal = Refusal(number, "\n".join(lines).strip(), reason)
        self._reply.beyond, self._reply.later_faults = None, {}
        self._unfinished.refused(number)
        self.trail.refusals[self.trail.prefix].append(refusal)
        self._mark(refusal.text, reason, step)
        return Ruling("drop", reason=self._note(refusal))

    def _refuse_strays(self, coming: Written | None = None) -> None:
        """What looks like a step must not pass for prose, if the plan goes on or ends after it."""
        reply, prefix = self._reply, self.trail.prefix
        below = coming.number if coming else math.inf
        if headings := [h for h in reply.headings if h.number < below]:
            number, line, fault = headings[0]
            self._refuse(number, [line], fault or self.rule_set.no_step_reason())
        elif reply.loose and below > prefix.length:
            data = self.rule_set.form.data_of(coming.text) if coming and not coming.fault else None
            schema, plan = self.rule_set.form.schema, self.trail.answer(prefix)
            if objects := reply.steplike_objects(schema, plan, data):
                # It is held against the place before it, so that no later step can replace it.
                number = prefix.length if coming else prefix.length + 1
                self._refuse(number, objects[0].lines, templates.text("plan_no_number"))

    def _builds_on(self, item: Written, refusal: Refusal) -> Program[Ruling]:
        self._unfinished.reached = item.number
        reason = templates.fill("plan_builds_on", number=refusal.number, reason=refusal.reason)
        self._mark("\n".join(item.lines).strip(), reason)
        if self.reads_on:
            yield from self._look_beyond(item)
        return Ruling("drop" if self.reads_on else "refuse", reason=self._note(refusal))

    def _look_beyond(self, item: Written) -> Program[None]:
        """Check a step as if the refused ones were not there, only to tell the model."""
        reply = self._reply
        reached = yield from self.verdict_on(reply.beyond or self.trail.prefix, item)
        if isinstance(reached, Prefix):
            reply.beyond = reached
        else:
            reply.later_faults.setdefault(reached.reason, item.number)

    def _mark(self, text: str, reason: str, step: PlanStep | None = None) -> None:
        node, label = self.trail.node(self.trail.prefix), clip(" ".join(text.split("\n")))
        if self.strict:
            self.tree.refuse(node, label, reason, step)
            self.repairs.append(Repair(clip(text, 2000), reason))
        else:
            self.tree.add(node, label, reason, step)

    def _note(self, refusal: Refusal) -> str:
        return notes.refusal(refusal, self.trail.refusals.get(self.trail.prefix, ()))

    def _completed(self, prefix: Prefix, lines: Sequence[str]) -> Program[Ruling]:
        cost = yield from self.problem.cost(prefix)
        self._best.consider(prefix)
        return finish(*lines, *self.trail.last_text(prefix)) if cost is None else keep(*lines)

    def _end_of_round(self, ruling: Ruling) -> Ruling:
        """With an objective and a complete plan, each reply is one round of asking for better."""
        if not (best := self._best.plan) or not self.rule_set.objective:
            return ruling
        if self._best.close_round():
            return finish(*ruling.lines, *self.trail.last_text(best))
        refused = ruling.reason if self._reply.refusal else ""
        return Ruling("show", ruling.lines, f"{refused}\n{notes.improve(best)}".strip())
