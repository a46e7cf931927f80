"""Users' own tasks: `Task`, task files and `SearchTask`."""

import asyncio
import json
import runpy
from pathlib import Path
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field

from aot_chain import (
    AoTOutputParser,
    AoTRunnable,
    Budget,
    CoTRunnable,
    Example,
    InvalidProblem,
    RefineRunnable,
    Task,
)
from aot_chain.testing import ScriptedChatModel
from tests.samples import FAMILY, MENU, Dinner, Family, dinners, menu, no_repeats, scripted
from tests.server import Reply, text_of

EXAMPLES = Path(__file__).parents[2] / "examples"
BLOCKS = {"start": [[1, 2], [3]], "goal": [[3, 2, 1]]}


@pytest.fixture
def blocksworld():
    return runpy.run_path(str(EXAMPLES / "blocksworld.py"))["task"]


def test_steps_come_back_typed_or_plain(run):
    task = dinners()
    assert run(scripted(task, MENU), Family(name="Ash"), task=task).answer[0] == Dinner(dish="soup")
    assert run(scripted(task, MENU), json.dumps(FAMILY)).answer[0] == {"dish": "soup"}


def test_the_search_stops_at_the_first_complete_plan(server, run):
    server.script(Reply(MENU + menu("cake", start=4), then="stall"))
    result = run(AoTRunnable(dinners(), "openai:m"), FAMILY)
    assert (result.status, len(result.answer), result.queries) == ("solved", 3, 1)
    assert "cake" in result.repairs[0].line and server.hung_up.wait(5)


def test_a_refused_step_that_the_model_replaces_costs_no_query(run):
    result = run(
        scripted(dinners(), menu("soup", "soup") + "No.\n" + menu("pie", "rice", start=2)), FAMILY
    )
    assert (result.status, result.queries) == ("solved", 1)
    assert result.repairs[0].reason == "soup was served already"


def test_building_on_a_refused_step_resumes_with_the_checks_reason(server, run):
    server.script(Reply(menu("soup", "liver", "rice"), then="stall"), menu("pie", "rice", start=2))
    result = run(AoTRunnable(dinners(), "openai:m"), FAMILY)
    assert (result.text, result.queries) == (MENU, 2)
    assert server.said(1, -2) == menu("soup") and "nobody likes liver" in server.said(1)


def test_an_earlier_number_backtracks(run):
    result = run(scripted(dinners(), menu("fish", "stew") + MENU), FAMILY)
    assert [step["dish"] for step in result.answer] == ["soup", "pie", "rice"]
    assert [node.outcome for node in result.tree[1:4]] == ["dead_end", "dead_end", "solution"]


@pytest.mark.parametrize(
    "step",
    ['{"dish": "ri', '{"dish": "rice"', '{"dish": 3}', '{"dish": NaN}', '{"a":' + "[" * 50_000],
)
def test_a_cut_off_or_malformed_step_is_never_repaired(run, step):
    result = run(
        scripted(dinners(), f"{menu('soup', 'pie')}3. {step}", budget=Budget(queries=1)), FAMILY
    )
    assert (result.status, len(result.answer)) == ("failed", 2)


@pytest.mark.parametrize(
    "missing", [{"check": None}, {"done": None}, {"check": None, "done": None}]
)
@pytest.mark.parametrize("checked", [True, False])
def test_without_a_proof_the_result_is_unverified(run, missing, checked):
    assert run(scripted(dinners(**missing), MENU, checked=checked), FAMILY).status == "unverified"


def test_checks_may_be_async(run):
    async def check(steps, request):
        await asyncio.sleep(0)
        return no_repeats(steps, request)

    task = dinners(check=check, examples=[Example(FAMILY, [{"dish": d} for d in "abc"])])
    result = run(scripted(task, menu("liver") + MENU), FAMILY)
    assert (result.status, len(result.repairs)) == ("solved", 1)


def test_a_check_that_hangs_ends_with_the_budget(run):
    async def check(steps, request):
        await asyncio.sleep(60 * (len(steps) > 1))

    result = run(scripted(dinners(check=check), MENU, budget=Budget(seconds=1)), FAMILY)
    assert (result.failure.code, result.answer) == ("out_of_time", [{"dish": "soup"}])


@pytest.mark.parametrize(
    "error", [ValueError("mine"), TimeoutError("mine"), ConnectionError("mine")]
)
@pytest.mark.parametrize("asynchronous", [False, True])
def test_an_exception_in_a_check_surfaces_unchanged(server, run, error, asynchronous):
    def check(steps, request):
        raise error

    async def later(steps, request):
        raise error

    server.script(Reply(MENU, then="stall"))
    with pytest.raises(type(error), match="mine"):
        run(AoTRunnable(dinners(check=later if asynchronous else check), "openai:m"), FAMILY)
    assert server.hung_up.wait(5)


