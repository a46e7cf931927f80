"""An answer is what the model wrote: a layout is read or refused, and no step is changed."""

import re
from dataclasses import dataclass
from datetime import date
from enum import Enum
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter
from typing_extensions import TypedDict

from aot_chain import AoTOutputParser, AoTRunnable, Budget, CoTRunnable, Task
from aot_chain.testing import ScriptedChatModel
from tests.samples import FAMILY, MENU, dinners, listed, menu, scripted, told
from tests.server import Reply

SOUP, PIE = '{"dish": "soup"}', '{"dish": "pie"}'
OPEN = dinners(done=None)
TEXT = Task("Write.", step=str)
both_ways = pytest.mark.parametrize("kind", [AoTRunnable, CoTRunnable])


def answer(task, reply, kind=AoTRunnable, problem="go", parser_task=None):
    """Return the answer that one reply gives, or None if the reply is not accepted."""
    method = kind(task, ScriptedChatModel(reply), budget=Budget(queries=1))
    result = AoTOutputParser(parser_task, strict=False).invoke(method.invoke(problem))
    return None if result.status == "failed" else result.answer


def dishes(reply, kind=AoTRunnable):
    steps = answer(OPEN, reply, kind, FAMILY)
    return steps and [step["dish"] for step in steps]


@both_ways
@pytest.mark.parametrize(
    "second",
    [
        f"**2.** {PIE}",
        f"2) `{PIE}`",
        f"(2) {PIE}",
        f"### Step 2:\n```json\n{PIE}\n```",
        f"Step 2\n{PIE}",
        f"STEP 2 - {PIE}",
        f"- 2. {PIE}\r\n",
        '2. {\n  "dish":\n\n    "pie"\n}',
        '2.\n```\n{\n  "dish": "pie"\n}\n```\nEnjoy!',
        f"2. ```json\n{PIE}\n```",
        f"2. First, a thought.\n2. {PIE}",
        f"2. {PIE}\nIn all: [{SOUP}, {PIE}]",
    ],
)
def test_layouts_of_a_json_step(kind, second):
    assert dishes(f"1. {SOUP}\n{second}", kind) == ["soup", "pie"]


@both_ways
@pytest.mark.parametrize(
    "rest",
    [
        "2. Tuesday: pie",
        f"2. Never: {PIE}",
        f"2. I must not serve {PIE} here.",
        f"2. {PIE} - no, wait",
        f"2. Not this one:\n```json\n{PIE}\n```",
        f"2. {PIE}\nOr rather:\n1. tart\n2. stew",
        f"2. {PIE}\nWeek 2:\n1. {PIE}",
        f"1. {PIE}",
        "2. {'dish': 'pie'}",
        '2. {"dish": "pie"',
        '2. {\n"dish": "pie",\n}',
        f"2. {PIE} 3. {SOUP}",
        f"2. {PIE}, {SOUP}",
        '2. {"dish": "pie", "dish": "tart"}',
        PIE,
        f"- Tuesday: {PIE}",
        f"2. Tuesday\n{PIE}\n{SOUP}",
        "No, wait.\n1. Monday: pie",
        f"No, wait.\n1. Monday: tart\n2. {PIE}",
        f"3. {PIE}",
    ],
)
def test_what_looks_like_a_step_and_cannot_be_read_is_refused(kind, rest):
    assert dishes(f"1. {SOUP}\n{rest}", kind) is None


@both_ways
@pytest.mark.parametrize(
    ("reply", "steps"),
    [
        (
            "1. SELECT *  FROM `t`\n**2.** 2 ** 3\n3. `a`\n**4. b**",
            ["SELECT *  FROM `t`", "2 ** 3", "a", "b"],
        ),
        ("1.\n```py\ndef f():\n\n    2. + 3\n```\n2. b", ["def f():\n\n    2. + 3", "b"]),
        ("1.\n\n   ```sql\n   A\n     B\n   ```\n2. if x:", ["A\n  B", "if x:"]),
        ("1. def f():\n       if x:\n\n           y", ["def f():\n    if x:\n\n        y"]),
        ('Sure:\n1. "a \\"b\\"\\nc"\nThen:\n2. "d"\nEnjoy!', ['a "b"\nc', "d"]),
        ("1. a\n2. b\nDone. I will not serve liver.", ["a", "b"]),
        ('1. "a" is too dear', None),
        ("Sure:\n1. a", None),
        ("1. a\n\nTell me that first.", None),
        ("1. Make it\n```\nA\n```", None),
        (
            "1. ````\n```\nImpossible: no\n[Checker] x\n<think>\n```\n````",
            ["```\nImpossible: no\n[Checker] x\n<think>\n```"],
        ),
        ("```\n1. a\n2. b\n```", ["a", "b"]),
        ("1. a\n   1. in detail\n   2. more\n2. b", None),
        ("1. strip <think> and </think> from it", ["strip <think> and </think> from it"]),
        ("1. a\n2.\n```\nhalf", None),
        ("1. a\n2.", None),
    ],
)
def test_layouts_of_a_text_step(kind, reply, steps):
    assert answer(TEXT, reply, kind) == steps


