"""Turning the chunks that a LangChain model streams into the text, usage and ending of a `Call`.

Providers put the answer in text or in a tool call, report usage once or as they go, and have many
words for why a reply ended. `Receiver` hides that from the search. For example, Claude's
`stop_reason="max_tokens"` and Ollama's `done_reason="length"` both become the ending "length". A
known client's stream that gives no reason has been cut off, and becomes a fault that is retried.
"""

import json
import re
from collections.abc import Collection
from typing import Any

from langchain_core.exceptions import ContextOverflowError, IncompleteStreamError
from langchain_core.messages import BaseMessage, BaseMessageChunk, message_chunk_to_message

from aot_chain.models import wire
from aot_chain.models.model import Model
from aot_chain.models.servers import Server
from aot_chain.models.transport_errors import SentRequest, classify
from aot_chain.search.call import Call, Choice, Ending, Predicted, Tokens, TransportError

_MAX_INCIDENTAL_EMPTY_CHUNKS = 16
"""More chunks without text than this mean reasoning. A server may send a few in any case."""
_THINKING = re.compile(r"\A\s*<think>\s*(?!</think>)\S|[^>\s]\s{0,8}\n</think>")
"""Matches thinking between `<think>` tags, in a form that no JSON string can contain. It does not
match the empty tags that a model writes when it is told not to think."""
_REASON_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")
_ENDING_KEYS = frozenset({*_REASON_KEYS, "normalized_finish_reason", "prompt_feedback"})
_OFF_SCHEMA = "schema_enforcement_failed"
"""Claude's stop reason for a reply that violates its schema and must be discarded."""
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
    _OFF_SCHEMA: "fault",
    "insufficient_system_resource": "fault",
    "malformed_response": "fault",
    "malformed_model_output": "fault",
}


def ending_of(message: BaseMessage) -> Ending | None:
    """Return why a reply ended, or None if this message or chunk does not say."""
    metadata = message.response_metadata
    if message.additional_kwargs.get("refusal"):
        return "refusal"
    if _ENDING_KEYS.isdisjoint(metadata):
        return None
    if (metadata.get("prompt_feedback") or {}).get("block_reason"):
        return "content_filter"
    reason = metadata.get("normalized_finish_reason")
    if reason in (None, "other"):  # A server's own word for "stop" is also normalised to "other".
        reason = next(filter(None, map(metadata.get, _REASON_KEYS)), reason)
    return _ENDINGS.get(str(reason).lower(), "stop") if reason else None


def tokens_of(usage: Any) -> Tokens:
    """Convert LangChain's `usage_metadata`. Cache writes come as a total, or split by lifetime."""
    details = usage.get("input_token_details") or {}
    read = sum(count or 0 for name, count in details.items() if name.endswith("cache_read"))
    by_lifetime = sum(count or 0 for name, count in details.items() if name.startswith("ephemeral"))
    written = details.get("cache_creation") or by_lifetime
    discarded = (usage.get("output_token_details") or {}).get("discarded", 0)
    counts = Tokens(usage["input_tokens"], usage["output_tokens"], read)
    return counts._replace(cache_written=written, discarded=discarded)


def _with_estimates(counts: Tokens, call: Call) -> Tokens:
    """Return token counts with an estimate in place of each 0, which means "not reported"."""
    filled = counts._replace(
        input=counts.input or call.prompt_tokens,
        output=counts.output or (call.tokens_seen if call.text else 0),
    )
    return filled._replace(estimated=filled != counts)


def _choices(logprobs: Any) -> list[Choice]:
    """Convert a chunk's log probabilities: a list from Ollama, or under `content` from OpenAI."""
    entries = logprobs.get("content") if isinstance(logprobs, dict) else logprobs
    return [
        Choice(
            entry["token"],
            round(entry["logprob"], 3),
            [(o["token"], round(o["logprob"], 3)) for o in entry.get("top_logprobs") or ()],
        )
        for entry in entries or ()
    ]


def _tool_call_pieces(message: Any) -> list[Any]:
    """Return the tool calls in a chunk or in a whole message, with their arguments as text."""
    if isinstance(message, BaseMessageChunk):
        return getattr(message, "tool_call_chunks", [])
    # LangChain has parsed the arguments, and kept only the last value of a repeated key.
    written = {
        call.get("id"): call.get("function", {}).get("arguments")
        for call in message.additional_kwargs.get("tool_calls") or ()
    }
    calls = [
        call | {"args": written.get(call["id"]) or json.dumps(call["args"])}
        for call in getattr(message, "tool_calls", ())
    ]
    return calls + getattr(message, "invalid_tool_calls", [])


