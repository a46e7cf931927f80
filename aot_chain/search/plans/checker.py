"""A plan over all its replies: the steps that were given, going back, and the verdict."""

from collections import deque
from collections.abc import Sequence
from typing import Any

from aot_chain import templates
from aot_chain.checks.plans import PlanProblem, Prefix
from aot_chain.effects import Program
from aot_chain.notations.numbered import (
    Written,
    written,
)
from aot_chain.result import Repair, Status
from aot_chain.search.checker import NO_ANSWER, Retreat, Verdict, failed
from aot_chain.search.loop import Ruling, keep
from aot_chain.search.plans import notes
from aot_chain.search.plans.reading import AFTER_THE_END, ReplyChecker
from aot_chain.search.plans.reply import Best, Reply
from aot_chain.search.plans.trail import Refusal
from aot_chain.text import clip
from aot_chain.tree import ROOT


class PlanChecker(ReplyChecker):
    def __init__(self, problem: PlanProblem, label: str, strict: bool) -> None:
        super().__init__(problem, label, strict)
        self.draft = ""
        """Shows the given steps that follow the first one refused."""
        self._given = deque(problem.start_from if problem.goes_on else ())
        self._is_a_reply = self._is_whole = False

    # Steps that come as data

    def offer_plan(self, steps: Any, is_whole: bool) -> None:
        """Give `begin` the steps of a model's JSON, in place of any plan that there is."""
        self._given = deque(steps if isinstance(steps, list) else ())
        self._is_a_reply, self._is_whole = True, is_whole
        self._best = self._best if self.rule_set.objective else Best()
        self._reply = Reply(self.rule_set.form.reader(), has_form=True)
        if self._begun:
            self.trail.return_to(self.trail.root)

    def begin(self) -> Program[Ruling]:
        """Check the steps that were given as data. It is asked again after a `show`."""
        ruling, given = (yield from self._start()), self._given
        if not (given or self._is_a_reply):
            return ruling
        if not self.trail.prefix.length:
            reached, _ = yield from self.problem.follow(given, stops_to_show=self._is_a_reply)
            self._given_end = next((at.length for at in reached.upward() if at.complete), 0)
        if self._given_end or self.rule_set.objective:
            ruling, self._best = keep(), self._best if self.rule_set.objective else Best()
        lines, number = list[str](), 0
        must_show = self.problem.must_be_shown and not self._is_a_reply
        while given and ruling.action == "keep":
            number, text = self.trail.prefix.length + 1, self.rule_set.form.text_of(given.popleft())
            item = Written(number, text, [written(number, text)])
            ruling = yield from self._step(item) if must_show else self._sure_step(item)
            lines += ruling.lines
        if ruling.action == "show" and not self._is_a_reply:
            return ruling._replace(lines=lines)
        rest = self.problem.in_notation(list(given), number + 1)
        if rest and (ruling.action == "finish" or self._is_a_reply):
            reason = AFTER_THE_END if ruling.action == "finish" else "the search goes on above it"
            self.repairs.append(Repair(clip(rest, 2000), reason))
        if ruling.action == "drop":
            self._unfinished.reached = number + len(given)
            self.draft = templates.fill("plan_draft", plan=rest) if rest else ""
            ruling = Ruling("refuse", reason=f"{ruling.reason}\n{self.draft}".strip())
        elif ruling.action == "keep" and must_show:
            self._unfinished.reached = self.trail.prefix.length
            ruling = Ruling("refuse", reason=templates.text("plan_revise"))
        elif ruling.action == "keep" and self._is_whole:
            ruling = yield from self.end()
            lines += ruling.lines
        self._given, self._given_end, self._is_a_reply, self._is_whole = deque(), 0, False, False
        return ruling._replace(lines=lines)

    def _completed(self, prefix: Prefix, lines: Sequence[str]) -> Program[Ruling]:
        if self.problem.must_be_shown and (lost := self.problem.start_from[prefix.length :]):
            text = self.problem.in_notation(lost, prefix.length + 1)
            self.repairs.append(Repair(clip(text, 2000), "the revised plan ends before it"))
        return super()._completed(prefix, lines)

    # One step a call

    def offer(self, before: Prefix, item: Written) -> Program[Ruling]:
        """Judge a step that follows any plan that this search has seen."""
        lines = self._go_to(before)
        self._reply.has_new_step = True
        ruling = yield from self._sure_step(item)
        ruling = ruling._replace(lines=[*lines, *ruling.lines])
        return self._end_of_round(ruling) if ruling.action == "keep" else ruling

    def end_at(self, prefix: Prefix) -> Program[Ruling]:
        """The model has said that the plan ends here."""
        ruling = yield from self._completed(prefix, self._go_to(prefix))
        return ruling if ruling.action == "finish" else self._end_of_round(ruling)

    def _go_to(self, prefix: Prefix) -> list[str]:
        trail = self.trail
        if left := trail.left_behind(prefix):
            self.repairs.append(
                Repair(clip("\n".join(left), 2000), templates.text("plan_dead_end"))
            )
        trail.move_to(prefix)
        return [] if trail.is_in_text(prefix) else trail.text_up_to(prefix)

    # Between replies

    def briefing(self) -> Program[str]:
        prefix, may_end = self.trail.prefix, self.rule_set.open_ended or self.awaits_end
        return notes.standing(prefix, (yield from self.problem.show(prefix)), may_end)

    def last_words(self, kept: Sequence[str]) -> Sequence[str]:
        return self.trail.lines(self.trail.prefix)

    def retreat(self) -> Retreat:
        prefix, trail = self.trail.prefix, self.trail
        if not prefix.parent:
            return Retreat()
        lines, reason = trail.lines(prefix), templates.text("plan_dead_end")
        self.repairs.append(Repair(clip("\n".join(lines), 2000), reason))
        trail.refusals[prefix.parent].append(Refusal(prefix.length, "\n".join(lines), reason))
        trail.return_to(prefix.parent)
        self._reply.has_new_step = True  # If it writes that step again, that is no echo.
        self._unfinished.taken_back(prefix.length)
        return Retreat(templates.fill("plan_taken_back", number=prefix.length), undone=lines[0])

    def restart(self) -> None:
        trail = self.trail
        if left := trail.left_behind(trail.root):
            self.repairs.append(Repair(clip("\n".join(left), 2000), "the search started over"))
        trail.return_to(trail.root)
        trail.forget_text()
        self._reply = Reply(self.rule_set.form.reader())
        self._unfinished.reached = 0
        trail.refusals.clear()
        self._observed, self._earlier_prose, self._kept_prose = set(), set(), set()

    # The result

    def _outcome(self) -> Prefix:
        """The answer or, failing that, the furthest that a checked search got."""
        trail = self.trail
        is_behind = self.strict and trail.prefix.length < trail.longest.length
        return self._best.plan or (trail.longest if is_behind else trail.prefix)

    @property
    def leaf(self) -> int:
        return self.trail.node(self._outcome()) if self._begun else ROOT

    def verdict(self) -> Verdict:
        if not self._begun:
            return Verdict("failed", None, NO_ANSWER)
        prefix = self._outcome()
        answer = self.trail.answer(prefix)
        parts: dict[str, Any] = {"observations": self.trail.observations}
        if self.has_answer:
            status: Status = "solved" if self.rule_set.proves else "unverified"
            parts["objective"] = prefix.cost
            reply = self._reply
            may_go_on = self.rule_set.open_ended or reply.opens_with_prose or bool(reply.bare)
            return Verdict(status, answer, None, parts, ends_with_reply=may_go_on)
        if refusal := self._reply.refusal:
            message = f"step {refusal.number}: {refusal.reason}"
            return failed("wrong_answer", message, answer or None, **parts)
        if not answer:
            return Verdict("failed", None, NO_ANSWER, parts)
        return failed("wrong_answer", notes.incomplete(prefix), answer, **parts)
