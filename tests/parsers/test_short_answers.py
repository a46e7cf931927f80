"""Finding the line of a reply that holds a short answer, and comparing two short answers."""

import pytest

from aot_chain import AoTOutputParser, Game24Parser, InvalidProblem, compare
from aot_chain.testing import ScriptedChatModel


@pytest.mark.parametrize(
    ("problem", "reply"),
    [
        ("4 9 10 13", "Answer: [10 - 4] x [13 - 9]"),
        ("4 9 10 13", "Answer: {10 - 4} X (13 - 9) = 24"),
        ("40 10 7 -> 37", "<answer> (40 - 10) + 7 </answer>"),
        ("40 10 7 -> 37", "I have it. <ANSWER>(40 - 10) + 7 = 37</ANSWER> Done in 2 + 1 tries."),
        ({"nums": [40, 10, 7], "target": 37}, "<answer>\n(40 - 10) + 7\n</answer>"),
    ],
)
def test_game_answers_are_read_in_other_notations(problem, reply):
    assert Game24Parser(problem=problem).parse(reply).status == "solved"


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("Answer: B\nA: too small\nB: just right", "B"),
        ("Answer: B\nA: 12\nB: 15", "B"),
        ("A: too small\nAnswer: B", "B"),
        ("Answer: 4\nHere is why that is the answer:\n2 + 2 makes it.", "4"),
        ("Answer: 4\n### Why this is the correct answer\nCount them.", "4"),
        ("Answer: 4\nA check of the answer: all is well", "4"),
        ("Answer: B\nNo, the answer is C.", "C"),
        ("Answer: Lyon\nWait. Final answer: Paris", "Paris"),
        ("Answer: Lyon\n\n3. **Answer**: Paris", "Paris"),
        ("Here is my answer:\nParis", "Paris"),
        ("So <answer>Paris</answer> it is.", "Paris"),
        ("<answer>\n4\n</answer>", "4"),
        ("Answer:\n```text\n4\n```", "4"),
        ("\\boxed{3\\frac{1}{2}}", "3 1/2"),
    ],
)
def test_the_answer_is_taken_from_the_right_line(reply, answer):
    assert AoTOutputParser("qa", "Which?").parse(reply).answer == answer


def is_right(answer, gold):
    llm = ScriptedChatModel(f"Answer: {answer}")
    report = compare("qa", "io", llm, data=[{"question": "?", "answer": gold}], progress=False)
    return report.scores["io"]["success"].mean == 1


@pytest.mark.parametrize(
    ("answer", "gold"),
    [
        ("3 1/2", "7/2"),
        ("3½", 3.5),
        ("-3 1/2", -3.5),
        ("1/2", "\\frac{1}{2}"),
        ("A", "(a)"),
        ("(B) the moon", "B"),
        ("1806.8", 1806.8000000000003),
        ("18", 18.000000000000004),
        ("0.0000025", 2.5e-06),
        ("2.5 × 10^-6", "2.5e-06"),
        ("Paris", ["Lutetia", "Paris"]),
        ("Paris", {"text": ["Paris"], "answer_start": [3]}),
        ("Paris", {"value": "Lutetia", "aliases": ["Paris"]}),
        ("[1, 2]", [1, 2]),
        ("7", "Add them: $\\boxed{7}$."),
        ("x=2", "x = 2"),
        ("x ≤ 3", "x <= 3"),
        ("x = -2", -2),
        ("9 + 9 = 18", 18),
        ("She makes $18 a day", 18),
        ("-$5", -5),
        ("5.0 degrees", "5 degrees"),
        ("60 km/h", 60),
        ("25 m^2", 25),
        ("25%", 25),
        ("1.5 million", 1_500_000),
        ("No, it cannot", "no"),
        ("Zoe\u0308 Baird", "Zo\xeb Baird"),
        ("Jean Paul", "Jean-Paul"),
    ],
    ids=str,
)
def test_an_equivalent_answer_is_scored_as_right(answer, gold):
    assert is_right(answer, gold)


@pytest.mark.parametrize(
    ("answer", "gold"),
    [
        ("x = -2", "x = 2"),
        ("-5 degrees", "5 degrees"),
        ("x > 3", "x < 3"),
        ("x - 1", "x + 1"),
        ("2(x + 1)", "2x + 1"),
        ("[1, 2)", "(1, 2)"),
        ("1.5 kg", "15 kg"),
        ("No idea", "no"),
        ("No one knows", False),
        ("Yes and no", "yes"),
        ("काल", "कील"),
        ("Vitamin A", "Vitamin"),
        ("(A) or (B)", "A"),
        ("Lyon", ["Lutetia", "Paris"]),
        ("1", [1, 2]),
        ("1806.81", 1806.8),
        ("100000000000000001", 100000000000000000),
        *((text, 3) for text in ["3x", "x > 3", "x >= 3", "√3", "sqrt(3)", "3!", "3π", "3²"]),
        *((text, 3) for text in ["3(x + 1)", "not 3", "at least 3", "3 (or 4)", "x = 2, y = 3"]),
        *((text, 3) for text in ["x^2 = 3", "minus 3", "3 dozen", "3 to 4", "B3", "3:30", "±3"]),
    ],
    ids=str,
)
def test_a_different_answer_is_scored_as_wrong(answer, gold):
    assert not is_right(answer, gold)


def test_an_answer_that_cannot_be_read_is_refused():
    with pytest.raises(InvalidProblem, match="problem 1: an answer that is an object"):
        is_right("4", {"number": 4})
