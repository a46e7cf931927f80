"""What is redone after each kind of refusal, and what is left as it was."""

import asyncio
import json
import re

import pytest
from langchain_core.runnables import RunnableLambda
from pydantic import BaseModel, Field, field_validator

from aot_chain import AoTOutputParser, Budget, Request, Unsolved, with_checked_output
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
        is_whole = "the whole answer" in messages[-1].text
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
    assert chain.invoke("go") == Basket(**basket("a", "b")) and "shop" not in told(chain, 1)


def test_a_validator_that_sorts_does_not_get_a_good_item_redone():
    class Sorted(BaseModel):
        tags: list[str]
        _sort = field_validator("tags")(lambda tags: sorted(tags))

    chain = checked(
        Sorted, {"tags": ["z", "bad"]}, {"tags": ["z", "c"]}, checks={"tags[*]": not_bad}
    )
    assert chain.invoke("go").tags == ["c", "z"] and "tags_0" not in told(chain, 1)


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


class Tags(BaseModel):
    tags: list[str]
    note: str = ""


TAGS = {"tags[*]": not_bad}


def test_repeats_that_are_only_wrong_by_themselves_are_mended():
    mended = {f"tags_{index}": "b" for index in range(20)}
    checks = {"tags[*]": lambda tag, _: "no" if tag == "bad" else None}
    chain = checked(Tags, {"tags": ["bad"] * 20 + ["z"]}, mended, checks=checks)
    assert chain.invoke("go").tags == ["b"] * 20 + ["z"]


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


@pytest.mark.parametrize("amounts", [[100] * 12, [600, 600, *[5, -5] * 5], [1200, *[7] * 6, -42]])
def test_repeats_on_the_way_to_a_sum_are_data(amounts):
    class Loan(BaseModel):
        amounts: list[int] = Field(min_length=2)

    checks = {"$": lambda loan, _: None if sum(loan.amounts) == 1200 else "it does not add up"}
    chain = checked(Loan, {"amounts": amounts}, checks=checks)
    assert chain.invoke("go").amounts == amounts and len(chain.llm.requests) == 1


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


def test_only_the_requested_paths_are_taken_from_a_whole_document():
    rewritten = {"shop": "Rye", "items": [{"name": n, "price": 9} for n in "xbz"]}
    chain = checked(Basket, basket("a", "bad", "c"), rewritten, checks=NAMES, include_raw=True)
    result = result_of(chain)
    assert result.answer == basket("a", "b", "c")
    assert [repair.line for repair in result.repairs] == ['items[1].name: "bad"']


@pytest.mark.parametrize("reply", [["c", "d"], ["a", "b"], ["b", "d", "a", "b"], []])
def test_a_list_that_does_not_line_up_is_no_repair(reply):
    replies = {"tags": ["a", "b", "bad", "bad2"]}, {"tags": reply}, {"tags_2": "c", "tags_3": "d"}
    assert checked(Tags, *replies, checks=TAGS).invoke("go").tags == [*"abcd"]


def test_a_field_is_not_taken_from_an_item_that_has_moved():
    lamp, tent = {"name": "bad lamp", "price": 1}, {"name": "bad tent", "price": 40}
    swapped = [tent | {"name": "tent"}, lamp | {"name": "lamp"}]
    right = {"items_0_name": "lamp", "items_1_name": "tent"}
    replies = {"shop": "E", "items": [lamp, tent]}, {"shop": "E", "items": swapped}, right
    output = checked(Basket, *replies, checks=NAMES).invoke("go")
    assert [(item.name, item.price) for item in output.items] == [("lamp", 1), ("tent", 40)]


def test_very_many_faults_go_in_batches_and_no_good_item_is_lost():
    def reply(messages):
        keys = re.findall(r'Key "tags_(\d+)"', messages[-1].text)
        assert len(keys) <= 50 and (not keys or len(str(messages)) < 20_000)
        return json.dumps({f"tags_{n}": f"t{n}" for n in keys} or {"tags": first})

    first = [f"bad{n}" if n % 5 == 0 else f"t{n}" for n in range(3000)]
    output = with_checked_output(ScriptedChatModel(reply), Tags, checks=TAGS).invoke("go")
    assert output.tags == [f"t{n}" for n in range(3000)]


def test_a_copy_of_another_item_is_no_repair():
    chain = checked(Tags, {"tags": ["a", "bad"]}, {"tags_1": "a"}, {"tags_1": "b"}, checks=TAGS)
    assert chain.invoke("go").tags == ["a", "b"] and "copy of another item" in told(chain, 2)
    with pytest.raises(Unsolved):
        replies = {"tags": ["bad", "bad2"]}, {"tags_0": "b", "tags_1": "b"}
        checked(Tags, *replies, checks=TAGS).invoke("go")


