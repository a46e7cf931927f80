"""Creative writing as a task."""

from typing import Any

from pydantic import Field

from aot_chain import reading, templates
from aot_chain.errors import InvalidProblem
from aot_chain.paper.numbers import whole_number
from aot_chain.paper.voting import PlanAndVote
from aot_chain.paper.writing import sentences
from aot_chain.paper.writing.checker import WritingChecker
from aot_chain.result import Result
from aot_chain.search.prompt import Prompt, Style
from aot_chain.tasks.base import ALL_METHODS, BaseTask, DataLayout, object_schema

MAX_SENTENCES = 500


class WritingResult(Result):
    answer: str | None = None
    plans: list[str] = Field(default_factory=list)
    choice: int | None = None
    """The number of the chosen plan, from 1."""
    draft: str | None = None

    def sections(self) -> list[tuple[str, str]]:
        titles = [
            f"Plan {n}{' (chosen)' * (n == self.choice)}" for n in range(1, len(self.plans) + 1)
        ]
        return [*zip(titles, self.plans, strict=True), ("Passage", self.answer or "")]


class Writing(BaseTask[list[str]]):
    name = "creative_writing"
    description = "Write a coherent passage whose paragraphs end in the given sentences."
    result_type = WritingResult
    methods = ALL_METHODS - {"cot-sc"}  # No two passages are the same, so there is no majority.
    data_layout = DataLayout({"sentences": ("sentences", "text"), "paragraphs": ("paragraphs",)})
    judged = True

    def parse(self, raw: Any) -> list[str]:
        wanted = None
        if isinstance(raw, dict):
            given = reading.fields(raw, ("sentences",), ("paragraphs",))
            raw = given["sentences"]
            wanted = whole_number(given["paragraphs"]) if "paragraphs" in given else None
        items = sentences.split(raw) if isinstance(raw, str) else raw
        if not isinstance(items, list | tuple) or not all(isinstance(s, str) for s in items):
            raise InvalidProblem("give the sentences as a list of strings, or as one string")
        if not 0 < len(items) <= MAX_SENTENCES:
            raise InvalidProblem(f"give 1 to {MAX_SENTENCES} sentences, not {len(items)}")
        if empty := [n for n, item in enumerate(items, 1) if not any(map(str.isalnum, item))]:
            raise InvalidProblem(f"sentence {empty[0]} has no words")
        if wanted not in (None, len(items)):
            raise InvalidProblem(
                f"{wanted} paragraphs were asked for, but the text splits into {len(items)} "
                "sentences: give a list, with one sentence for each paragraph"
            )
        return [" ".join(item.split()) for item in items]

    def dump(self, problem: list[str]) -> Any:
        return problem

    def input_schema(self) -> dict[str, Any]:
        return object_schema(sentences={"type": "array", "items": {"type": "string"}})

    @staticmethod
    def _prompt(name: str, problem: list[str]) -> Prompt:
        listed = "\n".join(f"{n}. {sentence}" for n, sentence in enumerate(problem, 1))
        request = templates.fill("writing_request", count=len(problem), sentences=listed)
        return Prompt(templates.text(f"writing_{name}"), request)

    def prompt(self, problem: list[str], style: Style) -> Prompt:
        return self._prompt("checked" if style.checked else "search", problem)

    def direct(self, problem: list[str], reasoning: bool, shots: int) -> Prompt:
        return self._prompt("cot" if reasoning else "io", problem)

    def thoughts(self, problem: list[str], shots: int) -> PlanAndVote:
        layout = "Plan:\n{plan}\n\nPassage:\n{answer}"
        return PlanAndVote("writing_plan", self._prompt("io", problem), layout)

    def checker(self, problem: list[str], strict: bool) -> WritingChecker:
        return WritingChecker(problem, strict)

    def score(self, result: Result, gold: Any) -> dict[str, float]:
        return {"endings right": float(result.status == "unverified")}


TASK = Writing()
