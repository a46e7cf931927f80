"""`CheckedMiddleware` inside `create_agent`, against a scripted server."""

import datetime
import json
from dataclasses import replace
from typing import Annotated
from uuid import uuid4

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    AgentMiddleware,
    HumanInTheLoopMiddleware,
    LLMToolSelectorMiddleware,
    ToolSearchMiddleware,
    wrap_model_call,
)
from langchain.agents.structured_output import (
    ProviderStrategy,
    StructuredOutputValidationError,
    ToolStrategy,
)
from langchain_anthropic import ChatAnthropic
from langchain_core.caches import InMemoryCache
from langchain_core.tools import StructuredTool, tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.prebuilt import InjectedState
from langgraph.types import Command
from pydantic import AliasChoices, BaseModel, Field, field_validator, model_validator, v1

from aot_chain import Budget, CheckedMiddleware, Drop, Replace, Unsolved
from tests.agents.shop import ASKED, RAN, Summary, escalate, pays, refund, small
from tests.server import Reply


def test_a_clean_turn_is_the_same_request_and_its_text_streams(server, agent, stream):
    server.script(pays(40), "It is all paid now.")
    state, streamed = stream(agent())
    ours = server.requests
    server.script(pays(40), "It is all paid now.")
    stream(create_agent(ChatOpenAI(model="m", api_key="x", stream_usage=True), [refund, escalate]))
    assert ours == server.requests and state["messages"][-1].text == "It is all paid now."
    words = [chunk.text for chunk in streamed if chunk.id == state["messages"][-1].id]
    assert len(words) > 2 and "".join(words) == "It is all paid now."


@pytest.mark.parametrize("text", ["", "One moment."])
def test_a_refused_call_never_runs_and_leaves_no_trace(server, agent, stream, text):
    server.script(pays(40, 999, text=text), pays(50, orders="B"), "Done.")
    state, streamed = stream(agent())
    assert sorted(RAN) == [("A", 40), ("B", 50)] and len(server.requests) == 3
    turn = state["messages"][1]
    assert [call["args"]["amount"] for call in turn.tool_calls] == [40, 50] and turn.text == text
    assert len({call["id"] for call in turn.tool_calls}) == 2
    assert turn.usage_metadata["input_tokens"] == 200
    assert [c for m in streamed for c in getattr(m, "tool_calls", ())] == turn.tool_calls
    assert "': 999" not in str([state, streamed]) and "999" not in str(server.requests[2])
    assert "amount: 2 messages, and the most is 100" in server.said(1)


def test_a_replaced_argument_reaches_the_tool_with_no_second_request(server, agent, stream):
    server.script(pays(999), "Done.")
    capped = {"refund": {"amount": lambda amount, state: Replace(min(amount, 100))}}
    state, streamed = stream(agent(checked={"tools": capped}))
    assert RAN == [("A", 100)] and len(server.requests) == 2
    assert "': 999" not in str([state, streamed])


def test_a_good_call_that_is_made_again_runs_once(server, agent):
    server.script(pays(40, 999), pays(40, 50), "Done.")
    agent().invoke(ASKED)
    assert sorted(RAN) == [("A", 40), ("B", 50)]


def test_the_model_may_call_another_tool_or_do_without(server, agent):
    other = Reply(calls=[("escalate", '{"order": "A", "at": "2031-03-04T10:00:00"}')])
    server.script(pays(999), other, "Done.")
    agent().invoke(ASKED)
    assert [("A", datetime.datetime(2031, 3, 4, 10))] == RAN
    server.script(pays(999), "", "That is over my limit.")
    assert [m.text for m in agent().invoke(ASKED)["messages"][1:]] == ["That is over my limit."]
    server.script(pays(40, 999), "B is over my limit.", "Done.")
    assert agent().invoke(ASKED)["messages"][1].text == "B is over my limit." and len(RAN) == 2


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (("refund", '{"order": "A", "amount": "all"}'), "amount: Input should be a valid integer"),
        (("escalate", '{"order": "A"}'), "at: Field required"),
        (("steal", "{}"), "the tools are refund, escalate"),
        (("refund", "order A"), "not one JSON object"),
    ],
)
def test_a_call_that_its_tool_would_not_take_is_repaired_too(server, agent, call, reason):
    server.script(Reply(calls=[call]), pays(40), "Done.")
    assert len(agent().invoke(ASKED)["messages"]) == 4 and reason in server.said(1)


