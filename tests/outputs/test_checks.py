"""`checks=`, validators, `prompt=` and every kind of schema."""

import asyncio
import pickle
import typing
import uuid
from dataclasses import dataclass
from datetime import date
from typing import Annotated, NotRequired

import pytest
from langchain_core.documents import Document
from langchain_core.prompts import ChatPromptTemplate
from pydantic import AliasPath, BaseModel, ConfigDict, Field, RootModel, field_validator, v1

from aot_chain import AoTOutputParser, Budget, Request, Unsolved, with_checked_output
from tests.outputs.samples import NAMES, Basket, Item, basket, checked, model, names, not_bad


class Stop(BaseModel):
    city: str = Field(alias="town")
    on: date | None = None


class Day(BaseModel):
    stops: list[Stop]


class Trip(BaseModel):
    days: list[Day]
    fares: dict[int, float] = {}
    guide: Item | None = None


TRIP = {
    "days": [{"stops": [{"town": "Ely", "on": "2030-01-02"}]}, {"stops": [{"town": "Rye"}]}],
    "fares": {"1": 2.5},
}


@pytest.mark.parametrize(
    ("path", "values"),
    [
        ("days[*].stops[*].city", ["Ely", "Rye"]),
        ("$.days[*].stops[*].town", ["Ely", "Rye"]),
        ("days[*].stops[*].on", [date(2030, 1, 2), None]),
        ("days[*]", Trip(**TRIP).days),
        ("fares[*]", [2.5]),
        ("guide", [None]),
        ("guide.name", []),
        ("$", [Trip(**TRIP)]),
    ],
)
def test_a_check_sees_each_value_once_in_the_users_type(call, path, values):
    seen = []
    chain = checked(Trip, TRIP, checks={path: lambda value, request: seen.append((value, request))})
    assert call(chain) == Trip(**TRIP) and seen == [(value, "go") for value in values]
    assert len(chain.llm.requests) == 1


@pytest.mark.parametrize("schema", [Trip, Trip.model_json_schema()])
@pytest.mark.parametrize(
    "path", ["dais", "days.stops", "days[0]", "days[*].stops[*].on.year", "guide[*]", ""]
)
def test_a_path_that_the_schema_lacks_is_an_error_at_once(schema, path):
    with pytest.raises(ValueError, match="no path"):
        with_checked_output("openai:m", schema, checks={path: not_bad})


def test_a_check_may_be_async(call):
    async def check(name, request):
        await asyncio.sleep(0)
        return not_bad(name, request)

    chain = checked(Basket, basket("bad"), basket("a"), checks={"items[*].name": check})
    assert names(call(chain)) == ["a"]


def test_an_exception_in_a_check_names_the_location():
    with pytest.raises(ZeroDivisionError) as raised:
        checked(Basket, basket("a"), checks={"shop": lambda *_: 1 / 0}).invoke("go")
    assert "shop" in raised.value.__notes__[0]
    with pytest.raises(TypeError, match="reason or None"):
        checked(Basket, basket("a"), checks={"shop": lambda *_: False}).invoke("go")


def test_what_is_returned_is_what_the_checks_saw_and_was_validated_once(call):
    class Line(BaseModel):
        id: uuid.UUID = Field(default_factory=uuid.uuid4)
        cents: int

        @field_validator("cents")
        @classmethod
        def from_dollars(cls, dollars):
            return dollars * 100

    class Bill(BaseModel):
        lines: list[Line]

    seen = []
    checks = dict.fromkeys(["lines[*]", "$"], lambda value, _: seen.append(value))
    bill = call(checked(Bill, {"lines": [{"cents": 5}]}, checks=checks))
    assert bill.lines[0].cents == 500 and seen[-2:] == [bill.lines[0], bill]


