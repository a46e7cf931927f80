"""Streaming one reply from CTranslate2, which runs the embedded model.

CTranslate2 generates a whole reply in one blocking call, and reports each token to a callback. To
turn that into a stream, `Generation` makes the call in a thread. The callback puts the tokens in a
queue, and the caller reads the queue. For example, a search reads three lines, refuses the third
and closes the stream. The callback then tells CTranslate2 to stop at the next token.

Each reply gets a new `ctranslate2.Generator`, which loads in about a millisecond. Its native
threads end with the reply. So a forked process never waits for a thread that it did not inherit,
no thread outlives the interpreter, and each reply begins with a fresh random number generator.
"""

import os
import threading
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import ctranslate2

from aot_chain.local import tuned
from aot_chain.local.sampling import Sampling

_THREAD_NAME = "aot-chain-generation"
_SHORT_REPLY_TOKENS = 384
"""The most tokens to generate in a way that cannot be cancelled. They take about 0.1 seconds."""
_UNSEEDED = 2**32 - 1
"""The seed that tells CTranslate2 to choose a random seed."""
_seed_locks: dict[int, threading.Lock] = {}
"""The lock on CTranslate2's seed for each process id. A forked process needs a new lock, because
the one that it inherits may be held."""


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Set CTranslate2's random seed for the duration of the block.

    All threads share that seed, so only one seeded reply is generated at a time.
    """
    with _seed_locks.setdefault(os.getpid(), threading.Lock()):
        ctranslate2.set_random_seed(seed % _UNSEEDED)
        try:
            yield
        finally:
            ctranslate2.set_random_seed(_UNSEEDED)


def _process_is_waiting_to_exit() -> bool:
    """Return whether only our threads keep the process alive, with replies that nobody reads."""
    non_daemons = (thread for thread in threading.enumerate() if not thread.daemon)
    return not any(thread.is_alive() for thread in non_daemons if thread.name != _THREAD_NAME)


def _other_replies_are_running() -> bool:
    return sum(thread.name == _THREAD_NAME for thread in threading.enumerate()) > 1


class Generation:
    """Generates one reply in a background thread, and streams its tokens to the caller.

    Args:
        folder: The folder of the CTranslate2 model.
        sampling: How to choose the tokens.
        line_ends: The tokens that contain a line break.
        until: A token after which to stop, even though the model has not ended its turn.
    """

    def __init__(
        self, folder: Path, sampling: Sampling, line_ends: frozenset[int], until: str | None = None
    ) -> None:
        self._folder = folder
        self._sampling = sampling
        self._line_ends = line_ends
        self._end_tokens = [tuned.END, until] if until else [tuned.END]
        self._queue = SimpleQueue[list[int] | Exception | None]()
        """What the thread sends to the reader: lists of tokens, perhaps an error, and then None."""
        self._unsent: list[int] = []
        """The tokens of the current line, which are not yet in the queue."""
        self._is_cancelled = False

    def pieces(self, prompt: list[str], limit: int) -> Generator[list[int], None, None]:
        """Yield the reply's tokens in lists: a line each under `sampling.by_line`, else one each.

        Closing the generator cancels the reply.
        """
        # If the interpreter ends a daemon thread while it is inside CTranslate2, the process
        # aborts. So this thread is not a daemon, and stops itself when the process wants to exit.
        thread = threading.Thread(
            target=self._run, name=_THREAD_NAME, args=[prompt, limit], daemon=False
        )
        thread.start()
        try:
            while (piece := self._queue.get()) is not None:
                if isinstance(piece, Exception):
                    raise piece
                yield piece
        finally:
            self._is_cancelled = True

    def _run(self, prompt: list[str], limit: int) -> None:
        """Generate the reply in the background thread, and pass any error on to the reader."""
        seed = self._sampling.seed
        try:
            if self._sampling.temperature and seed is not None:
                with _seeded(seed):
                    self._generate(prompt, limit)
            else:
                self._generate(prompt, limit)
            if self._unsent:
                self._queue.put(self._unsent)
        except Exception as error:
            self._queue.put(error)
        finally:
            self._queue.put(None)

    def _generate(self, prompt: list[str], limit: int) -> None:
        """Run CTranslate2 on the prompt, and pass each new token to `_add`.

        A callback takes the GIL for every token, so concurrent replies slow each other down. While
        other replies are running, we therefore first try a greedy reply without a callback. That
        cannot be cancelled, so its length is limited. If the reply turns out to be longer, we
        generate it again with the callback. It is greedy, so the tokens are the same.
        """
        temperature = self._sampling.temperature
        generate = partial(
            ctranslate2.Generator(str(self._folder), intra_threads=1).generate_batch,
            [prompt],
            sampling_topk=0 if temperature else 1,
            sampling_temperature=temperature or 1,
            end_token=self._end_tokens,
            return_end_token=True,
            include_prompt_in_result=False,
        )
        if self._sampling.by_line and not temperature and _other_replies_are_running():
            (reply,) = generate(max_length=min(limit, _SHORT_REPLY_TOKENS))
            if len(reply.sequences[0]) < _SHORT_REPLY_TOKENS:
                for token, text in zip(reply.sequences_ids[0], reply.sequences[0], strict=True):
                    self._add(token, text)
                return
        generate(max_length=limit, callback=self._on_token)

    def _on_token(self, step: Any) -> bool:
        """Receive a token from CTranslate2. Returns True to make it stop generating."""
        self._add(step.token_id, step.token)
        return self._is_cancelled or _process_is_waiting_to_exit()

    def _add(self, token: int, text: str) -> None:
        """Send a token to the reader, or hold it back until its line is complete."""
        if text == tuned.END:
            return
        self._unsent.append(token)
        if token in self._line_ends or not self._sampling.by_line:
            self._queue.put(self._unsent)
            self._unsent = []