@both_ways
@pytest.mark.parametrize(
    "code",
    [
        "sub('<think>.*</think>', '')",
        "split('</think>')",
        "[THINK] <|channel|>final<|message|> <|end|>",
    ],
)
@pytest.mark.parametrize("layout", ['1. {{"dish": "{}"}}', '1. {{\n"dish": "{}"\n}}'])
def test_a_step_may_contain_a_thinking_tag(kind, code, layout):
    assert dishes(layout.format(code), kind) == [code]


@both_ways
@pytest.mark.parametrize(
    ("opening", "closing", "end"),
    [
        ("<think>", "</think>", ""),
        ("\n <Thinking>\n", "</Thinking>\n\n", ""),
        ("[THINK]", "[/THINK]", ""),
        ("◁think▷", "◁/think▷", ""),
        ("<reasoning>", "</reasoning>", ""),
        (
            "<|channel|>analysis<|message|>",
            "<|end|><|start|>assistant<|channel|>final<|message|>",
            "<|return|>",
        ),
        ("analysisWe try.\n", "assistantfinal", ""),
        ("<|START_THINKING|>", "<|END_THINKING|><|START_RESPONSE|>", "<|END_RESPONSE|>"),
        ("<|channel|>final<|message|><think>", "</think>", ""),
        ("", "</think>\n", ""),
        ("Let me see.\n", "That is it.</mm:think>", ""),
        ("<inner_voice>\n", "</inner_voice>\n\n", ""),
        ("[SCRATCH] ", "[/SCRATCH]", ""),
        ("<|begin_of_musing|>", "<|end_of_musing|>\n", ""),
    ],
)
def test_a_thinking_block_at_the_start_of_a_reply_is_ignored(kind, opening, closing, end):
    task = Task("Write.", step=str, check=lambda *_: None, done=lambda steps, _: len(steps) == 2)
    assert answer(task, f"{opening}1. draft\n2. draft\n{closing}1. a\n2. b{end}", kind) == [
        "a",
        "b",
    ]


@pytest.mark.parametrize("reply", ["", "I apologise for the mistake.", menu("soup") + "Sorry."])
@pytest.mark.parametrize("first", [menu("soup", "liver"), menu("soup", "liver", "rice") + "Done."])
def test_a_refused_step_must_be_repaired_before_the_plan_can_end(run, first, reply):
    assert run(scripted(OPEN, first, reply), FAMILY).status == "failed"


@pytest.mark.parametrize("ending", [{"finish": "length"}, {"then": "drop"}])
def test_an_apology_does_not_end_a_plan_that_was_cut(server, run, ending):
    server.script(Reply(menu("soup") + '2. {"di', **ending), "Sorry.", menu("pie", start=2))
    assert len(run(AoTRunnable(OPEN, "openai:m"), FAMILY).answer) == 2


def test_the_model_may_end_the_plan_without_the_refused_step(run):
    method = scripted(OPEN, menu("soup", "liver"), "Done.")
    result = run(method, FAMILY)
    assert (result.status, result.answer) == ("unverified", [{"dish": "soup"}])
    assert '"Done"' in told(method, 1) and "liver" in result.repairs[0].line


def test_repairing_one_step_does_not_lose_the_steps_after_it(run):
    replies = menu("soup", "liver", "rice"), menu("pie", start=2), menu("rice", start=3)
    assert run(scripted(OPEN, *replies), FAMILY).text == MENU


def test_returning_to_an_abandoned_branch_is_not_taken_for_an_echo(run):
    first = menu(*"abc") + menu(*"xyz", "liver", "q")
    result = run(scripted(dinners(), first, menu(*"abcd")), FAMILY | {"days": 4})
    assert [step["dish"] for step in result.answer] == [*"abcd"]
    assert AoTOutputParser(dinners(), result.problem).parse(result.text).answer[0].dish == "a"


def test_an_echo_is_not_kept_twice(run):
    result = run(scripted(dinners(), "Well:\n" + menu("soup", "liver"), "Well:\n" + MENU), FAMILY)
    assert result.text == "Well:\n" + MENU


class Move(BaseModel):
    kind: Literal["move"]
    to: str
    speed: int


class Wait(BaseModel):
    kind: Literal["wait"]


class Point(TypedDict):
    x: int


@dataclass
class Visit:
    on: date


class Colour(Enum):
    RED = "red"


