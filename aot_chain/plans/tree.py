"""Running a task's rules on the plans that are proposed for one request.

A search proposes the same steps many times: a model repeats its valid steps when it resumes, and
the final answer is parsed and scored again. The user's rules may be slow or run tools, so each step
must be applied only once after any given steps.

`PlanProblem` therefore keeps a tree of `Prefix` nodes. Each node is a valid plan, with the rules'
state after it and the verdict on every step that was tried next. If one reply is `a, b` with `b`
refused, and the next reply is `a, c`, then the rules see `a`, `b` and `c`, once each:

    root -- a --+-- b  (refused, and the reason is kept)
                +-- c
"""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import partial
from numbers import Real
from typing import Any

from pydantic_core import to_jsonable_python

from aot_chain import templates
from aot_chain.checks.problems import UserProblem
from aot_chain.checks.rules import Accept, AcceptMove, Refuse, Rules, reason_of
from aot_chain.checks.snapshots import own_copy
from aot_chain.effects import OutOfTime, Program, call_user
from aot_chain.masking import masked_reason
from aot_chain.notations import quoting
from aot_chain.notations.numbered import Written, written
from aot_chain.plans.step_formats import Step, Steps
from aot_chain.text import scrub


@dataclass(frozen=True)
class RuleSet:
    """A task's rules and step format, with the facts about them that a search needs."""

    form: Steps
    rules: Rules
    proves: bool
    """Whether a plan that passes the rules counts as "solved", rather than "unverified"."""
    open_ended: bool
    """Whether the model says when the plan ends. `done`, if any, then says only that it may."""
    objective: Callable[[list[Any], Any], Any] | None = None
    judges_empty: bool = True
    """Whether `done` is safe to call on an empty plan. A user's function may read `steps[-1]`."""
    has_state_lines: bool = False
    """Whether the model writes "State:" lines between its steps, as it does for a `SearchTask`."""
    tools: Rules | None = None
    """Stateless rules that run a step's tool, only after `rules` has accepted the step."""

    def read_step(self, number: int, text: str) -> Written:
        """Parse one step from `text`, which is what follows the step's number and full stop.

        If the text holds no readable step, the result's `fault` says why.
        """
        reader = self.form.reader()
        space = "" if text[:1].isspace() else " "
        lines = f"{number}.{space}{text}".rstrip().split("\n")
        items = [item for line in lines for item in reader.feed(line)] + reader.flush()
        if items and isinstance(items[0], Written):
            return items[0]._replace(number=number)
        return Written(number, text, lines, self.no_step_reason())

    def no_step_reason(self) -> str:
        """Return the reason to give the model for a numbered line that holds no readable step."""
        return templates.text("plan_not_quoted" if self.form.schema is None else "plan_no_json")


@dataclass(eq=False)
class Prefix:
    """A valid, possibly unfinished plan. It holds its last step, and links to the steps before."""

    state: Any
    """The rules' state after the last step."""
    parent: "Prefix | None" = None
    step: Step | None = None
    length: int = 0
    observation: Any = None
    """The JSON that the rules returned with the last step, for the model to see."""
    loops: bool = False
    """Whether the last step only returns to a state that the plan has already visited."""
    complete: bool = False
    lacking: str = ""
    """Why the plan is not complete, if the rules gave a reason."""
    cost: float | None = None
    """The cached value of the task's objective for this plan."""
    shown: str | None = None
    """The cached text that the rules' `show` returned for this state."""
    after: "dict[str, Prefix | Refuse]" = field(default_factory=dict)
    """For each step that was tried next, the longer plan or the refusal."""

    def and_ancestors(self) -> Iterator["Prefix"]:
        """Yield this prefix and then each shorter one, ending with the empty plan."""
        at: Prefix | None = self
        while at:
            yield at
            at = at.parent

    def back_to(self, length: int) -> "Prefix":
        """Return the longest prefix of this plan that has at most `length` steps."""
        return next(at for at in self.and_ancestors() if at.length <= length)

    @property
    def steps(self) -> list[Step]:
        return [at.step for at in self.and_ancestors() if at.step][::-1]


