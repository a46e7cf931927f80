"""The baseline methods that Algorithm of Thoughts is compared with.

They take the same inputs and budgets as `AoTRunnable`, and their messages go to the same parsers,
so that one method can be swapped for another.
"""

from collections import Counter
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Unpack

from pydantic import Field

from aot_chain import effects, templates
from aot_chain.effects import Emit, Program
from aot_chain.result import Repair, Result
from aot_chain.runnables.method import Method, TaskLike
from aot_chain.runnables.settings import SAMPLING, BaselineSettings, ModelLike
from aot_chain.search.call import CallSpec
from aot_chain.search.checker import Checker
from aot_chain.search.prompt import Prompt
from aot_chain.search.session import Budget, Completion, Session
from aot_chain.search.signals import emit
from aot_chain.search.thoughts import ThoughtSearch
from aot_chain.text import clip
from aot_chain.tree import Tree

_RETRIES = 3
"""The minimum number of extra queries that a default budget allows for retrying failed calls."""
_RANK = {"failed": 0, "partial": 1, "unverified": 2, "solved": 3}
"""The order of a result's statuses, from worst to best."""


class Attempt(NamedTuple):
    """One reply from the model, with the checker that has read it and the result."""

    reply: Completion
    checker: Checker
    result: Result
    feedback: str = ""
    """What to tell the model about this attempt, if the method prepares that in advance."""
    text: str | None = None
    """The reply rewritten as the task's numbered steps, if the model wrote it as JSON."""


