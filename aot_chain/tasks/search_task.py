"""`SearchTask`: a task whose legal moves can be listed.

Listing the moves has two uses. `Moves` turns the list into rules, which refuse any step that is not
in it. And code can solve small requests without a model, so the task can generate its own worked
examples, training data and test problems: it draws a random request, finds a shortest plan, and has
`tracer.py` write that plan out as a search.
"""

import re
import zlib
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from random import Random
from typing import Any

from pydantic import BaseModel

from aot_chain import templates
from aot_chain.checks.rules import Accept, AcceptMove, Refuse
from aot_chain.checks.snapshots import Snapshot, Unchanging, own_copy
from aot_chain.notations import quoting
from aot_chain.plans.step_formats import MoveSteps, Step
from aot_chain.plans.tree import PlanProblem, RuleSet
from aot_chain.search.prompt import Prompt, Style
from aot_chain.tasks.examples import Worked
from aot_chain.tasks.plan import PlanTask
from aot_chain.tasks.tracer import Path, Space
from aot_chain.text import plain

_SPLIT_BY_REMAINDER = {0: "test", 1: "validation"}
"""A request's split, from its hash modulo 10. The other eight remainders mean `train`."""
_HELD_OUT_SIZE = 100
"""The maximum number of problems in the validation split, and in the test split."""
_MAX_FAILED_DRAWS = 499
"""Drawing stops after this many draws in a row have given no usable request."""


@dataclass(frozen=True, eq=False)
class _Route(Unchanging):
    """A request, and every state that its plan has visited, from the first to the current."""

    request: Snapshot[Any]
    states: tuple[Hashable, ...]


def _normalized(move: str) -> str:
    """Return a move's name without differences of markup, case, spacing or a final full stop."""
    return " ".join(plain(move).casefold().split()).rstrip(".")


def _match_move(text: str, legal: Collection[str]) -> str | None:
    """Return the name of the legal move that a model's text means, or None if there is none.

    The text may be spelt loosely, or end in a remark, as in "Put 1 on 2 (done)".
    """
    by_spelling = {_normalized(move): move for move in legal}
    if text in legal:
        return text
    without_remark = re.split(r" \(| - | #", text)[0]
    for spelling in (text, without_remark):
        if move := by_spelling.get(_normalized(spelling)):
            return move
    return None


def _split_of(request_text: str) -> str:
    return _SPLIT_BY_REMAINDER.get(zlib.crc32(request_text.encode()) % 10, "train")


@dataclass(frozen=True)
class Moves:
    """The `Rules` of a `SearchTask`, which accept a step only if it names a legal move.

    Their state is the whole route so far, so that a move back to an earlier state can be detected.
    """

    first: Callable[[Any], Hashable]
    moves: Callable[[Any], Any]
    goal: Callable[[Any, Any], bool]
    describe: Callable[[Any], str]

    def start(self, request: Any) -> _Route:
        return _Route(Snapshot(request), (self.first(request),))

    def apply(self, route: _Route, text: str) -> Accept[_Route] | Refuse:
        legal = dict(self.moves(route.states[-1]))
        move = _match_move(text, legal)
        if not move:
            return Refuse(templates.text("plan_illegal_move"))
        longer = _Route(route.request, (*route.states, legal[move]))
        return AcceptMove(longer, name=move, loops=legal[move] in route.states)

    def done(self, route: _Route) -> bool:
        return bool(self.goal(route.states[-1], route.request.copy()))

    def show(self, route: _Route) -> str:
        return " ".join(self.describe(route.states[-1]).split())


