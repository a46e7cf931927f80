"""Tables in CSV, text and Excel files: finding the header, and the rows below it."""

import csv
import io
import re
from ast import literal_eval
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from aot_chain import reading
from aot_chain.errors import InvalidProblem, MissingExtra
from aot_chain.evaluation.columns import Columns, Row, key

_DELIMITERS = ",;\t|"
_UNDIVIDED = "\x1f"  # In a table of one column, a comma is text.
_LINES_SEARCHED = 20
_NAME = re.compile(r"[^\W\d]\S*(?: \S+){0,6}(?<![.!])")


class Line(NamedTuple):
    number: int
    cells: list[str]


class Header(NamedTuple):
    line: Line
    delimiter: str = ""


def in_csv(text: str, path: Path, columns: Columns) -> list[Row]:
    """A table, which needs a header unless its rows are bare numbers."""
    delimiter, rows = max(_DELIMITERS, key=text.lstrip().partition("\n")[0].count), []
    named = _best(_headers(text, path, columns), columns)
    if header := _or_first(named, _lines(text, delimiter, path, strict=False), delimiter, columns):
        return _below(header, text, path, columns)
    for number, cells in _lines(text, max(_DELIMITERS, key=text[:2000].count), path):
        shape = r"[\dAJQK]*" if len(cells) > 1 else r"[\dAJQK ,;]+"
        if columns.takes_text or not all(re.fullmatch(shape, cell) for cell in cells):
            raise columns.missing_header(f"{path}, line {number}")
        rows.append(Row(f"{path}, line {number}", " ".join(cells)))
    return rows


def in_text(text: str, path: Path, columns: Columns) -> list[Row]:
    """A problem a line, unless the file has a header that no sentence could pass for."""
    lines = [Row(f"{path}, line {n}", line) for n, line in enumerate(text.split("\n"), 1)]
    first = next((n for n, line in enumerate(lines, 1) if line.value.strip()), 0)

    def unmistakable(header: Header) -> bool:
        number, cells = header.line
        if header.delimiter == "\t" and len(cells) > 1:
            return True
        return number == first and all(columns.knows(c) or key(c) == c.lower() for c in cells)

    header = _best(filter(unmistakable, _headers(text, path, columns)), columns)
    if header and len(header.line.cells) > 1:
        return _below(header, text, path, columns)
    return [line for line in lines[first if header else 0 :] if line.value.strip()]


def in_workbook(path: Path, columns: Columns) -> list[Row]:
    """The one sheet that has a header."""
    tables = {}
    for title, lines in _sheets(path).items():
        named = _best(map(Header, _header_lines(lines, columns)), columns)
        if header := _or_first(named, lines, "", columns):
            tables[title] = _records(header, lines, f"{path}, sheet {title!r}, row", columns)
    if not tables:
        raise columns.missing_header(str(path))
    if len(tables) > 1:
        raise InvalidProblem(
            f"{path} has problems on several sheets ({', '.join(tables)}): "
            "save the one that you want as CSV"
        )
    return tables.popitem()[1]


def _sheets(path: Path) -> dict[str, list[Line]]:
    try:
        openpyxl = import_module("openpyxl")
    except ImportError:
        raise MissingExtra.needed(f"{path}, unless you save it as CSV,", "data") from None
    data = io.BytesIO(reading.read_bytes(path, reading.MAX_DATA_BYTES))
    try:
        book = openpyxl.load_workbook(data, data_only=True)
    except Exception as error:  # Zip, XML and openpyxl each have errors of their own.
        raise InvalidProblem(f"{path} is not a readable Excel workbook: {error}") from None
    return {
        sheet.title: [
            Line(number, cells)
            for number, row in enumerate(sheet.iter_rows(values_only=True), 1)
            if any(cells := [_shown(value) for value in row])
        ]
        for sheet in book.worksheets
    }


def _shown(value: Any) -> str:
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else str(value).strip()


