"""The base class that turns a program, which is a generator of effects, into a Runnable.

LangChain has many calling forms: sync or async, whole or streamed, single or batched. So that they
agree, a subclass writes its logic once, in `_program`, with no I/O. For example, `invoke(x)` parses
`x` with `_read`, resolves the model, builds a `Job` that holds the budget, and has a `SyncShell`
run the program. `stream(x)` does the same, and also yields what the program emits along the way.
"""

import tomllib
from abc import abstractmethod
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import aclosing, closing
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

from langchain_core.callbacks.manager import adispatch_custom_event, dispatch_custom_event
from langchain_core.runnables import RunnableConfig, RunnableSerializable, get_config_list
from pydantic import ConfigDict, field_validator

from aot_chain import reading, templates
from aot_chain.effects import Emit, Program
from aot_chain.models.job import EVENT_NAME, Invocation, Job
from aot_chain.models.model import Model
from aot_chain.models.resolve import aresolve, resolve, serves_one_at_a_time, validate
from aot_chain.models.sync_shell import SyncShell
from aot_chain.policy import POLICY
from aot_chain.runnables.inputs import ParsedInput
from aot_chain.search.call import Traits
from aot_chain.search.session import Budget

if TYPE_CHECKING:
    from aot_chain.models.journal import Playback

Output = TypeVar("Output")


def read_wording(given: Mapping[str, str] | str | Path | None) -> templates.Wording:
    """Validate a `wording` argument: a mapping of template names to text, or a TOML file of one."""
    if isinstance(given, str | Path):
        try:
            given = tomllib.loads(reading.tidy(reading.read_text(Path(given))))
        except tomllib.TOMLDecodeError as error:
            raise ValueError(f"{given}: {error}") from None
    wording = given or {}
    for name, text in wording.items():
        if not isinstance(text, str):
            raise ValueError(f"the wording of {name} must be text")
    templates.check(wording)
    return tuple(wording.items())


