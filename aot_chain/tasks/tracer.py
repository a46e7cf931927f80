"""Worked searches for any state space, written by running a search."""

from collections import deque
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from random import Random
from typing import Any

from aot_chain import templates
from aot_chain.search.plans.notes import STATE
from aot_chain.search.prompt import SearchOrder

MAX_STATES = 50_000
_RESTATE_EVERY = 2
Path = list[tuple[str, Any]]  # Each move with the state that it leads to.


@dataclass
class Space:
    start: Hashable
    moves: Callable[[Any], Mapping[str, Any]]
    goal: Callable[[Any], bool]
    show: Callable[[Any], str]

    def shortest(self, origin: Hashable, limit: int | None = None) -> Path | None:
        """A shortest way to the goal, if there is one within `limit` moves and MAX_STATES."""
        queue: deque[tuple[Any, Path]] = deque([(origin, [])])
        seen = {origin}
        while queue and len(seen) < MAX_STATES:
            state, path = queue.popleft()
            if self.goal(state):
                return path
            for move, after in self.moves(state).items() if len(path) != limit else ():
                if after not in seen:
                    seen.add(after)
                    queue.append((after, [*path, (move, after)]))
        return None

    def trace(self, solution: Path, search: SearchOrder, dead_ends: int, rng: Random) -> list[str]:
        """The state is restated at intervals and after each return, as in AoT+."""
        lines = [STATE + self.show(self.start)]
        if search == "random":
            for _ in range(dead_ends):
                lines += self._guess(len(solution), rng)
        detours = set(rng.sample(range(len(solution)), min(dead_ends, len(solution))))
        states = [self.start, *(state for _, state in solution)]
        for at, (move, state) in enumerate(solution):
            wrong = self._wrong_turns(states[: at + 1], len(solution) - at, rng)
            count = {"dfs": at in detours, "bfs": 1 + dead_ends, "random": 0}[search]
            for _, (other, after) in zip(range(count), wrong, strict=False):
                lines += [f"{at + 1}. {other}", STATE + self.show(after)]
                remark = "plan_example_no_closer" if search == "dfs" else "plan_example_or_else"
                lines.append(templates.text(remark))
            lines.append(f"{at + 1}. {move}")
            if at + 1 < len(solution) and (count or (at + 1) % _RESTATE_EVERY == 0):
                lines.append(STATE + self.show(state))
        return lines

    def _wrong_turns(
        self, route: list[Any], distance: int, rng: Random
    ) -> Iterator[tuple[str, Any]]:
        """Moves from the end of a route that bring the goal no nearer."""
        options = [item for item in self.moves(route[-1]).items() if item[1] not in route]
        rng.shuffle(options)
        return (item for item in options if self.shortest(item[1], distance - 1) is None)

    def _guess(self, length: int, rng: Random) -> list[str]:
        """A whole plan of random moves that misses the goal."""
        route, lines = [self.start], []
        for number in range(1, length + 1):
            moves = self.moves(route[-1]).items()
            if not (options := [(m, s) for m, s in moves if s not in route and not self.goal(s)]):
                break
            move, state = rng.choice(options)
            route.append(state)
            lines.append(f"{number}. {move}")
        return [*lines, STATE + self.show(route[-1]), templates.text("plan_example_missed")]

    def blind(self, rng: Random | None) -> Iterator[str]:
        """Every legal move to a new state, depth first."""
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
