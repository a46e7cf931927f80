"""Limits for one problem."""

import math
from dataclasses import asdict, dataclass, replace


@dataclass(frozen=True)
class Budget:
    """Limits for one problem, over all of its calls, enforced in the client.

    An unset field means the method's own finite default. A retry counts as a query, but waiting
    out a rate limit does not.

    Args:
        queries: Calls to the model.
        output_tokens: Tokens that the model writes.
        seconds: Time on the clock.
    """

    queries: int | None = None
    output_tokens: int | None = None
    seconds: float | None = None

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            kinds, noun = ((int, float), "") if name == "seconds" else ((int,), "whole ")
            if value is not None and (type(value) not in kinds or not 0 < value < math.inf):
                raise ValueError(f"Budget.{name} must be a positive {noun}number, not {value!r}")

    def over(self, default: "Budget") -> "Budget":
        """This budget, with its unset fields taken from another."""
        return replace(default, **{k: v for k, v in vars(self).items() if v is not None})
