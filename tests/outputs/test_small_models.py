"""On the user's own server: leaving a value out, and rewinding to one that cannot go."""

import json

import pytest
from pydantic import BaseModel

from aot_chain import AoTOutputParser, Budget, Unsolved, with_checked_output
from aot_chain.testing import record, replay
from tests.server import Reply, text_of

TEXT = "Ann Lee met Bob in the old town hall"


class Names(BaseModel):
    names: list[str]


class Query(BaseModel):
    table: str
    sql: str


def in_text(name, request):
    return None if name in request else "it is not in the text"


def runs(sql, request):
    unknown = [word for word in sql.split() if word.islower() and word not in ("pets", "age")]
    return f"no such name: {unknown[0]}" if unknown else None


@pytest.fixture
def llm(server, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", server.url)
    return "ollama:m"


def names(llm, **checks):
    return with_checked_output(llm, Names, checks={"names[*]": in_text} | checks)


def test_what_is_made_up_may_go_before_it_is_mended_and_a_near_miss_is_mended(server, llm, call):
    server.script(
        '{"names": ["Ann Lee Jr", "unknown", "Bob"]}',
        '{"names_1": "remove"}',
        '{"names_0": "Ann Lee"}',
    )
    assert call(names(llm), TEXT).names == ["Ann Lee", "Bob"]
    decide, mend = (request["format"]["properties"] for request in server.requests[1:])
    assert (
        decide == {"names_1": {"type": "string", "enum": ["remove", "keep"]}} and "names_0" in mend
    )


def test_what_the_model_keeps_is_mended_and_not_asked_about_again(server, llm):
    server.script('{"names": ["Robert"]}', '{"names_0": "keep"}', '{"names_0": "Bob"}')
    assert names(llm).invoke(TEXT).names == ["Bob"] and len(server.requests) == 3


def test_a_repeat_goes_with_no_rewrite(server, llm):
    server.script('{"names": ["Ann", "Bob", "Ann"]}', '{"names_2": "remove"}')
    once = {"names": lambda names, _: "a repeat" if len(set(names)) < len(names) else None}
    assert names(llm, **once).invoke(TEXT).names == ["Ann", "Bob"]


def test_what_can_be_mended_is_not_lost_to_a_null(server, llm, call):
    """SmolLM3 writes the null wherever it is offered one."""

    def reply(body):
        if not body["messages"][1:]:
            return '{"names": ["Ann Lee Jr", "Bob"]}'
        return json.dumps({"names_0": None if "null" in json.dumps(body).lower() else "Ann Lee"})

    server.script(reply)
    assert call(names(llm), TEXT).names == ["Ann Lee", "Bob"]


def test_at_a_provider_a_repair_is_still_one_call(server):
    server.script('{"names": ["Robert"]}', '{"names_0": "Bob"}')
    assert names("openai:m").invoke(TEXT).names == ["Bob"] and len(server.requests) == 2


def stubborn(server, words, others, endings=()):
    """It copies a refused query. Rewound, it lists `others` as the alternatives of some words."""
    sql = " ".join(words)

    def reply(body):
        last = body["messages"][-1]
        if last["role"] != "assistant":
            return json.dumps({"sql": sql} if body["messages"][1:] else {"table": "x", "sql": sql})
        if not text_of(last).endswith('"sql":'):
            ending = next((rest for end, rest in endings if text_of(last).endswith(end)), '"}')
            return Reply(ending, then="stall")
        tokens = [' "', words[0], *(f" {word}" for word in words[1:]), '"}']
        listed = [others.get(token.strip(), {}).items() for token in tokens]
        listed = [[{"token": t, "logprob": p} for t, p in pairs] for pairs in listed]
        return Reply(tokens=list(zip(tokens, listed, strict=True)), then="stall")

    server.script(reply)


def prefills(server):
    last = (request["messages"][-1] for request in server.requests)
    return [text_of(m).partition('"sql":')[2] for m in last if m["role"] == "assistant"]


def test_a_copied_value_is_rewound_to_with_no_note(server, llm, call):
    others = {"pet": {" cats": -1, " pets": -2}, "BY": {" age": -0.2}}
    stubborn(server, ["FROM", "pet", "ORDER", "BY", "age"], others, [("pets", ' ORDER BY age"}')])
    output = call(with_checked_output(llm, Query, checks={"sql": runs}, include_raw=True))
    assert output["parsed"] == Query(table="x", sql="FROM pets ORDER BY age")
    assert prefills(server) == ["", ' "FROM cats', ' "FROM pets']
    assert "refused" not in str(server.requests[2:]) and "format" not in server.requests[2]
    (repair,) = AoTOutputParser().invoke(output["raw"]).repairs
    assert repair.reason == "no such name: pet" and "pets" in repair.correction


def test_to_end_early_is_a_way_forward_that_needs_no_call(server, llm):
    stubborn(server, ["FROM", "pets", "WHERE", "cute"], {"WHERE": {'"}': -1}, "cute": {" age": -2}})
    assert with_checked_output(llm, Query, checks={"sql": runs}).invoke("go").sql == "FROM pets"
    assert prefills(server) == [""]


def test_it_fails_before_it_takes_an_unlikely_value(server, llm):
    stubborn(server, ["WHERE", "cute"], {"cute": {" age": -9}})
    with pytest.raises(Unsolved, match="no such name: cute"):
        with_checked_output(llm, Query, checks={"sql": runs}).invoke("go")
    assert len(server.requests) == 3


def test_a_quote_is_redone_from_where_it_leaves_its_source(server, llm):
    others = {"new": {" old": -2}, "hall": {" square": -0.2}}
    stubborn(server, ["in", "the", "new", "town", "hall"], others, [("old", ' town hall"}')])
    chain = with_checked_output(llm, Query, checks={"sql": in_text})
    assert chain.invoke(TEXT).sql == "in the old town hall" and len(prefills(server)) == 2


@pytest.mark.parametrize(("chance", "queries"), [(-1, 2), (-5, 4), (-12, None)])
def test_removal_competes_by_its_likelihood(server, llm, chance, queries):
    def reply(body):
        if "enum" not in str(body["format"]):
            return (
                '{"names_0": "Robert"}' if body["messages"][1:] else '{"names": ["Robert", "Bob"]}'
            )
        others = [{"token": "remove", "logprob": chance}]
        return Reply(tokens=[('{"names_0":', []), (' "', []), ("keep", others), ('"}', [])])

    server.script(reply)
    chain = with_checked_output(llm, Names, checks={"names[*]": in_text}, include_raw=True)
    parsed = chain.invoke(TEXT)["parsed"]
    assert (parsed.names, len(server.requests)) == (["Bob"], queries) if queries else parsed is None


def test_a_long_run_of_labels_that_are_wrong_alike_is_not_cut_off(server, llm):
    labels = ["OK", *["positive", "negative"] * 50]
    server.script(*[json.dumps({"names": each}) for each in (labels, [*map(str.upper, labels)])])
    checks = {"names[*]": lambda label, _: None if label.isupper() else "use capitals"}
    assert len(names(llm, **checks).invoke("OK, positive or negative?").names) == 101


class Use(BaseModel):
    name: str


class Uses(BaseModel):
    uses: list[Use]


def clipping(server, count, chance):
    """It writes `geo` for `geo.far`, and copies that when it is told."""
    document = {"uses": [{"name": "geo"}] * count}

    def reply(body):
        last = body["messages"][-1]
        if last["role"] != "assistant":
            fields = body["format"]["properties"]
            copy = "geo" if "uses_0_name" in fields or "uses_5_name" in fields else {"name": "geo"}
            answer = "remove" if "enum" in str(fields) else copy
            return json.dumps(document if "uses" in fields else dict.fromkeys(fields, answer))
        if text_of(last).endswith("."):
            return 'far"}'
        others = [{"token": ".", "logprob": chance}]
        return Reply(tokens=[(' "', []), ("geo", []), ('"}', others)])

    server.script(reply)


@pytest.mark.parametrize("path", ["uses[*]", "uses[*].name"])
@pytest.mark.parametrize(
    ("count", "chance", "mended"),
    [(2, -2, 2), (2, -12, 0), (6, -2, 2)],
    ids=["likely", "unlikely", "many"],
)
def test_a_name_that_stops_short_is_redone_before_it_may_go(
    server, llm, path, count, chance, mended
):
    def is_known(use, request):
        name = getattr(use, "name", use)
        return None if name == "geo.far" else f"there is no function {name}"

    clipping(server, count, chance)
    output = with_checked_output(llm, Uses, checks={path: is_known}).invoke("Call geo.far a lot.")
    assert [use.name for use in output.uses] == ["geo.far"] * mended


def test_a_new_plan_is_not_waited_for_while_the_model_rambles_after_its_json(server, llm):
    wrong = '{"names": ["Eve"]}'
    rambling = Reply(wrong + "\nThat was refused, so I try it again." * 40, then="stall")
    server.script(wrong, rambling, "Bob\n", '{"step": "Bob"}')
    chain = with_checked_output(
        llm,
        Names,
        check=lambda steps, request: in_text(steps[-1], request),
        done=lambda steps, request: bool(steps),
        budget=Budget(seconds=30),
    )
    assert chain.invoke(TEXT).names == ["Bob"]


def test_each_request_replays_with_what_was_then_known_of_its_server(server, llm, tmp_path):
    """A batch's first requests are sent before we know that the server is the user's own."""
    once = {"names": lambda names, _: "a repeat" if len(set(names)) < len(names) else None}
    repeating = json.dumps({"names": [*["Ann"] * 5, "Bob"]})
    removal = json.dumps({f"names_{index}": "remove" for index in range(1, 5)})
    server.script('{"names": ["Bob"]}', repeating, removal)
    names(record("openai:m", path := tmp_path / "calls.jsonl"), **once).invoke("Bob")
    assert names(record(llm, path), **once).invoke(TEXT).names == ["Ann", "Bob"]
    assert names(replay(path), **once).invoke(TEXT).names == ["Ann", "Bob"]
