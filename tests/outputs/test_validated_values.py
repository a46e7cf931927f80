"""Verdicts on values that differ from their JSON, because of a default or a validator."""

from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, AliasPath, BaseModel, Field, create_model, model_validator, v1

from aot_chain import Drop, Replace, Unsolved
from tests.outputs.samples import Basket, Item, checked, items, names, told

Cents = Annotated[int, AfterValidator(lambda dollars: dollars * 100)]


def output(kind, data, checks, default=...):
    """Return the field `x` of a checked output, which must need no second call."""
    chain = checked(create_model("Holder", x=(kind, default)), data, checks=checks)
    value = chain.invoke("go").x
    assert len(chain.llm.requests) == 1
    return value


def drops_bad(value, request):
    return None if value and "bad" not in value else Drop("no")


class Person(BaseModel):
    name: str
    email: str | None = None


def test_dropping_an_optional_field_keeps_its_item():
    people = [{"name": "a", "email": "bad"}, {"name": "b", "email": None}, {"name": "c"}]
    kept = output(list[Person], {"x": people}, {"x[*].email": drops_bad})
    assert kept == [Person(name=name) for name in "abc"]


class Memo(BaseModel):
    kind: Literal["memo"]
    note: str


class Order(BaseModel):
    kind: Literal["order"]
    note: str | None = ""


def test_drop_follows_the_rules_of_the_items_own_member_of_a_union():
    data = {"x": [{"kind": "memo", "note": "bad"}, {"kind": "order", "note": "bad"}]}
    assert output(list[Memo | Order], data, {"x[*].note": drops_bad}) == [Order(kind="order")]


@pytest.mark.parametrize(
    "tidy",
    [
        lambda tags: [tag.lower() for tag in tags if tag],
        lambda tags: sorted((tag.strip().lower() for tag in tags if tag), reverse=True),
    ],
)
def test_a_verdict_finds_its_item_in_a_list_that_a_validator_changes(tidy):
    def known(tag, request):
        return None if tag in ("zed", "ann") else Drop("no")

    data = {"x": ["", "Zed", " Bad", "Ann"]}
    kind = Annotated[list[str], AfterValidator(tidy)]
    assert output(kind, data, {"x[*]": known}) == ["zed", "ann"]


def test_a_verdict_finds_its_item_under_a_validator_of_the_whole():
    class Tidy(Basket):
        @model_validator(mode="after")
        def in_lower_case(self):
            self.items = [Item(name=item.name.lower(), price=1) for item in reversed(self.items)]
            return self

    data = {"shop": "Ely", "items": items("BAD", "A", "B")}
    assert names(checked(Tidy, data, checks={"items[*].name": drops_bad}).invoke("go")) == [*"ba"]


def test_every_repeat_in_a_set_is_dropped_in_one_round():
    asked = []
    checks = {"x[*]": lambda tag, request: asked.append(tag) or drops_bad(tag, request)}
    assert output(set[str], {"x": ["a", *["bad"] * 2000]}, checks) == {"a"} and len(asked) == 2


@pytest.mark.parametrize(
    ("kind", "written", "path", "change", "expected"),
    [
        (set[int], [5, 16], "x[*]", lambda n: min(n, 5), {5}),
        (Annotated[list[str], AfterValidator(sorted)], ["a", "A"], "x[*]", str.lower, ["a", "a"]),
        (Decimal, "1.5", "x", lambda n: n.quantize(Decimal("0.01")), Decimal("1.50")),
        (dict, {"b": 1, "a": 2}, "x", lambda d: dict(sorted(d.items())), {"a": 2, "b": 1}),
        (list[str], ["a", "", "b"], "x", lambda tags: filter(None, tags), ["a", "b"]),
        (
            Annotated[list[Cents], AfterValidator(list)],
            [5, 5, 3],
            "x",
            lambda amounts: list(dict.fromkeys(amounts)),
            [500, 300],
        ),
    ],
)
def test_a_replacement_takes_effect(kind, written, path, change, expected):
    checks = {path: lambda value, request: Replace(change(value))}
    assert repr(output(kind, {"x": written}, checks)) == repr(expected)


