"""The base class of the `gguf:` and `hf:` chat models."""

import asyncio
import threading
from abc import abstractmethod
from collections.abc import AsyncIterator, Generator
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Any

from langchain_core.outputs import ChatGenerationChunk

from aot_chain.local.decoding import (
    Decoder,
)
from aot_chain.local.sampling import Sampling, Token, Turns
from aot_chain.local.sharing import Loaded
from aot_chain.models.in_process import LocalChatModel

_loading_lock = threading.Lock()


@lru_cache(maxsize=2)
def _load(kind: type["RewindingChatModel"], name: str) -> Loaded:
    return Loaded(kind.decoder(name))


class RewindingChatModel(LocalChatModel):
    """A chat model that generates on a `Decoder`, which reads only the new part of each prompt.

    It generates a token only when the caller asks for one, so closing the stream stops the work.
    """

    @staticmethod
    @abstractmethod
    def decoder(name: str) -> Decoder:
        """Load the named model into a new decoder."""

    def load(self) -> Loaded:
        """Return the loaded model. The two most recently used models stay in memory."""
        with _loading_lock:
            return _load(type(self), self.model)

    def _encode(self, turns: Turns, may_think: bool) -> tuple[list[int], int]:
        loaded = self.load()
        return loaded.encode(turns, may_think), loaded.decoder.context

    def _continue(
        self, prompt: list[int], limit: int, sampling: Sampling
    ) -> Generator[Token, None, None]:
        return self.load().write(prompt, limit, sampling)

    async def _astream(
        self, *arguments: Any, **settings: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        """Stream a reply asynchronously, by running `_stream` in a new thread.

        The event loop's default pool has few threads. Calls that wait for the decoder could occupy
        all of them, and leave none for the call that has it.
        """
        chunks = self._stream(*arguments, **settings)
        pool = ThreadPoolExecutor(1)
        try:
            while chunk := await asyncio.wrap_future(pool.submit(next, chunks, None)):
                yield chunk
        finally:
            pool.submit(chunks.close)
            pool.shutdown(wait=False)
