"""A crossword as a depth-first Tree of Thoughts search."""

import re
from collections import defaultdict
from collections.abc import Sequence

from aot_chain import templates
from aot_chain.effects import Program, at_once
from aot_chain.paper.crossword import notation
from aot_chain.paper.crossword.puzzle import BLANK, Board, Puzzle, letters
from aot_chain.search.prompt import Prompt
from aot_chain.search.thoughts import DepthThoughts
from aot_chain.text import plain

_CONFIDENCE = {"certain": 1.0, "high": 0.5, "medium": 0.2, "low": 0.1}
_PROPOSAL = re.compile(rf"{notation.SLOT}[.:]? (\w+) \(({'|'.join(_CONFIDENCE)})\)")


class CrosswordThoughts(DepthThoughts[Board]):
    def __init__(self, puzzle: Puzzle) -> None:
        self.start = Board(puzzle, puzzle.words)

    @staticmethod
    def _clue(board: Board, name: str) -> str:
        return f"{board.puzzle.clues[name]}: {notation.spaced(board.pattern(name))}"

    def propose(self, state: Board) -> Prompt:
        clues = [f"{name}. {self._clue(state, name)}" for name in state.open]
        lines = [*map(notation.spaced, state.rows()), *clues]
        return Prompt(templates.text("crossword_next"), "\n".join(lines))

    def children(self, state: Board, replies: Sequence[str]) -> Program[list[tuple[str, Board]]]:
        """Return a label and a new board for each proposed word that fits, the best first.

        Words are ranked by the model's stated confidence, summed over the replies.
        """
        weights: dict[tuple[str, str], float] = defaultdict(float)
        for line in "\n".join(replies).lower().splitlines():
            if found := _PROPOSAL.search(plain(line)):
                name = notation.slot_in(state.slots, found[1])
                word = letters(found[2])
                if name in state.open and state.fits(name, word):
                    weights[name, word] += _CONFIDENCE[found[3]]
        ranked = sorted(weights, key=lambda entry: -weights[entry])
        return at_once(
            [(f"{n}: {w}", Board(state.puzzle, state.words | {n: w})) for n, w in ranked]
        )

    def doubts(self, state: Board) -> list[Prompt]:
        """Return prompts that ask whether each empty slot can still be filled.

        A slot with fewer than two known letters is skipped, because so few rule nothing out.
        """
        known = [name for name in state.open if len(state.pattern(name).replace(BLANK, "")) > 1]
        return [Prompt(templates.text("crossword_value"), self._clue(state, n)) for n in known]

    def complete(self, state: Board) -> bool:
        return not state.open

    def write(self, state: Board) -> str:
        placed = [notation.place(name, word) for name, word in state.words.items()]
        return "\n".join(placed + notation.answer(state.rows()))
