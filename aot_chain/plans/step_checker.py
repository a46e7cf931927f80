"""Rules on one numbered step of a plan.

The checker of a plan is built in three layers. `StepChecker`, here, rules on one step.
`ReplyChecker` (`reply_checker.py`) adds the rest of a reply, and `PlanChecker` (`checker.py`) adds
what lasts over all replies.

Step n always follows the first n - 1 steps of the current plan. So writing an earlier number is
backtracking, and repeating the kept steps changes nothing. A refused step costs no new call if the
model replaces it by itself. We cancel the stream only when the model builds on a refused step:

    1. "soup"       valid, and kept
    2. "liver"      refused and left out, but we read on
    2. "pie"        valid: it replaces the refused step
    3. "liver"      refused and left out
    4. "rice"       builds on a refused step, so the reply ends and the model is told why
"""

import math
from collections.abc import Sequence
from copy import copy

from aot_chain import templates
from aot_chain.checks.rules import Malformed, Refuse
from aot_chain.effects import Program
from aot_chain.notations.numbered import Written, written
from aot_chain.plans import notes
from aot_chain.plans.reply import BestPlan, Reply, UnfinishedWork
from aot_chain.plans.trail import Refusal, Trail
from aot_chain.plans.tree import PlanProblem, Prefix
from aot_chain.result import Repair
from aot_chain.search.checker import Checker
from aot_chain.search.loop import Ruling, finish, keep
from aot_chain.text import clip, one_line
from aot_chain.tree import PlanStep


