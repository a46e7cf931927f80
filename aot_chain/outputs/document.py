"""A JSON document under repair: its data, what is wrong with it, and a record of every change.

The data changes only through this class, which is how every change gets into `repairs`.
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
"""Rounds of `Replace` in one check of a document. Each level of nesting may need a few."""


class StepRules(Protocol):
    """The rules of a list that is a plan."""

    def faults(self, data: Any) -> Program[Reasons]: ...

    def faults_after_validation(self, value: Any, data: Any) -> Program[Reasons]: ...


class Version(NamedTuple):
    data: Any
    faults: Reasons


class Document:
    def __init__(
        self, root: Part, judge: Judge, data: Any = MISSING, step_rules: StepRules | None = None
    ) -> None:
        """`root` may be a part of the schema, and `data` the value there."""
        self.root = root
        self.judge = judge
        self.data = data
        self.step_rules = step_rules
        self.is_checked = False
        """Whether `value` and `faults` are those of the current data."""
        self.value: Any = MISSING
        """The data in the user's type, if it has passed."""
        self.faults = Reasons()
        self.unwritten: list[Location] = []
        """The fields around a plan that the model has yet to be asked for."""
        self.objection: str | None = None
        """Why the model must write the document again, whatever the checks say."""
        self.repairs: list[Repair] = []
        self.dropped: list[str] = []
        """The path of each value that was removed, for the log."""
        self.best: Version | None = None
        """The version with the fewest faults."""

    def at(self, location: Location) -> Any:
        return value_at(self.data, location)

    def trial(self, edits: Edits) -> Program[Reasons]:
        """Return why each of some edits would be refused. Those that would pass are left out."""
        twin = Document(self.root, self.judge, edited(self.data, edits), self.step_rules)
        yield from twin.check(may_drop=False)  # A repair that a check drops has lost the value.
        inside: dict[Location, Reasons] = defaultdict(dict)
        for location, reason in twin.faults.items():
            for holder in (location, *ancestors(location)):
                if holder in edits:
                    inside[holder][location[len(holder) :]] = reason
        return {location: explain(faults) for location, faults in inside.items()}

    # Changes

    def put(self, edits: Edits, reasons: Mapping[Location, str]) -> None:
        """Make some edits. Each one that has a reason is recorded, item by item."""
        for location, value in edits.items():
            if location in reasons:
                for difference in differences(self.at(location), value, location):
                    self._record(*difference, self._fault_at(difference.location, reasons))
        self.data = edited(self.data, edits)
        self.is_checked = False

    def rewrite(self, data: Any) -> None:
        """Take a whole document from the model."""
        is_first = self.data is MISSING
        self.put({(): data}, {} if is_first else {(): "the model wrote it again"} | self.faults)
        self.unwritten = []
        self.objection = None

    def drop(self, reasons: Reasons) -> Reasons:
        """Remove the item or optional field that holds each value. Returns those that have none."""
        edits, told, kept = dict[Location, Any](), Reasons(), Reasons()
        for location, reason in reasons.items():
            if removal := self.removal(location):
                holder, value = removal
                edits[holder] = value
                told.setdefault(holder, reason)
            else:
                kept[location] = reason
        outermost = {at: value for at, value in edits.items() if not has_ancestor_in(at, edits)}
        if outermost:
            self.put(outermost, told)
        return kept

    def removal(self, location: Location) -> tuple[Location, Any] | None:
        """Return the edit that takes a value out, with as little else as the schema allows."""
        for length in range(len(location), 0, -1):
            holder = location[:length]
            part, value = self.root.at(holder), self.at(holder)
            if part and value is not MISSING:
                around = self.at(holder[:-1])
                if part.may_be_left_out_of(around):
                    return holder, MISSING
                if part.may_be_null_in(around) and value is not None:
                    return holder, None
        return None

    def _record(self, location: Location, old: Any, new: Any, reason: str) -> None:
        correction = None if new is MISSING else shown(location, new)
        self.repairs.append(Repair(shown(location, old), reason, correction))
        for difference in differences(old, new, location):
            if difference.new is MISSING or difference.new is None:
                self.dropped.append(self.root.path_without_data(difference.location))

    @staticmethod
    def _fault_at(location: Location, reasons: Mapping[Location, str]) -> str:
        return next(reasons[at] for at in (location, *ancestors(location)) if at in reasons)

    # Checking

    def check(self, may_drop: bool = True) -> Program[None]:
        """Judge the data, carrying out `Drop` and `Replace` until the checks ask for no more."""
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
        if self.best or self.data is MISSING:
            return self.best or Version(MISSING, {})
        return Version(self.data, {(): "the time ran out before it was fully checked"})

    def _find_faults(self, may_drop: bool) -> Program[Reasons]:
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
            replacements += bool(judgement.replacements)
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
        """Make the changes that need no model. Returns the faults that are left."""
        for location, value in judgement.replacements.items():
            self._record(location, self.at(location), value, "a check replaced it")
        if judgement.replacements:
            self.put(judgement.replacements, {})
        if unquoted := dict(self._unquoted(judgement.faults)):
            self.put(unquoted, dict.fromkeys(unquoted, "it is JSON in quotes"))
        return judgement.faults | (self.drop(judgement.drops) if may_drop else judgement.drops)

    def _unquoted(self, faults: Reasons) -> Iterator[tuple[Location, Any]]:
        """Some models write a tool's list or object as a string that holds its JSON."""
        for location in faults:
            part, text = self.root.at(location), self.at(location)
            if part and isinstance(text, str) and (part.takes("array") or part.takes("object")):
                data = answer_in(text)
                if isinstance(data, dict | list):
                    yield location, data


def ancestors(location: Location) -> Iterator[Location]:
    """Yield the locations that hold this one, from the nearest."""
    return (location[:length] for length in reversed(range(len(location))))


def has_ancestor_in(location: Location, others: Container[Location]) -> bool:
    return any(ancestor in others for ancestor in ancestors(location))
