"""The key-value caches of a `gguf:` model.

A llama.cpp context holds several numbered sequences, which its server calls slots. Copying a
sequence to another slot is cheap, because both then share the same cells. Three caches use that:

- `RewindCache` serves generation, where each prompt is the last one with its end changed.
- `SnapshotCache` does the same for a recurrent or hybrid model, whose state cannot be rewound.
- `QueryCache` serves next-token queries, where many short questions follow one preamble.

Suppose that slot 0 holds a prompt and the steps `a b c`, and the search now asks about `a b d`.
`RewindCache` removes `c` from the slot, and reads only `d`. If `c` is long, it first copies slot 0
to another slot and rewinds the copy, because the search may come back to `c`.
"""

import os
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import llama_cpp
import numpy as np

from aot_chain.local.decoding import Logits, Query, Scores, common_length

BATCH = 512
"""The most tokens that llama.cpp reads in one step."""
_WORTH_KEEPING = 24
"""The fewest tokens that are worth a slot. A rewind that would lose this many works on a copy."""
_SNAPSHOT_SPACING = 32
"""A recurrent model's state is saved about this often, in tokens, while it writes."""
_CACHE_IS_FULL = 1
"""The code that `llama_decode` returns when it finds no free cells for a batch."""

Tokens = tuple[int, ...]


