"""Worked crossword searches, written by running a search on puzzles of our own."""

import tomllib
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from aot_chain.builtin.crossword import notation
from aot_chain.builtin.crossword.puzzle import BLANK, Board, Puzzle


class Worked(NamedTuple):
    puzzle: Puzzle
    candidates: dict[str, list[str]]


@cache
def load() -> list[Worked]:
    data = tomllib.loads(files(__package__).joinpath("examples.toml").read_text(encoding="utf-8"))
    examples = []
    for entry in data["puzzle"]:
        slots = entry["slots"]
        puzzle = Puzzle(
            grid=[BLANK * 5] * 5,
            clues={name: clue for name, (clue, _) in slots.items()},
            words=entry["warm"],
            solution=entry["solution"].split(),
        )
        examples.append(Worked(puzzle, {name: words.split() for name, (_, words) in slots.items()}))
    return examples


def _sole_obstacle(board: Board, name: str, word: str) -> str | None:
    """The one placed word without which a candidate would fit."""
    for other in board.words:
        rest = {n: w for n, w in board.words.items() if n != other}
        if Board(board.puzzle, rest).fits(name, word):
            return other
    return None


def search(example: Worked) -> str:
    """Take the best-known slot; place what fits; take back a word that alone is in the way."""
    board = Board(example.puzzle, example.puzzle.words)
    lines: list[str] = []
    passed: set[str] = set()
    withdrawn: set[str] = set()
    while todo := [name for name in board.open if name not in passed]:
        name = min(todo, key=lambda name: board.pattern(name).count(BLANK))
        words = [word for word in example.candidates[name] if word not in withdrawn][:3]
        lines += [notation.focus(board, name), f"Candidates: {', '.join(words)}"]
        for word in words:
            lines.append(notation.trial(word, board.fits(name, word)))
            if board.fits(name, word):
                break
        else:
            word = words[0]
            if not (obstacle := _sole_obstacle(board, name, word)):
                lines.append("Nothing fits, so this slot stays open.")
                passed.add(name)
                continue
            withdrawn.add(board.words[obstacle])
            lines.append(
                f"Take back {obstacle}: only {board.words.pop(obstacle)} is in the way of {word}."
            )
        board.words[name] = word
        lines += [notation.place(name, word), notation.board_line(board)]
    return "\n".join(lines + notation.answer(board.rows()))


def direct(example: Worked, reasoning: bool) -> str:
    assert example.puzzle.solution
    solved = Board(example.puzzle.model_copy(update={"grid": example.puzzle.solution}))
    clues = example.puzzle.clues.items() if reasoning else ()
    thoughts = [f"{name}. {clue}: {solved.pattern(name)}" for name, clue in clues]
    return "\n".join(thoughts + notation.answer(example.puzzle.solution))
