"""A document between calls: its data, what is wrong with it, and a repair for every change."""

from collections.abc import Iterator, Mapping
from copy import copy
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import Any

from aot_chain.checks.judge import Judge
from aot_chain.checks.parts import Part, Reasons
from aot_chain.checks.schemas import explain, identity
from aot_chain.effects import Program
from aot_chain.notations.scanner import MISSING, Location, only_value, spelt, value_at
from aot_chain.policy import POLICY
from aot_chain.result import Repair
from aot_chain.search.loop import Ruling
from aot_chain.text import clip, one_line
from aot_chain.tree import ROOT, Tree


def shown(location: Location, data: Any) -> str:
    return clip(f"{spelt(location)}: {'' if data is MISSING else one_line(data)}".strip(), 2000)


def with_value(document: Any, location: Location, value: Any) -> Any:
    """A copy with that value there, or without it if it is `MISSING`. The rest is shared."""
    if not location:
        return value
    key, twin = location[0], copy(document) if isinstance(document, dict | list) else {}
    if (inner := with_value(value_at(twin, (key,)), location[1:], value)) is not MISSING:
        twin[key] = inner  # type: ignore[index]
    elif value_at(twin, (key,)) is not MISSING:
        del twin[key]  # type: ignore[arg-type]
    return twin


