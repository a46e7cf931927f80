"""The notes that tell a model about its plan. Each is true of what the model can see."""

from collections.abc import Mapping, Sequence

from aot_chain import templates
from aot_chain.notations.quoting import labelled
from aot_chain.plans.step_formats import numbered
from aot_chain.plans.trail import Refusal
from aot_chain.plans.tree import Prefix
from aot_chain.policy import POLICY
from aot_chain.text import clip, one_line

STATE = "State: "
"""The beginning of a line in which the model restates the state after a step."""


def refusal(latest: Refusal, at_same_place: Sequence[Refusal]) -> str:
    """Return the feedback that shows the model its `latest` refused step and the whole reason.

    `at_same_place` has the steps that were refused after the same valid steps. The most recent of
    them are listed too.
    """
    note = templates.fill("plan_refused", step=clip(latest.text, 4000), reason=latest.reason)
    others = [other for other in dict.fromkeys(at_same_place) if other.text != latest.text]
    earlier = [
        templates.fill("plan_earlier", step=clip(other.text, 1000), reason=other.reason)
        for other in others[-POLICY.max_refusals_per_reply :]
    ]
    return "\n".join([note, *earlier])


def later_refusals(numbers: Mapping[str, int]) -> list[str]:
    """Return a line for each further problem in the steps that follow a refused step.

    `numbers` maps each reason to the number of the first step that was refused for it.
    """
    lines = [
        templates.fill("plan_later_fault", number=number, reason=reason)
        for reason, number in numbers.items()
    ]
    return lines[: POLICY.max_refusals_per_reply]


def valid_steps(prefix: Prefix, state: str | None, may_end: bool) -> str:
    """Return the feedback that says how many steps are valid, and whether the plan may end.

    `prefix` is the valid plan, and `state` is the rules' description of it, or None. With
    `may_end`, the model is told that it may stop if the plan is complete. No next step is named,
    because only the rules know whether the plan has room for one.
    """
    if not prefix.length:
        lines = [templates.text("plan_none_stands")]
    elif prefix.length == 1:
        lines = [templates.text("plan_one_stands")]
    else:
        lines = [templates.fill("plan_several_stand", count=prefix.length)]
    if state is not None:
        lines.append(templates.fill("plan_state", state=state))
    if may_end and prefix.length and prefix.complete:
        lines.append(templates.text("plan_may_end"))
    return "\n".join(lines)


def repair_step(number: int, reason: str, state: str | None) -> str:
    """Return the feedback that says why step `number` was refused, and asks for it again.

    It is used in step-by-step mode. `state` is the rules' description of the plan so far, or None.
    """
    lines = [] if state is None else [templates.fill("plan_state", state=state)]
    lines.append(templates.fill("plan_mend", number=number, reason=reason.rstrip(".")))
    return "\n".join(lines)


def no_step(root: Prefix, may_be_empty: bool) -> str:
    """Return the feedback for a reply that held no step.

    With `may_be_empty`, it tells the model how to say that no step is needed. Otherwise it says
    what `root`, the empty plan, lacks.
    """
    hint = templates.text("plan_none_needed") if may_be_empty else root.lacking
    return f"{templates.text('plan_no_step')} {hint}".strip()


def incomplete(prefix: Prefix) -> str:
    """Return the feedback that a plan is not complete, with what it lacks if the rules say."""
    return f"{templates.text('plan_incomplete')} {prefix.lacking}".strip()


def observation(number: int, value: object) -> str:
    """Return the message that shows the model what a step observed, such as a tool's output."""
    label = templates.fill("plan_observed", number=number)
    return f"{labelled(label, value)}\n{templates.text('plan_go_on')}"


def improve(best: Prefix) -> str:
    """Return the request for a plan that costs less than `best`."""
    return templates.fill("plan_improve", cost=f"{best.cost:.10g}", plan=numbered(best.steps))


def shown(data: object) -> str:
    """Return a string unchanged, and any other data as one line of JSON."""
    return data if isinstance(data, str) else one_line(data)
