"""Runs the real Instructor and pydantic-ai packages, with a set's checks as their validators.

Each constrains its replies to the schema, is told the reason and path of every refusal, and has
three retries. Its first request is the same as the plain call's, and is answered with that call's
reply. The retries are sampled, because a small model repeats itself under greedy decoding.
"""

import json
from collections.abc import Callable
from typing import Any

import httpx2
from openai import APIError, AsyncOpenAI, OpenAI
from pydantic import BaseModel, create_model, model_validator

from aot_chain.checks.grammars import closed
from aot_chain.models.in_process import LocalChatModel
from benchmarks.gold.scores import MAX_TOKENS

RETRIES = 3
TEMPERATURE = 0.7
UNUSED_URL = "http://127.0.0.1/v1"
"""The address that a peer's client is given. `Wire` handles its requests, so none goes there."""
Faults = Callable[[BaseModel], str]
"""Returns a text of all that the checks refuse in an output, or "" if the output passes."""


class Wire(httpx2.BaseTransport, httpx2.AsyncBaseTransport):
    """An HTTP transport that answers a peer's first request with the plain call's reply.

    It passes each later request on to `llm`, and keeps the reply and its usage. `was_cut` says
    whether the plain call's reply ended at its token limit.
    """

    def __init__(self, llm: Any, messages: list[dict[str, Any]], reply: str, was_cut: bool) -> None:
        self._llm = llm
        self.model_name = getattr(llm, "model_name", "in-process")
        self.messages = messages
        self.replies = [reply]
        self._was_cut = was_cut
        self.usage: list[dict[str, int]] = []
        self._has_answered = False

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        body = json.loads(request.content)
        if self._has_answered:
            data = self._send(body)
            self.replies.append(data["choices"][0]["message"]["content"])
            self.usage.append(data["usage"])
            return httpx2.Response(200, json=data)
        if body["messages"] != self.messages or "json_schema" not in body["response_format"]:
            raise ValueError(f"this is not the plain call's request: {body}")
        self._has_answered = True
        ending = "length" if self._was_cut else "stop"
        return httpx2.Response(200, json=self._completion(self.replies[0], ending))

    def _completion(self, text: str, ending: str) -> dict[str, Any]:
        """Return a reply as the JSON of a chat completion."""
        message = {"role": "assistant", "content": text}
        return {
            "id": "reply",
            "object": "chat.completion",
            "created": 1,
            "model": self.model_name,
            "choices": [{"index": 0, "message": message, "finish_reason": ending}],
        }

    def _send(self, body: dict[str, Any]) -> Any:
        """Have the model answer a request, and return the JSON of the chat completion."""
        llm = self._llm
        if not isinstance(llm, LocalChatModel):
            url = llm.root_client.base_url.join("chat/completions")
            return httpx2.post(str(url), json=body, timeout=None).raise_for_status().json()
        schema = closed(body["response_format"]["json_schema"]["schema"])
        reply = llm.invoke(body["messages"], format=schema, temperature=body["temperature"])
        usage = {
            "prompt_tokens": reply.usage_metadata["input_tokens"],
            "completion_tokens": reply.usage_metadata["output_tokens"],
            "total_tokens": reply.usage_metadata["total_tokens"],
        }
        ending = reply.response_metadata["finish_reason"]
        return self._completion(reply.text, ending) | {"usage": usage}

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        return self.handle_request(request)


def with_instructor(schema: type[BaseModel], faults: Faults, wire: Wire) -> Any:
    """Return the output that Instructor accepts, or None if it gives up."""
    import instructor
    from instructor.core import IncompleteOutputException, InstructorRetryException

    def check(output: BaseModel) -> BaseModel:
        if feedback := faults(output):
            raise ValueError(feedback)
        return output

    validators: Any = {"check": model_validator(mode="after")(check)}
    http = httpx2.Client(transport=wire)
    client = OpenAI(base_url=UNUSED_URL, api_key="none", http_client=http)
    try:
        return instructor.from_openai(client, mode=instructor.Mode.JSON_SCHEMA).create(
            model=wire.model_name,
            messages=list(wire.messages),
            response_model=create_model("Schema", __base__=schema, __validators__=validators),
            max_retries=RETRIES,
            # Strict mode refuses dict fields, and the server enforces the schema anyway.
            strict=False,
            temperature=TEMPERATURE,
            max_tokens=MAX_TOKENS,
        )
    except (InstructorRetryException, IncompleteOutputException) as error:
        if isinstance(error.__cause__, APIError):
            raise
        return None


def with_pydantic_ai(schema: type[BaseModel], faults: Faults, wire: Wire) -> Any:
    """Return the output that pydantic-ai accepts, or None if it gives up."""
    from pydantic_ai import Agent, ModelRetry, NativeOutput, UnexpectedModelBehavior
    from pydantic_ai import messages as parts
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    http = httpx2.AsyncClient(transport=wire)
    client = AsyncOpenAI(base_url=UNUSED_URL, api_key="none", http_client=http)
    agent = Agent(
        OpenAIChatModel(wire.model_name, provider=OpenAIProvider(openai_client=client)),
        output_type=NativeOutput(schema),
        retries=RETRIES,
        model_settings={"temperature": TEMPERATURE, "max_tokens": MAX_TOKENS},
    )

    @agent.output_validator
    def check(output: BaseModel) -> BaseModel:
        if feedback := faults(output):
            raise ModelRetry(feedback)
        return output

    system, *examples, last = (message["content"] for message in wire.messages)
    history: list[Any] = [parts.ModelRequest([parts.SystemPromptPart(system)])]
    for question, answer in zip(examples[::2], examples[1::2], strict=True):
        history.append(parts.ModelRequest([parts.UserPromptPart(question)]))
        history.append(parts.ModelResponse([parts.TextPart(answer)]))
    try:
        return agent.run_sync(last, message_history=history).output
    except UnexpectedModelBehavior as error:
        if "Invalid response" in error.message:  # The server failed, not the peer.
            raise
        return None
