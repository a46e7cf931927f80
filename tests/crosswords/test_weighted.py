"""The weighted search, on a scripted server that lists token probabilities."""

import json
import random
import time
from itertools import count

import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_ollama import ChatOllama

from aot_chain import (
    AlgorithmicSearch,
    AoTRunnable,
    Budget,
    CrosswordParser,
    ProposeWords,
    Request,
    compare,
)
from aot_chain.testing import ScriptedChatModel, record, replay
from tests.crosswords import grids
from tests.crosswords.guesser import KNOWN, guesser
from tests.samples import ACROSS, CLUES, DOWN, PROPOSALS, REST, ROWS, WORDS
from tests.server import error

LLM = "openai:m"
MISLED = KNOWN | {"Tree remains": {"trunk": 0.7, "roots": 0.2, "stump": 0.02}}
SMALL = {"grid": ["___", "_#_", "___"], "across": ["h1", "h3"], "down": ["v1", "v2"]}
UNSURE = {
    "h1": {"cat": 0.5, "cut": 0.4},
    "h3": {"dot": 0.9},
    "v1": {"cod": 0.9},
    "v2": {"tot": 0.9},
}


@pytest.fixture
def local(server, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", server.url)
    server.owner = "vllm"
    server.predict = guesser(MISLED)
    return server


def crossword(llm=LLM, **settings):
    return AoTRunnable("crossword", llm, **settings)


@pytest.mark.parametrize(
    ("llm", "owner"), [(LLM, "vllm"), (LLM, "llamacpp"), (LLM, "library"), ("ollama:m", "library")]
)
def test_crossings_overrule_the_models_favourite(local, run, llm, owner):
    local.owner = owner
    result = run(crossword(llm), {"across": ACROSS, "down": DOWN, "solution": ROWS})
    assert (result.answer, result.status, result.words) == (ROWS, "unverified", WORDS)
    assert (result.method, result.picked_by) == ("weighted", "search")
    assert result.score == {"words": 1, "letters": 1, "games": 1}
    assert result.queries == len(local.completions) > 10 and not local.requests
    assert result.usage.input_tokens == 9 * result.queries and not result.usage.estimated
    assert min(result.confidence.values()) > 0.99 and not result.doubtful
    assert "trunk" in result.runners_up["h1"] and "stump" not in result.runners_up["h1"]


def test_each_request_holds_one_clue_and_never_the_solution(local, run):
    run(crossword(), {"across": ACROSS, "down": DOWN, "solution": ["qqqqq"] * 5})
    for body in local.completions:
        assert sum(f"{clue} (5)" in body["prompt"] for clue in CLUES) == 1
        assert "qq" not in body["prompt"]


def test_the_two_stages_give_the_same_result_with_the_same_requests(local, run):
    whole = run(crossword(), CLUES)
    proposal = ProposeWords(LLM).invoke(CLUES)
    assert list(proposal.weights["h1"]) == proposal.candidates["h1"] == ["trunk", "roots"]
    assert proposal.weights["h1"]["trunk"] > proposal.weights["h1"]["roots"] > 0
    for given in (proposal, json.loads(proposal.model_dump_json())):
        staged = run(AlgorithmicSearch(LLM), given)
        assert (staged.answer, staged.confidence) == (whole.answer, whole.confidence)
        assert (staged.queries, staged.usage) == (whole.queries, whole.usage)
    assert run(AlgorithmicSearch(LLM), CLUES).answer == ROWS


def test_a_word_that_the_user_chooses_wins_unless_its_crossings_refuse_it(local, run):
    answers = {"h1": {"cat": 0.9}, "h3": {"dot": 0.9}, "v1": {"cod": 0.9}, "v2": {"tot": 0.9}}
    local.predict = guesser(answers)
    proposal = ProposeWords(LLM).invoke(SMALL)
    proposal.words["h1"] = "cut"
    result = run(AlgorithmicSearch(LLM), proposal)
    assert (result.answer[0], result.warm_start) == ("cut", {"h1": "cut"})
    assert run(crossword(), SMALL | {"words": {"h1": "cut"}}).answer[0] == "cut"

    local.predict = guesser(KNOWN)
    assert (
        run(crossword(), {"across": ACROSS, "down": DOWN, "words": {"h1": "brick"}}).answer == ROWS
    )


def test_a_given_word_counts_the_same_in_two_stages(local, run):
    local.predict = guesser(UNSURE)
    puzzle = SMALL | {"words": {"h1": "cat"}}
    staged = run(ProposeWords(LLM) | AlgorithmicSearch(LLM), puzzle)
    assert staged.confidence == pytest.approx(run(crossword(), puzzle).confidence, abs=0.02)
    assert staged.warm_start == {"h1": "cat"} and not staged.doubtful


def test_a_removed_candidate_loses_and_an_edited_clue_is_asked_again(local, run):
    local.predict = guesser(UNSURE | {"Bed": {"cot": 0.9}})
    proposal = ProposeWords(LLM).invoke(SMALL)
    proposal.candidates["h1"].remove("cat")
    assert run(AlgorithmicSearch(LLM), proposal).answer[0] == "cut"
    proposal.puzzle.clues["h1"] = "Bed"
    assert run(AlgorithmicSearch(LLM), proposal).answer[0] == "cot"


def test_another_models_candidates_are_used(local, run):
    local.predict = guesser({"h3": {"dot": 0.9}, "v1": {"cod": 0.9}, "v2": {"tot": 0.9}})
    proposal = ProposeWords(ScriptedChatModel("h1: dog, cut")).invoke(SMALL)
    assert run(AlgorithmicSearch(LLM), proposal).answer == ["cut", "o#o", "dot"]


def test_a_square_that_no_candidate_supports_stays_blank(local, run):
    """Only one listed word fits `outd_`, but the model has proposed it for neither clue."""
    local.predict = guesser(KNOWN | {"Surpass": {}, "Not verse": {}})
    result = run(crossword(), CLUES)
    assert result.answer == ["stump", "color", "outd_", "ogres", "phase"]
    assert (result.status, result.failure) == ("partial", None)
    assert not {"h3", "v5"} & result.confidence.keys()


def test_the_model_finishes_a_word_that_its_crossings_begin(local, run):
    answers = guesser(KNOWN | {"Not verse": {}})
    local.predict = lambda p: [(" beat", -1.0)] if p.endswith("Surpass (5):") else answers(p)
    assert run(crossword(), CLUES).answer == ROWS


def test_a_model_that_proposes_nothing_fails(local, run):
    local.predict = guesser({})
    result = run(crossword(), CLUES)
    assert (result.status, result.answer, result.failure.code) == ("failed", None, "no_answer")


def test_an_unsure_word_is_doubtful_and_is_shaded(local, run):
    local.predict = guesser(UNSURE)
    result = run(crossword(), SMALL)
    assert result.doubtful == {"h1": "cat"}
    assert result.confidence["h1"] == pytest.approx(0.55, abs=0.03)
    assert result.runners_up["h1"]["cut"] == pytest.approx(0.45, abs=0.03)
    page = result.to_html()
    squares = page.partition('<table class="grid">')[2].split("<td")
    assert squares[1].partition("title")[0] != squares[2].partition("title")[0]
    assert "cut 45%" in squares[2] and "searched by code" in page


def test_given_letters_are_kept_and_a_filled_slot_is_not_asked(local, run):
    answers = {"h1": {"cat": 0.9, "cut": 0.01}, "v1": {"cod": 0.9}, "v2": {"tot": 0.9}}
    local.predict = guesser(answers)
    result = run(crossword(), SMALL | {"grid": ["_u_", "_#_", "dot"]})
    assert result.answer == ["cut", "o#o", "dot"] and result.confidence["h3"] == 1
    assert not any("h3 (3)" in body["prompt"] for body in local.completions)


def test_a_grid_that_is_already_full_needs_no_request(local, run):
    result = run(crossword(), SMALL | {"grid": ["cut", "o#o", "dot"]})
    assert (result.status, result.answer, result.queries) == (
        "unverified",
        ["cut", "o#o", "dot"],
        0,
    )


@pytest.mark.parametrize(
    ("answers", "rows"),
    [
        (["A go", "o'er", "A-do", "OAR"], ["ago", "d#a", "oer"]),
        (["Кот", "мак", "ком", "ток"], ["кот", "о#о", "мак"]),
        (["Été", "sel", "ETS", "eil"], ["ete", "t#i", "sel"]),
        (["大学生", "人口多", "大男人", "生得多"], ["大学生", "男#得", "人口多"]),
        (["R2D", "4x4", "RU4", "D14"], ["r2d", "u#1", "4x4"]),
    ],
    ids=["phrases", "Cyrillic", "accents", "Chinese", "digits"],
)
def test_answers_of_several_words_and_in_other_alphabets(local, run, answers, rows):
    names = ["h1", "h3", "v1", "v2"]
    local.predict = guesser({n: {a: 0.9} for n, a in zip(names, answers, strict=True)})
    assert run(crossword(), SMALL).answer == rows


@pytest.mark.parametrize("seed", range(6))
def test_any_grid_is_filled_with_what_the_model_knows(local, seed):
    rng = random.Random(seed)
    grid = grids.filled(rng, rng.randint(2, 8), rng.randint(2, 8), lambda *_: rng.random() < 0.25)
    clues = {way: [f"Clue {n}" for n in grid.words if n[0] == way] for way in "hv"}
    local.predict = guesser({f"Clue {name}": {word: 0.5} for name, word in grid.words.items()})
    problem = grid.problem | {"across": clues["h"], "down": clues["v"]}
    assert (crossword() | CrosswordParser()).invoke(problem).words == grid.words


def test_a_stream_yields_whole_grids_and_its_text_parses_to_the_answer(local):
    chunks = list(crossword().stream(CLUES))
    drawn = [chunk.text for chunk in chunks if chunk.text.startswith("Round")]
    assert drawn and all(len(text.strip().splitlines()) == 6 for text in drawn)
    message = chunks[0] + chunks[1:]
    assert CrosswordParser().invoke(message).answer == ROWS
    assert CrosswordParser(problem=CLUES).parse(message.text).answer == ROWS


def test_the_puzzles_of_a_batch_are_solved_independently(local):
    swapped = {"across": DOWN, "down": ACROSS}
    results = (crossword() | CrosswordParser()).batch([CLUES, swapped, CLUES])
    assert [result.answer[0] for result in results] == ["stump", "scoop", "stump"]


@pytest.mark.parametrize(
    ("budget", "code"),
    [(Budget(queries=7), "out_of_queries"), (Budget(output_tokens=7), "out_of_tokens")],
)
def test_the_best_grid_so_far_is_returned_when_the_budget_ends(local, run, budget, code):
    result = run(crossword(budget=budget), CLUES)
    assert (result.status, result.failure.code, len(local.completions)) == ("partial", code, 7)
    assert result.answer[:2] == ["st___", "co___"]


def test_the_best_grid_so_far_is_returned_when_time_runs_out(local, run):
    run(crossword(), CLUES)  # Loading the word list must not use up the time.
    answers = local.predict
    local.predict = lambda p: time.sleep(4) if "Extreme" in p else answers(p)
    result = run(crossword(budget=Budget(seconds=2)), CLUES)
    assert (result.status, result.failure.code) == ("partial", "out_of_time")
    assert result.answer[0] == "st___"


def test_a_failed_request_is_retried(local, run):
    answers = local.predict
    calls = count()
    busy = error(503, "busy", retry_after="0")
    local.predict = lambda prompt: busy if next(calls) % 9 == 4 else answers(prompt)
    assert run(crossword(), CLUES).answer == ROWS


def test_the_users_messages_come_before_each_clue(local, run):
    run(crossword(), Request(CLUES, messages=[SystemMessage("The theme is {trees}.")]))
    assert all("The theme is {trees}.\n" in body["prompt"] for body in local.completions)


def test_messages_that_ollama_would_truncate_are_an_error(local):
    llm = ChatOllama(model="m", num_ctx=512)
    with pytest.raises(ContextOverflowError, match="num_ctx=512"):
        crossword(llm).invoke(Request(CLUES, messages=[SystemMessage("Some notes. " * 500)]))


def test_shots_and_wording_change_the_prompt(local, run):
    run(crossword(shots=1, wording={"crossword_clue_heading": "Mots croisés"}), CLUES)
    assert local.completions[0]["prompt"].splitlines()[:2] == ["Mots croisés", ""]
    assert len(local.completions[0]["prompt"].splitlines()) == 4


def test_a_recording_replays_and_holds_both_kinds_of_search(local, run, tmp_path):
    path = tmp_path / "calls.jsonl"
    local.script(PROPOSALS, REST)
    kinds = ("in_context", "auto")
    live = [run(crossword(record(LLM, path), search=kind), CLUES) for kind in kinds]
    assert [result.method for result in live] == ["aot", "weighted"]
    local.completions.clear()
    for llm in (replay(path), record(LLM, path)):
        assert [run(crossword(llm, search=kind), CLUES) for kind in kinds] == live
    assert not local.completions


def test_a_recording_never_answers_for_another_prefix(local, tmp_path):
    path = tmp_path / "calls.jsonl"
    crossword(record(LLM, path)).invoke(CLUES)
    records = [json.loads(line) for line in path.read_text().splitlines()]
    records[0]["choices"] = [["", 0, [[" ab", -0.1]]]]
    path.write_text("".join(json.dumps(entry) + "\n" for entry in records))
    with pytest.raises(LookupError, match="record it again"):
        crossword(replay(path)).invoke(CLUES)


def test_a_cache_makes_the_second_search_free(local, run):
    llm = ChatOllama(model="m", cache=InMemoryCache())
    first = run(crossword(llm), CLUES)
    second = run(crossword(llm), CLUES)
    assert (second.confidence, second.queries) == (first.confidence, 0)
    assert len(local.completions) == first.queries


@pytest.mark.parametrize(
    "settings", [{"search": "in_context"}, {"search": "dfs"}, {"checked": False}], ids=str
)
def test_the_papers_method_can_be_chosen(local, run, settings):
    local.script(PROPOSALS, REST)
    result = run(crossword(**settings), CLUES)
    assert (result.answer, result.method, result.picked_by) == (ROWS, "aot", "model")
    assert not local.completions and not result.confidence


@pytest.mark.parametrize(
    "predict",
    [None, lambda _: [], lambda _: error(400, "logprobs are not supported")],
    ids=["no endpoint", "no list", "rejected"],
)
def test_a_server_with_no_probabilities_searches_in_context(local, run, predict):
    local.predict = predict
    local.script(PROPOSALS, REST)
    result = run(crossword(), CLUES)
    assert (result.answer, result.method) == (ROWS, "aot") and len(local.completions) <= 3
    with pytest.raises(ValueError, match="needs token probabilities"):
        run(crossword(search="weighted"), CLUES)


@pytest.mark.parametrize(
    "block",
    [
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}},
        {"type": "document", "source": {"type": "text", "data": "AAAA"}},
    ],
    ids=["image", "document"],
)
def test_an_attachment_needs_the_search_in_context(local, run, block):
    request = Request(CLUES, messages=[HumanMessage([block])])
    local.script(PROPOSALS, REST)
    assert run(crossword(), request).method == "aot" and "AAAA" in str(local.requests)
    with pytest.raises(ValueError, match="an image or a file"):
        run(crossword(search="weighted"), request)


