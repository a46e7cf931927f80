"""What a model is told about its plan. Each note is true of what the model can see."""

from collections.abc import Mapping, Sequence

from aot_chain import templates
from aot_chain.checks.plans import Prefix
from aot_chain.checks.steps import numbered
from aot_chain.notations.quoting import labelled
from aot_chain.policy import POLICY
from aot_chain.search.plans.trail import Refusal
from aot_chain.text import clip, one_line


def refusal(latest: Refusal, here: Sequence[Refusal]) -> str:
    """The refused step with its whole reason, and the other steps refused at that place."""
    note = templates.fill("plan_refused", step=clip(latest.text, 4000), reason=latest.reason)
    others = [other for other in dict.fromkeys(here) if other.text != latest.text]
    earlier = [
        templates.fill("plan_earlier", step=clip(other.text, 1000), reason=other.reason)
        for other in others[-POLICY.most_notes :]
    ]
    return "\n".join([note, *earlier])


def later_faults(numbers: Mapping[str, int]) -> list[str]:
    """`numbers` has the first step that met with each reason."""
    return [
        templates.fill("plan_later_fault", number=number, reason=reason)
        for reason, number in numbers.items()
    ][: POLICY.most_notes]


def standing(prefix: Prefix, state: str | None, may_end: bool) -> str:
    """It names no next number, because only the rules know whether there is room for one."""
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


def mend(number: int, reason: str, state: str | None) -> str:
    """For a model that is asked for one step a call."""
    lines = [] if state is None else [templates.fill("plan_state", state=state)]
    lines.append(templates.fill("plan_mend", number=number, reason=reason.rstrip(".")))
    return "\n".join(lines)


def no_step(root: Prefix, may_be_empty: bool) -> str:
    hint = templates.text("plan_none_needed") if may_be_empty else root.lacking
    return f"{templates.text('plan_no_step')} {hint}".strip()


def incomplete(prefix: Prefix) -> str:
    return f"{templates.text('plan_incomplete')} {prefix.lacking}".strip()


def observation(number: int, value: object) -> str:
    label = templates.fill("plan_observed", number=number)
    return f"{labelled(label, value)}\n{templates.text('plan_go_on')}"


def improve(best: Prefix) -> str:
    return templates.fill("plan_improve", cost=f"{best.cost:.10g}", plan=numbered(best.steps))


def shown(data: object) -> str:
    return data if isinstance(data, str) else one_line(data)


STATE = "State: "
