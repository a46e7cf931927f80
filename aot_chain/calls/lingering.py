"""How long to let a reply run on that we need no more of: its usage comes at its end."""

import math
from typing import NamedTuple

from aot_chain.calls.call import Call
from aot_chain.calls.traits import Traits


class Patience(NamedTuple):
    seconds: float
    tokens: int


_A_MOMENT = Patience(1.0, 256)


def patience(call: Call, traits: Traits, is_last: bool, tokens_left: int) -> Patience | None:
    """None means to hang up at once."""
    is_step = bool(call.request.form and call.request.form.max_tokens)
    is_counted = traits.counts_as_it_goes or (traits.local and is_step)
    if is_counted or call.ending in ("timeout", "fault"):
        return None
    if call.ending == "length":
        return _A_MOMENT if traits.reasons else None
    if traits.reasons:
        rest = min(tokens_left, call.request.max_tokens - call.counted)
        return Patience(math.inf, max(rest, _A_MOMENT.tokens))
    return _A_MOMENT if is_last or call.ending or traits.may_reason else None
