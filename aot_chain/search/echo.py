"""Models that are asked to continue often repeat what they were given."""

from collections.abc import Sequence

_SURELY_AN_ECHO = 3


class EchoFilter:
    """Takes the repeated part off the front of one reply.

    Lines are held back while they follow the given text. They are dropped if they reach its
    end or run long, and let through if they prove to be a line or two that merely recur.
    """

    def __init__(self, given: Sequence[str]) -> None:
        self._given = [line.strip() for line in given if line.strip()]
        self._places = list(range(len(self._given)))
        self._held: list[str] = []

    def __call__(self, line: str) -> list[str]:
        if not self._places:
            return [line]
        if not (text := line.strip()):
            return []
        self._places = [at + 1 for at in self._places if self._given[at] == text]
        if not self._places:
            return [*self.release(), line]
        self._held.append(line)
        if self._places[-1] == len(self._given):
            self._held.clear()
            self._places.pop()
        return []

    def release(self) -> list[str]:
        held, self._held = self._held, []
        return held if len(held) < _SURELY_AN_ECHO else []
