"""How a checked search responds to each kind of model reply. Tests run sync and async over HTTP."""

import pytest

from aot_chain import (
    AlgorithmicSearch,
    AoTRunnable,
    Budget,
    CoTRunnable,
    IORunnable,
    PlanSelectWrite,
    WritingParser,
)
from tests.samples import (
    ACROSS,
    ANSWER,
    DEAD,
    DOWN,
    ESSAY,
    FIND,
    FIRST,
    GAME,
    REST,
    ROWS,
    SENTENCES,
    WIN,
    WORDS,
    placing,
)
from tests.server import Reply

WARM = {"across": ACROSS, "down": DOWN, "words": {n: WORDS[n] for n in ("h1", "h2", "v1", "v2")}}


def game(**settings):
    return AoTRunnable("game24", "openai:m", **settings)


def test_a_verified_solution_cancels_the_stream_and_gets_an_answer_line(server, run):
    server.script(Reply(DEAD + WIN + "answer: 1 + 1\n", then="stall"))
    result = run(game(), GAME)
    assert (result.status, result.answer, result.queries) == ("solved", "(10 - 4) * (13 - 9)", 1)
    assert result.text.endswith(ANSWER + "\n") and "1 + 1" not in result.text
    assert server.hung_up.wait(5)
    assert (
        result.usage.estimated
        and result.usage.input_tokens > 1000
        and result.usage.output_tokens > 50
    )


def test_a_24_that_is_worked_out_but_not_noticed_counts(server, run):
    server.script(FIRST + "- 13 - 9: (6, 4) 10, 2, 24, fractional\n" + DEAD)
    assert run(game(), GAME).status == "solved"


@pytest.mark.parametrize(
    "slip", ["(32, 4) 36, 28, 127, 8", "(31, 4) 35, 27, 124, fractional", "fractional"]
)
def test_a_harmless_arithmetic_error_is_corrected_in_place(server, run, slip):
    server.script(f"1. 13 + 10: (23, 9, 4)\n- 23 + 9: {slip}\n" + WIN)
    result = run(game(), GAME)
    assert (result.status, result.queries) == ("solved", 1)
    assert result.text.startswith(DEAD) and result.repairs[0].correction == DEAD.splitlines()[1]


@pytest.mark.parametrize(
    ("kept", "bad", "reason"),
    [
        (DEAD, "- 23 + 7: (30, 4) 34, 26, 120, fractional", "the numbers left are 23, 9, 4"),
        (DEAD, "- 23 - 9: (14, 4) 18, 10, 24 = 14 * 4 -> found it!", "no legal move"),
        (DEAD, "- 23 - 9: (6, 4) 10, 2, 24 = 6 * 4 -> found it!", "no legal move"),
        (FIRST, "- 13 - 9: (6, 4) 10, 2, 26, fractional", "work it out again"),
        (FIRST, "- 13 - 9: (6, 5) 11, 1, 30, fractional", "work it out again"),
        (DEAD, "2. 10 + 13: (23, 9, 4)", "tried already"),
        (DEAD, "answer: 13 + 10 + 9 - 4 = 24", "it makes 28, not 24"),
        (DEAD, "Answer: there is no solution.", "keep searching"),
    ],
)
def test_a_bad_line_is_dropped_and_the_search_resumes_with_the_reason(
    server, run, kept, bad, reason
):
    server.script(Reply(f"{kept}{bad}\n", then="stall"), FIND if kept == FIRST else WIN)
    result = run(game(), GAME)
    assert (result.status, result.queries) == ("solved", 2)
    assert server.said(1, -2) == kept and reason in server.said(1)
    assert server.requests[1]["messages"][:-2] == server.requests[0]["messages"]
    assert bad not in result.text and result.repairs[0].line == bad
    assert [node.label for node in result.tree if node.outcome == "refused"] == [bad]
    assert server.hung_up.wait(5)


@pytest.mark.parametrize("ending", [{"finish": "length"}, {"then": "drop"}, {"then": "vanish"}])
def test_a_broken_reply_resumes_from_its_last_whole_line(server, run, ending):
    server.script(Reply(DEAD + "- 23 - 9: (1", **ending), WIN)
    result = run(game(), GAME)
    assert result.status == "solved" and result.text.startswith(DEAD + WIN)
    assert server.said(1, -2) == DEAD


@pytest.mark.parametrize("echo", [DEAD, DEAD.splitlines(True)[1], DEAD.splitlines(True)[0]])
def test_a_model_may_repeat_the_kept_text(server, run, echo):
    server.script(DEAD, echo + WIN)
    result = run(game(), GAME)
    assert result.queries == 2 and result.text.startswith(DEAD + WIN)


