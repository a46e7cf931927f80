"""`gguf:` models, run by llama.cpp."""

import logging
from collections.abc import Sequence
from typing import Any

from aot_chain.errors import MissingExtra

try:
    import llama_cpp
    from llguidance.llamacpp import lltokenizer_from_vocab

    from aot_chain.models import gguf_files
    from aot_chain.models.gguf_template import compile_template
except ImportError:
    raise MissingExtra.needed("A gguf: model", "gguf") from None

from aot_chain.models.decoding import Logits, Query, Scores, shared
from aot_chain.models.gguf_caches import BATCH, QueryCache, RewindCache, SnapshotCache, threads
from aot_chain.models.rewinding import RewindingChatModel

_LEAST_CELLS = 2048
_SLOTS = 16
"""How many earlier plans stay in the cache, because a search comes back to them."""
_RECURRENT_SLOTS = 8
"""Each sequence of a recurrent model has a state of its own, which can take tens of megabytes."""


def _is_recurrent(llama: llama_cpp.Llama) -> bool:
    """Return whether some layers keep a running state in place of keys and values."""
    has_a_state = any(".ssm." in key or ".shortconv." in key for key in llama.metadata)
    return has_a_state or bool(llama_cpp.llama_model_is_recurrent(llama.model))


def _width(llama: llama_cpp.Llama) -> int:
    """On two cores, four sequences cost almost three times one, and most go unused."""
    if _is_recurrent(llama):
        return 1
    return 4 if threads() > 2 or llama_cpp.llama_supports_gpu_offload() else 2


class LlamaDecoder:
    def __init__(self, name: str) -> None:
        self._llama = llama = gguf_files.load(name)
        # It reports a full cache as an error, where we make room and go on.
        logging.getLogger("llama-cpp-python").setLevel(logging.CRITICAL)
        if not (template := llama.metadata.get("tokenizer.chat_template")):
            raise ValueError(f"gguf:{name} has no chat template: choose an instruct model")
        marks = (llama.token_eos(), llama.token_bos())
        end, start = (llama.detokenize([t] * (t >= 0), special=True).decode() for t in marks)
        self._template = compile_template(template, bos_token=start, eos_token=end)
        vocabulary: Any = llama_cpp.llama_model_get_vocab(llama.model)
        ends = [t for t in range(llama.n_vocab()) if llama_cpp.llama_vocab_is_eog(vocabulary, t)]
        self.vocabulary = lltokenizer_from_vocab(vocabulary, eos_token=ends)
        self.context: int = llama_cpp.llama_model_n_ctx_train(llama.model)
        self.width = _width(llama)
        needs_bos = llama_cpp.llama_vocab_get_add_bos(vocabulary) and llama.token_bos() >= 0
        self.start_token: int | None = llama.token_bos() if needs_bos else None
        self._cache: RewindCache | SnapshotCache | None = None
        self._query_cache: QueryCache | None = None

    def forget(self) -> None:
        self._cache = None
        self._query_cache = None

    def render(self, messages: list[Any], **variables: Any) -> str:
        return self._template.render(messages=messages, **variables)

    def tokenize(self, text: str) -> list[int]:
        return list(self._llama.tokenize(text.encode(), add_bos=False, special=True))

    def tokenize_plain(self, text: str) -> list[int]:
        return list(self._llama.tokenize(text.encode(), add_bos=True, special=False))

    def logits(self, sequences: Sequence[list[int]]) -> list[Logits]:
        """The cache grows with the prompts, because a model's whole context may fill the memory."""
        trunk = sequences[0][: min(shared(sequences[0], other[:-1]) for other in sequences)]
        cells = len(trunk) + sum(len(tokens) - len(trunk) for tokens in sequences) + BATCH
        cache = self._cache
        self._cache = None  # An error leaves nothing cached.
        if not cache or cache.cells < cells:
            del cache
            cells = max(_LEAST_CELLS, cells * 3 // 2)
            if _is_recurrent(self._llama):
                cache = SnapshotCache(self._llama.model, cells, _RECURRENT_SLOTS)
            else:
                cache = RewindCache(self._llama.model, cells, _SLOTS)
        if sequences[1:] and isinstance(cache, RewindCache) and not cache.holds(trunk):
            cache.logits([trunk])
        logits, self._cache = cache.logits(sequences), cache
        return logits

    def score(self, queries: Sequence[Query], room: int) -> Scores:
        at_once = sum(len(query.tokens) - query.preamble_end for query in queries)
        cells = queries[0].preamble_end + max(room, at_once) + BATCH  # `room` is an estimate.
        cache = self._query_cache
        self._query_cache = None  # An error leaves nothing cached.
        if not cache or cache.cells < cells:
            del cache
            slots = llama_cpp.llama_max_parallel_sequences()
            if _is_recurrent(self._llama):
                slots = _RECURRENT_SLOTS
            cache = QueryCache(self._llama.model, cells * 5 // 4, slots)
        scores = cache.score(queries)
        self._query_cache = cache
        return scores


class GgufChatModel(RewindingChatModel):
    decoder = staticmethod(LlamaDecoder)

    @property
    def _llm_type(self) -> str:
        return "aot-chain-gguf"
