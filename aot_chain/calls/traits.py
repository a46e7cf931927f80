"""What a method needs to know of its model."""

from typing import NamedTuple


class Traits(NamedTuple):
    prefill: bool = False
    tuned: bool = False
    """Trained on our traces: it needs no examples, and cannot read a note."""
    schema: bool = False
    """Whether a reply can be held to a JSON Schema."""
    grammar_covers_prefill: bool = False
    """Whether a prefill would have to meet that schema too, so that the two do not go together."""
    local: bool = False
    """Whether it runs on the user's own server, where a call costs only its new tokens."""
    certain: bool = True
    """False while the server has yet to be asked what it can do."""
    reasons: bool = False
    """Whether it thinks before it writes, or must be taken to. Its replies are read to the end."""
    may_reason: bool = False
    """Whether only the usage of a reply can tell."""
    counts_as_it_goes: bool = False
    """Whether its usage is exact wherever we leave it."""
    own_limit: int | None = None
    """The limit of output tokens that its owner set."""
    doubtful_limit: int | None = None
    """A limit that its owner may have set, or its client have filled in."""
    most_tokens: int | None = None
    """The highest limit that it takes."""
    thinking_budget: int = 0
