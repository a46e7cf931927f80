"""Seeded: random schemas, documents, faults, repairs and chunk boundaries."""

import json
import re
from itertools import count
from random import Random

import pytest
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from pydantic import BaseModel, create_model

from aot_chain import AoTOutputParser, Budget, with_checked_output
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


def leaves(data, at=""):
    if isinstance(data, dict | list):
        for key, inner in data.items() if isinstance(data, dict) else enumerate(data):
            yield from leaves(inner, f"{at}[*]" if isinstance(key, int) else f"{at}.{key}")
    else:
        yield "$" + at, data


def plain(output):
    return output.model_dump(warnings=False) if isinstance(output, BaseModel) else output


def is_bad(value):
    return str(value).startswith("bad")


@pytest.mark.parametrize("seed", range(150))
def test_what_is_returned_was_checked_and_differs_only_by_its_repairs(seed):
    rng, ids = Random(seed), count()
    shape = draw_shape(rng)
    kind, first = type_of(shape, ids), draw_value(shape, rng, ids, 0.25)
    schema, written, seen = rng.choice([kind, kind.model_json_schema()]), [first], []

    def reply(messages):
        keys = re.findall(r'Key "(\w+)"', messages[-1].text)
        if len(messages) > 2 and (not keys or rng.random() < 0.2):
            written.append(draw_value(shape, rng, ids, 0.1))
        elif keys:
            written.append({})
            for key in keys:
                inner = shape
                for step in key.split("_"):
                    inner = inner[0 if step.isdigit() else step]
                may_go = re.search(r"_\d", key) and rng.random() < 0.3
                written[-1][key] = None if may_go else draw_value(inner, rng, ids, 0.2)
        return json.dumps(
            written[-1] if len(messages) > 2 else first,
            indent=rng.choice([None, 1]),
            ensure_ascii=seed % 2,
        )

    def check(value, request):
        seen.append(value)
        return "it is bad" if is_bad(value) else None

    def chain(**settings):
        checks = {path: check for path, leaf in leaves(shape) if leaf == "text"} | {"$": check}
        llm = Chopped(reply, seed=seed)
        return with_checked_output(
            llm, schema, checks=checks, budget=Budget(queries=40), **settings
        )

    output = chain(include_raw=True).invoke("go")
    result, parsed = AoTOutputParser().invoke(output["raw"]), output["parsed"]
    assert seen[-1] is parsed and plain(parsed) == result.answer
    before, after = ([leaf for _, leaf in leaves(data)] for data in (first, result.answer))
    assert all(not is_bad(leaf) and (isinstance(leaf, int) or leaf in seen) for leaf in after)
    assert set(after) <= {leaf for _, leaf in leaves(written)}
    lines, corrections = (
        " ".join(str(getattr(r, side)) for r in result.repairs) for side in ("line", "correction")
    )
    for changed, told in (
        (set(before) - set(after), lines),
        (set(after) - set(before), corrections),
    ):
        assert all(json.dumps(leaf, ensure_ascii=False) in told for leaf in changed)
    assert (result.queries == 1) == (not result.repairs) == (not any(map(is_bad, before)))

    seen.clear()
    for piece in chain().stream("go"):
        texts = [leaf for _, leaf in leaves(plain(piece)) if isinstance(leaf, str)]
        assert all(not is_bad(text) and text in seen for text in texts)
