"""The results of proposing a crossword's words (`Proposal`) and solving it (`CrosswordResult`)."""

from typing import Any

from pydantic import BaseModel, Field, field_validator

from aot_chain import formats
from aot_chain.paper.crossword import clues
from aot_chain.paper.crossword.puzzle import Predictions, Puzzle, Square, Weights, slots_of
from aot_chain.paper.crossword.working import SlipKind
from aot_chain.result import Failure, Result, Usage
from aot_chain.views.parts import Cell, Drawing

WEIGHTED = "weighted"
"""The `method` of a result whose grid was filled by code, from the model's token probabilities."""


class Proposal(BaseModel):
    """What the first stage found. Edit `words` to start the search from other ones."""

    version: int = formats.VERSIONS["proposal"]
    puzzle: Puzzle
    candidates: dict[str, list[str]]
    words: dict[str, str]
    picked: dict[str, str] | None = Field(default=None, repr=False)
    """The `words` as they were first proposed, which shows which of them the user has changed."""
    weights: Weights = Field(default_factory=dict)
    """Each candidate's probability given its clue alone, if the model reported probabilities."""
    predictions: Predictions = Field(default_factory=dict, repr=False)
    """Every token probability that the model reported, so the second stage need not ask again."""
    failure: Failure | None = None
    queries: int = 0
    usage: Usage = Field(default_factory=Usage)

    @field_validator("version")
    @classmethod
    def _readable(cls, version: int) -> int:
        return formats.readable("proposal", version)

    def as_puzzle(self) -> Puzzle:
        """Return a copy of the puzzle that has these candidates, and starts from `self.words`."""
        found: dict[str, Any] = {
            "candidates": self.candidates,
            "weights": self.weights,
            "predictions": self.predictions,
            "picked": self.words if self.picked is None else self.picked,
        }
        return clues.with_words(self.puzzle, self.words).model_copy(update=found)


def proposal_in(raw: Any) -> Proposal | None:
    """Return the input as a `Proposal` if it is one or is the JSON of one, and otherwise None."""
    if isinstance(raw, dict) and "candidates" in raw:
        return Proposal.model_validate(raw)
    return raw if isinstance(raw, Proposal) else None


class CrosswordResult(Result):
    answer: list[str] | None = None
    words: dict[str, str] = Field(default_factory=dict)
    warm_start: dict[str, str] = Field(default_factory=dict)
    doubtful: dict[str, str] = Field(default_factory=dict)
    """The words that a weighted search has low confidence in, or that the model said it doubts."""
    confidence: dict[str, float] = Field(default_factory=dict, repr=False)
    """After a weighted search, the posterior probability of each word."""
    runners_up: Weights = Field(default_factory=dict, repr=False)
    """After a weighted search, the model's next best words for each slot."""
    first_slip: SlipKind | None = Field(default=None, repr=False)
    """Whether the first refused line misread a pattern or misused a word."""
    score: dict[str, float] | None = None
    """The scores `words`, `letters` and `games`, if the puzzle came with its solution."""

    def drawing(self) -> Drawing:
        drawing = super().drawing()
        facts = [drawing.facts]
        if self.method == WEIGHTED:
            facts.append("searched by code")
        if self.doubtful:
            facts.append("doubts " + ", ".join(map(" ".join, self.doubtful.items())))
        return drawing._replace(facts=" · ".join(facts))

    def cells(self) -> list[list[Cell]]:
        through: dict[Square, list[str]] = {}
        for name, slot in slots_of(self.problem["grid"]).items():
            if name in self.words:
                for square in slot.squares:
                    through.setdefault(square, []).append(name)
        return [
            [self._cell(letter, through.get((r, c), [])) for c, letter in enumerate(row)]
            for r, row in enumerate(self.answer or self.problem["grid"])
        ]

    def _cell(self, letter: str, slots: list[str]) -> Cell:
        """Return how to draw a square. `slots` names the filled slots that pass through it."""
        rated = [name for name in slots if name in self.confidence]
        return Cell(
            letter,
            warm=any(self.warm_start.get(name) == self.words[name] for name in slots),
            confidence=max((self.confidence[name] for name in rated), default=None),
            note="\n".join(map(self._rating, rated)),
            is_doubtful=bool(slots) and all(name in self.doubtful for name in slots),
        )

    def _rating(self, name: str) -> str:
        """Format a slot's word and its next best alternatives, each with its probability."""
        ranked = {self.words[name]: self.confidence[name]} | self.runners_up.get(name, {})
        return f"{name}: " + ", ".join(f"{word} {share:.0%}" for word, share in ranked.items())
