"""Measures a model on a task whose dead ends appear late: python -m benchmarks.sums MODEL

The model picks prices that add up to a total. A wrong pick passes the check, and is found out only
when no later price fits. The control is a random guesser that may check as many steps as the model.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from random import Random
from statistics import fmean

from pydantic import BaseModel

from aot_chain import AoTOutputParser, AoTRunnable, Budget, Result, Task

GUESSES = 100
"""The number of times that the random guesser attempts each basket."""
PATIENCE = 8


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


task = Task(
    "Pick prices from the list, each at most once, that add up to exactly the total.",
    name="sums",
    input=Basket,
    step=int,
    check=check,
    done=lambda steps, basket: sum(steps) == basket.total,
)


def draw(rng: Random) -> Basket:
    """Return a random basket of eight prices, four of which add up to its total."""
    prices = rng.sample(range(10, 60), 8)
    return Basket(prices=prices, total=sum(rng.sample(prices, 4)))


def guess(basket: Basket, tries: int, rng: Random) -> bool:
    """Return whether random picks reach the basket's total within `tries` checked steps.

    After `PATIENCE` refusals in a row, the guesser removes its last step.
    """
    steps: list[int] = []
    refusals = 0
    for _ in range(tries):
        longer = [*steps, rng.choice(basket.prices)]
        if check(longer, basket) is None:
            steps = longer
            refusals = 0
        else:
            refusals += 1
            if refusals == PATIENCE:
                steps = steps[:-1]
                refusals = 0
        if sum(steps) == basket.total:
            return True
    return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--split", default="test", choices=["train", "test"])
    parser.add_argument("--count", type=int, default=16)
    parser.add_argument("--concurrency", type=int, default=8)
    options = parser.parse_args()
    rng = Random(options.split)
    baskets = [draw(rng) for _ in range(options.count)]
    budget = Budget(seconds=600 * options.concurrency)
    chain = AoTRunnable(task, options.model, budget=budget) | AoTOutputParser(strict=False)
    with ThreadPoolExecutor(options.concurrency) as pool:
        results: list[Result] = list(pool.map(chain.invoke, baskets))
    tries = round(fmean(len(result.tree) - 1 for result in results))
    guessed = fmean(
        guess(basket, len(result.tree) - 1, rng)
        for basket, result in zip(baskets, results, strict=True)
        for _ in range(GUESSES)
    )
    solved = sum(result.status == "solved" for result in results)
    print(f"Solved {solved} of {len(results)}, in {fmean(r.queries for r in results):.0f} calls")
    print(f"and {tries} tries on average. The blind guesser solves {guessed:.0%}.")


if __name__ == "__main__":
    main()
