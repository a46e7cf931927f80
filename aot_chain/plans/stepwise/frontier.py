"""Drawing a step again without drawing the same one.

A server lists, for each token that the model wrote, the others that it found likely. Each is a
fork: the start of another step, with the model's own probability. Prefilling the likeliest unused
fork is sampling without replacement. Nothing here knows what the rules would accept.
"""

from collections import Counter
from collections.abc import Sequence

from aot_chain.calls.call import Choice
from aot_chain.plans.stepwise.shapes import Shape

_PENALTY = 1.0
"""In log probability, for each of up to two times that a fork was refused at other places."""


class Frontier:
    def __init__(self, starts: dict[str, float]) -> None:
        self._forks = dict(starts)
        self._taken: set[str] = set()

    def take(self, refused: Counter[str]) -> tuple[str, float] | None:
        """The likeliest start that has not been tried, with its log probability."""
        if not self._forks:
            return None
        start = max(self._forks, key=lambda s: self._forks[s] - _PENALTY * min(refused[s], 2))
        self._taken.add(start)
        return start, self._forks.pop(start)

    def grow(self, shape: Shape, text: str, logprob: float, choices: Sequence[Choice]) -> None:
        """Add the forks along a step that was written on from `text`."""
        for written, own, others in choices:
            if shape.whole(text) is not None:
                break
            for other, chance in others:
                fork = shape.fork(text, written, other) if _is_usable(other, written) else None
                if fork and fork not in self._taken:
                    self._forks.setdefault(fork, logprob + chance)
            text, logprob = text + written, logprob + own


def _is_usable(other: str, written: str) -> bool:
    is_special = "<|" in other or "\ufffd" in other
    return other.strip() != written.strip() and not is_special
