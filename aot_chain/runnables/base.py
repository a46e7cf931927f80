"""A program as a Runnable: every calling form, with callbacks and config passed on."""

from abc import abstractmethod
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, closing
from typing import Any, ClassVar, TypeVar

from langchain_core.callbacks.manager import adispatch_custom_event, dispatch_custom_event
from langchain_core.runnables import RunnableConfig, RunnableSerializable
from pydantic import ConfigDict

from aot_chain.calls.budget import Budget
from aot_chain.calls.effects import Program
from aot_chain.models.journal import Playback
from aot_chain.models.model import Model
from aot_chain.models.resolve import aresolve, resolve, validate
from aot_chain.runnables.async_shell import AsyncShell
from aot_chain.runnables.job import EVENT_NAME, Job
from aot_chain.runnables.sync_shell import SyncShell

Output = TypeVar("Output")
_SPARE_QUERIES = 192


class Driven(RunnableSerializable[Any, Output]):
    """Holds settings only. Everything that changes during a call lives in its Job."""

    model_config = ConfigDict(extra="forbid", defer_build=True)
    default_budget: ClassVar[Budget] = Budget(queries=4, output_tokens=16_000, seconds=600)

    llm: Any = None
    budget: Budget = Budget()

    def __init__(self, llm: Any = None, **settings: Any) -> None:
        validate(llm)
        settings["llm"] = llm
        super().__init__(**settings)

    @property
    def limits(self) -> Budget:
        """The budget in force: yours, with the method's defaults where you set none."""
        return self.budget.over(self.default_budget)

    def _limits_for(self, problem: Any) -> Budget:
        return self.limits

    @abstractmethod
    def _read(self, given: Any) -> Any:
        """The input, checked before any model is built or called."""

    @abstractmethod
    def _wants(self) -> tuple[str, bool | None]:
        """The task that a default model must know, and whether prefill is forced on or off."""

    @abstractmethod
    def _subject(self, problem: Any) -> Any:
        """What a recording files its calls under: JSON data, with none of our wording."""

    @abstractmethod
    def _program(self, job: Job, problem: Any) -> Program[Any]: ...

    def _piece(self, text: str) -> Output | None:
        """A streamed piece of the output, if it comes in pieces."""
        return None

    def _output(self, text: str | None, value: Any) -> Output:
        """The whole output or, where the text has been streamed and is None, its last piece."""
        output: Output = value
        return output

    def _job(self, model: Model, problem: Any, config: RunnableConfig) -> Job:
        spare_queries = _SPARE_QUERIES if self.budget.queries is None else 0
        job = Job(model, self._limits_for(problem), spare_queries, config)
        if model.journal:
            job.playback = Playback(model.journal, self._subject(problem))
        job.program = self._program(job, problem)
        return job

    def _run(self, given: Any, config: RunnableConfig, whole: bool) -> Iterator[Output]:
        problem = self._read(given)
        job = self._job(resolve(self.llm, *self._wants()), problem, config)
        shell, texts = SyncShell(job), []
        with closing(shell.run()) as emitted:
            for text, events in emitted:
                for event in events:
                    if job.writer:
                        job.writer(event)
                    if job.traced:
                        dispatch_custom_event(EVENT_NAME, event, config=config)
                if whole:
                    texts.append(text)
                elif text and (piece := self._piece(text)) is not None:
                    yield piece
        yield self._output("".join(texts) if whole else None, shell.value)

    async def _arun(self, given: Any, config: RunnableConfig, whole: bool) -> AsyncIterator[Output]:
        problem = self._read(given)
        job = self._job(await aresolve(self.llm, *self._wants()), problem, config)
        shell, texts = AsyncShell(job), []
        async with aclosing(shell.run()) as emitted:
            async for text, events in emitted:
                for event in events:
                    if job.writer:
                        job.writer(event)
                    if job.traced:
                        await adispatch_custom_event(EVENT_NAME, event, config=config)
                if whole:
                    texts.append(text)
                elif text and (piece := self._piece(text)) is not None:
                    yield piece
        yield self._output("".join(texts) if whole else None, shell.value)

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Output:
        def call(given: Any, run_manager: object, config: RunnableConfig) -> Output:
            (output,) = self._run(given, config, whole=True)
            return output

        return self._call_with_config(call, input, config, **kwargs)

    async def ainvoke(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Output:
        async def call(given: Any, run_manager: object, config: RunnableConfig) -> Output:
            (output,) = [output async for output in self._arun(given, config, whole=True)]
            return output

        return await self._acall_with_config(call, input, config, **kwargs)

    def stream(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[Output]:
        def pieces(
            inputs: Iterator[Any], run_manager: object, config: RunnableConfig
        ) -> Iterator[Output]:
            (given,) = inputs
            yield from self._run(given, config, whole=False)

        yield from self._transform_stream_with_config(iter([input]), pieces, config, **kwargs)

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[Output]:
        async def once() -> AsyncIterator[Any]:
            yield input

        def pieces(
            _: AsyncIterator[Any], run_manager: object, config: RunnableConfig
        ) -> AsyncIterator[Output]:
            return self._arun(input, config, whole=False)

        stream: Any = self._atransform_stream_with_config(once(), pieces, config, **kwargs)
        async with aclosing(stream):
            async for piece in stream:
                yield piece
