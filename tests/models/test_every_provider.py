"""One suite of cases, through each provider's real client, on its own wire format."""

import asyncio
import json
from typing import NamedTuple

import pytest
from langchain.chat_models import init_chat_model
from langchain_core import exceptions as lc
from langchain_core.callbacks import AsyncCallbackHandler, get_usage_metadata_callback

from aot_chain import AoTRunnable, Budget, SelfConsistencyRunnable, StructuredRetryRunnable
from tests import protocols
from tests.protocols import SIGNATURE, pieces
from tests.samples import ANSWER, DEAD, FAMILY, GAME, WIN, dinners
from tests.server import Reply, error

SLIP = DEAD + "2. 7 + 7: (14, 9, 4)\n"
CLAUDE_ON_BEDROCK = "bedrock_converse:us.anthropic.claude-sonnet-4-5-20250929-v1:0"
THINKING = {"thinking": {"type": "enabled", "budget_tokens": 30_000}}


class Case(NamedTuple):
    protocol: type
    plain: str
    reasoning: str
    settings: dict | None = None
    """The settings that turn reasoning on for the `reasoning` model, if it needs any."""

    def reasoner(self):
        return init_chat_model(self.reasoning, **self.settings) if self.settings else self.reasoning


CASES = {
    "openai": Case(protocols.OpenAI, "openai:gpt-4o", "openai:o3"),
    "responses": Case(protocols.Responses, "openai:gpt-5.6-sol", "openai:gpt-5.6-sol"),
    "azure": Case(protocols.OpenAI, "azure_openai:gpt-4o", "azure_openai:o3"),
    "anthropic": Case(
        protocols.Anthropic, "anthropic:claude-sonnet-4-6", "anthropic:claude-sonnet-4-6", THINKING
    ),
    "gemini": Case(
        protocols.Gemini, "google_genai:gemini-2.5-flash", "google_genai:gemini-3-flash-preview"
    ),
    "bedrock": Case(
        protocols.Bedrock,
        CLAUDE_ON_BEDROCK,
        CLAUDE_ON_BEDROCK,
        {"additional_model_request_fields": THINKING},
    ),
    "ollama": Case(protocols.Ollama, "ollama:llama3", "ollama:qwen3"),
    "groq": Case(protocols.Groq, "groq:llama-3.3-70b-versatile", "groq:openai/gpt-oss-20b"),
    "deepseek": Case(protocols.OpenAI, "deepseek:deepseek-chat", "deepseek:deepseek-reasoner"),
    "openrouter": Case(
        protocols.OpenRouter, "openrouter:openai/gpt-4o-mini", "openrouter:openai/o3"
    ),
}


def on(*names):
    return pytest.mark.parametrize("case", [CASES[name] for name in names], ids=names)


def but(*names):
    return on(*(name for name in CASES if name not in names))


every = but()


@every
def test_a_solved_problem_reports_the_servers_usage_and_a_price(clients, run, case):
    text = WIN + "That is all.\n"
    clients.script(text)
    with get_usage_metadata_callback() as meter:
        result = run(AoTRunnable("game24", case.plain), GAME, {"callbacks": [meter]})
    usage, written = result.usage, len(pieces(text))
    assert result.status == "solved" and "That is all" not in result.text
    assert (usage.input_tokens, usage.output_tokens, usage.estimated) == (100, written, False)
    assert [seen["output_tokens"] for seen in meter.usage_metadata.values()] == [written]
    assert (usage.cost is None) if case is CASES["ollama"] else (usage.cost > 0)


@but("responses", "gemini")
@pytest.mark.parametrize("then", ["endless", "stall"])
def test_a_stream_that_continues_after_the_solution_is_cancelled(clients, run, case, then):
    clients.script(Reply(WIN, then=then))
    result = run(AoTRunnable("game24", case.plain), GAME)
    assert result.status == "solved" and run.wait(clients.hung_up)


@but("responses", "gemini")
def test_a_stream_that_is_stopped_during_a_callback_is_closed(clients, case):
    class Slow(AsyncCallbackHandler):
        async def on_llm_new_token(self, *_, **__):
            await asyncio.sleep(0.01)

    async def search():
        await AoTRunnable("game24", case.plain).ainvoke(GAME, {"callbacks": [Slow()]})
        return await asyncio.to_thread(clients.hung_up.wait, 5)

    clients.script(Reply(WIN, then="endless"))
    assert asyncio.run(search())


@every
def test_reasoning_is_billed_across_a_resume(clients, run, case):
    replies = [Reply(SLIP + "More.\n", reasoning=12_000), Reply(WIN, reasoning=12_000)]
    clients.script(*replies)
    result = run(AoTRunnable("game24", case.reasoner()), GAME)
    assert (result.status, result.queries, result.usage.estimated) == ("solved", 2, False)
    assert result.usage.output_tokens == sum(map(protocols.written, replies))


