"""`with_checked_output`."""

import asyncio
from dataclasses import dataclass
from typing import Annotated

import pytest
from langchain_core.runnables import RunnableLambda
from pydantic import AliasChoices, BaseModel, Field, field_validator, model_validator
from typing_extensions import TypedDict

from aot_chain import AoTOutputParser, Budget, Request, Unsolved, with_checked_output
from aot_chain.testing import ScriptedChatModel
from tests.samples import MENU, Dinner, listed, menu, no_repeats


class Week(BaseModel):
    """Dinners for a week."""

    dinners: list[Dinner] = Field(description="in order", min_length=3, max_length=3, alias="meals")
    note: str = ""


class Titled(BaseModel):
    title: str
    dinners: list[Dinner]
    shopping: list[str]

    @model_validator(mode="after")
    def enough(self):
        assert len(self.shopping) >= len(self.dinners), "buy something for each dinner"
        return self


class Words(TypedDict):
    words: list[str] | None


@dataclass
class Counts:
    counts: list[int]


def dishes(week):
    return [dinner.dish for dinner in week.dinners]


@pytest.mark.parametrize("asynchronous", [False, True])
def test_it_streams_growing_objects_of_accepted_steps(asynchronous):
    llm = ScriptedChatModel(
        [
            menu("fish") + menu("soup", "liver", "x"),
            menu("pie", "rice", start=2),
            '{"note": "Enjoy"}',
        ]
    )

    class Open(BaseModel):
        dinners: list[Dinner]
        note: str = ""

    chain = with_checked_output(llm, Open, check=no_repeats)

    async def pieces():
        return [piece async for piece in chain.astream("go")]

    seen = asyncio.run(pieces()) if asynchronous else list(chain.stream("go"))
    assert list(map(dishes, seen[:4])) == [
        ["fish"],
        ["soup"],
        ["soup", "pie"],
        ["soup", "pie", "rice"],
    ]
    assert [piece.note for piece in seen[3:]] == ["", "Enjoy"]


def test_other_fields_are_asked_for_once_the_list_is_complete():
    replies = [
        menu("soup", "pie"),
        '{"title": "T", "shopping": []}',
        '{"title": "T", "shopping": ["a", "b"], "dinners": []}',
    ]
    llm = ScriptedChatModel(replies)
    (week,) = with_checked_output(llm, Titled, "dinners", check=no_repeats).stream("go")
    assert (week.title, dishes(week)) == ("T", ["soup", "pie"])
    assert (
        menu("soup", "pie") in llm.requests[1][-1].text
        and "buy something" in llm.requests[2][-1].text
    )


def test_the_lists_own_limits_are_rules():
    llm = ScriptedChatModel([menu("soup"), menu("pie", "rice", "cake", start=2), "Done", "{}"])
    assert dishes(with_checked_output(llm, Week).invoke("go")) == ["soup", "pie", "rice"]
    assert "Dinners for a week. in order" in llm.requests[0][0].text
    assert "at least 3" in llm.requests[1][-1].text and "maxItems" in llm.requests[2][-1].text


@pytest.mark.parametrize(
    ("schema", "reply", "output"),
    [
        (Words, listed("a", "b"), {"words": ["a", "b"]}),
        (Counts, listed(1, 2), Counts([1, 2])),
        (Counts, listed(1, 2) + "Done.", Counts([1, 2])),
        (
            {"properties": {"n": {"type": "array", "items": {"type": "integer"}}}},
            "1. 7",
            {"n": [7]},
        ),
    ],
)
def test_kinds_of_schema(schema, reply, output):
    assert with_checked_output(ScriptedChatModel(reply), schema).invoke("go") == output


@pytest.mark.parametrize("replies", [[menu("liver")], [MENU, "Sorry."]])
def test_a_failure_raises_unsolved_so_that_fallbacks_work(replies):
    def chain(**settings):
        return with_checked_output(
            ScriptedChatModel(replies), Titled, "dinners", check=no_repeats, **settings
        )

    with pytest.raises(Unsolved):
        chain().invoke("go")
    assert chain().with_fallbacks([RunnableLambda(lambda _: "other")]).invoke("go") == "other"
    raw = chain(include_raw=True).invoke("go")
    assert raw["parsed"] is None and raw["parsing_error"].result.status == "failed"


def test_the_raw_message_has_the_whole_bill_and_a_budget_is_exact():
    llm = ScriptedChatModel([MENU, '{"note": "x"}'])
    raw = with_checked_output(llm, Week, include_raw=True).invoke("go")
    assert (raw["parsed"].note, raw["parsing_error"]) == ("x", None)
    assert AoTOutputParser().invoke(raw["raw"]).queries == 2
    with pytest.raises(Unsolved, match="out_of_queries"):
        with_checked_output(ScriptedChatModel(MENU), Week, budget=Budget(queries=1)).invoke("go")


@pytest.mark.parametrize(
    ("schema", "steps", "cause"),
    [(Titled, None, "dinners, shopping"), (Dinner, None, "it has none"), (Week, "note", "meals")],
)
def test_the_list_must_be_plain_to_see(schema, steps, cause):
    with pytest.raises(ValueError, match=cause):
        with_checked_output("openai:m", schema, steps)


class Sorted(BaseModel):
    steps: list[str]

    @field_validator("steps")
    @classmethod
    def in_order(cls, steps):
        return sorted(steps)


def test_a_list_that_a_validator_changes_is_checked_again():
    def chain(first):
        return with_checked_output(
            ScriptedChatModel(listed("b", "a")),
            Sorted,
            check=lambda s, _: None if s[0] in first else "no",
        )

    assert chain("ab").invoke("go").steps == ["a", "b"]
    with pytest.raises(Unsolved, match="changed the list"):
        chain("b").invoke("go")


def test_validators_may_count_on_the_whole_output():
    class Limited(BaseModel):
        limit: int = 1
        steps: list[str] = Field(validation_alias=AliasChoices("plan", "steps"))

        @field_validator("steps")
        @classmethod
        def within(cls, steps, info):
            assert steps[1] and len(steps) <= info.data["limit"]
            return steps

    llm = ScriptedChatModel([listed("a", "b"), '{"limit": 2}'])
    assert list(with_checked_output(llm, Limited).stream("go"))[-1].steps == ["a", "b"]


def test_an_earlier_output_can_be_revised():
    class Cooking(TypedDict):
        status: str
        steps: list[str]
        shopping: Annotated[list[str], ..., "in French"]

    earlier = {"status": "new", "steps": ["chop"], "shopping": ["oeuf"]}
    llm = ScriptedChatModel(["2. sel", '{"status": "new", "steps": []}'])
    chain = with_checked_output(llm, Cooking, "shopping", instruction="Shop.").bind(shots=0)
    assert chain.invoke(Request("go", start_from=earlier))["shopping"] == ["oeuf", "sel"]
    assert llm.requests[0][0].text.startswith("Shop. in French")
