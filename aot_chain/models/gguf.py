"""`gguf:` models, run by llama.cpp."""

import logging
import os
import re
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from aot_chain.errors import MissingExtra

try:
    import huggingface_hub
    import llama_cpp
    import numpy as np
    from llama_cpp.llama_chat_format import Jinja2ChatFormatter
    from llguidance.llamacpp import lltokenizer_from_vocab
except ImportError:
    raise MissingExtra.needed("A gguf: model", "gguf") from None

from aot_chain.models.decoding import Logits, shared
from aot_chain.models.rewinding import RewindingChatModel

_ON_THE_HUB = re.compile(r"(\w[\w.-]*/[\w.-]+)/(.+\.gguf)")
_BATCH, _LEAST_CELLS = 512, 2048
_SLOTS, _WORTH_KEEPING = 16, 24
"""A search comes back to earlier plans, so so many are kept, if they differ by so many tokens."""


def _file(name: str) -> str:
    if Path(name).is_file():
        return name
    if not (place := _ON_THE_HUB.fullmatch(name)) or Path(place[1]).is_dir():
        raise ValueError(f"gguf:{name} is no file. One on Hugging Face is OWNER/REPO/FILE.gguf")
    try:
        return str(huggingface_hub.hf_hub_download(place[1], place[2]))
    except Exception as error:
        raise ValueError(f"gguf:{name} is no file here, nor on Hugging Face: {error}") from None


