"""A checked output whose list is a plan."""

import asyncio
import json
from dataclasses import dataclass
from typing import Annotated

import pytest
from langchain_core.runnables import RunnableLambda
from langchain_ollama import ChatOllama
from pydantic import AliasChoices, BaseModel, Field, field_validator, model_validator
from typing_extensions import TypedDict

from aot_chain import (
    Accept,
    AoTOutputParser,
    Budget,
    Drop,
    Example,
    Refuse,
    Request,
    Unsolved,
    with_checked_output,
)
from aot_chain.testing import ScriptedChatModel
from tests.outputs.samples import (
    NAMES,
    Basket,
    Invoice,
    basket,
    checked,
    items,
    model,
    names,
    not_bad,
    told,
)
from tests.samples import MENU, Dinner, listed, menu, no_repeats
from tests.server import Reply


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
        '{"title": "T", "shopping": ["a", "b"]}',
    ]
    llm = ScriptedChatModel(replies)
    *_, week = with_checked_output(llm, Titled, "dinners", check=no_repeats).stream("go")
    assert (week.title, dishes(week)) == ("T", ["soup", "pie"])
    assert '"pie"' in llm.requests[1][-2].text and "buy something" in llm.requests[2][-1].text


def test_the_lists_own_limits_are_rules():
    llm = ScriptedChatModel([menu("soup"), menu("pie", "rice", "cake", start=2), "Done", "{}"])
    assert dishes(with_checked_output(llm, Week, "meals").invoke("go")) == ["soup", "pie", "rice"]
    assert "Dinners for a week. in order" in llm.requests[1][0].text
    assert "minItems: 3" in llm.requests[1][-1].text and "maxItems" in llm.requests[2][-1].text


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
    chain = with_checked_output(ScriptedChatModel(reply), schema, check=lambda *_: None)
    assert chain.invoke("go") == output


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
    raw = with_checked_output(llm, Week, "meals", include_raw=True).invoke("go")
    assert (raw["parsed"].note, raw["parsing_error"]) == ("x", None)
    assert AoTOutputParser().invoke(raw["raw"]).queries == 2
    with pytest.raises(Unsolved, match="out_of_queries"):
        with_checked_output(
            ScriptedChatModel(MENU), Week, "meals", budget=Budget(queries=1)
        ).invoke("go")


@pytest.mark.parametrize(
    ("schema", "steps", "cause"),
    [(Titled, None, "dinners, shopping"), (Dinner, None, "it has none"), (Week, "note", "meals")],
)
def test_the_list_must_be_plain_to_see(schema, steps, cause):
    with pytest.raises(ValueError, match=cause):
        with_checked_output("openai:m", schema, steps, check=no_repeats)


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
    assert list(with_checked_output(llm, Limited, "steps").stream("go"))[-1].steps == ["a", "b"]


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


class Route(BaseModel):
    reasoning: str
    towns: list[str]
    summary: str


def route(*towns, summary="s"):
    return {"reasoning": "r", "towns": list(towns), "summary": summary}


def last_not_bad(towns, request):
    return not_bad(towns[-1], request)


def three(towns, request):
    return len(towns) >= 3 or "three are needed"


PLAN = {"check": last_not_bad, "done": three}


@pytest.mark.parametrize("towns", ["abc", "abcde", ["", " a ", "Impossible: no"]])
def test_a_right_plan_in_json_is_one_call_and_stays_whole(call, towns):
    chain = checked(Route, route(*towns), **PLAN)
    assert call(chain) == Route(**route(*towns)) and len(chain.llm.requests) == 1


def test_a_refused_step_is_searched_from_the_good_steps(call):
    replies = route("a", "bad", *"x" * 50), "2. bad2\nNo.\n2. b\n3. c\n", {"summary": "new"}
    chain = checked(Route, *replies, **PLAN)
    assert call(chain) == Route(**route(*"abc", summary="new"))
    assert chain.llm.requests[1][-2].text == '1. "a"\n' and "bad is not sold" in told(chain, 1)
    assert "summary" in told(chain, 2) and "reasoning" not in told(chain, 2)


def test_a_plan_that_is_not_done_goes_on_and_what_followed_it_is_asked_for_again():
    chain = checked(Route, route(*"ab"), "3. c\n", {"summary": "new"}, **PLAN)
    assert chain.invoke("go") == Route(**route(*"abc", summary="new"))
    assert "three are needed" in told(chain, 1)


@pytest.mark.parametrize("layout", ["{}", "```json\n{}\n```"])
def test_a_model_that_only_writes_json_mends_its_plan(call, layout):
    mended = layout.format(Route(**route(*"abcd")).model_dump_json())
    chain = checked(Route, route("a", "bad"), route("bad"), mended, **PLAN)
    assert call(chain) == Route(**route(*"abcd")) and len(chain.llm.requests) == 3


def test_a_plan_that_fails_keeps_its_good_steps():
    with pytest.raises(Unsolved) as raised:
        checked(Route, route("a", "bad"), **PLAN).invoke("go")
    result = raised.value.result
    assert result.answer["towns"] == ["a"] and "bad is not sold" in result.faults["towns"]


def test_a_model_that_reasons_is_read_to_the_end_and_sees_its_later_steps_as_a_draft():
    llm = model(route("a", "bad", "zebra"), route(*"abc"), profile={"reasoning_output": True})
    chain = with_checked_output(llm, Route, **PLAN)
    assert chain.invoke("go").towns == [*"abc"] and "zebra" in told(chain, 1)


