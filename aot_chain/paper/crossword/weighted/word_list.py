"""A general list of English words, used as a soft prior.

It joins two lists of about 330,000 words in all: the spelling dictionary of `pyspellchecker`, which
has inflected forms, and `web2`, the word list of BSD Unix, which has rare words. It holds no clues
or definitions. An answer need not be on it.
"""

from collections import defaultdict
from functools import cache
from typing import NamedTuple

import numpy as np
from english_words import get_english_words_set
from numpy.typing import NDArray
from spellchecker import SpellChecker

from aot_chain.paper.crossword.weighted.alphabet import Alphabet, Codes


class WordList(NamedTuple):
    """The words of one length."""

    words: NDArray[np.str_]
    """The words in alphabetical order, so that the words with one prefix are consecutive."""
    codes: Codes


@cache
def _by_length() -> dict[int, list[str]]:
    words = get_english_words_set(["web2"], lower=True) | set(SpellChecker().word_frequency)
    grouped = defaultdict(list)
    for word in words:
        if word.isascii() and word.isalpha():
            grouped[len(word)].append(word)
    return dict(grouped)


@cache
def of_length(length: int) -> WordList:
    words = np.array(sorted(_by_length().get(length, [])), dtype=f"U{length}")
    return WordList(words, Alphabet().encode(words))


def has(word: str) -> bool:
    """Return whether a word is on the word list."""
    words = of_length(len(word)).words
    place = np.searchsorted(words, word)
    return bool(place < len(words) and words[place] == word)