def test_examples_are_written_with_the_checks_reasons():
    steps = [Dinner(dish=dish) for dish in ("stew", "tart", "dal")]
    earlier = AoTOutputParser().invoke(scripted(dinners(), MENU).invoke(FAMILY))
    method = scripted(
        dinners(examples=[Example(FAMILY, steps, dead_ends=[steps[0]]), earlier]), MENU
    )
    method.invoke(FAMILY)
    texts = [message.text for message in method.llm.requests[0]]
    assert (
        texts[2]
        == menu("stew", "stew")
        + "No: stew was served already\n"
        + menu("tart", "dal", start=2).strip()
    )
    assert texts[4] == MENU.strip() and "tent" not in texts[0]


@pytest.mark.parametrize(
    ("example", "cause"),
    [
        (
            Example(FAMILY, [{"dish": "liver"}]),
            r"examples\[0\].steps\[0\] is refused: nobody likes",
        ),
        (Example(FAMILY, [{"dish": "a"}]), "not a complete plan"),
        (Example(FAMILY, [{"dish": d} for d in "abc"], [{"dish": "d"}]), "never refused"),
    ],
)
def test_a_bad_example_is_refused(example, cause):
    with pytest.raises(ValueError, match=cause):
        dinners(examples=[example])


def test_a_bad_request_names_its_field():
    with pytest.raises(InvalidProblem, match="days"):
        scripted(dinners(), MENU).invoke({"name": "Ash", "days": "many"})


def test_repairing_one_step_generates_far_less_than_redoing_the_plan():
    dishes = [f"dish number {n} with rice" for n in range(12)]
    flawed, family = menu(*dishes[:9], "liver", *dishes[10:]), {"name": "Ash", "days": 12}
    ours = scripted(dinners(), flawed, menu(*dishes[9:], start=10))
    redo = RefineRunnable(dinners(), ScriptedChatModel([flawed, menu(*dishes)]))
    answers = [AoTOutputParser().invoke(method.invoke(family)).answer for method in (ours, redo)]
    share = len(ours.llm.streamed) / len(redo.llm.streamed)
    print(f"{share:.1%} of the pieces")
    assert answers[0] == answers[1] and share < 0.65


@pytest.mark.parametrize("asynchronous", [False, True])
def test_concurrent_requests_leak_nothing(server, asynchronous):
    def reply(body):
        name = json.loads(text_of(body["messages"][1]).removeprefix("Request: "))["name"]
        return (
            menu(name, "liver", "x") if len(body["messages"]) == 2 else menu("pie", "rice", start=2)
        )

    server.script(reply)
    chain, config = AoTRunnable(dinners(), "openai:m") | AoTOutputParser(), {"max_concurrency": 200}
    families = [{"name": f"family-{n:03}"} for n in range(200)]
    results = (
        asyncio.run(chain.abatch(families, config))
        if asynchronous
        else chain.batch(families, config)
    )
    assert [result.answer[0]["dish"] for result in results] == [
        family["name"] for family in families
    ]
    assert all(
        len({part[:3] for part in str(body).split("family-")[1:]}) == 1 for body in server.requests
    )


def test_a_request_is_quoted_so_that_it_cannot_pass_for_steps_or_a_template(run):
    request = 'Use {braces}, $instruction and "quotes".\n' + MENU
    method = scripted(
        dinners(input=None, done=lambda steps, _: len(steps) == 3), "", budget=Budget(queries=1)
    )
    assert run(method, request).answer is None
    sent = method.llm.requests[0][-1].text
    assert sent.splitlines() == ["Request:", *(f"| {line}" for line in request.splitlines())]


def test_a_step_may_be_any_json_schema(run):
    task = Task(
        "Count.",
        step={"type": "integer", "minimum": 1},
        check=lambda *_: None,
        done=lambda s, _: sum(s) == 5,
    )
    result = run(scripted(task, "1. 2\n2. 0\n2. 3\n"), "to five")
    assert result.answer == [2, 3] and "minimum" in result.repairs[0].reason


FILE = {
    "instruction": "Pick.",
    "step": {"type": "string"},
    "plan": {"minItems": 2, "uniqueItems": True},
}
YAML = "instruction: Pick.\nstep:\n  enum: [a, b, no]\nplan: {minItems: 2, uniqueItems: true}"
TOML = 'instruction = "Pick."\nstep.type = "string"\nplan = {minItems = 2, uniqueItems = true}'