def test_one_function_gets_the_arguments_as_the_tool_would(server, agent, stream):
    seen = []

    async def check(arguments, state):
        seen.append(arguments)

    server.script(pays("40"), "Done.")
    stream(agent(checked={"tools": {"refund": check}}))
    assert seen == [{"order": "A", "amount": 40}]


def test_a_call_that_cannot_be_repaired_raises_within_the_budget(server, agent, stream):
    server.script(pays(40, 999))
    with pytest.raises(Unsolved, match="the most is 100") as caught:
        stream(agent(checked={"budget": Budget(queries=3)}))
    result = caught.value.result
    assert (len(server.requests), result.queries, RAN) == (3, 3, [])
    assert list(result.faults) == ["refund.amount"] and result.usage.input_tokens == 300


def test_a_person_approves_the_checked_call_and_a_resume_asks_nothing(server, agent, stream):
    server.script(pays(999), pays(40), "Done.")
    built = agent(HumanInTheLoopMiddleware({"refund": True}), checkpointer=InMemorySaver())
    stream(built, config=(thread := {"configurable": {"thread_id": "1"}}))
    (waiting,) = built.get_state(thread).interrupts
    assert waiting.value["action_requests"][0]["args"]["amount"] == 40 and not RAN
    stream(built, Command(resume={"decisions": [{"type": "approve"}]}), thread)
    assert RAN == [("A", 40)] and len(server.requests) == 3
    assert "': 999" not in str([state.values for state in built.get_state_history(thread)])


def test_other_middleware_sees_the_repair_request(server, agent):
    @wrap_model_call
    def anonymous(request, handler):
        return handler(request.override(messages=[("user", "Hidden"), *request.messages[1:]]))

    server.script(pays(999), pays(40), "Done.")
    agent(anonymous).invoke(ASKED)
    assert "Refund A" not in str(server.requests)


def test_claudes_own_copy_of_a_refused_call_goes_too(server, agent):
    server.script(pays(40, 999, text="One moment."), pays(50, orders="B"), "Done.")
    agent(
        llm=ChatAnthropic(
            model="claude-haiku-4-5", api_key="x", base_url=server.url, streaming=True
        )
    ).invoke(ASKED)
    blocks = server.requests[2]["messages"][1]["content"]
    assert [block["input"]["amount"] for block in blocks if "input" in block] == [40, 50]


@pytest.mark.parametrize("first", [999, "many"])
@pytest.mark.parametrize("strategy", [ToolStrategy, ProviderStrategy])
def test_the_structured_response_is_checked(server, agent, stream, strategy, first):
    def answer(total):
        text = json.dumps({"total": total})
        return Reply(calls=[("Summary", text)]) if strategy is ToolStrategy else text

    server.script(pays(40), answer(first), answer(40))
    built = agent(checked={"output": {"total": small}}, response_format=strategy(Summary))
    state, streamed = stream(built)
    assert state["structured_response"] == Summary(total=40) and len(server.requests) == 3
    said = str([(m.text, getattr(m, "tool_calls", 0)) for m in [*state["messages"], *streamed]])
    assert str(first) not in said


@pytest.mark.parametrize(
    ("checked", "message"),
    [
        ({"tools": {"refnud": small}}, "checks for 'refnud', but the tools are refund"),
        ({"tools": {"refund": {"sum": small}}}, "no path 'sum'"),
        ({"output": small}, "no response_format"),
    ],
)
def test_a_check_that_would_never_run_is_an_error_before_any_call(server, agent, checked, message):
    with pytest.raises(ValueError, match=message):
        agent(checked=checked).invoke(ASKED)
    assert not server.requests


class Spelt(BaseModel):
    amount: int = Field(validation_alias=AliasChoices("amt", "amount"))


class Old(v1.BaseModel):
    amount: int = v1.Field(alias="amt")


