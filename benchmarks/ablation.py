"""Measures what each heuristic of the plan search gains, by turning it off.

The method `product` has every heuristic on. Any other method names the heuristics that it turns
off, joined by `+`. The model is a GGUF file, whose logits are cached, or a model on Ollama, whose
replies are cached. So the measure of cost is not time but work: the tokens read, plus four times
the tokens written. On a CPU, writing a token takes about four times as long as reading one.

A method may also name `prefill`, which treats a server as if it could not continue a prefill.
"""

import math
from collections.abc import Iterator
from typing import Any

from aot_chain import AoTRunnable, Budget, Result, with_checked_output
from aot_chain.evaluation.metrics import interval
from aot_chain.evaluation.tables import Table
from benchmarks import heuristics
from benchmarks.gold import blocks
from benchmarks.reply_cache import ReplyCache
from benchmarks.runner import Benchmark, Row, Run, count_cell, grouped, result_of, spending
from benchmarks.suite.splits import TASKS, requests

WRITING_COST = 4
NO_TIME_LIMIT = Budget(seconds=10**6)


def work(row: Row) -> int:
    return row["read"] + WRITING_COST * row["written"]


def _solve(run: Run, llm: Any) -> Result:
    """Solve a run's request without the heuristics that its method names."""
    switches = [] if run.method == "product" else run.method.split("+")
    common: dict[str, Any] = {"budget": NO_TIME_LIMIT}
    if "prefill" in switches:
        switches.remove("prefill")
        common["prefill"] = False
    with heuristics.switched_off(switches):
        if run.set == "blocks":
            settings = blocks.SETTINGS | {"prompt": blocks.PROMPT, "include_raw": True}
            chain = with_checked_output(llm, blocks.Schema, **common, **settings)
            return result_of(chain.invoke(run.item)["raw"])
        chain = AoTRunnable(TASKS[run.set].task, llm, **common)
        return result_of(chain.invoke(run.item))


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
        provider, _, name = run.options.model.partition(":")
        if provider == "gguf":
            from benchmarks.logit_cache import CachingChatModel

            result = _solve(run, CachingChatModel(model=name).bind(seed=0))
            spent = spending(result)
        elif provider == "ollama":
            cache = ReplyCache(name)
            result = _solve(run, run.options.chat_model(temperature=0, cache=cache))
            spent = {"queries": cache.calls, "read": cache.read, "written": cache.written}
        else:
            raise SystemExit(f"The ablation needs a gguf: or ollama: model, not {provider}:.")
        return {"solved": not result.failure, "tries": len(result.tree) - 1, **spent}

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
