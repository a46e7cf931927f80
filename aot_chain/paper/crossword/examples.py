"""The worked examples in crossword prompts.

They are written by running a simple search on the puzzles in `examples.toml`.
"""

import re
import tomllib
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from aot_chain import templates
from aot_chain.paper.crossword import notation
from aot_chain.paper.crossword.puzzle import BLANK, Board, Puzzle


class Worked(NamedTuple):
    """An example puzzle, with the candidate words and the right answer for each slot."""

    puzzle: Puzzle
    candidates: dict[str, list[str]]
    answers: dict[str, str]
    doubts: dict[str, str]
    """Why an answer is uncertain, for each slot whose answer is known only from crossing words."""


@cache
def load() -> list[Worked]:
    data = tomllib.loads(files(__package__).joinpath("examples.toml").read_text(encoding="utf-8"))
    examples = []
    for entry in data["puzzle"]:
        slots = entry["slots"]
        solution = entry["solution"].split()
        candidates = {name: words.split() for name, (_, words) in slots.items()}
        puzzle = Puzzle(
            grid=[re.sub(r"\w", BLANK, row) for row in solution],
            clues={name: clue for name, (clue, _) in slots.items()},
            words=entry.get("warm", {}),
            candidates=candidates if "warm" in entry else {},
            solution=solution,
        )
        examples.append(
            Worked(puzzle, candidates, puzzle.words_in(solution), entry.get("doubts", {}))
        )
    return examples


def search(example: Worked) -> str:
    """Return the text of a worked search that solves an example puzzle.

    Each step takes the slot with the largest share of known letters, places a word in it, and
    restates the known letters of the slots that this changes.
    """
    board = Board(example.puzzle, example.puzzle.words)
    withdrawn: set[str] = set()
    lines: list[str] = []

    def difficulty(name: str) -> tuple[bool, float]:
        pattern = board.pattern(name)
        return name in example.doubts and BLANK in pattern, pattern.count(BLANK) / len(pattern)

    while board.open:
        before = {name: board.pattern(name) for name in board.open}
        name = min(board.open, key=difficulty)
        lines += [notation.heading(board, name), *_fill(example, board, name, withdrawn)]
        if changed := [n for n in board.open if board.pattern(n) != before.get(n)]:
            lines.append(notation.changed(board, changed))
    return "\n".join(lines + notation.answer(board.rows()))


def _fill(example: Worked, board: Board, name: str, withdrawn: set[str]) -> Iterator[str]:
    """Place a word in the slot `name`, and yield the example's lines for trying and placing it.

    The first candidate that fits is placed, ignoring those in `withdrawn`. If none fits, the right
    answer is placed instead: either the known letters suggest it, or the words that conflict with
    it are taken back and added to `withdrawn`.
    """
    word = example.answers[name]
    doubt = example.doubts.get(name, "")
    for candidate in [c for c in example.candidates[name] if c not in withdrawn]:
        yield notation.trial(candidate, board.fits(name, candidate))
        if board.fits(name, candidate):
            word = candidate
            break
    else:
        if board.fits(name, word) and not doubt:
            yield templates.fill("crossword_suggested", word=word)
            yield notation.trial(word, True)
        for other in board.in_the_way(name, word):
            obstacle = board.words.pop(other)
            withdrawn.add(obstacle)
            why = templates.fill("crossword_in_the_way", obstacle=obstacle, word=word)
            yield notation.take_back(other, why)
    board.words[name] = word
    yield notation.place(name, word, doubt)


def direct(example: Worked, reasoning: bool) -> str:
    """Return an example reply without a search: the solved grid.

    With `reasoning`, each clue is first answered on a line of its own.
    """
    assert example.puzzle.solution
    lines = []
    if reasoning:
        for name, clue in example.puzzle.clues.items():
            lines.append(f"{name}. {clue}: {example.answers[name]}")
    return "\n".join(lines + notation.answer(example.puzzle.solution))