class Stateful(BaseModel):
    amount: int
    state: Annotated[dict, InjectedState]

    @model_validator(mode="after")
    def has_state(self):
        assert self.state["messages"]
        return self


@pytest.mark.parametrize(
    ("schema", "path", "bad", "good"),
    [
        (Spelt, "amt", {"amt": 999}, {"amt": 5}),
        (Spelt, "amount", {"amt": 999}, {"amount": 5}),
        (Old, "amt", {"amt": 999}, {"amt": 5}),
        (Stateful, "amount", {"amount": "999"}, {"amount": "5"}),
        ({"properties": {"amount": {"default": 999}}}, "amount", {}, {"amount": 5}),
    ],
)
def test_a_check_sees_the_value_however_it_is_spelt(server, schema, path, bad, good):
    pay = StructuredTool(
        name="pay", description="Pay.", args_schema=schema, func=lambda **_: "paid"
    )
    server.script(*(Reply(calls=[("pay", json.dumps(one))]) for one in (bad, good)), "Done.")
    checked = CheckedMiddleware({"pay": {path: small}})
    state = create_agent(ChatOpenAI(model="m", api_key="x"), [pay], middleware=[checked]).invoke(
        ASKED
    )
    assert state["messages"][1].tool_calls[0]["args"] == good and "is 100" in server.said(1)


def test_what_the_model_says_in_place_of_a_call_is_streamed(server, agent, stream):
    server.script(pays(999, text="Paying now."), "That is over my limit.")
    state, streamed = stream(agent())
    assert streamed[-1].text == state["messages"][-1].text == "That is over my limit."


def test_reasoning_streams_and_other_middlewares_own_calls_do_not(server, agent, stream):
    server.script('{"tools": ["refund"]}', Reply("Hello.", reasoning=5))
    selector = LLMToolSelectorMiddleware(model=ChatOpenAI(model="m", api_key="x"))
    claude = ChatAnthropic(model="claude-haiku-4-5", api_key="x", base_url=server.url)
    _, streamed = stream(agent(selector, llm=claude))
    assert "Hm." in str(streamed) and "".join(chunk.text for chunk in streamed) == "Hello."


def test_an_answer_does_not_outlive_a_call_that_was_refused_beside_it(server, agent):
    both = Reply(calls=[*pays(999).calls, ("Summary", '{"total": 99}')])
    server.script(both, Reply(calls=[("Summary", '{"total": 0}')]))
    state = agent(response_format=ToolStrategy(Summary)).invoke(ASKED)
    assert state["structured_response"].total == 0 and len(state["messages"]) == 3


def test_an_unchecked_answer_does_not_join_the_calls_that_passed(server, agent, stream):
    server.script(pays(40, 999), '{"total": 777}', '{"total": 40}')
    built = agent(checked={"output": {"total": small}}, response_format=ProviderStrategy(Summary))
    state, streamed = stream(built)
    assert "777" not in "".join(message.text for message in [*state["messages"], *streamed])


def test_a_schema_with_no_title_and_a_tool_that_is_a_dict(server):
    def answer(body):
        return Reply(calls=[(body["tools"][-1]["function"]["name"], '{"total": 5}')])

    schema = {"type": "object", "properties": {"total": {"type": "integer"}}}
    settings = {"model": ChatOpenAI(model="m", api_key="x"), "middleware": [CheckedMiddleware()]}
    server.script(answer)
    assert create_agent(response_format=schema, **settings).invoke(ASKED)["structured_response"]
    outside = {"type": "function", "function": {"name": "outside", "parameters": schema}}
    assert create_agent(tools=[outside], **settings).invoke(ASKED)["messages"][1].tool_calls


class Payment(BaseModel):
    amount: int
    currency: str = "USD"
    key: str = Field(default_factory=lambda: uuid4().hex)


def paying(server, checks, *replies):
    """Run an agent whose replies are these lists of arguments. Returns the amounts paid."""
    paid = []

    def pay(amount, **_):
        paid.append(amount)
        return "paid"

    tools = [StructuredTool(name="pay", description="Pay.", args_schema=Payment, func=pay)]
    calls = ([("pay", json.dumps(arguments)) for arguments in reply] for reply in replies)
    server.script(*(Reply(calls=each) for each in calls), "Done.")
    llm = ChatOpenAI(model="m", api_key="x")
    create_agent(llm, tools, middleware=[CheckedMiddleware({"pay": checks})]).invoke(ASKED)
    return sorted(paid)


