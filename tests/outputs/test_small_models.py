"""On the user's own server: repairing one value at a time, and resampling it."""

import json
import re

import pytest
from pydantic import BaseModel

from aot_chain import AoTOutputParser, Budget, Drop, Unsolved, with_checked_output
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


def upper(llm, **settings):
    checks = {"names[*]": lambda name, _: None if name.isupper() else "use capitals"}
    return with_checked_output(llm, Names, checks=checks, **settings)


def test_each_value_is_shown_alone_and_equal_ones_are_asked_for_once(server, llm, call):
    def reply(body):
        value = re.search(r'value: "(\w+)"', text_of(body["messages"][-1]))
        return json.dumps({"fixed": value[1].upper()} if value else {"names": labels})

    labels = ["OK", *(f"tag{n % 12}" for n in range(100))]
    server.script(reply)
    given = [("system", "A long policy"), ("user", TEXT)]
    assert call(upper(llm), given).names == [label.upper() for label in labels]
    assert len(server.requests) == 13
    assert not re.search("policy|town hall|OK", str(server.requests[1:]))


def test_the_request_is_shown_if_the_value_alone_is_not_enough(server, llm):
    def reply(body):
        if not body["messages"][1:]:
            return '{"names": ["Ann Lee", "Robert"]}'
        return json.dumps({"fixed": "Bob" if TEXT in str(body) else "Rob"})

    server.script(reply)
    output = with_checked_output(llm, Names, checks={"names[*]": in_text}, include_raw=True)
    (repair,) = AoTOutputParser().invoke(output.invoke(TEXT)["raw"]).repairs
    assert (repair.line, repair.correction) == ('names[1]: "Robert"', 'names[1]: "Bob"')


@pytest.mark.parametrize("answer", [None, "", "ANN", "250 G", "still wrong"])
def test_a_value_that_is_not_repaired_stays_and_the_request_fails(server, llm, answer):
    def check(name, request):
        return None if name == name.upper() else "use capitals, like 250 G"

    server.continues = False
    server.script('{"names": ["ANN", "bob"]}', json.dumps({"fixed": answer}))
    with pytest.raises(Unsolved) as raised:
        with_checked_output(llm, Names, checks={"names[*]": check}).invoke(TEXT)
    assert raised.value.result.answer == {"names": ["ANN", "bob"]}
    assert "null" not in str(server.requests)


def test_a_try_that_a_check_would_drop_is_not_taken(server, llm):
    def check(name, request):
        if name.title() not in request:
            return Drop("it is not in the text")
        return None if name.isupper() else "use capitals"

    server.script('{"names": ["Bob"]}', '{"fixed": "ROB"}', '{"fixed": "BOB"}')
    assert names(llm, **{"names[*]": check}).invoke(TEXT).names == ["BOB"]


@pytest.mark.parametrize("path", ["names", "$"])
def test_a_refused_list_is_not_repaired_by_emptying_it(server, llm, path):
    def check(value, request):
        return None if all(map(str.isupper, getattr(value, "names", value))) else "use capitals"

    server.script('{"names": ["Ann"]}', '{"names": []}')
    with pytest.raises(Unsolved):
        with_checked_output(llm, Names, checks={path: check}).invoke(TEXT)


def test_a_rewrite_may_not_empty_the_lists_inside_a_list(server, llm):
    server.script('[["a"], ["b"]]', "[[], []]")
    schema = {"type": "array", "items": {"type": "array", "items": {"type": "string"}}}
    checks = {"$": lambda rows, request: "use capitals" if any(rows) else None}
    with pytest.raises(Unsolved):
        with_checked_output(llm, schema, checks=checks).invoke(TEXT)


