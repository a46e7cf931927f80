"""A task: pack items into bags that have weight limits.

The field that can be wrong comes between one that the model copies from the request, and a free one
that the check ignores.
"""

from random import Random

from pydantic import BaseModel

from aot_chain import Task

INSTRUCTION = (
    "Pack each item, in the order given, into one of the bags. The items in a bag may not weigh "
    "more than its limit. Add a short note on how to pack the item."
)
ITEMS = "boots books camera coat kettle lamp laptop radio rope stove tent towels".split()
BAGS = "backpack basket box case crate trunk".split()


class Luggage(BaseModel):
    weights: dict[str, int]
    limits: dict[str, int]


class Placement(BaseModel):
    item: str
    bag: str
    note: str


def check(steps: list[Placement], luggage: Luggage) -> str | None:
    items = list(luggage.weights)
    last = steps[-1]
    if len(steps) > len(items):
        return "everything is packed"
    if last.item != items[len(steps) - 1]:
        return f"the next item is {items[len(steps) - 1]}"
    if last.bag not in luggage.limits:
        return f"the bags are {', '.join(luggage.limits)}"
    load = sum(luggage.weights[step.item] for step in steps if step.bag == last.bag)
    return f"{last.bag} would be too heavy" if load > luggage.limits[last.bag] else None


def done(steps: list[Placement], luggage: Luggage) -> bool:
    return len(steps) == len(luggage.weights)


def draw(rng: Random) -> Luggage:
    """Return six random items, and three bags that each hold two of them with room to spare."""
    weights = {item: rng.randint(2, 6) for item in rng.sample(ITEMS, 6)}
    shuffled = rng.sample(list(weights.values()), 6)
    bags = rng.sample(BAGS, 3)
    limits = {bag: sum(shuffled[number::3]) + 3 for number, bag in enumerate(bags)}
    return Luggage(weights=weights, limits=limits)


task = Task(INSTRUCTION, input=Luggage, step=Placement, check=check, done=done, name="packing")
