"""The input and the output of generating one reply, which all the engines share."""

import threading
from typing import Any, NamedTuple

Turns = list[tuple[str, str]]
"""A conversation, as the role and the text of each message."""


class Sampling(NamedTuple):
    """The settings that control how one reply is generated."""

    temperature: float
    schema: dict[str, Any] | None = None
    """A JSON Schema that the reply is constrained to."""
    alternatives: int = 0
    """The number of likely tokens to list at each position, with their log probabilities."""
    seed: int | None = None
    by_line: bool = False
    """Whether a whole line may be sent as one chunk, which is far faster than a chunk per token."""
    step_prefix: str | None = None
    """If `schema` describes one step of a plan, the prefix of that step with which the prompt ends.
    It is None if `schema` describes the whole reply."""
    search: threading.Event | None = None
    """Identifies the search that this call belongs to. The event is set when the search is over."""
    rewinds: bool = False
    """Whether this call rewinds and continues the earlier calls of its search, so that together
    they count as one generation."""


class Token(NamedTuple):
    """A piece of a streamed reply: one token, a line of tokens, or an empty report of a rewind."""

    text: str
    logprobs: dict[str, Any] | None = None
    """The log probabilities of the token and its alternatives, in Ollama's format."""
    length: int = 1
    """The number of tokens in `text`."""
    cached: int = 0
    """After a rewind, the number of prompt tokens that were kept from the previous call."""
    discarded: int = 0
    """After a rewind, the number of generated tokens that were removed."""
