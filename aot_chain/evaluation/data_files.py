"""A user's problems: in a file, a folder, a list, a pandas frame or a Hugging Face data set."""

import io
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from aot_chain import reading
from aot_chain.errors import InvalidProblem, MissingExtra
from aot_chain.evaluation import sheets
from aot_chain.evaluation.columns import Columns, Row, key
from aot_chain.tasks.base import Scored

_TEXT_TABLES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv")
_UNREAD = {
    **dict.fromkeys((".xls", ".xlsb", ".ods", ".numbers"), "save it as CSV or .xlsx"),
    **dict.fromkeys((".arrow", ".feather"), "save it as Parquet or JSONL"),
    **dict.fromkeys((".gz", ".zip", ".bz2", ".xz", ".zst"), "unpack it first"),
    **dict.fromkeys((".docx", ".pdf", ".rtf"), "save it as plain text"),
}
_LIST_NAMES = ("data", "problems", "items", "rows", "questions", "examples", "records")


class Item(NamedTuple):
    problem: Any
    """As the task read it."""
    gold: Any = None


def items(task: Scored[Any], rows: Sequence[Row], columns: Columns) -> list[Item]:
    """Read every row before any call."""
    found, unanswered = [], []
    for (where, _), (raw, gold) in zip(rows, columns.split(rows), strict=True):
        try:
            problem = task.problem(raw)
            found.append(Item(problem, task.gold(problem, gold)))
        except InvalidProblem as error:
            raise InvalidProblem(f"{where}: {error}") from None
        if found[-1].gold is None:
            unanswered.append(where)
    if 0 < len(unanswered) < len(found) and task.data_layout.needs_answers:
        raise InvalidProblem(f"{unanswered[0]} has no answer to score by, though others have")
    return found


def given(data: Any) -> list[Row]:
    """The rows of a Python object."""
    if isinstance(data, Mapping):
        data = _by_row(data)
    elif hasattr(data, "iterrows"):  # pandas
        data = _filled(data.astype(object).where(data.notna(), None).to_dict("records"))
    elif hasattr(data, "column_names"):  # Hugging Face
        data = _filled(data)
    return [Row(f"problem {n}", row) for n, row in enumerate(data, 1)]


def _by_row(data: Mapping[Any, Any]) -> Iterable[dict[Any, Any]]:
    """A list under each name, as a slice of a Hugging Face data set has them."""
    lists = list(data.values())
    if not all(isinstance(cells, list) and len(cells) == len(lists[0]) for cells in lists):
        raise InvalidProblem(
            f"the data is a mapping of {', '.join(map(repr, list(data)[:5]))}: "
            "pass one split of a data set, or a list of problems"
        )
    return _filled(dict(zip(data, cells, strict=True)) for cells in zip(*lists, strict=True))


def _filled(records: Iterable[Mapping[Any, Any]]) -> list[dict[Any, Any]]:
    """Without their empty cells, and with arrays as lists."""
    rows = (_plain(dict(record)) for record in records)
    return [{name: cell for name, cell in row.items() if not _is_empty(cell)} for row in rows]


def _is_empty(cell: Any) -> bool:
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _plain(part) for name, part in value.items()}
    return value.tolist() if hasattr(value, "tolist") else value


def read(task: Scored[Any], path: Path, columns: Columns) -> list[Row]:
    """The rows of a file, or a folder's files."""
    suffix = path.suffix.lower()
    if path.is_dir():
        files = [file for file in sorted(path.iterdir()) if not file.name.startswith(".")]
        return [Row(str(file), file) for file in files]
    if suffix in _UNREAD:
        raise InvalidProblem(f"{path}: {suffix} files are not read: {_UNREAD[suffix]}")
    if suffix in (".xlsx", ".xlsm"):
        return sheets.in_workbook(path, columns)
    if suffix == ".parquet":
        return [Row(f"{path}, row {n}", row) for n, row in enumerate(_parquet(path), 1)]
    if task.data_layout.multiline and suffix not in _TEXT_TABLES:
        return [Row(str(path), path)]
    text = reading.tidy(reading.read_text(path, reading.MAX_DATA_BYTES))
    if suffix in (".json", ".jsonl", ".ndjson"):
        return _json(text, path)
    if suffix in (".csv", ".tsv"):
        return sheets.in_csv(text, path, columns)
    return sheets.in_text(text, path, columns)


def _parquet(path: Path) -> list[dict[Any, Any]]:
    try:
        parquet = import_module("pyarrow.parquet")
    except ImportError:
        raise MissingExtra.needed(f"{path}, unless you save it as JSONL,", "data") from None
    data = io.BytesIO(reading.read_bytes(path, reading.MAX_DATA_BYTES))
    try:
        return _filled(parquet.ParquetFile(data).read().to_pylist())
    except (ValueError, OSError) as error:
        raise InvalidProblem(f"{path} is not a readable Parquet file: {error}") from None


def _json(text: str, path: Path) -> list[Row]:
    """One document or a value a line. Exporters give either kind either suffix."""
    if path.suffix.lower() == ".json":
        by_line = bool(re.match(r"\s*\{.*\}[ \t]*\n\s*\{", text))
    else:
        by_line = not re.match(r"\s*\[\s*\{", text)
    if not by_line:
        entries = _entries(reading.load_json(text, str(path)))
        return [Row(f"{path}, entry {n}", entry) for n, entry in enumerate(entries, 1)]
    return [
        Row(f"{path}, line {n}", reading.load_json(line, str(path), n))
        for n, line in enumerate(text.split("\n"), 1)
        if line.strip()
    ]


def _entries(data: Any) -> list[Any]:
    """A list, a list under one key such as "data", or a single problem."""
    if isinstance(data, dict) and len(data) == 1:
        ((name, value),) = data.items()
        if isinstance(value, list) and key(name) in _LIST_NAMES:
            return value
    return data if isinstance(data, list) else [data]
