"""`record` and `replay`, including recordings that were made before our prompts were reworded."""

import json
import random
import time
from pathlib import Path
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from aot_chain import (
    Accept,
    AoTOutputParser,
    AoTRunnable,
    CoTRunnable,
    Refuse,
    SelfConsistencyRunnable,
    Task,
    with_checked_output,
)
from aot_chain.testing import ScriptedChatModel, record, replay
from tests.project import released_program
from tests.samples import ANSWER, DEAD, FAMILY, GAME, MENU, WIN, Dinner, dinners, menu
from tests.server import error

STORED = Path(__file__).parent / "stored"


def reword(path):
    """Edit a recording as if every prompt had changed since it was recorded."""
    records = [json.loads(line) | {"key": "other"} for line in path.read_text().splitlines()]
    path.write_text("".join(json.dumps(entry) + "\n" for entry in records))


@pytest.mark.filterwarnings("error:.*recorded order")
def test_calls_are_found_by_task_method_and_problem(run, tmp_path):
    def uses(llm):
        return [
            (AoTRunnable(dinners(), llm), FAMILY),
            (AoTRunnable(dinners(), llm), FAMILY | {"days": 1}),
            (AoTRunnable(dinners(), llm, shots=1), FAMILY),
            (CoTRunnable(dinners(), llm), FAMILY),
            (CoTRunnable(Task("Another job.", step=Dinner, input=dinners().input), llm), FAMILY),
        ]

    replies = [
        menu("soup"),
        menu("pie", "dal", start=2),
        menu("cod"),
        MENU,
        menu(*"abc"),
        menu("d"),
    ]
    llm = record(ScriptedChatModel(replies), path := tmp_path / "calls.jsonl")
    live = [run(*use) for use in uses(llm)]
    reword(path)
    assert [run(*use) for use in reversed(uses(replay(path)))] == live[::-1]


def test_a_retried_call_keeps_its_number(server, run, tmp_path):
    server.script(error(503, "busy", retry_after="0"), DEAD, error(503, "", retry_after="0"), WIN)
    live = run(AoTRunnable("game24", record("openai:m", tmp_path / "calls")), GAME)
    reword(tmp_path / "calls")
    assert run(AoTRunnable("game24", replay(tmp_path / "calls")), GAME).text == live.text


def test_concurrent_calls_each_replay_their_own_reply(run, tmp_path):
    def reply(messages):
        time.sleep(random.random() / 50)
        return f"{random.random()}\n{ANSWER}"

    live = run(
        SelfConsistencyRunnable(
            "game24", record(ScriptedChatModel(reply), tmp_path / "c"), samples=16
        ),
        GAME,
    )
    assert run(SelfConsistencyRunnable("game24", replay(tmp_path / "c"), samples=16), GAME) == live


@pytest.mark.parametrize("use", released_program.USES, ids=lambda use: use.__name__)
def test_a_version_1_recording_with_other_prompts_replays_in_recorded_order(use, tmp_path):
    path = tmp_path / "calls.jsonl"
    path.write_bytes((STORED / "1" / "program" / f"{use.__name__}.jsonl").read_bytes())
    reword(path)
    llm = replay(path)
    with pytest.warns(UserWarning, match="recorded order"):
        assert use(llm) == use(llm) == released_program.USES[use][1]


def test_recording_onto_a_version_1_file_sends_missing_calls_to_the_model(run, tmp_path):
    (tmp_path / "calls").write_bytes((STORED / "1" / "calls.jsonl").read_bytes())
    llm = record(ScriptedChatModel("answer: 1 * 2 * 3 * 4"), tmp_path / "calls")
    assert run(AoTRunnable("game24", llm), "1 2 3 4").status == "solved"


class Ask(BaseModel):
    user: str = Field(exclude=True)


