"""Seeded property test: the answer is the model's last valid plan, or the result is `failed`."""

import json
from random import Random

import pytest
from langchain_core.messages import AIMessageChunk
from langchain_core.runnables import RunnableGenerator

from aot_chain import AoTOutputParser, AoTRunnable, Budget, Task

GOAL = 4
LAYOUTS = {
    "json": [
        "{n}. {json}",
        "{n}. Tuesday\n{json}",
        "{n}. Tuesday - {json}",
        "{n}. **Monday:** {json}",
        "**{n}.** `{json}` (good)",
        "{n}. {pretty}",
        "Step {n}:\n```json\n{pretty}\n```",
    ],
    "text": [
        "{n}. {word}",
        "**{n}.** `{word}`",
        "{n}.\n```\n{word}\n```",
        "Step {n}: Next:\n```sql\n{word}\n```",
    ],
}
WORDS = [*"abcdefg", "bad", "<think>x</think>"]
PROSE = ["Hmm.", "", "That will not do, so back up.", "I apologise."]
THINKING = ["<think>\n{}\n</think>", "[THINK]{}[/THINK]", "<|channel|>analysis<|message|>{}<|end|>"]


def reference(replies, has_done):
    """Replies are lists of (number, word), each with whether it ended by itself."""
    plan, plans_at_an_end = [], []
    for steps, ended in replies:
        refused = None
        for number, word in steps:
            if (refused and number > refused) or number > len(plan) + 1:
                break
            plan, refused = (
                (plan[: number - 1], number)
                if word == "bad"
                else ([*plan[: number - 1], word], None)
            )
            if has_done and len(plan) == GOAL:
                return plan
        else:
            plans_at_an_end.append(plan if ended and steps and not refused else None)
    return None if has_done or not plans_at_an_end else plans_at_an_end[-1]


def line(kind, number, word, rng):
    data = {"dish": word}
    fields = {"word": word, "json": json.dumps(data), "pretty": json.dumps(data, indent=1)}
    layouts = LAYOUTS[kind][: 2 if kind == "text" and "<" in word else None]
    return rng.choice(layouts).format(n=number, **fields)


class Model:
    """Goes on, backtracks, skips a number, echoes an earlier reply, thinks, and gets cut off."""

    def __init__(self, kind, rng):
        self.kind, self.rng, self.replies = kind, rng, []

    def steps(self):
        rng, earlier = self.rng, [step for steps, _ in self.replies for step in steps]
        steps = list(rng.choice(self.replies)[0]) if earlier and rng.random() < 0.4 else []
        number = (steps or earlier or [(0, "")])[-1][0] - (not steps and bool(earlier))
        for _ in range(rng.randint(0, 5)):
            number = rng.choices([number + 1, rng.randint(1, number + 1), number + 2], [30, 9, 1])[
                0
            ]
            steps.append((number, rng.choice(WORDS)))
        return steps

    def stream(self, inputs):
        list(inputs)
        rng, steps, is_cut = self.rng, self.steps(), self.rng.random() < 0.2
        draft = "\n".join(line(self.kind, n, "draft", rng) for n in range(1, GOAL + 1))
        text = rng.choice(THINKING).format(draft) if rng.random() < 0.2 else ""
        for step in steps:
            text += (
                line(self.kind, *step, rng) + "\n" + rng.choice(["", "", rng.choice(PROSE) + "\n"])
            )
        if is_cut:
            text += line(self.kind, 1, "half", rng)[:-2].split("\n")[0]
        self.replies.append((steps, not is_cut))
        while text:
            size = rng.choice((1, 7, 200))
            yield AIMessageChunk(text[:size])
            text = text[size:]
        yield AIMessageChunk(
            "", response_metadata={"finish_reason": "length" if is_cut else "stop"}
        )


@pytest.mark.parametrize("has_done", [True, False])
@pytest.mark.parametrize("kind", LAYOUTS)
def test_the_answer_is_the_models_last_valid_plan(kind, has_done):
    def word(step):
        return step if kind == "text" else step["dish"]

    task = Task(
        "Plan.",
        step=str if kind == "text" else {"type": "object"},
        check=lambda steps, _: "no" if word(steps[-1]) == "bad" else None,
        done=(lambda steps, _: len(steps) == GOAL) if has_done else None,
    )
    rng, accepted, resumed = Random(f"{kind} {has_done}"), 0, 0
    for _ in range(300):
        model = Model(kind, rng)

        # The last query is never broken off, and the engine steps back after two idle replies.
        # The reference knows of neither, so the model falls silent before they come.
        def two_replies(inputs, model=model):
            yield from model.stream(inputs) if len(model.replies) < 2 else [AIMessageChunk("")]

        method = AoTRunnable(task, RunnableGenerator(two_replies), budget=Budget(queries=3))
        result = AoTOutputParser(strict=False).invoke(method.invoke("go"))
        expected = reference(model.replies, has_done)
        if result.status == "failed":
            # A line of text is not known to be whole where its reply breaks off below it.
            may_be_lost = kind == "text" and not all(ended for _, ended in model.replies)
            assert may_be_lost or not (has_done and expected), model.replies
            continue
        assert list(map(word, result.answer)) == expected, model.replies
        assert AoTOutputParser(task, "go").parse(result.text).answer == result.answer, result.text
        accepted, resumed = accepted + 1, resumed + (result.queries > 1)
    assert accepted > 30 and resumed > 10