def _changes(old: Any, new: Any, at: Location = ()) -> Iterator[tuple[Location, Any, Any]]:
    """Where two documents differ, and what each has there."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _changes(old.get(key, MISSING), new.get(key, MISSING), (*at, key))
    elif isinstance(old, list) and isinstance(new, list):
        matcher = SequenceMatcher(None, list(map(one_line, old)), list(map(one_line, new)))
        for kind, start, end, first, last in matcher.get_opcodes():
            pairs = zip_longest(old[start:end], new[first:last], fillvalue=MISSING)
            for index, pair in enumerate(pairs if kind != "equal" else (), start):
                yield from _changes(*pair, (*at, index))
    elif identity(old) != identity(new):
        yield at, old, new


class Document:
    def __init__(self, root: Part, tree: Tree, told: set[str]) -> None:
        self.root, self.tree, self._told = root, tree, told
        self.data: Any = MISSING
        self.faults, self.refusals = Reasons(), 0
        self.unwritten: list[Location] = []
        """The fields that the model has yet to be asked for."""
        self.written: Location = ()
        """The list that they are around."""
        self.repairs: list[Repair] = []
        self.best: tuple[Any, Reasons] = None, {}
        """The data with the fewest faults so far, and those faults."""
        self.versions = set[int]()
        """A hash of each that it has been."""

    def at(self, location: Location) -> Any:
        return value_at(self.data, location)

    def put(self, location: Location, value: Any, reason: str | None = None) -> None:
        """`MISSING` takes the value out. With a reason, that is a repair."""
        if reason and identity(value) != identity(self.at(location)):
            self._record(location, self.at(location), value, reason)
        self.data = with_value(self.data, location, value)

    def _record(self, location: Location, old: Any, new: Any, reason: str) -> None:
        correction = None if new is MISSING else shown(location, new)
        self.repairs.append(Repair(shown(location, old), reason, correction))

    def rewrite(self, data: Any) -> None:
        """Take another whole document from the model."""
        for at, old, new in () if self.data is MISSING else _changes(self.data, data):
            above = (self.faults.get(at[:n]) for n in reversed(range(len(at) + 1)))
            self._record(at, old, new, next(filter(None, above), "the model wrote it again"))
        self.data, self.unwritten = data, []

    def withdrawn(self, location: Location) -> Location | None:
        """What a null there takes away: the least that the schema lets go. None if it is just a
        value, or if nothing can go."""
        route = part.route if (part := self.root.at(location)) else ()
        if not part or (part.takes("null") and self.at(location) is not None):
            return None
        may_go = (
            location[:n]
            for n, above in reversed(list(enumerate(route, 1)))
            if above.is_optional and (above is part or above.key is None)
        )
        return next(may_go, None)

    def may_go(self, location: Location) -> bool:
        part = self.root.at(location)
        return bool(self.withdrawn(location) or (part and location and part.takes("null")))

    def withdraw(self, reasons: Mapping[Location, str | None]) -> None:
        """Make these values null, or take them or their items out, where the schema lets us."""
        gone = {}
        for location, reason in reasons.items():
            if withdrawn := self.withdrawn(location):
                gone[withdrawn] = reason
            elif self.may_go(location) and self.at(location) is not None:
                self.put(location, None, reason)
        for location in sorted(gone, reverse=True):  # From the end, so that no index moves.
            if self.at(location) is not MISSING:
                self.put(location, MISSING, gone[location])

    def would_lose(self, data: Any) -> bool:
        """Whether another document lacks a value of this one that nothing has refused."""
        above_faults = {at[:n] for at in self.faults for n in range(1, len(at) + 1)}
        return any(
            new is MISSING
            and old is not None
            and at not in above_faults
            and not any(at[:n] in self.faults for n in range(len(at)))
            for at, old, new in _changes(self.data, data)
        )

    def refuse(self, faults: Reasons) -> Ruling:
        self.faults, self.refusals = dict(faults), self.refusals + 1
        self._told.update(faults.values())
        self.versions.add(hash(one_line(self.data)))
        remaining = faults | dict.fromkeys(self.unwritten, "it has not been written")
        if not self.best[1] or len(remaining) <= len(self.best[1]):
            self.best = self.data, remaining
        for location, reason in faults.items():
            self.tree.refuse(ROOT, clip(shown(location, self.at(location))), reason)
        return Ruling("refuse", reason=explain(remaining))

    def trace_faults_to_items(self, judge: Judge) -> Program[None]:
        """Where a list would pass but for some of its items, as repeats, hold those at fault."""
        for location in list(self.faults):
            value = self.at(location)
            inside = [(*location, key) for key in value] if isinstance(value, dict) else [location]
            for holder in inside:
                if culprits := (yield from self._culprits(judge, location, holder)):
                    del self.faults[location]
                    self.faults |= culprits
                    break

    def _culprits(self, judge: Judge, refused: Location, holder: Location) -> Program[Reasons]:
        """The items that turn a list which passes into one that is refused."""
        items, kept, culprits, passes = self.at(holder), list[Any](), Reasons(), False
        if not isinstance(items, list) or len(items) > POLICY.most_traced:
            return {}
        for index, item in enumerate(items):
            faults = yield from judge.trial(self.root, with_value(self.data, holder, [*kept, item]))
            if passes and faults and refused in faults:
                culprits[*holder, index] = faults[refused]
            else:
                kept.append(item)
                passes = faults is not None and refused not in faults
        return culprits if passes else {}

    def unquote(self, location: Location) -> bool:
        """Some models write a tool's list or object as a string of its JSON."""
        part, text = self.root.at(location), self.at(location)
        if not (part and isinstance(text, str) and (part.takes("array") or part.takes("object"))):
            return False
        if not isinstance(data := only_value(text), dict | list):
            return False
        self.put(location, data, "it is JSON in quotes")
        return True

    def ask_for_fields_around(self, part: Part) -> None:
        """The reply ended inside this list, so the objects above it may lack any field."""
        self.unwritten, self.written = [], part.location_in(self.data)
        for step in part.route:
            assert step.parent
            above = step.parent.location_in(self.data)
            for key in dict.fromkeys(
                key for holder in step.holders for key in holder["properties"]
            ):
                location = (*above, step.parent.fields[key].key_in(self.at(above)))
                self.unwritten += [location] if self.at(location) is MISSING else []

    def ask_again_for_fields_after(self, location: Location) -> None:
        after, self.written = [], location
        for depth, key in enumerate(location):
            keys = list(self.at(location[:depth]))
            after += [(*location[:depth], later) for later in keys[keys.index(key) + 1 :]]
        for later in after:
            self.put(later, MISSING, "it was written for another plan")
        self.unwritten = [later for later in after if self.root.at(later)]