class PlanProblem(UserProblem):
    """One request for a plan, with a cache of the rules' verdicts. A copy has an empty cache."""

    def __init__(self, rule_set: RuleSet, request: Any, data: Any) -> None:
        super().__init__(request, data)
        self.rule_set = rule_set
        self.continues_given_steps = False
        """Whether the method continues from the steps of `start_from`. If it does not, those steps
        are shown to the model as a draft."""
        self._root: Prefix | None = None

    def request_text(self, compact: bool = False) -> str:
        text = super().request_text(compact)
        if self.start_from and not self.continues_given_steps:
            text += "\n\n" + templates.fill(
                "plan_whole_draft", plan=self.in_notation(self.start_from)
            )
        return text

    def in_notation(self, steps: Sequence[Any], first: int = 1) -> str:
        """Format steps that are JSON data as the numbered lines that a model would write.

        `first` is the number of the first step.
        """
        texts = enumerate(map(self.rule_set.form.text_of, steps), first)
        return "\n".join(written(number, text) for number, text in texts)

    def __copy__(self) -> "PlanProblem":
        return PlanProblem(self.rule_set, self.request, self.data)

    def root(self) -> Program[Prefix]:
        """Return the empty plan. The rules' `start` runs on the first call only."""
        if self._root is None:
            state = yield from self._call(None, self.rule_set.rules.start, self.request)
            root = Prefix(state)
            if self.rule_set.judges_empty:
                yield from self._check_done(root)
            self._root = root
        return self._root

    def advance(self, prefix: Prefix, text: str) -> Program[Prefix | Refuse]:
        """Add a step, given as text, to a plan. Return the longer plan, or the step's refusal."""
        return self._advance(prefix, text, partial(self.rule_set.form.read, text, self.request))

    def advance_by(self, prefix: Prefix, data: Any) -> Program[Prefix | Refuse]:
        """Add a step, given as JSON data, to a plan. Return the longer plan, or the refusal."""
        form = self.rule_set.form
        return self._advance(prefix, form.text_of(data), partial(form.step_of, data, self.request))

    def follow(
        self, steps: Iterable[Any], stops_to_show: bool = False
    ) -> Program[tuple[Prefix, Refuse | None]]:
        """Apply JSON steps in order, and stop at the first one that is refused.

        Returns the valid prefix, and the refusal or None. With `stops_to_show`, it also stops
        after a step that has an observation, which the model must see first.
        """
        prefix = yield from self.root()
        for data in steps:
            if stops_to_show and prefix.observation is not None:
                break
            reached = yield from self.advance_by(prefix, data)
            if isinstance(reached, Refuse):
                return prefix, reached
            prefix = reached
        return prefix, None

    def refusals(
        self, steps: Iterable[Any], stops_to_show: bool = False
    ) -> Program[tuple[Prefix, dict[int, str]]]:
        """Apply JSON steps in order, and skip those that are refused.

        Returns the plan of the accepted steps, and the reason for each refused step by its index.
        With `stops_to_show`, it stops after a step that has an observation.
        """
        prefix = yield from self.root()
        reasons: dict[int, str] = {}
        for index, data in enumerate(steps):
            if stops_to_show and prefix.observation is not None:
                break
            reached = yield from self.advance_by(prefix, data)
            if isinstance(reached, Refuse):
                reasons[index] = reached.reason
            else:
                prefix = reached
        return prefix, reasons

    def _advance(
        self, prefix: Prefix, text: str, read: Callable[[], Any]
    ) -> Program[Prefix | Refuse]:
        """Return the plan `prefix` with the step `text` added, or the refusal of that step.

        The verdict is cached. For a new step, `read` is called to parse it, and the rules are run.
        """
        if text not in prefix.after:
            step = yield from self._call(prefix, read)
            if isinstance(step, Step):
                # All spellings of the same JSON share this second key, and so share one verdict.
                key = json.dumps([step.data], sort_keys=True) + "\n"
                if key not in prefix.after:
                    prefix.after[key] = yield from self.apply(prefix, step)
                step = prefix.after[key]
            prefix.after[text] = step
        return prefix.after[text]

    def apply(self, prefix: Prefix, step: Step) -> Program[Prefix | Refuse]:
        """Run the rules and then any tool on a parsed step, even if it was tried before.

        Returns `prefix` with the step added, or the refusal.
        """
        rule_set = self.rule_set
        if prefix.length >= rule_set.form.lengths[1]:
            return Refuse(templates.fill("plan_must_meet", keyword="maxItems", value=prefix.length))
        verdict = yield from self._apply_rules(
            rule_set.rules, prefix, prefix.state, step.value, step
        )
        if rule_set.tools and isinstance(verdict, Accept):
            ran = yield from self._apply_rules(rule_set.tools, prefix, None, step.value, step)
            if isinstance(ran, Refuse):
                verdict = ran
            elif ran.observation is not None:
                verdict = _with_output(verdict, ran.observation)
        if isinstance(verdict, Refuse):
            self.user_texts.add(verdict.reason.rstrip("."))
            return verdict
        observation = _as_json(verdict.observation)
        if observation is not None:
            self.user_texts.add(quoting.labelled("", observation))
        reached = Prefix(verdict.state, prefix, step, prefix.length + 1, observation)
        if isinstance(verdict, AcceptMove):
            # Store the move under its exact name, so that all its spellings lead to one node.
            reached.step = Step(text=verdict.name, data=verdict.name, value=verdict.name)
            reached.loops = verdict.loops
            if known := prefix.after.get(verdict.name):
                return known
            prefix.after[verdict.name] = reached
        yield from self._check_done(reached)
        return reached

    def _apply_rules(
        self, rules: Rules, prefix: Prefix, state: Any, value: Any, step: Step
    ) -> Program[Accept | Refuse]:
        """Call `rules.apply(state, value)`, check the verdict's type, and mask a reason's secrets.

        `prefix` and `step` serve only to describe the plan if the rules raise an exception.
        """
        verdict = yield from self._call(prefix, rules.apply, state, value, step=step)
        if isinstance(verdict, Refuse):
            return Refuse(reason_of(verdict.reason) or "")
        if not isinstance(verdict, Accept):
            raise TypeError(f"apply must return Accept or Refuse, not {verdict!r}")
        return verdict

    def _check_done(self, prefix: Prefix) -> Program[None]:
        """Ask the rules' `done` about a plan, and set the plan's `complete` and `lacking`."""
        done = getattr(self.rule_set.rules, "done", None)
        answer: Any = True
        if done:
            answer = yield from self._call(prefix, done, prefix.state)
        if isinstance(answer, Refuse):
            answer = answer.reason
        elif answer is None:
            answer = False
        if not isinstance(answer, str):
            if type(answer).__name__ not in ("bool", "bool_"):  # NumPy has its own boolean type.
                raise TypeError(f"done must return True, False or what is lacking, not {answer!r}")
            answer = bool(answer)
        min_steps = self.rule_set.form.lengths[0]
        if answer is True and prefix.length < min_steps:
            answer = templates.fill("plan_must_meet", keyword="minItems", value=min_steps)
        prefix.lacking = masked_reason(scrub(answer.strip())) if isinstance(answer, str) else ""
        prefix.complete = answer is True
        if prefix.lacking:
            self.user_texts.add(prefix.lacking)

    def needs_no_step(self) -> Program[bool]:
        """Return whether the empty plan is already complete.

        The user's `done` may assume that there is a last step, so an exception counts as False.
        """
        root = yield from self.root()
        try:
            yield from self._check_done(root)
        except OutOfTime:
            raise
        except Exception:
            return False
        return root.complete

    def cost(self, prefix: Prefix) -> Program[float | None]:
        """Return the objective's value for a plan, or None if the task has no objective."""
        objective = self.rule_set.objective
        if objective and prefix.cost is None:
            values = [step.value for step in prefix.steps]
            cost = yield from self._call(prefix, objective, values, self.request)
            if not isinstance(cost, Real | Decimal) or not math.isfinite(cost):
                raise TypeError(f"objective must return a finite number, not {cost!r}")
            prefix.cost = float(cost)
        return prefix.cost

    def show(self, prefix: Prefix) -> Program[str | None]:
        """Return the rules' description of a plan's state, or None if they have no `show`."""
        show = getattr(self.rule_set.rules, "show", None)
        if show and prefix.shown is None:
            prefix.shown = str((yield from self._call(prefix, show, prefix.state)))
            self.user_texts.add(prefix.shown)
        return prefix.shown

    def _call(
        self,
        at: Prefix | None,
        function: Callable[..., Any],
        *arguments: Any,
        step: Step | None = None,
    ) -> Program[Any]:
        """Call a user's function with copies of the arguments.

        An exception propagates unchanged, except for a note that lists the steps of the plan `at`,
        and the `step` that was being checked.
        """
        try:
            return (yield from call_user(lambda: function(*map(own_copy, arguments))))
        except OutOfTime:
            raise
        except Exception as error:
            steps = at.steps if at else []
            so_far = "\n".join(step.label(number) for number, step in enumerate(steps, 1))
            note = f"The plan so far:\n{so_far or '(no steps)'}"
            if step:
                note += f"\nThe step being checked:\n{step.label(len(steps) + 1)}"
            error.add_note(note)
            raise


def _with_output(verdict: Accept, output: Any) -> Accept:
    """Return an `Accept` whose observation is a tool's output, and then the rules' own if any."""
    if verdict.observation is None:
        return Accept(verdict.state, output)
    return Accept(verdict.state, [output, verdict.observation])


def _as_json(observation: Any) -> Any:
    try:
        return to_jsonable_python(observation, fallback=str, inf_nan_mode="strings")
    except UnicodeDecodeError:  # The observation holds bytes that are not UTF-8.
        return to_jsonable_python(
            observation, fallback=str, inf_nan_mode="strings", bytes_mode="hex"
        )
