"""What a search may spend by default, and what it says that it has spent."""

import time

import pytest
from langchain.chat_models import init_chat_model
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage, ToolMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.runnables import ConfigurableField, RunnableGenerator, RunnableLambda
from langchain_core.tools import tool

from aot_chain import AoTRunnable, Budget, Task
from tests.models.test_every_provider import every
from tests.samples import FAMILY, GAME, MENU, dinners, scripted
from tests.server import Reply, error

WORDS = "word " * 8000
MODEL = {"model_name": ConfigurableField("model")}
LONG = [("system", WORDS), ("user", "go")]


@tool
def search(query: str) -> str:
    """Search."""
    return "nothing"


def looking_up(queries, **settings):
    calls = (
        f'{n}. {{"name": "search", "args": {{"query": "{q}"}}}}' for n, q in enumerate(queries, 1)
    )
    return scripted(Task.from_tools("Find.", [search], [search]), *calls, **settings)


def test_a_repeated_look_up_is_no_progress(run):
    result = run(looking_up("ab" * 100), "go")
    assert (result.failure.code, result.queries) == ("out_of_queries", 10)


@pytest.mark.parametrize(("budget", "reads"), [(Budget(), 25), (Budget(prompt_reads=3.5), 3.5)])
def test_prompt_tokens_are_bounded_and_the_limits_say_so(run, budget, reads):
    method = looking_up(range(200), budget=budget)
    result = run(method, LONG)
    assert (method.limits.queries, method.limits.prompt_reads) == (200, reads)
    assert 0.8 * reads < result.queries <= reads and "reads of the prompt" in result.failure.message


def test_a_number_of_queries_that_you_set_is_exact(run):
    assert run(looking_up(range(200), budget=Budget(queries=30)), LONG).queries == 30


@every
def test_no_sdk_retries_outside_the_budget(clients, run, case):
    clients.script(error(500, "boom", retry_after="0"))
    result = run(AoTRunnable("game24", init_chat_model(case.plain), budget=Budget(queries=2)), GAME)
    assert result.queries == len(clients.requests) == 2


@pytest.mark.parametrize(
    ("wrap", "requests"),
    [
        (lambda llm: llm.with_fallbacks([llm.bind(top_p=0.5)]), 2),
        (lambda llm: RunnableLambda(list) | llm | StrOutputParser(), 1),
        (lambda llm: llm.with_retry().with_fallbacks([llm.configurable_fields(**MODEL)]), 2),
    ],
)
def test_a_wrapped_sdk_does_not_retry_and_the_original_is_unchanged(clients, run, wrap, requests):
    clients.script(error(500, "boom", retry_after="0"))
    llm = init_chat_model("openai:gpt-4o")
    run(AoTRunnable("game24", wrap(llm), budget=Budget(queries=1)), GAME)
    assert len(clients.requests) == requests and llm.root_client.max_retries == 2


def test_no_request_goes_out_after_the_call_has_returned(clients, run):
    clients.script(Reply("boom", status=500, delay=0.6))
    llm = init_chat_model("openai:gpt-4o")
    run(AoTRunnable("game24", llm.with_fallbacks([llm]), budget=Budget(seconds=0.3)), GAME)
    time.sleep(1)
    assert len(clients.requests) <= 1


CALL = AIMessage("", tool_calls=[{"name": "write", "args": {"text": WORDS}, "id": "1"}])


@pytest.mark.parametrize(
    "messages",
    [
        [HumanMessage("hi"), CALL, ToolMessage("ok", tool_call_id="1"), HumanMessage("go")],
        [HumanMessage(["go", {"type": "text-plain", "mime_type": "text/plain", "text": WORDS}])],
        [HumanMessage(["go", {"type": "document", "source": {"type": "text", "data": WORDS}}])],
    ],
)
def test_an_estimate_counts_tool_calls_and_documents(run, messages):
    usage = run(scripted(Task("Plan.", step=str), "1. a"), messages).usage
    assert usage.estimated and 8000 < usage.input_tokens < 9000


def test_the_tokens_of_an_image_cannot_be_estimated(run):
    image = {"type": "image", "base64": "AAAA", "mime_type": "image/png"}
    usage = run(scripted(Task("Plan.", step=str), "1. a"), [HumanMessage(["go", image])]).usage
    assert usage.input_tokens is None and usage.output_tokens


@pytest.mark.parametrize("counts", [(0, 7), (7, 0)])
def test_a_token_count_that_the_server_omits_is_estimated(run, counts):
    def model(inputs):
        list(inputs)
        usage = {"input_tokens": counts[0], "output_tokens": counts[1], "total_tokens": 7}
        yield AIMessageChunk(MENU, usage_metadata=usage)

    async def amodel(inputs):
        for chunk in model([piece async for piece in inputs]):
            yield chunk

    usage = run(AoTRunnable(dinners(), RunnableGenerator(model, amodel)), FAMILY).usage
    assert usage.estimated and usage.input_tokens >= 7 <= usage.output_tokens


def test_reasoning_inside_a_chain_is_never_counted_as_nothing(clients, run):
    clients.script(Reply(MENU, reasoning=5000))
    chain = RunnableLambda(list) | init_chat_model("openai:o3") | StrOutputParser()
    assert run(AoTRunnable(dinners(), chain), FAMILY).usage.output_tokens is None
