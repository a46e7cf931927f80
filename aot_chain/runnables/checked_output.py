"""`with_checked_output`: what stands where `llm.with_structured_output(Schema)` stood."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Literal, TypeVar, Unpack, overload

from langchain_core.language_models import LanguageModelInput
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.prompts import BasePromptTemplate
from langchain_core.runnables import Runnable
from pydantic import Field, InstanceOf, RootModel

from aot_chain import reading, templates
from aot_chain.checks.judge import Judge, PathCheck
from aot_chain.checks.origins import as_written, problem_of, remember
from aot_chain.checks.outputs import Output, OutputSteps
from aot_chain.checks.parts import Part
from aot_chain.checks.plans import PlanProblem
from aot_chain.checks.rules import Rules
from aot_chain.effects import Program, Run
from aot_chain.errors import InvalidProblem
from aot_chain.models.job import Job
from aot_chain.models.provider import given
from aot_chain.notations.scanner import spelt
from aot_chain.result import Failure, Result
from aot_chain.runnables.base import ProgramRunnable, read_wording
from aot_chain.runnables.inputs import Asked, Request, conversation, read, with_request
from aot_chain.runnables.message import message_fields
from aot_chain.runnables.method import DEFAULT_SHOTS
from aot_chain.runnables.parsers import Unsolved
from aot_chain.runnables.settings import BaselineSettings, ModelLike
from aot_chain.search.call import Checkpoint, Structured
from aot_chain.search.documents.document import Document
from aot_chain.search.documents.plan import ListSearch, Plan
from aot_chain.search.documents.search import DocumentSearch
from aot_chain.search.loop import emit
from aot_chain.search.plans.stepwise import Resume, leads_at_once
from aot_chain.search.prompt import Prompt, Style
from aot_chain.search.session import Budget, Session
from aot_chain.tasks.task import Check, Done, Examples, Objective, Task
from aot_chain.text import clip, one_line
from aot_chain.tree import Tree

T = TypeVar("T")
NAME = "checked_output"
_OF_A_PLAN = ("check", "done", "rules", "objective", "examples")


class CheckedSettings(BaselineSettings, total=False):
    checks: Mapping[str, PathCheck] | None
    prompt: BasePromptTemplate[Any] | None
    method: str
    strict: bool | None
    check: Check | None
    done: Done | None
    rules: Rules | None
    objective: Objective | None
    instruction: str | None
    input: type[Any] | None
    examples: Examples
    prefill: bool | None
    resume: Resume


class CheckedOutput(ProgramRunnable[Any]):
    # The first reply is as long, and as slow, as it would have been without us.
    default_budget: ClassVar[Budget] = Budget(queries=8, output_tokens=128_000, seconds=1800)

    output: InstanceOf[Output]
    task: InstanceOf[Task]
    """It reads the input and, where the output has a plan, searches that."""
    has_rules: bool
    include_raw: bool = False
    checks: dict[str, Callable[..., Any]] | None = None
    prompt: InstanceOf[BasePromptTemplate[Any]] | None = None
    method: str | None = None
    strict: bool | None = None
    instruction: str | None = None
    shots: int | None = Field(default=None, ge=0, le=50)
    temperature: float | None = Field(default=None, ge=0)
    prefill: bool | None = None
    resume: Resume = "auto"

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self._checks()  # A path that the schema lacks is an error now.

    def _checks(self) -> dict[Part, list[PathCheck]]:
        by_part = defaultdict(list)
        for path, check in (self.checks or {}).items():
            by_part[self.output.root.find(path)].append(check)
        return dict(by_part)

    def problem(self, given: Any) -> PlanProblem:
        problem: PlanProblem = self._read(given).problem
        return problem

    def judge(self, problem: PlanProblem) -> Judge:
        return Judge(self._checks(), problem.request)

    @property
    def opens_with_a_search(self) -> bool:
        """Whether its first call is a search of the plan, and not the plain one."""
        return self.task.has_examples or self.resume == "steps"

    @property
    def OutputType(self) -> Any:
        kind = self.output.kind
        return kind if isinstance(kind, type) and not self.include_raw else dict[str, Any]

    @property
    def InputType(self) -> Any:
        return (
            self.prompt.get_input_schema() if self.prompt else self.task.input or LanguageModelInput
        )

    def _searches_a_plan(self) -> bool:
        return self.has_rules or self.resume == "steps"

    def typical_queries(self) -> int:
        return 2

    def _wants(self) -> tuple[str, bool | None]:
        return NAME, self.prefill

    def _read(self, given: Any) -> Asked:
        task = self.task
        if isinstance(given, Request):
            asked = self._read(given.value)
            steps = self._steps_of(given.start_from, asked.problem.request)
            return with_request(
                task, asked, replace(given, start_from=steps), problem_of(given.start_from)
            )
        messages = self.prompt.invoke(given) if self.prompt else given
        if task.input or not (said := conversation(task, messages)):
            return read(task, given)
        text, context = said
        problem = PlanProblem(task.rule_set, given if self.prompt else text, text)
        if context.earlier or not context.last or context.last.text != context.last.content:
            problem.verbatim = str(context.last.text) if context.last else ""
        return Asked(problem, context)

    def _steps_of(self, earlier: Any, request: Any) -> Any:
        """The plan of an earlier output, or of its result. Anything else is left as it is."""
        if earlier is None:
            return None
        if not (plan := self.output.plan):
            raise InvalidProblem(f"start_from needs a plan, and {self.output.name} has none")
        if isinstance(earlier, Mapping) and earlier.get("task") == NAME:
            earlier = Result.model_validate(earlier)
        if isinstance(earlier, Result) and earlier.task == NAME:
            earlier = earlier.answer or []
        steps = next(plan.values(earlier, earlier), ((), earlier))[1] or []
        steps = steps.root if isinstance(steps, RootModel) else steps
        if isinstance(earlier, Result | Mapping | list | str) or not isinstance(steps, Collection):
            return steps
        return as_written(self.task.rule_set.form, list(steps), request, earlier)

    def _subject(self, problem: PlanProblem) -> Any:
        names = {"shots", "temperature", "wording", "prefill", "resume", "method", "strict"}
        settings = self.model_dump(include=names, exclude_defaults=True)
        about = (
            self.task.description
            if self.output.plan
            else [self.instruction, self.output.root.schema]
        )
        data = reading.tidy(problem.data).strip() if isinstance(problem.data, str) else problem.data
        return [NAME, about, "aot", settings, data, *filter(None, [problem.start_from])]

    def _program(self, job: Job, problem: PlanProblem) -> Program[Any]:
        session, output, plan = job.session, self.output, None
        problem.goes_on, job.model.keeps_reply = True, self.include_raw
        if output.plan:
            comes_first = bool(problem.start_from) or self.opens_with_a_search
            build = partial(self._list_search, session, problem, output.plan)
            plan = Plan(output.plan, problem, self.has_rules, comes_first, build)
        document = Document(output.root, Tree(clip(one_line(problem.data))), problem.told)
        judge, streams = self.judge(problem), job.streams and not self.include_raw
        first = self._first(job, problem)
        # The earlier turns of a conversation may be examples, which are no source.
        shown = [str(m.text) for m in job.context.earlier if m.type in ("system", "tool")]
        source = "\n".join([*shown, first.prompt.instruction, first.prompt.request])
        search = DocumentSearch(session, first, document, judge, plan, streams, source)
        failure = yield from search.run()
        if output.plan and not failure:
            at, steps = next(output.plan.values(search.value, document.data), ((), None))
            remember(search.value, steps, document.at(at), problem.data)
        if failure or self.include_raw or session.wants_events:
            result = yield from self._result(job, problem, search, failure)
            error = Unsolved(result) if failure else None
            if self.include_raw:
                parsed = None if failure else search.value
                return {"raw": _raw(result, job), "parsed": parsed, "parsing_error": error}
            if error:
                raise error
        return search.value

    def _first(self, job: Job, problem: PlanProblem) -> Checkpoint:
        """The request that `with_structured_output` would send."""
        last, instruction = job.context.last, self.instruction or ""
        return Checkpoint(
            Prompt(
                self.task.with_fields(instruction) if self.task.input else instruction,
                str(last.text) if last else problem.request_text(),
            ),
            self.temperature,
            reading="values",
            size=self.budget.output_tokens,
            limit="ours" if self.budget.output_tokens else "none",
            structured=Structured(
                self.output.root.schema,
                self.output.given,
                given(method=self.method, strict=self.strict),
            ),
        )

    def _list_search(
        self, session: Session, problem: PlanProblem, part: Part
    ) -> Program[ListSearch]:
        led = self.resume != "notes" and leads_at_once(session)
        style = Style(DEFAULT_SHOTS if self.shots is None else self.shots, checked=True, led=led)
        prompt = yield Run(partial(self.task.prompt, problem, style))
        checker = self.task.checker(problem, strict=True)
        return ListSearch(session, prompt, checker, self.temperature, self.resume, part)

    def _result(
        self, job: Job, problem: PlanProblem, search: DocumentSearch, failure: Failure | None
    ) -> Program[Result]:
        (document, faults), tree = search.document.best, search.document.tree
        steps = search.plan.search if search.plan else None
        is_proved = self.task.rule_set.proves if self.has_rules else bool(self.checks)
        tree.mark_path(
            steps.checker.leaf if steps else tree.latest, "open" if failure else "solution"
        )
        text = "" if document is None else one_line(document)
        result = Result(
            task=NAME,
            problem=problem.data,
            answer=document,
            status="failed" if failure else "solved" if is_proved else "unverified",
            failure=failure,
            faults={spelt(location): reason for location, reason in faults.items()},
            tree=tree.nodes,
            repairs=search.document.repairs,
            text="".join(line + "\n" for line in steps.text) if steps else text,
            **(steps.checker.verdict().parts if steps else {}),
        )
        yield from emit(job.session, tree)
        return (yield from job.conclude(result, "aot"))


def _raw(result: Result, job: Job) -> BaseMessage:
    """The provider's own message if its first reply stands, and otherwise one of ours."""
    reply, fields = job.model.reply, message_fields(result)
    if reply is None or job.session.calls != 1 or result.repairs:
        return AIMessage(result.text, **fields)
    metadata = reply.response_metadata | fields["response_metadata"]
    return reply.model_copy(update={"response_metadata": metadata})


