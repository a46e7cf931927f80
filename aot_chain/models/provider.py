"""What we know about a chat model, from its settings, its client's `Quirks` and its replies.

LangChain has no uniform way to ask what a model does, so `Provider` consults several sources in
order of trust. For example, `qwen3` on Ollama is assumed to reason because of its name. The server
can overrule that guess, and the user's `reasoning=False` overrules the server.
"""

import re
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from aot_chain.checks.grammars import SELDOM_HELD, can_be_strict, closed, loosened, must_stay_open
from aot_chain.models.servers import Server
from aot_chain.models.wrappers import UNFIT, Bound, structured_request
from aot_chain.search.call import Call, Structured

Arguments = dict[str, Any]

TOKEN_LIMITS = ("max_tokens", "max_completion_tokens", "num_predict", "max_output_tokens")
_HOST_SETTINGS = (
    *("azure_endpoint", "api_base", "openai_api_base", "anthropic_api_url", "base_url"),
    *("endpoint_url", "groq_api_base", "openrouter_api_base"),
)
_REASONING_NAME = re.compile(
    r"(^|[/.])(o\d\b|gpt-(?!5\.[1-4](?!.*(codex|pro))|.*chat)([5-9]|oss))|reason|think|\br1\b|qwq"
    r"|qwen3(?!.*(coder|instruct))|magistral|gemini-(2\.5|[3-9])",
    re.IGNORECASE,
)
"""Names that suggest a reasoning model. The server, a profile or a reply's usage overrides it."""
_CLAUDE_THINKS_ON_REQUEST = re.compile(r"claude-(3|\w+-4)")
"""The names of the Claude models that think only when they are asked to."""


@dataclass
class ServerFacts:
    """What a server has said about itself. Nothing else is kept from one request to the next.

    A request uses these facts only at the point where it would otherwise ask the server, so the
    first request of a process is handled like every later one.
    """

    server: Server | None = None
    context: int = 0
    """The `num_ctx` that Ollama was last asked to load. Changing it loads the model again."""


@lru_cache(maxsize=32)
def facts_about(model: str) -> ServerFacts:
    """Return the process-wide `ServerFacts` for a key that identifies a model and its server."""
    return ServerFacts()


class CallSettings(NamedTuple):
    """The provider-neutral settings of one call. None keeps the model's own setting."""

    call: Call
    temperature: float | None
    max_tokens: int | None
    alternatives: bool
    without: frozenset[str]


@dataclass(frozen=True)
class Quirks:
    """How one LangChain client and its servers differ from others. See `quirks.py`."""

    arguments: Callable[["Provider", CallSettings], Arguments] | None = None
    """Builds the keyword arguments of one call. If it is None, we set the model's fields."""
    structured: Callable[["Provider", Arguments], Arguments] | None = None
    """Rewrites the arguments that LangChain binds for structured output. OpenAI's protocol only."""
    address: Callable[["Provider"], str | None] | None = None
    """Returns the URL of the model's server, if that server may be the user's own."""
    probe: Callable[["Provider", float], Server] | None = None
    """Probes the model's server, with a timeout in seconds, to find out what it supports."""
    priced_as: str | None = None
    """The provider's id in the genai-prices library."""
    holds_schema: bool | None = False
    """Whether the provider can enforce a JSON Schema. If None, the model's profile decides."""
    closes_mappings: bool = False
    """Whether the client forces a `dict[str, X]` to be `{}`, unless the schema goes as a tool."""
    ignores_schema: bool = False
    """Whether the server accepts a schema but ignores it, so that the prompt must show it."""
    rejects: Sequence[str] = SELDOM_HELD
    """The JSON Schema keywords that the provider cannot enforce."""
    holds_a_prefill: bool = True
    """Whether one request may have both a prefill and an enforced schema."""
    prefills: str = "(?!)"
    """A regex for the names of the models that continue a prefill, unless they are reasoning."""
    keeps_temperature: str = "(?!)"
    """A regex for the names of the models whose default temperature we must not change."""
    never_reasons: str = "(?!)"
    """A regex for the names of the models that never reason."""
    cache_mark: Arguments | None = None
    """What marks the end of a cached prefix: keys to add to a text block, or a separate block."""
    caches: str = ""
    """A regex for the names of the models that accept `cache_mark`. The default matches all."""
    caches_replies: bool = True
    """Whether `cache_mark` may be put on an assistant message."""
    caches_with_schema: bool = False
    """Whether the provider caches long prompts automatically, with the schema in the cache key."""
    fills_in_limit: bool = False
    """Whether the client sets `max_tokens` to the model's maximum when the user sets no limit."""
    second_system: bool = False
    """Whether the provider's own API accepts the user's system message after our examples."""
    local: bool = False
    """Whether the model runs on the user's own hardware. It is False for the embedded model."""
    in_process: bool = False
    """Whether the model runs inside this Python process, and not behind HTTP."""
    shows_thinking: bool = False
    """Whether the model streams all of its reasoning, so that we can count those tokens."""
    token_a_chunk: bool = False
    """Whether each streamed chunk is one token, so that counting chunks counts tokens."""
    keeps_reasoning: bool = False
    """Whether an earlier reply can be sent back with its reasoning."""
    no_retries: Arguments | None = None
    """The call arguments that turn off the SDK's retries, for an SDK that has such arguments."""