@pytest.mark.parametrize(
    ("again", "paid"),
    [
        ([{"amount": "40"}], [40]),
        ([{"currency": "USD", "amount": 40.0, "spare": 1}], [40]),
        ([{"amount": 40, "currency": "EUR"}], [40, 40]),
        ([{"amount": 40}, {"amount": 40}], [40, 40]),
    ],
)
def test_a_call_that_passed_absorbs_one_call_that_its_tool_reads_alike(server, again, paid):
    assert paying(server, {"amount": small}, [{"amount": 40}, {"amount": 999}], again) == paid


@pytest.mark.parametrize("currency", ["usd", "USD", "Usd"])
def test_a_call_that_a_check_has_edited_absorbs_its_restatement(server, currency):
    checks = {"amount": small, "currency": lambda name, state: Replace(name.upper())}
    first = [{"amount": 40, "currency": "usd"}, {"amount": 999}]
    assert paying(server, checks, first, [{"amount": 40, "currency": currency}]) == [40]


def test_a_check_sees_the_calls_that_have_passed_in_its_turn(server):
    def cap(arguments, state):
        calls = [call for m in state["messages"] for call in getattr(m, "tool_calls", ())]
        total = arguments["amount"] + sum(call["args"]["amount"] for call in calls)
        return None if total <= 100 else "the most is 100 in all"

    first, second = (
        [{"amount": str(n)} for n in amounts] for amounts in ((60, 60, 30), (60, 20, 10))
    )
    assert paying(server, cap, first, second, []) == [10, 30, 60]


def test_a_call_is_not_run_if_its_reply_was_cut_off(server, agent):
    claude = ChatAnthropic(model="claude-haiku-4-5", api_key="x", base_url=server.url)
    server.script(replace(pays(40, 9), finish="length"), pays(95, orders="B"), "Done.")
    agent(llm=claude).invoke(ASKED)
    assert sorted(RAN) == [("A", 40), ("B", 95)] and "cut off" in str(server.requests[1])


class Capped(BaseModel):
    total: int

    @field_validator("total")
    @classmethod
    def cap(cls, total, info):
        return min(total, 100) if info.context else total


@pytest.mark.parametrize(
    ("schema", "first"),
    [(Summary, '{"total": 5, "total": 999}'), (Capped, '{"total": 999}')],
)
def test_the_response_that_is_returned_is_the_one_that_was_checked(server, agent, schema, first):
    server.script(first, '{"total": 40}')
    built = agent(checked={"output": {"total": small}}, response_format=ProviderStrategy(schema))
    assert built.invoke(ASKED)["structured_response"].total == 40


@pytest.mark.parametrize("strategy", [ToolStrategy, ProviderStrategy])
def test_a_value_dropped_from_the_response_is_in_no_message(server, agent, stream, strategy):
    class Notes(BaseModel):
        notes: list[str]

    text = '{"notes": ["fine", "secret"]}'
    server.script(Reply(calls=[("Notes", text)]) if strategy is ToolStrategy else text)
    checks = {"notes[*]": lambda note, state: Drop("no") if note == "secret" else None}
    state, streamed = stream(agent(checked={"output": checks}, response_format=strategy(Notes)))
    assert state["structured_response"].notes == ["fine"] and "secret" not in str([state, streamed])


class AddsRefund(AgentMiddleware):
    """Offers `refund` from the second turn on."""

    def wrap_model_call(self, request, handler):
        is_later = len(request.state["messages"]) > 1
        return handler(request.override(tools=[*request.tools, *[refund] * is_later]))

    def wrap_tool_call(self, request, handler):
        is_ours = request.tool_call["name"] == "refund"
        return handler(request.override(tool=refund) if is_ours else request)


