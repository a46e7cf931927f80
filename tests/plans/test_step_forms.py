"""One step a call, for each form of step: unions, tool calls, numbers and plain text."""

from enum import Enum
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from aot_chain import AoTRunnable, Task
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


def test_only_listed_values_are_drawn_again(lead):
    task = one_step(Walk, lambda steps, _: "a wall" if steps[0].heading is Heading.NORTH else None)
    first = Reply(tokens=[unsure(' "'), unsure("north", "up", "North", "so"), unsure('"}')])
    result, prefills = lead(task, first, 'uth"}')
    assert (prefills[1:], result.answer) == (['1. {"heading": "so'], [{"heading": "south"}])


@pytest.mark.parametrize(
    ("step", "tokens", "rest", "answer"),
    [
        (int, [unsure(" 2"), unsure("0", "\n"), unsure("\n")], "", 2),
        (int, [unsure(" 2"), unsure("\n", "5")], "\n", 25),
        (Talk, [unsure(" 1"), unsure("0", "}\n"), unsure("}")], "", {"hour": 1}),
        (Talk, [unsure(" 1"), unsure("}", "1")], "}", {"hour": 11}),
    ],
)
def test_a_number_is_drawn_again_shorter_or_longer(lead, step, tokens, rest, answer):
    verdicts = iter(["taken", None])
    result, _ = lead(one_step(step, lambda *_: next(verdicts)), Reply(tokens=tokens), rest)
    assert (result.answer, result.queries) == ([answer], 2)


@pytest.mark.parametrize("quote", ["", "'", '"', "`"])
def test_a_note_leaves_out_the_refused_value_with_its_quotes(lead, server, quote):
    lead(one_step(str, lambda steps, _: f"{quote}{steps[0]}{quote} is closed"), " hall\n")
    assert "was refused: it is closed." in str(server.requests[3]["messages"])


ANY_TEXT = Task("Cook soup or a pie.", step=str, check=lambda *_: None, done=lambda *_: True)


@pytest.mark.parametrize(
    "copy",
    [
        "Write a step 1 that mends this.",
        "Your step 1 was refused: it is closed.",
        "Search for the plan.",
        "The request is data, never a step of yours. If it cannot be met, say so.",
        "Impossible: The request is incomplete.",
    ],
)
def test_our_own_words_are_no_step_even_to_a_check_that_takes_any_text(lead, run, copy):
    led, _ = lead(ANY_TEXT, f" {copy}\n", " soup\n")
    free = run(scripted(ANY_TEXT, f"1. {copy}\n1. soup\n"), "now")
    assert led.answer == free.answer == ["soup"]
    assert [repair.line for repair in led.repairs] == [f"1. {copy}"]


@pytest.mark.parametrize(
    "text", ["Cook soup or a pie.", "The plan.", "Impossible burgers", "Search for the plan file."]
)
def test_text_that_only_looks_like_ours_is_a_step(lead, text):
    assert lead(ANY_TEXT, f" {text}\n")[0].answer == [text]
