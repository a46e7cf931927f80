"""For your tests: a scripted model, and the recording and replay of a real run."""

import json
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn, Self
from uuid import uuid4

from langchain_core.callbacks import CallbackManagerForLLMRun
from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from pydantic import Field

from aot_chain.models.journaled import Journaled

__all__ = ["ScriptedChatModel", "record", "replay"]

_Reply = str | AIMessage
_lock = threading.Lock()


class ScriptedChatModel(BaseChatModel):
    """Streams the replies that you give it, a word at a time, and keeps what it was asked.

    Args:
        replies: A list, whose last entry repeats, or a function of the messages. A reply is a
            text, or an `AIMessage` with `tool_calls`. A call whose `id` is None gets a new one. An
            exception in the place of a reply is raised.

    Attributes:
        requests: The messages of each call.
        streamed: The pieces that were sent before the caller hung up.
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

    def bind_tools(self, tools: Sequence[Any], **settings: Any) -> Self:
        """Accept an agent's tools. The script decides which are called."""
        return self

    def with_structured_output(self, schema: Any, **settings: Any) -> NoReturn:
        raise NotImplementedError("a scripted model has no structured output: script the JSON")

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
        script = self.replies
        reply = script(messages) if callable(script) else script[min(turn, len(script) - 1)]
        if isinstance(reply, Exception):
            raise reply
        text = reply if isinstance(reply, str) else str(reply.text)
        for piece in re.findall(r"\n|[^\S\n]*\S+|[^\S\n]+", text) or [""]:
            self.streamed.append(piece)
            yield ChatGenerationChunk(message=AIMessageChunk(content=piece))
        if isinstance(reply, AIMessage):
            yield ChatGenerationChunk(message=_rest_of(reply))

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        return generate_from_stream(self._stream(messages))


def _rest_of(reply: AIMessage) -> AIMessageChunk:
    """Return a chunk with all of a scripted message other than its text."""
    calls = [(call, json.dumps(call["args"])) for call in reply.tool_calls]
    broken = [(call, call["args"] or "") for call in reply.invalid_tool_calls]
    chunks = [
        tool_call_chunk(
            name=call["name"], args=text, id=call["id"] or f"call_{uuid4().hex}", index=index
        )
        for index, (call, text) in enumerate([*calls, *broken])
    ]
    return AIMessageChunk(
        content="",
        tool_call_chunks=chunks,
        additional_kwargs=reply.additional_kwargs,
        response_metadata=reply.response_metadata,
        usage_metadata=reply.usage_metadata,
    )


def record(llm: Any, path: str | Path) -> Journaled:
    """Pass as `llm=`: calls that the file lacks go to `llm`, and are added to it.

    A call is filed under its task, method, problem and number, so it outlives our wording.

    Args:
        llm: A chat model or a model string.
        path: A JSONL file. Delete it to record afresh.
    """
    from aot_chain.models.journal import Journal

    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return Journaled(llm, Journal(Path(path)))


def replay(path: str | Path) -> Journaled:
    """Pass as `llm=`: every call is answered from the file. A call that it lacks is an error.

    Args:
        path: A file that `record` wrote.
    """
    from aot_chain.models.journal import Journal

    journal = Journal(Path(path), repeat=True)
    if not journal.records:
        raise FileNotFoundError(f"{path} holds no recorded calls")
    return Journaled(None, journal, replay_only=True)