def test_a_model_that_keeps_failing_is_sampled_then_moved_back_then_restarted(server, run):
    server.script(DEAD, *["- 1 + 1: (2, 4)\n"] * 3, WIN)
    result = run(game(), GAME)
    assert [request["temperature"] for request in server.requests] == [0, 0, 1, 1, 1]
    assert server.said(3, -2) == DEAD + "Trying another promising first operation:\n"
    assert "13 + 10" not in str(server.requests[4]["messages"][-1])
    assert len(server.requests[4]["messages"]) == len(server.requests[0]["messages"])
    assert result.status == "solved" and result.text.startswith(DEAD)


def test_the_last_query_is_never_cancelled_for_a_bad_line(server, run):
    server.script(DEAD + "2. 7 + 7: (14, 9, 4)\n" + WIN)
    result = run(game(budget=Budget(queries=1)), GAME)
    assert result.status == "solved" and "7 + 7" not in result.text


@pytest.mark.parametrize(
    "reply",
    [
        "",
        DEAD,
        FIRST,
        FIRST + "- 13 - 9: (6, 4)\n",
        FIRST + "- 13 - 9: (6, 4) found it!\n",
        FIRST + "- 13 - 9: (6, 4) 10, 2, 25, fractional\n",
        FIRST + "- 13 - 9: (6, 4) 24, 24, 24, 24\n",
        FIRST + "- 13 - 9: fractional\n",
        "1. 13 - 9: (0, 0, 0)\n- 10 - 4: (0, 0) 0, 0, 24, 0\n",
        "10 - 4 = 6 (left: 13 9 6)\n13 - 9 = 4 (left: 6 4)\n6 * 4 = 25 (left: 25)\n",
        "(10 - 4) * (13 - 9) = 23\n",
    ],
)
def test_a_model_that_never_works_out_a_24_scores_nothing(server, run, reply):
    server.script(reply)
    result = run(game(budget=Budget(queries=5)), GAME)
    assert (result.status, result.failure.code, len(server.requests)) == (
        "failed",
        "out_of_queries",
        5,
    )
    assert "= 24" not in result.text and "6 * 4 = 24" not in server.said(-1)


def test_a_solution_may_use_fractions(server, run):
    server.script("1. 8 / 3: (8, 3, 2.67)\n- 3 - 8/3: (8, 1/3) 24 = 8 / (1/3) -> found it!\n")
    assert run(game(), "3 3 8 8").answer == "8 / (3 - (8 / 3))"


@pytest.mark.parametrize(
    "bad", ["Slot h3, pattern o o _ _ _", "Place h3: outer space", "Place h3: excel"]
)
def test_a_crossword_error_resumes_with_the_true_pattern_and_the_board(server, run, bad):
    server.script(Reply(bad + "\n", then="stall"), REST)
    result = run(AlgorithmicSearch("openai:m"), WARM)
    assert (result.status, result.answer, result.queries) == ("unverified", ROWS, 2)
    assert "o u _ _ _" in server.said(
        1
    ) and "h1 stump, h2 color, v1 scoop, v2 tough" in server.said(1)
    assert bad not in result.text


def test_the_model_is_told_that_a_word_has_the_wrong_length(server, run):
    server.script("Place h3: outrun\n", REST)
    run(AlgorithmicSearch("openai:m"), WARM)
    assert "outrun has 6 letters, and h3 takes 5" in server.said(1)


def test_a_grid_of_the_wrong_shape_is_quoted_as_it_was_written(server, run):
    server.script("answer:\n" + "\n".join(map(" ".join, ["stumps", *ROWS[1:]])), REST)
    run(AlgorithmicSearch("openai:m"), WARM)
    assert "`stumps / color / outdo / ogres / phase` was refused" in server.said(1)


def test_a_prefill_does_not_lead_back_to_the_refused_word(server, run):
    heading = "Slot h3, pattern o u _ _ _\n"
    server.script(f"{heading}I think that excel fits well.\nPlace h3: excel\n", REST)
    assert run(AlgorithmicSearch("openai:m", prefill=True), WARM).answer == ROWS
    assert server.requests[1]["messages"][-1]["content"].strip() == heading.strip()


def test_a_wrong_word_can_be_taken_back(server, run):
    server.script("Place h3: outer\nTake back h3\n" + REST)
    result = run(AlgorithmicSearch("openai:m"), WARM)
    assert (result.answer, result.queries) == (ROWS, 1)
    assert [n.outcome for n in result.tree if n.label == "h3: outer"] == ["dead_end"]
    assert "Take back" in str(server.requests[0]["messages"][:-1])


