"""Editing a model's replies so that providers still accept them as history.

A repaired turn is put together from several replies, which the provider never sent as one message.
Providers verify history in these ways, and each needs its own edit:

- Most keep a second copy of each tool call in the message's content. It must match `tool_calls`.
- Claude signs a thinking block together with all that comes before it. A repair's thinking came
  after notes that are not in the history, so only the first reply's thinking can stay.
- OpenAI's Responses API stores each reply under an id, and then expects an output for every call
  in it. It also pairs each reasoning item with the item after it. An edited message must drop
  those ids and its reasoning, and is then sent in full.
"""

import json
from collections.abc import Iterable, Sequence
from typing import Any
from uuid import uuid4

from langchain_core.messages import AIMessage, ToolCall, ToolMessage

from aot_chain.checks.arguments import FREE_TEXT

Block = dict[str, Any]
"""One block of a message's content, such as some text, some thinking or a copy of a tool call."""

_CALL_BLOCKS = frozenset(
    "tool_use input_json_delta function_call custom_tool_call tool_call tool_call_chunk "
    "invalid_tool_call".split()
)
_THINKING_BLOCKS = frozenset({"thinking", "redacted_thinking", "reasoning", "reasoning_content"})
_CALL_KWARGS = ("tool_calls", "function_call", "__openai_function_call_ids__")
"""The keys of `additional_kwargs` that repeat the calls."""


def new_call_id() -> str:
    return f"call_{uuid4().hex[:24]}"


def has_calls(message: AIMessage) -> bool:
    """Return whether a message has any tool calls, including those that could not be parsed."""
    return bool(message.tool_calls or message.invalid_tool_calls)


def _native(block: Block) -> Block:
    """Return the provider's own block, which LangChain's standard format may have wrapped."""
    native: Block = block["value"] if block.get("type") == "non_standard" else block
    return native


def is_call_block(block: str | Block) -> bool:
    return isinstance(block, dict) and _native(block).get("type") in _CALL_BLOCKS


def _is_thinking(block: Block) -> bool:
    return _native(block).get("type") in _THINKING_BLOCKS


def _blocks(message: AIMessage) -> list[Block]:
    """Return a message's content as a list of blocks, in which each string is a text block."""
    content = [message.content] if isinstance(message.content, str) else message.content
    return [{"type": "text", "text": b} if isinstance(b, str) else b for b in content if b]


def _is_stored(message: AIMessage) -> bool:
    """Return whether OpenAI's Responses API has stored this reply under an id."""
    return str(message.response_metadata.get("id")).startswith("resp_")


def content_without_calls(message: AIMessage, keeps_text: bool = True) -> list[Block]:
    """Return a reply's content blocks, without tool calls or thinking that a provider would reject.

    A thinking block is kept only if no call or text before it was removed, and OpenAI's Responses
    API has not stored the reply. If `keeps_text` is false, only such thinking blocks are returned.
    """
    kept = []
    is_intact = not _is_stored(message)
    for block in _blocks(message):
        if _is_thinking(block):
            if is_intact:
                kept.append(block)
        elif is_call_block(block) or not keeps_text:
            is_intact = False
        else:
            kept.append(_without_stored_id(block))
    return kept


def visible_content(message: AIMessage) -> list[Block]:
    """Return a reply's content without its calls and its thinking."""
    return [block for block in content_without_calls(message) if not _is_thinking(block)]


def _without_stored_id(block: Block) -> Block:
    """Return a text or refusal block without its id, and any other block unchanged."""
    if block.get("type") not in ("text", "refusal"):
        return block
    return {key: value for key, value in block.items() if key != "id"}


def _native_call(reply: AIMessage, call_id: str | None) -> Block:
    """Return the block that repeats a call in a reply's content, or `{}` if there is none."""
    copies = (_native(block) for block in _blocks(reply) if is_call_block(block))
    return next((copy for copy in copies if copy.get("call_id", copy.get("id")) == call_id), {})


def call_block(reply: AIMessage, written_id: str | None, call: ToolCall) -> Block | None:
    """Return the content block that repeats `call`, in the format that `reply` used for it.

    `written_id` is the id that the call had in `reply`. Its id and its arguments may have changed
    since. Returns None if the reply has no such block in a format that we rebuild.
    """
    old = _native_call(reply, written_id)
    kind = old.get("type")
    name = call["name"]
    arguments = call["args"]
    block: Block
    if kind == "custom_tool_call":
        block = {"call_id": call["id"], "input": arguments.get(FREE_TEXT, "")}
    elif kind == "function_call":
        block = {"call_id": call["id"], "arguments": json.dumps(arguments, ensure_ascii=False)}
    elif kind == "tool_use":
        block = {"id": call["id"], "input": arguments}
    elif kind == "tool_call":
        extras = {k: v for k, v in old.get("extras", {}).items() if k != "item_id"}
        return {**call, "extras": extras} if extras else dict(call)
    else:
        return None
    kept: Block = {key: old[key] for key in ("caller", "namespace") if key in old}
    block = {"type": kind, "name": name, **block, **kept}
    if reply.response_metadata.get("output_version") == "v1":
        return {"type": "non_standard", "value": block}
    return block


def rebuilt(
    message: AIMessage, content: Iterable[Block | None], calls: Sequence[ToolCall]
) -> AIMessage:
    """Return a copy of a message in which the content and all the tool calls are replaced.

    Entries of `content` that are None are skipped. If OpenAI's Responses API has stored the
    message, the copy loses that id and its reasoning.
    """
    blocks = [block for block in content if block]
    is_plain = isinstance(message.content, str) and all(b["type"] == "text" for b in blocks)
    extra = {k: v for k, v in message.additional_kwargs.items() if k not in _CALL_KWARGS}
    metadata = dict(message.response_metadata)
    if _is_stored(message):
        del metadata["id"]
        extra.pop("reasoning", None)
    new_content: str | list[Block] = blocks
    if is_plain or not blocks:
        new_content = "".join(block["text"] for block in blocks)
    update = {
        "content": new_content,
        "tool_calls": list(calls),
        "invalid_tool_calls": [],
        "additional_kwargs": extra,
        "response_metadata": metadata,
    }
    return message.model_copy(update=update)


def with_only(reply: AIMessage, calls: Sequence[ToolCall]) -> AIMessage:
    """Return a copy of a reply whose only tool calls are `calls`."""
    blocks = [call_block(reply, call["id"], call) for call in calls]
    return rebuilt(reply, [*content_without_calls(reply), *blocks], calls)


def error_result(reply: AIMessage, call: ToolCall, text: str) -> ToolMessage:
    """Return the error `ToolMessage` that answers a refused `call` of `reply` with `text`.

    For an OpenAI custom tool, the text is wrapped in the content block that such a tool needs.
    """
    is_custom = _native_call(reply, call["id"]).get("type") == "custom_tool_call"
    content: Any = [{"type": "custom_tool_call_output", "output": text}] if is_custom else text
    return ToolMessage(content, tool_call_id=call["id"], name=call["name"], status="error")
