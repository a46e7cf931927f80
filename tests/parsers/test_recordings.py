"""The parsers against published GPT-4 replies and the paper's own traces."""

import json
import re
from collections import Counter, defaultdict
from statistics import fmean

import pytest

from aot_chain import AoTOutputParser, CrosswordParser, Game24Parser, ProposeWords, compare
from aot_chain.testing import ScriptedChatModel


@pytest.fixture
def puzzles(data_dir):
    rows = json.loads((data_dir / "benchmarks" / "mini0505.json").read_text())
    return [
        {"across": c[:5], "down": c[5:], "solution": re.findall(".....", "".join(letters))}
        for c, letters in rows
    ]


@pytest.fixture
def paper(data_dir):
    if not (path := data_dir.parent / "paper.txt").exists():
        pytest.skip("the paper's text does not lie beside AOT_DATA_DIR")
    return path.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("name", "theirs", "ours"), [("game24_io", 734, 734), ("game24_cot", 403, 403)]
)
def test_games_score_as_published(recorded, name, theirs, ours):
    solved = Counter()
    for row in recorded(name):
        result = Game24Parser(problem=row["numbers"], strict=False).parse(row["reply"])
        assert result.status == "solved" or not row["correct"], row
        if result.status == "solved":
            solved[row["correct"]] += row["times"]
            assert abs(eval(result.answer) - 24) < 1e-9
            assert sorted(re.findall(r"\d+", result.answer)) == sorted(row["numbers"].split())
    assert (solved[True], solved.total()) == (theirs, ours)


@pytest.mark.parametrize("name", ["crossword_io", "crossword_cot"])
def test_crosswords_score_as_published(recorded, puzzles, name):
    for row in recorded(name):
        score = (
            CrosswordParser(problem=puzzles[row["index"]], strict=False).parse(row["reply"]).score
        )
        assert (score["words"], score["letters"]) == pytest.approx(
            (row["words"], row["letters"])
        ), row


def test_the_warm_start_is_mostly_right(recorded, puzzles):
    guesses = defaultdict(lambda: defaultdict(Counter))
    for row in recorded("crossword_cot"):
        for name, word in re.findall(r"(?m)^([hv]\d)\..*: *([^:\n]+)$", row["reply"]):
            guesses[row["index"]][name][word.strip().lower()] += 1
    right = []
    for index, slots in guesses.items():
        reply = "\n".join(
            f"{name}: {', '.join(w for w, _ in seen.most_common(5))}"
            for name, seen in slots.items()
        )
        rows = [row.lower() for row in puzzles[index]["solution"]]
        lines = {"h": rows, "v": ["".join(column) for column in zip(*rows, strict=True)]}
        words = ProposeWords(ScriptedChatModel(reply)).invoke(puzzles[index]).words
        right += [lines[name[0]][int(name[1]) - 1] == word for name, word in words.items()]
    print(f"{sum(right)} of {len(right)} words right in {len(guesses)} puzzles")
    assert fmean(right) >= 0.85 and len(right) >= 4 * len(guesses)


@pytest.mark.parametrize("correct", [True, False])
def test_the_gsm8k_scorer_agrees_with_every_label(recorded, correct):
    rows = [row for row in recorded("gsm8k") if row["correct"] == correct]
    llm = ScriptedChatModel([row["reply"] for row in rows])
    data = [{"question": row["question"], "answer": row["gold"]} for row in rows]
    report = compare("qa", "cot", llm, data=data, concurrency=1, progress=False)
    assert (report.finished, report.scores["cot"]["success"].mean) == (len(rows), correct)


def test_passages_are_accepted_only_with_the_required_last_sentences(recorded):
    accepted = 0
    for row in recorded("writing_io"):
        result = AoTOutputParser("creative_writing", row["sentences"], strict=False).parse(
            row["reply"]
        )
        if result.status == "unverified":
            accepted += 1
            for paragraph, sentence in zip(
                result.answer.split("\n\n"), result.problem, strict=True
            ):
                assert (
                    re.findall(r"\w+", paragraph.lower())[-3:]
                    == re.findall(r"\w+", sentence.lower())[-3:]
                )
    assert accepted > 20


def test_the_papers_games_parse_and_their_mistakes_are_found(paper):
    section = paper[paper.index("AoT (DFS)\n") : paper.index("F.3. 5")]
    traces = re.findall(
        r"(?s)User ?:[\s`]*(\d+ \d+ \d+ \d+)\.?[\s`]*Assistant ?:(.*?answer:[^\n]*)", section
    )
    results = [
        Game24Parser(problem=numbers, strict=False).parse(reply) for numbers, reply in traces
    ]
    slips = [(node.label, node.slip) for node in results[0].tree if node.slip]
    assert len(results) >= 35 and all(len(result.tree) > 1 for result in results)
    assert [(r.problem, r.answer) for r in results if r.status != "solved"] == []
    assert slips[0] == ("14 - 10 = 4 (8, 4)", "the results of 8, 4 are wrong")
    assert len(slips) == 1


def test_the_papers_crossword_parses_and_its_mistakes_are_found(paper):
    trace = paper[paper.index("F.3.1. AoT") :].split("Assistant:")[1].split("~~~~~")[0]
    words = {"h1": "rille", "h3": "tempt", "v2": "ilebo", "v5": "enter"}
    result = CrosswordParser(
        problem={"across": ["a"] * 5, "down": ["d"] * 5, "words": words}
    ).parse(trace)
    assert result.answer[:4] == ["rille", "olein", "tempt", "abase"]
    assert any("second letter of ilebo: e" in node.label and node.slip for node in result.tree)
    assert any(node.slip == "the pattern of h2 is _ l _ _ n" for node in result.tree)
