import json

import pytest

from aot_chain import Result
from tests.samples import ANSWER, CLUES, DEAD, GAME, GRID, PASSAGE, ROWS, SENTENCES, WIN
from tests.server import error


def test_solve_streams_the_search_and_prints_the_answer(server, cli, tmp_path):
    server.script(DEAD + WIN)
    done = cli(
        "solve", "game24", *GAME.split(), "--model", "openai:m", "--html", tmp_path / "r.html"
    )
    assert (done.returncode, done.stdout) == (0, "(10 - 4) * (13 - 9)\n")
    assert done.stderr.startswith(DEAD + WIN) and "13 - 9 = 4" in (tmp_path / "r.html").read_text()


def test_solve_reads_its_problem_from_stdin_a_file_or_several_arguments(server, cli, tmp_path):
    server.script(ANSWER)
    done = cli(
        "solve", "game24", "-m", "openai:m", "--unchecked", "--json", stdin=GAME.encode("utf-16")
    )
    assert Result.model_validate_json(done.stdout).text == ANSWER
    server.script(GRID)
    (tmp_path / "c.txt").write_text("\n".join(CLUES))
    assert (
        cli("solve", "crossword", "--file", tmp_path / "c.txt", "-m", "openai:m").stdout.split()
        == ROWS
    )
    server.script(PASSAGE)
    assert (
        cli("solve", "creative_writing", *SENTENCES, "--method", "io", "-m", "openai:m").stdout
        == PASSAGE + "\n"
    )


@pytest.mark.parametrize(
    ("arguments", "reply", "code", "cause"),
    [
        (["game24", GAME, "--queries", "2"], "\x1b[2Janswer: 1 + 1", 1, "2 queries is spent"),
        (["game24", "4", "9"], "", 2, "three to six"),
        (["game25", GAME], "", 2, "did you mean"),
        (["game24", GAME, "--method", "magic"], "", 2, "unknown method"),
        (["game24", "--file", "absent.txt"], "", 2, "cannot read absent.txt"),
        (["game24", GAME], error(401, "no"), 3, "key was rejected"),
        (["game24", GAME, "--queries", "1"], error(500, "no"), 3, "server failed"),
    ],
)
def test_exit_codes(server, cli, arguments, reply, code, cause):
    server.script(reply)
    done = cli("solve", *arguments, "-m", "openai:m")
    assert (done.returncode, done.stdout) == (code, "")
    assert cause in done.stderr and "Traceback" not in done.stderr and "\x1b" not in done.stderr


def test_prompt_prints_what_solve_sends(server, cli):
    server.script(WIN)
    options = ["game24", GAME, "--search", "bfs", "--shots", "2"]
    printed = cli("prompt", *options, "--json").stdout
    assert not server.requests
    cli("solve", *options, "-m", "openai:m")
    assert json.loads(printed)["messages"] == server.requests[0]["messages"]
    assert cli("prompt", "crossword", *CLUES).stdout.count("--- system") == 2
