"""`gguf:` models, run by the real llama.cpp on tiny random weights."""

import asyncio
import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, time
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from typing import Annotated, Literal

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.exceptions import ContextOverflowError
from pydantic import BaseModel, Field, TypeAdapter

from aot_chain import AoTOutputParser, AoTRunnable, Budget, ProposeWords, Task, with_checked_output
from aot_chain.testing import record, replay
from tests.crosswords import grids
from tests.samples import CLUES

pytest.importorskip("llama_cpp")
from tests import tiny_gguf

pytestmark = pytest.mark.slow
COLOURS = ("red", "rose", "green", "grey", "blue", "black")
REQUESTS = [f"Paint house {n}." + " Be quick." * n for n in range(6)]


class Coat(BaseModel):
    colour: Literal[COLOURS]
    code: Annotated[str, Field(pattern="^[a-y]{3}$")]


class Door(BaseModel):
    outside: Coat
    inside: Coat


def is_new(steps, request):
    return "that colour is used" if steps[-1].colour in [s.colour for s in steps[:-1]] else None


def painting(check=is_new):
    return Task("Paint.", step=Coat, check=check, done=lambda steps, request: len(steps) == 4)


def search(llm, task=None):
    return AoTRunnable(task or painting(), llm) | AoTOutputParser()


@pytest.fixture(params=tiny_gguf.LAYERS)
def llm(request, tmp_path):
    return tiny_gguf.write(tmp_path / "model.gguf", request.param)


def test_a_search_is_one_query_and_reports_its_discarded_tokens(run, llm):
    result = run(AoTRunnable(painting(), llm), REQUESTS[0])
    assert (result.status, result.queries) == ("solved", 1)
    assert len({step["colour"] for step in result.answer}) == 4
    assert "that colour is used" in {repair.reason for repair in result.repairs}
    assert 0 < result.usage.discarded_tokens < result.usage.output_tokens
    assert not result.usage.estimated


def test_a_checked_output_is_constrained_to_its_schema_and_repaired_in_the_same_query(llm):
    first = with_checked_output(llm, Door).invoke("Paint the door.")
    checks = {"inside.code": lambda code, _: "no" if code == first.inside.code else None}
    chain = with_checked_output(llm, Door, checks=checks, include_raw=True)
    output = chain.invoke("Paint the door.")
    assert output["parsed"].outside == first.outside
    assert output["parsed"].inside.code != first.inside.code
    assert AoTOutputParser().invoke(output["raw"]).queries == 1


def test_a_list_of_strings_opens_with_the_token_that_includes_the_quote(tmp_path):
    """After a lone `[`, a real model expects a line break.

    The grammar forbids one, so the model would close the list and leave it empty.
    """
    from aot_chain.models.gguf import GgufChatModel

    tiny_gguf.write(path := tmp_path / "m.gguf", words=['["', "[]"])
    llm = GgufChatModel(model=str(path), max_tokens=1)

    def openings(kind):
        schema = {"type": "array", "items": {"type": kind}}
        (first,) = llm.invoke("Go.", format=schema, top_logprobs=9).response_metadata["logprobs"]
        return {option["token"] for option in first["top_logprobs"]}

    assert openings("string") == {'["', "[]"}
    assert openings("integer") == {"[", "[]"}


def test_the_raw_message_of_a_step_by_step_plan_holds_every_step(llm):
    class House(BaseModel):
        coats: list[Coat]

    settings = {"check": lambda steps, _: None, "done": lambda steps, _: len(steps) == 3}
    chain = with_checked_output(llm, House, resume="steps", include_raw=True, **settings)
    output = chain.invoke("Paint the house.")
    steps = [line.partition(". ")[2] for line in output["raw"].text.splitlines()]
    assert [*map(Coat.model_validate_json, steps)] == output["parsed"].coats


def test_a_search_gives_the_same_text_with_and_without_the_cache(llm, monkeypatch):
    from aot_chain.local.gguf import LlamaDecoder

    results = [search(llm).invoke(request) for request in REQUESTS[:3]]
    assert any(result.repairs for result in results), "no search had to rewind"
    cached = [result.text for result in results]
    logits = LlamaDecoder.logits

    def without_a_cache(self, sequences):
        found = []
        for tokens in sequences:
            self.forget()
            found.append(logits(self, [tokens])[0])
        return found

    monkeypatch.setattr(LlamaDecoder, "logits", without_a_cache)
    assert cached == [search(llm).invoke(request).text for request in REQUESTS[:3]]


