"""The `Quirks` record of each LangChain client, and the functions that build its arguments."""

from dataclasses import replace
from functools import lru_cache, partial
from random import Random
from typing import Any

from langchain_core.exceptions import ContextOverflowError
from langchain_core.runnables import RunnableSequence, RunnableWithFallbacks

from aot_chain.checks.grammars import BOUNDS, SELDOM_HELD, closed, loosened
from aot_chain.models import servers
from aot_chain.models.provider import Arguments, CallSettings, Provider, Quirks, without_none
from aot_chain.models.servers import Server
from aot_chain.models.wrappers import unwrap

_ALTERNATIVES = {"logprobs": True, "top_logprobs": servers.MOST_LISTED}
_EPHEMERAL = {"cache_control": {"type": "ephemeral"}}
_OLLAMA_OPTIONS = (
    "mirostat mirostat_eta mirostat_tau num_ctx num_gpu num_thread num_predict repeat_last_n "
    "repeat_penalty temperature seed tfs_z top_k top_p"
).split()
_OLLAMA_CONTEXT = 4096
_REPLY_ROOM = 2048
_REASONING_ROOM = 8192
_USUAL_MARGIN, _WIDE_MARGIN = 1.25, 5
"""Safety factors on a prompt's estimated tokens. The wide one applies after an overflow."""
_RAISE_CONTEXT = "raise OLLAMA_CONTEXT_LENGTH, or use ollama:NAME"
_SHORTEN = "split the document, or choose a model with a longer context"


def _plain_arguments(provider: Provider, wanted: CallSettings) -> Arguments:
    limit = "max_completion_tokens" if provider.setting("max_completion_tokens") else "max_tokens"
    return provider.bound | without_none(
        temperature=wanted.temperature, **{limit: wanted.max_tokens}
    )


def _gemini_arguments(provider: Provider, wanted: CallSettings) -> Arguments:
    return provider.bound | without_none(
        temperature=wanted.temperature, max_output_tokens=wanted.max_tokens
    )


def _openai_arguments(
    provider: Provider, wanted: CallSettings, limit: str = "max_tokens"
) -> Arguments:
    """Return a call's arguments under OpenAI's protocol. `limit` is the token limit's key."""
    arguments = provider.bound | without_none(temperature=wanted.temperature)
    body: Arguments = dict(servers.CONTINUE) if wanted.call.spec.prompt.prefill else {}
    server = provider.server or Server()
    _require_room(provider, wanted, server.trained_context, _SHORTEN)
    _require_room(provider, wanted, server.context, _RAISE_CONTEXT)
    if wanted.max_tokens:
        arguments.pop("max_completion_tokens", None)
        arguments.pop("max_tokens", None)
        # Some servers know only the older name. It goes in the body, or the client would rename it.
        if "limit_name" in wanted.without or server.kind == "ollama":
            body["max_tokens"] = wanted.max_tokens
        else:
            arguments[limit] = wanted.max_tokens
    streams = not (_uses_responses(provider) or provider.llm._streaming_disabled(**provider.bound))
    if "stream" in wanted.without:
        arguments["stream"] = False
    elif streams and (provider.from_string or provider.setting("stream_usage") is None):
        arguments["stream_usage"] = "stream_usage" not in wanted.without
    if body:
        arguments["extra_body"] = (provider.setting("extra_body") or {}) | body
    return arguments | _ALTERNATIVES if wanted.alternatives else arguments


def _uses_responses(provider: Provider) -> bool:
    return bool(provider.llm._use_responses_api(provider.bound))


def _openai_unparsed(provider: Provider, arguments: Arguments) -> Arguments:
    """Rewrite a structured request so that OpenAI's client does not parse the reply.

    The client would run the validators without their context, and raise if the reply is cut off.
    """
    form = arguments.get("response_format")
    if isinstance(form, type):
        named = {"schema": _strict_schema(form), "name": form.__name__, "strict": True}
        form = {"type": "json_schema", "json_schema": named}
        arguments["response_format"] = form
    if form and not _uses_responses(provider):
        body = {"response_format": arguments.pop("response_format")}
        arguments["extra_body"] = (provider.setting("extra_body") or {}) | body
    return arguments


@lru_cache(maxsize=64)
def _strict_schema(model: Any) -> Any:
    from openai import pydantic_function_tool

    return pydantic_function_tool(model)["function"]["parameters"]


