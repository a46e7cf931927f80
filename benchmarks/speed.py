"""Measures what our own code costs, against a scripted server in another process.

This benchmark takes no model. Each method is one of the functions in `PARTS`, which yields a line
of text for each figure.
"""

import asyncio
import gc
import inspect
import itertools
import json
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time
from functools import cache, partial
from random import Random
from statistics import median
from typing import Annotated, Literal

from langchain.agents import create_agent
from langchain_core.tools import StructuredTool
from langchain_openai import ChatOpenAI
from pydantic import BaseModel, Field, create_model

from aot_chain import (
    AoTOutputParser,
    AoTRunnable,
    Budget,
    CheckedMiddleware,
    ProposeWords,
    Task,
    quoted_from,
    with_checked_output,
)
from aot_chain.evaluation import datasets
from aot_chain.evaluation.tables import Table
from aot_chain.lookup import get_task
from aot_chain.models.messages import Context, to_messages
from aot_chain.paper.crossword.puzzle import slots_of
from aot_chain.search.prompt import Style
from aot_chain.testing import ScriptedChatModel
from benchmarks.runner import Benchmark
from tests.server import Reply, Server, error, text_of

GAME24 = get_task("game24")
HOPELESS = {"numbers": [13, 11, 7, 5, 2], "target": 99_991}
"""A game with no solution, so that a search of it can be as long as a measurement needs."""


class Line(BaseModel):
    name: str
    quantity: int
    price: float


class Order(BaseModel):
    lines: list[Line]


def order(body):
    """Return the scripted reply of a model with a name like `clean-200` or `faulty-200`.

    The reply is an order with that many lines. If the name says `faulty`, every tenth line has a
    bad name. A request to repair those names gets good ones.
    """
    kind, count = body["model"].split("-")
    if asked := re.findall(r'Key "(lines_(\d+)_name)"', text_of(body["messages"][-1])):
        return json.dumps({key: f"item {number}" for key, number in asked})
    names = []
    for number in range(int(count)):
        is_bad = kind == "faulty" and number % 10 == 9
        names.append(f"? {number}" if is_bad else f"item {number}")
    return json.dumps({"lines": [{"name": name, "quantity": 2, "price": 1.5} for name in names]})


def serve(pipe):
    """Run the scripted server, and send its URL through a pipe. The model's name picks the reply.

    A name with a hyphen gets an `order`, and a number gets that many lines of a Game of 24 search.
    `flaky` answers a game after one second, and fails every tenth request.
    """
    calls = itertools.count()

    def reply(body):
        if "-" in body["model"]:
            return order(body)
        if body["model"] != "flaky":
            lines = GAME24.blind_search(GAME24.problem(HOPELESS), None)
            return "\n".join(itertools.islice(lines, int(body["model"]))) + "\n"
        if next(calls) % 10 == 9:
            return error(503, "busy")
        a, b, c = re.findall(r"\d+", text_of(body["messages"][-1]))[:3]
        return Reply(f"answer: {a} + {b} + {c}", delay=1)

    server = Server()
    server.script(reply)
    pipe.send(server.url)
    pipe.recv()


def cpu(function):
    """Call a function, and return the CPU seconds that this process spent on it."""
    gc.collect()  # Otherwise a full collection could distort one side of a comparison.
    started = time.process_time()
    function()
    return time.process_time() - started


def column_medians(rows):
    """Return the median of each column of some rows of numbers."""
    return [median(column) for column in zip(*rows, strict=True)]