@pytest.mark.parametrize(("text", "distance"), [("It is 3 km.", "3000 m"), ("It is 3 m.", "3 m")])
def test_a_unit_is_not_swapped_unless_the_request_has_it_so(server, llm, text, distance):
    server.script('{"names": ["3 km"]}', '{"fixed": "3 m"}', '{"fixed": "3000 m"}')
    checks = {"names[*]": lambda name, request: None if name.endswith(" m") else "use metres"}
    assert with_checked_output(llm, Names, checks=checks).invoke(text).names == [distance]


def test_with_too_few_queries_for_each_value_they_share_a_call(server, llm):
    server.script('{"names": ["a", "b"]}', '{"names_0": "A", "names_1": "B"}')
    assert upper(llm, budget=Budget(queries=2)).invoke(TEXT).names == ["A", "B"]


def test_a_list_that_loops_is_asked_for_again_and_never_closed_by_us(server, llm):
    looping = Reply('{"names": ["Ann", ' + '"Bob", ' * 50, finish="length")
    more = Reply(', "Bob"' * 50, finish="length")
    server.script(looping, more, '{"names": ["Ann", "Bob", "Lee"]}')
    assert names(llm).invoke(TEXT).names == ["Ann", "Bob", "Lee"]
    server.script(looping, more, looping, more)
    with pytest.raises(Unsolved, match="out_of_tokens"):
        names(llm).invoke(TEXT)


def test_at_a_provider_a_repair_is_still_one_call(server):
    server.script('{"names": ["Robert"]}', '{"names_0": "Bob"}')
    assert names("openai:m").invoke(TEXT).names == ["Bob"] and len(server.requests) == 2


def stubborn(server, words, others, endings=()):
    """It copies a refused query. Rewound, it lists `others` as the alternatives of some words."""
    sql = " ".join(words)

    def reply(body):
        last = body["messages"][-1]
        if last["role"] != "assistant":
            return json.dumps(
                {"fixed": sql} if body["messages"][1:] else {"table": "x", "sql": sql}
            )
        if not text_of(last).endswith('"sql": "'):
            ending = next((rest for end, rest in endings if text_of(last).endswith(end)), '"}')
            return Reply(ending, then="stall")
        tokens = [words[0], *(f" {word}" for word in words[1:]), '"}']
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
    assert prefills(server) == [' "', ' "FROM cats', ' "FROM pets']
    assert "no such" not in str(server.requests[-1]) and "format" not in server.requests[-1]
    (repair,) = AoTOutputParser().invoke(output["raw"]).repairs
    assert repair.reason == "no such name: pet" and "pets" in repair.correction


def test_to_end_early_is_a_way_forward_that_needs_no_call(server, llm):
    stubborn(server, ["FROM", "pets", "WHERE", "cute"], {"WHERE": {'"}': -1}, "cute": {" age": -2}})
    assert with_checked_output(llm, Query, checks={"sql": runs}).invoke("go").sql == "FROM pets"
    assert prefills(server) == [' "']


def test_it_fails_before_it_takes_an_unlikely_value(server, llm):
    stubborn(server, ["WHERE", "cute"], {"cute": {" age": -9}})
    with pytest.raises(Unsolved, match="no such name: cute"):
        with_checked_output(llm, Query, checks={"sql": runs}).invoke("go")
    assert prefills(server) == [' "']


class Use(BaseModel):
    name: str


class Uses(BaseModel):
    uses: list[Use]


@pytest.mark.parametrize("path", ["uses[*]", "uses[*].name"])
def test_a_name_that_stops_short_is_resampled(server, llm, path):
    def reply(body):
        last = body["messages"][-1]
        if last["role"] != "assistant":
            return json.dumps({"uses": [{"name": "geo"}]})
        if text_of(last).endswith("."):
            return 'far"}'
        return Reply(tokens=[("geo", []), ('"}', [{"token": ".", "logprob": -2}])])

    def is_known(use, request):
        name = getattr(use, "name", use)
        return None if name == "geo.far" else f"there is no function {name}"

    server.script(reply)
    output = with_checked_output(llm, Uses, checks={path: is_known}).invoke("go")
    assert output.uses == [Use(name="geo.far")]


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
