"""Algorithm of Thoughts."""

import warnings
from functools import partial
from typing import Any, ClassVar, Unpack

from aot_chain.checks.plans import PlanProblem
from aot_chain.effects import Program, Run
from aot_chain.result import Result
from aot_chain.runnables.inputs import Asked
from aot_chain.runnables.method import Method, TaskLike
from aot_chain.runnables.settings import MethodSettings, ModelLike
from aot_chain.search.checker import Checker
from aot_chain.search.lines import LineSearch, UncheckedSearch
from aot_chain.search.plans.checker import PlanChecker
from aot_chain.search.plans.stepwise import PlanSearch, leads_at_once
from aot_chain.search.prediction import SearchKind, try_weighted
from aot_chain.search.prompt import Length, Prompt, Resume, SearchOrder, Style
from aot_chain.search.session import Budget, Session
from aot_chain.search.signals import emit
from aot_chain.tasks.plan import PlanTask


class SearchSettings(MethodSettings, total=False):
    search: SearchKind | SearchOrder
    length: Length
    prefill: bool | None
    resume: Resume


class AoTRunnable(Method):
    """Shows a model worked searches, so that it searches by itself in one generation.

    On a local model, a crossword is searched by code instead: see `search`.

    Every method takes `task`, `llm`, `budget`, `shots`, `temperature`, `wording` and `name`.
    Its input is a problem, messages or a `Request`, and its output an `AIMessage` for a parser.

    Args:
        task: A built-in task's name, a `Task`, a `SearchTask`, or the path of a task file.
        llm: A chat model or a model string. None takes the default model.
        checked: Check each line as it streams, and resume a broken search from the lines that
            were kept. False is the paper's protocol: one reply, taken as written.
        budget: The limits for one problem.
        shots: Worked examples in the prompt: five by default, none for a model tuned on our traces.
            The weighted search shows all of its sixteen one-line examples by default.
        temperature: None is greedy. A model that was built with a temperature above 0 keeps it.
        search: Who searches. With `in_context`, the paper's method, the model searches in its own
            text. With `weighted`, code fills a crossword from the model's token probabilities.
            `auto` is `weighted` for a checked crossword on a `gguf:` or `hf:` model or on your own
            server, and otherwise `in_context`. `dfs`, `bfs` and `random` are `in_context`, and set
            the order of search that generated examples show. The default order is `dfs`.
        length: How many dead ends those examples show: `short`, `standard` or `long`.
        prefill: Whether the server continues a trailing assistant message. None finds out.
        resume: How to go on with a plan. `notes` tells the model what was wrong, and lets it write
            freely. `steps` asks for one step a call. `auto` moves from one to the other when
            the model stumbles.
        wording: Your own text for any of our templates and notes, by name, or a TOML file of them.
        name: The name in traces.
    """

    method: ClassVar[str] = "aot"
    default_budget: ClassVar[Budget] = Budget(queries=8, output_tokens=16_000, seconds=600)

    checked: bool = True
    search: SearchKind | SearchOrder = "auto"
    length: Length = "standard"
    prefill: bool | None = None
    resume: Resume = "auto"

    def __init__(
        self,
        task: TaskLike,
        llm: ModelLike = None,
        checked: bool = True,
        budget: Budget = Budget(),
        **settings: Unpack[SearchSettings],
    ) -> None:
        super().__init__(task, llm, checked=checked, budget=budget, **settings)
        if self.search == "weighted" and not (checked and self.definition.has_weighted_search):
            raise ValueError('search="weighted" is for crosswords, and needs checked=True')
        if (self._order, self.length) != ("dfs", "standard") and not self.definition.has_styles:
            raise ValueError(
                f"the examples of {self.definition.name} have no other search= or length="
            )
        if self.resume == "steps" and not (checked and isinstance(self.definition, PlanTask)):
            raise ValueError('resume="steps" is for a checked search of your own task')

    @property
    def _order(self) -> SearchOrder:
        """The order of search that the worked examples show."""
        if self.search == "bfs" or self.search == "random":
            return self.search
        return "dfs"

    def _recorded_settings(self) -> dict[str, Any]:
        """Leave the kind of search out, so that older recordings replay with `in_context` set."""
        settings = super()._recorded_settings()
        if self._order == "dfs":
            settings.pop("search", None)
        return settings

    def _search(self, session: Session, prompt: Prompt, checker: Checker) -> LineSearch:
        if self.checked and isinstance(checker, PlanChecker):
            return PlanSearch(session, prompt, checker, self.temperature, self.resume)
        kind = LineSearch if self.checked else UncheckedSearch
        return kind(session, prompt, checker, self.temperature)

    def _read(self, given: Any) -> Asked:
        asked = super()._read(given)
        if isinstance(asked.problem, PlanProblem):
            asked.problem.goes_on = self.checked
        return asked

    def _wants(self) -> tuple[str, bool | None]:
        return self.definition.name, self.prefill

    def _searches_a_plan(self) -> bool:
        return self.checked and isinstance(self.definition, PlanTask)

    def typical_queries(self) -> int:
        return 2 if self.checked else 1

    def solve(self, session: Session, problem: Any) -> Program[Result]:
        if self.checked and self.definition.has_weighted_search:
            weighted = partial(self._search_by_weights, session, problem)
            if result := (yield from try_weighted(session, self.search, weighted)):
                return result
        return (yield from self._search_in_context(session, problem))

    def _search_by_weights(self, session: Session, problem: Any) -> Program[Result]:
        if self.temperature:
            warnings.warn(
                "the weighted search draws no samples, so it ignores temperature", stacklevel=2
            )
        return self.definition.search_by_weights(session, problem, self.shots)

    def _search_in_context(self, session: Session, problem: Any) -> Program[Result]:
        task = self.definition
        problem, failure = yield from task.prepare(session, problem)
        checker = task.checker(problem, strict=self.checked)
        if not failure or failure.code == "out_of_tokens":  # Fewer proposals are no obstacle.
            shots, tuned = self._shots(session), session.traits.tuned
            led = self.checked and self.resume != "notes" and leads_at_once(session)
            style = Style(shots, self._order, self.length, tuned, self.checked, led)
            prompt = yield Run(partial(task.prompt, problem, style))  # It may run a user's code.
            failure = yield from self._search(session, prompt, checker).run()
        yield from emit(session, checker.tree)
        return task.result(problem, checker, failure)
