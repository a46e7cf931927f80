import io

import pytest
from rich.console import Console

from aot_chain import AoTOutputParser, AoTRunnable
from aot_chain.testing import ScriptedChatModel
from tests.samples import CLUES, DEAD, ESSAY, GAME, PROPOSALS, REST, SENTENCES, WIN

HOSTILE = "<script>x</script> [/red] [blink] \x1b[2J"


def solved(task, problem, *replies):
    return AoTOutputParser(strict=False).invoke(
        AoTRunnable(task, ScriptedChatModel(list(replies))).invoke(problem)
    )


def in_terminal(result):
    console = Console(file=io.StringIO(), width=200)
    console.print(result)
    return console.file.getvalue()


def test_the_tree_tells_outcomes_apart_and_folds_dead_subtrees():
    dead_leaves = "- 23 - 9: (14, 4)\n- 23 + 4: (27, 9)\n- 23 - 4: (19, 9)\n- 9 + 4: (23, 13)\n"
    result = solved("game24", GAME, DEAD + dead_leaves + "2. 7 + 7: (14, 9, 4)\n", WIN)
    page, screen = result._repr_html_(), in_terminal(result)
    assert all(f'class="{outcome}"' in page for outcome in ("solution", "dead_end", "refused"))
    assert '<details><summary><span class="dead_end">' in page and page.count(
        "<details"
    ) == page.count("</details>")
    assert "· 13 + 10 = 23 (23, 9, 4) [5 below]" in screen and "23 + 4" not in screen
    assert "✗ 2. 7 + 7" in screen and "✓ 6 * 4 = 24" in screen


def test_a_crossword_marks_its_warm_start():
    result = solved("crossword", CLUES, PROPOSALS, REST)
    assert result.to_html().count('<td class="warm">') == 16
    assert "S T U M P" in in_terminal(result)


@pytest.mark.parametrize(
    ("task", "problem", "reply"),
    [
        ("qa", HOSTILE, f"Strategy 1: {HOSTILE}\nAnswer: {HOSTILE}"),
        ("creative_writing", SENTENCES, ESSAY.replace("Idea", HOSTILE).replace("Rain", HOSTILE)),
        ("game24", GAME, f"1. 7 + 7: (1, 2) {HOSTILE}\n"),
    ],
)
def test_markup_and_control_characters_in_a_reply_are_escaped(task, problem, reply):
    result = solved(task, problem, reply)
    page, screen = result.to_html(), in_terminal(result)
    assert "&lt;script&gt;" in page and "<script" not in page
    assert "[/red] [blink]" in screen and "\x1b" not in screen


def test_a_very_deep_tree_can_be_drawn():
    rows = "\n".join(f"best[{n}] = {n}" for n in range(2001))
    result = AoTOutputParser("coin_change", {"coins": [1], "amount": 2000}).parse(
        rows + "\nanswer: 2000"
    )
    assert "best[2000]" in result.to_html() and "best[2000]" in in_terminal(result)
