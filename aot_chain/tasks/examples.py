"""Turning a user's examples into the worked searches that a prompt shows.

Algorithm of Thoughts teaches a model to search by showing it searches, including wrong turns. A
user supplies only a request, a good plan and some bad steps. We run the task's rules over them, so
that each bad step appears where the rules really refuse it, with the rules' own reason.

For example, `Example("Two dinners", steps=["soup", "pie"], dead_ends=["soup"])` becomes:

    1. "soup"
    2. "soup"
    No: that was served already
    2. "pie"

The module also saves examples to a file, and loads them again.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from aot_chain import formats, reading, templates
from aot_chain.checks.rules import Refuse
from aot_chain.effects import Program
from aot_chain.notations.numbered import Written, written
from aot_chain.plans import notes
from aot_chain.plans.step_formats import Step, Steps
from aot_chain.plans.tree import PlanProblem
from aot_chain.result import Result


@dataclass(frozen=True)
class Example:
    """A request with a good plan for it, which `Task(examples=)` shows to the model.

    The task's rules are run on each example when the task is created. A `ValueError` is raised if
    they refuse one of the steps, find the plan incomplete, or never refuse one of the dead ends.

    Args:
        request: The example's request, in any form that the task accepts as input.
        steps: A complete plan that the task's rules accept.
        dead_ends: Bad steps, which show the model how to recover from a mistake. Each is shown
            at the first place in the plan where the rules refuse it, followed by their reason. To
            choose the places yourself, give a mapping from a step's number, counted from 1, to the
            bad steps that are tried before that step.
    """

    request: Any
    steps: Sequence[Any]
    dead_ends: Sequence[Any] | Mapping[int, Sequence[Any]] = ()


class Worked(NamedTuple):
    """An example that has been written out as a search, ready to be shown in a prompt."""

    data: Any
    """The example's request, as JSON data."""
    search: str
    """The text of the search, including its dead ends."""
    steps: Sequence[Step]
    """The steps of the final plan."""
    states: Sequence[str | None]
    """The text of the state before each step. Each is None if the rules have no `show`."""
    observed: Sequence[tuple[int, str]] = ()
    """For each value that the rules showed after a step, such as a tool's output: its character
    offset in `search`, and the message that shows it to the model."""


class _DeadEnd(NamedTuple):
    """A bad step that the user gave for an example, and that is not yet written into its search."""

    number: int
    """The number of the step that it must be tried before, or `_ANYWHERE`."""
    text: str


_ANYWHERE = 0


def _pending_dead_ends(example: Example, form: Steps) -> dict[int, _DeadEnd]:
    """Return an example's bad steps, keyed by their order in `example.dead_ends`, from 0.

    `form` writes each step as the text that a model would write for it.
    """
    given = example.dead_ends
    if isinstance(given, Mapping):
        placed = [(int(number), step) for number, tried in given.items() for step in tried]
    else:
        placed = [(_ANYWHERE, step) for step in given]
    return {
        key: _DeadEnd(number, form.text_of_given(step)) for key, (number, step) in enumerate(placed)
    }


def work_out(problem: PlanProblem, example: Example, where: str) -> Program[Worked]:
    """Run the rules over an example, and write the example out as a search.

    Raises ValueError if the example disagrees with the rules. `where` names the example in that
    error, as in `examples[0]`.
    """
    rule_set = problem.rule_set
    pending = _pending_dead_ends(example, rule_set.form)
    prefix = yield from problem.root()
    search = ""
    states: list[str | None] = []
    observed: list[tuple[int, str]] = []
    for index, given in enumerate(example.steps):
        number = index + 1
        if prefix.complete and not rule_set.open_ended and not rule_set.objective:
            raise ValueError(
                f"{where}.steps[{index}] follows a plan that is complete: end the example before it"
            )
        for key, dead_end in list(pending.items()):
            if dead_end.number not in (_ANYWHERE, number):
                continue
            verdict = yield from problem.advance(prefix, dead_end.text)
            if isinstance(verdict, Refuse):
                reason = " ".join(verdict.reason.split())
                refusal = templates.fill("plan_example_refusal", reason=reason)
                search += f"{written(number, dead_end.text)}\n{refusal}\n"
                del pending[key]
        states.append((yield from problem.show(prefix)))
        reached = yield from problem.advance(prefix, rule_set.form.text_of_given(given))
        if isinstance(reached, Refuse):
            raise ValueError(f"{where}.steps[{index}] is refused: {reached.reason}")
        prefix = reached
        search += written(number, prefix.steps[-1].text) + "\n"
        if prefix.observation is not None and number < len(example.steps):
            observed.append((len(search), notes.observation(prefix.length, prefix.observation)))
    if pending:
        raise ValueError(
            f"{where}.dead_ends[{min(pending)}] is never refused by the check: "
            "remove it, or give a step that the check refuses"
        )
    if not prefix.length or not prefix.complete:
        raise ValueError(f"{where}.steps is not a complete plan. {prefix.lacking}".strip())
    return Worked(problem.data, search.rstrip("\n"), prefix.steps, states, observed)


def turns(request: str, worked: Worked) -> list[tuple[str, str]]:
    """Return a worked example as pairs of a user's message and the model's reply.

    The first user's message is `request`. Each observation, such as a tool's output that the rules
    show after a step, ends a reply and becomes the next user's message.
    """
    starts = [(0, request), *worked.observed]
    ends = [offset for offset, _ in worked.observed] + [len(worked.search)]
    return [
        (user_text, worked.search[start:end].rstrip("\n"))
        for (start, user_text), end in zip(starts, ends, strict=True)
    ]


def dead_ends(problem: PlanProblem, result: Result, most: int) -> Program[dict[int, list[Any]]]:
    """Return steps that were refused in a result's search, in the form of `Example.dead_ends`.

    A step qualifies if the rules still refuse it, for the same reason, at its place in the result's
    final plan. At most `most` steps are returned. No two share a step number or a reason.
    """
    path = [(yield from problem.root())]
    for step in result.answer:
        reached = yield from problem.advance(path[-1], problem.rule_set.form.text_of_given(step))
        if isinstance(reached, Refuse):
            break
        path.append(reached)
    found: dict[int, list[Any]] = {}
    reasons: set[str] = set()
    for repair in result.repairs:
        reader = problem.rule_set.form.reader()
        items = [item for line in repair.line.split("\n") for item in reader.feed(line)]
        item = next(iter(items + reader.flush()), None)
        if not isinstance(item, Written) or item.fault or not 0 < item.number < len(path):
            continue
        verdict = yield from problem.advance(path[item.number - 1], item.text)
        is_new = item.number not in found and repair.reason not in reasons and len(found) < most
        if verdict == Refuse(repair.reason) and is_new:
            found[item.number] = [problem.rule_set.form.data_of(item.text)]
            reasons.add(repair.reason)
    return found


def save(chosen: Sequence[Example], path: Path) -> None:
    """Write examples to a versioned JSON file, which `load` reads."""
    stored = {"version": formats.VERSIONS["examples"], "examples": [vars(e) for e in chosen]}
    path.write_text(json.dumps(stored, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def load(path: Path) -> list[Example]:
    """Read the examples from a file that `save` wrote."""
    data = reading.load_json(reading.read_text(path), str(path))
    stored = reading.fields(data, ("version", "examples"))
    formats.readable("examples", stored["version"], path)
    try:
        return [Example(**entry) for entry in stored["examples"]]
    except TypeError as error:
        raise ValueError(
            f"{path}: each example must have request and steps, and may have dead_ends ({error})"
        ) from None
