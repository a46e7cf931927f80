"""A user's problems: CSV, JSONL, JSON or one a line."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from aot_chain.errors import InvalidProblem
from aot_chain.tasks import abilities, reading
from aot_chain.tasks.base import BaseTask

_WHOLE = ("problem", "problems", "input", "inputs", "clues")
_GOLD = ("answer", "answers", "correctanswer", "gold", "solution", "expected", "target", "label")
_LABELS = ("id", "index", "rank", "title")
_DELIMITERS = ",;\t|"


class Item(NamedTuple):
    problem: Any
    """As the task read it."""
    gold: Any = None


def items(task: BaseTask[Any], rows: Iterable[tuple[str, Any]]) -> list[Item]:
    """Read every row before any call. Each comes with the words that say where it stands."""
    found, unanswered = [], []
    for where, row in rows:
        try:
            raw, gold = _split(task, row)
            problem = task.problem(raw)
            found.append(Item(problem, abilities.gold(task, problem, gold)))
        except InvalidProblem as error:
            raise InvalidProblem(f"{where}: {error}") from None
        if found[-1].gold is None:
            unanswered.append(where)
    if 0 < len(unanswered) < len(found):
        raise InvalidProblem(f"{unanswered[0]} has no answer to score by, though others have")
    return found


def _header(name: object) -> str:
    return re.sub(r"[\W_]+", "", str(name).lower())


def _names(task: BaseTask[Any]) -> dict[str, str]:
    """The field that each header stands for."""
    return {
        _header(name): field
        for field, names in abilities.data_layout(task).columns.items()
        for name in names
    }


def _split(task: BaseTask[Any], row: Any) -> tuple[Any, Any]:
    """A row's problem and its answer. Columns that the task has no field for are passed over."""
    if not isinstance(row, dict):
        return row, None
    names, cells = _names(task), {_header(key): value for key, value in row.items()}
    gold = next((cells[name] for name in _GOLD if name in cells and name not in names), None)
    fields = {names[name]: value for name, value in cells.items() if name in names}
    rest = {
        k: v for k, v in row.items() if _header(k) in names or _header(k) not in _GOLD + _LABELS
    }
    if abilities.data_layout(task).any_fields and len(rest) > 1:
        return rest, gold
    return fields or next((cells[name] for name in _WHOLE if name in cells), rest), gold


def read(task: BaseTask[Any], path: Path) -> list[Item]:
    suffix = path.suffix.lower()
    if path.is_dir():
        files = [file for file in sorted(path.iterdir()) if not file.name.startswith(".")]
        return items(task, ((str(file), file) for file in files))
    if abilities.data_layout(task).multiline and suffix not in (
        ".json",
        ".jsonl",
        ".ndjson",
        ".csv",
        ".tsv",
    ):
        return items(task, [(str(path), path)])
    text = reading.read_text(path, reading.MAX_DATA_BYTES)
    lines = [(n, line) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
    if suffix == ".json":
        entries = enumerate(_entries(reading.load_json(text, str(path))), 1)
        return items(task, ((f"{path}, entry {n}", entry) for n, entry in entries))
    if suffix in (".jsonl", ".ndjson"):
        rows = ((f"{path}, line {n}", reading.load_json(line, str(path), n)) for n, line in lines)
        return items(task, rows)
    if (table := _table(task, text, path)) is not None:
        return items(task, table)
    if suffix in (".csv", ".tsv"):
        return items(task, _headerless(task, text, path))
    return items(task, ((f"{path}, line {n}", line) for n, line in lines))


def _entries(data: Any) -> list[Any]:
    """A list, a list under one key such as "data", or a single problem."""
    if isinstance(data, dict) and len(data) == 1:
        ((key, value),) = data.items()
        if isinstance(value, list) and _header(key) in (
            "data",
            "problems",
            "items",
            "rows",
            "questions",
        ):
            return value
    return data if isinstance(data, list) else [data]


def _rows(
    text: str, delimiter: str, path: Path, strict: bool = True
) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(
        io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict
    )
    line = 1
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InvalidProblem(
            f"{path}, line {line}: a quotation mark is out of place ({error})"
        ) from None


def _table(task: BaseTask[Any], text: str, path: Path) -> Iterator[tuple[str, Any]] | None:
    """The rows below the header, wherever near the top it is. None if there is no header."""
    known = {*_WHOLE, *_names(task)}
    headers = [
        (len(cells), -line, delimiter, cells)
        for delimiter in _DELIMITERS
        for line, cells in islice(_rows(text[:20_000], delimiter, path, strict=False), 20)
        if known & set(map(_header, cells)) and not cells[-1].endswith("?")
    ]
    if not headers:
        return None
    _, above, delimiter, header = max(headers, key=lambda found: found[:2])
    if len(header) == 1:
        delimiter = ","

    def rows() -> Iterator[tuple[str, Any]]:
        for line, cells in _rows(text, delimiter, path):
            if line <= -above or cells == header:
                continue
            if len(header) == 1:  # One column: a comma in it is no separator.
                cells = [f"{delimiter} ".join(cells) if len(cells) > 1 else cells[0]]
            if any(cells[len(header) :]):
                raise InvalidProblem(
                    f"{path}, line {line}: {len(cells)} cells under {len(header)} headers; "
                    f"put quotes round a cell that holds {delimiter!r}"
                )
            yield (
                f"{path}, line {line}",
                {k: _cell(v) for k, v in zip(header, cells, strict=False) if v},
            )

    return rows()


def _cell(value: str) -> Any:
    """A list or an object may be written in a cell as JSON."""
    try:
        return reading.load_json(value, "") if value[0] in "[{" else value
    except InvalidProblem:
        return value


def _headerless(task: BaseTask[Any], text: str, path: Path) -> Iterator[tuple[str, Any]]:
    """Only rows of bare numbers: a first row of words might be a header or a problem."""
    for line, cells in _rows(text, max(_DELIMITERS, key=text[:2000].count), path):
        shape = r"[\dAJQK]*" if len(cells) > 1 else r"[\dAJQK ,;]+"
        if task.free_text or not all(re.fullmatch(shape, cell) for cell in cells):
            wanted = ", ".join(abilities.data_layout(task).columns) or "problem"
            raise InvalidProblem(f"{path}, line {line}: no header above it names a column {wanted}")
        yield f"{path}, line {line}", " ".join(cells)
