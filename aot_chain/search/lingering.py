"""How long to let a reply run on that we need no more of: its usage comes at its end."""

import math
import time
from typing import NamedTuple

from aot_chain.search.call import Call, Traits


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
    rest = max(min(tokens_left, call.request.max_tokens - call.counted), _A_MOMENT.tokens)
    if traits.reasons:
        return Patience(math.inf, rest)
    if traits.may_reason:  # The longer it took to get here, the likelier it is that it thought.
        return Patience(max(3 * (time.monotonic() - call.began), _A_MOMENT.seconds), rest)
    return _A_MOMENT if is_last or call.ending else None
