"""Reading HTTP statuses and retry delays from the differently shaped errors of provider SDKs."""

import re
import time
from collections.abc import Iterator
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from langchain_core import exceptions as lc

_CLIENT_ERRORS = {
    *("APIConnectionError", "APIError", "ResponseError", "OpenRouterError", "NoResponseError"),
    *("TransportError", "ConnectionError", "TimeoutError", "ProtocolError", "HTTPClientError"),
    *("ClientConnectionError", "ClientPayloadError", "EventStreamError"),
}
_CONNECT_ERRORS = {
    *("ConnectError", "ConnectTimeout", "ConnectionRefusedError", "ClientConnectorError"),
    *("EndpointConnectionError", "ConnectTimeoutError"),
}
_PARSE_ERRORS = {"JSONDecodeError", "UnknownApiResponseError", "ParserError", "UnicodeDecodeError"}
_STATUS_OF_CODE = {
    "rate_limit_exceeded": 429,
    "rate_limit_error": 429,
    "throttlingexception": 429,
    "insufficient_quota": 402,
    "invalid_prompt": 400,
    "validationexception": 400,
    "server_error": 500,
}
_CODE_IN_TEXT = re.compile(r"\b(?:code=|code: )'?(\w+)|^(\w+): ")
_PAUSE_IN_TEXT = re.compile(
    r"(?:retryDelay\W+|(?:try again|retry) (?:in|after) )(?:(\d+)m(?!s))?(\d+(?:\.\d+)?) ?(ms|s)"
)


def _with_causes(error: BaseException | None) -> Iterator[Any]:
    while error is not None:
        yield error
        error = error.__cause__


def _class_names(error: Exception) -> set[str]:
    return {kind.__name__ for kind in type(error).__mro__}


def is_of_a_client(error: Exception) -> bool:
    """Return whether an error has one of the types that provider SDKs and HTTP libraries raise."""
    return isinstance(error, lc.ModelError) or bool(_class_names(error) & _CLIENT_ERRORS)


def was_turned_away(error: Exception) -> bool:
    """Return whether a request never reached a model: it got an error status, or no connection."""
    kinds = {kind for cause in _with_causes(error) for kind in _class_names(cause)}
    return status_of(error) is not None or bool(kinds & _CONNECT_ERRORS)


def is_garbled(error: Exception, has_begun: bool) -> bool:
    """Return whether an error means that the stream was unreadable, empty or reported a failure.
    `has_begun` says whether part of the reply had arrived."""
    # Clients raise a plain ValueError for an event that is malformed or that reports a failure.
    is_empty = "No generation chunks" in str(error)
    is_bare = isinstance(error, ValueError) and not isinstance(error, lc.ModelError)
    return bool(_class_names(error) & _PARSE_ERRORS) or (is_bare and (has_begun or is_empty))


def _codes(error: Any) -> Iterator[object]:
    """Yield every value in an error that may be an HTTP status or a provider's error code."""
    response = getattr(error, "response", None)
    body = getattr(error, "body", None)
    if isinstance(response, dict):  # Amazon's SDK gives the response as a dict.
        yield response.get("Error", {}).get("Code")
        yield response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    yield getattr(error, "status_code", None)
    yield getattr(response, "status_code", None)
    if is_of_a_client(error):
        yield getattr(error, "code", None)
    if isinstance(body, dict):
        inner = body.get("error")
        yield inner.get("type") if isinstance(inner, dict) else body.get("code")
    if type(error) is ValueError and (found := _CODE_IN_TEXT.search(str(error))):
        yield found[1] or found[2]


def status_of(error: Exception) -> int | None:
    """Return an error's HTTP status, or None. One inside a stream gets the status for its code."""
    for cause in _with_causes(error):
        for code in (str(code).lower() for code in _codes(cause)):
            if re.fullmatch(r"[45]\d\d", code):
                return int(code)
            if code in _STATUS_OF_CODE:
                return _STATUS_OF_CODE[code]
    return 400 if isinstance(error, lc.ModelInvalidRequestError) else None


def _headers(error: Any) -> Any:
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        return response.get("ResponseMetadata", {}).get("HTTPHeaders", {})
    return getattr(response, "headers", None) or getattr(error, "headers", None) or {}


def pause_of(error: Exception) -> float | None:
    """Return the seconds that the server asks us to wait before a retry, if it says."""
    for headers in map(_headers, _with_causes(error)):
        for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
            value = str(headers.get(name, ""))
            if re.fullmatch(r"\d+(\.\d+)?", value):
                return float(value) * unit
            if date := parsedate_tz(value):
                return max(mktime_tz(date) - time.time(), 0)
    if found := _PAUSE_IN_TEXT.search(str(error)):
        minutes, amount, unit_name = found.groups()
        return 60 * int(minutes or 0) + float(amount) / (1000 if unit_name == "ms" else 1)
    return None
