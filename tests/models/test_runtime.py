"""The embedded model when its process forks or exits, in batches, and with a random seed."""

import json
import subprocess
import sys

import pytest

from aot_chain import AoTRunnable, Budget, EmbeddedChatModel, SelfConsistencyRunnable, compare
from aot_chain.testing import record

GAMES = ["1 5 9 11", "2 2 3 11", "3 3 6 11"]  # From the validation split.
FORK = """
import multiprocessing
from aot_chain import AoTOutputParser, AoTRunnable, Budget, EmbeddedChatModel

def solve(game):
    chain = AoTRunnable("game24", "embedded", budget=Budget(seconds=20)) | AoTOutputParser()
    return chain.invoke(game).answer

first = solve("2 3 3 9")
under_way = EmbeddedChatModel().stream("1 1 1 1")
next(under_way), next(under_way)
with multiprocessing.get_context("fork").Pool(2) as pool:
    assert pool.map(solve, ["2 3 3 9"] * 2) == [first] * 2
"""
EXIT_WHILE_STREAMING = """
from aot_chain import AoTRunnable, EmbeddedChatModel

streams = [EmbeddedChatModel().stream("1 1 1 1"), AoTRunnable("game24").stream("1 1 1 1")]
for stream in streams:
    next(stream), next(stream)
"""
OUTLIVE_MAIN_THREAD = """
import os, threading
from aot_chain import EmbeddedChatModel

def ask():
    threading.main_thread().join()
    os._exit(EmbeddedChatModel().invoke("2 3 3 9").text != first)

first = EmbeddedChatModel().invoke("2 3 3 9").text
threading.Thread(target=ask).start()
raise SystemExit(1)
"""


@pytest.mark.parametrize(
    "script", [FORK, EXIT_WHILE_STREAMING, OUTLIVE_MAIN_THREAD], ids=["fork", "exit", "outlive"]
)
def test_a_process_forks_and_exits_with_replies_under_way(script):
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr.decode()


@pytest.mark.parametrize("tokens", [20, 600])
def test_a_batch_gives_the_same_replies_as_single_calls(tokens):
    games = [*GAMES, "1 1 2 3", "1 2 2 3"]  # The last two have no solution, so replies are long.
    method = AoTRunnable("game24", "embedded", checked=False, budget=Budget(output_tokens=tokens))
    alone = [method.invoke(game) for game in games]
    assert alone[-1].usage_metadata["output_tokens"] == tokens
    for one, together in zip(alone, method.batch(games), strict=True):
        assert (together.text, together.usage_metadata) == (one.text, one.usage_metadata)


def test_the_same_seed_gives_the_same_reply():
    llm = EmbeddedChatModel(temperature=3, max_tokens=30)
    one, again, other = (llm.invoke(GAMES[0], seed=seed).text for seed in (1, 1, 2))
    assert one == again != other
    assert llm.invoke(GAMES[0]).text != llm.invoke(GAMES[0]).text


def test_the_samples_of_a_seeded_method_differ(tmp_path):
    method = SelfConsistencyRunnable(
        "game24", record("embedded", tmp_path / "calls"), samples=4, temperature=2
    )
    method.bind(seed=1).invoke(GAMES[0])
    calls = map(json.loads, (tmp_path / "calls").read_text().splitlines())
    assert len({call["reply"] for call in calls}) > 1


def test_a_seeded_bench_is_reproducible(tmp_path):
    def texts(name, seed):
        settings = {"samples": 3, "seed": seed, "out": tmp_path / name, "progress": False}
        compare("game24", "cot,best-of-n", "embedded", data=GAMES, **settings)
        runs = map(json.loads, (tmp_path / name / "results.jsonl").read_text().splitlines())
        return {(run["method"], run["problem"], run["sample"]): run["replies"] for run in runs}

    first = texts("first", 7)
    assert first == texts("again", 7) != texts("other", 8)
    assert len({str(replies) for replies in first.values()}) > 2 * len(GAMES)


def test_a_seed_that_the_model_would_ignore_is_refused(server):
    with pytest.raises(ValueError, match="takes no seed"):
        compare("game24", "cot", "openai:m", data=GAMES, seed=1)
