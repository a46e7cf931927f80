"""Seeded: random schemas, documents, checks, misbehaving repairs and chunk boundaries."""

import json
import re
from contextlib import suppress
from itertools import count
from random import Random

import pytest
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from pydantic import BaseModel, create_model

from aot_chain import AoTOutputParser, Budget, Drop, Replace, Unsolved, with_checked_output
from aot_chain.testing import ScriptedChatModel

ODD = ["", "}]", '"', "\\", "\n1. x", "é😀", "</think>", "```"]


class Chopped(ScriptedChatModel):
    seed: int

    def _stream(self, messages, stop=None, run_manager=None, **kwargs):
        text, rng = "".join(chunk.text for chunk in super()._stream(messages)), Random(self.seed)
        while text:
            size = rng.choice([1, 1, 2, 7, 60])
            yield ChatGenerationChunk(message=AIMessageChunk(content=text[:size]))
            text = text[size:]


def draw_shape(rng, depth=0):
    kind = rng.choice(["text", "text", "number", "list", "object"][: 5 if depth < 3 else 3])
    if kind == "object" or not depth:
        return {f"f{n}": draw_shape(rng, depth + 1) for n in range(rng.randint(1, 3))}
    return [draw_shape(rng, depth + 1)] if kind == "list" else kind


def type_of(shape, ids):
    if isinstance(shape, dict):
        return create_model(
            f"M{next(ids)}", **{k: (type_of(v, ids), ...) for k, v in shape.items()}
        )
    return (
        list[type_of(shape[0], ids)]
        if isinstance(shape, list)
        else {"text": str, "number": int}[shape]
    )


def draw_value(shape, rng, ids, faults):
    if isinstance(shape, dict):
        return {key: draw_value(inner, rng, ids, faults) for key, inner in shape.items()}
    if isinstance(shape, list):
        return [draw_value(shape[0], rng, ids, faults) for _ in range(rng.randint(0, 3))]
    is_bad, name = rng.random() < faults, f"<{next(ids)}>"
    if shape == "number":
        return f"bad{name}" if is_bad else 10_000 + next(ids)
    return f"{'bad' if is_bad else 'ok'}{name}{rng.choice(ODD)}"


def nodes(data, at=()):
    """Every value in a document, with its location."""
    yield at, data
    if isinstance(data, dict | list):
        for key, inner in data.items() if isinstance(data, dict) else enumerate(data):
            yield from nodes(inner, (*at, key))


def leaves(data):
    return [value for _, value in nodes(data) if not isinstance(value, dict | list)]


def path_of(location):
    return "$" + "".join("[*]" if isinstance(key, int) else f".{key}" for key in location)


def plain(output):
    if isinstance(output, list):
        return list(map(plain, output))
    return output.model_dump(warnings=False) if isinstance(output, BaseModel) else output


def is_bad(value):
    return str(value).startswith("bad")