@overload
def with_checked_output(  # type: ignore[overload-overlap]
    llm: ModelLike,
    schema: type[T],
    steps: str | None = None,
    *,
    include_raw: Literal[False] = False,
    **settings: Unpack[CheckedSettings],
) -> Runnable[Any, T]: ...


@overload
def with_checked_output(
    llm: ModelLike,
    schema: type[Any] | Mapping[str, Any],
    steps: str | None = None,
    *,
    include_raw: bool = False,
    **settings: Unpack[CheckedSettings],
) -> Runnable[Any, dict[str, Any]]: ...


def with_checked_output(
    llm: ModelLike,
    schema: type[Any] | Mapping[str, Any],
    steps: str | None = None,
    *,
    include_raw: bool = False,
    **settings: Unpack[CheckedSettings],
) -> Runnable[Any, Any]:
    """Stands where `llm.with_structured_output(schema)` stood, and has what is refused redone.

    It takes the same inputs and sends the same request, so a clean reply costs one call. It
    returns a `schema`, or raises `Unsolved`. A pydantic model's validators are checks too, and get
    the request as `info.context`. `stream` yields growing outputs that hold accepted values only.

    Args:
        llm: A chat model or a model string.
        schema: Whatever `with_structured_output` takes, or a dataclass.
        checks: A check for each path, such as `total`, `items[*]`, `days[*].city` or `$` for the
            whole. `check(value, request)` gives a reason or None, and may be async.
        prompt: A LangChain prompt. The input is then its variables, and that dict is the request.
        method, strict: As for `with_structured_output`.
        include_raw: Return a dict of `raw`, `parsed` and `parsing_error`, in place of raising.
        steps: The path of the list that is a plan, unless the schema's top has just one list.
        check, done, rules, objective, examples: Judge that list as a plan, as for `Task`.
        input: As for `Task`.
        instruction: A system message. It also tells the search of a plan what to plan.
        budget, shots, temperature, prefill, resume, wording, name: As for `AoTRunnable`.
    """
    rest: dict[str, Any] = dict(settings)
    rules = given(**{name: rest.pop(name, None) or None for name in _OF_A_PLAN})
    output = Output(schema, steps, needs_plan=bool(rules) or rest.get("resume") == "steps")
    if rest.get("prompt") and rest.get("input"):
        raise TypeError("give prompt or input, not both: a prompt's variables are the request")
    step: Any = OutputSteps(output) if output.plan else str
    instruction = rest.get("instruction")
    with templates.using(read_wording(rest.get("wording"))):
        about = output.description if output.plan else ""
        field = output.plan.path if output.plan else "$"
        wording = templates.fill("plan_output", field=field, name=output.name, description=about)
        wording = f"{instruction} {about}" if instruction else wording
        task = Task[Any](wording, step=step, input=rest.pop("input", None), name=NAME, **rules)
    return CheckedOutput(
        llm=llm, output=output, task=task, has_rules=bool(rules), include_raw=include_raw, **rest
    )
