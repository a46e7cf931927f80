"""Converting a finished call to and from the JSON data that recordings and caches store."""

import json
from typing import Any

from aot_chain.search.call import Call, Choice, Tokens

Record = dict[str, Any]


def record_of(call: Call) -> Record:
    """Return a finished call as JSON data. An `ending` of None means that we cancelled it."""
    ending = None if call.was_left else call.ending
    return {
        "reply": call.text,
        "ending": "length" if call.fault else ending,
        "tokens": call.tokens()._asdict(),
        "has_reasoned": call.has_reasoned,
        "choices": json.loads(json.dumps(call.choices)),
    }


def play(call: Call, record: Record) -> None:
    """Fill in a call with a stored reply, as if the model had just sent it."""
    call.choices = [Choice(*choice) for choice in record.get("choices", ())]
    call.reported = Tokens(**record["tokens"])
    call.has_reasoned = record.get("has_reasoned", False)
    call.was_left = record["ending"] is None  # The program will stop at the same line again.
    call.end(record["ending"] or "length")
    call.feed(record["reply"])
