"""Parsing a crossword that is pasted as one text.

The clues are under headings or have labels, and there may be a grid and a solution:

    Across
    1. Hit
    3. Have
    Down
    1. Park
    2. Needle
    ___
    _#_
    ___

The text is first sorted into sections. A grid needs no heading, because its rows can be recognised
by their blanks and blocks. Error messages give the number of the line at fault.
"""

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
"""The section that a heading opens, by its first three letters. Other headings open "solution"."""
_GRID_ROW = re.compile(
    rf"(?=.*[{BLOCK_SIGNS}_.?-])(?:[A-Z{BLOCK_SIGNS}_.?-]+|[a-z{BLOCK_SIGNS}_]+|\S(?: \S)+)"
)


def _sections(text: str) -> dict[str, list[tuple[int, str]]]:
    """Sort the lines of the text into sections, each line paired with its line number.

    The keys are "h" (across), "v" (down), "grid", "solution" if there is one, and "" for the lines
    above the first heading.
    """
    sections: dict[str, list[tuple[int, str]]] = {key: [] for key in ("", "h", "v", "grid")}
    rows = sections["grid"]
    name = ""
    after_heading = False
    for n, line in enumerate(map(str.strip, text.split("\n")), 1):
        heading = _HEADING.fullmatch(symbols(line))
        is_underline = after_heading and name != "grid" and re.fullmatch(r"[-=]{3,}", line)
        if heading:
            name = _SECTIONS.get(heading[1][:3].lower(), "solution")
        elif line and not is_underline:
            follows_row = bool(rows) and rows[-1][0] == n - 1
            continues_grid = follows_row and _could_be_filled_row(line, rows)
            if name != "solution" and (continues_grid or _GRID_ROW.fullmatch(line)):
                rows.append((n, line))
            else:
                sections.setdefault(name, []).append((n, line))
        after_heading = bool(heading)
    return sections


def _could_be_filled_row(line: str, rows: Sequence[tuple[int, str]]) -> bool:
    """Return whether a line has only letters, and as many of them as the grid's rows are wide."""
    squares = line.replace(" ", "")
    is_evenly_spaced = " " not in line or len(line.split()) == len(squares)
    return (
        is_evenly_spaced and squares.isalpha() and len(squares) == len(rows[0][1].replace(" ", ""))
    )


def _section_clues(lines: Sequence[tuple[int, str]], way: str | None) -> list[Clue]:
    """Parse the lines of one section, each paired with its line number, into clues.

    `way` is "h" under an Across heading, "v" under a Down heading, and None above the first
    heading. If the clues are numbered, a line without a number continues the clue on the line
    above.
    """
    read = [read_clue(f"{line} ", way, f"line {n}") for n, line in lines]
    numbered = [bool(clue and clue.number is not None) for clue in read]
    if way and len(lines) > 1 and (sum(numbered) < 2 or not numbered[0]):
        return [Clue(way, None, line, f"line {n}") for n, line in lines]
    clues: list[Clue] = []
    for at, ((n, line), clue) in enumerate(zip(lines, read, strict=True)):
        awaits_text = bool(clues) and not clues[-1].text.strip()  # The last line was only a number.
        if clue and (numbered[at] or len(lines) == 1) and not awaits_text:
            clues.append(clue)
        elif awaits_text or (clues and way and lines[at - 1][0] == n - 1):
            clues[-1] = clues[-1]._replace(text=f"{clues[-1].text} {line}")
        elif clues:
            raise InvalidProblem(f"line {n} ({clip(line, 40)!r}) has no label such as h1 or 1A")
    return clues


def from_text(text: str) -> Puzzle:
    """Build a puzzle from pasted text."""
    sections = _sections(text)
    top = sections[""]
    rows = sections["grid"]
    labels = sum(bool(read_clue(f"{line} ", None, "")) for _, line in top)
    if not (sections["h"] or sections["v"] or rows) and labels < 4:
        return from_list([line for _, line in top])
    for n, line in (entry for name in ("", "h", "v") for entry in sections[name]):
        if rows and n == rows[0][0] - 1 and _could_be_filled_row(line, rows):
            raise InvalidProblem(f"line {n} may be a title or a row: put 'Grid' above the rows")
    clues = [clue for way in ("", "h", "v") for clue in _section_clues(sections[way], way or None)]
    puzzle = build(clues, [line for _, line in rows] or None)
    if solution := sections.get("solution"):
        puzzle.solution = read_solution([line for _, line in solution], puzzle.grid)
    return puzzle
