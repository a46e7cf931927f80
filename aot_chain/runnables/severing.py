"""Hanging up where a client offers no way to."""

import gc
import socket
import sys
import threading
import traceback
from contextlib import suppress

_GRACE_SECONDS = 1.5
"""A stream that is merely slow is left at its next chunk, which tracers show as a cancellation."""
_NOT_OURS = ("langchain_core.callbacks.manager", "httpcore._sync.http2", "httpcore2._sync.http2")
"""Under these, the socket is a callback's, or is shared with other requests."""


def collect_soon() -> None:
    """Close a stream that only a cycle of references still holds."""
    timer = threading.Timer(0.1, gc.collect)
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
