"""One slot's candidates as a probability distribution over all strings of its length.

A finished word stands for itself. An unfinished prefix stands for every string that begins with
it, and shares its weight among them. Most goes to the matching words of the word list, and the
rest to "prefix, then any letters". So a word that is not on the list can always win.

The crossing slots supply evidence: a distribution over letters for each place. Multiplying a
string's weight by the evidence for its letters gives its posterior.
"""

from functools import cached_property

import numpy as np

from aot_chain.paper.crossword.weighted import word_list
from aot_chain.paper.crossword.weighted.alphabet import WILDCARD, Alphabet, Codes, Floats
from aot_chain.paper.crossword.weighted.candidates import Candidates, Prefix

_FINISHING_CHANCE = 0.4
"""The chance that an unfinished prefix leads to an answer of the right length."""
_FLATTENING = 0.85
"""Probabilities are raised to this power, because the model is overconfident."""
_UNPROPOSED_SHARE = 0.05
"""The weight kept for answers that the model has not thought of, relative to all the others."""
_LISTED_SHARE = 0.9
"""The share of answers that we expect to be on the word list."""
_NEGLIGIBLE = 1e-9


class Mixture:
    """A snapshot of one slot's candidates, as arrays.

    There is a row for each unfinished prefix, for the tokens that the server did not list after
    each prefix, and for each finished word. A last row, the empty prefix, stands for answers that
    the model has not thought of. The English word list has rows of its own.
    """

    def __init__(self, candidates: Candidates, alphabet: Alphabet) -> None:
        self.alphabet = alphabet
        self.length = len(candidates.pattern)
        self.prefixes = list(candidates.unfinished.values())
        unfinished = [(prefix.letters, prefix.probability) for prefix in self.prefixes]
        unfinished += candidates.unlisted.items()
        rows = [*unfinished, *candidates.words.items(), ("", 0.0)]
        self.texts = np.array([text for text, _ in rows], dtype=f"U{self.length}")
        self.codes = alphabet.encode(self.texts)

        weights = np.array([probability for _, probability in rows])
        weights[: len(unfinished)] *= _FINISHING_CHANCE
        weights **= _FLATTENING
        weights[-1] = _UNPROPOSED_SHARE * max(weights.sum(), _NEGLIGIBLE)
        self._share_with_word_list(weights)

    def _share_with_word_list(self, weights: Floats) -> None:
        """Split each candidate's weight between matching dictionary words and arbitrary letters.

        `weights` has one entry for each of `self.texts`. The split follows Bayes' rule.
        """
        self.listed = word_list.of_length(self.length)
        words = self.listed.words
        self.range_starts = np.searchsorted(words, self.texts)
        self.range_ends = np.searchsorted(words, np.char.add(self.texts, "\U0010ffff"))
        matches = self.range_ends - self.range_starts

        frequencies = self.alphabet.frequencies.copy()
        frequencies[[WILDCARD, self.alphabet.unknown]] = 1
        as_letters = (1 - _LISTED_SHARE) * frequencies[self.codes].prod(axis=0)
        as_one_word = _LISTED_SHARE / max(len(words), 1)
        total = as_letters + matches * as_one_word
        self.weights: Floats = weights * as_letters / total
        self.weight_per_match: Floats = np.where(matches, weights * as_one_word / total, 0)

        # Add each row's share to its whole range of words at once, as a running sum of steps.
        steps = np.bincount(self.range_starts, self.weight_per_match, len(words) + 1)
        steps -= np.bincount(self.range_ends, self.weight_per_match, len(words) + 1)
        self.listed_weights: Floats = np.maximum(np.cumsum(steps)[:-1], 0)


