"""A user's worked examples, written out as searches with the rules' own reasons."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from aot_chain import templates
from aot_chain.calls.effects import Program
from aot_chain.plans import notes
from aot_chain.plans.machine import Case
from aot_chain.plans.rules import Refuse
from aot_chain.plans.steps import Step, as_text, written


@dataclass(frozen=True)
class Example:
    """A request and a good plan, for `Task(examples=)`.

    Args:
        request: In any form that the task takes.
        steps: A complete plan that the rules accept.
        dead_ends: Bad steps. Each is shown where the rules first refuse it, with their reason.
    """

    request: Any
    steps: Sequence[Any]
    dead_ends: Sequence[Any] = ()


class Worked(NamedTuple):
    data: Any
    """The request, as JSON."""
    search: str
    steps: Sequence[Step]
    states: Sequence[str | None]
    """The state before each step, where the rules can show it."""
    observed: Sequence[tuple[int, str]] = ()
    """Each observation's note, with the length of the search's text when it comes."""


def work_out(case: Case, example: Example, where: str) -> Program[Worked]:
    """`where` names the example in errors."""
    machine = case.machine
    waiting = {n: as_text(machine.form, step) for n, step in enumerate(example.dead_ends)}
    position, search, states, observed = (yield from case.root()), "", [], []
    for index, given in enumerate(example.steps):
        if position.complete and not machine.open_ended and not machine.objective:
            raise ValueError(f"{where}.steps[{index}] follows a plan that is complete")
        for n, text in list(waiting.items()):
            if isinstance(verdict := (yield from case.advance(position, text)), Refuse):
                reason = templates.fill(
                    "plan_example_refusal", reason=" ".join(verdict.reason.split())
                )
                search += f"{written(index + 1, waiting.pop(n))}\n{reason}\n"
        states.append((yield from case.show(position)))
        reached = yield from case.advance(position, as_text(machine.form, given))
        if isinstance(reached, Refuse):
            raise ValueError(f"{where}.steps[{index}] is refused: {reached.reason}")
        position = reached
        search += written(index + 1, position.steps[-1].text) + "\n"
        if position.observation is not None and index + 1 < len(example.steps):
            observed.append((len(search), notes.observation(position)))
    if waiting:
        raise ValueError(f"{where}.dead_ends[{min(waiting)}] is never refused by the check")
    if not position.length or not position.complete:
        raise ValueError(f"{where}.steps is not a complete plan. {position.lacking}".strip())
    return Worked(case.data, search.rstrip("\n"), position.steps, states, observed)


def turns(request: str, worked: Worked) -> list[tuple[str, str]]:
    """An example as the user's and the model's turns. Each observation opens a new pair."""
    starts = [(0, request), *worked.observed]
    ends = [at for at, _ in worked.observed] + [len(worked.search)]
    return [
        (told, worked.search[start:end].rstrip("\n"))
        for (start, told), end in zip(starts, ends, strict=True)
    ]
