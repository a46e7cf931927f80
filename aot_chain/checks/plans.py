"""Running a task's rules on one request. Each step is applied once, whoever asks again."""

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
from aot_chain.checks.steps import Step, Steps
from aot_chain.effects import OutOfTime, Program, call_user
from aot_chain.masking import masked_reason
from aot_chain.notations import quoting
from aot_chain.notations.numbered import Written, written
from aot_chain.text import scrub


@dataclass(frozen=True)
class RuleSet:
    """A task's rules, and what we must know of them."""

    form: Steps
    rules: Rules
    proves: bool
    """Whether a plan that passes is proved, or merely not refuted."""
    open_ended: bool
    """Whether the model says when the plan ends. `done`, if any, then says only that it may."""
    objective: Callable[[list[Any], Any], Any] | None = None
    judges_empty: bool = True
    """False where `done` may count on a last step."""
    restates: bool = False
    """Whether the notation has lines that restate the state."""
    tools: Rules | None = None
    """Rules with no state that act on a step once all others have accepted it."""

    def read_step(self, number: int, text: str) -> Written:
        """`text` is what was written after a step's number and its full stop."""
        reader = self.form.reader()
        lines = f"{number}.{text if text[:1].isspace() else ' ' + text}".rstrip().split("\n")
        items = [item for line in lines for item in reader.feed(line)] + reader.flush()
        if items and isinstance(items[0], Written):
            return items[0]._replace(number=number)
        return Written(number, text, lines, self.no_step_reason())

    def no_step_reason(self) -> str:
        return templates.text("plan_not_quoted" if self.form.schema is None else "plan_no_json")


@dataclass(eq=False)
class Prefix:
    """A valid plan, as its last step and the prefix before that."""

    state: Any
    parent: "Prefix | None" = None
    step: Step | None = None
    length: int = 0
    observation: Any = None
    loops: bool = False
    complete: bool = False
    lacking: str = ""
    """Why it is not complete, if the rules said."""
    cost: float | None = None
    shown: str | None = None
    after: "dict[str, Prefix | Refuse]" = field(default_factory=dict)
    """The verdict on each step that was tried here."""

    def upward(self) -> Iterator["Prefix"]:
        at: Prefix | None = self
        while at:
            yield at
            at = at.parent

    def back_to(self, length: int) -> "Prefix":
        return next(at for at in self.upward() if at.length <= length)

    @property
    def steps(self) -> list[Step]:
        return [at.step for at in self.upward() if at.step][::-1]


