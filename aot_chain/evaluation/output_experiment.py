"""A checked output beside its rivals. They share each problem's first call, so that all which
differs is what became of a refusal."""

import threading
from collections import defaultdict
from typing import Any

from aot_chain.evaluation.experiment import Experiment
from aot_chain.evaluation.log import Key, Log
from aot_chain.evaluation.outputs import OutputTask
from aot_chain.evaluation.tables import Table
from aot_chain.models.journal import Journal
from aot_chain.models.journaled import Journaled
from aot_chain.models.resolve import default_model, resolve
from aot_chain.outputs import NAME
from aot_chain.result import Result
from aot_chain.runnables.baselines import SAMPLING
from aot_chain.runnables.checked_output import CheckedOutput
from aot_chain.runnables.parsers import AoTOutputParser

_NOT_SETTINGS = {"llm", "output", "reader", "task", "checks", "prompt", "budget"}
_ADDED_SETTINGS = {"samples", "sample", "repairs", "agree_on", "repair_with"}
"""These identify a run only if they are set, so that an older run without them still resumes."""


class OutputExperiment(Experiment):
    task: OutputTask
    usual_methods = ("aot", "plain", "drop")

    def _set_up(self, task: CheckedOutput, llm: Any, needs_model: bool) -> None:
        self.llm = task.llm or llm or default_model(NAME)
        update = {"include_raw": True, "budget": task.budget.over(self.budget)}
        if self.samples > 1 and task.temperature is None:
            update["temperature"] = SAMPLING
        self.task = OutputTask(task.model_copy(update=update), bool(self.metrics))
        self._locks = defaultdict[Key, threading.Lock](threading.Lock)

    def _build(self, method: Any) -> Any:
        if isinstance(method, str) and method not in self.usual_methods:
            known = ", ".join(self.usual_methods)
            raise ValueError(f"a checked output has no method {method!r}: there are {known}")
        return method

    def models(self) -> list[Any]:
        return [self.llm]

    def _prompts(self) -> Any:
        chain = self.task.chain
        about = chain.model_dump(exclude=_NOT_SETTINGS | _ADDED_SETTINGS)
        if chain.samples > 1:
            about["samples"] = chain.samples
        if chain.repair_with is not None:
            about["repair_with"] = resolve(chain.repair_with, NAME).description
        shown = chain.prompt.invoke(self.items[0].problem).to_string() if chain.prompt else ""
        return [about, shown, chain.output.root.schema, list(chain.checks or ())]

    def _describe(self, name: str) -> str:
        return method if isinstance(method := self.methods[name], str) else method.get_name()

    def solve(self, key: Key, log: Log, journal: Journal) -> Result:
        method: Any = self.methods[key.method]
        task, given = self.task, self.items[key.problem].problem
        if not isinstance(method, str):
            return task.of_a_chain(method, given).model_copy(update={"method": key.method})
        shared = key._replace(method="plain")
        if method != "aot" or not task.chain.opens_with_a_search:
            with self._locks[shared]:
                first = log.journal(shared, "first")
                plain = task.plain(Journaled(self.llm, first))
                result: Result = plain.invoke(given, None, **self.arguments(shared))
            journal.begin_with(first.records)
            if method != "aot" or (result.failure and result.failure.code == "server_error"):
                result = task.ruled(result, given, drops=method == "drop")
                return result.model_copy(update={"method": method})
        chain = task.chain.model_copy(update={"llm": Journaled(self.llm, journal)})
        output = chain.invoke(given, None, **self.arguments(key))
        result = AoTOutputParser(strict=False).invoke(output["raw"])
        return result.model_copy(update={"answer": None}) if result.failure else result

    def scores(self, key: Key, result: Result) -> dict[str, float]:
        """Validators get the request as the chain gives it. A result holds only its text."""
        given, gold = self.items[key.problem]
        request = self.task.chain.problem(given).request
        return self.task.score(result.model_copy(update={"problem": request}), gold)

    def remarks(self, key: Key, record: dict[str, Any]) -> dict[str, Any]:
        given, gold = self.items[key.problem]
        method: Any = self.methods[key.method]
        if method != "plain" or gold is None:
            return {}
        is_right = next(iter(record.get("metrics", {}).values()), 0) == 1
        return {"checks": self.task.verdicts(record["result"]["text"], given, gold, is_right)}

    def estimate(self) -> Table:
        runs, most = len(self.items) * self.samples, self.task.chain.limits
        given, samples = self.task.chain.budget, self.task.chain.samples
        limits = (
            runs * (given.queries or samples * (most.queries or 0)),
            runs * (given.output_tokens or samples * (most.output_tokens or 0)),
        )
        return Table(
            f"Estimate for {len(self.items)} problems",
            ["least queries", "most queries", "most completion tokens"],
            [[f"{n:,}" for n in (runs, *limits)]],
            "aot, plain and drop share a first call. Your own chains cannot be estimated.",
        )
