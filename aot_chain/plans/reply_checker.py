"""Reads a whole reply to a plan: its steps, the lines between them, and its end.

Models also write numbered lists that are not their answer. So a complete plan is the answer only if
the reply ends on it. What follows may take the plan back, or show that it was a draft, one list of
several, or no plan at all. In this reply, the first two lines alone would pass for a plan:

    1. How many people?
    2. Any allergies?
    Then I can plan.

Steps of plain text with no quotes, like these, are called bare. They count only while the reply
holds nothing else, so the third line withdraws them. Whenever a reply can be read in two ways, it
is refused and the model is asked again.

A line that is not a step is called an aside: prose, a numbered line with no step on it (`Heading`),
or a JSON object with no number (`Unnumbered`).
"""

from collections.abc import Sequence
from copy import copy
from typing import Literal

from aot_chain import templates
from aot_chain.effects import Program
from aot_chain.notations.numbered import (
    Heading,
    Item,
    Prose,
    Unnumbered,
    Written,
    is_prose,
    numbered_line,
)
from aot_chain.plans import notes
from aot_chain.plans.notes import STATE
from aot_chain.plans.reply import Reply
from aot_chain.plans.step_checker import StepChecker
from aot_chain.plans.step_formats import numbered
from aot_chain.plans.tree import PlanProblem, Prefix
from aot_chain.result import Repair
from aot_chain.search.checker import RESTART
from aot_chain.search.loop import Ruling, keep
from aot_chain.text import clip

EarlyEnd = Literal["stored", "silent", "runs on"]
"""Why we stopped reading a reply that had not ended: a stored reply was cancelled at this point,
no more text came after a complete plan, or too much came."""

AFTER_THE_END = "it follows a complete plan, and is left out"


