"""A request leaks no API key into an error, and leaves no state behind in the process."""

import gc

import pytest
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI

from aot_chain import AoTRunnable, Budget, Task, compare
from aot_chain.testing import ScriptedChatModel
from tests.models.test_every_provider import on
from tests.samples import GAME, WIN, scripted
from tests.server import Reply, error

KEY = "abcdefghijklmnop"


@pytest.mark.parametrize(
    "wrap", [lambda llm: llm.with_fallbacks([llm]), lambda llm: RunnableLambda(list) | llm]
)
def test_an_echoed_key_is_masked_under_a_wrapper(server, run, wrap):
    llm = wrap(ChatOpenAI(model="m", api_key=KEY))
    method = AoTRunnable("game24", llm, budget=Budget(queries=1))
    server.script(error(503, f"Failed for {KEY}"))
    assert "Failed for ***" in run(method, GAME).failure.message
    server.script(error(401, f"Failed for {KEY}"))
    with pytest.raises(Exception, match=r"Failed for \*\*\*"):
        run(method, GAME)


@pytest.mark.parametrize(
    "text",
    [
        f"denied for {KEY}",
        "GET /orders?api_key=0123456789 failed",
        "no route to postgres://ann:0123456789@db/shop",
        "{'Authorization': 'Bearer 0123456789'}",
    ],
)
def test_a_tools_error_is_masked_before_it_is_sent_or_stored(run, monkeypatch, text):
    @tool
    def find() -> str:
        """Find."""
        raise RuntimeError(f"{text} at key_account")

    monkeypatch.setenv("SHOP_TOKEN", KEY)
    method = scripted(Task.from_tools("Go.", [find], [find]), '1. {"name": "find", "args": {}}')
    seen = run(method, "go").model_dump_json() + str(method.llm.requests)
    assert "at key_account" in seen and KEY not in seen and "0123456789" not in seen


def test_a_chains_error_is_masked_in_a_run(tmp_path, monkeypatch):
    def chain(request):
        if request == "b":
            raise RuntimeError(f"denied for {KEY}")
        return ["x"]

    monkeypatch.setenv("SHOP_TOKEN", KEY)
    task, methods = Task("Go.", step=str), {"mine": RunnableLambda(chain)}
    compare(task, methods, ScriptedChatModel("x"), data=[*"abc"], out=tmp_path, progress=False)
    assert "denied for ***" in (tmp_path / "results.jsonl").read_text()


@pytest.mark.parametrize(
    "message", ["cannot fetch /temperature.jpg", "the temperature chart is bad"]
)
def test_an_error_that_mentions_a_setting_does_not_affect_later_requests(server, run, message):
    method = AoTRunnable("game24", "openai:m", temperature=0.3)
    server.script(error(400, message))
    with pytest.raises(Exception, match="temperature"):
        run(method, GAME)
    server.script(WIN)
    run(method, GAME)
    assert server.requests[0]["temperature"] == 0.3


@on("anthropic", "groq", "bedrock")
def test_cancelling_a_stream_needs_no_garbage_collection(clients, run, case, monkeypatch):
    monkeypatch.delattr(gc, "collect")
    gc.disable()
    try:
        clients.script(Reply(WIN, then="endless"))
        run(AoTRunnable("game24", case.plain), GAME)
        assert run.wait(clients.hung_up)
    finally:
        gc.enable()
        monkeypatch.undo()


def test_a_key_that_only_a_header_holds_is_masked(server, run):
    server.script(error(503, f"Failed for {KEY}"))
    llm = ChatOpenAI(model="m", api_key="none", default_headers={"X-Gateway-Key": KEY})
    assert (
        "for ***" in run(AoTRunnable("game24", llm, budget=Budget(queries=1)), GAME).failure.message
    )


def test_only_real_keys_are_masked_in_a_checks_reason(run, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", KEY)
    task = Task("Go.", step=str, check=lambda *_: f"pick key_ring_2024, not {KEY}")
    assert run(scripted(task, "1. a"), "go").repairs[0].reason == "pick key_ring_2024, not ***"
