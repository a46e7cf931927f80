"""Chat models over a decoder in this process: their prompts, and whose turn it is."""

import asyncio
import re
import threading
import time
from abc import abstractmethod
from collections.abc import AsyncIterator, Generator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import lru_cache, partial
from typing import Any
from weakref import WeakKeyDictionary

from langchain_core.outputs import ChatGenerationChunk

from aot_chain.models.decoding import Decoder, Generation, Logits
from aot_chain.models.local import LocalChatModel, Sampling, Token, Turns

_PATIENCE, _MOMENT = 2.0, 0.01
_SEAM = "\ud800"
"""No text holds a lone surrogate."""
_loading = threading.Lock()


class Loaded:
    """A decoder has one cache, so it serves one call at a time, and a search until that is over.

    Each is known by an event that is set at its end. One that leaves the decoder idle loses its
    turn, because it may be waiting for the next: a check may use the same model.
    """

    def __init__(self, decoder: Decoder) -> None:
        self.decoder, vocabulary = decoder, decoder.vocabulary
        special = filter(vocabulary.is_special_token, range(vocabulary.vocab_size))
        marks = [mark for token in special if len(mark := vocabulary.decode_str([token])) > 1]
        self._marks = re.compile("|".join(map(re.escape, marks)) or "(?!)")
        self._generations = WeakKeyDictionary[threading.Event, Generation]()
        self._lock, self._idle_from = threading.Lock(), 0.0
        self._call = self._search = threading.Event()

    def encode(self, turns: Turns, may_think: bool) -> list[int]:
        """A special token that a message spells out stays text."""
        turns = [(r, self._marks.sub(lambda m: m[0][0] + _SEAM + m[0][1:], t)) for r, t in turns]
        prefill = turns.pop()[1] if turns[-1][0] == "assistant" else ""
        variables = {} if may_think and not prefill else {"enable_thinking": False}
        pieces = (self._render(turns, variables) + prefill).split(_SEAM)
        return [token for piece in pieces for token in self.decoder.tokenize(piece)]

    def _render(self, turns: Turns, variables: dict[str, Any]) -> str:
        """Some templates, such as Gemma 2's, refuse a system turn. The user's then takes it in."""
        try:
            return self.decoder.render([{"role": r, "content": t} for r, t in turns], **variables)
        except Exception as error:
            if turns[0][0] != "system" or not turns[1:]:
                raise ValueError(f"the model's chat template refuses the prompt: {error}") from None
        (_, instruction), (role, text), *later = turns
        return self._render([(role, f"{instruction}\n\n{text}"), *later], variables)

    def write(
        self, prompt: list[int], limit: int, sampling: Sampling
    ) -> Generator[Token, None, None]:
        call = threading.Event()
        search = sampling.search or call
        generation = Generation(self.decoder)
        if sampling.rewinds:
            generation = self._generations.setdefault(search, generation)
        try:
            yield from generation.write(prompt, limit, sampling, partial(self._read, call, search))
        finally:
            call.set()

    def _read(
        self, call: threading.Event, search: threading.Event, sequences: list[list[int]]
    ) -> list[Logits]:
        while not search.is_set():
            with self._lock:
                is_free = self._call.is_set() and (self._search is search or self._search.is_set())
                if self._call is call or is_free or time.monotonic() > self._idle_from:
                    self._call, self._search = call, search
                    logits = self.decoder.logits(sequences)
                    self._idle_from = time.monotonic() + _PATIENCE
                    return logits
            time.sleep(_MOMENT)
        raise CancelledError


@lru_cache(maxsize=2)
def _load(kind: type["RewindingChatModel"], name: str) -> Loaded:
    return Loaded(kind.decoder(name))


class RewindingChatModel(LocalChatModel):
    """Generates a token only when one is asked for, so closing the stream stops the work."""

    @staticmethod
    @abstractmethod
    def decoder(name: str) -> Decoder: ...

    def load(self) -> Loaded:
        with _loading:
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
        """In a thread of its own. In the loop's few, those that wait would starve the one that
        writes."""
        chunks, pool = self._stream(*arguments, **settings), ThreadPoolExecutor(1)
        try:
            while chunk := await asyncio.wrap_future(pool.submit(next, chunks, None)):
                yield chunk
        finally:
            pool.submit(chunks.close)
            pool.shutdown(wait=False)
