"""The Runnable behind `with_checked_output`: it reads the input and runs the repair loop.

`_answer` runs a `RepairLoop` for one answer, and `_deliver` returns its value or raises `Unsolved`.
With `samples=`, a `Vote` invokes one copy of this Runnable for each sample, and the winner is
delivered. `PlannedOutput` overrides the members that differ when the output has a plan.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

from langchain_core.language_models import LanguageModelInput
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.prompts import BasePromptTemplate
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import Field, InstanceOf
from pydantic_core import to_jsonable_python

from aot_chain import reading, templates
from aot_chain.checks.concurrency import DEFAULT_CONCURRENCY
from aot_chain.checks.judge import Judge, checks_by_part
from aot_chain.checks.origins import remember_value
from aot_chain.checks.outputs import Output
from aot_chain.checks.problems import UserProblem
from aot_chain.effects import Program
from aot_chain.logs import listed, logger
from aot_chain.models.job import Job
from aot_chain.models.provider import without_none
from aot_chain.models.resolve import validate
from aot_chain.notations.scanner import MISSING, format_location
from aot_chain.outputs import NAME
from aot_chain.outputs.asking import Asker
from aot_chain.outputs.document import Document
from aot_chain.outputs.first_reply import CALLED_A_TOOL, for_model_in_process
from aot_chain.outputs.loop import OnFailure, RepairLoop
from aot_chain.result import Failure, Result, Status
from aot_chain.runnables.base import ProgramRunnable
from aot_chain.runnables.inputs import ParsedInput, Request, conversation, read, with_request
from aot_chain.runnables.message import message_fields
from aot_chain.runnables.outcome import Outcome
from aot_chain.runnables.settings import SAMPLING
from aot_chain.runnables.unsolved import Unsolved
from aot_chain.search.call import CallSpec, Structured
from aot_chain.search.prompt import Prompt, Resume
from aot_chain.search.session import Budget, Session
from aot_chain.search.signals import emit
from aot_chain.tasks.readers import RequestReader
from aot_chain.text import clip, estimate_tokens, one_line
from aot_chain.tree import Tree

if TYPE_CHECKING:
    from aot_chain.outputs.plan.repair import PlanRepair
    from aot_chain.outputs.streaming import GrowingOutput


class CheckedOutput(ProgramRunnable[Any]):
    """Gets structured output and repairs it. `with_checked_output` describes the settings."""

    # The limits are high, so that they cut off no reply that `with_structured_output` would get.
    default_budget: ClassVar[Budget] = Budget(queries=8, output_tokens=128_000, seconds=1800)

    output: InstanceOf[Output]
    reader: InstanceOf[RequestReader]
    include_raw: bool = False
    checks: dict[str, Callable[..., Any]] | None = None
    on_failure: OnFailure = "raise"
    prompt: InstanceOf[BasePromptTemplate[Any]] | None = None
    method: str | None = None
    strict: bool | None = None
    options: dict[str, Any] = {}
    """Further arguments of the model's `with_structured_output`."""
    instruction: str | None = None
    shots: int | None = Field(default=None, ge=0, le=50)
    temperature: float | None = Field(default=None, ge=0)
    prefill: bool | None = None
    resume: Resume = "auto"
    repair_with: Any = None
    samples: int = Field(default=1, ge=1, le=100, strict=True)
    agree_on: Callable[..., Any] | None = None
    sample: int | None = None
    """The sample's number, in a copy that draws one for a vote. Such a copy returns `Outcome`."""
    repairs: bool = True
    """Whether a refused reply is repaired. A vote turns this off for some samples."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        checks_by_part(self.output.root, self.checks or {})  # Report a bad path before any call.
        validate(self.repair_with)
        if self.agree_on and "samples" not in self.model_fields_set:
            raise ValueError("agree_on chooses among samples: set samples= too, such as samples=5")
        if self.samples > 1 and "tools" in self.options:
            raise ValueError("samples votes on answers, not tool calls: remove samples= or tools=")
        if self.repair_with is not None and self.opens_with_a_search:
            raise ValueError(
                'repair_with needs a first reply to repair, but with examples or resume="steps" '
                "the model searches from the start. Use with_fallbacks instead"
            )

    @property
    def _repair_model(self) -> Any:
        return self.repair_with

    def problem(self, given: Any) -> UserProblem:
        """Parse an input of this Runnable into the request that its checks see."""
        problem: UserProblem = self._read(given).problem
        return problem

    def judge(self, problem: UserProblem, concurrency: int = DEFAULT_CONCURRENCY) -> Judge:
        """Return a new `Judge` that runs this Runnable's checks for one request."""
        checks = checks_by_part(self.output.root, self.checks or {})
        return Judge(checks, problem.request, concurrency)

    @property
    def opens_with_a_search(self) -> bool:
        """Whether the first call asks for numbered steps, and not for structured output."""
        return False

    @property
    def OutputType(self) -> Any:
        kind = self.output.kind
        if isinstance(kind, type) and not self.include_raw:
            return kind
        return dict[str, Any]

    @property
    def InputType(self) -> Any:
        if self.prompt:
            return self.prompt.get_input_schema()
        return self.reader.input or LanguageModelInput

    def typical_queries(self) -> int:
        return 2

    def _wants(self) -> tuple[str, bool | None]:
        return NAME, self.prefill

    # The input

    def _read(self, given: Any) -> ParsedInput:
        if isinstance(given, Request):
            asked = self._read(given.value)
            earlier = given.start_from
            if isinstance(earlier, Mapping) and earlier.get("task") == NAME:
                earlier = Result.model_validate(earlier)
            if earlier is not None:
                self._start_from(earlier, asked.problem)
            return with_request(asked, given)
        messages = self.prompt.invoke(given) if self.prompt else given
        said = None if self.reader.input else conversation(self.reader, messages)
        if not said:
            problem, context = read(self.reader, given)
            return ParsedInput(self._adapt_problem(problem), context)
        problem = UserProblem(given if self.prompt else said.text_with_documents, said.text)
        last = said.context.last
        if said.context.earlier or not last or last.text != last.content:
            problem.verbatim = str(last.text) if last else ""
        return ParsedInput(self._adapt_problem(problem), said.context)

    def _adapt_problem(self, problem: UserProblem) -> UserProblem:
        """Return the problem in the class that this Runnable needs. `PlannedOutput` converts it."""
        return problem

    def _start_from(self, earlier: Any, problem: UserProblem) -> None:
        """Store `Request.start_from` as `problem.draft`, to be checked instead of a first reply."""
        from aot_chain.outputs.drafts import draft_of

        problem.draft = draft_of(earlier, self.output, problem.request)

    def _subject(self, problem: UserProblem) -> Any:
        names = {"shots", "temperature", "wording", "prefill", "resume", "method", "strict"}
        settings = self.model_dump(include=names, exclude_defaults=True)
        for name, value in self.options.items():
            if name == "tools":
                value = list(map(convert_to_openai_tool, value))
            settings[name] = to_jsonable_python(value, fallback=str)
        if self.sample:  # The first sample is the call that would be made with no vote.
            settings["sample"] = self.sample
        about: Any = self.reader.description
        if not self.output.plan:
            about = [self.instruction, self.output.root.schema]
        data = problem.data
        if isinstance(data, str):
            data = reading.tidy(data).strip()
        earlier = problem.start_from if problem.draft is MISSING else [problem.draft]
        subject = [NAME, about, "aot", settings, data]
        return [*subject, earlier] if earlier else subject

    # The program

    def _program(self, job: Job, problem: UserProblem) -> Program[Any]:
        if self.samples > 1:
            from aot_chain.runnables.sampling import Vote

            request = self._first_request(job, problem).prompt.request
            job.request_tokens = job.session.context_tokens + estimate_tokens(request)
            outcome = yield from Vote(self, job, problem.request).run()
            return self._deliver(outcome)
        if self.sample:
            job.sample = self.sample
            job.model.vary_seed(self.sample)
        return (yield from self._answer(job, problem))

    def for_sample(self, number: int, budget: Budget, is_small: bool) -> Self:
        """Return a copy that draws sample `number` of a vote. Sample 0 runs as if with no vote.

        If the model `is_small`, later samples are not repaired unless `repair_with` is set.
        """
        settings: dict[str, Any] = {"samples": 1, "sample": number, "budget": budget}
        if number:
            settings["temperature"] = self.temperature or SAMPLING
            settings["on_failure"] = "raise"
            # A small model's repairs are slow, and tend to agree on the same wrong answer.
            settings["repairs"] = not is_small or self.repair_with is not None
        return self.model_copy(update=settings)

    def _answer(self, job: Job, problem: UserProblem) -> Program[Any]:
        """Get and repair one answer. Return what `invoke` does or, for a vote, an `Outcome`."""
        session = job.session
        job.model.keeps_reply = self.include_raw
        document = Document(self.output.root, self.judge(problem, job.concurrency), problem.draft)
        if problem.draft is not MISSING and problem.must_be_shown:
            document.objection = templates.text("output_revise")
        tree = Tree(clip(one_line(problem.data)))
        output = None
        if job.streams and not self.include_raw:
            output = self._growing_output(document)
        plan = self._plan_repair(session, problem, document, output, tree)
        asker = Asker(session, partial(self._first_request, job, problem), problem.user_texts)
        loop = RepairLoop(asker, document, tree, output, plan, self.on_failure, self.repairs)
        failure = yield from loop.run()
        if not failure:
            job.check_replay()
            if plan:
                yield from plan.finish()
            else:
                remember_value(document.value, document.data, problem.data)
        is_watched = session.wants_events or logger.isEnabledFor(logging.INFO)
        if not (failure or self.include_raw or is_watched or self.sample is not None):
            self._warn_of_drops(document.dropped)
            return document.value  # Building a result would double the cost of a clean call.
        result = self._result(problem, document, tree, plan, failure)
        yield from emit(session, tree)
        result = yield from job.conclude(result, "aot")
        is_as_written = failure is CALLED_A_TOOL or (session.calls == 1 and not result.repairs)
        outcome = Outcome(
            result=result,
            value=document.value,
            reply=job.model.reply if is_as_written else None,
            dropped=document.dropped,
            has_given_up_values=loop.has_given_up_values,
            charged=session.charged(),
        )
        if self.sample is not None:
            return outcome
        return self._deliver(outcome)

    def _growing_output(self, document: Document) -> "GrowingOutput":
        from aot_chain.outputs.streaming import GrowingOutput

        return GrowingOutput(document.root, document.judge)

    def _deliver(self, outcome: Outcome) -> Any:
        """Log an outcome, and return its value or `include_raw` dict, or raise `Unsolved`."""
        result = outcome.result
        failure = result.failure
        self._log(outcome)
        error = Unsolved(result) if failure else None
        if not self.include_raw:
            if error:
                raise error
            return outcome.value
        if failure is CALLED_A_TOOL:
            return {"raw": outcome.reply, "parsed": None, "parsing_error": None}
        parsed = None if failure else outcome.value
        return {"raw": _raw_message(outcome), "parsed": parsed, "parsing_error": error}

    def _log(self, outcome: Outcome) -> None:
        result = outcome.result
        name = self.output.name
        for repair in result.repairs:
            logger.debug("%s became %s: %s", repair.line, repair.correction, repair.reason)
        if result.failure is None:
            self._warn_of_drops(outcome.dropped)
            counts = (result.queries, len(result.repairs))
            logger.info("%s passed its checks. Queries: %d. Changes: %d.", name, *counts)
        elif result.failure is not CALLED_A_TOOL:
            logger.warning("%s failed: %s. Queries: %d.", name, result.failure.code, result.queries)
            logger.debug("The failure was: %s", result.failure.message)

    def _warn_of_drops(self, paths: Sequence[str]) -> None:
        if paths:
            logger.warning("Values were dropped from %s: %s.", self.output.name, listed(paths))

    def _plan_repair(
        self,
        session: Session,
        problem: UserProblem,
        document: Document,
        output: "GrowingOutput | None",
        tree: Tree,
    ) -> "PlanRepair | None":
        """Return the object that repairs the output's list of steps, or None if it has no plan."""
        return None

    def _first_request(self, job: Job, problem: UserProblem) -> CallSpec:
        """Return the request that `with_structured_output` would send."""
        last = job.context.last
        output = self.output
        prompt = Prompt(
            self.reader.with_fields(self.instruction or ""),
            str(last.text) if last else problem.request_text(),
        )
        options = without_none(method=self.method, strict=self.strict) | self.options
        if job.session.is_escalated:  # The user chose these options for the first model.
            options = {}
        spec = CallSpec(
            prompt,
            self.temperature,
            size=self.budget.output_tokens,
            limit="ours" if self.budget.output_tokens else "none",
            structured=Structured(output.root.schema, output.given, options, output.prepared),
            # Only in a stream can we enforce a budget of tokens on a server that ignores it.
            unstreamed=not (job.is_watched or self.budget.output_tokens),
        )
        if not job.session.traits.rewinds:
            return spec
        shown = [str(m.text) for m in job.context.earlier if m.type in ("system", "tool")]
        return for_model_in_process(spec, shown)

    def _is_proved(self) -> bool:
        """Return whether an output that passes counts as "solved", rather than "unverified"."""
        return bool(self.checks)

    def _result(
        self,
        problem: UserProblem,
        document: Document,
        tree: Tree,
        plan: "PlanRepair | None",
        failure: Failure | None,
    ) -> Result:
        """Build a run's `Result`. A failed one holds the JSON that had the fewest faults."""
        data, faults = document.best_version() if failure else (document.data, {})
        search = plan.search if plan else None
        leaf = search.checker.leaf if search else tree.latest
        tree.mark_path(leaf, "open" if failure else "solution")
        text = "" if data is MISSING else one_line(data)
        status: Status = "solved" if self._is_proved() else "unverified"
        return Result(
            task=NAME,
            problem=problem.data,
            answer=None if data is MISSING else data,
            status="failed" if failure else status,
            failure=failure,
            faults={format_location(location): reason for location, reason in faults.items()},
            tree=tree.nodes,
            repairs=document.repairs,
            text="".join(line + "\n" for line in search.text) if search else text,
            **(search.checker.verdict().parts if search else {}),
        )


def _raw_message(outcome: Outcome) -> BaseMessage:
    """Return `include_raw`'s message: the model's reply if it needed no change, else a new one."""
    reply = outcome.reply
    result = outcome.result
    fields = message_fields(result)
    if reply is None:
        return AIMessage(result.text, **fields)
    update = {"response_metadata": reply.response_metadata | fields["response_metadata"]}
    if (result.queries or 0) > 1:  # The other samples of a vote are part of the bill.
        update["usage_metadata"] = fields.get("usage_metadata")
    return reply.model_copy(update=update)