def test_a_time_can_be_replaced_by_the_same_moment_in_another_zone():
    checks = {"x": lambda at, request: Replace(at.astimezone(UTC))}
    assert output(datetime, {"x": "2024-01-01T10:00:00+02:00"}, checks).hour == 8


def test_a_field_with_an_alias_path_can_be_replaced():
    city = Field(validation_alias=AliasPath("address", "city"))
    checks = {"x": lambda name, request: Replace(name.title())}
    assert output(str, {"address": {"city": "OSLO"}}, checks, city) == "Oslo"


class Line(BaseModel):
    name: str
    cents: Cents = 0


def test_replacing_a_list_does_not_validate_its_unchanged_fields_twice():
    def lower(lines, request):
        return Replace([line.model_copy(update={"name": line.name.lower()}) for line in lines])

    (line,) = output(list[Line], {"x": [{"name": "Tea", "cents": 3}]}, {"x": lower})
    assert (line.name, line.cents) == ("tea", 300)


def test_a_replacement_that_a_validator_would_convert_again_is_an_error():
    with pytest.raises(ValueError, match=r"Replace\(500\), which a validator turns into 50000"):
        output(Cents, {"x": -5}, {"x": lambda cents, request: Replace(abs(cents))})


def test_a_replacement_inside_a_default_keeps_the_rest_of_it():
    def lower(text, request):
        return Replace(text.lower())

    assert output(list[str], {}, {"x[*]": lower}, ["A", "b"]) == ["a", "b"]
    default = Person(name="A", email="e")
    assert output(Person, {}, {"x.name": lower}, default) == Person(name="a", email="e")


@pytest.mark.parametrize("text", ["NaN", "-inf", "Infinity", "1e999"])
def test_a_number_that_is_not_finite_is_refused_in_quotes_too(text):
    first = {"name": text, "price": text}
    chain = checked(Item, first, {"price": 2})
    assert chain.invoke("go") == Item(name=text, price=2) and "finite" in told(chain, 1)


def test_a_validator_may_rename_keys():
    class Lenient(Person):
        _lower = model_validator(mode="before")(lambda d: {k.lower(): v for k, v in d.items()})

    assert output(Lenient, {"x": {"Name": "a", "Email": "e"}}, {}).email == "e"


class Old(v1.BaseModel):
    tags: list[str] = []
    count: int = 0


class Strict(BaseModel, extra="forbid"):
    tags: list[str] = []
    count: int = 0


@pytest.mark.parametrize(
    ("schema", "fault", "checks", "repair"),
    [
        (Old, {"count": "x"}, {}, {"tags": ["a"], "count": 1}),
        (Strict, {"count": 1, "other": 1}, {}, {"tags": ["a"], "count": 1}),
        (Strict, {}, {"$": lambda whole, _: None if whole.count else "count it"}, {"count": 1}),
    ],
)
def test_a_fault_in_one_field_does_not_cost_another_its_items(schema, fault, checks, repair):
    answer = checked(schema, {"tags": ["a", "b"]} | fault, repair, checks=checks).invoke("go")
    assert (answer.tags, answer.count) == (["a", "b"], 1)


def test_null_does_not_remove_a_whole_list():
    checks = {"tags": lambda tags, request: "a tag comes twice" if tags[1:] else None}
    with pytest.raises(Unsolved) as caught:
        checked(Strict, {"tags": ["a", "a"]}, {"tags": None}, checks=checks).invoke("go")
    assert caught.value.result.answer == {"tags": ["a", "a"]}


def test_a_reordered_reply_does_not_mix_up_items_with_several_refused_fields():
    class Row(Person):
        amount: int

    def lower(text, request):
        return None if text.islower() else "use lower case"

    zed, ann = ({"name": name, "email": name, "amount": n} for name, n in (("Z", 500), ("A", 7)))
    right = [row | dict.fromkeys(("name", "email"), row["name"].lower()) for row in (zed, ann)]
    checks = {"x[*].name": lower, "x[*].email": lower}
    schema = create_model("Holder", x=(list[Row], ...))
    chain = checked(schema, {"x": [zed, ann]}, {"x": right[::-1]}, {"x": right}, checks=checks)
    assert chain.invoke("go").model_dump() == {"x": right}
