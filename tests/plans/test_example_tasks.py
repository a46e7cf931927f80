"""The tasks in `examples/`."""

import json
import runpy
import sqlite3
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from aot_chain import AoTOutputParser, AoTRunnable, Budget
from tests.samples import listed, scripted, told

EXAMPLES = Path(__file__).parents[2] / "examples"


def example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def statements(*sql):
    return listed(*(json.dumps({"sql": text}) for text in sql))


def test_the_migration_example(server, monkeypatch, capsys, tmp_path):
    good = [
        "ALTER TABLE users RENAME TO people",
        "ALTER TABLE people RENAME name TO full_name",
        "ALTER TABLE people ADD email TEXT",
    ]
    bad = [
        "ALTER TABLE users ADD email TEXT",
        f"ATTACH '{tmp_path}/x.db' AS x",
        f"VACUUM INTO '{tmp_path}/y.db'",
    ]
    steps = [(1, good[0]), *((2, sql) for sql in bad), (2, good[1]), (3, good[2])]
    server.script("\n".join(f"{n}. {json.dumps({'sql': sql})}" for n, sql in steps))
    monkeypatch.setenv("AOT_MODEL", "openai:m")
    runpy.run_path(str(EXAMPLES / "migration.py"), run_name="__main__")
    assert capsys.readouterr().out.splitlines() == good and not list(tmp_path.iterdir())


def test_the_meal_plan_example(server, cli):
    def dinner(number, dish, vegetarian):
        return f"{number}. {json.dumps({'dish': dish, 'vegetarian': vegetarian, 'minutes': 30})}\n"

    server.script(
        dinner(1, "cod", False) + dinner(2, "ham", False) + dinner(3, "beef", False),
        dinner(3, "dal", True),
    )
    done = cli("solve", "examples/meal_plan.toml", "A family of four", "--model", "openai:m")
    assert [json.loads(line)["dish"] for line in done.stdout.splitlines()] == ["cod", "ham", "dal"]
    assert "One or two of the dinners" in server.said(1)


TABLE = "CREATE TABLE {} (id INTEGER PRIMARY KEY, age INTEGER{})"
CONSTRAINED = {
    "current": TABLE.format("t", ""),
    "wanted": TABLE.format("t", " NOT NULL CHECK (age > 0)") + "; CREATE UNIQUE INDEX i ON t (age)",
    "rows_before": "INSERT INTO t VALUES (1, 30)",
    "rows_after": "INSERT INTO t VALUES (1, 30)",
}
REBUILD = [
    TABLE.format("new", " NOT NULL CHECK(age>0)"),
    "INSERT INTO new SELECT * FROM t",
    "DROP TABLE t",
    "ALTER TABLE new RENAME TO t",
    "CREATE UNIQUE INDEX i ON t (age)",
]


@pytest.mark.parametrize(
    ("at", "sql", "fault"),
    [
        (0, REBUILD[0], None),
        (0, TABLE.format("new", " NOT NULL"), "check t (age>0)"),
        (0, TABLE.format("new", " CHECK (age > 0)"), "NOT NULL"),
        (1, "SELECT 1", "lose data"),
        (1, "INSERT INTO new SELECT age, id FROM t", "rows of t"),
        (4, "CREATE INDEX i ON t (age)", "index i UNIQUE"),
    ],
)
def test_a_migration_must_match_indexes_constraints_and_rows(at, sql, fault):
    parser = AoTOutputParser(example("migration")["task"], CONSTRAINED, strict=False)
    result = parser.parse(statements(*REBUILD[:at], sql, *REBUILD[at + 1 :]))
    assert fault in result.failure.message if fault else result.status == "solved"


def test_a_migration_runs_each_statement_once(run, monkeypatch):
    ran, connect = [], sqlite3.connect

    def traced(*arguments, **settings):
        db = connect(*arguments, **settings)
        db.set_trace_callback(ran.append)
        return db

    monkeypatch.setattr(sqlite3, "connect", traced)
    columns = [f"c{n} TEXT" for n in range(20)]
    sql = [f"ALTER TABLE t ADD {column}" for column in columns]
    change = {
        "current": TABLE.format("t", ""),
        "wanted": TABLE.format("t", ", " + ", ".join(columns)),
    }
    method = scripted(
        example("migration")["task"], statements(*sql[:12], "oops", "oops"), statements(*sql)
    )
    assert run(method, change).status == "solved"
    assert [text for text in ran if text.startswith("ALTER")] == sql


def test_identical_schemas_need_no_migration(run):
    same = dict.fromkeys(["current", "wanted"], TABLE.format("t", ""))
    result = run(scripted(example("migration")["task"], "unused"), same)
    assert (result.status, result.answer) == ("solved", [])