def test_a_rule_on_the_whole_reopens_the_plan():
    invoice = {"subtotal": 2, "items": items("a", "b")}
    first = listed(*map(json.dumps, items("a")))
    chain = checked(Invoice, first, {"subtotal": 2}, invoice, check=lambda *_: None)
    assert chain.invoke("go") == Invoice(**invoice) and "do not add up" in told(chain, 2)


def test_a_plan_may_lie_in_one_member_of_a_union():
    class Next(BaseModel):
        move: Dinner | Route
        note: str

    reply = {"move": {"dish": "soup"}, "note": "n"}
    assert checked(Next, reply, steps="move.towns", **PLAN).invoke("go").move == Dinner(dish="soup")
    replies = {"move": route("bad"), "note": ""}, listed(*"abc"), {"move_summary": "s", "note": "n"}
    chain = checked(Next, *replies, steps="move.towns", **PLAN)
    assert chain.invoke("go") == Next(move=route(*"abc"), note="n")


def test_a_list_that_is_left_out_is_an_empty_plan():
    assert checked(Words, {"words": None}, listed(*"abc"), **PLAN).invoke("go") == {
        "words": [*"abc"]
    }


def test_checks_at_paths_hold_beside_a_plan(call):
    chain = checked(
        Basket,
        basket("a", "bad"),
        {"items_1_name": "b"},
        checks=NAMES,
        done=lambda s, _: len(s) == 2,
    )
    assert names(call(chain)) == ["a", "b"]


def test_an_observation_is_seen_before_the_next_step_and_no_rule_runs_twice():
    applied = []

    class Looking:
        def start(self, request):
            return 0

        def apply(self, count, town):
            applied.append(town)
            return Accept(count + 1, f"saw {town}")

        def done(self, count):
            return count == 2

    chain = checked(Words, {"words": ["a", "blind"]}, "2. b\n", rules=Looking())
    assert chain.invoke("go") == {"words": applied} == {"words": ["a", "b"]} and "saw a" in told(
        chain, 1
    )


def test_an_objective_asks_for_a_better_plan():
    replies = {"words": [*"abc"]}, listed(*"xyz"), "No."
    chain = checked(Words, *replies, objective=lambda towns, _: towns.count("a"), **PLAN)
    assert chain.invoke("go") == {"words": [*"xyz"]}


def test_with_examples_the_search_comes_first():
    chain = checked(Words, listed(*"abc"), examples=[Example("Kent", [*"xyz"])], **PLAN)
    assert chain.invoke("go") == {"words": [*"abc"]} and '1. "x"' in str(chain.llm.requests[0])


def test_the_result_of_a_failure_can_be_gone_on_from():
    failed = (
        checked(Route, route("a", "bad"), include_raw=True, **PLAN)
        .invoke("go")["parsing_error"]
        .result
    )
    chain = checked(Route, "2. b\n3. c\n", {"reasoning": "r", "summary": "s"}, **PLAN)
    assert chain.invoke(Request("go", start_from=failed)).towns == [*"abc"]


class Names(BaseModel):
    names: list[str]


def each_once(steps, request):
    return "it comes twice" if steps[-1] in steps[:-1] else not_bad(steps[-1], request)


def test_a_small_model_repairs_a_list_that_it_ends_itself_as_values(server):
    server.script(json.dumps({"names": ["a", "bad", "b"]}), '{"fixed": "c"}')
    llm = ChatOllama(model="small", base_url=server.url)
    assert with_checked_output(llm, Names, check=each_once).invoke("go").names == [*"acb"]


def test_a_small_models_plan_is_not_read_past_a_refused_step(server):
    looping = Reply('{"names": ["a", ' + '"bad", ' * 100, then="stall")
    server.script(looping, '2. "b"\n3. "c"')
    llm = ChatOllama(model="small", base_url=server.url)
    assert with_checked_output(llm, Names, **PLAN).invoke("go").names == [*"abc"]


def test_rules_that_are_an_empty_container_still_judge():
    class Stock(dict):
        def start(self, request):
            return 0

        def apply(self, count, item):
            return Accept(count + 1) if item in self else Refuse("it is not in stock")

    with pytest.raises(Unsolved, match="not in stock"):
        checked(Names, {"names": ["lamp"]}, rules=Stock()).invoke("go")


@pytest.mark.parametrize(("second", "wanted"), [("Done", []), ('3. "Done"', ["Done"])])
def test_a_numbered_done_is_asked_about(second, wanted):
    chain = checked(Names, "1. soup\n2. pie\n3. Done", second, check=lambda *_: None)
    assert chain.invoke("go").names == ["soup", "pie", *wanted]
    assert "with no number" in told(chain, 1)


def test_a_plan_is_judged_again_after_a_step_is_dropped():
    checks = {"names[*]": lambda name, _: Drop("it is closed") if name == "x" else None}
    chain = checked(Names, {"names": [*"axb"]}, '3. "c"', checks=checks, **PLAN)
    assert chain.invoke("go").names == [*"abc"]


def test_a_plan_that_was_not_finished_is_not_returned_under_drop():
    with pytest.raises(Unsolved):
        checked(Route, route("a", "bad"), on_failure="drop", check=last_not_bad).invoke("go")
