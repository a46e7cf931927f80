"""A report's table, which renders as Markdown, CSV or HTML, or in a terminal."""

import csv
import io
import re
from typing import NamedTuple

from rich.console import Group, RenderableType
from rich.text import Text

from aot_chain.views import html, terminal
from aot_chain.views.parts import inert


def _csv_cell(cell: str) -> str:
    """Put an apostrophe before a cell that a spreadsheet would otherwise run as a formula."""
    is_number = re.fullmatch(r"-?\d+(\.\d+)?", cell)
    if not is_number and cell.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{cell}"
    return cell


def markdown_text(text: str) -> str:
    """Return text on one line, escaped so that it cannot act as Markdown or break a table."""
    return re.sub(r"[\\|<>*`\[\]]", r"\\\g<0>", " ".join(inert(text).split()))


class Table(NamedTuple):
    """A table of text cells, with a title above it and an optional note below it."""

    title: str
    header: list[str]
    rows: list[list[str]]
    note: str = ""

    def markdown(self) -> str:
        lines = [f"| {' | '.join(map(markdown_text, row))} |" for row in [self.header, *self.rows]]
        lines.insert(1, "|---" + "|--:" * (len(self.header) - 1) + "|")
        note = markdown_text(self.note)
        return "\n\n".join(filter(None, [f"## {self.title}", "\n".join(lines), note]))

    def csv(self) -> str:
        buffer = io.StringIO()
        csv.writer(buffer, lineterminator="\n").writerows(
            [_csv_cell(inert(cell)) for cell in row] for row in [self.header, *self.rows]
        )
        return buffer.getvalue()

    def html(self) -> str:
        note = f'<p class="muted">{html.text(self.note)}</p>'
        return f"<h2>{html.text(self.title)}</h2>{html.table(self.header, self.rows)}{note}"

    def __rich__(self) -> RenderableType:
        drawn = terminal.table(self.header, self.rows)
        return Group(Text(), Text(self.title, "bold"), drawn, Text(inert(self.note), "dim"))
