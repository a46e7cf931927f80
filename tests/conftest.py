import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from aot_chain import AoTOutputParser
from aot_chain.models.provider import facts_about
from tests.server import Server

ROOT = Path(__file__).parent.parent
_CLIENTS = ("AWS_", "AZURE_", "DEEPSEEK_", "GEMINI_", "GOOGLE_", "GROQ_", "OPENROUTER_")


@pytest.fixture(autouse=True)
def no_ambient_models(monkeypatch):
    """No test may reach a model, or a tracer, that the environment happens to name."""
    for name in list(os.environ):
        if name.startswith(
            ("OPENAI_", "ANTHROPIC_", "LANGSMITH_", "LANGCHAIN_", "AOT_MODEL", *_CLIENTS)
        ):
            monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def nothing_learnt():
    """Clear cached server facts. Clients with an address from the environment share one key."""
    facts_about.cache_clear()


@pytest.fixture
def server(monkeypatch, no_ambient_models):
    """Start a scripted server, and point `openai:NAME` model strings at it."""
    with Server() as running:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{running.url}/v1")
        yield running


@pytest.fixture(params=["sync", "async"])
def run(request):
    """Provide a function that invokes a Runnable, sync or async, and parses its message.

    The event loop outlives the call, because closing it would also close any connection that we
    leaked. `run.wait(event)` waits for an event while the loop keeps running, as in an application.
    """
    runner = asyncio.Runner()

    def invoke(runnable, problem, config=None, task=None):
        chain = runnable | AoTOutputParser(task, strict=False)
        if request.param == "sync":
            return chain.invoke(problem, config)
        return runner.run(chain.ainvoke(problem, config))

    invoke.wait = lambda event: runner.run(asyncio.to_thread(event.wait, 10))
    with runner:
        yield invoke


@pytest.fixture
def data_dir():
    folder = os.environ.get("AOT_DATA_DIR")
    if not folder or not Path(folder).is_dir():
        pytest.skip("AOT_DATA_DIR does not name a folder of the public data")
    return Path(folder)


@pytest.fixture
def recorded(data_dir):
    def read(name):
        with (data_dir / "replies" / f"{name}.jsonl").open(encoding="utf-8") as file:
            return [json.loads(line) for line in file]

    return read


@pytest.fixture
def cli():
    def command(*arguments, stdin=b""):
        argv = [sys.executable, "-m", "aot_chain", *map(str, arguments)]
        done = subprocess.run(argv, input=stdin, capture_output=True, cwd=ROOT, timeout=900)
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
        return done

    return command
