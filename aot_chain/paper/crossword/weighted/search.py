"""The weighted crossword search, in which code searches among the model's candidates.

The problem: a small model knows the words, but it cannot count letters or track a grid in text.

The idea: the model only answers clues, one at a time, and we read its token probabilities. The
crossings then decide what it is asked next.

1. Ask for the first token of every answer, and finish each clue's likeliest few (`candidates.py`).
2. Weigh every word and unfinished prefix by how well it fits its crossings (`mixture.py` and
   `beliefs.py`).
3. Extend the prefixes that now look best by one token (`solver.py`), and go back to step 2.
4. When nothing is worth asking, or the budget ends, fill the grid with the likeliest words.

Suppose that the model answers "Tree remains (5)" with "trunk" or "roots", and gives the token "st"
only 2%. The crossing words begin with s and t, so "st" becomes the likeliest prefix of that slot.
We ask what follows it, and the model says "ump".

The constants in this package were chosen on development puzzles, which `docs/results.md` names.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from aot_chain import templates
from aot_chain.effects import Emit, OutOfTime, Program, Run
from aot_chain.paper.crossword import notation
from aot_chain.paper.crossword.puzzle import BLANK, Predictions, Puzzle, letters, matches
from aot_chain.paper.crossword.weighted.solver import Ask, Fill, Solver
from aot_chain.result import Failure
from aot_chain.search import prediction
from aot_chain.search.call import AnswerPrefix, Prediction
from aot_chain.search.session import Session
from aot_chain.text import estimate_tokens

T = TypeVar("T")

_OPENING_ROUNDS = 2
_OPENING_PREFIXES = 2
_OPENING_SHARE = 0.1
"""Before crossings are used, a prefix is extended only if its probability is above this."""
_MOST_ROUNDS = 30
_PREFIXES_PER_ROUND = 6
_LEAST_SHARE = 0.003
"""In later rounds, a prefix is extended only if its posterior probability is above this."""
_ASKS_PER_CLUE = 40
"""The search stops after this many requests per clue on average. Easy puzzles need about four."""
_SECONDS_PER_CLUE = 10
"""The seconds that each clue adds to the default time limit."""
_TRIAL_CLUES = 3
"""A server that reports no probabilities for this many clues is assumed not to support them."""

_USERS_WORD = 100.0
"""The weight of a word that the user chose. Only strong crossings can overrule it."""
_OTHER_CANDIDATE = 0.2
"""The weight of a candidate that came with no probability."""
_RUNNERS_UP = 3


class WeightedSearch:
    """Fills one crossword by combining the model's token probabilities with the crossings.

    `shots` is the number of example clues in the prompt, or None for all of them. `propose` and
    `search` raise `CannotPredict` if the model reports no token probabilities.
    """

    def __init__(self, session: Session, puzzle: Puzzle, shots: int | None) -> None:
        self._session = session
        self._puzzle = puzzle
        self.solver = Solver(puzzle)
        self.failure: Failure | None = None
        """Why the search stopped early, if it did."""

        examples = templates.text("crossword_clue_examples").splitlines()[:shots]
        lines = [templates.text("crossword_clue_heading"), "", *examples]
        self._preamble = "".join(f"{line}\n" for line in lines)
        self._questions = {
            name: templates.fill(
                "crossword_clue", clue=puzzle.clues[name], length=len(found.pattern)
            )
            for name, found in self.solver.candidates.items()
            if puzzle.clues[name] != templates.text("crossword_no_clue")
        }
        self._room = sum(map(estimate_tokens, self._questions.values())) * 3 // 2
        self.users_words = self._load_proposal()

    def _load_proposal(self) -> dict[str, str]:
        """Give the solver any candidates and probabilities that the puzzle has from a `Proposal`.

        Returns the starting words that the user supplied or changed, by slot name.
        """
        puzzle = self._puzzle
        # The first stage's own warm start is no new evidence. Only a change to it is.
        words = (puzzle.words or {}).items()
        chosen = {name: word for name, word in words if puzzle.picked.get(name) != word}
        for name, found in self.solver.candidates.items():
            listed = list(map(letters, puzzle.candidates.get(name, [])))
            weighed = puzzle.weights.get(name, {})
            found.removed = weighed.keys() - listed
            for text, tokens in puzzle.predictions.get(self._key(name), {}).items():
                found.learn(text, tokens)
            for word in listed:
                if word not in weighed and matches(found.pattern, word):
                    found.suggest(word, _OTHER_CANDIDATE)
            if name in chosen:
                found.suggest(chosen[name], _USERS_WORD)
        return chosen

    def _key(self, name: str) -> str:
        """Return a slot's key in `Predictions`: its name and its question.

        The key includes the question so that the model is asked again if the user edits the clue.
        """
        return f"{name} {self._questions.get(name, '')}"

    def predictions(self) -> Predictions:
        """Return every token probability reported so far, in the form that a `Proposal` stores."""
        return {
            self._key(name): found.predictions for name, found in self.solver.candidates.items()
        }

    def propose(self) -> Program[None]:
        """Ask for the first token of each clue's answer, and extend the likeliest prefixes.

        Crossings are ignored, and a clue that has already been asked gets no first request.
        """
        candidates = self.solver.candidates
        asks = [Ask(name, "") for name in self._questions if not candidates[name].predictions]
        trial = asks[:_TRIAL_CLUES]
        yield from self._ask(trial)
        if trial and not self._has_listed_tokens() and not self.failure:
            raise prediction.CannotPredict("the server listed no tokens")

        most_asks = _ASKS_PER_CLUE * len(self._questions)
        seconds = _SECONDS_PER_CLUE * len(self._questions)
        self._session.extend_defaults(most_asks, most_asks, seconds)
        for first in range(len(trial), len(asks), prediction.BATCH):
            if not self.failure:
                yield Emit(f"Read {first} of {len(asks)} clues.\n")
            yield from self._ask(asks[first : first + prediction.BATCH])

        if not asks:
            return
        for _ in range(_OPENING_ROUNDS):
            choose = partial(self.solver.asks_by_clue, _OPENING_PREFIXES, _OPENING_SHARE)
            planned = yield from self._plan(choose)
            yield from self._ask(planned or [])

    def search(self) -> Program[Fill]:
        """Run the whole search, and return the filled grid.

        Each round asks the model to extend the prefixes that the crossings favour, and emits the
        grid if it has changed.
        """
        yield from self.propose()
        shown = self._puzzle.grid
        for number in range(1, _MOST_ROUNDS + 1):
            choose = partial(self.solver.next_round, _PREFIXES_PER_ROUND, _LEAST_SHARE)
            planned = yield from self._plan(choose)
            if planned is None:
                break
            asks, rows = planned
            if rows != shown:
                shown = rows
                yield Emit(self._progress(number, rows))
            asked = sum(len(found.predictions) for found in self.solver.candidates.values())
            asks = asks[: max(_ASKS_PER_CLUE * len(self._questions) - asked, 0)]
            if not asks:
                break
            yield from self._ask(asks)

        hurried = self.failure is not None and self.failure.code == "out_of_time"
        fill = yield from self.conclude(partial(self.solver.fill, _RUNNERS_UP, hurried))
        if self.failure:
            yield Emit(f"The search stopped early: {self.failure.message}.\n")
        yield Emit("".join(f"{line}\n" for line in notation.answer(fill.rows)))
        return fill

    def _has_listed_tokens(self) -> bool:
        return any(any(found.predictions.values()) for found in self.solver.candidates.values())

    def _progress(self, number: int, rows: list[str]) -> str:
        blanks = "".join(self._puzzle.grid).count(BLANK)
        filled = blanks - "".join(rows).count(BLANK)
        lines = [f"Round {number}: {filled} of {blanks} squares", *map(notation.spaced, rows), ""]
        return "".join(f"{line}\n" for line in lines)

    def _ask(self, asks: Sequence[Ask]) -> Program[None]:
        """Ask the model for the tokens that may follow each prefix, and give them to the solver.

        If the budget ends or a call fails, this sets `self.failure` and stops early.
        """
        while asks and not self.failure:
            batch = asks[: prediction.batch_size(self._session)]
            asks = asks[len(batch) :]
            prefixes = [AnswerPrefix(self._questions[ask.slot], ask.text) for ask in batch]
            request = Prediction(self._preamble, prefixes, self._room)
            try:
                outcome = yield from prediction.predict(self._session, request)
            except prediction.CannotPredict as error:
                if not self._has_listed_tokens():
                    raise
                outcome = Failure("server_error", str(error))
            if isinstance(outcome, Failure):
                self.failure = outcome
            else:
                for ask, tokens in zip(batch, outcome, strict=True):
                    self.solver.candidates[ask.slot].learn(ask.text, tokens)

    def _plan(self, work: Callable[[], T]) -> Program[T | None]:
        """Run `work`, which decides what to ask next, off the event loop, and return its result.

        Returns None if the search has failed or has run out of time.
        """
        if not self.failure and self._session.seconds_left <= 0:
            self.failure = self._session.out_of_time()
        if self.failure:
            return None
        try:
            plan: T = yield Run(work)
        except OutOfTime:
            self.failure = self._session.out_of_time()
            return None
        return plan

    def conclude(self, work: Callable[[], T]) -> Program[T]:
        """Run `work` off the event loop and return its result. If time is up, run it directly."""
        if self._session.seconds_left > 0:
            with suppress(OutOfTime):
                value: T = yield Run(work)
                return value
        return work()
