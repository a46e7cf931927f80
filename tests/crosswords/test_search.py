"""The in-context crossword search: what the model is shown, and how its working is checked."""

import re
from random import Random

import pytest

from aot_chain import AlgorithmicSearch, AoTRunnable, Budget, CrosswordParser, ProposeWords, compare
from aot_chain.testing import ScriptedChatModel
from tests.crosswords.grids import filled
from tests.samples import ACROSS, CLUES, DOWN, GRID, PROPOSALS, REST, ROWS, WORDS, placing

WARM = {"across": ACROSS, "down": DOWN, "words": {n: WORDS[n] for n in ("h1", "h2", "v1", "v2")}}
EVERY_WORD = "\n".join(f"{name}: {word}" for name, word in WORDS.items())
parser = CrosswordParser(strict=False)


def search(*replies, problem=WARM, **settings):
    return parser.invoke(AlgorithmicSearch(ScriptedChatModel(replies), **settings).invoke(problem))


def examples():
    """Return the request and the reply of each worked example in the search prompt."""
    llm = ScriptedChatModel(GRID)
    AlgorithmicSearch(llm).invoke(CLUES)
    texts = [message.text for message in llm.requests[0][1:-1]]
    return list(zip(texts[::2], texts[1::2], strict=True))


def test_every_example_finishes_and_passes_the_checker():
    doubts = []
    for request, reply in examples():
        grid = re.findall(r"(?m)^\d (.*)", request)
        clues = {key: re.findall(rf"(?m)^{key[1]}\d\. (.*?) \(", request) for key in (" h", " v")}
        problem = {
            "grid": [re.sub("[a-z]", "_", row) for row in grid],
            "across": clues[" h"],
            "down": clues[" v"],
            "words": dict(re.findall(r"([hv]\d) (\w+)", request.splitlines()[-1])),
        }
        read = CrosswordParser(problem=problem).parse(reply)
        checked = search(reply, problem=problem)
        assert not any(node.slip for node in read.tree) and not checked.repairs
        assert (checked.status, checked.answer, checked.queries) == ("unverified", read.answer, 1)
        doubts += checked.doubtful
    shown = "\n".join(reply for _, reply in examples())
    assert doubts == ["h1"] and "#" in examples()[0][0]
    assert "pattern e v _ _ e" in shown and "The pattern suggests evade." in shown
    assert "Take back" in shown and "Board:" not in shown


def perfect_model(grid):
    """Return a model that knows the answers, and fills the open slots in the examples' notation."""

    def reply(messages):
        todo = re.findall(r"(?m)^([hv]\d+)\b.*\| pattern", messages[-1].text)
        if not todo:
            return "Nothing comes to mind."
        known = {at for name in grid.words if name not in todo for at in grid.squares[name]}

        def pattern(name):
            return " ".join(
                grid.rows[r][c] if (r, c) in known else "_" for r, c in grid.squares[name]
            )

        lines = []
        while todo:
            name = max(todo, key=lambda n: len(known.intersection(grid.squares[n])))
            word = grid.words[name]
            new = set(grid.squares[name]) - known
            lines += [f"Slot {name}, pattern {pattern(name)}", f"The pattern suggests {word}."]
            lines += [f"- {word} ({' '.join(word)}): fits", f"Place {name}: {word}"]
            todo.remove(name)
            known |= new
            if changed := [f"{n} {pattern(n)}" for n in todo if new.intersection(grid.squares[n])]:
                lines.append(f"Changed: {', '.join(changed)}")
        return "\n".join([*lines, "answer:", *map(" ".join, grid.rows)])

    return ScriptedChatModel(reply)


def solve_generated_grid(side, spacing):
    """Solve a generated square grid with `perfect_model`, and assert that the result is right."""
    grid = filled(Random(side), side, side, lambda r, c: (r + 2 * c) % spacing == 0)
    result = parser.invoke(AoTRunnable("crossword", perfect_model(grid)).invoke(grid.problem))
    assert (result.score["games"], result.warm_start, result.repairs) == (1, {}, [])
    return result


def test_output_grows_linearly_with_the_number_of_words():
    results = [solve_generated_grid(side, 7) for side in (11, 15, 21)]
    tokens_per_word = [result.usage.output_tokens / len(result.words) for result in results]
    assert len(results[-1].words) > 3 * len(results[0].words) and max(tokens_per_word) < 1.25 * min(
        tokens_per_word
    )

    def openings(text):
        return set(re.findall(r"(?m)^(?:[A-Z]\w+|-|answer)", text))

    shown = openings("\n".join(reply for _, reply in examples()))
    assert openings(results[0].text) == shown - {"Take"}


def test_the_default_budget_grows_with_the_grid():
    assert solve_generated_grid(27, 13).usage.output_tokens > 16_000


@pytest.mark.parametrize(("checked", "calls"), [(True, 1), (False, 2)])
def test_a_checked_search_is_skipped_if_the_warm_start_fills_every_slot(checked, calls):
    llm = ScriptedChatModel([EVERY_WORD, GRID])
    result = parser.invoke(AoTRunnable("crossword", llm, checked).invoke(CLUES))
    assert (result.answer, result.queries, len(llm.requests)) == (ROWS, calls, calls)
    assert CrosswordParser(problem=CLUES).parse(result.text).answer == ROWS


