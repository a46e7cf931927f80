"""Asking a model for the likely next tokens of plain text.

LangChain's chat models have no method for this, so each kind of model gets a small Runnable that
uses the model's own client. The shells call it as they would call a chat model, so retries,
timeouts, rate limits, caches and recordings apply to it too.

Servers are sent a raw completion of one token. That works whatever the model's chat template does
with a prefill, and a model that reasons gets no chance to start thinking.
"""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage, HumanMessage
from langchain_core.runnables import Runnable, RunnableLambda

from aot_chain.models.messages import Context
from aot_chain.models.provider import CallSettings, Provider
from aot_chain.models.servers import MOST_LISTED, Server, root_of
from aot_chain.search.call import Call, NextTokens, Predicted, Prediction
from aot_chain.text import scrub

_LISTED_BY_LLAMACPP = 400
"""llama.cpp sets no limit on the tokens that it lists, so we ask it for more."""


class _Request(NamedTuple):
    """The functions that send one request, sync or async, and that parse its response."""

    send: Callable[[], Any]
    asend: Callable[[], Awaitable[Any]]
    read: Callable[[Any], Predicted]


def prepare(
    provider: Provider, call: Call, context: Context
) -> tuple[Runnable[Any, Predicted], list[BaseMessage]]:
    """Return a Runnable that gets the likely next tokens for a call, and its input for traces.

    The user's earlier messages in `context` are added after the request's preamble.
    """
    asked = call.spec.prediction
    assert asked
    user_texts = [scrub(str(message.text)).strip() for message in context.earlier]
    notes = "".join(f"\n{text}\n\n" for text in user_texts if text)
    asked = asked._replace(preamble=asked.preamble + notes)
    texts = [asked.preamble + prefix.question + prefix.answer for prefix in asked.prefixes]

    def request() -> _Request:
        if provider.quirks.in_process:
            return _in_process(provider, asked)
        (text,) = texts
        return _on_a_server(provider, call, text)

    def predict(_: object) -> Predicted:
        prepared = request()
        return prepared.read(prepared.send())

    async def apredict(_: object) -> Predicted:
        prepared = request()
        return prepared.read(await prepared.asend())

    runnable = RunnableLambda(predict, apredict, name="next_tokens")
    return runnable, [HumanMessage(text) for text in texts]


def _in_process(provider: Provider, asked: Prediction) -> _Request:
    """Return a request that asks a model in this process for the next tokens of all the texts."""

    def send() -> Any:
        return provider.llm.load().predict(asked, provider.is_over)

    async def asend() -> Any:
        # Use a new thread. Requests that wait for the model could fill the loop's default pool.
        pool = ThreadPoolExecutor(1)
        try:
            return await asyncio.wrap_future(pool.submit(send))
        finally:
            pool.shutdown(wait=False)

    return _Request(send, asend, lambda predicted: predicted)


def _on_a_server(provider: Provider, call: Call, text: str) -> _Request:
    """Return a request for a raw one-token completion of `text` from the user's own server."""
    kind = (provider.server or Server()).kind
    if kind is None or not provider.quirks.arguments:
        # This happens when a recording of a weighted search is continued with another model.
        raise ValueError(f"{provider.name} cannot be reached, or lists no token probabilities")
    llm = provider.llm
    # This raises if the text would not fit the server's context.
    arguments = provider.quirks.arguments(provider, CallSettings(call, 0.0, 1, False, frozenset()))
    body: dict[str, Any] = {"model": provider.name, "prompt": text, "stream": False}
    for_ollama = {"raw": True, "logprobs": True, "top_logprobs": MOST_LISTED}

    if provider.quirks.local:  # Ollama's own client.
        # Ollama lists no probabilities for a token that is a stop sequence.
        options = arguments["options"] | {"stop": []}
        body |= for_ollama | {"options": options, "keep_alive": provider.setting("keep_alive")}
        return _Request(
            partial(llm._client.generate, **body),
            partial(llm._async_client.generate, **body),
            lambda response: _read_ollama(response.model_dump()),
        )

    if kind == "ollama":  # Ollama's OpenAI-compatible endpoint always applies the chat template.
        path = root_of(llm.root_client) + "/api/generate"
        body |= for_ollama | {"options": {"num_predict": 1, "temperature": 0, "stop": []}}
        read = _read_ollama
    else:
        path = "/completions"
        count = _LISTED_BY_LLAMACPP if kind == "llamacpp" else MOST_LISTED
        body |= {"max_tokens": 1, "temperature": 0, "logprobs": count}
        body = (provider.setting("extra_body") or {}) | body
        read = _read_completion
    return _Request(
        partial(llm.root_client.post, path, body=body, cast_to=object),
        partial(llm.root_async_client.post, path, body=body, cast_to=object),
        read,
    )


def _top_tokens(positions: list[dict[str, Any]]) -> NextTokens:
    """Return the likeliest tokens, with their log probabilities, at a reply's first position."""
    entries = positions[0].get("top_logprobs") or []
    return [
        (entry["token"], round(entry["logprob"], 2))
        for entry in entries
        if entry["logprob"] is not None  # JSON has no minus infinity.
    ]


def _read_ollama(response: dict[str, Any]) -> Predicted:
    """Read the likely next tokens from a response of Ollama.

    Ollama lists no tokens if the likeliest one ends the text, or is only part of a character.
    """
    tokens: NextTokens = []
    if response.get("logprobs"):
        tokens = _top_tokens(response["logprobs"])
    elif response.get("done_reason") == "stop" and not response.get("response"):
        tokens = [("", 0.0)]
    return Predicted([tokens], response.get("prompt_eval_count") or 0)


def _read_completion(response: dict[str, Any]) -> Predicted:
    """Read the likely next tokens from a response of an OpenAI-compatible completions endpoint.

    llama.cpp lists the tokens as chat completions do. vLLM and SGLang give a mapping.
    """
    logprobs = response["choices"][0].get("logprobs") or {}
    tokens: NextTokens = []
    if logprobs.get("content"):
        tokens = _top_tokens(logprobs["content"])
    elif logprobs.get("top_logprobs"):
        listed = logprobs["top_logprobs"][0] or {}
        tokens = [(token, round(logprob, 2)) for token, logprob in listed.items()]
    return Predicted([tokens], (response.get("usage") or {}).get("prompt_tokens") or 0)
