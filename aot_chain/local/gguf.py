"""The decoder for `gguf:` models, which llama.cpp runs in this process.

llama.cpp allocates a cache of a fixed number of cells, with one cell for each token. A cache for
a model's whole context could fill the memory. So we allocate a small cache, and replace it with a
larger one when a prompt does not fit. `gguf_caches.py` describes the kinds of cache.
"""

import logging
from collections.abc import Sequence
from typing import Any

from aot_chain.errors import MissingExtra

try:
    import llama_cpp
    from llguidance.llamacpp import lltokenizer_from_vocab

    from aot_chain.local import gguf_files
    from aot_chain.local.gguf_template import compile_template
except ImportError:
    raise MissingExtra.needed("A gguf: model", "gguf") from None

from aot_chain.local.decoding import Logits, Query, Scores, common_length
from aot_chain.local.gguf_caches import BATCH, QueryCache, RewindCache, SnapshotCache

_MIN_CELLS = 2048
"""The smallest cache that we allocate for generation, in tokens."""
_SLOTS = 16
"""The number of sequences in the cache. Earlier plans are kept because a search returns to them."""
_RECURRENT_SLOTS = 8
"""The number of sequences in a recurrent model's cache. It is lower because each sequence has its
own state, which can take tens of megabytes."""


def _is_recurrent(llama: llama_cpp.Llama) -> bool:
    """Return whether some layers keep a running state in place of keys and values."""
    has_a_state = any(".ssm." in key or ".shortconv." in key for key in llama.metadata)
    return has_a_state or bool(llama_cpp.llama_model_is_recurrent(llama.model))


def _special_token_text(llama: llama_cpp.Llama, token: int) -> str:
    """Return the text of a special token. It is empty if the model lacks it, and the id is -1."""
    tokens = [token] if token >= 0 else []
    text: str = llama.detokenize(tokens, special=True).decode()
    return text


class LlamaDecoder:
    """A `Decoder` that runs a GGUF file on llama.cpp."""

    def __init__(self, name: str) -> None:
        llama = gguf_files.load(name)
        self._llama = llama
        # llama.cpp logs an error when its cache is full, although we then make room and continue.
        logging.getLogger("llama-cpp-python").setLevel(logging.CRITICAL)
        template = llama.chat_template
        if not template:
            raise ValueError(f"gguf:{name} has no chat template: choose an instruct model")
        eos_text = _special_token_text(llama, llama.token_eos())
        bos_text = _special_token_text(llama, llama.token_bos())
        self._template = compile_template(template, bos_token=bos_text, eos_token=eos_text)
        vocabulary: Any = llama_cpp.llama_model_get_vocab(llama.model)
        end_tokens = [
            token
            for token in range(llama.n_vocab())
            if llama_cpp.llama_vocab_is_eog(vocabulary, token)
        ]
        self.vocabulary = lltokenizer_from_vocab(vocabulary, eos_token=end_tokens)
        self.context: int = llama_cpp.llama_model_n_ctx_train(llama.model)
        needs_bos = llama_cpp.llama_vocab_get_add_bos(vocabulary) and llama.token_bos() >= 0
        self.start_token: int | None = llama.token_bos() if needs_bos else None
        self._cache: RewindCache | SnapshotCache | None = None
        self._query_cache: QueryCache | None = None

    def forget(self) -> None:
        """Empty the caches, so that the next prompt is read from its beginning."""
        self._cache = None
        self._query_cache = None

    def render(self, messages: list[Any], **variables: Any) -> str:
        return self._template.render(messages=messages, **variables)

    def tokenize(self, text: str) -> list[int]:
        return list(self._llama.tokenize(text.encode(), add_bos=False, special=True))

    def tokenize_plain(self, text: str) -> list[int]:
        return list(self._llama.tokenize(text.encode(), add_bos=True, special=False))

    def logits(self, sequences: Sequence[list[int]]) -> list[Logits]:
        """Return the logits of the token that follows each sequence, growing the cache to fit."""
        # Logits are not cached, so the last token of each sequence must always be read.
        prefix_length = min(common_length(sequences[0], tokens[:-1]) for tokens in sequences)
        common_prefix = sequences[0][:prefix_length]
        cells = prefix_length + sum(len(tokens) - prefix_length for tokens in sequences) + BATCH
        cache = self._cache
        self._cache = None  # After an error, the half-updated cache must not be used again.
        if not cache or cache.cells < cells:
            del cache  # Free the old cache before we allocate the new one.
            cells = max(_MIN_CELLS, cells * 3 // 2)
            if _is_recurrent(self._llama):
                cache = SnapshotCache(self._llama.model, cells, _RECURRENT_SLOTS)
            else:
                cache = RewindCache(self._llama.model, cells, _SLOTS)
        if len(sequences) > 1 and isinstance(cache, RewindCache) and not cache.holds(common_prefix):
            cache.logits([common_prefix])  # Read the prefix once, so that the sequences share it.
        logits = cache.logits(sequences)
        self._cache = cache
        return logits

    def score(self, queries: Sequence[Query], room: int) -> Scores:
        # `room` is only an estimate, so this batch alone may need more.
        batch_tokens = sum(len(query.tokens) - query.preamble_end for query in queries)
        cells = queries[0].preamble_end + max(room, batch_tokens) + BATCH
        cache = self._query_cache
        self._query_cache = None  # After an error, the half-updated cache must not be used again.
        if not cache or cache.cells < cells:
            del cache  # Free the old cache before we allocate the new one.
            slots = llama_cpp.llama_max_parallel_sequences()
            if _is_recurrent(self._llama):
                slots = _RECURRENT_SLOTS
            cache = QueryCache(self._llama.model, cells * 5 // 4, slots)
        scores = cache.score(queries)
        self._query_cache = cache
        return scores
