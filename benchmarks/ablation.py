"""Measures what each heuristic of the plan search gains, by turning it off.

The method `product` has every heuristic on. Any other method names the heuristics that it turns
off, joined by `+`. The model must be a GGUF file, and its logits are cached, so the measure of cost
is not time but work: the tokens read, plus four times the tokens written. On a CPU, writing a token
takes about four times as long as reading one in a prompt.
"""

import math
from collections.abc import Iterator
from typing import Any

from aot_chain import AoTRunnable, Budget, with_checked_output
from aot_chain.evaluation.metrics import interval
from aot_chain.evaluation.tables import Table
from benchmarks import heuristics
from benchmarks.gold import blocks
from benchmarks.runner import Benchmark, Row, Run, count_cell, grouped, result_of, spending
from benchmarks.suite.splits import TASKS, requests

WRITING_COST = 4
NO_TIME_LIMIT = Budget(seconds=10**6)


def work(row: Row) -> int:
    return row["read"] + WRITING_COST * row["written"]


class Ablation(Benchmark):
    sets = (*TASKS, "blocks")
    methods = ("product", *heuristics.SWITCHES)
    count = 4
    methods_are_independent = True

    def items(self, name: str, split: str) -> Any:
        if name == "blocks":  # This set has no validation split.
            return [item.request for item in blocks.items("test" if split == "test" else "train")]
        return requests(name, split)

    def measure(self, run: Run) -> Row:
        from benchmarks.logit_cache import CachingChatModel

        llm = CachingChatModel(model=run.options.model.removeprefix("gguf:"))
        switches = [] if run.method == "product" else run.method.split("+")
        with heuristics.switched_off(switches):
            if run.set == "blocks":
                settings = blocks.SETTINGS | {"prompt": blocks.PROMPT, "include_raw": True}
                chain = with_checked_output(llm, blocks.Schema, budget=NO_TIME_LIMIT, **settings)
                message = chain.invoke(run.item, seed=0)["raw"]
            else:
                chain = AoTRunnable(TASKS[run.set].task, llm, budget=NO_TIME_LIMIT)
                message = chain.invoke(run.item, seed=0)
        result = result_of(message)
        return {"solved": not result.failure, "tries": len(result.tree) - 1, **spending(result)}

    def tables(self, rows: list[Row]) -> Iterator[Table]:
        names = list(grouped(rows, "set"))
        by_method = grouped(rows, "method")
        product = grouped(by_method["product"], "model", "set", "problem")

        def log_ratios(runs: list[Row]) -> list[float]:
            ratios = []
            for row in runs:
                for baseline in product.get((row["model"], row["set"], row["problem"]), ()):
                    ratios.append(math.log(work(row) / work(baseline)))
            return ratios

        lines = []
        for method, runs in by_method.items():
            cells = [method, count_cell(runs, "solved")]
            for name in names:
                ratios = log_ratios([row for row in runs if row["set"] == name])
                cells.append(_change(sum(ratios) / len(ratios)) if ratios else "")
            mean, low, high = interval(log_ratios(runs), (-10, math.inf))
            cells.append(f"{_change(mean)} ({_change(low)} to {_change(min(high, 10))})")
            lines.append(cells)
        header = ["Turned off", "Solved", *names, "All (95% interval)"]
        note = "The change in work is a geometric mean over the requests."
        yield Table("The change in work without each heuristic", header, lines, note)


def _change(log_ratio: float) -> str:
    return f"{math.exp(log_ratio) - 1:+.0%}"


BENCHMARK = Ablation()