class ReplyChecker(StepChecker):
    """The layer of a plan's checker that reads a reply's lines, and decides what its end means."""

    def __init__(self, problem: PlanProblem, label: str, strict: bool) -> None:
        super().__init__(problem, label, strict)
        self.unformatted_replies = 0
        """The number of replies in a row that had no step in the task's format."""
        self._earlier_prose: set[str] = set()
        """The lines of prose that were kept before the current reply, which it may echo."""
        self._kept_prose: set[str] = set()

    def judge(self, line: str) -> Program[Ruling]:
        yield from self._start()
        reply = self._reply
        ruling = yield from self._judge_items(reply.reader.feed(line))
        if ruling.action == "drop" and not self.reads_on:
            found = numbered_line(line)
            if found and reply.refusal and found.number > reply.refusal.number:
                # This line opens a step that builds on a refused one, so we need not wait for the
                # rest of that step.
                last = yield from self._judge_items(reply.reader.flush())
                if last.reason:
                    ruling = last._replace(lines=[*ruling.lines, *last.lines])
        return self._end_round(ruling) if ruling.action == "refuse" else ruling

    def _judge_items(self, items: Sequence[Item]) -> Program[Ruling]:
        """Check the parsed steps and other lines of a reply, in order.

        Returns the decision on the last step ("keep" if there is none), with the lines to keep for
        all the items. It stops after a step whose observation the model must see.
        """
        ruling = keep()
        lines: list[str] = []
        for item in items:
            if isinstance(item, Written):
                is_quoted = not item.is_bare and len(item.lines) == 1
                if is_quoted:
                    lines += self._withdraw_bare_steps()
                ruling = yield from self._judge_step(item)
                lines += ruling.lines
                if ruling.action == "show":
                    break
            else:
                lines += yield from self._read_aside(item)
        return ruling._replace(lines=lines)

    def _read_aside(self, item: Prose | Heading | Unnumbered) -> Program[Sequence[str]]:
        """Take note of something that is not a step, and return the lines to keep for it."""
        reply = self._reply
        trail = self.trail
        item_lines = item.lines if isinstance(item, Unnumbered) else [item.line]
        if item_lines == [RESTART]:
            self._reply = Reply(
                reply.reader,
                reply.plan_before,
                reply.best_before,
                has_well_formed_step=reply.has_well_formed_step,
            )
            trail.return_to(trail.root)
            return []

        lines: list[str] = []
        if is_prose(item_lines[0]):
            reply.has_prose = True
            if not reply.plan_before:
                reply.opens_with_prose = True
            lines = self._withdraw_bare_steps()

        if isinstance(item, Heading):
            reply.headings.append(item)
        elif isinstance(item, Unnumbered):
            reply.loose.append(item)
        else:
            line = item.line
            reply.prose.append(line)
            self.track_claim(line)
            is_echo = not reply.has_new_step and line in self._earlier_prose
            if is_echo or line.startswith(templates.text("note_mark")):
                return lines
            self._kept_prose.add(line)
            if self.rule_set.has_state_lines and line.startswith(STATE) and not self.awaits_end:
                ruling = yield from self._judge_state_line(line)
                return ruling.lines

        if self.awaits_end:
            return lines
        if trail.current.length > 0 and not isinstance(item, Prose):
            trail.has_strays = True
        return [*lines, *trail.text_with(item_lines)]

    def _judge_state_line(self, line: str) -> Program[Ruling]:
        """Compare a "State:" line with the true state, which the rules' `show` gives.

        A wrong line is corrected during a search (`strict`), and refused in a finished text.
        """
        if self._reply.refusal:  # The line describes the refused step, so it is left out too.
            return keep()
        state = yield from self.problem.show(self.trail.current)
        true_line = f"{STATE}{state}"
        if line.rstrip() == true_line:
            return keep(line)
        reason = templates.text("plan_misstated")
        if self.strict:
            return self.correct(line, true_line, reason)
        return self.refuse(line, self.trail.node(self.trail.current), reason)

    def _withdraw_bare_steps(self) -> list[str]:
        """Undo the reply's steps without quotes, and return the lines to add to the result's text.

        Once a reply holds anything else, such numbered lines may not have been meant as steps.
        Returns `[]` if the reply has no such steps.
        """
        if not self._reply.bare_list:
            return []
        before, first_step = self._reply.bare_list
        lines = self._withdraw(before)
        self._reply.headings.append(Heading(first_step.number, first_step.lines[0]))
        return lines

    def _withdraw(self, prefix: Prefix) -> list[str]:
        """Undo the reply's steps back to `prefix`. Returns lines that correct the result's text."""
        reply = self._reply
        reply.bare_list = None
        reply.first_list = None
        reply.refusal = None
        reply.has_valid_step = False
        reply.has_well_formed_step = False
        reply.surplus = []
        self._best = copy(reply.best_before or self._best)
        return self.trail.withdraw(prefix)

    def forget_reply(self) -> Sequence[str]:
        plan_before = self._reply.plan_before
        lines = self._withdraw(plan_before) if plan_before else []
        self._reply = Reply(self.rule_set.form.reader())
        self.claim = None
        return lines

    # The end of a reply

    @property
    def reply_is_only_a_plan(self) -> bool:
        """Whether the reply so far completes the plan, and has no prose and no unquoted steps."""
        reply = self._reply
        return self.awaits_end and reply.has_valid_step and not (reply.has_prose or reply.bare_list)

    @property
    def reply_has_bare_steps(self) -> bool:
        """Whether the reply has steps without quotes, which later text could still withdraw."""
        return self._reply.bare_list is not None

    @property
    def surplus_steps(self) -> int | None:
        """The number of steps that the reply has written after a complete plan.

        It is None if the plan is not complete, or if this reply has no valid or surplus step.
        """
        reply = self._reply
        if self.awaits_end and (reply.has_valid_step or reply.surplus):
            return len(reply.surplus)
        return None

    def end(self) -> Program[Ruling]:
        yield from self._start()
        last = yield from self._judge_items(self._reply.reader.flush())
        if last.action == "show":
            return last
        ruling = yield from self._judge_ending()
        ruling = ruling._replace(lines=[*last.lines, *ruling.lines])
        return ruling if ruling.action == "finish" else self._end_round(ruling)

    def settle(self) -> Program[None]:
        yield from self.end()

    def end_early(self, why: EarlyEnd) -> Program[Ruling]:
        """Decide about a reply that we stopped reading early. A "keep" ruling means no decision.

        A reply that opened with prose may be all thinking. So its plan is accepted only if that
        plan was already complete before the reply.
        """
        reply = self._reply
        length = self.trail.current.length
        pending = reply.reader.flush()
        is_live = why != "stored"
        if is_live and any(isinstance(item, Written) and item.number <= length for item in pending):
            return keep()  # The model had begun to change a step.
        last = yield from self._judge_items(pending)
        if not self.awaits_end:
            return last
        may_be_thinking = is_live and reply.opens_with_prose
        if may_be_thinking and reply.plan_before is not self.trail.current:
            ruling = Ruling("refuse", reason=templates.text("plan_unconfirmed"))
        else:
            ruling = yield from self._judge_ending()
        return ruling._replace(lines=[*last.lines, *ruling.lines])

    def _judge_ending(self) -> Program[Ruling]:
        """Accept the plan that the reply has ended on, or refuse it and say what is missing."""
        reply = self._reply
        prefix = self.trail.current
        first_list = reply.first_list
        if first_list and reply.plan_before and prefix.back_to(first_list.length) is not first_list:
            # The reply holds two different plans, and either may be the one that is meant.
            lines = self._withdraw(reply.plan_before)
            first_lines = numbered(first_list.steps).split("\n")
            ruling = self._refuse_step(1, first_lines, templates.text("plan_two_lists"))
            return Ruling("refuse", lines, ruling.reason)
        if not reply.refusal and not self.claim:
            self._refuse_strays()

        final = next(filter(self._is_final, prefix.and_ancestors()), None)
        if final and not self.claim and (not reply.refusal or reply.refusal.number > final.length):
            return (yield from self._end_on_final_plan(final))
        if reply.refusal:
            told = [self._refusal_note(reply.refusal), *notes.later_refusals(reply.later_refusals)]
            return Ruling("refuse", reason="\n".join(told))
        if not self.claim and (yield from self._model_ends_plan()):
            return (yield from self._accept_plan(prefix, []))
        return Ruling("refuse", reason=self._why_unfinished(prefix))

    def _end_on_final_plan(self, final: Prefix) -> Program[Ruling]:
        """Accept a complete plan, and record the steps after it as left out.

        A reply of prose alone does not confirm the plan, and is refused.
        """
        reply = self._reply
        is_confirmed = reply.has_valid_step or reply.surplus or reply.says_done
        if reply.has_prose and not is_confirmed:
            return Ruling("refuse", reason=templates.text("plan_unconfirmed"))
        left_out = self.trail.left_behind(final)
        for step in reply.surplus:
            left_out += step.lines
        if reply.refusal and not self.strict:
            left_out.append(reply.refusal.text)
        if left_out:
            self.repairs.append(Repair(clip("\n".join(left_out), 2000), AFTER_THE_END))
        return (yield from self._accept_plan(final, []))

    def _why_unfinished(self, prefix: Prefix) -> str:
        """Return the feedback for a reply that ended with neither an answer nor a refused step."""
        if not prefix.length and not self.trail.refusals:
            may_be_empty = not self.rule_set.judges_empty and not self._reply.says_done
            return notes.no_step(prefix, may_be_empty)
        refusals = self.trail.refusals.get(prefix)
        if self._unfinished.unrepaired and refusals:
            return self._refusal_note(refusals[-1])
        if self.rule_set.open_ended and prefix.complete:
            return templates.text("plan_unconfirmed")
        return notes.incomplete(prefix)

    def _model_ends_plan(self) -> Program[bool]:
        """Return whether the model means this reply to end the plan. An apology does not end it."""
        reply = self._reply
        prefix = self.trail.current
        if not prefix.length:
            if not reply.says_done or self.trail.refusals or self.has_answer:
                return False
            return (yield from self.problem.needs_no_step())
        if not self.rule_set.open_ended or not prefix.complete:
            return False
        return self._unfinished.allow_end(reply, prefix, self.has_answer)

    def interrupted(self) -> None:
        if self._reply.has_well_formed_step:
            self.unformatted_replies = 0
        else:
            self.unformatted_replies += 1
        self._reply = Reply(self.rule_set.form.reader())
        self._earlier_prose = set(self._kept_prose)
