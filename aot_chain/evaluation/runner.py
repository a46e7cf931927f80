"""Runs an experiment concurrently, and logs it as it goes so that it can be resumed.

A comparison may take hours and cost money, so an interruption must lose as little as possible. A
run is one method on one sample of one problem. Each model call of a run is written to a journal as
it finishes, and each finished run is appended to the log.

Suppose that the process is killed during the third call of run 41. The same command then skips the
40 runs that are in the log, and starts run 41 again. Its first two calls are replayed from the
journal, so only the third is paid for twice.

An error in one run is recorded, and that run is retried on the next resume. An error that would hit
every run, such as a wrong API key, stops the comparison.
"""

import math
import sys
import tempfile
from collections.abc import Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from langchain_core import exceptions as lc
from langchain_core.runnables import Runnable
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from aot_chain.evaluation import controls
from aot_chain.evaluation.columns import Choice
from aot_chain.evaluation.experiment import Experiment, Methods, Metrics
from aot_chain.evaluation.log import Key, Log
from aot_chain.evaluation.output_experiment import OutputExperiment
from aot_chain.evaluation.report import Report
from aot_chain.masking import masked
from aot_chain.models.journaled import Journaled
from aot_chain.models.resolve import resolve
from aot_chain.models.sync_shell import Interruption
from aot_chain.result import Failure, Result
from aot_chain.runnables.checked_output import CheckedOutput
from aot_chain.search.call import Tokens
from aot_chain.search.session import Budget

_FATAL_ERRORS = (
    lc.ModelAuthenticationError,
    lc.ModelPermissionDeniedError,
    lc.ModelNotFoundError,
    lc.ModelRateLimitError,
)
"""Errors that stop the whole comparison, because the other runs would meet them too."""


def compare(
    task: Any,
    methods: Methods | None = None,
    llm: Any = None,
    *,
    data: str | Path | Iterable[Any] | None = None,
    columns: Choice | None = None,
    metrics: Metrics | None = None,
    limit: int | None = None,
    samples: int = 1,
    seed: int | None = None,
    budget: Budget = Budget(),
    judge: Any = None,
    out: str | Path | None = None,
    concurrency: int = 4,
    max_cost: float | None = None,
    max_tokens: int | None = None,
    progress: bool = True,
) -> Report:
    """Run several methods on the same problems, and return a report.

    The report has the figures in `scores`, and displays its tables in a notebook or a terminal.

    Args:
        task: A task in any form that `AoTRunnable` takes, or what `with_checked_output` returns.
        methods: Methods' names, or a mapping from a label to a method's name or any Runnable. Your
            own chain is given each problem as JSON data, and its output is judged by the task.
            None means `aot` and `cot` or, for a checked output, `aot`, `plain` and `drop`.
        llm: The model for each built-in method that has no model of its own.
        data: A file, a folder, a list of problems, a pandas frame, a Hugging Face data set or the
            name of a data set. None means the paper's test split.
        columns: Which of the data's columns to use, as in `"Body,Question"` or
            `{"question": ["Body", "Question"], "answer": "Result"}`.
        metrics: Your own measures, by name. `metric(result, answer)` returns a number, where
            `answer` is the answer in the data's row, or None if the row has none.
        limit: Use only this many problems, from the start of the data.
        samples: How many times each method runs on each problem.
        seed: Makes the built-in methods' sampling repeatable. It needs an `embedded`, `gguf:` or
            `hf:` model.
        budget: The limits for one problem, which apply to each built-in method.
        judge: The model that rates the coherence of written passages.
        out: A folder to store the run in. A second call with the same folder resumes it.
        concurrency: The number of problems that run at the same time.
        max_cost, max_tokens: Start no further problem once this many US dollars, or tokens, have
            been spent.
        progress: Whether to show progress on stderr.
    """
    experiment = kind_of_experiment(task)(
        task, methods, llm, data, limit, samples, budget, judge, columns, metrics, seed
    )
    for llm in filter(None, [*experiment.models(), judge]):
        model = resolve(llm, experiment.task.name)
        if max_cost is not None and model.cost([Tokens(1, 1)]) is None:
            raise ValueError(
                f"the price of {model.name} is unknown, so its cost cannot be capped: "
                "set max_tokens (--max-tokens) instead"
            )
        if seed is not None and llm is not judge and not model.provider.quirks.in_process:
            raise ValueError(f"{model.name} takes no seed: only embedded, gguf: and hf: models do")
    if progress and experiment.columns:
        print(f"The data's columns are read as {experiment.columns}.", file=sys.stderr)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(out or scratch)
        run_experiment(experiment, folder, concurrency, progress, max_cost, max_tokens)
        return Report(folder)


def kind_of_experiment(task: Any) -> type[Experiment]:
    """Return the class of experiment for a task: `OutputExperiment` for a checked output."""
    if isinstance(task, Runnable) and not isinstance(task, CheckedOutput):
        raise TypeError(
            f"a {type(task).__name__} is not a task. To measure a checked output, pass what "
            "with_checked_output returns, with its prompt as prompt="
        )
    return OutputExperiment if isinstance(task, CheckedOutput) else Experiment


def run_experiment(
    experiment: Experiment,
    folder: Path,
    concurrency: int,
    progress: bool,
    max_cost: float | None = None,
    max_tokens: int | None = None,
) -> None:
    """Carry out the experiment's unfinished runs, and log them in `folder`, which is locked."""
    if concurrency < 1:
        raise ValueError("concurrency must be at least 1")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder / ".lock", timeout=0):
            _Runner(experiment, Log(folder), max_cost, max_tokens).finish(concurrency, progress)
    except Timeout:
        raise ValueError(f"another run is writing to {folder}") from None


