"""Runs one item under each method. All but the step loop start from the same first reply."""

from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from langchain_core.messages import convert_to_openai_messages
from pydantic import BaseModel

from aot_chain import Budget, with_checked_output
from aot_chain.effects import complete
from aot_chain.evaluation.outputs import OutputTask
from aot_chain.notations.scanner import format_location, value_at
from aot_chain.runnables.planned_output import PlannedOutput
from aot_chain.testing import record
from aot_chain.text import one_line
from benchmarks.gold import peers
from benchmarks.gold.data import Item
from benchmarks.runner import Row, result_of
from benchmarks.step_loop import step_by_step

PEERS = {"instructor": peers.with_instructor, "pydantic-ai": peers.with_pydantic_ai}
METHODS = ("plain", "drop", *PEERS, "step-loop", "aot")


def reasons(task: OutputTask, request: Any, output: BaseModel) -> str:
    """Return the feedback for a peer library: each refusal in its output, and a plan's state.

    The text is empty if the checks refuse nothing.
    """
    data = output.model_dump(mode="json")
    lines = []
    for location, reason in task.faults(data, request).items():
        value = value_at(data, location)
        if isinstance(value, list):
            lines.append(f"{format_location(location)}: {reason}")
        else:
            lines.append(f"{format_location(location)} = {one_line(value)}: {reason}")
    if lines and isinstance(task.chain, PlannedOutput):
        problem = task.chain.problem(request)
        last, _ = complete(problem.follow(data["steps"]))
        lines.append(f"State after {last.length} steps: {complete(problem.show(last))}")
    return "\n".join(lines)


class Trial:
    """One item of a gold set, ready to be run under each method.

    Creating a trial makes the plain call, or replays it. `calls` is the file for the item's
    recorded calls, of which that call is the first.
    """

    def __init__(
        self, module: ModuleType, item: Item, llm: Any, calls: Path, budget: Budget
    ) -> None:
        self.budget = budget
        self.module = module
        self.request = item.request
        self.llm = llm
        self.calls = calls
        self.messages = module.PROMPT.invoke(item.request).to_messages()
        recording = record(llm, calls)
        self.task = OutputTask(self._chain(recording, module.SETTINGS))
        self.plain = self.task.plain(recording).invoke(self.request)
        self.first_call = recording.journal.records[0]
        if self.first_call["ending"] not in ("stop", "length"):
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
        """Run one method, and return the fields of its results row.

        Every method but the step loop is charged for the tokens of the first call.
        """
        usage = [self.first_call["tokens"]]
        extra: Row = {}
        if method == "plain":
            answer = self.plain.answer
        elif method == "drop":
            answer = self._without_refused_values(self.plain.text)
        elif method == "aot":
            answer, later_usage, extra = self._run_aot()
            usage += later_usage
        elif method == "step-loop":
            outcome = step_by_step(self.llm, self.messages, self.task.chain.problem(self.request))
            answer = {"steps": outcome.steps}
            usage = [
                {"input": u["input_tokens"], "output": u["output_tokens"]} for u in outcome.usage
            ]
        else:
            answer, later_usage, extra = self._run_peer(method)
            usage += later_usage
        return {
            "answer": answer,
            "valid": answer is not None and not self.task.faults(answer, self.request),
            "queries": len(usage),
            "read": sum(call["input"] for call in usage),
            "written": sum(call["output"] for call in usage),
        } | extra

    def _without_refused_values(self, reply: str) -> Any:
        """Return a reply's document after dropping, or None unless it has the schema's fields."""
        data = self.task.dropped(reply, self.request)
        has_fields = (
            isinstance(data, dict) and data.keys() == self.module.Schema.model_fields.keys()
        )
        return data if has_fields else None

    def _run_aot(self) -> tuple[Any, list[Any], Row]:
        """Return the checked output's answer, its later calls' usage, and extra fields of its row.

        The answer is None if the checked output failed.
        """
        recording = record(self.llm, self.calls)
        settings = getattr(self.module, "OURS", self.module.SETTINGS)
        output = self._chain(recording, settings).invoke(self.request)
        result = result_of(output["raw"])
        answer = None if result.failure else result.answer
        later_usage = [call["tokens"] for call in recording.journal.records[1:]]
        return answer, later_usage, {"tries": len(result.tree) - 1}

    def _run_peer(self, name: str) -> tuple[Any, list[Any], Row]:
        """Return a peer library's answer, its later calls' usage, and extra fields of its row.

        If the peer gives up, its answer is the first of its replies that is valid once the refused
        values are dropped. The row then says that it was not valid.
        """
        faults = partial(reasons, self.task, self.request)
        messages = convert_to_openai_messages(self.messages)
        was_cut = self.first_call["ending"] == "length"
        wire = peers.Wire(self.llm, messages, self.plain.text, was_cut)
        output = PEERS[name](self.module.Schema, faults, wire)
        later_usage = [
            {"input": u["prompt_tokens"], "output": u["completion_tokens"]} for u in wire.usage
        ]
        if output is not None:
            return output.model_dump(mode="json"), later_usage, {}
        for reply in wire.replies:
            answer = self._without_refused_values(reply)
            if answer and not self.task.faults(answer, self.request):
                return answer, later_usage, {"valid": False}
        return None, later_usage, {"valid": False}
