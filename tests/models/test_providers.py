"""Model strings, and what differs between providers."""

import pytest
from langchain_anthropic import ChatAnthropic
from langchain_ollama import ChatOllama
from langchain_openai import ChatOpenAI

from aot_chain import AoTRunnable, SelfConsistencyRunnable
from tests.samples import ANSWER, CLUES, DEAD, GAME, WIN
from tests.server import Reply, error

ILLEGAL = Reply(DEAD + "2. 7 + 7: (14, 9, 4)\n", then="stall")


def own(server, **settings):
    """Build a ChatOpenAI with its own HTTP client. LangChain's shared one serves only one loop."""
    from openai import DefaultAsyncHttpxClient

    client = DefaultAsyncHttpxClient()
    return ChatOpenAI(
        model="m", api_key="x", base_url=f"{server.url}/v1", http_async_client=client, **settings
    )


def test_the_default_model_follows_the_environment(server, monkeypatch):
    server.script(WIN)
    monkeypatch.setenv("OPENAI_API_KEY", "x")
    AoTRunnable("game24").invoke(GAME)
    monkeypatch.setenv("AOT_MODEL", "openai:chosen")
    AoTRunnable("game24").invoke(GAME)
    default, chosen = server.requests
    assert (default["model"], default["reasoning_effort"], default["temperature"]) == (
        "gpt-5.4-mini",
        "none",
        0,
    )
    assert chosen["model"] == "chosen" and "stop" not in chosen


@pytest.mark.parametrize(
    ("llm", "cause"),
    [
        (None, "AOT_MODEL"),
        ("gpt-4o", "openai:NAME"),
        ("openai:", "openai:NAME"),
        ("openai:m", "OPENAI_API_KEY"),
        ("nobody:m", "nobody"),
        ("embedded", "game24 alone"),
        ("embedded:/no/such/folder", "holds no model"),
    ],
)
def test_a_model_that_cannot_be_used_names_the_cause(llm, cause):
    with pytest.raises(ValueError, match=cause):
        AoTRunnable("crossword", llm).invoke(CLUES)


@pytest.mark.parametrize("wrap", [lambda llm: llm, lambda llm: llm.bind(seed=1).with_retry()])
def test_a_model_that_the_user_built_keeps_its_settings(server, run, wrap):
    server.script(ANSWER)
    llm = wrap(own(server, temperature=0.3, max_tokens=77))
    assert run(AoTRunnable("game24", llm), GAME).status == "solved"
    SelfConsistencyRunnable("game24", llm, samples=2).invoke(GAME)
    assert {(r["temperature"], r["max_completion_tokens"]) for r in server.requests} == {(0.3, 77)}


@pytest.mark.parametrize("stream_usage", [None, False])
def test_usage_is_asked_for_unless_the_user_turned_it_off(server, run, stream_usage):
    server.script(ANSWER)
    result = run(AoTRunnable("game24", own(server, stream_usage=stream_usage)), GAME)
    assert result.usage.estimated == (stream_usage is False)


@pytest.mark.parametrize(
    "parameter", ["temperature", "max_completion_tokens", "stream_options", "stream"]
)
def test_a_rejected_parameter_is_left_out(server, run, parameter):
    server.script(
        lambda body: (
            error(400, f"Unsupported: '{parameter}'")
            if body.get(parameter, False) is not False
            else WIN
        )
    )
    result = run(AoTRunnable("game24", "openai:m"), GAME)
    assert (result.status, result.queries, len(server.requests)) == ("solved", 1, 2)


def test_a_model_that_cannot_stream_is_still_checked(server, run):
    server.script(ILLEGAL, WIN)
    result = run(AoTRunnable("game24", own(server, disable_streaming=True)), GAME)
    assert (result.status, result.queries, result.usage.estimated) == ("solved", 2, False)


def test_thinking_is_not_part_of_the_search(server, run):
    server.script("<think>\n1. 7 + 7: (14, 9, 4)\nanswer: none\n</think>" + WIN)
    result = run(AoTRunnable("game24", "openai:m"), GAME)
    assert result.text.startswith(WIN) and not result.repairs


@pytest.mark.parametrize(
    ("name", "last_role"), [("claude-sonnet-4-5", "assistant"), ("claude-sonnet-4-6", "user")]
)
def test_anthropic_gets_a_cache_mark_and_prefill_where_it_takes_one(server, run, name, last_role):
    server.script(ILLEGAL, WIN)
    result = run(
        AoTRunnable("game24", ChatAnthropic(model=name, api_key="x", base_url=server.url)), GAME
    )
    first, second = (request["messages"] for request in server.requests)
    assert result.status == "solved" and server.hung_up.wait(5)
    assert first[-2]["content"][0]["cache_control"] == {"type": "ephemeral"}
    assert second[: len(first)] == first and second[-1]["role"] == last_role
    noted = [message["role"] for message in second if "was refused" in str(message)]
    assert noted == ["user"]


def test_ollama_resumes_by_prefill_and_keeps_its_options(server, run):
    server.script(Reply(DEAD, then="drop"), Reply(WIN, then="stall"))
    result = run(
        AoTRunnable("game24", ChatOllama(model="m", base_url=server.url, num_ctx=8192)), GAME
    )
    assert result.status == "solved" and server.hung_up.wait(5)
    assert server.requests[1]["messages"][-1]["role"] == "assistant"
    assert server.requests[0]["options"] == {"num_ctx": 8192, "num_predict": 16_000}


def test_a_provider_string_is_greedy(server, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", server.url)
    server.script(WIN)
    AoTRunnable("game24", "ollama:m:7b").invoke(GAME)
    assert (server.requests[0]["model"], server.requests[0]["options"]["temperature"]) == (
        "m:7b",
        0,
    )


def test_prefill_can_be_forced_and_falls_back_when_rejected(server, run):
    server.script(ILLEGAL, error(400, "This model does not support assistant prefill"), WIN)
    assert run(AoTRunnable("game24", "openai:m", prefill=True), GAME).status == "solved"
    assert [request["messages"][-1]["role"] for request in server.requests] == [
        "user",
        "assistant",
        "user",
    ]
    assert server.requests[1]["continue_final_message"] is True


@pytest.mark.parametrize(("name", "marked"), [("gpt-6-luna", True), ("gpt-5.4-mini", False)])
def test_only_openai_models_that_need_it_get_a_cache_breakpoint(server, name, marked):
    server.script(WIN)
    AoTRunnable("game24", f"openai:{name}").invoke(GAME)
    assert ("prompt_cache_breakpoint" in str(server.requests[0]["messages"][-3])) == marked


def test_claude_resumes_on_a_new_line_though_its_prefill_has_no_newline(clients, run):
    clients.script(Reply(DEAD, then="drop"), "\n" + WIN)
    result = run(AoTRunnable("game24", "anthropic:claude-sonnet-4-5"), GAME)
    assert clients.said(1) == DEAD.rstrip() and result.text.startswith(DEAD + WIN)
