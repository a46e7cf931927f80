"""The output parsers."""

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
    model_config = ConfigDict(extra="forbid")
    _own_task: ClassVar[str | None] = None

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
            definition.problem(problem)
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
        """Read plain text from any chain. It needs the task and the problem, here or above."""
        return self._deliver(self._read(text, task, problem))

    def parse_result(self, result: list[Generation], *, partial: bool = False) -> R:
        if not isinstance(generation := result[0], ChatGeneration):
            return self.parse(generation.text)
        message = generation.message
        stored = stored_result(message)
        return self._deliver(self._load(stored) if stored else self._read_message(message))

    def _load(self, stored: dict[str, Any]) -> Result:
        name = stored.get("task")
        if self.task and self.task.name != name:
            raise ValueError(f"this parser reads {self.task.name}, but the message is of {name}")
        task = self.task or (get_task(name) if name in BUILT_IN else None)
        result: Result = (task.result_type if task else Result).model_validate(stored)
        return task.typed(result) if task else result

    def _read_message(self, message: BaseMessage) -> Result:
        cut = CUT_SHORT.get(ending_of(message) or "")
        result = self._read(str(message.text), None, None, cut)
        if usage := getattr(message, "usage_metadata", None):
            result.usage = Usage(
                input_tokens=usage["input_tokens"], output_tokens=usage["output_tokens"]
            )
        return result

    def _read(self, text: str, task: Any, problem: Any, cut: Failure | None = None) -> Result:
        task = self.task if task is None else task
        problem = self.problem if problem is None else problem
        if task is None or problem is None:
            raise ValueError("text that no aot-chain Runnable wrote needs task= and problem=")
        definition = get_task(task)
        problem, text = definition.problem(problem), scrub(text)
        result = definition.result(problem, complete(definition.assess(problem, text)), cut)
        result = complete(definition.with_checked_defaults(problem, result))
        result.text = text
        return definition.typed(result)

    def _deliver(self, result: Result) -> R:
        if self.strict and result.status == "failed":
            raise Unsolved(result)
        return cast("R", result)


class AoTOutputParser(_Parser[Result[Answer]], Generic[Answer]):
    """Message in, `Result` out. Given a user's task, it returns the steps in the user's types.

    It also takes a result's JSON data, as a graph's state holds it.

    Args:
        task: The task, in any form that `AoTRunnable` takes. A message of ours does not need it.
        problem: With `task`, it lets the parser read text from any other chain.
        strict: Raise `Unsolved` for a failed result.
        name: The name in traces.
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
    """`AoTOutputParser` for `game24`, with the same arguments. The answer is an expression."""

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
    """`AoTOutputParser` for `crossword`, with the same arguments. The answer is a list of rows.

    The result adds `words`, `warm_start`, `doubtful` and, where the solution is known, `score`.
    After a weighted search it also has `confidence` and `runners_up`.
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
    """`AoTOutputParser` for `creative_writing`, with the same arguments. The answer is text.

    The result adds `plans`, `choice` and `draft`.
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