class Posterior:
    """The probability of each answer for a slot, given its candidates and its crossings.

    `evidence` comes from the crossings. It has a row of letter probabilities for each square.
    """

    def __init__(self, mixture: Mixture, evidence: Floats) -> None:
        self._mixture = mixture
        self._evidence = evidence.copy()
        self._evidence[:, WILDCARD] = evidence @ mixture.alphabet.frequencies
        self._listed_likelihoods = self._likelihoods(mixture.listed.codes)
        self._rows = mixture.weights * self._likelihoods(mixture.codes)
        self._listed = mixture.listed_weights * self._listed_likelihoods
        self._total = float(self._rows.sum() + self._listed.sum())

    def _likelihoods(self, codes: Codes) -> Floats:
        product = np.ones(codes.shape[1])
        for evidence, letters in zip(self._evidence, codes, strict=True):
            product *= evidence[letters]
        return product

    def messages(self) -> Floats:
        """Return a row of letter probabilities for each square, to send to the crossing slots.

        Each row leaves out the evidence for its own square, so that a crossing slot is not sent its
        own opinion back.
        """
        mixture = self._mixture
        sums = np.zeros_like(self._evidence)
        for codes, weights in ((mixture.codes, self._rows), (mixture.listed.codes, self._listed)):
            kept = np.flatnonzero(weights > _NEGLIGIBLE * self._total)
            for place, letters in enumerate(codes):
                sums[place] += np.bincount(letters[kept], weights[kept], sums.shape[1])
        np.divide(sums, self._evidence, out=sums, where=self._evidence > 0)
        sums += sums[:, [WILDCARD]] * mixture.alphabet.frequencies
        sums[:, WILDCARD] = 0
        messages: Floats = sums / sums.sum(axis=1, keepdims=True)
        return messages

    def likeliest_prefixes(self, count: int) -> list[tuple[Prefix, float]]:
        """Return the `count` likeliest unfinished prefixes, each with its posterior probability."""
        mixture = self._mixture
        running = np.concatenate([[0], np.cumsum(self._listed_likelihoods)])
        in_range = running[mixture.range_ends] - running[mixture.range_starts]
        shares = (self._rows + mixture.weight_per_match * in_range) / self._total
        # Rounding keeps the order the same on every machine, which a recording depends on.
        shares = shares[: len(mixture.prefixes)].round(6)
        order = np.argsort(-shares, kind="stable")[:count]
        return [(mixture.prefixes[row], float(shares[row])) for row in order]

    def likeliest_words(self, count: int) -> list[tuple[str, float]]:
        """Return the `count` likeliest full-length strings, each with its posterior probability.

        They include dictionary words that the model has not proposed.
        """
        mixture = self._mixture
        whole = np.where(mixture.codes[-1] == WILDCARD, 0, self._rows)
        found: dict[str, float] = {}
        for texts, weights in ((mixture.texts, whole), (mixture.listed.words, self._listed)):
            # One word can have several rows, so a few more are taken than were asked for.
            for row in _largest(weights, count + 4):
                word = str(texts[row])
                found[word] = found.get(word, 0) + float(weights[row]) / self._total
        return sorted(found.items(), key=lambda entry: (-round(entry[1], 9), entry[0]))[:count]

    @cached_property
    def best_word(self) -> tuple[str, float]:
        return next(iter(self.likeliest_words(1)), ("", 0.0))

    def probability(self, word: str) -> float:
        """Return the posterior probability that the answer is this string."""
        mixture = self._mixture
        codes = np.array([mixture.alphabet.code(letter) for letter in word])[:, None]
        is_open = mixture.codes == WILDCARD
        factors = np.where(is_open, mixture.alphabet.frequencies[codes], mixture.codes == codes)
        weight = (mixture.weights * factors.prod(axis=0)).sum()
        if word_list.has(word):
            weight += mixture.listed_weights[np.searchsorted(mixture.listed.words, word)]
        return min(float(weight * self._likelihoods(codes)[0] / self._total), 1.0)


def _largest(weights: Floats, count: int) -> list[int]:
    """Return the indices of the `count` largest weights, in no order. Zero weights are left out."""
    places = np.arange(len(weights))
    if len(weights) > count:
        places = np.argpartition(-weights, count)[:count]
    return [int(place) for place in places if weights[place] > 0]
