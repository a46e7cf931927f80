"""The edit distance task: find the Levenshtein distance between two strings."""

import json
import re
from random import Random
from typing import Any, NamedTuple

from aot_chain import reading, templates
from aot_chain.errors import InvalidProblem
from aot_chain.paper.tables.base import Cells, Row, TableTask
from aot_chain.tasks.base import object_schema
from aot_chain.tasks.readers import DataLayout

MAX_LENGTH = 200
_ROW = re.compile(r"[-* ]*row (\d{1,4})\b.{0,12}:([\d ,|\[\]]+)\.?$", re.IGNORECASE)
_EXAMPLE_WORDS = [
    "plant",
    "planet",
    "stone",
    "tones",
    "cart",
    "chart",
    "brick",
    "trick",
    "lemon",
    "melon",
    "spare",
    "pear",
    "table",
    "stable",
]


class Pair(NamedTuple):
    source: str
    target: str


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


class EditDistance(TableTask[Pair]):
    name = "edit_distance"
    description = "Find the edit distance between two strings, as in 'kitten sitting'."
    data_layout = DataLayout({"source": ("source",), "target": ("target",)})

    def parse(self, raw: Any) -> Pair:
        if isinstance(raw, str):
            words = re.findall(r""""([^"]*)"|'([^']*)'|([^\s,]+)""", raw.replace("->", " "))
            raw = ["".join(groups) for groups in words]
        if isinstance(raw, list | tuple) and len(raw) == 2:
            raw = {"source": raw[0], "target": raw[1]}
        given = reading.fields(raw, ("source", "target"))
        for name, text in given.items():
            if not isinstance(text, str) or len(text) > MAX_LENGTH:
                raise InvalidProblem(f"the {name} must be text of at most {MAX_LENGTH} characters")
        return Pair(**given)

    def dump(self, problem: Pair) -> Any:
        return problem._asdict()

    def input_schema(self) -> dict[str, Any]:
        return object_schema(source={"type": "string"}, target={"type": "string"})

    def request(self, problem: Pair) -> str:
        return f"source: {_quoted(problem.source)}\ntarget: {_quoted(problem.target)}"

    def table(self, problem: Pair) -> list[Row]:
        cells = list(range(len(problem.target) + 1))
        rows = [Row(tuple(cells), f"row 0: {' '.join(map(str, cells))}")]
        for i, letter in enumerate(problem.source, 1):
            above = cells
            cells = [i]
            for j, other in enumerate(problem.target):
                substitution = above[j] + (letter != other)
                deletion = above[j + 1] + 1
                insertion = cells[j] + 1
                cells.append(min(substitution, deletion, insertion))
            rows.append(
                Row(tuple(cells), f"row {i} {_quoted(letter)}: {' '.join(map(str, cells))}")
            )
        return rows

    def read_row(self, text: str) -> tuple[int, Cells] | None:
        row = _ROW.match(text)
        if not row:
            return None
        cells = tuple(map(int, re.findall(r"\d{1,9}", row[2])))
        return int(row[1]), cells

    def draw(self, rng: Random) -> Pair:
        return Pair(*rng.sample(_EXAMPLE_WORDS, 2))

    def explain(self, problem: Pair) -> str:
        source, target = problem
        table = [row.cells for row in self.table(problem)]
        # Trace the cheapest edits back from the last cell to the first.
        i = len(source)
        j = len(target)
        edits = []
        while i or j:
            if i and j and table[i][j] == table[i - 1][j - 1] + (source[i - 1] != target[j - 1]):
                i -= 1
                j -= 1
                edit = "edit_distance_keep" if source[i] == target[j] else "edit_distance_change"
                edits.append(templates.fill(edit, old=source[i], new=target[j]))
            elif i and table[i][j] == table[i - 1][j] + 1:
                i -= 1
                edits.append(templates.fill("edit_distance_delete", old=source[i]))
            else:
                j -= 1
                edits.append(templates.fill("edit_distance_insert", new=target[j]))
        return " ".join(reversed(edits))


TASK = EditDistance()
