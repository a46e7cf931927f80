"""Finding out what kind of server a model is on, and whether it continues a prefill.

That depends on the model's chat template, so the server is asked to render a prompt. No text is
generated. Each server and model is asked once a process, when a search first has to resume, or
before a prompt that may not fit.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Literal, NamedTuple

import httpx

_MARK = "and then"
_MESSAGES = [{"role": "user", "content": "Go on."}, {"role": "assistant", "content": _MARK}]
CONTINUE = {"continue_final_message": True, "add_generation_prompt": False}

Kind = Literal["ollama", "llamacpp", "vllm"]
_KINDS: dict[str, Kind] = {
    "library": "ollama",
    "llamacpp": "llamacpp",
    "vllm": "vllm",
    "sglang": "vllm",
}
"""By the `owned_by` of a server's list of models. To us, SGLang is as vLLM."""
Send = Callable[[str, dict[str, Any] | None], Any]
"""Posts a body to a path, or gets the path."""


class Server(NamedTuple):
    kind: Kind | None = None
    continues: bool = False
    reasons: bool | None = None
    """Whether the model thinks, unless it is told not to."""
    context: int = 0
    """The tokens that the model is loaded with, if the server says."""


def _ollama(send: Send, model: str, options: dict[str, Any], errors: Any) -> Server:
    """A version too old to render only will write one token instead. To render loads the model,
    and only then is its context known: the Modelfile's, or the server's."""
    body = {"model": model, "messages": _MESSAGES, "stream": False, "_debug_render_only": True}
    server = Server("ollama")
    with suppress(errors, ValueError, LookupError, TypeError, AttributeError):
        reply = send("/api/chat", body | {"options": options | {"num_predict": 1}})
        rendered = reply.get("_debug_info", {}).get("rendered_template")
        server = server._replace(continues=_is_left_open(rendered))
        loaded = {entry["name"]: entry for entry in send("/api/ps", None)["models"]}
        entry = loaded.get(model) or loaded.get(f"{model}:latest") or {}
        server = server._replace(context=entry.get("context_length", 0))
        can = send("/api/show", {"model": model})["capabilities"]
        server = server._replace(reasons="thinking" in can)
    return server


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
    root = str(client.base_url).rstrip("/").removesuffix("/v1")

    def send(path: str, body: dict[str, Any] | None) -> Any:
        ask = partial(client.post, body=body) if body else client.get
        return ask(root + path, cast_to=object)

    kind = None
    try:
        listed = client.get("/models", cast_to=object, options={"timeout": min(seconds, 5)})
        owners = {entry.get("owned_by") for entry in listed["data"]}
        kind = next((kind for owner, kind in _KINDS.items() if owner in owners), None)
        if kind == "ollama":
            return _ollama(send, model, {}, OpenAIError)
        if kind == "llamacpp":
            rendered = send("/apply-template", {"model": model, "messages": _MESSAGES, **CONTINUE})
            return Server(kind, _is_left_open(rendered["prompt"]))
    except (OpenAIError, ValueError, LookupError, TypeError, AttributeError):
        return Server(kind)
    return Server(kind, continues=kind == "vllm")  # vLLM honours the flags, or rejects them.
