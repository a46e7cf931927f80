"""Finding a quote in a source, or else the passage that is closest to it.

A true quote often differs from its source in typography, and a source may have megabytes of text.
So a quote that is not there exactly is looked for in the source's key, which has no spaces, case or
punctuation (see `typography.py`). Each hit is traced back to the source, and compared with care.

Suppose that the source has "The fee is non-\\nrefundable." and the quote is "fee is
non-refundable". The quote's key, "feeisnonrefundable", occurs in the source's key. The text at that
place has the same words, and neither of its ends splits a word, so its span is returned.

If a quote is not found, short pieces of its key, called anchors, are looked for instead. The
passage in which the most anchors occur together is the closest.
"""

from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate, islice
from typing import NamedTuple

from aot_chain.checks.quotes.typography import (
    PUNCTUATION,
    canonical,
    is_same_text,
    key,
    splits_a_word,
)

Span = tuple[int, int]
"""The start and end offsets of a passage in the source's text."""

_BLOCK = 256
"""The characters in one block of the source. The index stores the key's offset for each block."""
_CONTEXT = 80
"""The characters that are read on each side of an offset, to tell whether it splits a word."""
_MOST_CANDIDATES = 100
"""The most places with a quote's key that are compared. This bounds the time on repetitive text."""
_MOST_EXACT_CANDIDATES = 2000
"""The most places with a quote's exact text that are tried, in case they split a word or number."""
_ANCHORS = 6
"""The number of evenly spaced pieces of a quote that are used to find the closest passage."""
_MOST_ANCHOR_HITS = 20
"""The most occurrences of one anchor that are considered."""
_ANCHOR_LENGTHS = (16, 8, 4)
"""The lengths of anchor to try, in order. Shorter ones are used if longer ones find nothing."""


class _Index(NamedTuple):
    """The key of a whole source, and the offset in that key at which each block starts."""

    key: str
    block_starts: list[int]


class _Hit(NamedTuple):
    """One occurrence of an anchor in the source's key."""

    quote_start: int
    """The offset in the source's key at which the whole quote would begin."""
    anchor_offset: int
    """The offset of the anchor in the quote's key."""


def _count_anchors(hits: list[_Hit]) -> int:
    """Return the number of different anchors among some hits."""
    return len({hit.anchor_offset for hit in hits})


def _occurrences(needle: str, text: str) -> Iterator[int]:
    """Yield each offset at which `needle` occurs in `text`, including overlapping ones."""
    at = text.find(needle)
    while at >= 0:
        yield at
        at = text.find(needle, at + 1)


