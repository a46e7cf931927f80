"""Seeded property test: no damage to a reply crashes, hangs or earns a wrong `solved`."""

import ast
import operator
import re
from fractions import Fraction
from random import Random

import pytest
from langchain_core.messages import AIMessageChunk
from langchain_core.runnables import RunnableGenerator

from aot_chain import AoTOutputParser, AoTRunnable, Budget, Result
from aot_chain.testing import ScriptedChatModel
from tests.samples import CASES, ESSAY, FAMILY, SENTENCES, dinners, menu

JUNK = [
    *"()[]{}$*/-+=:,.#_|`\\\n\r\x00\ud800٣²×",
    "24",
    "/0",
    " 0",
    "-> found it!",
    "answer:",
    "<think>",
    "</think>",
    "9" * 40,
    "Step 1:",
    "1/3",
    "2.5",
    "\nStarting over.\n",
    "\nRevised paragraph 9:\n",
    "\nTake back h1\n",
    "\nSlot h9, pattern a b\n",
    "\n0. {}\n",
]
OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}


def value(node):
    """Evaluate an arithmetic expression, without using any of the library's code."""
    if isinstance(node, ast.Constant):
        return Fraction(node.value)
    return OPERATORS[type(node.op)](value(node.left), value(node.right))


def damage(text, rng):
    for _ in range(rng.randint(1, 6)):
        at, lines = rng.randrange(len(text) + 1), text.split("\n")
        match rng.randrange(6):
            case 0:
                text = text[:at] if rng.random() < 0.5 else text[at:]
            case 1:
                lines.insert(rng.randrange(len(lines)), lines.pop(rng.randrange(len(lines))))
                text = "\n".join(lines)
            case 2:
                text = re.sub(
                    r"\d", lambda m: str(rng.randrange(10)) if rng.random() < 0.05 else m[0], text
                )
            case 3:
                text = text[:at] + text[at + rng.randint(1, 9) :]
            case _:
                text = text[:at] + rng.choice(JUNK) + text[at:]
    return text


def in_pieces(reply, rng):
    def stream(inputs):
        list(inputs)
        text = damage(reply, rng)
        while text:
            size = rng.choice((1, 3, 17, 200))
            yield AIMessageChunk(text[:size])
            text = text[size:]

    return RunnableGenerator(stream)


def worked_examples(task, problem, **style):
    llm = ScriptedChatModel("nothing")
    AoTRunnable(task, llm, checked=False, **style).invoke(problem)
    texts = [message.text for message in llm.requests[-1][1:-1]]
    return list(zip(texts[::2], texts[1::2], strict=True))


def damaged_result(task, problem, reply, rng):
    method = AoTRunnable(
        task, in_pieces(reply, rng), checked=rng.random() < 0.7, shots=0, budget=Budget(queries=3)
    )
    result = AoTOutputParser(strict=False).invoke(method.invoke(problem))
    assert Result.model_validate_json(result.model_dump_json()).status == result.status
    assert all(node.parent < node.id for node in result.tree[1:])
    assert result.failure or result.status != "failed"
    return result


@pytest.mark.parametrize("search", ["dfs", "bfs", "random"])
def test_damaged_game24_replies_are_never_wrongly_solved(search):
    rng, solved = Random(search), 0
    examples = worked_examples("game24", "1 2 3 4", search=search, shots=10)
    for _ in range(700):
        numbers, reply = rng.choice(examples)
        result = damaged_result("game24", numbers, reply, rng)
        if result.status == "solved":
            solved += 1
            assert value(ast.parse(result.answer, mode="eval").body) == 24
            assert sorted(re.findall(r"\d+", result.answer)) == sorted(numbers.split())
            assert (
                AoTOutputParser("game24", numbers, strict=False).parse(result.text).status
                == "solved"
            )
    assert 100 < solved < 700


def test_damaged_crossword_replies_give_a_well_formed_grid_or_fail():
    rng = Random(0)
    examples = worked_examples("crossword", CASES["crossword"][0])
    for _ in range(200):
        request, reply = rng.choice(examples)
        words = dict(re.findall(r"([hv]\d) (\w+)", request.splitlines()[-1]))
        problem = {"across": ["a"] * 5, "down": ["b"] * 5, "words": words}
        result = damaged_result("crossword", problem, reply, rng)
        assert result.status != "solved"
        if result.status != "failed":
            assert [len(row) for row in result.answer] == [5] * 5
            assert ("_" in "".join(result.answer)) == (result.status == "partial")


@pytest.mark.parametrize("task", ["coin_change", "edit_distance", "qa", "creative_writing"])
def test_damaged_replies_to_other_tasks_are_never_wrongly_solved(task):
    rng = Random(task)
    problem, reply, _ = (SENTENCES, ESSAY, "") if task == "creative_writing" else CASES[task]
    results = [damaged_result(task, problem, reply, rng) for _ in range(100)]
    answered = [result for result in results if result.status != "failed"]
    assert 5 < len(answered) < 100
    proved = {1} if task in ("coin_change", "edit_distance") else set()
    assert {result.answer for result in answered if result.status == "solved"} == proved


def test_damaged_plans_are_solved_only_if_they_meet_the_rules():
    rng, task = Random(0), dinners()
    reply = menu("soup", "soup") + menu("liver", start=2) + menu("pie", "rice", start=2)
    results = [damaged_result(task, FAMILY, reply, rng) for _ in range(200)]
    plans = [result.answer for result in results if result.status == "solved"]
    assert 20 < len(plans) < 200
    assert all(len({step["dish"] for step in plan} - {"liver"}) == 3 for plan in plans)
