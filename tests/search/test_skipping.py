"""A skip is the model's judgement of a move: the checker never says whether it was right."""

import pytest

from aot_chain import AoTOutputParser, AoTRunnable, Budget
from aot_chain.testing import ScriptedChatModel

GAME = "4 9 10 13"
FIRST = "1. 10 - 4: (13, 9, 6)"
WIN = "- 13 - 9: (6, 4) 24 = 6 * 4 -> found it!"


def search(*replies, queries=1):
    llm = ScriptedChatModel(["\n".join(lines) + "\n" for lines in replies])
    method = AoTRunnable("game24", llm, shots=0, budget=Budget(queries=queries))
    return AoTOutputParser(strict=False).invoke(method.invoke(GAME)), llm


@pytest.mark.parametrize(
    "lines",
    [
        [f"{FIRST} skip"],
        [f"{FIRST} -> Unlikely."],
        ["1. 10 - 4: skip"],
        [FIRST, "- 13 - 9: (6, 4) skip"],
        [FIRST, "- 13 - 9: skip"],
    ],
)
def test_a_skipped_winning_move_is_neither_refused_nor_played(lines):
    result, _ = search(lines)
    assert result.status == "failed" and result.text.splitlines() == lines
    assert not any(node.slip or node.outcome == "refused" for node in result.tree)
    assert result.nodes_visited == len(lines)


@pytest.mark.parametrize(("move", "left"), [("13 - 9", "6, 4"), ("13 + 9", "22, 6")])
def test_the_numbers_before_a_skip_are_corrected_whether_they_win_or_not(move, left):
    result, _ = search([FIRST, f"- {move}: (7, 6) skip"])
    assert result.text.splitlines() == [FIRST, f"- {move}: ({left}) skip"]
    assert result.status == "failed"


@pytest.mark.parametrize(
    "lines",
    [
        [f"{FIRST} skip", FIRST, WIN],
        [f"{FIRST} skip", "2. 13 + 10: (23, 9, 4)", "Taking a second look:", FIRST, WIN],
        [f"{FIRST} skip", "Taking a second look:", WIN],
        [f"{FIRST} unlikely, but worth a try", WIN],
        [FIRST, "- 13 - 9: (6, 4) skip", "2. 13 + 10: (23, 9, 4)", FIRST, WIN],
        [FIRST, "- 13 - 9: (6, 4) skip", "- 13 + 9: (22, 6) skip", WIN],
    ],
)
def test_a_skipped_move_may_be_played_later(lines):
    result, _ = search(lines)
    assert result.status == "solved" and not result.repairs


def test_a_second_skip_of_one_move_is_dropped():
    result, _ = search([f"{FIRST} skip", "2. 10 - 4: (13, 9, 6) skip", FIRST, WIN])
    assert result.status == "solved" and result.text.count("skip") == 1


def test_a_note_does_not_count_a_skipped_move_as_tried():
    first = [f"{FIRST} skip", "2. 13 + 10: (23, 9, 4)", "- 23 + 7: (30, 4) skip"]
    _, llm = search(first, [WIN], queries=2)
    assert "First operations so far: 13 + 10." in llm.requests[1][-1].text