class Source:
    """A text to search for quotes. Its index is built when a quote first needs it."""

    def __init__(self, text: str) -> None:
        self.text = text

    @cached_property
    def _index(self) -> _Index:
        keys = [key(self.text[at : at + _BLOCK]) for at in range(0, len(self.text), _BLOCK)]
        return _Index("".join(keys), [0, *accumulate(map(len, keys))])

    def _text_offset(self, key_offset: int) -> int:
        """Convert an offset in the source's key to the offset of that character in its text."""
        starts = self._index.block_starts
        block = bisect_right(starts, key_offset) - 1
        first = block * _BLOCK
        ends = range(first + 1, first + _BLOCK + 1)
        inside = key_offset - starts[block]
        return first + bisect_right(ends, inside, key=lambda end: len(key(self.text[first:end])))

    def find(self, quote: str) -> Span | None:
        """Return the span of a quote in the source, or None. An exact occurrence is preferred."""
        quote = quote.strip()
        if not key(quote):
            return None
        for start in islice(_occurrences(quote, self.text), _MOST_EXACT_CANDIDATES):
            if self._is_whole_words(start, start + len(quote)):
                return start, start + len(quote)
        wanted = key(quote)
        form = canonical(quote)
        for at in islice(_occurrences(wanted, self._index.key), _MOST_CANDIDATES):
            start = self._text_offset(at)
            end = self._text_offset(at + len(wanted) - 1) + 1
            span = self._match(form, start, end)
            if span and self._is_whole_words(*span):
                return span
        return None

    def _match(self, form: str, start: int, end: int) -> Span | None:
        """Return a span if it has the words of a quote, or None. `form` is the canonical quote.

        The span is extended over the punctuation that the quote and the source share at their ends.
        Other punctuation there is the model's own, such as a full stop or an ellipsis. But a minus
        sign or a decimal point is part of a number, so the source must have it too.
        """
        words = form.strip(PUNCTUATION)
        if not is_same_text(words, canonical(self.text[start:end]).strip(PUNCTUATION)):
            return None
        before, _, after = form.partition(words)
        start = self._extended(start, -1, before)
        end = self._extended(end, 1, after)
        opens_with_number = any(map(str.isdigit, words[:2]))
        has_sign = opens_with_number and before.endswith(("-", ".")) and not before.endswith("..")
        if has_sign and not canonical(self.text[start:end]).lstrip("'([").startswith(before[-1]):
            return None
        return start, end

    def _extended(self, edge: int, step: int, punctuation: str) -> int:
        """Return a span's edge, moved outwards over as much of `punctuation` as the source has.

        `step` is -1 for the start of the span, and 1 for its end. Slicing a text with `[::step]`
        puts its characters in order from the edge outwards.
        """
        best = edge
        for distance in range(1, 2 * len(punctuation) + 1):
            other = edge + step * distance
            if not 0 <= other <= len(self.text):
                break
            added = self.text[min(edge, other) : max(edge, other)]
            if not punctuation[::step].startswith(canonical(added)[::step]):
                break
            if not added[::step][-1].isspace():
                best = other
        return best

    def _is_whole_words(self, start: int, end: int) -> bool:
        """Return whether neither end of a span lies inside a word or a number."""
        return not (self._splits_at(start) or self._splits_at(end))

    def _splits_at(self, at: int) -> bool:
        """Return whether an offset in the source lies inside a word or a number."""
        return splits_a_word(self.text[max(at - _CONTEXT, 0) : at], self.text[at : at + _CONTEXT])

    def closest(self, quote: str) -> Span | None:
        """Return the span of the passage that has the most anchors of a quote, or None."""
        wanted = key(quote)
        for length in _ANCHOR_LENGTHS:
            hits = self._hits(wanted, length)
            # Hits belong together if they would put the quote at about the same place.
            groups = (
                [hit for hit in hits if abs(hit.quote_start - start) <= len(wanted) // 2]
                for start, _ in hits
            )
            best = max(groups, key=_count_anchors, default=[])
            # A short anchor can match by chance, so it needs another beside it.
            anchors_needed = 1 if length == _ANCHOR_LENGTHS[0] else 2
            if _count_anchors(best) >= anchors_needed:
                first = max(best[0].quote_start, 0)
                last = min(best[-1].quote_start + len(wanted), len(self._index.key)) - 1
                end = self._text_offset(max(first, last)) + 1
                return self.widened(self._text_offset(first), end, 0)
        return None

    def _hits(self, wanted: str, length: int) -> list[_Hit]:
        """Take anchors of one length from a quote's key, and return their hits in the source."""
        room = len(wanted) - length
        if room < 0:
            return []
        offsets = {room * n // (_ANCHORS - 1) for n in range(_ANCHORS)}
        hits: list[_Hit] = []
        for offset in sorted(offsets):
            found = _occurrences(wanted[offset : offset + length], self._index.key)
            hits += [_Hit(at - offset, offset) for at in islice(found, _MOST_ANCHOR_HITS)]
        return hits

    def widened(self, start: int, end: int, margin: int) -> Span:
        """Return a span extended by `margin` characters on each side, and then to whole words."""
        start = max(start - margin, 0)
        end = min(end + margin, len(self.text))
        for _ in range(_CONTEXT // 2):
            if self._splits_at(start):
                start -= 1
            if self._splits_at(end):
                end += 1
        return start, end
