"""A clean reply gives what `with_structured_output` gives, from the same request, in one call."""

import json
from typing import Literal

import pytest
from langchain.chat_models import init_chat_model
from langchain_core.caches import InMemoryCache
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.tools import tool
from pydantic import BaseModel, field_validator
from typing_extensions import TypedDict

from aot_chain import AoTOutputParser, Budget, Unsolved, with_checked_output
from aot_chain.testing import record, replay
from tests.models.test_every_provider import CASES, every, on
from tests.outputs.samples import NAMES, Basket, Item, basket, model, names
from tests.server import Reply, error, structured


class Order(BaseModel):
    """An order."""

    buyer: Item
    note: str | None = None


class Lists(BaseModel):
    wanted: list[Item]
    tags: list[str]


class Wait(BaseModel):
    kind: Literal["wait"]


class Next(BaseModel):
    move: Wait | Basket


class Tree(BaseModel):
    name: str
    children: list["Tree"]


class Reasoned(BaseModel):
    reasoning: str
    steps: list[str]


class Typed(TypedDict):
    """A dict."""

    tags: list[str]


TEA = {"name": "thé", "price": 2.5}
SHAPES = [
    (Item, TEA),
    (Order, {"buyer": TEA, "note": None}),
    (Lists, {"wanted": [TEA], "tags": ["a", "b"]}),
    (Next, {"move": basket("a")}),
    (Tree, {"name": "a", "children": [{"name": "b", "children": []}]}),
    (Reasoned, {"reasoning": 'First,\n1. "think" </think>', "steps": ["a"]}),
    (Typed, {"tags": ["a"]}),
    (Lists.model_json_schema(), {"wanted": [], "tags": ["a"]}),
]


def assert_same_as_langchain(server, llm, schema, document, given="Go.\r\n", **options):
    server.script(structured(document))
    theirs = llm.with_structured_output(schema, **options).invoke(given)
    ours = with_checked_output(llm, schema, checks={"$": lambda *_: None}, **options)
    for output in (ours.invoke(given), list(ours.stream(given))[-1]):
        assert output == theirs and type(output) is type(theirs)
    first, second, streamed = server.requests
    assert second == first
    assert all(streamed.get(key) == first.get(key) for key in streamed if "stream" not in key)


@every
def test_every_shape_on_every_provider(clients, case):
    llm = init_chat_model(case.plain)
    for schema, document in SHAPES:
        assert_same_as_langchain(clients, llm, schema, document)


@every
@pytest.mark.parametrize("method", ["function_calling", "json_schema"])
def test_every_method(clients, case, method):
    assert_same_as_langchain(
        clients, init_chat_model(case.plain), Basket, basket("a"), method=method
    )


@on("openai", "ollama", "groq")
def test_json_mode(clients, case):
    assert_same_as_langchain(
        clients, init_chat_model(case.plain), Basket, basket("a"), method="json_mode"
    )


@on("bedrock")
def test_a_method_that_rewrites_the_messages(clients, case):
    assert_same_as_langchain(
        clients, init_chat_model(case.plain), Basket, basket("a"), method="prompt_prefill"
    )


@on("openai", "anthropic", "ollama")
def test_a_conversation_is_sent_unchanged(clients, case):
    given = [
        SystemMessage("Be brief."),
        SystemMessage("In French."),
        HumanMessage("Shop."),
        AIMessage("", tool_calls=[{"name": "stock", "args": {}, "id": "1"}]),
        ToolMessage("tea", tool_call_id="1"),
    ]
    assert_same_as_langchain(
        clients, init_chat_model(case.plain, temperature=0.4), Basket, basket("a"), given
    )


@on(*sorted(CASES.keys() - {"ollama"}))
def test_a_repair_request_enforces_its_own_schema(clients, case):
    clients.script(structured(basket("a", "bad")), structured({"items_1_name": "b"}))
    chain = with_checked_output(init_chat_model(case.plain), Basket, checks=NAMES, include_raw=True)
    output = chain.invoke("a, b or bad")
    assert (
        names(output["parsed"]) == ["a", "b"]
        and output["raw"].usage_metadata["input_tokens"] == 200
    )
    held = {
        key: value
        for key, value in clients.requests[1].items()
        if key not in ("messages", "input", "contents")
    }
    assert "items_1_name" in json.dumps(held) and "shop" not in json.dumps(held)


