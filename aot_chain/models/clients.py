"""A user's model as we call it: one HTTP request a query, which we can hang up on.

Clients offer no way to, so we add hooks to their HTTP clients. Outside our calls they do nothing.
"""

import json
import re
import socket
import threading
import time
from contextlib import closing, suppress
from contextvars import ContextVar
from functools import reduce
from inspect import iscoroutinefunction
from typing import Any

import httpx
from langchain_core.globals import get_llm_cache
from langchain_core.language_models import BaseChatModel, BaseLanguageModel
from langchain_core.runnables import RunnableBinding, RunnableSequence, RunnableWithFallbacks
from langchain_core.runnables.configurable import DynamicRunnable
from langchain_core.runnables.retry import RunnableRetry
from pydantic import SecretStr

from aot_chain import masking
from aot_chain.models.quirks import quirks_of

_GRACE_SECONDS = 1.5
"""A stream that is merely slow is left at its next chunk, which tracers show as a cancellation."""
_HTTP_CLIENTS = (
    *("", "_client", "_client._client"),
    *("_api_client._httpx_client", "sdk_configuration.client", "sdk_configuration.async_client"),
)
"""Where the providers' SDKs keep theirs."""
_SDKS = ("root_client", "root_async_client", "client", "async_client", "_client", "_async_client")
_WRAPPED = {
    RunnableWithFallbacks: ("runnable", "fallbacks"),
    RunnableSequence: ("first", "middle", "last"),
    RunnableBinding: ("bound",),
    DynamicRunnable: ("default",),
}
_SURELY_FITS = 2048
"""A request of this many bytes has fewer tokens than any context that Ollama uses by default."""
_OF_A_KEY = re.compile(r"auth|key|token|secret", re.IGNORECASE)
_current: ContextVar["Connections | None"] = ContextVar("connections", default=None)
_lock = threading.Lock()


class Connections:
    def __init__(self, seconds: float) -> None:
        self.deadline = time.monotonic() + seconds
        self.is_over = False
        """From then on no request goes out, as that of a fallback would."""
        self.responses: list[Any] = []
        """Those of httpx, or of urllib3 under Amazon's SDK."""
        self.keys: list[SecretStr] = []
        """Those in its requests' headers, which an error may echo."""

    def enter(self) -> None:
        """For the thread or task that reads the call's stream."""
        _current.set(self)

    def close(self) -> None:
        """For the reader, once it has left the stream."""
        for response in self.responses:
            with suppress(Exception):
                response.close()

    async def aclose(self) -> None:
        """Amazon's SDK reads in a thread, which a cancellation does not reach."""
        self.is_over = True
        for response in self.responses:
            with suppress(Exception):
                if hasattr(response, "aclose"):
                    await response.aclose()
                else:
                    with closing(response):
                        response.shutdown()

    def end_read_soon(self) -> None:
        """A read that has stalled in another thread ends only when its socket is shut down."""
        timer = threading.Timer(_GRACE_SECONDS, self._shut_down)
        timer.daemon = True
        timer.start()

    def _shut_down(self) -> None:
        for response in self.responses:
            with suppress(Exception):
                if not hasattr(response, "extensions"):
                    response.shutdown()
                elif not response.is_closed and response.http_version != "HTTP/2":  # It is shared.
                    connection = response.extensions["network_stream"].get_extra_info("socket")
                    socket.socket.shutdown(connection, socket.SHUT_RDWR)


def _ours() -> Connections | None:
    if (connections := _current.get()) and connections.is_over:
        raise ConnectionAbortedError("aot-chain has left this call")
    return connections


def _before(request: Any = None, **_: Any) -> None:
    if not (connections := _ours()):
        return
    for name, value in request.headers.items():
        if _OF_A_KEY.search(name):
            connections.keys.append(key := SecretStr(str(value).removeprefix("Bearer ")))
            masking.remember(key)
    if str(request.url).endswith("/api/chat") and len(request.content) > _SURELY_FITS:
        _forbid_truncation(request)
    if limits := getattr(request, "extensions", {}).get("timeout"):
        left = max(connections.deadline - time.monotonic(), 0) + 0.5
        request.extensions["timeout"] = {name: min(s or left, left) for name, s in limits.items()}


