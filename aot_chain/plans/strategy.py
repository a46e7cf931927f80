"""Decides from a model's traits how a plan is searched.

Two questions decide most of it, and they are separate. If calls are cheap, we can afford one call
for each step. If the model is small, it needs that help, because it repeats refused steps and
drifts into prose.

    the model                       begins with     switches to step-by-step mode
    in this process                 steps
    tiny, on the user's own server  steps
    on the user's own server        a free reply    after a reply that makes no progress
    at a provider                   a free reply    if it keeps breaking the format
    at a provider, and it reasons   a free reply    never, as each call would think again
    tuned on our traces             a free reply    never, as it knows no other form

A model counts as tiny if its server says that it has very few parameters, it continues a prefill,
and it does not reason (`Traits.needs_leading`). `depends_on_size` lists the plans for which size is
ignored. The user's `resume="steps"` or `resume="notes"` overrides the choice of mode.
"""

import math
from enum import Enum, auto
from typing import NamedTuple

from aot_chain.plans.tree import PlanProblem
from aot_chain.policy import POLICY
from aot_chain.search.call import Traits
from aot_chain.search.prompt import Resume
from aot_chain.search.session import Session


class Switch(Enum):
    """When free replies give way to step-by-step mode."""

    NEVER = auto()
    AFTER_A_STALL = auto()
    AFTER_BAD_FORMAT = auto()


class Strategy(NamedTuple):
    """How the search of a plan treats one kind of model."""

    can_use_steps: bool
    """Whether the model can follow the prompts of step-by-step mode at all."""
    switch: Switch
    refunds_steps: bool
    """Whether calls for single steps are so cheap that they do not use up the default queries."""
    max_prose_tokens: float
    """The tokens of prose with no new step after which a free reply is cancelled."""
    retry_temperature: float
    """The temperature of a retry that has no fork to prefill."""
    constrains_every_step: bool
    """Whether a grammar holds each step to its schema, even after a prefill of part of it."""
    constrains_after_prefill: bool
    """Whether one request may have both a prefilled plan and a schema for its next step."""


def strategy_for(traits: Traits) -> Strategy:
    if traits.calls_are_cheap:
        switch = Switch.AFTER_A_STALL
    elif traits.schema and not traits.reasons:
        switch = Switch.AFTER_BAD_FORMAT
    else:
        switch = Switch.NEVER
    if traits.is_small:
        max_prose_tokens: float = POLICY.max_tokens_without_step
        retry_temperature = POLICY.small_model_retry_temperature
    else:
        max_prose_tokens = math.inf
        retry_temperature = POLICY.retry_temperature
    return Strategy(
        can_use_steps=not traits.tuned,
        switch=switch,
        refunds_steps=traits.calls_are_cheap,
        max_prose_tokens=max_prose_tokens,
        retry_temperature=retry_temperature,
        constrains_every_step=traits.rewinds,
        constrains_after_prefill=not traits.grammar_covers_prefill,
    )


def can_afford_steps(session: Session) -> bool:
    """Return whether the budget has enough queries for step-by-step mode."""
    return bool(session.spare_queries) or session.queries_left >= POLICY.min_queries_for_steps


def depends_on_size(session: Session, problem: PlanProblem, resume: Resume) -> bool:
    """Return whether a tiny model would begin this plan in step-by-step mode.

    It begins with a free reply, like a larger model, in three cases. If the user limits the
    queries, a call for each step may use them up. If there are earlier steps, the model may have to
    revise them. And if no rule ends the plan, a model that is asked for each step seldom stops.
    """
    if resume != "auto" or session.user_budget.queries is not None:
        return False
    return not problem.start_from and not problem.rule_set.open_ended


def begins_with_steps(session: Session, resume: Resume) -> bool:
    """Return whether the model's first reply is a single step, as a free one would be wasted."""
    traits = session.traits
    if resume == "notes":
        return False
    return traits.rewinds or (traits.needs_leading and can_afford_steps(session))
