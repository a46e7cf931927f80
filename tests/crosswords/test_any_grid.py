"""Seeded property tests: a right answer scores as right on any grid, live and when parsed later."""

import json
from random import Random

import pytest

from aot_chain import AlgorithmicSearch, AoTRunnable, Budget, CrosswordParser, IORunnable, compare
from aot_chain.testing import ScriptedChatModel
from tests.crosswords.grids import anywhere

PERFECT = {"words": 1, "letters": 1, "games": 1}


def rows(grid, gap=" ", block="#", line="{row}"):
    drawn = (gap.join(block if mark == "#" else mark for mark in row) for row in grid.rows)
    return "\n".join(line.format(n=n, row=row) for n, row in enumerate(drawn, 1))


def as_prompted(grid):
    """Draw the answer with row and column numbers, as the prompt draws a grid."""
    head = " ".join(f"{n:2}" for n in range(1, len(grid.rows[0]) + 1))
    return f"answer:\n   {head}\n" + rows(grid, "  ", line="{n:2}  {row}")


def table(grid, block):
    width = len(grid.rows[0])
    head = "| | " + " | ".join(map(str, range(1, width + 1))) + " |\n" + "|---" * (width + 1) + "|"
    return f"**Answer:**\n\n{head}\n" + rows(grid, " | ", block, "| **{n}** | {row} |").upper()


def entries(grid, line):
    ways = {"h": "Across", "v": "Down"}
    return "\n".join(
        line.format(name=name, n=name[1:], way=ways[name[0]], word=word)
        for name, word in grid.words.items()
    )


def under_headings(grid):
    lines = ["answer:"]
    for way, heading in (("h", "**Across**"), ("v", "Down:")):
        lines += [heading, *(f"{n[1:]}. {w}" for n, w in grid.words.items() if n[0] == way)]
    return "\n".join(lines)


NOTATIONS = {
    "ours": lambda g: f"answer:\n{rows(g)}",
    "unspaced": lambda g: f"answer:\n{rows(g, '')}",
    "capitals": lambda g: f"## Final answer\n\n```text\n{rows(g, '').upper()}\n```\nDone.",
    "squares": lambda g: f"Answer:\n{rows(g, block='■')}",
    "full blocks": lambda g: f"Output:\n{rows(g, '', '█').upper()}",
    "emoji": lambda g: f"Solution:\n{rows(g, block='⬛️')}",
    "dots": lambda g: f"answer:\n{rows(g, block='.')}",
    "escaped": lambda g: "answer:\n" + rows(g, block="\\#"),
    "labelled": lambda g: f"answer:\n{rows(g, line='Row {n}: {row}')}",
    "as prompted": as_prompted,
    "table": lambda g: table(g, "#"),
    "table with gaps": lambda g: table(g, " "),
    "tags": lambda g: f"<answer>\n{rows(g)}\n</answer>",
    "one line": lambda g: "answer: " + " / ".join(g.rows),
    "JSON": lambda g: f"answer: {json.dumps(g.rows)}",
    "JSON squares": lambda g: f"answer: {json.dumps([list(row) for row in g.rows])}",
    "JSON lines": lambda g: f"answer:\n{json.dumps(g.rows, indent=2)}",
    "placements": lambda g: entries(g, "Place {name}: {word}"),
    "entries": lambda g: "answer:\n" + entries(g, "- **{name}.** {word}"),
    "printed entries": lambda g: "answer:\n" + entries(g, "{n} {way}: {word}"),
    "headings": under_headings,
}


@pytest.mark.parametrize("notation", NOTATIONS)
def test_a_right_answer_reads_back_as_right(notation):
    rng = Random(notation)
    for turn in range(25):
        grid = anywhere(rng)
        reply = NOTATIONS[notation](grid)
        parser = CrosswordParser(problem=grid.problem)
        read = parser.parse(reply)
        assert (read.status, read.score, read.words) == ("unverified", PERFECT, grid.words), reply
        if turn < 5:
            search = AlgorithmicSearch(ScriptedChatModel(reply), shots=0)
            live = parser.invoke(search.invoke(grid.problem))
            assert (live.score, live.queries, live.repairs) == (PERFECT, 1, []), reply
            assert parser.parse(live.text).score == PERFECT, live.text


def reply_with_mistakes(grid, rng):
    """Return a reply of right and wrong moves, which may end in a faulty or incomplete grid."""
    lines = []
    for name, word in rng.sample(list(grid.words.items()), min(len(grid.words), 12)):
        moves = [f"Place {name}: {word}"] * 6 + [f"Place {name}: {word[::-1]}", f"Doubt {name}"]
        lines.append(rng.choice(moves))
        if rng.random() < 0.2:
            lines.append(f"Take back {name}")
    answer = rows(grid).replace(rng.choice("aeiou#9"), rng.choice("_x"))
    ending = rng.choice(["", answer, answer[: len(answer) // 2]])
    return "\n".join([*lines, "answer:", ending])


def test_parsing_a_results_text_gives_the_same_score_as_the_live_run():
    rng = Random(0)
    scores = set()
    for _ in range(120):
        grid = anywhere(rng)
        proposals = "\n".join(f"{n}: {w}" for n, w in grid.words.items() if rng.random() < 0.4)
        llm = ScriptedChatModel(
            [proposals or "none", *(reply_with_mistakes(grid, rng) for _ in range(5))]
        )
        budget = Budget(rng.randint(2, 8), rng.choice([None, 400]))
        method = rng.choice(
            [
                *[AoTRunnable("crossword", llm, budget=budget, shots=0)] * 3,
                AoTRunnable("crossword", llm, checked=False, shots=0),
                IORunnable("crossword", ScriptedChatModel(reply_with_mistakes(grid, rng)), shots=0),
            ]
        )
        live = CrosswordParser(strict=False).invoke(method.invoke(grid.problem))
        problem = live.problem | {"solution": grid.rows}
        again = CrosswordParser(problem=problem, strict=False).parse(live.text)
        assert (again.score, again.answer) == (live.score, live.answer), live.text
        assert again.doubtful == live.doubtful
        scores.add(live.score["letters"])
    assert len(scores) > 30


def test_bench_gives_a_perfect_solve_full_marks():
    rng = Random(1)
    for grid in (anywhere(rng) for _ in range(4)):
        llm = ScriptedChatModel(NOTATIONS["ours"](grid))
        report = compare(
            "crossword", "aot,aot-unchecked,io", llm, data=[grid.problem], progress=False
        )
        assert [found["letters"].mean for found in report.scores.values()] == [1, 1, 1]
