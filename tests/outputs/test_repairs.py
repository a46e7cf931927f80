"""What is redone after each kind of refusal, and what is left as it was."""

import json

import pytest
from langchain_core.runnables import RunnableLambda
from pydantic import BaseModel, Field, field_validator

from aot_chain import AoTOutputParser, Budget, Unsolved, with_checked_output
from aot_chain.testing import ScriptedChatModel
from tests.outputs.samples import (
    NAMES,
    Basket,
    Invoice,
    Item,
    basket,
    checked,
    items,
    names,
    not_bad,
    told,
)
from tests.server import error


def result_of(chain):
    return AoTOutputParser(strict=False).invoke(chain.invoke("go")["raw"])


def test_five_bad_items_of_eighty_are_one_short_call(call):
    bad = (3, 17, 40, 41, 79)
    first = basket(*(f"bad{n}" if n in bad else f"tea{n}" for n in range(80)))
    mended = {f"items_{n}": {"name": f"tea{n}", "price": 1.0} for n in bad}
    chain = checked(
        Basket, first, mended, checks={"items[*]": lambda item, _: not_bad(item.name, _)}
    )
    assert names(call(chain)) == [f"tea{n}" for n in range(80)] and len(chain.llm.requests) == 2
    assert all(f'"{key}"' in told(chain, 1) for key in mended) and "tea" not in told(chain, 1)


def test_faults_of_the_schema_and_of_checks_share_one_call():
    first = {"items": [{"name": "a", "price": "dear"}, *items("bad", "c")]}
    mended = {"shop": "Ely", "items_0_price": 1, "items_1_name": "b"}
    result = result_of(checked(Basket, first, mended, checks=NAMES, include_raw=True))
    assert (result.answer, result.queries, result.status) == (basket("a", "b", "c"), 2, "solved")
    assert (result.repairs[-1].line, result.repairs[-1].correction) == (
        'items[1].name: "bad"',
        'items[1].name: "b"',
    )


def test_the_model_may_withdraw_items():
    mended = {"items_0_name": None, "items_2_name": "c", "items_3_name": None}
    chain = checked(
        Basket, basket("bad", "b", "bad2", "bad3", "e"), mended, checks=NAMES, include_raw=True
    )
    result = result_of(chain)
    assert result.answer == basket("b", "c", "e") and "Null leaves items[0] out" in told(chain, 1)
    assert [repair.correction is None for repair in result.repairs] == [False, True, True]


def test_a_null_takes_away_the_least_that_the_schema_lets_go():
    class Contact(BaseModel):
        name: str
        email: str | None
        phone: str = ""

    checks = dict.fromkeys(["name", "email", "phone"], lambda text, _: not_bad(text or "", _))
    first = dict.fromkeys(checks, "bad")
    chain = checked(Contact, first, {"name": "Ann", "email": None, "phone": None}, checks=checks)
    assert chain.invoke("go") == Contact(name="Ann", email=None)
    assert "leaves name" not in told(chain, 1)


def test_a_whole_document_is_a_good_reply_and_each_change_is_a_repair():
    result = result_of(
        checked(
            Basket, basket("a", "bad", "c"), basket("a", "b", "d"), checks=NAMES, include_raw=True
        )
    )
    assert result.answer == basket("a", "b", "d")
    assert [repair.line for repair in result.repairs] == [
        'items[1].name: "bad"',
        'items[2].name: "c"',
    ]


class ByField(BaseModel):
    items: list[Item]
    subtotal: float

    @field_validator("subtotal")
    @classmethod
    def adds_up(cls, subtotal, info):
        assert sum(item.price for item in info.data["items"]) == subtotal, "the items do not add up"
        return subtotal


@pytest.mark.parametrize("schema", [Invoice, ByField])
def test_a_rule_on_the_whole_never_asks_for_the_total_alone(call, schema):
    def obliging(messages):
        """It has missed an item, and gives whatever it is asked for."""
        if len(messages) == 2:
            return json.dumps({"subtotal": 3, "items": items("a", "b")})
        assert "do not add up" in messages[-1].text and '"b"' in messages[-2].text
        is_whole = '"items"' in messages[0].text
        return json.dumps({"subtotal": 3, "items": items(*"abc")} if is_whole else {"subtotal": 2})

    invoice = call(with_checked_output(ScriptedChatModel(obliging), schema))
    assert (invoice.subtotal, names(invoice)) == (3, [*"abc"])


def test_a_header_alone_does_not_mend_the_whole():
    with pytest.raises(Unsolved):
        checked(Invoice, {"subtotal": 3, "items": items("a")}, {"subtotal": 1}).invoke("go")


def test_a_refused_parent_is_redone_without_its_neighbours():
    chain = checked(
        Basket,
        basket("a"),
        {"items": items("a", "b")},
        checks={"items": lambda got, _: None if got[1:] else "too few"},
    )
    assert (
        chain.invoke("go") == Basket(**basket("a", "b"))
        and '"shop"' not in chain.llm.requests[1][0].text
    )


