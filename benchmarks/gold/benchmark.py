"""Measures a checked output and its baselines on the gold sets.

The model is a `gguf:` file, or an `openai:` model on your own server at `OPENAI_BASE_URL`.
"""

from collections.abc import Iterator
from random import Random
from statistics import fmean

from aot_chain.evaluation.tables import Table
from benchmarks.gold import blocks
from benchmarks.gold.data import Item
from benchmarks.gold.methods import METHODS, Trial
from benchmarks.gold.scores import MAX_TOKENS, SETS, lead, points
from benchmarks.runner import Benchmark, Row, Run, grouped, mean_cell

WALKS = 200
"""The number of random walks on each Blocksworld problem."""


class Gold(Benchmark):
    sets = tuple(SETS)
    methods = METHODS
    count = 60

    def items(self, name: str, split: str) -> list[Item]:
        return SETS[name].items(split)

    def measure(self, run: Run) -> Row | None:
        module = SETS[run.set]
        if run.method == "step-loop" and "rules" not in module.SETTINGS:
            return None
        llm = run.options.chat_model(temperature=0, max_tokens=MAX_TOKENS)
        trial = Trial(module, run.item, llm, run.calls_file, run.options.budget())
        row = trial.run(run.method)
        row["score"] = module.score(row["answer"], run.item)
        if run.set == "blocks" and run.method == "aot":
            # The control makes as many random legal moves as we had steps checked.
            rng = Random(0)
            walks = (blocks.walk(run.item, row["tries"], rng) for _ in range(WALKS))
            row["random_walks"] = fmean(walks)
        return row

    def tables(self, rows: list[Row]) -> Iterator[Table]:
        header = ["Set", "Method", "Items", "Gold", "Our lead (95% interval)", "Valid"]
        header += ["Calls", "Prompt tokens", "Output tokens"]
        for model, model_rows in grouped(rows, "model").items():
            lines = []
            for name, set_rows in grouped(model_rows, "set").items():
                lines += _lines_of_set(name, grouped(set_rows, "method"))
            yield Table(f"Answers on gold data, {model}", header, lines)


def _lines_of_set(name: str, by_method: dict[str, list[Row]]) -> Iterator[list[str]]:
    ours = by_method.get("aot", [])
    for method in METHODS:
        if runs := by_method.get(method):
            yield [
                name,
                method,
                str(len(runs)),
                f"{points(runs):.1f}",
                lead(ours, runs),
                f"{fmean(row['valid'] for row in runs):.0%}",
                mean_cell(runs, "queries", digits=1),
                mean_cell(runs, "read"),
                mean_cell(runs, "written"),
            ]
    if name == "blocks" and ours:
        solved = 100 * fmean(row["random_walks"] for row in ours)
        yield [name, "random legal moves", str(len(ours)), f"{solved:.1f}", *[""] * 5]


BENCHMARK = Gold()
