"""A prompt as chat messages: with the user's conversation, earlier reasoning and cache marks."""

from base64 import b64decode
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    SystemMessage,
)

from aot_chain.models.provider import Provider
from aot_chain.search.call import Call, Checkpoint
from aot_chain.search.prompt import Prompt
from aot_chain.text import estimate_tokens

_MESSAGES = {"system": SystemMessage, "user": HumanMessage, "assistant": AIMessage}
_TEXTS = ("thinking", "reasoning", "tool_result", "search_result", "json")
_CACHE_MARKS = ("cache_control", "prompt_cache_breakpoint", "cachePoint")
_CALLS = ("tool_use", "tool_call", "function_call")
"""Blocks that repeat a message's `tool_calls`."""


class Context(NamedTuple):
    """What the user sent beside the problem."""

    earlier: Sequence[BaseMessage] = ()
    last: BaseMessage | None = None
    """The message that held the problem. Our request takes its place, and keeps its images."""

    def summary(self) -> list[Any]:
        """As JSON data with no ids, for a recording's key."""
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
        """Of all that is text: documents, and the arguments of tool calls too."""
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
        """Only the provider can say what an image or a file costs."""
        return any(not _is_text(b) and b.get("type") not in _CALLS for b in self._blocks())


def _is_text(block: dict[str, Any]) -> bool:
    source = block.get("source")
    is_inline = isinstance(source, dict) and source.get("type") in ("text", "content")
    return "text" in block or is_inline or block.get("type") in _TEXTS


def blocks_of(message: BaseMessage) -> list[Any]:
    parts = [message.content] if isinstance(message.content, str) else message.content
    return [
        {"type": "text", "text": part} if isinstance(part, str) else part for part in parts if part
    ]


def attachments(message: BaseMessage) -> list[Any]:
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
            if isinstance(content.get("source"), dict):  # A search result's is its address.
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


def _request(text: str, last: BaseMessage | None) -> BaseMessage:
    if last is None:
        return HumanMessage(text)
    if text.startswith(own := str(last.text)):  # Its blocks keep their order.
        more = text[len(own) :]
        if not more:
            return last
        others = [] if isinstance(last.content, str) else blocks_of(last)
    else:
        others, more = attachments(last), text
    content = [*others, {"type": "text", "text": more}] if others else text
    return last.model_copy(update={"content": content})


def to_messages(prompt: Prompt, context: Context, one_system: bool = True) -> list[BaseMessage]:
    """Our prefix, the user's messages, the request, and what follows it.

    With `one_system`, the user's system messages join ours.
    """
    prefix = [_MESSAGES[role](text) for role, text in prompt.prefix]
    opening = [*prefix, *context.earlier]
    systems = [message for message in opening if message.type == "system"]
    if one_system and prompt.instruction and len(systems) > 1:
        opening = [_merged(systems), *(message for message in opening if message.type != "system")]
    follow_up = [_MESSAGES[role](text) for role, text in prompt.follow_up]
    request = [_request(prompt.request, context.last)] if prompt.request or context.last else []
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
    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._replies: dict[tuple[int, str], BaseMessage] = {}
        """Whole replies with their reasoning, by their place in a follow-up and their text."""
        self._blocks: dict[int, list[str]] = defaultdict(list)
        """How the model's turn at each place of a follow-up was last sent."""

    def add(self, call: Call, reply: BaseMessage) -> None:
        """Keep a reply that has ended by itself, if it holds more than its text."""
        holds_more = not isinstance(reply.content, str) or reply.additional_kwargs
        if holds_more and not getattr(reply, "tool_calls", None):  # A call would need its result.
            self._replies[len(call.checkpoint.prompt.follow_up), call.visible_text] = reply

    def restore(
        self, messages: list[BaseMessage], checkpoint: Checkpoint, without: frozenset[str]
    ) -> set[str]:
        """Change the prompt's messages in place. Returns the features that they now use."""
        prompt, asked = checkpoint.prompt, checkpoint.structured
        features, start = set(), len(messages) - len(prompt.follow_up)
        for place, (role, text) in enumerate(prompt.follow_up):
            reply = self._replies.get((place, text))
            if reply and role == "assistant" and "reasoning" not in without:
                messages[start + place] = reply
                features.add("reasoning")
        if asked and asked.original and self._provider.quirks.cache_mark:
            # The schema is part of a cache's key, and no later request has this one.
            messages[:] = map(_without_cache_marks, messages)
        elif "cache" not in without:
            ends = [self._end_of_prefix(prompt)]
            if not (checkpoint.asks_for or (asked and asked.given)):  # No repair extends another.
                ends.append(self._end_of_search(messages, prompt))
            for at in ends:
                if at is not None and self._mark(messages, at):
                    features.add("cache")
        return features

    def _end_of_prefix(self, prompt: Prompt) -> int | None:
        turns = enumerate(prompt.prefix)
        return max((at for at, (role, _) in turns if self._provider.cache_mark(role)), default=None)

    def _end_of_search(self, messages: list[BaseMessage], prompt: Prompt) -> int | None:
        """The last message that the next call will send again."""
        if not prompt.follow_up:
            return None
        if self._provider.reasons:  # Its conversation only grows.
            return len(messages) - 1 if messages[-1].type == "human" else None
        if not self._provider.cache_mark("assistant"):
            return None
        start, last = len(messages) - len(prompt.follow_up), None
        for place, (role, text) in enumerate(prompt.follow_up[:-1]):
            if role == "assistant":
                last = start + place
                messages[last].content = [
                    {"type": "text", "text": block} for block in self._split(place, text)
                ]
        return last

    def _split(self, place: int, text: str) -> list[str]:
        """A cache is hit only at the end of a block, so a turn that has grown keeps its blocks."""
        earlier = "".join(self._blocks[place])
        more = text.removeprefix(earlier)
        if not text.startswith(earlier) or more.isspace():
            self._blocks[place] = [text]
        elif more:
            self._blocks[place].append(more)
        return self._blocks[place]

    def _mark(self, messages: list[BaseMessage], at: int) -> bool:
        message = messages[at]
        mark = self._provider.cache_mark("assistant" if message.type == "ai" else "user")
        if mark and (blocks := blocks_of(message)):
            content = [*blocks, mark] if "cachePoint" in mark else [*blocks[:-1], blocks[-1] | mark]
            messages[at] = message.model_copy(update={"content": content})
        return bool(mark)
