"""`SearchTask`: a task whose moves can be listed, so that its examples can be generated."""

import re
import zlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from random import Random
from typing import Any

from pydantic import BaseModel

from aot_chain.calls.effects import Program, at_once
from aot_chain.calls.prompt import Prompt, Style
from aot_chain.plans.checker import Step
from aot_chain.plans.plan import PlanTask, Worked
from aot_chain.plans.tracer import Path, Space
from aot_chain.text import plain

_SPLITS = {0: "test", 1: "validation"}
_HELD_OUT = 100
_MAX_MISSES = 500


def _key(move: str) -> str:
    return " ".join(plain(move).casefold().split()).rstrip(".")


class SearchTask(PlanTask):
    """A state space. The answer is the list of moves.

    `start(request)` gives the first state, which must be hashable; `moves(state)` gives each legal
    move's name with the state that it leads to; `goal(state, request)` says whether it is reached.
    `draw(rng)` makes up a request, for examples and training. `show(state)` writes a state.
    """

    proves = True
    has_styles = True
    lesson_shares = {"aot": 1.0}
    step_form = 'the move. Now and then, restate where things stand on a line that begins "State:".'

    def __init__(
        self,
        instruction: str,
        *,
        start: Callable[[Any], Hashable],
        moves: Callable[[Any], Mapping[str, Any] | Iterable[tuple[str, Any]]],
        goal: Callable[[Any, Any], bool],
        draw: Callable[[Random], Any],
        show: Callable[[Any], str] = str,
        input: type[BaseModel] | None = None,
        name: str = "search_task",
    ) -> None:
        super().__init__(instruction, input, name)
        self.start, self.moves, self.goal, self.draw, self.show = start, moves, goal, draw, show
        self._examples: dict[Style, list[Worked]] = {}

    def _space(self, problem: Any) -> Space:
        return Space(
            self.start(problem),
            lambda state: dict(self.moves(state)),
            lambda state: self.goal(state, problem),
            lambda state: " ".join(self.show(state).split()),
        )

    def _route(self, problem: Any, steps: Sequence[Step]) -> list[Any]:
        return [self.start(problem), *(step.value for step in steps)]

    def advance(self, problem: Any, steps: Sequence[Step], text: str) -> Program[Step | str]:
        legal = dict(self.moves(self._route(problem, steps)[-1]))
        loosely = {_key(move): move for move in legal}
        without_remark = re.split(r" \(| - | #", text)[0]
        move = (
            text if text in legal else loosely.get(_key(text)) or loosely.get(_key(without_remark))
        )
        return at_once(Step(move, move, legal[move]) if move else "that move is not legal here")

    def revisits(self, problem: Any, steps: Sequence[Step], step: Step) -> bool:
        return step.value in self._route(problem, steps)

    def functions(self) -> Sequence[object]:
        return self.start, self.moves, self.goal

    def finished(self, problem: Any, steps: Sequence[Step]) -> Program[bool | None]:
        return at_once(bool(self.goal(self._route(problem, steps)[-1], problem)))

    def situation(self, problem: Any, steps: Sequence[Step]) -> str:
        return self._space(problem).show(self._route(problem, steps)[-1])

    def _solvable(self, split: str, rng: Random) -> Iterator[tuple[Any, Path]]:
        """Distinct requests of one split. A request's text decides its split: 8 to 1 to 1."""
        seen, misses = set(), 0
        while (misses := misses + 1) < _MAX_MISSES:
            problem = self.problem(self.draw(rng))
            text = self.request(problem)
            if text in seen or _SPLITS.get(zlib.crc32(text.encode()) % 10, "train") != split:
                continue
            seen.add(text)
            space = self._space(problem)
            if solution := space.shortest(space.start):
                misses = 0
                yield problem, solution
        if not seen or split == "train":
            raise ValueError(f"draw gave too few {split} requests that a small search can solve")

    def _write(
        self, problem: Any, solution: Path, style: Style, dead_ends: int, rng: Random
    ) -> Worked:
        lines = self._space(problem).trace(solution, style.search, dead_ends, rng)
        steps = [Step(move, move, state) for move, state in solution]
        return Worked(problem, self.request(problem), "\n".join(lines), steps)

    def worked(self, problem: Any, style: Style) -> Sequence[Worked]:
        if not style.shots:
            return ()
        if style not in self._examples:
            rng = Random(0)
            drawn = enumerate(list(islice(self._solvable("train", rng), style.shots + 1)))
            self._examples[style] = [
                self._write(*d, style, style.dead_ends(n), rng) for n, d in drawn
            ]
        *examples, spare = self._examples[style]
        return [spare if e.request == self.request(problem) else e for e in examples]

    def lesson(self, method: str, rng: Random) -> Prompt:
        problem, solution = next(self._solvable("train", rng))
        worked = self._write(problem, solution, Style(), rng.choice((0, 0, 0, 1)), rng)
        return self.prompt(problem, Style(shots=0)).then(("assistant", worked.search))

    def held_out(self, split: str) -> Sequence[Any]:
        return [problem for problem, _ in islice(self._solvable(split, Random(split)), _HELD_OUT)]

    def blind_search(self, problem: Any, rng: Random | None) -> Iterator[str]:
        return self._space(problem).blind(rng)