@pytest.mark.parametrize(
    ("name", "listed", "is_own"),
    [
        ("gpt-4.1", {"gpt-4.1": "openai", "qwen": "vllm"}, False),
        ("gpt-4.1", {"qwen": "vllm"}, False),
        ("gpt-4.1", {"other": "openai", "qwen": "llamacpp"}, False),
        ("qwen", {"gpt-4.1": "openai", "qwen": "vllm"}, True),
        ("any", {"model.gguf": "llamacpp"}, True),
        ("big:480b-cloud", {"big:480b-cloud": "library"}, False),
        ("big:cloud", {"big:cloud": "library"}, False),
        ("Smol", {"smol:latest": "library"}, True),
        ("hf.co/team/m:Q4", {"hf.co/team/m:Q4": "team"}, True),
        ("team/m", {"team/m:latest": "team"}, True),
        ("team/m", {"team/m": "team"}, False),
    ],
)
def test_the_weighted_search_is_the_default_only_on_the_users_own_server(
    local, name, listed, is_own
):
    local.listed = listed
    local.script(PROPOSALS, REST)
    result = CrosswordParser().invoke(crossword(f"openai:{name}").invoke(CLUES))
    assert result.method == ("weighted" if is_own else "aot")
    assert bool(local.completions) == is_own


