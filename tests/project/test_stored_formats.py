"""What earlier releases stored still opens. The samples are of scripted models."""

import json
from pathlib import Path

import pytest

from aot_chain import (
    AlgorithmicSearch,
    AoTOutputParser,
    AoTRunnable,
    EmbeddedChatModel,
    Result,
    compare,
)
from aot_chain.testing import ScriptedChatModel, replay
from tests.samples import GAME, REST, ROWS

STORED = Path(__file__).parent / "stored" / "1"


def is_whole(result, stored):
    return result.model_dump(mode="json", exclude_unset=True).items() >= stored.items()


def test_a_result():
    stored = json.loads((STORED / "result.json").read_text())
    assert is_whole(Result.model_validate(stored), stored)


def test_a_proposal(run):
    proposal = json.loads((STORED / "proposal.json").read_text())
    result = run(AlgorithmicSearch(ScriptedChatModel(REST)), proposal)
    assert (result.answer, result.queries) == (ROWS, 2)


@pytest.mark.filterwarnings("ignore:.*in their recorded order")
def test_recorded_calls():
    message = AoTRunnable("game24", replay(STORED / "calls.jsonl"), shots=0).invoke(GAME)
    assert AoTOutputParser().invoke(message).queries == 2


def test_a_task_file():
    reply = '1. {"dish": "cod", "vegetarian": false, "minutes": 99}'
    result = AoTOutputParser(STORED / "task.toml", "Two of us", strict=False).parse(reply)
    assert "maximum of 45" in result.failure.message


def test_a_run(cli, tmp_path):
    for file in (STORED / "run").iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes())
    assert "50.0%" in cli("report", tmp_path).stdout


@pytest.mark.parametrize("version", [99, 0, "one"])
@pytest.mark.parametrize(
    ("name", "opener"),
    [
        ("result.json", lambda path: Result.model_validate_json(path.read_text())),
        (
            "proposal.json",
            lambda path: AlgorithmicSearch(ScriptedChatModel(REST)).invoke(
                json.loads(path.read_text())
            ),
        ),
        ("calls.jsonl", replay),
        (
            "run/run.json",
            lambda path: compare("game24", "io", "embedded", data=[GAME], out=path.parent),
        ),
        (
            "program/trained/aot_chain.json",
            lambda path: EmbeddedChatModel(model=str(path.parent)).trained_for,
        ),
    ],
)
def test_a_version_that_we_cannot_read_is_refused(tmp_path, name, opener, version):
    text = (STORED / name).read_text()
    stored = json.loads(text.splitlines()[0] if name.endswith("l") else text)
    path = tmp_path / Path(name).name
    path.write_text(json.dumps(stored | {"version": version}) + "\n")
    with pytest.raises(ValueError, match="upgrade aot-chain" if version == 99 else "version"):
        opener(path)


def test_a_result_with_an_objective_and_observations():
    stored = json.loads((STORED.parent / "2" / "result.json").read_text())
    result = Result.model_validate(stored)
    assert (result.objective, result.observations[0].value) == (2, {"price": 3})
    assert is_whole(result, stored)


def test_calls_recorded_by_their_subject():
    message = AoTRunnable("game24", replay(STORED.parent / "2" / "calls.jsonl")).invoke(GAME)
    assert AoTOutputParser().invoke(message).queries == 2


def test_a_result_with_faults():
    stored = json.loads((STORED.parent / "3" / "result.json").read_text())
    result = Result.model_validate(stored)
    assert result.faults == {"dishes[1]": "nobody likes liver"}
    assert is_whole(result, stored)
