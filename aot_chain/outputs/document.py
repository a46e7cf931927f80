"""A JSON document under repair: its data, what is wrong with it, and a record of every change.

The data changes only through `Document`, which is how every change gets into `repairs`. A value is
addressed by its location, the keys and indices that lead to it. Suppose that a check refuses
"Grase" in `{"names": ["Ada", "Grase"]}`. After `check`, `faults` maps `("names", 1)` to the reason.
A repair calls `put` with "Grace" at that location, and the next `check` sets `value`.
"""

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

from aot_chain.checks.judge import Judge, Judgement
from aot_chain.checks.parts import Part, Reasons
from aot_chain.checks.schemas import explain
from aot_chain.effects import Program
from aot_chain.notations.scanner import MISSING, Location, format_location, value_at
from aot_chain.outputs.answers import answer_in
from aot_chain.outputs.changes import Edits, differences, edited, shown
from aot_chain.result import Repair

_MOST_REPLACEMENTS = 20
"""The most rounds of `Replace` in one `Document.check`. Each level of nesting may need a few."""


class StepRules(Protocol):
    """Judges the steps of a plan inside a document, before and after the schema validates it."""

    def faults(self, data: Any) -> Program[Reasons]: ...

    def faults_after_validation(self, value: Any, data: Any) -> Program[Reasons]: ...


class Version(NamedTuple):
    """A document's data at one moment, with the reason for each location that was refused."""

    data: Any
    faults: Reasons


