"""What one problem's earlier calls add to a prompt: the model's reasoning, and cache marks."""

from collections import defaultdict
from typing import Any

from langchain_core.messages import AIMessageChunk, BaseMessage, message_chunk_to_message

from aot_chain.models.context import blocks_of
from aot_chain.models.providers.base import Provider
from aot_chain.search.call import Call
from aot_chain.search.prompt import Prompt


class History:
    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._replies: dict[tuple[int, str], BaseMessage] = {}
        """Whole replies with their reasoning, by their place in a follow-up and their text."""
        self._blocks: dict[int, list[str]] = defaultdict(list)
        """How the model's turn at each place of a follow-up was last sent."""

    def add(self, call: Call, chunks: list[Any]) -> None:
        """Keep a reply that has ended by itself, if it holds more than its text."""
        is_streamed = isinstance(chunks[0], AIMessageChunk)
        reply = message_chunk_to_message(chunks[0] + chunks[1:]) if is_streamed else chunks[0]
        if not isinstance(reply.content, str) or reply.additional_kwargs:
            self._replies[len(call.request.prompt.follow_up), call.visible_text] = reply

    def restore(
        self, messages: list[BaseMessage], prompt: Prompt, without: frozenset[str]
    ) -> set[str]:
        """Change the prompt's messages in place. Returns the features that they now use."""
        features, start = set(), len(messages) - len(prompt.follow_up)
        for place, (role, text) in enumerate(prompt.follow_up):
            reply = self._replies.get((place, text))
            if reply and role == "assistant" and "reasoning" not in without:
                messages[start + place] = reply
                features.add("reasoning")
        if "cache" not in without:
            ends = [self._end_of_prefix(prompt), self._end_of_search(messages, prompt)]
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
            content = self._provider.marked(blocks, mark)
            messages[at] = message.model_copy(update={"content": content})
        return bool(mark)