class Baseline(Method):
    """The base class of the baselines, which check each reply only once it is finished."""

    # Without this stub, type checkers would derive `__init__` from the pydantic fields.
    if TYPE_CHECKING:

        def __init__(self, task: Any, llm: Any = None, **settings: Any) -> None: ...

    def _default_limits(self) -> Budget:
        calls = self.typical_queries()
        return Budget(
            queries=calls + max(_RETRIES, calls // 4),
            output_tokens=14_000 + 2_000 * calls,
            seconds=600 + 10 * calls,
        )

    def _prompt(self, session: Session, problem: Any, reasoning: bool) -> Program[Prompt]:
        """Build the task's prompt, which asks for a chain of thought if `reasoning` is set.

        The work is yielded as a `Run` effect, because writing the examples may run the user's code,
        which may block.
        """
        write = partial(self.definition.direct, problem, reasoning, self._shots(session))
        prompt: Prompt = yield effects.Run(write)
        return prompt

    def _assess(self, problem: Any, reply: Completion) -> Program[Attempt]:
        """Run the task's checker over a finished reply."""
        checker = yield from self.definition.assess(problem, reply.text)
        return Attempt(reply, checker, self.definition.result(problem, checker, reply.failure))

    def _attempt(self, session: Session, problem: Any, prompt: Prompt) -> Program[Attempt]:
        """Send a prompt to the model once, and check the reply."""
        reply = yield from session.ask(CallSpec(prompt, self.temperature))
        return (yield from self._assess(problem, reply))

    @staticmethod
    def _deliver(session: Session, attempt: Attempt, **fields: Any) -> Program[Result]:
        """Stream the chosen attempt's text and search events to the caller, and return its result.

        `fields` replaces fields of that `Result`, such as `picked_by`.
        """
        yield from emit(session, attempt.checker.tree, attempt.text or attempt.reply.text)
        return attempt.result.model_copy(update=fields)


class IORunnable(Baseline):
    """The input-output baseline, which asks the model once for the answer, with no reasoning.

    Args:
        task, llm, budget, shots, temperature, wording, name: The same as for `AoTRunnable`.
    """

    method: ClassVar[str] = "io"
    _reasoning: ClassVar[bool] = False

    def __init__(
        self, task: TaskLike, llm: ModelLike = None, **settings: Unpack[BaselineSettings]
    ) -> None:
        super().__init__(task, llm, **settings)

    def solve(self, session: Session, problem: Any) -> Program[Result]:
        prompt = yield from self._prompt(session, problem, self._reasoning)
        attempt = yield from self._attempt(session, problem, prompt)
        return (yield from self._deliver(session, attempt))


class CoTRunnable(IORunnable):
    """The chain-of-thought baseline, which asks the model once to reason its way to an answer.

    The model follows a single line of reasoning, with no search or backtracking.

    Args:
        task, llm, budget, shots, temperature, wording, name: The same as for `AoTRunnable`.
    """

    method: ClassVar[str] = "cot"
    _reasoning: ClassVar[bool] = True

    def __init__(
        self, task: TaskLike, llm: ModelLike = None, **settings: Unpack[BaselineSettings]
    ) -> None:
        super().__init__(task, llm, **settings)


class SelfConsistencyRunnable(Baseline):
    """The self-consistency baseline, which takes the most common answer of many chains of thought.

    The task's check plays no part in the vote, so a wrong majority beats a correct minority.

    Args:
        task, llm, budget, shots, temperature, wording, name: The same as for `AoTRunnable`.
            The default temperature is 0.7.
        samples: The number of chains of thought that vote.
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
        prompt = yield from self._prompt(session, problem, reasoning=True)
        replies = yield from session.ask_all([prompt] * self.samples, self.temperature)
        attempts: dict[Completion, Attempt] = {}
        for reply in dict.fromkeys(replies):  # Identical replies are checked only once.
            attempts[reply] = yield from self._assess(problem, reply)
        finished = [attempts[reply] for reply in replies if not reply.failure]
        voters = [a for a in finished if a.result.answer is not None or _has_declined(a)]
        winner = self._majority(voters) if voters else attempts[replies[0]]
        return (yield from self._deliver(session, winner, picked_by="vote"))

    def _majority(self, voters: list[Attempt]) -> Attempt:
        """Return the first attempt that has the most common answer.

        Attempts that gave up, or called the problem impossible, count as one shared answer.
        """
        ballots = [
            "impossible" if _has_declined(voter) else self.definition.ballot(voter.result)
            for voter in voters
        ]
        winning_ballot, _ = Counter(ballots).most_common(1)[0]
        return voters[ballots.index(winning_ballot)]


class UntilItPasses(Baseline):
    """The base class of the baselines that make attempts until the task's check accepts one.

    They also stop when the attempts that `typical_queries()` allows are used up, when a call fails
    with no text, or when the model has twice said that the problem is impossible. The best attempt
    is returned, and the others are listed as repairs.
    """

    _reasoning: ClassVar[bool]
    """Whether the prompt asks for a chain of thought."""
    temperature: float | None = Field(default=SAMPLING, ge=0)

    if TYPE_CHECKING:

        def __init__(self, task: Any, llm: Any = None, **settings: Any) -> None: ...

    def _first_prompt(self, session: Session, problem: Any) -> Program[Prompt]:
        return self._prompt(session, problem, self._reasoning)

    def _next_prompt(self, prompt: Prompt, attempt: Attempt) -> Prompt:
        """Return the prompt that follows a failed attempt. By default, it is the same prompt."""
        return prompt

    def solve(self, session: Session, problem: Any) -> Program[Result]:
        prompt = yield from self._first_prompt(session, problem)
        attempts: list[Attempt] = []
        declined = None
        while len(attempts) < self.typical_queries():
            attempt = yield from self._attempt(session, problem, prompt)
            attempts.append(attempt)
            got_no_reply = attempt.reply.failure and not attempt.reply.text
            if _has_passed(attempt.result) or got_no_reply:
                break
            if sum(map(_has_declined, attempts)) == 2 and not session.traits.tuned:
                declined = attempt
                break
            prompt = self._next_prompt(prompt, attempt)
        best = declined or max(reversed(attempts), key=_quality)  # The latest wins a tie.
        rejected = [
            Repair(clip(other.reply.text, 2000), _failure_reason(other))
            for other in attempts
            if other is not best and other.reply.text
        ]
        failure = best.result.failure
        if failure and attempts[-1].reply.failure:
            failure = attempts[-1].reply.failure  # Report why the last call was cut short.
        repairs = rejected + best.result.repairs
        return (
            yield from self._deliver(
                session, best, picked_by="check", repairs=repairs, failure=failure
            )
        )


def _has_passed(result: Result) -> bool:
    return result.status in ("solved", "unverified")


def _quality(attempt: Attempt) -> tuple[int, bool]:
    """Return a key that ranks attempts by status, and then by whether they have any answer."""
    return _RANK[attempt.result.status], attempt.result.answer is not None


def _has_declined(attempt: Attempt) -> bool:
    """Return whether the model gave up, or said that the problem is impossible."""
    failure = attempt.result.failure
    return failure is not None and failure.code in ("declined", "gave_up")


def _failure_reason(attempt: Attempt) -> str:
    return attempt.result.failure.message if attempt.result.failure else "it is incomplete"


class RefineRunnable(UntilItPasses):
    """The iterative refinement baseline, which gives the model feedback until its answer passes.

    The model writes a whole answer. If the task's check refuses it, the model is told why, and
    writes a new one.

    Args:
        task, llm, budget, shots, temperature, wording, name: The same as for `AoTRunnable`.
            The default temperature is 0.7.
        rounds: The maximum number of answers to ask for, including the first.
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

    def _next_prompt(self, prompt: Prompt, attempt: Attempt) -> Prompt:
        feedback = templates.fill("refine", reason=_failure_reason(attempt))
        if not attempt.reply.text.strip():
            return prompt.with_user_text(templates.text("empty_reply"))
        if _has_declined(attempt):
            feedback = templates.fill("declined", claim=_failure_reason(attempt))
        return prompt.then(("assistant", attempt.reply.text), ("user", feedback))


class BestOfNRunnable(UntilItPasses):
    """The best-of-n baseline, which samples chains of thought until the task's check accepts one.

    The samples are drawn one after another, and the model gets no feedback between them.

    Args:
        task, llm, budget, shots, temperature, wording, name: The same as for `AoTRunnable`.
            The default temperature is 0.7.
        n: The maximum number of chains of thought to sample.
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
    """The Tree of Thoughts baseline (Yao et al., 2023), in which code runs the search.

    The model is called to propose next steps, and to rate the states that they lead to. Every
    proposal request and every rating is a separate call, so one problem can take hundreds of calls.

    Args:
        task, llm, budget, shots, temperature, wording, name: The same as for `AoTRunnable`.
            The default temperature is 0.7.
        breadth: The number of states that are kept at each level of the tree.
        votes: The number of times that the model rates each state.
        check_picks: Whether to accept any proposal that the task's check finds to be a solution.
            If False, the answer is the candidate that the model rates highest.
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
        return Budget(queries=calls, output_tokens=250 * calls, seconds=3600)

    def solve(self, session: Session, problem: Any) -> Program[Result]:
        task = self.definition
        tree = Tree(task.checker(problem, False).tree.nodes[0].label)
        run = ThoughtSearch(
            session, tree, self.breadth, self.votes, self.temperature, self.check_picks
        )
        found = yield from task.thoughts(problem, self._shots(session)).search(run)
        attempt = yield from self._assess(problem, Completion(found.text))
        result = attempt.result
        tree.mark_path(found.node, "open" if result.status == "failed" else "solution")
        yield Emit(found.text, tree.take_events() if session.wants_events else ())
        failure = None
        if not _has_passed(result):
            failure = run.failure or result.failure
        return result.model_copy(
            update={"tree": tree.nodes, "picked_by": found.picked_by, "failure": failure}
        )
