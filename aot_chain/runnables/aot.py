"""`AoTRunnable`: the Algorithm of Thoughts method, as a LangChain Runnable."""

import warnings
from functools import partial
from typing import Any, ClassVar, Unpack

from aot_chain.effects import Program, Run
from aot_chain.plans.checker import PlanChecker
from aot_chain.plans.step_by_step import PlanSearch
from aot_chain.plans.strategy import begins_with_steps, depends_on_size
from aot_chain.plans.tree import PlanProblem
from aot_chain.result import Result
from aot_chain.runnables.inputs import ParsedInput
from aot_chain.runnables.method import Method, TaskLike
from aot_chain.runnables.settings import MethodSettings, ModelLike
from aot_chain.search.checker import Checker
from aot_chain.search.lines import LineSearch, UncheckedSearch
from aot_chain.search.prediction import SearchKind, try_weighted
from aot_chain.search.prompt import Length, Prompt, Resume, SearchOrder, Style
from aot_chain.search.session import Budget, Session
from aot_chain.search.signals import emit
from aot_chain.tasks.plan import PlanTask


class SearchSettings(MethodSettings, total=False):
    """The keyword arguments that `AoTRunnable` takes beyond those of every method."""

    search: SearchKind | SearchOrder
    length: Length
    prefill: bool | None
    resume: Resume


class AoTRunnable(Method):
    """A Runnable that solves a task's problems with Algorithm of Thoughts.

    The prompt shows the model worked searches, including dead ends and backtracking, so that the
    model carries out a search of its own within one reply. By default, each line of the reply is
    checked as it streams. On a local model, a crossword is searched by code instead: see `search`.

    The input is a problem, a list of chat messages or a `Request`. The output is an `AIMessage`,
    which `AoTOutputParser` turns into a `Result`. The baseline methods, such as `CoTRunnable`, have
    the same input and output, and also take `task`, `llm`, `budget`, `shots`, `temperature`,
    `wording` and `name`.

    Args:
        task: The kind of problem to solve. Give the name of a built-in task such as `game24`, a
            `Task`, a `SearchTask`, or the path of a task file.
        llm: A LangChain chat model, or a model string such as `openai:gpt-4o`. None selects the
            default model, which the environment variable `AOT_MODEL` can set.
        checked: Whether to check each line as it streams. If the search goes wrong, it is resumed
            from the valid lines. False follows the paper: one reply, taken as it is written.
        budget: The limits on calls, tokens and time for one problem.
        shots: The number of worked examples in the prompt. The default is five, or none for a
            model that `aot-chain train` has tuned. The weighted search shows all of its sixteen
            one-line examples by default.
        temperature: The sampling temperature. None means greedy decoding. A chat model that was
            created with a temperature above 0 keeps its own.
        search: How the search is done. With `in_context`, the paper's method, the model searches
            in its own reply. With `weighted`, code fills a crossword from the model's token
            probabilities. `auto` chooses `weighted` for a checked crossword on a `gguf:` or `hf:`
            model or on your own server, and otherwise `in_context`. `dfs`, `bfs` and `random` mean
            `in_context`, and also set the search order that generated examples show. The default
            order is `dfs`.
        length: How many dead ends the generated examples show: `short`, `standard` or `long`.
        prefill: Whether the server can continue a partly written assistant message at the end of
            the prompt. None detects this automatically.
        resume: How a plan is searched. `notes` lets the model write freely, and tells it about each
            mistake. `steps` asks for one step in each call. `auto` uses `steps` for a `gguf:` or
            `hf:` model, for a tiny one on your own server, and once a model fails under `notes`.
        wording: Replacements for any of the library's prompt templates and feedback notes. Give a
            mapping from a template's name to your text, or the path of a TOML file of them.
        name: The name of this Runnable in LangChain traces.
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
        has_default_style = self._order == "dfs" and self.length == "standard"
        if not has_default_style and not self.definition.has_styles:
            raise ValueError(
                f"the examples of {self.definition.name} have no other search= or length=, "
                "because they are not generated: leave both arguments out"
            )
        if self.resume == "steps" and not (checked and isinstance(self.definition, PlanTask)):
            raise ValueError(
                'resume="steps" needs checked=True, and your own task: '
                "a Task, a SearchTask or a task file"
            )

    @property
    def _order(self) -> SearchOrder:
        """The order of search that the worked examples show."""
        if self.search == "bfs" or self.search == "random":
            return self.search
        return "dfs"

    def _recorded_settings(self) -> dict[str, Any]:
        """Return the settings that identify a recording, omitting `search` unless it sets an order.

        A recording that was made before the weighted search existed then still replays with
        `search="in_context"`.
        """
        settings = super()._recorded_settings()
        if self._order == "dfs":
            settings.pop("search", None)
        return settings

    def _search(self, session: Session, prompt: Prompt, checker: Checker) -> LineSearch:
        """Return the object that sends `prompt` to the model and feeds the reply to `checker`.

        With `checked=False` it takes one reply as it is written. Otherwise it resumes the search
        after a refused line, in the way that `resume` sets if the task is a plan.
        """
        if self.checked and isinstance(checker, PlanChecker):
            return PlanSearch(session, prompt, checker, self.temperature, self.resume)
        kind = LineSearch if self.checked else UncheckedSearch
        return kind(session, prompt, checker, self.temperature)

    def _read(self, given: Any) -> ParsedInput:
        asked = super()._read(given)
        if isinstance(asked.problem, PlanProblem):
            asked.problem.continues_given_steps = self.checked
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
        # If preparation ran out of tokens, the search can still use what was proposed so far.
        if not failure or failure.code == "out_of_tokens":
            if self._searches_a_plan() and depends_on_size(session, problem, self.resume):
                yield from session.probe_size()
            shots = self._shots(session)
            tuned = session.traits.tuned
            is_step_by_step = self.checked and begins_with_steps(session, self.resume)
            style = Style(shots, self._order, self.length, tuned, self.checked, is_step_by_step)
            # Building the prompt is an effect, because writing examples may run the user's code.
            prompt = yield Run(partial(task.prompt, problem, style))
            failure = yield from self._search(session, prompt, checker).run()
        yield from emit(session, checker.tree)
        return task.result(problem, checker, failure)
