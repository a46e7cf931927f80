"""`repair_with`."""

import json

import pytest
from langchain_anthropic import ChatAnthropic
from langchain_ollama import ChatOllama
from langchain_openai import ChatOpenAI
from pydantic import BaseModel

from aot_chain import AoTOutputParser, Budget, Unsolved, with_checked_output
from aot_chain.testing import record, replay
from tests.outputs.samples import NAMES, Basket, basket, checked, model, names, told
from tests.server import structured

FIRST = basket("apple", "bad", "cherry")
REPAIR = {"items_1_name": "bean"}


def result_of(output):
    return AoTOutputParser(strict=False).invoke(output["raw"])


def test_only_the_refused_part_goes_to_the_stronger_model(call):
    strong = model(basket("x", "bean", "y"))
    chain = checked(Basket, FIRST, checks=NAMES, repair_with=strong)
    assert names(call(chain)) == ["apple", "bean", "cherry"]
    assert len(chain.llm.requests) == len(strong.requests) == 1
    assert "bad is not sold" in str(strong.requests) and "apple" not in str(strong.requests)


def test_a_clean_reply_does_not_call_it():
    strong = model(REPAIR)
    (output,) = checked(Basket, basket("a"), repair_with=strong, include_raw=True).batch(["go"])
    assert not strong.requests and len(result_of(output).usage_by_model) == 1


def test_a_reply_that_is_no_answer_is_a_refusal_too():
    chain = checked(Basket, "I would rather chat.", repair_with=model(basket("a")))
    assert names(chain.invoke("go")) == ["a"] and len(chain.llm.requests) == 1


def test_usage_and_cost_are_given_for_each_model(server):
    server.script(structured(FIRST), structured(REPAIR))
    small = ChatOpenAI(model="gpt-4o-mini", api_key="x")
    large = ChatAnthropic(model="claude-haiku-4-5", api_key="x", base_url=server.url)
    settings = {"checks": NAMES, "repair_with": large, "method": "json_schema"}
    result = result_of(
        with_checked_output(small, Basket, **settings, include_raw=True).invoke("go")
    )
    assert [request["model"] for request in server.requests] == [*result.usage_by_model]
    first, second = result.usage_by_model.values()
    assert first.input_tokens == second.input_tokens == 100 and 0 < first.cost < second.cost
    assert result.usage == first + second


def test_a_small_model_is_not_asked_for_its_own_repairs(server):
    server.script(json.dumps(FIRST))
    small = ChatOllama(model="m", base_url=server.url, reasoning=False)
    chain = with_checked_output(small, Basket, checks=NAMES, repair_with=model(REPAIR))
    assert names(chain.invoke("go"))[1] == "bean" and len(server.requests) == 1


def test_the_budget_covers_both_models():
    strong = model({"items_1_name": "bad again"})
    chain = checked(Basket, FIRST, checks=NAMES, repair_with=strong, budget=Budget(queries=3))
    with pytest.raises(Unsolved, match="out_of_queries"):
        chain.invoke("go")
    assert (len(chain.llm.requests), len(strong.requests)) == (1, 2)


def test_a_plan_is_continued_by_the_stronger_model():
    class Menu(BaseModel):
        dishes: list[str]

    settings = {
        "check": lambda dishes, _: "no liver" if dishes[-1] == "liver" else None,
        "done": lambda dishes, _: len(dishes) == 2,
        "repair_with": (strong := model('2. "cake"')),
    }
    chain = checked(Menu, {"dishes": ["soup", "liver"]}, **settings)
    assert chain.invoke("go").dishes == ["soup", "cake"]
    assert len(chain.llm.requests) == 1 and "no liver" in str(strong.requests)
    with pytest.raises(ValueError, match="repair_with needs a first reply"):
        checked(Menu, "{}", resume="steps", **settings)


def test_each_model_has_its_own_recording(tmp_path):
    first, second = tmp_path / "first.jsonl", tmp_path / "second.jsonl"
    live = (record(model(FIRST), first), record(model(REPAIR), second))
    with_checked_output(live[0], Basket, checks=NAMES, repair_with=live[1]).invoke("go")
    chain = with_checked_output(replay(first), Basket, checks=NAMES, repair_with=replay(second))
    assert names(chain.invoke("go")) == ["apple", "bean", "cherry"]


def test_the_samples_of_a_vote_are_each_escalated():
    chain = checked(
        Basket, FIRST, checks=NAMES, repair_with=model(REPAIR), samples=3, include_raw=True
    )
    result = result_of(chain.invoke("go"))
    assert (result.agreement, result.queries, len(result.usage_by_model)) == (1, 4, 2)
    assert told(chain, 1) == "go"
