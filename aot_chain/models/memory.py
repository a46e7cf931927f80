"""What calls have taught us of a model, kept from one problem to the next."""

from dataclasses import dataclass
from functools import lru_cache


@dataclass
class Memory:
    rejected: frozenset[str] = frozenset()
    """Features that the server turns down for this model."""
    most_tokens: int | None = None
    """A limit of output tokens to stay within, once a larger one was turned down."""
    reasons: bool | None = None
    """Whether its replies have held reasoning."""
    context: int = 0
    """The largest context that we have asked Ollama for. Each change loads the model afresh."""


@lru_cache(maxsize=32)
def memory_of(model: str) -> Memory:
    return Memory()
