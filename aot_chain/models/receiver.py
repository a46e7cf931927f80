"""Turning LangChain's chunks into a `Call`."""

from collections.abc import Collection
from typing import Any

from langchain_core.exceptions import IncompleteStreamError
from langchain_core.messages import BaseMessage, BaseMessageChunk

from aot_chain.models import wire
from aot_chain.models.faults import Sent
from aot_chain.models.model import Model
from aot_chain.models.prices import tokens_of
from aot_chain.search.call import Call, Choice, Ending, Fault

_REASON_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")
_ENDING_KEYS = frozenset({*_REASON_KEYS, "normalized_finish_reason", "prompt_feedback"})
_ENDINGS: dict[str, Ending] = {
    "length": "length",
    "max_tokens": "length",
    "incomplete": "length",
    "context_exceeded": "length",
    "model_length": "length",
    "refusal": "refusal",
    "content_filter": "content_filter",
    "error": "fault",
    "other": "fault",
    "abort": "fault",
    "failed": "fault",
    "cancelled": "fault",
    "pause_turn": "fault",
    "insufficient_system_resource": "fault",
    "malformed_response": "fault",
    "malformed_model_output": "fault",
}


def ending_of(message: BaseMessage) -> Ending | None:
    """Why the reply ended, if this message or chunk says."""
    about = message.response_metadata
    if message.additional_kwargs.get("refusal"):
        return "refusal"
    if _ENDING_KEYS.isdisjoint(about):
        return None
    if (about.get("prompt_feedback") or {}).get("block_reason"):
        return "content_filter"
    reason = about.get("normalized_finish_reason")
    if reason in (None, "other"):  # Which is also what a server's own word for "stop" becomes.
        reason = next(filter(None, map(about.get, _REASON_KEYS)), reason)
    return _ENDINGS.get(str(reason).lower(), "stop") if reason else None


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
        self._started = False
        self._thoughts = 0
        """Chunks of reasoning."""
        self._reasoning_is_billed = False
        keeps = model.traits.reasons and model.provider.keeps_reasoning
        self._chunks: list[Any] | None = [] if keeps else None
        role, last = call.request.prompt.turns[-1]
        repeats = role == "assistant" and model.server and model.server.kind == "llamacpp"
        self._echo, self._held = last if repeats else "", ""
        """llama.cpp's server may open its reply with the prefill."""
        if model.provider.token_a_chunk:
            call.chunks = 0
        call.hides_reasoning = model.traits.reasons and not model.provider.shows_thinking
        self.streaming = True
        """False once a reply has come whole: its stream is then left to end by itself."""

    def take(self, chunk: Any) -> bool:
        """True means that the program should run now."""
        call = self.call
        if isinstance(chunk, str):  # A model that is no chat model.
            self._ending = "stop"
            return call.feed(chunk)
        text = chunk.content if type(chunk.content) is str else str(chunk.text)
        if usage := getattr(chunk, "usage_metadata", None):
            self._count(usage)
        if self._ending in (None, "stop"):
            self._ending = ending_of(chunk) or self._ending
        if self._chunks is not None:
            self._chunks.append(chunk)
        if not isinstance(chunk, BaseMessageChunk):
            self.streaming, self._ending = False, self._ending or "stop"
            self._settle()
        # Reasoning streams as chunks with no text, and spends the budget like any other.
        hidden = self._started and not (text or usage or self._ending)
        if hidden and not call.text:
            self._count_thought(chunk)
        self._started = True
        if call.chunks is not None and not usage:
            call.chunks += 1
        if call.request.form and not call.is_left:
            call.choices += _choices(chunk.response_metadata.get("logprobs"))
        return call.feed(self._without_echo(text) if self._echo else text, hidden)

    def _count_thought(self, chunk: Any) -> None:
        """Reasoning in blocks is a summary. Beside plain content, it comes token by token."""
        self._thoughts += 1
        if self._thoughts > 16 and isinstance(chunk.content, str) and self.model.provider.address:
            self.call.hides_reasoning = False

    def _without_echo(self, text: str) -> str:
        self._held += text
        if len(self._held) < len(self._echo) and self._echo.startswith(self._held):
            return ""
        text, self._echo = self._held.removeprefix(self._echo), ""
        return text

    def _count(self, usage: dict[str, Any]) -> None:
        new, old = tokens_of(usage), self.call.so_far
        repeats_totals = old and old.input and new.input
        self.call.so_far = old.plus(new) if old and not repeats_totals else new
        details = usage.get("output_token_details") or {}
        self._reasoning_is_billed |= any(n for name, n in details.items() if "reasoning" in name)
        if self.model.provider.in_process:
            self.call.reported = self.call.so_far

    def _settle(self) -> None:
        call, provider = self.call, self.model.provider
        is_whole = self._ending or not provider.listed
        if is_whole and call.so_far and (call.so_far.input or call.so_far.output):
            # A gateway may bill reasoning without naming it.
            is_far_more = call.so_far.output > 4 * call.tokens_seen + 256
            call.has_reasoned = self._reasoning_is_billed or (self.streaming and is_far_more)
            call.reported = call.so_far
            provider.memory.reasons = provider.memory.reasons or call.has_reasoned
        if is_whole and self._ending != "fault":
            call.end(self._ending or "stop")
        else:
            how = (
                "the server broke the reply off"
                if is_whole
                else "the stream ended before the reply did"
            )
            call.end("fault", Fault("transient", IncompleteStreamError(f"{provider.name}: {how}")))

    def finish(self) -> None:
        """The stream has ended with no error."""
        self._settle()
        if self._chunks and self._ending == "stop":
            self.model.history.add(self.call, self._chunks)

    def fail(self, error: Exception, features: Collection[str]) -> None:
        over_http = self.model.provider.over_http
        sent = Sent(features, self.call.request.max_tokens, over_http, self._started)
        fault = self.model.fault(error, sent)
        self.call.was_turned_away = not self._started and wire.was_turned_away(error)
        if fault.kind == "filtered":
            self.call.end("content_filter")
        else:
            self.call.end("fault", fault)
