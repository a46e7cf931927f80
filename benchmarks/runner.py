"""Runs any benchmark, and stores each finished run so that the same command resumes.

A benchmark has sets of items, and methods. A run is one method on one item. The folder of results
has a subfolder for each set, in the format that `aot-chain bench` uses for its own runs:

    out/rota/run.json         the model, the split and the switches, which must match to resume
    out/rota/results.jsonl    one row for each finished run

A subclass of `Benchmark` says only what its items are, how to measure one run, and how to make
tables of the rows.
"""

import os
import sys
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from aot_chain import AoTOutputParser, Budget, Result
from aot_chain.evaluation.log import Key, Log
from aot_chain.evaluation.metrics import interval
from aot_chain.evaluation.tables import Table
from benchmarks import heuristics

Row = dict[str, Any]


@dataclass(frozen=True)
class Options:
    """The settings of one command. `python -m benchmarks --help` describes them."""

    model: str
    out: Path
    split: str = "test"
    count: int | None = None
    sets: Sequence[str] = ()
    methods: Sequence[str] = ()
    without: Sequence[str] = ()
    concurrency: int = 1
    seconds: float | None = None
    larger_model: str | None = None

    def budget(self, **limits: Any) -> Budget:
        """Return a budget with these limits, and with the time limit of `--seconds`."""
        return Budget(seconds=self.seconds, **limits)

    def chat_model(self, name: str | None = None, **settings: Any) -> Any:
        """Return the LangChain chat model for a model string, by default that of `--model`.

        Concurrent runs on a GGUF file share their batches, which is up to twice as fast.
        """
        name = name or self.model
        provider, _, file = name.partition(":")
        if provider != "gguf":
            from langchain.chat_models import init_chat_model

            if provider == "ollama" and "max_tokens" in settings:
                settings["num_predict"] = settings.pop("max_tokens")
            if provider == "openai":  # The client needs a key, although your own server does not.
                settings["api_key"] = os.environ.get("OPENAI_API_KEY", "none")
            return init_chat_model(name, **settings)

        from aot_chain.models.gguf import GgufChatModel
        from benchmarks.batching import BatchingChatModel

        kind = BatchingChatModel if self.concurrency > 1 else GgufChatModel
        return kind(model=file, **settings)


class Run(NamedTuple):
    """One method on one item."""

    options: Options
    set: str
    number: int
    """The item's position in its set."""
    item: Any
    method: str
    earlier: dict[str, Row]
    """The rows of the methods that have already run on this item."""

    @property
    def calls_file(self) -> Path:
        """A file in which the methods of this item may share their recorded model calls."""
        return self.options.out / self.set / "recordings" / f"{self.number}.jsonl"


class Benchmark(ABC):
    """One experiment of `docs/results.md`."""

    sets: Sequence[str]
    """The sets that run unless the command names others."""
    methods: Sequence[str]
    """The methods that run unless the command names others."""
    count: int | None = None
    """The number of items of each set that run by default. None means all of them."""
    methods_are_independent = False
    """Whether an item's methods may run concurrently. Otherwise they run in the order given."""

    @abstractmethod
    def items(self, name: str, split: str) -> Iterable[Any]:
        """Return the items of one set, always in the same order."""

    @abstractmethod
    def measure(self, run: Run) -> Row | None:
        """Carry out a run and return its row, or None if the method does not apply to the set."""

    @abstractmethod
    def tables(self, rows: list[Row]) -> Iterable[Table]:
        """Return the tables. A row also has its `model`, `set`, `problem` and `method`."""


