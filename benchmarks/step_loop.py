"""A baseline for plans: the loop that a user would write by hand, with one call for each step.

Each call asks for structured output. It is shown the steps so far, the state, what the plan still
lacks, and the steps that were refused at this position, with their reasons. A step that returns to
an earlier state is refused too. The first try at a position is greedy, and later tries are sampled.
After `PATIENCE` refusals in a row, the loop removes the last step and tries again from there.

A small model repeats refused steps. So if the schema is an enum of all the possible steps, those
already tried are removed from it, and the loop goes back only when no step is left to try.
"""

import json
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage, HumanMessage
from openai import LengthFinishReasonError

from aot_chain.checks.rules import Refuse
from aot_chain.effects import complete
from aot_chain.models.in_process import LocalChatModel
from aot_chain.notations.scanner import offered_json
from aot_chain.plans.step_formats import in_field
from aot_chain.plans.tree import PlanProblem, Prefix

MOST_CALLS = 60
PATIENCE = 6
TEMPERATURE = 0.7


class Outcome(NamedTuple):
    """The valid steps that the loop ended with, and whether they are a complete plan."""

    steps: list[Any]
    is_done: bool
    usage: list[Any]
    """The token usage of each call."""


def _prompt(request: str, problem: PlanProblem, plan: Prefix, refusals: list[str]) -> str:
    """Return the user message that asks for the step after `plan`."""
    lines = [request, f"Steps so far: {json.dumps([step.data for step in plan.steps])}"]
    state = complete(problem.show(plan))
    if state:
        lines.append(f"State: {state}")
    if plan.lacking:
        lines.append(plan.lacking)
    lines.extend(dict.fromkeys(refusals))
    lines.append(f"Reply with step {plan.length + 1} alone.")
    return "\n".join(lines)


def _ask(model: Any, messages: list[BaseMessage], step_schema: Any) -> tuple[Any, Any]:
    """Make one call, and return its step and its usage. The step is None if the reply has none."""
    schema = {"title": "next_step", **in_field("step", step_schema)}
    if isinstance(model, LocalChatModel):  # It takes a schema as an argument of the call.
        message = model.invoke(messages, format=schema)
        data = offered_json(message.text, dict)
        return data.get("step") if isinstance(data, dict) else None, message.usage_metadata
    structured = model.with_structured_output(schema, method="json_schema", include_raw=True)
    try:
        reply = structured.invoke(messages)
    except LengthFinishReasonError as error:
        spent = error.completion.usage
        return None, {"input_tokens": spent.prompt_tokens, "output_tokens": spent.completion_tokens}
    return (reply["parsed"] or {}).get("step"), reply["raw"].usage_metadata


def step_by_step(llm: Any, messages: list[BaseMessage], problem: PlanProblem) -> Outcome:
    """Build a plan with one call for each step. The last of `messages` is the user's request."""
    step_schema = problem.rule_set.form.schema
    plan = complete(problem.root())
    refusals: list[str] = []  # The refusals since the plan last grew or shrank.
    usage: list[Any] = []
    tried: list[list[Any]] = [[]]  # The steps that were tried at each position of the plan.
    while not plan.complete and len(usage) < MOST_CALLS:
        untried = [step for step in step_schema.get("enum", ()) if step not in tried[-1]]
        is_exhausted = "enum" in step_schema and not untried
        is_out_of_patience = not untried and len(refusals) >= PATIENCE
        if plan.parent and (is_exhausted or is_out_of_patience):
            plan = plan.parent
            refusals = []
            tried.pop()
            continue
        if is_exhausted:
            break

        prompt = _prompt(messages[-1].text, problem, plan, refusals)
        is_retry = bool(refusals or plan.after)
        model = llm.model_copy(update={"temperature": TEMPERATURE if is_retry else 0})
        allowed = step_schema | {"enum": untried} if untried else step_schema
        step, spent = _ask(model, [*messages[:-1], HumanMessage(prompt)], allowed)
        usage.append(spent)

        verdict = complete(problem.advance_by(plan, step))
        if not isinstance(verdict, Refuse) and verdict.state in (
            p.state for p in plan.and_ancestors()
        ):
            verdict = Refuse("it leads back to an earlier state")
        tried[-1].append(step)
        if isinstance(verdict, Refuse):
            refusals.append(f"Refused: {json.dumps(step)}, because {verdict.reason}")
        else:
            plan = verdict
            refusals = []
            tried.append([])
    return Outcome([step.data for step in plan.steps], plan.complete, usage)