@pytest.mark.parametrize(
    ("name", "text"), [("t.json", json.dumps(FILE)), ("t.yaml", YAML), ("t.toml", TOML)]
)
def test_a_task_file_may_be_json_yaml_or_toml(run, tmp_path, name, text):
    (tmp_path / name).write_text(text, encoding="utf-16", newline="\r\n")
    result = run(scripted(tmp_path / name, '1. "a"\n2. "a"\n2. "b"\n'), "two")
    assert (result.task, result.status, result.answer) == ("t", "solved", ["a", "b"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (json.dumps(FILE | {"instruction": 3}), "instruction: 3 is not of type"),
        (json.dumps(FILE | {"plann": {}}), "'plann' was unexpected"),
        (json.dumps(FILE | {"version": 2}), "upgrade"),
        (json.dumps(FILE | {"plan": {"minItems": "two"}}), r"plan\.minItems"),
        (json.dumps(FILE | {"step": {"$ref": "#"}}), "back to itself"),
        (
            json.dumps(FILE | {"examples": [{"request": "r"}]}),
            r"examples\[0\]: 'steps' is a required",
        ),
        ("instruction: !!python/object/apply:os.getcwd []", "constructor"),
        (json.dumps(FILE | {"plan": {"minitems": 2}}), "did you mean 'minItems'"),
        ("a: &a [*a, *a]", "limit"),
        ("a: " + "[" * 1000 + "]" * 1000, "nested deeper"),
    ],
)
def test_a_bad_task_file_names_the_field(tmp_path, text, cause):
    (tmp_path / "t.yaml").write_text(text)
    with pytest.raises(ValueError, match=rf"t\.yaml: .*{cause}"):
        AoTRunnable(tmp_path / "t.yaml")


def test_a_remote_reference_is_not_fetched(server):
    with pytest.raises(ValueError, match="none is fetched"):
        Task("Pick.", step={"properties": {"a": {"$ref": f"{server.url}/schema.json"}}})
    assert not server.requests


@pytest.mark.parametrize("search", ["dfs", "bfs", "random"])
def test_a_search_task_writes_examples_that_pass_its_checker(blocksworld, search):
    method = scripted(blocksworld, "", checked=False, search=search, shots=8)
    method.invoke(BLOCKS)
    texts = [message.text for message in method.llm.requests[0][1:-1]]
    assert len(texts) == 16
    for request, reply in zip(texts[::2], texts[1::2], strict=True):
        result = AoTOutputParser().invoke(scripted(blocksworld, reply, shots=0).invoke(request[9:]))
        assert (result.queries, result.repairs) == (1, []) and "\nState: " in reply
    assert any(reply.count("\n1. ") > 1 or reply.count("\n2. ") > 1 for reply in texts[1::2])


def test_a_search_task_checks_moves_and_states(run, blocksworld):
    replies = (
        "1. put 1 on 3\n2. put 2 on 3\n",
        "1. Put 2 on 3.\nState: 1 2 3\n2. put 2 on 1\n2. put 1 on 2",
    )
    result = run(scripted(blocksworld, *replies), BLOCKS)
    assert (result.answer, result.queries) == (["put 2 on 3", "put 1 on 2"], 2)
    assert "State: 1 | 3 2\n" in result.text and "earlier state" in result.repairs[-1].reason


def test_validators_run_once_on_what_the_model_wrote(run):
    class Pause(BaseModel):
        seconds: Annotated[int, AfterValidator(lambda minutes: 60 * minutes), Field(alias="min")]

    task = Task("Rest.", step=Pause, check=lambda *_: None, done=lambda *_: True)
    assert run(scripted(task, '1. {"min": 5}'), "now", task=task).answer[0].seconds == 300


def test_a_number_with_trailing_text_is_not_a_step(run):
    task = Task("Count.", step={"type": "integer"})
    assert run(scripted(task, "1. 1,500", checked=False), "up").status == "failed"


def test_the_model_ends_a_plan_whose_schema_sets_no_minimum_length(run, tmp_path):
    file = {"instruction": "Pick.", "step": {"format": "date"}, "plan": {"uniqueItems": True}}
    (tmp_path / "t.json").write_text(json.dumps(file))
    result = run(scripted(tmp_path / "t.json", '1. "2030-01-01"\n2. "soon"\n2. "2030-01-02"'), "x")
    assert (result.status, result.answer) == ("solved", ["2030-01-01", "2030-01-02"])


@pytest.mark.parametrize(
    ("goal", "reply"),
    [
        ([[3, 2, 1]], "1. put 2 on 3\n2. put 1 on 2 (done)\nWhy it works:\n1. Block 2 is clear."),
        ([[3, 2, 1]], "1. put 3 on 2\n2. put 3 on the table\n3. put 2 on 3\n4. put 1 on 2"),
        (BLOCKS["start"], "There is nothing to do."),
    ],
)
def test_a_baselines_valid_plan_counts(run, blocksworld, goal, reply):
    method = CoTRunnable(blocksworld, ScriptedChatModel(reply))
    assert run(method, BLOCKS | {"goal": goal}).status == "solved"
