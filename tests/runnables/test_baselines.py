"""The baseline methods, and the coherence judge."""

import re
from collections import Counter

import pytest

import aot_chain
from aot_chain import (
    BestOfNRunnable,
    CoherenceJudge,
    RefineRunnable,
    SelfConsistencyRunnable,
    ToTRunnable,
)
from aot_chain.testing import ScriptedChatModel
from tests.samples import (
    ANSWER,
    CASES,
    CLUES,
    FAMILY,
    GAME,
    MENU,
    PASSAGE,
    ROWS,
    SENTENCES,
    WORDS,
    dinners,
    menu,
)
from tests.server import text_of

WRONG = "answer: 13 + 10 + 9 - 4 = 24"
NOT_APPLICABLE = {
    ("creative_writing", "SelfConsistency"),
    ("qa", "Refine"),
    ("qa", "BestOfN"),
    ("coin_change", "ToT"),
    ("edit_distance", "ToT"),
}
PROPOSALS = {
    "game24": "13 + 4 = 17\n10 - 4 = 6\n13 - 9 = 4\n6 * 4 = 24\nsure",
    "crossword": "\n".join(f"{name}: {word} (high)" for name, word in WORDS.items()) + "\nsure",
}


@pytest.mark.parametrize(
    "name", ["AoT", "IO", "CoT", "SelfConsistency", "Refine", "BestOfN", "ToT"]
)
@pytest.mark.parametrize("task", [*CASES, "own"])
def test_every_task_runs_under_every_method_that_applies(server, run, task, name):
    kind = getattr(aot_chain, f"{name}Runnable")
    if (task, name) in NOT_APPLICABLE:
        with pytest.raises(ValueError, match="does not apply"):
            kind(task, "openai:m")
        return
    problem, reply, status = CASES.get(task, (FAMILY, MENU, "solved"))
    server.script(PROPOSALS.get(task, reply) if name == "ToT" else reply)
    settings = {"samples": 3} if name == "SelfConsistency" else {}
    result = run(kind(dinners() if task == "own" else task, "openai:m", **settings), problem)
    assert (result.status, result.queries) == (status, len(server.requests))


def test_self_consistency_takes_the_majority_even_when_it_is_wrong(run):
    llm = ScriptedChatModel([ANSWER, WRONG, WRONG.replace(" + ", "+"), "nothing"])
    result = run(SelfConsistencyRunnable("game24", llm, samples=6), GAME)
    assert (result.failure.code, result.picked_by, result.queries) == ("wrong_answer", "vote", 6)


def test_refine_gives_feedback_for_up_to_ten_rounds(run):
    llm = ScriptedChatModel([WRONG, ANSWER])
    result = run(RefineRunnable("game24", llm), GAME)
    assert (result.status, result.queries, result.repairs[0].line) == ("solved", 2, WRONG)
    assert "it makes 28, not 24" in llm.requests[1][-1].text
    assert run(RefineRunnable("game24", ScriptedChatModel(WRONG)), GAME).queries == 10


def test_best_of_n_says_that_the_check_picked(server, run):
    server.script(WRONG, WRONG, ANSWER)
    result = run(BestOfNRunnable("game24", "openai:m"), GAME)
    assert (result.status, result.queries, result.picked_by) == ("solved", 3, "check")
    assert {request["temperature"] for request in server.requests} == {0.7}


def test_tot_values_each_state_three_times_and_keeps_the_best(server, run):
    def reply(body):
        request = text_of(body["messages"][-1])
        if request.startswith("Judge"):
            return "sure" if request.endswith(("13 9 6", ": 6 4", ": 2")) else "impossible"
        return (
            "13 + 4 = 17\n4 + 13 = 17\n10 - 4 = 6\n10 * 9 = 91\n13 - 9 = 4\n6 - 4 = 2\n6 * 4 = 24"
        )

    server.script(reply)
    result = run(ToTRunnable("game24", "openai:m", breadth=1), GAME)
    asked = Counter(server.said(n) for n in range(len(server.requests)))
    assert (result.status, result.picked_by) == ("solved", "check")
    assert {count for request, count in asked.items() if request.startswith("Judge")} == {3}
    assert sum(request.startswith("Next") for request in asked) == 3
    assert not any("91" in node.label for node in result.tree)
    by_value = run(ToTRunnable("game24", "openai:m", breadth=1, check_picks=False), GAME)
    assert (by_value.status, by_value.picked_by) == ("failed", "model")


def test_tot_prunes_a_crossword_word_that_makes_a_slot_impossible(run):
    def reply(messages):
        request = messages[-1].text
        if "\n" not in request:
            return (
                "impossible"
                if re.search(r": \w c ", request) and "Ice" in request and ": t" in request
                else "maybe"
            )
        return "h1: trunk (certain)\n" + PROPOSALS["crossword"]

    result = run(ToTRunnable("crossword", ScriptedChatModel(reply)), CLUES)
    assert result.answer == ROWS
    assert (result.tree[1].label, result.tree[1].outcome) == ("h1: trunk", "dead_end")


def test_tot_votes_on_plans_and_then_on_passages(run):
    votes = ["The best choice is 3"] * 3 + ["The best choice is 1"] * 2
    llm = ScriptedChatModel([*"ABCDE", *votes, "x", "y", PASSAGE, "z", "w", *votes])
    result = run(ToTRunnable("creative_writing", llm), SENTENCES, {"max_concurrency": 1})
    assert (result.plans, result.answer, result.queries) == (["C"], PASSAGE, 20)


def test_a_baseline_does_not_pass_a_plan_with_a_bad_step(run):
    llm = ScriptedChatModel(menu("soup", "liver", "rice"))
    result = run(aot_chain.IORunnable(dinners(), llm), FAMILY)
    assert result.status == "failed" and "nobody likes liver" in result.failure.message


def test_the_judge_averages_five_ratings():
    llm = ScriptedChatModel(
        ["Coherence: 10", "**Coherence:** 7/10", "Coherence: 4", "Fine.", "Coherence: 11"]
    )
    rating = CoherenceJudge(llm).invoke(PASSAGE)
    assert (rating.score, sorted(rating.ratings), rating.queries) == (7, [4, 7, 10], 5)
