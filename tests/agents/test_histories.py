"""A repaired turn is valid history, for servers that verify it as the providers do."""

import json
from hashlib import sha1

import pytest
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_openai import ChatOpenAI, custom_tool

from aot_chain import CheckedMiddleware, Replace
from tests.agents.shop import ASKED, RAN, pays
from tests.protocols import Anthropic, Responses
from tests.server import Reply, error

REPAIRS = {
    "one call passed": [pays(40, 999, text="Paying."), pays(50, orders="B")],
    "no call passed": [pays(999), pays(998), pays(50)],
    "no call is made": [pays(999, text="Paying."), Reply("That is too much.")],
}


def claude(*replies):
    """Signs each thinking block with the messages before it, and verifies the signatures."""
    remaining = list(replies)

    def sign(messages):
        return sha1(json.dumps(messages, sort_keys=True).encode()).hexdigest()

    def answer(body):
        messages = body["messages"]
        for index, message in enumerate(messages):
            blocks = message["content"] if isinstance(message["content"], list) else []
            signatures = [block["signature"] for block in blocks if block["type"] == "thinking"]
            if signatures != [sign(messages[:index])] * (message["role"] == "assistant"):
                return error(400, "Invalid `signature` in `thinking` block")
        reply = Anthropic.whole(remaining.pop(0) if remaining else Reply("Done."))
        thought = {"type": "thinking", "thinking": "Hm.", "signature": sign(messages)}
        reply["content"].insert(0, thought)
        return Reply(body=reply | {"id": f"msg_{len(messages)}_{len(remaining)}"})

    return answer


def stored_responses(*replies):
    """Stores each reply. Each call needs an output, and each reasoning item needs its call."""
    remaining, stored, ids_by_reply = list(replies), {None: []}, []

    def answer(body):
        items = [*stored[body.get("previous_response_id")], *body["input"]]
        kinds = ("function_call", "custom_tool_call")
        made = sorted((i["call_id"], i["type"]) for i in items if i.get("type") in kinds)
        outputs = [i for i in items if i.get("type", "").endswith("_output")]
        if made != sorted((i["call_id"], i["type"].removesuffix("_output")) for i in outputs):
            return error(400, "No tool output found for a call")
        ids = {item["id"] for item in items if "id" in item}
        if any(own & ids and not own <= ids for own in ids_by_reply):
            return error(400, "An item was provided without its required item")
        turn = len(stored)
        reply = remaining.pop(0) if remaining else Reply("Done.")
        output = [{"type": "reasoning", "id": f"rs_{turn}", "summary": []}]
        text = {"type": "output_text", "text": reply.text, "annotations": []}
        output += [Responses.message(text) | {"id": f"msg_{turn}"}] * bool(reply.text)
        for number, (name, arguments) in enumerate(reply.calls):
            call = {"id": f"fc_{turn}_{number}", "call_id": f"call_{turn}_{number}", "name": name}
            if arguments.startswith("{"):
                output.append(call | {"type": "function_call", "arguments": arguments})
            else:
                output.append(call | {"type": "custom_tool_call", "input": arguments})
        ids_by_reply.append({item["id"] for item in output})
        stored[f"resp_{turn}"] = [*items, *output]
        return Reply(body=Responses.response(id=f"resp_{turn}", status="completed", output=output))

    return answer


def converse(agent):
    """Run a turn and a later one, which sends the first as history."""
    messages = agent.invoke(ASKED)["messages"]
    return agent.invoke({"messages": [*messages, ("user", "Thanks")]})["messages"]


def amounts_in(replies):
    calls = [call for reply in replies for call in reply.calls]
    return sorted(n for _, text in calls if (n := json.loads(text)["amount"]) <= 100)


@pytest.mark.parametrize("version", ["v0", "v1"])
@pytest.mark.parametrize("case", REPAIRS)
def test_claude_accepts_the_thinking_of_a_repaired_turn(server, agent, case, version):
    server.script(claude(*REPAIRS[case]))
    settings = {"base_url": server.url, "output_version": version}
    llm = ChatAnthropic(model="claude-haiku-4-5", api_key="x", **settings)
    assert converse(agent(llm=llm))[-1].text == "Done."
    assert sorted(amount for _, amount in RAN) == amounts_in(REPAIRS[case])


@pytest.mark.parametrize("version", ["responses/v1", "v1"])
@pytest.mark.parametrize("is_chained", [True, False])
@pytest.mark.parametrize("case", REPAIRS)
def test_openai_accepts_the_items_of_a_repaired_turn(server, agent, case, is_chained, version):
    server.script(stored_responses(*REPAIRS[case]))
    settings = {"use_previous_response_id": is_chained, "output_version": version}
    llm = ChatOpenAI(model="m", api_key="x", use_responses_api=True, **settings)
    assert converse(agent(llm=llm))[-1].text == "Done."
    assert sorted(amount for _, amount in RAN) == amounts_in(REPAIRS[case])


def test_the_history_has_the_arguments_that_ran(server, agent):
    server.script(stored_responses(pays(999)))
    llm = ChatOpenAI(model="m", api_key="x", use_responses_api=True, use_previous_response_id=True)
    capped = {"refund": {"amount": lambda amount, state: Replace(min(amount, 100))}}
    agent(llm=llm, checked={"tools": capped}).invoke(ASKED)
    assert '"amount": 100' in str(server.requests[1]) and "999" not in str(server.requests[1])


@pytest.mark.parametrize("version", ["responses/v1", "v1"])
def test_a_custom_tool_is_checked_and_repaired(server, version):
    @custom_tool
    def run_sql(query: str) -> str:
        """Run a query."""
        RAN.append(query)
        return "3"

    def only_reads(query, state):
        return None if query.startswith("select") else "only read"

    queries = (["select 1", "drop table a"], ["select 2"])
    server.script(stored_responses(*(Reply(calls=[("run_sql", q) for q in qs]) for qs in queries)))
    llm = ChatOpenAI(model="m", api_key="x", use_responses_api=True, output_version=version)
    checked = CheckedMiddleware({"run_sql": {"__arg1": only_reads}})
    assert converse(create_agent(llm, [run_sql], middleware=[checked]))[-1].text == "Done."
    assert sorted(RAN) == ["select 1", "select 2"]
