"""A user's model as we call it: one request a query, with hooks, and with its keys known."""

from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableBinding, RunnableSequence, RunnableWithFallbacks
from pydantic import SecretStr

from aot_chain import masking
from aot_chain.models import connections
from aot_chain.models.quirks import quirks_of

_SDKS = ("root_client", "root_async_client", "client", "async_client", "_client", "_async_client")
_WRAPPED = {
    RunnableWithFallbacks: ("runnable", "fallbacks"),
    RunnableSequence: ("first", "middle", "last"),
    RunnableBinding: ("bound",),
}


def taken_over(llm: Any) -> Any:
    """A copy in which no SDK retries: retries are ours, so that the budget counts them."""
    if isinstance(llm, list | tuple):
        return list(map(taken_over, llm))
    if names := next((names for kind, names in _WRAPPED.items() if isinstance(llm, kind)), None):
        return llm.model_copy(update={name: taken_over(getattr(llm, name)) for name in names})
    if not isinstance(llm, BaseChatModel):
        return llm
    for value in list(vars(llm).values()):
        if isinstance(value, SecretStr):
            masking.remember(value)
    if not (quirks := quirks_of(llm)) or quirks.in_process:
        return llm
    sdks = {name: sdk for name in _SDKS if (sdk := getattr(llm, name, None)) is not None}
    twin = llm.model_copy()
    for name, sdk in sdks.items():
        connections.watch(sdk)
        vars(twin)[name] = _without_retries(sdk)
    return twin.bind(**quirks.no_retries) if quirks.no_retries else twin


def _without_retries(sdk: Any) -> Any:
    """OpenAI's, Anthropic's and Groq's are alike. A model may hold only its `chat.completions`."""
    is_part = type(sdk).__name__.endswith("Completions")
    root = getattr(sdk, "_client", None) if is_part else sdk
    if not (root and hasattr(root, "with_options") and root.max_retries):
        return sdk
    root = root.with_options(max_retries=0)
    return root.chat.completions if is_part else root