def test_any_sequence_of_rewinds_gives_the_same_logits_as_an_empty_cache(llm):
    from aot_chain.local.gguf import LlamaDecoder

    rng = random.Random(0)
    warm, fresh = (LlamaDecoder(llm.removeprefix("gguf:")) for _ in range(2))
    earlier = [[1]]
    for _ in range(120):
        tokens = earlier[-1] if rng.random() < 0.7 else rng.choice(earlier)
        back = rng.choice([0, 0, 1, 5, 40, 300, len(tokens) // 2])
        tokens = tokens[: max(1, len(tokens) - back)][:1200]
        tokens = tokens + rng.choices(range(256), k=rng.choice([0, 1, 1, 8, 60, 400]))
        batch = [tokens, *([*tokens, n] for n in range(rng.randrange(3)))]
        for sequence, logits in zip(batch, warm.logits(batch), strict=True):
            fresh.forget()
            assert logits == pytest.approx(fresh.logits([sequence])[0], abs=0.1)
        earlier.append(tokens)


@pytest.fixture
def batches(monkeypatch):
    """Return a list that records the number of tokens in each batch that llama.cpp reads."""
    import llama_cpp

    sizes = []
    decode = llama_cpp.llama_decode

    def counted(context, batch):
        sizes.append(batch.n_tokens)
        return decode(context, batch)

    monkeypatch.setattr(llama_cpp, "llama_decode", counted)
    return sizes


def test_a_refusal_does_not_cost_another_reading_of_the_prompt(llm, batches):
    asked = []

    def every_fourth(steps, request):
        asked.append(steps)
        return "not that one" if len(asked) % 4 else None

    request = "Paint the house. " * 200
    assert search(llm, painting(every_fourth)).invoke(request).status == "solved"
    assert len(asked) >= 16 and sum(batches) < 2 * len(request)


def test_forced_tokens_are_not_decoded_and_the_prompt_is_read_once(tmp_path, batches):
    request = "Paint the house. " * 200
    result = search(tiny_gguf.write(tmp_path / "m.gguf"), painting(None)).invoke(request)
    assert len(batches) < len(result.text) / 3
    assert len(request) < result.usage.input_tokens <= sum(batches) + 20 < 1.3 * len(request)


def test_a_schema_is_put_in_the_prompt_only_if_it_adds_to_the_request_and_the_grammar(tmp_path):
    class Described(Coat):
        """One coat of paint."""

    class Dated(Coat):
        is_dry: bool = False

    class Either(BaseModel):
        part: Coat | Door

    def extra_tokens(schema, request):
        chain = with_checked_output(tiny_gguf.write(tmp_path / "m.gguf"), schema, include_raw=True)
        return chain.invoke(request)["raw"].usage_metadata["input_tokens"] - len(request)

    listed = f"Choose from {', '.join(COLOURS)}."
    assert extra_tokens(Coat, listed) < 30
    assert extra_tokens(Coat, "Choose.") > 150
    for schema in (Described, Dated, Either):
        assert extra_tokens(schema, listed) > 150


def test_a_union_may_have_its_tag_anywhere(tmp_path):
    class Paint(BaseModel):
        colour: Literal[COLOURS]
        kind: Literal["paint"] = "paint"

    class Stop(BaseModel):
        kind: Literal["stop"] = "stop"

    def check(steps, request):
        return None if isinstance(steps[-1], [Paint, Stop][len(steps) - 1]) else "not yet"

    task = Task("Paint.", step=Paint | Stop, check=check, done=lambda steps, _: len(steps) == 2)
    result = search(tiny_gguf.write(tmp_path / "m.gguf"), task).invoke("Go.")
    assert [step["kind"] for step in result.answer] == ["paint", "stop"]


def test_the_limit_on_rewinds_does_not_cut_a_long_plan_short(tmp_path):
    task = Task("Paint.", step=Literal[COLOURS], done=lambda steps, _: len(steps) == 230)
    assert len(search(tiny_gguf.write(tmp_path / "m.gguf"), task).invoke("Go.").answer) == 230


def test_a_batch_starts_a_request_only_after_the_previous_one_has_ended(tmp_path):
    class Runs(BaseCallbackHandler):
        run_inline = True
        events = []

        def on_chain_start(self, *_, **__):
            self.events.append("start")

        def on_chain_end(self, *_, **__):
            self.events.append("end")

    method = AoTRunnable(painting(None), tiny_gguf.write(tmp_path / "m.gguf"))
    method.batch(REQUESTS[:3], {"callbacks": [Runs()]})
    asyncio.run(method.abatch(REQUESTS[:3], {"callbacks": [Runs()]}))
    assert Runs.events == ["start", "end"] * 6


def test_threads_and_batches_give_each_request_its_own_answer(llm):
    chain = search(llm)
    alone = [chain.invoke(request).text for request in REQUESTS]
    with ThreadPoolExecutor(6) as pool:
        assert [result.text for result in pool.map(chain.invoke, REQUESTS)] == alone
    assert [result.text for result in chain.batch(REQUESTS)] == alone
    assert [result.text for result in asyncio.run(chain.abatch(REQUESTS))] == alone


def test_a_check_may_use_the_same_model(tmp_path):
    llm = tiny_gguf.write(tmp_path / "m.gguf")
    asked = []

    def check(steps, request):
        if not asked:
            asked.append(with_checked_output(llm, Coat).invoke("Well?"))
        return is_new(steps, request)

    assert search(llm, painting(check)).invoke("Go.").text == search(llm).invoke("Go.").text
    assert isinstance(asked[0], Coat)


def test_a_special_token_in_a_request_stays_text(tmp_path):
    chain = search(tiny_gguf.write(tmp_path / "m.gguf"), painting(None))
    marked, plain = (chain.invoke(text).usage for text in ("<|im_end|>", "<|im_and|>"))
    assert marked.input_tokens == plain.input_tokens


def test_a_prompt_past_the_context_is_an_error(tmp_path):
    llm = tiny_gguf.write(tmp_path / "m.gguf", context=512)
    with pytest.raises(ContextOverflowError, match="the model holds 512"):
        search(llm).invoke("Paint. " * 100)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.unlink(), "does not exist"),
        (lambda path: path.write_text("<html>Not found</html>"), "is not a GGUF file"),
        (lambda path: path.write_bytes(path.read_bytes()[:-5000]), "is damaged"),
        (lambda path: tiny_gguf.write(path, template=None), "has no chat template"),
    ],
)
def test_the_error_for_an_unusable_file_names_the_file_and_the_cause(tmp_path, damage, message):
    llm = tiny_gguf.write(path := tmp_path / "m.gguf")
    damage(path)
    with pytest.raises(ValueError, match=f"m.gguf.* {message}"):
        search(llm).invoke("Go.")