def test_the_best_board_seen_is_returned(server, run):
    server.script(placing("h3", "h4") + "Take back h4\nTake back h3\nTake back v1\n")
    result = run(AlgorithmicSearch("openai:m", budget=Budget(queries=1)), WARM)
    assert (result.status, result.answer) == ("partial", [*ROWS[:4], "ph___"])
    assert result.failure.code == "out_of_queries"


def test_a_wrong_ending_is_repaired_alone(server, run):
    server.script(
        ESSAY.replace("She waited. Nobody came.", "She left."), "No.", "She sat. Nobody came."
    )
    result = run(PlanSelectWrite("openai:m"), SENTENCES)
    assert result.answer == "Rain fell. The kettle sang.\n\nShe sat. Nobody came."
    assert (result.status, result.queries) == ("unverified", 3)
    assert "Paragraph 2" in server.said(1) and "kettle" not in server.said(1)
    assert result.repairs[0].line == "She left." and "No.\n" not in result.text


@pytest.mark.parametrize(
    "passage",
    ["Rain fell. The kettle sang.", "Rain fell. The kettle sang.\n\nShe left.\n\nIt was late."],
    ids=["too few", "too many"],
)
def test_a_good_paragraph_is_kept_when_the_paragraph_count_is_wrong(server, run, passage):
    server.script(f"Passage:\n{passage}", "She sat. Nobody came.")
    result = run(PlanSelectWrite("openai:m"), SENTENCES)
    assert result.answer == "Rain fell. The kettle sang.\n\nShe sat. Nobody came."
    assert result.queries == 2 and "Paragraph 2" in server.said(1)


@pytest.mark.parametrize("passage", ["It rained.", "It rained.\n\nShe left.\n\nIt was late."])
def test_a_passage_with_no_good_paragraph_is_rewritten_paragraph_by_paragraph(server, run, passage):
    server.script(f"Passage:\n{passage}", "Rain fell. The kettle sang.", "She sat. Nobody came.")
    result = run(PlanSelectWrite("openai:m"), SENTENCES)
    assert result.answer == "Rain fell. The kettle sang.\n\nShe sat. Nobody came."
    assert result.queries == 3 and "Paragraph 1" in server.said(1)


@pytest.mark.parametrize(
    "replies",
    [
        ["Passage:\nRain fell.\n\nThe kettle sang.\n\nShe sat.\n\nNobody came."],
        ["Passage:\nRain fell. The kettle sang.\n\nShe left.", "She sat.\n\nNobody came."],
        [
            "Passage:\nRain fell. The kettle sang.\n\nShe left.",
            "Here it is:\n\nShe sat.\n\n**Nobody came.**\n\n(Note: it ends as you asked.)",
        ],
        [
            "Passage:\nRain fell. The kettle sang.\n\nShe left.",
            "She sat. Nobody came.\n\nNobody came.",
        ],
        ["Passage:\nRain fell. The kettle sang.\n\nShe sat. Nobody came.\n\nNobody came."],
    ],
    ids=["passage", "repair", "repair with remarks", "repair with an echo", "echo"],
)
def test_an_ending_on_its_own_line_is_joined_to_the_text_before_it(server, run, replies):
    server.script(*replies)
    answer = run(PlanSelectWrite("openai:m"), SENTENCES).answer.replace("*", "")
    assert answer == "Rain fell. The kettle sang.\n\nShe sat. Nobody came."


@pytest.mark.parametrize(
    ("reply", "queries"), [("She sat. Nobody came.\n", 2), ("She sat on and on.\n" * 200, 3)]
)
def test_a_repair_stream_is_cancelled_at_its_ending_or_when_it_is_too_long(
    server, run, reply, queries
):
    draft = "Passage:\nRain fell. The kettle sang.\n\nShe left."
    server.script(draft, Reply(reply, then="stall"), "She sat. Nobody came.")
    result = run(PlanSelectWrite("openai:m", budget=Budget(seconds=8)), SENTENCES)
    assert (result.status, result.queries) == ("unverified", queries)
    assert result.answer.endswith("sang.\n\nShe sat. Nobody came.")


def test_a_preface_is_not_taken_for_the_body_of_a_paragraph(server, run):
    draft = "Passage:\nRain fell. The kettle sang.\n\nShe left."
    server.script(draft, "Here you are:\n\nNobody came.", "She sat. Nobody came.")
    result = run(PlanSelectWrite("openai:m"), SENTENCES)
    assert result.answer.endswith("sang.\n\nShe sat. Nobody came.") and result.queries == 3


@pytest.mark.parametrize("kind", [AoTRunnable, CoTRunnable, IORunnable])
def test_a_writer_is_shown_one_good_passage_unless_shots_is_0(server, run, kind):
    server.script(*["Passage:\nRain fell. The kettle sang.\n\nShe sat. Nobody came."] * 2)
    for shots in (None, 0):
        run(kind("creative_writing", "openai:m", shots=shots), SENTENCES)
    shown, bare = ([m["content"] for m in body["messages"]] for body in server.requests)
    assert len(shown) == 4 and len(bare) == 2
    sentences = [line[3:] for line in shown[1].splitlines()[1:]]
    assert WritingParser(problem=sentences).parse(shown[2]).status == "unverified"


