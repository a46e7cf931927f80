"""Generating worked searches for any state space.

A prompt for Algorithm of Thoughts needs examples that show wrong turns and how to recover from
them. A real search is far too long to show. So we first find a shortest solution in code, and then
write it out with a few wrong turns added. A wrong turn is a legal move that brings the goal no
closer, which is verified by another search.

This is a depth-first example with one wrong turn, where the goal is the single stack `3 2 1`:

    State: 1 2 | 3
    1. put 3 on 2
    State: 1 2 3
    That is no closer, so back up.
    1. put 2 on 3
    State: 1 | 3 2
    2. put 1 on 2

A breadth-first example shows some alternatives before every move. A random example shows whole
plans of random moves that miss the goal, and then the solution.
"""

from collections import deque
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from random import Random
from typing import Any

from aot_chain import templates
from aot_chain.plans.notes import STATE
from aot_chain.search.prompt import SearchOrder

MAX_STATES = 50_000
"""A search gives up once it has seen this many states."""
_RESTATE_EVERY = 2
"""The number of moves between the lines of an example that restate the current state."""
Path = list[tuple[str, Any]]
"""A sequence of moves, each with the state that it leads to."""


@dataclass
class Space:
    """The state space of one request."""

    start: Hashable
    moves: Callable[[Any], Mapping[str, Any]]
    goal: Callable[[Any], bool]
    show: Callable[[Any], str]

    def shortest(self, origin: Hashable, limit: int | None = None) -> Path | None:
        """Return a shortest path from `origin` to the goal, found by breadth-first search.

        Returns None if no path is found within `limit` moves and `MAX_STATES` states.
        """
        queue: deque[tuple[Any, Path]] = deque([(origin, [])])
        seen = {origin}
        while queue and len(seen) < MAX_STATES:
            state, path = queue.popleft()
            if self.goal(state):
                return path
            if len(path) == limit:
                continue
            for move, after in self.moves(state).items():
                if after not in seen:
                    seen.add(after)
                    queue.append((after, [*path, (move, after)]))
        return None

    def trace(self, solution: Path, search: SearchOrder, dead_ends: int, rng: Random) -> list[str]:
        """Return the lines of a worked search that makes some wrong turns and ends in `solution`.

        With `search="dfs"`, up to `dead_ends` of the moves follow one wrong turn each. With "bfs",
        every move follows up to `dead_ends + 1` wrong turns. With "random", `dead_ends` failed
        plans come first. The state is restated at regular intervals and after each backtrack, as in
        the AoT+ method.
        """
        lines = [STATE + self.show(self.start)]
        if search == "random":
            for _ in range(dead_ends):
                lines += self._failed_guess(len(solution), rng)
        detours = set(rng.sample(range(len(solution)), min(dead_ends, len(solution))))
        states = [self.start, *(state for _, state in solution)]
        remark = "plan_example_no_closer" if search == "dfs" else "plan_example_or_else"
        for index, (move, state) in enumerate(solution):
            number = index + 1
            wrong_turns = self._wrong_turns(states[:number], len(solution) - index, rng)
            if search == "dfs":
                wanted = 1 if index in detours else 0
            elif search == "bfs":
                wanted = 1 + dead_ends
            else:
                wanted = 0
            for wrong_move, wrong_state in islice(wrong_turns, wanted):
                lines.append(f"{number}. {wrong_move}")
                lines.append(STATE + self.show(wrong_state))
                lines.append(templates.text(remark))
            lines.append(f"{number}. {move}")
            is_last = number == len(solution)
            if not is_last and (wanted or number % _RESTATE_EVERY == 0):
                lines.append(STATE + self.show(state))
        return lines

    def _wrong_turns(
        self, route: list[Any], distance: int, rng: Random
    ) -> Iterator[tuple[str, Any]]:
        """Return the moves from a route's last state that bring the goal no closer, shuffled.

        `distance` is the length of a shortest path from that state to the goal. Moves that return
        to a state of the route are left out.
        """
        moves = self.moves(route[-1]).items()
        options = [(move, state) for move, state in moves if state not in route]
        rng.shuffle(options)
        return (
            (move, state) for move, state in options if self.shortest(state, distance - 1) is None
        )

    def _failed_guess(self, length: int, rng: Random) -> list[str]:
        """Return the lines of a plan of up to `length` random moves that misses the goal."""
        route = [self.start]
        lines = []
        for number in range(1, length + 1):
            options = [
                (move, state)
                for move, state in self.moves(route[-1]).items()
                if state not in route and not self.goal(state)
            ]
            if not options:
                break
            move, state = rng.choice(options)
            route.append(state)
            lines.append(f"{number}. {move}")
        return [*lines, STATE + self.show(route[-1]), templates.text("plan_example_missed")]

    def blind(self, rng: Random | None) -> Iterator[str]:
        """Yield a numbered line for each move of a depth-first search that never revisits a state.

        Moves are tried in random order if `rng` is given, and otherwise in the order listed.
        """
        stack: list[tuple[int, str, Any]] = [(0, "", self.start)]
        seen: set[Hashable] = set()
        while stack and len(seen) < MAX_STATES:
            number, move, state = stack.pop()
            if state in seen:
                continue
            seen.add(state)
            if number:
                yield f"{number}. {move}"
            options = list(self.moves(state).items())
            options = rng.sample(options, len(options)) if rng else options[::-1]
            stack += [(number + 1, *option) for option in options]
