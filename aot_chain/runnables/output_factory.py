"""`with_checked_output`: what replaces `llm.with_structured_output(Schema)`."""

from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal, TypeVar, Unpack, overload

from langchain_core.prompts import BasePromptTemplate
from langchain_core.runnables import Runnable

from aot_chain import templates
from aot_chain.checks.outputs import Output
from aot_chain.checks.rules import Check, Done, Objective, Rules
from aot_chain.checks.verdicts import PathCheck
from aot_chain.models.provider import given
from aot_chain.outputs import NAME
from aot_chain.outputs.loop import OnFailure
from aot_chain.runnables.base import read_wording
from aot_chain.runnables.checked_output import CheckedOutput
from aot_chain.runnables.settings import BaselineSettings, ModelLike
from aot_chain.search.prompt import Resume
from aot_chain.tasks.readers import RequestReader

T = TypeVar("T")


class CheckedSettings(BaselineSettings, total=False):
    checks: Mapping[str, PathCheck] | None
    prompt: BasePromptTemplate[Any] | None
    method: str
    strict: bool | None
    tools: Sequence[Any]
    on_failure: OnFailure
    samples: int
    agree_on: Callable[[Any, Any], Any] | None
    repair_with: ModelLike
    check: Check | None
    done: Done | None
    rules: Rules | None
    objective: Objective | None
    instruction: str | None
    input: type[Any] | None
    examples: Sequence[Any] | str | Path
    prefill: bool | None
    resume: Resume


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
    """Replaces `llm.with_structured_output(schema)`, and has the model repair what is refused.

    It takes the same inputs and sends the same request, so a clean reply costs one call. It
    returns a `schema`, or raises `Unsolved`. A pydantic model's validators are checks too, and get
    the request as `info.context`. `stream` yields growing outputs that hold accepted values only.

    Args:
        llm: A chat model or a model string.
        schema: Whatever `with_structured_output` takes, or a dataclass.
        checks: A check for each path, such as `total`, `items[*]`, `days[*].city` or `$` for the
            whole. `check(value, request)` returns None, a reason, a `Drop` or a `Replace`. It may
            be async.
        on_failure: What happens to values that are still refused when repair ends: `"raise"`
            raises `Unsolved`, and `"drop"` removes the list item or optional field that holds each.
        samples: Draw up to this many answers, and return a valid one that most of them agree on.
            The default budget applies to each sample, and a budget that you set to all of them.
        agree_on: `agree_on(output, request)` gives the key that samples are compared by, such as a
            query's rows. It may be async. The default is the output itself, and None abstains.
        repair_with: A stronger model, which makes all the calls from the first refusal on.
        prompt: A LangChain prompt. The input is then its variables, and that dict is the request.
        method, strict, tools: As for `with_structured_output`, which also gets any other argument
            that is not ours.
        include_raw: Return a dict of `raw`, `parsed` and `parsing_error`, in place of raising.
        steps: The path of the list that is a plan, unless the schema's top has just one list.
        check, done, rules, objective, examples: Judge that list as a plan, as for `Task`.
        input: As for `Task`.
        instruction: A system message. It also tells the search of a plan what to plan.
        budget, shots, temperature, prefill, resume, wording, name: As for `AoTRunnable`.
    """
    own: dict[str, Any] = dict(settings)
    own["options"] = _take_options(own)
    rules = given(**{name: own.pop(name, None) for name in ("check", "done", "rules", "objective")})
    if examples := own.pop("examples", None):
        rules["examples"] = examples
    is_plan = bool(rules or steps) or own.get("resume") == "steps"
    output = Output(schema, steps, needs_plan=is_plan)
    if own.get("prompt") and own.get("input"):
        raise TypeError("give prompt or input, not both: a prompt's variables are the request")
    with templates.using(read_wording(own.get("wording"))):
        description = _description(output, own.get("instruction"))
        reader = RequestReader(NAME, description, own.pop("input", None))
        own |= {"llm": llm, "output": output, "reader": reader, "include_raw": include_raw}
        if not is_plan:
            return CheckedOutput(**own)
        from aot_chain.runnables.planned_output import PlannedOutput, plan_task

        return PlannedOutput(task=plan_task(output, reader, rules), has_rules=bool(rules), **own)


def _take_options(settings: dict[str, Any]) -> dict[str, Any]:
    """Remove and return the arguments that are meant for `with_structured_output`."""
    ours = CheckedSettings.__annotations__.keys() - {"tools"}
    options = {name: settings.pop(name) for name in list(settings) if name not in ours}
    for name in options:
        if close := get_close_matches(name, [*ours, "steps", "include_raw"], n=1, cutoff=0.8):
            raise TypeError(f"unknown argument {name!r}: did you mean {close[0]!r}?")
    return given(**options)


def _description(output: Output, instruction: str | None) -> str:
    """Return what the search of a plan is told to plan. It also identifies a recording."""
    about = output.description if output.plan else ""
    if instruction:
        return f"{instruction} {about}".strip()
    path = output.plan.path if output.plan else "$"
    return templates.fill("plan_output", field=path, name=output.name, description=about)
