"""`solve` and `prompt`."""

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
    list[str] | None, Argument(metavar="[INPUT]...", help="The problem. Without it, stdin is read.")
]
File = Annotated[Path | None, Option("--file", "-f", help="Read the problem from a file.")]
MethodName = Annotated[
    str, Option(help="aot, io, cot, cot-sc, refine, best-of-n, structured-retry or tot.")
]
Shots = Annotated[
    int | None, Option(min=0, max=50, help="Worked examples: 5, or 0 for a tuned model.")
]
Search = Annotated[
    str | None,
    Option(help="Crosswords: auto, weighted or in_context. Examples' order: dfs, bfs or random."),
]
Length = Annotated[str | None, Option(help="The examples' length: short, standard or long.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]


def _problem(task: "BaseTask[Any]", words: list[str] | None, file: Path | None) -> Any:
    from aot_chain import reading
    from aot_chain.errors import InvalidProblem

    if words and file:
        raise InvalidProblem("give the problem as INPUT or with --file, not both")
    if file and str(file) != "-":
        return file
    if words and words != ["-"]:
        # Several quoted phrases are the items of a list; single words make one text.
        listed = len(words) > 1 and not task.free_text and any(" " in word for word in words)
        return words if listed else " ".join(words)
    if sys.stdin.isatty():
        raise InvalidProblem(
            f"give a problem as INPUT, with --file or on stdin. {task.description}"
        )
    return reading.decode(reading.read_stream(sys.stdin.buffer, "stdin"), "stdin")


def _method(name: str, task: "BaseTask[Any]", model: str | None, **settings: Any) -> "Method":
    from aot_chain.runnables import catalog

    return catalog.build(name, task, model, **{k: v for k, v in settings.items() if v is not None})


def solve(
    task: TaskName,
    words: Words = None,
    file: File = None,
    model: ModelName = None,
    method: MethodName = "aot",
    unchecked: Annotated[
        bool, Option("--unchecked", help="The paper's protocol: one reply, as written.")
    ] = False,
    shots: Shots = None,
    examples: ExamplesFile = None,
    search: Search = None,
    length: Length = None,
    resume: Annotated[
        str | None, Option(help="How to go on with a plan: auto, notes or steps.")
    ] = None,
    queries: Queries = None,
    output_tokens: OutputTokens = None,
    seconds: Seconds = None,
    as_json: AsJson = False,
    html: Annotated[Path | None, Option(help="Write the result as one offline page.")] = None,
) -> None:
    """Solve one problem. The search streams to stderr, and the answer goes to stdout."""
    from aot_chain import AoTOutputParser, Budget
    from aot_chain.views.parts import inert

    definition = common.find_task(task, examples)
    budget = Budget(queries, output_tokens, seconds)
    style = {
        "shots": shots,
        "search": search,
        "length": length,
        "resume": resume,
        "checked": False if unchecked else None,
    }
    runnable = _method(method, definition, model, budget=budget, **style)
    if html and not html.parent.is_dir():
        raise ValueError(f"there is no folder {html.parent} for the page")
    chunks = []
    for chunk in runnable.stream(_problem(definition, words, file)):
        chunks.append(chunk)
        print(inert(chunk.text), end="", file=sys.stderr, flush=True)
    print(file=sys.stderr)
    whole = chunks[-1].model_copy(update={"content": "".join(chunk.text for chunk in chunks)})
    result = AoTOutputParser(strict=False).invoke(whole)
    _show(result, as_json)
    if html:
        html.write_text(result.to_html(), encoding="utf-8")
    if result.failure and result.failure.code == "server_error":
        raise Exit(common.MODEL_FAILED)
    raise Exit(common.FAILED if result.status == "failed" else 0)


def _show(result: "Result", as_json: bool) -> None:
    from rich.console import Console

    from aot_chain.views import terminal
    from aot_chain.views.parts import inert

    if sys.stdout.isatty() and not as_json:
        return Console().print(result)
    Console(stderr=True, soft_wrap=True).print(terminal.headline(result.drawing()))
    if as_json:
        print(json.dumps(result.model_dump(mode="json")))
    elif result.status != "failed":  # A wrong answer must not flow down a pipe.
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
    """Print the messages that would be sent, without a call. With --json, one line a stage."""
    from aot_chain.runnables.catalog import opening_prompts
    from aot_chain.search.call import Traits
    from aot_chain.training.lessons import chat_row
    from aot_chain.views.parts import inert

    definition = common.find_task(task, examples)
    runnable = _method(method, definition, None, shots=shots, search=search, length=length)
    stages = opening_prompts(
        runnable, definition.problem(_problem(definition, words, file)), Traits()
    )
    for n, stage in enumerate(stages, 1):
        print(f"call {n}: about {stage.estimated_tokens():,} tokens", file=sys.stderr, flush=True)
        shown = "\n".join(f"--- {role}\n{inert(text)}" for role, text in stage.turns)
        print(chat_row(stage.turns) if as_json else shown, flush=True)
