"""PlanBench's Blocksworld problems with three blocks (Valmeekam et al., MIT licence).

The score is the share of plans that reach the goal. Unlike the other sets' checks, `done` sees the
goal, so a plan that passes the rules is right.
"""

import re
from collections.abc import Iterator
from itertools import permutations
from random import Random
from typing import Any, Literal, NamedTuple

from langchain_core.prompts import ChatPromptTemplate
from pydantic import BaseModel

from aot_chain import Accept, Refuse
from benchmarks.gold import data
from benchmarks.gold.data import Item, Score

SOURCE = (
    "karthikv792/LLMs-Planning/b008bc4327112affd525035b9e82f93f54b9b3a3"
    "/plan-bench/instances/blocksworld/generated_basic_3"
)
CHECKSUMS = {"train": "e52f48b60682250e", "test": "8a60eaa3b2f7cc1e"}
BLOCKS = {"a": "red", "b": "blue", "c": "orange"}
MOVES = (
    *(f"{verb} {block}" for verb in ("pick up", "put down") for block in BLOCKS.values()),
    *(f"stack {top} on {base}" for top, base in permutations(BLOCKS.values(), 2)),
    *(f"unstack {top} from {base}" for top, base in permutations(BLOCKS.values(), 2)),
)


class Schema(BaseModel):
    steps: list[Literal[MOVES]]  # type: ignore[valid-type]


PROMPT = ChatPromptTemplate(
    [
        (
            "system",
            "Plan how a robot with one hand restacks blocks, and list its steps as JSON. It can "
            '"pick up X" from the table, "unstack X from Y", "put down X" on the table, or "stack '
            'X on Y". It holds one block at a time, and can take or cover only a block that has '
            "nothing on it.",
        ),
        (
            "user",
            "Now: green is on white. white is on the table. black is on the table.\n"
            "Goal: white is on black.",
        ),
        (
            "assistant",
            '{{"steps": ["unstack green from white", "put down green", "pick up white", '
            '"stack white on black"]}}',
        ),
        ("user", "Now: {now}\nGoal: {wanted}"),
    ]
)


class World(NamedTuple):
    places: dict[str, str]
    """Where each block is: the name of the block below it, "table" or "hand"."""
    goal: dict[str, str]


def said(places: dict[str, str]) -> str:
    """Describe where the blocks are, as in "red is on blue. blue is on the table"."""
    where = {"table": "on the table", "hand": "in the hand"}
    return " ".join(f"{block} is {where.get(on, f'on {on}')}." for block, on in places.items())


class Rules:
    def start(self, request: dict[str, Any]) -> World:
        return World(request["places"], request["goal"])

    def apply(self, world: World, step: str) -> Accept[World] | Refuse:
        block, *other = [word for word in step.split() if word in world.places]
        target = other[0] if other else "table"
        covered = world.places.values()
        # Each possible reason for a refusal, with whether it applies.
        if step.startswith(("pick up", "unstack")):
            faults = {
                "the hand is full": "hand" in covered,
                f"{block} is not on {target}": world.places[block] != target,
                f"{block} has a block on it": block in covered,
            }
            new_place = "hand"
        else:
            faults = {
                f"{block} is not in the hand": world.places[block] != "hand",
                f"{target} has a block on it": target != "table" and target in covered,
            }
            new_place = target
        for reason, applies in faults.items():
            if applies:
                return Refuse(reason)
        return Accept(World(world.places | {block: new_place}, world.goal))

    def done(self, world: World) -> bool | str:
        lacking = {block: on for block, on in world.goal.items() if world.places[block] != on}
        return f"Not yet true: {said(lacking)}" if lacking else True

    def show(self, world: World) -> str:
        return said(world.places)


RULES = Rules()
SETTINGS: dict[str, Any] = {"rules": RULES}


def _successors(world: World) -> Iterator[World]:
    """Return the worlds that one legal move leads to."""
    verdicts = (RULES.apply(world, move) for move in MOVES)
    return (verdict.state for verdict in verdicts if isinstance(verdict, Accept))


def _shortest_plan_length(world: World) -> int:
    """Return the number of moves in the shortest plan, found by breadth-first search."""
    level = [world]
    steps = 0
    while not any(RULES.done(world) is True for world in level):
        level = list({str(new): new for old in level for new in _successors(old)}.values())
        steps += 1
    return steps


def _parse_places(facts: str) -> dict[str, str]:
    """Return where each block is, from PDDL facts such as `(on a b)` and `(ontable b)`."""
    found = re.findall(r"\(on(?:table)? (\w)(?: (\w))?\)", facts)
    return {BLOCKS[block]: BLOCKS.get(on, "table") for block, on in found}


def items(split: str) -> list[Item]:
    """Return a split's items. Each gold is the shortest plan's length, as in PlanBench's plans."""
    if path := data.local("blocksworld/problems.jsonl"):
        problems = {row["id"]: row["problem"] for row in data.rows(path.read_text())}
    else:
        problems = {
            n: data.download(f"{SOURCE}/instance-{n}.pddl").read_text() for n in range(2, 102)
        }
    found = []
    for number, problem in problems.items():
        world = World(*map(_parse_places, problem.split(":goal")))
        request = world._asdict() | {"now": said(world.places), "wanted": said(world.goal)}
        if data.split_of(data.digest(world)) == split:
            found.append(Item(str(number), request, _shortest_plan_length(world)))
    return data.shuffled(found, CHECKSUMS[split])


def score(answer: Any, item: Item) -> Score:
    """Score 1 if every step of the answer is legal and the plan ends at the goal, and else 0."""
    world = RULES.start(item.request)
    steps = answer["steps"] if answer else []
    for step in steps:
        verdict = RULES.apply(world, step)
        if not isinstance(verdict, Accept):
            return Score(0)
        world = verdict.state
    return Score(RULES.done(world) is True)


def walk(item: Item, tries: int, rng: Random) -> bool:
    """Return whether a walk of up to `tries` random legal moves reaches the goal."""
    world = RULES.start(item.request)
    for _ in range(tries):
        world = rng.choice(list(_successors(world)))
        if RULES.done(world) is True:
            return True
    return False
