"""`SearchTask`: a task whose moves can be listed, so that its examples can be generated."""

import zlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from random import Random
from typing import Any

from pydantic import BaseModel

from aot_chain import templates
from aot_chain.calls.prompt import Prompt, Style
from aot_chain.plans import quoting
from aot_chain.plans.adapters import Moves
from aot_chain.plans.examples import Worked
from aot_chain.plans.machine import Case, Machine
from aot_chain.plans.plan import PlanTask
from aot_chain.plans.steps import Step, TextSteps
from aot_chain.plans.tracer import Path, Space
from aot_chain.plans.user_code import own_copy

_SPLITS = {0: "test", 1: "validation"}
_HELD_OUT = 100
_MAX_MISSES = 500


class SearchTask(PlanTask):
    """A state space whose moves can be listed. The answer is the list of moves.

    Args:
        instruction: What to reach, and how a move is written.
        start: `start(request)` gives the first state, which must be hashable.
        moves: `moves(state)` gives each legal move's name with the state that it leads to.
        goal: `goal(state, request)` says whether the search is over.
        draw: `draw(rng)` makes up a request. With it we write examples and training data.
        show: `show(state)` writes a state.
        input: A pydantic model for the request.
        name: For results, tools and recordings.
    """

    lesson_shares = {"aot": 1.0}

    def __init__(
        self,
        instruction: str,
        *,
        start: Callable[[Any], Hashable],
        moves: Callable[[Any], Mapping[str, Any] | Iterable[tuple[str, Any]]],
        goal: Callable[[Any, Any], bool],
        draw: Callable[[Random], Any] | None = None,
        show: Callable[[Any], str] = str,
        input: type[BaseModel] | None = None,
        name: str = "search_task",
    ) -> None:
        rules = Moves(start, moves, goal, show)
        machine = Machine(TextSteps(), rules, proves=True, open_ended=False, restates=True)
        super().__init__(instruction, input, name, machine)
        self.has_styles = draw is not None
        self.start, self.moves, self.goal, self.draw, self.show = start, moves, goal, draw, show
        self._examples: dict[tuple[Style, templates.Wording], list[Worked]] = {}

    def _space(self, case: Case) -> Space:
        return Space(
            self.start(own_copy(case.request)),
            lambda state: dict(self.moves(state)),
            lambda state: self.goal(state, case.request),
            lambda state: " ".join(self.show(state).split()),
        )

    def functions(self) -> Sequence[object]:
        return self.start, self.moves, self.goal

    def _solvable(self, split: str, rng: Random) -> Iterator[tuple[Case, Path]]:
        """Distinct requests of one split. A request's text decides its split: 8 to 1 to 1."""
        if self.draw is None:
            raise ValueError(f"{self.name} has no draw=, so it cannot make up requests")
        seen, misses = set(), 0
        while (misses := misses + 1) < _MAX_MISSES:
            case = self.problem(self.draw(rng))
            text = quoting.request(case.data, compact=True)
            if text in seen or _SPLITS.get(zlib.crc32(text.encode()) % 10, "train") != split:
                continue
            seen.add(text)
            space = self._space(case)
            if solution := space.shortest(space.start):
                misses = 0
                yield case, solution
        if not seen or split == "train":
            raise ValueError(f"draw gave too few {split} requests that a small search can solve")

    def _write(
        self, case: Case, solution: Path, style: Style, dead_ends: int, rng: Random
    ) -> Worked:
        space = self._space(case)
        lines = space.trace(solution, style.search, dead_ends, rng)
        steps = [Step(move, move, move) for move, _ in solution]
        states = [space.show(state) for state in (space.start, *(state for _, state in solution))]
        return Worked(case.data, "\n".join(lines), steps, states)

    def worked(self, case: Case, style: Style) -> Sequence[Worked]:
        if not style.shots or self.draw is None:
            return ()
        if (key := (style, templates.current())) not in self._examples:
            rng = Random(0)
            drawn = enumerate(list(islice(self._solvable("train", rng), style.shots + 1)))
            self._examples[key] = [
                self._write(*d, style, style.dead_ends(n), rng) for n, d in drawn
            ]
        *examples, spare = self._examples[key]
        return [spare if example.data == case.data else example for example in examples]

    def lesson(self, method: str, rng: Random) -> Prompt:
        problem, solution = next(self._solvable("train", rng))
        worked = self._write(problem, solution, Style(), rng.choice((0, 0, 0, 1)), rng)
        return self.prompt(problem, Style(shots=0, tuned=True)).then(("assistant", worked.search))

    def held_out(self, split: str) -> Sequence[Any]:
        return [problem for problem, _ in islice(self._solvable(split, Random(split)), _HELD_OUT)]

    def blind_search(self, problem: Any, rng: Random | None) -> Iterator[str]:
        return self._space(problem).blind(rng)
