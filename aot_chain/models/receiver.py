"""Turning LangChain's chunks into a `Call`."""

from typing import Any

from langchain_core.exceptions import IncompleteStreamError
from langchain_core.messages import BaseMessage, BaseMessageChunk

from aot_chain.calls.call import Call, Choice, Ending, Fault, Tokens
from aot_chain.models.model import Model

_REASON_KEYS = ("normalized_finish_reason", "finish_reason", "stop_reason", "done_reason", "status")
_ENDINGS: dict[str, Ending] = {
    "length": "length",
    "max_tokens": "length",
    "incomplete": "length",
    "context_exceeded": "length",
    "refusal": "refusal",
    "content_filter": "content_filter",
}


def ending_of(message: BaseMessage) -> Ending | None:
    """Why the reply ended, if this message or chunk says."""
    if message.additional_kwargs.get("refusal"):
        return "refusal"
    for key in _REASON_KEYS:
        if reason := message.response_metadata.get(key):
            return _ENDINGS.get(str(reason).lower(), "stop")
    return None


def _choices(logprobs: Any) -> list[Choice]:
    """Ollama gives a list, and OpenAI's protocol the same under `content`."""
    entries = logprobs.get("content") if isinstance(logprobs, dict) else logprobs
    return [
        Choice(
            entry["token"],
            round(entry["logprob"], 3),
            [(o["token"], round(o["logprob"], 3)) for o in entry.get("top_logprobs") or ()],
        )
        for entry in entries or ()
    ]


class Receiver:
    def __init__(self, call: Call, model: Model) -> None:
        self.call, self.model = call, model
        self._ending: Ending | None = None
        self._usage: Tokens | None = None
        self._started = False
        role, last = call.request.prompt.turns[-1]
        repeats = role == "assistant" and model.server and model.server.kind == "llamacpp"
        self._echo, self._held = last if repeats else "", ""
        """llama.cpp's server may open its reply with the prefill."""
        if model.provider == "ollama":
            call.chunks = 0
        self.streaming = True
        """False once a reply has come whole: its stream is then left to end by itself."""

    def take(self, chunk: Any) -> bool:
        """True means that the program should run now."""
        if isinstance(chunk, str):  # A model that is no chat model.
            return self.call.feed(chunk)
        text = chunk.content if type(chunk.content) is str else str(chunk.text)
        if usage := getattr(chunk, "usage_metadata", None):
            self._count(usage)
        if self._ending in (None, "stop"):
            self._ending = ending_of(chunk) or self._ending
        if not isinstance(chunk, BaseMessageChunk):
            self.streaming, self._ending = False, self._ending or "stop"
            self.finish()
        # Reasoning streams as chunks with no text, and spends the budget like any other.
        hidden = self._started and not (text or usage or self._ending)
        self._started = True
        if self.call.chunks is not None and not usage:
            self.call.chunks += 1
        if self.call.request.form:
            self.call.choices += _choices(chunk.response_metadata.get("logprobs"))
        return self.call.feed(self._without_echo(text) if self._echo else text, hidden)

    def _without_echo(self, text: str) -> str:
        self._held += text
        if len(self._held) < len(self._echo) and self._echo.startswith(self._held):
            return ""
        text, self._echo = self._held.removeprefix(self._echo), ""
        return text

    def _count(self, usage: dict[str, Any]) -> None:
        cached = (usage.get("input_token_details") or {}).get("cache_read") or 0
        new, old = Tokens(usage["input_tokens"], usage["output_tokens"], cached), self._usage
        if old and not (
            old.input and new.input
        ):  # Servers that repeat the input count send totals.
            new = Tokens(old.input + new.input, old.output + new.output, old.cached + new.cached)
        self._usage = new
        if self.model.provider == "local":
            self.call.reported = new

    def finish(self) -> None:
        """The stream has ended with no error."""
        if self._usage and (self._usage.input or self._usage.output):
            self.call.reported = self._usage
        if self._ending or not self.model.signals_finish:
            self.call.end(self._ending or "stop")
        else:
            error = IncompleteStreamError(
                f"{self.model.name}: the stream ended before the reply did"
            )
            self.call.end("fault", Fault("transient", error))