def stream():
    """Compare the CPU time of a checked stream with a bare one, for three lengths of reply."""
    messages = to_messages(GAME24.prompt(GAME24.problem(HOPELESS), Style()), Context())
    costs = []
    for lines in (10, 50, 500):
        llm = ChatOpenAI(model=str(lines), api_key="none")
        method = AoTRunnable("game24", llm, budget=Budget(queries=1, output_tokens=10**6))
        result = AoTOutputParser(strict=False).invoke(method.invoke(HOPELESS))
        assert result.nodes_visited == lines and not result.repairs

        def pair(llm=llm, method=method):
            bare_seconds = cpu(lambda: list(llm.stream(messages)))
            checked_seconds = cpu(lambda: list(method.stream(HOPELESS)))
            return bare_seconds, checked_seconds

        pairs = [pair() for _ in range(max(15, 1000 // lines))]
        bare, checked = column_medians(pairs)
        costs.append(checked)
        yield (
            f"{lines} lines: bare {bare * 1e3:.0f} ms of CPU, checked {checked / bare:.2f} times"
        )
    yield f"ten times the reply costs {costs[2] / costs[1]:.1f} times as much"


def median_cpu(*functions, rounds):
    """Return each function's median CPU time. They take turns, so that noise affects them alike."""
    samples = [list(map(cpu, functions)) for _ in range(rounds + 1)]
    return column_medians(samples[1:])  # The first round only warms up.


def outputs():
    """Compare a checked output's CPU time with `with_structured_output`, and across sizes."""
    on_names = {"lines[*].name": lambda name, _: "it has no name" if "?" in name else None}
    on_lines = {"lines[*]": lambda line, _: None if line.quantity else "it is empty"}
    llm = ChatOpenAI(model="clean-200", api_key="none")
    chains = [with_checked_output(llm, Order, checks=checks) for checks in (on_names, on_lines)]
    with asyncio.Runner() as runner:
        ways = {
            "invoke": lambda c: c.invoke("go"),
            "ainvoke": lambda c: runner.run(c.ainvoke("go")),
        }
        for way, call in ways.items():
            calls = (partial(call, chain) for chain in (llm.with_structured_output(Order), *chains))
            bare, fields, lines = median_cpu(*calls, rounds=40)
            yield (
                f"{way}, 200 items: bare {bare * 1e3:.1f} ms of CPU, {fields / bare:.2f} times "
                f"with a check on each name, {lines / bare:.2f} times with one on each item"
            )
    for kind in ("clean", "faulty"):
        models = [ChatOpenAI(model=f"{kind}-{count}", api_key="none") for count in (300, 3000)]
        calls = (
            partial(with_checked_output(m, Order, checks=on_names).invoke, "go") for m in models
        )
        small, large = median_cpu(*calls, rounds=5)
        yield f"{kind}: 3,000 items take {large / small:.1f} times the {small:.3f} s of 300"


def agent():
    """Compare the CPU time of an agent's clean turn with and without `CheckedMiddleware`.

    The model is in this process and sends no tools, so the bare turn is as cheap as can be.
    """

    class Idle(ScriptedChatModel):
        def bind_tools(self, tools, **settings):
            return self

    tools = [
        StructuredTool(
            name=f"tool_{number}",
            description="Do nothing.",
            args_schema=create_model(f"Arguments{number}", amount=(int, ...)),
            func=lambda amount: "ok",
        )
        for number in range(100)
    ]
    checked = CheckedMiddleware({tool.name: {"amount": lambda *_: None} for tool in tools})
    agents = [create_agent(Idle("Done."), tools, middleware=used) for used in ([], [checked])]
    calls = (partial(each.invoke, {"messages": ["go"]}) for each in agents)
    bare, ours = median_cpu(*calls, rounds=200)
    yield f"a clean turn with 100 checked tools: {ours / bare:.2f} times {bare * 1e3:.2f} ms"


def quotes():
    """Time `quoted_from` on large sources. Each is new, so the time includes normalising it."""
    rng = Random(0)
    vocabulary = ["".join(rng.choices("etaoinshrdluﬁ", k=rng.randint(2, 9))) for _ in range(20_000)]
    check = quoted_from()

    def seconds(size, count, change=""):
        words = rng.choices(vocabulary, k=size // 6)
        source = "\n".join(words)[:size]
        starts = rng.sample(range(size // 8), count)
        asked = [" ".join([*words[n : n + 7], change, *words[n + 7 : n + 15]]) for n in starts]
        return cpu(lambda: [check(quote, source) for quote in asked])

    for size in (10**6, 10**7):
        yield (
            f"a source of {size:,} characters: {seconds(size, 1):.3f} s for one quote, "
            f"{seconds(size, 100):.3f} s for 100, {seconds(size, 100, 'not'):.3f} s for 100 wrong"
        )


async def slow_checks():
    """Time 20 slow async checks, at the default concurrency and at a concurrency of 20."""

    async def check(name, request):
        await asyncio.sleep(0.2)

    reply = json.dumps({"lines": [{"name": f"n{n}", "quantity": 1, "price": 1} for n in range(20)]})
    schema = create_model("Lines", lines=(list[Line], ...))
    chain = with_checked_output(ScriptedChatModel(reply), schema, checks={"lines[*].name": check})
    for config in ({}, {"max_concurrency": 20}):
        started = time.monotonic()
        await chain.ainvoke("go", config)
        yield f"20 checks of 0.2 s, with {config}: {time.monotonic() - started:.2f} s"


async def batch():
    """Compare `abatch` of 1,000 problems with a bare model's, when one request in ten fails."""
    problems = [{"numbers": [n + 3, 2, 1], "target": n + 6} for n in range(1000)]
    config = {"max_concurrency": 64}
    prompts = [
        to_messages(GAME24.prompt(GAME24.problem(p), Style(shots=0)), Context()) for p in problems
    ]
    started = time.monotonic()
    llm = ChatOpenAI(model="flaky", api_key="none")  # Kept alive to the end: see docs/models.md.
    replies = await llm.abatch(prompts, config, return_exceptions=True)
    bare = time.monotonic() - started
    chain = AoTRunnable("game24", "openai:flaky", shots=0) | AoTOutputParser(strict=False)
    results = await chain.abatch(problems, config)
    ours = time.monotonic() - started - bare
    right = sum(result.answer == f"{n + 3} + 2 + 1" for n, result in enumerate(results))
    yield f"bare abatch: {bare:.1f} s, {sum(isinstance(r, Exception) for r in replies)} lost"
    yield (
        f"ours: {ours:.1f} s, {ours / bare:.2f} times that, {right} of 1000 with their own answer"
    )


def embedded():
    """Time the embedded model on the validation games, one by one and in a batch."""
    games = [item.problem.numbers for item in datasets.load(GAME24, "validation").items]
    for checked in (False, True):
        method = AoTRunnable("game24", "embedded", checked=checked)
        method.invoke(games[0])
        started = time.monotonic()
        for game in games:
            method.invoke(game)
        alone = time.monotonic() - started
        method.batch(games)
        together = time.monotonic() - started - alone
        yield (
            f"{len(games)} games, {checked=}: {alone:.1f} s one by one, {together:.1f} s batched"
        )


def time_and_memory(*arguments):
    """Run Python with these arguments, and return its seconds and its peak megabytes."""
    started = time.monotonic()
    quiet = subprocess.DEVNULL
    with subprocess.Popen([sys.executable, *arguments], stdout=quiet, stderr=quiet) as process:
        peak = 0
        while process.poll() is None:
            with open(f"/proc/{process.pid}/status") as status:
                peak = max([peak, *map(int, re.findall(r"VmHWM:\s*(\d+)", status.read()))])
            time.sleep(0.005)
    assert process.returncode == 0, arguments
    return time.monotonic() - started, peak / 1024


def memory():
    """Measure the peak memory of `aot-chain bench` on 1,000 and on 10,000 problems."""
    for count in (1000, 10_000):
        with tempfile.TemporaryDirectory() as folder:
            data = f"{folder}/games.txt"
            with open(data, "w") as file:
                file.writelines(f"{n % 100} {n // 100} 6 4\n" for n in range(count))
            options = ["--methods", "aot-unchecked", "-m", "openai:1"]
            options += ["--data", data, "--out", folder]
            seconds, peak = time_and_memory("-m", "aot_chain", "bench", "game24", *options)
            yield f"a bench of {count} problems: {peak:.0f} MB, {seconds:.0f} s"


def start():
    """Measure the time and the peak memory of some commands and imports in a new process."""
    commands = {
        "--help": ["-m", "aot_chain", "--help"],
        "solve": ["-m", "aot_chain", "solve", "game24", "4", "5", "6", "10", "-m", "embedded"],
        "import AoTRunnable": ["-c", "from aot_chain import AoTRunnable"],
        "import RunnableSerializable": [
            "-c",
            "from langchain_core.runnables import RunnableSerializable",
        ],
    }
    rounds = [[time_and_memory(*command) for command in commands.values()] for _ in range(9)]
    for name, runs in zip(commands, zip(*rounds, strict=True), strict=True):
        seconds, peak = column_medians(runs)
        yield f"{name}: {seconds:.2f} s, {peak:.0f} MB"


def warm_start():
    """Measure the CPU time of `ProposeWords` on a 21x21 crossword, with a scripted reply."""
    rng = Random(0)
    grid = ["".join("#" if (r + 2 * c) % 7 == 0 else "_" for c in range(21)) for r in range(21)]
    slots = slots_of(grid)
    clues = {
        key: ["clue" for name in slots if name[0] == way]
        for way, key in (("h", "across"), ("v", "down"))
    }
    reply = "\n".join(
        f"{name}: " + ", ".join("".join(rng.choices("aeio", k=len(slot.squares))) for _ in range(5))
        for name, slot in slots.items()
    )
    seconds = cpu(lambda: ProposeWords(ScriptedChatModel(reply)).invoke({"grid": grid, **clues}))
    yield f"a warm start for the {len(slots)} slots of a 21x21 grid: {seconds:.2f} s"


def unique_steps():
    """Compare the CPU time of plans of 200 and of 20 steps, under a `uniqueItems` rule."""

    def seconds(count):
        plan = {"minItems": count, "uniqueItems": True}
        with tempfile.TemporaryDirectory() as folder:
            path = f"{folder}/task.json"
            with open(path, "w") as file:
                json.dump({"instruction": "List.", "step": {"type": "object"}, "plan": plan}, file)
            reply = "".join(f'{n}. {{"item": {n}}}\n' for n in range(1, count + 1))
            method = AoTRunnable(path, ScriptedChatModel(reply))
        return cpu(lambda: method.invoke("go"))

    yield f"200 unique steps against 20: {seconds(200) / seconds(20):.1f} times the CPU"


class Crate(BaseModel):
    side: Literal["left", "right", "front", "back"]
    weight: Annotated[int, Field(ge=1, le=9)]


def packing(llm, count):
    """Return a chain that plans `count` crates, with no two in a row on the same side."""

    def check(steps, request):
        is_repeat = steps[1:] and steps[-2].side == steps[-1].side
        return "that side was loaded last" if is_repeat else None

    task = Task("Pack.", step=Crate, check=check, done=lambda steps, _: len(steps) == count)
    return AoTRunnable(task, llm, budget=Budget(output_tokens=10**6)) | AoTOutputParser()


def in_process():
    """Measure the memory and time of our own code in plans on a tiny `gguf:` model.

    The model has random weights. The time that llama.cpp spends decoding is left out.
    """
    import llama_cpp

    from tests import tiny_gguf

    decode = llama_cpp.llama_decode
    decoding_seconds = 0.0

    def timed(*arguments):
        nonlocal decoding_seconds
        started = time.monotonic()
        code = decode(*arguments)
        decoding_seconds += time.monotonic() - started
        return code

    def seconds(count):
        started = time.monotonic() - decoding_seconds
        packing(llm, count).invoke("Go.")
        return time.monotonic() - decoding_seconds - started

    llama_cpp.llama_decode = timed
    with tempfile.TemporaryDirectory() as folder:
        llm = tiny_gguf.write(f"{folder}/tiny.gguf", context=32_768)
        for number in range(1, 201):
            packing(llm, 8).invoke(f"Van {number}.")
            if number in (20, 100, 200):
                with open("/proc/self/status") as status:
                    size = int(re.findall(r"VmRSS:\s*(\d+)", status.read())[0]) / 1024
                yield f"after {number} requests: {size:.0f} MB"
        short = median(seconds(10) for _ in range(5))
        long = median(seconds(100) for _ in range(5))
    yield f"100 steps against 10: {long / short:.1f} times the {short:.2f} s in our code"


async def _collect(lines):
    return [line async for line in lines]


@cache
def _start_server():
    """Start the scripted server, and point OpenAI's client at it. Returns the pipe to it."""
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=serve, args=[theirs], daemon=True).start()
    os.environ["OPENAI_BASE_URL"] = f"{ours.recv()}/v1"
    return ours


PARTS = (
    stream,
    outputs,
    agent,
    quotes,
    slow_checks,
    batch,
    embedded,
    memory,
    start,
    warm_start,
    unique_steps,
    in_process,
)


class Speed(Benchmark):
    """The speed benchmark. Each of its methods runs the function of that name in `PARTS`."""

    sets = ("scripted",)
    methods = tuple(part.__name__ for part in PARTS)

    def items(self, name, split):
        return [None]

    def measure(self, run):
        _start_server()
        lines = PARTS[self.methods.index(run.method)]()
        if inspect.isasyncgen(lines):
            return {"lines": asyncio.run(_collect(lines))}
        return {"lines": list(lines)}

    def tables(self, rows):
        lines = [[row["method"], line] for row in rows for line in row["lines"]]
        yield Table("Speed", ["Part", "Measured"], lines)


BENCHMARK = Speed()
