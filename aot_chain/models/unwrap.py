"""Seeing through LangChain's wrappers, to the model that one call will use."""

from typing import Any, NamedTuple

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableBinding, RunnableConfig, RunnableSequence
from langchain_core.runnables.config import merge_configs
from langchain_core.runnables.configurable import DynamicRunnable, RunnableConfigurableFields
from langchain_core.runnables.retry import RunnableRetry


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
