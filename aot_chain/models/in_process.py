"""The base class of the chat models that run in this process: `embedded`, `gguf:` and `hf:`.

`LocalChatModel` implements LangChain's side: it reads the messages and a call's settings, and turns
tokens into chunks. A subclass encodes the prompt and generates the tokens.
"""

import json
from abc import abstractmethod
from collections.abc import Generator
from contextlib import closing
from pathlib import Path
from typing import Any

from langchain_core.callbacks import CallbackManagerForLLMRun
from langchain_core.exceptions import ContextOverflowError
from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.messages import AIMessageChunk, BaseMessage
from langchain_core.messages.ai import UsageMetadata
from langchain_core.outputs import ChatGenerationChunk, ChatResult

from aot_chain.local import tuned
from aot_chain.local.sampling import Sampling, Token, Turns
from aot_chain.models.messages import attachments
from aot_chain.text import scrub

_ROLES = {"human": "user", "ai": "assistant", "AIMessageChunk": "assistant"}


class LocalChatModel(BaseChatModel):
    """A chat model that runs in this process, and streams its reply with exact token counts.

    If the last message is the assistant's, the model continues that message.
    """

    model: str
    temperature: float = 0.0
    max_tokens: int = 4096

    @property
    def trained_for(self) -> str | None:
        """The name of the task that `aot-chain train` trained this model on, or else None."""
        card = tuned.read_card(Path(self.model))
        return card["task"] if card else None

    def admit(self, request: str) -> None:
        """Raise InvalidProblem for a problem that the model is known not to handle."""

    @abstractmethod
    def _encode(self, turns: Turns, may_think: bool) -> tuple[list[int], int]:
        """Return the tokens of the prompt, and the size of the model's context.

        `may_think` says whether a model that reasons may think before it answers.
        """

    @abstractmethod
    def _continue(
        self, prompt: list[int], limit: int, sampling: Sampling
    ) -> Generator[Token, None, None]:
        """Yield the reply's tokens, until the model ends its turn or has written `limit` tokens."""

    def _to_turn(self, message: BaseMessage) -> tuple[str, str]:
        """Return the role and the text of a message.

        Tool calls are appended to the text as JSON, because not every chat template supports them.
        """
        if message.type in ("human", "tool") and (attached := attachments(message)):
            raise ValueError(
                f"{self.model} reads only text, and a message holds content of the type "
                f"{attached[0].get('type')}: remove it, or choose another model"
            )
        parts = [str(message.text)]
        for call in getattr(message, "tool_calls", ()):
            parts.append(json.dumps({"name": call["name"], "args": call["args"]}))
        text = "\n".join(part for part in parts if part)
        return _ROLES.get(message.type, message.type), scrub(text)

    def _sampling(self, settings: dict[str, Any]) -> Sampling:
        """Build a call's sampling settings from its keyword arguments."""
        return Sampling(
            temperature=settings.get("temperature", self.temperature),
            schema=settings.get("format"),
            alternatives=settings.get("top_logprobs", 0),
            seed=settings.get("seed"),
            by_line=settings.get("by_line", False),
            step_prefix=settings.get("step_prefix"),
            search=settings.get("search"),
            rewinds=settings.get("rewinds", False),
        )

    def _stream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> Generator[ChatGenerationChunk, None, None]:
        if stop:
            raise ValueError(f"{type(self).__name__} does not support `stop`")
        turns = [self._to_turn(message) for message in messages]
        prompt, context = self._encode(turns, may_think="format" not in kwargs)
        if len(prompt) >= context:
            raise ContextOverflowError(
                f"the prompt has {len(prompt)} tokens; the model holds {context}"
            )
        limit = min(kwargs.get("max_tokens", self.max_tokens), context - len(prompt))
        # Report the prompt's tokens first, so that they count even if the stream is cancelled.
        yield _chunk(Token("", length=0), input_tokens=len(prompt))
        sampling = self._sampling(kwargs)
        generated = 0
        with closing(self._continue(prompt, limit, sampling)) as tokens:
            for token in tokens:
                generated += token.length
                if token.logprobs:
                    yield _chunk(token, logprobs=[token.logprobs])
                else:
                    yield _chunk(token)
        yield _chunk(Token("", length=0), finish_reason="length" if generated >= limit else "stop")

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        return generate_from_stream(self._stream(messages, stop, **kwargs))


def _chunk(token: Token, input_tokens: int = 0, **metadata: Any) -> ChatGenerationChunk:
    """Return the chunk for a piece of a reply. Its usage counts only that piece."""
    usage: Any = UsageMetadata(
        input_tokens=input_tokens,
        output_tokens=token.length,
        total_tokens=input_tokens + token.length,
    )
    if token.cached or token.discarded:
        usage["input_token_details"] = {"cache_read": token.cached}
        usage["output_token_details"] = {"discarded": token.discarded}
    message = AIMessageChunk(content=token.text, usage_metadata=usage, response_metadata=metadata)
    return ChatGenerationChunk(message=message)
