"""Chat models over a decoder in this process: their prompts, and whose turn it is."""

import asyncio
import threading
import time
from abc import abstractmethod
from collections.abc import AsyncIterator, Callable, Generator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import lru_cache, partial
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from langchain_core.exceptions import ContextOverflowError
from langchain_core.outputs import ChatGenerationChunk

from aot_chain.models.chat_format import ChatFormat
from aot_chain.models.decoding import (
    Decoder,
    Generation,
    Logits,
    Query,
    likeliest,
    log_total,
    shared,
)
from aot_chain.models.local import LocalChatModel, Sampling, Token, Turns
from aot_chain.search.call import NextTokens, Predicted, Prediction

_PATIENCE, _MOMENT = 2.0, 0.01
_FIRST_TOKENS = 3000
_LATER_TOKENS = 400
"""How many tokens a prediction lists for the start of an answer, and for each later place."""
_loading = threading.Lock()
T = TypeVar("T")


class Loaded:
    """A decoder has one cache, so it serves one call at a time, and a search until that is over.

    Each is known by an event that is set at its end. One that leaves the decoder idle loses its
    turn, because it may be waiting for the next: a check may use the same model.
    """

    def __init__(self, decoder: Decoder) -> None:
        self.decoder, vocabulary = decoder, decoder.vocabulary
        self.encode = ChatFormat(decoder).encode
        self._spellings: dict[int, str] = dict.fromkeys(vocabulary.eos_tokens, "")
        self._generations = WeakKeyDictionary[threading.Event, Generation]()
        self._lock, self._idle_from = threading.Lock(), 0.0
        self._call = self._search = threading.Event()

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
        return self._in_turn(call, search, partial(self.decoder.logits, sequences))

    def predict(self, prediction: Prediction, search: threading.Event) -> Predicted:
        """List the likely next tokens of each prefix, reading them all in one batch."""
        decoder = self.decoder
        preamble = decoder.tokenize_plain(prediction.preamble)
        queries = []
        for prefix in prediction.prefixes:
            # Tokens can span the joins, so each part is tokenized with all that precedes it.
            question = decoder.tokenize_plain(prediction.preamble + prefix.question)
            tokens = decoder.tokenize_plain(prediction.preamble + prefix.question + prefix.answer)
            if len(tokens) >= decoder.context:
                raise ContextOverflowError(
                    f"the prompt has {len(tokens)} tokens; the model holds {decoder.context}"
                )
            queries.append(Query(tuple(tokens), shared(preamble, tokens), shared(question, tokens)))
        call = threading.Event()
        try:
            scores = self._in_turn(call, search, partial(decoder.score, queries, prediction.room))
        finally:
            call.set()
        listed = [
            self._listed(logits, _LATER_TOKENS if prefix.answer else _FIRST_TOKENS)
            for prefix, logits in zip(prediction.prefixes, scores.logits, strict=True)
        ]
        return Predicted(listed, scores.tokens_read)

    def _listed(self, logits: Logits, count: int) -> NextTokens:
        tokens = likeliest(logits, count)
        logprobs = (logits[tokens].astype(float) - log_total(logits)).round(2)
        return list(zip(map(self._spelling, tokens.tolist()), logprobs.tolist(), strict=True))

    def _spelling(self, token: int) -> str:
        if token not in self._spellings:
            self._spellings[token] = self.decoder.vocabulary.decode_str([token])
        return self._spellings[token]

    def _in_turn(self, call: threading.Event, search: threading.Event, read: Callable[[], T]) -> T:
        """Wait until the decoder is free for this call, and then use it."""
        while not search.is_set():
            with self._lock:
                is_free = self._call.is_set() and (self._search is search or self._search.is_set())
                if self._call is call or is_free or time.monotonic() > self._idle_from:
                    self._call, self._search = call, search
                    outcome = read()
                    self._idle_from = time.monotonic() + _PATIENCE
                    return outcome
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