class _Runner:
    """Schedules an experiment's runs, logs each, and keeps their spending under the caps."""

    def __init__(
        self, experiment: Experiment, log: Log, max_cost: float | None, max_tokens: int | None
    ) -> None:
        self.experiment = experiment
        self.log = log
        self.max_cost = max_cost
        self.max_tokens = max_tokens
        self.cost = 0.0
        self.tokens = 0
        self.has_unknown_spending = False
        """Whether some run's cost or token count is unknown, although there is a cap on it."""
        self.done: set[Key] = set()
        """The runs that had finished without an error before this resume."""
        log.begin(experiment.settings())
        log.write("data", {"columns": experiment.columns})
        for record in log.records():
            self._add_spending(record)
            if not record.get("error"):
                self.done.add(Key.of(record))

    def _add_spending(self, record: dict[str, Any]) -> None:
        """Add what a run's method and its judge spent to the totals."""
        for part in ("result", "judge"):
            if not record.get(part):
                continue
            usage = record[part]["usage"]
            if usage["cost"] is None and self.max_cost is not None:
                self.has_unknown_spending = True
            if usage["output_tokens"] is None and self.max_tokens is not None:
                self.has_unknown_spending = True
            self.cost += usage["cost"] or 0
            self.tokens += (usage["input_tokens"] or 0) + (usage["output_tokens"] or 0)

    def _must_stop(self) -> bool:
        """Return whether `max_cost` or `max_tokens` is reached, or a run's use of it is unknown."""
        if self.has_unknown_spending:
            return True
        if self.max_cost is not None and self.cost >= self.max_cost:
            return True
        return self.max_tokens is not None and self.tokens >= self.max_tokens

    def finish(self, concurrency: int, show_progress: bool) -> None:
        """Carry out the unfinished runs, stopping early if `max_cost` or `max_tokens` is reached.

        Then run and store the control searches, which use no model, unless they are already stored.
        """
        experiment = self.experiment
        running: set[Future[dict[str, Any]]] = set()
        bar = Progress(
            *Progress.get_default_columns(),
            MofNCompleteColumn(),
            console=Console(stderr=True),
            disable=not show_progress,
            transient=True,
        )
        with bar, ThreadPoolExecutor(concurrency) as pool, Interruption() as interruption:
            bar_id = bar.add_task(
                experiment.task.name, total=experiment.size, completed=len(self.done)
            )

            def wait_until_at_most(count: int) -> None:
                while len(running) > count:
                    for future in wait(running, return_when=FIRST_COMPLETED).done:
                        running.remove(future)
                        self._add_spending(future.result())
                        bar.advance(bar_id)

            for key in experiment.runs():
                wait_until_at_most(concurrency - 1)
                if self._must_stop():
                    break
                if key not in self.done:
                    running.add(pool.submit(interruption.run, self._run_and_log, key))
            wait_until_at_most(0)
        if self.has_unknown_spending:
            raise ValueError(
                "the cap on cost or tokens cannot be kept, because the spending on a problem is "
                "unknown. This happens when a model does not report its reasoning tokens. Resume "
                "without a cap, and limit the number of problems and their budget instead"
            )
        if self.log.read("controls") is None:
            problems = [item.problem for item in experiment.items]
            self.log.write("controls", controls.run(experiment.task, problems))

    def _run_and_log(self, key: Key) -> dict[str, Any]:
        """Carry out one run, append its record to the log, and return that record.

        An exception is stored in the record's `error`, unless it is one that every run would meet,
        such as a wrong API key. That kind is raised.
        """
        record: dict[str, Any] = {}
        try:
            self._fill_record(key, record)
        except _FATAL_ERRORS:
            raise
        except Exception as error:  # An error in one run must not stop the others.
            lines = [f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())]
            record["error"] = masked("\n".join(lines))
        self.log.add(key, record)
        return record

    def _fill_record(self, key: Key, record: dict[str, Any]) -> None:
        """Solve and score one run. `record` is filled in place, so it survives a later error."""
        experiment = self.experiment
        task = experiment.task
        gold = experiment.items[key.problem].gold
        journal = self.log.journal(key, "method")
        result = experiment.solve(key, self.log, journal)
        record.update(
            seconds=journal.elapsed,
            gold=gold,
            result=result.model_dump(mode="json"),
            scores=experiment.scores(key, result),
            error_class=task.error_class(result),
            replies=[call["reply"] for call in journal.records],
        )
        if experiment.metrics:
            record["metrics"] = _apply_metrics(experiment.metrics, task.typed(result), gold)
        record |= experiment.extra_fields(key, record)
        failure: Failure | None = result.failure
        if experiment.judge and result.answer and not (failure and failure.code == "server_error"):
            llm = Journaled(experiment.judge.llm, self.log.journal(key, "judge"))
            rating = experiment.judge.model_copy(update={"llm": llm}).invoke(result)
            record["judge"] = rating.model_dump(mode="json")
            failure = rating.failure
        # A server's failure says nothing about the method, so the run is retried and not scored.
        if failure and failure.code == "server_error":
            record["error"] = failure.message
        elif result.lost_calls:
            record["error"] = f"the server failed {result.lost_calls} of the method's requests"


def _apply_metrics(metrics: Metrics, result: Result, gold: Any) -> dict[str, float]:
    """Return the value of each of the user's metrics. Raise ValueError if one is not finite."""
    values = {name: float(metric(result, gold)) for name, metric in metrics.items()}
    for name, value in values.items():
        if not math.isfinite(value):
            raise ValueError(f"the metric {name} gave {value}, which is not a finite number")
    return values
