"""Using the weighted search to propose a crossword's words or to fill its grid."""

from functools import partial
from typing import Any

from aot_chain.effects import Program
from aot_chain.paper.crossword import warm_start
from aot_chain.paper.crossword.puzzle import Puzzle, score
from aot_chain.paper.crossword.results import WEIGHTED, CrosswordResult, Proposal
from aot_chain.paper.crossword.weighted.search import WeightedSearch
from aot_chain.paper.crossword.weighted.solver import Fill
from aot_chain.result import Failure, Result, Status
from aot_chain.search.session import Session
from aot_chain.search.signals import emit
from aot_chain.tree import ROOT, Tree

_DOUBTFUL = 0.9
"""A word with less confidence than this is listed as doubtful."""
_DRAWN_RUNNER_UP = 0.01
"""The result's tree shows the alternatives to a chosen word that are at least this likely."""
_NO_CANDIDATES = Failure("no_answer", "the model proposed no word that fits the grid")


def propose(session: Session, puzzle: Puzzle) -> Program[Proposal]:
    """Return each clue's likeliest words by token probability, and words to start a search from.

    Each clue is asked alone, without its crossings. If the puzzle already has starting words, they
    are kept.
    """
    search = WeightedSearch(session, puzzle.model_copy(update={"words": None}), shots=None)
    yield from search.propose()
    rank = partial(search.solver.words_by_clue, warm_start.CANDIDATES)
    weights = yield from search.conclude(rank)
    candidates = {name: list(weights.get(name, ())) for name in puzzle.slots}
    picked = {} if puzzle.words else warm_start.choose(puzzle, candidates)
    return Proposal(
        puzzle=puzzle,
        candidates=candidates,
        words=puzzle.words or picked,
        picked=picked,
        weights=weights,
        predictions=search.predictions(),
        failure=search.failure,
    )


def solve(session: Session, puzzle: Puzzle, dumped: Any, shots: int | None) -> Program[Result]:
    """Fill the grid by a search in code over the model's token probabilities.

    `dumped` is the puzzle as plain data, for `Result.problem`. `shots` is the number of example
    clues in the prompt, or None for all of them.
    """
    search = WeightedSearch(session, puzzle, shots)
    fill = yield from search.search()
    words = puzzle.words_in(fill.rows)
    tree = _tree(words, fill)
    yield from emit(session, tree)

    status: Status = "partial"
    failure = search.failure
    if puzzle.is_filled(fill.rows):
        status = "unverified"
    elif fill.rows == puzzle.grid:
        status = "failed"
        failure = failure or _NO_CANDIDATES
    tree.mark_path(tree.latest, "open" if status == "failed" else "solution")
    return CrosswordResult(
        task="crossword",
        problem=dumped,
        answer=None if status == "failed" else fill.rows,
        status=status,
        failure=failure,
        method=WEIGHTED,
        picked_by="search",
        tree=tree.nodes,
        words=words,
        warm_start=search.users_words,
        doubtful={name: word for name, word in words.items() if fill.confidence[name] < _DOUBTFUL},
        confidence=fill.confidence,
        runners_up=fill.runners_up,
        score=score(fill.rows, puzzle.solution) if puzzle.solution else None,
    )


def _tree(words: dict[str, str], fill: Fill) -> Tree:
    """Return a tree to display: one path through the words, the most confident first.

    The next best words for each slot are shown beside the chosen word, as dead ends.
    """
    tree = Tree("weighted search")
    parent = ROOT
    for name in sorted(words, key=lambda name: -fill.confidence[name]):
        for word, probability in fill.runners_up.get(name, {}).items():
            if probability >= _DRAWN_RUNNER_UP:
                tree.add(parent, f"{name}: {word} ({probability:.0%})")
        parent = tree.add(parent, f"{name}: {words[name]} ({fill.confidence[name]:.0%})")
    return tree
