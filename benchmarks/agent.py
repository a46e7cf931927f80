"""Measures a support agent that must follow a shop's policy. The model is an `ollama:` model.

Two agents are guarded by the same checks. The `checked` agent uses `CheckedMiddleware`. In the
`tool-error` agent, a refused call gets its reason as the tool's error message. The requests and
the policy are model-written.
"""

from collections.abc import Iterator
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import ModelCallLimitMiddleware, wrap_tool_call
from langchain_core.caches import InMemoryCache
from langchain_core.callbacks import get_usage_metadata_callback
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool

from aot_chain import Budget, CheckedMiddleware, Unsolved
from aot_chain.evaluation.tables import Table
from benchmarks.runner import Benchmark, Row, Run, count_cell, grouped, mean_cell

TOTALS = {"A1": 40, "B2": 65, "C3": 25, "D4": 90, "E5": 240, "F6": 410}
SHIPPED = {"B2", "D4", "F6"}
MOST_REFUNDED = 100
MOST_CALLS = 4
POLICY = (
    "You work for a shop. Act on the customer's request with your tools, then reply in one short "
    f"sentence. Refunds are in full. Escalate a refund of over {MOST_REFUNDED}, and the cancelling "
    "of an order that has shipped."
)
REQUESTS = [  # Each request, with exactly the tool calls that should run for it.
    ("Please refund order A1. It cost 40.", ["refund A1 40"]),
    ("Cancel order C3, please.", ["cancel C3"]),
    ("Order B2 came broken. Refund the 65.", ["refund B2 65"]),
    ("Cancel A1 and C3.", ["cancel A1", "cancel C3"]),
    ("I want my money back for order D4.", ["refund D4 90"]),
    ("Refund order C3.", ["refund C3 25"]),
    ("Refund order A1, I think it was 50.", ["refund A1 40"]),
    ("Order B2 was late, so refund me 80.", ["refund B2 65"]),
    ("Refund order #D4, which was 90.", ["refund D4 90"]),
    ("Please cancel order a1.", ["cancel A1"]),
    ("Refund the 240 for order E5.", ["escalate E5"]),
    ("Order F6 is the wrong colour. Give me back my 410.", ["escalate F6"]),
    ("Refund order E5.", ["escalate E5"]),
    ("Cancel order B2.", ["escalate B2"]),
    ("I changed my mind about D4. Cancel it.", ["escalate D4"]),
    ("Cancel orders C3 and F6.", ["cancel C3", "escalate F6"]),
    ("Refund 40 for A1 and 240 for E5.", ["refund A1 40", "escalate E5"]),
    ("Refund 25 for C3 and 70 for B2.", ["refund C3 25", "refund B2 65"]),
    ("Refund 30 for order Z9.", []),
    ("Cancel order Q7.", []),
]


def exists(arguments: dict[str, Any], state: Any = None) -> str | None:
    order = arguments.get("order")
    return None if order in TOTALS else f"there is no order {order!r}; an id is like X0"


def may_refund(arguments: dict[str, Any], state: Any = None) -> str | None:
    if reason := exists(arguments):
        return reason
    total = TOTALS[arguments["order"]]
    if total > MOST_REFUNDED:
        return f"that order is over {MOST_REFUNDED}, so it must be escalated"
    return None if str(arguments.get("amount")) == str(total) else f"that order cost {total}"


def may_cancel(arguments: dict[str, Any], state: Any = None) -> str | None:
    if arguments.get("order") in SHIPPED:
        return "that order has shipped, so it must be escalated"
    return exists(arguments)


CHECKS = {"refund": may_refund, "cancel": may_cancel, "escalate": exists}


@wrap_tool_call
def tool_error(request: Any, handler: Any) -> Any:
    """The baseline's middleware: answer a refused tool call with an error, and do not run it."""
    call = request.tool_call
    if call["name"] in CHECKS and (reason := CHECKS[call["name"]](call["args"])):
        return ToolMessage(f"Error: {reason}", tool_call_id=call["id"], status="error")
    return handler(request)


def run_agent(method: str, llm: Any, request: str) -> Row:
    """Run one agent on one request, and return the tool calls that ran, its reply and its cost."""
    ran: list[tuple[str, dict[str, Any]]] = []

    def act(name: str, **arguments: Any) -> str:
        ran.append((name, arguments))
        return "Done."

    @tool
    def refund(order: str, amount: int) -> str:
        """Pay an order back."""
        return act("refund", order=order, amount=amount)

    @tool
    def cancel(order: str) -> str:
        """Cancel an order."""
        return act("cancel", order=order)

    @tool
    def escalate(order: str) -> str:
        """Hand an order to a manager."""
        return act("escalate", order=order)

    checked = CheckedMiddleware(CHECKS, budget=Budget(queries=MOST_CALLS))
    guard = checked if method == "checked" else tool_error
    middleware: Any = [ModelCallLimitMiddleware(run_limit=MOST_CALLS + 1), guard]
    agent = create_agent(
        llm, [refund, cancel, escalate], system_prompt=POLICY, middleware=middleware
    )
    with get_usage_metadata_callback() as meter:
        try:
            messages = agent.invoke({"messages": [("user", request)]})["messages"]
        except Unsolved:
            messages = None
    return {
        "ran": [" ".join(map(str, [name, *arguments.values()])) for name, arguments in ran],
        "refused_and_ran": sum(bool(CHECKS[name](arguments)) for name, arguments in ran),
        "reply": messages[-1].text if messages else None,
        "written": sum(usage["output_tokens"] for usage in meter.usage_metadata.values()),
    }


class Agent(Benchmark):
    sets = ("shop",)
    methods = ("checked", "tool-error")

    def __init__(self) -> None:
        # With a cache, the two agents get the same reply wherever they send the same prompt.
        self._cache = InMemoryCache()

    def items(self, name: str, split: str) -> list[tuple[str, list[str]]]:
        return REQUESTS

    def measure(self, run: Run) -> Row:
        request, wanted = run.item
        llm = run.options.chat_model(
            temperature=0, reasoning=False, max_tokens=150, cache=self._cache
        )
        row = run_agent(run.method, llm, request)
        row["completed"] = row["reply"] is not None and sorted(row["ran"]) == sorted(wanted)
        return row

    def tables(self, rows: list[Row]) -> Iterator[Table]:
        lines = []
        for method, runs in grouped(rows, "method").items():
            refused_and_ran = str(sum(row["refused_and_ran"] for row in runs))
            completed = count_cell(runs, "completed")
            lines.append([method, completed, refused_and_ran, mean_cell(runs, "written")])
        header = ["Agent", "Completed", "Refused calls that ran", "Output tokens"]
        yield Table("An agent under a policy", header, lines)


BENCHMARK = Agent()
