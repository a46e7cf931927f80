"""The checker of a plan over all of its replies: given steps, backtracking and the final verdict.

Steps reach the checker in three ways, and all end in the same `StepChecker._judge_step`:

    judge(line)             a line of a free reply (see `reply_checker.py`)
    begin()                 steps as data: the user's `start_from`, or the list in a model's JSON
    offer(before, step)     one step from step-by-step mode, after any plan that has been visited

Suppose that `start_from` holds soup, liver and rice, and that the rules refuse liver. `begin` keeps
soup, and returns a refusal whose note shows rice as a draft. The model then continues from step 2.
"""

from collections import deque
from collections.abc import Sequence
from typing import Any

from aot_chain import templates
from aot_chain.effects import Program
from aot_chain.notations.numbered import Written, written
from aot_chain.plans import notes
from aot_chain.plans.reply import BestPlan, Reply
from aot_chain.plans.reply_checker import AFTER_THE_END, ReplyChecker
from aot_chain.plans.trail import Refusal
from aot_chain.plans.tree import PlanProblem, Prefix
from aot_chain.result import Repair, Status
from aot_chain.search.checker import NO_ANSWER, Retreat, Verdict, failed
from aot_chain.search.loop import Ruling, keep
from aot_chain.text import clip
from aot_chain.tree import ROOT


