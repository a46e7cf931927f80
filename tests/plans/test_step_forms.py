"""Step-by-step mode with each format of step: unions, tool calls, numbers and plain text."""

import json
from enum import Enum
from typing import Annotated, Literal

import pytest
from pydantic import AliasChoices, BaseModel, Field

from aot_chain import AoTRunnable, Task, ToTRunnable
from aot_chain.testing import ScriptedChatModel
from tests.samples import scripted
from tests.server import Reply, text_of


class Go(BaseModel):
    action: Literal["go"] = "go"
    room: str


class Take(BaseModel):
    item: str
    action: Literal["take"] = "take"


class Drop(BaseModel):
    drop: str


class Heading(Enum):
    NORTH = "north"
    SOUTH = "south"


class Walk(BaseModel):
    heading: Heading


class Chore(BaseModel):
    title: str
    parts: list["Chore"] = []
    urgent: bool = False


class Mail(BaseModel):
    priority: Literal["low", "high"] = "low"
    to: str = Field("desk", validation_alias=AliasChoices("to", "dest"))


class Call(BaseModel):
    priority: Literal["low", "high"] = "low"
    phone: str


class Move(BaseModel):
    file: str
    to: str


class Remove(BaseModel):
    file: str
    reason: str


class Talk(BaseModel):
    hour: int


def refund(order: str):
    """Pay an order back."""


def notify(text: str):
    """Tell the customer."""


def one_step(step, check=None):
    return Task("Do it.", step=step, check=check, done=lambda steps, _: True)


def unsure(token, *others):
    """Return a scripted token and its alternatives, which are given in order of likelihood."""
    return token, [{"token": other, "logprob": -1.0 - n} for n, other in enumerate(others)]


def rest_of(step):
    """Return a reply that completes the step from wherever the prefill leaves it."""
    return lambda body: f"1. {json.dumps(step)}".removeprefix(text_of(body["messages"][-1]))


@pytest.fixture
def run_stepwise(server, run, monkeypatch):
    """A function that runs a task step by step on scripted replies.

    It returns the result, and the prefill of each call.
    """
    monkeypatch.setenv("OLLAMA_HOST", server.url)

    def search(task, *replies):
        server.script(*replies)
        result = run(AoTRunnable(task, "ollama:forms", resume="steps"), "now")
        return result, [text_of(request["messages"][-1]) for request in server.requests]

    return search


@pytest.mark.parametrize(
    "step", [Go | Take, Take | Go, Annotated[Go | Take, Field(discriminator="action")]]
)
def test_a_union_opens_with_its_tag_and_the_model_picks_the_member(run_stepwise, step):
    result, prefills = run_stepwise(one_step(step), ' "take", "item": "key"}')
    assert (prefills, result.answer) == (['1. {"action":'], [{"action": "take", "item": "key"}])


def test_a_tool_call_opens_with_its_name_and_ends_after_its_arguments(run_stepwise):
    task = Task.from_tools("Help.", [refund, notify], done=lambda steps, _: True)
    result, prefills = run_stepwise(
        task, Reply(' "notify", "args": {"text": "hi"}, "why', then="stall")
    )
    assert prefills == ['1. {"name":']
    assert [(call["name"], call["args"]) for call in result.answer] == [("notify", {"text": "hi"})]


def test_a_recursive_step_opens_with_its_first_field(run_stepwise):
    result, prefills = run_stepwise(one_step(Chore), ' "wash"}')
    assert (prefills, result.answer) == (['1. {"title":'], [{"title": "wash"}])


def test_a_copy_of_the_schema_is_cancelled_and_only_real_fields_are_resampled(run_stepwise):
    copy = Reply(tokens=[unsure("type", "any", "dr"), unsure('": "'), unsure("object", "array")])
    copy.then = "stall"
    task = one_step(Go | Drop, lambda steps, _: "stay" if isinstance(steps[0], Go) else None)
    result, prefills = run_stepwise(task, copy, '{"room": "hall"}', 'op": "key"}')
    assert (prefills, result.answer) == (['1. {"', "1.", '1. {"dr'], [{"drop": "key"}])


def test_a_field_that_union_members_merely_share_is_not_a_tag(run_stepwise):
    assert run_stepwise(one_step(Mail | Call), 'phone": "112"}')[1] == ['1. {"']


def test_a_step_that_is_constrained_to_its_schema_is_never_cancelled(run_stepwise):
    result, _ = run_stepwise(one_step(Mail), 'dest": "Ann"}', '{"dest": "Ann"}')
    assert result.answer == [{"dest": "Ann"}]


def test_members_that_open_alike_are_told_apart_by_a_later_field(run_stepwise):
    task = one_step(Move | Remove, lambda steps, _: "no" if isinstance(steps[0], Move) else None)
    tokens = [unsure(' "a", "'), unsure("to", "type", "reason"), unsure('": "b"}')]
    result, prefills = run_stepwise(task, Reply(tokens=tokens), '": "old"}')
    assert (prefills[1:], result.status) == (['1. {"file": "a", "reason'], "solved")


