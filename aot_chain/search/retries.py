"""How long to pause before a call that broke is made again."""

import random
from dataclasses import dataclass

from aot_chain.search.call import Fault

_MOST_FAILURES = 6
_LONGEST_BACKOFF = 20


@dataclass
class Faults:
    """Those that have come in a row."""

    failures: int = 0
    waits: int = 0

    @property
    def are_too_many(self) -> bool:
        return self.failures >= _MOST_FAILURES

    def pause_after(self, fault: Fault) -> float:
        """Count the fault, and give the seconds. Raises what no retry mends."""
        jitter = random.uniform(0.5, 1)
        if fault.kind == "limited":  # Only the clock bounds these, so the pauses must grow.
            self.waits += 1
            first = 0.5 if fault.retry_after is None else 0.01
            backoff: float = min(first * 2 ** min(self.waits, 12), _LONGEST_BACKOFF)
            return max(fault.retry_after or 0, backoff * jitter)
        if fault.kind == "transient":
            self.failures += 1
            backoff = 0.125 * 2**self.failures
            return backoff * jitter if fault.retry_after is None else fault.retry_after
        raise fault.error
