"""An experiment: the task, methods and problems of a comparison, validated before any call."""

import hashlib
import inspect
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any

from langchain_core.runnables import Runnable

from aot_chain.errors import InvalidProblem
from aot_chain.evaluation import datasets
from aot_chain.evaluation.chains import run_chain
from aot_chain.evaluation.columns import Choice
from aot_chain.evaluation.log import Key, Log
from aot_chain.evaluation.tables import Table
from aot_chain.lookup import get_task
from aot_chain.models.journal import Journal
from aot_chain.models.journaled import Journaled
from aot_chain.models.resolve import default_model, resolve
from aot_chain.result import Result
from aot_chain.runnables import catalog
from aot_chain.runnables.inputs import Parsed
from aot_chain.runnables.judge import CoherenceJudge
from aot_chain.runnables.method import Method
from aot_chain.runnables.parsers import AoTOutputParser
from aot_chain.runnables.settings import SAMPLING
from aot_chain.search.call import Tokens, Traits
from aot_chain.search.prompt import Prompt
from aot_chain.search.session import Budget
from aot_chain.tasks.base import Scored
from aot_chain.text import estimate_tokens

_DEFAULT_REPLY_TOKENS = 500
"""The estimated length of a reply, for a prompt that has no example replies to go by."""

Methods = str | Sequence[str] | Mapping[str, str | Runnable[Any, Any]]
Metrics = Mapping[str, Callable[[Result, Any], float]]


def _digest(parts: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(json.dumps(part, default=str, sort_keys=True).encode())
    return digest.hexdigest()[:16]


def _by_label(methods: Methods) -> dict[str, str | Runnable[Any, Any]]:
    """Return the methods as a dict from each label to a method's name or a Runnable.

    An empty collection gives the name "", which is later refused as an unknown method.
    """
    if not isinstance(methods, Mapping):
        names = methods.split(",") if isinstance(methods, str) else methods
        return {name.strip(): name.strip() for name in names or [""]}
    for name, method in methods.items():
        if not re.fullmatch(r"\w[\w .+-]{0,60}", name):
            raise ValueError(f"{name!r} cannot name a method: use letters, digits, spaces and .+-")
        if not isinstance(method, str | Runnable):
            raise TypeError(f"{name} must be a method's name or a Runnable, not {method!r}")
    return dict(methods) or {"": ""}


def _source(function: Any) -> str:
    """Return a function's source code, or its name if the source is not available."""
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):
        return str(getattr(function, "__qualname__", type(function).__name__))


def _estimate_call(prompt: Prompt) -> Tokens:
    """Estimate a call's tokens, assuming that its reply is as long as the prompt's examples."""
    reply_lengths = [estimate_tokens(reply) for _, reply in prompt.examples]
    reply_tokens = round(fmean(reply_lengths)) if reply_lengths else _DEFAULT_REPLY_TOKENS
    return Tokens(prompt.estimated_tokens(), reply_tokens)


