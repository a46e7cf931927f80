"""Measures a model on the suite: python -m benchmarks.suite MODEL RESULTS.jsonl

Each finished run is a line of the results file, so the same command resumes. It goes request by
request, so a run that is cut short still compares like with like.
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
"""A rival gets as many output tokens as AoT spent on that request, and never fewer than this."""
GUESSES = 20
Row = dict[str, Any]


def build(method: str, name: str, options: argparse.Namespace, ours: Row | None) -> Any:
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
    assert ours
    budget = Budget(output_tokens=max(ours["output_tokens"], LEAST_TOKENS))
    kind = StructuredRetryRunnable if method == "structured-retry" else BestOfNRunnable
    return kind(task, options.model, budget=budget)


def measure(runnable: Any, request: BaseModel) -> Row:
    started = time.monotonic()
    result = AoTOutputParser(strict=False).invoke(runnable.invoke(request))
    if result.failure and result.failure.code == "server_error":
        raise SystemExit(result.failure.message)
    return {
        "solved": result.status == "solved",
        "failure": result.failure and result.failure.code,
        "steps": len(result.answer or ()),
        "tries": len(result.tree) - 1,
        "queries": result.queries,
        "input_tokens": result.usage.input_tokens,
        "output_tokens": result.usage.output_tokens,
        "seconds": round(time.monotonic() - started),
    }


def measure_loop(name: str, model: str, request: BaseModel) -> Row:
    started, task = time.monotonic(), MODULES[name].task
    problem = task.problem(request)
    messages = [SystemMessage(MODULES[name].INSTRUCTION), HumanMessage(problem.request_text())]
    limit = "num_predict" if model.startswith("ollama:") else "max_tokens"
    steps, is_done, usage = step_by_step(init_chat_model(model, **{limit: 128}), messages, problem)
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
                    ours = rows.get(("aot", name, number))
                    row |= measure(build(method, name, options, ours), request)
                rows[method, name, number] = row
                with options.results.open("a") as file:
                    print(json.dumps(row), file=file)


def guessed(ours: Row) -> Row:
    """The share of blind searches that win with as many checked steps as AoT tried."""
    request, rng = requests(ours["task"], ours["split"], ours["request"] + 1)[-1], Random(0)
    wins = [blind.guess(ours["task"], request, ours["tries"], rng) for _ in range(GUESSES)]
    return {"task": ours["task"], "solved": fmean(map(bool, wins))}


def table(rows: list[Row]) -> Iterator[str]:
    by_method = defaultdict(list)
    for row in rows:
        by_method[row["method"]].append(row)
    for row in by_method.get("aot", ()):
        by_method["blind guesser"].append(guessed(row))
    spending = ("queries", "input_tokens", "output_tokens", "seconds")
    header = ["Method", *MODULES, "Solved", "Calls", "Prompt tokens", "Output tokens", "Seconds"]
    yield f"| {' | '.join(header)} |\n|---{'|--:' * (len(header) - 1)}|"
    for method, own in by_method.items():
        by_task = [[row["solved"] for row in own if row["task"] == name] for name in MODULES]
        cells = [f"{round(sum(solved), 1):g} of {len(solved)}" for solved in by_task]
        mean, low, high = interval([row["solved"] for row in own], (0, 1), share=True)
        cells.append(f"{mean:.0%} ({100 * low:.0f} to {100 * high:.0f})")
        means = [fmean(row.get(field, math.nan) for row in own) for field in spending]
        cells += ["" if math.isnan(value) else f"{value:,.0f}" for value in means]
        yield f"| {method} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("results", type=Path)
    parser.add_argument("--split", default="test", choices=["validation", "test"])
    parser.add_argument("--count", type=int, default=10, help="requests for each task")
    parser.add_argument("--methods", default=",".join(METHODS), help="aot comes first")
    options = parser.parse_args()
    lines = options.results.read_text().splitlines() if options.results.exists() else []
    rows = {(r["method"], r["task"], r["request"]): r for r in map(json.loads, lines)}
    if any((r["model"], r["split"]) != (options.model, options.split) for r in rows.values()):
        raise SystemExit(f"{options.results} holds results of another model or split")
    run(options, rows)
    print(*table(list(rows.values())), sep="\n")


if __name__ == "__main__":
    main()
