"""Reads a user's problems from a file, folder, list, pandas frame or Hugging Face data set."""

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
from aot_chain.evaluation.columns import Columns, Row, normalise
from aot_chain.tasks.base import Scored

_TABLE_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv")
_ADVICE_FOR_UNSUPPORTED = {
    **dict.fromkeys((".xls", ".xlsb", ".ods", ".numbers"), "save it as CSV or .xlsx"),
    **dict.fromkeys((".arrow", ".feather"), "save it as Parquet or JSONL"),
    **dict.fromkeys((".gz", ".zip", ".bz2", ".xz", ".zst"), "unpack it first"),
    **dict.fromkeys((".docx", ".pdf", ".rtf"), "save it as plain text"),
}
_LIST_NAMES = ("data", "problems", "items", "rows", "questions", "examples", "records")


class Item(NamedTuple):
    """One problem of a data set, with the answer that it is scored by."""

    problem: Any
    """The problem, parsed by the task."""
    gold: Any = None
    """The right answer as JSON data, or None if the data gives none."""


def items(task: Scored[Any], rows: Sequence[Row], columns: Columns) -> list[Item]:
    """Parse every row into an `Item`, so that a bad row is reported before any model is called."""
    parsed = []
    unanswered = []
    for row, (raw_problem, raw_gold) in zip(rows, columns.split(rows), strict=True):
        try:
            problem = task.problem(raw_problem)
            gold = task.gold(problem, raw_gold)
        except InvalidProblem as error:
            raise InvalidProblem(f"{row.where}: {error}") from None
        parsed.append(Item(problem, gold))
        if gold is None:
            unanswered.append(row.where)
    if 0 < len(unanswered) < len(parsed) and task.data_layout.needs_answers:
        raise InvalidProblem(
            f"{unanswered[0]} has no answer to score by, though other rows do: "
            "add its answer, or remove the row"
        )
    return parsed


def rows_of(data: Any) -> list[Row]:
    """Return the rows of an iterable, a dict of columns, a pandas frame or a Hugging Face set."""
    if isinstance(data, Mapping):
        data = _columns_to_records(data)
    elif hasattr(data, "iterrows"):  # pandas
        data = _clean_records(data.astype(object).where(data.notna(), None).to_dict("records"))
    elif hasattr(data, "column_names"):  # Hugging Face
        data = _clean_records(data)
    return [Row(f"problem {n}", row) for n, row in enumerate(data, 1)]


def _columns_to_records(data: Mapping[Any, Any]) -> Iterable[dict[Any, Any]]:
    """Turn a dict of columns, such as a slice of a Hugging Face data set, into a dict per row."""
    lists = list(data.values())
    if not all(isinstance(cells, list) and len(cells) == len(lists[0]) for cells in lists):
        raise InvalidProblem(
            f"the data is a mapping of {', '.join(map(repr, list(data)[:5]))}: "
            "pass one split of a data set, or a list of problems"
        )
    return _clean_records(dict(zip(data, cells, strict=True)) for cells in zip(*lists, strict=True))


def _clean_records(records: Iterable[Mapping[Any, Any]]) -> list[dict[Any, Any]]:
    """Return the records without their None and NaN cells, and with NumPy arrays as lists."""
    rows = (_without_numpy(dict(record)) for record in records)
    return [{name: cell for name, cell in row.items() if not _is_empty(cell)} for row in rows]


def _is_empty(cell: Any) -> bool:
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def _without_numpy(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_numpy(part) for name, part in value.items()}
    return value.tolist() if hasattr(value, "tolist") else value


def read(task: Scored[Any], path: Path, columns: Columns) -> list[Row]:
    """Return the rows of a data file. For a folder, each row is the path of one of its files."""
    suffix = path.suffix.lower()
    if path.is_dir():
        files = [file for file in sorted(path.iterdir()) if not file.name.startswith(".")]
        return [Row(str(file), file) for file in files]
    if suffix in _ADVICE_FOR_UNSUPPORTED:
        advice = _ADVICE_FOR_UNSUPPORTED[suffix]
        raise InvalidProblem(f"{path}: {suffix} files are not supported: {advice}")
    if suffix in (".xlsx", ".xlsm"):
        return sheets.in_workbook(path, columns)
    if suffix == ".parquet":
        return [Row(f"{path}, row {n}", row) for n, row in enumerate(_read_parquet(path), 1)]
    if task.data_layout.multiline and suffix not in _TABLE_SUFFIXES:
        return [Row(str(path), path)]
    text = reading.tidy(reading.read_text(path, reading.MAX_DATA_BYTES))
    if suffix in (".json", ".jsonl", ".ndjson"):
        return _json_rows(text, path)
    if suffix in (".csv", ".tsv"):
        return sheets.in_csv(text, path, columns)
    return sheets.in_text(text, path, columns)


def _read_parquet(path: Path) -> list[dict[Any, Any]]:
    try:
        parquet = import_module("pyarrow.parquet")
    except ImportError:
        raise MissingExtra.needed(f"{path}, unless you save it as JSONL,", "data") from None
    data = io.BytesIO(reading.read_bytes(path, reading.MAX_DATA_BYTES))
    try:
        return _clean_records(parquet.ParquetFile(data).read().to_pylist())
    except (ValueError, OSError) as error:
        raise InvalidProblem(f"{path} is not a readable Parquet file: {error}") from None


def _json_rows(text: str, path: Path) -> list[Row]:
    """Return the rows of a file that holds either one JSON document, or a JSON value on each line.

    Exporters use both suffixes for both formats, so the start of the text can overrule the suffix.
    """
    if path.suffix.lower() == ".json":
        is_jsonl = bool(re.match(r"\s*\{.*\}[ \t]*\n\s*\{", text))
    else:
        is_jsonl = not re.match(r"\s*\[\s*\{", text)
    if not is_jsonl:
        entries = _entries(reading.load_json(text, str(path)))
        return [Row(f"{path}, entry {n}", entry) for n, entry in enumerate(entries, 1)]
    return [
        Row(f"{path}, line {n}", reading.load_json(line, str(path), n))
        for n, line in enumerate(text.split("\n"), 1)
        if line.strip()
    ]


def _entries(data: Any) -> list[Any]:
    """Return the list of problems in a JSON document.

    The document may be that list, an object with the list under one key such as "data", or a single
    problem.
    """
    if isinstance(data, dict) and len(data) == 1:
        ((name, value),) = data.items()
        if isinstance(value, list) and normalise(name) in _LIST_NAMES:
            return value
    return data if isinstance(data, list) else [data]
