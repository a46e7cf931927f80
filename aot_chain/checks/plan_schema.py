"""A task file's `plan` schema as rules. Only what later steps cannot mend refuses a step.

Each keyword says whether it holds of the steps so far, and whether that is settled: whether it
would stay so whatever steps were added. A step is refused when the whole schema is settled as
false. In doubt a keyword is unsettled, which can only make a plan "not done".
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from aot_chain import templates
from aot_chain.checks.rules import Accept, Refuse
from aot_chain.checks.schemas import Schema, identity
from aot_chain.text import one_line

_MOST_REASONS = 3
_JUDGED_WHOLE = ("const", "enum", "unevaluatedItems", "$dynamicRef", "additionalItems")


class Standing(NamedTuple):
    holds: bool
    settled: bool
    reasons: Sequence[str] = ()


def _all(parts: Sequence[Standing]) -> Standing:
    failing = [part for part in parts if not part.holds]
    if not failing:
        return Standing(True, all(part.settled for part in parts))
    lasting = [part for part in failing if part.settled]
    return Standing(False, bool(lasting), [r for part in lasting or failing for r in part.reasons])


def _not(part: Standing) -> Standing:
    return Standing(not part.holds, part.settled)


def _any(parts: Sequence[Standing]) -> Standing:
    return _not(_all([_not(part) for part in parts]))


def _one(parts: Sequence[Standing]) -> Standing:
    too_many = sum(part.holds and part.settled for part in parts) > 1
    settled = too_many or all(part.settled for part in parts)
    return Standing(sum(part.holds for part in parts) == 1, settled)


@dataclass(frozen=True, eq=False)
class _Plan:
    """Each plan keeps its own tallies, so that a step costs the same however many came before."""

    steps: tuple[Any, ...] = ()
    identities: frozenset[object] = frozenset()
    shorter: "_Plan | None" = None
    tallies: dict[tuple[int, str], "_Tally"] = field(default_factory=dict)


class _Tally(NamedTuple):
    """How the steps so far have met one schema of an item."""

    met: int = 0
    first_fault: str | None = None


class PlanSchema:
    def __init__(self, schema: dict[str, Any]) -> None:
        self.schema = Schema(schema, "plan")

    def start(self, request: Any) -> _Plan:
        return _Plan()

    def apply(self, plan: _Plan, step: Any) -> Accept[_Plan] | Refuse:
        longer = _Plan((*plan.steps, step), plan.identities | {identity(step)}, plan)
        standing = self._judge(self.schema.data, longer)
        is_full = len(longer.steps) >= _most_steps(self.schema.data)
        if not standing.holds and (standing.settled or is_full):
            return Refuse(_sentences(standing.reasons))
        return Accept(longer)

    def done(self, plan: _Plan) -> bool | str:
        standing = self._judge(self.schema.data, plan)
        return standing.holds or _sentences(standing.reasons)

    def _judge(self, rule: Any, plan: _Plan, named: bool = False) -> Standing:
        """With `named`, the rule's own description is its reason."""
        if isinstance(rule, bool):
            return Standing(rule, True, [_must_meet("schema", rule)])
        has_own_base = "$id" in rule and rule is not self.schema.data  # Its `$ref`s differ.
        parts = [
            part
            if part.holds or part.reasons
            else part._replace(reasons=[_must_meet(key, rule[key])])
            for key, part in (() if has_own_base else self._keywords(rule, plan))
        ]
        if has_own_base or any(key in rule for key in _JUDGED_WHOLE):
            fault = self.schema.fault(list(plan.steps), rule)
            parts.append(Standing(not fault, False, [fault or ""]))
        standing = _all(parts)
        if named and "description" in rule:
            return standing._replace(reasons=[str(rule["description"])])
        return standing

    def _keywords(self, rule: dict[str, Any], plan: _Plan) -> Iterator[tuple[str, Standing]]:
        count = len(plan.steps)
        if "type" in rule:
            yield "type", Standing("array" in rule["type"], True)
        if "minItems" in rule:
            yield "minItems", Standing(count >= rule["minItems"], count >= rule["minItems"])
        if "maxItems" in rule:
            yield "maxItems", Standing(count <= rule["maxItems"], count > rule["maxItems"])
        if rule.get("uniqueItems"):
            repeats = len(plan.identities) < count
            yield "uniqueItems", Standing(not repeats, repeats, [templates.text("plan_repeats")])
        yield from self._items(rule, plan)
        yield from self._combinations(rule, plan)

    def _items(self, rule: dict[str, Any], plan: _Plan) -> Iterator[tuple[str, Standing]]:
        leading, rest = rule.get("prefixItems", ()), rule.get("items")
        if isinstance(rest, list):  # Older drafts' spelling.
            leading, rest = rest, None
        for at, item in enumerate(leading):
            reached = at < len(plan.steps)
            fault = self.schema.fault(plan.steps[at], item) if reached else None
            yield "prefixItems", Standing(not fault, reached, [fault or ""])
        if rest is not None:
            fault = self._tally(rule, "items", plan, len(leading)).first_fault
            yield "items", Standing(not fault, bool(fault), [fault or ""])
        if "contains" in rule:
            met, least = self._tally(rule, "contains", plan).met, rule.get("minContains", 1)
            yield "contains", Standing(met >= least, met >= least)
            if (most := rule.get("maxContains")) is not None:
                yield "maxContains", Standing(met <= most, met > most)

    def _tally(self, rule: dict[str, Any], key: str, plan: _Plan, skip: int = 0) -> _Tally:
        """Every keyword is judged at every step, so the shorter plan's tally is at hand."""
        name = (id(rule), key)
        if name not in plan.tallies:
            tally = self._tally(rule, key, plan.shorter, skip) if plan.shorter else _Tally()
            if len(plan.steps) > skip:
                fault = self.schema.fault(plan.steps[-1], rule[key])
                tally = _Tally(tally.met + (not fault), tally.first_fault or fault)
            plan.tallies[name] = tally
        return plan.tallies[name]

    def _combinations(self, rule: dict[str, Any], plan: _Plan) -> Iterator[tuple[str, Standing]]:
        def judge(part: Any) -> Standing:
            return self._judge(part, plan, named=True)

        if "$ref" in rule:
            yield "$ref", judge(self.schema.resolve(rule["$ref"]))
        for key, combine in (("allOf", _all), ("anyOf", _any), ("oneOf", _one)):
            if key in rule:
                yield key, combine([judge(part) for part in rule[key]])
        if "not" in rule:
            yield "not", _not(judge(rule["not"]))
        if "if" in rule:
            test, then, otherwise = (judge(rule.get(key, True)) for key in ("if", "then", "else"))
            either = _any([_all([test, then]), _all([_not(test), otherwise])])
            yield "if", either._replace(reasons=(then if test.holds else otherwise).reasons)


def _most_steps(rule: Any) -> float:
    if not isinstance(rule, dict):
        return math.inf
    return float(min([rule.get("maxItems", math.inf), *map(_most_steps, rule.get("allOf", ()))]))


def _must_meet(keyword: str, value: Any) -> str:
    return templates.fill("plan_must_meet", keyword=keyword, value=one_line(value))


def _sentences(reasons: Sequence[str]) -> str:
    return ". ".join(reason.rstrip(".") for reason in reasons[:_MOST_REASONS])