def test_a_validator_that_sorts_does_not_get_a_good_item_redone():
    class Sorted(BaseModel):
        tags: list[str]
        _sort = field_validator("tags")(lambda tags: sorted(tags))

    chain = checked(
        Sorted, {"tags": ["z", "bad"]}, {"tags": ["z", "c"]}, checks={"tags[*]": not_bad}
    )
    assert chain.invoke("go").tags == ["c", "z"] and "tags_0" not in told(chain, 1)


def test_very_many_faults_are_one_rewrite():
    chain = checked(Basket, basket(*(f"bad{n}" for n in range(200))), basket("a"), checks=NAMES)
    assert names(chain.invoke("go")) == ["a"] and '"shop"' in chain.llm.requests[1][0].text


def test_a_failure_holds_the_best_document_and_its_faults(call):
    replies = (
        basket("bad0", "bad1"),
        {"items_0_name": "a", "items_1_name": "bad2"},
        basket(*["bad"] * 3),
    )
    with pytest.raises(Unsolved, match="is not sold") as raised:
        call(checked(Basket, *replies, checks=NAMES))
    result = raised.value.result
    assert (result.answer, result.queries) == (basket("a", "bad2"), 8)
    assert result.faults == {"items[1].name": "bad2 is not sold"}


def test_a_failure_lets_fallbacks_work():
    chain = checked(Basket, basket("bad"), checks=NAMES, budget=Budget(queries=1))
    assert chain.with_fallbacks([RunnableLambda(lambda _: "other")]).invoke("go") == "other"


def distinct(tags, request=None):
    return "one comes twice" if len(set(tags)) < len(tags) else None


class Tags(BaseModel):
    tags: list[str]
    note: str = ""


class Distinct(Tags):
    @field_validator("tags")
    @classmethod
    def once(cls, tags):
        assert not distinct(tags)
        return tags


class Few(Tags):
    tags: list[str] = Field(max_length=12)


LOOP = '{"tags": ["a", "b", ' + '"a", "b", ' * 2000
LOOPING = pytest.mark.parametrize(
    ("schema", "checks"),
    [
        (Tags, {"tags": distinct}),
        (Tags, {"$": lambda o, _: distinct(o.tags)}),
        (Distinct, {}),
        (Few, {}),
    ],
)


@LOOPING
def test_repeats_that_are_refused_are_hung_up_on(call, schema, checks):
    chain = checked(schema, LOOP, {"tags": [*"abc"]}, checks=checks)
    assert call(chain).tags == [*"abc"] and len(chain.llm.streamed) < 40


@pytest.mark.parametrize("tags", [["bad", *"ab" * 500], ["a", *["bad"] * 999], ["a", "bad"] * 500])
def test_a_refused_item_does_not_hide_a_loop(tags):
    checks = {
        "tags[*]": lambda tag, _: "no" if tag == "bad" else None,
        "tags": lambda tags, _: "a repeat" if len(set(tags)) < len(tags) else None,
    }
    chain = checked(Tags, {"tags": tags}, {"tags": ["a"]}, checks=checks)
    assert chain.invoke("go").tags == ["a"] and len(chain.llm.streamed) < 60


def test_an_earlier_repeat_does_not_hide_a_loop():
    checks = {"tags": lambda tags, _: "a repeat" if len(set(tags)) < len(tags) else None}
    looping = {"tags": ["a", "b", "a", "c", *["a", "b"] * 100]}
    chain = checked(Tags, looping, {"tags": ["a", "b", "c"]}, checks=checks)
    assert chain.invoke("go").tags == ["a", "b", "c"] and len(chain.llm.streamed) < 60


def test_repeats_that_are_only_wrong_by_themselves_are_mended():
    mended = {f"tags_{index}": "b" for index in range(20)}
    checks = {"tags[*]": lambda tag, _: "no" if tag == "bad" else None}
    chain = checked(Tags, {"tags": ["bad"] * 20 + ["z"]}, mended, checks=checks)
    assert chain.invoke("go").tags == ["b"] * 20 + ["z"]


@LOOPING
def test_a_list_that_loops_twice_ends_before_its_repeats(schema, checks):
    result = result_of(checked(schema, LOOP, LOOP, {"note": "n"}, checks=checks, include_raw=True))
    assert (
        result.answer == {"tags": ["a", "b"], "note": "n"} and "repeat" in result.repairs[-1].reason
    )


@pytest.mark.parametrize(
    "check",
    [
        lambda tags, _: None,
        lambda tags, _: "odd" if len(tags) % 2 else None,
        lambda tags, _: None if tags[19] else "no",
    ],
)
def test_repeats_that_no_check_refuses_are_data(check):
    chain = checked(Tags, {"tags": ["a", "b"] * 10}, checks={"tags": check})
    assert len(chain.invoke("go").tags) == 20 and len(chain.llm.requests) == 1


