"""Backtracking from a step that passes the rules, but turns out to lead to a dead end."""

from typing import Annotated, Literal

import pytest
from pydantic import Field

from aot_chain import Accept, AoTRunnable, Refuse, Task
from tests.server import Reply, text_of

DOORS = {"hall": ["den", "yard"], "den": ["hall", "loft"], "loft": ["den"], "yard": ["gate"]}
Room = Literal["den", "hall", "loft", "yard", "gate"]


class House:
    def start(self, request):
        return "hall"

    def apply(self, room, step):
        return Accept(step) if step in DOORS[room] else Refuse("no door leads there")

    def done(self, room):
        return room == "gate"


@pytest.fixture
def walk(server, monkeypatch, run):
    """A function that runs a search with a model that ranks the rooms the same at every step."""
    monkeypatch.setenv("OLLAMA_HOST", server.url)

    def search(liked, rules=None):
        others = [{"token": room, "logprob": -1.0 - n} for n, room in enumerate(liked[1:])]
        server.script(Reply(tokens=[(liked[0], others), ('"\n', [])], then="stall"))
        task = Task("Get out.", step=Room, rules=rules or House())
        return run(AoTRunnable(task, "ollama:m", resume="steps"), "go")

    return search


def test_a_plan_that_cycles_is_abandoned_and_listed_steps_need_no_call(server, walk):
    result = walk(["den", "hall", "loft", "yard", "gate"])
    assert result.answer == ["yard", "gate"]
    assert all(text_of(request["messages"][-1]).endswith('. "') for request in server.requests)
    assert result.queries <= 7 < len(result.tree) / 2


def test_no_listed_step_is_tried_that_the_model_did_not_offer(walk):
    result = walk(["den", "hall", "loft", "yard"])
    assert result.status == "failed" and not any("gate" in node.label for node in result.tree)


def test_an_unlisted_step_is_followed_by_the_models_next_choice(server, walk):
    assert walk(["cellar", "gate", "yard"]).answer == ["yard", "gate"]
    assert not any("format" in request for request in server.requests)


@pytest.mark.parametrize(
    ("step", "prefill", "reply", "answer"),
    [
        (Room, '1. "', 'den"\n', "den"),
        (Annotated[str, Field(pattern="^[a-z]+$")], '1. "', 'den"\n', "den"),
        (int, "1. ", "7\n", 7),
        (float, "1. ", " -0.5\n", -0.5),
        (Literal["den", 7], "1.", " 7\n", 7),
    ],
)
def test_what_every_step_opens_with_is_prefilled(
    server, monkeypatch, run, step, prefill, reply, answer
):
    """Without the prefill, a small model writes unquoted words, and its alternatives are lost."""
    monkeypatch.setenv("OLLAMA_HOST", server.url)
    server.script(reply)
    task = Task("Go.", step=step, check=lambda steps, _: None, done=lambda steps, _: bool(steps))
    assert run(AoTRunnable(task, "ollama:m", resume="steps"), "go").answer == [answer]
    assert text_of(server.requests[-1]["messages"][-1]) == prefill


def test_the_first_return_to_an_earlier_state_is_allowed(server, monkeypatch, run):
    monkeypatch.setenv("OLLAMA_HOST", server.url)
    server.script(*(f'{room}"\n' for room in ("den", "hall", "yard", "gate")))
    task = Task("Fetch the key from the den, and go.", step=Room, rules=House())
    result = run(AoTRunnable(task, "ollama:m", resume="steps"), "go")
    assert result.answer == ["den", "hall", "yard", "gate"]


def test_listed_steps_that_the_model_wrote_elsewhere_are_ruled_out_with_no_call(
    server, monkeypatch, run
):
    """The model always prefers the first room, and only the next step in `due` passes."""
    monkeypatch.setenv("OLLAMA_HOST", server.url)
    stays = [f"{floor} {room}" for floor in ("up", "down") for room in ("a", "b", "c")]

    def reply(body):
        rooms = (" a", [{"token": " b", "logprob": -1.0}, {"token": " c", "logprob": -2.0}])
        floors = [("up", [{"token": "down", "logprob": -3.0}])]
        is_begun = not text_of(body["messages"][-1]).endswith('. "')
        return Reply(tokens=[*([] if is_begun else floors), rooms, ('"\n', [])], then="stall")

    server.script(reply)
    due = ["down c", "up c", "down b", "up b"]
    task = Task(
        "Go.",
        step=Literal[tuple(stays)],
        check=lambda steps, request: None if steps == due[: len(steps)] else "no",
        done=lambda steps, request: len(steps) == len(due),
    )
    result = run(AoTRunnable(task, "ollama:m", resume="steps"), "go")
    assert result.answer == due and result.queries == len(due) + 1
