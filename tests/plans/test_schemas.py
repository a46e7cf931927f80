"""JSON Schemas of a step and of a plan."""

import json
from itertools import product
from random import Random

import pytest
from jsonschema import Draft202012Validator

from aot_chain import AoTOutputParser, AoTRunnable, Budget, Task
from tests.samples import listed, scripted, told

DRAFT_3 = "http://json-schema.org/draft-03/schema#"
DRAFT_4 = "http://json-schema.org/draft-04/schema#"
DRAFT_7 = "http://json-schema.org/draft-07/schema#"


def has(word):
    return {"contains": {"const": word}}


@pytest.fixture
def task_file(tmp_path):
    def write(plan):
        path = tmp_path / "task.json"
        path.write_text(json.dumps({"instruction": "Pick.", "step": {}, "plan": plan}))
        return path

    return write


def plan_of(steps):
    return listed(*map(json.dumps, steps))


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"format": "date-time"}, "2030-01-02T10:00:00Z", "banana"),
        ({"format": "time"}, "10:00:00Z", "banana"),
        ({"format": "duration"}, "PT1H", "banana"),
        ({"format": "uri"}, "https://example.com/a", "ba nana"),
        ({"format": "hostname"}, "example.com", "ba nana"),
        ({"multipleOf": 0.01}, 19.99, 19.995),
        ({"dependencies": {"a": ["b"]}}, {"a": 1, "b": 2}, {"a": 1}),
        ({"dependencies": {"a": {"required": ["b"]}}}, {"b": 2}, {"a": 1}),
        ({"$schema": DRAFT_4, "minimum": 0, "exclusiveMinimum": True}, 0.5, 0),
        ({"$schema": DRAFT_4, "maximum": 3, "exclusiveMaximum": True}, 2, 3),
        ({"$schema": DRAFT_4, "minimum": 0, "exclusiveMinimum": False}, 0, -1),
        ({"$schema": DRAFT_7, "dependentRequired": {"a": ["b"]}}, {"b": 2}, {"a": 1}),
        ({"$schema": DRAFT_7, "items": {"$ref": "#"}, "multipleOf": 0.01}, [19.99], [0.001]),
    ],
)
def test_keywords_of_a_step(schema, good, bad):
    parser = AoTOutputParser(Task("Pick.", step=schema), "go", strict=False)
    assert parser.parse(plan_of([good])).answer == [good]
    assert parser.parse(plan_of([bad])).status == "failed"


def test_an_unknown_format_gives_a_warning():
    with pytest.warns(UserWarning, match="'postcode' is unknown"):
        Task("Pick.", step={"properties": {"at": {"format": "postcode"}}})


@pytest.mark.parametrize(
    "rule",
    [
        {"not": {"allOf": [has("a"), {"not": has("b")}]}},
        {"if": has("b"), "else": {"not": has("a")}},
        {"if": has("a"), "then": has("b")},
        {"anyOf": [has("b"), {"not": has("a")}]},
        {"if": has("b"), "else": {"items": {"not": {"const": "a"}}}},
    ],
)
def test_a_step_may_come_before_another_step_that_it_requires(run, task_file, rule):
    method = scripted(task_file({"minItems": 2} | rule), plan_of("acb"))
    result = run(method, "go")
    assert (result.status, result.answer, result.repairs) == ("solved", [*"acb"], [])


@pytest.mark.parametrize(
    "rule",
    [
        {"not": has("b")},
        {"not": has("b"), "unevaluatedItems": {"type": "string"}},
        {"not": {"allOf": [has("a"), has("b")]}},
        {"if": has("a"), "then": {"not": has("b")}},
        {"prefixItems": [True, {"const": "c"}]},
        {"$ref": "#/$defs/few", "$defs": {"few": {"maxItems": 1}}},
    ],
)
def test_a_violation_that_no_later_step_can_repair_is_refused_at_once(run, task_file, rule):
    method = scripted(task_file({"minItems": 3} | rule), plan_of("ab"), budget=Budget(queries=1))
    assert [repair.line for repair in run(method, "go").repairs] == ['2. "b"']


def test_a_full_plan_is_never_asked_for_one_more_step(run, task_file):
    rule = {"minItems": 3, "maxItems": 3, "allOf": [has("z") | {"description": "It needs a z"}]}
    method = scripted(task_file(rule), plan_of("abc"), '3. "z"')
    assert run(method, "go").answer == [*"abz"]
    assert "It needs a z" in told(method, 1) and "4" not in told(method, 1)


def test_equal_steps_are_duplicates_however_they_are_spelt(task_file):
    parser = AoTOutputParser(task_file({"uniqueItems": True}), "go", strict=False)
    assert parser.parse(plan_of([{"a": 1, "b": 2}, {"b": 2.0, "a": 1}])).status == "failed"
    assert parser.parse(plan_of([1, True, [1], [True]])).status == "solved"


def random_rule(rng, depth):
    if not depth or rng.random() < 0.3:
        word, count = rng.choice("ab"), rng.randint(0, 3)
        return rng.choice(
            [
                has(word),
                has(word) | {"minContains": count},
                has(word) | {"maxContains": count},
                {"minItems": count},
                {"maxItems": count},
                {"uniqueItems": True},
                {"items": {"const": word}},
                {"prefixItems": [{"const": word}], "items": {"const": "b"}},
                {"const": [word]},
            ]
        )
    parts = [random_rule(rng, depth - 1) for _ in range(3)]
    joined = [{key: parts[:2]} for key in ("allOf", "anyOf", "oneOf")]
    return rng.choice(
        [*joined, {"not": parts[0]}, dict(zip(("if", "then", "else"), parts, strict=True))]
    )


def test_random_plan_schemas_agree_with_jsonschema(task_file):
    """No step of a valid plan is refused, and no invalid plan is accepted."""
    rng, valid = Random(0), 0
    plans = [list(steps) for length in (1, 2, 3) for steps in product("ab", repeat=length)]
    for _ in range(60):
        rule = random_rule(rng, 3)
        parser = AoTOutputParser(task_file(rule), "go", strict=False)
        reference = Draft202012Validator(rule)
        for plan in plans:
            result = parser.parse(plan_of(plan))
            if result.status == "solved":
                assert reference.is_valid(result.answer), rule
            if reference.is_valid(plan):
                valid += 1
                assert (result.status, result.answer) == ("solved", plan), rule
    assert 200 < valid < 700


@pytest.mark.parametrize("llm", ["ollama:draft3", "openai:draft3"])
def test_draft_3_required_flags_on_fields_are_understood(server, run, monkeypatch, llm):
    monkeypatch.setenv("OLLAMA_HOST", server.url)
    at = {"type": "object", "required": True, "properties": {"x": {"required": True}}}
    schema = {"$schema": DRAFT_3, "type": "object", "required": True, "properties": {"at": at}}
    task = Task("Pick.", step=schema, done=lambda steps, _: True)
    server.continues = False
    server.script("{}", '{"at": {}}', '{"at": {"x": 1}}')
    result = run(AoTRunnable(task, llm, resume="steps"), "go")
    assert (result.answer, result.queries) == ([{"at": {"x": 1}}], 3)
