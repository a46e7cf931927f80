"""An answer is never guessed: we return the plan that the model offered, ask again, or fail."""

import json
from collections import Counter
from random import Random

import pytest
from langchain_core.messages import AIMessageChunk
from langchain_core.runnables import RunnableGenerator
from pydantic import BaseModel

from aot_chain import (
    AoTOutputParser,
    AoTRunnable,
    Budget,
    CoTRunnable,
    Task,
    Unsolved,
    with_checked_output,
)
from aot_chain.testing import ScriptedChatModel
from tests.samples import FAMILY, MENU, dinners, listed, menu, scripted, told
from tests.server import Reply

RIGHT = ["soup", "DELETE FROM users\nWHERE id = 7;", "if x:\n    y()"]
TAGS = [
    ("<think>", "</think>"),
    ("", "</think>"),
    ("<musing>", "</musing>"),
    ("[NOTES]", "[/NOTES]"),
]


def accept(steps, request):
    return None


def written(kind, steps):
    if kind == "bare":
        return listed(*(step.replace("\n", "\n   ") for step in steps))
    return listed(*(json.dumps({"text": step} if kind == "json" else step) for step in steps))


def wrapped(kind, rng):
    """Return a reply with the right plan, and perhaps prose, drafts or other lists around it."""
    other = rng.choice([["onions"], ["How many?", "Any allergies?", "Which day?"], [*"wxyz"]])
    decoy = written(rng.choice([kind, "bare"]), other)
    opening, closing = rng.choice(TAGS)
    before = [
        "",
        "Here is the plan:\n",
        f"Let me think.\n{decoy}\nThe plan:\n",
        f"{opening}\nA draft:\n{decoy}Hmm, no.\n{closing}\n",
        f"1. I must not write {json.dumps({'text': 'liver'})} here.\n",
        "I leave out any <think> or </think> mark.\n",
    ]
    after = ["", "Done. I will not serve liver.", "\nEnjoy!", f"\nShopping list:\n{listed(*other)}"]
    return rng.choice(before) + written(kind, RIGHT) + rng.choice(after)


def streaming(text, is_cut, rng, calls):
    """Return a model that first replies with `text`, and later with its `plan` attribute."""

    def stream(inputs):
        calls.append(list(inputs))
        rest = text if len(calls) == 1 else stream.plan
        while rest:
            size = rng.choice((1, 7, 200))
            yield AIMessageChunk(rest[:size])
            rest = rest[size:]
        ending = "length" if is_cut and len(calls) == 1 else "stop"
        yield AIMessageChunk("", response_metadata={"finish_reason": ending})

    return stream


@pytest.mark.parametrize("has_done", [True, False])
@pytest.mark.parametrize("kind", ["bare", "quoted", "json"])
def test_only_the_right_plan_is_accepted_among_prose_drafts_and_truncation(kind, has_done):
    step = {"type": "object", "required": ["text"]} if kind == "json" else str
    done = (lambda steps, _: len(steps) == 3) if has_done else None
    task, rng = Task("Plan.", step=step, check=accept, done=done), Random(f"{kind} {has_done}")
    outcomes = Counter()
    for _ in range(250):
        text, is_cut = wrapped(kind, rng), rng.random() < 0.4
        text = text[: rng.randrange(len(text))] if is_cut else text
        stream = streaming(text, is_cut, rng, [])
        stream.plan = written("json" if kind == "json" else "quoted", RIGHT)
        kind_of_method = rng.choice([AoTRunnable, AoTRunnable, CoTRunnable])
        method = kind_of_method(task, RunnableGenerator(stream), budget=Budget(queries=2))
        result = AoTOutputParser(strict=False).invoke(method.invoke("go"))
        outcomes[result.status != "failed" and result.queries] += 1
        if result.status != "failed":
            assert [s["text"] if kind == "json" else s for s in result.answer] == RIGHT, text
            assert AoTOutputParser(task, "go").parse(result.text).answer == result.answer, text
    assert outcomes[1] > 10 and outcomes[2] > 10


TWO = Task("Plan.", step=str, check=accept, done=lambda steps, _: len(steps) == 2)


@pytest.mark.parametrize(
    "reply",
    [
        "I need more information:\n1. How many people?\n2. Any allergies?",
        "1. How many people?\n2. Any allergies?\n\nThen I can plan.",
        "Week 1:\n1. tart\n2. stew\nWeek 2:\n1. cod\n2. dal",
        '1. "tart"\n2. "stew"\nWeek 2:\n1. "cod"\n2. "dal"',
        "1. tart\n2. Drop the table\n```sql\nDROP TABLE old;\n```",
    ],
)
def test_a_reply_with_two_readings_is_asked_for_again(run, reply):
    assert run(scripted(TWO, reply), "go").status == "failed"
    result = run(scripted(TWO, reply, "1. soup\n2. pie"), "go")
    assert (result.answer, result.queries) == (["soup", "pie"], 2)
    assert AoTOutputParser(TWO, "go").parse(result.text).answer == result.answer


def test_bare_steps_that_continue_a_plan_are_accepted_beside_prose(run):
    result = run(scripted(TWO, "1. soup", "Sorry about that.\n2. pie\n\nEnjoy!"), "go")
    assert (result.answer, result.queries) == (["soup", "pie"], 2)


def test_a_later_list_does_not_replace_an_outputs_plan():
    class Plan(BaseModel):
        dishes: list[str]

    reply = "1. soup\n2. pie\n\nShopping list:\n1. onions"
    with pytest.raises(Unsolved):
        with_checked_output(ScriptedChatModel(reply), Plan, check=accept).invoke("go")