def _forbid_truncation(request: httpx.Request) -> None:
    """Make Ollama refuse a prompt that it would otherwise cut. Its client has no such argument."""
    body = json.dumps(json.loads(request.content) | {"truncate": False}).encode()
    request.stream = httpx.ByteStream(body)
    request.headers["content-length"] = str(len(body))


def _after(response: Any = None, http_response: Any = None, **_: Any) -> None:
    if connections := _current.get():
        connections.responses.append(response if http_response is None else http_response.raw)
        _ours()


async def _abefore(request: Any) -> None:
    _before(request)


async def _aafter(response: Any) -> None:
    _after(response)


def _never_again(**_: Any) -> bool | None:
    return False if _current.get() else None


def _watch(sdk: Any) -> None:
    """Add the hooks to the HTTP clients of a provider's SDK, once."""
    if events := getattr(getattr(sdk, "meta", None), "events", None):
        hooks = {"before-send": _before, "after-call": _after, "needs-retry": _never_again}
        for event, hook in hooks.items():
            events.register_first(f"{event}.bedrock-runtime", hook, f"aot-chain {event}")
    for path in _HTTP_CLIENTS:
        client = reduce(
            lambda at, name: getattr(at, name, None), filter(None, path.split(".")), sdk
        )
        if isinstance(own := getattr(client, "event_hooks", None), dict):
            is_async = iscoroutinefunction(client.send)
            before, after = (_abefore, _aafter) if is_async else (_before, _after)
            with _lock:
                if before not in own["request"]:
                    own["request"].append(before)
                    own["response"].append(after)


def taken_over(llm: Any) -> Any:
    """A copy in which no SDK retries: retries are ours, so that the budget counts them."""
    if isinstance(llm, list | tuple):
        return list(map(taken_over, llm))
    if isinstance(llm, RunnableRetry):
        return taken_over(RunnableBinding(bound=llm.bound, kwargs=llm.kwargs, config=llm.config))
    if names := _wrapped_fields(llm):
        parts = {name: taken_over(getattr(llm, name)) for name in names}
        is_usable = not isinstance(parts.get("default"), RunnableBinding)  # It gets rebuilt.
        return llm.model_copy(update=parts) if is_usable else llm
    if not isinstance(llm, BaseChatModel):
        return llm
    for value in list(vars(llm).values()):
        if isinstance(value, SecretStr):
            masking.remember(value)
    if not (quirks := quirks_of(llm)) or quirks.in_process:
        return llm
    sdks = {name: sdk for name in _SDKS if (sdk := getattr(llm, name, None)) is not None}
    twin, roots = llm.model_copy(), dict[int, Any]()
    for name, sdk in sdks.items():
        _watch(sdk)
        vars(twin)[name] = _without_retries(sdk, roots)
    return twin.bind(**quirks.no_retries) if quirks.no_retries else twin


def without_cache(llm: Any) -> Any:
    """Return a model whose `invoke` bypasses LangChain's cache, as its `stream` does.

    We use that cache ourselves, with keys of our own, so that we can take a failure out of it.
    """
    if isinstance(llm, list | tuple):
        return list(map(without_cache, llm))
    if names := _wrapped_fields(llm):
        return llm.model_copy(update={name: without_cache(getattr(llm, name)) for name in names})
    if isinstance(llm, BaseLanguageModel) and llm.cache is not False:
        has_cache = llm.cache is not None or get_llm_cache() is not None
        return llm.model_copy(update={"cache": False}) if has_cache else llm
    return llm


def _wrapped_fields(llm: Any) -> tuple[str, ...]:
    return next((names for kind, names in _WRAPPED.items() if isinstance(llm, kind)), ())


def _without_retries(sdk: Any, copies: dict[int, Any]) -> Any:
    """OpenAI's, Anthropic's and Groq's are alike. A model may hold only its `chat.completions`."""
    is_part = type(sdk).__name__.endswith("Completions")
    root = getattr(sdk, "_client", None) if is_part else sdk
    if not (root and hasattr(root, "with_options") and root.max_retries):
        return sdk
    if id(root) not in copies:
        copies[id(root)] = root.with_options(max_retries=0)
    return copies[id(root)].chat.completions if is_part else copies[id(root)]