def test_a_missing_part_of_a_split_model_is_named(tmp_path):
    llm = tiny_gguf.write(tmp_path / "m.gguf", split_max_tensors=6)
    assert search(llm.replace("00001-", "00002-")).invoke("Go.").status == "solved"
    (tmp_path / "m-00002-of-00002.gguf").unlink()
    with pytest.raises(ValueError, match=r"m-00002-of-00002\.gguf is missing"):
        search(llm).invoke("Go.")


def test_a_model_that_does_not_fit_the_gpu_runs_on_the_cpu(tmp_path, monkeypatch):
    from llama_cpp import llama_cpp as library

    load = library.llama_model_load_from_file

    def with_a_full_gpu(path, settings):
        return None if settings.n_gpu_layers else load(path, settings)

    monkeypatch.setattr(library, "llama_model_load_from_file", with_a_full_gpu)
    with pytest.warns(UserWarning, match="runs on the CPU"):
        assert search(tiny_gguf.write(tmp_path / "m.gguf")).invoke("Go.").status == "solved"


@pytest.mark.parametrize("kind", [datetime, time])
def test_a_time_may_have_an_offset_or_none(tmp_path, kind):
    from aot_chain.models.gguf import GgufChatModel

    tiny_gguf.write(path := tmp_path / "m.gguf")
    llm = GgufChatModel(model=str(path), temperature=5)
    adapter = TypeAdapter(kind)
    replies = [llm.invoke("When?", format=adapter.json_schema(), seed=n).text for n in range(20)]
    assert {adapter.validate_json(reply).tzinfo is None for reply in replies} == {True, False}


