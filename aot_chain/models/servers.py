"""Finding out what kind of server a model is on, and whether it continues a prefill.

That depends on the model's chat template, so the server is asked to render a prompt. No text is
generated. Each server and model is asked once a process, when a search first has to resume.
"""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import httpx

_MARK = "and then"
_MESSAGES = [{"role": "user", "content": "Go on."}, {"role": "assistant", "content": _MARK}]
CONTINUE = {"continue_final_message": True, "add_generation_prompt": False}

Kind = Literal["ollama", "llamacpp", "vllm"]
_KINDS: dict[str, Kind] = {"library": "ollama", "llamacpp": "llamacpp", "vllm": "vllm"}
"""By the `owned_by` of a server's list of models."""


class Server(NamedTuple):
    kind: Kind | None = None
    continues: bool = False


def _ollama_continues(post: Callable[[str, dict[str, Any]], Any], model: str) -> bool:
    """A version too old to render only will write one token instead."""
    body = {"model": model, "messages": _MESSAGES, "stream": False, "options": {"num_predict": 1}}
    reply = post("/api/chat", body | {"_debug_render_only": True})
    return _is_left_open(reply.get("_debug_info", {}).get("rendered_template"))


def _is_left_open(prompt: object) -> bool:
    return isinstance(prompt, str) and prompt.rstrip().endswith(_MARK)


def look_at_ollama(
    http: httpx.Client, model: str, options: dict[str, Any], seconds: float
) -> Server:
    """`options` are the model's own, so that the server need not load it afresh."""

    def post(path: str, body: dict[str, Any]) -> Any:
        body["options"] = options | body["options"]
        return http.post(path, json=body, timeout=seconds).json()

    try:
        return Server("ollama", _ollama_continues(post, model))
    except (httpx.HTTPError, ValueError, AttributeError):
        return Server("ollama")


def look_at_openai_protocol(client: Any, model: str, seconds: float) -> Server:
    from openai import OpenAIError

    client = client.with_options(max_retries=0, timeout=seconds)
    root = str(client.base_url).rstrip("/").removesuffix("/v1")

    def post(path: str, body: dict[str, Any]) -> Any:
        return client.post(root + path, body=body, cast_to=object)

    kind = None
    try:
        listed = client.get("/models", cast_to=object, options={"timeout": min(seconds, 5)})
        owners = {entry.get("owned_by") for entry in listed["data"]}
        kind = next((kind for owner, kind in _KINDS.items() if owner in owners), None)
        if kind == "ollama":
            return Server(kind, _ollama_continues(post, model))
        if kind == "llamacpp":
            rendered = post("/apply-template", {"model": model, "messages": _MESSAGES, **CONTINUE})
            return Server(kind, _is_left_open(rendered["prompt"]))
    except (OpenAIError, ValueError, LookupError, TypeError, AttributeError):
        return Server(kind)
    return Server(kind, continues=kind == "vllm")  # vLLM honours the flags, or rejects them.
