"""`with_checked_output`, the replacement for `llm.with_structured_output(Schema)`."""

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
from aot_chain.models.provider import without_none
from aot_chain.outputs import NAME
from aot_chain.outputs.loop import OnFailure
from aot_chain.runnables.base import read_wording
from aot_chain.runnables.checked_output import CheckedOutput
from aot_chain.runnables.settings import BaselineSettings, ModelLike
from aot_chain.search.prompt import Resume
from aot_chain.tasks.readers import RequestReader

T = TypeVar("T")


class CheckedSettings(BaselineSettings, total=False):
    """The keyword arguments of `with_checked_output`, which describes each of them."""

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
    """Return a Runnable that gets structured output from a model, checks it, and has it repaired.

    Use it in place of `llm.with_structured_output(schema)`. It takes the same inputs and sends the
    same request, so a reply that passes your checks costs one call. If a check refuses a value, the
    model is asked to repair it. The Runnable returns an instance of `schema`, or raises `Unsolved`.

    A pydantic model's validators count as checks too, and receive the request as `info.context`.
    `stream` yields increasingly complete outputs, which hold only values that have passed.

    Args:
        llm: A LangChain chat model, or a model string such as `openai:gpt-4o`.
        schema: Any schema that `with_structured_output` accepts, or a dataclass.
        checks: A mapping from a path in the output to a check. Examples of paths are `total`,
            `items[*]`, `days[*].city`, and `$` for the whole output. A check is a function
            `check(value, request)`, which may be async. It returns None to accept the value, the
            reason to refuse it, a `Drop` to remove it, or a `Replace` to correct it.
        on_failure: What happens to values that are still refused when repair ends: `"raise"`
            raises `Unsolved`, and `"drop"` removes the list item or optional field that holds each.
        samples: Draw up to this many answers, and return a valid one that most of them agree on.
            The default budget applies to each sample. A budget that you set covers all of them.
        agree_on: A function `agree_on(output, request)`, which may be async, that returns the key
            by which samples are compared, such as the rows of an SQL query. A sample whose key is
            None does not vote. By default, the outputs themselves are compared.
        repair_with: A stronger model, which makes all further calls once a value has been refused.
        prompt: A LangChain prompt template. The input is then a dict of its variables, and checks
            receive that dict as the request.
        method, strict, tools: Passed on to the model's `with_structured_output`, as is any keyword
            argument that is not listed here.
        include_raw: Return a dict of `raw`, `parsed` and `parsing_error`. A failure is then
            reported in `parsing_error`, and is not raised.
        steps: The path of the list in the output that is a plan of ordered steps. It can be left
            out if the schema has only one list at its top level.
        check, done, rules, objective, examples: These treat that list as a plan, which is checked
            step by step. They are the same as for `Task`.
        input: A pydantic model class for the request, as for `Task`.
        instruction: A system message. If the output is a plan, it also says what to plan.
        budget, shots, temperature, prefill, resume, wording, name: The same as for `AoTRunnable`.
    """
    fields: dict[str, Any] = dict(settings)
    fields["options"] = _take_options(fields)
    rule_names = ("check", "done", "rules", "objective")
    rules = without_none(**{name: fields.pop(name, None) for name in rule_names})
    if examples := fields.pop("examples", None):
        rules["examples"] = examples
    is_plan = bool(rules or steps) or fields.get("resume") == "steps"
    output = Output(schema, steps, needs_plan=is_plan)
    if fields.get("prompt") and fields.get("input"):
        raise TypeError("give prompt or input, not both: a prompt's variables are the request")
    with templates.using(read_wording(fields.get("wording"))):
        description = _description(output, fields.get("instruction"))
        reader = RequestReader(NAME, description, fields.pop("input", None))
        fields |= {"llm": llm, "output": output, "reader": reader, "include_raw": include_raw}
        if not is_plan:
            return CheckedOutput(**fields)
        from aot_chain.runnables.planned_output import PlannedOutput, plan_task

        task = plan_task(output, reader, rules)
        return PlannedOutput(task=task, has_rules=bool(rules), **fields)


def _take_options(settings: dict[str, Any]) -> dict[str, Any]:
    """Remove and return the arguments that are meant for `with_structured_output`."""
    ours = CheckedSettings.__annotations__.keys() - {"tools"}
    options = {name: settings.pop(name) for name in list(settings) if name not in ours}
    for name in options:
        if close := get_close_matches(name, [*ours, "steps", "include_raw"], n=1, cutoff=0.8):
            raise TypeError(f"unknown argument {name!r}: did you mean {close[0]!r}?")
    return without_none(**options)


def _description(output: Output, instruction: str | None) -> str:
    """Return what the model is told to plan, from the user's `instruction` or else the schema.

    For an output with a plan, this text is also a part of the key of a recorded call.
    """
    about = output.description if output.plan else ""
    if instruction:
        return f"{instruction} {about}".strip()
    path = output.plan.path if output.plan else "$"
    return templates.fill("plan_output", field=path, name=output.name, description=about)
