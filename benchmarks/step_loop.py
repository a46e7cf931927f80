"""The rival that a user would write by hand for a plan: one structured call a step.

Each call is told the steps so far, the state, what it lacks, and the steps that were refused there,
with their reasons. A step back to an earlier state is refused too. A first try is greedy, and the
others are sampled. After `PATIENCE` refusals in a row, the loop takes a step back.

A small model repeats refused steps. So where the schema lists the steps, those are taken out of it,
and the loop goes back once none is left.
"""

import json
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage, HumanMessage
from openai import LengthFinishReasonError

from aot_chain.checks.plans import PlanProblem
from aot_chain.checks.rules import Refuse
from aot_chain.checks.steps import in_field
from aot_chain.effects import complete

MOST_CALLS, PATIENCE, TEMPERATURE = 60, 6, 0.7


class Outcome(NamedTuple):
    steps: list[Any]
    is_done: bool
    usage: list[Any]
    """That of each call."""


def step_by_step(llm: Any, messages: list[BaseMessage], problem: PlanProblem) -> Outcome:
    """The last of the messages is the user's request."""
    form = problem.rule_set.form.schema
    plan, refused, usage = complete(problem.root()), list[str](), list[Any]()
    tried: list[list[Any]] = [[]]  # At each place of the plan.
    while not plan.complete and len(usage) < MOST_CALLS:
        left = [step for step in form.get("enum", ()) if step not in tried[-1]]
        is_spent = "enum" in form and not left
        if plan.parent and (is_spent or (not left and len(refused) >= PATIENCE)):
            plan, refused, tried = plan.parent, [], tried[:-1]
            continue
        if is_spent:
            break
        schema = {"title": "next_step", **in_field("step", form | {"enum": left} if left else form)}
        lines = [messages[-1].text, f"Steps so far: {json.dumps([s.data for s in plan.steps])}"]
        lines += [f"State: {state}"] if (state := complete(problem.show(plan))) else []
        lines += [
            *filter(None, [plan.lacking]),
            *dict.fromkeys(refused),
            f"Reply with step {plan.length + 1} alone.",
        ]
        has_failed = bool(refused or plan.after)
        model = llm.model_copy(update={"temperature": TEMPERATURE if has_failed else 0})
        asking = model.with_structured_output(schema, method="json_schema", include_raw=True)
        try:
            reply = asking.invoke([*messages[:-1], HumanMessage("\n".join(lines))])
            usage.append(reply["raw"].usage_metadata)
            step = (reply["parsed"] or {}).get("step")
        except LengthFinishReasonError as error:
            spent = error.completion.usage
            usage.append(
                {"input_tokens": spent.prompt_tokens, "output_tokens": spent.completion_tokens}
            )
            step = None
        verdict = complete(problem.advance_by(plan, step))
        if not isinstance(verdict, Refuse) and verdict.state in (p.state for p in plan.upward()):
            verdict = Refuse("it leads back to an earlier state")
        tried[-1].append(step)
        if isinstance(verdict, Refuse):
            refused.append(f"Refused: {json.dumps(step)}, because {verdict.reason}")
        else:
            plan, refused, tried = verdict, [], [*tried, []]
    return Outcome([step.data for step in plan.steps], plan.complete, usage)
