"""Turning the `plan` JSON Schema of a task file into rules that check one step at a time.

The schema describes a complete plan, so an unfinished plan often fails it through no fault of its
last step. A step should be refused only if no later steps could make the plan valid.

So each keyword reports two things: whether it holds for the steps so far, and whether that is
settled, which means that it would stay so whatever steps were added. The combinators (`allOf`,
`not`, `if` and the others) combine both. A step is refused when the whole schema is settled as
false, or is false and the plan has reached `maxItems`. When in doubt a keyword is unsettled, so
the plan is "not done" and the search continues.

For example, take `{"contains": {"const": "a"}, "uniqueItems": true}`:

    ["b"]         `contains` fails, but is unsettled. The step is accepted; the plan is not done.
    ["b", "b"]    `uniqueItems` fails, and is settled. The step is refused.
    ["b", "a"]    Both keywords hold. The plan is done.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from aot_chain import templates
from aot_chain.checks.rules import Accept, Refuse
from aot_chain.checks.schemas import Schema, identity
from aot_chain.text import one_line

_MAX_REASONS = 3
_JUDGED_WHOLE = ("const", "enum", "unevaluatedItems", "$dynamicRef", "additionalItems")
"""The keywords that are validated on the whole list of steps, and are never settled."""


class Standing(NamedTuple):
    """Whether a plan's steps so far satisfy one schema or keyword, and whether that is final."""

    holds: bool
    """Whether the steps so far satisfy the schema."""
    settled: bool
    """Whether `holds` would stay the same whatever steps were added."""
    reasons: Sequence[str] = ()
    """The messages to show if the schema does not hold."""


def _all(parts: Sequence[Standing]) -> Standing:
    """Combine results as `allOf` does.

    If some failures are settled, so that no later step can cure them, only their reasons are kept.
    """
    failing = [part for part in parts if not part.holds]
    if not failing:
        return Standing(True, all(part.settled for part in parts))
    permanent = [part for part in failing if part.settled]
    reasons = [reason for part in permanent or failing for reason in part.reasons]
    return Standing(False, bool(permanent), reasons)


def _not(part: Standing) -> Standing:
    return Standing(not part.holds, part.settled)


def _any(parts: Sequence[Standing]) -> Standing:
    return _not(_all([_not(part) for part in parts]))


def _exactly_one(parts: Sequence[Standing]) -> Standing:
    """Combine results as `oneOf` does. It is false for good once two alternatives hold for good."""
    too_many = sum(part.holds and part.settled for part in parts) > 1
    settled = too_many or all(part.settled for part in parts)
    return Standing(sum(part.holds for part in parts) == 1, settled)


@dataclass(frozen=True, eq=False)
class _Plan:
    """The state of `PlanSchema`: the steps so far, with running totals about them.

    The totals let a new step be checked without validating the earlier steps again.
    """

    steps: tuple[Any, ...] = ()
    identities: frozenset[object] = frozenset()
    """The `identity` of each distinct step, for `uniqueItems`."""
    shorter: "_Plan | None" = None
    """The same plan without its last step."""
    tallies: dict[tuple[int, str], "_Tally"] = field(default_factory=dict)


class _Tally(NamedTuple):
    """How many steps satisfy an `items` or `contains` schema, and the first error under it."""

    met: int = 0
    first_fault: str | None = None