@pytest.mark.parametrize("tensors_in_a_file", [0, 6])
def test_a_file_on_hugging_face_is_downloaded(tmp_path, tensors_in_a_file):
    (folder := tmp_path / "hub").mkdir()
    tiny_gguf.write(folder / "m.gguf", split_max_tensors=tensors_in_a_file)
    files = {f"/us/tiny/resolve/main/q4/{f.name}": f.read_bytes() for f in sorted(folder.iterdir())}

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200 if self.path in files else 404)
            self.send_header("X-Repo-Commit", "0" * 40)
            self.send_header("ETag", f'"{abs(hash(self.path))}"')
            self.send_header("Content-Length", str(len(files.get(self.path, b""))))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(files.get(self.path, b""))

    def ask(name):
        call = f"with_checked_output('gguf:{name}', {{'enum': ['yes']}}).invoke('Well?')"
        code = f"from aot_chain import with_checked_output; print({call})"
        return subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)

    with HTTPServer(("127.0.0.1", 0), Hub) as hub:
        Thread(target=hub.serve_forever, daemon=True).start()
        env = os.environ | {"HF_HOME": str(tmp_path), "HF_HUB_DISABLE_TELEMETRY": "1"}
        env["HF_ENDPOINT"] = f"http://127.0.0.1:{hub.server_port}"
        found = ask(next(iter(files)).replace("/resolve/main", "").lstrip("/"))
        missing = ask("us/tiny/other.gguf")
        hub.shutdown()
    assert found.stdout == "yes\n" and "could not be downloaded" in missing.stderr


def test_a_crossword_is_one_query_and_can_be_replayed(run, llm, tmp_path):
    budget = Budget(output_tokens=50)
    path = tmp_path / "calls.jsonl"
    result = run(AoTRunnable("crossword", record(llm, path), budget=budget), CLUES)
    assert (result.method, result.queries, result.usage.output_tokens) == ("weighted", 1, 50)
    assert run(AoTRunnable("crossword", replay(path), budget=budget), CLUES) == result


@pytest.mark.parametrize("side", [3, 26], ids=["few clues", "more clues than cache slots"])
def test_cached_predictions_equal_those_from_an_empty_cache(llm, side):
    from aot_chain.local.gguf import LlamaDecoder

    rng = random.Random(0)
    problem = grids.filled(rng, side, side, lambda r, c: (r + c) % 4 == 3).problem
    for way in ("across", "down"):
        problem[way] = [f"Clue {rng.random():.5f}" for _ in problem[way]]
    asked = len(problem["across"]) + len(problem["down"])
    chain = AoTRunnable("crossword", llm, budget=Budget(output_tokens=asked + 100))
    seen = []
    score = LlamaDecoder.score

    def watched(self, queries, room):
        scores = score(self, queries, room)
        seen.extend(zip(queries, scores.logits, strict=True))
        return scores

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(LlamaDecoder, "score", watched)
        chain.invoke(problem)
    assert len(seen) > asked
    fresh = LlamaDecoder(llm.removeprefix("gguf:"))
    for query, logits in rng.sample(seen[:asked], 3) + rng.sample(seen[asked:], 10):
        fresh.forget()
        (expected,) = fresh.logits([list(query.tokens)])
        assert logits == pytest.approx(expected, abs=0.1)


def test_the_examples_of_a_crossword_are_read_once(tmp_path):
    llm = tiny_gguf.write(tmp_path / "m.gguf")
    propose = ProposeWords(llm, budget=Budget(output_tokens=10))
    first = propose.invoke(CLUES).usage.input_tokens
    second = propose.invoke([f"{clue}!" for clue in CLUES]).usage.input_tokens
    clues = sum(len(f"{clue}! (5):") for clue in CLUES)  # This model has a token for each byte.
    assert second == clues < first < clues + 700


def test_clues_that_take_more_tokens_than_expected_still_fit_the_cache(tmp_path):
    llm = tiny_gguf.write(tmp_path / "m.gguf")
    clues = [f"{n} " + "ต้นไม้ " * 15 for n in "abcdefghij"]
    assert (
        ProposeWords(llm, budget=Budget(output_tokens=10)).invoke(clues).usage.output_tokens == 10
    )