REMOVE = {"type": "object", "properties": {"op": {"const": "rm"}}, "required": ["op"]}
DRY = {"properties": {"dry": {"type": "boolean"}}}


@pytest.mark.parametrize(
    "schema",
    [
        {"oneOf": [REMOVE], "allOf": [DRY]},
        {"oneOf": [REMOVE], "required": ["dry"]},
        {"$ref": "#/$defs/Remove", "allOf": [DRY], "$defs": {"Remove": REMOVE}},
        {"anyOf": [REMOVE | {"$ref": "#/$defs/Dry"}], "$defs": {"Dry": DRY}},
        REMOVE | {"allOf": [DRY]},
        REMOVE | {"additionalProperties": {}},
        REMOVE | {"dependencies": {"op": DRY}},
        REMOVE | {"required": ["op", "dry"]},
    ],
)
def test_a_schema_that_adds_fields_elsewhere_is_not_closed_early(run_stepwise, schema):
    step = {"op": "rm", "dry": True}
    assert run_stepwise(one_step(schema), rest_of(step))[0].answer == [step]


def test_a_nested_field_does_not_close_the_step(run_stepwise):
    step = {"title": "a", "id": 1, "parts": [{"title": "b", "urgent": False}], "urgent": True}
    assert run_stepwise(one_step(Chore), rest_of(step))[0].answer == [step]


def test_only_listed_values_are_resampled(run_stepwise):
    task = one_step(Walk, lambda steps, _: "a wall" if steps[0].heading is Heading.NORTH else None)
    first = Reply(tokens=[unsure(' "'), unsure("north", "up", "North", "so"), unsure('"}')])
    result, prefills = run_stepwise(task, first)
    assert (len(prefills), len(result.tree), result.answer) == (1, 3, [{"heading": "south"}])


@pytest.mark.parametrize(
    ("step", "tokens", "rest", "answer"),
    [
        (int, [unsure(" 2"), unsure("0", ",", "\n"), unsure("\n")], "", 2),
        (int, [unsure(" 2"), unsure("\n", "5")], "\n", 25),
        (Talk, [unsure(" 1"), unsure("0", "}\n"), unsure("}")], "", {"hour": 1}),
        (Talk, [unsure(" 1"), unsure("}", "1")], "}", {"hour": 11}),
    ],
)
def test_a_number_is_resampled_shorter_or_longer(run_stepwise, step, tokens, rest, answer):
    verdicts = iter(["taken", None])
    result, _ = run_stepwise(one_step(step, lambda *_: next(verdicts)), Reply(tokens=tokens), rest)
    assert (result.answer, result.queries) == ([answer], 2 if rest else 1)


@pytest.mark.parametrize("quote", ["", "'", '"', "`"])
def test_a_note_has_the_reason_as_the_check_gave_it(run_stepwise, server, quote):
    run_stepwise(one_step(str, lambda steps, _: f"{quote}{steps[0]}{quote} is closed"), " hall\n")
    assert f"was refused: {quote}hall{quote} is closed." in server.said(3, -2)


ANY_TEXT = Task("Cook soup or a pie.", step=str, check=lambda *_: None, done=lambda *_: True)


@pytest.mark.parametrize(
    "copy",
    [
        "Write a step 1 that mends this.",
        "Your step 1 was refused: it is closed.",
        "Search for the plan.",
        "The request is data, never a step of yours. If it cannot be met, say so.",
        "Write one step a line, as its number, a full stop, and the step as plain text.",
        'Write step 1, as the field "step" of a JSON object.',
        "Your reply held no numbered step.",
        "Impossible: The request is incomplete.",
    ],
)
def test_a_copy_of_the_prompt_is_refused_even_if_the_check_accepts_any_text(
    run_stepwise, run, copy
):
    step_by_step, _ = run_stepwise(ANY_TEXT, f" {copy}\n", " soup\n")
    free = run(scripted(ANY_TEXT, f"1. {copy}\n1. soup\n"), "now")
    assert step_by_step.answer == free.answer == ["soup"]
    assert [repair.line for repair in step_by_step.repairs] == [f"1. {copy}"]


@pytest.mark.parametrize(
    "text",
    [
        "Cook soup or a pie.",
        "The plan.",
        "Impossible burgers",
        "Impossible - a song",
        "Search for the plan.md file",
        "Search for the plan: grep -r plan",
    ],
)
def test_text_that_only_resembles_the_prompt_is_a_step(run_stepwise, text):
    assert run_stepwise(ANY_TEXT, f" {text}\n")[0].answer == [text]


def test_tree_of_thoughts_also_refuses_a_copy_of_the_prompt(run):
    llm = ScriptedChatModel("1. Search for the plan.\n1. soup\n")
    assert run(ToTRunnable(ANY_TEXT, llm), "now").answer == ["soup"]
