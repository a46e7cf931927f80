"""Tests of `compare` and `bench` on a checked output, which report whether its checks help."""

import json
from pathlib import Path
from typing import Annotated, Literal

import pytest
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda
from pydantic import AfterValidator, BaseModel, Field, field_validator

from aot_chain import InvalidProblem, compare, with_checked_output
from aot_chain.testing import ScriptedChatModel, record

DATA = [
    {"text": "Ann met Bob", "answer": {"names": ["Ann", "Bob"]}},
    {"text": "Cy phoned Di", "answer": {"names": ["Cy", "Di"]}},
    {"text": "Ed and his wife", "answer": {"names": ["Ed", "Flo"]}},
]
FIRST = {"Ann": ["Ann", "Bob", "met"], "Cy": ["Cy", "Dee"], "Ed": ["Ed", "Flo"]}
PROMPT = ChatPromptTemplate([("user", "{text}")])


class Names(BaseModel):
    names: list[str]


def in_text(name, request):
    return None if name in request["text"] else "it is not in the text"


def script(messages):
    asked = [message.text for message in messages if message.type == "human"]
    if len(asked) > 1:
        return json.dumps({"names_1": "Di" if "Cy" in asked[0] else None})
    return json.dumps({"names": FIRST[asked[0].split()[0]]})


def chain_of(llm=None, schema=Names, **settings):
    settings = settings or {"checks": {"names[*]": in_text}}
    return with_checked_output(llm or ScriptedChatModel(script), schema, prompt=PROMPT, **settings)


def rows(report, title):
    return next(table.rows for table in report.tables if table.title == title)


def test_the_methods_share_the_first_call_and_all_are_billed_for_it():
    llm = ScriptedChatModel(script)
    report = compare(chain_of(llm), data=DATA, progress=False)
    assert len(llm.requests) == 3 + 2
    means = {name: round(found["match"].mean, 2) for name, found in report.scores.items()}
    assert means == {"aot": 0.82, "plain": 0.77, "drop": 0.71}
    assert report.scores["plain"]["valid"].mean == pytest.approx(1 / 3)
    assert [row[1] for row in rows(report, "Spent on a problem")] == ["1.67", "1.00", "1.00"]


def test_the_report_says_what_the_check_and_the_repairs_did():
    report = compare(chain_of(), data=DATA, progress=False)
    assert rows(report, "Checks") == [["names[*]", "1 of 6 (17%)", "1 of 2 (50%)"]]
    assert rows(report, "Against the plain call") == [
        ["aot", "1", "1", "1"],
        ["drop", "1", "1", "1"],
    ]
    method, problem, before, after, why = rows(report, "Answers that got worse")[0]
    assert (method, problem, why) == ("aot", "3", "it is not in the text")
    assert "Flo" in before and "Flo" not in after and "Flo" in report.to_html()


def test_a_validator_is_a_check_and_the_plain_call_raises_on_it():
    class Strict(BaseModel):
        names: list[str]

        @field_validator("names")
        @classmethod
        def capitals(cls, names):
            assert all(name.istitle() for name in names), "a name has a capital"
            return names

    report = compare(chain_of(schema=Strict, name="x"), "plain,drop", data=DATA[:1], progress=False)
    assert [report.scores[name]["match"].mean for name in ("plain", "drop")] == [0, 1]
    assert rows(report, "Checks") == [["names", "0 of 1 (0%)", "0 of 1 (0%)"]]


def test_a_users_metric_is_the_main_measure_and_may_take_an_answer_of_any_form():
    data = [{"text": row["text"], "answer": 2} for row in DATA]
    metrics = {"count": lambda result, answer: len(result.answer["names"]) == answer}
    report = compare(chain_of(), data=data, metrics=metrics, progress=False)
    assert list(report.scores["aot"]) == ["count", "valid"]
    assert rows(report, "Against the plain call")[1] == ["drop", "0", "2", "1"]


def test_with_no_answers_only_validity_is_scored():
    report = compare(chain_of(), data=["Cy phoned Di"], progress=False)
    assert [found["valid"].mean for found in report.scores.values()] == [1, 0, 1]
    assert "Checks" not in [table.title for table in report.tables]


def test_a_plan_is_judged_by_its_rules():
    def check(steps, request):
        return in_text(steps[-1], request)

    chain = chain_of(check=check, done=lambda steps, request: len(steps) == 2)
    report = compare(chain, "plain,drop", data=DATA[1:2], progress=False)
    assert [found["valid"].mean for found in report.scores.values()] == [0, 0]


def test_a_users_own_chain_is_judged_by_the_same_checks():
    own = RunnableLambda(lambda given: Names(names=given["text"].split()[::2]))
    report = compare(chain_of(), {"plain": "plain", "mine": own}, data=DATA[:2], progress=False)
    assert report.scores["mine"]["match"].mean == report.scores["mine"]["valid"].mean == 1


