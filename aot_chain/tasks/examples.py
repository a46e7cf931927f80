"""A user's worked examples, written out as searches with the rules' own reasons."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from aot_chain import formats, reading, templates
from aot_chain.checks.plans import PlanProblem
from aot_chain.checks.rules import Refuse
from aot_chain.checks.steps import Step
from aot_chain.effects import Program
from aot_chain.notations.numbered import Written, written
from aot_chain.result import Result
from aot_chain.search.plans import notes


@dataclass(frozen=True)
class Example:
    """A request and a good plan, for `Task(examples=)`.

    Args:
        request: In any form that the task takes.
        steps: A complete plan that the rules accept.
        dead_ends: Bad steps. Each is shown where the rules first refuse it, with their reason.
            To place them yourself, give a mapping from a step's number to those tried before it.
    """

    request: Any
    steps: Sequence[Any]
    dead_ends: Sequence[Any] | Mapping[int, Sequence[Any]] = ()


class Worked(NamedTuple):
    data: Any
    """The request, as JSON."""
    search: str
    steps: Sequence[Step]
    states: Sequence[str | None]
    """The state before each step, where the rules can show it."""
    observed: Sequence[tuple[int, str]] = ()
    """Each observation's note, with the length of the search's text when it comes."""


def work_out(problem: PlanProblem, example: Example, where: str) -> Program[Worked]:
    """`where` names the example in errors."""
    rule_set = problem.rule_set
    given_ends = example.dead_ends
    if isinstance(given_ends, Mapping):
        placed = [(int(number), step) for number, tried in given_ends.items() for step in tried]
    else:
        placed = [(0, step) for step in given_ends]
    waiting = {n: rule_set.form.given(step) for n, (_, step) in enumerate(placed)}
    prefix, search, states, observed = (yield from problem.root()), "", [], []
    for index, given in enumerate(example.steps):
        if prefix.complete and not rule_set.open_ended and not rule_set.objective:
            raise ValueError(f"{where}.steps[{index}] follows a plan that is complete")
        for n, text in list(waiting.items()):
            if placed[n][0] not in (0, index + 1):
                continue
            if isinstance(verdict := (yield from problem.advance(prefix, text)), Refuse):
                reason = templates.fill(
                    "plan_example_refusal", reason=" ".join(verdict.reason.split())
                )
                search += f"{written(index + 1, waiting.pop(n))}\n{reason}\n"
        states.append((yield from problem.show(prefix)))
        reached = yield from problem.advance(prefix, rule_set.form.given(given))
        if isinstance(reached, Refuse):
            raise ValueError(f"{where}.steps[{index}] is refused: {reached.reason}")
        prefix = reached
        search += written(index + 1, prefix.steps[-1].text) + "\n"
        if prefix.observation is not None and index + 1 < len(example.steps):
            observed.append((len(search), notes.observation(prefix.length, prefix.observation)))
    if waiting:
        raise ValueError(f"{where}.dead_ends[{min(waiting)}] is never refused by the check")
    if not prefix.length or not prefix.complete:
        raise ValueError(f"{where}.steps is not a complete plan. {prefix.lacking}".strip())
    return Worked(problem.data, search.rstrip("\n"), prefix.steps, states, observed)


def turns(request: str, worked: Worked) -> list[tuple[str, str]]:
    """An example as the user's and the model's turns. Each observation opens a new pair."""
    starts = [(0, request), *worked.observed]
    ends = [at for at, _ in worked.observed] + [len(worked.search)]
    return [
        (told, worked.search[start:end].rstrip("\n"))
        for (start, told), end in zip(starts, ends, strict=True)
    ]


def dead_ends(problem: PlanProblem, result: Result, most: int) -> Program[dict[int, list[Any]]]:
    """Steps that the rules refused on the way of a result's plan, each for another reason."""
    path = [(yield from problem.root())]
    for step in result.answer:
        reached = yield from problem.advance(path[-1], problem.rule_set.form.given(step))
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
    stored = {"version": formats.VERSIONS["examples"], "examples": [vars(e) for e in chosen]}
    path.write_text(json.dumps(stored, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def load(path: Path) -> list[Example]:
    stored = reading.fields(
        reading.load_json(reading.read_text(path), str(path)), ("version", "examples")
    )
    formats.readable("examples", stored["version"], path)
    try:
        return [Example(**entry) for entry in stored["examples"]]
    except TypeError as error:
        raise ValueError(f"{path}: an example has request, steps and dead_ends ({error})") from None
