"""Solving any STRIPS planning problem that is written in PDDL.

Types, equality and negative preconditions are supported. Install the `pddl` package, and run:

    python examples/pddl.py DOMAIN.pddl PROBLEM.pddl
"""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

if __name__ == "__main__":
    # Search this script's directory last, or `import pddl` would find this file, not the package.
    sys.path.append(sys.path.pop(0))

from pddl.logic.base import And, Not
from pddl.logic.predicates import EqualTo, Predicate
from pddl.parser.domain import DomainParser
from pddl.parser.problem import ProblemParser
from pydantic import BaseModel

from aot_chain import Accept, AoTOutputParser, AoTRunnable, Refuse, Task

Fact = tuple[str, ...]


class Problem(BaseModel):
    domain: str
    problem: str


@dataclass(frozen=True, eq=False)
class World:
    """The state of a plan: the facts that are true now, and the parts that never change."""

    actions: dict[str, Any]
    types: dict[str, set[str]]
    """For each object, its type and all of that type's supertypes."""
    goal: Any
    facts: frozenset[Fact]


def literals(formula: Any, bound: dict[str, str]) -> Iterator[tuple[Fact, bool]]:
    """Yield each fact in a conjunction, with whether the formula requires it to be true.

    `bound` maps the formula's variables to objects.
    """
    if isinstance(formula, And):
        for part in formula.operands:
            yield from literals(part, bound)
    elif isinstance(formula, Not) and isinstance(formula.argument, Predicate | EqualTo):
        yield from ((fact, False) for fact, _ in literals(formula.argument, bound))
    elif isinstance(formula, Predicate):
        yield (str(formula.name), *(bound.get(str(t), str(t)) for t in formula.terms)), True
    elif isinstance(formula, EqualTo):
        yield ("=", *(bound.get(str(t), str(t)) for t in (formula.left, formula.right))), True
    elif formula is not None and getattr(formula, "operands", True):  # `()` is an empty formula.
        raise ValueError(f"{formula} is beyond STRIPS")


def written(fact: Fact, true: bool = True) -> str:
    """Return a fact in PDDL syntax, negated if `true` is False."""
    return f"({' '.join(fact)})" if true else f"(not ({' '.join(fact)}))"


def unmet(formula: Any, bound: dict[str, str], facts: frozenset[Fact]) -> str:
    """Return the conditions in a formula that `facts` do not meet, or "" if all are met."""

    def holds(fact: Fact) -> bool:
        return fact[1] == fact[2] if fact[0] == "=" else fact in facts

    return ", ".join(written(f, true) for f, true in literals(formula, bound) if holds(f) != true)


@lru_cache
def parse_domain(text: str) -> Any:
    return DomainParser()(text.lower())


@lru_cache(maxsize=1024)
def parse(domain_text: str, problem_text: str) -> World:
    """Return the initial state of a PDDL problem."""
    domain = parse_domain(domain_text)
    problem = ProblemParser()(problem_text.lower())

    def with_parents(kind: Any) -> set[str]:
        return {str(kind), *with_parents(domain.types.get(kind))} if kind else {"object"}

    types = {str(o.name): with_parents(o.type_tag) for o in (*domain.constants, *problem.objects)}
    facts = frozenset(fact for part in problem.init for fact, true in literals(part, {}) if true)
    return World({str(a.name): a for a in domain.actions}, types, problem.goal, facts)


class Strips:
    """Rules that accept an action if its arguments are valid and its precondition holds."""

    def start(self, request: Problem) -> World:
        return parse(request.domain, request.problem)

    def apply(self, world: World, step: str) -> Accept[World] | Refuse:
        calls = re.findall(r"\(([^()]*)\)", step.lower())
        if not calls or not step.lstrip("`*").startswith("(") or not calls[0].split():
            return Refuse("a step is one action in brackets, such as (move a b)")
        name, *objects = calls[0].split()
        if any(other.partition(" ")[0] in world.actions for other in calls[1:]):
            return Refuse("a step holds one action only")
        if not (action := world.actions.get(name)):
            return Refuse(f"there is no action {name}")
        if len(objects) != len(action.parameters):
            return Refuse(f"{name} takes {len(action.parameters)} objects, not {len(objects)}")
        for given, parameter in zip(objects, action.parameters, strict=True):
            if given not in world.types:
                return Refuse(f"there is no object {given}")
            if parameter.type_tags and not world.types[given] & set(map(str, parameter.type_tags)):
                return Refuse(f"{given} is no {' or '.join(sorted(parameter.type_tags))}")
        bound = dict(zip(map(str, action.parameters), objects, strict=True))
        if lacking := unmet(action.precondition, bound, world.facts):
            return Refuse(f"its precondition is not met: {lacking}")
        effects = list(literals(action.effect, bound))
        kept = world.facts - {fact for fact, true in effects if not true}
        return Accept(replace(world, facts=kept | {fact for fact, true in effects if true}))

    def done(self, world: World) -> bool | str:
        lacking = unmet(world.goal, {}, world.facts)
        return f"The goal still needs {lacking}." if lacking else True

    def show(self, world: World) -> str:
        return " ".join(sorted(map(written, world.facts)))


task = Task(
    "Solve the PDDL problem. A step is one action in brackets, such as (move a b).",
    name="pddl",
    input=Problem,
    step=str,
    rules=Strips(),
)

if __name__ == "__main__":
    domain, problem = (Path(name).read_text(encoding="utf-8-sig") for name in sys.argv[1:3])
    chain = AoTRunnable(task) | AoTOutputParser(task)
    print(*chain.invoke(Problem(domain=domain, problem=problem)).answer, sep="\n")
