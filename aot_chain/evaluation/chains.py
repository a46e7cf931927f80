"""Runs a user's own chain as one of the methods in a comparison.

The task's rules judge the chain's output, and a callback counts its model calls and tokens.
"""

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

from aot_chain.effects import complete
from aot_chain.masking import masked
from aot_chain.models import prices
from aot_chain.models.receiver import tokens_of
from aot_chain.notations.scanner import offered_json
from aot_chain.plans.tree import PlanProblem
from aot_chain.result import Failure, Result, Usage
from aot_chain.runnables.message import stored_result
from aot_chain.runnables.unsolved import Unsolved
from aot_chain.tasks import whole
from aot_chain.tasks.base import BaseTask
from aot_chain.text import clip, scrub


class _Meter(BaseCallbackHandler):
    """A callback that counts a chain's model calls and collects the usage that they report."""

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
            metadata = message.response_metadata
            provider = metadata.get("model_provider")
            cost = prices.cost(provider, metadata.get("model_name", ""), [tokens])
            self._reported.append(
                Usage(input_tokens=tokens.input, output_tokens=tokens.output, cost=cost)
            )

    def usage(self) -> Usage:
        """Return the total usage. It is unknown if no call was seen, or if any reported none."""
        if not self.calls or len(self._reported) < self.calls:
            return Usage()
        return sum(self._reported[1:], self._reported[0])


def invoke_metered(
    chain: Runnable[Any, Any], chain_input: Any
) -> tuple[Any, Failure | None, dict[str, Any]]:
    """Invoke a user's chain, and return its output, its failure and what it spent.

    If the chain returns a message, the output is the `Result` stored in that message, or else its
    text. The failure is None unless the chain could not parse the model's reply, or gave a failed
    `Result`. What it spent is a dict of the `Result` fields `queries` and `usage`.
    """
    meter = _Meter()
    failure = None
    try:
        output = chain.invoke(chain_input, {"callbacks": [meter]})
    except Unsolved as error:
        output = error.result
    except (OutputParserException, ValidationError) as error:
        output = ""
        failure = Failure("no_answer", clip(masked(str(error)), 2000))
    if isinstance(output, BaseMessage):
        stored = stored_result(output)
        output = Result.model_validate(stored) if stored else str(output.text)
    spent: dict[str, Any] = {"queries": meter.calls or None, "usage": meter.usage()}
    if isinstance(output, Result):
        # This package's methods may cancel a stream before the provider reports its usage. So the
        # result's own figures are better, provided that they cover every call of the chain.
        if output.queries == meter.calls:
            spent["usage"] = output.usage
        failure = output.failure if output.status == "failed" else None
    return output, failure, spent


def run_chain(name: str, chain: Runnable[Any, Any], task: BaseTask[Any], problem: Any) -> Result:
    """Give a user's chain a problem as JSON data, and judge its output by the task's rules.

    The returned result has `name` as its method.
    """
    output, failure, spent = invoke_metered(chain, to_jsonable_python(task.dump(problem)))
    if isinstance(output, Result):
        if isinstance(problem, PlanProblem) and not failure:
            output = output.model_dump(mode="json")["answer"]
        else:
            output = output.text
    result = _judge_output(task, copy(problem), output, failure)
    return result.model_copy(update={"method": name, **spent})


def _plan_steps_in(output: Any) -> list[Any] | None:
    """Return the list of steps in a chain's output, or None if it is to be read as plain text."""
    if isinstance(output, str):
        looks_like_json = output.lstrip("`json \n")[:1] in ("{", "[")
        return whole.steps_in(offered_json(output, dict | list)) if looks_like_json else None
    steps = whole.steps_in(to_jsonable_python(output, by_alias=True))
    if steps is None and output is not None:
        raise TypeError(
            "a chain returns text, a message, a list of steps, or an object with one list, "
            f"not {clip(repr(output))}"
        )
    return steps


def _judge_output(
    task: BaseTask[Any], problem: Any, output: Any, chain_failure: Failure | None
) -> Result:
    """Write a chain's output as if it were a model's reply, and let the task's checker judge it.

    `chain_failure` is the chain's own failure, or None. It is reported if the output holds no
    complete answer. A plan that has more steps after it is complete counts as a wrong answer.
    """
    steps = _plan_steps_in(output) if isinstance(problem, PlanProblem) else None
    if steps is None:
        text = scrub("" if output is None else str(output))
    else:
        text = problem.in_notation(steps) or "Done"
    result = task.result(problem, complete(task.assess(problem, text)), chain_failure)
    # The checker stops reading once the plan is complete, but the chain's user would get all steps.
    if steps is not None and result.status != "failed" and len(result.answer) < len(steps):
        failure = Failure(
            "wrong_answer", f"it goes on after step {len(result.answer)}, where it is complete"
        )
        result = result.model_copy(update={"status": "failed", "failure": failure})
    return result.model_copy(update={"text": text})
