"""Running one check on many values, and remembering its verdicts."""

import inspect
from collections import Counter, defaultdict
from collections.abc import Awaitable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from aot_chain.checks.concurrency import Batch
from aot_chain.checks.parts import Found
from aot_chain.checks.snapshots import is_same, quick_copy
from aot_chain.checks.verdicts import PathCheck, Verdict, verdict_of
from aot_chain.effects import Program, Run, Wait
from aot_chain.text import clip

Judged = tuple[Found, Verdict]
Seen = Counter[tuple["RememberedCheck", str]]
"""How often each check has met each value so far, in one reading of a document."""


class _NewValue(NamedTuple):
    """A value with no cached verdict: its index, its `repr`, and how many equals precede it."""

    position: int
    key: str
    occurrence: int


class RememberedCheck:
    """Runs a user's check for one request, and caches its verdicts.

    A document is judged again after every repair, and a check may be slow or paid for. So the check
    is called only for new values. If a document has equal values, it is called for each of them,
    because a check may count them.
    """

    def __init__(self, check: PathCheck, path: str, request: Any, concurrency: int) -> None:
        self._concurrency = concurrency
        self._check = check
        self._path = path
        self._request = request
        self._known: dict[str, list[tuple[Any, Verdict]]] = defaultdict(list)
        """The values and verdicts so far, by the value's `repr`, with one entry per occurrence."""
        self._unindexed: list[tuple[Any, Verdict]] = []
        """The first verdicts, not yet in `_known`. Indexing is slow, and clean replies skip it."""

    def verdicts(self, values: Sequence[Any], seen: Seen | None = None) -> Program[list[Verdict]]:
        """Return each value's verdict. The pieces of one document must share a `seen` counter."""
        if seen is None and not (self._known or self._unindexed):
            verdicts = yield from self._ask(values)
            self._unindexed = list(zip(values, verdicts, strict=True))
            return verdicts
        for value, verdict in self._unindexed:
            self._known[repr(value)].append((value, verdict))
        self._unindexed = []
        return (yield from self._recall_or_ask(values, Counter() if seen is None else seen))

    def _recall_or_ask(self, values: Sequence[Any], seen: Seen) -> Program[list[Verdict]]:
        """Return the cached verdict for each value that has one, and run the check on the rest."""
        verdicts: list[Verdict] = [None] * len(values)
        new: list[_NewValue] = []
        for index, value in enumerate(values):
            key = repr(value)
            occurrence = seen[self, key]
            seen[self, key] += 1
            known = self._known[key]
            if occurrence < len(known) and is_same(known[occurrence][0], value):
                verdicts[index] = known[occurrence][1]
            else:
                new.append(_NewValue(index, key, occurrence))
        answers = yield from self._ask([values[each.position] for each in new])
        for (index, key, occurrence), verdict in zip(new, answers, strict=True):
            verdicts[index] = verdict
            self._known[key][occurrence : occurrence + 1] = [(values[index], verdict)]
        return verdicts

    def _ask(self, values: Sequence[Any]) -> Program[list[Verdict]]:
        """Call the check on a copy of each value, and return its verdicts.

        All the calls share one `Run`, because each effect may cost a thread switch.
        """
        returned: list[Any] = []
        is_wanted = True

        def call_all() -> None:
            try:
                for value in values:
                    if is_wanted:
                        returned.append(self._check(quick_copy(value), self._request))
            except Exception as error:
                self._add_note(error, values[len(returned)])
                raise

        try:
            if values:
                yield Run(call_all)
            pending = [i for i, answer in enumerate(returned) if _is_pending(answer)]
            jobs = [partial(self._awaited, returned[index], values[index]) for index in pending]
            if jobs:
                answers = yield Wait(Batch(jobs, self._concurrency))
                for index, answer in zip(pending, answers, strict=True):
                    returned[index] = answer
            for index, answer in enumerate(returned):
                if answer is not None:
                    with self._noting(values[index]):
                        returned[index] = verdict_of(answer)
        except BaseException:
            is_wanted = False  # After a timeout, stop the thread from checking the other values.
            _close_unstarted(returned)
            raise
        return returned

    async def _awaited(self, answer: Awaitable[Any], value: Any) -> Any:
        with self._noting(value):
            return await answer

    @contextmanager
    def _noting(self, value: Any) -> Iterator[None]:
        """Add a note to any exception in the block, which shows the value that was checked."""
        try:
            yield
        except Exception as error:
            self._add_note(error, value)
            raise

    def _add_note(self, error: Exception, value: Any) -> None:
        error.add_note(f"The check at {self._path} was given: {clip(repr(value), 2000)}")


def _is_pending(answer: Any) -> bool:
    return answer is not None and inspect.isawaitable(answer)


def _close_unstarted(answers: Sequence[Any]) -> None:
    """Close the coroutines that will never be awaited, or Python would warn about each."""
    for answer in answers:
        if inspect.iscoroutine(answer) and inspect.getcoroutinestate(answer) == "CORO_CREATED":
            answer.close()
