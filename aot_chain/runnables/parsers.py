"""Output parsers, which turn a method's message, or any model's reply, into a `Result`."""

from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, cast, overload

from langchain_core.messages import BaseMessage
from langchain_core.output_parsers import BaseOutputParser
from langchain_core.outputs import ChatGeneration, Generation
from langchain_core.runnables import RunnableConfig
from pydantic import ConfigDict
from typing_extensions import TypeVar

from aot_chain.effects import complete
from aot_chain.lookup import get_task
from aot_chain.models.receiver import ending_of
from aot_chain.paper.crossword.results import CrosswordResult
from aot_chain.paper.game24.task import Game24Result
from aot_chain.paper.writing.task import WritingResult
from aot_chain.result import Failure, Result, Usage
from aot_chain.runnables.message import as_message, stored_result
from aot_chain.runnables.unsolved import Unsolved
from aot_chain.search.session import CUT_SHORT
from aot_chain.tasks import BUILT_IN
from aot_chain.tasks.base import BaseTask
from aot_chain.tasks.search_task import SearchTask
from aot_chain.tasks.task import Task
from aot_chain.text import scrub

R = TypeVar("R", bound=Result)
Answer = TypeVar("Answer", default=Any)
Step = TypeVar("Step")
_TaskLike = str | Path | BaseTask[Any] | None


class _Parser(BaseOutputParser[R], Generic[R]):
    """The base class of the parsers.

    A message from one of our methods already carries its result, which only needs to be loaded. Any
    other text is run through the task's checker, which needs the task and the problem.
    """

    model_config = ConfigDict(extra="forbid")
    _own_task: ClassVar[str | None] = None
    """The name of the only task that this class parses, or None if it parses any task."""

    task: Any = None
    problem: Any = None
    strict: bool = True

    def __init__(
        self, task: Any = None, problem: Any = None, strict: bool = True, **settings: Any
    ) -> None:
        task = self._own_task if task is None else task
        definition = None if task is None else get_task(task)
        if definition and self._own_task not in (None, definition.name):
            raise ValueError(f"{type(self).__name__} reads {self._own_task}, not {definition.name}")
        if definition and problem is not None:
            definition.problem(problem)  # Report an invalid problem now.
        super().__init__(**{"task": definition, "problem": problem, "strict": strict}, **settings)

    @property
    def _type(self) -> str:
        return "aot_chain"

    @classmethod
    def is_lc_serializable(cls) -> bool:
        return True

    @classmethod
    def get_lc_namespace(cls) -> list[str]:
        return ["aot_chain"]

    @property
    def lc_attributes(self) -> dict[str, Any]:
        return {"task": self.task.name} if self.task and self.task.name in BUILT_IN else {}

    @property
    def OutputType(self) -> Any:
        return self.task.result_type if self.task else Result

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> R:
        return super().invoke(as_message(input), config, **kwargs)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> R:
        return await super().ainvoke(as_message(input), config, **kwargs)

    def parse(self, text: str, task: Any = None, problem: Any = None) -> R:
        """Check a plain-text reply from any model or chain, and return it as a `Result`.

        This needs the task and the problem. Give them here, or when you create the parser.
        """
        return self._deliver(self._read(text, task, problem))

    def parse_result(self, result: list[Generation], *, partial: bool = False) -> R:
        generation = result[0]
        if not isinstance(generation, ChatGeneration):
            return self.parse(generation.text)
        message = generation.message
        stored = stored_result(message)
        return self._deliver(self._load(stored) if stored else self._read_message(message))

    def _load(self, stored: dict[str, Any]) -> Result:
        """Rebuild a result from the JSON data that one of our methods stored in its message."""
        name = stored.get("task")
        if self.task and self.task.name != name:
            raise ValueError(
                f"this parser reads {self.task.name}, but the message holds a result of {name}: "
                "give the parser the same task as the method"
            )
        task = self.task
        if not task and name in BUILT_IN:
            task = get_task(name)
        if not task:
            return Result.model_validate(stored)
        result: Result = task.typed(task.result_type.model_validate(stored))
        return result

    def _read_message(self, message: BaseMessage) -> Result:
        """Check the text of a message that carries no stored `Result`, and return a new result.

        The result includes the message's token usage, and takes into account whether the provider
        cut the message off.
        """
        cut = CUT_SHORT.get(ending_of(message) or "")
        result = self._read(str(message.text), None, None, cut)
        if usage := getattr(message, "usage_metadata", None):
            result.usage = Usage(
                input_tokens=usage["input_tokens"], output_tokens=usage["output_tokens"]
            )
        return result

    def _read(self, text: str, task: Any, problem: Any, cut: Failure | None = None) -> Result:
        """Run a task's checker over plain text, and return the result.

        `task` and `problem` default to the parser's own if they are None. `cut` says why the text
        ended early, if it did.
        """
        task = self.task if task is None else task
        problem = self.problem if problem is None else problem
        if task is None or problem is None:
            raise ValueError(
                "this text did not come from an aot-chain Runnable, so the parser needs "
                "task= and problem= to check it"
            )
        definition = get_task(task)
        problem = definition.problem(problem)
        text = scrub(text)
        checker = complete(definition.assess(problem, text))
        result = definition.result(problem, checker, cut)
        result = complete(definition.with_checked_defaults(problem, result))
        result.text = text
        return definition.typed(result)

    def _deliver(self, result: Result) -> R:
        """Return a result, or raise `Unsolved` if it has failed and the parser is strict."""
        if self.strict and result.status == "failed":
            raise Unsolved(result)
        return cast("R", result)


