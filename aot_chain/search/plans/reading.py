"""Reading a reply to a plan: its steps, what stands between them, and its end.

A complete plan is the answer only if the reply ends on it. What follows may take it back, or show
that it was a draft, one list of several, or no plan at all.
"""

from collections.abc import Sequence
from copy import copy
from typing import Literal

from aot_chain import templates
from aot_chain.checks.plans import PlanProblem, Prefix
from aot_chain.checks.steps import numbered
from aot_chain.effects import Program
from aot_chain.notations.numbered import (
    Heading,
    Item,
    Loose,
    Prose,
    Written,
    is_prose,
    numbered_line,
)
from aot_chain.result import Repair
from aot_chain.search.checker import RESTART
from aot_chain.search.loop import Ruling, keep
from aot_chain.search.plans import notes
from aot_chain.search.plans.notes import STATE
from aot_chain.search.plans.reply import Reply
from aot_chain.search.plans.steps import StepChecker
from aot_chain.text import clip

Leaving = Literal["stored", "silent", "runs on"]
AFTER_THE_END = "it follows a complete plan, and is left out"


class ReplyChecker(StepChecker):
    def __init__(self, problem: PlanProblem, label: str, strict: bool) -> None:
        super().__init__(problem, label, strict)
        self.formless_replies = 0
        """Replies in a row with no step in the task's form."""
        self._earlier_prose: set[str] = set()
        self._kept_prose: set[str] = set()

    def judge(self, line: str) -> Program[Ruling]:
        yield from self._start()
        reply = self._reply
        ruling = yield from self._take(reply.reader.feed(line))
        found = ruling.action == "drop" and not self.reads_on and numbered_line(line)
        if found and reply.refusal and found.number > reply.refusal.number:
            last = yield from self._take(reply.reader.flush())  # Its text no longer matters.
            ruling = last._replace(lines=[*ruling.lines, *last.lines]) if last.reason else ruling
        return self._end_of_round(ruling) if ruling.action == "refuse" else ruling

    def _take(self, items: Sequence[Item]) -> Program[Ruling]:
        """The lines that the items keep, and the ruling on the last step among them."""
        ruling, lines = keep(), list[str]()
        for item in items:
            if isinstance(item, Written):
                is_quoted = not item.is_bare and len(item.lines) == 1
                lines += self._doubt_bare() if is_quoted else []
                ruling = yield from self._step(item)
                lines += ruling.lines
                if ruling.action == "show":
                    break
            else:
                lines += yield from self._aside(item)
        return ruling._replace(lines=lines)

    def _aside(self, item: Prose | Heading | Loose) -> Program[Sequence[str]]:
        reply, trail = self._reply, self.trail
        own, lines = item.lines if isinstance(item, Loose) else [item.line], list[str]()
        if own == [RESTART]:
            self._reply = Reply(reply.reader, reply.start, reply.best, has_form=reply.has_form)
            trail.return_to(trail.root)
            return []
        if is_prose(own[0]):
            reply.opens_with_prose |= not reply.start
            reply.has_prose, lines = True, self._doubt_bare()
        if isinstance(item, Heading):
            reply.headings.append(item)
        elif isinstance(item, Loose):
            reply.loose.append(item)
        else:
            reply.prose.append(line := item.line)
            self.hear(line)
            is_echo = not reply.has_new_step and line in self._earlier_prose
            if is_echo or line.startswith(templates.text("note_mark")):
                return lines
            self._kept_prose.add(line)
            if self.rule_set.restates and line.startswith(STATE) and not self.awaits_end:
                return (yield from self._state_line(line)).lines
        if self.awaits_end:
            return lines
        trail.has_strays |= trail.prefix.length > 0 and not isinstance(item, Prose)
        return [*lines, *trail.text_with(own)]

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

    def _doubt_bare(self) -> list[str]:
        """Beside anything else, numbered lines with no quotes need not have been steps."""
        if not (bare := self._reply.bare):
            return []
        before, first = bare
        lines = self._withdraw(before)
        self._reply.headings.append(Heading(first.number, first.lines[0]))
        return lines

    def _withdraw(self, prefix: Prefix) -> list[str]:
        reply = self._reply
        reply.bare = reply.first_list = reply.refusal = None
        reply.has_step = reply.has_form = False
        reply.surplus, self._best = [], copy(reply.best or self._best)
        return self.trail.withdraw(prefix)

    def forget_reply(self) -> Sequence[str]:
        start = self._reply.start
        lines = self._withdraw(start) if start else []
        self._reply, self.claim = Reply(self.rule_set.form.reader()), None
        return lines

    # The end of a reply

    @property
    def is_plainly_over(self) -> bool:
        """Whether the reply is a complete plan and nothing else, however it is to end."""
        reply = self._reply
        return self.awaits_end and reply.has_step and not (reply.has_prose or reply.bare)

    @property
    def is_bare(self) -> bool:
        return self._reply.bare is not None

    @property
    def surplus(self) -> int | None:
        """The steps since the complete plan that this reply wrote. None if it wrote none."""
        reply = self._reply
        return len(reply.surplus) if self.awaits_end and (reply.has_step or reply.surplus) else None

    def end(self) -> Program[Ruling]:
        yield from self._start()
        last = yield from self._take(self._reply.reader.flush())
        if last.action == "show":
            return last
        ruling = yield from self._ending()
        ruling = ruling._replace(lines=[*last.lines, *ruling.lines])
        return ruling if ruling.action == "finish" else self._end_of_round(ruling)

    def settle(self) -> Program[None]:
        yield from self.end()

    def leave(self, why: Leaving) -> Program[Ruling]:
        """Rule on a reply that did not end by itself. One that opened with prose may
        all be thinking, so its plan counts only if it stood before."""
        reply, length = self._reply, self.trail.prefix.length
        held = reply.reader.flush()
        if why != "stored" and any(isinstance(i, Written) and i.number <= length for i in held):
            return keep()
        last = yield from self._take(held)
        if not self.awaits_end:
            return last
        may_be_thinking = why != "stored" and reply.opens_with_prose
        is_sure = not may_be_thinking or reply.start is self.trail.prefix
        ruling = Ruling("refuse", reason=templates.text("plan_unconfirmed"))
        ruling = (yield from self._ending()) if is_sure else ruling
        return ruling._replace(lines=[*last.lines, *ruling.lines])

    def _ending(self) -> Program[Ruling]:
        reply, prefix, first = self._reply, self.trail.prefix, self._reply.first_list
        if first and reply.start and prefix.back_to(first.length) is not first:
            lines, plan = self._withdraw(reply.start), numbered(first.steps).split("\n")
            ruling = self._refuse(1, plan, templates.text("plan_two_lists"))
            return Ruling("refuse", lines, ruling.reason)
        if not reply.refusal and not self.claim:
            self._refuse_strays()
        final = next(filter(self._is_final, prefix.upward()), None)
        if final and not self.claim and (not reply.refusal or reply.refusal.number > final.length):
            if not (reply.has_step or reply.surplus or reply.says_done) and reply.has_prose:
                return Ruling("refuse", reason=templates.text("plan_unconfirmed"))
            rest = self.trail.left_behind(final) + [t for s in reply.surplus for t in s.lines]
            rest += [reply.refusal.text] if reply.refusal and not self.strict else []
            self.repairs += [Repair(clip("\n".join(rest), 2000), AFTER_THE_END)] if rest else []
            return (yield from self._completed(final, []))
        if reply.refusal:
            told = [self._note(reply.refusal), *notes.later_faults(reply.later_faults)]
            return Ruling("refuse", reason="\n".join(told))
        if not self.claim and (yield from self._model_ends_here()):
            return (yield from self._completed(prefix, []))
        if not prefix.length and not self.trail.refusals:
            may_be_empty = not self.rule_set.judges_empty and not reply.says_done
            return Ruling("refuse", reason=notes.no_step(prefix, may_be_empty))
        if self._unfinished.unmended and (here := self.trail.refusals.get(prefix)):
            return Ruling("refuse", reason=self._note(here[-1]))
        if self.rule_set.open_ended and prefix.complete:
            return Ruling("refuse", reason=templates.text("plan_unconfirmed"))
        return Ruling("refuse", reason=notes.incomplete(prefix))

    def _model_ends_here(self) -> Program[bool]:
        """Whether the end of this reply is the end of the plan. An apology is not."""
        reply, prefix = self._reply, self.trail.prefix
        if not prefix.length:
            may_ask = reply.says_done and not self.trail.refusals and not self.has_answer
            return may_ask and (yield from self.problem.needs_no_step())
        if not self.rule_set.open_ended or not prefix.complete:
            return False
        return self._unfinished.let_end(reply, prefix, self.has_answer)

    def interrupted(self) -> None:
        self.formless_replies = 0 if self._reply.has_form else self.formless_replies + 1
        self._reply = Reply(self.rule_set.form.reader())
        self._earlier_prose = set(self._kept_prose)
