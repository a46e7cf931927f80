"""A user's program, written against release 0.1.0. Never edit it to suit a later release.

Run with that release and a folder, it stores what `stored/1/program` holds. The models that it
records are scripted.
"""

import sys
from pathlib import Path

from pydantic import BaseModel

from aot_chain import (
    AlgorithmicSearch,
    AoTOutputParser,
    AoTRunnable,
    BestOfNRunnable,
    Budget,
    CrosswordParser,
    Example,
    Game24Parser,
    ProposeWords,
    RefineRunnable,
    SearchTask,
    Task,
    ToTRunnable,
)
from aot_chain.testing import ScriptedChatModel, record


class Week(BaseModel):
    days: int


class Dinner(BaseModel):
    dish: str


def check(steps, request):
    return "that was served already" if steps[-1] in steps[:-1] else None


def done(steps, request):
    return steps[-1] is not None and len(steps) == request.days


dinners = Task(
    "Plan the dinners.",
    step=Dinner,
    input=Week,
    check=check,
    done=done,
    examples=[Example({"days": 2}, [{"dish": "eggs"}, {"dish": "dal"}], [{"dish": "eggs"}])],
    name="dinners",
)
counting = SearchTask(
    'Reach the goal from 1 with the moves "add 1" and "double".',
    start=lambda request: 1,
    moves=lambda n: {"add 1": n + 1, "double": 2 * n} if n < 300 else {},
    goal=lambda n, request: n == request["goal"],
    draw=lambda rng: {"goal": rng.randint(3, 300), "note": "Be quick.\nNo halves."},
    name="counting",
)
CLUES = ["Tree remains", "Red, say", "Surpass", "Fairy-tale giants", "Stage"]
CLUES += ["Ice-cream helping", "Hard to chew", "Extreme", "Manners", "Not verse"]


def menu(*dishes, start=1):
    return "".join(f'{n}. {{"dish": "{dish}"}}\n' for n, dish in enumerate(dishes, start))


def two_weeks(llm):
    chain = AoTRunnable(dinners, llm, True, Budget(queries=4)) | AoTOutputParser(dinners)
    results = [chain.invoke(Week(days=3)), chain.invoke({"days": 2})]
    return [([step.dish for step in result.answer], result.queries) for result in results]


def baselines(llm):
    methods = [RefineRunnable(dinners, llm, rounds=3), BestOfNRunnable(task=dinners, llm=llm, n=2)]
    results = [AoTOutputParser().invoke(method.invoke({"days": 2})) for method in methods]
    return [(result.answer, result.queries) for result in results]


def thoughts(llm):
    chain = ToTRunnable(dinners, llm, breadth=1, votes=1) | AoTOutputParser()
    return chain.invoke({"days": 2}, {"max_concurrency": 1}).answer


def count_to_six(llm):
    result = (AoTRunnable(counting, llm, shots=2) | AoTOutputParser()).invoke({"goal": 6})
    return result.answer, result.queries


def crossword(llm):
    result = (ProposeWords(llm) | AlgorithmicSearch(llm) | CrosswordParser()).invoke(CLUES)
    return result.answer, result.queries


def game(llm):
    result = (AoTRunnable("game24", llm, shots=5) | Game24Parser()).invoke("4 9 10 13")
    return result.answer, result.queries


# Each use, with what the model replied and what the program expects.
USES = {
    two_weeks: (
        [menu("soup", "soup", "rice"), menu("pie", "rice", start=2), menu("stew", "tart")],
        [(["soup", "pie", "rice"], 2), (["stew", "tart"], 1)],
    ),
    baselines: (
        [menu("soup", "soup"), menu("soup", "pie"), menu("stew", "tart")],
        [([{"dish": "soup"}, {"dish": "pie"}], 2), ([{"dish": "stew"}, {"dish": "tart"}], 1)],
    ),
    thoughts: (
        [menu("soup"), "sure", menu("pie", start=2)],
        [{"dish": "soup"}, {"dish": "pie"}],
    ),
    count_to_six: (
        ["1. double\nState: 3\n2. triple\n3. double\n", "2. add 1\n3. double\n"],
        (["double", "add 1", "double"], 2),
    ),
    crossword: (
        [
            "h1: trunk, stump\nh2: color\nv1: scoop\nv2: tough",
            "Place h3: excel\n",
            "Place h3: outdo\nPlace h4: ogres\nPlace h5: phase\n"
            "Place v3: ultra\nPlace v4: modes\nPlace v5: prose\n",
        ],
        (["stump", "color", "outdo", "ogres", "phase"], 3),
    ),
    game: (
        [
            "1. 13 + 10: (23, 9, 4)\n2. 7 + 7: (14, 9, 4)\n",
            "2. 10 - 4: (13, 9, 6)\n- 13 - 9: (6, 4) 10, 2, 24 = 6 * 4 -> found it!\n",
        ],
        ("(10 - 4) * (13 - 9)", 2),
    ),
}


def trained_reply(folder):
    """What a tiny model, made by `aot-chain train` on `counting`, writes for one request."""
    method = AoTRunnable(
        counting, f"embedded:{folder}", checked=False, budget=Budget(output_tokens=40)
    )
    message = method.invoke({"goal": 6, "note": "Be quick.\nNo halves."})
    return {"text": message.text, "prompt_tokens": message.usage_metadata["input_tokens"]}


if __name__ == "__main__":
    for use, (replies, expected) in USES.items():
        path = Path(sys.argv[1], f"{use.__name__}.jsonl")
        assert use(record(ScriptedChatModel(replies), path)) == expected, use
