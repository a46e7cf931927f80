"""Tests of `compare`, and of the `bench` and `report` commands."""

import csv
import functools
import http.server
import json
import subprocess
import sys
import threading

import pytest
from langchain_core.exceptions import ModelAuthenticationError

from aot_chain import Budget, InvalidProblem, compare
from aot_chain.testing import ScriptedChatModel
from tests.samples import ANSWER, DEAD, FAMILY, GAME, MENU, PASSAGE, SENTENCES, WIN, dinners
from tests.server import Reply, error, text_of

quietly = functools.partial(compare, progress=False)
GAMES = [GAME, "1 2 3 4", "2 2 6 6"]


def records(folder):
    return [json.loads(line) for line in (folder / "results.jsonl").read_text().splitlines()]


def test_a_report_has_intervals_differences_failures_and_chance(server, tmp_path):
    server.script(
        lambda body: "no" if "Step by step" in text_of(body["messages"][-1]) else DEAD + WIN
    )
    report = quietly(
        "game24", ["aot", "cot"], "openai:gpt-4o", data=[GAME] * 8 + GAMES[1:], out=tmp_path
    )
    assert report.scores["aot"]["success"] == pytest.approx((0.8, 0.490, 0.943), abs=0.001)
    text = report.to_markdown()
    assert "| cot | -80.0 (-100.0 to -49.8) | 0 | 8 |" in text
    assert "The chance control" in text and "| cot | 10 |" in text and "$0.00" in text
    assert "paper" not in text
    assert records(tmp_path)[0]["replies"] and not list((tmp_path / "pending").iterdir())
    assert (
        report.to_html().count("data:image/png") == 3
        and "http" not in report.to_html().split("base64")[0]
    )


def test_the_same_call_resumes_and_other_settings_are_refused(server, tmp_path):
    server.script(ANSWER)
    first = quietly("game24", "io", "openai:m", data=GAMES, out=tmp_path, concurrency=1)
    log = tmp_path / "results.jsonl"
    log.write_bytes(log.read_bytes()[:-20])
    assert quietly("game24", "io", "openai:m", data=GAMES, out=tmp_path).scores == first.scores
    assert len(server.requests) == 4 and len(records(tmp_path)) == 3
    for change, cause in [
        ({"data": GAMES[::-1]}, "data"),
        ({"llm": "openai:x"}, "model"),
        ({"budget": Budget(2)}, "budget"),
    ]:
        with pytest.raises(ValueError, match=f"other settings .*{cause}"):
            quietly("game24", "io", **{"llm": "openai:m", "data": GAMES, "out": tmp_path} | change)


def test_a_killed_run_repeats_only_the_call_in_flight(server, cli, tmp_path):
    (tmp_path / "games.txt").write_text("\n".join(GAMES))
    command = [
        "bench",
        "game24",
        "--methods",
        "refine",
        "-m",
        "openai:m",
        "--concurrency",
        "1",
        "--data",
        tmp_path / "games.txt",
    ]
    server.script(ANSWER)
    assert cli(*command, "--out", tmp_path / "whole").returncode == 0
    calls = len(server.requests)
    stalled = threading.Event()

    server.script(*[ANSWER] * 5, lambda body: stalled.set() or Reply(then="stall"), ANSWER)
    with subprocess.Popen(
        [sys.executable, "-m", "aot_chain", *command, "--out", tmp_path / "cut"]
    ) as process:
        assert stalled.wait(60)
        process.kill()
    assert cli(*command, "--out", tmp_path / "cut").returncode == 0
    assert len(server.requests) == calls + 1

    def table(name):
        rows = csv.DictReader((tmp_path / name / "report.csv").read_text().splitlines())
        return [row | {"seconds": None} for row in rows]

    assert table("cut") == table("whole")


def test_an_error_is_recorded_and_retried(server, tmp_path):
    server.script(ANSWER, error(400, "bad"), error(500, "down", retry_after="0"), ANSWER)
    settings = {"data": GAMES, "out": tmp_path, "concurrency": 1, "budget": Budget(queries=1)}
    report = quietly("game24", "io", "openai:m", **settings)
    assert (report.finished, report.errors) == (1, 2) and "2 ended in an error" in report.title
    report = quietly("game24", "io", "openai:m", **settings)
    assert (report.finished, report.errors, len(server.requests)) == (3, 0, 5)