class Provider:
    """A chat model together with the arguments that the user bound and its client's `Quirks`."""

    def __init__(
        self,
        llm: Any,
        bound: Arguments,
        quirks: Quirks | None,
        from_string: bool = False,
        members: Sequence["Provider"] = (),
    ) -> None:
        self.llm = llm
        self.bound = bound
        self.from_string = from_string
        self.members = members
        """The models in a `with_fallbacks` wrapper. We assume the most demanding one replies."""
        self.quirks = quirks or Quirks()
        self.listed = all(m.over_http for m in members) if members else quirks is not None
        """Whether we know the client. If so, a stream with no finish reason has been cut off."""
        self.over_http: bool = self.listed and not self.quirks.in_process
        self.address = self.quirks.address(self) if self.quirks.address else None
        name = self.setting("model_name", "model", "model_id", "deployment_name")
        self.name: str = " or ".join(m.name for m in members) or str(name or type(llm).__name__)
        host = self.address or self.setting(*_HOST_SETTINGS)
        self.facts = facts_about(repr([type(llm), host, self.description, self.thinks]))
        self.owners_model: Any = None
        """The user's own object, of which `llm` is a copy."""
        self.server: Server | None = None
        """The result of probing the server. It is None until this request needs a probe."""
        self.has_reasoned: bool | None = None
        """Whether any reply to this request has shown reasoning. None until a reply has usage."""
        self.is_over = threading.Event()
        """An event that is set when the problem will make no more calls to this model."""

    def setting(self, *names: str) -> Any:
        """Return the first setting in `names` that has a value. Bound arguments override fields."""
        sources = (self.bound, vars(self.llm), vars(self.llm).get("model_kwargs") or {})
        found = (source.get(name) for source in sources for name in names)
        return next((value for value in found if value is not None), None)

    @property
    def profile(self) -> dict[str, Any]:
        """LangChain's profile of the model. It is empty if another model's name was bound."""
        own_name = vars(self.llm).get("model_name") or vars(self.llm).get("model")
        if self.bound.get("model", own_name) != own_name:
            return {}
        return self.setting("profile") or {}

    @cached_property
    def description(self) -> str:
        """The model's name, followed by the user's settings that affect what it writes."""
        names = ("temperature", "top_p", "reasoning_effort", *TOKEN_LIMITS)
        settings = [f"{n}={self.setting(n)}" for n in names if self.setting(n) is not None]
        return f"{self.name} ({', '.join(settings)})" if settings else self.name

    @cached_property
    def _thinking(self) -> Arguments:
        """The user's reasoning settings as one dict, whichever names the client has for them."""
        extra = self.setting("additional_model_request_fields", "extra_body") or {}
        found = self.setting("thinking", "reasoning")
        found = extra.get("thinking") if found is None else found
        if isinstance(found, bool | str):
            return {"enabled": bool(found)}
        budget = self.setting("thinking_budget")
        effort = self.setting("reasoning_effort")
        return dict(found or without_none(budget_tokens=budget) or without_none(effort=effort))

    @property
    def thinks(self) -> bool | None:
        """Whether the model's settings turn reasoning on or off, or None if they do not say."""
        off = {"type": "disabled", "effort": "none", "enabled": False, "budget_tokens": 0}
        if not self._thinking:
            return False if re.search(self.quirks.never_reasons, self.name) else None
        return not any(self._thinking.get(name) == value for name, value in off.items())

    @property
    def thinking_budget(self) -> int:
        """The tokens reserved for thinking, which an output limit must exceed. 0 if not set."""
        budget = self._thinking.get("budget_tokens") or self._thinking.get("max_tokens") or 0
        return max(int(budget), 0)  # Gemini's -1 lets the model decide.

    @property
    def reasons(self) -> bool | None:
        """Whether to treat the model as one that reasons before it answers. None if unknown."""
        if self.quirks.in_process:  # Every token is counted on arrival, so it can be stopped early.
            return False
        if answers := {member.reasons for member in self.members}:
            if True in answers:
                return True
            return self.has_reasoned if None in answers else bool(self.has_reasoned)
        if self.has_reasoned or self.thinks is not None:
            return self.has_reasoned or self.thinks
        if "claude" in self.name:
            return "thinking" in self.name or not _CLAUDE_THINKS_ON_REQUEST.search(self.name)
        if (server := self.server) and server.reasons is not None:
            return server.reasons
        if (known := self.profile.get("reasoning_output")) is not None:
            can_be_off = "none" in self.profile.get("reasoning_effort_levels", ())
            effort = self.profile.get("reasoning_effort_default", "none" if can_be_off else "some")
            return bool(known) and effort != "none"
        if self.has_reasoned is None and _REASONING_NAME.search(self.name):
            return True
        return self.has_reasoned

    @property
    def may_hide_reasoning(self) -> bool:
        """Whether to assume reasoning when `reasons` is None, as we do for a provider's own API."""
        if self.members:
            return any(m.reasons is None and m.may_hide_reasoning for m in self.members)
        return self.listed and self.address is None

    @property
    def takes_temperature(self) -> bool:
        """Whether we may send the model a temperature."""
        profile_allows = self.profile.get("temperature") is not False
        if "claude" in self.name:
            return profile_allows and not self.reasons
        keeps_default = re.search(self.quirks.keeps_temperature, self.name)
        return not keeps_default and (profile_allows or self.thinks is False)

    @property
    def limits(self) -> tuple[int | None, int | None]:
        """A pair of output token limits: the one that the user set, and a doubtful one.

        A limit is doubtful if it equals the model's maximum, which some clients fill in themselves.
        """
        options = self.bound.get("options")  # Ollama's bound options replace the model's fields.
        limit = options.get("num_predict") if options else self.setting(*TOKEN_LIMITS)
        filled_in = (self.setting("profile") or {}).get("max_output_tokens", 4096)
        if self.quirks.fills_in_limit and limit == filled_in and "max_tokens" not in self.bound:
            doubtful = None if self.from_string else self.profile.get("max_output_tokens")
            return None, doubtful
        is_set = isinstance(limit, int) and limit > 0
        return (limit if is_set else None), None

    def cache_mark(self, role: str) -> Arguments | None:
        """Return the cache mark for a message with this role, or None if it cannot have one."""
        if role == "assistant" and not self.quirks.caches_replies:
            return None
        return self.quirks.cache_mark if re.search(self.quirks.caches, self.name) else None

    def structured(self, asked: Structured) -> Bound | None:
        """Return the model with arguments that enforce a schema, or None if that is impossible."""
        schema = asked.given
        options = asked.options
        if self.members:
            requests = [member.structured(asked) for member in self.members]
            if schema is None or not all(requests):
                return None
            first, *others = [bound.llm.bind(**bound.arguments) for bound in requests if bound]
            llm = self.llm.model_copy(update={"runnable": first, "fallbacks": others})
            names = frozenset[str]().union(*(bound.answer_tools for bound in requests if bound))
            return Bound(llm, {}, answer_tools=names)
        if self.quirks.in_process or self.quirks.ignores_schema:
            return None
        if asked.original:
            schema = loosened(schema, self.quirks.rejects)
        elif schema is None:
            schema = closed(loosened(asked.schema, self.quirks.rejects))
            options = {"method": "json_schema"}
            if self.quirks.structured:  # OpenAI's named form also accepts non-object schemas.
                schema = {"name": "reply", "schema": schema, "strict": can_be_strict(schema)}
        if self.quirks.closes_mappings and must_stay_open(asked.schema):
            options = {**options, "method": "function_calling"}
        try:
            bound = self._structured_request(asked, schema, options)
        except UNFIT:
            if asked.options:  # Options that the user passed must not be dropped silently.
                raise
            return None
        if bound is None:
            return None
        arguments = self.bound | bound.arguments
        if self.quirks.structured:
            arguments = self.quirks.structured(self, arguments)
        return bound._replace(arguments=arguments)

    def _structured_request(
        self, asked: Structured, schema: Any, options: Mapping[str, Any]
    ) -> Bound | None:
        """Return the request that enforces `schema`, or None if the client has none. It is slow to
        build, so the one in `asked.prepared` is reused if the model and settings are the same."""
        if asked.prepared is None or asked.original or self.owners_model is None:
            return structured_request(self.llm, schema, options)
        settings = (self.name, self.thinks, options)
        for model, earlier_settings, earlier in asked.prepared[:1]:
            if model is self.owners_model and earlier_settings == settings:
                return Bound(self.llm, *earlier)
        bound = structured_request(self.llm, schema, options)
        if bound and bound.llm is self.llm:
            asked.prepared[:] = [(self.owners_model, settings, bound[1:])]
        return bound


def without_none(**arguments: Any) -> Arguments:
    """Return the keyword arguments whose value is not None."""
    return {name: value for name, value in arguments.items() if value is not None}
