"""Searches with no model, under the same checker: how far would chance or plain DFS get?"""

from collections.abc import Sequence
from random import Random
from statistics import fmean
from typing import Any

from aot_chain.effects import complete
from aot_chain.tasks.base import BaseTask, Scored

MAX_PROBLEMS = 100
MAX_NODES = 2000
TRIES = 20


def nodes_to_solve(task: BaseTask[Any], problem: Any, rng: Random | None) -> int | None:
    """How many nodes a blind search visits before it wins. None if it does not."""
    checker = task.checker(problem, strict=True)
    for line in task.blind_search(problem, rng) or ():
        if complete(checker.judge(line)).action == "finish":
            return checker.tree.visited
        if checker.tree.visited >= MAX_NODES:
            break
    return None


def run(task: Scored[Any], problems: Sequence[Any]) -> dict[str, Any]:
    """Empty for a task whose moves cannot be listed."""
    if not isinstance(task, BaseTask) or task.blind_search(problems[0], None) is None:
        return {"dfs": [], "random": []}
    rng, problems = Random(0), problems[:MAX_PROBLEMS]
    return {
        "dfs": [nodes_to_solve(task, problem, None) for problem in problems],
        "random": [
            [nodes_to_solve(task, problem, rng) for _ in range(TRIES)] for problem in problems
        ],
    }


def chance(tries: Sequence[Sequence[int | None]], visited: Sequence[float]) -> tuple[float, float]:
    """The success of random moves that may visit as many nodes as a method did.

    First problem by problem. That handicaps chance, because the method stops when it wins; so
    second with one cap for all problems, the least at which chance visits as many on average.
    """
    needs = [[n or MAX_NODES + 1 for n in row] for row in tries]
    each = fmean(n <= limit for row, limit in zip(needs, visited, strict=True) for n in row)
    flat, average = [n for row in needs for n in row], fmean(visited)
    cap = next(
        (c for c in range(MAX_NODES) if fmean(min(n, c) for n in flat) >= average), MAX_NODES
    )
    return each, fmean(n <= cap for n in flat)