@pytest.mark.parametrize("first", [["usd", "USD"], ["usd", "usd", "Dollars"]])
def test_an_item_may_equal_another_if_that_is_what_it_meant(first):
    checks = {"tags[*]": lambda tag, _: None if tag.islower() else "use lower case"}
    chain = checked(Tags, {"tags": first}, {f"tags_{len(first) - 1}": "usd"}, checks=checks)
    assert chain.invoke("go").tags == ["usd"] * len(first)


def test_each_item_that_a_rewrite_removes_or_changes_is_recorded():
    checks = {"tags": lambda tags, _: "too many" if tags[4:] else None}
    replies = {"tags": [*"abcde"]}, {"tags": [*"acxe"]}
    repairs = result_of(checked(Tags, *replies, checks=checks, include_raw=True)).repairs
    assert [(repair.line, repair.correction, repair.reason) for repair in repairs] == [
        ('tags[1]: "b"', None, "too many"),
        ('tags[3]: "d"', 'tags[3]: "x"', "too many"),
    ]


def test_identical_lines_are_judged_only_with_the_rest_of_their_list(call):
    lines = [*items("ticket") * 60, {"name": "voucher", "price": -50}]
    chain = checked(Invoice, {"subtotal": 10, "items": lines})
    assert len(call(chain).items) == 61 and len(chain.llm.requests) == 1


def test_a_field_with_no_ascii_name_is_asked_for_under_a_key():
    schema = {"properties": {"客户": {"properties": {"名字": {}, "城市": {}}}}}
    checks = dict.fromkeys(["客户.名字", "客户.城市"], not_bad)
    replies = {"客户": {"名字": "bad", "城市": "bad"}}, {"value": "安", "value_1": "京"}
    assert checked(schema, *replies, checks=checks).invoke("go") == {
        "客户": {"名字": "安", "城市": "京"}
    }


def test_a_bad_escape_is_named_to_the_model():
    chain = checked(Tags, r'{"tags": ["\d+"]}', {"tags": [r"\d+"]})
    assert chain.invoke("go").tags == [r"\d+"] and "backslash" in told(chain, 1)


def test_the_reply_is_kept_if_time_runs_out_during_the_checks():
    async def slow(tag, request):
        await asyncio.sleep(60 if tag == "b" else 0)

    for on_failure in ("raise", "drop"):
        settings = {"checks": {"tags[*]": slow}, "on_failure": on_failure}
        chain = checked(Tags, {"tags": [*"abc"]}, budget=Budget(seconds=0.5), **settings)
        with pytest.raises(Unsolved, match="out_of_time") as raised:
            asyncio.run(chain.ainvoke("go"))
        assert raised.value.result.answer == {"tags": [*"abc"]} and raised.value.result.faults


@pytest.mark.parametrize("as_given", [lambda result: result, lambda result: result.model_dump()])
def test_a_failed_extraction_is_continued_as_an_extraction(as_given):
    weak = checked(Tags, {"tags": ["a", "bad", "c"]}, checks=TAGS, include_raw=True)
    strong = checked(Tags, {"tags_1": "b"}, checks=TAGS)
    assert strong.invoke(Request("go", start_from=as_given(result_of(weak)))).tags == [*"abc"]
    assert len(strong.llm.requests) == 1 and "bad is not sold" in told(strong, 0)


def test_an_earlier_output_is_shown_only_if_the_request_is_new():
    class Price(BaseModel):
        cents: int
        _from_dollars = field_validator("cents")(lambda dollars: dollars * 100)

    chain = checked(Price, {"cents": 5}, {"cents": 6})
    earlier = chain.invoke("go")
    assert chain.invoke(Request("go", start_from=earlier)).cents == 500
    assert chain.invoke(Request("One dollar more", start_from=earlier)).cents == 600
    assert chain.llm.requests[1][-2].text == '{"cents": 5}'


@pytest.mark.parametrize(
    ("repair", "is_unusable"), [({"name": "tea"}, True), ({"items_0_name": "bad"}, False)]
)
def test_a_failure_says_whether_the_repair_had_the_wrong_keys(repair, is_unusable):
    chain = checked(Basket, basket("bad"), repair, checks=NAMES)
    with pytest.raises(Unsolved) as failure:
        chain.invoke("go")
    assert ("not the JSON that the repair asked for" in str(failure.value)) == is_unusable
