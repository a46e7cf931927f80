"""The tools, the check and the replies that the tests of agents share."""

import datetime
import json

from langchain_core.tools import tool
from pydantic import BaseModel

from tests.server import Reply

RAN = []
ASKED = {"messages": [("user", "Refund A and B")]}


@tool
def refund(order: str, amount: int) -> str:
    """Pay an amount back."""
    RAN.append((order, amount))
    return "paid"


@tool
def escalate(order: str, at: datetime.datetime) -> str:
    """Hand an order to a person."""
    RAN.append((order, at))
    return "handed over"


class Summary(BaseModel):
    total: int


def small(amount, state):
    return None if amount <= 100 else f"{len(state['messages'])} messages, and the most is 100"


def pays(*amounts, text="", orders="AB"):
    arguments = ({"order": order, "amount": n} for order, n in zip(orders, amounts, strict=False))
    return Reply(text, calls=[("refund", json.dumps(one)) for one in arguments])
