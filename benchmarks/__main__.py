"""Runs one benchmark of docs/results.md, and prints its tables.

    python -m benchmarks suite gguf:1.7B.gguf --out runs/suite
    python -m benchmarks report runs/suite

Each finished run is stored, so the same command resumes. `report` prints the tables of stored
runs, and needs no model.
"""

import argparse
from importlib import import_module
from pathlib import Path

from benchmarks import heuristics
from benchmarks.runner import Benchmark, Options, grouped, read_rows, run_all

MODULES = {
    "ablation": "ablation",
    "agent": "agent",
    "crosswords": "crosswords",
    "echo-bias": "echo_bias",
    "forms": "forms",
    "gold": "gold.benchmark",
    "ratio": "ratio",
    "smc": "smc",
    "speed": "speed",
    "suite": "suite.benchmark",
    "votes": "gold.votes",
}
"""The module of each benchmark. It is imported on demand, as some need large packages."""


def load(name: str) -> Benchmark:
    return import_module(f"benchmarks.{MODULES[name]}").BENCHMARK


def comma_separated(text: str) -> list[str]:
    return text.split(",")


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", nargs="?", default="", help="a model string, such as gguf:FILE or ollama:NAME")
    add("--out", type=Path, required=True, help="the folder of results")
    add("--split", default="test", choices=["train", "validation", "test"])
    add("--count", type=int, help="the number of items of each set")
    add("--sets", type=comma_separated, default=())
    add("--methods", type=comma_separated, default=())
    switches = ", ".join(heuristics.SWITCHES)
    add("--without", type=comma_separated, default=(), help=f"heuristics to disable: {switches}")
    add("--concurrency", type=int, default=1, help="the number of runs at the same time")
    add("--seconds", type=float, help="the time limit of a run, in place of the method's default")
    add("--larger-model", help="the model that `votes` escalates to")


def print_tables(folders: list[Path]) -> None:
    by_benchmark = grouped(read_rows(folders), "benchmark")
    if not by_benchmark:
        raise SystemExit(f"There are no results in {', '.join(map(str, folders))}.")
    for name, rows in by_benchmark.items():
        for table in load(name).tables(rows):
            print(table.markdown(), end="\n\n")


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("report").add_argument("folders", type=Path, nargs="+")
    for name in MODULES:
        add_options(commands.add_parser(name))
    arguments = vars(parser.parse_args())
    command = arguments.pop("command")
    if command == "report":
        print_tables(arguments["folders"])
        return
    options = Options(**arguments)
    if not options.model and command != "speed":
        parser.error(f"{command} needs a model, such as gguf:FILE or ollama:NAME")
    run_all(command, load(command), options)
    print_tables([options.out])


if __name__ == "__main__":
    main()
