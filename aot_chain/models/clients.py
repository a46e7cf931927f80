"""Making each query to a user's model one HTTP request, which we are able to cancel.

Provider SDKs retry behind the budget's back, and cannot abort a stalled read. So we call a copy of
the model with retries off, and add hooks to its HTTP clients. The hooks find the current call's
`Connections` in a context variable, and do nothing outside our calls. For example, if a stream
stalls past the deadline, the shell shuts down the socket of the response that a hook has saved.
"""

import json
import re
import socket
import threading
import time
from contextlib import closing, suppress
from contextvars import ContextVar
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
"""The wait before we shut down a stopped stream's socket. A stream that is merely slow stops at its
next chunk instead, which tracers show as a cancellation and not as an error."""
_HTTP_CLIENT_PATHS = (
    *("", "_client", "_client._client"),
    *("_api_client._httpx_client", "sdk_configuration.client", "sdk_configuration.async_client"),
)
"""The attribute paths at which the providers' SDKs keep their HTTP clients."""
_SDK_ATTRIBUTES = (
    "root_client",
    "root_async_client",
    "client",
    "async_client",
    "_client",
    "_async_client",
)
_WRAPPED_FIELDS = {
    RunnableWithFallbacks: ("runnable", "fallbacks"),
    RunnableSequence: ("first", "middle", "last"),
    RunnableBinding: ("bound",),
    DynamicRunnable: ("default",),
}
_SHORT_REQUEST_BYTES = 2048
"""A request of this many bytes has fewer tokens than any context that Ollama uses by default."""
_SECRET_HEADER = re.compile(r"auth|key|token|secret", re.IGNORECASE)
_current: ContextVar["Connections | None"] = ContextVar("connections", default=None)
_lock = threading.Lock()


class Connections:
    """The HTTP responses of one model call, which our httpx hooks collect for us to close."""

    def __init__(self, seconds: float) -> None:
        self.deadline = time.monotonic() + seconds
        self.is_over = False
        """Whether the call was stopped. Later requests, such as a fallback's, are then blocked."""
        self.responses: list[Any] = []
        """The call's httpx responses, or its urllib3 responses under Amazon's SDK."""
        self.keys: list[SecretStr] = []
        """The API keys in the request headers, kept so that they are masked in error messages."""

    def enter(self) -> None:
        """Make the HTTP hooks report to this object. Call it in the thread or task that streams."""
        _current.set(self)

    def close(self) -> None:
        """Close every response. The reading thread calls this when it is done with the stream."""
        for response in self.responses:
            with suppress(Exception):
                response.close()

    async def aclose(self) -> None:
        """Close every response. Cancelling the task would not stop Amazon's reading thread."""
        self.is_over = True
        for response in self.responses:
            with suppress(Exception):
                if hasattr(response, "aclose"):
                    await response.aclose()
                else:
                    with closing(response):
                        response.shutdown()

    def end_read_soon(self) -> None:
        """Shut down the sockets after a short delay, to end a read stalled in another thread."""
        timer = threading.Timer(_GRACE_SECONDS, self._shut_down)
        timer.daemon = True
        timer.start()

    def _shut_down(self) -> None:
        """Shut down each response's socket, except under HTTP/2, where requests share it."""
        for response in self.responses:
            with suppress(Exception):
                if not hasattr(response, "extensions"):
                    response.shutdown()
                elif not response.is_closed and response.http_version != "HTTP/2":
                    connection = response.extensions["network_stream"].get_extra_info("socket")
                    socket.socket.shutdown(connection, socket.SHUT_RDWR)


def _current_connections() -> Connections | None:
    """Return the current call's `Connections`, if any. Raise if that call has been stopped."""
    if (connections := _current.get()) and connections.is_over:
        raise ConnectionAbortedError("aot-chain has left this call")
    return connections


def _on_request(request: Any = None, **_: Any) -> None:
    """Note a request's API keys, forbid Ollama to truncate it, and cap its timeouts."""
    if not (connections := _current_connections()):
        return
    for name, value in request.headers.items():
        if _SECRET_HEADER.search(name):
            key = SecretStr(str(value).removeprefix("Bearer "))
            connections.keys.append(key)
            masking.remember(key)
    if str(request.url).endswith("/api/chat") and _may_overflow(request.content):
        _forbid_truncation(request)
    if limits := getattr(request, "extensions", {}).get("timeout"):
        left = max(connections.deadline - time.monotonic(), 0) + 0.5
        request.extensions["timeout"] = {name: min(s or left, left) for name, s in limits.items()}


