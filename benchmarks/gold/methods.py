"""One item under each method. All but the step loop share the plain call's reply."""

import time
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from langchain_core.messages import convert_to_openai_messages
from pydantic import BaseModel

from aot_chain import AoTOutputParser, Budget, with_checked_output
from aot_chain.effects import complete
from aot_chain.evaluation.outputs import OutputTask
from aot_chain.notations.scanner import spelt, value_at
from aot_chain.runnables.checked_output import CheckedOutput
from aot_chain.runnables.planned_output import PlannedOutput
from aot_chain.testing import record
from aot_chain.text import one_line
from benchmarks.gold import peers
from benchmarks.gold.data import Item
from benchmarks.step_loop import step_by_step

PEERS = {"instructor": peers.with_instructor, "pydantic-ai": peers.with_pydantic_ai}
METHODS = ("plain", "drop", *PEERS, "step-loop", "aot")
Row = dict[str, Any]


def reasons(task: OutputTask, request: Any, output: BaseModel) -> str:
    """Return all that the checks refuse in a peer's output, with the state of a plan."""
    data = output.model_dump(mode="json")
    found = task.faults(data, request).items()
    lines = [
        f"{spelt(at)} = {one_line(value_at(data, at))}: {why}"
        if not isinstance(value_at(data, at), list)
        else f"{spelt(at)}: {why}"
        for at, why in found
    ]
    if lines and isinstance(task.chain, PlannedOutput):
        problem = task.chain.problem(request)
        last, _ = complete(problem.follow(data["steps"]))
        lines.append(f"State after {last.length} steps: {complete(problem.show(last))}")
    return "\n".join(lines)


class Trial:
    """`calls` is a file for the item's recorded calls, of which the first is the plain one."""

    def __init__(self, module: ModuleType, item: Item, llm: Any, calls: Path, at_once: int) -> None:
        # Requests that share a server get our default time limit once for each of them.
        self.budget = Budget(seconds=(CheckedOutput.default_budget.seconds or 0) * at_once)
        self.module, self.request, self.llm, self.calls = module, item.request, llm, calls
        self.messages = module.PROMPT.invoke(item.request).to_messages()
        self.task = OutputTask(self._chain(recording := record(llm, calls), module.SETTINGS))
        self.plain = self.task.plain(recording).invoke(self.request)
        self.first = recording.journal.records[0]
        if self.first["ending"] not in ("stop", "length"):
            raise ConnectionError(self.plain.failure)

    def _chain(self, llm: Any, settings: dict[str, Any]) -> Any:
        module = self.module
        return with_checked_output(
            llm,
            module.Schema,
            prompt=module.PROMPT,
            include_raw=True,
            budget=self.budget,
            **settings,
        )

    def run(self, method: str) -> Row:
        started, usage = time.monotonic(), [self.first["tokens"]]
        seconds, more = self.first["elapsed"], Row()
        if method == "plain":
            answer, more = self.plain.answer, {"call": self.first}
        elif method == "drop":
            answer = self._salvaged(self.plain.text)
        elif method == "aot":
            answer, later, more = self._ours()
            usage += later
        elif method == "step-loop":
            outcome = step_by_step(self.llm, self.messages, self.task.chain.problem(self.request))
            answer, seconds = {"steps": outcome.steps}, 0
            usage = [
                {"input": u["input_tokens"], "output": u["output_tokens"]} for u in outcome.usage
            ]
        else:
            answer, later, more = self._peer(method)
            usage += later
        return {
            "answer": answer,
            "valid": answer is not None and not self.task.faults(answer, self.request),
            "calls": len(usage),
            "input_tokens": sum(call["input"] for call in usage),
            "output_tokens": sum(call["output"] for call in usage),
            "seconds": round(seconds + time.monotonic() - started, 1),
        } | more

    def _salvaged(self, reply: str) -> Any:
        data = self.task.dropped(reply, self.request)
        has_fields = (
            isinstance(data, dict) and data.keys() == self.module.Schema.model_fields.keys()
        )
        return data if has_fields else None

    def _ours(self) -> tuple[Any, list[Any], Row]:
        """A failure is scored as no answer."""
        recording = record(self.llm, self.calls)
        output = self._chain(recording, getattr(self.module, "OURS", self.module.SETTINGS)).invoke(
            self.request
        )
        result = AoTOutputParser(strict=False).invoke(output["raw"])
        if result.failure and result.failure.code == "server_error":
            raise ConnectionError(result.failure.message)
        later = [call["tokens"] for call in recording.journal.records[1:]]
        return None if result.failure else result.answer, later, {"tries": len(result.tree) - 1}

    def _peer(self, name: str) -> tuple[Any, list[Any], Row]:
        """A peer that gives up is scored on its first reply that dropping makes valid."""

        faults = partial(reasons, self.task, self.request)
        messages = convert_to_openai_messages(self.messages)
        wire = peers.Wire(messages, self.plain.text, self.first["ending"] == "length")
        output = PEERS[name](self.llm, self.module.Schema, faults, wire)
        later = [
            {"input": u["prompt_tokens"], "output": u["completion_tokens"]} for u in wire.usage
        ]
        if output is None:
            answers = filter(None, map(self._salvaged, wire.replies))
            passing = (one for one in answers if not self.task.faults(one, self.request))
            return next(passing, None), later, {"valid": False}
        return output.model_dump(mode="json"), later, {}
