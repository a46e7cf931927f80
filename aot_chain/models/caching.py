"""Reading and writing LangChain's cache of model calls, which its own streaming bypasses."""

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

_PER_RUN_ARGUMENTS = ("timeout", "search")


class Entry(NamedTuple):
    """A cache, and the two-part key under which it stores one call."""

    cache: BaseCache
    prompt: str
    llm_string: str

    @classmethod
    def of(
        cls, cache: BaseCache, model: Model, prepared: Prepared, call: Call, context: Context
    ) -> "Entry":
        """Return the cache entry for a call.

        The key has the call's number, to keep samples of one prompt apart, and our name, so that a
        reply that we cancelled never answers the user's own call. It omits reasoning that is sent
        back to the model, because a cached reply has none.
        """
        asked = call.spec
        prompt = asked.prompt.showing(asked.structured.schema) if asked.structured else asked.prompt
        plain = to_messages(prompt, context)
        messages = [message.model_copy(update={"id": None}) for message in plain]
        settings = {
            k: v for k, v in prepared.kwargs.items() if not k.startswith(_PER_RUN_ARGUMENTS)
        }
        about = [call.number, asked.reading, call.max_tokens, asked.temperature, settings]
        ours = json.dumps(about, sort_keys=True, default=str)
        return cls(cache, dumps(messages), f"aot-chain {ours} {model.identity}")


class Forget(NamedTuple):
    """A request to invalidate cache entries, so that a failed problem reaches the model again.

    A LangChain cache cannot delete an entry, so each is set to `FORGOTTEN`, which counts as a miss.
    """

    entries: Sequence[Entry]


FORGOTTEN = [ChatGeneration(message=AIMessage(""))]


def stored(call: Call) -> list[Generation]:
    """Return a finished call in the form that a LangChain cache stores."""
    record = record_of(call)
    return [ChatGeneration(message=AIMessage(record.pop("reply"), response_metadata=record))]


def answer(call: Call, found: Sequence[Generation] | None) -> bool:
    """Fill in a call from the result of a cache lookup. Return False if the lookup was a miss."""
    message: Any = getattr(found[0], "message", None) if found else None
    if message is None or "tokens" not in message.response_metadata:
        return False
    call.is_free = True
    play(call, message.response_metadata | {"reply": message.content})
    return True
