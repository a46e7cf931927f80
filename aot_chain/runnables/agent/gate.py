"""Keeping unchecked tool calls out of an agent's message stream.

LangGraph streams messages through a callback handler, which sends each chunk to the user. For the
length of a model call, we swap in a copy of that handler which sends to a gate. The copy still
decides what is streamed, and with which tags and metadata, so `nostream` works as usual.

The gate passes text straight on, and holds everything from the first piece of a tool call. If the
turn passes, it releases what it held, and the user has seen exactly the stream of a bare agent.
If the turn was repaired, it discards what it held and completes the stream from the final message.

There are two kinds of stream. `stream_mode="messages"` carries message chunks, and version 3 of
`stream_events` carries dicts that start, extend and finish numbered content blocks.
"""

from collections.abc import Container, Iterator
from copy import copy
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models._compat_bridge import message_to_events
from langchain_core.messages import AIMessage, AIMessageChunk
from langgraph.pregel._messages import StreamMessagesHandler

from aot_chain.runnables.agent.messages import has_calls, is_call_block


class _Item(NamedTuple):
    """One part of the message stream: a message, a chunk of one, or an event as a dict."""

    namespace: Any
    payload: Any
    metadata: dict[str, Any]

    @property
    def run(self) -> Any:
        """The id of the model call that wrote this item. Other middleware may make calls too."""
        return self.metadata.get("run_id") if isinstance(self.payload, dict) else self.payload.id

    @property
    def message_id(self) -> Any:
        """The id of the item's message. In a stream of events, only a message's first has it."""
        return self.payload.get("id") if isinstance(self.payload, dict) else self.payload.id

    @property
    def has_call(self) -> bool:
        """Whether the item holds a tool call, or any piece of one."""
        payload = self.payload
        if isinstance(payload, dict):
            return is_call_block(payload.get("content") or "")
        if not isinstance(payload, AIMessage):
            return False
        blocks = [] if isinstance(payload.content, str) else payload.content
        has_raw_call = bool(payload.additional_kwargs.keys() & {"tool_calls", "function_call"})
        return has_calls(payload) or has_raw_call or any(map(is_call_block, blocks))


@dataclass
class _OpenMessage:
    """A message whose stream has begun and not finished, with the text that the user has seen."""

    first: _Item
    text: str = ""
    blocks: set[int] = field(default_factory=set)
    """The indices of the content blocks that have started, in a stream of events."""


class Gates:
    """Holds back one turn's unchecked output, with a `_Gate` for each of the agent's streams."""

    def __init__(self, holds_text: bool) -> None:
        """`holds_text` makes the gates hold text as well, because it may be an unchecked answer."""
        self._holds_text = holds_text
        self._gates: dict[StreamMessagesHandler, _Gate] = {}

    def stand_in_for(self, handler: BaseCallbackHandler) -> BaseCallbackHandler:
        """Return a copy of LangGraph's message handler whose output can be held back.

        A callback handler of any other kind is returned unchanged.
        """
        if not isinstance(handler, StreamMessagesHandler):
            return handler
        if handler not in self._gates:
            self._gates[handler] = _Gate(handler, self._holds_text)
        return self._gates[handler].stand_in

    def hold_everything(self) -> None:
        """Hold all further items, including text, because the model is being asked again."""
        for gate in self._gates.values():
            gate.is_holding = True

    def release(self) -> None:
        """Send all that was held, because the turn has passed as the model wrote it."""
        for gate in self._gates.values():
            gate.release()

    def finish_with(self, message: AIMessage, reply_ids: Container[str | None]) -> None:
        """Complete each stream with `message`, which replaces the replies with those ids."""
        for gate in self._gates.values():
            gate.finish_with(message, reply_ids)