def run_all(name: str, benchmark: Benchmark, options: Options) -> None:
    """Carry out the runs that the results folder lacks.

    Items are taken from each set in turn, so an interrupted command has covered the sets evenly.
    """
    methods = options.methods or benchmark.methods
    jobs: list[tuple[Log, list[Run]]] = []
    for set_name in options.sets or benchmark.sets:
        log = _open_log(name, options, set_name)
        finished = defaultdict(dict)
        for row in log.records():
            finished[row["problem"]][row["method"]] = row
        for number, item in enumerate(benchmark.items(set_name, options.split)):
            if number == (options.count or benchmark.count):
                break
            earlier = finished[number]
            missing = [method for method in methods if method not in earlier]
            runs = [Run(options, set_name, number, item, method, earlier) for method in missing]
            if benchmark.methods_are_independent:
                jobs += [(log, [run]) for run in runs]
            elif runs:
                jobs.append((log, runs))
    jobs.sort(key=lambda job: job[1][0].number)

    pool = ThreadPoolExecutor(options.concurrency)
    try:
        futures = [pool.submit(_measure_in_order, benchmark, *job) for job in jobs]
        for future in futures:
            future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def _open_log(name: str, options: Options, set_name: str) -> Log:
    folder = options.out / Path(set_name).name
    folder.mkdir(parents=True, exist_ok=True)
    log = Log(folder)
    settings = {
        "benchmark": name,
        "model": _without_folders(options.model),
        "larger_model": options.larger_model and _without_folders(options.larger_model),
        "split": options.split,
        "without": sorted(options.without),
    }
    log.begin(settings)
    return log


def _without_folders(model: str) -> str:
    provider, _, name = model.partition(":")
    return f"{provider}:{Path(name).name}" if provider == "gguf" else model


def _measure_in_order(benchmark: Benchmark, log: Log, runs: list[Run]) -> None:
    for run in runs:
        started = time.monotonic()
        with heuristics.switched_off(run.options.without):
            row = benchmark.measure(run)
        if row is None:
            continue
        row.setdefault("seconds", round(time.monotonic() - started, 2))
        log.add(Key(run.method, run.number, 0), row)
        run.earlier[run.method] = row
        print(f"{run.set} {run.number}, {run.method}: {row['seconds']:.0f} s", file=sys.stderr)


def read_rows(folders: Iterable[Path]) -> Iterator[Row]:
    """Yield the rows of all the sets below these folders, each with its settings and its set."""
    for folder in folders:
        for settings_file in sorted(folder.rglob("run.json")):
            log = Log(settings_file.parent)
            settings = log.read("run")
            for row in log.records():
                yield settings | {"set": log.folder.name} | row


# Helpers for measuring a run


def result_of(message: Any) -> Result:
    """Return the result in a method's message. A server's failure stops the command."""
    result = AoTOutputParser(strict=False).invoke(message)
    if result.failure and result.failure.code == "server_error":
        raise ConnectionError(result.failure.message)
    return result


def spending(result: Any) -> Row:
    """Return the calls and tokens of a result, as fields of a row."""
    usage = result.usage
    return {"queries": result.queries, "read": usage.input_tokens, "written": usage.output_tokens}


# Helpers for making tables


def grouped(rows: Iterable[Row], *fields: str) -> dict[Any, list[Row]]:
    """Group rows by the value of one field, or by a tuple of the values of several."""
    groups = defaultdict(list)
    for row in rows:
        values = tuple(row[field] for field in fields)
        groups[values if len(fields) > 1 else values[0]].append(row)
    return dict(groups)


def mean_cell(rows: Sequence[Row], field: str, digits: int = 0) -> str:
    """Return the mean of a field, or an empty cell if any row lacks it."""
    values = [row.get(field) for row in rows]
    return "" if None in values else f"{fmean(values):,.{digits}f}"


def count_cell(rows: Sequence[Row], field: str) -> str:
    """Return how many rows have a true field, as in "3 of 4"."""
    return f"{round(sum(row[field] for row in rows), 1):g} of {len(rows)}"


def share_cell(rows: Sequence[Row], field: str) -> str:
    """Return the percentage of rows that have a true field, with Wilson's 95% interval."""
    mean, low, high = interval([row[field] for row in rows], (0, 1), share=True)
    return f"{mean:.0%} ({100 * low:.0f} to {100 * high:.0f})"