class Document:
    """The JSON of one output, with the verdict of its checks and a record of each change to it."""

    def __init__(
        self, root: Part, judge: Judge, data: Any = MISSING, step_rules: StepRules | None = None
    ) -> None:
        """`root` describes `data`. It is the whole schema, or one part of it for a single value."""
        self.root = root
        self.judge = judge
        self.data = data
        self.step_rules = step_rules
        self.is_checked = False
        """Whether `value` and `faults` are those of the current data."""
        self.value: Any = MISSING
        """The data in the user's type, or `MISSING` if it has not passed."""
        self.faults = Reasons()
        """The reason for each location that the latest check refused."""
        self.unwritten: list[Location] = []
        """The locations of the fields around a plan that the model has yet to be asked for."""
        self.objection: str | None = None
        """Why the model must write the document again, whatever the checks say."""
        self.repairs: list[Repair] = []
        self.dropped: list[str] = []
        """The path of each value that was removed, for the log."""
        self.best: Version | None = None
        """The checked version with the fewest faults, which is reported if the repair fails."""

    def at(self, location: Location) -> Any:
        return value_at(self.data, location)

    def trial(self, edits: Edits) -> Program[Reasons]:
        """Check a copy that has these edits, and return the reason for each edit that fails."""
        copy = Document(self.root, self.judge, edited(self.data, edits), self.step_rules)
        yield from copy.check(may_drop=False)  # A `Drop` loses the value, so it counts as refused.
        inside: dict[Location, Reasons] = defaultdict(dict)
        for location, reason in copy.faults.items():
            for holder in (location, *ancestors(location)):
                if holder in edits:
                    inside[holder][location[len(holder) :]] = reason
        return {location: explain(faults) for location, faults in inside.items()}

    # Changes

    def put(self, edits: Edits, reasons: Mapping[Location, str]) -> None:
        """Apply edits to the data. For those with a reason, record each value that changes."""
        for location, value in edits.items():
            if location in reasons:
                for difference in differences(self.at(location), value, location):
                    self._record(*difference, self._nearest_reason(difference.location, reasons))
        self.data = edited(self.data, edits)
        self.is_checked = False

    def rewrite(self, data: Any) -> None:
        """Replace all the data with a document from the model, and record any values it changes."""
        reasons = Reasons()
        if self.data is not MISSING:
            reasons = {(): "the model wrote it again"} | self.faults
        self.put({(): data}, reasons)
        self.unwritten = []
        self.objection = None

    def drop(self, reasons: Reasons) -> Reasons:
        """Remove the list item or optional field that holds each location in `reasons`.

        Returns the entries of `reasons` for which the schema allows no removal.
        """
        edits: dict[Location, Any] = {}
        removed = Reasons()
        kept = Reasons()
        for location, reason in reasons.items():
            if removal := self.removal(location):
                holder, value = removal
                edits[holder] = value
                removed.setdefault(holder, reason)
            else:
                kept[location] = reason
        outermost = {at: value for at, value in edits.items() if not has_ancestor_in(at, edits)}
        if outermost:
            self.put(outermost, removed)
        return kept

    def removal(self, location: Location) -> tuple[Location, Any] | None:
        """Return the smallest edit that removes a value, or None if the schema allows none."""
        for length in range(len(location), 0, -1):
            holder = location[:length]
            part = self.root.at(holder)
            value = self.at(holder)
            if part and value is not MISSING:
                around = self.at(holder[:-1])
                if part.may_be_left_out_of(around):
                    return holder, MISSING
                if part.may_be_null_in(around) and value is not None:
                    return holder, None
        return None

    def _record(self, location: Location, old: Any, new: Any, reason: str) -> None:
        """Add a change to `repairs`, and the path of each value that it removes to `dropped`."""
        correction = None if new is MISSING else shown(location, new)
        self.repairs.append(Repair(shown(location, old), reason, correction))
        for difference in differences(old, new, location):
            if difference.new is MISSING or difference.new is None:
                self.dropped.append(self.root.path_without_data(difference.location))

    @staticmethod
    def _nearest_reason(location: Location, reasons: Mapping[Location, str]) -> str:
        """Return the reason for a location, or else for the innermost location around it."""
        return next(reasons[at] for at in (location, *ancestors(location)) if at in reasons)

    # Checking

    def check(self, may_drop: bool = True) -> Program[None]:
        """Judge the data, and set `faults` and `value`.

        Each `Replace` from a check is applied first. So is each `Drop`, unless `may_drop` is false,
        in which case it counts as a fault.
        """
        self.value = MISSING
        self.faults = yield from self._find_faults(may_drop)
        if self.objection:
            self.faults.setdefault((), self.objection)
            self.value = MISSING
        self.is_checked = True
        remaining = self.faults | dict.fromkeys(self.unwritten, "it has not been written")
        if self._is_best(remaining):
            self.best = Version(self.data, remaining)

    def _is_best(self, faults: Reasons) -> bool:
        if self.best is None:
            return True
        if faults.keys() == self.best.faults.keys() and not self.step_rules:
            return False  # A failed repair is no better than the value that it replaced.
        return len(faults) <= len(self.best.faults)

    def best_version(self) -> Version:
        """Return the version to report after a failure."""
        if self.best:
            return self.best
        if self.data is MISSING:
            return Version(MISSING, {})
        return Version(self.data, {(): "the time ran out before it was fully checked"})

    def _find_faults(self, may_drop: bool) -> Program[Reasons]:
        """Judge the data until the checks stop changing it. Set `value`, and return the faults."""
        rules = self.step_rules
        replacements = 0
        while True:
            faults = (yield from rules.faults(self.data)) if rules else {}
            if faults or self.unwritten:
                return faults
            before = self.data
            judgement = yield from self.judge.read(self.root, self.data)
            faults = self._carry_out(judgement, may_drop)
            if self.data is before:
                break
            if judgement.replacements:
                replacements += 1
            if replacements > _MOST_REPLACEMENTS:
                path = format_location(next(iter(judgement.replacements)))
                raise ValueError(
                    f"the check at {path} keeps replacing its own replacement: "
                    "it must return None for a value that is already right"
                )
        if rules and not faults:
            faults = yield from rules.faults_after_validation(judgement.value, self.data)
        self.value = MISSING if faults else judgement.value
        return faults

    def _carry_out(self, judgement: Judgement, may_drop: bool) -> Reasons:
        """Make the changes that need no model, and return the faults that are left.

        These changes are each `Replace` and `Drop`, and the parsing of JSON that came in quotes.
        """
        for location, value in judgement.replacements.items():
            self._record(location, self.at(location), value, "a check replaced it")
        if judgement.replacements:
            self.put(judgement.replacements, {})
        if unquoted := dict(self._unquoted(judgement.faults)):
            self.put(unquoted, dict.fromkeys(unquoted, "it is JSON in quotes"))
        not_dropped = self.drop(judgement.drops) if may_drop else judgement.drops
        return judgement.faults | not_dropped

    def _unquoted(self, faults: Reasons) -> Iterator[tuple[Location, Any]]:
        """Yield the location and the parsed data of each refused string that holds JSON.

        Some models write a tool's list or object as a string that holds its JSON.
        """
        for location in faults:
            part = self.root.at(location)
            text = self.at(location)
            if part and isinstance(text, str) and (part.takes("array") or part.takes("object")):
                data = answer_in(text)
                if isinstance(data, dict | list):
                    yield location, data


def ancestors(location: Location) -> Iterator[Location]:
    """Yield the locations of the lists and objects around a location, from the innermost."""
    return (location[:length] for length in reversed(range(len(location))))


def has_ancestor_in(location: Location, others: Container[Location]) -> bool:
    return any(ancestor in others for ancestor in ancestors(location))
