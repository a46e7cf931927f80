"""The methods that AoT is measured against, with its inputs, messages, parsers and budgets."""

from collections import Counter
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Unpack

from pydantic import Field

from aot_chain import effects, templates
from aot_chain.effects import Emit, Program
from aot_chain.result import Repair, Result
from aot_chain.runnables.method import Method, TaskLike
from aot_chain.runnables.settings import BaselineSettings, ModelLike
from aot_chain.search.call import Checkpoint
from aot_chain.search.checker import Checker
from aot_chain.search.prompt import Prompt
from aot_chain.search.session import Budget, Completion, Session
from aot_chain.search.signals import emit
from aot_chain.search.thoughts import ThoughtSearch
from aot_chain.text import clip
from aot_chain.tree import Tree

SAMPLING = 0.7
_RETRIES = 3
_RANK = {"failed": 0, "partial": 1, "unverified": 2, "solved": 3}


class Attempt(NamedTuple):
    reply: Completion
    checker: Checker
    result: Result
    feedback: str = ""
    text: str | None = None
    """The reply in the task's notation, if it was written in another."""


class Baseline(Method):
    if TYPE_CHECKING:  # Or pydantic's metaclass would make one up from the fields.

        def __init__(self, task: Any, llm: Any = None, **settings: Any) -> None: ...

    def _default_limits(self) -> Budget:
        calls = self.typical_queries()
        queries, tokens = calls + max(_RETRIES, calls // 4), 14_000 + 2_000 * calls
        return Budget(queries, tokens, 600 + 10 * calls)

    def _prompt(self, session: Session, problem: Any, reasoning: bool) -> Program[Prompt]:
        """Writing its examples may run a user's code."""
        write = partial(self.definition.direct, problem, reasoning, self._shots(session))
        prompt: Prompt = yield effects.Run(write)
        return prompt

    def _assess(self, problem: Any, reply: Completion) -> Program[Attempt]:
        checker = yield from self.definition.assess(problem, reply.text)
        return Attempt(reply, checker, self.definition.result(problem, checker, reply.failure))

    def _try(self, session: Session, problem: Any, prompt: Prompt) -> Program[Attempt]:
        reply = yield from session.ask(Checkpoint(prompt, self.temperature))
        return (yield from self._assess(problem, reply))

    @staticmethod
    def _deliver(session: Session, attempt: Attempt, **fields: Any) -> Program[Result]:
        yield from emit(session, attempt.checker.tree, attempt.text or attempt.reply.text)
        return attempt.result.model_copy(update=fields)


class IORunnable(Baseline):
    """Input-output prompting: the answer, with no working.

    Args:
        task, llm, budget, shots, temperature, wording, name: As for `AoTRunnable`.
    """

    method: ClassVar[str] = "io"
    _reasoning: ClassVar[bool] = False

    def __init__(
        self, task: TaskLike, llm: ModelLike = None, **settings: Unpack[BaselineSettings]
    ) -> None:
        super().__init__(task, llm, **settings)

    def solve(self, session: Session, problem: Any) -> Program[Result]:
        prompt = yield from self._prompt(session, problem, self._reasoning)
        attempt = yield from self._try(session, problem, prompt)
        return (yield from self._deliver(session, attempt))


class CoTRunnable(IORunnable):
    """Chain of thought: one line of reasoning, with no search.

    Args:
        task, llm, budget, shots, temperature, wording, name: As for `AoTRunnable`.
    """

    method: ClassVar[str] = "cot"
    _reasoning: ClassVar[bool] = True

    def __init__(
        self, task: TaskLike, llm: ModelLike = None, **settings: Unpack[BaselineSettings]
    ) -> None:
        super().__init__(task, llm, **settings)


class SelfConsistencyRunnable(Baseline):
    """The commonest answer of many chains of thought. The check has no say.

    Args:
        task, llm, budget, shots, temperature, wording, name: As for `AoTRunnable`.
            The temperature is 0.7.
        samples: How many chains of thought vote.
    """

    method: ClassVar[str] = "cot-sc"
    samples: int = Field(default=100, ge=1)
    temperature: float | None = Field(default=SAMPLING, ge=0)

    def __init__(
        self,
        task: TaskLike,
        llm: ModelLike = None,
        *,
        samples: int = 100,
        **settings: Unpack[BaselineSettings],
    ) -> None:
        super().__init__(task, llm, samples=samples, **settings)

    def typical_queries(self) -> int:
        return self.samples

    def solve(self, session: Session, problem: Any) -> Program[Result]:
        prompts = [(yield from self._prompt(session, problem, True))] * self.samples
        attempts = {}
        replies = yield from session.ask_all(prompts, self.temperature)
        for reply in dict.fromkeys(replies):
            attempts[reply] = yield from self._assess(problem, reply)
        answered = [attempts[reply] for reply in replies if not reply.failure]
        voters = [a for a in answered if a.result.answer is not None or _declines(a)]
        ballots = [
            "impossible" if _declines(a) else self.definition.ballot(a.result) for a in voters
        ]
        winner = (
            voters[ballots.index(Counter(ballots).most_common(1)[0][0])]
            if voters
            else attempts[replies[0]]
        )
        return (yield from self._deliver(session, winner, picked_by="vote"))


class UntilItPasses(Baseline):
    """One attempt after another, until the task's check accepts one."""

    _reasoning: ClassVar[bool]
    temperature: float | None = Field(default=SAMPLING, ge=0)

    if TYPE_CHECKING:

        def __init__(self, task: Any, llm: Any = None, **settings: Any) -> None: ...

    def _opening(self, session: Session, problem: Any) -> Program[Prompt]:
        return self._prompt(session, problem, self._reasoning)

    def _next(self, prompt: Prompt, attempt: Attempt) -> Prompt:
        return prompt

    def solve(self, session: Session, problem: Any) -> Program[Result]:
        prompt = yield from self._opening(session, problem)
        attempts: list[Attempt] = []
        declined = None
        while len(attempts) < self.typical_queries():
            attempts.append(attempt := (yield from self._try(session, problem, prompt)))
            if _RANK[attempt.result.status] > 1 or (
                attempt.reply.failure and not attempt.reply.text
            ):
                break
            if sum(map(_declines, attempts)) == 2 and not session.traits.tuned:
                declined = attempt
                break
            prompt = self._next(prompt, attempt)
        best = declined or max(
            reversed(attempts), key=lambda a: (_RANK[a.result.status], a.result.answer is not None)
        )
        rejected = [
            Repair(clip(a.reply.text, 2000), _fault(a))
            for a in attempts
            if a is not best and a.reply.text
        ]
        failure = best.result.failure and (attempts[-1].reply.failure or best.result.failure)
        return (
            yield from self._deliver(
                session,
                best,
                picked_by="check",
                repairs=rejected + best.result.repairs,
                failure=failure,
            )
        )


def _declines(attempt: Attempt) -> bool:
    failure = attempt.result.failure
    return failure is not None and failure.code in ("declined", "gave_up")


def _fault(attempt: Attempt) -> str:
    return attempt.result.failure.message if attempt.result.failure else "it is incomplete"


class RefineRunnable(UntilItPasses):
    """An answer, then the check's feedback and another answer, for up to `rounds` in all.

    Args:
        task, llm, budget, shots, temperature, wording, name: As for `AoTRunnable`.
            The temperature is 0.7.
        rounds: The most answers.
    """

    method: ClassVar[str] = "refine"
    _reasoning: ClassVar[bool] = False
    rounds: int = Field(default=10, ge=1)

    def __init__(
        self,
        task: TaskLike,
        llm: ModelLike = None,
        *,
        rounds: int = 10,
        **settings: Unpack[BaselineSettings],
    ) -> None:
        super().__init__(task, llm, rounds=rounds, **settings)

    def typical_queries(self) -> int:
        return self.rounds

    def _next(self, prompt: Prompt, attempt: Attempt) -> Prompt:
        feedback = templates.fill("refine", reason=_fault(attempt))
        if not attempt.reply.text.strip():
            return prompt.told(templates.text("empty_reply"))
        if _declines(attempt):
            feedback = templates.fill("declined", claim=_fault(attempt))
        return prompt.then(("assistant", attempt.reply.text), ("user", feedback))


class BestOfNRunnable(UntilItPasses):
    """Up to `n` chains of thought; the first that the task's check accepts is the answer.

    Args:
        task, llm, budget, shots, temperature, wording, name: As for `AoTRunnable`.
            The temperature is 0.7.
        n: The most chains of thought.
    """

    method: ClassVar[str] = "best-of-n"
    _reasoning: ClassVar[bool] = True
    n: int = Field(default=8, ge=1)

    def __init__(
        self,
        task: TaskLike,
        llm: ModelLike = None,
        *,
        n: int = 8,
        **settings: Unpack[BaselineSettings],
    ) -> None:
        super().__init__(task, llm, n=n, **settings)

    def typical_queries(self) -> int:
        return self.n


class ToTRunnable(Baseline):
    """Tree of Thoughts (Yao et al., 2023). Each sample and each vote is a call of its own.

    Args:
        task, llm, budget, shots, temperature, wording, name: As for `AoTRunnable`.
            The temperature is 0.7.
        breadth: How many states a level keeps.
        votes: How many times each state is valued.
        check_picks: Take any proposal that solves the problem. False takes the candidate that
            the model values most.
    """

    method: ClassVar[str] = "tot"
    breadth: int = Field(default=5, ge=1)
    votes: int = Field(default=3, ge=1)
    check_picks: bool = True
    temperature: float | None = Field(default=SAMPLING, ge=0)

    def __init__(
        self,
        task: TaskLike,
        llm: ModelLike = None,
        *,
        breadth: int = 5,
        votes: int = 3,
        check_picks: bool = True,
        **settings: Unpack[BaselineSettings],
    ) -> None:
        super().__init__(
            task, llm, breadth=breadth, votes=votes, check_picks=check_picks, **settings
        )

    def typical_queries(self) -> int:
        return 14 * self.breadth * self.votes

    def _default_limits(self) -> Budget:
        calls = 10 * self.typical_queries()
        return Budget(calls, 250 * calls, 3600)

    def solve(self, session: Session, problem: Any) -> Program[Result]:
        task = self.definition
        tree = Tree(task.checker(problem, False).tree.nodes[0].label)
        run = ThoughtSearch(
            session, tree, self.breadth, self.votes, self.temperature, self.check_picks
        )
        found = yield from task.thoughts(problem, self._shots(session)).search(run)
        result = (yield from self._assess(problem, Completion(found.text))).result
        tree.mark_path(found.node, "open" if result.status == "failed" else "solution")
        yield Emit(found.text, tree.take_events() if session.wants_events else ())
        failure = (run.failure or result.failure) if _RANK[result.status] < 2 else None
        return result.model_copy(
            update={"tree": tree.nodes, "picked_by": found.picked_by, "failure": failure}
        )
