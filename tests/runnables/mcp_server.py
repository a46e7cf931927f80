"""A real MCP server. It prints its port, and serves on loopback until it is stopped."""

import datetime
import socket

import uvicorn
from mcp.server.fastmcp import FastMCP
from pydantic import BaseModel

app, booked = FastMCP("trips"), []


class Leg(BaseModel):
    town: str
    then: list["Leg"] = []


@app.tool()
def book(leg: Leg, at: datetime.datetime) -> str:
    """Book a trip."""
    booked.append(f"{leg.town} at {at}")
    return "booked"


@app.tool()
def bookings() -> str:
    """All that is booked."""
    return "; ".join(booked)


if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(app.streamable_http_app(), log_level="error")).run([listener])
