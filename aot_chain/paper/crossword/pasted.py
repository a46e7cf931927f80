"""A crossword as one text: clues under headings or with labels, and perhaps a grid."""

import re
from collections.abc import Sequence

from aot_chain.errors import InvalidProblem
from aot_chain.paper.crossword.clues import Clue, build, from_list, read_clue, read_solution
from aot_chain.paper.crossword.puzzle import BLOCK_SIGNS, Puzzle
from aot_chain.text import clip, symbols

_HEADING = re.compile(
    r"[#*\s]*(across|horizontal|down|vertical|grid|solution|answers?)(?: clues)?[:*\s]*", re.I
)
_SECTIONS = {"acr": "h", "hor": "h", "dow": "v", "ver": "v", "gri": "grid"}
_GRID_ROW = re.compile(
    rf"(?=.*[{BLOCK_SIGNS}_.?-])(?:[A-Z{BLOCK_SIGNS}_.?-]+|[a-z{BLOCK_SIGNS}_]+|\S(?: \S)+)"
)


def _sections(text: str) -> dict[str, list[tuple[int, str]]]:
    """Numbered lines under `h`, `v`, `grid`, `solution`, and "" for those above any heading."""
    sections: dict[str, list[tuple[int, str]]] = {key: [] for key in ("", "h", "v", "grid")}
    name, after_heading = "", False
    for n, line in enumerate(map(str.strip, text.split("\n")), 1):
        heading = _HEADING.fullmatch(symbols(line))
        rows = sections["grid"]
        is_last = bool(rows) and rows[-1][0] == n - 1
        if heading:
            name = _SECTIONS.get(heading[1][:3].lower(), "solution")
        elif not line or (after_heading and name != "grid" and re.fullmatch(r"[-=]{3,}", line)):
            pass
        elif name != "solution" and (
            _GRID_ROW.fullmatch(line) or (is_last and _is_row(line, rows))
        ):
            rows.append((n, line))
        else:
            sections.setdefault(name, []).append((n, line))
        after_heading = bool(heading)
    return sections


def _is_row(line: str, rows: Sequence[tuple[int, str]]) -> bool:
    """Whether a line of letters alone could be a filled row of this grid."""
    squares = line.replace(" ", "")
    spelt = " " not in line or len(line.split()) == len(squares)
    return spelt and squares.isalpha() and len(squares) == len(rows[0][1].replace(" ", ""))


def _listed(lines: Sequence[tuple[int, str]], way: str | None) -> list[Clue]:
    """One section's clues. In a numbered one, a line with no label continues the line above."""
    read = [read_clue(f"{line} ", way, f"line {n}") for n, line in lines]
    numbered = [bool(clue and clue.number is not None) for clue in read]
    if way and len(lines) > 1 and (sum(numbered) < 2 or not numbered[0]):
        return [Clue(way, None, line, f"line {n}") for n, line in lines]
    clues: list[Clue] = []
    for at, ((n, line), clue) in enumerate(zip(lines, read, strict=True)):
        waiting = bool(clues) and not clues[-1].text.strip()  # Its number stood alone.
        if clue and (numbered[at] or len(lines) == 1) and not waiting:
            clues.append(clue)
        elif waiting or (clues and way and lines[at - 1][0] == n - 1):
            clues[-1] = clues[-1]._replace(text=f"{clues[-1].text} {line}")
        elif clues:
            raise InvalidProblem(f"line {n} ({clip(line, 40)!r}) has no label such as h1 or 1A")
    return clues


def from_text(text: str) -> Puzzle:
    sections = _sections(text)
    top, rows = sections[""], sections["grid"]
    labels = sum(bool(read_clue(f"{line} ", None, "")) for _, line in top)
    if not (sections["h"] or sections["v"] or rows) and labels < 4:
        return from_list([line for _, line in top])
    for n, line in (entry for name in ("", "h", "v") for entry in sections[name]):
        if rows and n == rows[0][0] - 1 and _is_row(line, rows):
            raise InvalidProblem(f"line {n} may be a title or a row: put 'Grid' above the rows")
    clues = [clue for way in ("", "h", "v") for clue in _listed(sections[way], way or None)]
    puzzle = build(clues, [line for _, line in rows] or None)
    if solution := sections.get("solution"):
        puzzle.solution = read_solution([line for _, line in solution], puzzle.grid)
    return puzzle
