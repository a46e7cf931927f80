"""The crossword as a task."""

from pathlib import Path
from typing import Any

from aot_chain.effects import Program
from aot_chain.errors import InvalidProblem
from aot_chain.paper.crossword import clues, ipuz_file, pasted, prompts, warm_start
from aot_chain.paper.crossword.checker import CrosswordChecker
from aot_chain.paper.crossword.puzzle import Puzzle, score
from aot_chain.paper.crossword.results import WEIGHTED, CrosswordResult, Proposal, proposal_in
from aot_chain.paper.crossword.thoughts import CrosswordThoughts
from aot_chain.result import Failure, Result
from aot_chain.search.call import CallSpec
from aot_chain.search.prompt import Prompt, Style
from aot_chain.search.session import Session
from aot_chain.tasks.base import BaseTask, object_schema
from aot_chain.tasks.readers import DataLayout


class Crossword(BaseTask[Puzzle]):
    name = "crossword"
    description = "Fill in a crossword from its clues and, if it has blocks, its grid."
    result_type = CrosswordResult
    has_weighted_search = True
    data_layout = DataLayout(
        {name: (name,) for name in ("across", "down", "grid", "words")}, multiline=True
    )

    def problem(self, raw: Any) -> Puzzle:
        if proposal := proposal_in(raw):
            return proposal.as_puzzle()
        return raw if isinstance(raw, Puzzle) else super().problem(raw)

    def load(self, path: Path) -> Puzzle:
        if path.suffix.lower() == ".puz":
            from aot_chain.paper.crossword import puz_file  # Needs the `crossword` extra.

            return puz_file.read(path)
        if path.suffix.lower() == ".ipuz":
            return ipuz_file.read(path)
        return super().load(path)

    def parse(self, raw: Any) -> Puzzle:
        if isinstance(raw, str):
            return pasted.from_text(raw)
        if isinstance(raw, dict):
            return clues.from_mapping(raw)
        if isinstance(raw, list | tuple):
            return clues.from_list(raw)
        raise InvalidProblem(f"a crossword is text, clues or a Path, not {type(raw).__name__}")

    def dump(self, problem: Puzzle) -> Any:
        across = {name[1:]: clue for name, clue in problem.clues.items() if name[0] == "h"}
        down = {name[1:]: clue for name, clue in problem.clues.items() if name[0] == "v"}
        return {"grid": problem.grid, "across": across, "down": down, "words": problem.words}

    def input_schema(self) -> dict[str, Any]:
        texts = {"type": "array", "items": {"type": "string"}}
        grid = texts | {"description": "Rows of _ (blank), # (block) and given letters."}
        return object_schema(["grid"], across=texts, down=texts, grid=grid)

    def output_tokens(self, problem: Puzzle) -> int:
        """Return the default budget of output tokens for proposing words and then searching.

        It is about three times what those two stages need if no word is wrong.
        """
        return sum(100 + 40 * len(slot.squares) for slot in problem.slots.values())

    def propose(self, session: Session, puzzle: Puzzle, share: float = 1) -> Program[Proposal]:
        """Ask the model for candidate words, and choose compatible ones to start the search from.

        `share` is the largest fraction of the remaining output tokens that the call may use.
        """
        reply = yield from session.ask(CallSpec(prompts.propose(puzzle)), share)
        candidates = warm_start.read_candidates(puzzle, reply.text)
        words = warm_start.choose(puzzle, candidates)
        return Proposal(
            puzzle=puzzle, candidates=candidates, words=words, picked=words, failure=reply.failure
        )

    def prepare(self, session: Session, problem: Puzzle) -> Program[tuple[Puzzle, Failure | None]]:
        """Get candidate words and choose the starting words, unless `problem.words` is set.

        Returns the puzzle to search, and the failure of the model call if it had one.
        """
        if problem.words is not None:
            return problem, None
        # A model that never stops proposing must leave tokens for the search.
        proposal = yield from self.propose(session, problem, share=0.5)
        return proposal.as_puzzle(), proposal.failure

    def propose_by_weights(self, session: Session, puzzle: Puzzle) -> Program[Proposal]:
        # Imported here because it loads NumPy, which the other methods do not need.
        from aot_chain.paper.crossword.weighted import stages

        return stages.propose(session, puzzle)

    def search_by_weights(
        self, session: Session, problem: Puzzle, shots: int | None
    ) -> Program[Result]:
        from aot_chain.paper.crossword.weighted import stages

        return stages.solve(session, problem, self.dump(problem), shots)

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
        """Classify a failed result by its first error, using the classes of the paper's Table 4.

        A weighted search, in which code fills the grid from token probabilities, has two classes of
        its own: "blank squares" and "wrong words".
        """
        if result.method == WEIGHTED:
            return "blank squares" if result.status != "unverified" else "wrong words"
        if result.problem["words"] == {}:
            return "no preselections"
        slip = result.first_slip if isinstance(result, CrosswordResult) else None
        if slip == "pattern":
            return "incorrect pattern extraction"
        stopped_early = result.status == "partial" and not slip
        return "expression misstep" if stopped_early else "erroneous word placement"


TASK = Crossword()