def test_a_finished_run_resumes_without_calls_and_refuses_changed_checks(tmp_path):
    compare(chain_of(), data=DATA, out=tmp_path, progress=False)
    llm = ScriptedChatModel(script)
    assert compare(chain_of(llm), data=DATA, out=tmp_path, progress=False).finished == 9
    assert not llm.requests
    with pytest.raises(ValueError, match="checks_digest"):
        compare(chain_of(checks={"names[*]": lambda *_: None}), data=DATA, out=tmp_path)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"methods": "cot"}, ValueError, "there are aot, plain, drop"),
        ({"data": [{"body": "Ann"}]}, InvalidProblem, "lacks the prompt's variable text"),
        ({"data": None}, InvalidProblem, "pass --data"),
        ({"task": PROMPT | chain_of()}, TypeError, "with its prompt as prompt="),
    ],
)
def test_bad_input_raises_an_error_that_names_the_cause(arguments, error, message):
    with pytest.raises(error, match=message):
        compare(**{"task": chain_of(), "data": DATA} | arguments)


def test_bench_takes_a_chain_and_answers_in_a_tables_cells(cli, tmp_path):
    (app := tmp_path / "app.py").write_text(f"from {__name__} import chain_of\nchain = chain_of()")
    (data := tmp_path / "data.csv").write_text(
        'text,answer\nEd and his wife,"{""names"": [""Ed"", ""Flo""]}"\n'
    )
    shown = cli("bench", f"{app}:chain", "--data", data, "--out", tmp_path / "run").stdout
    assert "Answers that got worse" in shown and "1 of 2 (50%)" in shown
    assert "least queries" in cli("bench", f"{app}:chain", "--data", data, "--dry-run").stdout


def test_a_stored_run_is_reported(cli, tmp_path):
    for file in (Path(__file__).parents[1] / "project/stored/3/run").iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes())
    assert "1 of 6 (17%)" in cli("report", tmp_path).stdout


def test_answers_that_give_equal_objects_match():
    class Box(BaseModel):
        size: int
        unit: str = "cm"

    chain = with_checked_output(ScriptedChatModel('{"size": "5", "spare": 1}'), Box)
    data = [{"request": "go", "answer": {"size": 5, "unit": "cm", "id": 7}}]
    assert compare(chain, "plain", data=data, progress=False).scores["plain"]["match"].mean == 1


def judged(schema, reply, answer, methods="plain", **settings):
    chain = with_checked_output(ScriptedChatModel(json.dumps(reply)), schema, **settings)
    return compare(chain, methods, data=[{"request": "go", "answer": answer}], progress=False)


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"


class Bill(BaseModel):
    pets: list[Annotated[Dog | Cat, Field(discriminator="kind")]] = []
    currency: str = "USD"
    cents: Annotated[int, AfterValidator(lambda cents: cents / 100)] = 0
    years: list[int] = []
    couple: tuple[str, str] | None = None


def in_order(years, request):
    return None if years == sorted(years) else "sort them"


@pytest.mark.parametrize(
    ("reply", "answer", "check", "counts"),
    [
        ({"pets": [{"kind": "dog"}]}, None, lambda *_: None, ["0 of 1 (0%)", "0 of 0"]),
        ({"currency": "USD"}, None, lambda *_: "no", ["1 of 1 (100%)", "0 of 0"]),
        (
            {"currency": "USD"},
            {"currency": "EUR"},
            lambda *_: None,
            ["0 of 1 (0%)", "1 of 1 (100%)"],
        ),
        ({"cents": 250}, None, lambda *_: None, ["0 of 1 (0%)", "0 of 0"]),
        ({"years": [2001, 1999]}, {"years": [1999, 2001]}, in_order, ["0 of 1 (0%)", "0 of 0"]),
    ],
)
def test_checks_are_judged_on_the_values_as_they_were_written(reply, answer, check, counts):
    (path,) = reply
    report = judged(Bill, reply, answer or reply, checks={path: check})
    assert [path, *counts] in rows(report, "Checks")


@pytest.mark.parametrize(
    ("reply", "answer", "is_equal"),
    [
        ({"pets": [{"kind": "cat"}]}, {"pets": [{"kind": "dog"}]}, False),
        ({"couple": ["a", "b"]}, {"couple": ["b", "a"]}, False),
        ({"years": ["2", 1], "currency": "USD"}, {"years": [1, 2]}, True),
    ],
)
def test_match_ignores_list_order_but_not_tuple_order_or_a_union_member(reply, answer, is_equal):
    assert (judged(Bill, reply, answer).scores["plain"]["match"].mean == 1) == is_equal