def test_a_prompts_variables_are_the_request(call):
    class Quote(BaseModel):
        text: str

        @field_validator("text")
        @classmethod
        def quoted(cls, text, info):
            assert text in info.context["docs"][0].page_content, "that is in no document"
            return text

    given, seen = {"question": "Why?", "docs": [Document("It rained.")], "key": "hush"}, []
    prompt = ChatPromptTemplate([("system", "{docs}"), ("user", "{question}")])
    checks = {"text": lambda _, request: seen.append(request)}
    chain = checked(
        Quote, {"text": "snow"}, {"text": "rained"}, prompt=prompt, checks=checks, include_raw=True
    )
    output = call(chain, given)
    assert output["parsed"].text == "rained" and seen[0] is given
    assert "It rained." in str(chain.llm.requests[0]) and "in no document" in str(
        chain.llm.requests[1]
    )
    assert "hush" not in str([chain.llm.requests, output["raw"]])


def test_an_instruction_and_earlier_messages_reach_the_model():
    chain = checked(Basket, basket(), instruction="Shop well.")
    chain.invoke(Request({"budget": 5}, [("user", "Hello"), ("ai", "Hi")]))
    system, *said = chain.llm.requests[0]
    assert system.text.startswith("Shop well.") and '"shop"' in system.text
    assert [message.text for message in said] == ["Hello", "Hi", 'Request: {"budget": 5}']


class Leaf(typing.TypedDict):
    on: Annotated[date, ..., "the day"]
    size: Annotated[int | None, None, "if known"]
    below: NotRequired[list["Leaf"]]


@dataclass
class Visit:
    on: date


class Old(v1.BaseModel):
    town: str = v1.Field(alias="Town")


class Strict(BaseModel):
    model_config = ConfigDict(strict=True)
    on: date


DAY = {"on": "2030-01-02"}
NUMBER = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
WRAPPED = [
    NUMBER,
    {"name": "n", "parameters": NUMBER},
    {"type": "function", "function": {"name": "n", "parameters": NUMBER}},
    {"type": "json_schema", "json_schema": {"name": "n", "strict": True, "schema": NUMBER}},
    {"name": "n", "input_schema": NUMBER},
    {"toolSpec": {"name": "n", "inputSchema": {"json": NUMBER}}},
    {"allOf": [{"$ref": "#/definitions/n"}], "definitions": {"n": NUMBER}},
    {"properties": {"n": {"type": "number", "minimum": 0, "exclusiveMinimum": True}}},
]


def counted(n: int):
    """Count."""


@pytest.mark.parametrize(
    ("schema", "bad", "good", "output"),
    [
        *((schema, {"n": "x"}, {"n": 1}, {"n": 1}) for schema in [*WRAPPED, counted]),
        (Leaf, (tree := DAY | {"size": None, "below": [DAY], "x": 1}) | {"on": 3}, DAY, tree),
        (Visit, {"on": "soon"}, DAY, Visit(date(2030, 1, 2))),
        (Strict, {"on": 3}, DAY, Strict(on=date(2030, 1, 2))),
        (Old, {}, {"Town": "Ely"}, Old(Town="Ely")),
        (RootModel[list[int]], ["x"], [1], RootModel[list[int]]([1])),
        (RootModel[dict[str, int]], {"a": "x"}, {"a": 1}, RootModel[dict[str, int]]({"a": 1})),
        (RootModel[int], '"x"', 1, RootModel[int](1)),
        (
            {"properties": {"s": {"type": "string", "pattern": r"^\p{L}+$"}}},
            {"s": "1"},
            {"s": "ö"},
            {"s": "ö"},
        ),
        (
            {"properties": {"s": {"type": "string", "nullable": True}}},
            {"s": 1},
            {"s": None},
            {"s": None},
        ),
    ],
)
def test_kinds_of_schema(call, schema, bad, good, output):
    chain = checked(schema, bad, good)
    assert call(chain) == output and len(chain.llm.requests) == 2


def test_a_model_of_pydantic_1_is_checked_by_its_aliases():
    assert (
        checked(Old, {"Town": "bad"}, {"Town": "Ely"}, checks={"Town": not_bad}).invoke("go").town
        == "Ely"
    )