class _Gate:
    """Holds back the unchecked items between one LangGraph handler and its stream, for one turn."""

    def __init__(self, handler: StreamMessagesHandler, holds_text: bool) -> None:
        self._handler = handler
        self.stand_in = copy(handler)
        """The copy of the handler that the model call uses. It sends to this gate."""
        self.stand_in.stream = self._receive
        self.stand_in.seen = set()
        self.is_holding = holds_text
        self._held: list[_Item] = []
        self._begun: dict[Any, _OpenMessage] = {}
        """The messages that the user has seen a part of, by the model call that writes each."""

    def _receive(self, part: Any) -> None:
        """Take a stream item from the copied handler, and send it to the user or hold it back.

        Once a tool call has begun, or `is_holding` has been set, every further item is held.
        """
        namespace, _, (payload, metadata) = part
        item = _Item(namespace, payload, metadata)
        self.is_holding |= item.has_call
        if self.is_holding:
            self._held.append(item)
        else:
            self._show(item)

    def _show(self, item: _Item) -> None:
        """Send an item to the user, and track how much of its message the user has now seen."""
        payload = item.payload
        if isinstance(payload, dict):
            begun = self._begun.setdefault(item.run, _OpenMessage(item))
            if payload["event"] == "content-block-start":
                begun.blocks.add(payload["index"])
            elif payload["event"] == "content-block-delta":
                begun.text += payload["delta"].get("text", "")
            elif payload["event"] == "message-finish":
                del self._begun[item.run]
        elif isinstance(payload, AIMessageChunk):
            begun = self._begun.setdefault(item.run, _OpenMessage(item))
            begun.text += payload.text
            if payload.chunk_position == "last":
                del self._begun[item.run]
        self._send(item, payload)

    def _send(self, like: _Item, payload: Any) -> None:
        """Write a payload to the real stream, with the namespace and metadata of `like`."""
        self._handler.stream((like.namespace, "messages", (payload, like.metadata)))

    def release(self) -> None:
        """Send the held items, and mark their messages as seen so that they are not sent twice."""
        for item in self._held:
            self._send(item, item.payload)
        self._handler.seen |= self.stand_in.seen

    def finish_with(self, message: AIMessage, reply_ids: Container[str | None]) -> None:
        """End the stream of a turn that was repaired or has failed, with its final `message`.

        Each message that the user has seen a part of is finished first. The held items of the
        model's own replies, whose ids are `reply_ids`, are then replaced by `message`.
        """
        is_sent = False
        for run, begun in self._begun.items():
            is_ours = begun.first.message_id == message.id
            self._complete(run, begun, message if is_ours else AIMessage(""))
            is_sent |= is_ours
        replies = [item for item in self._held if item.message_id and item.message_id in reply_ids]
        # If no reply was held, the model is tagged `nostream`, and we must not stream it either.
        if replies and not is_sent:
            self._send(replies[-1], message)
            is_sent = True
        if is_sent and message.id:  # Otherwise LangGraph sends it when the node ends.
            self._handler.seen.add(message.id)

    def _complete(self, run: Any, begun: _OpenMessage, message: AIMessage) -> None:
        """Send the rest of `message`, after the part that the user has already seen.

        `begun` records that part, and `run` is the id of the model call that streamed it.
        """
        is_events = isinstance(begun.first.payload, dict)
        if is_events:
            for item in self._held:
                if item.run == run and item.payload.get("index") in begun.blocks:
                    self._show(item)  # A block that has started must also finish.
        rest: dict[str, Any] = {
            "content": message.text.removeprefix(begun.text),
            "id": begun.first.message_id,
            "tool_calls": message.tool_calls,
            "usage_metadata": message.usage_metadata,
            "response_metadata": message.response_metadata,
        }
        if is_events:
            next_index = max(begun.blocks, default=-1) + 1
            for event in _closing_events(AIMessage(**rest), next_index):
                self._send(begun.first, event)
        else:
            self._send(begun.first, AIMessageChunk(**rest, chunk_position="last"))


def _closing_events(rest: AIMessage, first_index: int) -> Iterator[Any]:
    """Yield the events that finish a message with `rest`, numbering blocks from `first_index`."""
    # Without these keys, LangChain reads the content as plain text, whoever the provider is.
    for key in ("output_version", "model_provider"):
        rest.response_metadata = {k: v for k, v in rest.response_metadata.items() if k != key}
    event: Any
    for event in message_to_events(rest):
        if "index" in event:
            yield event | {"index": event["index"] + first_index}
        elif event["event"] != "message-start":
            yield event
