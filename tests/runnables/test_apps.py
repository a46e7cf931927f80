"""Methods used inside LangChain and LangGraph apps: as nodes, as tools and in chains."""

import asyncio
import pickle
from typing import TypedDict

import pytest
from langchain.agents import create_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import ConfigurableField, RunnableParallel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from aot_chain import AoTOutputParser, AoTRunnable, CoTRunnable, Result, SearchEvent, Unsolved
from aot_chain.testing import ScriptedChatModel, record, replay
from tests.samples import ANSWER, DEAD, FAMILY, GAME, MENU, WIN, dinners
from tests.server import Reply

BAD = "2. 7 + 7: (14, 9, 4)\n"
KINDS = [
    "tried",
    "tried",
    "refused",
    "resumed",
    "backtracked",
    "tried",
    "tried",
    "tried",
    "finished",
]


def method_with_one_bad_line():
    return AoTRunnable("game24", ScriptedChatModel([DEAD + BAD, WIN]))


def graph(node, state=MessagesState, **options):
    return StateGraph(state).add_node("solve", node).add_edge(START, "solve").compile(**options)


def test_events_come_through_astream_events():
    async def events():
        return [
            e["data"]
            async for e in method_with_one_bad_line().astream_events(GAME)
            if e["name"] == "aot_chain.search"
        ]

    seen = asyncio.run(events())
    assert all(isinstance(event, SearchEvent) for event in seen)
    assert [event.kind for event in seen] == KINDS
    assert [(e.node, e.parent) for e in seen if e.kind == "tried"] == [
        (1, 0),
        (2, 1),
        (4, 0),
        (5, 4),
        (6, 5),
    ]
    assert seen[-1].detail == "solved"


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_graph_streams_events_and_only_kept_text(asynchronous):
    app, modes = graph(method_with_one_bad_line().as_node()), ["custom", "messages"]
    state = {"messages": [("user", GAME)]}

    async def parts():
        return [part async for part in app.astream(state, stream_mode=modes)]

    seen = asyncio.run(parts()) if asynchronous else list(app.stream(state, stream_mode=modes))
    text = "".join(data[0].text for mode, data in seen if mode == "messages")
    assert [data.kind for mode, data in seen if mode == "custom"] == KINDS
    assert text.startswith(DEAD + WIN) and text.count(DEAD) == 1


def test_a_result_survives_a_checkpoint():
    class State(TypedDict):
        family: dict
        menu: dict

    node = AoTRunnable(dinners(), ScriptedChatModel(MENU)).as_node("family", "menu")
    saver, thread = InMemorySaver(), {"configurable": {"thread_id": "1"}}
    fresh = graph(node, State, checkpointer=saver).invoke({"family": FAMILY}, thread)["menu"]
    stored = graph(node, State, checkpointer=saver).get_state(thread).values["menu"]
    assert Result.model_validate(stored) == Result.model_validate(fresh)
    assert stored["answer"][1] == {"dish": "pie"}

    app = graph(method_with_one_bad_line().as_node(), checkpointer=InMemorySaver())
    app.invoke({"messages": [("user", GAME)]}, thread)
    assert AoTOutputParser().invoke(app.get_state(thread).values["messages"][-1]).status == "solved"


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_tool_gives_an_agent_the_answer_and_the_result_as_an_artifact(asynchronous):
    class Agent(GenericFakeChatModel):
        def bind_tools(self, tools, **_):
            return self

    tool = AoTRunnable(dinners(name="plan"), ScriptedChatModel(MENU)).as_tool()
    calls = [
        {"name": "plan", "args": args, "id": str(n)} for n, args in enumerate([FAMILY, {"days": 1}])
    ]
    agent = create_agent(Agent(messages=iter([AIMessage("", tool_calls=calls), "Done."])), [tool])
    state = {"messages": [("user", "Feed us.")]}
    good, bad = (asyncio.run(agent.ainvoke(state)) if asynchronous else agent.invoke(state))[
        "messages"
    ][2:4]
    assert set(tool.args) == {"name", "days"}
    assert good.content == '[{"dish": "soup"}, {"dish": "pie"}, {"dish": "rice"}]'
    assert len(Result.model_validate(good.artifact).tree) == 4
    assert bad.status == "error" and "name: Field required" in bad.content


def test_a_failed_search_falls_back():
    first = AoTRunnable("game24", ScriptedChatModel(DEAD)) | AoTOutputParser()
    with pytest.raises(Unsolved) as raised:
        first.invoke(GAME)
    assert pickle.loads(pickle.dumps(raised.value)).result.text.startswith(DEAD)
    second = CoTRunnable("game24", ScriptedChatModel(ANSWER)) | AoTOutputParser()
    assert first.with_fallbacks([second]).invoke(GAME).method == "cot"


def test_fields_can_be_configured_for_a_call():
    llm = ScriptedChatModel(WIN)
    method = AoTRunnable("game24", llm).configurable_fields(shots=ConfigurableField("shots"))
    method.invoke(GAME)
    chunks = list(method.with_config(configurable={"shots": 1}, run_name="mine").stream(GAME))
    assert [len(messages) for messages in llm.requests] == [12, 4] and len(chunks) > 2


def test_a_method_composes_with_prompts_and_in_parallel():
    methods = {
        "aot": method_with_one_bad_line(),
        "cot": CoTRunnable("game24", ScriptedChatModel(ANSWER)),
    }
    prompt = ChatPromptTemplate([("system", "Play."), ("user", "Numbers: {numbers}")])
    chain = prompt | RunnableParallel({name: m | AoTOutputParser() for name, m in methods.items()})
    assert {result.status for result in chain.invoke({"numbers": GAME}).values()} == {"solved"}
    assert {"AoTRunnable", "CoTRunnable"} <= {
        node.name for node in chain.get_graph().nodes.values()
    }


def test_a_used_runnable_pickles(server):
    server.script(MENU)
    task = dinners()
    chain = AoTRunnable(task, "openai:m") | AoTOutputParser(task)
    assert chain.invoke(FAMILY).answer == pickle.loads(pickle.dumps(chain)).invoke(FAMILY).answer


def test_a_recorded_run_replays_with_no_model(server, run, tmp_path):
    server.script(
        Reply(DEAD + BAD, then="stall"),
        Reply("- 23 - 9: (14, 4) 18, 10, 56, 3.5\n- 2", then="drop"),
        WIN,
    )
    live = run(AoTRunnable("game24", record("openai:m", tmp_path / "calls.jsonl")), GAME)
    replayed = AoTRunnable("game24", replay(tmp_path / "calls.jsonl"))
    assert run(replayed, GAME) == run(replayed, GAME) == live
    assert len(server.requests) == 3
    with pytest.raises(LookupError, match="record it again"):
        run(replayed, "1 2 3 4")
