"""Runs every task under every method that applies, on a real server, with a tiny budget.

    python -m benchmarks.plumbing http://127.0.0.1:8080/v1

This is a smoke test. It shows that each pair returns a `Result`, and says nothing about quality.
"""

import sys

from langchain_openai import ChatOpenAI

from aot_chain import AoTOutputParser, Budget
from aot_chain.lookup import get_task
from aot_chain.runnables import catalog
from tests.samples import CASES, FAMILY, dinners

llm = ChatOpenAI(
    model="any", base_url=sys.argv[1], api_key="none", max_tokens=40, stream_usage=True
)
problems = [(get_task(name), case[0]) for name, case in CASES.items()]
problems.append((dinners(), FAMILY))
for task, problem in problems:
    for name in ["aot-unchecked", *sorted(task.methods)]:
        method = catalog.build(name, task, llm, budget=Budget(queries=3))
        result = AoTOutputParser(strict=False).invoke(method.invoke(problem))
        code = result.failure.code if result.failure else ""
        print(task.name, name, result.status, code, f"{result.queries} queries", flush=True)
        assert result.usage.output_tokens and code != "server_error"
