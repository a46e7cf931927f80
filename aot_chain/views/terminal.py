"""Results in a terminal. Text is given to Rich as `Text`, so it is never read as markup."""

from collections.abc import Iterator, Sequence

from rich import box
from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from aot_chain.tree import Node
from aot_chain.views.parts import MARKS, Cell, Drawing, Outline, inert, remark

_STATUS = {"solved": "green", "unverified": "cyan", "partial": "yellow", "failed": "red"}
_OUTCOME = {"solution": "bold green", "open": "", "dead_end": "dim", "refused": "red"}
_MAX_INDENT = 12


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> Table:
    drawn = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False)
    for n, title in enumerate(header):
        drawn.add_column(Text(inert(title)), justify="right" if n else "left", overflow="fold")
    for row in rows:
        drawn.add_row(*(Text(inert(cell)) for cell in row))
    return drawn


def headline(shown: Drawing) -> Text:
    line = Text.assemble((shown.status, f"bold {_STATUS[shown.status]}"), " ")
    line.append(inert(shown.facts), "dim")
    return line.append(f"\n{inert(shown.failure)}", "red") if shown.failure else line


def result(shown: Drawing) -> RenderableType:
    parts: list[RenderableType] = [*_tree(shown.tree), Text()] if len(shown.tree) > 1 else []
    if cells := shown.cells:
        parts += map(_row, cells)
        if any(cell.warm for row in cells for cell in row):
            parts.append(Text("underlined: warm start", "dim"))
    elif sections := shown.sections:
        for title, body in sections:
            parts += [Text(title, "bold"), Padding(Text(inert(body)), (0, 0, 1, 2))]
    else:
        parts += [Text(inert(line), "bold") for line in shown.answer_lines]
    return Group(*parts, headline(shown))


def _row(cells: list[Cell]) -> Text:
    signs = {"#": "■", "_": "·"}
    return Text(" ").join(Text(signs.get(c.letter, c.letter.upper()), _style(c)) for c in cells)


def _style(cell: Cell) -> str:
    if cell.warm:
        return "yellow underline"
    return "red" if cell.is_doubtful else ""


def _tree(nodes: Sequence[Node]) -> Iterator[Text]:
    outline, hidden_below = Outline(nodes), None
    for kind, item, depth in outline.walk():
        if kind == "leave" or hidden_below:
            hidden_below = None if item is hidden_below else hidden_below
            continue
        line = Text.assemble(("│ " * min(depth, _MAX_INDENT), "dim"))
        if isinstance(item, list):
            yield line.append(f"{MARKS['dead_end']} {len(item)} dead ends", "dim")
            continue
        line.append(f"{MARKS[item.outcome]} {inert(item.label)}", _OUTCOME[item.outcome])
        if outline.folded(item):
            hidden_below = item
            line.append(outline.hidden(item), "dim")
        yield line.append(f"  {remark(item)}", "yellow") if item.slip else line
