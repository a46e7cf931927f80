"""Running an experiment: concurrent, logged as it goes, and resumable."""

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

_ENDS_THE_RUN = (
    lc.ModelAuthenticationError,
    lc.ModelPermissionDeniedError,
    lc.ModelNotFoundError,
    lc.ModelRateLimitError,
)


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
    """Run methods on the same problems, and return a report with `scores`, which draws itself.

    Args:
        task: In any form that `AoTRunnable` takes, or what `with_checked_output` returns.
        methods: Methods' names, or a mapping from a label to a method's name or any Runnable. Your
            own chain is given each problem as JSON data, and its output is judged by the task.
            None is `aot` and `cot` or, for a checked output, `aot`, `plain` and `drop`.
        llm: The model of each of our methods that has none of its own.
        data: A file, a folder, a list of problems, a pandas frame, a Hugging Face data set or the
            name of a data set. None is the paper's split.
        columns: Which of the data's columns to use, as in `"Body,Question"` or
            `{"question": ["Body", "Question"], "answer": "Result"}`.
        metrics: Further measures by name. `metric(result, answer)` gives a number, where `answer`
            is that of the data's row, or None.
        limit: Only the first so many problems.
        samples: Runs of each problem.
        seed: Makes our methods' sampling repeat, on an `embedded`, `gguf:` or `hf:` model.
        budget: The limits for one problem, under each of our methods.
        judge: The model that rates passages.
        out: A folder for the run. With it, a second call resumes.
        concurrency: Problems under way at once.
        max_cost, max_tokens: No problem is started once so many dollars, or tokens, are spent.
        progress: Show progress on stderr.
    """
    experiment = kind_of_experiment(task)(
        task, methods, llm, data, limit, samples, budget, judge, columns, metrics, seed
    )
    for llm in filter(None, [*experiment.models(), judge]):
        model = resolve(llm, experiment.task.name)
        if max_cost is not None and model.cost([Tokens(1, 1)]) is None:
            raise ValueError(f"the price of {model.name} is unknown: cap its tokens instead")
        if seed is not None and llm is not judge and not model.provider.quirks.in_process:
            raise ValueError(f"{model.name} takes no seed: only embedded, gguf: and hf: models do")
    if progress and experiment.columns:
        print(f"The data's columns are read as {experiment.columns}.", file=sys.stderr)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(out or scratch)
        run_experiment(experiment, folder, concurrency, progress, max_cost, max_tokens)
        return Report(folder)


def kind_of_experiment(task: Any) -> type[Experiment]:
    if isinstance(task, Runnable) and not isinstance(task, CheckedOutput):
        raise TypeError(
            f"a {type(task).__name__} is no task. To measure a checked output, pass what "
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
    if concurrency < 1:
        raise ValueError("concurrency must be at least 1")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder / ".lock", timeout=0):
            _Run(experiment, Log(folder), max_cost, max_tokens).finish(concurrency, progress)
    except Timeout:
        raise ValueError(f"another run is writing to {folder}") from None


class _Run:
    def __init__(
        self, experiment: Experiment, log: Log, max_cost: float | None, max_tokens: int | None
    ) -> None:
        self.experiment, self.log = experiment, log
        self.max_cost, self.max_tokens = max_cost, max_tokens
        self.cost, self.tokens = 0.0, 0
        self.is_uncounted = False
        """Whether a problem's spending is unknown, in a unit that is capped."""
        self.done: set[Key] = set()
        log.begin(experiment.settings())
        log.write("data", {"columns": experiment.columns})
        for record in log.records():
            self._count(record)
            if not record.get("error"):
                self.done.add(Key.of(record))

    def _count(self, record: dict[str, Any]) -> None:
        for usage in (record[part]["usage"] for part in ("result", "judge") if record.get(part)):
            caps = ((usage["cost"], self.max_cost), (usage["output_tokens"], self.max_tokens))
            self.is_uncounted |= any(spent is None and cap is not None for spent, cap in caps)
            self.cost += usage["cost"] or 0
            self.tokens += (usage["input_tokens"] or 0) + (usage["output_tokens"] or 0)

    def _capped(self) -> bool:
        caps = ((self.cost, self.max_cost), (self.tokens, self.max_tokens))
        return self.is_uncounted or any(cap is not None and spent >= cap for spent, cap in caps)

    def finish(self, concurrency: int, show: bool) -> None:
        experiment, running = self.experiment, set[Future[dict[str, Any]]]()
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        bar = Progress(*columns, console=Console(stderr=True), disable=not show, transient=True)
        with bar, ThreadPoolExecutor(concurrency) as pool, Interruption() as interruption:
            task = bar.add_task(
                experiment.task.name, total=experiment.size, completed=len(self.done)
            )

            def drain(room: int) -> None:
                while len(running) > room:
                    for future in wait(running, return_when=FIRST_COMPLETED).done:
                        running.remove(future)
                        self._count(future.result())
                        bar.advance(task)

            for key in experiment.runs():
                drain(concurrency - 1)
                if self._capped():
                    break
                if key not in self.done:
                    running.add(pool.submit(interruption.run, self._solve, key))
            drain(0)
        if self.is_uncounted:
            raise ValueError(
                "the cap on cost or tokens cannot be kept: what a problem spent is unknown, as "
                "when a model's reasoning goes unreported. Go on with no cap, and limit the "
                "problems and their budget instead"
            )
        if self.log.read("controls") is None:
            self.log.write(
                "controls", controls.run(experiment.task, [i.problem for i in experiment.items])
            )

    def _solve(self, key: Key) -> dict[str, Any]:
        record: dict[str, Any] = {}
        try:
            self._fill(key, record)
        except _ENDS_THE_RUN:
            raise
        except Exception as error:  # One problem's error must not lose the others.
            record["error"] = masked(
                "\n".join([f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())])
            )
        self.log.add(key, record)
        return record

    def _fill(self, key: Key, record: dict[str, Any]) -> None:
        experiment, task = self.experiment, self.experiment.task
        gold, journal = experiment.items[key.problem].gold, self.log.journal(key, "method")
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
            record["metrics"] = _measured(experiment.metrics, task.typed(result), gold)
        record |= experiment.remarks(key, record)
        failure: Failure | None = result.failure
        if experiment.judge and result.answer and not (failure and failure.code == "server_error"):
            llm = Journaled(experiment.judge.llm, self.log.journal(key, "judge"))
            rating = experiment.judge.model_copy(update={"llm": llm}).invoke(result)
            record["judge"], failure = rating.model_dump(mode="json"), rating.failure
        if failure and failure.code == "server_error":
            record["error"] = failure.message
        elif result.lost_calls:
            record["error"] = f"the server failed {result.lost_calls} of the method's requests"


def _measured(metrics: Metrics, result: Result, gold: Any) -> dict[str, float]:
    values = {name: float(metric(result, gold)) for name, metric in metrics.items()}
    if bad := [name for name, value in values.items() if not math.isfinite(value)]:
        raise ValueError(f"the metric {bad[0]} gave {values[bad[0]]}, which is no finite number")
    return values
