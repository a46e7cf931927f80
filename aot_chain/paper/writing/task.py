"""Creative writing as a task."""

from typing import Any

from pydantic import Field

from aot_chain import reading, templates
from aot_chain.effects import Program
from aot_chain.errors import InvalidProblem
from aot_chain.paper.numbers import whole_number
from aot_chain.paper.voting import PlanAndVote
from aot_chain.paper.writing import sentences
from aot_chain.paper.writing.checker import WritingChecker
from aot_chain.result import Failure, Result
from aot_chain.search.prompt import Prompt, Style
from aot_chain.search.session import Session
from aot_chain.tasks.base import ALL_METHODS, BaseTask, object_schema
from aot_chain.tasks.readers import DataLayout

MAX_SENTENCES = 500
_TRIES_PER_PARAGRAPH = 8
_SECONDS_PER_PARAGRAPH = 60
_LAYOUT = "Plan:\n{plan}\n\nPassage:\n{answer}"


def _request(problem: list[str]) -> str:
    listed = "\n".join(f"{n}. {sentence}" for n, sentence in enumerate(problem, 1))
    return templates.fill("writing_request", count=len(problem), sentences=listed)


def _prompt(name: str, problem: list[str], shots: int = 0, working: str = "") -> Prompt:
    """Build a prompt from the template `writing_<name>`, with a worked example unless `shots` is 0.

    There is only one example. Its reply is `working` (any plans and headings) followed by a
    passage. Without the example, a small model writes a passage under each of its plans.
    """
    request = _request(templates.text("writing_example_sentences").splitlines())
    example = request, working + templates.text("writing_example_passage")
    return Prompt(templates.text(f"writing_{name}"), _request(problem), (example,)[:shots])


class WritingResult(Result):
    answer: str | None = None
    plans: list[str] = Field(default_factory=list)
    choice: int | None = None
    """The number of the chosen plan, from 1."""
    draft: str | None = None

    def sections(self) -> list[tuple[str, str]]:
        sections = []
        for number, plan in enumerate(self.plans, 1):
            title = f"Plan {number}"
            if number == self.choice:
                title += " (chosen)"
            sections.append((title, plan))
        return [*sections, ("Passage", self.answer or "")]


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
        for number, item in enumerate(items, 1):
            if not any(map(str.isalnum, item)):
                raise InvalidProblem(f"sentence {number} has no words")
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

    def prepare(
        self, session: Session, problem: list[str]
    ) -> Program[tuple[list[str], Failure | None]]:
        """Increase the default budget for a local model, so that it can rewrite every paragraph.

        Calls to a local model cost nothing. The problem is returned unchanged, with no failure.
        """
        traits = yield from session.find_traits()
        if traits.calls_are_cheap:
            count = len(problem)
            session.extend_defaults(
                _TRIES_PER_PARAGRAPH * count, seconds=_SECONDS_PER_PARAGRAPH * count
            )
        return problem, None

    def prompt(self, problem: list[str], style: Style) -> Prompt:
        if not style.checked:
            return _prompt("search", problem)
        plans = templates.text("writing_example_plans")
        return _prompt("checked", problem, style.shots, f"{plans}\n\nPassage:\n")

    def direct(self, problem: list[str], reasoning: bool, shots: int) -> Prompt:
        if not reasoning:
            return _prompt("io", problem, shots)
        plan = templates.text("writing_example_plan")
        return _prompt("cot", problem, shots, _LAYOUT.format(plan=plan, answer=""))

    def thoughts(self, problem: list[str], shots: int) -> PlanAndVote:
        return PlanAndVote("writing_plan", _prompt("io", problem), _LAYOUT)

    def checker(self, problem: list[str], strict: bool) -> WritingChecker:
        return WritingChecker(problem, strict)

    def score(self, result: Result, gold: Any) -> dict[str, float]:
        return {"endings right": float(result.status == "unverified")}


TASK = Writing()
