"""The outcome of one run of a checked output, before it is returned or raised."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage

from aot_chain.result import Result


class Outcome(NamedTuple):
    """One run's `Result`, with the other facts that are needed to return it or to vote on it."""

    result: Result
    value: Any
    """The output in the user's type, unless the result is a failure."""
    reply: BaseMessage | None
    """The provider's own message, if it is the whole answer as the model wrote it."""
    dropped: Sequence[str]
    """The schema path of each removed value. It holds no user data, so it can be logged."""
    has_given_up_values: bool
    """Whether the output passed only because `on_failure="drop"` removed refused values."""
    charged: Mapping[str, float]
    """How much the run has used of each `Budget` limit but `seconds`, by the limit's name."""
