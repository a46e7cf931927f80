"""A user's problems: CSV, JSONL, JSON or one a line."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from aot_chain.search.errors import InvalidProblem
from aot_chain.tasks import reading
from aot_chain.tasks.base import BaseTask

_WHOLE = ("problem", "input", "clues")
_GOLD = ("answer", "gold", "solution", "expected")
_DELIMITERS = ",;\t|"


class Item(NamedTuple):
    problem: Any
    """As the task read it."""
    gold: Any = None


def items(task: BaseTask[Any], rows: Iterable[tuple[str, Any]]) -> list[Item]:
    """Read every row before any call. Each comes with the words that say where it stands."""
    found = []
    for where, row in rows:
        try:
            raw, gold = _split(task, row)
            problem = task.problem(raw)
        except InvalidProblem as error:
            raise InvalidProblem(f"{where}: {error}") from None
        found.append(Item(problem, task.gold(problem) if gold is None else gold))
    return found


def _header(name: object) -> str:
    return re.sub(r"[\s_-]+", "_", str(name).strip().lower())


def _split(task: BaseTask[Any], row: Any) -> tuple[Any, Any]:
    """A row's problem and its answer. Other columns are passed over."""
    if not isinstance(row, dict):
        return row, None
    cells = {_header(key): value for key, value in row.items()}
    fields = {f: cells[n] for f, names in task.columns.items() for n in names if n in cells}
    taken = {name for names in task.columns.values() for name in names}
    gold = next((cells[name] for name in _GOLD if name in cells and name not in taken), None)
    whole = next((cells[name] for name in _WHOLE if name in cells), row)
    return fields or whole, gold


def read(task: BaseTask[Any], path: Path) -> list[Item]:
    suffix = path.suffix.lower()
    if path.is_dir():
        return items(
            task, ((str(f), f) for f in sorted(path.iterdir()) if not f.name.startswith("."))
        )
    if suffix in (".puz", ".ipuz"):
        return items(task, [(str(path), path)])
    text = reading.read_text(path, reading.MAX_DATA_BYTES)
    lines = [(n, line) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
    if suffix == ".json":
        data = reading.load_json(text, str(path))
        entries = enumerate(data if isinstance(data, list) else [data], 1)
        return items(task, ((f"{path}, entry {n}", entry) for n, entry in entries))
    if suffix in (".jsonl", ".ndjson"):
        return items(
            task, ((f"{path}, line {n}", reading.load_json(t, str(path), n)) for n, t in lines)
        )
    if (table := _table(task, text, path)) is not None:
        return items(task, table)
    if suffix in (".csv", ".tsv"):
        return items(task, _headerless(task, text, path))
    return items(task, ((f"{path}, line {n}", line) for n, line in lines))


def _rows(text: str, delimiter: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=False)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise InvalidProblem(f"{path}, line {reader.line_num}: {error}") from None


def _table(task: BaseTask[Any], text: str, path: Path) -> Iterator[tuple[str, Any]] | None:
    """The rows below the header, wherever near the top it is. None if there is no header."""
    known = {*_WHOLE, *(name for names in task.columns.values() for name in names)}
    headers = [
        (len(cells), -line, delimiter, cells)
        for delimiter in _DELIMITERS
        for (line, cells), _ in zip(_rows(text[:20_000], delimiter, path), range(20), strict=False)
        if known & set(map(_header, cells))
    ]
    if not headers:
        return None
    _, above, delimiter, header = max(headers, key=lambda found: found[:2])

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
    delimiter = max(_DELIMITERS, key=text[:2000].count)
    rows = list(_rows(text, delimiter, path))
    if task.free_text and any(len(cells) > 1 for _, cells in rows):
        raise InvalidProblem(f"{path} has no column named {next(iter(task.columns))}")
    return ((f"{path}, line {line}", " ".join(cells)) for line, cells in rows)
