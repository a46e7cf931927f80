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

RETRIES = 3
TEMPERATURE = 0.7
Faults = Callable[[BaseModel], str]
"""Returns a text of all that the checks refuse in an output, or "" if the output passes."""


class Wire(httpx2.BaseTransport, httpx2.AsyncBaseTransport):
    """An HTTP transport that answers a peer's first request with the plain call's reply.

    It forwards each later request to the server, and keeps its reply and usage. `was_cut` says
    whether the plain call's reply ended at its token limit.
    """

    def __init__(self, messages: list[dict[str, Any]], reply: str, was_cut: bool) -> None:
        self.messages = messages
        self.replies = [reply]
        self._was_cut = was_cut
        self.usage: list[dict[str, int]] = []
        self._has_answered = False

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        body = json.loads(request.content)
        if self._has_answered:
            data = self.send(str(request.url), body)
            self.replies.append(data["choices"][0]["message"]["content"])
            self.usage.append(data["usage"])
            return httpx2.Response(200, json=data)
        if body["messages"] != self.messages or "json_schema" not in body["response_format"]:
            raise ValueError(f"this is not the plain call's request: {body}")
        self._has_answered = True
        message = {"role": "assistant", "content": self.replies[0]}
        ending = "length" if self._was_cut else "stop"
        choices = [{"index": 0, "message": message, "finish_reason": ending}]
        fields = {"id": "shared", "object": "chat.completion", "created": 1, "model": body["model"]}
        return httpx2.Response(200, json=fields | {"choices": choices})

    def send(self, url: str, body: dict[str, Any]) -> Any:
        """Send a request to the server, and return the JSON of its response."""
        return httpx2.post(url, json=body, timeout=None).raise_for_status().json()

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        return self.handle_request(request)


def with_instructor(llm: Any, schema: type[BaseModel], faults: Faults, wire: Wire) -> Any:
    """Return the output that Instructor accepts, or None if it gives up."""
    import instructor
    from instructor.core import IncompleteOutputException, InstructorRetryException

    def check(output: BaseModel) -> BaseModel:
        if feedback := faults(output):
            raise ValueError(feedback)
        return output

    validators: Any = {"check": model_validator(mode="after")(check)}
    http = httpx2.Client(transport=wire)
    client = OpenAI(base_url=llm.openai_api_base, api_key="none", http_client=http)
    try:
        return instructor.from_openai(client, mode=instructor.Mode.JSON_SCHEMA).create(
            model=llm.model_name,
            messages=list(wire.messages),
            response_model=create_model("Schema", __base__=schema, __validators__=validators),
            max_retries=RETRIES,
            # Strict mode refuses dict fields, and the server enforces the schema anyway.
            strict=False,
            temperature=TEMPERATURE,
            max_tokens=llm.max_tokens,
        )
    except (InstructorRetryException, IncompleteOutputException) as error:
        if isinstance(error.__cause__, APIError):
            raise
        return None


def with_pydantic_ai(llm: Any, schema: type[BaseModel], faults: Faults, wire: Wire) -> Any:
    """Return the output that pydantic-ai accepts, or None if it gives up."""
    from pydantic_ai import Agent, ModelRetry, NativeOutput, UnexpectedModelBehavior
    from pydantic_ai import messages as parts
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    http = httpx2.AsyncClient(transport=wire)
    client = AsyncOpenAI(base_url=llm.openai_api_base, api_key="none", http_client=http)
    agent = Agent(
        OpenAIChatModel(llm.model_name, provider=OpenAIProvider(openai_client=client)),
        output_type=NativeOutput(schema),
        retries=RETRIES,
        model_settings={"temperature": TEMPERATURE, "max_tokens": llm.max_tokens},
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