class Experiment:
    """The methods and problems of one comparison, and how to solve and score each run.

    A run is one method on one sample of one problem, and a `Key` identifies it. The runner decides
    when each run happens. The arguments are those of `compare`.
    """

    task: Scored[Any]
    usual_methods: Sequence[str] = ("aot", "cot")
    """The methods that are compared if the user names none."""

    def __init__(
        self,
        task: Any,
        methods: Methods | None,
        llm: Any,
        data: str | Path | Iterable[Any] | datasets.Data | None,
        limit: int | None,
        samples: int,
        budget: Budget,
        judge: Any,
        columns: Choice | None = None,
        metrics: Metrics | None = None,
        seed: int | None = None,
    ) -> None:
        if samples < 1 or (limit is not None and limit < 1):
            raise ValueError("samples and limit must be at least 1")
        self.samples = samples
        self.budget = budget
        self.metrics = dict(metrics or {})
        self.seed = seed
        labelled = _by_label(self.usual_methods if methods is None else methods)
        # These labels do not say which method they stand for, so `settings` describes each.
        self._custom_labels = [label for label, method in labelled.items() if label != method]
        needs_model = any(isinstance(method, str) for method in labelled.values())
        self._set_up(task, llm, needs_model)
        self.methods = {label: self._build(method) for label, method in labelled.items()}
        if judge is not None and not self.task.judged:
            raise ValueError(
                f"the judge rates passages of writing, and {self.task.name} writes none: "
                "leave out the judge"
            )
        self.judge = None if judge is None else CoherenceJudge(llm=judge)
        if isinstance(data, datasets.Data):
            loaded = data
        else:
            loaded = datasets.load(self.task, data, columns)
        self.data_name = loaded.name
        self.columns = loaded.columns
        self.items = loaded.items[:limit]
        if not self.items:
            raise InvalidProblem(f"{self.data_name} holds no problems")

    def _set_up(self, task: Any, llm: Any, needs_model: bool) -> None:
        """Set `self.task` and `self.llm`.

        If `llm` is None, the default model is used only if `needs_model`, which says that some
        method was given by name and so has no model of its own.
        """
        # `task` offers only scoring. `_definition` is the same object, typed as a full task.
        self._definition = get_task(task)
        self.task = self._definition
        self.llm = default_model(self.task.name) if llm is None and needs_model else llm

    def _build(self, method: str | Runnable[Any, Any]) -> Runnable[Any, Any]:
        """Return the Runnable for a method's name, or for a Runnable that the user passed.

        A `Method` that the user built keeps its own settings, and gets the experiment's model and
        budget where it has none. Any other Runnable is returned unchanged.
        """
        if isinstance(method, str):
            # With greedy decoding, every sample of a problem would get the same reply.
            sampled = {"temperature": SAMPLING} if self.samples > 1 else {}
            return catalog.build(method, self._definition, self.llm, budget=self.budget, **sampled)
        if not isinstance(method, Method):
            return method
        if method.definition.name != self.task.name:
            raise ValueError(
                f"a method that was built for the task {method.definition.name} "
                f"cannot run on {self.task.name}"
            )
        llm = method.llm or self.llm or default_model(self.task.name)
        return method.model_copy(update={"llm": llm, "budget": method.budget.over(self.budget)})

    @property
    def built_in_methods(self) -> dict[str, Method]:
        """The methods that this package implements, by label. A user's own chains are left out."""
        return {name: method for name, method in self.methods.items() if isinstance(method, Method)}

    def models(self) -> list[Any]:
        """Return the models that the built-in methods call."""
        return [method.llm for method in self.built_in_methods.values()]

    def solve(self, key: Key, log: Log, journal: Journal) -> Result:
        """Run the method that `key` names on its problem, and return the result.

        A built-in method records its model calls in `journal`, so that an interrupted run can
        replay them. Only `OutputExperiment` uses `log`, the comparison's folder.
        """
        problem = self.items[key.problem].problem
        method = self.methods[key.method]
        if not isinstance(method, Method):
            return run_chain(key.method, method, self._definition, problem)
        method = method.model_copy(update={"llm": Journaled(method.llm, journal)})
        message = method.invoke(Parsed(problem), None, **self.seed_arguments(key))
        return AoTOutputParser(strict=False).invoke(message)

    def scores(self, key: Key, result: Result) -> dict[str, float]:
        return self.task.score(result, self.items[key.problem].gold)

    def extra_fields(self, key: Key, record: dict[str, Any]) -> dict[str, Any]:
        """Return any further fields to store in a run's record, once the run has been scored."""
        return {}

    def runs(self) -> Iterator[Key]:
        """Yield the key of every run, problem by problem.

        In this order, an interrupted comparison has run all the methods on the same problems.
        """
        for problem in range(len(self.items)):
            for sample in range(self.samples):
                yield from (Key(method, problem, sample) for method in self.methods)

    def seed_arguments(self, key: Key) -> dict[str, int]:
        """Return the `invoke` arguments that give a run its own seed, or {} if no seed is set."""
        if self.seed is None:
            return {}
        return {"seed": int(_digest([self.seed, *key]), 16)}

    @property
    def size(self) -> int:
        """The total number of runs."""
        return len(self.items) * self.samples * len(self.methods)

    def _model_name(self, llm: Any) -> str:
        return llm if isinstance(llm, str) else resolve(llm, self.task.name).description

    def _prompts(self) -> Any:
        """Return the first prompt of each stage of each built-in method, for the first problem.

        Their digest is stored, so that a comparison is not resumed after its prompts have changed.
        """
        first = self.items[0].problem
        model_kinds = [Traits()]
        if self._definition.has_weighted_search:
            model_kinds.append(Traits(predicts=True))
        return [
            [prompt.turns for prompt in catalog.opening_prompts(method, first, traits)]
            for method in self.built_in_methods.values()
            for traits in model_kinds
        ]

    def settings(self) -> dict[str, Any]:
        """Return the settings that must be unchanged for a stored comparison to be resumed."""
        return {
            "task": self.task.name,
            "methods": list(self.methods),
            "model": self._model_name(self.llm) if self.llm else "the methods' own models",
            "judge": self._model_name(self.judge.llm) if self.judge else None,
            "data": self.data_name,
            "problems": len(self.items),
            "data_digest": _digest((self.task.dump(i.problem), i.gold) for i in self.items),
            "prompts_digest": _digest(self._prompts()),
            "checks_digest": _digest(map(_source, self.task.functions())),
            "samples": self.samples,
            "seed": self.seed,
            # `prompt_reads` is stored only if it is set, so that older runs without it can resume.
            "budget": {
                name: limit
                for name, limit in asdict(self.budget).items()
                if limit or name != "prompt_reads"
            },
            "metrics": {name: _digest([_source(f)]) for name, f in self.metrics.items()} or None,
            "own_methods": {label: self._describe(label) for label in self._custom_labels} or None,
        }

    def _describe(self, label: str) -> str:
        """Return the line that identifies a method in `run.json`: its kind, model and options.

        For a user's own chain, the line is only the chain's name.
        """
        method = self.methods[label]
        if not isinstance(method, Method):
            return method.get_name()
        settings = method.model_dump(exclude={"task", "llm"}, exclude_defaults=True)
        model = self._model_name(method.llm)
        return f"{method.method} on {model} {json.dumps(settings, sort_keys=True)}"

    def estimate(self) -> Table:
        """Return a table of each method's expected calls, tokens and cost, without calling a model.

        The estimate is based on the method's first prompts and its usual number of calls.
        """
        rows = [
            [name, *self._estimate_method(method)] for name, method in self.built_in_methods.items()
        ]
        header = [
            "method",
            "queries",
            "prompt tokens",
            "completion tokens",
            "most queries",
            "most completion tokens",
            "cost",
        ]
        note = "Rough, from the first problem's prompts. The 'most' columns are the budgets."
        if self._definition.has_weighted_search:
            note += " On a local model, the weighted search makes up to 40 small requests a clue."
        if len(self.built_in_methods) < len(self.methods):
            note += " Your own chains cannot be estimated."
        if self.columns:
            note += f" The data's columns were read as {self.columns}."
        return Table(f"Estimate for {len(self.items)} problems", header, rows, note)

    def _estimate_method(self, method: Method) -> list[str]:
        """Return the cells of one method's row in the estimate, apart from its name."""
        try:
            model = resolve(method.llm, self.task.name)
        except ValueError:  # The API key may not be set yet. Tokens can still be estimated.
            model = None
        traits = model.traits if model else Traits()
        prompts = catalog.opening_prompts(method, self.items[0].problem, traits)
        calls = [_estimate_call(prompt) for prompt in prompts]
        runs = len(self.items) * self.samples
        times = runs * method.typical_queries()
        cost = model.cost(calls) if model else None
        limits = method.limits
        figures = (
            times * len(calls),
            times * sum(call.input for call in calls),
            times * sum(call.output for call in calls),
            runs * (limits.queries or 0),
            runs * (limits.output_tokens or 0),
        )
        return [*(f"{n:,}" for n in figures), f"${cost * times:.2f}" if cost else "unknown"]
