"""Generated examples contain no errors, and never include the problem or a held-out game."""

import csv
import re
from random import Random

import pytest

from aot_chain import (
    AoTOutputParser,
    AoTRunnable,
    Budget,
    CoTRunnable,
    IORunnable,
)
from aot_chain.testing import ScriptedChatModel
from aot_chain.text import estimate_tokens
from tests.samples import CASES, GAME


def prompt(task, problem, kind=AoTRunnable, **style):
    llm = ScriptedChatModel("nothing")
    settings = {"checked": False} if kind is AoTRunnable else {}
    kind(task, llm, budget=Budget(queries=1), **settings | style).invoke(problem)
    return [message.text for message in llm.requests[-1]]


def examples(*arguments, **style):
    texts = prompt(*arguments, **style)[1:-1]
    return list(zip(texts[::2], texts[1::2], strict=True))


def assert_clean(task, problem, reply):
    read = AoTOutputParser(task, problem).parse(reply)
    assert read.status == "solved" and not any(node.slip for node in read.tree), reply
    checked = AoTOutputParser().invoke(
        AoTRunnable(task, ScriptedChatModel(reply), shots=0).invoke(problem)
    )
    assert (checked.queries, checked.repairs) == (1, []), reply


@pytest.mark.parametrize("length", ["short", "standard", "long"])
@pytest.mark.parametrize(
    ("search", "checked"), [("dfs", False), ("dfs", True), ("bfs", False), ("random", False)]
)
def test_every_game_example_passes_the_checker(search, checked, length):
    rng = Random(search + length)
    for size, target in [
        (4, 24),
        (4, rng.randint(0, 99)),
        (3, rng.randint(1, 30)),
        (3, 99_991),
        (5, 24),
        (6, 100),
    ]:
        problem = {"numbers": [rng.randint(1, 13) for _ in range(size)], "target": target}
        shots = 12 if size < 5 else 2
        style = {"search": search, "length": length, "shots": shots, "checked": checked}
        shown = examples("game24", problem, **style)
        assert len(shown) == shots
        for request, reply in shown:
            assert_clean("game24", request, reply)


def test_length_sets_the_number_of_dead_ends():
    counts = [
        sum(reply.count("Trying another") for _, reply in examples("game24", GAME, length=length))
        for length in ("short", "standard", "long")
    ]
    assert counts[0] < counts[1] < counts[2]


def test_only_checked_examples_skip_a_move_revisit_one_and_use_a_fraction():
    checked, papers = ("\n".join(prompt("game24", GAME, checked=c)) for c in (True, False))
    for part in (") skip\n", "Taking a second look:", "24 = 5 * (24/5) -> found it!"):
        assert part in checked and part not in papers
    assert "14 5 5 2" not in prompt("game24", "2 5 5 14", checked=True)[:-1]


@pytest.mark.parametrize("checked", [True, False])
def test_an_example_does_not_open_with_a_trivial_move(checked):
    for _, reply in examples("game24", GAME, checked=checked):
        a, op, b = re.search(r"(?m)^\d+\. (\d+) (.) (\d+): \(.*\)$", reply).groups()
        assert not (a == b and op in "-/") and not (b == "1" and op in "*/")


@pytest.mark.parametrize(("target", "big"), [(24, 300), (50, 600)])
def test_the_prompt_defines_big_and_its_examples_agree(target, big):
    instruction, *texts = prompt("game24", {"numbers": [4, 9, 10, 13], "target": target}, shots=20)
    assert f'"big" if it is above {big}.' in instruction
    products = re.findall(r"(\d+) \* (\d+): (big)?", "\n".join(texts))
    assert products and all((int(a) * int(b) > big) == bool(word) for a, b, word in products)


@pytest.mark.parametrize("checked", [True, False])
def test_the_default_prompt_is_small_and_its_prefix_is_fixed(checked):
    texts = prompt("game24", GAME, checked=checked)
    assert sum(estimate_tokens(text) + 4 for text in texts) <= 2700
    assert texts[:-1] == prompt("game24", "1 1 11 11", checked=checked)[:-1]
    assert len(prompt("game24", GAME, shots=0)) == 2


@pytest.mark.parametrize("kind", [AoTRunnable, IORunnable, CoTRunnable])
def test_no_example_is_the_problem(kind):
    for request, _ in examples("game24", GAME, kind):
        numbers = request.split()[-4:]
        assert request not in prompt("game24", numbers[::-1], kind)[:-1]


def test_no_example_is_a_held_out_game(data_dir):
    rows = list(csv.DictReader((data_dir / "benchmarks" / "24.csv").read_text().splitlines()))
    held_out = {tuple(sorted(row["Puzzles"].split())) for row in rows[800:1000]}
    assert not held_out & {
        tuple(sorted(request.split())) for request, _ in examples("game24", GAME, shots=50)
    }


@pytest.mark.parametrize("task", ["coin_change", "edit_distance"])
def test_every_table_example_passes_the_checker(task):
    for request, reply in examples(task, CASES[task][0], shots=30):
        assert_clean(task, request if task == "coin_change" else request.split('"')[1::2], reply)


@pytest.mark.parametrize(
    ("task", "problem", "answer"),
    [
        ("coin_change", "coins 1 3 4 amount 6", 2),
        ("coin_change", {"coins": [4, 6], "amount": 9}, -1),
        ("coin_change", {"coins": [4], "amount": 0}, 0),
        ("edit_distance", "kitten sitting", 3),
        ("edit_distance", {"source": "", "target": "abc"}, 3),
    ],
)
def test_table_tasks_accept_only_the_right_answer(task, problem, answer):
    parser = AoTOutputParser(task, problem, strict=False)
    assert [parser.parse(f"answer: {n}").status for n in (answer, answer + 1)] == [
        "solved",
        "failed",
    ]
