"""The interface between a task and the methods that solve it.

A task is a kind of problem, such as the Game of 24 or a user's `Task`. A method is a way to solve
problems with a model, such as Algorithm of Thoughts or chain of thought. Methods use only the
interface defined here, so built-in tasks and users' tasks work in the same way.

For the input "4 9 10 13", Algorithm of Thoughts calls `problem` to parse the input, `prompt` to
build the prompt, `checker` to get an object that judges each line of the reply, and `result` to
turn what that checker has read into a `Result`.

A function that returns a `Program` is a generator of effects, and is called with `yield from`.
See `effects.py`.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from random import Random
from typing import Any, ClassVar, Generic, TypeVar

from aot_chain.effects import Program, at_once
from aot_chain.notations.thinking import Visible
from aot_chain.result import Failure, Result
from aot_chain.search.checker import Checker
from aot_chain.search.prompt import Prompt, Style
from aot_chain.search.session import Session
from aot_chain.search.thoughts import Thoughts
from aot_chain.tasks.readers import DataLayout, ProblemReader

P = TypeVar("P")

ALL_METHODS = frozenset({"aot", "io", "cot", "cot-sc", "refine", "best-of-n", "tot"})


class Scored(ABC, Generic[P]):
    """The part of a task that benchmarks use: reading problems and scoring results."""

    name: str
    free_text: bool = False
    """Whether any text is a valid problem."""
    judged: bool = False
    """Whether the task's answers are passages of prose, which `CoherenceJudge` can rate."""
    data_layout = DataLayout()

    def doubt(self, fields: dict[str, Any], is_answered: bool) -> str | None:
        """Return why a data file's columns may have been misread, or None if nothing is suspect.

        This is called when we have guessed from the columns' names which of them hold the problem.
        For example, a column that would be sent to the model may really hold the answer.

        Args:
            fields: The cells of one row that were taken to be the problem, by name.
            is_answered: Whether one of the file's columns was taken to be the answer.
        """
        return None

    @abstractmethod
    def problem(self, raw: Any) -> P:
        """Read a problem in any form that the task accepts, or raise InvalidProblem."""

    @abstractmethod
    def dump(self, problem: P) -> Any:
        """Return a problem as JSON data, in a form that the `problem` method can read back."""

    def typed(self, result: Result) -> Result:
        """Return a result with its answer converted from JSON data to the user's own types."""
        return result

    def gold(self, problem: P, given: Any) -> Any:
        """Return the reference answer to score a problem against, as JSON data.

        `given` is the answer in the data file, or None. A task may instead use an answer that came
        with the problem, such as the solution in a crossword file. Returns None if there is no
        reference answer, or if the task is scored without one, which is the default.
        """
        return None

    def score(self, result: Result, gold: Any) -> dict[str, float]:
        """Return a result's benchmark scores by name, with the main score first.

        `gold` is the reference answer, or None. By default it is unused, and the only score is
        `success`, which is 1 for a `solved` result and otherwise 0.
        """
        return {"success": float(result.status == "solved")}

    def error_class(self, result: Result) -> str:
        """Return the category under which a benchmark report counts a failed result.

        By default it is the failure's code, or "wrong answer" if the result has no failure. Some
        built-in tasks use the categories of the paper's error analysis instead.
        """
        return result.failure.code.replace("_", " ") if result.failure else "wrong answer"

    def functions(self) -> Sequence[object]:
        """Return the user's functions and classes that decide the task's scores.

        A benchmark run stores a digest of their source code, to detect that they have changed.
        """
        return ()

    def held_out(self, split: str) -> Sequence[P]:
        """Return the problems of the `validation` or `test` split, which training never uses.

        The sequence is empty if the task has no problems of its own.
        """
        return ()


