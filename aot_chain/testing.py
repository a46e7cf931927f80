"""Helpers for your tests: a scripted model, and recording and replaying a real model's calls."""

import json
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn
from uuid import uuid4

from langchain_core.callbacks import CallbackManagerForLLMRun
from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import Field

from aot_chain.models.journaled import Journaled

__all__ = ["ScriptedChatModel", "record", "replay"]

_Reply = str | AIMessage
_lock = threading.Lock()


class ScriptedChatModel(BaseChatModel):
    """A fake chat model that streams your replies a word at a time, and records its requests.

    Args:
        replies: One reply, a list with a reply for each call, or a function from the messages to a
            reply. The last entry of a list repeats. A reply is a string, or an `AIMessage` with
            `tool_calls`. A tool call whose `id` is None gets a new id. If a reply is an exception,
            the model raises it.

    Attributes:
        requests: The messages of each call.
        streamed: The pieces of text that were sent, up to where the caller cancelled each stream.
    """

    replies: Any
    requests: list[list[BaseMessage]] = Field(default_factory=list)
    streamed: list[str] = Field(default_factory=list)

    def __init__(
        self,
        replies: _Reply | Sequence[_Reply | Exception] | Callable[[list[BaseMessage]], _Reply],
        **settings: Any,
    ) -> None:
        if not replies:
            raise ValueError("a scripted model needs at least one reply")
        settings["replies"] = [replies] if isinstance(replies, str | AIMessage) else replies
        super().__init__(**settings)

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Sequence[Any], **settings: Any) -> Runnable[Any, AIMessage]:
        """Accept an agent's tools. The script decides which are called."""
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools])

    def with_structured_output(self, schema: Any, **settings: Any) -> NoReturn:
        raise NotImplementedError(
            "a scripted model has no structured output: give it JSON text as its reply"
        )

    def _stream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> Iterator[ChatGenerationChunk]:
        with _lock:
            turn = len(self.requests)
            self.requests.append(messages)
        if callable(self.replies):
            reply = self.replies(messages)
        else:
            reply = self.replies[min(turn, len(self.replies) - 1)]
        if isinstance(reply, Exception):
            raise reply
        text = reply if isinstance(reply, str) else str(reply.text)
        for piece in re.findall(r"\n|[^\S\n]*\S+|[^\S\n]+", text) or [""]:
            self.streamed.append(piece)
            yield ChatGenerationChunk(message=AIMessageChunk(content=piece))
        if isinstance(reply, AIMessage):
            yield ChatGenerationChunk(message=_final_chunk(reply))

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        return generate_from_stream(self._stream(messages))


def _final_chunk(reply: AIMessage) -> AIMessageChunk:
    """Return a chunk with the tool calls and metadata of a scripted message, but not its text."""
    calls = [(call, json.dumps(call["args"])) for call in reply.tool_calls]
    invalid_calls = [(call, call["args"] or "") for call in reply.invalid_tool_calls]
    chunks = [
        tool_call_chunk(
            name=call["name"], args=text, id=call["id"] or f"call_{uuid4().hex}", index=index
        )
        for index, (call, text) in enumerate([*calls, *invalid_calls])
    ]
    return AIMessageChunk(
        content="",
        tool_call_chunks=chunks,
        additional_kwargs=reply.additional_kwargs,
        response_metadata=reply.response_metadata,
        usage_metadata=reply.usage_metadata,
    )


def record(llm: Any, path: str | Path) -> Journaled:
    """Return a model that records the calls to `llm` in a file. Pass it as `llm=`.

    A call that is already in the file is answered from there. Calls are identified by their task,
    method, problem and number, so a recording still works after our prompts are reworded.

    Args:
        llm: A chat model or a model string.
        path: A JSONL file. Delete it to record everything again.
    """
    from aot_chain.models.journal import Journal

    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return Journaled(llm, Journal(Path(path)))


def replay(path: str | Path) -> Journaled:
    """Return a model that answers every call from a recording. Pass it as `llm=`.

    A call that is not in the recording raises an error.

    Args:
        path: A file that `record` wrote.
    """
    from aot_chain.models.journal import Journal

    journal = Journal(Path(path), repeat=True)
    if not journal.records:
        raise FileNotFoundError(f"{path} holds no recorded calls")
    return Journaled(None, journal, replay_only=True)
