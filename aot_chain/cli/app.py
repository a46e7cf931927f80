"""The command's entry point, and its exit codes."""

import sys
from io import TextIOWrapper
from typing import cast

import typer

from aot_chain.cli import benchmarking, solving, training
from aot_chain.cli.common import BAD_INPUT, MODEL_FAILED
from aot_chain.errors import MissingExtra
from aot_chain.masking import masked

app = typer.Typer(
    help="Algorithm of Thoughts: a language model searches, and every line is checked.",
    epilog="Exit codes: 0 answered, 1 failed, 2 bad input, 3 the model or its server failed.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    solving.solve,
    solving.prompt,
    training.traces,
    training.train,
    benchmarking.learn,
    benchmarking.bench,
    benchmarking.report,
):
    app.command()(command)


def main() -> None:
    """Run the command line, and report an expected error as one message and an exit code."""
    # If the locale cannot encode a character of the answer, escape it rather than fail. Python
    # already does that for stderr.
    cast(TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")
    try:
        app(prog_name="aot-chain")
    except Exception as error:
        from langchain_core.exceptions import ModelError

        from aot_chain.views.parts import inert

        if not isinstance(error, ModelError | ValueError | OSError | MissingExtra):
            raise
        print(f"error: {inert(masked(str(error)))}", file=sys.stderr)
        sys.exit(MODEL_FAILED if isinstance(error, ModelError) else BAD_INPUT)
