"""Hanging up where a client offers no way to."""

import gc
import socket
import sys
import threading
import time
import traceback
from contextlib import suppress

_GRACE_SECONDS = 1.5
"""A stream that is merely slow is left at its next chunk, which tracers show as a cancellation."""
_NOT_OURS = ("langchain_core.callbacks.manager", "httpcore._sync.http2", "httpcore2._sync.http2")
"""Under these, the socket is a callback's, or is shared with other requests."""
_collection_due = 0.0


def collect_soon() -> None:
    """Close a stream that only a cycle of references still holds.

    A collection pauses the whole process, so streams share them, at one a second at most.
    """
    global _collection_due
    now = time.monotonic()
    if _collection_due >= now + 0.1:
        return
    _collection_due = max(now + 0.1, _collection_due + 1)
    timer = threading.Timer(_collection_due - now, gc.collect)
    timer.daemon = True
    timer.start()


def sever_soon(reader: threading.Thread) -> None:
    """End a stalled read in another thread. Only shutting its socket down does that."""
    threading.Thread(target=_sever, args=[reader], daemon=True).start()


def _sever(reader: threading.Thread) -> None:
    reader.join(_GRACE_SECONDS)
    frame = sys._current_frames().get(reader.ident or 0)
    if frame is None or not reader.is_alive():
        return
    if any(
        caller.f_globals.get("__name__") in _NOT_OURS for caller, _ in traceback.walk_stack(frame)
    ):
        return
    owner = frame.f_locals.get("self")
    if isinstance(connection := getattr(owner, "_sock", owner), socket.socket):
        with suppress(OSError):
            socket.socket.shutdown(connection, socket.SHUT_RDWR)