def test_a_wrong_api_key_ends_the_run(server):
    server.script(error(401, "no"))
    with pytest.raises(ModelAuthenticationError):
        quietly("game24", "io", "openai:m", data=GAMES, concurrency=1)
    assert len(server.requests) == 1


def test_a_spending_cap_holds_across_resumes(server, tmp_path):
    server.script(ANSWER)
    for cap, calls in [(0.0005, 2), (0.0005, 2), (1, 3)]:
        quietly(
            "game24", "io", "openai:gpt-4o", data=GAMES, out=tmp_path, concurrency=1, max_cost=cap
        )
        assert len(server.requests) == calls
    with pytest.raises(ValueError, match="price of m is unknown"):
        quietly("game24", "io", "openai:m", data=GAMES, max_cost=1)


def test_a_dry_run_makes_no_call(server, cli):
    done = cli(
        "bench",
        "game24",
        "--methods",
        "aot-unchecked,cot-sc",
        "--data",
        "validation",
        "-m",
        "openai:gpt-4o",
        "--dry-run",
    )
    assert "10,000" in done.stdout and "$" in done.stdout and not server.requests


def test_report_rescores_without_a_model_and_escapes_formulas_and_markup(cli, tmp_path):
    (data := tmp_path / "=1+1<b>[red].txt").write_text(GAME)
    quietly("game24", "io", ScriptedChatModel(ANSWER), data=data, out=tmp_path)
    (record,) = records(tmp_path)
    (tmp_path / "results.jsonl").write_text(json.dumps(record | {"scores": {"success": 0}}) + "\n")
    done = cli("report", tmp_path)
    assert "100.0%" in done.stdout and "[red]" in done.stdout
    assert ",'=1+1" in (tmp_path / "report.csv").read_text()
    assert "1&lt;b&gt;" in (tmp_path / "report.html").read_text()


def test_compare_scores_a_users_task_and_takes_ratings_from_a_judge():
    own = quietly(
        dinners(), "aot,io", ScriptedChatModel(MENU), data=[FAMILY, FAMILY | {"days": 4}], samples=2
    )
    assert own.scores["aot"]["success"].mean == 0.5
    judged = quietly(
        "creative_writing",
        "io",
        ScriptedChatModel(PASSAGE),
        data=[SENTENCES],
        judge=ScriptedChatModel("Coherence: 6"),
    )
    assert judged.scores["io"]["coherence"].mean == 6