def _may_overflow(body: bytes) -> bool:
    """Return whether a request to Ollama has more bytes than its context may have tokens."""
    context = re.search(rb'"num_ctx": ?(\d+)', body[:_SHORT_REQUEST_BYTES])
    return len(body) > _SHORT_REQUEST_BYTES or bool(context and len(body) > int(context[1]))


def _forbid_truncation(request: httpx.Request) -> None:
    """Make Ollama refuse a prompt that it would otherwise cut. Its client has no such argument."""
    body = json.dumps(json.loads(request.content) | {"truncate": False}).encode()
    request.stream = httpx.ByteStream(body)
    request.headers["content-length"] = str(len(body))


def _on_response(response: Any = None, http_response: Any = None, **_: Any) -> None:
    if connections := _current.get():
        connections.responses.append(response if http_response is None else http_response.raw)
        _current_connections()  # Raises if the call was stopped while it waited for this response.


async def _aon_request(request: Any) -> None:
    _on_request(request)


async def _aon_response(response: Any) -> None:
    _on_response(response)


def _refuse_retry(**_: Any) -> bool | None:
    """Tell Amazon's SDK not to retry during our calls. None leaves the decision to the SDK."""
    return False if _current.get() else None


def _install_hooks(sdk: Any) -> None:
    """Add our request and response hooks to the HTTP clients of a provider's SDK, once."""
    if events := getattr(getattr(sdk, "meta", None), "events", None):
        hooks = {
            "before-send": _on_request,
            "after-call": _on_response,
            "needs-retry": _refuse_retry,
        }
        for event, hook in hooks.items():
            events.register_first(f"{event}.bedrock-runtime", hook, f"aot-chain {event}")
    for path in _HTTP_CLIENT_PATHS:
        client: Any = sdk
        for name in filter(None, path.split(".")):
            client = getattr(client, name, None)
        if isinstance(installed := getattr(client, "event_hooks", None), dict):
            is_async = iscoroutinefunction(client.send)
            on_request = _aon_request if is_async else _on_request
            on_response = _aon_response if is_async else _on_response
            with _lock:
                if on_request not in installed["request"]:
                    installed["request"].append(on_request)
                    installed["response"].append(on_response)


def with_our_hooks(llm: Any) -> Any:
    """Return a copy of a model or its wrappers, with our HTTP event hooks and no SDK retries.

    We do the retrying ourselves, so that the budget counts every request.
    """
    if isinstance(llm, list | tuple):
        return list(map(with_our_hooks, llm))
    if isinstance(llm, RunnableRetry):
        return with_our_hooks(
            RunnableBinding(bound=llm.bound, kwargs=llm.kwargs, config=llm.config)
        )
    if names := _wrapped_fields(llm):
        parts = {name: with_our_hooks(getattr(llm, name)) for name in names}
        # A configurable model is rebuilt from its default's fields, so that cannot be a binding.
        is_usable = not isinstance(parts.get("default"), RunnableBinding)
        return llm.model_copy(update=parts) if is_usable else llm
    if not isinstance(llm, BaseChatModel):
        return llm
    for value in list(vars(llm).values()):
        if isinstance(value, SecretStr):
            masking.remember(value)
    if not (quirks := quirks_of(llm)) or quirks.in_process:
        return llm
    sdks = {name: sdk for name in _SDK_ATTRIBUTES if (sdk := getattr(llm, name, None)) is not None}
    duplicate = llm.model_copy()
    roots: dict[int, Any] = {}
    for name, sdk in sdks.items():
        _install_hooks(sdk)
        vars(duplicate)[name] = _without_retries(sdk, roots)
    return duplicate.bind(**quirks.no_retries) if quirks.no_retries else duplicate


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
    """Return the names of the fields in which a LangChain wrapper holds other Runnables."""
    return next((names for kind, names in _WRAPPED_FIELDS.items() if isinstance(llm, kind)), ())


def _without_retries(sdk: Any, copies: dict[int, Any]) -> Any:
    """Return a copy of an OpenAI, Anthropic or Groq client with its retries turned off.

    `sdk` may also be just a client's `chat.completions`. `copies` holds the clients copied so far.
    """
    is_completions = type(sdk).__name__.endswith("Completions")
    root = getattr(sdk, "_client", None) if is_completions else sdk
    if not (root and hasattr(root, "with_options") and root.max_retries):
        return sdk
    if id(root) not in copies:
        copies[id(root)] = root.with_options(max_retries=0)
    return copies[id(root)].chat.completions if is_completions else copies[id(root)]
