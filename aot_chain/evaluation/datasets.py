"""The paper's data sets: from AOT_DATA_DIR, or else downloaded once and checksummed."""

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
    return list(csv.DictReader(text.splitlines()))[900:1000]


def _crosswords(text: str) -> list[Any]:
    return [
        {"clues": clues, "solution": ["".join(letters[at : at + 5]) for at in range(0, 25, 5)]}
        for clues, letters in json.loads(text)[0:100:5]
    ]


def _sentences(text: str) -> list[Any]:
    """In five lines, one of the four sentences is a fragment with no full stop."""
    fragment = re.compile(r"(?<=[a-z]) (?=(?:You|He|Just|The|There) [a-z])")
    return [
        [p for s in sentences.split(line) for p in fragment.split(s)] for line in text.splitlines()
    ]


class Published(NamedTuple):
    file: str
    address: str
    sha256: str
    split: Callable[[str], list[Any]]
    columns: str | None = None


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
        "question,answer",  # Its facts and its decomposition are the working.
    ),
}


def _coins(rng: Random) -> Any:
    return {"coins": rng.sample(range(2, 16), rng.randint(3, 4)), "amount": rng.randint(15, 40)}


def _strings(rng: Random) -> Any:
    return ["".join(rng.choices("aeinorst", k=rng.randint(5, 10))) for _ in range(2)]


# The paper does not publish its problems for these, so they are drawn from a fixed seed.
GENERATED = {"coin_change": _coins, "edit_distance": _strings}


def _fetch(source: Published) -> str:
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
    name: str
    items: list[Item]
    columns: str = ""
    """What became of each column."""


def load(
    task: Scored[Any], data: str | Path | Iterable[Any] | None, choice: Choice | None = None
) -> Data:
    """The problems that `data` names or holds. None means the paper's split."""
    name = {"qa": "gsm8k"}.get(task.name, task.name) if data is None else data
    if choice is None and isinstance(name, str) and name in PUBLISHED:
        choice = PUBLISHED[name].columns
    columns = Columns(task, choice)
    if not isinstance(name, str | Path):
        name, rows = "given problems", data_files.given(name)
    elif name in PUBLISHED:
        rows = data_files.given(PUBLISHED[str(name)].split(_fetch(PUBLISHED[str(name)])))
    elif name in GENERATED:
        rng = Random(2023)
        rows = data_files.given(GENERATED[str(name)](rng) for _ in range(100))
    elif data is None or name in ("validation", "test"):
        name = "test" if data is None else str(name)
        if not (held_out := task.held_out(name)):
            raise InvalidProblem(f"{task.name} has no {name} problems of its own: pass --data FILE")
        if choice is not None:
            raise InvalidProblem(f"the {name} problems have no columns: leave out --columns")
        return Data(name, [Item(problem) for problem in held_out])
    else:
        name, rows = Path(name).name, data_files.read(task, Path(name), columns)
    return Data(str(name), data_files.items(task, rows, columns), columns.summary())
