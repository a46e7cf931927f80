"""The Game of 24 as a task."""

import re
from collections.abc import Iterator, Sequence
from random import Random
from typing import Any

from aot_chain import reading
from aot_chain.errors import InvalidProblem
from aot_chain.paper.game24 import lessons, prompts, splits, tracer
from aot_chain.paper.game24.checker import Game24Checker
from aot_chain.paper.game24.rules import Game, descending
from aot_chain.paper.game24.thoughts import Game24Thoughts
from aot_chain.paper.numbers import whole_number, whole_numbers
from aot_chain.result import Result
from aot_chain.search.prompt import Prompt, Style
from aot_chain.tasks.base import BaseTask, object_schema
from aot_chain.tasks.readers import DataLayout
from aot_chain.text import symbols

_ERROR_CLASSES = {
    "out_of_tokens": "out of tokens",
    "misstated_answer": "expression misstep",
    "unfinished_find": "non-finalization",
}
"""The error class in the paper's analysis that corresponds to each of our failure codes."""


class Game24Result(Result):
    answer: str | None = None


class Game24(BaseTask[Game]):
    name = "game24"
    description = "Combine three to six whole numbers with + - * / to make a target, 24 by default."
    result_type = Game24Result
    data_layout = DataLayout(
        {
            "numbers": ("numbers", "nums", "puzzles", "puzzle", "game", "cards"),
            "target": ("target",),
        }
    )
    has_styles = True
    lesson_shares = lessons.SHARES

    def parse(self, raw: Any) -> Game:
        target: Any = 24
        if isinstance(raw, dict):
            raw = {"numbers" if key == "nums" else key: value for key, value in raw.items()}
            given = reading.fields(raw, ("numbers",), ("target",))
            raw = given["numbers"]
            target = given.get("target", 24)
        elif isinstance(raw, str):
            raw, *rest = re.split(r"(?i)\btarget\b:?|->|=", symbols(raw), maxsplit=1)
            if rest:
                target = rest[0].strip(" .")
            raw = re.sub(r"^[^\d:]*:", "", raw)  # Remove a label, as in "Numbers: 4 5 6 10".
        numbers = whole_numbers(raw, cards=True)
        if not 3 <= len(numbers) <= 6:
            raise InvalidProblem(f"a game has three to six numbers, and this has {len(numbers)}")
        return Game(descending([*numbers]), whole_number(target))

    def dump(self, problem: Game) -> Any:
        return {"numbers": list(problem.numbers), "target": problem.target}

    def input_schema(self) -> dict[str, Any]:
        numbers = {"type": "array", "items": {"type": "integer"}, "minItems": 3, "maxItems": 6}
        return object_schema(["target"], numbers=numbers, target={"type": "integer", "default": 24})

    def prompt(self, problem: Game, style: Style) -> Prompt:
        return prompts.search(problem, style)

    def direct(self, problem: Game, reasoning: bool, shots: int) -> Prompt:
        return prompts.baseline("cot" if reasoning else "io", problem, shots)

    def thoughts(self, problem: Game, shots: int) -> Game24Thoughts:
        return Game24Thoughts(problem, shots)

    def checker(self, problem: Game, strict: bool) -> Game24Checker:
        return Game24Checker(problem, strict)

    def error_class(self, result: Result) -> str:
        return _ERROR_CLASSES.get(result.failure.code if result.failure else "", "other")

    def lesson(self, method: str, rng: Random) -> Prompt:
        return lessons.lesson(method, rng)

    def held_out(self, split: str) -> Sequence[Game]:
        return [Game(numbers) for numbers in splits.split(split)]

    def blind_search(self, problem: Game, rng: Random | None) -> Iterator[str]:
        return tracer.blind(problem, rng)


TASK = Game24()
