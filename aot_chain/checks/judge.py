"""Running a schema's validators, and the checks at its paths, on one request's documents.

The model writes JSON, and the checks see values in the user's types. The judge validates the JSON,
runs the checks from the inside out, and reports each verdict at its location in the JSON, which is
where a repair applies. If the document as a whole is invalid, each value is validated alone, so
that one round finds the faults of the schema and those of the checks together.

Suppose that there are checks on `items[*].price` and on `$`, and the first refuses one price. The
judge reports `("items", 1, "price")`, and skips the check on `$` until that price is repaired.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

from aot_chain.checks.concurrency import DEFAULT_CONCURRENCY, side_by_side
from aot_chain.checks.dumping import is_unchanged, to_json
from aot_chain.checks.memo import Judged, RememberedCheck, Seen
from aot_chain.checks.parts import Found, Part, Reading, Reasons
from aot_chain.checks.schemas import explain
from aot_chain.checks.snapshots import is_same
from aot_chain.checks.verdicts import Drop, PathCheck, Replace, Verdict
from aot_chain.effects import Program, Run
from aot_chain.notations.scanner import MISSING, Location, value_at
from aot_chain.text import clip, one_line

Checks = Mapping[Part, Sequence[PathCheck]]


class Judgement(NamedTuple):
    """What the validators and checks say about some JSON data."""

    value: Any
    """The data in the user's type. It is `MISSING` unless all the other fields are empty."""
    faults: Reasons
    """The reason for each location that a validator or a check has refused."""
    drops: Reasons
    replacements: dict[Location, Any]
    """The JSON for each value that a check replaces."""


class _Place(NamedTuple):
    """The context in which one check runs on one document."""

    part: Part
    """The path of the schema that the check is attached to."""
    top: Part
    """The schema path of `data`. It is the root, unless one value is judged alone."""
    value: Any
    """The validated form of `data`, or `MISSING` if validation failed."""
    data: Any
    judgement: Judgement
    """The judgement that collects the check's verdicts."""


def checks_by_part(root: Part, checks: Mapping[str, PathCheck]) -> Checks:
    """Group checks by the schema node at their path. Raise for a check that could never run."""
    by_part = defaultdict(list)
    for path, check in checks.items():
        if not callable(check):
            raise TypeError(f"the check at {path} must be a function, not {check!r}")
        by_part[root.find(path)].append(check)
    if by_part and root.has_iterator:
        raise ValueError(
            "the schema has an Iterable or a Generator, which a check would use up: make it a list"
        )
    return dict(by_part)


