"""Drawing results and tables as HTML, with all text escaped and no scripts or external files."""

from collections.abc import Iterator, Sequence
from functools import cache
from html import escape
from importlib.resources import files

from aot_chain.tree import Node
from aot_chain.views.parts import MARKS, Cell, Drawing, Outline, inert, remark

_MAX_INDENT = 20
"""Nodes that are deeper than this are drawn without further nesting."""


def text(value: object) -> str:
    """Return a value as escaped HTML text, without control characters."""
    # A notebook would typeset the text between two dollar signs as maths, if both were in one
    # text node.
    return escape(inert(str(value))).replace("$", "<span>$</span>")


@cache
def _style() -> str:
    return files(__package__).joinpath("style.css").read_text(encoding="utf-8")


def fragment(body: str) -> str:
    """Wrap HTML with our style sheet, for a notebook. It inherits the notebook's colours."""
    return f'<style>{_style()}</style><div class="aot tex2jax_ignore mathjax_ignore">{body}</div>'


def page(title: str, body: str) -> str:
    """Wrap HTML in a complete page that works offline."""
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta name="color-scheme" content="light dark"><title>{escape(title)}</title>'
        f'<body style="margin: 1.5rem">{fragment(body)}</body></html>\n'
    )


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    head = "".join(f"<th>{text(cell)}</th>" for cell in header)
    body = "".join(map(_table_row, rows))
    return f'<div class="scroll"><table class="figures"><tr>{head}</tr>{body}</table></div>'


def _table_row(row: Sequence[str]) -> str:
    cells = "".join(f"<td>{text(cell)}</td>" for cell in row)
    return f"<tr>{cells}</tr>"


def result(shown: Drawing) -> str:
    """Return the HTML of a result: its status, its answer and its search tree."""
    badge = f'<span class="badge {shown.status}">{shown.status}</span>'
    parts = [f'<p>{badge}<span class="muted">{text(shown.facts)}</span></p>']
    if shown.failure:
        parts.append(f'<p class="refused">{text(shown.failure)}</p>')
    if shown.cells:
        parts.append(_grid(shown.cells))
    elif shown.sections:
        # The last section is the answer. Only that and the chosen plan are open at first.
        _, answer = shown.sections[-1]
        for title, body in shown.sections:
            parts.append(section(title, body, opened=body == answer or "chosen" in title))
    else:
        lines = "<br>".join(map(text, shown.answer_lines))
        parts.append(f'<div class="answer">{lines}</div>')
    if len(shown.tree) > 1:
        parts.append(f'<div class="tree">{"".join(_tree(shown.tree))}</div>')
    return "".join(parts)


def section(title: str, body: str, opened: bool) -> str:
    """Return a collapsible section of text. `opened` says whether it is expanded at first."""
    prose = f'<div class="prose">{text(body)}</div>'
    return f"{_details(opened)}<summary><b>{text(title)}</b></summary>{prose}</details>"


def _details(opened: bool) -> str:
    return "<details open>" if opened else "<details>"


def _grid(cells: list[list[Cell]]) -> str:
    """Return the HTML of a crossword grid, with a legend for the colours that it uses."""
    rows = "".join(f"<tr>{''.join(map(_square, row))}</tr>" for row in cells)
    legend = ""
    if any(cell.warm for row in cells for cell in row):
        legend += '<p class="muted"><span class="warm">&emsp;</span> warm start</p>'
    if any(cell.confidence is not None for row in cells for cell in row):
        swatches = "".join(
            f'<span style="{_shade(confidence)}">&ensp;{confidence:.0%}&ensp;</span>'
            for confidence in (1, 0.9, 0.5, 0.1)
        )
        legend += f'<p class="muted">confidence {swatches}</p>'
    return f'<table class="grid">{rows}</table>{legend}'


def _square(cell: Cell) -> str:
    if cell.letter == "#":
        kind = "block"
    elif cell.warm:
        kind = "warm"
    else:
        kind = ""
    attributes = f'class="{kind}"'
    if cell.confidence is not None and not cell.warm:
        attributes += f' style="{_shade(cell.confidence)}"'
    if cell.note:
        attributes += f' title="{escape(inert(cell.note))}"'
    return f"<td {attributes}>{text(cell.letter.strip('#_'))}</td>"


def _shade(confidence: float) -> str:
    """Return a CSS background, from a strong red at confidence 0 through amber to a pale green."""
    hue = round(130 * confidence**3)
    return f"background: hsla({hue}, 75%, 45%, {0.55 - 0.35 * confidence:.2f})"


def _line(node: Node, note: str = "") -> str:
    """Return the HTML of one tree node: its outcome's symbol, its label, and any mistake in it.

    `note` follows the label, and is not escaped.
    """
    slip = f' <span class="slip">{text(remark(node))}</span>' if node.slip else ""
    label = text(node.label)
    return f'<span class="{node.outcome}">{MARKS[node.outcome]} {label}{note}</span>{slip}'


def _leaf(node: Node) -> str:
    return f'<div class="leaf">{_line(node)}</div>'


def _dead_ends(group: list[Node]) -> str:
    """Return a collapsed list of dead-end leaves, headed by their number."""
    summary = f'<summary class="dead_end">{MARKS["dead_end"]} {len(group)} dead ends</summary>'
    leaves = "".join(map(_leaf, group))
    return f'<details>{summary}<div class="below">{leaves}</div></details>'


def _tree(nodes: Sequence[Node]) -> Iterator[str]:
    """Yield the HTML of a search tree in pieces. A node's subtree is a `<details>` element."""
    outline = Outline(nodes)
    for item, depth, is_leaving in outline.walk():
        if isinstance(item, list):
            yield _dead_ends(item)
            continue
        has_children = bool(outline.children[item.id])
        nests_children = has_children and depth < _MAX_INDENT and not outline.is_in_chain(item)
        if is_leaving:
            if nests_children:
                yield "</div></details>"
        elif nests_children:
            is_folded = outline.is_folded(item)
            line = _line(item, outline.folded_summary(item) if is_folded else "")
            yield f'{_details(not is_folded)}<summary>{line}</summary><div class="below">'
        else:
            yield _leaf(item)
