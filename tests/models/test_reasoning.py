"""Reasoning models: their usage is reported correctly, and they get few, complete calls."""

import pytest
from langchain.chat_models import init_chat_model
from langchain_core.caches import InMemoryCache

from aot_chain import AoTRunnable, Budget, CoTRunnable, compare
from aot_chain.runnables.catalog import METHODS, build
from tests import protocols
from tests.samples import ANSWER, DEAD, FAMILY, GAME, MENU, WIN, dinners, menu
from tests.server import Reply, error

HIDDEN = 12_000
WRONG = DEAD + "2. 7 + 7: (14, 9, 4)\nanswer: 7 + 7 = 24"


def billed(server, text):
    """Script every reply as `text`, and return a list that collects the tokens billed for each."""
    bill = []

    def reply(body):
        thought = Reply(text, reasoning=HIDDEN)
        limit = protocols.OpenAI.limit(body)
        bill.append(limit if limit <= HIDDEN else protocols.written(thought))
        return thought

    server.script(reply)
    return bill


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("model", ["openai:o3", "openai:an-unknown-name"])
@pytest.mark.parametrize("text", [WIN + ANSWER + "\nThat is all.", WRONG], ids=["right", "wrong"])
@pytest.mark.parametrize("tokens", [16_000, 100_000])
def test_every_method_reports_the_servers_total_within_its_budget(
    server, run, method, model, text, tokens
):
    bill = billed(server, text)
    task, problem = (dinners(), FAMILY) if method == "structured-retry" else ("game24", GAME)
    result = run(build(method, task, model, budget=Budget(output_tokens=tokens)), problem)
    assert result.usage.output_tokens == sum(bill) <= tokens + max(bill)
    assert (result.queries, result.usage.estimated) == (len(bill), False)


def built(name, **settings):
    return init_chat_model(f"openai:{name}", **settings)


DISGUISED = {
    "unknown and built": lambda: built("an-unknown-name"),
    "bound": lambda: built("gpt-4o").bind(model="o3"),
    "fallbacks": lambda: built("o3", stream_usage=True).with_fallbacks([built("gpt-4o")]),
    "by a gateway": lambda: built("claude-sonnet-4-5", extra_body={"thinking": {"type": "on"}}),
    "by its name": lambda: "openrouter:anthropic/claude-3.7-sonnet:thinking",
    "not streaming": lambda: built("o3", streaming=False),
}


@pytest.mark.parametrize("llm", DISGUISED.values(), ids=DISGUISED)
def test_reasoning_is_billed_however_the_model_is_reached(clients, run, llm):
    # The tail is many tokens in one chunk, as we wait only briefly for an unknown model's usage.
    tail = "andsoon" * 600
    replies = Reply(f"{WRONG}\n{tail}", reasoning=1000), Reply(WIN, reasoning=1000)
    clients.script(*replies)
    result = run(AoTRunnable("game24", llm()), GAME)
    assert result.usage.output_tokens == sum(map(protocols.written, replies))


@pytest.mark.parametrize("kind", [AoTRunnable, CoTRunnable])
@pytest.mark.parametrize(("model", "hidden"), [("an-unknown-name", 15_000), ("o3", 40_000)])
def test_a_limit_that_reasoning_fills_is_raised(server, run, kind, model, hidden):
    server.script(Reply(ANSWER, reasoning=hidden))
    result = run(kind("game24", f"openai:{model}"), GAME)
    assert (result.status, result.queries) == ("solved", 2)


def test_an_estimate_becomes_unknown_when_the_model_turns_out_to_reason(server, run):
    server.script(Reply(DEAD, reasoning=1000, then="drop"), Reply(WIN, reasoning=1000))
    assert run(AoTRunnable("game24", "openai:an-unknown-name"), GAME).usage.output_tokens is None


@pytest.mark.parametrize(
    ("first", "is_known"), [(Reply(WIN, delay=3), False), (error(500, "it failed"), True)]
)
def test_a_rejected_request_is_free_and_a_timed_out_one_has_unknown_cost(
    clients, run, first, is_known
):
    clients.script(first, Reply(WIN, reasoning=HIDDEN))
    result = run(AoTRunnable("game24", built("o3", timeout=1, max_retries=0)), GAME)
    assert result.status == "solved" and (result.usage.cost is not None) == is_known


