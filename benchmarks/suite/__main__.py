"""Measures a model on the suite: python -m benchmarks.suite MODEL RESULTS.jsonl

Each finished run is a line of the results file, so the same command resumes. All the methods run
on one request before the next, so an interrupted run still compares them on the same requests.
"""

import argparse
import json
import math
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Any

from langchain.chat_models import init_chat_model
from langchain_core.messages import HumanMessage, SystemMessage
from pydantic import BaseModel

from aot_chain import (
    AoTOutputParser,
    AoTRunnable,
    BestOfNRunnable,
    Budget,
    StructuredRetryRunnable,
    learn_examples,
)
from aot_chain.evaluation.metrics import interval
from benchmarks.step_loop import step_by_step
from benchmarks.suite import blind
from benchmarks.suite.splits import MODULES, requests

METHODS = ("aot", "structured-retry", "best-of-n", "step-loop", "aot-learnt")
LEAST_TOKENS = 300
"""The smallest token budget of a baseline, which otherwise gets what AoT spent on the request."""
GUESSES = 20
"""The number of times that the blind guesser attempts each request."""
Row = dict[str, Any]


def build(method: str, name: str, options: argparse.Namespace, aot_row: Row | None) -> Any:
    """Return the Runnable for a method on a task. A baseline's budget comes from `aot_row`."""
    task = MODULES[name].task
    if method == "aot":
        return AoTRunnable(task, options.model)
    if method == "aot-learnt":
        file = options.results.with_suffix(f".{name}.json")
        if not file.exists():
            data = requests(name, "train", 4)
            runs = Path("runs", file.stem)
            learn_examples(
                task, options.model, data, candidates=2, save=file, out=runs, concurrency=1
            )
        return AoTRunnable(task.with_examples(file), options.model)
    assert aot_row
    budget = Budget(output_tokens=max(aot_row["output_tokens"], LEAST_TOKENS))
    kind = StructuredRetryRunnable if method == "structured-retry" else BestOfNRunnable
    return kind(task, options.model, budget=budget)


def measure(runnable: Any, request: BaseModel) -> Row:
    """Run a method on a request, and return the fields of its results row."""
    started = time.monotonic()
    result = AoTOutputParser(strict=False).invoke(runnable.invoke(request))
    if result.failure and result.failure.code == "server_error":
        raise SystemExit(result.failure.message)
    return {
        "solved": result.status == "solved",
        "failure": result.failure.code if result.failure else None,
        "steps": len(result.answer or ()),
        "tries": len(result.tree) - 1,
        "queries": result.queries,
        "input_tokens": result.usage.input_tokens,
        "output_tokens": result.usage.output_tokens,
        "seconds": round(time.monotonic() - started),
    }


def measure_loop(name: str, model: str, request: BaseModel) -> Row:
    """Run the `step-loop` baseline on a request, and return the fields of its results row."""
    started = time.monotonic()
    task = MODULES[name].task
    problem = task.problem(request)
    messages = [SystemMessage(MODULES[name].INSTRUCTION), HumanMessage(problem.request_text())]
    limit_name = "num_predict" if model.startswith("ollama:") else "max_tokens"
    llm = init_chat_model(model, **{limit_name: 128})
    steps, is_done, usage = step_by_step(llm, messages, problem)
    spent = {key: sum(call[key] for call in usage) for key in ("input_tokens", "output_tokens")}
    seconds = round(time.monotonic() - started)
    return {
        "solved": is_done,
        "steps": len(steps),
        "queries": len(usage),
        **spent,
        "seconds": seconds,
    }


def run(options: argparse.Namespace, rows: dict[tuple[str, str, int], Row]) -> None:
    """Measure the runs that `rows` lacks, adding each to it and to the results file."""
    for number in range(options.count):
        for name in MODULES:
            request = requests(name, options.split, number + 1)[number]
            for method in options.methods.split(","):
                if (method, name, number) in rows:
                    continue
                row = {"model": options.model, "split": options.split, "method": method}
                row |= {"task": name, "request": number}
                if method == "step-loop":
                    row |= measure_loop(name, options.model, request)
                else:
                    aot_row = rows.get(("aot", name, number))
                    row |= measure(build(method, name, options, aot_row), request)
                rows[method, name, number] = row
                with options.results.open("a") as file:
                    print(json.dumps(row), file=file)


def guessed(aot_row: Row) -> Row:
    """Return the blind guesser's row for a request, given as many checked steps as AoT tried.

    Its `solved` is the share of `GUESSES` attempts that succeed.
    """
    name = aot_row["task"]
    request = requests(name, aot_row["split"], aot_row["request"] + 1)[-1]
    rng = Random(0)
    plans = [blind.guess(name, request, aot_row["tries"], rng) for _ in range(GUESSES)]
    return {"task": name, "solved": fmean(map(bool, plans))}


def table(rows: list[Row]) -> Iterator[str]:
    """Yield a Markdown table with a line for each method, and one for the blind guesser."""
    by_method = defaultdict(list)
    for row in rows:
        by_method[row["method"]].append(row)
    for row in by_method.get("aot", ()):
        by_method["blind guesser"].append(guessed(row))
    spending = ("queries", "input_tokens", "output_tokens", "seconds")
    header = ["Method", *MODULES, "Solved", "Calls", "Prompt tokens", "Output tokens", "Seconds"]
    yield f"| {' | '.join(header)} |\n|---{'|--:' * (len(header) - 1)}|"
    for method, runs in by_method.items():
        by_task = [[row["solved"] for row in runs if row["task"] == name] for name in MODULES]
        cells = [f"{round(sum(solved), 1):g} of {len(solved)}" for solved in by_task]
        mean, low, high = interval([row["solved"] for row in runs], (0, 1), share=True)
        cells.append(f"{mean:.0%} ({100 * low:.0f} to {100 * high:.0f})")
        means = [fmean(row.get(field, math.nan) for row in runs) for field in spending]
        cells += ["" if math.isnan(value) else f"{value:,.0f}" for value in means]
        yield f"| {method} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("results", type=Path)
    parser.add_argument("--split", default="test", choices=["validation", "test"])
    parser.add_argument("--count", type=int, default=10, help="requests for each task")
    parser.add_argument("--methods", default=",".join(METHODS), help="list aot first")
    options = parser.parse_args()
    lines = options.results.read_text().splitlines() if options.results.exists() else []
    rows = {(r["method"], r["task"], r["request"]): r for r in map(json.loads, lines)}
    if any((r["model"], r["split"]) != (options.model, options.split) for r in rows.values()):
        raise SystemExit(f"{options.results} holds results of another model or split")
    run(options, rows)
    print(*table(list(rows.values())), sep="\n")


if __name__ == "__main__":
    main()
