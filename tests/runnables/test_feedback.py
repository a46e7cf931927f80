"""The feedback that a resumed model gets is accurate, and a model can decline a request."""

import pytest

from aot_chain import (
    AlgorithmicSearch,
    AoTRunnable,
    BestOfNRunnable,
    Budget,
    CoTRunnable,
    RefineRunnable,
    SelfConsistencyRunnable,
)
from aot_chain.testing import ScriptedChatModel
from tests.samples import CASES, CLUES, DEAD, FAMILY, MENU, WIN, dinners, menu, scripted, told

NO_MEAT = "Impossible: two vegans cannot have a meat dinner"


def test_a_retry_shows_the_earlier_refusals_at_that_place(run):
    replies = menu("liver") + menu("soup", "soup"), menu("liver", start=2), MENU
    method = scripted(dinners(), *replies)
    run(method, FAMILY)
    assert menu("liver", start=2) + "Reason: nobody likes liver" in told(method, 2)
    assert menu("soup", start=2) + "Reason: soup was served" in told(method, 2)
    assert menu("liver") not in told(method, 2)


def test_a_refused_first_step_is_not_reported_as_a_format_error(run):
    method = scripted(dinners(), menu("liver"), "Sorry.", MENU)
    run(method, FAMILY)
    assert "nobody likes liver" in told(method, 1) and "no numbered step" not in told(method, 2)


@pytest.mark.parametrize("prefill", [False, True])
def test_the_models_turns_hold_only_its_own_words(run, prefill):
    replies = [menu("soup", "pie", "liver"), *[menu("liver", start=3)] * 2, "Sorry.", MENU]
    method = scripted(dinners(), *replies, prefill=prefill)
    result = run(method, FAMILY)
    spoken = [m.text for messages in method.llm.requests for m in messages if m.type == "ai"]
    assert set("".join([*spoken, result.text]).splitlines()) <= set("\n".join(replies).splitlines())
    assert "taken back" in told(method, 3) and result.status == "solved"
    assert [r.line for r in result.repairs if "pie" in r.line] == [menu("pie", start=2).strip()]


def test_a_fresh_start_has_no_note_about_hidden_work(run):
    method = scripted(dinners(), menu("soup", "pie"), *[menu("liver", start=3)] * 3, MENU)
    run(method, FAMILY)
    assert method.llm.requests[4] == method.llm.requests[0]


def test_a_failed_result_keeps_the_longest_valid_plan(run):
    result = run(scripted(dinners(), menu("soup", "pie"), "Sorry."), FAMILY)
    assert (result.status, result.answer) == ("failed", [{"dish": "soup"}, {"dish": "pie"}])


@pytest.mark.parametrize("task", [*CASES, dinners(), dinners(done=None)])
@pytest.mark.parametrize(
    "claim",
    [
        NO_MEAT,
        f"**Impossible**\n\n{NO_MEAT[12:]}",
        f"Let me see.\n**Impossible:** {NO_MEAT[12:]}\nSorry.",
    ],
)
def test_a_model_that_says_impossible_twice_has_declined(run, task, claim):
    problem = CASES[task][0] if task in CASES else FAMILY
    if task == "creative_writing":
        claim = NO_MEAT
    llm = ScriptedChatModel(claim)
    result = run(AlgorithmicSearch(llm) if problem is CLUES else AoTRunnable(task, llm), problem)
    assert (result.status, result.failure.code, result.queries) == ("failed", "declined", 2)
    assert result.failure.message == NO_MEAT[12:]


def test_a_game_with_no_answer_may_be_given_up(run):
    result = run(scripted("game24", "answer: none"), "1 1 1 1")
    assert (result.failure.code, result.queries) == ("declined", 2)


@pytest.mark.parametrize(
    ("task", "problem", "replies", "queries"),
    [
        (dinners(), FAMILY, [NO_MEAT, MENU], 2),
        (dinners(done=None), FAMILY, [menu("soup") + NO_MEAT + "\n" + MENU], 1),
        ("game24", "4 9 10 13", [DEAD + "Impossible: this branch\n" + WIN], 1),
    ],
)
def test_a_model_may_withdraw_its_claim_of_impossible(run, task, problem, replies, queries):
    result = run(scripted(task, *replies), problem)
    assert (result.failure, result.queries) == (None, queries)


def test_steps_followed_by_impossible_are_not_a_finished_plan(run):
    method = scripted(dinners(done=None), menu("soup") + NO_MEAT, budget=Budget(queries=1))
    assert run(method, FAMILY).failure.code == "declined"


@pytest.mark.parametrize(
    ("kind", "settings", "queries"),
    [
        (AoTRunnable, {"checked": False}, 1),
        (CoTRunnable, {}, 1),
        (RefineRunnable, {}, 2),
        (BestOfNRunnable, {}, 2),
        (SelfConsistencyRunnable, {"samples": 3}, 3),
    ],
)
def test_every_method_reports_that_a_model_declined(run, kind, settings, queries):
    result = run(kind(dinners(), ScriptedChatModel(NO_MEAT), **settings), FAMILY)
    assert (result.failure.code, result.queries) == ("declined", queries)
