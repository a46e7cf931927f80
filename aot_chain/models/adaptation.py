"""Deciding whether a recorded reply answers a call whose prompt has changed.

A recording holds a hash of each prompt, and not its text. If the hash differs, we may only have
reworded the prompt, or we may be asking for something else. The difference matters most after a
prefill, because the reply is then only the end of a line. Suppose that ` Plaza"}` was recorded
after `"hotel": "Grand`. Joined to today's prefill `"city": "Os`, it gives a city that the model
never wrote.

Since version 5, a record says what it asked for and which line it continued. For earlier versions
we rebuild the prompt as that release wrote it. If the hash of the rebuilt prompt matches, we know
the line that the reply continued.
"""

import hashlib
import json
import re
from collections.abc import Sequence
from typing import Any

from aot_chain import templates
from aot_chain.models.records import Record
from aot_chain.policy import POLICY
from aot_chain.search.call import Call
from aot_chain.search.prompt import Turn

_STEP_NUMBER = re.compile(r"\d+\.")
_QUOTED_STEP = re.compile(r'^(\d+\.) "([^"\\\n]*)"(?=\n)', re.MULTILINE)
_TEXT_STEP_IN_VERSION_2 = (
    "the step as plain text. A step of several lines goes in a fenced block below its number."
)


def digest(data: Any) -> str:
    """Return a short hash of JSON data."""
    return hashlib.sha256(json.dumps(data).encode()).hexdigest()[:32]


def prompt_key(call: Call, turns: Sequence[Turn] | None = None) -> str:
    """Return the hash of a call's prompt and temperature. `turns` replaces the prompt's turns."""
    return digest([turns or call.spec.prompt.turns, call.spec.temperature])


def open_line(call: Call) -> str:
    """Return the unfinished last line of a call's prefill, or "" if there is no such line."""
    return call.spec.prompt.prefill.rpartition("\n")[2]


def adapt(record: Record, call: Call) -> Record | None:
    """Return a record of another prompt's reply as the answer to `call`, or None if it cannot be.

    If today's prefill already holds the start of the recorded reply, that start is removed.
    """
    line = open_line(call)
    if "open_line" in record:
        if record["asks_for"] != call.spec.asks_for:
            return None
        return _continuation_of(record, record["open_line"], line)
    # Earlier releases sampled some replies that are now greedy, such as a continuation.
    if digest([call.spec.prompt.turns, POLICY.retry_temperature]) == record["key"]:
        return record
    if call.spec.asks_for:
        return None
    if line:
        return _with_shorter_prefill(record, call) or _with_unquoted_steps(record, call)
    # Token probabilities were only requested for parts of a line or of a document.
    is_fragment = record.get("choices") and not call.spec.prediction
    return None if is_fragment else record


def _with_shorter_prefill(record: Record, call: Call) -> Record | None:
    """Adapt a record in version 2 of the format, whose prefill ended at a step's number.

    For a scalar step, version 2 did not prefill the space or the quote after the number. Returns
    None if the record was made for some other prompt, or its reply does not fit today's prefill.
    """
    line = open_line(call)
    number = line.rstrip(' "')
    if not _STEP_NUMBER.fullmatch(number):
        return None
    *earlier, (role, prefill) = call.spec.prompt.turns
    turns = [*earlier, (role, prefill.removesuffix(line) + number)]
    if prompt_key(call, turns) != record["key"]:
        return None
    return _continuation_of(record, number, line)


def _with_unquoted_steps(record: Record, call: Call) -> Record | None:
    """Return the record if it holds this call in version 2 of the format, and None otherwise.

    Version 2 asked for text steps without quotes, and showed the earlier steps that way too.
    """
    turns = [_without_quotes(turn) for turn in call.spec.prompt.turns]
    return record if prompt_key(call, turns) == record["key"] else None


def _without_quotes(turn: Turn) -> Turn:
    """Return a prompt's turn as it was in version 2 recordings, with no quotes around steps."""
    role, text = turn
    if role == "assistant":
        return role, _QUOTED_STEP.sub(r"\1 \2", text)
    return role, text.replace(templates.text("plan_text_step"), _TEXT_STEP_IN_VERSION_2)


def _continuation_of(record: Record, recorded_line: str, line: str) -> Record | None:
    """Return the record with its reply trimmed so that it continues the prefilled `line`.

    The reply was recorded as a continuation of `recorded_line`. Return None unless `line` extends
    `recorded_line` only with text that the model itself wrote.
    """
    if line == recorded_line:
        return record
    written = recorded_line + record["reply"]
    if not (recorded_line and line.startswith(recorded_line) and written.startswith(line)):
        return None
    choices = _without_prefix(record.get("choices", ()), line.removeprefix(recorded_line))
    return record | {"reply": written.removeprefix(line), "choices": choices}


def _without_prefix(choices: Sequence[Any], prefix: str) -> list[Any]:
    """Return a reply's tokens with the text `prefix` removed from the front.

    Each item of `choices` is a token, its log probability and its alternatives. A token that
    `prefix` ends inside is shortened, and so are those of its alternatives that begin the same way.
    """
    remaining = list(choices)
    while prefix and remaining:
        token, logprob, others = remaining.pop(0)
        if len(token) > len(prefix):
            others = [(t.removeprefix(prefix), p) for t, p in others if t.startswith(prefix)]
            remaining.insert(0, (token.removeprefix(prefix), logprob, others))
        prefix = prefix[len(token) :]
    return remaining
