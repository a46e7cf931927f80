"""Drawing results and tables in a terminal, with Rich.

All text is passed to Rich as `Text`, so that brackets in a model's reply are never read as markup.
"""

from collections.abc import Iterator, Sequence

from rich import box
from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from aot_chain.tree import Node
from aot_chain.views.parts import MARKS, Cell, Drawing, Outline, inert, remark

_STATUS_COLOURS = {"solved": "green", "unverified": "cyan", "partial": "yellow", "failed": "red"}
_OUTCOME_STYLES = {"solution": "bold green", "open": "", "dead_end": "dim", "refused": "red"}
_MAX_INDENT = 12


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> Table:
    """Return a table whose first column is aligned left, and whose others are aligned right."""
    drawn = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False)
    for index, title in enumerate(header):
        drawn.add_column(
            Text(inert(title)), justify="left" if index == 0 else "right", overflow="fold"
        )
    for row in rows:
        drawn.add_row(*(Text(inert(cell)) for cell in row))
    return drawn


def headline(shown: Drawing) -> Text:
    """Return a result's status and summary on one line, followed by its failure if it has one."""
    line = Text.assemble((shown.status, f"bold {_STATUS_COLOURS[shown.status]}"), " ")
    line.append(inert(shown.facts), "dim")
    if shown.failure:
        line.append(f"\n{inert(shown.failure)}", "red")
    return line


def result(shown: Drawing) -> RenderableType:
    """Return a result for Rich to print: its search tree, its answer and its status."""
    parts: list[RenderableType] = []
    if len(shown.tree) > 1:
        parts += _tree(shown.tree)
        parts.append(Text())
    if shown.cells:
        parts += map(_grid_row, shown.cells)
        if any(cell.warm for row in shown.cells for cell in row):
            parts.append(Text("underlined: warm start", "dim"))
    elif shown.sections:
        for title, body in shown.sections:
            parts += [Text(title, "bold"), Padding(Text(inert(body)), (0, 0, 1, 2))]
    else:
        parts += [Text(inert(line), "bold") for line in shown.answer_lines]
    return Group(*parts, headline(shown))


def _grid_row(cells: list[Cell]) -> Text:
    signs = {"#": "■", "_": "·"}
    squares = [
        Text(signs.get(cell.letter, cell.letter.upper()), _cell_style(cell)) for cell in cells
    ]
    return Text(" ").join(squares)


def _cell_style(cell: Cell) -> str:
    if cell.warm:
        return "yellow underline"
    return "red" if cell.is_doubtful else ""


def _tree(nodes: Sequence[Node]) -> Iterator[Text]:
    """Yield the lines of a search tree, with each large dead end collapsed to one line."""
    outline = Outline(nodes)
    folded_ancestor: Node | None = None  # Everything is skipped until the walk leaves this node.
    for item, depth, is_leaving in outline.walk():
        if is_leaving:
            if item is folded_ancestor:
                folded_ancestor = None
            continue
        if folded_ancestor is not None:
            continue
        line = Text.assemble(("│ " * min(depth, _MAX_INDENT), "dim"))
        if isinstance(item, list):
            yield line.append(f"{MARKS['dead_end']} {len(item)} dead ends", "dim")
            continue
        line.append(f"{MARKS[item.outcome]} {inert(item.label)}", _OUTCOME_STYLES[item.outcome])
        if outline.is_folded(item):
            folded_ancestor = item
            line.append(outline.folded_summary(item), "dim")
        if item.slip:
            line.append(f"  {remark(item)}", "yellow")
        yield line
