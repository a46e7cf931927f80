"""Measures a model on the gold sets: python -m benchmarks.gold URL MODEL RESULTS.jsonl

URL is the address of your own OpenAI-compatible server, such as http://127.0.0.1:8080/v1. Each
finished run is a line of the results file, so the same command resumes.
"""

import argparse
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from langchain_openai import ChatOpenAI

from aot_chain import formats
from benchmarks.gold import data
from benchmarks.gold.data import Item
from benchmarks.gold.methods import METHODS, Trial
from benchmarks.gold.table import SETS, table

MOST_TOKENS = 400
"""The token limit of one reply. The longest gold answer needs fewer tokens."""


def run(options: argparse.Namespace) -> None:
    """Measure the runs that the results file lacks, and append each to it."""
    llm = ChatOpenAI(
        model=options.model,
        base_url=options.url,
        api_key="none",
        temperature=0,
        max_tokens=MOST_TOKENS,
    )
    rows = data.rows(options.results.read_text()) if options.results.exists() else []
    if any((row["model"], row["split"]) != (options.model, options.split) for row in rows):
        raise SystemExit(f"{options.results} holds results of another model or split")
    done = {(row["set"], row["item"], row["method"]): row for row in rows}
    lock = threading.Lock()

    def measure(name: str, item: Item) -> None:
        module = SETS[name]
        calls = options.calls / options.model / name / f"{item.id}.jsonl"
        methods = [m for m in options.methods.split(",") if (name, item.id, m) not in done]
        methods = [m for m in methods if m != "step-loop" or "rules" in module.SETTINGS]
        if not methods:
            return
        if "aot" in methods:  # Discard recorded repairs, because a replay of them takes no time.
            calls.unlink(missing_ok=True)
        # On a resume, restore the first call from the results, so that all methods still share it.
        plain = done.get((name, item.id, "plain"))
        if plain and not calls.exists():
            calls.parent.mkdir(parents=True, exist_ok=True)
            formats.append_line(calls, "recording", plain["call"])
        trial = Trial(module, item, llm, calls, options.concurrency)
        for method in methods:
            row = {"model": options.model, "split": options.split, "set": name, "item": item.id}
            row |= {"method": method, "at_once": options.concurrency} | trial.run(method)
            row["score"] = module.score(row["answer"], item)
            with lock, options.results.open("a") as file:
                print(json.dumps(row), file=file)

    jobs = [
        (name, item)
        for name in options.sets.split(",")
        # Sorting puts similar requests together, so that they can share the server's prompt cache.
        for item in sorted(SETS[name].items(options.split)[: options.count])
    ]
    with ThreadPoolExecutor(options.concurrency) as pool:
        list(pool.map(lambda job: measure(*job), jobs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("model")
    parser.add_argument("results", type=Path)
    parser.add_argument("--split", default="test", choices=["train", "test"])
    parser.add_argument("--count", type=int, default=60, help="items of each set")
    parser.add_argument("--sets", default=",".join(SETS))
    parser.add_argument("--methods", default=",".join(METHODS))
    parser.add_argument("--concurrency", type=int, default=8, help="the server's number of slots")
    parser.add_argument("--calls", type=Path, default=Path("runs/gold"), help="for recorded calls")
    options = parser.parse_args()
    run(options)
    print(*table(data.rows(options.results.read_text())), sep="\n")


if __name__ == "__main__":
    main()
