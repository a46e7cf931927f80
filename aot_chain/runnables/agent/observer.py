"""Watching a model call for the facts that its final message does not show."""

import json
from collections import defaultdict
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, AIMessageChunk, ToolCall
from langchain_core.messages.ai import add_ai_message_chunks

from aot_chain import templates
from aot_chain.models.receiver import ending_of


class Observer(BaseCallbackHandler):
    """Collects the tools that the model was offered, and the exact text of its streamed calls.

    LangChain reads streamed arguments leniently. It closes `{"amount": 9` as if the reply were
    complete, and reads only the first of two joined objects. Such a call must not run.
    """

    run_inline = True

    def __init__(self) -> None:
        self.offered: list[Any] = []
        """The tools in the provider's format, including those that later middleware added."""
        self._chunks: dict[UUID, list[AIMessageChunk]] = defaultdict(list)
        """The streamed chunks that hold tool calls, for each model call that is still running."""
        self._has_events = False
        """Whether the reply came as a stream of content-block events."""
        self._written: dict[str | None, str] = {}
        """The exact text of each streamed call's arguments, by the call's id."""

    def on_chat_model_start(self, serialized: Any, messages: Any, **details: Any) -> None:
        self.offered = (details.get("invocation_params") or {}).get("tools") or self.offered

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, run_id: UUID, **_: Any) -> None:
        message: Any = getattr(chunk, "message", None)
        if getattr(message, "tool_call_chunks", None):
            self._chunks[run_id].append(message)

    def on_stream_event(self, event: Any, **_: Any) -> None:
        self._has_events = True

    def on_llm_end(self, response: Any, *, run_id: UUID, **_: Any) -> None:
        chunks = self._chunks.pop(run_id, None)
        calls = add_ai_message_chunks(*chunks).tool_call_chunks if chunks else []
        # Some servers give no ids. Broken calls are stored last, so that one with no id is not
        # overwritten by a complete one.
        for call in sorted(calls, key=lambda call: _is_broken(call["args"] or "")):
            self._written[call["id"]] = (call["args"] or "").strip()

    def damage(self, reply: AIMessage, call: ToolCall) -> str | None:
        """Return the reason to refuse a call that is malformed or may be cut off, or else None."""
        written = self._written.get(call["id"], "")
        if _is_broken(written):
            return templates.fill("tool_unread", arguments=written)
        is_last = call is reply.tool_calls[-1] and not reply.invalid_tool_calls
        if is_last and not written and self._may_be_cut_off(reply, call):
            return templates.text("tool_cut_off")
        return None

    def _may_be_cut_off(self, reply: AIMessage, call: ToolCall) -> bool:
        """Return whether a reply may have ended before its last call was complete."""
        if ending := ending_of(reply):
            return ending != "stop"
        # OpenAI and Anthropic always say why a reply ended, unless its stream broke. LangChain's
        # cache can replay such a reply with no chunks.
        metadata = reply.response_metadata
        always_says_why = metadata.get("model_provider") in ("openai", "anthropic")
        lacks_reason = metadata.keys().isdisjoint(("finish_reason", "stop_reason", "status"))
        # In a stream of events, arguments are parsed strictly, so a call that has some is complete.
        is_parsed_strictly = self._has_events and bool(call["args"])
        return always_says_why and lacks_reason and not is_parsed_strictly


def _is_broken(arguments: str) -> bool:
    """Return whether a call's arguments are invalid JSON. Empty text counts as no arguments."""
    try:
        json.loads(arguments.strip() or "{}", strict=False)
    except (ValueError, RecursionError):
        return True
    return False
