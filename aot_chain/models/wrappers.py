"""Seeing through LangChain's wrappers, to the model and the arguments that one call will use."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import Runnable, RunnableBinding, RunnableConfig, RunnableSequence
from langchain_core.runnables.config import merge_configs
from langchain_core.runnables.configurable import DynamicRunnable, RunnableConfigurableFields
from langchain_core.runnables.retry import RunnableRetry
from langchain_core.utils.function_calling import convert_to_openai_tool

UNFIT = (ValueError, TypeError, KeyError, AttributeError, AssertionError)
"""What clients raise for a schema that they cannot restate."""


class Unwrapped(NamedTuple):
    llm: Any
    bound: dict[str, Any]
    """The arguments that the wrappers would add to a call."""
    config: RunnableConfig
    """The caller's, with what the wrappers would add."""


def unwrap(llm: Any, bound: dict[str, Any], config: RunnableConfig) -> Unwrapped:
    """What holds no single chat model, such as fallbacks or a chain, is left as it is."""
    whole = Unwrapped(_without_parser(llm), bound, config)
    while not isinstance(llm := _without_parser(llm), BaseChatModel):
        if isinstance(llm, RunnableBinding | RunnableRetry):
            llm, bound, config = llm.bound, {**llm.kwargs, **bound}, llm._merge_configs(config)
        elif isinstance(llm, DynamicRunnable):
            llm, config = _configured(llm, config)
        elif type(llm).__name__ == "_ConfigurableModel":  # From `init_chat_model`.
            llm = llm._model(config)
        else:
            return whole
    return Unwrapped(llm, bound, config)


def _without_parser(llm: Any) -> Any:
    """Piped, a stream cannot be left early and reports no usage."""
    steps = llm.steps if isinstance(llm, RunnableSequence) else []
    return steps[0] if len(steps) == 2 and type(steps[1]).__name__ == "StrOutputParser" else llm


def _configured(llm: Any, config: RunnableConfig) -> tuple[Any, RunnableConfig]:
    chosen, config = llm._prepare(merge_configs(llm.config, config))
    is_rebuilt = isinstance(llm, RunnableConfigurableFields) and chosen is not llm.default
    if is_rebuilt and isinstance(chosen, BaseChatModel):
        # It was given every field of the default: its profile, and `streaming=False` as if chosen.
        chosen.profile = chosen._resolve_model_profile()
        if "streaming" not in llm.default.model_fields_set:
            chosen.model_fields_set.discard("streaming")
    return chosen, config


class Bound(NamedTuple):
    """A model, with the arguments of a request."""

    llm: Any
    arguments: dict[str, Any]
    before: Sequence[Runnable[Any, Any]] = ()
    """What the messages pass through first."""
    answer_tools: frozenset[str] = frozenset()
    """The names of the tool that stands for the schema, if the answer comes as a tool call."""


def structured_request(llm: Any, schema: Any, options: Mapping[str, Any]) -> Bound | None:
    """What `with_structured_output` would send, without its parser. None if it has no way.

    Most clients name the request after the schema's title, and some cannot take every schema.
    """
    titled = {"title": "output", **schema} if isinstance(schema, dict) else schema
    for given in (schema, titled) if isinstance(llm, BaseChatModel) else ():
        try:
            chain = llm.with_structured_output(given, **options)
        except NotImplementedError:
            break
        except UNFIT:
            if options and given is titled:
                raise
            continue
        steps = getattr(chain, "steps", [])
        for at, step in enumerate(steps):
            if isinstance((found := unwrap(step, {}, {})).llm, BaseChatModel):
                # With `tools=`, the tools are the user's own and the answer comes as text.
                has_tool = found.bound.get("tools") and "tools" not in options
                names = [convert_to_openai_tool(given)["function"]["name"]] if has_tool else []
                return Bound(found.llm, found.bound, steps[:at], frozenset(names))
    return None
