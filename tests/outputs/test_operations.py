"""What operators see of a checked output, and how its async checks overlap."""

import asyncio
import logging

import pytest
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langchain_ollama import ChatOllama
from pydantic import BaseModel, create_model

from aot_chain import AoTOutputParser, Drop, Replace, with_checked_output
from tests.outputs.samples import NAMES, Basket, basket, checked, names
from tests.server import Reply


class Notes(BaseModel):
    by_person: dict[str, list[str]]


def refuses(verdict):
    return {"by_person[*][*]": lambda note, _: verdict if "secret" in note else None}


@pytest.mark.parametrize(
    ("settings", "repair"),
    [
        ({"checks": refuses(Drop("secret reason"))}, {}),
        ({"checks": refuses(Drop("secret reason")), "samples": 3}, {}),
        ({"checks": refuses("secret reason"), "on_failure": "drop"}, {}),
        ({"checks": refuses("secret reason")}, {"by_person_secret_ann_1": None}),
        ({"checks": {"by_person[*]": lambda notes, _: Replace(notes[:1])}}, {}),
    ],
    ids=["Drop", "vote", "on_failure", "null", "Replace"],
)
@pytest.mark.parametrize("level", [logging.WARNING, logging.INFO, logging.DEBUG])
def test_a_drop_is_one_warning_and_values_are_logged_only_for_debugging(
    caplog, settings, repair, level
):
    first = {"by_person": {"secret ann": ["fine", "secret"]}}
    replies = [first] if "samples" in settings else [first, repair]
    with caplog.at_level(level, "aot_chain"):
        checked(Notes, *replies, **settings).invoke("a secret request")
    (warning,) = [record for record in caplog.records if record.levelno == logging.WARNING]
    assert warning.name == "aot_chain" and "by_person.*[1]" in warning.getMessage()
    assert ("secret" in caplog.text) == (level == logging.DEBUG)


def test_a_repair_is_logged_and_a_failure_is_a_warning(caplog):
    with caplog.at_level(logging.INFO, "aot_chain"):
        checked(Basket, basket("bad"), {"items_0_name": "a"}, checks=NAMES).invoke("go")
        checked(Basket, basket("bad"), checks=NAMES, include_raw=True).invoke("go")
    assert caplog.messages[:2] == [
        "The checks refused items[0].name.",
        "Basket passed its checks. Queries: 2. Changes: 1.",
    ]
    assert caplog.records[-1].levelno == logging.WARNING and "out_of_queries" in caplog.messages[-1]


def errors_in(runs):
    return [error for run in runs for error in [run.error, *errors_in(run.child_runs)] if error]


@pytest.mark.parametrize("settings", [{}, {"samples": 2}])
def test_a_repaired_output_leaves_no_failed_span(call, settings):
    tracer = RunCollectorCallbackHandler()
    replies = ("Hello.", basket("bad"), {"items_0_name": "a"}, basket("bad"))
    chain = checked(Basket, *replies, checks=NAMES, **settings)
    assert names(call(chain.with_config(callbacks=[tracer], max_concurrency=1))) == ["a"]
    assert tracer.traced_runs and not errors_in(tracer.traced_runs)


def test_resampling_leaves_no_failed_span(server, call):
    def reply(body):
        if body["messages"][-1]["role"] == "assistant":
            return Reply('tea", "price": 1.0}]} and so on')
        return '{"shop": "Ely", "items": [{"name": "bad", "price": 1.0}]}'

    server.script(reply)
    tracer = RunCollectorCallbackHandler()
    llm = ChatOllama(model="m", base_url=server.url, reasoning=False)
    chain = with_checked_output(llm, Basket, checks=NAMES).with_config(callbacks=[tracer])
    assert names(call(chain)) == ["tea"] and not errors_in(tracer.traced_runs)


class Overlap:
    """An async check that notes how many of its calls run at once. Later ones finish sooner."""

    def __init__(self):
        self.running = self.most = self.begun = 0

    async def check(self, value, request):
        self.running += 1
        self.begun += 1
        self.most = max(self.most, self.running)
        await asyncio.sleep(0.02 / self.begun)
        self.running -= 1
        return Drop("odd") if value.startswith("odd") else None


@pytest.mark.parametrize(("config", "most"), [({}, 8), ({"max_concurrency": 15}, 15)])
def test_async_checks_overlap_up_to_the_limit_and_keep_their_order(call, config, most):
    overlap = Overlap()
    listed = [f"{kind}{n}" for n in range(10) for kind in ("odd", "even")]
    chain = checked(Basket, basket(*listed), checks={"items[*].name": overlap.check})
    assert names(call(chain.with_config(config))) == listed[1::2]
    assert (overlap.most, overlap.begun) == (most, 20)


def test_the_checks_of_different_fields_overlap_and_their_parents_check_waits():
    overlap, seen = Overlap(), []
    schema = create_model("Form", **dict.fromkeys("abc", (str, "")))
    checks = dict.fromkeys("abc", overlap.check) | {"$": lambda form, _: seen.append(form)}
    chain = checked(schema, {"a": "odd", "b": "x", "c": "odd"}, checks=checks, include_raw=True)
    result = AoTOutputParser().invoke(chain.invoke("go")["raw"])
    assert overlap.most == 3 and seen == [schema(b="x")]
    assert [repair.line for repair in result.repairs] == ['a: "odd"', 'c: "odd"']


def test_a_check_that_raises_cancels_the_others():
    finished = []

    async def check(name, request):
        await asyncio.sleep(5 * (name != "b"))
        finished.append(name)
        raise KeyError(name)

    chain = checked(Basket, basket(*"abcdefghijkl"), checks={"items[*].name": check})
    with pytest.raises(KeyError, match="b"):
        asyncio.run(chain.ainvoke("go"))
    assert finished == ["b"]
