"""Instructor and pydantic-ai, the packages themselves, with a set's checks as their validators.

Each holds its replies to the schema, is told every reason with its path, and has three retries.
Its first request is the plain call's, and gets that call's reply. The retries are sampled, because
a greedy small model repeats itself.
"""

import json
from collections.abc import Callable
from typing import Any

import httpx2
from openai import APIError, AsyncOpenAI, OpenAI
from pydantic import BaseModel, create_model, model_validator

RETRIES, TEMPERATURE = 3, 0.7
Faults = Callable[[BaseModel], str]
"""All that the checks refuse in an output, or an empty text."""


class Wire(httpx2.BaseTransport, httpx2.AsyncBaseTransport):
    """Answers the first request itself, and keeps the reply and the usage of each later one."""

    def __init__(self, messages: list[dict[str, Any]], reply: str, was_cut: bool) -> None:
        self.messages, self.replies, self._was_cut = messages, [reply], was_cut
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
        self._has_answered, message = True, {"role": "assistant", "content": self.replies[0]}
        ending = "length" if self._was_cut else "stop"
        choices = [{"index": 0, "message": message, "finish_reason": ending}]
        about = {"id": "shared", "object": "chat.completion", "created": 1, "model": body["model"]}
        return httpx2.Response(200, json=about | {"choices": choices})

    def send(self, url: str, body: dict[str, Any]) -> Any:
        return httpx2.post(url, json=body, timeout=None).raise_for_status().json()

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        return self.handle_request(request)


def with_instructor(llm: Any, schema: type[BaseModel], faults: Faults, wire: Wire) -> Any:
    import instructor
    from instructor.core import IncompleteOutputException, InstructorRetryException

    def check(output: BaseModel) -> BaseModel:
        if told := faults(output):
            raise ValueError(told)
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
            strict=False,  # Strict mode refuses a mapping, and our server holds replies anyway.
            temperature=TEMPERATURE,
            max_tokens=llm.max_tokens,
        )
    except (InstructorRetryException, IncompleteOutputException) as error:
        if isinstance(error.__cause__, APIError):
            raise
        return None


def with_pydantic_ai(llm: Any, schema: type[BaseModel], faults: Faults, wire: Wire) -> Any:
    from pydantic_ai import Agent, ModelRetry, NativeOutput, UnexpectedModelBehavior
    from pydantic_ai import messages as said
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
        if told := faults(output):
            raise ModelRetry(told)
        return output

    system, *examples, last = (message["content"] for message in wire.messages)
    history: list[Any] = [said.ModelRequest([said.SystemPromptPart(system)])]
    for question, answer in zip(examples[::2], examples[1::2], strict=True):
        history.append(said.ModelRequest([said.UserPromptPart(question)]))
        history.append(said.ModelResponse([said.TextPart(answer)]))
    try:
        return agent.run_sync(last, message_history=history).output
    except UnexpectedModelBehavior as error:
        if "Invalid response" in error.message:  # The server's fault, and no defeat of the peer.
            raise
        return None
