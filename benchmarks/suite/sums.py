"""A task: pick prices that add up to a total. Its dead ends appear late.

A wrong pick passes the check, and is found out only when no later price fits.
"""

from random import Random

from pydantic import BaseModel

from aot_chain import Task

INSTRUCTION = "Pick prices from the list, each at most once, that add up to exactly the total."


class Basket(BaseModel):
    prices: list[int]
    total: int


def check(steps: list[int], basket: Basket) -> str | None:
    if steps[-1] not in basket.prices:
        return f"{steps[-1]} is not among the prices"
    if steps[-1] in steps[:-1]:
        return f"{steps[-1]} is taken already"
    left = basket.total - sum(steps[:-1])
    return f"only {left} is left" if steps[-1] > left else None


def done(steps: list[int], basket: Basket) -> bool:
    return sum(steps) == basket.total


def draw(rng: Random) -> Basket:
    """Return a random basket of eight prices, four of which add up to its total."""
    prices = rng.sample(range(10, 60), 8)
    return Basket(prices=prices, total=sum(rng.sample(prices, 4)))


task = Task(INSTRUCTION, input=Basket, step=int, check=check, done=done, name="sums")
