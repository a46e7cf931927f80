"""A large problem fits the default budget, or is refused before any call."""

import re

import pytest

from aot_chain import AoTOutputParser, AoTRunnable, Budget, InvalidProblem
from aot_chain.testing import ScriptedChatModel


@pytest.mark.parametrize(
    ("task", "typed", "cause"),
    [
        ("game24", "9" * 900_000, "not a whole number"),
        ("game24", "1" + " " * 900_000 + "x", "not a whole number"),
        ("creative_writing", "." * 900_000, "has no words"),
        ("creative_writing", "?!" * 450_000, "has no words"),
        ("coin_change", "9" * 900_000, "expected an object"),
        ("edit_distance", "'a " * 300_000, "expected an object"),
    ],
    ids=lambda value: value[:16],
)
def test_a_long_run_of_one_character_is_refused(task, typed, cause):
    """Each of these inputs would take hours to parse if parsing took quadratic time."""
    with pytest.raises(InvalidProblem, match=cause):
        AoTOutputParser(task, typed).parse("")


def coin_rows(coins, amount):
    best = [0]
    yield "best[0] = 0"
    for n in range(1, amount + 1):
        earlier = [n - coin for coin in coins if coin <= n]
        best.append(1 + min(best[m] for m in earlier))
        names = ", ".join(f"best[{m}]" for m in earlier)
        values = ", ".join(str(best[m]) for m in earlier)
        yield f"best[{n}] = 1 + min({names}) = 1 + min({values}) = {best[n]}"


def distance_rows(length):
    """Yield the edit distance table for two strings like "aaa" and "bbb", of the given length."""
    for i in range(length + 1):
        yield f"row {i}: " + " ".join(str(max(i, j)) for j in range(length + 1))


@pytest.mark.parametrize(
    ("task", "problem", "rows", "answer"),
    [
        ("coin_change", "coins 1 5 10 25 amount 400", coin_rows([1, 5, 10, 25], 400), 16),
        ("edit_distance", ["a" * 100, "b" * 100], distance_rows(100), 100),
    ],
    ids=["coins", "letters"],
)
def test_the_default_budget_fits_a_large_table(task, problem, rows, answer):
    table = list(rows)

    def go_on(messages):
        told = re.search(r"Row (\d+) comes next", messages[-1].text)
        return "\n".join(table[int(told[1]) if told else 0 :])

    chain = AoTRunnable(task, ScriptedChatModel(go_on), shots=0) | AoTOutputParser()
    assert chain.invoke(problem).answer == answer


def test_a_table_beyond_any_default_is_refused_unless_the_budget_is_given():
    llm, problem = ScriptedChatModel("best[0] = 0"), "coins 1 5 10 25 amount 5000"
    with pytest.raises(InvalidProblem, match=r"needs about .* Budget\(output_tokens="):
        AoTRunnable("coin_change", llm).invoke(problem)
    assert not llm.requests
    AoTRunnable("coin_change", llm, budget=Budget(1, 1_000_000)).invoke(problem)
    assert len(llm.requests) == 1
