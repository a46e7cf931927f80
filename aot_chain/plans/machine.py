"""Running a task's rules on one request. Each step is applied once, whoever asks again."""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from numbers import Real
from typing import Any

from pydantic_core import to_jsonable_python

from aot_chain import templates
from aot_chain.calls.effects import OutOfTime, Program
from aot_chain.plans import quoting
from aot_chain.plans.json_reader import JsonReader
from aot_chain.plans.notation import Reader, Written
from aot_chain.plans.rules import Accept, AcceptMove, Refuse, Rules
from aot_chain.plans.steps import Step, StepForm, as_text_of, is_object, numbered, written
from aot_chain.plans.text_reader import LineReader, TextReader
from aot_chain.plans.user_code import call_user
from aot_chain.text import scrub


@dataclass(frozen=True)
class Machine:
    """A task's rules, and what we must know of them."""

    form: StepForm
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
    limits: Rules | None = None
    """Rules of ours that judge a whole `Step` before the user's do, and may withhold `done`."""
    tools: Rules | None = None
    """Rules with no state that act on a step once all others have accepted it."""

    def reader(self) -> Reader:
        schema = self.form.schema
        if schema is None:
            return LineReader() if self.restates else TextReader()
        return JsonReader(is_object(schema, schema))

    def read_step(self, number: int, text: str) -> Written:
        """`text` is what was written after a step's number and its full stop."""
        reader = self.reader()
        lines = f"{number}.{text if text[:1].isspace() else ' ' + text}".rstrip().split("\n")
        items = [item for line in lines for item in reader.feed(line)] + reader.flush()
        if found := next((item for item in items if isinstance(item, Written)), None):
            return found._replace(number=number)
        return Written(number, text, lines, self.no_step_reason())

    def no_step_reason(self) -> str:
        return templates.text("plan_no_text" if self.form.schema is None else "plan_no_json")


@dataclass(eq=False)
class Position:
    """A valid plan, as its last step and the position before that."""

    state: Any
    parent: "Position | None" = None
    step: Step | None = None
    length: int = 0
    observation: Any = None
    limits_state: Any = None
    loops: bool = False
    complete: bool = False
    lacking: str = ""
    """Why it is not complete, if the rules said."""
    cost: float | None = None
    shown: str | None = None
    after: "dict[str, Position | Refuse]" = field(default_factory=dict)
    """The verdict on each step that was tried here."""

    def upward(self) -> Iterator["Position"]:
        at: Position | None = self
        while at:
            yield at
            at = at.parent

    def back_to(self, length: int) -> "Position":
        return next(at for at in self.upward() if at.length <= length)

    @property
    def steps(self) -> list[Step]:
        return [at.step for at in self.upward() if at.step][::-1]