class StepChecker(Checker):
    """The layer of a plan's checker that applies the user's rules to each numbered step."""

    numbers_its_lines = True
    trail: Trail
    """The current plan and all that were visited. It exists only once `_start` has run."""

    def __init__(self, problem: PlanProblem, label: str, strict: bool) -> None:
        super().__init__(label, strict)
        self.problem = problem
        self.rule_set = problem.rule_set
        self._reply = Reply(self.rule_set.form.reader())
        self._has_started = False
        self._given_plan_length = 0
        """The length of the longest complete plan that the supplied steps begin with, or else 0.
        Those steps are from `start_from` or from a model's JSON."""
        self._best = BestPlan()
        self._unfinished = UnfinishedWork()
        self._observed: set[Prefix] = set()
        """The plans whose last step's observation the model has been shown."""
        self._look_ups: set[str] = set()
        """Each step that gave an observation, together with that observation, as JSON."""
        self._repeated_look_ups = 0
        """How many steps have repeated an entry of `_look_ups`. They do not count as progress."""

    @property
    def has_answer(self) -> bool:
        """Whether a complete plan has been accepted. With an objective, a better one may follow."""
        return self._best.plan is not None

    @property
    def progress(self) -> int:
        return self.tree.visited - self._repeated_look_ups

    @property
    def reach(self) -> int:
        return self.trail.longest.length - self._repeated_look_ups

    def _start(self) -> Program[Ruling]:
        """Run the user's `start` once, and finish the search if the empty plan is complete."""
        if self._has_started:
            return keep()
        root = yield from self.problem.root()
        self.trail = Trail(root, self.tree)
        self._has_started = True
        if self.rule_set.judges_empty and root.complete and not self.rule_set.open_ended:
            return (yield from self._accept_plan(root, []))
        return keep()

    def _is_final(self, prefix: Prefix) -> bool:
        """Return whether `prefix` is a complete plan after which no further step is wanted."""
        if self.rule_set.open_ended or self.rule_set.objective:
            return False
        return prefix.complete and prefix.length >= max(self._given_plan_length, 1)

    @property
    def awaits_end(self) -> bool:
        """Whether the current plan is complete, and becomes the answer if the reply ends here."""
        return self._has_started and self._is_final(self.trail.current)

    def _judge_lone_step(self, item: Written) -> Program[Ruling]:
        """Check a step that is not part of a free reply: it was supplied, or had its own call.

        No later text can take such a step back, so a step that completes the plan ends the search.
        """
        ruling = yield from self._judge_step(item)
        if ruling.action == "keep" and self.awaits_end:
            return (yield from self._accept_plan(self.trail.current, ruling.lines))
        return ruling

    def _judge_step(self, item: Written) -> Program[Ruling]:
        """Check one numbered step of the current reply, and update the current plan to match."""
        reply = self._reply
        trail = self.trail
        number = item.number
        self.claim = None
        if not reply.plan_before:
            reply.plan_before = trail.current
            reply.best_before = copy(self._best)
        if item.is_bare and number == 1 and not reply.bare_list:
            reply.bare_list = trail.current, item

        if self.strict and self.awaits_end and number > trail.current.length:
            # The plan is complete, and the user's rules may not expect another step.
            reply.surplus.append(item)
            return keep()
        if self.rule_set.has_state_lines and self.awaits_end and number:
            verdict = yield from self.verdict_on(trail.current.back_to(number - 1), item)
            if isinstance(verdict, Refuse):
                return keep()  # This is a remark on the finished route, and not a move.

        begins_again = number == 1 or reply.says_done
        has_plan = reply.has_valid_step and trail.current.complete and trail.current.length > 0
        if begins_again and has_plan and not self.rule_set.objective and not reply.first_list:
            reply.first_list = trail.current
        reply.surplus = []
        if not reply.refusal:
            self._refuse_strays(item)
        reply.forget_asides()

        if reply.refusal and number > reply.refusal.number:
            return (yield from self._refuse_dependent_step(item, reply.refusal))
        next_number = trail.current.length + 1
        if not 0 < number <= next_number:
            reason = templates.fill("plan_gap" if number else "plan_zero", number=next_number)
            ruling = self._refuse_step(number, item.lines, reason)
            return ruling if self.reads_on else ruling._replace(action="refuse")

        before = trail.current.back_to(number - 1)
        verdict = yield from self.verdict_on(before, item)
        if not isinstance(verdict, Malformed):
            reply.has_well_formed_step = True
        if isinstance(verdict, Prefix):
            return (yield from self._accept_step(item, verdict))
        trail.return_to(before)
        step = None if item.fault else PlanStep(self.rule_set.form.data_of(item.text), number - 1)
        return self._refuse_step(number, item.lines, verdict.reason, step)

    def verdict_on(self, before: Prefix, item: Written) -> Program[Prefix | Refuse]:
        """Return the plan `before` with the step `item` added, or the refusal of that step.

        The search's current plan does not change.
        """
        if item.fault:
            return Malformed(item.fault)
        verdict = yield from self.problem.advance(before, item.text)
        if isinstance(verdict, Prefix) and verdict.loops and self.strict:
            return Refuse(templates.text("plan_loop"))
        return verdict

    def _accept_step(self, item: Written, prefix: Prefix) -> Program[Ruling]:
        """Make `prefix`, which ends in the valid step `item`, the current plan.

        Returns a "keep" ruling, or "show" if the model must first see the step's observation.
        """
        reply = self._reply
        trail = self.trail
        assert prefix.step
        is_echo = not reply.has_new_step and trail.is_in_text(prefix)
        reply.refusal = None
        reply.has_valid_step = True
        reply.has_new_step = not is_echo
        self._unfinished.note_accepted(prefix, is_new=not trail.has_seen(prefix))
        trail.enter(prefix, item.lines)
        lines = [] if is_echo else trail.text_up_to(prefix, item.is_bare)
        if self.rule_set.has_state_lines and item.text != prefix.step.text:
            as_listed = written(prefix.length, prefix.step.text)
            self.correct("\n".join(item.lines), as_listed, "the move is spelt as the task lists it")
        if prefix.complete and self.rule_set.objective and not self.rule_set.open_ended:
            yield from self._accept_plan(prefix, lines)
        has_new_observation = prefix.observation is not None and prefix not in self._observed
        if has_new_observation and self.strict and not self.awaits_end:
            return self._show_observation(prefix, lines)
        return keep(*lines)

    def _show_observation(self, prefix: Prefix, lines: Sequence[str]) -> Ruling:
        """Return the ruling that keeps `lines`, and shows the model what its last step observed."""
        assert prefix.step
        self._observed.add(prefix)
        look_up = one_line([prefix.step.data, prefix.observation])
        if look_up in self._look_ups:
            self._repeated_look_ups += 1
        self._look_ups.add(look_up)
        self.tree.note("observed", self.trail.node(prefix), notes.shown(prefix.observation))
        note = notes.observation(prefix.length, prefix.observation)
        if self.rule_set.open_ended and prefix.complete:
            note += f" {templates.text('plan_may_end')}"
        return Ruling("show", lines, note)

    def _refuse_step(
        self, number: int, lines: Sequence[str], reason: str, step: PlanStep | None = None
    ) -> Ruling:
        """Record a refused step, and return the ruling that drops it.

        Every step with a higher number is refused too, until the reply replaces this one.
        """
        refusal = Refusal(number, "\n".join(lines).strip(), reason)
        self._reply.refusal = refusal
        self._reply.lookahead = None
        self._reply.later_refusals = {}
        self._unfinished.note_refused(number)
        self.trail.refusals[self.trail.current].append(refusal)
        self._add_refused_node(refusal.text, reason, step)
        return Ruling("drop", reason=self._refusal_note(refusal))

    def _refuse_strays(self, coming: Written | None = None) -> None:
        """Refuse a line since the latest step that looks like a step, but cannot be read as one.

        Otherwise such a line would pass for prose, and the plan would silently lack a step.
        `coming` is the step that follows the line, or None at the end of the reply.
        """
        reply = self._reply
        prefix = self.trail.current
        form = self.rule_set.form
        coming_number = coming.number if coming else math.inf
        headings = [heading for heading in reply.headings if heading.number < coming_number]
        if headings:
            number, line, fault = headings[0]
            self._refuse_step(number, [line], fault or self.rule_set.no_step_reason())
        elif reply.loose and coming_number > prefix.length:
            data = form.data_of(coming.text) if coming and not coming.fault else None
            objects = reply.steplike_objects(form.schema, self.trail.answer(prefix), data)
            if objects:
                # The refusal gets a lower number than the coming step, which so cannot replace it.
                number = prefix.length if coming else prefix.length + 1
                self._refuse_step(number, objects[0].lines, templates.text("plan_no_number"))

    def _refuse_dependent_step(self, item: Written, refusal: Refusal) -> Program[Ruling]:
        """Refuse `item`, because it follows the step of `refusal`, which has not been replaced.

        This ends the reply, unless the reply is to be read to its end (`reads_on`).
        """
        self._unfinished.reached = item.number
        reason = templates.fill("plan_builds_on", number=refusal.number, reason=refusal.reason)
        self._add_refused_node("\n".join(item.lines).strip(), reason)
        if self.reads_on:
            yield from self._look_ahead(item)
        return Ruling("drop" if self.reads_on else "refuse", reason=self._refusal_note(refusal))

    def _look_ahead(self, item: Written) -> Program[None]:
        """Check a step as if the refused steps were absent, only to report further mistakes."""
        reply = self._reply
        verdict = yield from self.verdict_on(reply.lookahead or self.trail.current, item)
        if isinstance(verdict, Prefix):
            reply.lookahead = verdict
        else:
            reply.later_refusals.setdefault(verdict.reason, item.number)

    def _add_refused_node(self, text: str, reason: str, step: PlanStep | None = None) -> None:
        """Add a refused step to the tree, below the current plan.

        During a search (`strict`), it is also listed in the result's repairs.
        """
        parent = self.trail.node(self.trail.current)
        label = clip(" ".join(text.split("\n")))
        if self.strict:
            self.tree.refuse(parent, label, reason, step)
            self.repairs.append(Repair(clip(text, 2000), reason))
        else:
            self.tree.add(parent, label, reason, step)

    def _refusal_note(self, refusal: Refusal) -> str:
        return notes.refusal(refusal, self.trail.refusals.get(self.trail.current, ()))

    def _accept_plan(self, prefix: Prefix, lines: Sequence[str]) -> Program[Ruling]:
        """Take a complete plan as a candidate answer, and return a ruling that keeps `lines`.

        The ruling finishes the search, unless the task has an objective to improve on.
        """
        cost = yield from self.problem.cost(prefix)
        self._best.consider(prefix)
        if cost is None:
            return finish(*lines, *self.trail.closing_text(prefix))
        return keep(*lines)

    def _end_round(self, ruling: Ruling) -> Ruling:
        """Turn the ruling that ends a reply into a request for a better plan, or into the finish.

        The ruling is returned unchanged, unless the task has an objective and a complete plan.
        """
        best = self._best.plan
        if not best or not self.rule_set.objective:
            return ruling
        if self._best.close_round():
            return finish(*ruling.lines, *self.trail.closing_text(best))
        refused = ruling.reason if self._reply.refusal else ""
        return Ruling("show", ruling.lines, f"{refused}\n{notes.improve(best)}".strip())
