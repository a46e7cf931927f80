"""Finding out what kind of server a model is on, and whether it continues a prefill.

That depends on the model's chat template, so the server is asked to render a prompt. No text is
generated. Each server and model is asked once a process, when a search first has to resume,
before a prompt that may not fit, or before a crossword.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Literal, NamedTuple

import httpx

from aot_chain.models import wire

_MARK = "and then"
_MESSAGES = [{"role": "user", "content": "Go on."}, {"role": "assistant", "content": _MARK}]
CONTINUE = {"continue_final_message": True, "add_generation_prompt": False}
MOST_LISTED = 20
"""The most alternatives that Ollama and vLLM list for one token."""

Kind = Literal["ollama", "llamacpp", "vllm"]
_KINDS: dict[str, Kind] = {
    "library": "ollama",
    "llamacpp": "llamacpp",
    "vllm": "vllm",
    "sglang": "vllm",
}
"""The kind of server, by the `owned_by` of a model that it lists. SGLang behaves like vLLM."""
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError)
"""What reading a reply raises when the server is not the kind that we took it for."""
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
Send = Callable[[str, dict[str, Any] | None], Any]
"""Posts a body to a path, or gets the path."""


class Server(NamedTuple):
    kind: Kind | None = None
    continues: bool = False
    reasons: bool | None = None
    """Whether the model thinks, unless it is told not to."""
    context: int = 0
    """The tokens that the model is loaded with, if the server says."""
    trained_context: int = 0
    """The most tokens that the model can hold. Ollama silently lowers a larger `num_ctx` to it."""
    has_answered: bool = True
    """False if a request failed in a way that may pass. The next problem then asks again."""


def root_of(client: Any) -> str:
    """Return the address of an OpenAI client's server, without the `/v1` of that protocol."""
    return str(client.base_url).rstrip("/").removesuffix("/v1")


def is_in_ollamas_cloud(model: str) -> bool:
    """Return whether a model's name shows that Ollama forwards it to its paid service."""
    return model.endswith(("-cloud", ":cloud"))


def _look(send: Send, look: Callable[[Send], Server]) -> Server:
    """Ask a server what it is, and note whether any request failed in a way that may pass."""
    statuses: list[int | None] = []

    def noting_failures(path: str, body: dict[str, Any] | None) -> Any:
        try:
            return send(path, body)
        except _MALFORMED:
            raise
        except Exception as error:
            statuses.append(wire.status_of(error))
            raise

    server = look(noting_failures)
    may_pass = any(status is None or status in _PASSING_STATUSES for status in statuses)
    return server._replace(has_answered=not may_pass)


def _ollama(send: Send, model: str, options: dict[str, Any], errors: Any) -> Server:
    """Ask Ollama about a model.

    Rendering a prompt loads the model, and only then does Ollama report the size of its context.
    A version that is too old to render without generating writes one token.
    """
    server = Server("ollama")
    with suppress(errors, *_MALFORMED):
        shown = send("/api/show", {"model": model})
        if shown.get("remote_host"):  # A cloud model that was copied to another name.
            return Server()
        about = shown.get("model_info") or {}
        trained = about.get(f"{about.get('general.architecture')}.context_length", 0)
        server = server._replace(trained_context=trained)
        server = server._replace(reasons="thinking" in shown["capabilities"])
    with suppress(errors, *_MALFORMED):
        body = {"model": model, "messages": _MESSAGES, "stream": False, "_debug_render_only": True}
        reply = send("/api/chat", body | {"options": options | {"num_predict": 1}})
        rendered = reply.get("_debug_info", {}).get("rendered_template")
        server = server._replace(continues=_is_left_open(rendered))
        loaded = {entry["name"]: entry for entry in send("/api/ps", None)["models"]}
        entry = loaded.get(model) or loaded.get(f"{model}:latest") or {}
        server = server._replace(context=entry.get("context_length", 0))
    return server


def _kind_of(model: str, listed: list[dict[str, Any]], send: Send) -> Kind | None:
    """Return the kind of server that runs this model, or None if it may be a paid one.

    A gateway can list local and paid models together, so only the model's own entry counts.
    """
    if is_in_ollamas_cloud(model):
        return None
    names = (model.lower(), f"{model.lower()}:latest")
    entry = next((entry for entry in listed if str(entry.get("id")).lower() in names), None)
    if entry is None:
        # llama-server answers with its one model, whatever name it is asked for.
        is_llamacpp = [entry.get("owned_by") for entry in listed] == ["llamacpp"]
        return "llamacpp" if is_llamacpp else None
    owner = entry.get("owned_by")
    if owner in _KINDS:
        return _KINDS[owner]
    # Ollama gives the namespace of NAMESPACE/MODEL:TAG as the owner. Some providers do too, so we
    # confirm it with an endpoint that only Ollama has.
    namespaced = re.search(r"([^/]+)/[^/]+:[^/]+$", entry["id"])
    if namespaced and namespaced[1] == owner and "models" in send("/api/ps", None):
        return "ollama"
    return None


def _is_left_open(prompt: object) -> bool:
    return isinstance(prompt, str) and prompt.rstrip().endswith(_MARK)


def look_at_ollama(
    http: httpx.Client, model: str, options: dict[str, Any], seconds: float
) -> Server:
    """`options` are the model's own, so that the server need not load it afresh."""

    def send(path: str, body: dict[str, Any] | None) -> Any:
        response = http.request("POST" if body else "GET", path, json=body, timeout=seconds)
        return response.raise_for_status().json()

    return _look(send, partial(_ollama, model=model, options=options, errors=httpx.HTTPError))


def look_at_openai_protocol(client: Any, model: str, seconds: float) -> Server:
    client = client.with_options(max_retries=0, timeout=seconds)
    root = root_of(client)

    def send(path: str, body: dict[str, Any] | None) -> Any:
        if path == "/models":
            return client.get(path, cast_to=object, options={"timeout": min(seconds, 5)})
        ask = partial(client.post, body=body) if body else client.get
        return ask(root + path, cast_to=object)

    return _look(send, partial(_openai_protocol, model=model))


def _openai_protocol(send: Send, model: str) -> Server:
    from openai import OpenAIError

    kind = None
    try:
        kind = _kind_of(model, send("/models", None)["data"], send)
        if kind == "ollama":
            return _ollama(send, model, {}, OpenAIError)
        if kind == "llamacpp":
            rendered = send("/apply-template", {"model": model, "messages": _MESSAGES, **CONTINUE})
            return Server(kind, _is_left_open(rendered["prompt"]))
    except (OpenAIError, *_MALFORMED):
        return Server(kind)
    return Server(kind, continues=kind == "vllm")  # vLLM honours the flags, or rejects them.