class Judge:
    """Validates JSON and runs the user's checks on it, for one request. It never edits the JSON."""

    def __init__(
        self, checks: Checks, request: Any, concurrency: int = DEFAULT_CONCURRENCY
    ) -> None:
        """`concurrency` is how many async checks may run at once."""
        self.checks = checks
        self.request = request
        self.concurrency = concurrency
        self._stages: list[list[tuple[Part, RememberedCheck]]] = []
        """The checks in groups, from the inside out. Those in one group are independent."""
        stage_of: dict[Part, int] = {}  # A part's checks follow the last stage of those inside it.
        for part in sorted(checks, key=lambda part: -len(part.route)):
            inside = (n for other, n in stage_of.items() if _is_within(other, part))
            first = max(inside, default=-1) + 1
            for number, check in enumerate(checks[part], first):
                if number == len(self._stages):
                    self._stages.append([])
                remembered = RememberedCheck(check, part.path, request, concurrency)
                self._stages[number].append((part, remembered))
                stage_of[part] = number

    def read(
        self, top: Part, data: Any, seen: Seen | None = None, validated: Any = MISSING
    ) -> Program[Judgement]:
        """Validate and check `data`: a whole document, or the value at the schema path `top`.

        A check sees no value that holds a refused one. If a document is read in pieces, pass them
        one `seen` counter. Pass `validated` to check a value that was already made from the data.
        """
        value = validated
        faults = Reasons()
        if validated is MISSING:
            value, faults = yield Run(partial(self._validate, top, data))
        judgement = Judgement(MISSING, dict(faults), {}, {})
        blocked = _with_ancestors(faults)  # The locations at which no further check runs.
        for stage in self._stages:
            checks = [
                (_Place(part, top, value, data, judgement), check)
                for part, check in stage
                if _is_within(part, top)
            ]
            found = yield from side_by_side(
                [self._objections(place, check, blocked, seen) for place, check in checks]
            )
            for (place, _), objections in zip(checks, found, strict=True):
                if objections:
                    recorded = yield Run(partial(self._record_all, place, objections))
                    blocked |= _with_ancestors(recorded)
        return judgement if blocked else judgement._replace(value=value)

    def _objections(
        self, place: _Place, check: RememberedCheck, blocked: set[Location], seen: Seen | None
    ) -> Program[list[Judged]]:
        """Run a check on each value at its path, except at the `blocked` locations. Return each
        value that does not pass, with its verdict."""
        part, top, value, data, _ = place
        found = [f for f in part.find_values(value, data, top) if f.location not in blocked]
        found = yield from self._with_values(part, found, is_valid=value is not MISSING)
        verdicts = yield from check.verdicts([each.value for each in found], seen)
        judged = [
            (each, None if _replaces_with_itself(each, verdict) else verdict)
            for each, verdict in zip(found, verdicts, strict=True)
        ]
        objections = [pair for pair in judged if pair[1] is not None]
        if not (objections and value is not MISSING and part.may_move_within(top)):
            return objections
        from aot_chain.checks.relocation import relocate  # Few schemas need it.

        return (yield from relocate(part, top, data, judged, check, self._value_alone))

    # Validators

    def _validate(self, top: Part, data: Any) -> Reading:
        """Validate the JSON at the schema path `top`, and put each error at the value to repair."""
        if top.parent:
            return self._read_alone(top, data)
        value, found = top.read(data, self.request)

        @cache
        def is_wrong_alone(location: Location) -> bool:
            part = top.at(location)
            inner = value_at(data, location)
            if part is None:  # The value is under an unknown key.
                return inner is not MISSING
            if inner is MISSING or not part.can_be_read_alone:
                return True
            return bool(self._read_alone(part, inner).faults)

        faults = Reasons()
        for location, reason in found.items():
            # A fault belongs to the smallest value that is wrong by itself. Asked for less, a model
            # could change a true value, such as a total to fit a list that lacks an item.
            holder = location
            while holder and not is_wrong_alone(holder):
                holder = holder[:-1]
            message = explain({location[len(holder) :]: reason})
            faults[holder] = f"{faults[holder]}; {message}" if holder in faults else message
        return Reading(value, faults)

    def _read_alone(self, part: Part, data: Any) -> Reading:
        """Validate one value without its document.

        A validator that needs the fields around the value raises an exception, which gives neither
        a value nor a fault. An exception with another cause recurs for the whole document.
        """
        try:
            return part.read(data, self.request)
        except Exception:
            return Reading(MISSING, {})

    def _with_values(self, part: Part, found: list[Found], is_valid: bool) -> Program[list[Found]]:
        """Fill in each `Found` that has no validated value, by validating its JSON alone.

        One that fails alone is left out, unless the whole document `is_valid`. Every value must
        then be checked, so it is kept as JSON.
        """
        if all(each.value is not MISSING for each in found):
            return found

        def read_all() -> list[Found]:
            read = []
            for each in found:
                value = each.value
                if value is MISSING:
                    value = self._read_alone(part, each.written).value
                if value is not MISSING:
                    read.append(each._replace(value=value))
                elif is_valid:
                    read.append(each._replace(value=each.written))
            return read

        completed: list[Found] = yield Run(read_all)
        return completed

    def _value_alone(self, part: Part, data: Any) -> Any:
        """Return a value that is validated without its document, or `MISSING` if that fails."""
        return self._read_alone(part, data).value

    # Verdicts

    def _record_all(self, place: _Place, objections: list[Judged]) -> list[Location]:
        """Add verdicts to the judgement, and return the locations of those that have an effect."""
        recorded = []
        for found, verdict in objections:
            if self._record(place, found, verdict):
                recorded.append(found.location)
        return recorded

    def _record(self, place: _Place, found: Found, verdict: Verdict) -> bool:
        """Add one verdict to the judgement. Return False if it would change nothing."""
        part = place.part
        judgement = place.judgement
        if not isinstance(verdict, Drop | Replace):
            judgement.faults.setdefault(found.location, str(verdict))
        elif default := _enclosing_default(place, found.location):
            # Write the default out first. The next round applies the verdict inside it.
            holder, value = default
            judgement.replacements[value.location] = to_json(holder, value.value)
        elif isinstance(verdict, Drop):
            if _is_absent_field(part, found):
                return False
            judgement.drops[found.location] = verdict.reason
        else:
            new = to_json(part, verdict.value, found.value, found.written, self._value_alone)
            if found.written is not MISSING and one_line(new) == one_line(found.written):
                return False
            self._verify_reads_back(part, verdict.value, new)
            judgement.replacements[part.source_of(found.location, place.data)] = new
        return True

    def _verify_reads_back(self, part: Part, replacement: Any, data: Any) -> None:
        """Raise if a validator would corrupt `replacement` when its JSON, `data`, is read again."""
        once = self._value_alone(part, data)
        if type(once) is not type(replacement) or is_same(once, replacement):
            return
        twice = self._value_alone(part, to_json(part, once))
        if twice is not MISSING and not is_same(once, twice):
            raise ValueError(
                f"the check at {part.path} returned Replace({clip(repr(replacement))}), which a "
                f"validator turns into {clip(repr(once))}. Make the change in that validator"
            )


def _is_within(part: Part, holder: Part) -> bool:
    return part.route[: len(holder.route)] == holder.route


def _with_ancestors(locations: Iterable[Location]) -> set[Location]:
    return {location[:length] for location in locations for length in range(len(location) + 1)}


def _replaces_with_itself(found: Found, verdict: Verdict) -> bool:
    """Return whether a verdict replaces a value with itself, as a normalising check may."""
    return isinstance(verdict, Replace) and is_unchanged(verdict.value, found.value)


def _is_absent_field(part: Part, found: Found) -> bool:
    """Return whether a field is already absent or null, so that `Drop` has nothing to remove."""
    if part.key is None or part.is_nested:
        return False
    return found.written is MISSING or found.written is None


def _enclosing_default(place: _Place, location: Location) -> tuple[Part, Found] | None:
    """Return the schema and value of the container around a location, if it is a default that the
    JSON lacks. Otherwise return None."""
    if value_at(place.data, location[:-1]) is not MISSING:
        return None
    for holder in place.part.route[len(place.top.route) : -1]:
        for found in holder.find_values(place.value, place.data, place.top):
            is_around = found.location == location[: len(found.location)]
            if is_around and found.written is MISSING and not holder.is_nested:
                return holder, found
    return None