@pytest.mark.parametrize(
    "layout",
    [
        "```json\n@\n```",
        "\n ```\n@```\n",
        '<think>\n{"shop": "draft", "items": []}\n</think>@',
        '{"shop": "draft", "items": []}\nNo.</think>\n@',
    ],
)
def test_a_valid_reply_is_read_in_any_layout(call, layout):
    chain = checked(Basket, layout.replace("@", '{"shop": "a\nb",\n"items": []}'))
    assert call(chain).shop == "a\nb" and len(chain.llm.requests) == 1


@pytest.mark.parametrize(
    "reply",
    [
        '{"name": "a"}\nOr else:\n{"name": "b"}',
        '{"name": "a"} or {"name": "b"}',
        '{"name": "a", "name": "b"}',
        'I would never say {"name": "a"}.',
        '{"properties": {"name": "a"}}',
        '{"name": "a",}',
        'Here it is:\n```json\n{"name": "a"}\n```',
        '{"name": "a"}\nSorry, that is wrong.',
        '<deliberation>\nMaybe:\n{"name": "a"}\nBut then',
        '{"draft": [oops,\n{"name": "a"}\n]}',
        '{"name": "a", "size": NaN}',
        '{"name": "a", "size": -1e999}',
        '1. "a"',
        "",
    ],
)
def test_a_reply_that_is_not_plainly_one_document_is_asked_for_again(reply):
    class Named(BaseModel):
        name: str = "default"

    assert checked(Named, reply, {"name": "c"}).invoke("go").name == "c"


def test_a_list_written_as_a_string_is_parsed_and_counted_as_a_repair():
    output = checked(
        Basket, {"shop": "E", "items": '[{"name": "a", "price": 1}]'}, include_raw=True
    ).invoke("go")
    result = AoTOutputParser().invoke(output["raw"])
    assert (names(output["parsed"]), result.queries, len(result.repairs)) == (["a"], 1, 1)


def test_json_that_is_nested_too_deeply_is_refused_at_once():
    chain = checked({"type": "object"}, '{"a": ' * 5000)
    with pytest.raises(Unsolved, match="deeper than the limit of 100"):
        chain.invoke("go")
    assert len(chain.llm.requests) == 1
    with pytest.raises(Unsolved, match="deeper than the limit of 100"):
        checked({"type": "object"}, '{"a": ' * 101 + "1" + "}" * 101).invoke("go")
    deep = NUMBER
    for depth in range(60):
        deep = {"properties": {"a": deep}}
        if depth == 45:
            assert checked(deep, {}).invoke("go") == {}
    with pytest.raises(ValueError, match="deeper than the limit of 100"):
        with_checked_output("openai:m", deep)


def test_a_long_request_and_a_long_document_are_handled():
    chain = checked(Basket, basket(*map(str, range(3000))), checks=NAMES)
    assert len(chain.invoke("x" * 2_000_000).items) == 3000


def test_a_checked_output_can_be_pickled_and_bound():
    chain = pickle.loads(pickle.dumps(with_checked_output("openai:m", Basket, checks=NAMES)))
    with pytest.raises(Unsolved, match="budget of 2 queries"):
        chain.bind(llm=model(basket("bad")), budget=Budget(queries=2)).invoke("go")


@pytest.mark.parametrize(
    ("field", "good", "bad"),
    [
        ({"type": "STRING"}, "a", 1),
        ({"type": "string", "required": True}, "a", 1),
        ({"type": "array", "items": [{"type": "string"}]}, ["a", 1], [1]),
        ({"type": "string", "enum": ["a"], "nullable": True}, None, "b"),
    ],
)
def test_schema_dialects_that_providers_accept_are_enforced(field, good, bad):
    chain = checked({"title": "T", "properties": {"a": field}}, {"a": bad}, {"a": good})
    assert chain.invoke("go") == {"a": good} and len(chain.llm.requests) == 2


@pytest.mark.parametrize(
    ("path", "wrap"), [(0, lambda name: [name]), ("first", lambda name: {"first": name})]
)
def test_a_field_with_an_alias_path_is_checked(path, wrap):
    class Person(BaseModel):
        name: str = Field(validation_alias=AliasPath("names", path))

    chain = checked(
        Person, {"names": wrap("bad")}, {"names": wrap("Ann")}, checks={"name": not_bad}
    )
    assert chain.invoke("go").name == "Ann"
