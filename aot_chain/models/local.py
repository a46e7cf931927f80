"""What the chat models that run in this process share."""

import json
import threading
from abc import abstractmethod
from collections.abc import Generator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from langchain_core.callbacks import CallbackManagerForLLMRun
from langchain_core.exceptions import ContextOverflowError
from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.messages import AIMessageChunk, BaseMessage
from langchain_core.messages.ai import UsageMetadata
from langchain_core.outputs import ChatGenerationChunk, ChatResult

from aot_chain.models import tuned
from aot_chain.models.messages import attachments
from aot_chain.text import scrub

_ROLES = {"human": "user", "ai": "assistant", "AIMessageChunk": "assistant"}
Turns = list[tuple[str, str]]


class Sampling(NamedTuple):
    temperature: float
    schema: dict[str, Any] | None = None
    alternatives: int = 0
    seed: int | None = None
    by_line: bool = False
    """Whether a line's tokens may come together, which costs far less than a chunk for each."""
    begun: str | None = None
    """Where the schema is that of a step: what the prefill already holds of it."""
    branches: Sequence[tuple[str, list[int]]] = ()
    """Other such starts, with their prompts, that may be asked for next."""
    search: threading.Event | None = None
    """Stands for the caller's whole problem, and is set once that is over."""
    rewinds: bool = False
    """Whether the call is part of that problem's one generation."""


class Token(NamedTuple):
    text: str
    logprobs: dict[str, Any] | None = None
    """With its alternatives, in Ollama's form."""
    length: int = 1
    """How many tokens it joins."""
    cached: int = 0
    discarded: int = 0
    """At a rewind: the tokens that stay, and those of the model's own that go."""


class LocalChatModel(BaseChatModel):
    """Streams token by token with true counts, and continues a trailing assistant message."""

    model: str
    temperature: float = 0.0
    max_tokens: int = 4096

    @property
    def trained_for(self) -> str | None:
        """The task whose traces `aot-chain train` taught it, if it did."""
        card = tuned.read_card(Path(self.model))
        return card["task"] if card else None

    def admit(self, request: str) -> None:
        """Raise InvalidProblem for a problem that the model is known not to handle."""

    @abstractmethod
    def _encode(self, turns: Turns, may_think: bool) -> tuple[list[int], int]:
        """The prompt's tokens, and the size of the context."""

    @abstractmethod
    def _continue(
        self, prompt: list[int], limit: int, sampling: Sampling
    ) -> Generator[Token, None, None]:
        """Each new token, up to the end of the turn or the limit."""

    def _turn(self, message: BaseMessage) -> tuple[str, str]:
        """A tool call is written out as JSON, because not every chat template knows of them."""
        if message.type == "human" and (others := attachments(message)):
            raise ValueError(
                f"{self.model} reads only text, and a message holds {others[0].get('type')}"
            )
        calls = [{"name": c["name"], "args": c["args"]} for c in getattr(message, "tool_calls", ())]
        text = "\n".join(filter(None, [str(message.text), *map(json.dumps, calls)]))
        return _ROLES.get(message.type, message.type), scrub(text)

    def _stream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> Generator[ChatGenerationChunk, None, None]:
        if stop:
            raise ValueError(f"{type(self).__name__} does not support `stop`")
        turns, begun = [self._turn(message) for message in messages], kwargs.get("begun")
        prompt, context = self._encode(turns, "format" not in kwargs)
        if len(prompt) >= context:
            raise ContextOverflowError(
                f"the prompt has {len(prompt)} tokens; the model holds {context}"
            )
        limit = min(kwargs.get("max_tokens", self.max_tokens), context - len(prompt))
        count, before = 0, turns[-1][1].removesuffix(begun or "")
        yield _chunk(Token("", length=0), len(prompt))
        sampling = Sampling(
            temperature=kwargs.get("temperature", self.temperature),
            schema=kwargs.get("format"),
            alternatives=kwargs.get("top_logprobs", 0),
            seed=kwargs.get("seed"),
            by_line=kwargs.get("by_line", False),
            begun=begun,
            branches=[
                (start, self._encode([*turns[:-1], ("assistant", before + start)], False)[0])
                for start in kwargs.get("branches", ())
            ],
            search=kwargs.get("search"),
            rewinds=kwargs.get("rewinds", False),
        )
        with closing(self._continue(prompt, limit, sampling)) as tokens:
            for token in tokens:
                count += token.length
                yield _chunk(token, **({"logprobs": [token.logprobs]} if token.logprobs else {}))
        yield _chunk(Token("", length=0), finish_reason="length" if count >= limit else "stop")

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        return generate_from_stream(self._stream(messages, stop, **kwargs))


def _chunk(token: Token, read: int = 0, /, **metadata: Any) -> ChatGenerationChunk:
    usage: Any = UsageMetadata(
        input_tokens=read, output_tokens=token.length, total_tokens=read + token.length
    )
    if token.cached or token.discarded:
        usage["input_token_details"] = {"cache_read": token.cached}
        usage["output_token_details"] = {"discarded": token.discarded}
    message = AIMessageChunk(content=token.text, usage_metadata=usage, response_metadata=metadata)
    return ChatGenerationChunk(message=message)
