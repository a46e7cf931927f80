"""What a benchmark is to run, checked before any call."""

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
from aot_chain.runnables.baselines import SAMPLING
from aot_chain.runnables.inputs import Parsed
from aot_chain.runnables.judge import CoherenceJudge
from aot_chain.runnables.method import Method
from aot_chain.runnables.parsers import AoTOutputParser
from aot_chain.search.call import Tokens, Traits
from aot_chain.search.session import Budget
from aot_chain.tasks.base import Scored
from aot_chain.text import estimate_tokens

_UNKNOWN_REPLY = 500
Methods = str | Sequence[str] | Mapping[str, str | Runnable[Any, Any]]
Metrics = Mapping[str, Callable[[Result, Any], float]]


def _digest(parts: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(json.dumps(part, default=str, sort_keys=True).encode())
    return digest.hexdigest()[:16]


def _by_name(methods: Methods) -> dict[str, str | Runnable[Any, Any]]:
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
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):
        return str(getattr(function, "__qualname__", type(function).__name__))


class Experiment:
    task: Scored[Any]
    usual_methods: Sequence[str] = ("aot", "cot")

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
        self.samples, self.budget = samples, budget
        self.metrics, self.seed = dict(metrics or {}), seed
        named = _by_name(self.usual_methods if methods is None else methods)
        self._own = [name for name, method in named.items() if name != method]
        self._set_up(task, llm, any(isinstance(method, str) for method in named.values()))
        self.methods = {name: self._build(method) for name, method in named.items()}
        if judge is not None and not self.task.judged:
            raise ValueError(f"the judge rates passages, and {self.task.name} writes none")
        self.judge = None if judge is None else CoherenceJudge(llm=judge)
        loaded = (
            data if isinstance(data, datasets.Data) else datasets.load(self.task, data, columns)
        )
        self.data_name, items, self.columns = loaded
        self.items = items[:limit]
        if not self.items:
            raise InvalidProblem(f"{self.data_name} holds no problems")

    def _set_up(self, task: Any, llm: Any, needs_model: bool) -> None:
        self.task = self._definition = get_task(task)
        self.llm = default_model(self.task.name) if llm is None and needs_model else llm

    def _build(self, method: str | Runnable[Any, Any]) -> Runnable[Any, Any]:
        """One of ours that the user built keeps its settings, and gets those that it lacks."""
        if isinstance(method, str):
            # Greedy replies would all be the same sample.
            sampled = {"temperature": SAMPLING} if self.samples > 1 else {}
            return catalog.build(method, self._definition, self.llm, budget=self.budget, **sampled)
        if not isinstance(method, Method):
            return method
        if method.definition.name != self.task.name:
            raise ValueError(f"a method of {method.definition.name} cannot run on {self.task.name}")
        llm = method.llm or self.llm or default_model(self.task.name)
        return method.model_copy(update={"llm": llm, "budget": method.budget.over(self.budget)})

    @property
    def ours(self) -> dict[str, Method]:
        return {name: m for name, m in self.methods.items() if isinstance(m, Method)}

    def models(self) -> list[Any]:
        return [method.llm for method in self.ours.values()]

    def solve(self, key: Key, log: Log, journal: Journal) -> Result:
        problem = self.items[key.problem].problem
        if not isinstance(method := self.methods[key.method], Method):
            return run_chain(key.method, method, self._definition, problem)
        method = method.model_copy(update={"llm": Journaled(method.llm, journal)})
        message = method.invoke(Parsed(problem), None, **self.arguments(key))
        return AoTOutputParser(strict=False).invoke(message)

    def scores(self, key: Key, result: Result) -> dict[str, float]:
        return self.task.score(result, self.items[key.problem].gold)

    def remarks(self, key: Key, record: dict[str, Any]) -> dict[str, Any]:
        """Further fields for the record of a run that has been scored."""
        return {}

    def runs(self) -> Iterator[Key]:
        """Problem by problem, so that a run cut short still compares like with like."""
        for problem in range(len(self.items)):
            for sample in range(self.samples):
                yield from (Key(method, problem, sample) for method in self.methods)

    def arguments(self, key: Key) -> dict[str, int]:
        """For one run of one of our methods: a seed of its own, if the experiment has one."""
        return {} if self.seed is None else {"seed": int(_digest([self.seed, *key]), 16)}

    @property
    def size(self) -> int:
        return len(self.items) * self.samples * len(self.methods)

    def _name(self, llm: Any) -> str:
        return llm if isinstance(llm, str) else resolve(llm, self.task.name).description

    def _prompts(self) -> Any:
        first = self.items[0].problem
        kinds = (
            [Traits(), Traits(predicts=True)]
            if self._definition.has_weighted_search
            else [Traits()]
        )
        prompts = (
            catalog.opening_prompts(method, first, traits)
            for method in self.ours.values()
            for traits in kinds
        )
        return [[p.turns for p in stage] for stage in prompts]

    def settings(self) -> dict[str, Any]:
        """All that must be the same for a run to be resumed."""
        return {
            "task": self.task.name,
            "methods": list(self.methods),
            "model": self._name(self.llm) if self.llm else "the methods' own models",
            "judge": self.judge and self._name(self.judge.llm),
            "data": self.data_name,
            "problems": len(self.items),
            "data_digest": _digest((self.task.dump(i.problem), i.gold) for i in self.items),
            "prompts_digest": _digest(self._prompts()),
            "checks_digest": _digest(map(_source, self.task.functions())),
            "samples": self.samples,
            "seed": self.seed,
            "budget": {
                name: limit
                for name, limit in asdict(self.budget).items()
                if limit or name != "prompt_reads"  # Earlier runs know nothing of it.
            },
            "metrics": {name: _digest([_source(f)]) for name, f in self.metrics.items()} or None,
            "own_methods": {name: self._describe(name) for name in self._own} or None,
        }

    def _describe(self, name: str) -> str:
        """Of a user's chain we can tell only its kind."""
        if not isinstance(method := self.methods[name], Method):
            return method.get_name()
        settings = method.model_dump(exclude={"task", "llm"}, exclude_defaults=True)
        return f"{method.method} on {self._name(method.llm)} {json.dumps(settings, sort_keys=True)}"

    def estimate(self) -> Table:
        """From each method's first prompts and usual number of calls, with no call made."""
        runs, rows = len(self.items) * self.samples, []
        for name, method in self.ours.items():
            try:
                model = resolve(method.llm, self.task.name)
            except ValueError:  # No key yet, say: tokens can be estimated all the same.
                model = None
            stages = catalog.opening_prompts(
                method, self.items[0].problem, model.traits if model else Traits()
            )
            calls = [
                Tokens(
                    p.estimated_tokens(),
                    round(
                        fmean(
                            [estimate_tokens(reply) for _, reply in p.examples] or [_UNKNOWN_REPLY]
                        )
                    ),
                )
                for p in stages
            ]
            times = runs * method.typical_queries()
            cost, limits = model and model.cost(calls), method.limits
            figures = (
                times * len(calls),
                times * sum(call.input for call in calls),
                times * sum(call.output for call in calls),
                runs * (limits.queries or 0),
                runs * (limits.output_tokens or 0),
            )
            rows.append(
                [name, *(f"{n:,}" for n in figures), f"${cost * times:.2f}" if cost else "unknown"]
            )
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
        if len(self.ours) < len(self.methods):
            note += " Your own chains cannot be estimated."
        if self.columns:
            note += f" The data's columns were read as {self.columns}."
        return Table(f"Estimate for {len(self.items)} problems", header, rows, note)
