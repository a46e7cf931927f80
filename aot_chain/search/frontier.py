"""From which start a step is tried next.

A server lists, for each token that the model wrote, the others that it found likely. Each is a
fork: the start of another step, with the model's own probability. Prefilling the likeliest unused
fork is sampling without replacement. Nothing here knows what the rules would accept.
"""

from collections import Counter
from collections.abc import Callable, Sequence

from aot_chain.notations.shapes import Shape
from aot_chain.policy import POLICY
from aot_chain.search.call import Choice


class Frontier:
    def __init__(self, starts: dict[str, float]) -> None:
        self._forks = dict(starts)
        self._taken: set[str] = set()
        self._blamed: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._forks)

    def ranked(self, refused: Counter[str]) -> list[str]:
        """The starts that have not been tried, from the likeliest."""
        penalty, most = POLICY.fork_penalty, POLICY.most_fork_penalties
        return sorted(self._forks, key=lambda s: penalty * min(refused[s], most) - self._forks[s])

    def take(
        self, refused: Counter[str], only: Callable[[str], object] | None = None
    ) -> tuple[str, float] | None:
        """The first of those, with its log probability. With `only`, it is left alone unless it is
        of that kind."""
        start = next(iter(self.ranked(refused)), None)
        if start is None or (only and not only(start)):
            return None
        self._taken.add(start)
        return start, self._forks.pop(start)

    def keep(self, is_of_use: Callable[[str], object]) -> None:
        self._forks = {start: chance for start, chance in self._forks.items() if is_of_use(start)}

    def put_back(self, start: str, logprob: float) -> None:
        self._forks[start] = logprob

    def blame(self, opening: str) -> None:
        """The starts that keep all of this come late."""
        if opening not in self._blamed:
            self._blamed.add(opening)
            for start in (start for start in self._forks if start.startswith(opening)):
                self._forks[start] -= POLICY.blame_penalty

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
