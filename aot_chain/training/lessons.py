"""Where training conversations come from: a task, or a file of them."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

from aot_chain import reading
from aot_chain.effects import complete
from aot_chain.errors import InvalidProblem
from aot_chain.search.prompt import Style, Turn
from aot_chain.tasks.base import BaseTask


@dataclass(frozen=True)
class Curriculum:
    """Kinds of lesson with their shares of the tokens, and held-out lessons to judge by."""

    name: str
    shares: Mapping[str, float]
    draw: Callable[[str, Random], list[Turn]]
    validation: Sequence[tuple[list[Turn], Callable[[str], bool]]] = ()
    """Prompts, each with a test of whether a reply solves it."""
    held_back: Sequence[list[Turn]] = ()
    """Whole conversations, for a loss where there is nothing to solve."""

    def sample(self, count: int, seed: int) -> Iterator[list[Turn]]:
        """Lessons of each kind in turn."""
        rng, kinds = Random(seed), list(self.shares)
        return (self.draw(kinds[n % len(kinds)], rng) for n in range(count))


def chat_row(turns: Sequence[Turn]) -> str:
    """One line of the JSONL that OpenAI's fine-tuning and TRL read."""
    return json.dumps({"messages": [{"role": role, "content": text} for role, text in turns]})


def from_task(task: BaseTask[Any], methods: Sequence[str]) -> Curriculum:
    """Lessons drawn afresh. The first method, in the task's order, is the one validated."""
    if not task.lesson_shares:
        raise ValueError(f"{task.name} cannot write traces: export a run's searches with --run")
    if unknown := [method for method in methods if method not in task.lesson_shares]:
        known = ", ".join(task.lesson_shares)
        raise ValueError(f"{task.name} has no traces for {unknown[0]!r}, only for {known}")
    shares = {method: share for method, share in task.lesson_shares.items() if method in methods}
    lead = next(method for method in (*shares, "") if method != "tot")

    def draw(method: str, rng: Random) -> list[Turn]:
        return task.lesson(method, rng).turns

    def opening(problem: Any) -> list[Turn]:
        if lead == "aot":
            return task.prompt(problem, Style(shots=0, tuned=True)).turns
        return task.direct(problem, lead == "cot", 0).turns

    def solves(problem: Any, reply: str) -> bool:
        return complete(task.assess(problem, reply)).verdict().status == "solved"

    problems = task.held_out("validation") if lead else ()
    rng = Random("held back")
    return Curriculum(
        task.name,
        shares,
        draw,
        [(opening(problem), partial(solves, problem)) for problem in problems],
        [draw(method, rng) for method in shares for _ in range(4)],
    )


def from_file(path: Path) -> Curriculum:
    """Lessons from chat-format JSONL. One row in twenty, and at most 50, is held back."""
    text = reading.read_text(path, reading.MAX_DATA_BYTES)
    rows = [_turns(line, path, n) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
    if len(rows) < 2:
        raise InvalidProblem(f"{path} needs at least two conversations")
    count = min(max(len(rows) // 20, 1), 50)
    taught, name = rows[count:], f"{path.name} {hashlib.sha256(text.encode()).hexdigest()[:8]}"
    return Curriculum(name, {"file": 1.0}, lambda _, rng: rng.choice(taught), (), rows[:count])


def _turns(line: str, path: Path, number: int) -> list[Turn]:
    try:
        turns = [
            (m["role"], m["content"])
            for m in reading.load_json(line, str(path), number)["messages"]
        ]
    except (KeyError, TypeError):
        turns = []
    if (
        len(turns) < 2
        or turns[-1][0] != "assistant"
        or not all(isinstance(t, str) for _, t in turns)
    ):
        raise InvalidProblem(
            f'{path}, line {number}: expected "messages" that end in the assistant\'s'
        )
    return turns
