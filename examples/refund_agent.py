"""An agent whose refunds are checked by code, and then approved by a person.

Set AOT_MODEL or OPENAI_API_KEY, and run:

    python examples/refund_agent.py "Refund the last order of ann@example.com"
    python examples/refund_agent.py --approve

It needs `langchain` and `langgraph-checkpoint-sqlite`. It writes agent.db and refunds.txt in the
current directory.
"""

import os
import sys
from pathlib import Path
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.tools import tool
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from aot_chain import CheckedMiddleware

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


def is_in_full(arguments: dict[str, Any], state: Any) -> str | None:
    """Return why a refund is refused, or None if it pays back the total of a known order."""
    if arguments["order"] not in ORDERS:
        return "there is no such order"
    if arguments["amount"] != ORDERS[arguments["order"]]["total"]:
        return "that is not its total"
    return None


middleware: list[Any] = [
    CheckedMiddleware(tools={"refund": is_in_full}),
    HumanInTheLoopMiddleware({"refund": True}),
]

if __name__ == "__main__":
    model = os.environ.get("AOT_MODEL", "openai:gpt-5.4-mini")
    argument = sys.argv[1]
    given: Any
    if argument in ("--approve", "--reject"):
        given = Command(resume={"decisions": [{"type": argument.removeprefix("--")}]})
    else:
        given = {"messages": [("user", argument)]}
    with SqliteSaver.from_conn_string("agent.db") as saver:
        agent = create_agent(
            model, [find_orders, refund], middleware=middleware, checkpointer=saver
        )
        state = agent.invoke(given, {"configurable": {"thread_id": "customer"}})
    reply = state["messages"][-1]
    if "__interrupt__" in state:
        print(f"Approve {reply.tool_calls[0]['args']}?")
    else:
        print(reply.text)
