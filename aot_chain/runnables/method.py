"""The base class of Algorithm of Thoughts and the baseline methods."""

import warnings
from abc import abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.runnables import Runnable
from pydantic import Field, WithJsonSchema

from aot_chain.effects import Emit, OutOfTime, Program
from aot_chain.lookup import get_task
from aot_chain.models.job import Job
from aot_chain.plans.tree import PlanProblem
from aot_chain.result import Result
from aot_chain.runnables.base import ProgramRunnable
from aot_chain.runnables.inputs import ParsedInput, read
from aot_chain.runnables.message import message_fields
from aot_chain.search.prompt import Style
from aot_chain.search.session import Session
from aot_chain.tasks import BUILT_IN
from aot_chain.tasks.base import BaseTask

if TYPE_CHECKING:
    from langchain_core.tools import BaseTool

TaskLike = str | Path | BaseTask[Any]


class Method(ProgramRunnable[AIMessage]):
    """A way to solve a task's problems with a model, as a Runnable that returns an `AIMessage`.

    The message's content is the text that the method kept, and its metadata holds the `Result`. A
    subclass sets `method` and implements `solve`.
    """

    method: ClassVar[str]
    """The name of the method in results and recordings, such as `aot` or `cot`."""

    task: Any
    shots: int | None = Field(default=None, ge=0, le=50)
    temperature: float | None = Field(default=None, ge=0)

    def __init__(self, task: Any, llm: Any = None, **settings: Any) -> None:
        definition = get_task(task)
        if self.method not in definition.methods:
            usable = ", ".join(sorted(definition.methods))
            raise ValueError(
                f"{self.method} does not apply to {definition.name}: use one of {usable}"
            )
        # A built-in task is stored by its name, so that the Runnable can be serialized.
        stored_task = definition.name if definition.name in BUILT_IN else definition
        super().__init__(llm, task=stored_task, **settings)

    @property
    def definition(self) -> BaseTask[Any]:
        """The task object. The `task` field may hold only its name."""
        return get_task(self.task)

    @abstractmethod
    def solve(self, session: Session, problem: Any) -> Program[Result]:
        """Solve one problem, making model calls through `session`, and return its result.

        This is a generator of effects. The text of the `Emit` effects that it yields becomes the
        content of the method's message.
        """

    def _shots(self, session: Session) -> int:
        """Return how many examples to show: `shots` if it is set, and otherwise the default.

        The default is 0 for a model that `aot-chain train` has tuned.
        """
        if self.shots is not None:
            return self.shots
        return 0 if session.traits.tuned else Style.shots

    @property
    def InputType(self) -> Any:
        """The task's `input` model or, without one, a type that allows its JSON object or text."""
        task = self.definition
        schema = {"anyOf": [task.input_schema(), {"type": "string"}]}
        return getattr(task, "input", None) or Annotated[Any, WithJsonSchema(schema)]

    @property
    def OutputType(self) -> Any:
        return AIMessage

    def _read(self, given: Any) -> ParsedInput:
        return read(self.definition, given)

    def _wants(self) -> tuple[str, bool | None]:
        return self.definition.name, None

    def _tokens_needed(self, problem: Any) -> int:
        return self.definition.output_tokens(problem)

    def _recorded_settings(self) -> dict[str, Any]:
        """Return the settings that must match for a recording to be replayed by this method."""
        return self.model_dump(exclude={"task", "llm", "budget", "name"}, exclude_defaults=True)

    def _subject(self, problem: Any) -> Any:
        task = self.definition
        instruction = None if task.name in BUILT_IN else task.description
        settings = self._recorded_settings()
        subject = [task.name, instruction, self.method, settings, task.dump(problem)]
        earlier = problem.start_from if isinstance(problem, PlanProblem) else None
        return [*subject, earlier] if earlier else subject

    def _program(self, job: Job, problem: Any) -> Program[Result]:
        session = job.session
        task = self.definition
        if self.temperature and not job.model.provider.takes_temperature:
            warnings.warn(
                f"{job.model.name} keeps its own temperature, so temperature= is ignored",
                stacklevel=2,
            )
        if session.traits.tuned:
            job.model.admit(task.prompt(problem, Style(shots=0, tuned=True)).request)
        try:
            result = yield from self.solve(session, problem)
            result = yield from task.with_checked_defaults(problem, result)
        except OutOfTime:
            result = task.result(problem, task.checker(problem, False), session.out_of_time())
        if result.status != "failed":
            job.check_replay()
        return (yield from job.conclude(result, result.method or self.method))

    def _piece(self, emit: Emit) -> AIMessage | None:
        return AIMessageChunk(content=emit.text) if emit.text else None

    def _output(self, text: str | None, value: Result) -> AIMessage:
        if text is None:
            return AIMessageChunk(content="", chunk_position="last", **message_fields(value))
        return AIMessage(text, **message_fields(value))

    def as_tool(  # type: ignore[override]
        self, *, name: str | None = None, description: str | None = None
    ) -> "BaseTool":
        """Return this method as a LangChain tool that an agent can call with a problem.

        The content of the tool's message is the answer, and its artifact is the whole `Result` as
        JSON data. `name` and `description` default to those of the task.
        """
        from aot_chain.runnables.apps import tool

        return tool(self, self.definition, name, description)

    def as_node(
        self, input: str = "messages", output: str = "messages"
    ) -> Runnable[Any, dict[str, Any]]:
        """Return this method as a LangGraph node.

        The node reads the problem from the state's key `input`, and writes to the key `output`. If
        `output` is `messages`, the node appends the method's message. Any other key receives the
        `Result` as plain JSON data, which every checkpointer can store.
        `AoTOutputParser(task).invoke` turns that data back into a `Result` in your own types.
        """
        from aot_chain.runnables.apps import node

        return node(self, input, output)