class Receiver:
    """Fills in one `Call` from a stream. Call `take` with each chunk, then `finish` or `fail`."""

    def __init__(self, call: Call, model: Model) -> None:
        self.call = call
        self.model = model
        self._ending: Ending | None = None
        self._started = False
        self._is_off_schema = False
        self._reasoning_chunks = 0
        self._reasoning_is_billed = False
        keeps = model.traits.reasons and model.provider.quirks.keeps_reasoning
        self._chunks: list[Any] | None = [] if keeps or model.keeps_reply else None
        self._tool_call: Any = None
        """The first piece of the tool call that is being read."""
        self._has_answer_call = False
        repeats = (model.provider.server or Server()).kind == "llamacpp"
        self._echo = call.spec.prompt.prefill if repeats else ""
        """The prefill, which llama.cpp's server may repeat at the start of its reply."""
        self._withheld = ""
        if model.provider.quirks.token_a_chunk:
            call.chunks = 0
        call.hides_reasoning = model.traits.reasons and not model.provider.quirks.shows_thinking
        self.streaming = True
        """False if the reply came as one whole message. Its stream is then not cancelled."""

    def take(self, chunk: Any) -> bool:
        """Pass one chunk to the call, and return whether the search should now read the reply."""
        call = self.call
        if isinstance(chunk, Predicted):
            call.choices = [Choice("", 0.0, tokens) for tokens in chunk.tokens]
            call.reported = _with_estimates(Tokens(chunk.tokens_read, len(chunk.tokens)), call)
            call.end("stop")
            return True
        if isinstance(chunk, str):  # The Runnable yields plain text instead of messages.
            self._ending = "stop"
            return call.feed(chunk)
        text = chunk.content if type(chunk.content) is str else str(chunk.text)
        if call.answer_tools:
            text = self._with_arguments(chunk, text)
        elif (asked := call.spec.structured) and "tools" in asked.options:
            call.has_tool_calls |= bool(_tool_call_pieces(chunk))
        if usage := getattr(chunk, "usage_metadata", None):
            self._add_usage(usage)
        if self._ending in (None, "stop"):
            self._ending = ending_of(chunk) or self._ending
            self._is_off_schema = chunk.response_metadata.get("stop_reason") == _OFF_SCHEMA
        if self._chunks is not None:
            self._chunks.append(chunk)
        if not isinstance(chunk, BaseMessageChunk):
            self.streaming = False
            self._ending = self._ending or "stop"
            self._end_call()
        # Reasoning streams as chunks with no text, and spends the budget like any other.
        hidden = self._started and not (text or usage or self._ending)
        if hidden and not call.text:
            self._count_reasoning_chunk(chunk)
        self._started = True
        if call.chunks is not None and not usage:
            call.chunks += 1
        if call.spec.alternatives and not call.is_left:
            call.choices += _choices(chunk.response_metadata.get("logprobs"))
        return call.feed(self._without_echo(text) if self._echo else text, hidden)

    def _with_arguments(self, chunk: Any, text: str) -> str:
        """Return a chunk's text, with the arguments of any call to the schema's tool.

        Text before a tool call is no answer, so it is marked as thinking. Two calls to the schema's
        tool give two JSON values, which are no answer either.
        """
        if self._tool_call:
            text = ""
        for piece in _tool_call_pieces(chunk):
            if self._begins_a_call(piece):
                if self._tool_call is None and (self.call.text + text).strip():
                    text += "\n</think>\n"
                self._tool_call = piece
                self._has_answer_call |= piece.get("name") in self.call.answer_tools
            if self._tool_call.get("name") in self.call.answer_tools:
                text += piece["args"] or ""
        return text

    def _begins_a_call(self, piece: Any) -> bool:
        if self._tool_call is None:
            return True
        if piece.get("index") is None:
            return bool(piece.get("name"))
        return bool(piece["index"] != self._tool_call.get("index"))

    def _count_reasoning_chunk(self, chunk: Any) -> None:
        """Count a chunk of reasoning, and note when the server is streaming all of it."""
        self._reasoning_chunks += 1
        is_token_by_token = isinstance(chunk.content, str)  # Reasoning in blocks is only a summary.
        is_reasoning = self._reasoning_chunks > _MAX_INCIDENTAL_EMPTY_CHUNKS
        if is_reasoning and is_token_by_token and self.model.provider.address:
            self.call.hides_reasoning = False

    def _without_echo(self, text: str) -> str:
        """Strip a repeated prefill from the reply, withholding text while it may still be one."""
        self._withheld += text
        if len(self._withheld) < len(self._echo) and self._echo.startswith(self._withheld):
            return ""
        text = self._withheld.removeprefix(self._echo)
        self._echo = ""
        return text

    def _add_usage(self, usage: dict[str, Any]) -> None:
        """Update the call's token counts from a chunk's usage.

        Counts are added up, unless a second chunk reports input tokens: those are running totals.
        """
        new = tokens_of(usage)
        old = self.call.so_far
        repeats_totals = old and old.input and new.input
        self.call.so_far = old.plus(new) if old and not repeats_totals else new
        details = usage.get("output_token_details") or {}
        self._reasoning_is_billed |= any(n for name, n in details.items() if "reasoning" in name)
        if self.model.provider.quirks.in_process:
            self.call.reported = self.call.so_far

    def _end_call(self) -> None:
        """Record the call's final usage, and end it. A reply that was cut off ends as a fault."""
        call = self.call
        provider = self.model.provider
        is_whole = self._ending or not provider.listed
        if is_whole and call.so_far and (call.so_far.input or call.so_far.output):
            # A gateway may bill reasoning without naming it.
            is_far_more = self.streaming and call.so_far.output > 4 * call.tokens_seen + 256
            has_tags = "think>" in call.text and _THINKING.search(call.text) is not None
            was_shown = self._reasoning_chunks > _MAX_INCIDENTAL_EMPTY_CHUNKS or has_tags
            was_shown &= not call.answer_tools and provider.listed
            call.has_reasoned = self._reasoning_is_billed or was_shown or is_far_more
            call.reported = _with_estimates(call.so_far, call)
            self._require_whole_prompt(call.so_far.input)
            provider.has_reasoned = provider.has_reasoned or call.has_reasoned
        if is_whole and self._ending != "fault":
            call.end(self._ending or "stop")
            return
        if is_whole:
            cause = "the server broke the reply off"
        else:
            cause = "the stream ended before the reply did"
        error = IncompleteStreamError(f"{provider.name}: {cause}")
        call.end(
            "fault", TransportError("transient", error, "schema" if self._is_off_schema else "")
        )

    def finish(self) -> None:
        """End the call after its stream has ended without an error, and keep its reply."""
        if self._has_answer_call and self._ending == "stop" and not self.call.visible_text.strip():
            self.call.feed("{}")  # A tool call without arguments streams no text at all.
        self._end_call()
        if (chunks := self._chunks) and self.call.ending in ("stop", None):
            reply = chunks[0]
            if self.streaming:
                reply = message_chunk_to_message(chunks[0] + chunks[1:])
            self.model.reply = reply
            if self.model.traits.reasons and self._ending == "stop":
                self.model.history.add(self.call, reply)

    def _describe_sizes(self) -> str:
        """Return the sizes of Ollama's context and the prompt for an error, or "" if unknown."""
        provider = self.model.provider
        server = provider.server or Server()
        context = provider.setting("num_ctx") or provider.facts.context or server.context
        if server.kind != "ollama" or not context:
            return ""
        context = min(context, server.trained_context or context)
        return f" for a context of {context} tokens, though we estimated {self.call.prompt_tokens}"

    def _require_whole_prompt(self, read: int) -> None:
        """Fail the call if the `read` input tokens fill Ollama's context, so the prompt was cut.
        Under OpenAI's protocol, only the usage shows that."""
        provider = self.model.provider
        context = (provider.server or Server()).context
        if provider.quirks.structured and 0 < context <= read + 1:
            message = f"Ollama has cut the prompt, which is too long{self._describe_sizes()}"
            self.call.end("fault", TransportError("overflow", ContextOverflowError(message)))

    def fail(self, error: Exception, features: Collection[str]) -> None:
        """End the call with an error. `features` names the optional features of its request."""
        over_http = self.model.provider.over_http
        sizes = self._describe_sizes()
        sent = SentRequest(features, self.call.max_tokens, over_http, self._started, sizes)
        fault = classify(error, self.model.name, sent)
        was_written = self._started or (fault.kind == "transient" and fault.feature)
        self.call.was_turned_away = not was_written and wire.was_turned_away(error)
        if fault.kind == "filtered":
            self.call.end("content_filter")
        else:
            self.call.end("fault", fault)
