"""Finding out what kind of server a model is on, its size, and whether it continues a prefill.

A prefill depends on the model's chat template, so we ask the server to render a conversation whose
last turn is the assistant's "and then". If the rendered prompt ends with those words, the model
will continue them. No text is generated. A server is probed when a search first has to resume,
before a prompt that may not fit, or before a plan, a crossword or a passage. Its answer is kept for
the rest of the process.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Literal, NamedTuple

import httpx

from aot_chain.models import wire

_PREFILL = "and then"
_PROBE_MESSAGES = [
    {"role": "user", "content": "Go on."},
    {"role": "assistant", "content": _PREFILL},
]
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
"""The errors that parsing a response raises if the server is not of the expected kind."""
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
Send = Callable[[str, dict[str, Any] | None], Any]
"""A function that POSTs a body to a path, or GETs the path if the body is None."""


class Server(NamedTuple):
    """What a probe has found out about a server and one of its models."""

    kind: Kind | None = None
    continues: bool = False
    """Whether the model continues a prefill instead of starting a new turn."""
    reasons: bool | None = None
    """Whether the model thinks, unless it is told not to."""
    context: int = 0
    """The context size that the model is loaded with, or 0 if the server does not say."""
    trained_context: int = 0
    """The most tokens that the model can hold. Ollama silently lowers a larger `num_ctx` to it."""
    parameters: int = 0
    """The number of the model's parameters, or 0 if the server does not say."""
    has_answered: bool = True
    """False if the probe met a transient error. The next problem then probes again."""


def root_of(client: Any) -> str:
    """Return the address of an OpenAI client's server, without the `/v1` of that protocol."""
    return str(client.base_url).rstrip("/").removesuffix("/v1")


def is_in_ollamas_cloud(model: str) -> bool:
    """Return whether a model's name shows that Ollama forwards it to its paid service."""
    return model.endswith(("-cloud", ":cloud"))


def _run_probe(send: Send, probe: Callable[[Send], Server]) -> Server:
    """Return `probe(send)`, with `has_answered=False` if any request met a transient error."""
    statuses: list[int | None] = []

    def noting_failures(path: str, body: dict[str, Any] | None) -> Any:
        try:
            return send(path, body)
        except _MALFORMED:
            raise
        except Exception as error:
            statuses.append(wire.status_of(error))
            raise

    server = probe(noting_failures)
    is_transient = any(status is None or status in _TRANSIENT_STATUSES for status in statuses)
    return server._replace(has_answered=not is_transient)


def _probe_ollama(send: Send, model: str, options: dict[str, Any], errors: Any) -> Server:
    """Ask Ollama about a model's context sizes, its thinking, and its handling of a prefill.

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
        parameters = int(about.get("general.parameter_count", 0))
        server = server._replace(trained_context=trained, parameters=parameters)
        server = server._replace(reasons="thinking" in shown["capabilities"])
    with suppress(errors, *_MALFORMED):
        body = {
            "model": model,
            "messages": _PROBE_MESSAGES,
            "stream": False,
            "_debug_render_only": True,
        }
        reply = send("/api/chat", body | {"options": options | {"num_predict": 1}})
        rendered = reply.get("_debug_info", {}).get("rendered_template")
        server = server._replace(continues=_ends_with_prefill(rendered))
        loaded = {entry["name"]: entry for entry in send("/api/ps", None)["models"]}
        entry = loaded.get(model) or loaded.get(f"{model}:latest") or {}
        server = server._replace(context=entry.get("context_length", 0))
    return server


def _entry_of(model: str, listed: list[dict[str, Any]]) -> dict[str, Any] | None:
    """Return a model's entry among those of the server's `/models`, or None if it has none.

    A gateway can list local and paid models together, so only the model's own entry counts.
    """
    names = (model.lower(), f"{model.lower()}:latest")
    for entry in listed:
        if str(entry.get("id")).lower() in names:
            return entry
    # llama-server answers with its one model, whatever name it is asked for.
    is_llamacpp = [entry.get("owned_by") for entry in listed] == ["llamacpp"]
    return listed[0] if is_llamacpp else None


def _kind_of(entry: dict[str, Any], send: Send) -> Kind | None:
    """Return the kind of server that runs a listed model, or None if it may be a paid one."""
    owner = entry.get("owned_by")
    if owner in _KINDS:
        return _KINDS[owner]
    # Ollama gives the namespace of NAMESPACE/MODEL:TAG as the owner. Some providers do too, so we
    # confirm it with an endpoint that only Ollama has.
    namespaced = re.search(r"([^/]+)/[^/]+:[^/]+$", entry["id"])
    if namespaced and namespaced[1] == owner and "models" in send("/api/ps", None):
        return "ollama"
    return None


def _ends_with_prefill(prompt: object) -> bool:
    return isinstance(prompt, str) and prompt.rstrip().endswith(_PREFILL)


def probe_ollama(http: httpx.Client, model: str, options: dict[str, Any], seconds: float) -> Server:
    """Probe an Ollama server. Pass the model's own `options`, so that it is not reloaded."""

    def send(path: str, body: dict[str, Any] | None) -> Any:
        response = http.request("POST" if body else "GET", path, json=body, timeout=seconds)
        return response.raise_for_status().json()

    probe = partial(_probe_ollama, model=model, options=options, errors=httpx.HTTPError)
    return _run_probe(send, probe)


def probe_openai_protocol(client: Any, model: str, seconds: float) -> Server:
    """Probe the server behind an OpenAI client, which may be Ollama, llama.cpp or vLLM."""
    client = client.with_options(max_retries=0, timeout=seconds)
    root = root_of(client)

    def send(path: str, body: dict[str, Any] | None) -> Any:
        if path == "/models":
            return client.get(path, cast_to=object, options={"timeout": min(seconds, 5)})
        ask = partial(client.post, body=body) if body else client.get
        return ask(root + path, cast_to=object)

    return _run_probe(send, partial(_probe_openai_protocol, model=model))


def _probe_openai_protocol(send: Send, model: str) -> Server:
    from openai import OpenAIError

    kind = None
    try:
        entry = _entry_of(model, send("/models", None)["data"])
        if entry is None or is_in_ollamas_cloud(model):
            return Server()
        kind = _kind_of(entry, send)
        if kind == "ollama":
            return _probe_ollama(send, model, {}, OpenAIError)
        if kind == "llamacpp":
            body = {"model": model, "messages": _PROBE_MESSAGES, **CONTINUE}
            rendered = send("/apply-template", body)
            parameters = int((entry.get("meta") or {}).get("n_params", 0))
            return Server(kind, _ends_with_prefill(rendered["prompt"]), parameters=parameters)
    except (OpenAIError, *_MALFORMED):
        return Server(kind)
    return Server(kind, continues=kind == "vllm")  # vLLM honours the flags, or rejects them.