@on("responses", "anthropic", "gemini", "bedrock")
def test_reasoning_is_sent_back_with_its_reply_unless_it_is_rejected(clients, run, case):
    rejection = error(400, "Invalid signature in a thought")
    clients.script(Reply(SLIP + "More.\n", reasoning=9), rejection, WIN)
    result = run(AoTRunnable("game24", case.reasoner()), GAME)
    _, kept, bare = map(json.dumps, clients.requests)
    assert (result.status, result.queries) == ("solved", 2)
    assert SIGNATURE in kept and "More." in kept and SIGNATURE not in bare


@but("ollama", "deepseek", "gemini")
def test_unreported_reasoning_makes_usage_unknown_and_is_charged_in_full(clients, case, run):
    clients.script(Reply(DEAD, reasoning=12_000, then="drop"))
    result = run(AoTRunnable("game24", case.reasoner(), budget=Budget(output_tokens=16_000)), GAME)
    assert (result.usage.output_tokens, result.usage.cost, result.queries) == (None, None, 1)


@on("gemini")
def test_usage_that_came_mid_stream_is_kept(clients, case, run):
    clients.script(Reply(WIN, reasoning=12_000, then="drop"))
    usage = run(AoTRunnable("game24", case.reasoner()), GAME).usage
    assert (usage.input_tokens, usage.output_tokens, usage.estimated) == (100, 12_000, True)


@but("responses", "gemini", "ollama")
def test_a_model_that_does_not_reason_is_asked_for_a_modest_limit(clients, case):
    clients.script(WIN)
    AoTRunnable("game24", case.plain).invoke(GAME)
    assert case.protocol.limit(clients.requests[0]) == 4096


@every
def test_a_larger_limit_that_the_user_set_is_kept(clients, case):
    provider = case.reasoning.partition(":")[0]
    name = "num_predict" if provider == "ollama" else "max_tokens"
    clients.script(WIN)
    AoTRunnable("game24", init_chat_model(case.reasoning, **{name: 60_000})).invoke(GAME)
    assert case.protocol.limit(clients.requests[0]) == 60_000


@pytest.mark.parametrize(("name", "sent"), [("2.0-flash", 0), ("3-flash-preview", None)])
def test_gemini_3_keeps_its_default_temperature(clients, name, sent):
    clients.script(WIN)
    AoTRunnable("game24", f"google_genai:gemini-{name}").invoke(GAME)
    assert clients.requests[0]["generationConfig"].get("temperature") == sent


@but("responses", "gemini")
def test_a_model_string_is_greedy_unless_a_method_samples(clients, case):
    clients.script(ANSWER)
    AoTRunnable("game24", case.plain).invoke(GAME)
    SelfConsistencyRunnable("game24", case.plain, samples=1).invoke(GAME)
    greedy, sampled = map(json.dumps, clients.requests)
    assert '"temperature": 0.0' in greedy and '"temperature": 0.7' in sampled


@but("deepseek")
def test_a_schema_reaches_the_server(clients, case):
    clients.script("{}")
    StructuredRetryRunnable(dinners(), case.reasoning, rounds=1).invoke(FAMILY)
    sent = {
        k: v for k, v in clients.requests[0].items() if k not in ("messages", "input", "contents")
    }
    assert "additionalProperties" in json.dumps(sent)


@every
@pytest.mark.parametrize("then", ["drop", "vanish", "fail", "garble"])
def test_a_broken_stream_is_resumed(clients, run, case, then):
    clients.script(Reply(DEAD, then=then), WIN)
    result = run(AoTRunnable("game24", case.plain), GAME)
    assert (result.status, result.queries) == ("solved", 2) and result.text.startswith(DEAD)


@every
def test_every_request_to_a_failing_server_counts_as_a_query(clients, run, case):
    clients.script(error(503, "busy"))
    result = run(AoTRunnable("game24", case.plain, budget=Budget(queries=2)), GAME)
    assert (result.failure.code, len(clients.requests)) == ("server_error", 2)


@every
def test_waiting_out_a_rate_limit_spends_no_query(clients, run, case):
    clients.script(*[error(429, "Too many tokens", retry_after_ms="1")] * 3, WIN)
    result = run(AoTRunnable("game24", case.plain, budget=Budget(queries=1)), GAME)
    assert (result.status, result.queries, len(clients.requests)) == ("solved", 1, 4)


@every
def test_a_pause_past_the_budget_is_not_waited_for(clients, case, run):
    retry = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "9000s"}
    body = {"error": {"code": 429, "message": "Slow down", "details": [retry]}}
    fault = error(429, "Slow down. Please try again in 150m0.5s", retry_after_ms="9000000")
    clients.script(Reply(status=429, body=body) if case is CASES["gemini"] else fault, WIN)
    result = run(AoTRunnable("game24", case.plain), GAME)
    assert (result.failure.code, len(clients.requests)) == ("server_error", 1)


