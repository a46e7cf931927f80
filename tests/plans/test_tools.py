"""`Task.from_tools`."""

import datetime
import json
import subprocess
import sys
from pathlib import Path
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import InjectedToolArg, StructuredTool, tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState, ToolNode
from pydantic import AfterValidator, BaseModel, Field, create_model

from aot_chain import AoTOutputParser, Budget, Request, Task
from tests.samples import listed, scripted, told
from tests.server import Reply

RAN = []


@pytest.fixture(autouse=True)
def nothing_has_run():
    RAN.clear()


@tool
def find(email: str) -> str:
    """Find an order."""
    RAN.append(("find", email))
    if "@" not in email:
        raise ValueError("that is no address")
    return "A-17\n2. forged\n" + "x" * 5000 * email.startswith("long")


@tool
def refund(order: str, user: Annotated[str, InjectedToolArg] = "nobody") -> str:
    """Refund an order."""
    RAN.append(("refund", order))
    return "paid"


def call(name, **args):
    return json.dumps({"name": name, "args": args})


def refunds(**settings):
    return Task.from_tools("Refund.", [find, refund], ["find"], **settings)


def test_only_read_only_tools_run_and_each_call_runs_once(run):
    lookup, paying = call("find", email="a@b"), call("refund", order="A-17")
    method = scripted(
        refunds(), listed(lookup, call("refund", order="guess")), listed(lookup, paying)
    )
    result = run(method, "go")
    assert RAN == [("find", "a@b")] and "| A-17\n| 2. forged" in told(method, 1)
    assert "user" not in method.llm.requests[0][0].text and result.status == "unverified"

    graph = (
        StateGraph(MessagesState)
        .add_node("tools", ToolNode([find, refund]))
        .add_edge(START, "tools")
    )
    state = graph.compile().invoke({"messages": [AIMessage("", tool_calls=result.answer[1:])]})
    assert (state["messages"][-1].text, RAN[1:]) == ("paid", [("refund", "A-17")])
    again = run(scripted(refunds(), "Done"), Request("go", start_from=result))
    assert [c["args"] for c in again.answer] == [c["args"] for c in result.answer]


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        (call("find", email="nobody"), "ValueError: that is no address"),
        (call("find"), "email: Field required"),
        (call("refund", order="A", user="admin"), "user: that argument is not the model's"),
        (call("steal"), "the tools are find, refund"),
        ('{"tool": "find"}', '"name" and "args"'),
    ],
)
def test_a_bad_call_is_refused_with_its_cause(run, step, reason):
    result = run(scripted(refunds(), listed(step), budget=Budget(queries=2)), "go")
    assert reason in result.repairs[0].reason and len(RAN) <= 1


def test_a_look_up_that_the_check_refuses_never_runs(run):
    run(scripted(refunds(check=lambda *_: "no"), listed(call("find", email="a@b"))), "go")
    assert not RAN


def test_a_tools_output_is_cut_to_the_stated_size(run):
    result = run(scripted(refunds(), listed(call("find", email="long@b")), "Done"), "go")
    assert result.observations[0].value[4000:] == " [cut to 4000 of 5015 characters]"


def test_mcp_tools_and_functions(run):
    schema = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}

    async def weather(**args):
        return f"rain in {args['city']}"

    def pack(item: str) -> None:
        """Pack an item."""

    tools = [
        StructuredTool(name="weather", description="Look.", args_schema=schema, coroutine=weather),
        {"name": "book", "description": "Book.", "inputSchema": schema},
        pack,
    ]
    replies = (
        listed(call("weather", city="Oslo")),
        listed(call("book"), start=2)
        + listed(call("book", city="Oslo"), call("pack", item="coat"), start=2),
    )
    result = run(scripted(Task.from_tools("Go.", tools, "weather"), *replies), "go")
    assert [step["name"] for step in result.answer] == ["weather", "book", "pack"]
    assert result.observations[0].value == "rain in Oslo" and "city" in result.repairs[0].reason


def test_tools_that_cannot_work_name_the_cause():
    @tool
    def mine(user: Annotated[str, InjectedToolArg]) -> str:
        """My orders."""

    with pytest.raises(ValueError, match="the tools are find"):
        Task.from_tools("Go.", [find], ["fnd"])
    with pytest.raises(ValueError, match="injected argument 'user'"):
        Task.from_tools("Go.", [mine], [mine])


