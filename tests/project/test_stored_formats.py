"""Files that earlier releases stored still open. The sample files come from scripted models."""

import json
from pathlib import Path

import pytest

from aot_chain import (
    AlgorithmicSearch,
    AoTOutputParser,
    AoTRunnable,
    CrosswordParser,
    EmbeddedChatModel,
    Result,
    compare,
)
from aot_chain.testing import ScriptedChatModel, record, replay
from tests.crosswords.guesser import KNOWN, guesser
from tests.samples import CLUES, GAME, REST, ROWS

STORED = Path(__file__).parent / "stored" / "1"


def keeps_every_field(result, stored):
    return result.model_dump(mode="json", exclude_unset=True).items() >= stored.items()


def test_a_stored_result_loads():
    stored = json.loads((STORED / "result.json").read_text())
    assert keeps_every_field(Result.model_validate(stored), stored)


def test_a_search_continues_from_a_stored_proposal(run):
    proposal = json.loads((STORED / "proposal.json").read_text())
    result = run(AlgorithmicSearch(ScriptedChatModel(REST)), proposal)
    assert (result.answer, result.queries) == (ROWS, 2)


@pytest.mark.filterwarnings("ignore:.*in their recorded order")
def test_a_version_1_recording_replays():
    message = AoTRunnable("game24", replay(STORED / "calls.jsonl"), shots=0).invoke(GAME)
    assert AoTOutputParser().invoke(message).queries == 2


def test_a_stored_task_file_loads():
    reply = '1. {"dish": "cod", "vegetarian": false, "minutes": 99}'
    result = AoTOutputParser(STORED / "task.toml", "Two of us", strict=False).parse(reply)
    assert "maximum of 45" in result.failure.message


def test_a_stored_run_can_be_reported(cli, tmp_path):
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


def test_a_result_with_an_objective_and_observations_loads():
    stored = json.loads((STORED.parent / "2" / "result.json").read_text())
    result = Result.model_validate(stored)
    assert (result.objective, result.observations[0].value) == (2, {"price": 3})
    assert keeps_every_field(result, stored)


def test_a_version_2_recording_replays():
    message = AoTRunnable("game24", replay(STORED.parent / "2" / "calls.jsonl")).invoke(GAME)
    assert AoTOutputParser().invoke(message).queries == 2


def test_a_result_with_faults_loads():
    stored = json.loads((STORED.parent / "3" / "result.json").read_text())
    result = Result.model_validate(stored)
    assert result.faults == {"dishes[1]": "nobody likes liver"}
    assert keeps_every_field(result, stored)


def test_a_result_of_a_vote_and_two_models_loads():
    stored = json.loads((STORED.parent / "5" / "result.json").read_text())
    result = Result.model_validate(stored)
    assert (result.agreement, len(result.usage_by_model)) == (1, 2) and keeps_every_field(
        result, stored
    )


@pytest.mark.parametrize("name", ["3/crossword_result.json", "4/result.json"])
def test_a_crossword_result_loads_and_can_be_drawn(name):
    stored = json.loads((STORED.parent / name).read_text())
    result = CrosswordParser().invoke(stored)
    assert keeps_every_field(result, stored) and "<table" in result.to_html()


@pytest.mark.parametrize("search", ["auto", "in_context", "dfs"])
def test_a_crossword_recorded_on_a_local_model_keeps_its_method(server, run, tmp_path, search):
    path = tmp_path / "calls.jsonl"
    path.write_bytes((STORED.parent / "3" / "crossword.jsonl").read_bytes())
    server.owner, server.predict = "vllm", guesser(KNOWN)
    for llm in (replay(path), record("openai:m", path)):
        result = run(AoTRunnable("crossword", llm, search=search), CLUES)
        assert (result.answer, result.method, result.queries) == (ROWS, "aot", 3)
    assert not server.requests and not server.completions


def test_recorded_token_predictions_replay(run):
    result = run(AoTRunnable("crossword", replay(STORED.parent / "4" / "crossword.jsonl")), CLUES)
    assert (result.answer, result.method) == (ROWS, "weighted")


@pytest.mark.parametrize("version", ["1", "2"])
def test_a_weighted_search_continues_from_a_stored_proposal(server, run, version):
    server.owner, server.predict = "vllm", guesser(KNOWN)
    proposal = json.loads((STORED.parent / version / "proposal.json").read_text())
    assert run(AlgorithmicSearch("openai:m"), proposal).answer == ROWS
    first_tokens = [body for body in server.completions if body["prompt"].endswith(":")]
    assert len(first_tokens) == (10 if version == "1" else 0)
