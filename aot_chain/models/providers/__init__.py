"""One record a provider: all that differs between LangChain's clients, and their servers."""

from typing import Any

from langchain_core.runnables import RunnableWithFallbacks

from aot_chain.models.providers.base import Provider
from aot_chain.models.providers.fallbacks import Fallbacks
from aot_chain.models.providers.hosted import Anthropic, Bedrock, Converse, Gemini, Groq, OpenRouter
from aot_chain.models.providers.openai import Azure, DeepSeek, OpenAI
from aot_chain.models.providers.own import InProcess, Ollama
from aot_chain.models.unwrap import unwrap

_BY_CLASS: dict[str, type[Provider]] = {
    "AzureChatOpenAI": Azure,
    "BaseChatOpenAI": OpenAI,
    "ChatAnthropic": Anthropic,
    "ChatBedrock": Bedrock,
    "ChatBedrockConverse": Converse,
    "ChatDeepSeek": DeepSeek,
    "ChatGoogleGenerativeAI": Gemini,
    "ChatGroq": Groq,
    "ChatOllama": Ollama,
    "ChatOpenRouter": OpenRouter,
    "LocalChatModel": InProcess,
}

FROM_A_STRING: dict[str, dict[str, Any]] = {
    "anthropic": {"max_retries": 0},
    "azure_openai": {"max_retries": 0, "stream_usage": True},
    "bedrock": {"max_retries": 0},
    "bedrock_converse": {"max_retries": 0},
    "deepseek": {"max_retries": 0, "stream_usage": True},
    "google_genai": {"max_retries": 1},  # It counts attempts.
    "groq": {"max_retries": 0},
    "openrouter": {"max_retries": 0},
}
"""Settings for a model that we build. Retries are ours, so that they stay inside the budget."""


def provider_of(llm: Any, bound: dict[str, Any], from_string: bool) -> Provider:
    """Classes are known by name, so that no client need be installed."""
    if isinstance(llm, RunnableWithFallbacks):
        members = (unwrap(member, bound, {}) for member in llm.runnables)
        return Fallbacks(llm, bound, [provider_of(m.llm, m.bound, False) for m in members])
    names = (kind.__name__ for kind in type(llm).__mro__)
    record = next((_BY_CLASS[name] for name in names if name in _BY_CLASS), Provider)
    return record(llm, bound, from_string)