def test_the_rota_example(server, monkeypatch, capsys):
    def rota(*people):
        days = ["Mon", "Tue", "Wed", "Thu", "Fri"]
        return listed(
            *(json.dumps({"day": d, "person": p}) for d, p in zip(days, people, strict=True))
        )

    server.script(
        rota("Ana", "Bo", "Ana", "Bo", "Ana"),
        rota("Ana", "Bo", "Ana", "Cy", "Ana"),
        rota("Cy", "Bo", "Ana", "Bo", "Ana"),
        "Done.",
        "Done.",
        "Impossible: both are off on Wed",
    )
    monkeypatch.setenv("AOT_MODEL", "openai:m")
    runpy.run_path(str(EXAMPLES / "rota.py"), run_name="__main__")
    assert "Cy has no shift" in server.said(1)
    assert capsys.readouterr().out.splitlines() == [
        "Cy Bo Ana Bo Ana (cost 2)",
        "declined: both are off on Wed",
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "request_"), [("migration", "CHANGE"), ("rota", "WEEK"), ("rota", "IMPOSSIBLE")]
)
def test_an_example_runs_to_a_result_on_a_real_model(name, request_):
    module, llm = example(name), "hf:HuggingFaceTB/SmolLM2-135M-Instruct"
    method = AoTRunnable(module["task"], llm, budget=Budget(output_tokens=150))
    result = AoTOutputParser(module["task"], strict=False).invoke(method.invoke(module[request_]))
    assert result.usage.output_tokens > 0 and not result.usage.estimated
    assert result.status == "failed" or request_ != "IMPOSSIBLE"


DOMAIN = """(define (domain Rooms) (:requirements :strips :typing :negative-preconditions :equality)
(:types hall - room robot) (:constants lobby - hall)
(:predicates (at ?r - robot ?x - room) (locked ?x - room))
(:action go :parameters (?r - robot ?from ?to - room)
 :precondition (and (at ?r ?from) (not (locked ?to)) (not (= ?from ?to)))
 :effect (and (not (at ?r ?from)) (at ?r ?to)))
(:action unlock :parameters (?x - room) :precondition () :effect (not (locked ?x))))"""
PROBLEM = """(define (problem one) (:domain Rooms) (:objects r - robot lab - room)
(:init (at r lobby) (locked lab)) (:goal (AT r lab)))"""


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        ("(go r lobby lab)", "precondition is not met: (not (locked lab))"),
        ("(go r lab lobby)", "precondition is not met: (at r lab)"),
        ("(go r lobby lobby)", "(not (= lobby lobby))"),
        ("(go lab lobby lab)", "lab is no robot"),
        ("(go r lobby)", "takes 3 objects"),
        ("(fly r)", "no action fly"),
        ("(unlock lab) (go r lobby lab)", "one action only"),
    ],
)
def test_a_pddl_step_is_refused_with_the_cause(run, step, reason):
    method = scripted(
        example("pddl")["task"], listed(step), listed("(UNLOCK lab)", "(go r lobby lab)")
    )
    assert run(method, {"domain": DOMAIN, "problem": PROBLEM}).status == "solved"
    assert reason in told(method, 1)


def test_the_pddl_example_runs_as_a_script(server, tmp_path, monkeypatch):
    server.script(plan := listed("(unlock lab)", "(go r lobby lab)"))
    monkeypatch.setenv("AOT_MODEL", "openai:m")
    (tmp_path / "d.pddl").write_text(DOMAIN)
    (tmp_path / "p.pddl").write_text(PROBLEM)
    command = [sys.executable, EXAMPLES / "pddl.py", "d.pddl", "p.pddl"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert listed(*done.stdout.splitlines()) == plan, done.stderr


@pytest.mark.slow
def test_pddl_agrees_with_the_labels_of_recorded_plans(recorded):
    """A plan that passes through the goal is solved there, and a repair names what is left out."""
    task, outcomes = example("pddl")["task"], Counter()
    for row in recorded("planbench"):
        problem = {"domain": row["domain"], "problem": row["problem"]}
        result = AoTOutputParser(task, problem, strict=False).parse(listed(*row["plan"]))
        ours = "invalid"
        if result.status == "solved":
            ours = "valid" if result.answer == row["plan"] else "through the goal"
            assert bool(result.repairs) == (ours != "valid")
        outcomes[row["valid"], ours] += 1
    print(outcomes)
    assert outcomes == {
        (True, "valid"): 283,
        (False, "invalid"): 810,
        (False, "through the goal"): 7,
    }