def _openai_address(provider: Provider) -> str | None:
    address = str(getattr(provider.setting("root_client"), "base_url", "") or "")
    return address if address and "//api.openai.com" not in address else None


def _ollama_options(provider: Provider) -> Arguments:
    """Return the user's Ollama options. A call's options replace them, so it must repeat them."""
    own = {name: getattr(provider.llm, name, None) for name in _OLLAMA_OPTIONS}
    return without_none(**provider.bound.get("options") or own | {"stop": provider.setting("stop")})


def _require_room(provider: Provider, wanted: CallSettings, context: int, remedy: str) -> None:
    """Raise if the prompt exceeds `context` tokens (0 if unknown), as Ollama would silently cut it.
    `remedy` is the advice that ends the error message."""
    if 0 < context < wanted.call.prompt_tokens:
        raise ContextOverflowError(
            f"the prompt has about {wanted.call.prompt_tokens} tokens, but Ollama holds only "
            f"{context} for {provider.name}, and would cut it: {remedy}"
        )


def _ollama_context(provider: Provider, wanted: CallSettings) -> int | None:
    """Return a `num_ctx` with room for the prompt and a reply, or None to keep Ollama's own."""
    call = wanted.call
    facts = provider.facts
    server = provider.server or Server()
    reply = min(call.max_tokens, _REASONING_ROOM if provider.reasons else _REPLY_ROOM)
    margin = _WIDE_MARGIN if "estimated_context" in wanted.without else _USUAL_MARGIN
    needed = round(margin * call.prompt_tokens) + reply
    if needed > max(facts.context, server.context or _OLLAMA_CONTEXT):
        facts.context = 2 ** needed.bit_length()
        facts.context = min(facts.context, server.trained_context or facts.context)
    return facts.context or None


def _ollama_arguments(provider: Provider, wanted: CallSettings) -> Arguments:
    options = _ollama_options(provider)
    call = wanted.call
    _require_room(provider, wanted, (provider.server or Server()).trained_context, _SHORTEN)
    if own := options.get("num_ctx"):
        _require_room(provider, wanted, own, f"raise num_ctx={own}, or leave it unset")
    elif provider.quirks.local:  # Models in Ollama's cloud always have their full context.
        options |= without_none(num_ctx=_ollama_context(provider, wanted))
    options |= without_none(temperature=wanted.temperature, num_predict=wanted.max_tokens)
    if wanted.alternatives and "logprobs" not in type(provider.llm).model_fields:
        raise ImportError('this langchain-ollama is too old: pip install "langchain-ollama>=1.2"')
    if call.spec.is_whole or call.spec.limit == "step":
        options.setdefault("repeat_penalty", 1.0)  # JSON repeats tokens, so do not penalise that.
    return provider.bound | {"options": options} | (_ALTERNATIVES if wanted.alternatives else {})


def _probe_ollama(provider: Provider, seconds: float) -> Server:
    options = without_none(num_ctx=provider.facts.context or None) | _ollama_options(provider)
    return servers.probe_ollama(provider.llm._client._client, provider.name, options, seconds)


def _in_process_arguments(provider: Provider, wanted: CallSettings) -> Arguments:
    settings = without_none(
        temperature=wanted.temperature, max_tokens=wanted.max_tokens, by_line=True
    )
    if (seed := provider.bound.get("seed")) is not None:  # The samples of one prompt must differ.
        settings["seed"] = Random(f"{seed} {wanted.call.number}").getrandbits(31)
    if (asked := wanted.call.spec.structured) and provider.quirks.holds_schema:
        settings["format"] = closed(loosened(asked.schema, SELDOM_HELD))
        settings |= without_none(step_prefix=asked.step_prefix)
    if provider.quirks.local:
        settings |= {"search": provider.is_over, "rewinds": wanted.call.rewinds}
    return provider.bound | settings | (_ALTERNATIVES if wanted.alternatives else {})


