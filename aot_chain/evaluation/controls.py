"""Control searches, which use no model: how far would random moves or plain DFS get?

A checker refuses illegal moves and recognises a solution, so even random legal moves solve some
problems. A method's score says something about its model only where it beats these searches, which
run under the same checker.
"""

from collections.abc import Sequence
from random import Random
from statistics import fmean
from typing import Any

from aot_chain.effects import complete
from aot_chain.tasks.base import BaseTask, Scored

MAX_PROBLEMS = 100
MAX_NODES = 2000
TRIES = 20
"""The number of random searches of each problem."""


def nodes_to_solve(task: BaseTask[Any], problem: Any, rng: Random | None) -> int | None:
    """Return how many nodes a depth-first search with no model visits to solve a problem.

    It tries the moves in random order or, if `rng` is None, in the order that the task lists them.
    Returns None if it finds no solution within `MAX_NODES`.
    """
    checker = task.checker(problem, strict=True)
    for line in task.blind_search(problem, rng) or ():
        if complete(checker.judge(line)).action == "finish":
            return checker.tree.visited
        if checker.tree.visited >= MAX_NODES:
            break
    return None


def run(task: Scored[Any], problems: Sequence[Any]) -> dict[str, Any]:
    """Run the control searches on the first `MAX_PROBLEMS` problems, and return their node counts.

    `dfs` has a count for each problem, and `random` has a list of `TRIES` counts for each. A count
    is None if that search failed. Both lists are empty if the task cannot list its moves.
    """
    if not isinstance(task, BaseTask) or task.blind_search(problems[0], None) is None:
        return {"dfs": [], "random": []}
    rng = Random(0)
    problems = problems[:MAX_PROBLEMS]
    return {
        "dfs": [nodes_to_solve(task, problem, None) for problem in problems],
        "random": [
            [nodes_to_solve(task, problem, rng) for _ in range(TRIES)] for problem in problems
        ],
    }


def chance(tries: Sequence[Sequence[int | None]], visited: Sequence[float]) -> tuple[float, float]:
    """Return two success rates of random moves that may visit as many nodes as a method did.

    For each problem, `tries` has the nodes that each random search needed (None if it failed), and
    `visited` has the nodes that the method visited.

    The first rate limits the random searches of each problem to the method's count on that problem.
    That is unfair to them, because the method stops counting when it wins. So the second rate uses
    one limit for all problems: the lowest at which they visit as many nodes on average.
    """
    needed = [[nodes or MAX_NODES + 1 for nodes in row] for row in tries]
    rate_by_problem = fmean(
        nodes <= limit for row, limit in zip(needed, visited, strict=True) for nodes in row
    )
    all_needed = [nodes for row in needed for nodes in row]
    average = fmean(visited)
    shared_limit = MAX_NODES
    for limit in range(MAX_NODES):
        if fmean(min(nodes, limit) for nodes in all_needed) >= average:
            shared_limit = limit
            break
    return rate_by_problem, fmean(nodes <= shared_limit for nodes in all_needed)
