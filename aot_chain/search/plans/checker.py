"""Checking a plan as it streams.

Step n follows the first n - 1 steps that stand, so writing an earlier number is backtracking, and
repeating the kept steps changes nothing. A refused step costs no new call if the model replaces
it by itself: we break off only when it builds on one.
"""

import math
from collections import deque
from collections.abc import Sequence
from typing import Any

from aot_chain import templates
from aot_chain.checks.plans import PlanProblem, Prefix
from aot_chain.checks.rules import Malformed, Refuse
from aot_chain.checks.steps import as_text_of
from aot_chain.effects import Program
from aot_chain.notations.numbered import Heading, Item, Loose, Prose, Written, written
from aot_chain.result import Repair, Status
from aot_chain.search.checker import NO_ANSWER, RESTART, Checker, Retreat, Verdict, failed
from aot_chain.search.loop import Ruling, finish, keep
from aot_chain.search.plans import notes
from aot_chain.search.plans.notes import STATE
from aot_chain.search.plans.reply import Best, Reply, Unfinished
from aot_chain.search.plans.trail import Refusal, Trail
from aot_chain.text import clip
from aot_chain.tree import ROOT, PlanStep

_AFTER_THE_END = "it follows a complete plan, and is left out"


class PlanChecker(Checker):
    numbers_its_lines = True
    trail: Trail

    def __init__(self, problem: PlanProblem, label: str, strict: bool) -> None:
        super().__init__(label, strict)
        self.problem, self.rule_set = problem, problem.rule_set
        self._reply = Reply(self.rule_set.reader())
        self._begun = False
        self.draft = ""
        """Shows the given steps that follow the first one refused."""
        self._given = deque(problem.start_from if problem.goes_on else ())
        self._is_a_reply = self._is_whole = False
        self._given_end = 0
        """The length of the longest complete plan that the given steps begin with."""
        self.formless_replies = 0
        """Replies in a row with no step in the task's form."""
        self._best, self._unfinished = Best(), Unfinished()
        self._observed: set[Prefix] = set()
        self._earlier_prose: set[str] = set()
        self._kept_prose: set[str] = set()

    # Reading

    def offer_plan(self, steps: Any, is_whole: bool) -> None:
        """Give `begin` the steps of a model's JSON, in place of any plan that there is."""
        self._given = deque(steps if isinstance(steps, list) else ())
        self._is_a_reply, self._is_whole = True, is_whole
        self._best = self._best if self.rule_set.objective else Best()
        self._reply = Reply(self.rule_set.reader(), has_form=True)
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
        lines, schema, number = list[str](), self.rule_set.form.schema, 0
        while given and ruling.action == "keep":
            number, text = self.trail.prefix.length + 1, as_text_of(schema, given.popleft())
            item = Written(number, text, written(number, text, schema is None).split("\n"))
            ruling = yield from self._step(item)
            lines += ruling.lines
        if ruling.action == "show" and not self._is_a_reply:
            return ruling._replace(lines=lines)
        rest = self.problem.in_notation(list(given), number + 1)
        if rest and (ruling.action == "finish" or self._is_a_reply):
            reason = _AFTER_THE_END if ruling.action == "finish" else "the search goes on above it"
            self.repairs.append(Repair(clip(rest, 2000), reason))
        if ruling.action == "drop":
            self._unfinished.reached = number + len(given)
            self.draft = templates.fill("plan_draft", plan=rest) if rest else ""
            ruling = Ruling("refuse", reason=f"{ruling.reason}\n{self.draft}".strip())
        elif ruling.action == "keep" and self._is_whole:
            ruling = yield from self.end()
            lines += ruling.lines
        self._given, self._given_end, self._is_a_reply, self._is_whole = deque(), 0, False, False
        return ruling._replace(lines=lines)

    def _start(self) -> Program[Ruling]:
        if self._begun:
            return keep()
        root = yield from self.problem.root()
        self.trail, self._begun = Trail(root, self.tree), True
        if self.rule_set.judges_empty and root.complete and not self.rule_set.open_ended:
            return (yield from self._completed(root, []))
        return keep()

    def judge(self, line: str) -> Program[Ruling]:
        yield from self._start()
        ruling = yield from self._take(self._reply.reader.feed(line))
        return self._end_of_round(ruling) if ruling.action == "refuse" else ruling

    def _take(self, items: Sequence[Item]) -> Program[Ruling]:
        """The lines that the items keep, and the ruling on the last step among them."""
        ruling, lines = keep(), list[str]()
        for item in items:
            if isinstance(item, Written):
                ruling = yield from self._step(item)
                lines += ruling.lines
                if ruling.action in ("finish", "show"):
                    break
            else:
                lines += yield from self._aside(item)
        return ruling._replace(lines=lines)

    def _aside(self, item: Prose | Heading | Loose) -> Program[Sequence[str]]:
        if isinstance(item, Heading):
            self._reply.headings.append(item)
            return [item.line]
        if isinstance(item, Loose):
            self._reply.loose.append(item)
            return item.lines
        line = item.line
        self._reply.prose.append(line)
        self.hear(line)
        if line == RESTART and not self.strict:  # In the text of a stored result of version 1.
            self.trail.return_to(self.trail.root)
        is_echo = not self._reply.has_new_step and line in self._earlier_prose
        if is_echo or line.startswith(templates.text("note_mark")):
            return []
        self._kept_prose.add(line)
        if self.rule_set.restates and line.startswith(STATE):
            return (yield from self._state_line(line)).lines
        return [line]

    def _state_line(self, line: str) -> Program[Ruling]:
        if self._reply.refusal:  # It describes the step that was left out.
            return keep()
        true = f"{STATE}{yield from self.problem.show(self.trail.prefix)}"
        if line.rstrip() == true:
            return keep(line)
        reason = templates.text("plan_misstated")
        if self.strict:
            return self.correct(line, true, reason)
        return self.refuse(line, self.trail.node(self.trail.prefix), reason)

    # Steps

    def _step(self, item: Written) -> Program[Ruling]:
        reply, trail, number = self._reply, self.trail, item.number
        self.claim = None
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
        step = None if item.fault else PlanStep(self.problem.data_of(item.text), number - 1)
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
        lines = [] if is_echo else item.lines
        if lines:
            trail.text_ends_in(prefix)
        if self.rule_set.restates and item.text != prefix.step.text:
            spelt = written(prefix.length, prefix.step.text)
            self.correct("\n".join(item.lines), spelt, "the move is spelt as the task lists it")
        may_end = prefix.length >= self._given_end or bool(self.rule_set.objective)
        if prefix.complete and may_end and not self.rule_set.open_ended:
            ruling = yield from self._completed(prefix, lines)
            if ruling.action == "finish":
                return ruling
        if prefix.observation is None or prefix in self._observed or not self.strict:
            return keep(*lines)
        self._observed.add(prefix)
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

    # Complete plans

    def _completed(self, prefix: Prefix, lines: Sequence[str]) -> Program[Ruling]:
        cost = yield from self.problem.cost(prefix)
        self._best.consider(prefix)
        return finish(*lines, *self.trail.text_up_to(prefix)) if cost is None else keep(*lines)

    def _end_of_round(self, ruling: Ruling) -> Ruling:
        """With an objective and a complete plan, each reply is one round of asking for better."""
        if not (best := self._best.plan) or not self.rule_set.objective:
            return ruling
        if self._best.close_round():
            return finish(*ruling.lines, *self.trail.text_up_to(best))
        refused = ruling.reason if self._reply.refusal else ""
        return Ruling("show", ruling.lines, f"{refused}\n{notes.improve(best)}".strip())

    # The end of a reply

    def end(self) -> Program[Ruling]:
        yield from self._start()
        last = yield from self._take(self._reply.reader.flush())
        if last.action in ("finish", "show"):
            return last
        ruling = yield from self._ending()
        ruling = ruling._replace(lines=[*last.lines, *ruling.lines])
        return ruling if ruling.action == "finish" else self._end_of_round(ruling)

    def settle(self) -> Program[None]:
        yield from self.end()
        best, last = self._best.plan, self.trail.prefix
        if best and last.length > best.length and last.back_to(best.length) is best:
            extra = [written(n, step.text) for n, step in enumerate(last.steps, 1)][best.length :]
            self.repairs.append(Repair(clip("\n".join(extra), 2000), _AFTER_THE_END))
        if best and (refusal := self._reply.refusal):
            self.repairs.append(Repair(clip(refusal.text, 2000), _AFTER_THE_END))

    def _ending(self) -> Program[Ruling]:
        reply, prefix = self._reply, self.trail.prefix
        if not reply.refusal and not self.claim:
            self._refuse_strays()
        if reply.refusal:
            told = [self._note(reply.refusal), *notes.later_faults(reply.later_faults)]
            return Ruling("refuse", reason="\n".join(told))
        if not self.claim and (yield from self._model_ends_here()):
            return (yield from self._completed(prefix, []))
        if not prefix.length and not self.trail.refusals:
            may_be_empty = not self.rule_set.judges_empty and not reply.says_nothing_is_needed
            return Ruling("refuse", reason=notes.no_step(prefix, may_be_empty))
        if self._unfinished.unmended and (here := self.trail.refusals.get(prefix)):
            return Ruling("refuse", reason=self._note(here[-1]))
        if self.rule_set.open_ended and prefix.complete:
            return Ruling("refuse", reason=templates.text("plan_unconfirmed"))
        return Ruling("refuse", reason=notes.incomplete(prefix))

    def _refuse_strays(self, coming: Written | None = None) -> None:
        """What looks like a step must not pass for prose, if the plan goes on or ends after it."""
        reply, prefix = self._reply, self.trail.prefix
        below = coming.number if coming else math.inf
        if headings := [h for h in reply.steplike_headings() if h.number < below]:
            self._refuse(headings[0].number, [headings[0].line], self.rule_set.no_step_reason())
        elif reply.loose and below > prefix.length:
            data = self.problem.data_of(coming.text) if coming and not coming.fault else None
            schema, plan = self.rule_set.form.schema, self.trail.answer(prefix)
            if objects := reply.steplike_objects(schema, plan, data):
                # It is held against the place before it, so that no later step can replace it.
                number = prefix.length if coming else prefix.length + 1
                self._refuse(number, objects[0].lines, templates.text("plan_no_number"))

    def _model_ends_here(self) -> Program[bool]:
        """Whether the end of this reply is the end of the plan. An apology is not."""
        reply, prefix = self._reply, self.trail.prefix
        if not prefix.length:
            may_ask = (
                reply.says_nothing_is_needed and not self.trail.refusals and not self.has_answer
            )
            return may_ask and (yield from self.problem.needs_no_step())
        if not self.rule_set.open_ended or not prefix.complete:
            return False
        return self._unfinished.let_end(reply, prefix, self.has_answer)

    # One step a call

    def offer(self, before: Prefix, item: Written) -> Program[Ruling]:
        """Judge a step that follows any plan that this search has seen."""
        lines = self._go_to(before)
        self._reply.has_new_step = True
        ruling = yield from self._step(item)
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

    def interrupted(self) -> None:
        self.formless_replies = 0 if self._reply.has_form else self.formless_replies + 1
        self._reply = Reply(self.rule_set.reader())
        self._earlier_prose = set(self._kept_prose)

    def briefing(self) -> Program[str]:
        prefix = self.trail.prefix
        return notes.standing(
            prefix, (yield from self.problem.show(prefix)), self.rule_set.open_ended
        )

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
        trail.text_ends_in(trail.root)
        self._reply = Reply(self.rule_set.reader())
        self._unfinished.reached = 0
        trail.refusals.clear()
        self._observed, self._earlier_prose, self._kept_prose = set(), set(), set()

    # The result

    @property
    def has_answer(self) -> bool:
        return self._best.plan is not None

    @property
    def reach(self) -> int:
        return self.trail.longest.length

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
            return Verdict(status, answer, None, parts, ends_with_reply=self.rule_set.open_ended)
        if refusal := self._reply.refusal:
            message = f"step {refusal.number}: {refusal.reason}"
            return failed("wrong_answer", message, answer or None, **parts)
        if not answer:
            return Verdict("failed", None, NO_ANSWER, parts)
        return failed("wrong_answer", notes.incomplete(prefix), answer, **parts)
