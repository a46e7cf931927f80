"""`samples` and `agree_on`."""

import asyncio
import itertools
import json
import threading
from functools import partial

import pytest
from langchain_core.caches import InMemoryCache
from langchain_ollama import ChatOllama
from langchain_openai import ChatOpenAI
from pydantic import BaseModel

from aot_chain import AoTOutputParser, Budget, Unsolved, with_checked_output
from aot_chain.testing import record, replay
from tests.outputs.samples import checked, model, not_bad
from tests.server import Reply

IN_TURN = {"max_concurrency": 1}
CHECKS = {"word": not_bad}


class Word(BaseModel):
    word: str


def words(text):
    return [{"word": word} for word in text.split()]


def result_of(chain, config=IN_TURN):
    return AoTOutputParser(strict=False).invoke(chain.invoke("go", config)["raw"])


def test_the_commonest_answer_wins(call):
    chain = checked(Word, *words("a b b c b"), samples=5, include_raw=True)
    output = call(chain.with_config(IN_TURN))
    result = AoTOutputParser().invoke(output["raw"])
    assert (output["parsed"].word, result.agreement, result.picked_by) == ("b", 0.6, "vote")
    assert result.queries == 5 and output["raw"].usage_metadata["output_tokens"] > 5 * 3


@pytest.mark.parametrize(
    ("replies", "drawn"), [("a", 5), ("a b a a a a", 6), ("a b c d e f g h", 8)]
)
def test_drawing_stops_once_the_winner_cannot_change(replies, drawn):
    result = result_of(checked(Word, *words(replies), samples=8, include_raw=True))
    assert (result.answer["word"], result.queries) == ("a", drawn)


def test_samples_are_compared_by_their_key_and_none_abstains():
    async def length(output, request):
        await asyncio.sleep(0)
        return None if output.word == "x" else [len(output.word), request]

    settings = {"samples": 6, "agree_on": length, "include_raw": True}
    result = result_of(checked(Word, *words("x x x a bb cc"), **settings))
    assert (result.answer["word"], result.agreement) == ("bb", 2 / 6)
    result = result_of(checked(Word, *words("x"), **settings))
    assert (result.status, result.answer["word"], result.agreement) == ("unverified", "x", None)


def test_each_sample_is_repaired_within_its_own_default_budget():
    replies = words(" ".join(["bad"] * 8 + ["bad", "b", "b"]))
    result = result_of(checked(Word, *replies, checks=CHECKS, samples=3, include_raw=True))
    assert (result.answer["word"], result.agreement, result.queries) == ("b", 2 / 3, 11)


@pytest.mark.parametrize("queries", [1, 3, 7])
@pytest.mark.parametrize("reply", ["bad", "a b c d e f g h"])
def test_a_budget_that_is_set_covers_all_samples(reply, queries):
    settings = {"checks": CHECKS, "samples": 8, "budget": Budget(queries=queries)}
    chain = checked(Word, *words(reply), **settings, include_raw=True)
    assert result_of(chain, None).queries == len(chain.llm.requests) == queries


def test_a_budget_of_tokens_covers_all_samples():
    budget = Budget(output_tokens=30)
    result = result_of(
        checked(Word, *words("a b c d e"), samples=50, budget=budget, include_raw=True)
    )
    assert result.failure is None and result.queries > 1 and result.usage.output_tokens <= 30


def test_with_no_valid_sample_the_error_has_a_document_and_the_whole_bill():
    with pytest.raises(Unsolved) as caught:
        checked(Word, *words("bad"), checks=CHECKS, samples=2).invoke("go")
    result = caught.value.result
    assert (result.answer, result.queries, result.agreement) == ({"word": "bad"}, 16, None)


def test_an_answer_that_lost_its_items_does_not_outvote_a_whole_one():
    class Words(BaseModel):
        words: list[str]

    replies = [*[{"words": ["bad"]}] * 8, {"words": ["a"]}]
    settings = {"checks": {"words[*]": not_bad}, "on_failure": "drop", "samples": 2}
    assert checked(Words, *replies, **settings).invoke("go", IN_TURN).words == ["a"]


def test_a_wave_is_drawn_together_and_only_its_first_sample_is_greedy(server):
    together = threading.Barrier(3, timeout=10)
    server.script(lambda body: together.wait() * "" + '{"word": "a"}')
    llm = ChatOpenAI(model="m", api_key="x", temperature=0, seed=7)
    assert with_checked_output(llm, Word, samples=5).batch(["go"]) == [Word(word="a")]
    sent = sorted((request["seed"], request["temperature"]) for request in server.requests)
    assert sent == [(7, 0), (8, 0.7), (9, 0.7)]


def test_sync_checks_run_in_the_calling_thread():
    threads = set()

    def note_thread(value, request):
        threads.add(threading.current_thread())

    settings = {"checks": {"word": note_thread}, "agree_on": note_thread, "samples": 5}
    checked(Word, *words("a b c d e"), **settings).invoke("go")
    assert threads == {threading.current_thread()}


def test_an_error_in_one_samples_check_ends_the_vote():
    def check(word, request):
        raise KeyError(word)

    with pytest.raises(KeyError):
        checked(Word, *words("a"), checks={"word": check}, samples=9).invoke("go")


def test_a_small_models_later_samples_are_not_repaired(server):
    server.script(*(json.dumps(reply) for reply in words("a bad bad")))
    llm = ChatOllama(model="m", base_url=server.url, reasoning=False)
    chain = with_checked_output(llm, Word, checks=CHECKS, samples=3, include_raw=True)
    assert (result_of(chain).agreement, len(server.requests)) == (1 / 3, 3)


def test_samples_stay_apart_in_a_cache_and_in_a_recording(tmp_path):
    replies = map(json.dumps, itertools.cycle(words("a b b")))
    llm = model("unused", cache=InMemoryCache())
    llm.replies = lambda messages: next(replies)
    path = tmp_path / "calls.jsonl"
    for source in (partial(record, llm), lambda path: llm, replay):
        result = result_of(with_checked_output(source(path), Word, samples=3, include_raw=True))
        assert (result.answer["word"], result.agreement, len(llm.requests)) == ("b", 2 / 3, 3)


@pytest.mark.parametrize(
    "settings",
    [{"samples": 0}, {"samples": 1.5}, {"agree_on": max}, {"samples": 2, "tools": [Word]}],
)
def test_settings_that_cannot_work_are_an_error(settings):
    with pytest.raises(ValueError, match="samples"):
        checked(Word, "{}", **settings)


def test_a_single_sample_is_no_vote():
    settings = {"samples": 5, "budget": Budget(queries=1), "include_raw": True}
    result = result_of(checked(Word, *words("a"), **settings))
    assert (result.agreement, result.picked_by) == (None, "model")


def test_answers_that_came_before_the_deadline_are_counted(server):
    replies = [Reply(json.dumps(reply)) for reply in words("a b b b")]
    server.script(*replies, Reply("{}", delay=3))
    llm = ChatOpenAI(model="m", api_key="x")
    settings = {
        "samples": 8,
        "agree_on": lambda output, _: output.word,
        "budget": Budget(seconds=2),
    }
    assert asyncio.run(with_checked_output(llm, Word, **settings).ainvoke("go")).word == "b"


def test_samples_that_could_not_differ_are_an_error(server):
    llm = ChatOpenAI(model="m", api_key="x", temperature=0)
    with pytest.raises(ValueError, match="temperature above 0"):
        with_checked_output(llm.with_fallbacks([llm]), Word, samples=3).invoke("go")
    assert not server.requests
