"""What can be known of a chat model: from its settings, its provider's record and its calls."""

import re
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from aot_chain.models.grammars import SELDOM_HELD, can_be_strict, closed, loosened, must_stay_open
from aot_chain.models.servers import Server
from aot_chain.models.wrappers import UNFIT, Bound, structured_request
from aot_chain.search.call import Call, Structured

Arguments = dict[str, Any]

TOKEN_LIMITS = ("max_tokens", "max_completion_tokens", "num_predict", "max_output_tokens")
_HOSTS = (
    *("azure_endpoint", "api_base", "openai_api_base", "anthropic_api_url", "base_url"),
    *("endpoint_url", "groq_api_base", "openrouter_api_base"),
)
_REASONING_NAME = re.compile(
    r"(^|[/.])(o\d\b|gpt-(?!5\.[1-4](?!.*(codex|pro))|.*chat)([5-9]|oss))|reason|think|\br1\b|qwq"
    r"|qwen3(?!.*(coder|instruct))|magistral|gemini-(2\.5|[3-9])",
    re.IGNORECASE,
)
"""A first guess, where neither the server nor a profile says. Usage corrects it."""
_CLAUDE_ON_REQUEST = re.compile(r"claude-(3|\w+-4)")
"""These think only when they are asked to."""


@dataclass
class ServerFacts:
    """What a server has said about itself. Nothing else is kept from one request to the next.

    A request uses these facts only at the point where it would otherwise ask the server, so the
    first request of a process is handled like every later one.
    """

    server: Server | None = None
    context: int = 0
    """The context that Ollama was last asked to load. Changing it loads the model again."""


@lru_cache(maxsize=32)
def facts_about(model: str) -> ServerFacts:
    return ServerFacts()


class Wanted(NamedTuple):
    """The settings of one call, in no provider's terms. None leaves the model's own."""

    call: Call
    temperature: float | None
    max_tokens: int | None
    alternatives: bool
    without: frozenset[str]


@dataclass(frozen=True)
class Quirks:
    """All that sets one client and its servers apart. A string is a pattern for a model's name."""

    arguments: Callable[["Provider", Wanted], Arguments] | None = None
    """Those of one call. With none, we set the model's fields."""
    structured: Callable[["Provider", Arguments], Arguments] | None = None
    """Restates the arguments that LangChain has bound for structured output."""
    address: Callable[["Provider"], str | None] | None = None
    """That of a server which may be the user's own."""
    look: Callable[["Provider", float], Server] | None = None
    """Asks that server what it is."""
    priced_as: str | None = None
    """Its id in genai-prices."""
    holds_schema: bool | None = False
    """None leaves that to the model's profile."""
    closes_mappings: bool = False
    """Whether its client would hold a `dict[str, X]` to `{}`, unless the schema is a tool's."""
    ignores_schema: bool = False
    """Whether its server takes a schema and drops it, so that the prompt must show it."""
    rejects: Sequence[str] = SELDOM_HELD
    """The keywords that it cannot hold a reply to."""
    holds_a_prefill: bool = True
    """Whether a prefill and a schema go together."""
    prefills: str = "(?!)"
    """The models that are known to continue a prefill, unless they reason."""
    keeps_temperature: str = "(?!)"
    never_reasons: str = "(?!)"
    cache_mark: Arguments | None = None
    """What a text block needs to end a cached prefix, or a block of its own that does so."""
    caches: str = ""
    caches_replies: bool = True
    caches_with_schema: bool = False
    """Whether it caches long prompts unasked, and only for requests with the same schema."""
    fills_in_limit: bool = False
    """Whether its client sets the model's maximum as its limit, where its owner sets none."""
    second_system: bool = False
    """Whether its own host takes the user's system message after our examples."""
    local: bool = False
    in_process: bool = False
    shows_thinking: bool = False
    """Whether all reasoning is streamed, so that we can count it."""
    token_a_chunk: bool = False
    keeps_reasoning: bool = False
    """Whether an earlier reply can be sent back with its reasoning."""
    no_retries: Arguments | None = None
    """What keeps its SDK from retrying a request, where that is an argument."""


