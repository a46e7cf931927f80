"""HTML with no script and no outside resource. All text is escaped."""

from collections.abc import Iterator, Sequence
from functools import cache
from html import escape
from importlib.resources import files

from aot_chain.tree import Node
from aot_chain.views.parts import MARKS, Cell, Drawing, Outline, inert, remark

_MAX_INDENT = 20


def text(value: object) -> str:
    # Notebooks would typeset whatever stands between two dollar signs in one text node.
    return escape(inert(str(value))).replace("$", "<span>$</span>")


@cache
def _style() -> str:
    return files(__package__).joinpath("style.css").read_text(encoding="utf-8")


def fragment(body: str) -> str:
    """For a notebook, whose text colour and background it takes on."""
    return f'<style>{_style()}</style><div class="aot tex2jax_ignore mathjax_ignore">{body}</div>'


def page(title: str, body: str) -> str:
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta name="color-scheme" content="light dark"><title>{escape(title)}</title>'
        f'<body style="margin: 1.5rem">{fragment(body)}</body></html>\n'
    )


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    head = "".join(f"<th>{text(cell)}</th>" for cell in header)
    body = "".join(f"<tr>{''.join(f'<td>{text(c)}</td>' for c in row)}</tr>" for row in rows)
    return f'<div class="scroll"><table class="figures"><tr>{head}</tr>{body}</table></div>'


def result(shown: Drawing) -> str:
    badge = f'<span class="badge {shown.status}">{shown.status}</span>'
    parts = [f'<p>{badge}<span class="muted">{text(shown.facts)}</span></p>']
    if shown.failure:
        parts.append(f'<p class="refused">{text(shown.failure)}</p>')
    if cells := shown.cells:
        parts.append(_grid(cells))
    elif sections := shown.sections:
        parts += [
            section(title, body, body == sections[-1][1] or "chosen" in title)
            for title, body in sections
        ]
    else:
        parts.append(f'<div class="answer">{"<br>".join(map(text, shown.answer_lines))}</div>')
    if len(shown.tree) > 1:
        parts.append(f'<div class="tree">{"".join(_tree(shown.tree))}</div>')
    return "".join(parts)


def section(title: str, body: str, opened: bool) -> str:
    prose = f'<div class="prose">{text(body)}</div>'
    return f"{_details(opened)}<summary><b>{text(title)}</b></summary>{prose}</details>"


def _details(opened: bool) -> str:
    return "<details open>" if opened else "<details>"


def _grid(cells: list[list[Cell]]) -> str:
    def square(cell: Cell) -> str:
        kind = "block" if cell.letter == "#" else "warm" if cell.warm else ""
        attributes = f'class="{kind}"'
        if cell.confidence is not None and not cell.warm:
            attributes += f' style="{_shade(cell.confidence)}"'
        if cell.note:
            attributes += f' title="{escape(inert(cell.note))}"'
        return f"<td {attributes}>{text(cell.letter.strip('#_'))}</td>"

    rows = "".join(f"<tr>{''.join(map(square, row))}</tr>" for row in cells)
    warm = any(cell.warm for row in cells for cell in row)
    legend = '<p class="muted"><span class="warm">&emsp;</span> warm start</p>' if warm else ""
    if any(cell.confidence is not None for row in cells for cell in row):
        keys = (f'<span style="{_shade(p)}">&ensp;{p:.0%}&ensp;</span>' for p in (1, 0.9, 0.5, 0.1))
        legend += f'<p class="muted">confidence {"".join(keys)}</p>'
    return f'<table class="grid">{rows}</table>{legend}'


def _shade(confidence: float) -> str:
    """Return a background that runs from red through amber to green, and darkens with doubt."""
    hue = round(130 * confidence**3)
    return f"background: hsla({hue}, 75%, 45%, {0.55 - 0.35 * confidence:.2f})"


def _line(node: Node, note: str = "") -> str:
    slip = f' <span class="slip">{text(remark(node))}</span>' if node.slip else ""
    label = text(node.label)
    return f'<span class="{node.outcome}">{MARKS[node.outcome]} {label}{note}</span>{slip}'


def _tree(nodes: Sequence[Node]) -> Iterator[str]:
    outline = Outline(nodes)
    for kind, item, depth in outline.walk():
        leaf = '<div class="leaf">{}</div>'.format
        nested = depth < _MAX_INDENT and not outline.is_link(item)
        if isinstance(item, list):
            summary = (
                f'<summary class="dead_end">{MARKS["dead_end"]} {len(item)} dead ends</summary>'
            )
            leaves = "".join(leaf(_line(node)) for node in item)
            yield f'<details>{summary}<div class="below">{leaves}</div></details>'
        elif not (nested and outline.children[item.id]):
            yield leaf(_line(item)) if kind == "enter" else ""
        elif kind == "leave":
            yield "</div></details>"
        else:
            folded = outline.folded(item)
            line = _line(item, outline.hidden(item) if folded else "")
            yield f'{_details(not folded)}<summary>{line}</summary><div class="below">'