def test_a_cached_repeat_is_free_though_reasoning_was_handed_back(clients, run):
    clients.script(Reply(WRONG, reasoning=9), Reply(WIN, reasoning=9))
    method = AoTRunnable("game24", built("gpt-5.6-sol", cache=InMemoryCache()))
    assert [run(method, GAME).queries for _ in range(2)] == [2, 0]


def test_the_default_budget_has_room_to_think(server, run):
    server.script(*[Reply(WRONG, reasoning=20_000)] * 2, Reply(WIN, reasoning=20_000))
    assert run(AoTRunnable("game24", "openai:o3"), GAME).status == "solved"


def test_a_later_step_repairs_the_plan_without_another_call(server, run):
    server.script(Reply(menu("soup", "liver", "rice") + menu("pie", "rice", start=2), reasoning=9))
    result = run(AoTRunnable(dinners(), "openai:o3"), FAMILY)
    assert ([step["dish"] for step in result.answer], result.queries) == (
        ["soup", "pie", "rice"],
        1,
    )


def test_a_resumed_call_lists_every_refusal(server, run):
    first = menu("soup", "liver", "soup")
    server.script(Reply(first, reasoning=9), MENU)
    assert run(AoTRunnable(dinners(), "openai:o3"), FAMILY).status == "solved"
    assert server.said(1, -2).strip() == first.strip()
    assert "nobody likes liver" in server.said(1) and "soup was served already" in server.said(1)


def test_a_step_beyond_a_refused_one_never_enters_the_answer(server, run):
    server.script(Reply(menu("soup", "liver", "pie", "rice"), reasoning=9))
    result = run(AoTRunnable(dinners(), "openai:o3", budget=Budget(queries=1)), FAMILY)
    assert (result.status, result.answer) == ("failed", [{"dish": "soup"}])


def test_a_model_with_thinking_disabled_is_treated_as_not_reasoning(clients):
    clients.script(Reply(DEAD, then="drop"), WIN)
    llm = init_chat_model("anthropic:claude-sonnet-4-5", thinking={"type": "disabled"})
    message = AoTRunnable("game24", llm, temperature=0.5).invoke(GAME)
    resumed = clients.requests[1]
    assert (resumed["temperature"], resumed["max_tokens"]) == (0.5, 4096)
    assert resumed["messages"][-1]["role"] == "assistant" and message.usage_metadata


def test_a_limit_is_never_within_claudes_thinking_budget(clients):
    clients.script(WIN)
    thinking = {"type": "enabled", "budget_tokens": 30_000}
    llm = init_chat_model("anthropic:claude-sonnet-4-5", thinking=thinking)
    AoTRunnable("game24", llm, budget=Budget(output_tokens=16_000)).invoke(GAME)
    assert clients.requests[0]["max_tokens"] > 30_000


def test_an_azure_deployment_gets_its_limit_under_the_name_that_it_takes(clients, run):
    refusal = error(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens'.")
    clients.script(lambda body: refusal if "max_tokens" in body else WIN)
    assert run(AoTRunnable("game24", "azure_openai:our-deployment"), GAME).status == "solved"
    assert [request["max_completion_tokens"] > HIDDEN for request in clients.requests] == [True]


def test_a_responses_model_that_rejects_streaming_is_called_unstreamed(clients, run):
    refusal = error(400, "Your organization must be verified to stream this model.")
    clients.script(lambda body: refusal if body.get("stream") else Reply(WIN, reasoning=HIDDEN))
    result = run(AoTRunnable("game24", "openai:gpt-5.6-sol"), GAME)
    assert (result.status, result.queries) == ("solved", 1) and result.usage.output_tokens > HIDDEN


@pytest.mark.parametrize("cap", [{"max_cost": 100}, {"max_tokens": 10**9}])
def test_a_spending_cap_that_cannot_be_enforced_stops_the_run(server, tmp_path, cap):
    server.script(Reply(WIN, reasoning=HIDDEN, then="drop"))
    games = [GAME, "1 2 3 4", "4 4 6 8"]
    with pytest.raises(ValueError, match="cannot be kept"):
        compare("game24", ["aot"], "openai:o3", data=games, out=tmp_path, concurrency=1, **cap)
    assert len(server.requests) == 1