def _lines(text: str, delimiter: str, path: Path, strict: bool = True) -> Iterator[Line]:
    csv.field_size_limit(max(csv.field_size_limit(), reading.MAX_DATA_BYTES))
    reader = csv.reader(
        io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict
    )
    number = 1
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield Line(number, cells)
            number = reader.line_num + 1
    except csv.Error as error:
        raise InvalidProblem(
            f"{path}, line {number}: a quotation mark is out of place ({error})"
        ) from None


def _headers(text: str, path: Path, columns: Columns) -> Iterator[Header]:
    """What might be the header, under each delimiter."""
    for delimiter in _DELIMITERS:
        lines = _lines(text[: reading.MAX_PROBLEM_BYTES], delimiter, path, strict=False)
        yield from (Header(line, delimiter) for line in _header_lines(lines, columns))


def _header_lines(lines: Iterable[Line], columns: Columns) -> Iterator[Line]:
    top = list(islice(lines, _LINES_SEARCHED))
    for at, line in enumerate(top):
        if not any(columns.holds_problem(c) and not c.endswith("?") for c in line.cells):
            continue
        # Below a title, a sentence such as "Query, in SQL, the names" is told by its width.
        widths = [len(below.cells) for below in top[at + 1 : at + 2]]
        if at == 0 or widths == [len(line.cells)] or all(map(columns.knows, line.cells)):
            yield line


def _or_first(
    named: Header | None, lines: Iterable[Line], delimiter: str, columns: Columns
) -> Header | None:
    """For a task that takes any columns, a first line of names is the header. A later line with a
    name that we know is a row, unless the first is a title, of another width."""
    first = next(iter(lines), None) if columns.takes_any else None
    names = [cell for cell in first.cells if cell] if first else []
    if not (first and names[1:] and all(map(_NAME.fullmatch, names))):
        return named
    cells = named.line.cells if named else []
    is_a_row = len(cells) == len(first.cells) and not all(map(columns.knows, cells))
    return Header(first, delimiter) if is_a_row or not named else named


def _best(headers: Iterable[Header], columns: Columns) -> Header | None:
    """The first of those with the most names that we know, and then the most names."""

    def merit(header: Header) -> tuple[int, int]:
        cells = header.line.cells
        return sum(map(columns.knows, cells)), len(cells)

    return max(headers, key=merit, default=None)


def _below(header: Header, text: str, path: Path, columns: Columns) -> list[Row]:
    delimiter = header.delimiter if len(header.line.cells) > 1 else _UNDIVIDED
    return _records(header, _lines(text, delimiter, path), f"{path}, line", columns)


def _records(header: Header, lines: Iterable[Line], place: str, columns: Columns) -> list[Row]:
    start, written = header.line
    names = [name or f"Unnamed: {n}" for n, name in enumerate(written)]
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise InvalidProblem(f"{place} {start}: two columns are named {twice!r}: rename one")
    rows = []
    for number, cells in lines:
        if number < start:
            columns.passed_over_lines.append(number)
        if number <= start or cells == written:
            continue
        if any(cells[len(names) :]):
            raise InvalidProblem(
                f"{place} {number}: {len(cells)} cells under {len(names)} headers; "
                f"put quotes round a cell that holds {header.delimiter!r}"
            )
        record = {name: _value(cell) for name, cell in zip(names, cells, strict=False) if cell}
        rows.append(Row(f"{place} {number}", record))
    return rows


def _value(cell: str) -> Any:
    """A list or an object may be written in a cell as JSON, or as pandas saves one."""
    if cell.startswith(("[", "{")):
        with suppress(InvalidProblem):
            return reading.load_json(cell, "")
    if cell.startswith(("['", '["', "{'")):
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            # NumPy leaves out the commas, and Python would run its strings together.
            return literal_eval(re.sub(r"""(?<=['"])\s+(?=['"])""", ", ", cell))
    return cell