def threads() -> int:
    """Return how many threads to decode with. On a large CPU, hyperthreads only slow it down."""
    cores = os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):  # The process may be limited to some of the cores.
        cores = len(os.sched_getaffinity(0))
    return min(cores, max(4, cores // 2))


class _Unread(NamedTuple):
    """A sequence to read. Its slot already holds `tokens[:start]`, so only the rest is decoded."""

    slot: int
    tokens: Sequence[int]
    start: int


class _Context:
    """A llama.cpp context with `cells` cached tokens, divided among `slots` sequences.

    Sequences that were copied from each other share the cells of their common prefix.
    """

    def __init__(self, model: Any, cells: int, slots: int) -> None:
        settings = llama_cpp.llama_context_default_params()
        settings.n_ctx = cells
        settings.n_seq_max = slots
        settings.kv_unified = True
        settings.n_batch = BATCH
        settings.n_ubatch = BATCH
        settings.n_threads = threads()
        settings.n_threads_batch = settings.n_threads
        context = llama_cpp.llama_init_from_model(model, settings)
        if not context:
            raise MemoryError(f"a context of {cells} tokens does not fit in memory, or on the GPU")
        self._context = context
        self._memory: Any = llama_cpp.llama_get_memory(context)
        self._window = llama_cpp.llama_model_n_swa(model)
        """The size of the model's sliding attention window, or 0 if it has none."""
        self._batch = llama_cpp.llama_batch_init(BATCH, 0, 1)
        self._vocabulary_size = llama_cpp.llama_vocab_n_tokens(
            llama_cpp.llama_model_get_vocab(model)
        )
        weakref.finalize(self, llama_cpp.llama_free, context).atexit = False
        weakref.finalize(self, llama_cpp.llama_batch_free, self._batch).atexit = False

    def copy(self, source: int, target: int) -> None:
        """Make the empty slot `target` share the sequence in the slot `source`."""
        llama_cpp.llama_memory_seq_cp(self._memory, source, target, -1, -1)

    def clear(self, slot: int) -> None:
        llama_cpp.llama_memory_seq_rm(self._memory, slot, -1, -1)

    def truncate(self, slot: int, length: int) -> bool:
        """Shorten a slot's sequence to `length`. Return False if it could not continue from there.

        With a sliding window, llama.cpp reuses the cells of tokens that have left the window. An
        earlier window may need those tokens, and llama.cpp would go on without them.
        """
        oldest = llama_cpp.llama_memory_seq_pos_min(self._memory, slot)
        if oldest > max(0, length - self._window) and self._window > 0:
            return False
        return bool(llama_cpp.llama_memory_seq_rm(self._memory, slot, length, -1))

    def read(self, sequences: Sequence[_Unread], make_room: Callable[[], bool]) -> list[Logits]:
        """Read the rest of each sequence, and return the logits of its next token.

        `make_room` is called when the cache is full. It frees some cells, or returns False if it
        has none to free.
        """
        rows = [
            (sequence, position)
            for sequence in sequences
            for position in range(sequence.start, len(sequence.tokens))
        ]
        found: list[Logits] = []
        batch = self._batch
        for first in range(0, len(rows), BATCH):
            part = rows[first : first + BATCH]
            batch.n_tokens = len(part)
            for row, (sequence, position) in enumerate(part):
                batch.token[row] = sequence.tokens[position]
                batch.pos[row] = position
                batch.n_seq_id[row] = 1
                batch.seq_id[row][0] = sequence.slot
                batch.logits[row] = position + 1 == len(sequence.tokens)
            while code := llama_cpp.llama_decode(self._context, batch):
                if code != _CACHE_IS_FULL or not make_room():
                    raise RuntimeError(f"llama.cpp could not decode, and gave code {code}")
            for row in range(len(part)):
                if batch.logits[row]:
                    logits: Any = llama_cpp.llama_get_logits_ith(self._context, row)
                    found.append(np.ctypeslib.as_array(logits, [self._vocabulary_size]).copy())
        return found


class RewindCache:
    """Keeps the latest few sequences, and rewinds the closest one to serve a new prompt."""

    def __init__(self, model: Any, cells: int, slots: int) -> None:
        self.cells = cells
        self._context = _Context(model, cells, slots)
        self._held: dict[int, list[int]] = {slot: [] for slot in range(slots)}
        """The tokens in each slot. The slots are in order of use, least recently used first."""

    def holds(self, tokens: list[int]) -> bool:
        """Return whether some cached sequence begins with these tokens."""
        return any(held[: len(tokens)] == tokens for held in self._held.values())

    def _cut(self, slot: int, length: int) -> None:
        """Shorten a sequence, or empty it if it cannot be rewound that far."""
        if length >= len(self._held[slot]):
            return
        if not self._context.truncate(slot, length):
            self._context.clear(slot)
            length = 0
        del self._held[slot][length:]

    def _rewind(self, tokens: list[int], taken: list[int]) -> int:
        """Prepare a slot that holds the longest cached prefix of `tokens`, and return it.

        `taken` lists the slots that other sequences of the same batch are using.
        """
        held = self._held
        lengths = {slot: common_length(held[slot], tokens) for slot in held}
        best = max(held, key=lambda s: (lengths[s], s not in taken, -len(held[s])))
        tokens_lost = len(held[best]) - lengths[best]
        if best not in taken and tokens_lost < _WORTH_KEEPING:
            slot = best
        else:
            slot = next(other for other in held if other not in taken)
        if slot != best:
            self._cut(slot, 0)
            self._context.copy(best, slot)
            held[slot] = list(held[best])
        self._cut(slot, lengths[best])
        held[slot] = held.pop(slot)  # Mark the slot as the most recently used.
        return slot

    def logits(self, sequences: Sequence[list[int]]) -> list[Logits]:
        """Return the logits of the token after each sequence, reading only what is not cached."""
        slots = list[int]()
        for tokens in sequences:
            slots.append(self._rewind(tokens[:-1], slots))
        unread_count = sum(map(len, sequences)) - sum(len(self._held[slot]) for slot in slots)
        if unread_count % 4 == 3:
            # The CPU's kernels take four tokens at a time, so reading one more is faster.
            self._cut(slots[0], max(len(self._held[slots[0]]) - 1, 0))
        unused = [slot for slot in self._held if slot not in slots]

        def make_room() -> bool:
            if not unused:
                return False
            self._cut(unused.pop(0), 0)
            return True

        unread = [
            _Unread(slot, tokens, len(self._held[slot]))
            for slot, tokens in zip(slots, sequences, strict=True)
        ]
        found = self._context.read(unread, make_room)
        for sequence in unread:
            self._held[sequence.slot] = list(sequence.tokens)
        return found


class SnapshotCache:
    """Rewinds a recurrent model by restoring a saved state, and reading on from there.

    A recurrent layer sums up all that it has read in one state, so tokens cannot be taken off its
    end. We extend one working sequence, and copy it to another slot at the places that a search is
    likely to come back to: near the end of a prompt, wherever it last went back to, and at
    intervals in a reply.
    """

    _WORKING_SLOT = 0

    def __init__(self, model: Any, cells: int, slots: int) -> None:
        self.cells = cells
        self._context = _Context(model, cells, slots)
        self._free_slots = list(range(1, slots))
        self._working: list[int] = []
        """The tokens of the sequence that is being extended."""
        self._snapshots: dict[Tokens, int] = {}
        """The slot that holds each saved sequence."""
        self._ages: dict[Tokens, int] = {}
        """For each snapshot, the number of saves since the working sequence last began with it."""
        self._saved_length = 0
        """The length of the working sequence when it was last saved or restored."""

    def logits(self, sequences: Sequence[list[int]]) -> list[Logits]:
        """Return the logits of the token after each sequence. They are read one at a time."""
        return [self._logits(tokens) for tokens in sequences]

    def _logits(self, tokens: list[int]) -> Logits:
        """Return the logits that follow `tokens`, and save snapshots while reading them."""
        snapshot_lengths = []
        shared = common_length(self._working, tokens[:-1])
        if shared < len(self._working):
            self._restore(tokens[:-1])
            snapshot_lengths.append(shared)
        if len(tokens) - max(len(self._working), shared) > _SNAPSHOT_SPACING:
            # A note may be put before the prompt's last few tokens, which open the model's turn.
            snapshot_lengths += [len(tokens) - _SNAPSHOT_SPACING, len(tokens) - 1]
        for length in snapshot_lengths:
            if length > len(self._working):
                self._read(tokens[:length])
                self._save()
        logits = self._read(tokens)
        if len(tokens) - self._saved_length >= _SNAPSHOT_SPACING:
            self._save()
        return logits

    def _read(self, tokens: list[int]) -> Logits:
        """Extend the working sequence to `tokens`, and return the logits of the next token."""
        unread = _Unread(self._WORKING_SLOT, tokens, len(self._working))
        (logits,) = self._context.read([unread], self._evict)
        self._working = list(tokens)
        return logits

    def _longest_snapshot_in(self, tokens: Sequence[int]) -> Tokens:
        """Return the longest saved sequence that is a prefix of `tokens`, or `()` if none is."""
        prefixes = (saved for saved in self._snapshots if tuple(tokens[: len(saved)]) == saved)
        return max(prefixes, key=len, default=())

    def _restore(self, tokens: list[int]) -> None:
        """Reset the working sequence to the longest snapshot that is a prefix of `tokens`."""
        saved = self._longest_snapshot_in(tokens)
        self._context.clear(self._WORKING_SLOT)
        if saved:
            self._context.copy(self._snapshots[saved], self._WORKING_SLOT)
        self._working = list(saved)
        self._saved_length = len(saved)

    def _save(self) -> None:
        """Save the working sequence as a snapshot, and update the ages of the other snapshots."""
        tokens = tuple(self._working)
        self._saved_length = len(tokens)
        for saved in self._snapshots:
            if tokens[: len(saved)] == saved:
                self._ages[saved] = 0
            else:
                self._ages[saved] += 1
        if tokens in self._snapshots:
            return
        if not self._free_slots:
            self._evict()
        slot = self._free_slots.pop()
        self._snapshots[tokens] = slot
        self._ages[tokens] = 0
        self._context.copy(self._WORKING_SLOT, slot)

    def _evict(self) -> bool:
        """Remove the least valuable snapshot, or return False if there are no snapshots.

        A snapshot's value is the number of tokens that it saves from being read, reduced by its
        age.
        """

        def worth(saved: Tokens) -> float:
            tokens_saved = len(saved) - len(self._longest_snapshot_in(saved[:-1]))
            return tokens_saved / (1 + self._ages[saved])

        if not self._snapshots:
            return False
        least = min(self._snapshots, key=worth)
        del self._ages[least]
        slot = self._snapshots.pop(least)
        self._context.clear(slot)
        self._free_slots.append(slot)
        return True


class QueryCache:
    """Caches a preamble, the questions after it, and the latest prefixes of their answers.

    A query copies the longest cached sequence that it begins with, and reads only the rest.
    Nothing is ever rewound, so this works for recurrent models too. An answer is a token or two
    and a question is about twenty, so answers are evicted before questions.
    """

    def __init__(self, model: Any, cells: int, slots: int) -> None:
        self.cells = cells
        self._context = _Context(model, cells, slots)
        self._free_slots = list(range(slots))
        self._most_answers = slots // 4
        # Each maps a sequence to its slot, starting with the least recently used.
        self._questions: dict[Tokens, int] = {}
        self._answers: dict[Tokens, int] = {}
        self._tokens_read = 0

    def score(self, queries: Sequence[Query]) -> Scores:
        """Return the logits of the token after each query, and the number of tokens read."""
        self._tokens_read = 0
        found: dict[Tokens, Logits] = {}
        for first in range(0, len(queries), self._most_answers):
            group = queries[first : first + self._most_answers]
            # The preambles are cached first, as if each were a question.
            preambles = [query._replace(question_end=query.preamble_end) for query in group]
            self._cache_questions(preambles)
            self._cache_questions(group)
            found |= self._read(group)
        return Scores([found[query.tokens] for query in queries], self._tokens_read)

    def _cache_questions(self, queries: Sequence[Query]) -> None:
        """Make sure that the question of each query is cached, and mark it as recently used."""
        missing = []
        for query in queries:
            question = query.tokens[: query.question_end]
            if question in self._questions:
                self._questions[question] = self._questions.pop(question)
            elif question and question != query.tokens:
                missing.append(query._replace(tokens=question))
        self._read(missing)

    def _read(self, queries: Sequence[Query]) -> dict[Tokens, Logits]:
        """Read and cache each distinct query, and map its tokens to the logits after them."""
        distinct = {query.tokens: query for query in queries}
        unread = [self._prepare_slot(query) for query in distinct.values()]
        logits = self._context.read(unread, self._evict)
        for query, sequence in zip(distinct.values(), unread, strict=True):
            is_answer = len(query.tokens) > query.question_end
            cached = self._answers if is_answer else self._questions
            if query.tokens in cached:
                self._release(cached, query.tokens)
            cached[query.tokens] = sequence.slot
            self._tokens_read += len(sequence.tokens) - sequence.start
        return dict(zip(distinct, logits, strict=True))

    def _prepare_slot(self, query: Query) -> _Unread:
        """Take a free slot, and copy into it the longest cached prefix of the query."""
        if not self._free_slots:
            is_crowded = len(self._answers) > self._most_answers
            self._release_oldest(self._answers if is_crowded else self._questions)
        slot = self._free_slots.pop()
        lengths = range(len(query.tokens) - 1, query.question_end - 1, -1)
        for length in (*lengths, query.preamble_end):
            prefix = query.tokens[:length]
            source = self._answers.get(prefix, self._questions.get(prefix))
            if source is not None and length < len(query.tokens):
                self._context.copy(source, slot)
                return _Unread(slot, query.tokens, length)
        return _Unread(slot, query.tokens, 0)

    def _evict(self) -> bool:
        """Free the oldest question and all the answers. Return False if nothing is cached.

        The oldest questions are those of an earlier problem.
        """
        cached = self._questions or self._answers
        if not cached:
            return False
        self._release_oldest(cached)
        for tokens in list(self._answers):  # They would keep that question's cells in use.
            self._release(self._answers, tokens)
        return True

    def _release_oldest(self, cached: dict[Tokens, int]) -> None:
        self._release(cached, next(iter(cached)))

    def _release(self, cached: dict[Tokens, int], tokens: Tokens) -> None:
        """Remove a sequence from `cached`, which is the questions or answers, and free its slot."""
        slot = cached.pop(tokens)
        self._context.clear(slot)
        self._free_slots.append(slot)
