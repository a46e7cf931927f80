"""The runner that all the benchmarks share. Models are scripted, or have tiny random weights."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from aot_chain.policy import POLICY, Policy
from benchmarks import heuristics
from benchmarks.suite import sums
from benchmarks.suite.splits import requests
from tests.benchmark_runs.commands import ROOT, benchmark, run_command, stored_rows


def plan_for(basket):
    """Return a reply that solves a basket of the `sums` task."""
    rng = random.Random(0)
    while sum(prices := rng.sample(basket.prices, 4)) != basket.total:
        pass
    assert sums.done(prices, basket)
    return "".join(f"{number}. {price}\n" for number, price in enumerate(prices, 1))


@pytest.mark.slow
def test_a_command_resumes_and_refuses_a_folder_with_other_settings(server, tmp_path):
    server.script(*map(plan_for, requests("sums", "test", 2)))
    options = {"sets": "sums", "methods": "aot,blind-guesser"}
    assert "| aot | 1 of 1 |" in benchmark("suite", "openai:m", tmp_path, count=1, **options)
    assert "| aot | 2 of 2 |" in benchmark("suite", "openai:m", tmp_path, count=2, **options)
    assert len(server.requests) == 2
    assert len(stored_rows(tmp_path)) == 4

    other = run_command("suite", "openai:m", "--out", tmp_path, "--sets=sums", "--without=notes")
    assert "other settings (without)" in other.stderr


def test_a_switch_holds_only_in_its_own_thread_and_block():
    usual = Policy().tries_per_note_phase
    with heuristics.switched_off(["notes"]), ThreadPoolExecutor(1) as pool:
        assert POLICY.tries_per_note_phase == heuristics.NEVER
        assert pool.submit(lambda: POLICY.tries_per_note_phase).result() == usual
    assert POLICY.tries_per_note_phase == usual


def test_every_switch_names_numbers_of_the_policy():
    names = {name for overrides in heuristics.SWITCHES.values() for name in overrides}
    assert names <= vars(Policy()).keys()


def test_shared_batches_give_the_logits_of_separate_reads(tmp_path):
    pytest.importorskip("llama_cpp")
    from aot_chain.local.gguf import LlamaDecoder
    from benchmarks.batching import BatchingDecoder
    from tests import tiny_gguf

    file = tiny_gguf.write(tmp_path / "tiny.gguf").removeprefix("gguf:")
    rng = random.Random(0)
    prompt = [rng.randrange(10, 200) for _ in range(40)]
    sequences = [[*prompt[: rng.randrange(20, 40)], rng.randrange(10, 200)] for _ in range(100)]
    batching = BatchingDecoder(file)
    with ThreadPoolExecutor(16) as pool:
        together = list(pool.map(lambda tokens: batching.logits([tokens])[0], sequences))
    alone = LlamaDecoder(file)
    for tokens, logits in zip(sequences, together, strict=True):
        expected = alone.logits([tokens])[0]
        assert np.abs(logits - expected).max() < 0.02 * np.ptp(expected)


@pytest.mark.slow
def test_the_stored_results_give_their_tables_with_no_model():
    printed = run_command("report", ROOT / "benchmarks" / "results")
    assert "| weighted | 73.0% (60 to 86) |" in printed.stdout, printed.stderr