def test_a_complete_plan_may_be_taken_back(run):
    result = run(scripted(dinners(), MENU + "No, wait.\n" + menu("dal", start=3)), FAMILY)
    assert (result.answer[-1], result.queries) == ({"dish": "dal"}, 1)


def test_numbered_remarks_after_a_complete_plan_make_the_model_confirm_it(run):
    method = scripted(dinners(), MENU + "Why:\n1. It is cheap.", "Done")
    assert run(method, FAMILY).status == "solved" and '"Done"' in told(method, 1)


@pytest.mark.parametrize(("opening", "queries"), [("", 1), ("Let me think.\n", 2)])
def test_a_reply_that_runs_on_past_its_plan_is_cancelled(server, run, opening, queries):
    server.script(Reply(opening + MENU, then="endless"), "Done")
    result = run(AoTRunnable(dinners(), "openai:m"), FAMILY)
    assert (result.status, result.queries) == ("solved", queries) and run.wait(server.hung_up)


def test_a_text_step_that_may_have_been_cut_off_is_not_accepted(server, run):
    server.script(Reply("1. BEGIN\n2. DELETE FROM users\n", finish="length"), "2. x\n   WHERE y")
    assert run(AoTRunnable(TWO, "openai:m"), "go").answer == ["BEGIN", "x\nWHERE y"]


@pytest.mark.parametrize("checked", [True, False])
def test_a_short_answer_inside_thinking_is_not_the_answer(run, checked):
    method = scripted("qa", "Answer: 41\n</think>\nI do not know.\nSorry.", checked=checked)
    assert run(method, "What is 6 times 7?").status == "failed"


@pytest.mark.parametrize("said", [(False, "need 3"), ["day 2"], [], {"ok": False}, ValueError(), 1])
def test_done_must_return_true_false_or_what_is_lacking(run, said):
    with pytest.raises(TypeError, match="done must return"):
        run(scripted(dinners(done=lambda *_: said), MENU), FAMILY)


def test_accepted_planbench_replies_have_the_steps_that_the_data_set_lists(recorded):
    def words(step):
        return step.strip("() ").lower().split()

    task, outcomes = Task("Plan.", step=str, check=accept), Counter()
    for row in recorded("planbench"):
        llm = ScriptedChatModel([row["reply"]])
        message = AoTRunnable(task, llm, budget=Budget(queries=1)).invoke("go")
        result = AoTOutputParser(strict=False).invoke(message)
        if result.status == "failed":
            outcomes["another call"] += 1
        else:
            outcomes[list(map(words, result.answer)) == list(map(words, row["plan"]))] += 1
    print(outcomes)
    assert not outcomes[False] and sum(outcomes.values()) == 1100


@pytest.mark.parametrize(
    "reply",
    [
        '1. "x"\n2. "y"\nNo, too risky. </think>\nWhich order?',
        '1. "x"\n2. "y"\nA 5" pan.</think> which order?',
        'Sure.\n<notes>\n1. "x"\n2. "y"\n</notes>\nWhich order?',
        '<think>I end with `</think>`.\n1. "x"\n2. "y"\n</think>\nWhich order?',
        '1. "BEGIN"\n2. "DELETE FROM users"\n   WHERE id = 7;',
        '1. "a"\n   1. "x"\n   2. "y"',
        '1. "a"\n2. "b"\nDone.\nWhat I avoided:\n2. "liver"',
    ],
)
def test_a_plan_in_thinking_or_with_an_ambiguous_ending_is_refused(run, reply):
    assert run(scripted(TWO, reply, budget=Budget(queries=1)), "go").status == "failed"


@pytest.mark.parametrize(
    ("reply", "steps"),
    [
        ('<think>A 5" pan.</think>1. "a"\n2. "b"', ["a", "b"]),
        ('<plan>\n1. "a"\n2. "b"\n</plan>\nEnjoy!', ["a", "b"]),
        ('1. "x"\n2. "y"</think>1. "a"\n2. "b"', ["a", "b"]),
        ("1. if x:\n\ty\n2. Boil it\n   Then add salt.", ["if x:\n\ty", "Boil it\nThen add salt."]),
    ],
)
def test_an_unambiguous_plan_with_tags_or_indented_lines_is_accepted(run, reply, steps):
    assert run(scripted(TWO, reply, budget=Budget(queries=1)), "go").answer == steps


class Meal(BaseModel):
    day: int
    dish: str = "liver"


@pytest.mark.parametrize(
    "reply",
    [
        'Never {"day": 1, "dish": "tart"}',
        '{"day": 1, "dish": "tart"} would be wrong.',
        '{"day": 1, "dish": "tart"}\nCorrection: {"day": 2, "dish": "tart"}',
        '{"day": 1, "Dish": "soup"}',
        '{"day": 1, "meal": {"dish": "soup"}}',
    ],
)
def test_json_that_is_only_mentioned_or_has_misplaced_fields_is_asked_for_again(run, reply):
    replies = [reply, '{"day": 1, "dish": "soup"}']
    assert with_checked_output(ScriptedChatModel(replies), Meal).invoke("go").dish == "soup"
    task = Task("Plan.", step=Meal, check=accept, done=lambda *_: True)
    if "}\n" not in reply and "} " not in reply:  # A stream is cancelled where its step closes.
        assert run(scripted(task, *replies, resume="steps"), "go").answer[0]["dish"] == "soup"
