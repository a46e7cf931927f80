"""A user's own chain and metrics in `compare`, and learning from a model's searches."""

import json
import textwrap
from functools import partial
from pathlib import Path

import pytest
from langchain_core.exceptions import OutputParserException
from langchain_core.output_parsers import JsonOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda
from langchain_openai import ChatOpenAI

from aot_chain import AoTOutputParser, AoTRunnable, compare, learn_examples
from aot_chain.testing import ScriptedChatModel
from tests.samples import FAMILY, MENU, Dinner, dinners, listed, menu, scripted

quietly = partial(compare, progress=False)
GOOD = [{"dish": dish} for dish in ("soup", "pie", "rice")]
STORED = Path(__file__).parents[1] / "project" / "stored"


def unparsable(request):
    raise OutputParserException("no JSON")


@pytest.mark.parametrize(
    ("chain", "success"),
    [
        (lambda request: GOOD, 1),
        (lambda request: {"title": "A week", "dinners": [Dinner(**step) for step in GOOD]}, 1),
        (lambda request: MENU, 1),
        (lambda request: json.dumps(GOOD), 1),
        (lambda request: [GOOD[0]] * 3, 0),
        (lambda request: [*GOOD, {"dish": "cake"}], 0),
        (lambda request: None, 0),
        (unparsable, 0),
    ],
)
def test_a_chains_output_is_judged_by_the_tasks_rules(chain, success):
    report = quietly(dinners(), {"mine": RunnableLambda(chain)}, data=[FAMILY])
    assert report.scores["mine"]["success"].mean == success
    assert "| mine | unknown | unknown | unknown |" in report.to_markdown()


def test_a_chains_usage_comes_from_callbacks(server, tmp_path):
    server.script(json.dumps({"steps": GOOD}))
    llm = ChatOpenAI(model="m", api_key="x", base_url=f"{server.url}/v1")
    methods = {
        "mine": ChatPromptTemplate([("user", "Feed {name}")]) | llm | JsonOutputParser(),
        "ours": scripted(dinners(), MENU, shots=0),
        "piped": scripted(dinners(), MENU) | AoTOutputParser(),
        "plain": "io",
    }
    report = quietly(dinners(), methods, ScriptedChatModel(MENU), data=[FAMILY], out=tmp_path)
    assert {scores["success"].mean for scores in report.scores.values()} == {1}
    assert "| mine | 1.00 | 100 |" in report.to_markdown() and server.said(0) == "Feed Ash"
    with pytest.raises(ValueError, match="own_methods"):
        quietly(
            dinners(),
            methods | {"ours": scripted(dinners(), MENU)},
            ScriptedChatModel(MENU),
            data=[FAMILY],
            out=tmp_path,
        )


def test_metrics_get_the_answer_column_and_rightly_declining_is_a_success():
    def reply(messages):
        return MENU if "Ash" in str(messages) else "Impossible: no food"

    rows = [FAMILY | {"answer": "soup"}, {"name": "Elm", "answer": "Impossible"}, {"name": "Oak"}]
    metrics = {
        "starter": lambda result, answer: bool(result.answer) and result.answer[0].dish == answer,
        "length": lambda result, answer: len(result.answer or ()),
    }
    report = quietly(dinners(), "aot", ScriptedChatModel(reply), data=rows, metrics=metrics)
    means = {name: found.mean for name, found in report.scores["aot"].items()}
    assert means == pytest.approx({"success": 2 / 3, "starter": 1 / 3, "length": 1})
    assert "| 1.00 (" in report.to_markdown()


def test_the_html_report_shows_failed_runs_with_their_text_escaped():
    rows = [FAMILY | {"name": "<b>Elm</b>"}]
    page = quietly(dinners(), "io", ScriptedChatModel(menu("liver")), data=rows).to_html()
    assert "io, problem 1" in page and "nobody likes liver" in page
    assert "&lt;b&gt;Elm" in page and "<b>Elm" not in page


