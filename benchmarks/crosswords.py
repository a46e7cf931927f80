"""Measures a real model on crosswords, with the weighted search, its controls and the baselines.

A set is `paper` for the paper's 20 test games, `everyday` for the last 30 puzzles of
`$AOT_DATA_DIR/crosswords/everyday.jsonl`, or the path of a folder of `.puz` files. Two more sets
show how the cost grows with the grid: `apart` is the first 14 everyday puzzles, and `joined` is the
same puzzles in one large grid.
"""

import json
import os
import resource
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Any
from unittest import mock

from aot_chain import AoTRunnable, Budget, CoTRunnable, CrosswordParser, ProposeWords
from aot_chain.evaluation import datasets
from aot_chain.evaluation.metrics import interval
from aot_chain.evaluation.tables import Table
from aot_chain.models.resolve import resolve
from aot_chain.paper.crossword.puzzle import BLANK, BLOCK, Puzzle, read_slot, slots_of
from aot_chain.paper.crossword.task import TASK
from aot_chain.paper.crossword.weighted import word_list
from benchmarks.runner import Benchmark, Row, Run, count_cell, grouped, mean_cell, spending

DEVELOPMENT_PUZZLES = 20
"""The first everyday puzzles are for development, so the `everyday` set leaves them out."""
JOINED_PUZZLES = 14


def load(name: str) -> list[Puzzle]:
    """Return the puzzles of a set, with their solutions."""
    if name == "paper":
        items = datasets.load(TASK, None).items
        return [item.problem.model_copy(update={"solution": item.gold}) for item in items]
    if name == "everyday":
        return everyday()[DEVELOPMENT_PUZZLES:]
    if name == "apart":
        return everyday()[:JOINED_PUZZLES]
    if name == "joined":
        return [joined(everyday()[:JOINED_PUZZLES])]
    return [emptied(TASK.problem(file)) for file in sorted(Path(name).glob("*.puz"))]


def everyday() -> list[Puzzle]:
    file = Path(os.environ["AOT_DATA_DIR"], "crosswords", "everyday.jsonl")
    rows = [json.loads(line) for line in file.read_text(encoding="utf-8").splitlines()]
    fields = ("grid", "across", "down", "solution")
    return [TASK.problem({field: row[field] for field in fields}) for row in rows]


def joined(minis: list[Puzzle]) -> Puzzle:
    """Return one puzzle that holds the given 5x5 puzzles, two to a row, with blocks between."""
    solution = []
    for left, right in zip(minis[::2], minis[1::2], strict=True):
        solution += map(BLOCK.join, zip(left.solution, right.solution, strict=True))
        solution.append(BLOCK * len(solution[0]))
    clue_at = {}  # By the slot's direction, which starts its name, and by its first square.
    for number, mini in enumerate(minis):
        top = number // 2 * 6
        left_edge = number % 2 * 6
        for name, slot in mini.slots.items():
            row, column = slot.squares[0]
            clue_at[name[0], (top + row, left_edge + column)] = mini.clues[name]
    clues = {name: clue_at[name[0], slot.squares[0]] for name, slot in slots_of(solution).items()}
    return emptied(Puzzle(grid=solution, clues=clues, solution=solution))


def emptied(puzzle: Puzzle) -> Puzzle:
    """Remove the letters that someone has already entered in a puzzle file."""
    grid = ["".join(BLOCK if c == BLOCK else BLANK for c in row) for row in puzzle.grid]
    return puzzle.model_copy(update={"grid": grid})


def solve(kind: Any, model: str, budget: Budget, puzzle: Puzzle, **settings: Any) -> Row:
    """Solve a puzzle with the method class `kind`, and return its scores and what it spent."""
    chain = kind("crossword", model, budget=budget, **settings) | CrosswordParser(strict=False)
    result = chain.invoke(puzzle)
    answers = puzzle.words_in(puzzle.solution or [])
    # Each word's confidence is stored with whether the word is right, to measure calibration.
    rated = [
        [confidence, result.words[name] == answers[name]]
        for name, confidence in result.confidence.items()
    ]
    failure = result.failure.code if result.failure else None
    details = {"ran": result.method, "failure": failure, "confidence": rated}
    return result.score | spending(result) | details


