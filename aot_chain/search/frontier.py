"""Chooses the next alternative to try for a refused step or value.

Asked again, a model usually repeats the answer that was refused. But for each token that it wrote,
a server lists the other tokens that it found likely. Each of those gives a fork: the text up to
that token, followed by the alternative. A fork has the model's own probability, so prefilling the
likeliest unused fork is sampling without replacement.

Suppose that the model wrote `{"city": "Rome", "hotel": "Ritz"}`, and listed "Oslo" (log probability
-2) beside "Rome", and "Inn" (-1) beside "Ritz". If it was sure of its own tokens, the forks are:

    {"city": "Rome", "hotel": "Inn      -1
    {"city": "Oslo                      -2

The first is prefilled next, and the tokens that complete it add forks of their own. Nothing here
knows what the rules would accept.
"""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from aot_chain.notations.shapes import Shape
from aot_chain.policy import POLICY
from aot_chain.search.call import Choice


class Fork(NamedTuple):
    """The beginning of a step or a value, to be prefilled, with its log probability."""

    text: str
    logprob: float


class Frontier:
    """The untried forks of one step or value. It is false when there are none."""

    def __init__(self, forks: dict[str, float]) -> None:
        self._logprobs = dict(forks)
        self._taken: set[str] = set()
        self._blamed: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._logprobs)

    def take(
        self, refused: Collection[str] = (), only: Callable[[str], object] | None = None
    ) -> Fork | None:
        """Remove and return the likeliest fork, or return None if no fork is left.

        The forks in `refused` have led to a refusal elsewhere, which lowers their rank. If `only`
        is given and is false for the chosen fork's text, nothing is removed or returned.
        """

        def score(text: str) -> float:
            penalty = POLICY.refused_fork_penalty if text in refused else 0
            return self._logprobs[text] - penalty

        text = max(self._logprobs, key=score, default=None)
        if text is None or (only and not only(text)):
            return None
        self._taken.add(text)
        return Fork(text, self._logprobs.pop(text))

    def keep(self, is_useful: Callable[[str], object]) -> None:
        """Discard each fork for whose text `is_useful` is false."""
        self._logprobs = {
            text: logprob for text, logprob in self._logprobs.items() if is_useful(text)
        }

    def put_back(self, text: str, logprob: float) -> None:
        """Make a fork that was taken available again, with the given log probability."""
        self._logprobs[text] = logprob

    def blame(self, opening: str) -> None:
        """Lower the rank of the forks that begin with `opening`, which seems to cause a refusal.

        Blaming the same text again has no effect.
        """
        if opening in self._blamed:
            return
        self._blamed.add(opening)
        for text in self._logprobs:
            if text.startswith(opening):
                self._logprobs[text] -= POLICY.blamed_fork_penalty

    def grow(self, shape: Shape, text: str, logprob: float, choices: Sequence[Choice]) -> None:
        """Add a fork for each alternative token in a reply, up to the end of its step.

        `text` is what was prefilled of the step, `logprob` is the log probability of that text,
        and `choices` holds the tokens that the model wrote after it.
        """
        for choice in choices:
            if shape.whole(text) is not None:
                break
            for other, other_logprob in choice.others:
                if not _is_usable(other, choice.token):
                    continue
                fork = shape.fork(text, choice.token, other)
                if fork and fork not in self._taken:
                    self._logprobs.setdefault(fork, logprob + other_logprob)
            text += choice.token
            logprob += choice.logprob


def _is_usable(other: str, written: str) -> bool:
    """Return whether an alternative token is plain text, and differs by more than white space."""
    is_special = "<|" in other or "\ufffd" in other
    return other.strip() != written.strip() and not is_special