class SearchTask(PlanTask):
    """A task in which your code lists the legal moves, and a model searches for the goal.

    Use it for puzzles and other state spaces. The model writes one move a line, and illegal moves
    are refused. The answer is the list of the moves' names. To solve a request, pass the task to
    `AoTRunnable` or another method.

    Args:
        instruction: Text that tells the model what goal to reach, and how to write a move.
        start: A function `start(request)` that returns the first state. States must be hashable.
        moves: A function `moves(state)` that returns the name of each legal move with the state
            that it leads to, as a mapping or as pairs.
        goal: A function `goal(state, request)` that returns whether a state solves the request.
        draw: A function `draw(rng)` that returns a random request, given a `random.Random`. With
            it, the task generates its own worked examples, training data and benchmark problems.
        show: A function `show(state)` that returns a state as text for the model.
        input: A pydantic model class for the request. Without it, a request is text or JSON data.
        name: The name that identifies the task in results and recordings, and when it is a tool.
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
        rule_set = RuleSet(
            MoveSteps(str), rules, proves=True, open_ended=False, has_state_lines=True
        )
        super().__init__(instruction, input, name, rule_set)
        self.has_styles = draw is not None
        self.start = start
        self.moves = moves
        self.goal = goal
        self.draw = draw
        self.show = show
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

    def _draw_solved(self, split: str, rng: Random) -> Iterator[tuple[PlanProblem, Path]]:
        """Yield distinct random requests of one split, each with a shortest solution.

        A hash of a request's text assigns it to `train`, `validation` or `test`, in the ratio
        8:1:1. Requests that need no move, or that a bounded search cannot solve, are skipped.
        """
        if self.draw is None:
            raise ValueError(
                f"{self.name} has no draw=, so it cannot generate requests: "
                "give SearchTask a function that returns a random request"
            )
        seen: set[str] = set()
        failed_draws = 0
        while failed_draws < _MAX_FAILED_DRAWS:
            failed_draws += 1  # Reset below if the request is usable.
            problem = self.problem(self.draw(rng))
            text = quoting.request(problem.data, compact=True)
            if text in seen or _split_of(text) != split:
                continue
            seen.add(text)
            space = self._space(problem)
            if solution := space.shortest(space.start):
                failed_draws = 0
                yield problem, solution
        if not seen or split == "train":
            raise ValueError(
                f"draw gave too few {split} requests that a small search can solve: "
                "make it return more varied requests, or easier ones"
            )

    def _write_example(
        self, problem: PlanProblem, solution: Path, style: Style, dead_ends: int, rng: Random
    ) -> Worked:
        """Write a known solution out as a worked search, with wrong turns added, for a prompt.

        `style.search` sets the kind of wrong turn, and `dead_ends` scales their number.
        """
        space = self._space(problem)
        lines = space.trace(solution, style.search, dead_ends, rng)
        steps = [Step(move, move, move) for move, _ in solution]
        visited = [space.start, *(state for _, state in solution)]
        states = [space.show(state) for state in visited]
        return Worked(problem.data, "\n".join(lines), steps, states)

    def worked(self, problem: PlanProblem, style: Style) -> Sequence[Worked]:
        """Return `style.shots` worked searches of random requests, or none without `draw`.

        They are cached for each style and set of prompt templates. One spare example is generated,
        and replaces any example whose request is the same as that of `problem`.
        """
        if not style.shots or self.draw is None:
            return ()
        key = (style, templates.current())
        if key not in self._examples:
            rng = Random(0)
            drawn = list(islice(self._draw_solved("train", rng), style.shots + 1))
            self._examples[key] = [
                self._write_example(example, solution, style, style.dead_ends(index), rng)
                for index, (example, solution) in enumerate(drawn)
            ]
        *examples, spare = self._examples[key]
        return [spare if example.data == problem.data else example for example in examples]

    def lesson(self, method: str, rng: Random) -> Prompt:
        problem, solution = next(self._draw_solved("train", rng))
        dead_ends = rng.choice((0, 0, 0, 1))
        worked = self._write_example(problem, solution, Style(), dead_ends, rng)
        return self.prompt(problem, Style(shots=0, tuned=True)).then(("assistant", worked.search))

    def held_out(self, split: str) -> Sequence[Any]:
        drawn = self._draw_solved(split, Random(split))
        return [problem for problem, _ in islice(drawn, _HELD_OUT_SIZE)]

    def blind_search(self, problem: Any, rng: Random | None) -> Iterator[str]:
        return self._space(problem).blind(rng)
