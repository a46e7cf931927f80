"""The `bench`, `learn` and `report` commands, which work on many problems."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from aot_chain.cli import common
from aot_chain.cli.common import ExamplesFile, ModelName, OutputTokens, Queries, Seconds, TaskName

if TYPE_CHECKING:
    from rich.console import RenderableType

    from aot_chain.evaluation.report import Report


def bench(
    task: TaskName,
    out: Annotated[
        Path | None,
        Option(help="The folder for the results. Repeat the command to resume the run."),
    ] = None,
    methods: Annotated[
        str | None,
        Option(
            help="The methods to compare, separated by commas: any of aot, aot-unchecked, "
            "aot-in-context, aot-short, aot-long, aot-bfs, aot-random, io, cot, cot-sc, refine, "
            "best-of-n, structured-retry, tot and tot-first, or your own chain as "
            "LABEL=FILE.py:NAME. "
            "Default: aot,cot. For a checked output, the methods are aot,plain,drop."
        ),
    ] = None,
    model: ModelName = None,
    data: Annotated[
        str | None,
        Option(
            help="A file or folder of problems, or the name of a data set: validation, test, gsm8k "
            "or strategyqa. Default: the problems that the paper used."
        ),
    ] = None,
    columns: Annotated[
        str | None,
        Option(
            help="The data's columns to use, as Body,Question or as "
            "question=Body+Question,answer=Result. Default: match the columns by name."
        ),
    ] = None,
    metric: Annotated[
        list[str] | None,
        Option(
            help="An extra metric, as FILE.py:NAME. It is a function of (result, answer) that "
            "returns a number. Repeat the option for several metrics."
        ),
    ] = None,
    examples: ExamplesFile = None,
    limit: Annotated[int | None, Option(min=1, help="Use only the first N problems.")] = None,
    samples: Annotated[int, Option(min=1, help="How many times to run each problem.")] = 1,
    seed: Annotated[
        int | None, Option(help="Make sampling reproducible, on an embedded, gguf: or hf: model.")
    ] = None,
    concurrency: Annotated[int, Option(min=1, help="How many problems to run at once.")] = 4,
    judge: Annotated[
        str | None, Option(help="The model that rates the passages of creative_writing.")
    ] = None,
    queries: Queries = None,
    output_tokens: OutputTokens = None,
    seconds: Seconds = None,
    max_cost: Annotated[
        float | None,
        Option(min=0, help="Start no new problem once this many US dollars are spent."),
    ] = None,
    max_tokens: Annotated[
        int | None, Option(min=0, help="Start no new problem once this many tokens are spent.")
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Estimate the queries and tokens, without calling a model.")
    ] = False,
) -> None:
    """Compare methods on the same problems."""
    from aot_chain import Budget, compare
    from aot_chain.evaluation.runner import kind_of_experiment

    definition: Any = common.find_task(task, examples, may_be_an_output=True)
    budget = Budget(queries, output_tokens, seconds)
    chosen = None if methods is None else dict(map(_parse_method, methods.split(",")))
    metrics = {name.rpartition(":")[2]: common.find_in_file(name) for name in metric or ()}
    if dry_run:
        experiment_class = kind_of_experiment(definition)
        experiment = experiment_class(
            definition, chosen, model, data, limit, samples, budget, judge, columns, metrics
        )
        _print(experiment.estimate())
        return
    if out is None:
        raise ValueError("name a folder for the run with --out")
    try:
        comparison = compare(
            definition,
            chosen,
            model,
            data=data,
            columns=columns,
            metrics=metrics,
            limit=limit,
            samples=samples,
            seed=seed,
            budget=budget,
            judge=judge,
            out=out,
            concurrency=concurrency,
            max_cost=max_cost,
            max_tokens=max_tokens,
        )
    except KeyboardInterrupt:
        print("Stopped. Repeat the command to resume the run.", file=sys.stderr)
        raise Exit(common.INTERRUPTED) from None
    _print_and_save(comparison, out)
    if comparison.errors:
        print(f"The errors are recorded in {out / 'results.jsonl'}.", file=sys.stderr)
    if comparison.finished + comparison.errors < comparison.planned:
        print(
            "The spending cap was reached: raise --max-cost or --max-tokens to resume the run.",
            file=sys.stderr,
        )
        raise Exit(common.FAILED)
    raise Exit(0 if comparison.finished else common.MODEL_FAILED)


def _parse_method(entry: str) -> tuple[str, Any]:
    """Parse one entry of --methods, and return its label and its method.

    An entry is a method's name or `FILE.py:NAME`, optionally preceded by `LABEL=`. The method is
    returned as that name, or as the object that the file defines.
    """
    label, _, name = entry.strip().rpartition("=")
    if ":" not in name:
        return label or name, name
    _, _, variable = name.rpartition(":")
    return label or variable, common.find_in_file(name)


def learn(
    task: TaskName,
    data: Annotated[
        str,
        Option(
            help="A file or folder of requests. The examples come from the first half, and are "
            "tested on the second."
        ),
    ],
    save: Annotated[Path, Option(help="The JSON file to write. Pass it later as --examples.")],
    model: ModelName = None,
    out: Annotated[
        Path | None, Option(help="A folder for the runs. Repeat the command to resume them.")
    ] = None,
    shots: Annotated[int, Option(min=1, help="The maximum number of examples to keep.")] = 2,
    candidates: Annotated[int, Option(min=1, help="How many sets of examples to try.")] = 3,
    concurrency: Annotated[int, Option(min=1, help="How many requests to run at once.")] = 4,
    queries: Queries = None,
    output_tokens: OutputTokens = None,
    seconds: Seconds = None,
) -> None:
    """Make examples for your task from the model's own checked searches."""
    from aot_chain import Budget, learn_examples

    definition: Any = common.find_task(task)
    budget = Budget(queries, output_tokens, seconds)
    learn_examples(
        definition,
        model,
        data,
        shots=shots,
        candidates=candidates,
        budget=budget,
        save=save,
        out=out,
        concurrency=concurrency,
    )
    print(save)


def report(
    folder: Annotated[Path, Argument(metavar="DIR", help="The folder of a `bench` run.")],
) -> None:
    """Score a run again, without calling a model.

    This writes report.md, report.csv, report.html and the plots into the run's folder.
    """
    from aot_chain.evaluation.report import Report

    _print_and_save(Report(folder), folder)


def _print(shown: "RenderableType") -> None:
    from rich.console import Console

    Console(width=None if sys.stdout.isatty() else 120).print(shown)


def _print_and_save(comparison: "Report", folder: Path) -> None:
    """Print a report, and write it to a folder as Markdown, CSV, HTML and plots."""
    from aot_chain.errors import MissingExtra

    _print(comparison)
    forms = {
        "md": comparison.to_markdown(),
        "csv": comparison.to_csv(),
        "html": comparison.to_html(),
    }
    for suffix, text in forms.items():
        (folder / f"report.{suffix}").write_text(text, encoding="utf-8")
    try:
        for name, image in comparison.plots.items():
            (folder / f"{name}.png").write_bytes(image)
    except MissingExtra as error:  # The plots are optional.
        print(error, file=sys.stderr)
    print(f"Wrote {folder / 'report.html'}, .md and .csv.", file=sys.stderr)
