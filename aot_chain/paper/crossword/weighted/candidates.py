"""What the model has said about one clue, as weighted words and unfinished prefixes.

The model writes an answer one token at a time. We ask for the distribution of the next token
after a prefix, and that replaces the prefix with its continuations. For "Feline pet (3)":

    asked after   the model lists                 we then hold
    ""            " cat" .6, " Cat" .1, " c" .2   prefixes cat .7 and c .2; unlisted .1
    " cat"        newline .9, "s" .1              word cat .63; prefix c .2; unlisted .1

"cats" is dropped because it is too long. Case is folded, and a prefix is continued in the spelling
that the model found likeliest. A prefix of full length becomes a word only once it has been
multiplied by the probability that the answer ends there.
"""

import math
import unicodedata
from dataclasses import dataclass, replace
from functools import lru_cache

from aot_chain.paper.crossword.puzzle import BLANK, letters
from aot_chain.search.call import NextTokens

_JOINERS = frozenset("-'’ ")
"""Characters that may occur inside an answer, as in "ice cream" or "o'er", but fill no square."""
_LIKELY = 1e-4
"""A letter outside a to z is used only if a candidate that is this likely has it."""
_WORTH_ADDING = 0.1
"""The threshold for counting a second tokenization of a prefix that was already extended.

It counts if its probability is above this fraction of the first tokenization's.
"""
_LETTER_SHARE = 0.05
"""The share of the unlisted tokens' total probability that we assume for any one next letter."""


@dataclass
class Prefix:
    """The beginning of an answer, with the probability that the model gives it."""

    text: str
    """The prefix as the model wrote it."""
    letters: str
    """The prefix as it would be entered in the grid."""
    probability: float
    prefilled: int = 0
    """How many of the first letters came from the crossing words, and not from this clue."""


@lru_cache(maxsize=200_000)
def _read_token(token: str) -> str | None:
    """Return the letters that a token adds to an answer, or None if it ends the answer."""
    if not token or not all(c.isalnum() or c in _JOINERS or _is_accent(c) for c in token):
        return None
    return letters(token)


def _is_accent(character: str) -> bool:
    return unicodedata.category(character).startswith("M")


class Candidates:
    """The model's answers to one clue. `pattern` has the slot's given letters and blanks."""

    def __init__(self, pattern: str) -> None:
        self.pattern = pattern
        self.words: dict[str, float] = {}
        self.unfinished: dict[str, Prefix] = {"": Prefix("", "", 1.0)}
        """The prefixes that have not been asked about, by their text in lower case."""
        self.unlisted: dict[str, float] = {}
        """The probability of going on from each prefix with an unlisted token, by its letters."""
        self.predictions: dict[str, NextTokens] = {}
        """The next tokens and log probabilities reported for each prefix, in the order asked."""
        self.letters = set(pattern) - {BLANK}
        """The given letters, and those of the candidates that are at all likely."""
        self.removed: set[str] = set()
        """The words that the user has struck off the model's candidates."""
        self.revision = 0
        """A counter of changes, which tells the solver when to rebuild this slot's arrays."""
        self._asked: dict[str, Prefix] = {}
        self._proposed: dict[str, int] = {}
        """The letters of every prefix seen, mapped to how many of them the crossings supplied."""
        self._has_given_letters = pattern != BLANK * len(pattern)

    def learn(self, text: str, tokens: NextTokens) -> None:
        """Record the model's next `tokens` after the prefix `text`, and extend it by each one.

        The longer prefixes and finished words replace that prefix, and share its probability.
        """
        key = text.lower()
        prefix = self.unfinished.pop(key, None) or self._prefilled(text)
        self.predictions[text] = tokens
        self._asked[key] = replace(prefix, text=text)
        self.revision += 1
        self._extend(prefix, tokens)

    def was_asked(self, text: str) -> bool:
        return text.lower() in self._asked

    def _prefilled(self, text: str) -> Prefix:
        """Return a `Prefix` for text that came from the crossings, and not from the model.

        Its probability is estimated from that of the tokens which the server did not list.
        """
        entered = letters(text)
        known = max((n for n in range(len(entered) + 1) if entered[:n] in self.unlisted), default=0)
        share = _LETTER_SHARE ** (len(entered) - known)
        return Prefix(text, entered, self.unlisted.get(entered[:known], 0) * share, len(entered))

    def _extend(self, prefix: Prefix, tokens: NextTokens) -> None:
        """Share a prefix's probability among the tokens that follow it, and record what is left.

        The server lists only the likeliest tokens. The probability of the rest goes in `unlisted`.
        """
        listed = 0.0
        for token, logprob in tokens:
            share = math.exp(logprob)
            listed += share
            probability = prefix.probability * share
            added = _read_token(token)
            if added is None:
                self._end(prefix, token, probability)
            elif added or not prefix.text or prefix.text[-1] not in _JOINERS:
                text = prefix.text + token
                entered = prefix.letters + added
                self._add(Prefix(text, entered, probability, prefix.prefilled))
        if len(prefix.letters) < len(self.pattern):
            rest = prefix.probability * max(1 - listed, 0)
            self.unlisted[prefix.letters] = self.unlisted.get(prefix.letters, 0) + rest

    def _end(self, prefix: Prefix, token: str, probability: float) -> None:
        """Count a prefix as a finished word, if it fills the slot and `token` adds no letters."""
        if len(prefix.letters) == len(self.pattern) and not letters(token):
            self.words[prefix.letters] = self.words.get(prefix.letters, 0) + probability

    def _add(self, prefix: Prefix) -> None:
        """Record an unfinished prefix that fits the slot, merging it with any of the same text."""
        if not self._fits(prefix) or prefix.letters in self.removed:
            return
        earlier = self._proposed.get(prefix.letters, prefix.prefilled)
        self._proposed[prefix.letters] = min(earlier, prefix.prefilled)
        key = prefix.text.lower()
        if prefix.probability > _LIKELY:
            self.letters.update(prefix.letters)
        if asked := self._asked.get(key):  # Other tokens have spelled this text before.
            if prefix.probability > _WORTH_ADDING * asked.probability:
                self._extend(prefix, self.predictions[asked.text])
        elif known := self.unfinished.get(key):
            if prefix.probability > known.probability:
                known.text = prefix.text
            known.probability += prefix.probability
        else:
            self.unfinished[key] = prefix

    def _fits(self, prefix: Prefix) -> bool:
        spare = len(self.pattern) - len(prefix.letters)
        if spare < 0 or (spare == 0 and prefix.text[-1] in _JOINERS):
            return False
        if not self._has_given_letters:
            return True
        pairs = zip(self.pattern, prefix.letters, strict=False)
        return all(given in (BLANK, letter) for given, letter in pairs)

    def suggest(self, word: str, probability: float) -> None:
        """Add a word that came from the user, or from another model."""
        self.words[word] = self.words.get(word, 0) + probability
        self._proposed[word] = 0
        self.letters.update(word)
        self.revision += 1

    def has_proposed(self, word: str) -> bool:
        """Return whether the model wrote or completed this word, or `suggest` added it."""
        return word in self._proposed

    def supported_places(self, entry: str) -> set[int]:
        """Return the indices in `entry` whose letters were proposed for this clue.

        `entry` is the slot's contents in a filled grid. A letter counts if it is in a proposed
        prefix of `entry`, and was not prefilled from a crossing word.
        """
        places: set[int] = set()
        for length in range(1, len(entry) + 1):
            places.update(range(self._proposed.get(entry[:length], length), length))
        return places