@pytest.mark.parametrize(
    "tell", [lambda state, text: Accept(state, text), lambda _, text: Refuse(text)]
)
def test_a_reply_that_depends_on_one_users_data_is_never_replayed_for_another(run, tmp_path, tell):
    class Account:
        def start(self, request):
            return request.user

        def apply(self, user, step):
            return tell(user, f"the account of {user}") if step == "look" else Accept(None)

        def done(self, user):
            return user is None

    def model(messages):
        user = messages[-1].text.partition("account of ")[2][:3]
        return f"1. mail {user}" if user else "1. look"

    task = Task("Plan.", step=str, input=Ask, rules=Account())
    path = tmp_path / "calls"
    for user in ("ann", "bob"):
        llm = record(ScriptedChatModel(model), path)
        assert run(AoTRunnable(task, llm), {"user": user}).answer == [f"mail {user}"]
    reword(path)
    assert run(AoTRunnable(task, replay(path)), {"user": "bob"}).answer == ["mail bob"]
    with pytest.raises(LookupError):
        run(AoTRunnable(task, replay(path)), {"user": "cat"})


@pytest.mark.parametrize("version", ["2", "3"])
def test_a_checked_outputs_recording_replays(version):
    class Plan(BaseModel):
        title: str
        dishes: list[str]

    def check(dishes, request):
        return "that was served already" if dishes[-1] in dishes[:-1] else None

    llm = replay(STORED / version / "checked_output.jsonl")
    chain = with_checked_output(llm, Plan, check=check, done=lambda dishes, _: len(dishes) == 3)
    assert chain.invoke("Three dinners") == Plan(title="Cold", dishes=["soup", "pie", "dal"])


class Stay(BaseModel):
    city: str
    hotel: str


def replayed_plan(name, step, check, length):
    task = Task("Plan.", step=step, check=check, done=lambda steps, _: len(steps) == length)
    method = AoTRunnable(task, replay(STORED / "2" / f"{name}.jsonl"), resume="steps")
    return (method | AoTOutputParser()).invoke("go").answer


def test_steps_that_were_recorded_after_another_prefill_give_their_answer():
    listed = Literal["soup", "pie", "dal"]
    assert replayed_plan("listed_steps", listed, lambda *_: None, 2) == ["pie", "dal"]

    def check(steps, request):
        return "no" if steps[-1] == "tea" else None

    assert replayed_plan("text_steps", str, check, 2) == ["pie", "rice"]


def test_a_recorded_completion_is_never_joined_to_another_prefix():
    """The reply "ener Stern" was recorded after "Gold", and we now ask what follows "Lu"."""

    def check(steps, request):
        return "Bern is full" if steps[-1].hotel == "Adler" else None

    with pytest.raises(LookupError, match="no longer makes"):
        replayed_plan("other_fork", Stay, check, 1)


class Names(BaseModel):
    names: list[str]


def lower_case(llm, passes=str.islower):
    checks = {"names[*]": lambda name, _: None if passes(name) else "use lower case"}
    return with_checked_output(llm, Names, checks=checks).invoke("go").names


@pytest.mark.parametrize("version", ["3", "5"])
def test_a_recorded_repair_replays(version):
    assert lower_case(replay(STORED / version / "repair.jsonl")) == ["ann", "bob"]


@pytest.mark.parametrize("name", ["removed", "rewritten"])
def test_a_repair_that_we_would_now_interpret_differently_is_not_replayed(name):
    with pytest.raises(LookupError, match="record it again"):
        lower_case(replay(STORED / "3" / f"{name}.jsonl"))


def test_an_answer_that_needed_a_further_call_is_not_replaced_by_an_earlier_one():
    with pytest.raises(LookupError, match="depends on call 2"):
        lower_case(replay(STORED / "3" / "repair.jsonl"), passes=bool)


def test_a_small_models_repair_replays_after_the_prompts_are_reworded(server, tmp_path):
    server.owner = "vllm"
    server.script('{"names": ["Ann", "Bob"]}', '{"fixed": "ann"}', '{"fixed": "bob"}')
    live = lower_case(record("openai:m", path := tmp_path / "calls.jsonl"))
    reword(path)
    assert lower_case(replay(path)) == live == ["ann", "bob"]
