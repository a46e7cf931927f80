import asyncio

import pytest
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

from aot_chain import CheckedMiddleware
from tests.agents.shop import ASKED, RAN, escalate, refund, small


@pytest.fixture(autouse=True)
def nothing_has_run():
    RAN.clear()


@pytest.fixture
def agent(server):
    def build(*more, checked=None, llm=None, **settings):
        llm = llm or ChatOpenAI(model="m", api_key="x", stream_usage=True)
        checked = CheckedMiddleware(**{"tools": {"refund": {"amount": small}}} | (checked or {}))
        return create_agent(llm, [refund, escalate], middleware=[checked, *more], **settings)

    return build


@pytest.fixture(params=["sync", "async"])
def stream(request):
    """Gives the last state, and all that was in the message stream."""

    async def collect(parts):
        return [part async for part in parts]

    def run(agent, given=ASKED, config=None):
        arguments = {"input": given, "config": config, "stream_mode": ["values", "messages"]}
        if request.param == "sync":
            parts = list(agent.stream(**arguments))
        else:
            parts = runner.run(collect(agent.astream(**arguments)))
        states = [data for mode, data in parts if mode == "values"]
        return states[-1], [data[0] for mode, data in parts if mode == "messages"]

    with asyncio.Runner() as runner:
        yield run