@on("openai", "responses")
@pytest.mark.parametrize("streaming", [True, False])
def test_the_client_runs_no_validator(clients, case, streaming):
    seen = []

    class Counted(Item):
        @field_validator("name")
        @classmethod
        def note(cls, name, info):
            seen.append(info.context)
            return name

    clients.script(structured(TEA))
    llm = init_chat_model(case.plain, disable_streaming=not streaming)
    assert with_checked_output(llm, Counted).invoke("go").name == "thé" and seen == ["go"]


@on("anthropic")
def test_words_before_a_tool_call_are_no_answer(clients, case):
    clients.script(Reply(f"A draft:\n{json.dumps(basket('x'))}", arguments=json.dumps(basket("a"))))
    output = with_checked_output(case.plain, Basket, include_raw=True).invoke("go")
    assert names(output["parsed"]) == ["a"] and output["raw"].tool_calls[0]["args"] == basket("a")
    assert AoTOutputParser().invoke(output["raw"]).queries == 1


@on("anthropic")
def test_a_tool_call_with_no_arguments(clients, case):
    class Empty(BaseModel):
        note: str = ""

    clients.script(Reply(arguments=""))
    assert with_checked_output(case.plain, Empty).invoke("go") == Empty()


def test_fallbacks_each_get_their_own_request(clients):
    first, second = (
        init_chat_model(CASES[name].plain, max_retries=0) for name in ("openai", "anthropic")
    )
    clients.script(error(404, "no such model"), structured(TEA))
    assert with_checked_output(first.with_fallbacks([second]), Item).invoke("go") == Item(**TEA)
    assert "response_format" in clients.requests[0] and "tools" in clients.requests[1]


def test_a_schema_that_the_server_rejects_is_shown_in_the_prompt(server):
    server.script(error(400, "Invalid schema for response_format"), json.dumps(TEA))
    assert with_checked_output("openai:m", Item).invoke("go") == Item(**TEA)
    assert '"price"' in server.said(1, 0) and "response_format" not in server.requests[1]


def test_a_method_that_the_model_lacks_is_an_error(server):
    with pytest.raises(ValueError, match="telepathy"):
        with_checked_output("openai:m", Item, method="telepathy").invoke("go")


@pytest.mark.parametrize("ending", [{"finish": "length"}, {"then": "drop"}])
@pytest.mark.parametrize("owner", ["vllm", "someone"])
def test_a_reply_that_is_cut_off_is_prefilled_or_asked_for_again(server, ending, owner):
    whole = json.dumps(basket("a", "b"))
    closed = whole.index("}") + 1
    server.owner = owner
    server.script(
        Reply(whole[: closed + 8], **ending), whole[closed:] if owner == "vllm" else whole
    )
    *_, output = with_checked_output("openai:m", Basket).stream("go")
    assert names(output) == ["a", "b"]
    assert server.said(1) == (whole[:closed] if owner == "vllm" else "go")


def test_a_reply_that_never_fits_its_limit_is_not_paid_for_eight_times(server):
    server.script(Reply('{"shop": "E", "items": [', finish="length"))
    with pytest.raises(Unsolved, match="out_of_tokens"):
        with_checked_output("openai:m", Basket).invoke("go")
    assert len(server.requests) <= 3


def test_a_refusal_is_a_failure(server):
    server.script(Reply(finish="refusal"))
    with pytest.raises(Unsolved, match="refusal"):
        with_checked_output("openai:m", Item).invoke("go")


def test_a_stream_of_endless_white_space_is_cancelled(server):
    server.script(Reply(json.dumps(TEA), then="endless", filler={"content": " \n"}))
    assert list(with_checked_output("openai:m", Item).stream("go"))[-1] == Item(**TEA)
    assert server.hung_up.wait(5)


def test_a_token_limit_is_sent_only_if_the_user_set_a_budget(server):
    server.script(json.dumps(TEA))
    for budget in (Budget(), Budget(output_tokens=900)):
        with_checked_output("openai:m", Item, budget=budget).invoke("go")
    assert [request.get("max_completion_tokens") for request in server.requests] == [None, 900]