@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("a.csv", "rank,numbers\n1,4 9 10 13\n2,1 2 3 4\n", "utf-8"),
        (
            "a.csv",
            'My games\r\n\r\nRank;NUMBERS\r\n1;"4, 9, 10, 13"\r\n;\r\n2;1 2 3 4\r\n',
            "utf-8-sig",
        ),
        ("a.txt", "Café\tPuzzles\né\t4 9 10 13\né\t1 2 3 4", "utf-16"),
        ("a.csv", "Café, Numbers\né, 4 9 10 13\né, 1 2 3 4", "cp1252"),
        ("a.csv", "4,9,10,13\n1,2,3,4", "utf-8"),
        ("a.csv", "numbers\n4,9,10,13\n1 2 3 4", "utf-8"),
        ("a.txt", "4 9 10 13\n\n1, 2, 3, 4.\n", "utf-8"),
        ("a.jsonl", '{"id": 1, "numbers": [4, 9, 10, 13]}\n\n"1 2 3 4"', "utf-8-sig"),
        ("a.json", '[[4, 9, 10, 13], {"problem": "1 2 3 4"}]', "utf-16"),
    ],
)
def test_data_files_are_read_in_each_format_and_encoding(tmp_path, name, text, encoding):
    (tmp_path / name).write_bytes(text.encode(encoding))
    llm = ScriptedChatModel(ANSWER)
    quietly("game24", "io", llm, data=tmp_path / name, concurrency=1)
    assert [messages[-1].text.split(": ")[1] for messages in llm.requests] == [
        "13 10 9 4",
        "4 3 2 1",
    ]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", "id,numbers\n1,1 2 3 4\n2,1 2", "line 3: a game has"),
        ("a.csv", "id,numbers\n1,1,2,3,4", "line 2: 5 cells under 2 headers"),
        ("a.jsonl", '"1 2 3 4"\n{oops', "line 2: not valid JSON"),
        ("a.csv", 'numbers\n"1 2 3 4\n2 3 4 5', "line 2: a quotation mark"),
        ("a.csv", "1,4 5 6 10", "line 1: no header"),
        ("a.txt", "\n", "holds no problems"),
    ],
)
def test_bad_data_names_the_line_before_any_call(server, tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(InvalidProblem, match=cause):
        quietly("game24", "io", "openai:m", data=tmp_path / name)
    assert not server.requests


@pytest.mark.parametrize(
    ("task", "data", "count", "figure"),
    [
        ("game24", None, 100, "7.3%"),
        ("crossword", None, 20, "14%"),
        ("creative_writing", None, 100, "endings right"),
        ("qa", None, 100, "51%"),
        ("qa", "strategyqa", 100, "73%"),
        ("coin_change", None, 100, "72%"),
        ("edit_distance", None, 100, "61%"),
    ],
)
def test_the_papers_splits_load_and_are_reported_with_its_figures(
    data_dir, tmp_path, task, data, count, figure
):
    report = quietly(task, "io", ScriptedChatModel("Answer: Yes, it is."), data=data, out=tmp_path)
    assert report.finished == count and figure in report.to_markdown()
    if task == "creative_writing":
        assert {len(record["result"]["problem"]) for record in records(tmp_path)} == {4}
    if data:
        assert 0.3 < report.scores["io"]["success"].mean < 0.7


def test_a_split_is_downloaded_once_and_checksummed(data_dir, tmp_path, monkeypatch):
    served = [b"tampered", (data_dir / "benchmarks" / "mini0505.json").read_bytes()]

    class Mirror(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(served.pop(0))

    with http.server.HTTPServer(("127.0.0.1", 0), Mirror) as mirror:
        threading.Thread(target=mirror.serve_forever, daemon=True).start()
        monkeypatch.delenv("AOT_DATA_DIR")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
        monkeypatch.setenv("AOT_DATA_URL", f"http://127.0.0.1:{mirror.server_port}")
        with pytest.raises(
            InvalidProblem, match=r"checksum.*benchmarks/mini0505\.json.*AOT_DATA_DIR"
        ):
            quietly("crossword", "io", ScriptedChatModel("no"))
        for _ in range(2):
            assert quietly("crossword", "io", ScriptedChatModel("no"), limit=1).finished == 1
        mirror.shutdown()


@pytest.mark.parametrize(
    ("answer", "gold", "right"),
    [
        ("$1,200.00", 1200, True),
        ("18 eggs (9 + 9 = 18)", "18", True),
        ("Yes it can", True, True),
        ("The Nile.", "nile", True),
        ("3 million", 3, False),
        ("Apollo 11", "Soyuz 11", False),
        ("C++", "C#", False),
    ],
)
def test_short_answers_are_scored_by_meaning(answer, gold, right):
    data = [{"Question": "?", "Correct answer": gold}]
    report = quietly("qa", "io", ScriptedChatModel(f"Answer: {answer}"), data=data)
    assert report.scores["io"]["success"].mean == right


def test_with_samples_every_method_gets_the_same_temperature(server):
    server.script(ANSWER)
    quietly("game24", "aot,aot-unchecked,cot,io", "openai:m", data=[GAME], samples=2)
    assert {request["temperature"] for request in server.requests} == {0.7}


def test_a_vote_that_lost_calls_to_the_server_is_an_error(server):
    server.script(ANSWER, error(500, "down", retry_after="0"))
    assert quietly("game24", "cot-sc", "openai:m", data=[GAME], budget=Budget(12)).errors == 1


def test_a_run_cannot_resume_after_its_check_has_changed(tmp_path):
    settings = {"llm": ScriptedChatModel(MENU), "data": [FAMILY], "out": tmp_path}
    quietly(dinners(), "aot", **settings)
    with pytest.raises(ValueError, match="checks"):
        quietly(dinners(check=lambda steps, request: "no"), "aot", **settings)
