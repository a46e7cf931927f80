"""A table of text, in each form that a report takes."""

import csv
import io
import re
from typing import NamedTuple

from rich.console import Group, RenderableType
from rich.text import Text

from aot_chain.views import html, terminal
from aot_chain.views.parts import inert


def _csv_cell(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    is_number = re.fullmatch(r"-?\d+(\.\d+)?", cell)
    return f"'{cell}" if not is_number and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def markdown_text(text: str) -> str:
    return re.sub(r"[\\|<>*`\[\]]", r"\\\g<0>", " ".join(inert(text).split()))


class Table(NamedTuple):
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
