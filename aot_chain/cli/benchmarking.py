"""`bench` and `report`."""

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
        Path | None, Option(help="The run's folder. The same command resumes it.")
    ] = None,
    methods: Annotated[
        str | None,
        Option(
            help="Any of aot, aot-unchecked, aot-short, aot-long, aot-bfs, aot-random, io, cot, "
            "cot-sc, refine, best-of-n, structured-retry, tot, tot-first; or your own chain, as "
            "LABEL=FILE.py:NAME. Default: aot,cot. A checked output has aot,plain,drop."
        ),
    ] = None,
    model: ModelName = None,
    data: Annotated[
        str | None,
        Option(
            help="A file or folder of problems, or validation, test, gsm8k, strategyqa. "
            "Default: the paper's split."
        ),
    ] = None,
    columns: Annotated[
        str | None,
        Option(
            help="The data's columns to use, as Body,Question or as "
            "question=Body+Question,answer=Result. Default: by their names."
        ),
    ] = None,
    metric: Annotated[
        list[str] | None,
        Option(help="A function of (result, answer), as FILE.py:NAME. It may be repeated."),
    ] = None,
    examples: ExamplesFile = None,
    limit: Annotated[int | None, Option(min=1, help="Only the first N problems.")] = None,
    samples: Annotated[int, Option(min=1, help="Runs of each problem.")] = 1,
    seed: Annotated[
        int | None, Option(help="Makes sampling repeat, on an embedded or hf: model.")
    ] = None,
    concurrency: Annotated[int, Option(min=1, help="Problems under way at once.")] = 4,
    judge: Annotated[str | None, Option(help="The model that rates passages.")] = None,
    queries: Queries = None,
    output_tokens: OutputTokens = None,
    seconds: Seconds = None,
    max_cost: Annotated[
        float | None, Option(min=0, help="Start no problem once this many dollars are spent.")
    ] = None,
    max_tokens: Annotated[int | None, Option(min=0, help="The same, in tokens.")] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Estimate queries and tokens, with no call.")
    ] = False,
) -> None:
    """Compare methods on the same problems."""
    from aot_chain import Budget, compare
    from aot_chain.evaluation.runner import kind_of_experiment

    definition: Any = common.find_task(task, examples, may_be_an_output=True)
    budget = Budget(queries, output_tokens, seconds)
    chosen = None if methods is None else dict(map(_method, methods.split(",")))
    metrics = {name.rpartition(":")[2]: common.find_in_file(name) for name in metric or ()}
    if dry_run:
        return _print(
            kind_of_experiment(definition)(
                definition, chosen, model, data, limit, samples, budget, judge, columns
            ).estimate()
        )
    if out is None:
        raise ValueError("name a folder for the run with --out")
    try:
        found = compare(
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
        print("Stopped. The same command goes on from here.", file=sys.stderr)
        raise Exit(common.INTERRUPTED) from None
    _publish(found, out)
    if found.errors:
        print(f"The errors are recorded in {out / 'results.jsonl'}.", file=sys.stderr)
    if found.finished + found.errors < found.planned:
        print("The spending cap was reached: raise it to go on.", file=sys.stderr)
        raise Exit(common.FAILED)
    raise Exit(0 if found.finished else common.MODEL_FAILED)


def _method(entry: str) -> tuple[str, Any]:
    label, _, name = entry.strip().rpartition("=")
    if ":" not in name:
        return label or name, name
    return label or name.rpartition(":")[2], common.find_in_file(name)


def learn(
    task: TaskName,
    data: Annotated[str, Option(help="A file or folder of requests. Half are held back.")],
    save: Annotated[Path, Option(help="The JSON file to write. --examples takes it.")],
    model: ModelName = None,
    out: Annotated[
        Path | None, Option(help="A folder for the runs. The same command resumes them.")
    ] = None,
    shots: Annotated[int, Option(min=1, help="The most examples.")] = 2,
    candidates: Annotated[int, Option(min=1, help="How many sets of examples to try.")] = 3,
    concurrency: Annotated[int, Option(min=1, help="Requests under way at once.")] = 4,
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


def report(folder: Annotated[Path, Argument(metavar="DIR", help="A run's folder.")]) -> None:
    """Rescore a run with no model. Writes report.md, .csv, .html and plots into its folder."""
    from aot_chain.evaluation.report import Report

    _publish(Report(folder), folder)


def _print(shown: "RenderableType") -> None:
    from rich.console import Console

    Console(width=None if sys.stdout.isatty() else 120).print(shown)


def _publish(found: "Report", folder: Path) -> None:
    from aot_chain.errors import MissingExtra

    _print(found)
    forms = {"md": found.to_markdown(), "csv": found.to_csv(), "html": found.to_html()}
    for suffix, text in forms.items():
        (folder / f"report.{suffix}").write_text(text, encoding="utf-8")
    try:
        for name, image in found.plots.items():
            (folder / f"{name}.png").write_bytes(image)
    except MissingExtra as error:
        print(error, file=sys.stderr)
    print(f"Wrote {folder / 'report.html'}, .md and .csv.", file=sys.stderr)
