"""Classifying a provider's errors: which to retry, which to work around, and which to raise.

Servers differ in what they accept, and say so only in the text of an error. So each request lists
the optional features that it uses, and we look for those in the text. For example, after a 400 with
"Unsupported value: 'temperature'", the session sends the request again without a temperature.
"""

import re
from collections.abc import Collection
from typing import NamedTuple

from langchain_core import exceptions as lc

from aot_chain.masking import masked
from aot_chain.models import wire
from aot_chain.search.call import TransportError
from aot_chain.text import clip

_FEATURE_PATTERNS = {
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
"""For each optional feature of a request, the words by which an error message rejects it."""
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
"""Errors saying that the prompt plus the output limit exceeds the context, quota or credit."""
_MIN_TOKEN_LIMIT = 256
_NO_SUCH_ENDPOINT = (403, 404, 405, 501)
_QUOTA_USED_UP = re.compile(r"insufficient_quota|insufficient (balance|credits)|PerDay", re.I)
_BAD_SAMPLE = re.compile(r"json_validate_failed|tool_use_failed")
"""Groq's error codes for a reply that it generated and then found to violate the schema."""
_FILTERED = re.compile(
    r"content[ _]filter|ResponsibleAIPolicyViolation|content_policy_violation|was flagged"
)
_URL_OR_FILE_NAME = re.compile(
    r"\S*(?:://|\.(?:jpe?g|png|gif|webp|pdf|wav|mp3|mp4|txt|csv)\b)\S*", re.I
)
"""Removed from an error's text, so that "temperature.jpg" is not mistaken for a setting."""
_CAUSES: dict[int, tuple[type[lc.ModelError], str]] = {
    401: (lc.ModelAuthenticationError, "the API key was rejected"),
    402: (lc.ModelRateLimitError, "the account's quota is used up"),
    403: (lc.ModelPermissionDeniedError, "the API key has no access"),
    404: (lc.ModelNotFoundError, "the server knows no such model"),
}


class SentRequest(NamedTuple):
    """What `classify` needs to know about the request that failed."""

    features: Collection[str]
    max_tokens: int
    over_http: bool
    has_begun: bool
    """Whether part of the reply had arrived before the error."""
    sizes: str = ""
    """The sizes of the prompt and the context, for a server whose errors do not give them."""


def _rejected_feature(text: str, status: int | None, sent: SentRequest) -> str | None:
    """Return the optional feature of the request that an error's `text` rejects, or None. "size"
    means that the limit of output tokens was too high."""
    if "prediction" in sent.features and status in _NO_SUCH_ENDPOINT:
        return "prediction"
    if "max_tokens" in sent.features and sent.max_tokens > _MIN_TOKEN_LIMIT:
        if status in (400, 402, 413, 422, 429) and _NO_ROOM.search(text):
            return "size"
        if status in (400, 422) and _LIMIT_TOO_HIGH.search(text):
            return "size"
    if "estimated_context" in sent.features and _OVERFLOW.search(text):
        return "estimated_context"
    if status not in (400, 422) or _NO_ROOM.search(text) or _OVERFLOW.search(text):
        return None
    text = _URL_OR_FILE_NAME.sub("", text)
    for feature, pattern in _FEATURE_PATTERNS.items():
        if feature in sent.features and re.search(pattern, text, re.IGNORECASE):
            return feature
    return None


def classify(error: Exception, model: str, sent: SentRequest) -> TransportError:
    """Decide how to handle a call's error. API keys in its text are masked."""
    status = wire.status_of(error)
    text = str(error) or type(error).__name__
    is_garbled = sent.over_http and wire.is_garbled(error, sent.has_begun)
    if not (status or is_garbled or wire.is_of_a_client(error)):
        error.args = tuple(masked(part) if isinstance(part, str) else part for part in error.args)
        return TransportError(
            "fatal", error
        )  # The error is not from the provider, so it keeps its type.

    detail = clip(masked(text), 500)

    def explained(kind: type[lc.ModelError], cause: str) -> lc.ModelError:
        return kind(f"{model}: {cause} ({detail})")

    if status in (400, 403, None) and _FILTERED.search(f"{text} {getattr(error, 'code', '')}"):
        return TransportError(
            "filtered", explained(lc.ModelInvalidRequestError, "the prompt was filtered")
        )
    if _BAD_SAMPLE.search(text) and "schema" in sent.features:
        # Retry without the schema, so that we receive the invalid reply and can repair it.
        invalid = explained(lc.ModelAPIError, "the reply broke its schema")
        return TransportError("transient", invalid, feature="schema", retry_after=0)
    if feature := _rejected_feature(text, status, sent):
        return TransportError("feature", explained(lc.ModelInvalidRequestError, feature), feature)
    if _QUOTA_USED_UP.search(f"{text} {getattr(error, 'code', '')}"):
        return TransportError("fatal", explained(*_CAUSES[402]))
    if status == 429 and not _NO_ROOM.search(text):
        limited = explained(lc.ModelAPIError, "the rate limit was reached")
        return TransportError("limited", limited, retry_after=wire.pause_of(error))
    if isinstance(error, lc.ContextOverflowError) or status in (413, 429) or _OVERFLOW.search(text):
        cause = "the prompt is too long" + (sent.sizes if status else "")
        return TransportError("overflow", explained(lc.ContextOverflowError, cause))
    if status in _CAUSES:
        return TransportError("fatal", explained(*_CAUSES[status]))
    if status is None and isinstance(error, lc.ModelError):
        transient = error.is_retryable
    else:
        transient = status is None or status in (408, 409, 424) or status >= 500
    if not transient:
        return TransportError(
            "fatal", explained(lc.ModelInvalidRequestError, "the request was rejected")
        )
    cause = "the server failed" if status or is_garbled else "the connection failed"
    return TransportError(
        "transient", explained(lc.ModelAPIError, cause), retry_after=wire.pause_of(error)
    )