class PlanChecker(ReplyChecker):
    """Checks one plan against the user's rules, from the first given step to the final answer."""

    def __init__(self, problem: PlanProblem, label: str, strict: bool) -> None:
        super().__init__(problem, label, strict)
        self.draft = ""
        """A note for the model, with the given steps that follow the first refused one."""
        self._given = deque(problem.start_from if problem.continues_given_steps else ())
        """The steps that came as data, and that `begin` has yet to check."""
        self._given_by_model = False
        """Whether the given steps are from a model's JSON, and not from the user's `start_from`."""
        self._given_is_whole = False
        """Whether the model's JSON was read to its end, so that its list ends the plan."""

    # Steps that come as data

    def offer_plan(self, steps: Any, is_whole: bool) -> None:
        """Replace the current plan by the steps in a model's JSON, which `begin` will then check.

        `is_whole` says that the reply which held the steps was read to its end.
        """
        self._given = deque(steps if isinstance(steps, list) else ())
        self._given_by_model = True
        self._given_is_whole = is_whole
        if not self.rule_set.objective:
            self._best = BestPlan()
        self._reply = Reply(self.rule_set.form.reader(), has_well_formed_step=True)
        if self._has_started:
            self.trail.return_to(self.trail.root)

    def begin(self) -> Program[Ruling]:
        """Check the steps from `start_from` or `offer_plan`, up to the first that is refused.

        A step with an observation returns a "show" ruling. Call `begin` again for the rest.
        """
        ruling = yield from self._start()
        given = self._given
        if not (given or self._given_by_model):
            return ruling
        if not self.trail.current.length:
            reached, _ = yield from self.problem.follow(given, stops_to_show=self._given_by_model)
            complete_lengths = (
                prefix.length for prefix in reached.and_ancestors() if prefix.complete
            )
            self._given_plan_length = next(complete_lengths, 0)
        if self.rule_set.objective:
            ruling = keep()
        elif self._given_plan_length:
            # The given plan is the answer, even if `_start` found the empty plan complete.
            ruling = keep()
            self._best = BestPlan()

        # If the user's messages may ask for a change, even a complete plan must go to the model.
        must_show = self.problem.must_be_shown and not self._given_by_model
        judge_step = self._judge_step if must_show else self._judge_lone_step
        lines: list[str] = []
        number = 0
        while given and ruling.action == "keep":
            number = self.trail.current.length + 1
            text = self.rule_set.form.text_of(given.popleft())
            ruling = yield from judge_step(Written(number, text, [written(number, text)]))
            lines += ruling.lines
        if ruling.action == "show" and not self._given_by_model:
            return ruling._replace(lines=lines)

        unchecked = self.problem.in_notation(list(given), number + 1)
        if unchecked and (ruling.action == "finish" or self._given_by_model):
            reason = AFTER_THE_END if ruling.action == "finish" else "the search goes on above it"
            self.repairs.append(Repair(clip(unchecked, 2000), reason))
        if ruling.action == "drop":
            self._unfinished.reached = number + len(given)
            self.draft = templates.fill("plan_draft", plan=unchecked) if unchecked else ""
            ruling = Ruling("refuse", reason=f"{ruling.reason}\n{self.draft}".strip())
        elif ruling.action == "keep" and must_show:
            self._unfinished.reached = self.trail.current.length
            ruling = Ruling("refuse", reason=templates.text("plan_revise"))
        elif ruling.action == "keep" and self._given_is_whole:
            ruling = yield from self.end()
            lines += ruling.lines
        self._forget_given_steps()
        return ruling._replace(lines=lines)

    def _forget_given_steps(self) -> None:
        self._given = deque()
        self._given_plan_length = 0
        self._given_by_model = False
        self._given_is_whole = False

    def _accept_plan(self, prefix: Prefix, lines: Sequence[str]) -> Program[Ruling]:
        """Accept a complete plan. If it revises a longer one, record the steps that are lost."""
        if self.problem.must_be_shown and (lost := self.problem.start_from[prefix.length :]):
            text = self.problem.in_notation(lost, prefix.length + 1)
            self.repairs.append(Repair(clip(text, 2000), "the revised plan ends before it"))
        return super()._accept_plan(prefix, lines)

    # Step-by-step mode

    def offer(self, before: Prefix, item: Written) -> Program[Ruling]:
        """Check `item` as the step after `before`, which may be any plan that was visited.

        Step-by-step mode calls this with the one step of each reply. The search moves to `before`,
        and on to the longer plan if the step is valid.
        """
        lines = self._move_to(before)
        self._reply.has_new_step = True
        ruling = yield from self._judge_lone_step(item)
        ruling = ruling._replace(lines=[*lines, *ruling.lines])
        return self._end_round(ruling) if ruling.action == "keep" else ruling

    def end_at(self, prefix: Prefix) -> Program[Ruling]:
        """Accept `prefix` as a complete plan, because the model has said that it ends there."""
        lines = self._move_to(prefix)
        ruling = yield from self._accept_plan(prefix, lines)
        return ruling if ruling.action == "finish" else self._end_round(ruling)

    def _move_to(self, prefix: Prefix) -> list[str]:
        """Make `prefix` the current plan, and return the lines to add to the result's text.

        Any steps that this gives up are recorded as a repair.
        """
        trail = self.trail
        if given_up := trail.left_behind(prefix):
            reason = templates.text("plan_dead_end")
            self.repairs.append(Repair(clip("\n".join(given_up), 2000), reason))
        trail.move_to(prefix)
        return [] if trail.is_in_text(prefix) else trail.text_up_to(prefix)

    # Between replies

    def briefing(self) -> Program[str]:
        prefix = self.trail.current
        may_end = self.rule_set.open_ended or self.awaits_end
        state = yield from self.problem.show(prefix)
        return notes.valid_steps(prefix, state, may_end)

    def lines_to_prefill(self, kept: Sequence[str]) -> Sequence[str]:
        return self.trail.lines(self.trail.current)

    def retreat(self) -> Retreat:
        """Take back the last valid step, and treat it as refused, because nothing can follow it."""
        trail = self.trail
        prefix = trail.current
        if not prefix.parent:
            return Retreat()
        lines = trail.lines(prefix)
        text = "\n".join(lines)
        reason = templates.text("plan_dead_end")
        self.repairs.append(Repair(clip(text, 2000), reason))
        trail.refusals[prefix.parent].append(Refusal(prefix.length, text, reason))
        trail.return_to(prefix.parent)
        self._reply.has_new_step = True  # If the model writes that step again, it is not an echo.
        self._unfinished.note_taken_back(prefix.length)
        return Retreat(templates.fill("plan_taken_back", number=prefix.length), undone=lines[0])

    def restart(self) -> None:
        trail = self.trail
        if given_up := trail.left_behind(trail.root):
            self.repairs.append(Repair(clip("\n".join(given_up), 2000), "the search started over"))
        trail.return_to(trail.root)
        trail.forget_text()
        self._reply = Reply(self.rule_set.form.reader())
        self._unfinished.reached = 0
        trail.refusals.clear()
        self._observed = set()
        self._earlier_prose = set()
        self._kept_prose = set()

    # The result

    def _reported_plan(self) -> Prefix:
        """Return the plan for the result: the answer or, without one, the best partial plan.

        That is the longest valid plan if the checker steers a search (`strict`), and the current
        plan if it only reads a finished text.
        """
        trail = self.trail
        if self._best.plan:
            return self._best.plan
        if self.strict and trail.current.length < trail.longest.length:
            return trail.longest
        return trail.current

    @property
    def leaf(self) -> int:
        return self.trail.node(self._reported_plan()) if self._has_started else ROOT

    def verdict(self) -> Verdict:
        if not self._has_started:
            return Verdict("failed", None, NO_ANSWER)
        prefix = self._reported_plan()
        answer = self.trail.answer(prefix)
        parts: dict[str, Any] = {"observations": self.trail.observations}
        reply = self._reply
        if self.has_answer:
            status: Status = "solved" if self.rule_set.proves else "unverified"
            parts["objective"] = prefix.cost
            may_change = self.rule_set.open_ended or reply.opens_with_prose or bool(reply.bare_list)
            return Verdict(status, answer, None, parts, ends_with_reply=may_change)
        if reply.refusal:
            message = f"step {reply.refusal.number}: {reply.refusal.reason}"
            return failed("wrong_answer", message, answer or None, **parts)
        if not answer:
            return Verdict("failed", None, NO_ANSWER, parts)
        return failed("wrong_answer", notes.incomplete(prefix), answer, **parts)
