"""The sources of training data: a task that generates conversations, or a JSONL file of them.

A lesson is one conversation that ends in the reply to learn. A `Curriculum` supplies lessons.
"""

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
    """A source of training conversations (lessons), with held-out data to validate a model on."""

    name: str
    shares: Mapping[str, float]
    """The relative share of the training tokens for each kind of conversation, such as `aot`."""
    draw: Callable[[str, Random], list[Turn]]
    """A function that returns a random conversation of the given kind."""
    validation: Sequence[tuple[list[Turn], Callable[[str], bool]]] = ()
    """Held-out prompts, each with a function that says whether a reply solves it."""
    held_back: Sequence[list[Turn]] = ()
    """Whole conversations on which to measure the loss, if validation does not solve problems."""

    def sample(self, count: int, seed: int) -> Iterator[list[Turn]]:
        """Return `count` random conversations, taking each kind in turn whatever its `shares`."""
        rng = Random(seed)
        kinds = list(self.shares)
        return (self.draw(kinds[n % len(kinds)], rng) for n in range(count))


def chat_row(turns: Sequence[Turn]) -> str:
    """Return a conversation as one line of the JSONL that OpenAI's fine-tuning and TRL read."""
    return json.dumps({"messages": [{"role": role, "content": text} for role, text in turns]})


def from_task(task: BaseTask[Any], methods: Sequence[str]) -> Curriculum:
    """Return a source of training conversations that the task generates for the given methods.

    Validation solves the task's held-out problems with one method: the first in
    `task.lesson_shares` that is among `methods`. It is never `tot`, which needs many calls for one
    problem.
    """
    if not task.lesson_shares:
        raise ValueError(f"{task.name} cannot write traces: export a run's searches with --run")
    if unknown := [method for method in methods if method not in task.lesson_shares]:
        known = ", ".join(task.lesson_shares)
        raise ValueError(f"{task.name} has no traces for {unknown[0]!r}, only for {known}")
    shares = {method: share for method, share in task.lesson_shares.items() if method in methods}
    validated_method = next((method for method in shares if method != "tot"), None)

    def draw(method: str, rng: Random) -> list[Turn]:
        return task.lesson(method, rng).turns

    def validation_prompt(problem: Any) -> list[Turn]:
        if validated_method == "aot":
            return task.prompt(problem, Style(shots=0, tuned=True)).turns
        return task.direct(problem, validated_method == "cot", 0).turns

    def solves(problem: Any, reply: str) -> bool:
        return complete(task.assess(problem, reply)).verdict().status == "solved"

    problems = task.held_out("validation") if validated_method else ()
    rng = Random("held back")
    return Curriculum(
        name=task.name,
        shares=shares,
        draw=draw,
        validation=[(validation_prompt(problem), partial(solves, problem)) for problem in problems],
        held_back=[draw(method, rng) for method in shares for _ in range(4)],
    )


def from_file(path: Path) -> Curriculum:
    """Return a source of training conversations that draws from a chat-format JSONL file.

    The first 5% of the rows, but at least 1 and at most 50, are held back for validation.
    """
    text = reading.read_text(path, reading.MAX_DATA_BYTES)
    rows = [
        _parse_conversation(line, path, number)
        for number, line in enumerate(text.split("\n"), 1)
        if line.strip()
    ]
    if len(rows) < 2:
        raise InvalidProblem(f"{path} needs at least two conversations")
    held_back_count = min(max(len(rows) // 20, 1), 50)
    training_rows = rows[held_back_count:]
    # With the digest in its name, a training refuses to resume on a file that has changed.
    digest = hashlib.sha256(text.encode()).hexdigest()[:8]
    return Curriculum(
        name=f"{path.name} {digest}",
        shares={"file": 1.0},
        draw=lambda _, rng: rng.choice(training_rows),
        held_back=rows[:held_back_count],
    )


def _parse_conversation(line: str, path: Path, number: int) -> list[Turn]:
    """Parse one line of a JSONL file. `path` and the line's `number` are used in errors."""
    try:
        messages = reading.load_json(line, str(path), number)["messages"]
        turns = [(message["role"], message["content"]) for message in messages]
    except (KeyError, TypeError):
        turns = []
    if (
        len(turns) < 2
        or turns[-1][0] != "assistant"
        or not all(isinstance(text, str) for _, text in turns)
    ):
        raise InvalidProblem(
            f'{path}, line {number}: expected "messages", a list of two or more objects with a '
            '"role" and a string "content", in which the last role is "assistant"'
        )
    return turns
