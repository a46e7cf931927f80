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
Send = Callable[[str, dict[str, Any] | None], Any]
"""Posts a body to a path, or gets the path."""


class Server(NamedTuple):
    kind: Kind | None = None
    continues: bool = False
    reasons: bool | None = None
    """Whether the model thinks, unless it is told not to."""
    context: int = 0
    """The tokens that the model is loaded with, if the server says."""


def root_of(client: Any) -> str:
    """Return the address of an OpenAI client's server, without the `/v1` of that protocol."""
    return str(client.base_url).rstrip("/").removesuffix("/v1")


def is_in_ollamas_cloud(model: str) -> bool:
    """Return whether a model's name shows that Ollama forwards it to its paid service."""
    return model.endswith(("-cloud", ":cloud"))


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
        return http.request("POST" if body else "GET", path, json=body, timeout=seconds).json()

    return _ollama(send, model, options, httpx.HTTPError)


def look_at_openai_protocol(client: Any, model: str, seconds: float) -> Server:
    from openai import OpenAIError

    client = client.with_options(max_retries=0, timeout=seconds)
    root = root_of(client)

    def send(path: str, body: dict[str, Any] | None) -> Any:
        ask = partial(client.post, body=body) if body else client.get
        return ask(root + path, cast_to=object)

    kind = None
    try:
        listed = client.get("/models", cast_to=object, options={"timeout": min(seconds, 5)})
        kind = _kind_of(model, listed["data"], send)
        if kind == "ollama":
            return _ollama(send, model, {}, OpenAIError)
        if kind == "llamacpp":
            rendered = send("/apply-template", {"model": model, "messages": _MESSAGES, **CONTINUE})
            return Server(kind, _is_left_open(rendered["prompt"]))
    except (OpenAIError, *_MALFORMED):
        return Server(kind)
    return Server(kind, continues=kind == "vllm")  # vLLM honours the flags, or rejects them.
