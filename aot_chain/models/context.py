"""A prompt as chat messages, with the user's own conversation in its place."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage

from aot_chain.search.prompt import Prompt
from aot_chain.text import estimate_tokens

_MESSAGES = {"system": SystemMessage, "user": HumanMessage, "assistant": AIMessage}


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

    def estimated_tokens(self) -> int:
        return sum(estimate_tokens(str(message.text)) + 4 for message in self.earlier)


def blocks_of(message: BaseMessage) -> list[Any]:
    parts = [message.content] if isinstance(message.content, str) else message.content
    return [
        {"type": "text", "text": part} if isinstance(part, str) else part for part in parts if part
    ]


def attachments(message: BaseMessage) -> list[Any]:
    return [block for block in blocks_of(message) if block.get("type") != "text"]


def _merged(systems: Sequence[BaseMessage]) -> BaseMessage:
    if all(isinstance(message.content, str) for message in systems):
        return SystemMessage("\n\n".join(str(message.content) for message in systems))
    return SystemMessage([block for message in systems for block in blocks_of(message)])


def _request(text: str, last: BaseMessage | None) -> BaseMessage:
    if last is None:
        return HumanMessage(text)
    if text.startswith(own := str(last.text)):  # Its blocks keep their order.
        more = text[len(own) :]
        if isinstance(last.content, str) or not more:
            return last.model_copy(update={"content": text}) if more else last
        return last.model_copy(
            update={"content": [*blocks_of(last), {"type": "text", "text": more}]}
        )
    others = attachments(last)
    return last.model_copy(
        update={"content": [*others, {"type": "text", "text": text}] if others else text}
    )


def to_messages(prompt: Prompt, context: Context, one_system: bool = True) -> list[BaseMessage]:
    """Our prefix, the user's messages, the request, and what follows it.

    With `one_system`, the user's system messages join ours.
    """
    prefix = [_MESSAGES[role](text) for role, text in prompt.prefix]
    opening = [*prefix, *context.earlier]
    systems = [message for message in opening if message.type == "system"]
    if one_system and systems and any(message.type == "system" for message in context.earlier):
        opening = [_merged(systems), *(message for message in opening if message.type != "system")]
    follow_up = [_MESSAGES[role](text) for role, text in prompt.follow_up]
    return [*opening, _request(prompt.request, context.last), *follow_up]
