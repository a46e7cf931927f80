"""LangChain's cache of model calls, which its own streaming neither reads nor writes."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from langchain_core.caches import BaseCache
from langchain_core.load import dumps
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, Generation

from aot_chain.models.messages import Context, to_messages
from aot_chain.models.model import Model, Prepared
from aot_chain.models.records import play, record_of
from aot_chain.search.call import Call

_OF_ONE_RUN = ("timeout", "search")


class Entry(NamedTuple):
    """One call's place in a cache."""

    cache: BaseCache
    prompt: str
    llm_string: str

    @classmethod
    def of(
        cls, cache: BaseCache, model: Model, prepared: Prepared, call: Call, context: Context
    ) -> "Entry":
        """The call's number is part of the key, so that the samples of one prompt stay apart.

        So is our name: a reply that we broke off must never answer the user's own call.
        Reasoning that is handed back is not, because a reply from the cache has none.
        """
        asked = call.checkpoint
        prompt = asked.prompt.showing(asked.structured.schema) if asked.structured else asked.prompt
        plain = to_messages(prompt, context)
        messages = [message.model_copy(update={"id": None}) for message in plain]
        settings = {k: v for k, v in prepared.kwargs.items() if not k.startswith(_OF_ONE_RUN)}
        about = [call.number, asked.reading, call.max_tokens, asked.temperature, settings]
        ours = json.dumps(about, sort_keys=True, default=str)
        return cls(cache, dumps(messages), f"aot-chain {ours} {model.identity}")


class Forget(NamedTuple):
    """An effect: overwrite these entries, so that a request which failed reaches the model again.

    A LangChain cache cannot delete one entry, so each gets `FORGOTTEN`, which answers no call.
    """

    entries: Sequence[Entry]


FORGOTTEN = [ChatGeneration(message=AIMessage(""))]


def stored(call: Call) -> list[Generation]:
    record = record_of(call)
    return [ChatGeneration(message=AIMessage(record.pop("reply"), response_metadata=record))]


def answer(call: Call, found: Sequence[Generation] | None) -> bool:
    """Whether what the cache held has answered the call."""
    message: Any = getattr(found[0], "message", None) if found else None
    if message is None or "tokens" not in message.response_metadata:
        return False
    call.is_free = True
    play(call, message.response_metadata | {"reply": message.content})
    return True
