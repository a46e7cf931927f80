"""The `solve` and `prompt` commands, which work on a single problem."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from aot_chain.cli import common
from aot_chain.cli.common import ExamplesFile, ModelName, OutputTokens, Queries, Seconds, TaskName

if TYPE_CHECKING:
    from aot_chain.result import Result
    from aot_chain.runnables.method import Method
    from aot_chain.tasks.base import BaseTask

Words = Annotated[
    list[str] | None,
    Argument(metavar="[INPUT]...", help="The problem. If it is left out, it is read from stdin."),
]
File = Annotated[Path | None, Option("--file", "-f", help="Read the problem from a file.")]
MethodName = Annotated[
    str,
    Option(help="The method: aot, io, cot, cot-sc, refine, best-of-n, structured-retry or tot."),
]
Shots = Annotated[
    int | None,
    Option(
        min=0,
        max=50,
        help="The number of worked examples in the prompt. "
        "Default: 5, or 0 for a model that `train` made.",
    ),
]
Search = Annotated[
    str | None,
    Option(
        help="How a crossword is searched: in_context (by the model, in its reply), weighted (by "
        "code, from token probabilities) or auto. Or the order of search that the worked examples "
        "show: dfs, bfs or random."
    ),
]
Length = Annotated[
    str | None, Option(help="The length of the worked examples: short, standard or long.")
]
AsJson = Annotated[bool, Option("--json", help="Print the output as JSON.")]


def _read_problem(task: "BaseTask[Any]", words: list[str] | None, file: Path | None) -> Any:
    """Return the problem as the user gave it: a path, a list of phrases, or a text.

    `words` are the command's INPUT arguments, and `file` is its --file option. The problem is read
    from stdin if neither is given, or if either is `-`.
    """
    from aot_chain import reading
    from aot_chain.errors import InvalidProblem

    if words and file:
        raise InvalidProblem("give the problem as INPUT or with --file, not both")
    if file and str(file) != "-":
        return file
    if words and words != ["-"]:
        # Several quoted phrases are the items of a list. Single words are joined into one text.
        is_a_list = len(words) > 1 and not task.free_text and any(" " in word for word in words)
        return words if is_a_list else " ".join(words)
    if sys.stdin.isatty():
        raise InvalidProblem(
            f"give a problem as INPUT, with --file or on stdin. {task.description}"
        )
    return reading.decode(reading.read_stream(sys.stdin.buffer, "stdin"), "stdin")


def _build_method(name: str, task: "BaseTask[Any]", model: str | None, **settings: Any) -> "Method":
    """Build the named method. A setting of None is left at the method's default."""
    from aot_chain.runnables import catalog

    given = {key: value for key, value in settings.items() if value is not None}
    return catalog.build(name, task, model, **given)


def solve(
    task: TaskName,
    words: Words = None,
    file: File = None,
    model: ModelName = None,
    method: MethodName = "aot",
    unchecked: Annotated[
        bool, Option("--unchecked", help="Take one reply as it is written, as the paper does.")
    ] = False,
    shots: Shots = None,
    examples: ExamplesFile = None,
    search: Search = None,
    length: Length = None,
    resume: Annotated[
        str | None,
        Option(
            help="How to search for a plan: notes (let the model write freely, and tell it what "
            "was wrong), steps (ask for one step in each call) or auto."
        ),
    ] = None,
    queries: Queries = None,
    output_tokens: OutputTokens = None,
    seconds: Seconds = None,
    as_json: AsJson = False,
    html: Annotated[
        Path | None, Option(help="Also write the result to this file, as an offline HTML page.")
    ] = None,
) -> None:
    """Solve one problem. The search streams to stderr, and the answer goes to stdout."""
    from aot_chain import AoTOutputParser, Budget
    from aot_chain.views.parts import inert

    definition = common.find_task(task, examples)
    budget = Budget(queries, output_tokens, seconds)
    runnable = _build_method(
        method,
        definition,
        model,
        budget=budget,
        shots=shots,
        search=search,
        length=length,
        resume=resume,
        checked=False if unchecked else None,
    )
    if html and not html.parent.is_dir():
        raise ValueError(f"there is no folder {html.parent} for the --html file: create it first")
    chunks = []
    for chunk in runnable.stream(_read_problem(definition, words, file)):
        chunks.append(chunk)
        print(inert(chunk.text), end="", file=sys.stderr, flush=True)
    print(file=sys.stderr)
    # The last chunk carries the result's metadata, and all the chunks together make up its text.
    whole = chunks[-1].model_copy(update={"content": "".join(chunk.text for chunk in chunks)})
    result = AoTOutputParser(strict=False).invoke(whole)
    _print_result(result, as_json)
    if html:
        html.write_text(result.to_html(), encoding="utf-8")
    if result.failure and result.failure.code == "server_error":
        raise Exit(common.MODEL_FAILED)
    raise Exit(common.FAILED if result.status == "failed" else 0)


def _print_result(result: "Result", as_json: bool) -> None:
    """Print a result. In a terminal, that is its search tree, its answer and its status.

    For a pipe, or with `as_json`, the status goes to stderr and only the answer or JSON to stdout.
    """
    from rich.console import Console

    from aot_chain.views import terminal
    from aot_chain.views.parts import inert

    if sys.stdout.isatty() and not as_json:
        Console().print(result)
        return
    Console(stderr=True, soft_wrap=True).print(terminal.headline(result.drawing()))
    if as_json:
        print(json.dumps(result.model_dump(mode="json")))
    elif result.status != "failed":  # Never pass a wrong answer on to another program.
        print(inert("\n".join(result.drawing().answer_lines)))


def prompt(
    task: TaskName,
    words: Words = None,
    file: File = None,
    method: MethodName = "aot",
    shots: Shots = None,
    examples: ExamplesFile = None,
    search: Search = None,
    length: Length = None,
    as_json: AsJson = False,
) -> None:
    """Print the messages that `solve` would send, without calling a model.

    For a method with several stages, the first prompt of each stage is printed. With --json, each
    prompt is one line.
    """
    from aot_chain.runnables.catalog import opening_prompts
    from aot_chain.search.call import Traits
    from aot_chain.training.lessons import chat_row
    from aot_chain.views.parts import inert

    definition = common.find_task(task, examples)
    runnable = _build_method(method, definition, None, shots=shots, search=search, length=length)
    problem = definition.problem(_read_problem(definition, words, file))
    for number, stage in enumerate(opening_prompts(runnable, problem, Traits()), 1):
        tokens = stage.estimated_tokens()
        print(f"call {number}: about {tokens:,} tokens", file=sys.stderr, flush=True)
        if as_json:
            shown = chat_row(stage.turns)
        else:
            shown = "\n".join(f"--- {role}\n{inert(text)}" for role, text in stage.turns)
        print(shown, flush=True)
