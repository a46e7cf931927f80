"""Reads tables from CSV, text and Excel files: finds the header, and the rows below it.

A table that a person saved may have any of several delimiters, a title above its header, or no
header at all. So the first lines are split at each possible delimiter. A line is a candidate if one
of its cells names a column of the problem, and the candidate with the most known names wins.

    My games
    Rank;Numbers
    1;4, 9, 10, 13

Split at commas, no line of this file has a known name. Split at semicolons, line 2 has two. So
line 2 is the header, the delimiter is ";", and line 1 is reported as ignored.

A plain text file usually holds a problem on each line, and a sentence such as "Query, in SQL, the
names" can look like a header. So text files need stronger evidence than CSV files do.
"""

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
from aot_chain.evaluation.columns import Columns, Row, normalise

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"
"""The delimiter for a table of one column. It never occurs, so commas stay part of the cell."""
_MAX_LINES_SEARCHED = 20
"""The number of non-empty lines at the top of a table that may be its header."""
_COLUMN_NAME = re.compile(r"[^\W\d]\S*(?: \S+){0,6}(?<![.!])")
"""Matches a likely column name: up to seven words, with no leading digit or final "." or "!"."""


class Line(NamedTuple):
    """A non-empty line of a table, split into cells. Lines are numbered from 1."""

    number: int
    cells: list[str]


class Header(NamedTuple):
    """A line that may be a table's header, with the delimiter that split it ("" in a workbook)."""

    line: Line
    delimiter: str = ""


def in_csv(text: str, path: Path, columns: Columns) -> list[Row]:
    """Return the rows of a CSV file, whose contents are `text`. `path` names it in errors.

    The file needs a header, unless the task does not take free text and the cells hold only numbers
    or playing cards (A, J, Q, K), as for the Game of 24.
    """
    delimiter = _commonest_delimiter(text.lstrip().partition("\n")[0])
    recognised = _best_header(_candidate_headers(text, path, columns), columns)
    lines = _split_lines(text, delimiter, path, strict=False)
    header = _choose_header(recognised, lines, delimiter, columns)
    if header:
        return _rows_below(header, text, path, columns)
    rows = []
    for number, cells in _split_lines(text, _commonest_delimiter(text[:2000]), path):
        shape = r"[\dAJQK]*" if len(cells) > 1 else r"[\dAJQK ,;]+"
        if columns.takes_text or not all(re.fullmatch(shape, cell) for cell in cells):
            raise columns.missing_header(f"{path}, line {number}")
        rows.append(Row(f"{path}, line {number}", " ".join(cells)))
    return rows


def in_text(text: str, path: Path, columns: Columns) -> list[Row]:
    """Return the rows of a plain text file, which normally has a problem on each line.

    The file is read as a table only if it has a header that cannot be a sentence: one with tabs, or
    a first line whose cells are all known names or single words.
    """
    lines = [Row(f"{path}, line {n}", line) for n, line in enumerate(text.split("\n"), 1)]
    first_number = next((n for n, line in enumerate(lines, 1) if line.value.strip()), 0)

    def is_unmistakable(header: Header) -> bool:
        number, cells = header.line
        if header.delimiter == "\t" and len(cells) > 1:
            return True
        if number != first_number:
            return False
        return all(columns.knows(cell) or normalise(cell) == cell.lower() for cell in cells)

    header = _best_header(filter(is_unmistakable, _candidate_headers(text, path, columns)), columns)
    if header and len(header.line.cells) > 1:
        return _rows_below(header, text, path, columns)
    if header:  # A header of one column, such as "Questions", is only skipped.
        lines = lines[first_number:]
    return [line for line in lines if line.value.strip()]


def in_workbook(path: Path, columns: Columns) -> list[Row]:
    """Return the rows of an Excel workbook, in which exactly one sheet must have a header."""
    tables = {}
    for title, lines in _read_sheets(path).items():
        recognised = _best_header(map(Header, _header_lines(lines, columns)), columns)
        header = _choose_header(recognised, lines, "", columns)
        if header:
            tables[title] = _to_rows(header, lines, f"{path}, sheet {title!r}, row", columns)
    if not tables:
        raise columns.missing_header(str(path))
    if len(tables) > 1:
        raise InvalidProblem(
            f"{path} has problems on several sheets ({', '.join(tables)}): "
            "save the one that you want as CSV"
        )
    return tables.popitem()[1]


def _read_sheets(path: Path) -> dict[str, list[Line]]:
    """Return the non-empty lines of each sheet of a workbook, by the sheet's title."""
    try:
        openpyxl = import_module("openpyxl")
    except ImportError:
        raise MissingExtra.needed(f"{path}, unless you save it as CSV,", "data") from None
    data = io.BytesIO(reading.read_bytes(path, reading.MAX_DATA_BYTES))
    try:
        book = openpyxl.load_workbook(data, data_only=True)
    except Exception as error:  # Zip, XML and openpyxl each have errors of their own.
        raise InvalidProblem(f"{path} is not a readable Excel workbook: {error}") from None
    sheets: dict[str, list[Line]] = {}
    for sheet in book.worksheets:
        lines = []
        for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
            cells = [_cell_text(value) for value in row]
            if any(cells):
                lines.append(Line(number, cells))
        sheets[sheet.title] = lines
    return sheets