class PlanSchema:
    """The `Rules` that check a plan against a JSON Schema for its list of steps."""

    def __init__(self, schema: dict[str, Any]) -> None:
        self.schema = Schema(schema, "plan")

    def start(self, request: Any) -> _Plan:
        return _Plan()

    def apply(self, plan: _Plan, step: Any) -> Accept[_Plan] | Refuse:
        longer = _Plan((*plan.steps, step), plan.identities | {identity(step)}, plan)
        standing = self._judge(self.schema.data, longer)
        is_full = len(longer.steps) >= _max_steps(self.schema.data)
        if not standing.holds and (standing.settled or is_full):
            return Refuse(_sentences(standing.reasons))
        return Accept(longer)

    def done(self, plan: _Plan) -> bool | str:
        standing = self._judge(self.schema.data, plan)
        if standing.holds:
            return True
        return _sentences(standing.reasons)

    def _judge(self, rule: Any, plan: _Plan, uses_description: bool = False) -> Standing:
        """Evaluate a schema or subschema on the steps so far.

        With `uses_description`, the schema's `description` replaces the generated reasons.
        """
        if isinstance(rule, bool):
            return Standing(rule, True, [_must_meet("schema", rule)])
        # A subschema with its own `$id` resolves `$ref` differently, so it is validated whole.
        has_own_base = "$id" in rule and rule is not self.schema.data
        parts = []
        if not has_own_base:
            for key, part in self._keywords(rule, plan):
                if not part.holds and not part.reasons:
                    part = part._replace(reasons=[_must_meet(key, rule[key])])
                parts.append(part)
        if has_own_base or any(key in rule for key in _JUDGED_WHOLE):
            fault = self.schema.fault(list(plan.steps), rule)
            parts.append(Standing(not fault, False, [fault or ""]))
        standing = _all(parts)
        if uses_description and "description" in rule:
            return standing._replace(reasons=[str(rule["description"])])
        return standing

    def _keywords(self, rule: dict[str, Any], plan: _Plan) -> Iterator[tuple[str, Standing]]:
        """Yield the name and the result of each keyword that can be checked step by step."""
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
        """Yield the name and the result of each keyword that applies a schema to single steps."""
        leading = rule.get("prefixItems", ())
        rest = rule.get("items")
        if isinstance(rest, list):  # This is how older drafts spell `prefixItems`.
            leading = rest
            rest = None
        for at, item in enumerate(leading):
            reached = at < len(plan.steps)
            fault = self.schema.fault(plan.steps[at], item) if reached else None
            yield "prefixItems", Standing(not fault, reached, [fault or ""])
        if rest is not None:
            fault = self._tally(rule, "items", plan, len(leading)).first_fault
            yield "items", Standing(not fault, bool(fault), [fault or ""])
        if "contains" in rule:
            met = self._tally(rule, "contains", plan).met
            least = rule.get("minContains", 1)
            yield "contains", Standing(met >= least, met >= least)
            if (most := rule.get("maxContains")) is not None:
                yield "maxContains", Standing(met <= most, met > most)

    def _tally(self, rule: dict[str, Any], key: str, plan: _Plan, skip: int = 0) -> _Tally:
        """Return the tally of the steps under `rule[key]`, ignoring the first `skip` steps.

        Every keyword is evaluated at every step, so the shorter plan's tally is already cached,
        and only the last step needs to be validated.
        """
        name = (id(rule), key)
        if name not in plan.tallies:
            tally = self._tally(rule, key, plan.shorter, skip) if plan.shorter else _Tally()
            if len(plan.steps) > skip:
                fault = self.schema.fault(plan.steps[-1], rule[key])
                met = tally.met if fault else tally.met + 1
                tally = _Tally(met, tally.first_fault or fault)
            plan.tallies[name] = tally
        return plan.tallies[name]

    def _combinations(self, rule: dict[str, Any], plan: _Plan) -> Iterator[tuple[str, Standing]]:
        """Yield the name and the result of each keyword that refers to or combines subschemas."""

        def judge(part: Any) -> Standing:
            return self._judge(part, plan, uses_description=True)

        if "$ref" in rule:
            yield "$ref", judge(self.schema.resolve(rule["$ref"]))
        for key, combine in (("allOf", _all), ("anyOf", _any), ("oneOf", _exactly_one)):
            if key in rule:
                yield key, combine([judge(part) for part in rule[key]])
        if "not" in rule:
            yield "not", _not(judge(rule["not"]))
        if "if" in rule:
            test, then, otherwise = (judge(rule.get(key, True)) for key in ("if", "then", "else"))
            either = _any([_all([test, then]), _all([_not(test), otherwise])])
            yield "if", either._replace(reasons=(then if test.holds else otherwise).reasons)


def _max_steps(rule: Any) -> float:
    """Return the tightest `maxItems` of a schema and its `allOf` parts, or else infinity."""
    if not isinstance(rule, dict):
        return math.inf
    limits = [_max_steps(part) for part in rule.get("allOf", ())]
    return float(min([rule.get("maxItems", math.inf), *limits]))


def _must_meet(keyword: str, value: Any) -> str:
    return templates.fill("plan_must_meet", keyword=keyword, value=one_line(value))


def _sentences(reasons: Sequence[str]) -> str:
    return ". ".join(reason.rstrip(".") for reason in reasons[:_MAX_REASONS])
