"""Measures GenLM Control, which steers a model by sequential Monte Carlo, on the suite.

This needs `pip install genlm-control`, and a `gguf:` file of SmolLM2. The method is `critic` or
`condition`, which is the role that the task's check has. When all particles die, the search starts
again, until `--seconds` have passed.
"""

import asyncio

from aot_chain.evaluation.tables import Table
from benchmarks.runner import Benchmark, count_cell, grouped, mean_cell
from benchmarks.suite.splits import MODULES, requests

SECONDS = 100


class SequentialMonteCarlo(Benchmark):
    sets = tuple(MODULES)
    methods = ("critic",)
    count = 10

    def items(self, name, split):
        return requests(name, split)

    def measure(self, run):
        from benchmarks.genlm_search import load, search

        seconds = run.options.seconds or SECONDS
        llm = load(run.options.model)
        return asyncio.run(search(llm, run.set, run.item, run.method, seconds))

    def tables(self, rows):
        lines = []
        for method, runs in grouped(rows, "method").items():
            for name, task_runs in [*grouped(runs, "set").items(), ("all", runs)]:
                cells = [count_cell(task_runs, "solved"), mean_cell(task_runs, "seconds")]
                lines.append([method, name, *cells])
        yield Table("GenLM Control", ["The check as", "Task", "Solved", "Seconds"], lines)


BENCHMARK = SequentialMonteCarlo()
