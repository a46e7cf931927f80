"""The crossword as a task."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, field_validator

from aot_chain import formats
from aot_chain.effects import Program
from aot_chain.errors import InvalidProblem
from aot_chain.paper.crossword import clues, ipuz_file, pasted, prompts, warm_start
from aot_chain.paper.crossword.checker import CrosswordChecker
from aot_chain.paper.crossword.puzzle import Puzzle, score, slots_of
from aot_chain.paper.crossword.thoughts import CrosswordThoughts
from aot_chain.paper.crossword.working import SlipKind
from aot_chain.result import Failure, Result, Usage
from aot_chain.search.call import Checkpoint
from aot_chain.search.prompt import Prompt, Style
from aot_chain.search.session import Session
from aot_chain.tasks.base import BaseTask, DataLayout, object_schema
from aot_chain.views.parts import Cell, Drawing


class Proposal(BaseModel):
    """What the first stage found. Edit `words` to start the search from other ones."""

    version: int = formats.VERSIONS["proposal"]
    puzzle: Puzzle
    candidates: dict[str, list[str]]
    words: dict[str, str]
    failure: Failure | None = None
    queries: int = 0
    usage: Usage = Field(default_factory=Usage)

    @field_validator("version")
    @classmethod
    def _readable(cls, version: int) -> int:
        return formats.readable("proposal", version)


def _taken_up(proposal: Proposal) -> Puzzle:
    """The puzzle as the search starts from it."""
    puzzle = clues.with_words(proposal.puzzle, proposal.words)
    return puzzle.model_copy(update={"candidates": proposal.candidates})


def proposal_in(raw: Any) -> Proposal | None:
    """The input as a Proposal, if it is one or is one's JSON."""
    if isinstance(raw, dict) and "candidates" in raw:
        return Proposal.model_validate(raw)
    return raw if isinstance(raw, Proposal) else None


class CrosswordResult(Result):
    answer: list[str] | None = None
    words: dict[str, str] = Field(default_factory=dict)
    warm_start: dict[str, str] = Field(default_factory=dict)
    doubtful: dict[str, str] = Field(default_factory=dict)
    """The words of the answer that the model said it doubts."""
    first_slip: SlipKind | None = Field(default=None, repr=False)
    """Whether the first refused line misread a pattern or misused a word."""
    score: dict[str, float] | None = None
    """`words`, `letters` and `games`, where the puzzle came with its solution."""

    def drawing(self) -> Drawing:
        drawing = super().drawing()
        doubts = ", ".join(f"{name} {word}" for name, word in self.doubtful.items())
        return drawing._replace(facts=f"{drawing.facts} · doubts {doubts}") if doubts else drawing

    def cells(self) -> list[list[Cell]]:
        slots = slots_of(self.problem["grid"])
        held = [name for name, word in self.warm_start.items() if self.words.get(name) == word]
        warm = {square for name in held for square in slots[name].squares}
        rows = enumerate(self.answer or self.problem["grid"])
        return [[Cell(letter, (r, c) in warm) for c, letter in enumerate(row)] for r, row in rows]


class Crossword(BaseTask[Puzzle]):
    name = "crossword"
    description = "Fill in a crossword from its clues and, if it has blocks, its grid."
    result_type = CrosswordResult
    data_layout = DataLayout(
        {name: (name,) for name in ("across", "down", "grid", "words")}, multiline=True
    )

    def problem(self, raw: Any) -> Puzzle:
        if proposal := proposal_in(raw):
            return _taken_up(proposal)
        return raw if isinstance(raw, Puzzle) else super().problem(raw)

    def load(self, path: Path) -> Puzzle:
        if path.suffix.lower() == ".puz":
            from aot_chain.paper.crossword import puz_file  # It needs an extra.

            return puz_file.read(path)
        return ipuz_file.read(path) if path.suffix.lower() == ".ipuz" else super().load(path)

    def parse(self, raw: Any) -> Puzzle:
        if isinstance(raw, str):
            return pasted.from_text(raw)
        if isinstance(raw, dict):
            return clues.from_mapping(raw)
        if isinstance(raw, list | tuple):
            return clues.from_list(raw)
        raise InvalidProblem(f"a crossword is text, clues or a Path, not {type(raw).__name__}")

    def dump(self, problem: Puzzle) -> Any:
        across, down = ({n[1:]: c for n, c in problem.clues.items() if n[0] == way} for way in "hv")
        return {"grid": problem.grid, "across": across, "down": down, "words": problem.words}

    def input_schema(self) -> dict[str, Any]:
        texts = {"type": "array", "items": {"type": "string"}}
        grid = texts | {"description": "Rows of _ (blank), # (block) and given letters."}
        return object_schema(["grid"], across=texts, down=texts, grid=grid)

    def output_tokens(self, problem: Puzzle) -> int:
        """About three times what both stages take when no word is wrong."""
        return sum(100 + 40 * len(slot.squares) for slot in problem.slots.values())

    def propose(self, session: Session, puzzle: Puzzle, share: float = 1) -> Program[Proposal]:
        reply = yield from session.ask(Checkpoint(prompts.propose(puzzle)), share)
        candidates = warm_start.read_candidates(puzzle, reply.text)
        words = warm_start.choose(puzzle, candidates)
        return Proposal(puzzle=puzzle, candidates=candidates, words=words, failure=reply.failure)

    def prepare(self, session: Session, problem: Puzzle) -> Program[tuple[Puzzle, Failure | None]]:
        if problem.words is not None:
            return problem, None
        # A model that never stops proposing must leave tokens for the search.
        proposal = yield from self.propose(session, problem, share=0.5)
        return _taken_up(proposal), proposal.failure

    def prompt(self, problem: Puzzle, style: Style) -> Prompt:
        return prompts.search(problem, style.shots)

    def direct(self, problem: Puzzle, reasoning: bool, shots: int) -> Prompt:
        return prompts.direct(problem, reasoning, shots)

    def thoughts(self, problem: Puzzle, shots: int) -> CrosswordThoughts:
        return CrosswordThoughts(problem)

    def checker(self, problem: Puzzle, strict: bool) -> CrosswordChecker:
        return CrosswordChecker(problem, strict)

    def gold(self, problem: Puzzle, given: Any) -> Any:
        return problem.solution if given is None else clues.read_solution(given, problem.grid)

    def score(self, result: Result, gold: Any) -> dict[str, float]:
        if gold is None:
            return {"filled": float(result.status == "unverified")}
        return score(result.answer, gold)

    def error_class(self, result: Result) -> str:
        """The first error, as in the paper's Table 4."""
        if result.problem["words"] == {}:
            return "no preselections"
        slip = result.first_slip if isinstance(result, CrosswordResult) else None
        if slip == "pattern":
            return "incorrect pattern extraction"
        stopped_early = result.status == "partial" and not slip
        return "expression misstep" if stopped_early else "erroneous word placement"


TASK = Crossword()
