"""Tools from a real MCP server, through `langchain-mcp-adapters`. The model is scripted."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langchain_mcp_adapters.client import MultiServerMCPClient
from langchain_openai import ChatOpenAI

from aot_chain import AoTOutputParser, CheckedMiddleware, Task
from tests.samples import listed, scripted
from tests.server import Reply


@pytest.fixture(scope="module")
def tools():
    command = [sys.executable, Path(__file__).with_name("mcp_server.py")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = f"http://127.0.0.1:{process.stdout.readline().strip()}/mcp"
            client = MultiServerMCPClient({"trips": {"url": url, "transport": "streamable_http"}})
            yield asyncio.run(client.get_tools())
        finally:
            process.kill()


def trip(town, then):
    return {"leg": {"town": town, "then": [then]}, "at": "2031-03-04T10:00:00"}


def test_only_the_checked_call_reaches_the_server(server, tools):
    tries = [trip("Ely", 42), trip("Atlantis", {"town": "Rye"}), trip("Ely", {"town": "Rye"})]
    calls = [*(("book", json.dumps(one)) for one in tries), ("bookings", "{}")]
    server.script(*(Reply(calls=[call]) for call in calls), "Done.")
    checks = {"leg.town": lambda town, state: "it has sunk" if town == "Atlantis" else None}
    llm, checked = ChatOpenAI(model="m", api_key="x"), CheckedMiddleware({"book": checks})
    agent = create_agent(llm, tools, middleware=[checked])
    state = asyncio.run(agent.ainvoke({"messages": [("user", "Book it")]}))
    assert state["messages"][-2].text == "Ely at 2031-03-04 10:00:00"
    assert "leg.then[0]: 42" in server.said(1) and "it has sunk" in server.said(2)


def test_a_plan_runs_a_read_only_tool_on_the_server(tools):
    task = Task.from_tools("Go.", tools, read_only=["bookings"])
    calls = [
        {"name": "bookings", "args": {}},
        {"name": "book", "args": trip("Hull", {"town": "Rye"})},
    ]
    chain = scripted(task, listed(json.dumps(calls[0])), listed(json.dumps(calls[1]), start=2))
    result = (chain | AoTOutputParser(task)).invoke("go")
    assert [call["name"] for call in result.answer] == ["bookings", "book"]
    assert len(result.observations) == 1
