"""The methods follow LangChain's Runnable contract, and reject bad input before any call."""

import asyncio
import json
import threading

import pytest
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler

from aot_chain import (
    AlgorithmicSearch,
    AoTOutputParser,
    AoTRunnable,
    CrosswordParser,
    InvalidProblem,
    PlanSelectWrite,
    ProposeWords,
    Result,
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
    PROPOSALS,
    REST,
    ROWS,
    SENTENCES,
    WIN,
)
from tests.server import text_of


async def collected(stream):
    return [item async for item in stream]


@pytest.mark.parametrize("checked", [True, False])
def test_every_calling_form_gives_the_same_message(server, checked):
    server.script(DEAD + WIN + ANSWER)
    method = AoTRunnable("game24", "openai:m", checked=checked)
    streams = [list(method.stream(GAME)), asyncio.run(collected(method.astream(GAME)))]
    expected = method.invoke(GAME)
    messages = [
        asyncio.run(method.ainvoke(GAME)),
        *method.batch([GAME] * 2),
        *asyncio.run(method.abatch([GAME] * 2)),
        *(sum(chunks[1:], chunks[0]) for chunks in streams),
    ]
    assert all(len(chunks) > 4 for chunks in streams)
    for message in messages:
        assert message.text == expected.text
        assert message.response_metadata == expected.response_metadata
        assert message.usage_metadata == expected.usage_metadata
    assert json.loads(json.dumps(expected.response_metadata)) == expected.response_metadata
    assert [r.status for r in (method | AoTOutputParser()).stream(GAME)] == ["solved"]


def test_async_calls_overlap(server):
    together = threading.Barrier(40, timeout=20)
    server.script(lambda body: (together.wait(), WIN)[1])
    results = asyncio.run(
        (AoTRunnable("game24", "openai:m") | AoTOutputParser()).abatch([GAME] * 40)
    )
    assert [result.queries for result in results] == [1] * 40


@pytest.mark.parametrize("task", CASES)
def test_unchecked_makes_the_papers_number_of_calls(server, run, task):
    problem, reply, status = CASES[task]
    server.script(reply)
    result = run(AoTRunnable(task, "openai:m", checked=False), problem)
    assert (result.status, result.text) == (status, reply)
    assert result.queries == len(server.requests) == (2 if task == "crossword" else 1)
    assert type(result).model_validate_json(result.model_dump_json()) == result
    assert Result.model_validate_json(result.model_dump_json()).model_dump() == result.model_dump()


def test_unchecked_leaves_a_bad_reply_as_written(server, run):
    server.script(reply := "1. 7 + 7: (14, 9, 4)\n" + WIN + "answer: 6 * 4 = 24")
    result = run(AoTRunnable("game24", "openai:m", checked=False), GAME)
    assert (result.text, result.failure.code, result.repairs) == (reply, "misstated_answer", [])


def test_callbacks_and_config_reach_the_model(run):
    collector = RunCollectorCallbackHandler()
    config = {"callbacks": [collector], "tags": ["mine"], "metadata": {"user": 7}}
    run(AoTRunnable("game24", ScriptedChatModel([DEAD, WIN])), GAME, config)
    ours = collector.traced_runs[0].child_runs[0]
    assert (ours.name, ours.error, len(ours.child_runs)) == ("AoTRunnable", None, 2)
    assert all("mine" in call.tags and call.metadata["user"] == 7 for call in ours.child_runs)


@pytest.mark.parametrize(
    "given",
    [
        HumanMessage(GAME),
        [SystemMessage("Be brief."), HumanMessage(GAME)],
        [("user", GAME)],
        [{"role": "user", "content": GAME}],
    ],
)
def test_a_problem_may_be_given_as_messages(run, given):
    assert run(AoTRunnable("game24", ScriptedChatModel(WIN)), given).status == "solved"


def test_the_crossword_stages_work_alone_and_piped(server, run):
    server.script(PROPOSALS)
    proposal = ProposeWords("openai:m").invoke(CLUES)
    assert proposal.words == {"h1": "stump", "h2": "color", "v1": "scoop", "v2": "tough"}
    assert (proposal.candidates["h1"], proposal.queries) == (["trunk", "stump"], 1)
    server.script(PROPOSALS, REST)
    result = run(ProposeWords("openai:m") | AlgorithmicSearch("openai:m"), CLUES)
    assert (result.answer, result.queries, result.warm_start) == (ROWS, 2, proposal.words)
    assert result.usage.input_tokens > proposal.usage.input_tokens
    assert "Board: h1 stump" in server.said(1)


def test_an_empty_warm_start_still_searches(server):
    server.script("I have no idea.", GRID)
    result = (AoTRunnable(task="crossword", llm="openai:m") | CrosswordParser()).invoke(CLUES)
    assert (result.answer, result.warm_start) == (ROWS, {})
    assert text_of(server.requests[1]["messages"][-1]).endswith("Board: empty")


def test_plan_select_write_returns_each_part(run):
    result = run(PlanSelectWrite(ScriptedChatModel(ESSAY)), SENTENCES)
    assert (result.plans[4], result.choice, result.answer, result.queries) == (
        "Idea 5.",
        2,
        PASSAGE,
        1,
    )
    assert result.draft.startswith("A. The kettle")


@pytest.mark.parametrize(
    ("task", "problem", "cause"),
    [
        ("game24", "4 9", "three to six numbers"),
        ("game24", "4 9 ten 13", "'ten' is not a whole number"),
        ("game24", [4, 9, True, 13], "True is not"),
        ("game24", {"numbers": [1, 2, 3], "goal": 6}, "unknown field 'goal'"),
        ("game24", None, "list of numbers"),
        ("crossword", CLUES[:9], "this has 9"),
        ("creative_writing", [], "1 to 500 sentences"),
        ("qa", " ", "empty"),
        ("coin_change", {"coins": [0], "amount": 3}, "at least 1"),
        ("edit_distance", {"source": "a"}, "no 'target'"),
    ],
)
def test_a_bad_problem_is_refused_before_any_call(server, run, task, problem, cause):
    with pytest.raises(InvalidProblem, match=cause):
        run(AoTRunnable(task, "openai:m"), problem)
    assert not server.requests


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"task": "crosword"}, "did you mean 'crossword'"),
        ({"task": "game24", "shot": 3}, "shot"),
        ({"task": "game24", "search": "astar"}, "dfs"),
        ({"task": "qa", "search": "bfs"}, "no other search"),
    ],
)
def test_bad_settings_name_the_cause(settings, cause):
    with pytest.raises(ValueError, match=cause):
        AoTRunnable(**settings)


@pytest.mark.parametrize(
    "reply",
    [
        "**h1: Tree remains (5)**\nstump, trunk",
        "h1. Tree remains (5)\n1. STUMP\n2. root\n3. trunk\nThose are my guesses, I think.",
        "h1: stump trunk",
        "| 1A | Tree remains | stump, trunk |",
        '{"v1": ["scoop"], "h1": ["stump", "trunk"]}',
        "Across\n1. stump, trunk",
        "h1: roots, bough</think>h1: stump, trunk - both common",
    ],
)
def test_proposed_words_are_read_in_any_layout(reply):
    assert ProposeWords(ScriptedChatModel(reply)).invoke(CLUES).candidates["h1"] == [
        "stump",
        "trunk",
    ]