def test_a_model_that_copies_a_refused_value_is_asked_whether_it_can_go():
    copied = {"items_0_name": "bad", "items_2_name": "bad2"}
    decided = {"items_0_name": "remove", "items_2_name": "keep"}
    replies = basket("bad", "b", "bad2"), copied, decided, {"items_1_name": "c"}
    chain = checked(Basket, *replies, checks=NAMES, include_raw=True)
    assert result_of(chain).answer == basket("b", "c")
    assert ['"remove"' in told(chain, call) for call in (1, 2, 3)] == [False, True, False]


@pytest.mark.parametrize("word", ["keep", "removed?"])
def test_nothing_is_removed_unless_the_model_says_so(word):
    def stubborn(messages):
        is_asked = '"remove"' in messages[-1].text
        return json.dumps({"items_1_name": word} if is_asked else basket("a", "bad"))

    llm = ScriptedChatModel(stubborn)
    result = result_of(with_checked_output(llm, Basket, checks=NAMES, include_raw=True))
    assert (result.status, result.answer) == ("failed", basket("a", "bad"))


@pytest.mark.parametrize(("schema", "checks"), LOOPING.args[1][:3])
def test_a_list_that_is_refused_twice_is_traced_to_its_items(schema, checks):
    twice, decided = {"tags": [*"abacb"]}, {"tags_2": "remove", "tags_4": "remove"}
    assert checked(schema, twice, twice, decided, checks=checks).invoke("go").tags == [*"abc"]


def test_no_item_is_held_at_fault_for_one_that_is_missing():
    chain = checked(Invoice, {"subtotal": 3, "items": items("a", "b")}, include_raw=True)
    assert result_of(chain).status == "failed"
    assert not any('"remove"' in told(chain, call) for call in range(8))


@pytest.mark.parametrize("amounts", [[100] * 12, [600, 600, *[5, -5] * 5], [1200, *[7] * 6, -42]])
def test_repeats_on_the_way_to_a_sum_are_data(amounts):
    class Loan(BaseModel):
        amounts: list[int] = Field(min_length=2)

    checks = {"$": lambda loan, _: None if sum(loan.amounts) == 1200 else "it does not add up"}
    chain = checked(Loan, {"amounts": amounts}, checks=checks)
    assert chain.invoke("go").amounts == amounts and len(chain.llm.requests) == 1


def test_many_lists_with_repeats_are_looked_at_once():
    class Table(BaseModel):
        rows: list[list[int]]

    seen = []
    checked(
        Table, {"rows": [[n] * 12 for n in range(50)]}, checks={"$": lambda *_: seen.append(1)}
    ).invoke("go")
    assert len(seen) <= 3


def test_a_repair_that_meets_a_fault_is_asked_for_again(server):
    busy = error(503, "busy", retry_after="0")
    server.script(json.dumps(basket("a", "bad")), busy, '{"items_1_name": "b"}')
    assert names(with_checked_output("openai:m", Basket, checks=NAMES).invoke("go")) == [*"ab"]
    assert server.requests[1] == server.requests[2]


def test_a_reply_that_lacks_good_values_is_no_whole_document():
    chain = checked(
        Basket, basket("a", "bad", "c"), basket("b"), {"items_1_name": "b"}, checks=NAMES
    )
    assert names(chain.invoke("go")) == [*"abc"]


def test_a_validator_that_sorts_a_dict_does_not_get_a_good_entry_redone():
    class Prices(BaseModel):
        prices: dict[str, int]
        _sort = field_validator("prices")(lambda prices: dict(sorted(prices.items())))

    checks = {"prices[*]": lambda price, _: "negative" if price < 0 else None}
    chain = checked(Prices, {"prices": {"tent": -1, "bag": 5}}, {"prices_tent": 1}, checks=checks)
    assert chain.invoke("go").prices == {"bag": 5, "tent": 1}


def test_a_null_that_a_list_takes_moves_no_neighbour():
    class Row(BaseModel):
        cells: list[str | None]

    checks = {"cells[*]": lambda cell, _: not_bad(cell or "", _)}
    chain = checked(Row, {"cells": ["a", "bad", "c"]}, {"cells_1": None}, checks=checks)
    assert chain.invoke("go").cells == ["a", None, "c"]


def test_yes_or_no_is_never_taken_for_a_value():
    replies = [1, -1], {"at_1": -1}, {"at_1": True}
    chain = checked(
        list[int],
        *replies,
        checks={"[*]": lambda n, _: "no" if n < 0 else None},
        budget=Budget(queries=3),
    )
    with pytest.raises(Unsolved):
        chain.invoke("go")