@on("anthropic")
def test_a_repair_is_recorded_and_cached(clients, case, tmp_path):
    clients.script(
        structured(basket("bad")), structured({"items_0_name": "a"}), error(400, "spent")
    )
    llm = init_chat_model(case.plain, cache=InMemoryCache())
    for source in (record(llm, tmp_path / "calls"), llm, None):
        chain = with_checked_output(source or replay(tmp_path / "calls"), Basket, checks=NAMES)
        assert names(chain.invoke("go")) == ["a"]


@on("anthropic", "bedrock")
@pytest.mark.parametrize("options", [{}, {"method": "json_schema"}])
def test_a_dict_field_is_not_forced_to_be_empty(clients, case, options):
    class Prices(BaseModel):
        prices: dict[str, int]

    clients.script(structured({"prices": {"tea": 1}}))
    assert with_checked_output(case.plain, Prices, **options).invoke("go").prices == {"tea": 1}
    assert '"additionalProperties": {"type": "integer"}' in json.dumps(clients.requests[0])


@pytest.mark.parametrize("ending", [{"finish": "length"}, {"then": "vanish"}])
def test_a_whole_document_in_a_reply_that_was_cut_off_is_no_answer(server, ending):
    server.script(Reply(json.dumps(TEA | {"price": 1}), **ending), json.dumps(TEA))
    assert list(with_checked_output("openai:m", Item).stream("go"))[-1] == Item(**TEA)


@on("openai", "anthropic")
@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("called", [["look_up"], ["Item", "Item"]])
def test_only_one_call_to_the_schemas_tool_is_an_answer(clients, case, streams, called):
    calls = [(name, json.dumps(TEA | {"price": n})) for n, name in enumerate(called)]
    clients.script(Reply(calls=calls), structured(TEA))
    chain = with_checked_output(case.plain, Item, method="function_calling")
    assert (list(chain.stream("go"))[-1] if streams else chain.invoke("go")) == Item(**TEA)


@tool
def look_up(name: str) -> str:
    """Find a price."""


def test_the_tools_argument_works_as_in_with_structured_output(server):
    chain = with_checked_output("openai:m", Item, tools=[look_up], strict=True, include_raw=True)
    server.script(json.dumps(TEA), Reply(calls=[("look_up", '{"name": "tea"}')]))
    assert chain.invoke("go")["parsed"] == Item(**TEA) and "look_up" in str(server.requests[0])
    output = chain.invoke("go")
    assert output["raw"].tool_calls[0]["name"] == "look_up" and len(server.requests) == 2
    assert (output["parsed"], output["parsing_error"]) == (None, None)


def test_an_argument_is_passed_on_or_refused_by_name(server):
    server.script(json.dumps(TEA))
    with_checked_output("openai:m", Item, seed=7).invoke("go")
    assert server.requests[0]["seed"] == 7
    with pytest.raises(TypeError, match="did you mean 'checks'"):
        with_checked_output("openai:m", Item, cheks=NAMES)
    with pytest.raises(ValueError, match="tools"):
        with_checked_output(model(TEA), Item, tools=[look_up]).invoke("go")


@on("anthropic")
def test_a_repair_with_its_own_schema_pays_for_no_cache_write(clients, case):
    marked = {"type": "text", "text": "A policy", "cache_control": {"type": "ephemeral"}}
    clients.script(structured(basket("bad")), structured({"items_0_name": "a"}))
    chain = with_checked_output(case.plain, Basket, checks=NAMES, instruction="Shop.")
    chain.invoke([HumanMessage([marked])])
    assert ["cache_control" in str(request) for request in clients.requests] == [True, False]


def test_a_long_prompts_repair_keeps_its_schema_and_so_its_cache(server, monkeypatch):
    monkeypatch.setattr("tests.protocols.PROMPT_TOKENS", 5000)
    server.script(json.dumps(basket("a", "bad")), json.dumps(basket("x", "b")))
    assert names(with_checked_output("openai:m", Basket, checks=NAMES).invoke("go")) == [*"ab"]
    first, second = server.requests
    assert second["response_format"] == first["response_format"]
    assert second["messages"][:1] == first["messages"]


def test_a_shown_schema_stays_at_the_start_of_a_repairs_prompt():
    llm = model(basket("bad"), {"items_0_name": "a"})
    with_checked_output(llm, Basket, checks=NAMES).invoke("go")
    assert llm.requests[1][:2] == llm.requests[0]