def test_a_plans_order_counts_and_dropping_ends_it_at_its_goal():
    rules = {"check": lambda *_: None, "done": lambda steps, request: steps[-1] == "shoes"}
    answer = {"names": ["socks", "shoes"]}
    swapped = judged(Names, {"names": ["shoes", "socks"]}, answer, **rules)
    assert swapped.scores["plain"]["match"].mean == 0
    longer = judged(Names, {"names": ["socks", "shoes", "hat"]}, answer, "drop", **rules)
    assert longer.scores["drop"]["match"].mean == 1


def test_dropping_keeps_the_complete_items_of_a_reply_that_was_cut_off():
    chain = chain_of(ScriptedChatModel('{"names": ["Ann", "Bob", "Ca'))
    assert compare(chain, "drop", data=DATA[:1], progress=False).scores["drop"]["match"].mean == 1


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"input": "Ann", "expected_output": {"names": ["Ann"]}}, "'expected_output' may be the a"),
        ({"input": "Ann", "output": '{"names": ["Ann"]}'}, "'output' may be the answer"),
        ({"input": "Ann", "names": ["Ann"]}, "'names' may be the answer"),
        ({"request": "Ann", "notes": "easy"}, "'notes' may be part of the request"),
        ({"request": "Ann", "answer": ["Ann"]}, "problem 1: .* with the fields names"),
        ({"request": "Ann", "answer": {"Names": ["Ann"]}}, "with the fields names"),
        ({"request": "Ann", "answer": '{"names": ["Ann"]'}, "with the fields names"),
    ],
)
def test_a_row_that_would_give_false_figures_stops_the_run_before_any_call(row, message):
    llm = ScriptedChatModel("{}")
    with pytest.raises(InvalidProblem, match=message):
        compare(with_checked_output(llm, Names), data=[row], progress=False)
    assert not llm.requests


@pytest.mark.parametrize("header", ["Request", "text", "Question"])
def test_a_lone_column_is_the_request(header):
    checks = {"names[*]": lambda name, request: None if name in request else "it is not there"}
    chain = with_checked_output(ScriptedChatModel('{"names": ["Ann"]}'), Names, checks=checks)
    report = compare(chain, "plain", data=[{header: "Ann sat"}], progress=False)
    assert report.scores["plain"]["valid"].mean == 1


def test_a_prompts_variable_is_found_whatever_its_name_and_case():
    llm = ScriptedChatModel("{}")
    prompt = ChatPromptTemplate([("user", "{text} {id} {title}")])
    data = [{"Text": "a", "id": "b", "title": "c"}]
    compare(with_checked_output(llm, Names, prompt=prompt), "plain", data=data, progress=False)
    assert llm.requests[0][-1].text == "a b c"


def test_a_recorded_model_shares_its_first_reply_too(tmp_path):
    llm = ScriptedChatModel(script)
    for _ in range(2):
        compare(chain_of(record(llm, tmp_path / "calls.jsonl")), data=DATA, progress=False)
        assert len(llm.requests) == 3 + 2


def test_the_report_names_a_check_that_raised():
    chain = chain_of(checks={"names[*]": lambda name, request: {}[name]})
    title = compare(chain, data=DATA[:1], progress=False).title
    assert "KeyError: 'Ann' The check at names[*] was given: 'Ann'" in title


def test_a_metric_of_any_range_decides_the_differences_and_the_failures():
    metrics = {"points": lambda result, answer: 50 * len(result.answer["names"])}
    report = compare(chain_of(), "aot,drop", data=DATA, metrics=metrics, progress=False)
    assert rows(report, "Paired differences")[0][1] == "-16.67 (-88.33 to +55.00)"
    assert "Failures" not in [table.title for table in report.tables]


def test_a_validator_that_reads_the_request_decides_what_matches():
    def in_full(name, info):
        return next(word for word in info.context["text"].split() if word.startswith(name))

    class Who(BaseModel):
        name: Annotated[str, AfterValidator(in_full)]

    chain = with_checked_output(ScriptedChatModel('{"name": "Ann"}'), Who, prompt=PROMPT)
    data = [{"text": "Annabel rang", "answer": {"name": "Annabel"}}]
    assert compare(chain, "plain", data=data, progress=False).scores["plain"]["match"].mean == 1


@pytest.mark.parametrize(
    "table",
    ["id,answer\n1,{}\n", "id,request,answer\n1,go,{}\n2,,{}\n", "request,answer\n  ,{}\n"],
)
def test_a_row_with_no_request_is_an_error_before_any_call(tmp_path, table):
    (path := tmp_path / "rows.csv").write_text(table)
    llm = ScriptedChatModel("{}")
    with pytest.raises(ValueError, match="request is missing or empty"):
        compare(with_checked_output(llm, {"type": "object"}), data=path)
    assert not llm.requests
