"""The calls and tokens that step-by-step mode saves on the user's own server."""

import re

import pytest
from pydantic import BaseModel

from aot_chain import AoTRunnable, Budget, Task
from aot_chain.testing import record, replay
from tests.samples import FAMILY, MENU, dinners, menu
from tests.server import Reply, text_of

OPENING = '1. {"dish":'


class Stop(BaseModel):
    city: str
    hotel: str


@pytest.fixture(autouse=True)
def ollama(server, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", server.url)


def last_turns(server):
    return [text_of(request["messages"][-1]) for request in server.requests]


def token(text, **others):
    listed = [{"token": other, "logprob": logprob} for other, logprob in others.items()]
    return text, listed


def test_steps_that_pass_are_read_from_one_call(server, run):
    server.script(MENU.removeprefix(OPENING))
    result = run(AoTRunnable(dinners(), "ollama:m", resume="steps"), FAMILY)
    assert (result.status, result.queries, result.text.strip()) == ("solved", 1, MENU.strip())


@pytest.mark.parametrize(
    "rest", [menu("liver", "rice", start=2), menu("pie", start=3), "That is all.\n", '2. {"dish']
)
def test_reading_one_call_stops_at_anything_but_a_valid_next_step(server, run, rest):
    server.script(' "soup"}\n' + rest, ' "pie"}', ' "rice"}')
    result = run(AoTRunnable(dinners(), "ollama:m", resume="steps"), FAMILY)
    assert (result.queries, result.text.strip()) == (3, MENU.strip())
    assert last_turns(server)[1] == menu("soup") + '2. {"dish":'


def test_a_replay_of_several_steps_from_one_call_backtracks_as_the_live_search_did(
    server, run, tmp_path
):
    def reply(body):
        """Write all the remaining steps, and prefer soup on every day."""
        number, step = text_of(body["messages"][-1]).rsplit("\n", 1)[-1].split(".", 1)
        if not step.endswith(":"):
            return Reply(tokens=[token('"}')])
        others = {letter: -1.0 - rank for rank, letter in enumerate("abcdefghijklmnopqrs")}
        value = [token(' "'), token("soup", **others), token('"}')]
        tokens = list(value)
        for later in range(int(number) + 1, 4):
            tokens += [token(f'\n{later}. {{"dish":'), *value]
        return Reply(tokens=tokens)

    def check(steps, request):
        return "a dead end" if steps[2:] and steps[1].dish == "soup" else None

    server.script(reply)
    task = dinners(check=check)
    calls = tmp_path / "calls"
    live = run(AoTRunnable(task, record("ollama:m", calls), resume="steps"), FAMILY)
    assert [step["dish"] for step in live.answer] == ["soup", "a", "soup"]
    assert run(AoTRunnable(task, replay(calls), resume="steps"), FAMILY) == live


def traveller(body):
    """Reply as a model that prefers Rome to Oslo, and is less sure of the hotel than the city."""
    step = text_of(body["messages"][-1]).rsplit("\n", 1)[-1]
    tokens = [token(' "'), token("Rome", Oslo=-2.0), token('", "hotel": "')]
    tokens += [token("Ritz", Inn=-1.0, Lodge=-1.1), token('"}')]
    left = 5 if step.endswith(":") else 3 if "hotel" not in step else 1
    return Reply(tokens=tokens[-left:])


def trip(check, stops=1):
    task = Task("Travel.", step=Stop, check=check, done=lambda steps, _: len(steps) == stops)
    return AoTRunnable(task, "ollama:m", resume="steps")


@pytest.mark.parametrize(("reason", "second"), [("Rome is full", "Oslo"), ("that is full", "Inn")])
def test_the_value_that_a_reason_names_is_changed_first(server, run, reason, second):
    server.script(traveller)
    result = run(trip(lambda steps, _: reason if steps[-1].city == "Rome" else None), "go")
    assert result.answer == [{"city": "Oslo", "hotel": "Ritz"}]
    assert last_turns(server)[1].endswith(second)


def test_a_value_that_brings_the_same_reason_twice_is_changed_next(server, run):
    server.script(traveller)
    run(trip(lambda steps, _: "that is full" if steps[-1].city == "Rome" else None), "go")
    assert [turn.rsplit('"', 1)[1] for turn in last_turns(server)[1:]] == ["Inn", "Oslo"]


def test_a_fork_that_runs_to_its_token_limit_does_not_raise_the_limit(server, run):
    def reply(body):
        is_astray = re.search("(Inn|Lodge)$", text_of(body["messages"][-1]))
        return Reply(" of the" * 9, finish="length") if is_astray else traveller(body)

    server.script(reply)
    assert run(trip(lambda s, _: "no" if s[-1].city == "Rome" else None), "go").status == "solved"
    limits = [request["options"]["num_predict"] for request in server.requests]
    assert max(limits) == limits[0] == 128


def test_many_cancelled_streams_do_not_use_up_the_clients_connections(server, run):
    server.script(' "liver"}\n2. {"dish": "rice"}')
    budget = Budget(queries=120, seconds=60)
    result = run(AoTRunnable(dinners(), "ollama:m", resume="steps", budget=budget), FAMILY)
    assert (result.failure.code, result.queries) == ("out_of_queries", 120)
