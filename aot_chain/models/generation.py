"""One reply from CTranslate2.

Each reply gets a generator of its own, which loads in about a millisecond. Its threads end with it,
so none is missing after a fork, none outlives the interpreter, and its random numbers start afresh.
"""

import os
import threading
from collections.abc import Generator, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import ctranslate2

from aot_chain.models import tuned
from aot_chain.models.local import Sampling

_THREAD = "aot-chain-generation"
_SHORT = 384  # Tokens: about a tenth of a second.
_UNSEEDED = 2**32 - 1
_seeding: dict[int, threading.Lock] = {}
"""By process, because a fork copies a lock that is held."""


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """CTranslate2 has one seed for all its threads, so seeded replies take turns."""
    with _seeding.setdefault(os.getpid(), threading.Lock()):
        ctranslate2.set_random_seed(seed % _UNSEEDED)
        try:
            yield
        finally:
            ctranslate2.set_random_seed(_UNSEEDED)


def _only_we_are_left() -> bool:
    """Whether the process would exit, but for replies that nobody will read."""
    waited_for = (thread for thread in threading.enumerate() if not thread.daemon)
    return not any(thread.is_alive() for thread in waited_for if thread.name != _THREAD)


def _others_are_writing() -> bool:
    return sum(thread.name == _THREAD for thread in threading.enumerate()) > 1


class Generation:
    def __init__(
        self, folder: Path, sampling: Sampling, line_ends: frozenset[int], until: str | None = None
    ) -> None:
        """`until` is a token after which to stop."""
        self._folder, self._sampling, self._line_ends = folder, sampling, line_ends
        self._ends = [tuned.END, until] if until else [tuned.END]
        self._pieces = SimpleQueue[list[int] | Exception | None]()
        self._piece: list[int] = []
        self._is_left = False

    def pieces(self, prompt: list[str], limit: int) -> Generator[list[int], None, None]:
        """The new tokens, one or a line at a time."""
        # No daemon: one that is cut off inside CTranslate2 aborts the process.
        thread = threading.Thread(
            target=self._run, name=_THREAD, args=[prompt, limit], daemon=False
        )
        thread.start()
        try:
            while (piece := self._pieces.get()) is not None:
                if isinstance(piece, Exception):
                    raise piece
                yield piece
        finally:
            self._is_left = True

    def _run(self, prompt: list[str], limit: int) -> None:
        temperature, seed = self._sampling.temperature, self._sampling.seed
        try:
            with _seeded(seed) if temperature and seed is not None else nullcontext():
                self._write(prompt, limit)
            if self._piece:
                self._pieces.put(self._piece)
        except Exception as error:
            self._pieces.put(error)
        finally:
            self._pieces.put(None)

    def _write(self, prompt: list[str], limit: int) -> None:
        """A callback takes the interpreter's lock for each token, so replies that run together
        stall each other. Among others, a greedy reply is first tried without one. If it proves
        long, it is written again, to the same tokens, in a way that can be stopped."""
        temperature = self._sampling.temperature
        generate = partial(
            ctranslate2.Generator(str(self._folder), intra_threads=1).generate_batch,
            [prompt],
            sampling_topk=0 if temperature else 1,
            sampling_temperature=temperature or 1,
            end_token=self._ends,
            return_end_token=True,
            include_prompt_in_result=False,
        )
        if self._sampling.by_line and not temperature and _others_are_writing():
            (reply,) = generate(max_length=min(limit, _SHORT))
            if len(reply.sequences[0]) < _SHORT:
                for token, text in zip(reply.sequences_ids[0], reply.sequences[0], strict=True):
                    self._add(token, text)
                return
        generate(max_length=limit, callback=self._take)

    def _take(self, step: Any) -> bool:
        """True ends the reply."""
        self._add(step.token_id, step.token)
        return self._is_left or _only_we_are_left()

    def _add(self, token: int, text: str) -> None:
        if text == tuned.END:
            return
        self._piece.append(token)
        if token in self._line_ends or not self._sampling.by_line:
            self._pieces.put(self._piece)
            self._piece = []
