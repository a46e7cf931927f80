"""The `traces` and `train` commands, which export training data and train a model."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from aot_chain.cli import common
from aot_chain.cli.common import TaskName

Methods = Annotated[
    str,
    Option(
        help="The methods whose conversations to use, separated by commas: aot, and for game24 "
        "also io, cot, refine and tot."
    ),
]
Seed = Annotated[int, Option(help="The random seed.")]


def traces(
    task: TaskName,
    count: Annotated[
        int, Option("--count", "-n", min=1, help="The number of conversations to export.")
    ] = 1000,
    methods: Methods = "aot",
    seed: Seed = 0,
    out: Annotated[Path | None, Option(help="Write to this file instead of stdout.")] = None,
    run: Annotated[
        Path | None,
        Option(
            help="The folder of a `bench` run. Its solved searches are exported, instead of "
            "generated ones."
        ),
    ] = None,
) -> None:
    """Export worked searches as chat-format JSONL, for fine-tuning.

    Generated searches never use a validation or test problem.
    """
    from aot_chain.evaluation.searches import solved_searches
    from aot_chain.training import lessons

    definition = common.find_task(task)
    if run:
        rows = iter(solved_searches(definition, run, methods.split(","))[:count])
    else:
        rows = lessons.from_task(definition, methods.split(",")).sample(count, seed)
    with out.open("w", encoding="utf-8") if out else nullcontext(sys.stdout) as file:
        for turns in rows:
            print(lessons.chat_row(turns), file=file)


def train(
    source: Annotated[
        str, Argument(help="A task that generates traces, or a .jsonl file of traces.")
    ],
    out: Annotated[Path, Option(help="The folder for the model and its checkpoint.")],
    methods: Methods = "aot",
    base: Annotated[str | None, Option(help="A Hugging Face model to fine-tune.")] = None,
    steps: Annotated[int, Option(min=1, help="The number of training steps.")] = 2000,
    minutes: Annotated[
        float | None, Option(min=0.001, help="Train for this many minutes, and ignore --steps.")
    ] = None,
    tokens_per_step: Annotated[int, Option(min=1, help="The size of a batch, in tokens.")] = 2048,
    learning_rate: Annotated[
        float | None,
        Option(min=0, help="The peak learning rate. Default: 0.002, or 0.0001 with --base."),
    ] = None,
    layers: Annotated[int, Option(min=1, help="The number of layers, without --base.")] = 4,
    width: Annotated[
        int, Option(min=8, help="The hidden size, without --base. It must be a multiple of 8.")
    ] = 192,
    validations: Annotated[
        int, Option(min=1, help="How many times to validate. The best model is kept.")
    ] = 6,
    threads: Annotated[int | None, Option(min=1, help="The number of CPU threads to use.")] = None,
    seed: Seed = 0,
) -> None:
    """Train a model from scratch, or fine-tune the model given as --base.

    Repeat the command to resume an interrupted training. At the end it prints the value to pass as
    --model.
    """
    from rich.console import Console
    from rich.progress import Progress as Bar

    from aot_chain.errors import MissingExtra
    from aot_chain.training import lessons

    if width % 8:
        raise ValueError(f"--width must be a multiple of 8, not {width}")
    if learning_rate == 0:
        raise ValueError("--learning-rate must be above 0")
    if source.endswith(".jsonl"):
        curriculum = lessons.from_file(Path(source))
    else:
        curriculum = lessons.from_task(common.find_task(source), methods.split(","))
    try:
        from aot_chain.training.training import Progress, Recipe, Trainer
    except ImportError as error:
        raise MissingExtra.needed("Training", "train") from error

    if base:
        base = base.removeprefix("hf:")
    recipe = Recipe(
        base=base,
        steps=steps,
        minutes=minutes,
        tokens_per_step=tokens_per_step,
        learning_rate=learning_rate,
        layers=layers,
        width=width,
        validations=validations,
        seed=seed,
    )
    trainer = Trainer(curriculum, recipe, out, threads)
    with Bar(console=Console(stderr=True)) as bar:
        bar_id = bar.add_task("training", total=1)

        def report(progress: Progress) -> None:
            description = f"step {progress.step}, loss {progress.loss:.3f}"
            bar.update(bar_id, completed=progress.share(recipe), description=description)
            if progress.history and progress.history[-1]["step"] == progress.step:
                figures = [f"{name} {value}" for name, value in progress.history[-1].items()]
                bar.console.print("validation:", *figures)

        trainer.run(report)
    print(f"hf:{out}" if base else f"embedded:{out}")