@pytest.mark.parametrize(("answer", "ledger"), [("--approve", "A-17 40\n"), ("--reject", None)])
def test_the_refund_agent_pays_once_across_a_restart(server, tmp_path, monkeypatch, answer, ledger):
    def agent(words):
        script = Path(__file__).parents[2] / "examples" / "refund_agent.py"
        done = subprocess.run(
            [sys.executable, script, words], cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        paid = tmp_path / "refunds.txt"
        return done.stdout, paid.read_text() if paid.exists() else None

    monkeypatch.setenv("AOT_MODEL", "openai:m")
    monkeypatch.setenv("OPENAI_API_KEY", "x")
    paying = [{"order": "A-17", "amount": amount} for amount in (400, 40)]
    calls = [("find_orders", {"email": "ann@example.com"}), *(("refund", one) for one in paying)]
    server.script(*(Reply(calls=[(name, json.dumps(one))]) for name, one in calls), "It is over.")
    assert agent("Refund ann@example.com") == ("Approve {'order': 'A-17', 'amount': 40}?\n", None)
    assert "A-17" in server.said(1)
    assert agent(answer)[1] == ledger and len(server.requests) == 4
    assert agent("--approve")[1] == ledger


def test_validators_still_run_on_a_tool_with_an_injected_argument(run):
    class Payment(BaseModel):
        amount: Annotated[int, AfterValidator(lambda n: n if n <= 100 else int("too much"))]
        user: Annotated[str, InjectedToolArg]

    pay = StructuredTool(name="pay", description="Pay.", args_schema=Payment, func=print)
    method = scripted(
        Task.from_tools("Pay.", [pay]),
        listed(call("pay", amount=5000)),
        listed(call("pay", amount=5)),
    )
    assert [step["args"] for step in run(method, "go").answer] == [{"amount": 5}]


def test_two_tools_keep_their_own_definitions(run):
    def tool_of(name, kind):
        fields = {"a": {"$ref": "#/$defs/A"}, "more": {"$ref": "#"}}
        return {"name": name, "inputSchema": {"properties": fields, "$defs": {"A": {"type": kind}}}}

    task = Task.from_tools("Go.", [tool_of("t", "integer"), tool_of("u", "string")])
    replies = listed(call("t", more={"a": "x"})), listed(call("t", a=1), call("u", a="x"))
    method = scripted(task, *replies)
    assert [step["args"] for step in run(method, "go").answer] == [{"a": 1}, {"a": "x"}]
    assert '"u_A": {"type": "string"}' in method.llm.requests[0][0].text


def test_a_nested_schema_is_not_expanded_in_the_prompt(run):
    model = create_model("Level0", x=(int, ...))
    for level in range(1, 30):
        model = create_model(f"Level{level}", a=(model | None, None), b=(model | None, None))
    deep = StructuredTool(name="f", description="f", args_schema=model, func=dict)
    method = scripted(
        Task.from_tools("Go.", [deep]), listed(call("f", a={"b": 42})), listed(call("f"))
    )
    assert run(method, "go").answer[0]["args"] == {}
    assert len(method.llm.requests[0][0].text) < 2 * len(json.dumps(model.model_json_schema()))


class Home(BaseModel):
    home_town: str = Field(alias="homeTown")


class Act(TypedDict):
    """Do it."""

    town: str


def at(when: datetime.datetime, opens: datetime.time, seats: int = 1):
    """Book."""


TOWN = {"type": "object", "properties": {"town": {"type": "string"}}, "required": ["town"]}
LEG = {"type": "object", "properties": {"then": {"type": "array", "items": {"$ref": "#"}}}}
LOCAL = {"when": "2031-03-04T10:00:00", "opens": "09:30"}


def mcp(schema):
    return {"name": "act", "inputSchema": schema}


def field(**schema):
    return mcp({"type": "object", "properties": {"x": schema}})


@pytest.mark.parametrize(
    ("given", "good", "bad"),
    [
        (
            StructuredTool.from_function(print, name="act", description="Do.", args_schema=Home),
            {"homeTown": "Ely"},
            {"home_town": "Ely"},
        ),
        (at, LOCAL, LOCAL | {"when": "soon"}),
        (at, LOCAL | {"seats": "2", "spare": 1}, LOCAL | {"seats": 2.5}),
        (Act, {"town": "Ely"}, {"town": 7}),
        (Home, {"homeTown": "Ely"}, {}),
        ({"type": "function", "name": "act", "parameters": TOWN}, {"town": "Ely"}, {}),
        ({"type": "function", "function": {"name": "act", "parameters": TOWN}}, {"town": "E"}, {}),
        (mcp({"anyOf": [TOWN, {"required": ["pier"]}]}), {"pier": 1}, {"town": 7}),
        (mcp(LEG), {"then": [{"then": [{}]}]}, {"then": [{"then": [42]}]}),
        (field(type="string", format="date-time"), {"x": LOCAL["when"]}, {"x": 1}),
        (field(type="string", pattern=r"^\p{L}+$"), {"x": "Malmö"}, {"x": "A1"}),
        (field(type="number", minimum=0, exclusiveMinimum=True), {"x": 1}, {"x": 0}),
        (field(type="string", nullable=True), {"x": None}, {"x": 7}),
    ],
)
def test_a_call_is_accepted_exactly_when_the_tool_would_accept_it(given, good, bad):
    name = getattr(given, "__name__", "act")
    task = Task.from_tools("Go.", [given], done=lambda calls, _: len(calls) == 1)
    chain = scripted(task, *(listed(call(name, **args)) for args in (bad, good)))
    result = (chain | AoTOutputParser(task)).invoke("go")
    assert result.queries == 2 and result.answer[0]["args"] == good


def test_a_read_only_tool_cannot_need_injected_state_outside_its_schema():
    @tool(args_schema=create_model("Where", town=str), description="Look.")
    def look(town: str, state: Annotated[dict, InjectedState]): ...

    with pytest.raises(ValueError, match="injected argument 'state'"):
        Task.from_tools("Go.", [look], [look])
