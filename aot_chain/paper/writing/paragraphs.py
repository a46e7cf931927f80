"""Deciding whether a paragraph is real: it has its ending, says more than that, and is new."""

import re
from collections.abc import Sequence

from aot_chain import templates
from aot_chain.paper.writing import sentences
from aot_chain.paper.writing.sentences import comparable, ends_in

_LABEL = re.compile(
    r"\W*(?:(?:revised )?(?:paragraph|sentence|part) ?\w{1,5}|\d{1,3})\W*[.:)\n]\W*"
)
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]|[^\W\d_]+")
"""In scripts that are written without spaces, each character counts as a word."""
_LEAST_WORDS = 2
_PHRASE_WORDS = 4
_REPEATED_SHARE = 0.5
"""A paragraph repeats the others if more than this share of its phrases occur in them."""
_OPENING_WORDS = 5
"""Two paragraphs may not begin with the same words for this long."""
_DISTINCTIVE_WORDS = 6
"""A sentence of this many words does not recur by chance."""

Words = tuple[str, ...]


def _words(text: str) -> Words:
    return tuple(_WORD.findall(text))


def _phrases(words: Words) -> set[Words]:
    """Return each run of a few words, or the whole text if it is shorter than that."""
    starts = range(max(len(words) - _PHRASE_WORDS, 0) + 1)
    return {words[start : start + _PHRASE_WORDS] for start in starts}


class Passage:
    """Judges the paragraphs of a passage in order, each against those before it."""

    def __init__(self, endings: Sequence[str]) -> None:
        self._endings = endings
        self._given = {_words(comparable(ending)) for ending in endings}
        self._phrases: set[Words] = set()
        self._sentences: set[Words] = set()
        self._openings: set[Words] = set()
        self._count = 0

    def add(self, paragraph: str) -> str | None:
        """Take the next paragraph, and return what is wrong with it, if anything is."""
        ending = self._endings[self._count]
        self._count += 1
        if not ends_in(paragraph, ending):
            return templates.fill("writing_wrong_ending", number=self._count)

        lead_up = self._lead_up(paragraph, ending)
        own = tuple(word for words in lead_up if words not in self._given for word in words)
        if len(own) < _LEAST_WORDS:
            return templates.fill("writing_only_ending", number=self._count)

        phrases = _phrases(own)
        distinctive = [words for words in lead_up if len(words) >= _DISTINCTIVE_WORDS]
        opening = own[:_OPENING_WORDS]
        is_repeated = (
            len(phrases & self._phrases) > _REPEATED_SHARE * len(phrases)
            or opening in self._openings
            or not self._sentences.isdisjoint(distinctive)
            or not self._given.isdisjoint(distinctive)
            or len(set(distinctive)) < len(distinctive)
        )
        if is_repeated:
            return templates.fill("writing_repeats", number=self._count)
        self._phrases |= phrases
        self._openings.add(opening)
        self._sentences.update(distinctive)
        return None

    @staticmethod
    def _lead_up(paragraph: str, ending: str) -> list[Words]:
        """Return the words of each sentence before the ending, without a label such as "2."."""
        text = comparable(paragraph).removesuffix(comparable(ending))
        if label := _LABEL.match(text):
            text = text[label.end() :]
        # The splitter looks for capitals, which `comparable` has removed.
        return [_words(sentence.casefold()) for sentence in sentences.split(text.upper())]


def faults_in(paragraphs: Sequence[str], endings: Sequence[str]) -> dict[int, str]:
    """Return what is wrong with each paragraph, by its number from 1."""
    passage = Passage(endings)
    reasons = enumerate(map(passage.add, paragraphs), 1)
    return {number: reason for number, reason in reasons if reason}
