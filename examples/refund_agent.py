"""An agent that plans a refund, and waits for a person. Set AOT_MODEL or OPENAI_API_KEY.

    python examples/refund_agent.py "Refund the last order of ann@example.com"
    python examples/refund_agent.py --approve

It needs `langchain` and `langgraph-checkpoint-sqlite`, and writes agent.db and refunds.txt here.
"""

import os
import sys
from pathlib import Path
from typing import Any

from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import AgentMiddleware, hook_config
from langchain.chat_models import init_chat_model
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command, interrupt

from aot_chain import AoTOutputParser, AoTRunnable, Task

ORDERS = {"A-17": {"email": "ann@example.com", "total": 40}}


@tool
def find_orders(email: str) -> dict[str, Any]:
    """A customer's orders, by their ids."""
    return {name: order for name, order in ORDERS.items() if order["email"] == email}


@tool
def refund(order: str, amount: int) -> str:
    """Pay an amount back."""
    with Path("refunds.txt").open("a") as ledger:
        print(order, amount, file=ledger)
    return f"{amount} was paid back"


def check(calls: list[Any], request: Any) -> str | None:
    name, args = calls[-1]["name"], calls[-1]["args"]
    if name != "refund":
        return None
    if args["order"] not in ORDERS:
        return "there is no such order"
    return None if args["amount"] == ORDERS[args["order"]]["total"] else "that is not its total"


task = Task.from_tools(
    "Find the customer's order, and refund it in full.",
    [find_orders, refund],
    read_only=[find_orders],
    check=check,
    done=lambda calls, request: calls[-1]["name"] == "refund",
)


class CheckedRefunds(AgentMiddleware):
    """Plans in one node and asks in the next, so that a resume does not plan again."""

    def wrap_model_call(self, request: Any, handler: Any) -> Any:
        if isinstance(request.messages[-1], ToolMessage):
            return handler(request.override(tools=[]))  # It only tells the customer.
        planner = AoTRunnable(task, request.model) | AoTOutputParser(task, strict=False)
        result = planner.invoke(request.messages)
        if result.failure:
            return AIMessage(f"I cannot refund that: {result.failure.message}")
        return AIMessage("", tool_calls=[c for c in result.answer if c["name"] == "refund"])

    @hook_config(can_jump_to=["end"])
    def after_model(self, state: AgentState, runtime: Any) -> dict[str, Any] | None:
        calls = getattr(state["messages"][-1], "tool_calls", [])
        if not calls or interrupt([call["args"] for call in calls]):
            return None
        replies = [ToolMessage("Not approved.", tool_call_id=call["id"]) for call in calls]
        return {"messages": replies, "jump_to": "end"}


if __name__ == "__main__":
    model = init_chat_model(os.environ.get("AOT_MODEL", "openai:gpt-5.4-mini"))
    thread: RunnableConfig = {"configurable": {"thread_id": "customer"}}
    answers = {"--approve": True, "--refuse": False}
    words = sys.argv[1]
    given: Any = (
        Command(resume=answers[words]) if words in answers else {"messages": [("user", words)]}
    )
    with SqliteSaver.from_conn_string("agent.db") as saver:
        agent = create_agent(model, [refund], middleware=[CheckedRefunds()], checkpointer=saver)
        state = agent.invoke(given, thread)
    waiting = state.get("__interrupt__")
    print(f"Approve {waiting[0].value}?" if waiting else state["messages"][-1].text)
