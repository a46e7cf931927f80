"""Running one check on many values, and remembering its verdicts."""

import inspect
from collections import Counter, defaultdict
from collections.abc import Awaitable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from aot_chain.checks.concurrency import Batch
from aot_chain.checks.parts import Found
from aot_chain.checks.snapshots import is_same, quick_copy
from aot_chain.checks.verdicts import PathCheck, Verdict, verdict_of
from aot_chain.effects import Program, Run, Wait
from aot_chain.text import clip

Judged = tuple[Found, Verdict]
Seen = Counter[tuple["RememberedCheck", str]]
"""How often each check has met each value so far, in one reading of a document."""


class RememberedCheck:
    """A user's check, for one request.

    A document is read again after every repair, and a check may be slow or paid for. So it is asked
    only about new values. Equal values in one document are each asked about, because a check may
    count them.
    """

    def __init__(self, check: PathCheck, path: str, request: Any, concurrency: int) -> None:
        self._concurrency = concurrency
        self._check = check
        self._path = path
        self._request = request
        self._known: dict[str, list[tuple[Any, Verdict]]] = defaultdict(list)
        self._unfiled: list[tuple[Any, Verdict]] = []
        """The first reading's verdicts. Filing them is slow, and a clean reply never needs it."""

    def verdicts(self, values: Sequence[Any], seen: Seen | None = None) -> Program[list[Verdict]]:
        """Return the verdict on each value. Pass `seen` if the document is read in pieces."""
        if seen is None and not (self._known or self._unfiled):
            verdicts = yield from self._ask(values)
            self._unfiled = list(zip(values, verdicts, strict=True))
            return verdicts
        for value, verdict in self._unfiled:
            self._known[repr(value)].append((value, verdict))
        self._unfiled = []
        return (yield from self._recall_or_ask(values, Counter() if seen is None else seen))

    def _recall_or_ask(self, values: Sequence[Any], seen: Seen) -> Program[list[Verdict]]:
        verdicts: list[Verdict] = [None] * len(values)
        new: list[tuple[int, str, int]] = []
        for index, value in enumerate(values):
            name = repr(value)
            occurrence = seen[self, name]
            seen[self, name] += 1
            known = self._known[name]
            if occurrence < len(known) and is_same(known[occurrence][0], value):
                verdicts[index] = known[occurrence][1]
            else:
                new.append((index, name, occurrence))
        answers = yield from self._ask([values[index] for index, _, _ in new])
        for (index, name, occurrence), verdict in zip(new, answers, strict=True):
            verdicts[index] = verdict
            self._known[name][occurrence : occurrence + 1] = [(values[index], verdict)]
        return verdicts

    def _ask(self, values: Sequence[Any]) -> Program[list[Verdict]]:
        """Call the check on a copy of each value, all in one effect: an effect may cost a thread
        switch."""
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
            is_wanted = False  # After a timeout, the thread would go on with the other values.
            _close_unstarted(returned)
            raise
        return returned

    async def _awaited(self, answer: Awaitable[Any], value: Any) -> Any:
        with self._noting(value):
            return await answer

    @contextmanager
    def _noting(self, value: Any) -> Iterator[None]:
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
