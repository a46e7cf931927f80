"""A request does not depend on earlier ones, and a clean one loads only the core."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from langchain_core.caches import InMemoryCache
from langchain_openai import ChatOpenAI

from aot_chain import AoTRunnable, Budget, Unsolved, with_checked_output
from tests.outputs.samples import NAMES, Basket, basket, names
from tests.samples import FAMILY, GAME, WIN, dinners
from tests.server import Reply, error


@pytest.mark.parametrize("owner", ["vllm", "someone"])
@pytest.mark.parametrize(
    "between",
    [
        [f"<think>\nHm.\n</think>\n{json.dumps(basket())}"],
        [Reply(json.dumps(basket()), reasoning=500)],
        [error(400, "max_tokens: temporary failure"), json.dumps(basket())],
    ],
)
def test_the_same_request_makes_the_same_calls_whatever_came_before(server, owner, between):
    chain = with_checked_output("openai:m", Basket, checks=NAMES, budget=Budget(output_tokens=999))
    server.owner, sent = owner, []
    for _ in range(2):
        server.script(json.dumps(basket("a", "bad")), '{"items_1_name": "b"}')
        assert names(chain.invoke("go")) == ["a", "b"]
        sent.append(server.requests)
        server.script(*between)
        chain.invoke("another")
    assert sent[0] == sent[1]


def test_a_plan_begins_alike_after_a_model_has_ignored_its_notation(server):
    server.owner, sent = "vllm", []
    for _ in range(2):
        server.script("I cannot.", "I really cannot.", Reply(finish="refusal"))
        AoTRunnable(dinners(), "openai:m").invoke(FAMILY)
        sent.append(server.requests)
    assert sent[0] == sent[1]


def test_a_failed_request_is_not_answered_from_the_cache_again(server, call):
    llm = ChatOpenAI(model="m", api_key="none", cache=InMemoryCache())
    chain = with_checked_output(llm, Basket, budget=Budget(queries=2))
    server.script("Warming up.", "Warming up.", json.dumps(basket("a")))
    with pytest.raises(Unsolved):
        call(chain)
    assert names(chain.invoke("go")) == names(chain.invoke("go")) == ["a"]
    assert len(server.requests) == 3


def test_nor_is_a_failed_search(server, run):
    llm = ChatOpenAI(model="m", api_key="none", cache=InMemoryCache())
    method = AoTRunnable("game24", llm, budget=Budget(queries=1))
    server.script("Warming up.", WIN)
    assert [run(method, GAME).status for _ in range(2)] == ["failed", "solved"]


CLEAN_CALL = """
import json, sys
from aot_chain import with_checked_output
from aot_chain.testing import ScriptedChatModel
schema = {"properties": {"tags": {"type": "array"}}}
checks = {"tags[*]": lambda *_: None}
with_checked_output(ScriptedChatModel('{"tags": [1]}'), schema, checks=checks).invoke("go")
print(json.dumps([m.__file__ for name, m in sys.modules.items() if name.startswith("aot_chain")]))
"""


def test_a_clean_call_imports_only_the_core():
    done = subprocess.run([sys.executable, "-c", CLEAN_CALL], capture_output=True, check=True)
    files = list(map(Path, json.loads(done.stdout)))
    assert not {file.parent.name for file in files} & {"paper", "evaluation", "training", "cli"}
    assert sum(len(file.read_text().splitlines()) for file in files) <= 11_000
