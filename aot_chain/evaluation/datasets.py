"""Loads the problems of a comparison: the paper's data sets, a task's own, or the user's.

A published data set is read from `AOT_DATA_DIR` if it is there, and is otherwise downloaded once.
Either way, its checksum is verified.
"""

import csv
import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from aot_chain.errors import InvalidProblem
from aot_chain.evaluation import data_files
from aot_chain.evaluation.columns import Choice, Columns
from aot_chain.evaluation.data_files import Item
from aot_chain.paper.writing import sentences
from aot_chain.tasks.base import Scored

_HOST = "https://raw.githubusercontent.com"
_TOT = "princeton-nlp/tree-of-thought-llm/ab400345c5ea39d28ea6d7d3be0e417b11113c87/src/tot/data"


def _games(text: str) -> list[Any]:
    """Return the paper's 100 test games of 24, which are rows 901 to 1,000 of the file."""
    return list(csv.DictReader(text.splitlines()))[900:1000]


def _crosswords(text: str) -> list[Any]:
    """Return the paper's 20 test crosswords, which are every fifth of the first 100."""
    return [
        {"clues": clues, "solution": ["".join(letters[at : at + 5]) for at in range(0, 25, 5)]}
        for clues, letters in json.loads(text)[0:100:5]
    ]


def _sentences(text: str) -> list[Any]:
    """Return the four sentences on each line of the creative writing file.

    On five of the lines, one of the sentences is a fragment with no full stop. It is split from the
    next sentence at that sentence's first word.
    """
    fragment_end = re.compile(r"(?<=[a-z]) (?=(?:You|He|Just|The|There) [a-z])")
    return [
        [part for sentence in sentences.split(line) for part in fragment_end.split(sentence)]
        for line in text.splitlines()
    ]


class Published(NamedTuple):
    """Where a published data set is found, and how its test problems are taken from the file."""

    file: str
    """The file's name under `$AOT_DATA_DIR/benchmarks`, and in the download cache."""
    address: str
    """The file's path on the download host."""
    sha256: str
    split: Callable[[str], list[Any]]
    """Takes the file's text, and returns the rows of the test split."""
    columns: str | None = None
    """The default for `--columns`."""


PUBLISHED = {
    "game24": Published(
        "24.csv",
        f"{_TOT}/24/24.csv",
        "b9f12b3e36d987a3c714c4cef17d89a137d7c59da26532fcfb93b4821d8111b5",
        _games,
    ),
    "crossword": Published(
        "mini0505.json",
        f"{_TOT}/crosswords/mini0505.json",
        "50590d5886fac5e0971f483df93668a8f3c638d8312a490655b869a93d569154",
        _crosswords,
    ),
    "creative_writing": Published(
        "data_100_random_text.txt",
        f"{_TOT}/text/data_100_random_text.txt",
        "830b2fce4b217c13e9211e9ccf698ea5fa65a7980168180c9b2dfa661bdc4098",
        _sentences,
    ),
    "gsm8k": Published(
        "gsm8k_test.jsonl",
        "openai/grade-school-math/3101c7d5072418e28b9008a6636bde82a006892c/grade_school_math/data/test.jsonl",
        "3730d312f6e3440559ace48831e51066acaca737f6eabec99bccb9e4b3c39d14",
        lambda text: [json.loads(line) for line in text.split("\n")[:100]],
    ),
    "strategyqa": Published(
        "strategyqa_dev.json",
        "eladsegal/strategyqa/1ba1e97452e189569357876f2854b01357ffbe37/data/strategyqa/dev.json",
        "0d94842ffb022db8fd5ecd2168b785d5cf67f6faf64f665476bad544a3eb9dde",
        lambda text: json.loads(text)[:100],
        "question,answer",  # The `facts` and `decomposition` columns give away the reasoning.
    ),
}


def _coins(rng: Random) -> Any:
    return {"coins": rng.sample(range(2, 16), rng.randint(3, 4)), "amount": rng.randint(15, 40)}


def _strings(rng: Random) -> Any:
    return ["".join(rng.choices("aeinorst", k=rng.randint(5, 10))) for _ in range(2)]


# The paper does not publish its problems for these tasks, so they are drawn from a fixed seed.
GENERATED = {"coin_change": _coins, "edit_distance": _strings}


def _fetch(source: Published) -> str:
    """Return the text of a published file, from `AOT_DATA_DIR` or else from a cached download."""
    folder = os.environ.get("AOT_DATA_DIR")
    if folder and (local := Path(folder, "benchmarks", source.file)).exists():
        if hashlib.sha256(local.read_bytes()).hexdigest() != source.sha256:
            raise InvalidProblem(
                f"{local} is not the published file: to use it as it is, pass --data"
            )
        return local.read_text(encoding="utf-8")
    import pooch

    address = f"{os.environ.get('AOT_DATA_URL', _HOST)}/{source.address}"
    try:
        path = pooch.retrieve(address, source.sha256, source.file, pooch.os_cache("aot-chain"))
    except (OSError, ValueError) as error:
        why = "its checksum is wrong" if isinstance(error, ValueError) else type(error).__name__
        raise InvalidProblem(
            f"cannot download {address} ({why}). Save it as benchmarks/{source.file} in a folder, "
            "and set AOT_DATA_DIR to that folder"
        ) from None
    return Path(path).read_text(encoding="utf-8")


class Data(NamedTuple):
    """A loaded data set."""

    name: str
    items: list[Item]
    columns: str = ""
    """A line that says how each column was used. It is empty if the data has no columns."""


def load(
    task: Scored[Any], data: str | Path | Iterable[Any] | None, choice: Choice | None = None
) -> Data:
    """Load a task's problems, reading the columns that the user's `choice` names, if any.

    `data` is the name of a data set, "validation" or "test" for the task's own held-out problems, a
    path, or an object that holds rows. None means the paper's split, or the task's own test
    problems if the paper has none.
    """
    source = data
    if source is None:
        source = "gsm8k" if task.name == "qa" else task.name
    if choice is None and isinstance(source, str) and source in PUBLISHED:
        choice = PUBLISHED[source].columns
    columns = Columns(task, choice)
    if not isinstance(source, str | Path):
        name = "given problems"
        rows = data_files.rows_of(source)
    elif source in PUBLISHED:
        name = str(source)
        published = PUBLISHED[name]
        rows = data_files.rows_of(published.split(_fetch(published)))
    elif source in GENERATED:
        name = str(source)
        rng = Random(2023)
        rows = data_files.rows_of(GENERATED[name](rng) for _ in range(100))
    elif data is None or source in ("validation", "test"):
        name = "test" if data is None else str(source)
        held_out = task.held_out(name)
        if not held_out:
            raise InvalidProblem(f"{task.name} has no {name} problems of its own: pass --data FILE")
        if choice is not None:
            raise InvalidProblem(f"the {name} problems have no columns: leave out --columns")
        return Data(name, [Item(problem) for problem in held_out])
    else:
        name = Path(source).name
        rows = data_files.read(task, Path(source), columns)
    return Data(name, data_files.items(task, rows, columns), columns.summary())