class BaseTask(ProblemReader[P], Scored[P]):
    """A kind of problem, with the prompts and the checker that methods need to solve it."""

    result_type: ClassVar[type[Result]] = Result
    methods: frozenset[str] = ALL_METHODS
    """The names of the methods that apply to this task."""
    has_styles: bool = False
    """Whether the task generates its examples, so that `search=` and `length=` can vary them."""
    has_weighted_search: bool = False
    """Whether the task can be searched in code, guided by the model's token probabilities."""
    lesson_shares: Mapping[str, float] = {}
    """For each method that the task writes fine-tuning data for, its share of the tokens."""

    # Problems

    @abstractmethod
    def input_schema(self) -> dict[str, Any]:
        """Return the JSON Schema of a problem written as an object, for a tool's arguments."""

    # Methods

    def prepare(self, session: Session, problem: P) -> Program[tuple[P, Failure | None]]:
        """Run any stage that precedes the search, such as proposing a crossword's words.

        Returns the problem to search, and the stage's failure or None. By default there is no such
        stage, and the problem is returned unchanged.
        """
        return at_once((problem, None))

    def search_by_weights(self, session: Session, problem: P, shots: int | None) -> Program[Result]:
        """Solve a problem with a search in code that is guided by the model's token probabilities.

        `shots` is the number of examples in the prompt, or None for the default. Only a task with
        `has_weighted_search` implements this. It raises `CannotPredict` if the server turns out not
        to list token probabilities.
        """
        raise NotImplementedError

    @abstractmethod
    def prompt(self, problem: P, style: Style) -> Prompt:
        """Return the Algorithm of Thoughts prompt, with examples written in the given style."""

    @abstractmethod
    def direct(self, problem: P, reasoning: bool, shots: int) -> Prompt:
        """Return a prompt that asks for an answer with no search, and shows `shots` examples.

        With `reasoning` it is a chain-of-thought prompt. Otherwise it asks for the answer alone.
        """

    @abstractmethod
    def checker(self, problem: P, strict: bool) -> Checker:
        """Return a new checker, which reads a model's reply to this problem line by line.

        A strict checker steers a search by refusing bad lines. A lenient checker reads text that
        is already written, and only records the mistakes.
        """

    def thoughts(self, problem: P, shots: int) -> Thoughts:
        """Return the object that runs the Tree of Thoughts baseline on one problem.

        `shots` is the number of examples in its prompts. A task must implement this only if
        `methods` includes `tot`.
        """
        raise NotImplementedError

    def output_tokens(self, problem: P) -> int:
        """Return how many output tokens a large problem needs, or 0 if the default is enough.

        The number can raise a default budget, but never a limit that the user set.
        """
        return 0

    # Results

    def assess(self, problem: P, reply: str) -> Program[Checker]:
        """Check a model's finished reply line by line, and return the checker that has read it.

        The checker is not strict, so it only records the mistakes. The model's thinking,
        such as a `<think>` block, is skipped.
        """
        checker = self.checker(problem, strict=False)
        for line in Visible().lines(reply.split("\n")):
            yield from checker.judge(line)
        yield from checker.settle()
        return checker

    def result(self, problem: P, checker: Checker, cut: Failure | None = None) -> Result:
        """Build a `Result` from the lines that a checker has read.

        `cut` says why the reply or the search ended early, such as a spent budget. If there is no
        complete answer, `cut` is reported as the failure in place of the checker's own reason.
        """
        verdict = checker.verdict()
        # An answer that nothing proves may be a truncated one, such as "12" from "120".
        may_be_truncated = verdict.status == "unverified" or verdict.ends_with_reply
        if cut and may_be_truncated and not checker.strict:
            verdict = replace(verdict, status="failed")
        if checker.claim and not cut and not checker.strict:
            cut = Failure("declined", checker.claim)
        if cut and not verdict.complete:
            status = "failed" if cut.code == "declined" else verdict.status
            verdict = replace(verdict, status=status, failure=cut)
        checker.tree.mark_path(checker.leaf, "open" if verdict.status == "failed" else "solution")
        return self.result_type(
            task=self.name,
            problem=self.dump(problem),
            answer=verdict.answer,
            status=verdict.status,
            failure=verdict.failure,
            tree=checker.tree.nodes,
            repairs=checker.repairs,
            **verdict.parts,
        )

    def with_checked_defaults(self, problem: P, result: Result) -> Program[Result]:
        """Return a result whose answer includes the generated default values that its checks saw.

        A pydantic field with a `default_factory`, such as a new id, gets another value each time
        the answer is parsed, unless the value is written into the answer. This base version returns
        the result unchanged.
        """
        return at_once(result)

    def ballot(self, result: Result) -> str:
        """Return a result's key in a majority vote. Equivalent answers get the same key."""
        return "".join(repr(result.answer).split())

    def blind_search(self, problem: P, rng: Random | None) -> Iterator[str] | None:
        """Return the lines of a depth-first search of the legal moves that uses no model.

        Benchmarks use it as a control. Moves are tried in random order if `rng` is given, and
        otherwise in the order listed. Returns None if the task cannot list its moves.
        """
        return None

    # Training

    def lesson(self, method: str, rng: Random) -> Prompt:
        """Return one random fine-tuning example: a prompt whose last turn is the reply to learn.

        `method` names the method whose reply is taught, such as `aot`. It is a key of
        `lesson_shares`.
        """
        raise NotImplementedError


def object_schema(optional: Sequence[str] = (), **properties: dict[str, Any]) -> dict[str, Any]:
    """Return the JSON Schema of an object. Properties not named in `optional` are required."""
    required = [name for name in properties if name not in optional]
    return {"type": "object", "properties": properties, "required": required}
