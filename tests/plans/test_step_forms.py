"""One step a call, for each form of step: unions, tool calls, numbers and plain text."""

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
    """A token, with the others that the model found likely, the likeliest first."""
    return token, [{"token": other, "logprob": -1.0 - n} for n, other in enumerate(others)]


def rest_of(step):
    """A reply that completes the step from wherever the prefill leaves it."""
    return lambda body: f"1. {json.dumps(step)}".removeprefix(text_of(body["messages"][-1]))


@pytest.fixture
def lead(server, run, monkeypatch):
    """Runs a task on scripted replies. Gives the result, and each call's prefill."""
    monkeypatch.setenv("OLLAMA_HOST", server.url)

    def search(task, *replies):
        server.script(*replies)
        result = run(AoTRunnable(task, "ollama:forms", resume="steps"), "now")
        return result, [text_of(request["messages"][-1]) for request in server.requests]

    return search


@pytest.mark.parametrize(
    "step", [Go | Take, Take | Go, Annotated[Go | Take, Field(discriminator="action")]]
)
def test_a_union_opens_with_its_tag_and_the_model_picks_the_member(lead, step):
    result, prefills = lead(one_step(step), ' "take", "item": "key"}')
    assert (prefills, result.answer) == (['1. {"action":'], [{"action": "take", "item": "key"}])


def test_a_tool_call_opens_with_its_name_and_ends_after_its_arguments(lead):
    task = Task.from_tools("Help.", [refund, notify], done=lambda steps, _: True)
    result, prefills = lead(task, Reply(' "notify", "args": {"text": "hi"}, "why', then="stall"))
    assert prefills == ['1. {"name":']
    assert [(call["name"], call["args"]) for call in result.answer] == [("notify", {"text": "hi"})]


def test_a_step_that_holds_its_own_kind_opens_with_its_first_field(lead):
    result, prefills = lead(one_step(Chore), ' "wash"}')
    assert (prefills, result.answer) == (['1. {"title":'], [{"title": "wash"}])


def test_a_copy_of_the_schema_is_broken_off_and_only_real_fields_are_drawn_again(lead):
    copy = Reply(tokens=[unsure("type", "any", "dr"), unsure('": "'), unsure("object", "array")])
    copy.then = "stall"
    task = one_step(Go | Drop, lambda steps, _: "stay" if isinstance(steps[0], Go) else None)
    result, prefills = lead(task, copy, '{"room": "hall"}', 'op": "key"}')
    assert (prefills, result.answer) == (['1. {"', "1.", '1. {"dr'], [{"drop": "key"}])


def test_a_field_that_the_members_merely_share_is_no_tag(lead):
    assert lead(one_step(Mail | Call), 'phone": "112"}')[1] == ['1. {"']


def test_a_step_that_is_held_to_its_schema_is_never_broken_off(lead):
    result, _ = lead(one_step(Mail), 'dest": "Ann"}', '{"dest": "Ann"}')
    assert result.answer == [{"dest": "Ann"}]


def test_members_that_open_alike_are_told_apart_by_a_later_field(lead):
    task = one_step(Move | Remove, lambda steps, _: "no" if isinstance(steps[0], Move) else None)
    tokens = [unsure(' "a", "'), unsure("to", "type", "reason"), unsure('": "b"}')]
    result, prefills = lead(task, Reply(tokens=tokens), '": "old"}')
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
def test_a_schema_that_adds_fields_elsewhere_is_not_closed_early(lead, schema):
    step = {"op": "rm", "dry": True}
    assert lead(one_step(schema), rest_of(step))[0].answer == [step]


def test_a_nested_field_does_not_close_the_step(lead):
    step = {"title": "a", "id": 1, "parts": [{"title": "b", "urgent": False}], "urgent": True}
    assert lead(one_step(Chore), rest_of(step))[0].answer == [step]


def test_only_listed_values_are_drawn_again(lead):
    task = one_step(Walk, lambda steps, _: "a wall" if steps[0].heading is Heading.NORTH else None)
    first = Reply(tokens=[unsure(' "'), unsure("north", "up", "North", "so"), unsure('"}')])
    result, prefills = lead(task, first)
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
def test_a_number_is_drawn_again_shorter_or_longer(lead, step, tokens, rest, answer):
    verdicts = iter(["taken", None])
    result, _ = lead(one_step(step, lambda *_: next(verdicts)), Reply(tokens=tokens), rest)
    assert (result.answer, result.queries) == ([answer], 2 if rest else 1)


@pytest.mark.parametrize("quote", ["", "'", '"', "`"])
def test_a_note_has_the_reason_as_the_check_gave_it(lead, server, quote):
    lead(one_step(str, lambda steps, _: f"{quote}{steps[0]}{quote} is closed"), " hall\n")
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
def test_our_own_words_are_no_step_even_to_a_check_that_takes_any_text(lead, run, copy):
    led, _ = lead(ANY_TEXT, f" {copy}\n", " soup\n")
    free = run(scripted(ANY_TEXT, f"1. {copy}\n1. soup\n"), "now")
    assert led.answer == free.answer == ["soup"]
    assert [repair.line for repair in led.repairs] == [f"1. {copy}"]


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
def test_text_that_only_looks_like_ours_is_a_step(lead, text):
    assert lead(ANY_TEXT, f" {text}\n")[0].answer == [text]


def test_tree_of_thoughts_takes_no_copy_of_our_words_either(run):
    llm = ScriptedChatModel("1. Search for the plan.\n1. soup\n")
    assert run(ToTRunnable(ANY_TEXT, llm), "now").answer == ["soup"]
