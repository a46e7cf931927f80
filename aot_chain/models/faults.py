"""Sorting a provider's errors into those to retry, to work around, and to raise."""

import re
from collections.abc import Collection
from typing import NamedTuple

from langchain_core import exceptions as lc

from aot_chain.masking import masked
from aot_chain.models import wire
from aot_chain.search.call import Fault
from aot_chain.text import clip

_FEATURES = {
    "held_prefill": r"initialize samplers|prefill",
    "reasoning": r"signature|thinking.{0,30}block|type 'reasoning'|item with id|encrypted.content",
    "schema": r"schema|response_format|output_?config|grammar|\bformat\b|\btool(s|_choice)\b",
    "alternatives": r"logprobs",
    "prediction": r"",  # Any rejection of a prediction means that the server makes none.
    "temperature": r"temperature",
    "limit_name": r"max_completion_tokens",
    "max_tokens": r"max_(completion_|output_)?tokens",
    "stream_usage": r"stream_options",
    "stream": r"\bstream(ing)?\b",
    "prefill": r"prefill|continue_final_message|(end with|last|final)\b.{0,40}\buser",
    "cache": r"cache_control|prompt_cache|prompt caching|cachePoint",
}
_OVERFLOW = re.compile(
    r"context[ _](length|window|size)|(prompt|input) is too long|too many (input )?tokens"
    r"|input token count|at least 1, got -",
    re.I,
)
_LIMIT_TOO_HIGH = re.compile(
    r"max_?(completion_|output_?)?tokens.{0,40}(too large|less than|at most|range|>)"
    r"|range of max_tokens|maximum tokens you requested",
    re.I,
)
_NO_ROOM = re.compile(
    r"(in|for) the (completion|output)|messages or completion|requested \d+ output tokens"
    r"|fewer max_tokens|request too large.{0,200}tokens per min|tokens \+ .max_new_tokens"
    r"|max_(completion_|new_)?tokens.{0,80}context (length|limit)",
    re.I,
)
"""The prompt and the limit together pass the context, the minute's quota or the credit."""
_LEAST_LIMIT = 256
_NO_SUCH_ENDPOINT = (403, 404, 405, 501)
_SPENT = re.compile(r"insufficient_quota|insufficient (balance|credits)|PerDay", re.I)
_BAD_SAMPLE = re.compile(r"json_validate_failed|tool_use_failed")
"""Groq has written the reply, and found it out of its schema."""
_FILTERED = re.compile(
    r"content[ _]filter|ResponsibleAIPolicyViolation|content_policy_violation|was flagged"
)
_ADDRESS = re.compile(r"\S*(?:://|\.(?:jpe?g|png|gif|webp|pdf|wav|mp3|mp4|txt|csv)\b)\S*", re.I)
"""The name of a user's file is not that of a setting."""
_CAUSES: dict[int, tuple[type[lc.ModelError], str]] = {
    401: (lc.ModelAuthenticationError, "the API key was rejected"),
    402: (lc.ModelRateLimitError, "the account's quota is used up"),
    403: (lc.ModelPermissionDeniedError, "the API key has no access"),
    404: (lc.ModelNotFoundError, "the server knows no such model"),
}


class Sent(NamedTuple):
    """The request that met with an error."""

    features: Collection[str]
    max_tokens: int
    over_http: bool
    has_begun: bool
    """Whether its reply had begun."""
    sizes: str = ""
    """The sizes of the prompt and the context, for a server whose errors do not give them."""


def _to_leave_out(text: str, status: int | None, sent: Sent) -> str | None:
    """Return the feature that the server rejected. `size` asks for a lower limit of tokens."""
    if "prediction" in sent.features and status in _NO_SUCH_ENDPOINT:
        return "prediction"
    if "max_tokens" in sent.features and sent.max_tokens > _LEAST_LIMIT:
        if status in (400, 402, 413, 422, 429) and _NO_ROOM.search(text):
            return "size"
        if status in (400, 422) and _LIMIT_TOO_HIGH.search(text):
            return "size"
    if "estimated_context" in sent.features and _OVERFLOW.search(text):
        return "estimated_context"
    if status not in (400, 422) or _NO_ROOM.search(text) or _OVERFLOW.search(text):
        return None
    text = _ADDRESS.sub("", text)
    used = (feature for feature in _FEATURES if feature in sent.features)
    return next((name for name in used if re.search(_FEATURES[name], text, re.IGNORECASE)), None)


def classify(error: Exception, model: str, sent: Sent) -> Fault:
    """No message holds a key."""
    status, text = wire.status_of(error), str(error) or type(error).__name__
    is_garbled = sent.over_http and wire.is_garbled(error, sent.has_begun)
    if not (status or is_garbled or wire.is_of_a_client(error)):
        error.args = tuple(masked(part) if isinstance(part, str) else part for part in error.args)
        return Fault("fatal", error)  # Not the provider's, so it keeps its type.

    detail = clip(masked(text), 500)

    def told(kind: type[lc.ModelError], cause: str) -> lc.ModelError:
        return kind(f"{model}: {cause} ({detail})")

    if status in (400, 403, None) and _FILTERED.search(f"{text} {getattr(error, 'code', '')}"):
        return Fault("filtered", told(lc.ModelInvalidRequestError, "the prompt was filtered"))
    if _BAD_SAMPLE.search(text) and "schema" in sent.features:  # Unheld, we get to see and mend it.
        return Fault("transient", told(lc.ModelAPIError, "the reply broke its schema"), "schema", 0)
    if feature := _to_leave_out(text, status, sent):
        return Fault("feature", told(lc.ModelInvalidRequestError, feature), feature)
    if _SPENT.search(f"{text} {getattr(error, 'code', '')}"):
        return Fault("fatal", told(*_CAUSES[402]))
    if status == 429 and not _NO_ROOM.search(text):
        limited = told(lc.ModelAPIError, "the rate limit was reached")
        return Fault("limited", limited, retry_after=wire.pause_of(error))
    if isinstance(error, lc.ContextOverflowError) or status in (413, 429) or _OVERFLOW.search(text):
        cause = "the prompt is too long" + (sent.sizes if status else "")
        return Fault("overflow", told(lc.ContextOverflowError, cause))
    if status in _CAUSES:
        return Fault("fatal", told(*_CAUSES[status]))
    if status is None and isinstance(error, lc.ModelError):
        transient = error.is_retryable
    else:
        transient = status is None or status in (408, 409, 424) or status >= 500
    if not transient:
        return Fault("fatal", told(lc.ModelInvalidRequestError, "the request was rejected"))
    cause = "the server failed" if status or is_garbled else "the connection failed"
    return Fault("transient", told(lc.ModelAPIError, cause), retry_after=wire.pause_of(error))