def threads() -> int:
    """Beyond a few, a core's second thread only slows decoding down."""
    is_known = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if is_known else os.cpu_count() or 1
    return min(cores, max(4, cores // 2))


def _width(llama: llama_cpp.Llama) -> int:
    """On two cores, four sequences cost almost three times one, and most go unused."""
    has_a_state = any(".ssm." in key or ".shortconv." in key for key in llama.metadata)
    if has_a_state or llama_cpp.llama_model_is_recurrent(llama.model):
        return 1
    return 4 if threads() > 2 or llama_cpp.llama_supports_gpu_offload() else 2


class _Cache:
    """A context of llama.cpp. Its sequences share the cells of their common prefix."""

    def __init__(self, model: Any, cells: int, slots: int) -> None:
        settings = llama_cpp.llama_context_default_params()
        settings.n_ctx, settings.n_seq_max, settings.kv_unified = cells, slots, True
        settings.n_batch = settings.n_ubatch = _BATCH
        settings.n_threads = settings.n_threads_batch = threads()
        if not (context := llama_cpp.llama_init_from_model(model, settings)):
            raise MemoryError(f"llama.cpp found no room for a context of {cells} tokens")
        self.cells, self._context = cells, context
        self._memory: Any = llama_cpp.llama_get_memory(context)
        self._batch = llama_cpp.llama_batch_init(_BATCH, 0, 1)
        self._size = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(model))
        self._held: dict[int, list[int]] = {slot: [] for slot in range(slots)}
        """The tokens of each sequence, from the one that has been unused for longest."""
        weakref.finalize(self, llama_cpp.llama_free, context).atexit = False
        weakref.finalize(self, llama_cpp.llama_batch_free, self._batch).atexit = False

    def holds(self, tokens: list[int]) -> bool:
        return any(held[: len(tokens)] == tokens for held in self._held.values())

    def _cut(self, slot: int, length: int) -> None:
        """A recurrent model cannot go back, and starts again."""
        if length >= len(self._held[slot]):
            return
        if not llama_cpp.llama_memory_seq_rm(self._memory, slot, length, -1):
            llama_cpp.llama_memory_seq_rm(self._memory, slot, -1, -1)
            length = 0
        del self._held[slot][length:]

    def _rewind(self, tokens: list[int], taken: list[int]) -> int:
        """A slot, given the longest start of these tokens that any holds."""
        held = self._held
        lengths = {slot: shared(held[slot], tokens) for slot in held}
        best = max(held, key=lambda s: (lengths[s], s not in taken, -len(held[s])))
        is_spare = best not in taken and len(held[best]) - lengths[best] < _WORTH_KEEPING
        slot = best if is_spare else next(slot for slot in held if slot not in taken)
        if slot != best:
            self._cut(slot, 0)
            llama_cpp.llama_memory_seq_cp(self._memory, best, slot, -1, -1)
            held[slot] = list(held[best])
        self._cut(slot, lengths[best])
        held[slot] = held.pop(slot)
        return slot

    def _decode(self, slots: list[int]) -> None:
        """When the cells run out, the sequences that are not in use give theirs up."""
        unused = [slot for slot in self._held if slot not in slots]
        while (code := llama_cpp.llama_decode(self._context, self._batch)) == 1 and unused:
            self._cut(unused.pop(0), 0)
        if code:
            raise RuntimeError(f"llama.cpp could not decode, and gave code {code}")

    def logits(self, sequences: Sequence[list[int]]) -> list[Logits]:
        slots = list[int]()
        for tokens in sequences:
            slots.append(self._rewind(tokens[:-1], slots))
        count = sum(map(len, sequences)) - sum(len(self._held[slot]) for slot in slots)
        if count % 4 == 3 and len(self._held) > 1:  # The CPU's kernels take four tokens at a time.
            self._cut(slots[0], max(len(self._held[slots[0]]) - 1, 0))
        unread = [
            (slot, at, tokens)
            for slot, tokens in zip(slots, sequences, strict=True)
            for at in range(len(self._held[slot]), len(tokens))
        ]
        found, batch = list[Logits](), self._batch
        for start in range(0, len(unread), _BATCH):
            batch.n_tokens = len(part := unread[start : start + _BATCH])
            for row, (slot, at, tokens) in enumerate(part):
                batch.token[row], batch.pos[row] = tokens[at], at
                batch.n_seq_id[row], batch.seq_id[row][0] = 1, slot
                batch.logits[row] = at + 1 == len(tokens)
            self._decode(slots)
            for row, (slot, at, tokens) in enumerate(part):
                self._held[slot].append(tokens[at])
                if batch.logits[row]:
                    logits: Any = llama_cpp.llama_get_logits_ith(self._context, row)
                    found.append(np.ctypeslib.as_array(logits, [self._size]).copy())
        return found


class LlamaDecoder:
    def __init__(self, name: str) -> None:
        file = _file(name)
        try:  # Its own context goes unused, because it takes one sequence.
            self._llama = llama = llama_cpp.Llama(file, n_gpu_layers=-1, n_ctx=32, verbose=False)
        except ValueError:
            raise ValueError(
                f"gguf:{name} is damaged, is no GGUF, or needs a newer llama-cpp-python"
            ) from None
        # It reports a full cache as an error, where we make room and go on.
        logging.getLogger("llama-cpp-python").setLevel(logging.CRITICAL)
        if not (template := llama.metadata.get("tokenizer.chat_template")):
            raise ValueError(f"gguf:{name} has no chat template: choose an instruct model")
        marks = (llama.token_eos(), llama.token_bos())
        end, start = (llama.detokenize([t] * (t >= 0), special=True).decode() for t in marks)
        self._template = Jinja2ChatFormatter(template, end, start)
        vocabulary: Any = llama_cpp.llama_model_get_vocab(llama.model)
        ends = [t for t in range(llama.n_vocab()) if llama_cpp.llama_vocab_is_eog(vocabulary, t)]
        self.vocabulary = lltokenizer_from_vocab(vocabulary, eos_token=ends)
        self.context: int = llama_cpp.llama_model_n_ctx_train(llama.model)
        self.width = _width(llama)
        self._cache: _Cache | None = None

    def forget(self) -> None:
        self._cache = None

    def render(self, messages: list[Any], **variables: Any) -> str:
        return str(self._template(messages=messages, **variables).prompt)

    def tokenize(self, text: str) -> list[int]:
        return list(self._llama.tokenize(text.encode(), add_bos=False, special=True))

    def logits(self, sequences: Sequence[list[int]]) -> list[Logits]:
        """The cache grows with the prompts, because a model's whole context may fill the memory."""
        trunk = sequences[0][: min(shared(sequences[0], other[:-1]) for other in sequences)]
        cells = len(trunk) + sum(len(tokens) - len(trunk) for tokens in sequences) + _BATCH
        cache = self._cache
        self.forget()  # An error leaves nothing cached.
        if not cache or cache.cells < cells:
            del cache
            slots = _SLOTS if self.width > 1 else 1
            cache = _Cache(self._llama.model, max(_LEAST_CELLS, cells * 3 // 2), slots)
        if sequences[1:] and not cache.holds(trunk):
            cache.logits([trunk])
        logits, self._cache = cache.logits(sequences), cache
        return logits


class GgufChatModel(RewindingChatModel):
    decoder = staticmethod(LlamaDecoder)

    @property
    def _llm_type(self) -> str:
        return "aot-chain-gguf"
