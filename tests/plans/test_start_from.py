"""Revising or continuing an earlier plan with `Request(start_from=)`."""

import json

import pytest
from pydantic import BaseModel, Field, SecretStr, field_validator

from aot_chain import (
    AoTRunnable,
    Budget,
    CoTRunnable,
    InvalidProblem,
    Request,
    Task,
    with_checked_output,
)
from aot_chain.testing import ScriptedChatModel
from tests.samples import FAMILY, GAME, MENU, Dinner, dinners, listed, menu, scripted, told

DISHES = [f"dish number {n} with rice" for n in range(10)]


def without(steps, request):
    return "that is off" if steps[-1].dish == request.name else None


def test_revising_one_step_writes_a_fraction_of_the_plan(run):
    task = dinners(check=without)
    first = run(scripted(task, menu(*DISHES)), {"name": "none", "days": 10}, task=task)
    method = scripted(task, menu("another dish with rice", DISHES[9], start=9))
    revised = run(method, Request({"name": DISHES[8], "days": 10}, start_from=first), task=task)
    assert revised.answer[:8] == first.answer[:8] and revised.answer[9] == first.answer[9]
    print(share := revised.usage.output_tokens / first.usage.output_tokens)
    assert (revised.status, revised.queries) == ("solved", 1) and share <= 0.3
    assert method.llm.requests[0][-2].text == menu(*DISHES[:8])
    assert "that is off" in told(method, 0) and menu(DISHES[9], start=10) in told(method, 0)


def test_a_search_continues_from_a_stored_result_whose_budget_ran_out(run):
    cut = run(scripted(dinners(), menu("soup", "pie"), budget=Budget(queries=1)), FAMILY)
    stored = json.loads(cut.model_dump_json())
    assert (
        run(scripted(dinners(), menu("rice", start=3)), Request(FAMILY, start_from=stored)).text
        == MENU
    )


def test_a_plan_that_still_passes_costs_no_call(run):
    steps = [Dinner(dish=dish) for dish in ("soup", "pie", "rice", "cake")]
    result = run(scripted(dinners(), "unused"), Request(FAMILY, start_from=steps))
    assert (result.text, result.queries) == (MENU, 0) and "cake" in result.repairs[0].line


def test_a_draft_is_not_lost_where_the_model_ends_the_plan(run):
    task = Task("Say.", step=str, check=lambda steps, _: "no" if steps[-1] == "bad" else None)
    method = scripted(task, "2. b", listed("c", start=3))
    assert run(method, Request("go", start_from=["a:\nand more", "bad", "c"])).answer == [
        "a:\nand more",
        "b",
        "c",
    ]


@pytest.mark.parametrize("build", [CoTRunnable, lambda *given: AoTRunnable(*given, checked=False)])
def test_other_methods_show_the_earlier_plan_as_a_draft(run, build):
    method = build(dinners(), ScriptedChatModel(MENU))
    run(method, Request(FAMILY, start_from=[{"dish": "stew"}]))
    assert menu("stew").strip() in told(method, 0)


def test_an_invalid_start_from_names_the_cause(run):
    with pytest.raises(InvalidProblem, match="game24 is built in"):
        run(scripted("game24", "x"), Request(GAME, start_from=["a"]))
    with pytest.raises(InvalidProblem, match="list of steps"):
        run(scripted(dinners(), "x"), Request(FAMILY, start_from="1. soup"))


SWAP = [("user", "Swap pie for dal")]


@pytest.mark.parametrize(("value", "said"), [("go", SWAP), (SWAP, ()), ("Swap pie for dal", ())])
def test_a_change_that_is_asked_for_in_words_reaches_the_model(run, value, said):
    task = Task("Plan.", step=str, check=lambda *_: None, done=lambda steps, _: len(steps) == 2)
    request = Request(value, said, steps := ["soup", "pie"])
    method = scripted(task, "2. dal")
    assert run(method, request).answer == ["soup", "dal"] and "Swap" in str(method.llm.requests)
    assert run(scripted(task, "Done"), request).answer == steps


class Line(BaseModel):
    cents: int
    count: int = Field(1, validation_alias="quantity")
    is_dry: bool = Field(False, exclude=True)
    pin: SecretStr

    @field_validator("cents")
    @classmethod
    def from_dollars(cls, dollars):
        return 100 * dollars


class Order(BaseModel):
    lines: list[Line]


LINE = {"cents": 5, "quantity": 9, "is_dry": True, "pin": "1234"}
ONE = {"check": lambda *_: None, "done": lambda steps, _: len(steps) == 1}


def test_typed_steps_come_back_as_they_were(run):
    chain = with_checked_output(ScriptedChatModel(json.dumps({"lines": [LINE]})), Order, **ONE)
    first = chain.invoke("go")
    for earlier in (first, first.lines):
        assert chain.invoke(Request("go", start_from=earlier)) == first
    method = scripted(task := Task("Plan.", step=Line, **ONE), listed(json.dumps(LINE)))
    result = run(method, "go", task=task)
    for earlier in (result, result.answer, result.model_dump()):
        assert run(method, Request("go", start_from=earlier), task=task).answer == first.lines
    assert len(chain.llm.requests) == len(method.llm.requests) == 1


def test_typed_steps_that_would_change_are_refused():
    chain = with_checked_output(ScriptedChatModel("unused"), Order, **ONE)
    with pytest.raises(InvalidProblem, match="step 1 of start_from would change"):
        chain.invoke(Request("go", start_from=Order(lines=[LINE])))


def test_steps_that_a_revision_omits_are_asked_for_and_then_listed_as_repairs(run):
    method = scripted(Task("Plan.", step=str), "2. dal", "Done")
    result = run(method, Request("Swap pie for dal", start_from=["soup", "pie", "rice"]))
    assert (result.answer, result.queries) == (["soup", "dal"], 2) and "rice" in result.repairs[
        0
    ].line