class PlanProblem(UserProblem):
    """One request, and all that the rules have said of it. A copy knows nothing yet."""

    def __init__(self, rule_set: RuleSet, request: Any, data: Any) -> None:
        super().__init__(request, data)
        self.rule_set = rule_set
        self.goes_on = False
        """Whether the method goes on from the steps of `start_from`. If not, they are a draft."""
        self._root: Prefix | None = None

    def request_text(self, compact: bool = False) -> str:
        text = super().request_text(compact)
        if self.start_from and not self.goes_on:
            text += "\n\n" + templates.fill(
                "plan_whole_draft", plan=self.in_notation(self.start_from)
            )
        return text

    def in_notation(self, steps: Sequence[Any], first: int = 1) -> str:
        """Steps that came as JSON data, as a model would write them."""
        texts = enumerate(map(self.rule_set.form.text_of, steps), first)
        return "\n".join(written(number, text) for number, text in texts)

    def __copy__(self) -> "PlanProblem":
        return PlanProblem(self.rule_set, self.request, self.data)

    def root(self) -> Program[Prefix]:
        if self._root is None:
            root = Prefix((yield from self._call(None, self.rule_set.rules.start, self.request)))
            if self.rule_set.judges_empty:
                yield from self._judge(root)
            self._root = root
        return self._root

    def advance(self, prefix: Prefix, text: str) -> Program[Prefix | Refuse]:
        """Where a step leads, or why it is refused."""
        return self._advance(prefix, text, partial(self.rule_set.form.read, text, self.request))

    def advance_by(self, prefix: Prefix, data: Any) -> Program[Prefix | Refuse]:
        """The same, for a step that came as JSON data."""
        form = self.rule_set.form
        return self._advance(prefix, form.text_of(data), partial(form.step_of, data, self.request))

    def follow(
        self, steps: Iterable[Any], stops_to_show: bool = False
    ) -> Program[tuple[Prefix, Refuse | None]]:
        """How far these steps get, and the refusal there if there is one."""
        prefix = yield from self.root()
        for data in steps:
            if stops_to_show and prefix.observation is not None:
                break
            if isinstance(reached := (yield from self.advance_by(prefix, data)), Refuse):
                return prefix, reached
            prefix = reached
        return prefix, None

    def refusals(
        self, steps: Iterable[Any], stops_to_show: bool = False
    ) -> Program[tuple[Prefix, dict[int, str]]]:
        """How far these steps get if refused ones are passed over, and the reasons by index."""
        prefix, reasons = (yield from self.root()), dict[int, str]()
        for index, data in enumerate(steps):
            if stops_to_show and prefix.observation is not None:
                break
            if isinstance(reached := (yield from self.advance_by(prefix, data)), Refuse):
                reasons[index] = reached.reason
            else:
                prefix = reached
        return prefix, reasons

    def _advance(
        self, prefix: Prefix, text: str, read: Callable[[], Any]
    ) -> Program[Prefix | Refuse]:
        if text not in prefix.after:
            step = yield from self._call(prefix, read)
            if isinstance(step, Step):
                key = json.dumps([step.data], sort_keys=True) + "\n"  # For all its spellings.
                if key not in prefix.after:
                    prefix.after[key] = yield from self.apply(prefix, step)
                step = prefix.after[key]
            prefix.after[text] = step
        return prefix.after[text]

    def apply(self, prefix: Prefix, step: Step) -> Program[Prefix | Refuse]:
        rule_set = self.rule_set
        if prefix.length >= rule_set.form.lengths[1]:
            return Refuse(templates.fill("plan_must_meet", keyword="maxItems", value=prefix.length))
        verdict = yield from self._ask(rule_set.rules, prefix, prefix.state, step.value, step)
        if rule_set.tools and isinstance(verdict, Accept):
            ran = yield from self._ask(rule_set.tools, prefix, None, step.value, step)
            if isinstance(ran, Refuse) or ran.observation is not None:
                verdict = ran if isinstance(ran, Refuse) else _with_output(verdict, ran.observation)
        if isinstance(verdict, Refuse):
            self.told.add(verdict.reason.rstrip("."))
            return verdict
        if (observation := _as_json(verdict.observation)) is not None:
            self.told.add(quoting.labelled("", observation))
        reached = Prefix(verdict.state, prefix, step, prefix.length + 1, observation)
        if isinstance(verdict, AcceptMove):
            reached.step, reached.loops = Step(*[verdict.name] * 3), verdict.loops
            if known := prefix.after.get(verdict.name):
                return known
            prefix.after[verdict.name] = reached
        yield from self._judge(reached)
        return reached

    def _ask(
        self, rules: Rules, prefix: Prefix, state: Any, value: Any, step: Step
    ) -> Program[Accept | Refuse]:
        verdict = yield from self._call(prefix, rules.apply, state, value, step=step)
        if isinstance(verdict, Refuse):
            return Refuse(reason_of(verdict.reason) or "")
        if not isinstance(verdict, Accept):
            raise TypeError(f"apply must return Accept or Refuse, not {verdict!r}")
        return verdict

    def _judge(self, prefix: Prefix) -> Program[None]:
        done = getattr(self.rule_set.rules, "done", None)
        said = (yield from self._call(prefix, done, prefix.state)) if done else True
        said = said.reason if isinstance(said, Refuse) else False if said is None else said
        if not isinstance(said, str):
            if type(said).__name__ not in ("bool", "bool_"):  # NumPy has its own.
                raise TypeError(f"done must return True, False or what is lacking, not {said!r}")
            said = bool(said)
        if said is True and prefix.length < (least := self.rule_set.form.lengths[0]):
            said = templates.fill("plan_must_meet", keyword="minItems", value=least)
        prefix.lacking, prefix.complete = (
            masked_reason(scrub(said.strip())) if isinstance(said, str) else "",
            said is True,
        )
        self.told.update(filter(None, [prefix.lacking]))

    def needs_no_step(self) -> Program[bool]:
        """Ask a `done` that may count on a last step. If it fails for lack of one, it is a no."""
        root = yield from self.root()
        try:
            yield from self._judge(root)
        except OutOfTime:
            raise
        except Exception:
            return False
        return root.complete

    def cost(self, prefix: Prefix) -> Program[float | None]:
        if (objective := self.rule_set.objective) and prefix.cost is None:
            values = [step.value for step in prefix.steps]
            cost = yield from self._call(prefix, objective, values, self.request)
            if not isinstance(cost, Real | Decimal) or not math.isfinite(cost):
                raise TypeError(f"objective must return a finite number, not {cost!r}")
            prefix.cost = float(cost)
        return prefix.cost

    def show(self, prefix: Prefix) -> Program[str | None]:
        if (show := getattr(self.rule_set.rules, "show", None)) and prefix.shown is None:
            prefix.shown = str((yield from self._call(prefix, show, prefix.state)))
            self.told.add(prefix.shown)
        return prefix.shown

    def _call(
        self,
        at: Prefix | None,
        function: Callable[..., Any],
        *arguments: Any,
        step: Step | None = None,
    ) -> Program[Any]:
        """A user's exception goes on unchanged, with the plan so far as a note."""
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
    seen = verdict.observation
    return Accept(verdict.state, output if seen is None else [output, seen])


def _as_json(observation: Any) -> Any:
    try:
        return to_jsonable_python(observation, fallback=str, inf_nan_mode="strings")
    except UnicodeDecodeError:  # Bytes that are no text.
        return to_jsonable_python(
            observation, fallback=str, inf_nan_mode="strings", bytes_mode="hex"
        )
