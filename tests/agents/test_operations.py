"""What a refused call leaves behind, `exit_behavior`, and agents on a scripted model."""

import logging

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import after_model
from langchain.agents.structured_output import ToolStrategy
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler

from aot_chain import AoTOutputParser, Budget, CheckedMiddleware, Unsolved
from aot_chain.testing import ScriptedChatModel
from tests.agents.shop import ASKED, RAN, Summary, pays, refund, small
from tests.outputs.test_operations import errors_in


def calls(name, **arguments):
    return AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": None}])


def test_a_scripted_model_makes_tool_calls(stream):
    replies = [calls("refund", order="A", amount=n) for n in (999, 40, 40)]
    llm = ScriptedChatModel([*replies, "All paid."])
    agent = create_agent(
        llm, [refund], middleware=[CheckedMiddleware({"refund": {"amount": small}})]
    )
    state, _ = stream(agent)
    assert RAN == [("A", 40)] * 2 and state["messages"][-1].text == "All paid."
    assert "the most is 100" in llm.requests[1][-1].text


def test_a_refusal_leaves_an_event_a_log_record_and_metadata(server, agent, caplog):
    class Events(BaseCallbackHandler):
        seen = []

        def on_custom_event(self, name, data, **_):
            self.seen.append(data)

    server.script(pays(999), pays(40), "Done.")
    config = {"callbacks": [Events(), tracer := RunCollectorCallbackHandler()]}
    with caplog.at_level(logging.INFO, "aot_chain"):
        parts = list(agent().stream(ASKED, config, stream_mode=["custom", "values"]))
    (event,) = [data for mode, data in parts if mode == "custom"]
    assert (event.kind, event.label, [event]) == ("refused", "refund.amount", Events.seen)
    assert caplog.messages == ["An agent's call was refused: refund.amount."]
    result = AoTOutputParser().invoke(parts[-1][1]["messages"][1])
    (repair,) = result.repairs
    assert (repair.line, repair.reason, result.queries) == ("refund.amount", event.detail, 2)
    assert "the most is 100" in event.detail and not errors_in(tracer.traced_runs)


ENDS = {"budget": Budget(queries=2), "exit_behavior": "end"}


def test_a_turn_that_stays_refused_can_end_with_a_message(server, agent, stream):
    server.script(pays(40, 999, text="Paying."))
    state, streamed = stream(agent(checked=ENDS))
    _, last = state["messages"]
    assert "could not complete" in last.text and streamed[-1].text == last.text
    assert not RAN and not last.tool_calls and "': 999" not in str([state, streamed])
    assert AoTOutputParser(strict=False).invoke(last).failure.code == "out_of_queries"


def test_an_agent_with_only_a_structured_response_ends_too():
    def build(*others):
        llm = ScriptedChatModel(calls("Summary", total=999))
        middleware = [CheckedMiddleware(output={"total": small}, **ENDS), *others]
        return llm, create_agent(llm, middleware=middleware, response_format=ToolStrategy(Summary))

    llm, agent = build()
    assert agent.invoke(ASKED)["structured_response"] is None and len(llm.requests) == 2
    llm, agent = build(after_model(lambda state, runtime: None))
    with pytest.raises(Unsolved):
        agent.invoke(ASKED)
    assert len(llm.requests) == 2


def test_an_unknown_exit_behavior_is_an_error():
    with pytest.raises(ValueError, match="exit_behavior"):
        CheckedMiddleware(exit_behavior="continue")
