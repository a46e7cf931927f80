"""Parsers read what models really write."""

import pytest
from langchain_core.messages import AIMessage

from aot_chain import (
    AoTOutputParser,
    AoTRunnable,
    CrosswordParser,
    Game24Parser,
    Result,
    Unsolved,
    WritingParser,
)
from aot_chain.testing import ScriptedChatModel
from tests.samples import (
    ANSWER,
    CASES,
    CLUES,
    DEAD,
    ESSAY,
    GAME,
    GRID,
    PASSAGE,
    ROWS,
    SENTENCES,
    WIN,
    WORDS,
)

game = Game24Parser(problem=GAME, strict=False)


@pytest.mark.parametrize(
    "reply",
    [
        "**Answer:** `(10 - 4) * (13 - 9)`",
        "### Final answer\n\n$$(10 - 4) \\times (13 - 9) = 24$$",
        "So \\(\\boxed{\\left(10-4\\right)\\cdot(13-9)}\\).",
        "answer: [10 − 4] × [13 − 9] = 24.",
        "The answer is (10 - 4) x (13 - 9), I think.",
        "Answer: 24 = (10 - 4)(13 - 9)",
        "24 = 6 * 4 = (10 - 4) * (13 - 9)",
        "answer: （１０－４）＊（１３－９）＝２４\r\n",
        "answer: 13 + 10 + 9 - 4\nOops.\n" + ANSWER + "\nThe answer is correct.",
        ANSWER + "\n<think>\nanswer: 1 + 1\n</think>",
        ANSWER + "\nThis solution is valid: 4 * 6 = 24.",
        ANSWER + " (uses 4 9 10 13) (100% sure)",
        "Answer:\n```text\n(10-4)*(13-9)\n```",
        "Final expression: (10-4)*(13-9)",
        "So (10-4)*(13-9) equals 24.",
        "\\begin{aligned} (10-4) \\times (13-9) &= 24 \\end{aligned}",
        "answer: none</think>" + ANSWER,
        WIN + "Considering these steps: 24 = (10 - 4) * (13 - 9)\nans",
    ],
)
def test_answers(reply):
    assert game.parse(reply).answer == "(10 - 4) * (13 - 9)"
    assert game.parse(reply).status == "solved"


@pytest.mark.parametrize(
    "reply", ["answer: 8/(3-8/3)", "answer: 8 ÷ (3 − 8 ÷ 3)", "\\boxed{\\frac{8}{3-\\frac{8}{3}}}"]
)
def test_fractions_are_exact(reply):
    assert Game24Parser(problem="3 3 8 8").parse(reply).status == "solved"


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        ("", "no_answer"),
        (DEAD + "- 23 - 9: (1", "no_answer"),
        (WIN + DEAD, "unfinished_find"),
        (WIN + "answer: (10 - 4) * (13 -", "misstated_answer"),
        (ANSWER + "\nanswer: 13 + 10 + 9 - 4 = 24", "misstated_answer"),
        ("answer: 6 * 4 = 24", "wrong_answer"),
        ("answer: (10 - 4) ** (13 - 9)", "wrong_answer"),
        ("answer: sqrt(10 - 4) * (13 - 9)", "wrong_answer"),
        ("answer: -(10 - 4) * (13 - 9)", "wrong_answer"),
        ("answer: (10 - 4) * (13 - 9) * 1", "wrong_answer"),
        ("answer: (10 - 4) * (13 - 9)^2", "wrong_answer"),
        ("answer: 4 / (13 - 13)", "wrong_answer"),
        ("answer: 9**9**9**9", "wrong_answer"),
        ("Answer: None", "gave_up"),
    ],
)
def test_failures(reply, code):
    result = game.parse(reply)
    assert (result.status, result.failure.code) == ("failed", code)


