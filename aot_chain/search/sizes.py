"""How many output tokens a request asks for.

Providers count the limit against the minute's quota, and some reject a high one, so it follows the
kind of call. A model that reasons gets room for that on top.
"""

from aot_chain.search.call import Traits

VERDICT = 512
"""A few lines that end in a word or a number."""
THOUGHT = 2048
"""A list of proposals, a plan, a passage, or a choice among them."""
REPLY = 4096
"""A search or a chain of thought. It grows once a reply has filled it."""
LONG_REPLY = 16_000
REASONING = 25_000


def reasoning_room(traits: Traits) -> int:
    return max(REASONING, traits.thinking_budget) if traits.reasons else 0


def limit(traits: Traits, size: int, is_one_step: bool, least: int) -> int:
    """The owner's limit stands, whether it is higher or lower, but not for a single step."""
    ours = max(size + reasoning_room(traits), least)
    if traits.own_limit:
        ours = min(ours, traits.own_limit) if is_one_step else traits.own_limit
    return min(ours, traits.most_tokens or ours)