def test_the_model_must_still_place_a_word_that_only_its_crossings_spell():
    llm = ScriptedChatModel([EVERY_WORD.replace("ultra", "acute"), placing("v3")])
    assert parser.invoke(AoTRunnable("crossword", llm).invoke(CLUES)).queries == 2


@pytest.mark.parametrize("stored", [False, True])
def test_the_request_draws_the_board_and_offers_the_other_candidates(stored):
    llm = ScriptedChatModel([PROPOSALS + "\nh3: excel", REST])
    if stored:
        AlgorithmicSearch(llm).invoke(ProposeWords(llm).invoke(CLUES).model_dump(mode="json"))
    else:
        AoTRunnable("crossword", llm).invoke(CLUES)
    request = llm.requests[1][-1].text
    assert "  1 2 3 4 5\n1 s t u m p\n2 c o l o r\n3 o u _ _ _" in request
    assert "h1. Tree remains (5) | stump | candidates: trunk" in request
    assert "o u _ _ _ | crossed by v1 scoop, v2 tough, v3, v4, v5 | candidates: excel" in request


def test_proposals_may_be_few_and_of_several_words():
    llm = ScriptedChatModel("h1: let up, x-rays\nh2: I'm off")
    found = ProposeWords(llm).invoke(CLUES).candidates
    assert (found["h1"], found["h2"]) == (["letup", "xrays"], ["imoff"])
    assert "up to five" in llm.requests[0][0].text and "several words" in llm.requests[0][0].text


@pytest.mark.parametrize(
    ("line", "corrected"),
    [
        ("Slot h3, pattern o _ _ _ _", "Slot h3, pattern o u _ _ _"),
        ("Slot h3, pattern o u _", "Slot h3, pattern o u _ _ _"),
        ("Now v3 has pattern ????? so far", "Now v3 has pattern u l _ _ _ so far"),
        ("Changed: h3 o u _ _ _, v3 x _ _ _ _", "Changed: h3 o u _ _ _, v3 u l _ _ _"),
    ],
)
def test_an_incomplete_pattern_is_corrected_and_the_grid_below_it_is_read(line, corrected):
    result = search(f"{line}\n{GRID}")
    assert (result.answer, result.queries) == (ROWS, 1)
    assert [(r.line, r.correction) for r in result.repairs] == [(line, corrected)]


@pytest.mark.parametrize(
    "prose",
    [
        "v3 needs a T here.",
        "- v3 would then begin u l t",
        "Slot v3 crosses it in the middle.",
        "Its third letter lies in the next column, which is v3.",
        "The crossing v3 has pattern u l _ _ _",
        "And v3 breaks the pattern here.",
    ],
)
def test_a_slot_named_in_prose_does_not_take_the_focus(prose):
    working = f"Slot h3, pattern o u _ _ _\n{prose}\n- ultra (u l t r a): no fit\n"
    result = search(working + "- outdo (o u t d o): fits\n" + REST)
    assert (result.repairs, result.queries) == ([], 1) and result.text.startswith(working)


def test_a_word_that_fits_no_slot_in_view_is_still_corrected():
    result = search("Slot h3, pattern o u _ _ _\nMind v3.\n- excel (e x c e l): fits\n" + REST)
    assert [repair.correction for repair in result.repairs] == ["- excel (e x c e l): no fit"]


def test_a_board_may_be_revisited_only_as_often_as_the_prompt_says():
    second_look = "Place h3: outdo\nTake back h3\n"
    assert search(second_look * 2 + REST).repairs == []
    llm = ScriptedChatModel([second_look * 9, placing("h4", "h3", "h5", "v3", "v4", "v5")])
    result = parser.invoke(AlgorithmicSearch(llm).invoke(WARM))
    assert (result.answer, len(result.repairs), result.text.count(second_look)) == (ROWS, 1, 3)
    assert "only 3 times" in llm.requests[0][0].text


@pytest.mark.parametrize(
    ("reply", "doubtful"),
    [
        (REST.replace("prose", "prose (doubt: the crossings force it)"), ["v5"]),
        (REST.replace("ultra", "ultra?"), ["v3"]),
        ("Doubt h1: it may be trunk\n" + REST, ["h1"]),
        ("Place v1: scoop (doubtful)\n" + REST, ["v1"]),
        (GRID + "\nDoubt 4 Down: is it a word?", ["v4"]),
        ("Place h3: outer (doubt: weak)\nTake back h3\n" + REST, []),
    ],
)
def test_doubted_words_are_reported(reply, doubtful):
    for result in (search(reply), search(reply, checked=False)):
        assert (result.answer, result.doubtful) == (ROWS, {n: WORDS[n] for n in doubtful})
        assert all(f"doubts {name} {WORDS[name]}" in result.to_html() for name in doubtful)


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("Slot h3, pattern x x _ _ _", "incorrect pattern extraction"),
        ("Place h3: pattern", "erroneous word placement"),
    ],
)
def test_a_report_classifies_a_failure_by_its_first_error(line, kind):
    report = compare(
        "crossword", "aot", ScriptedChatModel(line), data=[WARM], budget=Budget(1), progress=False
    )
    assert kind in report.to_markdown()