class Provider:
    """A model with the arguments that its owner bound, and its provider's record."""

    def __init__(
        self,
        llm: Any,
        bound: Arguments,
        quirks: Quirks | None,
        from_string: bool = False,
        members: Sequence["Provider"] = (),
    ) -> None:
        """`members` are fallbacks. They are read as the most demanding of them would be."""
        self.llm, self.bound, self.from_string, self.members = llm, bound, from_string, members
        self.quirks = quirks or Quirks()
        self.listed = all(m.over_http for m in members) if members else quirks is not None
        """Whether we know its client. Its stream was cut off if it ends with no finish reason."""
        self.over_http: bool = self.listed and not self.quirks.in_process
        self.address = self.quirks.address(self) if self.quirks.address else None
        name = self.setting("model_name", "model", "model_id", "deployment_name")
        self.name: str = " or ".join(m.name for m in members) or str(name or type(llm).__name__)
        about = [type(llm), self.address or self.setting(*_HOSTS), self.description, self.thinks]
        self.facts = facts_about(repr(about))
        self.owners_model: Any = None
        """The user's own object, of which `llm` is a copy."""
        self.server: Server | None = None
        """What the server is, once this request has had to find out."""
        self.has_reasoned: bool | None = None
        """Whether a reply to this request has shown reasoning. None before any has told."""
        self.is_over = threading.Event()
        """Set once the problem that it serves is."""

    def setting(self, *names: str) -> Any:
        """The first of these that the model's owner bound, or else that the model has."""
        sources = (self.bound, vars(self.llm), vars(self.llm).get("model_kwargs") or {})
        found = (source.get(name) for source in sources for name in names)
        return next((value for value in found if value is not None), None)

    @property
    def profile(self) -> dict[str, Any]:
        """It is not that of another model, whose name is bound."""
        own = vars(self.llm).get("model_name") or vars(self.llm).get("model")
        return (self.setting("profile") or {}) if self.bound.get("model", own) == own else {}

    @cached_property
    def description(self) -> str:
        """Its name, and the settings of its owner's that change what it writes."""
        names = ("temperature", "top_p", "reasoning_effort", *TOKEN_LIMITS)
        settings = [f"{n}={self.setting(n)}" for n in names if self.setting(n) is not None]
        return f"{self.name} ({', '.join(settings)})" if settings else self.name

    @cached_property
    def _thinking(self) -> Arguments:
        """Its owner's settings of reasoning, in any client's spelling."""
        extra = self.setting("additional_model_request_fields", "extra_body") or {}
        found = self.setting("thinking", "reasoning")
        found = extra.get("thinking") if found is None else found
        if isinstance(found, bool | str):
            return {"enabled": bool(found)}
        budget, effort = self.setting("thinking_budget"), self.setting("reasoning_effort")
        return dict(found or given(budget_tokens=budget) or given(effort=effort))

    @property
    def thinks(self) -> bool | None:
        """Whether its owner has turned reasoning on or off."""
        off = {"type": "disabled", "effort": "none", "enabled": False, "budget_tokens": 0}
        if not self._thinking:
            return False if re.search(self.quirks.never_reasons, self.name) else None
        return not any(self._thinking.get(name) == value for name, value in off.items())

    @property
    def thinking_budget(self) -> int:
        """What a limit of output tokens must exceed. Gemini's -1 leaves it to the model."""
        return max(
            int(self._thinking.get("budget_tokens") or self._thinking.get("max_tokens") or 0), 0
        )

    @property
    def reasons(self) -> bool | None:
        """None if nothing says."""
        if self.quirks.in_process:  # Each token is counted as it comes, so it can be left at will.
            return False
        if answers := {member.reasons for member in self.members}:
            return True in answers or (
                self.has_reasoned if None in answers else bool(self.has_reasoned)
            )
        if self.has_reasoned or self.thinks is not None:
            return self.has_reasoned or self.thinks
        if "claude" in self.name:
            return "thinking" in self.name or not _CLAUDE_ON_REQUEST.search(self.name)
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
        """Whether a model that nothing is known of must be taken to reason."""
        if self.members:
            return any(m.reasons is None and m.may_hide_reasoning for m in self.members)
        return self.listed and self.address is None

    @property
    def takes_temperature(self) -> bool:
        is_open = self.profile.get("temperature") is not False
        if "claude" in self.name:
            return is_open and not self.reasons
        is_kept = re.search(self.quirks.keeps_temperature, self.name)
        return not is_kept and (is_open or self.thinks is False)

    @property
    def limits(self) -> tuple[int | None, int | None]:
        """The limit of output tokens that its owner set, and one that its client may have."""
        options = self.bound.get("options")  # Ollama's replace the model's own.
        limit = options.get("num_predict") if options else self.setting(*TOKEN_LIMITS)
        filled_in = (self.setting("profile") or {}).get("max_output_tokens", 4096)
        if self.quirks.fills_in_limit and limit == filled_in and "max_tokens" not in self.bound:
            return None, None if self.from_string else self.profile.get("max_output_tokens")
        return limit if isinstance(limit, int) and limit > 0 else None, None

    def cache_mark(self, role: str) -> Arguments | None:
        is_marked = role != "assistant" or self.quirks.caches_replies
        return (
            self.quirks.cache_mark
            if is_marked and re.search(self.quirks.caches, self.name)
            else None
        )

    def structured(self, asked: Structured) -> Bound | None:
        """The model with the arguments that hold it to a schema. None if nothing does."""
        schema, options = asked.given, asked.options
        if self.members:
            held = [member.structured(asked) for member in self.members]
            if schema is None or not all(held):
                return None
            first, *others = [bound.llm.bind(**bound.arguments) for bound in held if bound]
            llm = self.llm.model_copy(update={"runnable": first, "fallbacks": others})
            names = frozenset[str]().union(*(bound.answer_tools for bound in held if bound))
            return Bound(llm, {}, answer_tools=names)
        if self.quirks.in_process or self.quirks.ignores_schema:
            return None
        if asked.original:
            schema = loosened(schema, self.quirks.rejects)
        elif schema is None:
            schema = closed(loosened(asked.schema, self.quirks.rejects))
            options = {"method": "json_schema"}
            if self.quirks.structured:  # OpenAI's form, which takes a schema that is no object too.
                schema = {"name": "reply", "schema": schema, "strict": can_be_strict(schema)}
        if self.quirks.closes_mappings and must_stay_open(asked.schema):
            options = {**options, "method": "function_calling"}
        try:
            bound = self._structured_request(asked, schema, options)
        except UNFIT:
            if asked.options:  # The user's method must not be dropped in silence.
                raise
            return None
        restate = self.quirks.structured or (lambda _, arguments: arguments)
        return bound and bound._replace(arguments=restate(self, self.bound | bound.arguments))

    def _structured_request(
        self, asked: Structured, schema: Any, options: Mapping[str, Any]
    ) -> Bound | None:
        """Reuse a chain's latest request for the same model, as `with_structured_output` would."""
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


def given(**arguments: Any) -> Arguments:
    return {name: value for name, value in arguments.items() if value is not None}
