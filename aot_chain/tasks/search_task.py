"""`SearchTask`: a task whose moves can be listed, so that its examples can be generated."""

import re
import zlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from random import Random
from typing import Any

from pydantic import BaseModel

from aot_chain import templates
from aot_chain.checks.plans import PlanProblem, RuleSet
from aot_chain.checks.rules import Accept, AcceptMove, Refuse
from aot_chain.checks.snapshots import Snapshot, Unchanging, own_copy
from aot_chain.checks.steps import MoveSteps, Step
from aot_chain.notations import quoting
from aot_chain.search.prompt import Prompt, Style
from aot_chain.tasks.examples import Worked
from aot_chain.tasks.plan import PlanTask
from aot_chain.tasks.tracer import Path, Space
from aot_chain.text import plain

_SPLITS = {0: "test", 1: "validation"}
_HELD_OUT = 100
_MAX_MISSES = 500


@dataclass(frozen=True, eq=False)
class _Route(Unchanging):
    request: Snapshot[Any]
    states: tuple[Hashable, ...]


def _loosely(move: str) -> str:
    return " ".join(plain(move).casefold().split()).rstrip(".")


@dataclass(frozen=True)
class Moves:
    """The state is the route so far, so that a loop can be seen."""

    first: Callable[[Any], Hashable]
    moves: Callable[[Any], Any]
    goal: Callable[[Any, Any], bool]
    describe: Callable[[Any], str]

    def start(self, request: Any) -> _Route:
        return _Route(Snapshot(request), (self.first(request),))

    def apply(self, route: _Route, text: str) -> Accept[_Route] | Refuse:
        legal = dict(self.moves(route.states[-1]))
        spellings = {_loosely(move): move for move in legal}
        without_remark = re.split(r" \(| - | #", text)[0]
        guesses = (spellings.get(_loosely(words)) for words in (text, without_remark))
        if not (move := text if text in legal else next(filter(None, guesses), None)):
            return Refuse(templates.text("plan_illegal_move"))
        longer = _Route(route.request, (*route.states, legal[move]))
        return AcceptMove(longer, name=move, loops=legal[move] in route.states)

    def done(self, route: _Route) -> bool:
        return bool(self.goal(route.states[-1], route.request.copy()))

    def show(self, route: _Route) -> str:
        return " ".join(self.describe(route.states[-1]).split())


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
        rule_set = RuleSet(MoveSteps(str), rules, proves=True, open_ended=False, restates=True)
        super().__init__(instruction, input, name, rule_set)
        self.has_styles = draw is not None
        self.start, self.moves, self.goal, self.draw, self.show = start, moves, goal, draw, show
        self._examples: dict[tuple[Style, templates.Wording], list[Worked]] = {}

    def _space(self, problem: PlanProblem) -> Space:
        return Space(
            self.start(own_copy(problem.request)),
            lambda state: dict(self.moves(state)),
            lambda state: self.goal(state, problem.request),
            lambda state: " ".join(self.show(state).split()),
        )

    def functions(self) -> Sequence[object]:
        return self.start, self.moves, self.goal

    def _solvable(self, split: str, rng: Random) -> Iterator[tuple[PlanProblem, Path]]:
        """Distinct requests of one split. A request's text decides its split: 8 to 1 to 1."""
        if self.draw is None:
            raise ValueError(f"{self.name} has no draw=, so it cannot make up requests")
        seen, misses = set(), 0
        while (misses := misses + 1) < _MAX_MISSES:
            problem = self.problem(self.draw(rng))
            text = quoting.request(problem.data, compact=True)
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
        self, problem: PlanProblem, solution: Path, style: Style, dead_ends: int, rng: Random
    ) -> Worked:
        space = self._space(problem)
        lines = space.trace(solution, style.search, dead_ends, rng)
        steps = [Step(move, move, move) for move, _ in solution]
        states = [space.show(state) for state in (space.start, *(state for _, state in solution))]
        return Worked(problem.data, "\n".join(lines), steps, states)

    def worked(self, problem: PlanProblem, style: Style) -> Sequence[Worked]:
        if not style.shots or self.draw is None:
            return ()
        if (key := (style, templates.current())) not in self._examples:
            rng = Random(0)
            drawn = enumerate(list(islice(self._solvable("train", rng), style.shots + 1)))
            self._examples[key] = [
                self._write(*d, style, style.dead_ends(n), rng) for n, d in drawn
            ]
        *examples, spare = self._examples[key]
        return [spare if example.data == problem.data else example for example in examples]

    def lesson(self, method: str, rng: Random) -> Prompt:
        problem, solution = next(self._solvable("train", rng))
        worked = self._write(problem, solution, Style(), rng.choice((0, 0, 0, 1)), rng)
        return self.prompt(problem, Style(shots=0, tuned=True)).then(("assistant", worked.search))

    def held_out(self, split: str) -> Sequence[Any]:
        return [problem for problem, _ in islice(self._solvable(split, Random(split)), _HELD_OUT)]

    def blind_search(self, problem: Any, rng: Random | None) -> Iterator[str]:
        return self._space(problem).blind(rng)