class Case:
    """One request, and all that the rules have said of it. A copy knows nothing yet."""

    def __init__(self, machine: Machine, request: Any, data: Any) -> None:
        self.machine, self.request = machine, request
        self.data = data
        """The request as JSON."""
        self.verbatim: str | None = None
        """The user's own last message, to send as it is, where the request is a conversation."""
        self.start_from: list[Any] = []
        self.goes_on = False
        """Whether the method goes on from those steps. If not, they are only a draft."""
        self._root: Position | None = None

    def request_text(self, compact: bool = False) -> str:
        text = quoting.request(self.data, compact) if self.verbatim is None else self.verbatim
        if self.start_from and not self.goes_on:
            text += "\n\n" + templates.fill(
                "plan_whole_draft", plan=self.in_notation(self.start_from)
            )
        return text

    def in_notation(self, steps: Sequence[Any], first: int = 1) -> str:
        """Steps that came as JSON data, as a model would write them."""
        schema = self.machine.form.schema
        texts = enumerate((as_text_of(schema, step) for step in steps), first)
        return "\n".join(written(number, text, fenced=schema is None) for number, text in texts)

    def __copy__(self) -> "Case":
        return Case(self.machine, self.request, self.data)

    def root(self) -> Program[Position]:
        if self._root is None:
            root = Position((yield from self._call(None, self.machine.rules.start, self.request)))
            if self.machine.limits:
                root.limits_state = self.machine.limits.start(None)
            if self.machine.judges_empty:
                yield from self._judge(root)
            self._root = root
        return self._root

    def advance(self, position: Position, text: str) -> Program[Position | Refuse]:
        """Where a step leads, or why it is refused."""
        if text not in position.after:
            step = yield from self._call(position, self.machine.form.read, text)
            if isinstance(step, Step):
                key = self._key(step)
                if key not in position.after:
                    position.after[key] = yield from self._apply(position, step)
                step = position.after[key]
            position.after[text] = step
        return position.after[text]

    def _key(self, step: Step) -> str:
        """The same for two spellings of one step."""
        is_text = self.machine.form.schema is None
        return step.text if is_text else json.dumps(step.data, sort_keys=True)

    def data_of(self, text: str) -> Any:
        return text if self.machine.form.schema is None else json.loads(text)

    def _apply(self, position: Position, step: Step) -> Program[Position | Refuse]:
        machine = self.machine
        limited: Accept | Refuse = Accept(None)
        if machine.limits:
            limited = yield from self._ask(
                machine.limits, position, position.limits_state, step, step
            )
            if isinstance(limited, Refuse):
                return limited
        verdict = yield from self._ask(machine.rules, position, position.state, step.value, step)
        if machine.tools and isinstance(verdict, Accept):
            ran = yield from self._ask(machine.tools, position, None, step.value, step)
            if isinstance(ran, Refuse) or ran.observation is not None:
                verdict = ran if isinstance(ran, Refuse) else _with_output(verdict, ran.observation)
        if isinstance(verdict, Refuse):
            return verdict
        assert isinstance(limited, Accept)
        observation = _as_json(verdict.observation)
        reached = Position(
            verdict.state, position, step, position.length + 1, observation, limited.state
        )
        if isinstance(verdict, AcceptMove):
            reached.step, reached.loops = Step(*[verdict.name] * 3), verdict.loops
            if known := position.after.get(verdict.name):
                return known
            position.after[verdict.name] = reached
        yield from self._judge(reached)
        return reached

    def _ask(
        self, rules: Rules, position: Position, state: Any, value: Any, step: Step
    ) -> Program[Accept | Refuse]:
        verdict = yield from self._call(position, rules.apply, state, value, step=step)
        if isinstance(verdict, Refuse):
            return Refuse(scrub(verdict.reason.strip()) or templates.text("plan_no_reason"))
        if not isinstance(verdict, Accept):
            raise TypeError(f"apply must return Accept or Refuse, not {verdict!r}")
        return verdict

    def _judge(self, position: Position) -> Program[None]:
        done = getattr(self.machine.rules, "done", None)
        said = (yield from self._call(position, done, position.state)) if done else True
        if isinstance(said, Refuse):
            said = said.reason
        if (
            said
            and not isinstance(said, str)
            and (ours := getattr(self.machine.limits, "done", None))
        ):
            said = yield from self._call(position, ours, position.limits_state)
        position.lacking = scrub(said.strip()) if isinstance(said, str) else ""
        position.complete = not isinstance(said, str) and bool(said)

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

    def cost(self, position: Position) -> Program[float | None]:
        if (objective := self.machine.objective) and position.cost is None:
            values = [step.value for step in position.steps]
            cost = yield from self._call(position, objective, values, self.request)
            if not isinstance(cost, Real | Decimal) or not math.isfinite(cost):
                raise TypeError(f"objective must return a finite number, not {cost!r}")
            position.cost = float(cost)
        return position.cost

    def show(self, position: Position) -> Program[str | None]:
        if (show := getattr(self.machine.rules, "show", None)) and position.shown is None:
            position.shown = str((yield from self._call(position, show, position.state)))
        return position.shown

    def _call(
        self,
        at: Position | None,
        function: Callable[..., Any],
        *arguments: Any,
        step: Step | None = None,
    ) -> Program[Any]:
        """A user's exception goes on unchanged, with the plan so far as a note."""
        try:
            return (yield from call_user(function, *arguments))
        except OutOfTime:
            raise
        except Exception as error:
            steps = at.steps if at else []
            note = f"The plan so far:\n{numbered(steps) or '(no steps)'}"
            if step:
                note += f"\nThe step being checked:\n{written(len(steps) + 1, step.text)}"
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