@pytest.mark.parametrize("task", CASES)
@pytest.mark.parametrize(
    "piece",
    ["(", "9", "\\frac{", "\\boxed{", "1 + ", " ", "*", "a ", "answer: ", "1. 1 + 1: (2)\n", "h1"],
)
def test_huge_replies_do_not_raise(task, piece):
    parser = AoTOutputParser(task, CASES[task][0], strict=False)
    for size in (19_000, 50_000):
        assert parser.parse("answer: " + piece * (size // len(piece))).status != "solved"


def test_content_blocks_usage_and_truncation_are_read_from_any_message():
    blocks = [{"type": "reasoning", "reasoning": "answer: 1"}, {"type": "text", "text": ANSWER}]
    usage = {"input_tokens": 5, "output_tokens": 7, "total_tokens": 12}
    result = game.invoke(AIMessage(blocks, usage_metadata=usage))
    assert (result.status, result.usage.output_tokens) == ("solved", 7)
    cut = game.invoke(AIMessage(DEAD, response_metadata={"finish_reason": "length"}))
    assert (cut.failure.code, cut.usage.output_tokens, cut.queries) == ("out_of_tokens", None, None)


def test_a_search_becomes_a_tree_that_marks_its_mistakes():
    tree = game.parse(DEAD.replace("128", "127") + WIN + ANSWER).tree
    assert [(node.parent, node.outcome, bool(node.slip)) for node in tree] == [
        (None, "solution", False),
        (0, "dead_end", False),
        (1, "dead_end", True),
        (0, "solution", False),
        (3, "solution", False),
        (4, "solution", False),
    ]


def test_strict_raises_with_the_result():
    with pytest.raises(Unsolved, match="it makes 28") as raised:
        AoTOutputParser().parse("answer: 13 + 10 + 9 - 4", task="game24", problem=GAME)
    assert raised.value.result.answer == "13 + 10 + 9 - 4"


def test_misusing_a_parser_raises_an_error_that_names_the_cause():
    message = AoTRunnable("game24", ScriptedChatModel(WIN)).invoke(GAME)
    with pytest.raises(ValueError, match="needs task= and problem="):
        AoTOutputParser().parse(ANSWER)
    with pytest.raises(ValueError, match="reads crossword"):
        CrosswordParser().invoke(message)
    with pytest.raises(ValueError, match="upgrade"):
        Result.model_validate(message.response_metadata["aot_chain"] | {"version": 99})


@pytest.mark.parametrize(
    "reply",
    [
        GRID,
        "```\n" + "\n".join(ROWS).upper() + "\n```",
        "**Answer:**\n" + "\n".join(ROWS),
        "| S | T | U | M | P |\n|---|---|---|---|---|\n"
        + "\n".join(f"| {' | '.join(row)} |" for row in ROWS[1:]),
        "answer:\n" + "\n".join(f"- **{name}.** {word.upper()}" for name, word in WORDS.items()),
        GRID.replace(":", ":\n```text") + "\n```\n\nDone.",
        "answer: " + " / ".join(ROWS),
        "answer:\n| | 1 | 2 | 3 | 4 | 5 |\n"
        + "\n".join(f"Row {n}: {r}" for n, r in enumerate(ROWS, 1)),
        "answer:\n" + "\n".join(f"{name}: {' '.join(word)}" for name, word in WORDS.items()),
        GRID.replace("t u", "x x")
        + "\n"
        + "\n".join(f"1. Place {n}: {w} — fits" for n, w in WORDS.items()),
        GRID.replace("t u", "x x") + "\nNo, wait.\n" + GRID,
    ],
)
def test_grids(reply):
    result = CrosswordParser(problem=CLUES).parse(reply)
    assert (result.status, result.answer, result.words) == ("unverified", ROWS, WORDS)


@pytest.mark.parametrize(
    ("reply", "status"),
    [
        ("answer:\nh1. stump\nv2. tough", "partial"),
        ("Place h1: stump\nSlot h2, pat", "partial"),
        ("Place h1: stump\nPlace h2: color\nanswer:\ns t u m p\nc o", "partial"),
        ("answer:\nh1. stump\nv2. rough", "failed"),
        (GRID + " s", "failed"),
        ("No idea.", "failed"),
    ],
)
def test_unfinished_grids(reply, status):
    assert CrosswordParser(problem=CLUES, strict=False).parse(reply).status == status


@pytest.mark.parametrize(
    ("reply", "status"),
    [
        (
            ESSAY.replace("Final passage:", "## **Final Passage**").replace(
                "Plan 3:\n", "**Plan 3:** "
            ),
            "unverified",
        ),
        (f"A Title\n\n{PASSAGE}\n\nI hope you like it!", "unverified"),
        (PASSAGE.replace("\n\n", "\n").replace("Nobody came.", "*“Nobody came.”*"), "unverified"),
        (ESSAY.replace("Final passage:", "**Final Passage (Revised):**"), "unverified"),
        (
            f"### Plan 1 – Rain\nDraft passage:\nx\nFinal version:\n{PASSAGE}\n\nDone.\n\nEnjoy!",
            "unverified",
        ),
        (PASSAGE + " Then she left.", "failed"),
        (PASSAGE.replace("\n\n", " "), "failed"),
        (ESSAY[:-4], "failed"),
    ],
)
def test_passages(reply, status):
    result = WritingParser(problem=SENTENCES, strict=False).parse(reply)
    assert result.status == status and "kettle" in result.answer


@pytest.mark.parametrize(
    "reply",
    [
        "A: 18",
        "18.",
        "So.\n#### 18",
        "It is $\\boxed{18}$.",
        "**Answer:** 18.",
        "Answer: 3\nFinal answer:\n\n18",
        "Answer: 18\nI hope this answer is helpful!",
        "A: 3\nNo, the answer is 18.",
    ],
)
def test_short_answers(reply):
    assert AoTOutputParser("qa", "How many?").parse(reply).answer == "18"
