"""Turning a `Prompt` into chat messages, with the user's conversation, reasoning and cache marks.

The order is: our prefix (instruction and examples), the user's earlier messages, the request, and
the follow-up (the model's kept replies and our notes). Providers cache a prompt up to a marked
block, so we mark the end of the prefix, and the last turn that the next call will send again.
"""

from base64 import b64decode
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage

from aot_chain.models.provider import Provider
from aot_chain.search.call import Call, CallSpec
from aot_chain.search.prompt import Prompt
from aot_chain.text import estimate_tokens

_MESSAGE_CLASSES = {"system": SystemMessage, "user": HumanMessage, "assistant": AIMessage}
_TEXT_BLOCK_TYPES = ("thinking", "reasoning", "tool_result", "search_result", "json")
_CACHE_MARKS = ("cache_control", "prompt_cache_breakpoint", "cachePoint")
_TOOL_CALL_TYPES = ("tool_use", "tool_call", "function_call")
"""The types of the content blocks that duplicate a message's `tool_calls`."""


class Context(NamedTuple):
    """The chat messages that the user sent along with the problem."""

    earlier: Sequence[BaseMessage] = ()
    last: BaseMessage | None = None
    """The message that held the problem. Our request replaces it, and keeps its attachments."""

    def summary(self) -> list[Any]:
        """Return the messages as JSON data without their ids, for use in a recording's key."""
        said = [
            [m.type, m.content, *([c["name"], c["args"]] for c in getattr(m, "tool_calls", ()))]
            for m in self.earlier
        ]
        return [*said, *(attachments(self.last) if self.last else ())]

    def speakers(self) -> list[str]:
        return [message.name for message in (*self.earlier, self.last) if message and message.name]

    def _blocks(self) -> list[Any]:
        blocks = [block for message in self.earlier for block in blocks_of(message)]
        return blocks + (attachments(self.last) if self.last else [])

    def estimated_tokens(self) -> int:
        """Estimate the tokens in the earlier messages, their tool calls and any text documents."""
        texts = [block.get("text") or str(block) for block in self._blocks() if _is_text(block)]
        kinds = ("tool_calls", "invalid_tool_calls")
        calls = [call for m in self.earlier for kind in kinds for call in getattr(m, kind, ())]
        return sum(estimate_tokens(str(text)) for text in [*texts, *calls]) + 4 * len(self.earlier)

    @property
    def has_attachments(self) -> bool:
        """Whether the user sent anything that is not part of a message's text."""
        sent = [
            message for message in (*self.earlier, self.last) if message and message.type != "ai"
        ]
        return any(map(attachments, sent))

    @property
    def has_media(self) -> bool:
        """Whether the messages hold an image or a file, whose tokens we cannot estimate."""
        return any(
            not _is_text(b) and b.get("type") not in _TOOL_CALL_TYPES for b in self._blocks()
        )


def _is_text(block: dict[str, Any]) -> bool:
    source = block.get("source")
    is_inline = isinstance(source, dict) and source.get("type") in ("text", "content")
    return "text" in block or is_inline or block.get("type") in _TEXT_BLOCK_TYPES


def blocks_of(message: BaseMessage) -> list[Any]:
    """Return a message's content as a list of blocks, with each string made a text block."""
    parts = [message.content] if isinstance(message.content, str) else message.content
    return [
        {"type": "text", "text": part} if isinstance(part, str) else part for part in parts if part
    ]


def attachments(message: BaseMessage) -> list[Any]:
    """Return a message's content blocks other than plain text, such as images and documents."""
    return [block for block in blocks_of(message) if block.get("type") != "text"]


def readable_text(message: BaseMessage) -> str:
    """Return a message's text together with that of its text documents, in their order."""
    if not attachments(message):
        return str(message.text)
    return "\n\n".join(_texts_in(message.content))


def _texts_in(content: Any) -> Iterator[str]:
    """Yield the texts of content blocks in LangChain's, Anthropic's, OpenAI's or Bedrock's form."""
    if isinstance(content, str):
        yield content
    elif isinstance(content, list):
        for block in content:
            yield from _texts_in(block)
    elif isinstance(content, dict) and content.get("type") not in ("thinking", "reasoning"):
        if encoded := _encoded_text(content):
            yield encoded.decode(errors="replace")
        elif content.get("type") == "text" and "data" in content:
            yield from _texts_in(content["data"])
        else:
            for key in ("text", "content", "file", "document"):
                yield from _texts_in(content.get(key))
            if isinstance(content.get("source"), dict):  # In a search result, it is a URL.
                yield from _texts_in(content["source"])


def _encoded_text(block: dict[str, Any]) -> bytes | None:
    """Return the content of a block that holds a text file as bytes or in base64."""
    if block.get("format") in ("txt", "md", "csv", "html"):
        data = block.get("source", {}).get("bytes")
        return data if isinstance(data, bytes) else None
    if (address := block.get("file_data", "")).startswith("data:text/"):
        return b64decode(address.partition(",")[2])
    media_type = block.get("mime_type") or block.get("media_type") or ""
    is_base64 = "base64" in (block.get("type"), block.get("source_type"))
    data = block.get("data") if is_base64 else block.get("base64")
    return b64decode(data) if data and media_type.startswith("text/") else None


def _merged(systems: Sequence[BaseMessage]) -> BaseMessage:
    if all(isinstance(message.content, str) for message in systems):
        return SystemMessage("\n\n".join(str(message.content) for message in systems))
    return SystemMessage([block for message in systems for block in blocks_of(message)])


