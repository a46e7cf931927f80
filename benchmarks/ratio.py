"""Measures how many times longer a checked plan takes than writing its answer once.

The time to write an answer once is what the same engine needs to read the bare request and to write
the final answer. The method `probe` measures it right after each request is solved, from a short
reply that gives the reading time and the decoding speed. Both start with an empty prompt cache.

For example, if the probe reads for 5 s and decodes 20 tokens a second, an answer of 101 tokens
takes 10 s to write once. A search that took 30 s then has a ratio of 3.

The model is a `gguf:` or `ollama:` model. A method such as `at-59ec2c7` runs the package as it was
at that commit.
"""

import multiprocessing
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from statistics import fmean

from pydantic import BaseModel

from aot_chain.evaluation.tables import Table
from benchmarks import timing
from benchmarks.runner import Benchmark, Row, Run, count_cell, grouped, mean_cell
from benchmarks.suite.splits import MODULES, requests


@cache
def _process_at(commit: str) -> tuple[ProcessPoolExecutor, tempfile.TemporaryDirectory]:
    """Return a pool of one process that imports the package as it was at a commit.

    The folder that holds that version is returned too, so that it is kept until we exit.
    """
    folder = tempfile.TemporaryDirectory()
    archive = subprocess.check_output(["git", "archive", commit, "aot_chain"])
    subprocess.run(["tar", "-xC", folder.name], input=archive, check=True)
    sys.path.insert(0, folder.name)
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    pool.submit(int).result()  # Start the process now, so that it inherits the changed path.
    sys.path.remove(folder.name)
    return pool, folder


def _seconds_to_write_once(probes: list[Row]) -> dict[tuple[str, int], float]:
    """Return the time of each request. An unsolved one gets its task's mean length of answer."""
    seconds = {}
    for name, rows in grouped(probes, "set").items():
        mean_length = fmean([row["tokens"] for row in rows if row["tokens"]] or [1])
        for row in rows:
            tokens = row["tokens"] or mean_length
            seconds[name, row["problem"]] = row["reading"] + (tokens - 1) / row["tokens_a_second"]
    return seconds


class Ratio(Benchmark):
    sets = tuple(MODULES)
    methods = ("aot", "probe")
    count = 10

    def items(self, name: str, split: str) -> list[BaseModel]:
        return requests(name, split)

    def measure(self, run: Run) -> Row:
        arguments = (run.options.model, run.set, run.item)
        if run.method == "aot":
            return timing.solve(*arguments)
        if run.method == "probe":
            return timing.probe(*arguments, run.earlier["aot"]["answer"])
        pool, _ = _process_at(run.method.removeprefix("at-"))
        return pool.submit(timing.solve, *arguments).result()

    def tables(self, rows: list[Row]) -> Iterator[Table]:
        header = ["Method", "Task", "Solved", "Calls", "Seconds", "Times one answer"]
        header += ["Reading", "Decoding"]
        for model, model_rows in grouped(rows, "model").items():
            by_method = grouped(model_rows, "method")
            once = _seconds_to_write_once(by_method.pop("probe", []))
            lines = []
            for method, runs in by_method.items():
                for name, task_runs in [*grouped(runs, "set").items(), ("all", runs)]:
                    lines.append([method, name, *_cells(task_runs, once)])
            yield Table(f"Time against writing the answer once, {model}", header, lines)


def _cells(runs: list[Row], once: dict[tuple[str, int], float]) -> list[str]:
    seconds = sum(row["seconds"] for row in runs)
    references = [once.get((row["set"], row["problem"])) for row in runs]
    return [
        count_cell(runs, "solved"),
        mean_cell(runs, "calls"),
        mean_cell(runs, "seconds"),
        "" if None in references else f"{seconds / sum(references):.1f}",
        f"{sum(row['reading'] for row in runs) / seconds:.0%}",
        f"{sum(row['decoding'] for row in runs) / seconds:.0%}",
    ]


BENCHMARK = Ratio()
