"""Installing the package as a user would, and running the Ray example for many machines."""

import runpy
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

from tests.samples import GAME, WIN

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.slow


def test_the_package_installs_from_a_wheel_and_from_a_git_url(server, tmp_path):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    def install(*arguments):
        done = run(tmp_path / "env/bin/pip", "install", *arguments)
        assert done.returncode == 0, done.stderr

    run(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    assert wheel.stat().st_size < 10_000_000
    assert "aot_chain/py.typed" in zipfile.ZipFile(wheel).namelist()
    venv.create(tmp_path / "env", with_pip=True)
    command = tmp_path / "env/bin/aot-chain"
    solve = [command, "solve", "game24", "4", "5", "6", "10"]

    install(wheel)
    server.script(WIN)
    assert run(command, "solve", "game24", GAME, "-m", "openai:m").returncode == 0
    for extra, arguments in {
        "local": solve[1:],
        "hf": [*solve[1:], "-m", "hf:any"],
        "providers": [*solve[1:], "-m", "anthropic:any"],
        "crossword": ["solve", "crossword", "-f", "any.puz"],
        "train": ["train", "game24", "--out", "any"],
        "plot": ["bench", "coin_change", "--limit", "1", "-m", "openai:m", "--out", "run"],
    }.items():
        assert f"`{extra}` extra" in run(command, *arguments).stderr

    install(f"{wheel}[local]")
    assert run(*solve).returncode == 0
    assert "torch" not in run(tmp_path / "env/bin/pip", "list").stdout
    install("--force-reinstall", "--no-deps", f"git+{ROOT.as_uri()}")
    assert run(*solve).returncode == 0


def test_the_ray_example_runs(server, monkeypatch):
    # Keep Ray on loopback. Its API server asks cloud metadata services where it runs, even with
    # usage statistics off, so that server is not started.
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    import ray
    from ray._private.node import Node

    monkeypatch.setattr(Node, "start_api_server", lambda *_, **__: None)
    server.script(WIN)
    solve_all = runpy.run_path(str(ROOT / "examples" / "on_ray.py"))["solve_all"]
    with ray.init(num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1"):
        games = ray.data.from_items([{"problem": game} for game in (GAME, "1 2 3 4")])
        rows = solve_all(games, "openai:m").take_all()
    assert {row["problem"]: row["status"] for row in rows} == {GAME: "solved", "1 2 3 4": "failed"}
