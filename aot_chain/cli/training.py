"""`traces` and `train`."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from aot_chain.cli import common
from aot_chain.cli.common import TaskName

Methods = Annotated[
    str, Option(help="Whose prompts to teach: aot, and for game24 also io, cot, refine, tot.")
]
Seed = Annotated[int, Option(help="The seed of the random draws.")]


def traces(
    task: TaskName,
    count: Annotated[int, Option("--count", "-n", min=1, help="How many conversations.")] = 1000,
    methods: Methods = "aot",
    seed: Seed = 0,
    out: Annotated[Path | None, Option(help="A file to write in place of stdout.")] = None,
    run: Annotated[
        Path | None, Option(help="Export the solved searches of this run's folder instead.")
    ] = None,
) -> None:
    """Export worked searches as chat-format JSONL. Generated ones use no held-out problem."""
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
        str, Argument(help="A task to draw fresh traces from, or a .jsonl file of them.")
    ],
    out: Annotated[Path, Option(help="The folder for the model and its checkpoint.")],
    methods: Methods = "aot",
    base: Annotated[str | None, Option(help="A Hugging Face model to start from.")] = None,
    steps: Annotated[int, Option(min=1, help="How many steps.")] = 2000,
    minutes: Annotated[
        float | None, Option(min=0.001, help="Train this long, in place of --steps.")
    ] = None,
    tokens_per_step: Annotated[int, Option(min=1, help="The size of a batch.")] = 2048,
    learning_rate: Annotated[
        float | None, Option(min=0, help="The peak: 0.002, or 0.0001 with --base.")
    ] = None,
    layers: Annotated[int, Option(min=1, help="Layers, from scratch.")] = 4,
    width: Annotated[int, Option(min=8, help="Width, from scratch: a multiple of 8.")] = 192,
    validations: Annotated[
        int, Option(min=1, help="How often to validate. The best model is kept.")
    ] = 6,
    threads: Annotated[int | None, Option(min=1, help="CPU threads.")] = None,
    seed: Seed = 0,
) -> None:
    """Train a model, from scratch or from --base. The same command resumes."""
    from rich.console import Console
    from rich.progress import Progress as Bar

    from aot_chain.errors import MissingExtra
    from aot_chain.training import lessons

    if width % 8:
        raise ValueError(f"--width must be a multiple of 8, not {width}")
    if source.endswith(".jsonl"):
        curriculum = lessons.from_file(Path(source))
    else:
        curriculum = lessons.from_task(common.find_task(source), methods.split(","))
    try:
        from aot_chain.training.training import Progress, Recipe, Trainer
    except ImportError as error:
        raise MissingExtra.needed("Training", "train") from error

    base = base and base.removeprefix("hf:")
    recipe = Recipe(
        base, steps, minutes, tokens_per_step, learning_rate, layers, width, validations, seed
    )
    trainer = Trainer(curriculum, recipe, out, threads)
    with Bar(console=Console(stderr=True)) as bar:
        task = bar.add_task("training", total=1)

        def report(progress: Progress) -> None:
            words = f"step {progress.step}, loss {progress.loss:.3f}"
            bar.update(task, completed=progress.share(recipe), description=words)
            if progress.history and progress.history[-1]["step"] == progress.step:
                bar.console.print(
                    "validation:", *(f"{k} {v}" for k, v in progress.history[-1].items())
                )

        trainer.run(report)
    print(f"{'hf' if base else 'embedded'}:{out}")
