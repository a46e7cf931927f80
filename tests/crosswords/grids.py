"""Random crosswords, numbered without the library's help."""

import re
from string import ascii_lowercase


class Grid:
    def __init__(self, rows):
        self.rows = rows
        columns = ["".join(column) for column in zip(*rows, strict=True)]
        runs = [
            (way, [(n, i) if way == "h" else (i, n) for i in range(*run.span())])
            for way, lines in (("h", rows), ("v", columns))
            for n, line in enumerate(lines)
            for run in re.finditer("[^#]{2,}", line)
        ]
        starts = sorted({squares[0] for _, squares in runs})
        self.squares, self.numbers = {}, {}
        for way, squares in sorted(runs):
            number = starts.index(squares[0]) + 1
            label = number if "#" in "".join(rows) else squares[0][way == "v"] + 1
            self.squares[f"{way}{label}"] = squares
            self.numbers[f"{way}{label}"] = number
        self.words = {
            name: "".join(rows[r][c] for r, c in squares) for name, squares in self.squares.items()
        }

    @property
    def problem(self):
        across, down = (["Clue" for name in self.words if name[0] == way] for way in "hv")
        blank = [re.sub("[a-z]", "_", row) for row in self.rows]
        return {"grid": blank, "across": across, "down": down, "solution": self.rows}


def filled(rng, height, width, is_block):
    """Return a grid of random letters, with a block wherever `is_block(row, column)` is true."""
    return Grid(
        [
            "".join("#" if is_block(r, c) else rng.choice(ascii_lowercase) for c in range(width))
            for r in range(height)
        ]
    )


def anywhere(rng):
    """Return a random grid of up to 25 squares a side, with at least one word.

    Blocks may fall anywhere, so there can be whole rows of blocks, and squares that are in no slot.
    """
    while True:
        height, width = (rng.choice([1, 2, 3, 4, 5, 6, 15, 25, rng.randint(1, 25)]) for _ in "hw")
        share = rng.choice([0, 0.15, 0.3, 0.6])
        grid = filled(rng, height, width, lambda r, c, share=share: rng.random() < share)
        if grid.words:
            return grid
