"""A finished call as JSON data, which is how a recording and a cache both store it."""

import json
from typing import TYPE_CHECKING, Any

from aot_chain.search.call import Call, Choice, Tokens

if TYPE_CHECKING:
    pass

Record = dict[str, Any]


def record_of(call: Call) -> Record:
    return {
        "reply": call.text,
        "ending": "length" if call.fault else None if call.was_left else call.ending,
        "tokens": call.tokens()._asdict(),
        "has_reasoned": call.has_reasoned,
        "choices": json.loads(json.dumps(call.choices)),
    }


def play(call: Call, record: Record) -> None:
    call.choices = [Choice(*choice) for choice in record.get("choices", ())]
    call.reported = Tokens(**record["tokens"])
    call.has_reasoned = record.get("has_reasoned", False)
    call.was_left = record["ending"] is None  # We hung up, and will at the same line again.
    call.end(record["ending"] or "length")
    call.feed(record["reply"])
