"""The experiment that compares a checked output with its baselines.

    plain   the model's first reply, as it was written
    drop    that reply without the values that the checks refuse
    aot     that reply, repaired by the checked output

If each method made its own first call, chance differences between those replies would hide the
effect of the repairs. So the first call of each problem is made once, and recorded in a shared
journal. Every method replays it and is charged for it. The methods then differ only in how they
handle a refusal.
"""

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
from aot_chain.runnables.checked_output import CheckedOutput
from aot_chain.runnables.parsers import AoTOutputParser
from aot_chain.runnables.settings import SAMPLING

_NOT_SETTINGS = {"llm", "output", "reader", "task", "checks", "prompt", "budget"}
"""Fields of a checked output that are left out when its settings are dumped for a digest."""
_ADDED_SETTINGS = {"samples", "sample", "repairs", "agree_on", "repair_with"}
"""Fields that are left out of the settings' dump so that older runs, which lack them, still resume.

`samples` and `repair_with` are added back if they are set, and `agree_on` is digested as a check.
"""


class OutputExperiment(Experiment):
    """An experiment whose task is a checked output. `methods` holds names and users' chains."""

    task: OutputTask
    usual_methods = ("aot", "plain", "drop")

    def _set_up(self, task: CheckedOutput, llm: Any, needs_model: bool) -> None:
        self.llm = task.llm or llm or default_model(NAME)
        update = {"include_raw": True, "budget": task.budget.over(self.budget)}
        if self.samples > 1 and task.temperature is None:
            update["temperature"] = SAMPLING
        self.task = OutputTask(task.model_copy(update=update), bool(self.metrics))
        self._first_call_locks = defaultdict[Key, threading.Lock](threading.Lock)

    def _build(self, method: Any) -> Any:
        if isinstance(method, str) and method not in self.usual_methods:
            known = ", ".join(self.usual_methods)
            raise ValueError(f"a checked output has no method {method!r}: there are {known}")
        return method

    def models(self) -> list[Any]:
        return [self.llm]

    def _prompts(self) -> Any:
        """Return the settings, first prompt, schema and checked paths, to detect any change."""
        chain = self.task.chain
        settings = chain.model_dump(exclude=_NOT_SETTINGS | _ADDED_SETTINGS)
        if chain.samples > 1:
            settings["samples"] = chain.samples
        if chain.repair_with is not None:
            settings["repair_with"] = resolve(chain.repair_with, NAME).description
        prompt = chain.prompt.invoke(self.items[0].problem).to_string() if chain.prompt else ""
        return [settings, prompt, chain.output.root.schema, list(chain.checks or ())]

    def _describe(self, label: str) -> str:
        method = self.methods[label]
        return method if isinstance(method, str) else method.get_name()

    def solve(self, key: Key, log: Log, journal: Journal) -> Result:
        method: Any = self.methods[key.method]
        task = self.task
        chain_input = self.items[key.problem].problem
        if not isinstance(method, str):
            result = task.run_user_chain(method, chain_input)
            return result.model_copy(update={"method": key.method})
        # An output that starts with a plan search has another first prompt, so it cannot share.
        if method != "aot" or not task.chain.opens_with_a_search:
            first = self._shared_first_call(key, log, journal)
            if method != "aot" or (first.failure and first.failure.code == "server_error"):
                result = task.judge_baseline(first, chain_input, drops=method == "drop")
                return result.model_copy(update={"method": method})
        chain = task.chain.model_copy(update={"llm": Journaled(self.llm, journal)})
        output = chain.invoke(chain_input, None, **self.seed_arguments(key))
        result = AoTOutputParser(strict=False).invoke(output["raw"])
        return result.model_copy(update={"answer": None}) if result.failure else result

    def _shared_first_call(self, key: Key, log: Log, journal: Journal) -> Result:
        """Return the unchecked first reply for a run's problem and sample, which all methods share.

        The first run to need it calls the model, and the others replay that call. The call is also
        copied into `journal`, this run's own recording, so that the run replays it too.
        """
        chain_input = self.items[key.problem].problem
        shared_key = key._replace(method="plain")
        with self._first_call_locks[shared_key]:
            shared_journal = log.journal(shared_key, "first")
            plain = self.task.plain(Journaled(self.llm, shared_journal))
            result: Result = plain.invoke(chain_input, None, **self.seed_arguments(shared_key))
        journal.begin_with(shared_journal.records)
        return result

    def scores(self, key: Key, result: Result) -> dict[str, float]:
        """Score a run, giving the schema's validators the same request as the chain gives them.

        A result holds only the text of its request, so the request is rebuilt from the input.
        """
        chain_input, gold = self.items[key.problem]
        request = self.task.chain.problem(chain_input).request
        return self.task.score(result.model_copy(update={"problem": request}), gold)

    def extra_fields(self, key: Key, record: dict[str, Any]) -> dict[str, Any]:
        """Return `{"checks": counts}`: how many right and wrong values were refused or passed.

        The counts are those of `OutputTask.verdicts`. Returns {} unless this is a run of the
        `plain` method, and the data has an answer for its problem.
        """
        chain_input, gold = self.items[key.problem]
        method: Any = self.methods[key.method]
        if method != "plain" or gold is None:
            return {}
        first_metric = next(iter(record.get("metrics", {}).values()), 0)
        reply = record["result"]["text"]
        return {"checks": self.task.verdicts(reply, chain_input, gold, is_right=first_metric == 1)}

    def estimate(self) -> Table:
        """Return a table of the fewest and most calls, and the most tokens, that the runs need."""
        chain = self.task.chain
        runs = len(self.items) * self.samples
        limits = chain.limits
        # A limit that the user set covers all the samples of a vote. A default applies to each.
        queries = chain.budget.queries or chain.samples * (limits.queries or 0)
        tokens = chain.budget.output_tokens or chain.samples * (limits.output_tokens or 0)
        return Table(
            f"Estimate for {len(self.items)} problems",
            ["least queries", "most queries", "most completion tokens"],
            [[f"{n:,}" for n in (runs, runs * queries, runs * tokens)]],
            "aot, plain and drop share a first call. Your own chains cannot be estimated.",
        )
