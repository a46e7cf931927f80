"""With no refusal, an agent behaves as it does without us. With one, each good call runs once."""

import asyncio
import json
import random
import re

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import PIIMiddleware
from langchain_anthropic import ChatAnthropic
from langchain_openai import ChatOpenAI

from aot_chain import Budget, CheckedMiddleware, Unsolved
from tests.agents.shop import ASKED, RAN, pays, refund, small
from tests.server import Reply

pytestmark = pytest.mark.filterwarnings("ignore:.*stream_events.*is deprecated")
MODES = ["invoke", "ainvoke", "stream", "astream", "events", "aevents"]
QUERIES = 3
_VOLATILE = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|'timestamp': \d+")


@pytest.fixture(scope="module")
def runner():
    with asyncio.Runner() as running:
        yield running


async def _collect(parts):
    return [part async for part in (await parts if asyncio.iscoroutine(parts) else parts)]


def outcome(agent, mode, runner):
    """Return the final messages, and each item of the message stream with its metadata."""
    if mode.endswith("invoke"):
        state = agent.invoke(ASKED) if mode == "invoke" else runner.run(agent.ainvoke(ASKED))
        return state["messages"], []
    if mode.endswith("stream"):
        parts = getattr(agent, mode)(ASKED, stream_mode=["values", "messages"])
        parts = list(parts) if mode == "stream" else runner.run(_collect(parts))
    else:
        start = agent.stream_events if mode == "events" else agent.astream_events
        events = start(ASKED, version="v3")
        events = list(events) if mode == "events" else runner.run(_collect(events))
        parts = [(event["method"], event["params"]["data"]) for event in events]
    states = [data for kind, data in parts if kind == "values"]
    return states[-1]["messages"], [data for kind, data in parts if kind == "messages"]


def model(server, rng):
    tags = rng.choice([[], ["final"], ["final"], ["nostream"]])
    if rng.random() < 0.7:
        return ChatOpenAI(model="m", api_key="x", stream_usage=True, tags=tags)
    return ChatAnthropic(model="claude-haiku-4-5", api_key="x", base_url=server.url, tags=tags)


def checked():
    return CheckedMiddleware({"refund": {"amount": small}}, budget=Budget(queries=QUERIES))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("seed", range(8))
def test_with_no_refusal_the_messages_and_the_stream_are_the_same(server, runner, seed, mode):
    rng = random.Random(f"{seed} {mode}")
    llm = model(server, rng)
    texts = ["", "One moment, please.", "Write to pat@example.com now."]
    turns = [pays(*rng.choices([5, 40], k=rng.randint(1, 2)), text=rng.choice(texts)) for _ in "ab"]
    replies = [*turns[: rng.randint(0, 2)], rng.choice(texts[1:])]
    others = [PIIMiddleware("email", apply_to_output=True)] * rng.randint(0, 1)
    seen = []
    for middleware in (others, [checked(), *others][:: rng.choice([1, -1])]):
        server.script(*replies)
        agent = create_agent(llm, [refund], middleware=middleware)
        messages, streamed = outcome(agent, mode, runner)
        of_the_model = [item for item in streamed if item[1]["langgraph_node"] != "tools"]
        seen.append(_VOLATILE.sub("", repr([messages, of_the_model, server.requests])))
    assert seen[0] == seen[1]


def random_turn(rng, can_break_json):
    """Return a model's replies, and the calls that must run, or None if the turn must fail."""
    replies, passed = [], []
    for _ in range(QUERIES):
        restated = rng.sample(passed, rng.randint(0, len(passed)))
        calls = [{"amount": rng.choice([n, str(n)]), "order": order} for order, n in restated]
        # An equal call beyond those is a new one only if every earlier one has been restated.
        order = rng.choice("AB") if len(restated) == len(passed) else f"C{len(replies)}"
        for _ in range(rng.randint(0, 2)):
            calls.append({"order": order, "amount": rng.choice([5, 40])})
            passed.append((order, calls[-1]["amount"]))
        texts = [json.dumps(call) for call in calls]
        rng.shuffle(texts)
        faults = ["none", "refused", "cut off", *["joined"] * can_break_json]
        fault = rng.choice(faults if replies else faults[1:])
        cut = '{"order": "Z", "amount": 9' + "}" * (not can_break_json)
        texts += {
            "none": [],
            "refused": ['{"order": "Z", "amount": 999}'],
            "cut off": [cut],
            "joined": ['{"order": "Z", "amount": 1}{"order": "Z", "amount": 2}'],
        }[fault]
        text = rng.choice(["", "Paying now."]) if texts else "There is no more to pay."
        finish = "length" if fault == "cut off" else "stop"
        replies.append(Reply(text, finish, calls=[("refund", arguments) for arguments in texts]))
        if fault == "none":
            return replies, passed
    return replies, None


def calls_in(streamed):
    """Return the tool calls that a front end would read from a stream, which must be complete."""
    calls, open_runs = [], set()
    for payload, metadata in streamed:
        if not isinstance(payload, dict):
            calls += getattr(payload, "tool_calls", [])
        elif payload["event"] == "content-block-finish" and "args" in payload["content"]:
            calls.append(payload["content"])
        elif payload["event"] in ("message-start", "message-finish"):
            open_runs ^= {metadata["run_id"]}
    assert not open_runs
    return [(call["args"]["order"], int(call["args"]["amount"])) for call in calls]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("seed", range(20))
def test_with_a_refusal_each_call_that_passed_runs_once(server, runner, seed, mode):
    rng = random.Random(f"{seed} {mode}")
    llm = model(server, rng)
    # Claude's server parses the arguments of a reply that is not streamed.
    can_break_json = isinstance(llm, ChatOpenAI) or not mode.endswith("invoke")
    replies, passed = random_turn(rng, can_break_json)
    server.script(*replies, "Done.")
    agent = create_agent(llm, [refund], middleware=[checked()])
    if passed is None:
        with pytest.raises(Unsolved):
            outcome(agent, mode, runner)
        assert not RAN
        return
    messages, streamed = outcome(agent, mode, runner)
    assert sorted(RAN) == sorted(passed) and "'Z'" not in repr([messages, streamed])
    assert len({call["id"] for call in messages[1].tool_calls}) == len(passed)
    if streamed:
        assert sorted(calls_in(streamed)) == sorted(passed)
        of_the_model = [about for _, about in streamed if about["langgraph_node"] == "model"]
        assert llm.tags != ["final"] or all(about["tags"] == ["final"] for about in of_the_model)
