"""The verdicts that a check can return: None to accept, a reason to refuse, `Drop` or `Replace`."""

from collections.abc import Awaitable, Callable, Iterator, KeysView, ValuesView
from dataclasses import dataclass
from typing import Any

from aot_chain.checks.rules import reason_of


@dataclass(frozen=True)
class Drop:
    """Returned by a check to remove a value from the output, with no call to the model.

    The nearest list item or optional field that holds the value is removed, and the removal is
    recorded in `repairs`. If there is no such item or field, this is an ordinary refusal.

    Args:
        reason: Why the value is removed.
    """

    reason: str

    def __post_init__(self) -> None:
        if not isinstance(self.reason, str):
            raise TypeError(f"the reason of a Drop must be text, not {self.reason!r}")


@dataclass(frozen=True)
class Replace:
    """Returned by a check to use another value, with no call to the model.

    The new value is validated and checked like any other, and the change is recorded in `repairs`.
    So the check must accept its own replacement: it returns `None` for it, or replaces it with an
    equal value.

    Args:
        value: The value to use, such as a normalised string or a list without its repeats.
    """

    value: Any


_LAZY_COLLECTIONS = (Iterator, KeysView, ValuesView)
Verdict = str | Drop | Replace | None
PathCheck = Callable[[Any, Any], Verdict | Awaitable[Verdict]]


def verdict_of(returned: object) -> Verdict:
    """Validate what a check has returned, and mask any secret in its reason."""
    if isinstance(returned, Replace) and isinstance(returned.value, _LAZY_COLLECTIONS):
        return Replace(list(returned.value))
    if returned is None or isinstance(returned, Replace):
        return returned
    if isinstance(returned, Drop):
        return Drop(reason_of(returned.reason) or "")
    if isinstance(returned, str):
        return reason_of(returned)
    raise TypeError(f"check must return a reason or None, a Drop or a Replace, not {returned!r}")
