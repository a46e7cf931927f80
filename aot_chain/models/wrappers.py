"""Finding the chat model, and the arguments of its call, inside LangChain's wrappers."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import Runnable, RunnableBinding, RunnableConfig, RunnableSequence
from langchain_core.runnables.config import merge_configs
from langchain_core.runnables.configurable import DynamicRunnable, RunnableConfigurableFields
from langchain_core.runnables.retry import RunnableRetry
from langchain_core.utils.function_calling import convert_to_openai_tool

UNFIT = (ValueError, TypeError, KeyError, AttributeError, AssertionError)
"""The errors that clients raise for a schema that they cannot convert to their own format."""


class Unwrapped(NamedTuple):
    llm: Any
    bound: dict[str, Any]
    """The arguments that the wrappers would add to a call."""
    config: RunnableConfig
    """The caller's config, merged with the config of the wrappers."""


def unwrap(llm: Any, bound: dict[str, Any], config: RunnableConfig) -> Unwrapped:
    """Return the chat model inside wrappers such as `bind`. Fallbacks and chains stay wrapped."""
    whole = Unwrapped(_without_parser(llm), bound, config)
    while not isinstance(llm := _without_parser(llm), BaseChatModel):
        if isinstance(llm, RunnableBinding | RunnableRetry):
            bound = {**llm.kwargs, **bound}
            config = llm._merge_configs(config)
            llm = llm.bound
        elif isinstance(llm, DynamicRunnable):
            llm, config = _configured(llm, config)
        elif type(llm).__name__ == "_ConfigurableModel":  # From `init_chat_model`.
            llm = llm._model(config)
        else:
            return whole
    return Unwrapped(llm, bound, config)


def _without_parser(llm: Any) -> Any:
    """Strip a trailing `StrOutputParser`, which hides usage and prevents cancelling the stream."""
    steps = llm.steps if isinstance(llm, RunnableSequence) else []
    return steps[0] if len(steps) == 2 and type(steps[1]).__name__ == "StrOutputParser" else llm


def _configured(llm: Any, config: RunnableConfig) -> tuple[Any, RunnableConfig]:
    """Return the model that a configurable Runnable selects under `config`, and its config."""
    chosen, config = llm._prepare(merge_configs(llm.config, config))
    is_rebuilt = isinstance(llm, RunnableConfigurableFields) and chosen is not llm.default
    if is_rebuilt and isinstance(chosen, BaseChatModel):
        # The rebuilt model inherited the default's profile, and `streaming=False` as if it was set.
        chosen.profile = chosen._resolve_model_profile()
        if "streaming" not in llm.default.model_fields_set:
            chosen.model_fields_set.discard("streaming")
    return chosen, config


class Bound(NamedTuple):
    """A model, with the arguments of a request."""

    llm: Any
    arguments: dict[str, Any]
    before: Sequence[Runnable[Any, Any]] = ()
    """The Runnables that transform the messages before they are sent."""
    answer_tools: frozenset[str] = frozenset()
    """The names of the tool that stands for the schema, if the answer comes as a tool call."""


def structured_request(llm: Any, schema: Any, options: Mapping[str, Any]) -> Bound | None:
    """Return the request that `with_structured_output` would send, or None if there is none."""
    if not isinstance(llm, BaseChatModel):
        return None
    # Most clients name the request after the schema's title, so a failure is retried with a title.
    titled = {"title": "output", **schema} if isinstance(schema, dict) else schema
    for given in (schema, titled):
        try:
            chain = llm.with_structured_output(given, **options)
        except NotImplementedError:
            break
        except UNFIT:
            if options and given is titled:
                raise
            continue
        steps = getattr(chain, "steps", [])
        for index, step in enumerate(steps):
            found = unwrap(step, {}, {})
            if isinstance(found.llm, BaseChatModel):
                # With `tools=`, the tools are the user's own and the answer comes as text.
                has_tool = found.bound.get("tools") and "tools" not in options
                names = [convert_to_openai_tool(given)["function"]["name"]] if has_tool else []
                return Bound(found.llm, found.bound, steps[:index], frozenset(names))
    return None
