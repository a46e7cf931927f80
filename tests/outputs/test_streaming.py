"""`stream` of a checked output."""

from dataclasses import dataclass
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field, create_model, field_validator

from aot_chain import Drop, Replace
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
)


def test_objects_grow_while_the_model_writes_and_hold_no_refused_value():
    chain = checked(Basket, basket("a", "bad", "c"), {"items_1_name": "b"}, checks=NAMES)
    seen = [(piece.shop, names(piece), len(chain.llm.streamed)) for piece in chain.stream("go")]
    assert [listed for _, listed, _ in seen] == [[], ["a"], ["a", "c"], ["a", "b", "c"]]
    assert seen[0][0] == "Ely" and seen[0][2] < seen[1][2] < seen[2][2]


def test_dicts_grow_and_a_value_waits_for_its_own_check():
    checks = {"shop": not_bad, "items": lambda got, _: None if len(got) == 2 else "two"}
    chain = checked(
        Basket.model_json_schema(),
        basket("a", "b") | {"shop": "bad"},
        {"shop": "Ely"},
        checks=checks,
    )
    assert list(chain.stream("go")) == [{"items": items("a", "b")}, basket("a", "b")]


def test_a_required_field_is_none_until_it_comes():
    pieces = list(checked(Basket, {"items": items("a"), "shop": "Ely"}).stream("go"))
    assert [(piece.shop, names(piece)) for piece in pieces] == [
        (None, ["a"]),
        ("Ely", ["a"]),
        ("Ely", ["a"]),
    ]


def test_a_document_with_a_rule_on_the_whole_is_shown_only_once_it_passes():
    wrong, right = ({"subtotal": 2, "items": items(*names)} for names in ("a", "ab"))
    assert list(checked(Invoice, wrong, right).stream("go")) == [Invoice(**right)]
    no_secrets = {"$": lambda output, _: "it leaks" if output.shop == "secret" else None}
    chain = checked(Basket, basket("a") | {"shop": "secret"}, basket("a"), checks=no_secrets)
    assert list(chain.stream("go")) == [Basket(**basket("a"))]


def test_a_value_waits_for_a_validator_that_looks_at_its_siblings():
    class Span(BaseModel):
        start: int
        end: int

        @field_validator("end")
        @classmethod
        def is_later(cls, end, info):
            assert end >= (info.data or {}).get("start", 0), "it is before the start"
            return end

    chain = checked(Span, {"start": 5, "end": 1}, {"start": 5, "end": 7})
    assert [piece.end for piece in chain.stream("go")] == [None, 7]


@pytest.mark.parametrize(
    ("rule", "refused"), [({"uniqueItems": True}, ["a", "a"]), ({"minItems": 2}, ["a"])]
)
def test_a_list_that_breaks_its_schema_is_never_shown(rule, refused):
    schema = {"properties": {"tags": {"type": "array", **rule}}}
    pieces = list(checked(schema, {"tags": refused}, {"tags": ["a", "b"]}).stream("go"))
    assert pieces == [{"tags": ["a", "b"]}]


def test_a_dropped_item_is_never_shown_and_a_replaced_one_is_shown_replaced():
    def tidy(name, request):
        return Drop("it is not sold") if name == "bad" else Replace(name.upper())

    chain = checked(Basket, basket("a", "bad", "c"), checks={"items[*].name": tidy})
    assert list(map(names, chain.stream("go"))) == [[], ["A"], ["A", "C"], ["A", "C"]]


@dataclass
class Box:
    inner: Item | Basket


class Crate(BaseModel):
    inner: Item | Basket


@pytest.mark.parametrize("schema", [Box, Crate])
def test_a_union_comes_whole_and_in_its_own_type(schema):
    pieces = list(checked(schema, {"inner": basket("a", "b")}).stream("go"))
    assert [names(piece.inner) for piece in pieces] == [["a", "b"], ["a", "b"]]
    assert {(type(piece), type(piece.inner)) for piece in pieces} == {(schema, Basket)}


def test_changing_a_piece_does_not_change_the_answer():
    for piece in checked(Basket.model_json_schema(), basket("a", "b"), checks=NAMES).stream("go"):
        last = [item["name"] for item in piece.get("items", [])]
        for item in piece.get("items", []):
            item["name"] = "changed"
    assert last == ["a", "b"]


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]


def test_a_piece_has_its_own_type_and_has_been_through_its_validators():
    class Home(BaseModel):
        pet: Cat | Dog
        mails: list[str]
        state: str = "bad"
        _mask = field_validator("mails")(lambda mails: ["***" for _ in mails])

    reply = {"pet": {"kind": "dog"}, "mails": ["a@b"], "state": "good"}
    pieces = repr(list(checked(Home, reply, checks={"state": not_bad}).stream("go")))
    assert "***" in pieces and not any(text in pieces for text in ("Cat", "a@b", "bad"))


@dataclass
class Lower:
    tags: list[str]

    def __post_init__(self):
        assert all(tag.islower() for tag in self.tags)


class Small(Cat):
    count: int = Field(le=9)


class Large(Dog):
    count: int


@pytest.mark.parametrize(
    ("kind", "bad", "good"),
    [
        (Lower, {"tags": ["a", "777"]}, {"tags": ["a"]}),
        (dict[Literal["a", "b"], int], {"a": 1, "777": 2}, {"a": 1}),
        (Annotated[dict[str, int], Field(max_length=1)], {"a": 1, "b": 777}, {"a": 1}),
        (Small | Large, {"kind": "cat", "count": 777}, {"kind": "cat", "count": 7}),
        (tuple[str, int], [777, 1], ["a", 1]),
        (list[int], {"a": 777}, [1]),
    ],
)
def test_a_member_that_its_container_refuses_is_never_shown(kind, bad, good):
    schema = create_model("Holder", inner=(kind, ...), last=(int, ...))
    chain = checked(schema, {"inner": bad, "last": 1}, {"inner": good, "last": 1})
    pieces = list(chain.stream("go"))
    assert pieces[-1] == schema(inner=good, last=1) and "777" not in repr(pieces)