def test_a_wrong_table_cell_is_refused_and_never_corrected(server, run):
    problem = {"source": "ab", "target": "b"}
    server.script('row 0: 0 1\nrow 1 "a": 1 0\nrow 2 "b": 2 1\nanswer: 1')
    result = run(AoTRunnable("edit_distance", "openai:m"), problem)
    assert result.status == "failed" and not any(repair.correction for repair in result.repairs)
    server.script('row 0: 0 1\nrow 1 "a": 1 0\n', 'row 1 "a": 1 1\nrow 2 "b": 2 1\n')
    result = run(AoTRunnable("edit_distance", "openai:m"), problem)
    assert (result.status, result.answer, result.queries) == ("solved", 1, 2)


def test_a_right_answer_below_a_wrong_table_scores_nothing(server, run):
    server.script("best[0] = 0\nbest[1] = 1\nbest[2] = 1\nanswer: 1\n")
    assert (
        run(AoTRunnable("coin_change", "openai:m"), {"coins": [2], "amount": 2}).status == "failed"
    )


def test_a_missing_answer_line_is_asked_for(server, run):
    server.script("Strategy 1: count.\nStrategy 2: add.\nThe best strategy is 2", "A: 42")
    result = run(AoTRunnable("qa", "openai:m"), "What is 6 times 7?")
    assert (result.answer, result.status, result.queries) == ("42", "unverified", 2)
    assert [node.outcome for node in result.tree[1:]] == ["dead_end", "solution"]


@pytest.mark.parametrize(
    "working",
    [
        "(13 - 9) = 4\n(10 - 4) = 6\n4 * 6 = 24",
        "First, 13 - 9 = 4.\nThen 10 - 4 = 6.\n4 * 6 = 24",
        "We can aim for a product:\n6 * 4 = 24\nI found it!\n" + ANSWER,
        "1. 10 - 4: (13, 9, 6)\n   1. 13 + 9: (22, 6) 28, 16, 132, fractional\n   2. " + FIND[2:],
    ],
)
def test_working_in_another_style_costs_no_query(server, run, working):
    server.script(working)
    result = run(game(), GAME)
    assert (result.status, result.queries) == ("solved", 1)


def test_true_crossword_lines_in_other_words_are_kept(server, run):
    lines = [
        "Slot h3, pattern o u _ _ _ - 5 letters",
        "Slot h3, pattern o u . . .",
        "The crossing v3 has pattern u l _ _ _",
        "v4 (Manners): m o _ _ _",
        "- modes (m o d e s): fits",
    ]
    server.script("\n".join([*lines, REST]))
    result = run(AlgorithmicSearch("openai:m"), WARM)
    assert (result.answer, result.repairs) == (ROWS, [])


@pytest.mark.parametrize(("repeats", "queries"), [(8, 1), (9, 2)])
def test_a_reply_that_only_repeats_itself_is_cancelled(server, run, repeats, queries):
    server.script(DEAD + DEAD.splitlines(True)[1] * repeats + WIN, WIN)
    result = run(game(), GAME)
    assert (result.status, result.queries) == ("solved", queries)


def test_repeating_the_uncorrected_form_of_a_line_is_not_a_new_error(server, run):
    slipped = DEAD.replace("128", "127")
    server.script(slipped, slipped + WIN)
    result = run(game(), GAME)
    assert result.text.startswith(DEAD + WIN) and len(result.repairs) == 1


def test_a_note_that_the_model_imitates_is_not_kept(server, run):
    server.script(DEAD + "[Checker] All is well so far.\n" + WIN)
    assert run(game(), GAME).text.startswith(DEAD + WIN)


def test_a_resumed_search_continues_in_the_same_branch(server, run):
    repeat = DEAD.splitlines(True)[0].replace("1.", "3.")
    server.script(Reply(DEAD + FIRST + repeat, then="stall"), FIND)
    result = run(game(), GAME)
    assert (result.status, result.queries) == ("solved", 2)


def test_half_a_repair_is_forgotten_when_its_reply_breaks(server, run):
    wrong = ESSAY.replace("She waited. Nobody came.", "She left.")
    server.script(wrong, Reply("She rose.\n", then="drop"), "She sat. Nobody came.")
    result = run(PlanSelectWrite("openai:m"), SENTENCES)
    assert result.answer == "Rain fell. The kettle sang.\n\nShe sat. Nobody came."
