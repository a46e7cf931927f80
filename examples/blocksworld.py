"""Blocksworld as a `SearchTask`: restack blocks, moving one top block at a time.

A state is a sorted tuple of stacks. Each stack lists its blocks from the bottom up.
"""

from random import Random

from pydantic import BaseModel

from aot_chain import SearchTask

Stacks = tuple[tuple[int, ...], ...]


class Blocks(BaseModel):
    start: Stacks
    goal: Stacks


def tidy(stacks) -> Stacks:
    """Return stacks as a state: sorted, and without empty ones, so that equal layouts are equal."""
    return tuple(sorted(stack for stack in stacks if stack))


def moves(state: Stacks):
    """Yield the name of each legal move, with the state that it leads to."""
    for source in state:
        *below, block = source
        others = [stack for stack in state if stack != source]
        targets = list(others)
        if below:  # The block is not on the table yet. An empty stack stands for the table.
            targets.append(())
        for onto in targets:
            rest = [stack for stack in others if stack != onto]
            name = f"put {block} on {onto[-1] if onto else 'the table'}"
            yield name, tidy([*rest, tuple(below), (*onto, block)])


def scatter(count: int, rng: Random) -> Stacks:
    """Return a random state with `count` blocks in at most three stacks."""
    places = {block: rng.randrange(3) for block in rng.sample(range(1, count + 1), count)}
    return tidy(tuple(b for b in places if places[b] == place) for place in range(3))


task = SearchTask(
    'Restack the blocks into the goal. A move is "put 1 on 2" or "put 1 on the table".',
    name="blocksworld",
    input=Blocks,
    start=lambda blocks: tidy(blocks.start),
    moves=moves,
    goal=lambda state, blocks: state == tidy(blocks.goal),
    draw=lambda rng: Blocks(start=scatter(5, rng), goal=scatter(5, rng)),
    show=lambda state: " | ".join(" ".join(map(str, stack)) for stack in state),
)
