"""Measures checked AoT and its baselines on the suite.

List `aot` first among the methods. A baseline gets as many output tokens as `aot` spent on the same
request, and the blind guesser gets as many checked steps.
"""

import threading
from collections.abc import Iterator
from random import Random
from statistics import fmean

from langchain_core.messages import HumanMessage, SystemMessage
from pydantic import BaseModel

from aot_chain import AoTRunnable, BestOfNRunnable, StructuredRetryRunnable, Task, learn_examples
from aot_chain.evaluation.tables import Table
from benchmarks.runner import (
    Benchmark,
    Row,
    Run,
    count_cell,
    grouped,
    mean_cell,
    result_of,
    share_cell,
    spending,
)
from benchmarks.step_loop import step_by_step
from benchmarks.suite import blind
from benchmarks.suite.splits import MODULES, TASKS, requests

BASELINES = {"structured-retry": StructuredRetryRunnable, "best-of-n": BestOfNRunnable}
MIN_BASELINE_TOKENS = 300
STEP_TOKENS = 128
"""The token limit of one call of the step loop."""
GUESSES = 20
"""The number of times that the blind guesser attempts each request."""

_learning_lock = threading.Lock()


def _with_learnt_examples(run: Run) -> Task:
    """Return the task with the examples that the model has learnt from four training requests."""
    task = TASKS[run.set].task
    file = run.options.out / run.set / "examples.json"
    with _learning_lock:
        if not file.exists():
            data = requests(run.set, "train", 4)
            learn_examples(task, run.options.model, data, candidates=2, save=file, concurrency=1)
    return task.with_examples(file)


def _solve(run: Run) -> Row:
    options = run.options
    task = _with_learnt_examples(run) if run.method == "aot-learnt" else TASKS[run.set].task
    if run.method in BASELINES:
        tokens = max(run.earlier["aot"]["written"], MIN_BASELINE_TOKENS)
        budget = options.budget(output_tokens=tokens)
        method = BASELINES[run.method](task, options.chat_model(), budget=budget)
    else:
        method = AoTRunnable(task, options.chat_model(), budget=options.budget())
    result = result_of(method.invoke(run.item))
    return {
        "solved": result.status == "solved",
        "failure": result.failure.code if result.failure else None,
        "tries": len(result.tree) - 1,
        **spending(result),
    }


def _solve_by_step_loop(run: Run) -> Row:
    module = TASKS[run.set]
    problem = module.task.problem(run.item)
    messages = [SystemMessage(module.INSTRUCTION), HumanMessage(problem.request_text())]
    outcome = step_by_step(run.options.chat_model(max_tokens=STEP_TOKENS), messages, problem)
    return {
        "solved": outcome.is_done,
        "tries": len(outcome.usage),
        "read": sum(call["input_tokens"] for call in outcome.usage),
        "written": sum(call["output_tokens"] for call in outcome.usage),
    }


def _guess(run: Run) -> Row:
    """Return the blind guesser's row. Its `solved` is the share of attempts that succeed."""
    tries = run.earlier["aot"]["tries"]
    rng = Random(0)
    plans = [blind.guess(run.set, run.item, tries, rng) for _ in range(GUESSES)]
    return {"solved": fmean(map(bool, plans)), "tries": tries}


class Suite(Benchmark):
    sets = tuple(MODULES)
    methods = ("aot", *BASELINES, "step-loop", "blind-guesser")
    count = 10

    def items(self, name: str, split: str) -> list[BaseModel]:
        return requests(name, split)

    def measure(self, run: Run) -> Row | None:
        if run.method == "step-loop":
            return _solve_by_step_loop(run)
        if run.method == "blind-guesser":
            return _guess(run) if run.set in blind.GUESSERS else None
        return _solve(run)

    def tables(self, rows: list[Row]) -> Iterator[Table]:
        names = list(grouped(rows, "set"))
        lines = []
        for method, runs in grouped(rows, "method").items():
            by_task = grouped(runs, "set")
            cells = [method, *(count_cell(by_task.get(name, []), "solved") for name in names)]
            cells.append(share_cell(runs, "solved"))
            cells += [mean_cell(runs, field) for field in ("tries", "read", "written")]
            lines.append(cells)
        header = ["Method", *names, "Solved", "Steps checked", "Prompt tokens", "Output tokens"]
        yield Table("Plans", header, lines)


BENCHMARK = Suite()
