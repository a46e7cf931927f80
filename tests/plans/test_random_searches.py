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
        "**{n}.** `{json}`",
        "{n}. {pretty}",
        "Step {n}:\n```json\n{pretty}\n```",
    ],
    "text": ['{n}. "{word}"', '**{n}.** "{word}"', "{n}.\n```\n{word}\n```"],
}
WORDS = [*"abcdefg", "bad", "<think>x</think>"]
PROSE = ["Hmm.", "", "That will not do, so back up.", "I apologise."]
THINKING = ["<think>\n{}\n</think>", "[THINK]{}[/THINK]", "<|channel|>analysis<|message|>{}<|end|>"]


def reference(replies, has_done):
    """Yield the plan that each reply ends on, or None if it ends on no acceptable plan.

    Each reply is a list of (number, word), together with whether the reply ended by itself.
    """
    plan = []
    for steps, ended in replies:
        refused, answer = None, None
        for number, word in steps:
            if has_done and len(plan) == GOAL < number:
                continue
            if (refused and number > refused) or number > len(plan) + 1:
                break
            refused = number if word == "bad" else None
            plan = plan[: number - 1] + ([] if refused else [word])
        else:
            is_over = len(plan) == GOAL if has_done else ended and steps
            answer = plan if is_over and not refused else None
        yield answer


def line(kind, number, word, rng):
    data = {"dish": word}
    fields = {"word": word, "json": json.dumps(data), "pretty": json.dumps(data, indent=1)}
    layouts = LAYOUTS[kind]
    return rng.choice(layouts).format(n=number, **fields)


class Model:
    """A random model that continues, backtracks, skips numbers, echoes, thinks and gets cut off."""

    def __init__(self, kind, rng):
        self.kind, self.rng, self.replies = kind, rng, []

    def steps(self):
        rng, earlier = self.rng, [step for steps, _ in self.replies for step in steps]
        steps = list(rng.choice(self.replies)[0]) if earlier and rng.random() < 0.4 else []
        number = (steps or earlier or [(0, "")])[-1][0] - (not steps and bool(earlier))
        for _ in range(rng.randint(0, 5)):
            candidates = [number + 1, rng.randint(1, number + 1), number + 2]
            number = rng.choices(candidates, [30, 9, 1])[0]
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

        # The search never cancels its last query, and it backtracks after two replies without
        # progress. `reference` models neither, so only the first two replies hold any steps.
        def two_replies(inputs, model=model):
            yield from model.stream(inputs) if len(model.replies) < 2 else [AIMessageChunk("Hmm.")]

        method = AoTRunnable(task, RunnableGenerator(two_replies), budget=Budget(queries=3))
        result = AoTOutputParser(strict=False).invoke(method.invoke("go"))
        if result.status == "failed":
            continue
        assert list(map(word, result.answer)) in reference(model.replies, has_done), model.replies
        assert AoTOutputParser(task, "go").parse(result.text).answer == result.answer, result.text
        accepted, resumed = accepted + 1, resumed + (result.queries > 1)
    assert accepted > 30 and resumed > 10