class AoTOutputParser(_Parser[Result[Answer]], Generic[Answer]):
    """An output parser that turns the message from `AoTRunnable` or a baseline into a `Result`.

    If you give it your own `Task`, the answer's steps come back in that task's step type. Otherwise
    they are JSON data. The input may also be a result's JSON data, as `as_node` stores it in a
    graph's state.

    Args:
        task: The task, in any form that `AoTRunnable` accepts. It is optional for a message from
            one of this library's methods.
        problem: The problem that was asked. With both `task` and `problem`, the parser can also
            check plain text from any other model or chain.
        strict: Whether to raise `Unsolved` for a failed result. If False, the result is returned.
        name: The name of this parser in LangChain traces.
    """

    @overload
    def __init__(
        self: "AoTOutputParser[list[Step]]",
        task: Task[Step],
        problem: Any = None,
        strict: Literal[True] = True,
        *,
        name: str | None = None,
    ) -> None: ...

    @overload
    def __init__(
        self: "AoTOutputParser[list[Step] | None]",
        task: Task[Step],
        problem: Any = None,
        strict: bool = True,
        *,
        name: str | None = None,
    ) -> None: ...

    @overload
    def __init__(
        self: "AoTOutputParser[list[str]]",
        task: SearchTask,
        problem: Any = None,
        strict: Literal[True] = True,
        *,
        name: str | None = None,
    ) -> None: ...

    @overload
    def __init__(
        self: "AoTOutputParser[Any]",
        task: _TaskLike = None,
        problem: Any = None,
        strict: bool = True,
        *,
        name: str | None = None,
    ) -> None: ...

    def __init__(
        self,
        task: _TaskLike = None,
        problem: Any = None,
        strict: bool = True,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(task, problem, strict, name=name)


class Game24Parser(_Parser[Game24Result]):
    """An output parser for the `game24` task. Its result's answer is an arithmetic expression.

    It takes the same arguments as `AoTOutputParser`.
    """

    _own_task: ClassVar[str | None] = "game24"

    def __init__(
        self,
        task: _TaskLike = None,
        problem: Any = None,
        strict: bool = True,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(task, problem, strict, name=name)


class CrosswordParser(_Parser[CrosswordResult]):
    """An output parser for the `crossword` task. Its result's answer is a list of the grid's rows.

    It takes the same arguments as `AoTOutputParser`. The result also has `words` (the word in each
    slot), `warm_start` (the words that the search started from), `doubtful` (the uncertain words)
    and, if the puzzle came with its solution, `score`. After a weighted search, it has each word's
    probability in `confidence`, and each slot's next best words in `runners_up`.
    """

    _own_task: ClassVar[str | None] = "crossword"

    def __init__(
        self,
        task: _TaskLike = None,
        problem: Any = None,
        strict: bool = True,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(task, problem, strict, name=name)


class WritingParser(_Parser[WritingResult]):
    """An output parser for the `creative_writing` task. Its result's answer is the passage.

    It takes the same arguments as `AoTOutputParser`. The result also has `plans` (the outlines that
    the model proposed), `choice` (the number of the outline that it chose) and `draft` (its first
    version of the passage).
    """

    _own_task: ClassVar[str | None] = "creative_writing"

    def __init__(
        self,
        task: _TaskLike = None,
        problem: Any = None,
        strict: bool = True,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(task, problem, strict, name=name)
