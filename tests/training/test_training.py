"""The `traces` and `train` commands."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from aot_chain import AoTOutputParser, AoTRunnable, Budget
from tests.samples import GAME

TINY = ["--layers", "1", "--width", "16", "--tokens-per-step", "64", "--threads", "1"]
STORED = Path(__file__).parents[1] / "project" / "stored"


def traces(cli, *arguments):
    return [json.loads(line)["messages"] for line in cli("traces", *arguments).stdout.splitlines()]


def test_traces_pass_the_checker(cli):
    rows = traces(cli, "game24", "--count", 300, "--methods", "aot,cot,io")
    assert len(rows) == 300
    for _, request, reply in rows:
        result = AoTOutputParser("game24", request["content"], strict=False).parse(reply["content"])
        assert not any(node.slip for node in result.tree)
        assert result.status == "solved" or reply["content"].endswith("answer: none")


def test_no_trace_uses_a_validation_or_test_game(cli, data_dir):
    ranked = list(csv.DictReader((data_dir / "benchmarks" / "24.csv").read_text().splitlines()))
    games = [tuple(sorted(row["Puzzles"].split())) for row in ranked]
    rows = traces(cli, "game24", "--count", 10_000, "--methods", "aot,cot,io,refine,tot")
    seen = {tuple(sorted(row[1]["content"].split(": ")[-1].split())) for row in rows}
    assert not seen & set(games[800:1000])
    # The traces cover nearly all of the other 1,162 games, so a leak would have shown above.
    assert len(seen & set(games)) > 1000


def test_a_search_task_exports_traces_and_a_task_without_moves_gives_an_error(cli):
    rows = traces(cli, "examples/blocksworld.py", "--count", 3)
    assert [row[-1]["content"][:6] for row in rows] == ["State:"] * 3
    assert "cannot write traces" in cli("traces", "qa").stderr


@pytest.mark.slow
def test_a_killed_training_resumes_to_the_same_weights(cli, tmp_path):
    cli("traces", "game24", "--methods", "io", "--count", 60, "--out", tmp_path / "t.jsonl")
    command = [
        "train",
        tmp_path / "t.jsonl",
        *TINY,
        "--steps",
        "300",
        "--validations",
        "3",
        "--out",
    ]
    assert cli(*command, tmp_path / "whole").stdout.strip() == f"embedded:{tmp_path / 'whole'}"
    with subprocess.Popen(
        [sys.executable, "-m", "aot_chain", *command, tmp_path / "cut"], stderr=subprocess.PIPE
    ) as process:
        assert any(b"validation" in line for line in process.stderr)
        process.kill()
    assert "step 100 " not in cli(*command, tmp_path / "cut").stderr
    whole, cut = ((tmp_path / name / "model.safetensors").read_bytes() for name in ("whole", "cut"))
    losses = [
        entry["loss"]
        for entry in json.loads((tmp_path / "cut" / "aot_chain.json").read_text())["history"]
    ]
    assert whole == cut and losses[-1] < losses[0]
    assert "other settings (seed)" in cli(*command, tmp_path / "cut", "--seed", 1).stderr

    for kind in ("embedded", "hf"):
        method = AoTRunnable(
            "game24", f"{kind}:{tmp_path / 'cut'}", checked=False, budget=Budget(output_tokens=30)
        )
        assert method.invoke(GAME).usage_metadata["input_tokens"] < 20


def prepare_unfinished_training(sample, out):
    """Copy a stored training to `out`, and return the command that resumes it.

    The checkpoint is edited so that two steps remain, and so that it resumes on different lessons
    from those that its tokenizer was trained on.
    """
    import torch

    shutil.copytree(STORED / sample, out)
    saved = torch.load(out / "checkpoint.pt")
    saved["progress"]["step"] -= 2
    saved["settings"] |= {"task": "game24", "shares": {"io": 0.1}}
    saved["tokens"] = {"io": 0}
    saved["lessons"] = {"io": 0}
    saved["progress"]["history"] = []
    torch.save(saved, out / "checkpoint.pt")
    flags = ("layers", "width", "tokens_per_step", "steps", "validations")
    recipe = [f"--{flag.replace('_', '-')}={saved['settings'][flag]}" for flag in flags]
    return ["train", "game24", "--methods", "io", *recipe, "--out", out]


@pytest.mark.slow
@pytest.mark.parametrize("sample", ["1/program/trained", "2/training"])
def test_a_stored_training_resumes_on_other_lessons(cli, tmp_path, sample):
    out = tmp_path / "model"
    done = cli(*prepare_unfinished_training(sample, out))
    assert done.returncode == 0 and "validation" in done.stderr, done.stderr
    before, after = (json.loads((f / "tokenizer.json").read_text()) for f in (STORED / sample, out))
    assert before["model"] == after["model"]


@pytest.mark.slow
def test_resuming_without_the_saved_tokenizer_is_an_error(cli, tmp_path):
    out = tmp_path / "model"
    command = prepare_unfinished_training("2/training", out)
    (out / "tokenizer.json").unlink()
    done = cli(*command)
    assert done.returncode == 2 and "another tokenizer" in done.stderr


@pytest.mark.slow
def test_training_from_a_hugging_face_model(cli, tmp_path):
    base = [
        "--base",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "--tokens-per-step",
        1,
        "--steps",
        2,
        "--validations",
        2,
    ]
    done = cli("train", "game24", "--methods", "io", *base, "--out", tmp_path)
    assert done.stdout.strip() == f"hf:{tmp_path}", done.stderr
    first, second = json.loads((tmp_path / "aot_chain.json").read_text())["history"]
    assert second["loss"] < first["loss"]
