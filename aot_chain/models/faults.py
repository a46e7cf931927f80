"""Sorting a provider's errors into those to retry, to work around, and to raise."""

import re
from collections.abc import Collection

from langchain_core import exceptions as lc

from aot_chain.calls.call import Fault
from aot_chain.text import clip

_TRANSPORT = {"TransportError", "ConnectionError", "TimeoutError", "APIConnectionError"}
_FEATURES = {
    "schema": r"schema|response_format|output_config|grammar|\bformat\b",
    "alternatives": r"logprobs",
    "temperature": r"temperature",
    "max_tokens": r"max_(completion_|output_)?tokens",
    "stream_usage": r"stream_options",
    "stream": r"\bstream(ing)?\b",
    "prefill": r"prefill|continue_final_message|(end with|last|final)\b.{0,40}\buser",
    "cache": r"cache_control|prompt_cache",
}
_OVERFLOW = re.compile(r"context[ _](length|window|size)|prompt is too long|too many tokens", re.I)
_KEY = re.compile(r"\b(sk|key|hf|gsk)[-_][\w*.-]{6,}|\bAIza[\w-]{10,}|Bearer \S+")
_CAUSES: dict[int, tuple[type[lc.ModelError], str]] = {
    401: (lc.ModelAuthenticationError, "the API key was rejected"),
    403: (lc.ModelPermissionDeniedError, "the API key has no access"),
    404: (lc.ModelNotFoundError, "the server knows no such model"),
    429: (lc.ModelRateLimitError, "the account's quota is used up"),
}


def classify(
    error: Exception, model: str, used: Collection[str], secrets: Collection[str]
) -> Fault:
    """`used` names the optional features of the request. No message holds a key."""
    response = getattr(error, "response", None)
    status = getattr(error, "status_code", None) or getattr(response, "status_code", None)
    status = status if isinstance(status, int) and status >= 400 else None
    names = {kind.__name__ for kind in type(error).__mro__}
    if not (
        status
        or isinstance(error, lc.ModelError)
        or names & {*_TRANSPORT, "APIError", "ResponseError"}
    ):
        return Fault("fatal", error)  # Not the provider's: it surfaces as it is.

    detail = str(error) or type(error).__name__
    for secret in secrets:
        detail = detail.replace(secret, "***")
    detail = clip(_KEY.sub("***", detail), 500)

    def told(kind: type[lc.ModelError], cause: str) -> lc.ModelError:
        return kind(f"{model}: {cause} ({detail})")

    if status in (400, 422) or (status is None and isinstance(error, lc.ModelInvalidRequestError)):
        for feature, pattern in _FEATURES.items():
            if feature in used and re.search(pattern, detail, re.IGNORECASE):
                return Fault("feature", told(lc.ModelInvalidRequestError, feature), feature)
    if isinstance(error, lc.ContextOverflowError) or (status != 429 and _OVERFLOW.search(detail)):
        return Fault("overflow", told(lc.ContextOverflowError, "the prompt is too long"))
    if status in _CAUSES and (status != 429 or "insufficient_quota" in detail):
        return Fault("fatal", told(*_CAUSES[status]))
    if status is None and isinstance(error, lc.ModelError):
        transient = error.is_retryable
    else:
        transient = status is None or status in (408, 409, 429) or status >= 500
    if not transient:
        return Fault("fatal", told(lc.ModelInvalidRequestError, "the request was rejected"))
    pause = str(getattr(response, "headers", {}).get("retry-after", ""))
    retry_after = float(pause) if re.fullmatch(r"\d+(\.\d+)?", pause) else None
    cause = "the server failed" if status else "the connection failed"
    return Fault("transient", told(lc.ModelAPIError, cause), retry_after=retry_after)
