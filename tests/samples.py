"""Problems and replies that several test modules use."""

from pydantic import BaseModel

from aot_chain import AoTRunnable, Task
from aot_chain.testing import ScriptedChatModel

GAME = "4 9 10 13"
DEAD = "1. 13 + 10: (23, 9, 4)\n- 23 + 9: (32, 4) 36, 28, 128, 8\n"
FIRST = "2. 10 - 4: (13, 9, 6)\n"
FIND = "- 13 - 9: (6, 4) 10, 2, 24 = 6 * 4 -> found it!\n"
WIN = FIRST + FIND
ANSWER = "answer: (10 - 4) * (13 - 9) = 24"

ROWS = ["stump", "color", "outdo", "ogres", "phase"]
ACROSS = ["Tree remains", "Red, say", "Surpass", "Fairy-tale giants", "Stage"]
DOWN = ["Ice-cream helping", "Hard to chew", "Extreme", "Manners", "Not verse"]
CLUES = ACROSS + DOWN
NAMES = [f"{way}{n}" for way in "hv" for n in range(1, 6)]
WORDS = dict(zip(NAMES, ROWS + ["".join(c) for c in zip(*ROWS, strict=True)], strict=True))
PROPOSALS = "h1: trunk, stump, root\nh2: color, shade\nv1: scoop, cone\nv2: tough, stale"
GRID = "answer:\n" + "\n".join(" ".join(row) for row in ROWS)


def placing(*names):
    return "".join(f"Place {name}: {WORDS[name]}\n" for name in names)


REST = placing("h3", "h4", "h5", "v3", "v4", "v5")

SENTENCES = ["The kettle sang.", "Nobody came."]
PASSAGE = "Rain fell. The kettle sang.\n\nShe waited. Nobody came."
PLANS = "".join(f"Plan {n}:\nIdea {n}.\n\n" for n in range(1, 6)) + "Choice:\nThe best plan is 2\n"
ESSAY = f"{PLANS}Passage:\nA. The kettle sang.\n\nB. Nobody came.\nFinal passage:\n{PASSAGE}"


class Family(BaseModel):
    name: str
    days: int = 3


class Dinner(BaseModel):
    dish: str


def no_repeats(steps, request):
    if steps[-1] in steps[:-1]:
        return f"{steps[-1].dish} was served already"
    return "nobody likes liver" if steps[-1].dish == "liver" else None


def all_days(steps, request):
    return len(steps) == request.days


def dinners(**changes):
    settings = {"input": Family, "step": Dinner, "check": no_repeats, "done": all_days}
    return Task("Plan the dinners.", **settings | changes)


def menu(*dishes, start=1):
    return "".join(f'{n}. {{"dish": "{dish}"}}\n' for n, dish in enumerate(dishes, start))


FAMILY = {"name": "Ash"}
MENU = menu("soup", "pie", "rice")

# Each task with a problem, a reply that answers it, and the status that this earns.
CASES = {
    "game24": (GAME, WIN + ANSWER, "solved"),
    "crossword": (CLUES, GRID, "unverified"),
    "creative_writing": (SENTENCES, f"Passage:\n{PASSAGE}", "unverified"),
    "qa": ("What is 6 times 7?", "Answer: 42", "unverified"),
    "coin_change": ({"coins": [2], "amount": 2}, "best[1] = inf\nbest[2] = 1\nanswer: 1", "solved"),
    "edit_distance": (
        {"source": "a", "target": "b"},
        "row 0: 0 1\nrow 1: 1 1\nanswer: 1",
        "solved",
    ),
}


def listed(*steps, start=1):
    return "".join(f"{n}. {step}\n" for n, step in enumerate(steps, start))


def scripted(task, *replies, **settings):
    return AoTRunnable(task, ScriptedChatModel(list(replies)), **settings)


def told(method, call):
    """The last thing that a scripted model was told in one of its calls."""
    return [message.text for message in method.llm.requests[call] if message.type == "human"][-1]
