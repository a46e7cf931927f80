"""Combining the slots of a grid by belief propagation, and filling it.

Each slot tells the slots that cross it which letters it expects in their shared squares. They
update their own posteriors, and reply. After a few sweeps, a word that fits its crossings has risen
and one that clashes has fallen, however the model ranked them. This is the method of the Berkeley
Crossword Solver (Wallace et al., arXiv 2205.09665).

The likeliest words of different slots may still disagree. So the fill enters the surest words,
propagates their letters as certain, and repeats.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from aot_chain.paper.crossword.puzzle import BLANK, Puzzle, Square
from aot_chain.paper.crossword.weighted.mixture import Mixture, Posterior

_MOST_SWEEPS = 16
_DAMPING = 0.5
"""The share of the old message in each update. Without it, the beliefs of a grid oscillate."""
_HURRIED_SWEEPS = 3
_SETTLED_CHANGE = 0.01
"""A slot is updated again only if the evidence for some letter has changed by this much."""
_LEAST_BELIEF = 1e-7
"""The probability that is added to every letter, so that no slot rules a letter out entirely."""
_SURE_WORD = 0.9
"""Words that are at least this likely are entered together."""
_FILL_STEPS = 10
"""If no word is sure, each step enters the likeliest tenth of the rest, or at least one word."""
_PLAUSIBLE_WORD = 0.02
"""A slot with no word this likely is filled letter by letter."""


class Place(NamedTuple):
    """The position of a square within one of the slots that pass through it."""

    slot: str
    position: int


class Beliefs:
    """The posterior of every slot, given its own candidates and those of the slots around it."""

    def __init__(self, puzzle: Puzzle, mixtures: Mapping[str, Mixture], hurried: bool) -> None:
        """Start with no evidence but the given letters.

        `mixtures` holds the prior distribution of each slot that needs a word. `hurried` means that
        time has run out, so `propagate` makes only a few passes over the grid.
        """
        self._hurried = hurried
        self._mixtures = mixtures
        self._slots = {name: slot for name, slot in puzzle.slots.items() if name in mixtures}
        self._evidence = {name: m.alphabet.uniform(m.length) for name, m in mixtures.items()}
        self._posteriors: dict[str, Posterior] = {}
        self._places: dict[Square, list[Place]] = defaultdict(list)
        for name, slot in self._slots.items():
            for position, square in enumerate(slot.squares):
                self._places[square].append(Place(name, position))
        self._entered: dict[Square, str] = {}
        for row, column in self._places:
            given = puzzle.grid[row][column]
            if given != BLANK:
                self._enter((row, column), given)

    def posterior(self, name: str) -> Posterior:
        if name not in self._posteriors:
            self._posteriors[name] = Posterior(self._mixtures[name], self._evidence[name])
        return self._posteriors[name]

    def propagate(self, changed: Iterable[str] | None = None) -> None:
        """Exchange letter probabilities between crossing slots until they stop changing.

        It starts from the slots named in `changed`, or from all slots if that is None. The number
        of passes over the grid is limited.
        """
        pending = set(self._slots if changed is None else changed)
        for _ in range(_HURRIED_SWEEPS if self._hurried else _MOST_SWEEPS):
            for name in self._slots:
                if name in pending:
                    pending.discard(name)
                    pending |= self._send_from(name)
            if not pending:
                break

    def _send_from(self, name: str) -> set[str]:
        """Send a slot's letter probabilities to the slots that cross it.

        Returns the slots to update again: both slots at each crossing where the probabilities still
        changed noticeably.
        """
        unsettled = set()
        messages = self.posterior(name).messages()
        messages += _LEAST_BELIEF * (self._mixtures[name].alphabet.frequencies > 0)
        for square, message in zip(self._slots[name].squares, messages, strict=True):
            for other, position in self._places[square]:
                if other == name or square in self._entered:
                    continue
                evidence = self._evidence[other][position]
                if np.abs(message - evidence).max() > _SETTLED_CHANGE:
                    unsettled |= {name, other}
                evidence += (1 - _DAMPING) * (message - evidence)
                self._posteriors.pop(other, None)
        return unsettled

    def _enter(self, square: Square, letter: str) -> set[str]:
        """Make a square's letter certain, and return the slots that pass through it."""
        self._entered[square] = letter
        for name, position in self._places[square]:
            self._evidence[name][position] = self._mixtures[name].alphabet.certain(letter)
            self._posteriors.pop(name, None)
        return {place.slot for place in self._places[square]}

    def likely_letters(self, least: float = 0) -> dict[Square, str]:
        """Return the likeliest letter of each square, unless its probability is below `least`."""
        found = dict(self._entered)
        for name, slot in self._slots.items():
            if all(square in found for square in slot.squares):
                continue
            letters = self._mixtures[name].alphabet.letters
            beliefs = self.posterior(name).messages() * self._evidence[name]
            for square, belief in zip(slot.squares, beliefs, strict=True):
                if belief.max() >= least * belief.sum():
                    found.setdefault(square, letters[belief.argmax()])
        return found

    def fill(self) -> dict[Square, str]:
        """Choose words, the likeliest first, and return a letter for each square of their slots.

        A slot with no plausible word gets its likeliest letters. This changes the beliefs, which
        treat the chosen words as certain from then on.
        """
        remaining = list(self._slots)
        while remaining:
            remaining.sort(key=lambda name: -round(self.posterior(name).best_word[1], 6))
            ranked = [(name, *self.posterior(name).best_word) for name in remaining]
            sure = [entry for entry in ranked if entry[2] >= _SURE_WORD]
            if not sure:
                sure = ranked[: max(len(ranked) // _FILL_STEPS, 1)]
            sure = [entry for entry in sure if entry[2] >= _PLAUSIBLE_WORD]
            if not sure:
                break
            changed: set[str] = set()
            for rank, (name, word, _) in enumerate(sure):
                letters = dict(zip(self._slots[name].squares, word, strict=True))
                fits = all(
                    self._entered.get(at, letter) == letter for at, letter in letters.items()
                )
                if fits:
                    for square, letter in letters.items():
                        changed |= self._enter(square, letter)
                # A word that clashes with one of this batch gets another turn, with that evidence.
                if fits or rank == 0:
                    remaining.remove(name)
            if not self._hurried:
                self.propagate(changed.intersection(remaining))
        return self.likely_letters()