def _cell_text(value: Any) -> str:
    """Return a workbook's cell as text. A date is written without a time of midnight."""
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else str(value).strip()


def _commonest_delimiter(text: str) -> str:
    return max(_DELIMITERS, key=text.count)


def _split_lines(text: str, delimiter: str, path: Path, strict: bool = True) -> Iterator[Line]:
    """Yield the non-empty lines of CSV text. With `strict`, bad quoting raises an error."""
    csv.field_size_limit(max(csv.field_size_limit(), reading.MAX_DATA_BYTES))
    reader = csv.reader(
        io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict
    )
    number = 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield Line(number, cells)
            number = reader.line_num + 1
    except csv.Error as error:
        raise InvalidProblem(
            f"{path}, line {number}: a quotation mark is out of place ({error})"
        ) from None


def _candidate_headers(text: str, path: Path, columns: Columns) -> Iterator[Header]:
    """Yield the lines of a text that may be its header, trying each delimiter in turn."""
    for delimiter in _DELIMITERS:
        lines = _split_lines(text[: reading.MAX_PROBLEM_BYTES], delimiter, path, strict=False)
        yield from (Header(line, delimiter) for line in _header_lines(lines, columns))


def _header_lines(lines: Iterable[Line], columns: Columns) -> Iterator[Line]:
    """Yield the lines near the top of a table that name a column of the problem."""
    top = list(islice(lines, _MAX_LINES_SEARCHED))
    for index, line in enumerate(top):
        if not any(columns.holds_problem(cell) and not cell.endswith("?") for cell in line.cells):
            continue
        # A later line may be a sentence, such as "Query, in SQL, the names". So it must be as wide
        # as the line below it, or consist entirely of known names.
        is_as_wide_as_next = index + 1 < len(top) and len(top[index + 1].cells) == len(line.cells)
        if index == 0 or is_as_wide_as_next or all(map(columns.knows, line.cells)):
            yield line


def _choose_header(
    recognised: Header | None, lines: Iterable[Line], delimiter: str, columns: Columns
) -> Header | None:
    """Return the header that was `recognised` by its column names, or the first of `lines`.

    The result is None if neither is a header. The first line is considered only for a task that
    takes any fields, and so cannot know their names. For such a task, a first line of two or more
    likely names is the header. The recognised line is still preferred if all its names are known,
    or if the first line has another width and so is a title. Otherwise it is a row of data that
    happens to contain a known name.
    """
    if not columns.takes_any_fields:
        return recognised
    first = next(iter(lines), None)
    if first is None:
        return recognised
    names = [cell for cell in first.cells if cell]
    if len(names) < 2 or not all(map(_COLUMN_NAME.fullmatch, names)):
        return recognised
    if recognised:
        cells = recognised.line.cells
        if len(cells) != len(first.cells) or all(map(columns.knows, cells)):
            return recognised
    return Header(first, delimiter)


def _best_header(headers: Iterable[Header], columns: Columns) -> Header | None:
    """Return the candidate header with the most column names that we recognise, or None if none.

    Ties go to the candidate with the most cells, and then to the first.
    """

    def merit(header: Header) -> tuple[int, int]:
        cells = header.line.cells
        return sum(map(columns.knows, cells)), len(cells)

    return max(headers, key=merit, default=None)


def _rows_below(header: Header, text: str, path: Path, columns: Columns) -> list[Row]:
    delimiter = header.delimiter if len(header.line.cells) > 1 else _NO_DELIMITER
    return _to_rows(header, _split_lines(text, delimiter, path), f"{path}, line", columns)


def _to_rows(header: Header, lines: Iterable[Line], place: str, columns: Columns) -> list[Row]:
    """Turn the lines below a header into rows, each a dict of the line's non-empty cells.

    Repeats of the header are skipped, and the lines above it are noted in `columns`. `place` is the
    text that goes before a line's number in an error message.
    """
    header_number, header_cells = header.line
    names = [name or f"Unnamed: {n}" for n, name in enumerate(header_cells)]
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise InvalidProblem(
            f"{place} {header_number}: two columns are named {twice!r}: rename one"
        )
    rows = []
    for number, cells in lines:
        if number < header_number:
            columns.passed_over_lines.append(number)
        if number <= header_number or cells == header_cells:
            continue
        if any(cells[len(names) :]):
            raise InvalidProblem(
                f"{place} {number}: {len(cells)} cells under {len(names)} headers; "
                f"put quotes round a cell that holds {header.delimiter!r}"
            )
        record = {name: _parse_cell(cell) for name, cell in zip(names, cells, strict=False) if cell}
        rows.append(Row(f"{place} {number}", record))
    return rows


def _parse_cell(cell: str) -> Any:
    """Return the list or dict that a cell holds in JSON, Python or NumPy syntax, else its text."""
    if cell.startswith(("[", "{")):
        with suppress(InvalidProblem):
            return reading.load_json(cell, "")
    if cell.startswith(("['", '["', "{'")):
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            # NumPy writes ['a' 'b'] without commas, which Python would read as the one string 'ab'.
            return literal_eval(re.sub(r"""(?<=['"])\s+(?=['"])""", ", ", cell))
    return cell
