"""`Drop`, `Replace` and `on_failure`: the user decides what may be dropped or normalised."""

import asyncio
from datetime import date

import pytest
from pydantic import BaseModel, Field, SecretStr, field_validator

from aot_chain import AoTOutputParser, Budget, Drop, Replace, Unsolved
from tests.outputs.samples import NAMES, Basket, Item, basket, checked, items, names, not_bad, told


def drops_bad(value, request):
    return Drop("it is not sold") if str(value).startswith("bad") else None


def repairs_of(output):
    result = AoTOutputParser(strict=False).invoke(output["raw"])
    return [(repair.line, repair.correction) for repair in result.repairs]


class Shop(BaseModel):
    name: str = "the shop"
    owner: str | None
    offer: Item | None = None
    stock: dict[str, str] = {}


def test_drop_removes_the_item_with_no_call(call):
    checks = {"items[*].name": drops_bad}
    chain = checked(Basket, basket("bad", "b", "bad2", "d"), checks=checks, include_raw=True)
    output = call(chain)
    assert names(output["parsed"]) == ["b", "d"] and len(chain.llm.requests) == 1
    assert repairs_of(output) == [
        ('items[0]: {"name": "bad", "price": 1.0}', None),
        ('items[2]: {"name": "bad2", "price": 1.0}', None),
    ]


def test_drop_removes_the_nearest_optional_field_or_entry():
    first = {"name": "bad", "owner": "bad", "offer": items("bad")[0]}
    checks = dict.fromkeys(["name", "owner", "offer.name", "stock[*]"], drops_bad)
    chain = checked(Shop, first | {"stock": {"a": "bad", "b": "tea"}}, checks=checks)
    assert chain.invoke("go") == Shop(owner=None, stock={"b": "tea"})


def test_drop_is_a_refusal_where_nothing_can_be_removed():
    chain = checked(Basket, basket() | {"shop": "bad"}, {"shop": "Ely"}, checks={"shop": drops_bad})
    assert chain.invoke("go").shop == "Ely" and "it is not sold" in told(chain, 1)


def test_the_parent_is_checked_after_a_drop():
    checks = {"items[*].name": drops_bad, "items": lambda got, _: None if got else "it is empty"}
    chain = checked(Basket, basket("bad"), {"items": items("a")}, checks=checks)
    assert names(chain.invoke("go")) == ["a"] and "it is empty" in told(chain, 1)


@pytest.mark.parametrize(("verdict", "left"), [(Drop("no"), "az"), (Replace("m"), "amz")])
def test_a_verdict_finds_its_item_in_a_list_that_a_validator_sorts(verdict, left):
    class Sorted(BaseModel):
        tags: list[str]
        _sort = field_validator("tags")(lambda tags: sorted(tags))

    checks = {"tags[*]": lambda tag, _: verdict if tag == "bad" else None}
    assert checked(Sorted, {"tags": ["z", "a", "bad"]}, checks=checks).invoke("go").tags == [*left]


def test_replace_normalises_with_no_call_and_records_only_changes(call):
    async def lower(name, request):
        await asyncio.sleep(0)
        return Replace(name.lower())

    output = call(
        checked(Basket, basket("a", "B"), checks={"items[*].name": lower}, include_raw=True)
    )
    assert names(output["parsed"]) == ["a", "b"]
    assert repairs_of(output) == [('items[1].name: "B"', 'items[1].name: "b"')]


def test_a_replacement_is_validated_and_checked():
    def tidy(name, request):
        return Replace(name.strip()) if name != name.strip() else not_bad(name, request)

    chain = checked(Basket, basket(" bad"), {"items_0_name": "a"}, checks={"items[*].name": tidy})
    assert names(chain.invoke("go")) == ["a"]
    with pytest.raises(Unsolved, match="valid number"):
        checked(Basket, basket("a"), checks={"items[*].price": lambda *_: Replace("x")}).invoke(
            "go"
        )


def test_a_replacement_that_never_settles_is_an_error():
    chain = checked(Basket, basket(), checks={"shop": lambda shop, _: Replace(shop + "!")})
    with pytest.raises(ValueError, match="shop keeps replacing"):
        chain.invoke("go")


def test_what_a_replacement_leaves_alone_is_not_changed_by_being_read_again():
    class Line(BaseModel):
        on: date = Field(validation_alias="day")
        cents: int
        key: SecretStr
        note: str = Field(default="", exclude=True)
        _from_dollars = field_validator("cents")(lambda dollars: dollars * 100)

    class Bill(BaseModel):
        lines: list[Line]

    line = {"day": "2030-01-02", "cents": 5, "key": "hush", "note": "n"}
    checks = {
        "lines[*]": lambda line, _: Replace(line.model_copy(update={"on": date(2030, 1, 1)})),
        "lines": lambda lines, _: Replace(lines[:1]),
    }
    bill = checked(Bill, {"lines": [line, line]}, checks=checks).invoke("go")
    assert bill == Bill(lines=[line | {"day": "2030-01-01"}])


def test_by_default_an_item_that_stays_refused_fails_the_request(call):
    with pytest.raises(Unsolved) as raised:
        call(checked(Basket, basket("a", "bad"), checks=NAMES))
    assert raised.value.result.answer == basket("a", "bad")


def test_on_failure_drop_removes_only_what_repair_left_refused(call):
    replies = basket("a", "bad", "bad2"), {"items_1_name": "b", "items_2_name": "bad2"}
    settings = {"on_failure": "drop", "budget": Budget(queries=2), "include_raw": True}
    output = call(checked(Basket, *replies, checks=NAMES, **settings))
    assert names(output["parsed"]) == ["a", "b"] and output["parsing_error"] is None
    assert repairs_of(output)[-1] == ('items[2]: {"name": "bad2", "price": 1.0}', None)


def test_on_failure_drop_fails_with_the_whole_document_if_the_parent_is_then_refused():
    checks = NAMES | {"items": lambda got, _: None if got[1:] else "two are needed"}
    with pytest.raises(Unsolved) as raised:
        checked(Basket, basket("a", "bad"), checks=checks, on_failure="drop").invoke("go")
    result = raised.value.result
    assert result.answer == basket("a", "bad") and list(result.faults) == ["items[1].name"]
    assert not result.repairs


def test_an_unknown_on_failure_is_an_error():
    with pytest.raises(ValueError, match="'raise' or 'drop'"):
        checked(Basket, basket(), on_failure="ignore")
