"""The prompt of every method for a crossword."""

from functools import cache

from aot_chain import templates
from aot_chain.builtin.crossword import examples, notation
from aot_chain.builtin.crossword.puzzle import Board, Puzzle
from aot_chain.calls.prompt import Prompt


def propose(puzzle: Puzzle) -> Prompt:
    example = examples.load()[0]
    reply = "\n".join(f"{name}: {', '.join(words)}" for name, words in example.candidates.items())
    shown = ((notation.request(example.puzzle), reply),)
    return Prompt(templates.text("crossword_propose"), notation.request(puzzle), shown)


def _search_request(puzzle: Puzzle) -> str:
    return f"{notation.request(puzzle)}\n{notation.board_line(Board(puzzle, puzzle.words))}"


@cache
def _searches() -> tuple[tuple[str, str], ...]:
    return tuple((_search_request(e.puzzle), examples.search(e)) for e in examples.load())


def search(puzzle: Puzzle, shots: int) -> Prompt:
    return Prompt(templates.text("crossword_search"), _search_request(puzzle), _searches()[:shots])


def direct(puzzle: Puzzle, reasoning: bool, shots: int) -> Prompt:
    method = "First answer each clue on a line of its own." if reasoning else "Show no working."
    shown = tuple(
        (notation.request(e.puzzle), examples.direct(e, reasoning)) for e in examples.load()[:shots]
    )
    return Prompt(
        templates.fill("crossword_direct", method=method), notation.request(puzzle), shown
    )
