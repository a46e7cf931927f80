"""Running a schema's validators, and the checks at its paths, on one request's documents.

The model writes JSON, and the checks see values in the user's types. The judge validates the JSON,
runs the checks from the inside out, and reports each verdict at its location in the JSON, which is
where a repair applies. If the document as a whole is invalid, each value is validated alone, so
that one round finds the faults of the schema and those of the checks together.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

from aot_chain.checks.dumping import to_json
from aot_chain.checks.memo import RememberedCheck, Seen
from aot_chain.checks.parts import Found, Part, Reading, Reasons
from aot_chain.checks.schemas import explain, identity
from aot_chain.checks.snapshots import is_same
from aot_chain.checks.verdicts import Drop, PathCheck, Replace, Verdict
from aot_chain.effects import Program, Run
from aot_chain.notations.scanner import MISSING, Location, value_at
from aot_chain.text import clip

Checks = Mapping[Part, Sequence[PathCheck]]


class Judgement(NamedTuple):
    """What the validators and checks say about some JSON data."""

    value: Any
    """The data in the user's type. It is `MISSING` unless all the other fields are empty."""
    faults: Reasons
    drops: Reasons
    replacements: dict[Location, Any]
    """The JSON for each value that a check replaces."""


def checks_by_part(root: Part, checks: Mapping[str, PathCheck]) -> Checks:
    """Look up the path of each check. Raises an error for a check that could never run."""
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
    def __init__(self, checks: Checks, request: Any) -> None:
        self.checks = checks
        self.request = request
        self._innermost_first = [
            (part, RememberedCheck(check, part.path, request))
            for part in sorted(checks, key=lambda part: -len(part.route))
            for check in checks[part]
        ]

    def read(self, top: Part, data: Any, seen: Seen | None = None) -> Program[Judgement]:
        """Judge the data of a document, or of the part `top` of one.

        A check sees no value that holds a refused one. Pass `seen` if the document is read in
        pieces.
        """
        value, faults = yield Run(partial(self._validate, top, data))
        judgement = Judgement(MISSING, dict(faults), {}, {})
        blocked = _with_ancestors(faults)
        for part, check in self._innermost_first:
            if part.route[: len(top.route)] != top.route:
                continue
            found = [f for f in part.find_values(value, data, top) if f.location not in blocked]
            found = yield from self._with_values(part, found, is_valid=value is not MISSING)
            verdicts = yield from check.verdicts([each.value for each in found], seen)
            objections: list[tuple[Found, Verdict]] = [
                (each, verdict)
                for each, verdict in zip(found, verdicts, strict=True)
                if verdict is not None and not _changes_nothing(part, each, verdict)
            ]
            if objections and value is not MISSING and part.may_move_within(top):
                objections = yield from self._relocate(part, top, check, data, objections)
            for each, verdict in objections:
                _note(judgement, part, each, verdict)
            blocked |= _with_ancestors(each.location for each, _ in objections)
        return judgement if blocked else judgement._replace(value=value)

    # Validators

    def _validate(self, top: Part, data: Any) -> Reading:
        if top.parent:
            return self._read_alone(top, data)
        value, found = top.read(data, self.request)

        @cache
        def is_wrong_alone(location: Location) -> bool:
            part, inner = top.at(location), value_at(data, location)
            return bool(part and (inner is MISSING or self._read_alone(part, inner).faults))

        faults = Reasons()
        for location, reason in found.items():
            # A fault belongs to the smallest value that is wrong by itself. To redo any less could
            # make a model change a true value: a total, say, to fit a list that lacks an item.
            holder = location
            while holder and not is_wrong_alone(holder):
                holder = holder[:-1]
            told = explain({location[len(holder) :]: reason})
            faults[holder] = f"{faults[holder]}; {told}" if holder in faults else told
        return Reading(value, faults)

    def _read_alone(self, part: Part, data: Any) -> Reading:
        """Validate one value. A validator that needs the fields around it gives no result."""
        try:
            return part.read(data, self.request)
        except Exception:  # If that was not the cause, it is raised again for the whole document.
            return Reading(MISSING, {})

    def _with_values(self, part: Part, found: list[Found], is_valid: bool) -> Program[list[Found]]:
        """Validate the JSON of each value that the validated document does not show.

        In a valid document, every value must be checked, so one that fails alone is kept as JSON.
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

    # Values that a validator has moved

    def _relocate(
        self,
        part: Part,
        top: Part,
        check: RememberedCheck,
        data: Any,
        objections: list[tuple[Found, Verdict]],
    ) -> Program[list[tuple[Found, Verdict]]]:
        """Find in the JSON the values of a list that a validator may have sorted or changed.

        An objection to a value that cannot be found becomes a refusal of the list.
        """
        written = part.find_values(MISSING, data, top)
        written = yield from self._with_values(part, written, is_valid=False)
        at_location = {each.location: each for each in written}
        by_value: dict[str, list[Found]] = defaultdict(list)
        for each in written:
            by_value[repr(each.value)].append(each)
        list_depth = [step.key for step in part.route[len(top.route) :]].index(None)
        located: list[tuple[Found, Verdict]] = []
        for each, verdict in objections:
            here = at_location.get(each.location)
            equal = by_value[repr(each.value)]
            is_default = each.written is MISSING and isinstance(each.location[-1], str)
            if here and is_same(here.value, each.value):
                located.append((here, verdict))
            elif equal and is_same(equal[-1].value, each.value):
                located.append((equal.pop(), verdict))
            elif here and (own := (yield from check.verdicts([here.value]))[0]):
                located.append((here, own))
            elif is_default and value_at(data, each.location[:-1]) is not MISSING:
                located.append((each, verdict))
            else:
                holder = each._replace(location=each.location[:list_depth])
                located.append((holder, f"{clip(repr(each.value))}: {_reason(verdict)}"))
        return located


def _with_ancestors(locations: Iterable[Location]) -> set[Location]:
    return {location[:length] for location in locations for length in range(len(location) + 1)}


def _changes_nothing(part: Part, found: Found, verdict: Verdict) -> bool:
    """Return whether a verdict replaces a value with itself, as a normalising check may."""
    if not isinstance(verdict, Replace):
        return False
    if type(verdict.value) is type(found.value) and is_same(verdict.value, found.value):
        return True
    replacement = to_json(part, verdict.value, found.value, found.written)
    return identity(replacement) == identity(found.written)


def _note(judgement: Judgement, part: Part, found: Found, verdict: Verdict) -> None:
    if isinstance(verdict, Replace):
        replacement = to_json(part, verdict.value, found.value, found.written)
        judgement.replacements[found.location] = replacement
    elif isinstance(verdict, Drop):
        judgement.drops[found.location] = verdict.reason
    else:
        judgement.faults.setdefault(found.location, _reason(verdict))


def _reason(verdict: Verdict) -> str:
    if isinstance(verdict, Replace):
        return f"it should be {clip(repr(verdict.value))}"
    return verdict.reason if isinstance(verdict, Drop) else str(verdict)