_OPENAI = Quirks(
    _openai_arguments,
    _openai_unparsed,
    priced_as="openai",
    holds_schema=True,
    cache_mark={"prompt_cache_breakpoint": {"mode": "explicit"}},
    caches=r"^gpt-(5\.[6-9]|[6-9])",
    caches_replies=False,
    caches_with_schema=True,
    second_system=True,
    keeps_reasoning=True,
)
_BEDROCK = Quirks(
    priced_as="aws",
    closes_mappings=True,
    rejects=(*SELDOM_HELD, *BOUNDS),
    holds_a_prefill=False,
    keeps_reasoning=True,
)
_OLLAMA_CLOUD = Quirks(_ollama_arguments, ignores_schema=True, shows_thinking=True)
_IN_PROCESS = Quirks(_in_process_arguments, prefills="", in_process=True, shows_thinking=True)

_BY_CLASS = {
    "BaseChatOpenAI": _OPENAI,
    "ChatOpenAI": replace(
        _OPENAI,
        address=_openai_address,
        probe=lambda p, seconds: servers.probe_openai_protocol(p.llm.root_client, p.name, seconds),
    ),
    "AzureChatOpenAI": replace(
        _OPENAI,
        arguments=partial(_openai_arguments, limit="max_completion_tokens"),
        priced_as="azure",
    ),
    "ChatDeepSeek": Quirks(
        _openai_arguments,
        _openai_unparsed,
        priced_as="deepseek",
        never_reasons="^deepseek-chat$",
        shows_thinking=True,
    ),
    "ChatAnthropic": Quirks(
        _plain_arguments,
        priced_as="anthropic",
        closes_mappings=True,
        holds_schema=True,
        holds_a_prefill=False,
        prefills=r"^claude-(3|\w+-4(-[0-5])?(-\d{8}|-latest|@|$))",
        cache_mark=_EPHEMERAL,
        fills_in_limit=True,
        keeps_reasoning=True,
    ),
    "ChatBedrock": _BEDROCK,
    "ChatBedrockConverse": replace(
        _BEDROCK,
        holds_schema=None,
        cache_mark={"cachePoint": {"type": "default"}},
        caches=r"claude-(3-7|3-5-haiku|[a-z]+-[4-9])|amazon\.nova",
    ),
    "ChatGoogleGenerativeAI": Quirks(
        _gemini_arguments,
        no_retries={"max_retries": 1},  # This SDK counts the first attempt too.
        priced_as="google",
        holds_schema=True,
        # Google warns that Gemini 3 may loop at low temperatures, and serves it under 2.5's names.
        keeps_temperature=r"gemini-(2\.5|[3-9]|.*latest)",
        keeps_reasoning=True,
    ),
    "ChatGroq": Quirks(_plain_arguments, priced_as="groq", holds_schema=None),
    "ChatOpenRouter": Quirks(
        _plain_arguments,
        no_retries={"retries": None},
        priced_as="openrouter",
        holds_schema=None,
        cache_mark=_EPHEMERAL,
        caches="^anthropic/",
        keeps_reasoning=True,
    ),
    "ChatOllama": Quirks(
        _ollama_arguments,
        address=lambda provider: str(provider.llm._client._client.base_url),
        probe=_probe_ollama,
        holds_schema=True,
        local=True,
        shows_thinking=True,
        token_a_chunk=True,
    ),
    "LocalChatModel": _IN_PROCESS,
    "RewindingChatModel": replace(_IN_PROCESS, holds_schema=True, local=True),
}


def quirks_of(llm: Any) -> Quirks | None:
    """Return the quirks of a model's class, or None. Matching by name avoids importing clients."""
    known = (_BY_CLASS[kind.__name__] for kind in type(llm).__mro__ if kind.__name__ in _BY_CLASS)
    quirks = next(known, None)
    if quirks is _BY_CLASS["ChatOllama"]:
        is_hosted = llm._client._client.base_url.host == "ollama.com"
        return _OLLAMA_CLOUD if is_hosted or servers.is_in_ollamas_cloud(llm.model) else quirks
    return quirks


def provider_of(llm: Any, bound: Arguments, from_string: bool = False) -> Provider:
    """Return the `Provider` of an unwrapped model, looking inside fallbacks and chains."""
    wrapped = llm.runnables if isinstance(llm, RunnableWithFallbacks) else ()
    members = [provider_of(*unwrap(member, bound, {})[:2]) for member in wrapped]
    provider = Provider(llm, bound, quirks_of(llm), from_string, members)
    if isinstance(llm, RunnableSequence):
        for step in llm.steps:
            inner = provider_of(*unwrap(step, {}, {})[:2])
            provider.has_reasoned = provider.has_reasoned or inner.reasons
    return provider