def test_bench_takes_a_chain_and_a_metric(server, cli, tmp_path):
    (tmp_path / "mine.py").write_text(
        textwrap.dedent(f"""
        from langchain_core.runnables import RunnableLambda
        from tests.samples import dinners
        task = dinners()
        chain = RunnableLambda(lambda request: {GOOD})
        def steps(result, answer): return len(result.answer)
        """)
    )
    (tmp_path / "rows.csv").write_text("name\nAsh\n")
    server.script(MENU)
    file = tmp_path / "mine.py"
    methods = [
        "--methods",
        f"aot,today={file}:chain",
        "--metric",
        f"{file}:steps",
        "-m",
        "openai:m",
    ]
    done = cli("bench", file, *methods, "--data", tmp_path / "rows.csv", "--out", tmp_path / "run")
    assert "today" in done.stdout and "3.00" in done.stdout, done.stderr
    (row,) = cli("traces", file, "--run", tmp_path / "run").stdout.splitlines()
    request, reply = (message["content"] for message in json.loads(row)["messages"][1:])
    assert "Ash" in request and reply == MENU.strip()


def pupil(messages):
    """Act as a model that solves Ash and Elm unaided, and others only if shown a dead end."""
    knows = any(name in messages[-1].text for name in ("Ash", "Elm")) or "No: " in str(messages)
    return menu("soup", "liver") + menu("pie", "rice", start=2) if knows else "Sorry."


FAMILIES = [{"name": name} for name in ("Ash", "Elm", "Oak", "Yew")]


def test_learnt_examples_are_the_models_own_searches(run, tmp_path):
    task = dinners()
    llm = ScriptedChatModel(pupil)
    taught = learn_examples(task, llm, FAMILIES, shots=1, save=tmp_path / "e.json", progress=False)
    saved = json.loads((tmp_path / "e.json").read_text())["examples"]
    assert saved == [
        {"request": FAMILY | {"days": 3}, "steps": GOOD, "dead_ends": {"2": [{"dish": "liver"}]}}
    ]
    for variant, status in [
        (task, "failed"),
        (taught, "solved"),
        (dinners(examples=tmp_path / "e.json"), "solved"),
    ]:
        assert run(AoTRunnable(variant, llm), {"name": "Fir"}).status == status


def test_learning_says_when_it_cannot_help():
    with pytest.raises(ValueError, match="solved none"):
        learn_examples(dinners(), ScriptedChatModel("Sorry."), FAMILIES, progress=False)
    confused = ScriptedChatModel(lambda messages: MENU if len(messages) == 2 else "Sorry.")
    with pytest.warns(UserWarning, match="solved only 0% of 2"):
        learn_examples(dinners(), confused, FAMILIES, progress=False)


def test_the_learn_command(server, cli, tmp_path):
    steps = [
        {"dish": dish, "vegetarian": dish != "cod", "minutes": 9} for dish in ("cod", "dal", "pie")
    ]
    server.script(listed(*map(json.dumps, steps)))
    (tmp_path / "r.txt").write_text("Two of us\nFour of us\n")
    task = "examples/meal_plan.toml"
    saved = tmp_path / "e.json"
    done = cli("learn", task, "--data", tmp_path / "r.txt", "--save", saved, "-m", "openai:m")
    assert done.returncode == 0, done.stderr
    shown = cli("prompt", task, "Six of us", "--examples", saved).stdout
    assert "Two of us" in shown and "Four of us" not in shown and "masala" not in shown


def test_stored_examples_and_a_stored_run_with_metrics_can_be_read(cli, tmp_path):
    method = scripted(dinners(examples=STORED / "1" / "examples.json"), MENU)
    method.invoke(FAMILY)
    assert "No: nobody likes liver" in method.llm.requests[0][2].text
    for file in (STORED / "2" / "run").iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes())
    assert "3.00" in cli("report", tmp_path).stdout
