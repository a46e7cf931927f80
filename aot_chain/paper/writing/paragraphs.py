"""Deciding whether each paragraph of a passage is valid.

A model could end its paragraphs in the required sentences by writing those sentences alone, or by
repeating the same text before each of them. So a valid paragraph must end in its sentence, have
some words of its own before that, and not mostly repeat earlier text. If the required sentence is
"Nobody came.", then "She waited. Nobody came." is valid and "Paragraph 2: Nobody came." is not.
"""

import re
from collections.abc import Sequence

from aot_chain import templates
from aot_chain.paper.writing import sentences
from aot_chain.paper.writing.sentences import comparable, ends_in

_LABEL = re.compile(
    r"\A[^.!?。！？\n]{0,40}[:：]"  # "First paragraph:"
    r"|\A\W*(?:\w+ ){0,2}\w+[^\w.!?。！？,\n]*\n"  # A short heading on a line of its own.
    r"|\[[^\[\]]{0,80}\]"  # "[Your text here]"
)
_UNSPACED = "\\u0e00-\\u0e7f\\u3040-\\u30ff\\u3400-\\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]{{1,3}}|[^\W\d_{_UNSPACED}]+")
"""In Thai, Japanese and Chinese, which have no spaces, three characters count as a word."""
_MIN_OWN_WORDS = 2
_PHRASE_WORDS = 4
"""The number of consecutive words in the phrases that are compared to find repetition."""
_REPEATED_SHARE = 0.5
"""A paragraph is a repeat if more than this share of its phrases, or of its words, is not new."""
_OPENING_WORDS = 5
"""Two paragraphs may not begin with the same run of this many words."""
_DISTINCTIVE_WORDS = 6
"""Repeating a sentence of at least this many words makes a paragraph invalid."""

Words = tuple[str, ...]


def _words(text: str) -> Words:
    return tuple(_WORD.findall(comparable(text)))


def _phrases(words: Words) -> list[Words]:
    """Return each run of `_PHRASE_WORDS` consecutive words, or one run if there are fewer words."""
    starts = range(max(len(words) - _PHRASE_WORDS, 0) + 1)
    return [words[start : start + _PHRASE_WORDS] for start in starts]


def _lead_up(paragraph: str, ending: str) -> list[Words]:
    """Return the words of each sentence that precedes the paragraph's required `ending`.

    Labels such as "First paragraph:" and placeholders such as "[Your text here]" are left out.
    """
    text = comparable(_LABEL.sub("", paragraph))
    text = text[: max(len(text) - len(comparable(ending)), 0)]
    # The splitter looks for capitals, which `comparable` has removed.
    return [_words(sentence) for sentence in sentences.split(text.upper())]


class Passage:
    """Checks the paragraphs of a passage in order, each against the paragraphs before it."""

    def __init__(self, endings: Sequence[str]) -> None:
        self._endings = endings
        self._given = set(map(_words, endings))
        self._sentences = set(self._given)
        self._phrases = {phrase for words in self._given for phrase in _phrases(words)}
        self._openings: set[Words] = set()
        self._count = 0
        # Copying the prompt's worked example is no better than copying the passage.
        if list(endings) != templates.text("writing_example_sentences").splitlines():
            self._phrases.update(_phrases(_words(templates.text("writing_example_passage"))))

    def add(self, paragraph: str) -> str | None:
        """Check the next paragraph. Return the reason why it is invalid, or None if it is valid."""
        ending = self._endings[self._count]
        self._count += 1
        if not ends_in(paragraph, ending):
            return templates.fill("writing_wrong_ending", number=self._count)

        lead_up = _lead_up(paragraph, ending)
        own = tuple(word for words in lead_up if words not in self._given for word in words)
        if len(own) < _MIN_OWN_WORDS:
            return templates.fill("writing_only_ending", number=self._count)
        if self._repeats_sentences(lead_up) or self._repeats_phrases(own):
            return templates.fill("writing_repeats", number=self._count)

        self._sentences.update(lead_up)
        self._phrases.update(_phrases(own))
        self._openings.add(own[:_OPENING_WORDS])
        return None

    def _repeats_sentences(self, lead_up: list[Words]) -> bool:
        """Return whether repeated sentences make up most of a paragraph, or include a long one.

        `lead_up` has the words of each sentence before the paragraph's required last sentence.
        """
        seen: set[Words] = set()
        lengths = []
        for words in lead_up:
            if words in self._sentences or words in seen:
                lengths.append(len(words))
            seen.add(words)
        is_mostly_old = sum(lengths) > _REPEATED_SHARE * sum(map(len, lead_up))
        return is_mostly_old or max(lengths, default=0) >= _DISTINCTIVE_WORDS

    def _repeats_phrases(self, own: Words) -> bool:
        """Return whether most of a paragraph's phrases, or its opening words, were used before.

        `own` has the paragraph's words, without those of the required sentences.
        """
        phrases = _phrases(own)
        old = len(phrases) - len(set(phrases) - self._phrases)
        return old > _REPEATED_SHARE * len(phrases) or own[:_OPENING_WORDS] in self._openings


def faults_in(paragraphs: Sequence[str], endings: Sequence[str]) -> dict[int, str]:
    """Return the reason why each invalid paragraph is invalid, keyed by its number from 1.

    `endings` has the sentence that each paragraph must end in.
    """
    passage = Passage(endings)
    reasons = enumerate(map(passage.add, paragraphs), 1)
    return {number: reason for number, reason in reasons if reason}