class Trial:
    """One random schema with its checks, and a model that repairs carelessly."""

    def __init__(self, seed):
        self.seed, self.rng, self.ids = seed, Random(seed), count()
        self.shape = draw_shape(self.rng)
        kind = type_of(self.shape, self.ids)
        self.schema = self.rng.choice([kind, kind.model_json_schema()])
        self.first = draw_value(self.shape, self.rng, self.ids, 0.25)
        self.written = [self.first]
        self.on_failure = self.rng.choice(["raise", "raise", "drop"])
        self.refused_parents = set()
        """The leaves that have been inside a list or an object when its own check refused it."""
        self.checks = {}
        for location, inner in nodes(self.shape):
            if inner == "text":
                choices = [self.refuse, self.refuse, self.drop, self.replace]
                self.checks[path_of(location)] = self.rng.choice(choices)
            elif inner != "number" and self.rng.random() < 0.2:
                self.checks[path_of(location)] = self.refuse_parent

    def refuse(self, text, request):
        return "it is bad" if is_bad(text) else None

    def drop(self, text, request):
        return Drop("it is bad") if is_bad(text) else None

    def replace(self, text, request):
        return Replace(f"tidy {text}") if is_bad(text) else None

    def refuse_parent(self, value, request):
        inside = leaves(plain(value))
        if len(inside) % 3 != 2:
            return None
        self.refused_parents.update(inside)
        return "it has the wrong size"

    def reply(self, messages):
        if len(messages) == 2:
            return json.dumps(self.first, ensure_ascii=self.seed % 2)
        rng, keys = self.rng, re.findall(r'Key "(\w+)"', str([m.text for m in messages]))
        current = json.loads(messages[2].text) if messages[2].text[:2] == '{"' and keys else {}
        data = rng.choice(
            [
                *[{key: self.value_for(key) for key in keys}] * 4 * bool(keys),
                draw_value(self.shape, rng, self.ids, 0.1),
                self.tampered(current),
            ]
        )
        self.written.append(data)
        text = json.dumps(data, indent=rng.choice([None, 1]))
        return rng.choice([text] * 6 + [text[: len(text) // 2], f"Not this:\n{text}"])

    def value_for(self, key):
        inner = self.shape
        for step in key.split("_"):
            inner = inner[0 if step.isdigit() else step]
        choice = self.rng.random()
        if choice < 0.15:
            return None if choice < 0.08 else self.rng.choice(leaves(self.first) or [0])
        return draw_value(inner, self.rng, self.ids, 0.2)

    def tampered(self, data):
        """The document with changed leaves, and with lists that are shuffled or cut short."""
        if isinstance(data, dict):
            return {key: self.tampered(inner) for key, inner in data.items()}
        if isinstance(data, list):
            kept = self.rng.sample(data, max(len(data) - self.rng.choice([0, 0, 1]), 0))
            return list(map(self.tampered, kept))
        return f"other<{next(self.ids)}>" if self.rng.random() < 0.6 else data

    def chain(self, **settings):
        llm, budget = Chopped(self.reply, seed=self.seed), Budget(queries=12)
        settings |= {"checks": self.checks, "budget": budget, "on_failure": self.on_failure}
        return with_checked_output(llm, self.schema, **settings)

    def passes(self, data):
        checks = ((self.checks.get(path_of(at)), value) for at, value in nodes(data))
        return not any(check and check(value, "go") for check, value in checks)

    def may_have_gone(self, location, repairs):
        """Whether a good leaf's parent was refused, or its item removed for a value that was."""
        leaf = dict(nodes(self.first))[location]
        removed = [r.line for r in repairs if r.correction is None and f"{leaf}"[:6] in r.line]
        was_with_refused = any(
            "bad" in line or any(json.dumps(other)[1:7] in line for other in self.refused_parents)
            for line in removed
        )
        return leaf in self.refused_parents or was_with_refused


@pytest.mark.parametrize("seed", range(300))
def test_good_values_survive_every_change_is_recorded_and_the_answer_passes(seed):
    trial = Trial(seed)
    output = trial.chain(include_raw=True).invoke("go")
    result = AoTOutputParser(strict=False).invoke(output["raw"])
    before, after = leaves(trial.first), leaves(result.answer)

    for location, leaf in nodes(trial.first):
        if leaf in before and not is_bad(leaf) and leaf not in after:
            assert trial.may_have_gone(location, result.repairs), location

    lines = " ".join(repair.line for repair in result.repairs)
    corrections = " ".join(str(repair.correction) for repair in result.repairs)
    for changed, told in (set(before) - set(after), lines), (set(after) - set(before), corrections):
        assert all(json.dumps(leaf, ensure_ascii=False) in told for leaf in changed)
    proposed = leaves(trial.written)
    assert all(leaf in proposed or leaf.removeprefix("tidy ") in proposed for leaf in after)

    if not result.failure:
        assert plain(output["parsed"]) == result.answer and trial.passes(result.answer)
        assert not any(map(is_bad, after))
    if trial.passes(trial.first) and not any(map(is_bad, before)):
        assert (result.answer, result.queries, result.repairs) == (trial.first, 1, [])


@pytest.mark.parametrize("seed", range(100))
def test_a_stream_shows_no_refused_value(seed):
    with suppress(Unsolved):
        for piece in Trial(seed).chain().stream("go"):
            assert not any(map(is_bad, leaves(plain(piece))))