@pytest.mark.parametrize("llm", [LLM, "ollama:m"])
def test_a_cloud_model_under_a_local_name_is_not_the_users_own(local, run, llm):
    local.owner = "library"
    local.shown = {"remote_host": "https://ollama.com:443", "capabilities": []}
    local.script(PROPOSALS, REST)
    assert run(crossword(llm), CLUES).method == "aot"
    assert not local.completions and not local.renders


def test_settings_that_cannot_apply_are_reported(local):
    with pytest.raises(ValueError, match="is for crosswords"):
        AoTRunnable("game24", LLM, search="weighted")
    with pytest.raises(ValueError, match="checked=True"):
        crossword(search="weighted", checked=False)
    with pytest.warns(UserWarning, match="ignores temperature"):
        crossword(temperature=0.5).invoke(CLUES)


def test_a_report_says_that_code_did_the_search(local):
    local.script(PROPOSALS, REST)
    data = [{"across": ACROSS, "down": DOWN, "solution": ROWS}]
    report = compare("crossword", "aot,aot-in-context", LLM, data=data, progress=False)
    assert [row[-1] for row in report.tables[0].rows] == ["search", "model"]
    assert "not the paper's method" in report.to_markdown()
    assert report.to_csv().splitlines()[1].endswith(",search")


def test_the_command_line_shows_progress_and_the_prompt(local, cli):
    done = cli("solve", "crossword", *CLUES, "--model", LLM)
    assert done.stdout.split() == ROWS
    assert "Read 3 of 10 clues" in done.stderr and "Round 1" in done.stderr
    assert "Tree remains (5):" in cli("prompt", "crossword", *CLUES, "--search", "weighted").stdout
