"""Runs `python -m benchmarks` as a user would."""

import subprocess
import sys
from pathlib import Path

from benchmarks.runner import read_rows

ROOT = Path(__file__).parents[2]


def run_command(*arguments):
    command = [sys.executable, "-m", "benchmarks", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def benchmark(name, model, out, **options):
    """Run a benchmark, and return the tables that it prints."""
    flags = [f"--{option}={value}" for option, value in options.items()]
    done = run_command(name, model, "--out", out, *flags)
    assert done.returncode == 0, done.stderr
    return done.stdout


def stored_rows(folder):
    return list(read_rows([folder]))