class ProgramRunnable(RunnableSerializable[Any, Output]):
    """A Runnable that runs a program. It holds only settings: a call's state is in its `Job`."""

    model_config = ConfigDict(extra="forbid", defer_build=True)
    default_budget: ClassVar[Budget] = Budget(queries=4, output_tokens=16_000, seconds=600)

    llm: Any = None
    budget: Budget = Budget()
    wording: dict[str, str] | None = None

    def __init__(self, llm: Any = None, **settings: Any) -> None:
        validate(llm)
        settings["llm"] = llm
        super().__init__(**settings)

    @field_validator("wording", mode="before")
    @classmethod
    def _read_wording(cls, given: Any) -> dict[str, str] | None:
        return dict(read_wording(given)) or None

    @classmethod
    def is_lc_serializable(cls) -> bool:
        return True

    @classmethod
    def get_lc_namespace(cls) -> list[str]:
        return ["aot_chain"]

    @property
    def lc_attributes(self) -> dict[str, Any]:
        return {"budget": asdict(self.budget)}

    @property
    def limits(self) -> Budget:
        """The budget in effect: the limits that you set, and the method's defaults for the rest."""
        default = self._default_limits()
        if spare := self._spare_queries():
            queries = (default.queries or 0) + spare
            default = replace(default, queries=queries, prompt_reads=POLICY.default_prompt_reads)
        return self.budget.over(default)

    def _default_limits(self) -> Budget:
        return self.default_budget

    def _spare_queries(self) -> int:
        """Return how many extra calls a plan's search may add to the default query limit.

        It is 0 if this Runnable searches for no plan, or if the user set `Budget.queries`.
        """
        has_spare = self._searches_a_plan() and self.budget.queries is None
        return POLICY.spare_queries if has_spare else 0

    def _searches_a_plan(self) -> bool:
        """Return whether this searches for a list of steps, and so may need a call for each."""
        return False

    def typical_queries(self) -> int:
        """Return the usual number of calls for a problem. Default budgets and dry runs use it."""
        return 1

    def _tokens_needed(self, problem: Any) -> int:
        """Return how many output tokens a large problem needs, or 0 if the default is enough."""
        return 0

    def _limits_for(self, problem: Any, traits: Traits) -> Budget:
        """Return one problem's budget, with the defaults raised to fit the problem and model."""
        default = replace(self.limits, queries=self._default_limits().queries)
        assert default.output_tokens and default.seconds
        tokens = max(default.output_tokens, self._tokens_needed(problem), traits.own_limit or 0)
        tokens += traits.reasoning_room * (self.typical_queries() + POLICY.spare_reasoning_calls)
        seconds = default.seconds * (POLICY.reasoning_slowdown if traits.reasons else 1)
        return self.budget.over(replace(default, output_tokens=tokens, seconds=seconds))

    @abstractmethod
    def _read(self, given: Any) -> ParsedInput:
        """Parse and validate the input. This runs before any model is built or called."""

    @abstractmethod
    def _wants(self) -> tuple[str, bool | None]:
        """Return the task's name, for choosing a default model, and the `prefill` setting."""

    @abstractmethod
    def _subject(self, problem: Any) -> Any:
        """Return JSON data that keys a problem's calls in a recording, free of our prompts."""

    @abstractmethod
    def _program(self, job: Job, problem: Any) -> Program[Any]:
        """Return the effect generator that solves `problem`. `job` holds the model and budget."""

    def _piece(self, emit: Emit) -> Output | None:
        """Return the chunk that `stream` yields for an `Emit` effect, or None to yield nothing."""
        piece: Output | None = emit.piece
        return piece

    def _output(self, text: str | None, value: Any) -> Output:
        """Return the final output from all the `text` that `_program` emitted and its result.

        `text` is None if it has already been streamed. The output is then the stream's last chunk.
        """
        output: Output = value
        return output

    def _apply_arguments(self, kwargs: dict[str, Any]) -> tuple[Self, dict[str, Any]]:
        """Split one call's keyword arguments, as from `bind`, between our settings and the model.

        Returns a Runnable that has those settings, and the remaining arguments for the model.
        """
        own = {name: value for name, value in kwargs.items() if name in type(self).model_fields}
        bound = {name: value for name, value in kwargs.items() if name not in own}
        if not own:
            return self, bound
        given = {name: getattr(self, name) for name in self.model_fields_set}
        return type(self)(**given | own), bound

    @property
    def _repair_model(self) -> Any:
        """The stronger model that takes over once a check has refused something, or None."""
        return None

    def _job(
        self, models: list[Model], asked: ParsedInput, invocation: Invocation, streams: bool
    ) -> Job:
        """Build the state of one invocation: its model, its budget and the generator to run.

        `models` holds the main model, and then the `repair_with` model if there is one. `streams`
        says whether the caller wants chunks, as from `stream`, or only the final output.
        """
        model, *stronger = models
        problem, context = asked
        # The model's token limit may be only its client's default. If the user's budget is at least
        # as large, we take the limit to be intended.
        limit = model.traits.doubtful_limit
        if limit and (self.budget.output_tokens or 0) >= limit:
            model.traits = model.traits._replace(own_limit=limit)
        budget = self._limits_for(problem, model.traits)
        job = Job(model, budget, self._spare_queries(), invocation.config)
        job.invocation = invocation
        if_reasoning = self._limits_for(problem, model.traits._replace(reasons=True))
        extra_tokens = (if_reasoning.output_tokens or 0) - (budget.output_tokens or 0)
        job.session.tokens_to_think = extra_tokens
        budget_per_query = (self.budget.output_tokens or 0) // self.typical_queries()
        wanted = max(POLICY.reply_tokens, self._tokens_needed(problem), budget_per_query)
        job.session.reply_size = min(wanted, POLICY.long_reply_tokens)
        job.streams = streams
        job.context = context
        job.wording = tuple((self.wording or {}).items())
        job.session.user_budget = self.budget
        job.session.has_attachments = context.has_attachments
        job.session.context_tokens = context.estimated_tokens()
        for playback in self._playbacks(model, asked):
            job.play_from(playback)
        for other in stronger:
            playbacks = self._playbacks(other, asked, "repair_with")
            job.session.on_escalation = partial(job.escalate_to, other, playbacks)
        job.program = self._program(job, problem)
        return job

    def _playbacks(self, model: Model, asked: ParsedInput, *role: str) -> list["Playback"]:
        """Return an object that records or replays this problem for each of a model's recordings.

        `role` is "repair_with" for the repair model, so that its calls are stored under their own
        key.
        """
        if not model.journals:
            return []
        from aot_chain.models.journal import Playback

        problem, context = asked
        subject = self._subject(problem)
        if extras := [*context.summary(), *role]:
            subject = [subject, *extras]
        user_texts = getattr(problem, "user_texts", ())
        return [
            Playback(journal, subject, user_texts, context.speakers()) for journal in model.journals
        ]

    def _run(
        self, given: Any, config: RunnableConfig, whole: bool, bound: dict[str, Any]
    ) -> Iterator[Output]:
        """Solve the input `given`, and yield the final output, after any chunks unless `whole`.

        `bound` holds keyword arguments for the model, such as those from `bind`.
        """
        asked = self._read(given)
        task, prefill = self._wants()
        models = [resolve(self.llm, task, prefill, bound=bound, config=config)]
        if self._repair_model is not None:
            models.append(resolve(self._repair_model, task, config=config))
        job = self._job(models, asked, Invocation(given, config, bound), not whole)
        shell = SyncShell(job)
        texts = []
        with closing(shell.run()) as emitted:
            for emit in emitted:
                for event in emit.events:
                    if job.writer:
                        job.writer(event)
                    if job.traced:
                        dispatch_custom_event(EVENT_NAME, event, config=config)
                if whole:
                    texts.append(emit.text)
                elif (piece := self._piece(emit)) is not None:
                    yield piece
        yield self._output("".join(texts) if whole else None, shell.value)

    async def _arun(
        self, given: Any, config: RunnableConfig, whole: bool, bound: dict[str, Any]
    ) -> AsyncIterator[Output]:
        """Run one call asynchronously, and yield the same outputs as `_run`."""
        from aot_chain.models.async_shell import AsyncShell

        asked = self._read(given)
        task, prefill = self._wants()
        models = [await aresolve(self.llm, task, prefill, bound, config)]
        if self._repair_model is not None:
            models.append(await aresolve(self._repair_model, task, None, {}, config))
        job = self._job(models, asked, Invocation(given, config, bound), not whole)
        shell = AsyncShell(job)
        texts = []
        async with aclosing(shell.run()) as emitted:
            async for emit in emitted:
                for event in emit.events:
                    if job.writer:
                        job.writer(event)
                    if job.traced:
                        await adispatch_custom_event(EVENT_NAME, event, config=config)
                if whole:
                    texts.append(emit.text)
                elif (piece := self._piece(emit)) is not None:
                    yield piece
        yield self._output("".join(texts) if whole else None, shell.value)

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Output:
        method, bound = self._apply_arguments(kwargs)

        def call(given: Any, run_manager: object, config: RunnableConfig) -> Output:
            (output,) = method._run(given, config, True, bound)
            return output

        return self._call_with_config(call, input, config)

    async def ainvoke(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Output:
        method, bound = self._apply_arguments(kwargs)

        async def call(given: Any, run_manager: object, config: RunnableConfig) -> Output:
            (output,) = [output async for output in method._arun(given, config, True, bound)]
            return output

        return await self._acall_with_config(call, input, config)

    def _batch_configs(self, config: Any, count: int) -> list[RunnableConfig]:
        """Return a config for each input of a batch, with no concurrency for an in-process model.

        Such a model serves one request at a time, so the others would use up their time waiting.
        """
        override: RunnableConfig = {"max_concurrency": 1} if serves_one_at_a_time(self.llm) else {}
        return [each | override for each in get_config_list(config, count)]

    def batch(self, inputs: list[Any], config: Any = None, **kwargs: Any) -> list[Output]:
        return super().batch(inputs, self._batch_configs(config, len(inputs)), **kwargs)

    async def abatch(self, inputs: list[Any], config: Any = None, **kwargs: Any) -> list[Output]:
        return await super().abatch(inputs, self._batch_configs(config, len(inputs)), **kwargs)

    def stream(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[Output]:
        method, bound = self._apply_arguments(kwargs)

        def pieces(
            inputs: Iterator[Any], run_manager: object, config: RunnableConfig
        ) -> Iterator[Output]:
            (given,) = inputs
            yield from method._run(given, config, False, bound)

        yield from self._transform_stream_with_config(iter([input]), pieces, config)

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[Output]:
        method, bound = self._apply_arguments(kwargs)

        async def once() -> AsyncIterator[Any]:
            yield input

        def pieces(
            _: AsyncIterator[Any], run_manager: object, config: RunnableConfig
        ) -> AsyncIterator[Output]:
            return method._arun(input, config, False, bound)

        stream: Any = self._atransform_stream_with_config(once(), pieces, config)
        async with aclosing(stream):
            async for piece in stream:
                yield piece