def _request_message(text: str, last: BaseMessage | None) -> BaseMessage:
    """Return our request as a message that replaces the user's last, keeping its attachments."""
    if last is None:
        return HumanMessage(text)
    original = str(last.text)
    if text.startswith(original):  # Append to the user's blocks, so that they keep their order.
        added = text[len(original) :]
        if not added:
            return last
        kept = [] if isinstance(last.content, str) else blocks_of(last)
    else:
        added = text
        kept = attachments(last)
    content = [*kept, {"type": "text", "text": added}] if kept else text
    return last.model_copy(update={"content": content})


def to_messages(prompt: Prompt, context: Context, one_system: bool = True) -> list[BaseMessage]:
    """Return the messages to send: our prefix, the user's messages, the request and the follow-up.

    With `one_system`, the user's system messages are merged into our instruction.
    """
    prefix = [_MESSAGE_CLASSES[role](text) for role, text in prompt.prefix]
    opening = [*prefix, *context.earlier]
    systems = [message for message in opening if message.type == "system"]
    if one_system and prompt.instruction and len(systems) > 1:
        opening = [_merged(systems), *(message for message in opening if message.type != "system")]
    follow_up = [_MESSAGE_CLASSES[role](text) for role, text in prompt.follow_up]
    request = (
        [_request_message(prompt.request, context.last)] if prompt.request or context.last else []
    )
    return [*opening, *request, *follow_up]


def _without_cache_marks(message: BaseMessage) -> BaseMessage:
    if isinstance(message.content, str):
        return message
    blocks = [
        {key: value for key, value in block.items() if key not in _CACHE_MARKS}
        for block in blocks_of(message)
    ]
    return message.model_copy(update={"content": [block for block in blocks if block]})


class History:
    """Remembers one problem's earlier turns, to send back their reasoning and reuse the cache."""

    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._replies: dict[tuple[int, str], BaseMessage] = {}
        """Complete replies with their reasoning, keyed by follow-up position and visible text."""
        self._blocks: dict[int, list[str]] = defaultdict(list)
        """The text blocks in which each of the model's turns was last sent, by its position."""

    def add(self, call: Call, reply: BaseMessage) -> None:
        """Remember a complete reply if it holds more than text, such as signed reasoning."""
        holds_more = not isinstance(reply.content, str) or reply.additional_kwargs
        if holds_more and not getattr(reply, "tool_calls", None):  # A tool call needs a result.
            self._replies[len(call.spec.prompt.follow_up), call.visible_text] = reply

    def restore(
        self, messages: list[BaseMessage], spec: CallSpec, without: frozenset[str]
    ) -> set[str]:
        """Add saved reasoning and cache marks to `messages` in place, and return which were added:
        "reasoning", "cache" or both. A feature that is named in `without` is not added."""
        prompt = spec.prompt
        asked = spec.structured
        features: set[str] = set()
        start = len(messages) - len(prompt.follow_up)
        for position, (role, text) in enumerate(prompt.follow_up):
            reply = self._replies.get((position, text))
            if reply and role == "assistant" and "reasoning" not in without:
                messages[start + position] = reply
                features.add("reasoning")
        if asked and asked.original and self._provider.quirks.cache_mark:
            # The cache key includes this repair's one-off schema, so a cache write would be wasted.
            messages[:] = map(_without_cache_marks, messages)
        elif "cache" not in without:
            ends = [self._end_of_prefix(prompt)]
            # Each prompt of a search extends the previous one, but no repair extends another.
            if not (spec.asks_for or (asked and asked.given)):
                ends.append(self._end_of_search(messages, prompt))
            for index in ends:
                if index is not None and self._add_cache_mark(messages, index):
                    features.add("cache")
        return features

    def _end_of_prefix(self, prompt: Prompt) -> int | None:
        """Return the index of the last instruction or example that takes a cache mark, or None."""
        turns = enumerate(prompt.prefix)
        markable = (index for index, (role, _) in turns if self._provider.cache_mark(role))
        return max(markable, default=None)

    def _end_of_search(self, messages: list[BaseMessage], prompt: Prompt) -> int | None:
        """Return the index of the last turn that the next call will resend, to mark it as cached.

        The model's earlier turns are also split into the blocks in which they were sent before.
        """
        if not prompt.follow_up:
            return None
        if self._provider.reasons:  # For a reasoning model, turns are only ever appended.
            return len(messages) - 1 if messages[-1].type == "human" else None
        if not self._provider.cache_mark("assistant"):
            return None
        start = len(messages) - len(prompt.follow_up)
        last = None
        for position, (role, text) in enumerate(prompt.follow_up[:-1]):
            if role == "assistant":
                last = start + position
                blocks = self._split_into_blocks(position, text)
                messages[last].content = [{"type": "text", "text": block} for block in blocks]
        return last

    def _split_into_blocks(self, position: int, text: str) -> list[str]:
        """Split the follow-up turn at `position` into the blocks that it was last sent in, plus any
        new text. A provider's prompt cache hits only at the end of a block."""
        earlier = "".join(self._blocks[position])
        more = text.removeprefix(earlier)
        if not text.startswith(earlier) or more.isspace():
            self._blocks[position] = [text]
        elif more:
            self._blocks[position].append(more)
        return self._blocks[position]

    def _add_cache_mark(self, messages: list[BaseMessage], index: int) -> bool:
        """Put a cache mark on one message, and return whether the provider has such a mark."""
        message = messages[index]
        mark = self._provider.cache_mark("assistant" if message.type == "ai" else "user")
        if mark and (blocks := blocks_of(message)):
            content = [*blocks, mark] if "cachePoint" in mark else [*blocks[:-1], blocks[-1] | mark]
            messages[index] = message.model_copy(update={"content": content})
        return bool(mark)
