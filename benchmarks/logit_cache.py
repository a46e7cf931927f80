"""A `gguf:` model that stores its logits on disk, so that variants of a search share their work.

Two variants of a search ask for the same token sequences until one of them chooses differently, and
often again later. Only the likeliest tokens are stored. The same truncated logits are returned on a
hit and on a miss, so a run does not depend on what was cached.
"""

import hashlib
import sqlite3
import threading
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pooch

from aot_chain.local.decoding import Logits, likeliest
from benchmarks.batching import BatchingChatModel, BatchingDecoder

STORED_TOKENS = 1000
ENTRY = np.dtype([("token", np.int32), ("logit", np.float32)])
TAIL_GAP = 5.0
"""A token that was not stored gets a logit this far below the lowest that was."""


class CachingDecoder(BatchingDecoder):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        with open(name, "rb") as weights:
            digest = hashlib.file_digest(weights, "sha256").hexdigest()[:16]
        folder = Path(pooch.os_cache("aot-chain"), "logits")
        folder.mkdir(parents=True, exist_ok=True)
        self._database = sqlite3.connect(
            folder / f"{digest}.sqlite", timeout=60, isolation_level=None, check_same_thread=False
        )
        self._database.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
            "CREATE TABLE IF NOT EXISTS logits (sequence BLOB PRIMARY KEY, entries BLOB)"
        )
        self._lock = threading.Lock()

    def logits(self, sequences: Sequence[list[int]]) -> list[Logits]:
        return [self._cached_logits(tokens) for tokens in sequences]

    def _cached_logits(self, tokens: list[int]) -> Logits:
        key = hashlib.sha256(np.array(tokens, np.int32).tobytes()).digest()
        if self._stored(key) is None:
            (logits,) = super().logits([tokens])
            top = likeliest(logits, STORED_TOKENS)
            entries = np.rec.fromarrays([top, logits[top]], dtype=ENTRY).tobytes()
            with self._lock:
                self._database.execute("INSERT OR IGNORE INTO logits VALUES (?, ?)", (key, entries))
        entries = np.frombuffer(self._stored(key), ENTRY)
        truncated = np.full(self._llama.n_vocab(), entries["logit"].min() - TAIL_GAP, np.float32)
        truncated[entries["token"]] = entries["logit"]
        return truncated

    def _stored(self, key: bytes) -> bytes | None:
        with self._lock:
            found = self._database.execute("SELECT entries FROM logits WHERE sequence = ?", (key,))
            row = found.fetchone()
        return row[0] if row else None


class CachingChatModel(BatchingChatModel):
    decoder = staticmethod(CachingDecoder)