@pytest.mark.parametrize("order", [1, -1], ids=["added before us", "added after us"])
def test_a_tool_that_is_added_on_a_later_turn_is_checked(server, order):
    other = Reply(calls=[("escalate", '{"order": "A", "at": "2031-03-04T10:00:00"}')])
    server.script(other, pays(999), pays(40), "Done.")
    middleware = [AddsRefund(), CheckedMiddleware({"refund": {"amount": small}})][::order]
    llm = ChatOpenAI(model="m", api_key="x")
    with pytest.warns(UserWarning, match="no such tool yet"):
        create_agent(llm, [escalate], middleware=middleware).invoke(ASKED)
    assert RAN[1:] == [("A", 40)]


def test_a_providers_refusal_ends_the_turn_after_one_request(server, agent):
    built = agent(response_format=ProviderStrategy(Summary))
    server.script(Reply(finish="refusal"))
    with pytest.raises(StructuredOutputValidationError):
        list(built.stream(ASKED, stream_mode="messages"))
    assert len(server.requests) == 1

    server.script(pays(40, 999), Reply(finish="refusal"))
    with pytest.raises(Unsolved) as caught:
        agent().invoke(ASKED)
    assert (caught.value.result.failure.code, len(server.requests), RAN) == ("refusal", 2, [])


@pytest.mark.parametrize("arguments", ["", '{"amount": 9'])
def test_a_call_whose_stream_broke_never_runs_even_from_a_cache(server, arguments):
    @tool
    def pay(amount: int = 1) -> str:
        """Pay."""
        RAN.append(amount)
        return "paid"

    broken = Reply(calls=[("pay", arguments)], then="vanish")
    server.script(broken, Reply(calls=[("pay", '{"amount": 95}')]), "Done.")
    llm = ChatOpenAI(model="m", api_key="x", cache=InMemoryCache())
    built = create_agent(llm, [pay], middleware=[CheckedMiddleware()])
    for _ in range(2):
        list(built.stream(ASKED, stream_mode="messages"))
    assert set(RAN) == {95}


def test_plain_text_is_not_taken_for_a_structured_response(server, agent):
    server.script("Which order do you mean?")
    state = agent(response_format=ToolStrategy(Summary)).invoke(ASKED)
    assert state["messages"][-1].text == "Which order do you mean?" and len(server.requests) == 1


def test_the_text_of_a_repair_follows_that_of_the_refused_call(server, agent):
    server.script(pays(999, text="Paying 999."), pays(100, text="I can pay only 100."), "Done.")
    assert agent().invoke(ASKED)["messages"][1].text == "Paying 999.\n\nI can pay only 100."


def test_a_tool_that_is_called_through_a_dispatcher_is_checked_or_it_is_an_error(server):
    def build(order):
        search = ToolSearchMiddleware(searchable_tools=["refund"], loading="dispatch")
        middleware = [CheckedMiddleware({"refund": {"amount": small}}), search][::order]
        return create_agent(ChatOpenAI(model="m", api_key="x"), [refund], middleware=middleware)

    arguments = ({"name": "refund", "arguments": {"order": "A", "amount": n}} for n in (999, 40))
    server.script(*(Reply(calls=[("call_tool", json.dumps(one))]) for one in arguments), "Done.")
    build(1).invoke(ASKED)
    with pytest.raises(ValueError, match="before ToolSearchMiddleware"):
        build(-1).invoke(ASKED)
    assert RAN == [("A", 40)]


def test_a_restatement_may_spell_out_the_nested_defaults_of_a_json_schema(server):
    options = {"type": "object", "properties": {"notify": {"default": True}}}
    schema = {"properties": {"amount": {}, "note": {}, "options": options}}
    pay = StructuredTool(
        name="pay", description="Pay.", args_schema=schema, func=lambda **kw: RAN.append(kw)
    )
    first = [{"amount": 5, "options": {}}, {"amount": 999}]
    again = [{"amount": 5, "note": None, "options": {"notify": notify}} for notify in (True, False)]
    replies = (Reply(calls=[("pay", json.dumps(one)) for one in each]) for each in (first, again))
    server.script(*replies, "Done.")
    checked = CheckedMiddleware({"pay": {"amount": small}})
    create_agent(ChatOpenAI(model="m", api_key="x"), [pay], middleware=[checked]).invoke(ASKED)
    assert sorted(RAN, key=len) == [first[0], again[1]]
