"""Checking a plan as it streams. Writing an earlier number again is backtracking."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from aot_chain.calls.effects import Program, at_once
from aot_chain.plans.tracer import STATE
from aot_chain.search.checker import RESTART, Checker, Retreat, Ruling, finish, keep
from aot_chain.search.verdict import NO_ANSWER, Verdict, failed
from aot_chain.text import clip
from aot_chain.tree import ROOT

if TYPE_CHECKING:
    from aot_chain.plans.plan import PlanTask


_NUMBERED = re.compile(
    r"[-*>` ]{0,12}(?:[Ss]tep )?([0-9]{1,5})[*]{0,2}[.):][*]{0,2}(?![0-9])[ `]*(.+)"
)


class Step(NamedTuple):
    text: str
    """As the notation writes it."""
    data: Any
    """As JSON, for the answer."""
    value: Any
    """For the task's own use: a typed step, or the state that the step leads to."""

    @staticmethod
    def numbered(steps: "Sequence[Step]") -> str:
        return "\n".join(f"{n}. {step.text}" for n, step in enumerate(steps, 1))


def step_line(task: "PlanTask", line: str) -> tuple[int, str] | None:
    found = _NUMBERED.match(line)
    step = task.step_in(found[2].strip()) if found and found[2].strip() else None
    return (int(found[1]), step) if found and step else None


class PlanChecker(Checker):
    def __init__(self, task: "PlanTask", problem: Any, strict: bool) -> None:
        super().__init__(task.request(problem), strict)
        self.task, self.problem = task, problem
        self._children: dict[tuple[int, str], int] = {}
        self._started = False
        self._complete: tuple[list[Step], int] | None = None
        """The latest complete plan. What a model writes after one does not undo it."""
        self.restart()

    def restart(self) -> None:
        self.steps: list[Step] = []
        self._nodes = [ROOT]
        self._done: bool | None = False
        self._refused: tuple[int, str] | None = None
        """The number of a refused step that is not yet replaced, and why it was refused."""

    def _back_to(self, length: int) -> None:
        del self.steps[length:], self._nodes[length + 1 :]
        self._done = False

    def retreat(self) -> Retreat:
        if not (number := len(self.steps)):
            return Retreat()
        self._back_to(number - 1)
        return Retreat(f"Step {number} has been taken back.")

    def interrupted(self) -> None:
        self._refused = None

    def briefing(self) -> Program[str]:
        state = self.task.situation(self.problem, self.steps)
        kept = f"The valid steps stand, so step {len(self.steps) + 1} is next."
        advice = "You may instead write an earlier number again."
        return at_once(" ".join(filter(None, [kept, state and f"{STATE}{state}.", advice])))

    @property
    def leaf(self) -> int:
        return self._complete[1] if self._complete else self._nodes[-1]

    def judge(self, line: str) -> Program[Ruling]:
        if not self._started:  # The request may need no step at all.
            self._started = True
            if (yield from self.task.finished(self.problem, [])):
                self._complete = [], ROOT
                return finish()
        if not (found := step_line(self.task, line)):
            return self._prose(line)
        number, text = found
        if self._refused and number > self._refused[0]:
            earlier, reason = self._refused
            return self.refuse(
                line, self.leaf, f"it builds on step {earlier}, which was refused: {reason}"
            )
        if not 0 < number <= len(self.steps) + 1:
            self._refused = number, f"step {len(self.steps) + 1} comes next"
            return self.refuse(line, self.leaf, self._refused[1])
        before, parent = self.steps[: number - 1], self._nodes[number - 1]
        step = yield from self.task.advance(self.problem, before, text)
        if (
            self.strict
            and isinstance(step, Step)
            and self.task.revisits(self.problem, before, step)
        ):
            step = "it returns to an earlier state"
        if isinstance(step, str):
            self._refused = number, step
            return self.refuse(line, parent, step, interrupt=False)
        self._refused = None
        self._back_to(number - 1)
        if (parent, step.text) not in self._children:
            self._children[parent, step.text] = self.tree.add(
                parent, clip(f"{number}. {step.text}")
            )
        self.steps.append(step)
        self._nodes.append(self._children[parent, step.text])
        self._done = yield from self.task.finished(self.problem, self.steps)
        if self._done:
            self._complete = list(self.steps), self._nodes[-1]
        return finish(line) if self._done else keep(line)

    def _prose(self, line: str) -> Ruling:
        if line == RESTART:
            self.restart()
        if not line.startswith(STATE):
            return keep(line)
        if self._refused and self.strict:  # It describes the step that was left out.
            return keep()
        true = self.task.situation(self.problem, self.steps)
        if true is None or line[len(STATE) :].strip() == true:
            return keep(line)
        if not self.strict:
            return self.refuse(line, self.leaf, "the state is misstated")
        return self.correct(line, STATE + true, "the state is misstated")

    def end(self) -> Program[Ruling]:
        return at_once(self._ending())

    def _ending(self) -> Ruling:
        if self._refused:
            return Ruling("refuse", reason="Step {} was refused: {}".format(*self._refused))
        if self._done is False:
            lacking = self.task.lacking(self.steps) if self.steps else "No step had the form asked."
            return Ruling("refuse", reason=f"The plan is not complete. {lacking}".strip())
        self._done = True
        return finish()

    def verdict(self) -> Verdict:
        steps = self._complete[0] if self._complete else self.steps
        answer = [step.data for step in steps]
        if self._refused and not self._complete:
            return failed("wrong_answer", "step {}: {}".format(*self._refused), answer or None)
        if self._complete or self._done or (self._done is None and not self.strict):
            return Verdict("solved" if self.task.proves else "unverified", answer)
        if not answer:
            return Verdict("failed", None, NO_ANSWER)
        message = f"the plan is not complete. {self.task.lacking(self.steps)}".strip(". ")
        return failed("wrong_answer", message, answer)
