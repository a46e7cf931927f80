"""A program written for the first release still runs, and the files that it stored still open."""

import json
import shutil
from pathlib import Path

import pytest

from aot_chain.testing import ScriptedChatModel, replay
from tests.project import released_program as program

STORED = Path(__file__).parent / "stored" / "1" / "program"
each_use = pytest.mark.parametrize("use", program.USES, ids=lambda use: use.__name__)


@each_use
def test_the_program_runs(use):
    replies, expected = program.USES[use]
    assert use(ScriptedChatModel(replies)) == expected


@each_use
@pytest.mark.filterwarnings("ignore:.*in their recorded order")
def test_the_programs_recordings_replay(use):
    assert use(replay(STORED / f"{use.__name__}.jsonl")) == program.USES[use][1]


def test_the_programs_trained_model_gets_the_prompt_that_it_was_trained_on():
    earlier = json.loads((STORED / "trained_reply.json").read_text())
    now = program.trained_reply(STORED / "trained")
    assert now["prompt_tokens"] == earlier["prompt_tokens"]
    assert now["text"].startswith("State: 1\n")


@pytest.mark.slow
def test_resuming_the_programs_finished_training_leaves_the_weights_unchanged(cli, tmp_path):
    shutil.copytree(STORED / "trained", tmp_path / "trained")
    recipe = "--layers 1 --width 16 --tokens-per-step 256 --steps 150 --validations 1"
    done = cli(
        "train", f"{program.__file__}:counting", *recipe.split(), "--out", tmp_path / "trained"
    )
    assert done.returncode == 0, done.stderr
    weights = [
        (folder / "trained" / "model.safetensors").read_bytes() for folder in (STORED, tmp_path)
    ]
    assert weights[0] == weights[1]
