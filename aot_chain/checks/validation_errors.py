"""Mapping each of pydantic's validation errors to a location in the JSON.

Pydantic's locations mix keys with the names of union members, as in `("pet", "Cat", "age")`. We
keep only the keys, `("pet", "age")`, and only the errors of the member that matches most closely.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from pydantic import ValidationError, v1
from pydantic_core import ErrorDetails

from aot_chain.checks.parts import Reasons
from aot_chain.masking import masked_reason
from aot_chain.notations.scanner import MISSING, Location, value_at


def faults_of(error: ValidationError, data: Any) -> Reasons:
    """Return each error at its location. For a union, only the closest member's are kept."""
    found: Reasons = {}
    for location, message in _located(error.errors(include_url=False), data, 0, ()):
        found[location] = f"{found[location]}; {message}" if location in found else message
    return found


def pydantic1_faults(error: v1.ValidationError, data: Any) -> Reasons:
    """Return pydantic 1's messages by location. A location is cut short where `data` ends."""
    found: Reasons = {}
    for detail in error.errors():
        location: Location = tuple(key for key in detail["loc"] if key != "__root__")
        while location and not isinstance(value_at(data, location[:-1]), dict | list):
            location = location[:-1]
        message = masked_reason(detail["msg"])
        found[location] = f"{found[location]}; {message}" if location in found else message
    return found


def _located(
    details: list[ErrorDetails], data: Any, depth: int, at: Location
) -> Iterator[tuple[Location, str]]:
    """Yield each error's location and message. `data` is the JSON at the location `at`, which the
    first `depth` items of each error's `loc` lead to."""
    below: dict[str | int, list[ErrorDetails]] = defaultdict(list)
    for detail in details:
        if len(detail["loc"]) == depth:
            yield at, masked_reason(detail["msg"])
        else:
            below[detail["loc"][depth]].append(detail)
    members = []
    for key, group in below.items():
        inner = value_at(data, (key,))
        is_missing_field = group[0]["type"] == "missing" and len(group[0]["loc"]) == depth + 1
        if inner is not MISSING or is_missing_field:
            yield from _located(group, inner, depth + 1, (*at, key))
        else:  # The key is not in the data, so it names a member of a union.
            members.append(group)
    if members:
        closest = min(members, key=lambda group: _distance(group, depth))
        yield from _located(closest, data, depth + 1, at)


def _distance(details: list[ErrorDetails], depth: int) -> tuple[bool, bool, int]:
    """Return a sort key for a union member's errors: wrong type, then wrong tag, then how many. The
    first `depth` items of each error's `loc` lead to the union."""
    other_type = any(len(d["loc"]) == depth + 1 and d["type"].endswith("_type") for d in details)
    other_tag = any(
        len(d["loc"]) == depth + 2
        and d["type"] in ("literal_error", "enum")
        and " or " not in d["ctx"]["expected"]
        for d in details
    )
    return other_type, other_tag, len(details)