@contextmanager
def no_word_list() -> Iterator[None]:
    """Make the weighted search's word list empty inside this block."""
    word_list.of_length.cache_clear()
    with mock.patch.object(word_list, "_by_length", dict):
        yield
    word_list.of_length.cache_clear()


def without_word_list(model: str, budget: Budget, puzzle: Puzzle) -> Row:
    with no_word_list():
        return solve(AoTRunnable, model, budget, puzzle)


def with_shuffled_clues(model: str, budget: Budget, puzzle: Puzzle) -> Row:
    """Solve a puzzle in which each slot has another slot's clue, so that only the grid can help."""
    names = list(puzzle.clues)
    Random(0).shuffle(names)
    donors = names[1:] + names[:1]
    clues = {name: puzzle.clues[donor] for name, donor in zip(names, donors, strict=True)}
    return solve(AoTRunnable, model, budget, puzzle.model_copy(update={"clues": clues}))


def top_candidates(model: str, budget: Budget, puzzle: Puzzle) -> Row:
    """Score the model's best candidate for each clue with no search, even where two words clash."""
    proposal = ProposeWords(model, budget=budget).invoke(puzzle)
    words = []
    letters = []
    for name, slot in puzzle.slots.items():
        answer = read_slot(puzzle.solution or [], slot)
        guess = next(iter(proposal.candidates[name]), BLANK * len(answer))
        words.append(guess == answer)
        letters += [guessed == right for guessed, right in zip(guess, answer, strict=True)]
    scores = {"words": fmean(words), "letters": fmean(letters), "games": float(all(words))}
    return scores | spending(proposal)


METHODS: dict[str, Callable[[str, Budget, Puzzle], Row]] = {
    "weighted": partial(solve, AoTRunnable),
    "no-word-list": without_word_list,
    "top-candidate": top_candidates,
    "shuffled-clues": with_shuffled_clues,
    "in-context": partial(solve, AoTRunnable, search="in_context"),
    "cot": partial(solve, CoTRunnable),
}


class Crosswords(Benchmark):
    sets = ("paper",)
    methods = ("weighted", "cot")

    def items(self, name: str, split: str) -> list[Puzzle]:
        return load(name)

    def measure(self, run: Run) -> Row:
        model = run.options.model
        resolve(model, "crossword")  # Load the weights first, so that it is not timed.
        began = time.monotonic()
        row = METHODS[run.method](model, run.options.budget(), run.item)
        return row | {
            "clues": len(run.item.clues),
            "seconds": round(time.monotonic() - began, 2),
            "peak_megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
        }

    def tables(self, rows: list[Row]) -> Iterator[Table]:
        header = ["Method", "Words (95% interval)", "Letters", "Games"]
        header += ["Queries", "Read", "Written", "Seconds"]
        for (name, model), set_rows in grouped(rows, "set", "model").items():
            by_method = grouped(set_rows, "method")
            lines = [[method, *_cells(runs)] for method, runs in by_method.items()]
            yield Table(f"Crosswords: {name}, {model}", header, lines)


def _cells(runs: list[Row]) -> list[str]:
    words, low, high = interval([row["words"] for row in runs], (0, 1))
    return [
        f"{words:.1%} ({100 * low:.0f} to {100 * high:.0f})",
        f"{fmean(row['letters'] for row in runs):.1%}",
        count_cell(runs, "games"),
        *(mean_cell(runs, field) for field in ("queries", "read", "written")),
        mean_cell(runs, "seconds", digits=1),
    ]


BENCHMARK = Crosswords()
