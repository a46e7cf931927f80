"""A `gguf:` model on which concurrent runs share their batches, to make benchmarks affordable.

On one core, a token costs about 60 ms if it is decoded alone, and 30 ms in a batch of 8. The
product's own `gguf:` model serves one request at a time, which is best for that request's latency.
Here each thread queues the sequences that it needs, and one worker passes the whole queue to
llama.cpp. The engine is unchanged, so the logits are the same within rounding. The time that a run
takes is meaningless.

A concurrency above 8 gains nothing. llama.cpp scans every cell of the shared cache for each token,
so a cache for more runs costs what the larger batch saves.
"""

import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import cache
from typing import Any

from aot_chain.local.decoding import Logits
from aot_chain.local.gguf import LlamaDecoder
from aot_chain.local.sharing import Loaded
from aot_chain.models.gguf import GgufChatModel

MAX_BATCH = 8
GATHER_SECONDS = 0.01
"""How long the worker waits for one more sequence before it starts a batch."""

_loading_lock = threading.Lock()


class BatchingDecoder(LlamaDecoder):
    """A decoder that many threads may call at the same time."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._waiting: queue.Queue[tuple[tuple[int, ...], Future[Logits]]] = queue.Queue()
        threading.Thread(target=self._serve, daemon=True).start()

    def logits(self, sequences: Sequence[list[int]]) -> list[Logits]:
        futures = [Future() for _ in sequences]
        for tokens, future in zip(sequences, futures, strict=True):
            self._waiting.put((tuple(tokens), future))
        return [future.result() for future in futures]

    def _serve(self) -> None:
        while True:
            batch = self._next_batch()
            distinct = list(dict.fromkeys(tokens for tokens, _ in batch))
            try:
                found = super().logits([list(tokens) for tokens in distinct])
            except Exception as error:
                for _, future in batch:
                    future.set_exception(error)
                continue
            for tokens, future in batch:
                future.set_result(found[distinct.index(tokens)])

    def _next_batch(self) -> list[tuple[tuple[int, ...], Future[Logits]]]:
        batch = [self._waiting.get()]
        while len(batch) < MAX_BATCH:
            try:
                batch.append(self._waiting.get(timeout=GATHER_SECONDS))
            except queue.Empty:
                break
        return batch


class Unqueued(Loaded):
    """A loaded model whose calls do not take turns, because its decoder is thread-safe."""

    def _when_free(self, call: Any, search: Any, use: Callable[[], Any]) -> Any:
        return use()


@cache
def _load(kind: type[GgufChatModel], name: str) -> Loaded:
    return Unqueued(kind.decoder(name))


class BatchingChatModel(GgufChatModel):
    decoder = staticmethod(BatchingDecoder)

    def load(self) -> Loaded:
        with _loading_lock:
            return _load(type(self), self.model)
