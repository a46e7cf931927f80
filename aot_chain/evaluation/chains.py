"""A user's own chain in a comparison: judged by the task's rules, and metered by callbacks."""

import threading
from copy import copy
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.exceptions import OutputParserException
from langchain_core.messages import BaseMessage
from langchain_core.outputs import LLMResult
from langchain_core.runnables import Runnable
from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from aot_chain.checks.plans import PlanProblem
from aot_chain.effects import complete
from aot_chain.masking import masked
from aot_chain.models import prices
from aot_chain.models.receiver import tokens_of
from aot_chain.notations.scanner import offered
from aot_chain.result import Failure, Result, Usage
from aot_chain.runnables.message import stored_result
from aot_chain.runnables.unsolved import Unsolved
from aot_chain.tasks import whole
from aot_chain.tasks.base import BaseTask
from aot_chain.text import clip, scrub


class _Meter(BaseCallbackHandler):
    """One call that reports no usage makes the sum unknown."""

    def __init__(self) -> None:
        self.calls = 0
        self._reported: list[Usage] = []
        self._lock = threading.Lock()

    def on_llm_start(self, *arguments: Any, **settings: Any) -> None:
        with self._lock:
            self.calls += 1

    def on_llm_end(self, response: LLMResult, **settings: Any) -> None:
        message = getattr(response.generations[0][0], "message", None)
        if message and (usage := getattr(message, "usage_metadata", None)):
            tokens = tokens_of(usage)
            about = message.response_metadata
            cost = prices.cost(about.get("model_provider"), about.get("model_name", ""), [tokens])
            self._reported.append(
                Usage(input_tokens=tokens.input, output_tokens=tokens.output, cost=cost)
            )

    def usage(self) -> Usage:
        if not self.calls or len(self._reported) < self.calls:
            return Usage()
        return sum(self._reported[1:], self._reported[0])


def metered(chain: Runnable[Any, Any], given: Any) -> tuple[Any, Failure | None, dict[str, Any]]:
    """A chain's output, why it has none, and its queries and usage. Output that it cannot parse
    is a failure."""
    meter, cut = _Meter(), None
    try:
        output = chain.invoke(given, {"callbacks": [meter]})
    except Unsolved as error:
        output = error.result
    except (OutputParserException, ValidationError) as error:
        output, cut = "", Failure("no_answer", clip(masked(str(error)), 2000))
    if isinstance(output, BaseMessage):
        stored = stored_result(output)
        output = Result.model_validate(stored) if stored else str(output.text)
    spent: dict[str, Any] = {"queries": meter.calls or None, "usage": meter.usage()}
    if isinstance(output, Result):  # Our methods may hang up before the usage is reported.
        if output.queries == meter.calls:
            spent["usage"] = output.usage
        cut = output.failure if output.status == "failed" else None
    return output, cut, spent


def run_chain(name: str, chain: Runnable[Any, Any], task: BaseTask[Any], problem: Any) -> Result:
    """The chain is given the problem as JSON data."""
    output, cut, spent = metered(chain, to_jsonable_python(task.dump(problem)))
    if isinstance(output, Result):
        is_plan = isinstance(problem, PlanProblem) and not cut
        output = output.model_dump(mode="json")["answer"] if is_plan else output.text
    return _judged(task, copy(problem), output, cut).model_copy(update={"method": name, **spent})


def _judged(task: BaseTask[Any], problem: Any, output: Any, cut: Failure | None) -> Result:
    steps = None
    if isinstance(problem, PlanProblem) and not isinstance(output, str):
        steps = whole.steps_in(to_jsonable_python(output, by_alias=True))
        if steps is None and output is not None:
            raise TypeError(
                "a chain returns text, a message, a list of steps, or an object with one list, "
                f"not {clip(repr(output))}"
            )
    elif isinstance(problem, PlanProblem) and output.lstrip("`json \n")[:1] in ("{", "["):
        steps = whole.steps_in(offered(output, dict | list))
    if steps is None:
        text = scrub("" if output is None else str(output))
    else:
        text = problem.in_notation(steps) or "Done"
    result = task.result(problem, complete(task.assess(problem, text)), cut)
    if steps is not None and result.status != "failed" and len(result.answer) < len(steps):
        failure = Failure(
            "wrong_answer", f"it goes on after step {len(result.answer)}, where it is complete"
        )
        result = result.model_copy(update={"status": "failed", "failure": failure})
    return result.model_copy(update={"text": text})