@pytest.mark.parametrize(
    ("step", "text", "value"),
    [
        (Move | Wait, '{"kind": "wait"}', Wait(kind="wait")),
        (
            Annotated[Move | Wait, Field(discriminator="kind")],
            '\n{"kind": "wait"}',
            Wait(kind="wait"),
        ),
        (Point, '{"x": 1}', {"x": 1}),
        (Visit, '{"on": "2030-01-02"}', Visit(date(2030, 1, 2))),
        (Colour, '"red"', Colour.RED),
        (tuple[int, str], '[1,\n"a"]', (1, "a")),
        (int, "`7`", 7),
        (Point | None, "null", None),
        ({"anyOf": [{"type": "object"}, {"type": "integer"}]}, '{"a": 1}', {"a": 1}),
    ],
)
def test_each_step_type_is_parsed_to_its_python_value(step, text, value):
    seen = []
    task = Task("Go.", step=step, check=lambda steps, _: seen.append(steps[-1]))
    assert answer(task, f"1. {text}", parser_task=task) == [value] == seen


class Trip(BaseModel):
    legs: list[Wait | Move]


@pytest.mark.parametrize("as_schema", [False, True])
@pytest.mark.parametrize(
    ("step", "text"),
    [
        (Wait | Move, '{"kind": "move"}'),
        (Wait | Move, '{"kind": "move", "speed": 1}'),
        (Annotated[Wait | Move, Field(discriminator="kind")], '{"kind": "move", "speed": 1}'),
        (Trip, '{"legs": [{"kind": "move", "speed": 1}]}'),
    ],
)
def test_the_reason_for_a_union_step_names_the_missing_field_of_its_own_variant(
    run, step, text, as_schema
):
    task = Task("Go.", step=TypeAdapter(step).json_schema() if as_schema else step)
    reason = run(scripted(task, listed(text), budget=Budget(queries=1)), "go").repairs[0].reason
    assert re.search(r"\bto\b.*required", reason) and "wait" not in reason


class Strict(BaseModel):
    model_config = ConfigDict(strict=True)
    colour: Colour
    on: date


@pytest.mark.parametrize(
    "request_",
    [
        {"colour": "red", "on": "2030-01-02"},
        '{"colour": "red", "on": "2030-01-02"}',
        {"colour": Colour.RED, "on": date(2030, 1, 2)},
    ],
)
def test_a_strict_input_is_read_from_json(request_):
    task = Task("Go.", step=str, input=Strict, check=lambda _, r: r.colour.name != "RED" or None)
    assert answer(task, "1. a", problem=request_) == ["a"]


@both_ways
@pytest.mark.parametrize(
    ("reply", "steps"),
    [
        ("1. Add it\n```sql\nA\n```\n2. Fill it\n```sql\nB\n```", None),
        ("1. a\n2. DELETE FROM t\n   WHERE id = 3;\n", ["a", "DELETE FROM t\nWHERE id = 3;"]),
        ("1. a\n2. DELETE FROM t\nWHERE id = 3;", None),
        ("1. a\n   - as a detail\n2. b", None),
        ('1. "a"\n   This is why.\n2. "b"', ["a", "b"]),
        ('1. "a"\nThat is wrong. Instead:\n   1. "x"\n2. "y"', ["x", "y"]),
        ("1. a\nNotes:\n1. Back up first.\n\nNow on.\n2. b", None),
        ("1. ls\n```\na.txt\n```\n2. rm a.txt", None),
        ("1.\n```\nA\n```\n```\nB\n```\n2. b", None),
    ],
)
def test_a_text_step_is_read_whole_or_refused_and_never_cut_to_its_first_line(kind, reply, steps):
    task = Task("Write.", step=str, check=lambda *_: None, done=lambda steps, _: len(steps) == 2)
    assert answer(task, reply, kind) == steps


@both_ways
@pytest.mark.parametrize(
    "aside",
    [
        "I leave out </think> and <think> marks.",
        "The tag is <think>",
        'Total: {"cost": 12}',
        f"I chose {SOUP} because it is cheap.",
        '<think>Maybe\n2. {"dish": "draft"}\nno</think>',
        'Okay. <think>\n2. {"dish": "draft"}\n</think>',
    ],
)
def test_thinking_aloud_is_not_taken_for_a_step(kind, aside):
    assert dishes(f"1. {SOUP}\n{aside}\n2. {PIE}\n{aside}", kind) == ["soup", "pie"]


@both_ways
@pytest.mark.parametrize(
    ("step", "reply", "steps"),
    [
        (dict, f'1. Monday\nWe had {{"x": 1}} yesterday, so instead:\n{SOUP}', None),
        (dict, f'1. Monday: {{main: "steak", side: {SOUP}}}', None),
        (dict, f"1. Monday\n{SOUP}\n{PIE}\n2. Tuesday\n{SOUP}", None),
        (dict, f"1. {SOUP}\n1b. {PIE}\n2. {SOUP}", None),
        (int, "1. 3\n2. Total so far: 3\n2. 4", [3, 4]),
        (list[int], "1. [1, 2], [3, 4]", None),
    ],
)
def test_no_other_value_is_taken_for_the_step(kind, step, reply, steps):
    assert answer(Task("Go.", step=step), reply, kind) == steps
