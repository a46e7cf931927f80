"""The letters of a puzzle, numbered so that words can be handled as arrays."""

from collections.abc import Iterable
from string import ascii_lowercase

import numpy as np
from numpy.typing import NDArray

Codes = NDArray[np.intp]
"""Words as letter codes, with a row for each letter position and a column for each word."""
Floats = NDArray[np.float64]

WILDCARD = 0
"""The code for a position beyond the end of a prefix, where any letter may follow."""

_ENGLISH_PERCENTAGES = [
    *(8.5, 2.0, 4.0, 3.6, 11.5, 1.4, 2.6, 2.6, 7.8, 0.2, 1.1, 5.5, 3.0),
    *(6.6, 7.0, 3.0, 0.2, 7.2, 7.6, 6.8, 3.5, 1.0, 1.0, 0.3, 1.8, 0.4),
]
"""The approximate frequencies of the letters a to z in dictionary words."""
_OTHER_PERCENTAGE = 2.0


class Alphabet:
    """The letters a to z, which always have the codes 1 to 26, and any others that are in use.

    One more code follows those. It stands for every other character, and has probability 0.
    """

    def __init__(self, others: Iterable[str] = ()) -> None:
        extra = sorted(set(others) - set(ascii_lowercase))
        self.letters = ["", *ascii_lowercase, *extra, ""]
        self.unknown = len(self.letters) - 1
        percentages = np.array([0, *_ENGLISH_PERCENTAGES, *[_OTHER_PERCENTAGE] * len(extra), 0])
        self.frequencies: Floats = percentages / percentages.sum()
        """The prior probability of each letter, used for positions beyond the end of a prefix."""
        self._codes = {ord(letter): code for code, letter in enumerate(self.letters) if letter}

    def code(self, letter: str) -> int:
        return self._codes.get(ord(letter), self.unknown)

    def encode(self, words: NDArray[np.str_]) -> Codes:
        """Convert an array of fixed-width strings to letter codes, with one column per string.

        Positions beyond the end of a short string get the code `WILDCARD`.
        """
        points = words.view(np.uint32).reshape(len(words), words.itemsize // 4)
        table = np.full(max(int(points.max(initial=0)), *self._codes) + 1, self.unknown)
        table[list(self._codes)] = list(self._codes.values())
        table[0] = WILDCARD
        codes: Codes = table[points.T]
        return np.ascontiguousarray(codes)

    def uniform(self, length: int) -> Floats:
        """Return equal probabilities for all letters, in one row for each of `length` squares."""
        evidence = np.ones((length, len(self.letters)))
        evidence[:, [WILDCARD, self.unknown]] = 0
        return evidence / (len(self.letters) - 2)

    def certain(self, letter: str) -> Floats:
        """Return the letter probabilities, indexed by code, of a square that must hold `letter`.

        The other letters keep a tiny probability, so that no total is ever zero.
        """
        evidence: Floats = self.uniform(1)[0] * 1e-9
        evidence[self.code(letter)] = 1
        return evidence
