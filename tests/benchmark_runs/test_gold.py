"""The gold benchmark's data, scores and baselines. The model is scripted."""

import json

import pytest

from benchmarks.gold import blocks, calls, data, entities, sql
from benchmarks.gold.scores import SETS, lead
from tests.benchmark_runs.commands import benchmark, stored_rows
from tests.server import Reply


@pytest.mark.parametrize("name", SETS)
def test_no_test_item_is_a_training_item(data_dir, name):
    train, test = ([str(item.request) for item in SETS[name].items(s)] for s in ("train", "test"))
    assert len(test) >= 60 and not set(train) & set(test[:60])


@pytest.mark.parametrize("name", ["entities", "relations", "sql"])
def test_the_gold_answer_gets_full_marks_and_a_missing_answer_gets_zero(data_dir, name):
    for item in SETS[name].items("train"):
        right, given, wanted = SETS[name].score(item.gold, item)
        assert right == given == wanted and not SETS[name].score(None, item).right


def test_calls_match_in_any_order_and_each_only_once():
    item = data.Item("", {}, [{"f": {"x": ["New York"], "y": ["", 2]}}, {"f": {"x": ["Rome"]}}])
    rome, york = ({"name": "f", "arguments": {"x": town}} for town in ("Rome", "new york"))
    answers = ([rome, york], [rome, rome], [rome], [rome, york | {"name": "g"}])
    assert [calls.score({"calls": one}, item).right for one in answers] == [1, 0, 0, 0]


def test_the_blocksworld_rules_agree_with_the_published_plans(data_dir):
    items = {item.id: item for split in ("train", "test") for item in blocks.items(split)}
    for row in data.rows((data_dir / "gold/blocksworld/problems.jsonl").read_text()):
        moves = [line.strip("()").replace("-", " ").split() for line in row["plan"].splitlines()]
        joints = {"stack": " on ", "unstack": " from "}
        steps = [f"{verb} {joints.get(verb, ' ').join(rest)}" for verb, *rest in moves]
        item = items[str(row["id"])]
        assert blocks.score({"steps": steps}, item).right and len(steps) == item.gold
        assert not blocks.score({"steps": steps[1:]}, item).right


@pytest.mark.parametrize(
    "query",
    [
        "DROP TABLE singer",
        "ATTACH ':memory:' AS other",
        "",
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n",
    ],
)
def test_a_query_can_only_read_and_not_for_long(data_dir, monkeypatch, query):
    monkeypatch.setattr(sql, "SECONDS", 0.1)
    assert sql.runs(query, {"database": "concert_singer"})


def test_changed_data_is_refused(data_dir, tmp_path, monkeypatch):
    (file := tmp_path / "gold/crossner/ai.train.txt").parent.mkdir(parents=True)
    file.write_text("Ann\tB-person\n")
    monkeypatch.setenv("AOT_DATA_DIR", str(tmp_path))
    with pytest.raises(ValueError, match="not the published items"):
        entities.items("train")


def test_the_interval_of_a_lead_is_paired_by_item():
    other = [{"problem": n, "score": [n % 2 / 2, 1, 1]} for n in range(20)]
    one = [row | {"score": [row["score"][0] + 0.1, 1, 1]} for row in reversed(other)]
    assert lead(one, other) == "+10.0 (10.0 to 10.0)"


def test_a_querys_columns_may_be_in_any_order_but_not_its_cells(data_dir):
    item = data.Item("", {"database": "pets_1"}, {"sql": "VALUES (1, 2), (3, 4)"})
    queries = ("VALUES (4, 3), (2, 1.0)", "VALUES (1, 2), (4, 3)", "VALUES (1), (3)")
    assert [sql.score({"sql": query}, item).right for query in queries] == [1, 0, 0]


def measured(folder, name, methods="plain,drop,instructor,pydantic-ai,step-loop,aot"):
    """Run the benchmark on a set's first item, and return its results rows by method."""
    printed = benchmark("gold", "openai:m", folder, sets=name, count=1, methods=methods)
    assert "| plain |" in printed
    return {row["method"]: row for row in stored_rows(folder)}


@pytest.mark.slow
def test_the_methods_share_one_first_reply(data_dir, server, tmp_path):
    server.script(
        lambda body: Reply('{"step": "put down red"}' if "alone" in str(body) else '{"steps": []}')
    )
    rows = measured(tmp_path, "blocks")
    assert measured(tmp_path, "blocks") == rows
    spent = [
        rows[name]["queries"]
        for name in ("plain", "drop", "instructor", "pydantic-ai", "step-loop")
    ]
    assert spent == [1, 1, 4, 4, 60]
    assert len(server.requests) == sum(row["queries"] for row in rows.values()) - 4
    assert json.dumps(server.requests).count("State after 0 steps") == 12


@pytest.mark.slow
def test_the_step_loop_is_not_offered_a_refused_step_again(data_dir, server, tmp_path):
    def first_offered(body):
        schema = body["response_format"]["json_schema"]["schema"]["properties"]
        return Reply(json.dumps({"step": schema["step"]["enum"][0]} if "step" in schema else {}))

    server.script(first_offered)
    assert measured(tmp_path, "blocks", "plain,step-loop")["step-loop"]["answer"]["steps"]
    asked = [json.dumps(body) for body in server.requests]
    assert len(set(asked)) == len(asked)


@pytest.mark.slow
def test_a_peer_that_gives_up_falls_back_on_its_first_reply(data_dir, server, tmp_path):
    item = calls.items("test")[0]
    name, allowed = next(iter(item.gold[0].items()))
    good = {
        "name": name,
        "arguments": {key: all[0] for key, all in allowed.items() if all[0] != ""},
    }
    bad = {"name": "nothing", "arguments": {}}
    server.script(
        lambda body: Reply(json.dumps({"calls": [bad] if "nothing" in str(body) else [good, bad]}))
    )
    rows = measured(tmp_path, "calls")
    assert rows["instructor"]["answer"] == rows["pydantic-ai"]["answer"] == {"calls": [good]}
