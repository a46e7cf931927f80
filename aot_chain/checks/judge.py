"""Running a schema's validators, and the checks at its paths, on one request's documents."""

from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any

from aot_chain.checks.parts import Part, Reading, Reasons
from aot_chain.checks.rules import reason_of
from aot_chain.checks.schemas import explain
from aot_chain.effects import OutOfTime, Program, Run, call_user
from aot_chain.notations.scanner import MISSING, Location, value_at
from aot_chain.text import clip

PathCheck = Callable[[Any, Any], str | Awaitable[str | None] | None]


class Judge:
    """A check is asked once of each value, however often the document around it is read."""

    def __init__(self, checks: Mapping[Part, Sequence[PathCheck]], request: Any) -> None:
        self.checks, self.request = checks, request
        self._verdicts: dict[tuple[Part, str, int], tuple[Any, str | None]] = {}

    def read(self, part: Part, data: Any, seen: Counter[Any] | None = None) -> Program[Reading]:
        """The value, after its validators and all checks at or below it, or what they refuse.

        `seen` counts the equal values so far, where a document is read a piece at a time.
        """
        if part.parent:
            value, faults = yield from self._alone(part, data)
        else:
            value, found = yield Run(partial(part.read, data, self.request))
            faults = {}
            for location, reason in found.items():
                holder = yield from self._at_fault(part, data, location)
                told = explain({location[len(holder) :]: reason})
                faults[holder] = f"{faults[holder]}; {told}" if holder in faults else told
        refused = yield from self._check(
            part, value, data, faults, Counter() if seen is None else seen
        )
        return Reading(MISSING if refused else value, faults | refused)

    def trial(self, root: Part, data: Any) -> Program[Reasons | None]:
        """The faults of a document with items left out. None if the user's code cannot take it."""
        try:
            return (yield from self.read(root, data)).faults
        except OutOfTime:
            raise
        except Exception:
            return None

    def _alone(self, part: Part, data: Any) -> Program[Reading]:
        """A validator that counts on the fields around its own cannot say, and gives no fault."""

        def read() -> Reading:
            try:
                return part.read(data, self.request)
            except Exception:  # It is raised again when the whole is read, if it is not for that.
                return Reading(MISSING, {})

        reading: Reading = yield Run(read)
        return reading

    def _at_fault(self, root: Part, data: Any, location: Location) -> Program[Location]:
        """The smallest value that is wrong by itself. To redo any less could make a model change
        a true value: a total, say, to fit a list that lacks an item."""
        while location:
            part, value = root.at(location), value_at(data, location)
            if part and (value is MISSING or (yield from self._alone(part, value)).faults):
                break
            location = location[:-1]
        return location

    def _check(
        self, top: Part, value: Any, data: Any, faults: Reasons, seen: Counter[Any]
    ) -> Program[Reasons]:
        """From the inside out. A check sees no value with a refused one inside it."""
        depth, refused = len(top.route), Reasons()
        spoilt = {location[:n] for location in faults for n in range(len(location) + 1)}
        inside = (part for part in self.checks if part.route[:depth] == top.route)
        for part in sorted(inside, key=lambda part: -len(part.route)):
            for location, item in part.values(data if value is MISSING else value, data, depth):
                if location in spoilt:
                    continue
                if (
                    value is MISSING
                    and (item := (yield from self._alone(part, item)).value) is MISSING
                ):
                    continue
                if not (reason := (yield from self._verdict(part, item, seen))):
                    continue
                if value is not MISSING and not (
                    yield from self._is_at(part, item, data, location)
                ):
                    first = next(n for n, at in enumerate(part.route[depth:]) if at.key is None)
                    location, reason = location[:first], f"{clip(repr(item))}: {reason}"
                refused.setdefault(location, reason)
                spoilt |= {location[:n] for n in range(len(location))}
        return refused

    def _is_at(self, part: Part, item: Any, data: Any, location: Location) -> Program[bool]:
        """Whether a refused value stands there in the JSON too. A validator may sort members."""
        if all(at.key is not None for at in part.route[len(part.route) - len(location) :]):
            return True
        written = value_at(data, location)
        if written is MISSING:  # A default, unless its item is gone.
            return value_at(data, location[:-1]) is not MISSING and isinstance(location[-1], str)
        alone = (yield from self._alone(part, written)).value
        if alone is MISSING or is_same(alone, item):
            return alone is not MISSING
        return bool((yield from self._verdict(part, alone, Counter())))

    def _verdict(self, part: Part, value: Any, seen: Counter[Any]) -> Program[str | None]:
        seen[name := (part, repr(value))] += 1
        known = self._verdicts.get(key := (*name, seen[name]))
        if known and is_same(known[0], value):
            return known[1]
        reason = None
        for check in self.checks[part]:
            try:
                reason = reason or reason_of(
                    (yield from call_user(partial(check, value, self.request)))
                )
            except Exception as error:
                error.add_note(f"The check at {part.path} was given: {clip(name[1], 2000)}")
                raise
        self._verdicts[key] = value, reason
        return reason


def is_same(one: Any, other: Any) -> bool:
    try:
        return bool(one == other)
    except (ValueError, RecursionError):  # Arrays, and objects that refer to their parents.
        return False
