"""Finding a quote in a source, or else the passage that is closest to it."""

from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate, islice

from aot_chain.checks.quotes.typography import (
    PUNCTUATION,
    canonical,
    is_same_text,
    key,
    splits_a_word,
)

Span = tuple[int, int]

_BLOCK = 256
"""We store the key's offset for every block of this many characters, and count within a block."""
_CONTEXT = 80
"""Characters on each side of a span, which show whether it splits a word."""
_MOST_CANDIDATES = 100
"""Places that differ from a quote only in punctuation. This bounds the time on repetitive text."""
_MOST_EXACT_CANDIDATES = 2000
"""Places that have a quote's exact text, but only as part of a word or a number."""
_ANCHORS = 6
_MOST_ANCHOR_HITS = 20
_ANCHOR_LENGTHS = (16, 8, 4)


def _occurrences(needle: str, text: str) -> Iterator[int]:
    at = text.find(needle)
    while at >= 0:
        yield at
        at = text.find(needle, at + 1)


class Source:
    """A text to search for quotes. Its index is built when a quote first needs it."""

    def __init__(self, text: str) -> None:
        self.text = text

    @cached_property
    def _index(self) -> tuple[str, list[int]]:
        """The source's key, and the offset in it at which each block starts."""
        keys = [key(self.text[at : at + _BLOCK]) for at in range(0, len(self.text), _BLOCK)]
        return "".join(keys), [0, *accumulate(map(len, keys))]

    def _offset(self, key_offset: int) -> int:
        """Return the offset of the character that an offset in the key comes from."""
        starts = self._index[1]
        block = bisect_right(starts, key_offset) - 1
        first = block * _BLOCK
        ends = range(first + 1, first + _BLOCK + 1)
        inside = key_offset - starts[block]
        return first + bisect_right(ends, inside, key=lambda end: len(key(self.text[first:end])))

    def find(self, quote: str) -> Span | None:
        quote = quote.strip()
        if not key(quote):
            return None
        for start in islice(_occurrences(quote, self.text), _MOST_EXACT_CANDIDATES):
            if self._is_whole_words(start, start + len(quote)):
                return start, start + len(quote)
        wanted, form = key(quote), canonical(quote)
        for at in islice(_occurrences(wanted, self._index[0]), _MOST_CANDIDATES):
            span = self._match(form, self._offset(at), self._offset(at + len(wanted) - 1) + 1)
            if span and self._is_whole_words(*span):
                return span
        return None

    def _match(self, form: str, start: int, end: int) -> Span | None:
        """Compare a quote with the words at a span, and add the punctuation that they share.

        Other punctuation at the ends of a quote is the model's own, such as a full stop or an
        ellipsis. But a minus sign or a decimal point is part of a number.
        """
        words = form.strip(PUNCTUATION)
        if not is_same_text(words, canonical(self.text[start:end]).strip(PUNCTUATION)):
            return None
        before, _, after = form.partition(words)
        start = self._extended(start, -1, before)
        end = self._extended(end, 1, after)
        has_sign = (
            any(map(str.isdigit, words[:2])) and before.endswith(("-", ".")) and before[-2:] != ".."
        )
        if has_sign and not canonical(self.text[start:end]).lstrip("'([").startswith(before[-1]):
            return None
        return start, end

    def _extended(self, edge: int, step: int, punctuation: str) -> int:
        """Move an edge outwards over as much of some punctuation as the source has there."""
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
        return not (self._splits_at(start) or self._splits_at(end))

    def _splits_at(self, at: int) -> bool:
        return splits_a_word(self.text[max(at - _CONTEXT, 0) : at], self.text[at : at + _CONTEXT])

    def closest(self, quote: str) -> Span | None:
        """Return the passage that shares the most pieces with a quote, if any shares some."""
        wanted = key(quote)
        for length in _ANCHOR_LENGTHS:
            hits = self._hits(wanted, length)
            near = (
                [hit for hit in hits if abs(hit[0] - start) <= len(wanted) // 2]
                for start, _ in hits
            )
            best = max(near, key=lambda group: len({offset for _, offset in group}), default=[])
            # A short piece can match by chance, so it needs another beside it.
            if len({offset for _, offset in best}) >= (1 if length == _ANCHOR_LENGTHS[0] else 2):
                first = max(best[0][0], 0)
                last = min(best[-1][0] + len(wanted), len(self._index[0])) - 1
                return self.widened(self._offset(first), self._offset(max(first, last)) + 1, 0)
        return None

    def _hits(self, wanted: str, length: int) -> list[tuple[int, int]]:
        """Find pieces of a key. Each hit is where the whole would start, and the piece's offset."""
        room = len(wanted) - length
        offsets = {room * n // (_ANCHORS - 1) for n in range(_ANCHORS)} if room >= 0 else ()
        hits = []
        for offset in sorted(offsets):
            found = _occurrences(wanted[offset : offset + length], self._index[0])
            hits += [(at - offset, offset) for at in islice(found, _MOST_ANCHOR_HITS)]
        return hits

    def widened(self, start: int, end: int, margin: int) -> Span:
        """Return a span with a margin of characters on each side, and then to whole words."""
        start, end = max(start - margin, 0), min(end + margin, len(self.text))
        for _ in range(_CONTEXT // 2):
            start -= self._splits_at(start)
            end += self._splits_at(end)
        return start, end
