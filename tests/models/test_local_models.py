"""Tests on real models: the embedded model, and SmolLM2 to check that `hf:` models run."""

import asyncio
import json

import pytest

import aot_chain
from aot_chain import AoTOutputParser, AoTRunnable, Budget, EmbeddedChatModel, InvalidProblem
from aot_chain.testing import record
from tests.samples import CASES, FAMILY, dinners

CHOICE = {"type": "object", "properties": {"dish": {"enum": ["dal", "pho"]}}, "required": ["dish"]}
GAMES = ["1 5 9 11", "2 2 3 11", "3 3 6 11", "2 3 3 9", "5 9 9 11"]  # From the validation split.


@pytest.mark.parametrize("checked", [True, False])
def test_with_no_key_the_embedded_model_solves_games(run, checked):
    results = [run(AoTRunnable("game24", checked=checked), game) for game in GAMES]
    assert sum(result.status == "solved" for result in results) >= 4
    assert not any(result.usage.estimated for result in results)


def test_the_embedded_model_skips_hopeless_moves_and_tries_fractions():
    result = AoTOutputParser().invoke(AoTRunnable("game24", checked=False).invoke("3 3 8 8"))
    assert result.status == "solved" and result.usage.output_tokens < 400


def test_the_embedded_model_streams_with_exact_token_counts():
    llm = EmbeddedChatModel()
    chunks = list(llm.stream("2 3 3 9"))
    whole = asyncio.run(llm.ainvoke("9 3 3 2"))
    assert "".join(chunk.text for chunk in chunks) == whole.text
    assert whole.usage_metadata["output_tokens"] == sum(bool(chunk.text) for chunk in chunks)
    # The prompt has four numbers, three spaces and three special tokens.
    assert whole.usage_metadata["input_tokens"] == 10
    short = llm.invoke("9 3 3 2", max_tokens=5)
    assert (short.usage_metadata["output_tokens"], short.response_metadata["finish_reason"]) == (
        5,
        "length",
    )
    prefill = "".join(whole.text.splitlines(True)[:2])
    assert prefill + llm.invoke([("user", "9 3 3 2"), ("assistant", prefill)]).text == whole.text


@pytest.mark.parametrize("game", ["1 2 3 40", "1 2 3", "1 2 3 4 5", "0 2 3 4", "1 2 3 4 -> 10"])
@pytest.mark.parametrize("name", ["AoT", "CoT", "ToT"])
def test_the_embedded_model_refuses_a_game_outside_its_range(game, name):
    with pytest.raises(InvalidProblem, match="four whole numbers from 1 to 20"):
        getattr(aot_chain, f"{name}Runnable")("game24", "embedded").invoke(game)


def test_the_embedded_model_answers_the_prompts_of_the_baselines():
    for kind in (aot_chain.IORunnable, aot_chain.CoTRunnable, aot_chain.RefineRunnable):
        assert AoTOutputParser(strict=False).invoke(kind("game24").invoke(GAMES[0])).answer
    chain = aot_chain.ToTRunnable("game24") | AoTOutputParser(strict=False)
    assert any(chain.invoke(game).status == "solved" for game in GAMES)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["game24", "crossword", "creative_writing"])
def test_a_hugging_face_model_runs_to_a_result(task):
    llm = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"
    method = AoTRunnable(
        task,
        llm,
        checked=False,
        shots=1,
        budget=Budget(output_tokens=40),
    )
    result = AoTOutputParser(strict=False).invoke(method.invoke(CASES[task][0]))
    assert result.text and result.usage.input_tokens > 100 and not result.usage.estimated
    assert result.queries == (2 if task == "crossword" else 1)


def test_a_tuned_models_last_query_repeats_its_first_prompt(tmp_path):
    AoTRunnable("game24", record("embedded", tmp_path / "calls"), budget=Budget(3)).invoke(
        "1 1 1 1"
    )
    first, second, last = (
        json.loads(line)["key"] for line in (tmp_path / "calls").read_text().splitlines()
    )
    assert first == last != second


@pytest.mark.slow
def test_a_hugging_face_model_in_step_by_step_mode_reads_each_token_once(monkeypatch):
    from transformers import LlamaModel

    read = []
    forward = LlamaModel.forward

    def counted(self, input_ids, **settings):
        read.append(input_ids.shape[1])
        return forward(self, input_ids, **settings)

    monkeypatch.setattr(LlamaModel, "forward", counted)
    llm = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"
    result = AoTOutputParser().invoke(AoTRunnable(dinners(), llm, resume="steps").invoke(FAMILY))
    assert len({step["dish"] for step in result.answer}) == 3
    usage = result.usage
    assert result.queries == 1 and sum(read) <= usage.input_tokens + usage.output_tokens
    rival = aot_chain.StructuredRetryRunnable(
        dinners(step=CHOICE, check=None), llm, rounds=1, budget=Budget(output_tokens=60)
    )
    first = AoTOutputParser(strict=False).invoke(rival.invoke(FAMILY))
    assert first.failure is None or first.failure.code in (
        "out_of_tokens",
        "declined",
        "wrong_answer",
    )
    assert all(step["dish"] in ("dal", "pho") for step in first.answer or ()) and not any(
        node.slip for node in first.tree
    )


@pytest.mark.slow
def test_a_hugging_face_model_predicts_the_same_in_a_batch_as_alone(monkeypatch):
    from aot_chain.local import huggingface

    llm = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"
    propose = aot_chain.ProposeWords(llm, budget=Budget(output_tokens=16))
    batched = propose.invoke(CASES["crossword"][0])
    monkeypatch.setattr(huggingface, "_has_only_full_attention", lambda model: False)
    alone = propose.invoke(CASES["crossword"][0])
    assert batched.queries == 1 and sum(map(len, batched.predictions.values())) > 10
    for name, predictions in batched.predictions.items():
        for text, tokens in predictions.items():
            expected = dict(alone.predictions[name][text][:50])
            assert dict(tokens[:5]) == pytest.approx(
                {t: expected[t] for t, _ in tokens[:5]}, abs=0.02
            )
