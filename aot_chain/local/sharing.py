"""How concurrent calls share the decoder of a `gguf:` or `hf:` model.

A model is loaded once in a process, and has a single key-value cache. If two searches used it
alternately, each would evict the other's prompt. So a search keeps the decoder until it is over,
and other searches wait.

Waiting alone could deadlock. Suppose that search A has the decoder and runs a user's check, and
the check makes a request B to the same model. A waits for B, and B waits for A. To prevent that, a
search that leaves the decoder idle for two seconds can lose it. B then runs, and A gets the
decoder back when B is over.
"""

import threading
import time
from collections.abc import Callable, Generator
from concurrent.futures import CancelledError
from functools import partial
from typing import TypeVar
from weakref import WeakKeyDictionary

from langchain_core.exceptions import ContextOverflowError

from aot_chain.local.chat_format import ChatFormat
from aot_chain.local.decoding import (
    Decoder,
    Generation,
    Logits,
    Query,
    common_length,
    likeliest,
    log_total,
)
from aot_chain.local.sampling import Sampling, Token
from aot_chain.search.call import NextTokens, Predicted, Prediction

_MAX_IDLE_SECONDS = 2.0
"""How long a call or a search may leave the decoder idle before another may take it."""
_POLL_SECONDS = 0.01
"""How long a waiting call sleeps before it checks again whether the decoder is free."""
_TOP_TOKENS_AT_START = 3000
"""The number of candidates that a prediction lists for the first token of an answer."""
_TOP_TOKENS_LATER = 400
"""The number of candidates that a prediction lists for each later token of an answer."""
T = TypeVar("T")


class Loaded:
    """A loaded model that all callers in the process share, and that serves one call at a time.

    Each call, and each search that makes calls, is identified by a `threading.Event` that is set
    when it is over. A search keeps the decoder between its calls, unless it leaves it idle for too
    long: it may be waiting for a check that uses the same model.
    """

    def __init__(self, decoder: Decoder) -> None:
        self.decoder = decoder
        self.encode = ChatFormat(decoder).encode
        self._token_texts: dict[int, str] = dict.fromkeys(decoder.vocabulary.eos_tokens, "")
        """The text of each token that has been listed. An end-of-turn token has an empty text."""
        self._generations = WeakKeyDictionary[threading.Event, Generation]()
        """The `Generation` that the calls of each search share."""
        self._lock = threading.Lock()
        self._current_call = threading.Event()
        self._current_search = threading.Event()
        self._reserved_until = 0.0
        """The monotonic time after which any call may take the decoder."""

    def write(
        self, prompt: list[int], limit: int, sampling: Sampling
    ) -> Generator[Token, None, None]:
        """Generate a reply of at most `limit` tokens, waiting for the decoder when it is in use."""
        call = threading.Event()
        search = sampling.search or call
        generation = Generation(self.decoder)
        if sampling.rewinds:
            generation = self._generations.setdefault(search, generation)
        read = partial(self._read_logits, call, search)
        try:
            yield from generation.write(prompt, limit, sampling, read)
        finally:
            call.set()

    def _read_logits(
        self, call: threading.Event, search: threading.Event, tokens: list[int]
    ) -> Logits:
        return self._when_free(call, search, partial(self.decoder.logits, [tokens]))[0]

    def predict(self, prediction: Prediction, search: threading.Event) -> Predicted:
        """List the likely next tokens of each prefix, reading them all in one batch."""
        queries = self._queries(prediction)
        score = partial(self.decoder.score, queries, prediction.room)
        call = threading.Event()
        try:
            scores = self._when_free(call, search, score)
        finally:
            call.set()
        next_tokens = []
        for prefix, logits in zip(prediction.prefixes, scores.logits, strict=True):
            count = _TOP_TOKENS_LATER if prefix.answer else _TOP_TOKENS_AT_START
            next_tokens.append(self._top_tokens(logits, count))
        return Predicted(next_tokens, scores.tokens_read)

    def _queries(self, prediction: Prediction) -> list[Query]:
        """Tokenize each prefix of a prediction, and check that it fits the model's context."""
        decoder = self.decoder
        preamble = decoder.tokenize_plain(prediction.preamble)
        queries = []
        for prefix in prediction.prefixes:
            # A token can span two parts, so each part is tokenized with all that precedes it.
            question = decoder.tokenize_plain(prediction.preamble + prefix.question)
            tokens = decoder.tokenize_plain(prediction.preamble + prefix.question + prefix.answer)
            if len(tokens) >= decoder.context:
                raise ContextOverflowError(
                    f"the prompt has {len(tokens)} tokens; the model holds {decoder.context}"
                )
            queries.append(
                Query(
                    tuple(tokens), common_length(preamble, tokens), common_length(question, tokens)
                )
            )
        return queries

    def _top_tokens(self, logits: Logits, count: int) -> NextTokens:
        """Return the text and the log probability of the `count` likeliest tokens."""
        tokens = likeliest(logits, count)
        logprobs = (logits[tokens].astype(float) - log_total(logits)).round(2)
        return list(zip(map(self._token_text, tokens.tolist()), logprobs.tolist(), strict=True))

    def _token_text(self, token: int) -> str:
        if token not in self._token_texts:
            self._token_texts[token] = self.decoder.vocabulary.decode_str([token])
        return self._token_texts[token]

    def _when_free(self, call: threading.Event, search: threading.Event, use: Callable[[], T]) -> T:
        """Wait until the decoder is free for this call, and then return the result of `use()`.

        Raises CancelledError if the call's search ends first.
        """
        while not search.is_set():
            with self._lock:
                if self._is_free_for(call, search):
                    self._current_call = call
                    self._current_search = search
                    outcome = use()
                    self._reserved_until = time.monotonic() + _MAX_IDLE_SECONDS
                    return outcome
            time.sleep(_POLL_SECONDS)
        raise CancelledError

    def _is_free_for(self, call: threading.Event, search: threading.Event) -> bool:
        """Return whether a call may use the decoder now. The caller must hold the lock."""
        if self._current_call is call:
            return True
        previous_call_is_over = self._current_call.is_set()
        no_other_search = self._current_search is search or self._current_search.is_set()
        if previous_call_is_over and no_other_search:
            return True
        return time.monotonic() > self._reserved_until