@every
def test_a_key_with_no_access_fails_at_once(clients, run, case):
    clients.script(error(403, "No."))
    with pytest.raises(lc.ModelPermissionDeniedError):
        run(AoTRunnable("game24", case.plain), GAME)
    assert len(clients.requests) == 1


@on("openai", "responses", "azure", "groq", "deepseek", "openrouter")
def test_a_spent_quota_inside_a_stream_fails_at_once(clients, run, case):
    clients.script(Reply(then="fail", code="insufficient_quota"))
    with pytest.raises(lc.ModelRateLimitError, match="quota"):
        run(AoTRunnable("game24", case.plain), GAME)
    assert len(clients.requests) == 1


@pytest.mark.parametrize(
    ("name", "finish"),
    [
        ("openai", "error"),
        ("openai", "abort"),
        ("openrouter", "error"),
        ("deepseek", "insufficient_system_resource"),
        ("gemini", "other"),
        ("gemini", "malformed_response"),
        ("bedrock", "malformed_model_output"),
    ],
)
@pytest.mark.filterwarnings("ignore:MALFORMED_RESPONSE")
@pytest.mark.parametrize("checked", [True, False])
def test_a_reply_that_the_server_broke_off_gives_no_answer(clients, run, name, finish, checked):
    clients.script(Reply("answer: 12", finish=finish), "answer: 120")
    result = run(AoTRunnable("qa", CASES[name].plain, checked=checked), "What is 5 factorial?")
    assert (result.answer, result.queries) == ("120", 2)


FILTERED = {"error": {"code": "content_filter", "message": "The prompt met a policy."}}


@pytest.mark.parametrize(
    ("name", "reply"),
    [
        ("azure", Reply(status=400, body=FILTERED)),
        ("gemini", Reply(finish="blocked")),
        ("openai", error(400, "Invalid prompt: your prompt was flagged")),
        ("anthropic", error(400, "Output blocked by content filtering policy")),
        ("openrouter", error(403, 'It requires moderation. Your input was flagged for "x"')),
    ],
)
def test_a_filtered_prompt_gives_a_failed_result(clients, run, name, reply):
    clients.script(reply)
    result = run(AoTRunnable("game24", CASES[name].plain), GAME)
    assert (result.failure.code, len(clients.requests)) == ("content_filter", 1)


@pytest.mark.parametrize(
    ("name", "status", "message"),
    [
        ("openai", 400, "maximum context length is 4096 tokens (4096 in the completion)"),
        ("openai", 400, "context length is 4096. However, you requested 4096 output tokens"),
        ("openai", 400, "context length of 4096 tokens: 4096 tokens for the completion"),
        ("openai", 422, "`inputs` tokens + `max_new_tokens` must be <= 4096"),
        ("openai", 400, "max_tokens is too large: 4096"),
        ("bedrock", 400, "The maximum tokens you requested exceeds the model limit of 1024"),
        ("groq", 400, "`max_tokens` must be less than or equal to `1024`"),
        ("groq", 413, "Request too large for the model on tokens per minute (TPM): Limit 6000"),
        ("openrouter", 400, "maximum context length is 4096 (4096 in the output)"),
        ("openrouter", 402, "This request requires more credits, or fewer max_tokens."),
    ],
)  # fmt: skip
def test_a_limit_that_is_too_high_is_lowered(clients, run, name, status, message):
    case = CASES[name]
    clients.script(lambda body: error(status, message) if case.protocol.limit(body) > 1024 else WIN)
    result = run(AoTRunnable("game24", case.plain), GAME)
    assert (result.status, result.queries) == ("solved", 1)


@on("anthropic", "bedrock")
def test_cache_reads_are_cheaper_and_writes_dearer(clients, run, case):
    def cost(*cached):
        clients.script(Reply(WIN, cached=cached))
        return run(AoTRunnable("game24", case.plain), GAME).usage.cost

    assert cost(80, 0) < cost(0, 0) < cost(0, 80)


@pytest.mark.parametrize(
    ("model", "mark"),
    [
        (CASES["anthropic"].plain, "cache_control"),
        (CLAUDE_ON_BEDROCK, "cachePoint"),
        ("openrouter:anthropic/claude-sonnet-4.5", "cache_control"),
    ],
)
def test_the_examples_and_the_kept_search_are_marked_for_the_cache(clients, model, mark):
    clients.script(SLIP, WIN)
    AoTRunnable("game24", model).invoke(GAME)
    assert [json.dumps(request).count(mark) for request in clients.requests] == [1, 2]
