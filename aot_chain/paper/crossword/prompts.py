"""The crossword prompts: for proposing candidate words, for the search, and for the baselines."""

from functools import cache

from aot_chain import templates
from aot_chain.paper.crossword import describing, examples
from aot_chain.paper.crossword.checker import MAX_VISITS
from aot_chain.paper.crossword.puzzle import Puzzle
from aot_chain.search.prompt import Prompt


def propose(puzzle: Puzzle) -> Prompt:
    """Return the prompt that asks for candidate words for every clue, with one worked example."""
    example = examples.load()[0]
    reply = "\n".join(f"{name}: {', '.join(words)}" for name, words in example.candidates.items())
    shown = ((describing.unsolved(example.puzzle), reply),)
    return Prompt(templates.text("crossword_propose"), describing.unsolved(puzzle), shown)


def _instruction(name: str, **fields: object) -> str:
    return templates.fill(name, legend=templates.text("crossword_legend"), **fields)


@cache
def _worked_searches(wording: templates.Wording) -> tuple[tuple[str, str], ...]:
    """Return the request and the reply of each worked example of a search.

    `wording` is the set of prompt templates in use. It serves only as the cache key, so that the
    examples are written again when the templates change.
    """
    return tuple((describing.search_request(e.puzzle), examples.search(e)) for e in examples.load())


def search(puzzle: Puzzle, shots: int) -> Prompt:
    instruction = _instruction("crossword_search", visits=MAX_VISITS)
    return Prompt(
        instruction,
        describing.search_request(puzzle),
        _worked_searches(templates.current())[:shots],
    )


def direct(puzzle: Puzzle, reasoning: bool, shots: int) -> Prompt:
    """Return the input-output prompt or, with `reasoning`, the chain-of-thought prompt."""
    method = templates.text("crossword_cot" if reasoning else "no_working")
    shown = tuple(
        (describing.unsolved(e.puzzle), examples.direct(e, reasoning))
        for e in examples.load()[:shots]
    )
    return Prompt(
        _instruction("crossword_direct", method=method), describing.unsolved(puzzle), shown
    )
